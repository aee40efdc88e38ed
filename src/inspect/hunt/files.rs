//! The files of a finding: what replays it, its rule, and the rule's test.

use std::{
    collections::BTreeSet,
    fs,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{
    change::Experiment,
    finding::Finding,
    fixture::Fixture,
    objects::ObjectPattern,
    rule::{self, Versions},
    settings::Method,
};
use crate::{
    diagnostic::error::{Error, Result},
    input::{
        arguments::a_second_or_more,
        files::{MAX_FILE_BYTES, files_under, read_file, unreadable, unwritable},
        yaml,
    },
    model::selector::is_label_key,
};

const VERSION: u32 = 1;
const ENDINGS: [&str; 3] = ["finding", "rules", "test"];

/// `NAME.finding.yaml`. It names the fixture and holds no copy, since a fixture may have credentials.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct FindingFile {
    version: u32,
    /// In the file, they start at its folder.
    pub fixture: Vec<PathBuf>,
    pub(super) target: ObjectPattern,
    #[serde(with = "duration")]
    pub settle: Duration,
    #[serde(with = "duration")]
    pub hold: Duration,
    pub annotation: SmolStr,
    /// It was found with `--restart`. The command is not kept, so that a file never runs one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restart: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
    /// The field managers that wrote to the fixture. A replay without one of them would prove nothing.
    #[serde(default)]
    pub(super) managers: BTreeSet<SmolStr>,
    pub(super) experiments: Vec<Experiment>,
}

mod duration {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(*duration))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        super::a_second_or_more(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl FindingFile {
    /// Of files, and of the folders that have them.
    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for path in paths {
            let files = files_under(path, |name| name.ends_with(".finding.yaml"))?;
            if files.is_empty() {
                return Err(Error::new(format!("{} has no file NAME.finding.yaml", path.display())));
            }
            for file in files {
                all.push(Self::read(&file)?);
            }
        }
        Ok(all)
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut documents = yaml::parse::<Self>(&read_file(path, MAX_FILE_BYTES)?)
            .map_err(|error| error.help("`--replay` takes a file NAME.finding.yaml that `hunt` has written"))?;
        let fault = |what: &str| Err(Error::new(format!("{} {what}", path.display())));
        match (documents.pop(), documents.is_empty()) {
            (None, _) | (_, false) => fault("must hold exactly one finding"),
            (Some(file), _) if file.version != VERSION => {
                fault(&format!("has `version: {}`, and not {VERSION}", file.version))
            }
            (Some(file), _) if file.experiments.is_empty() => fault("has no experiment"),
            (Some(file), _) if !is_label_key(&file.annotation) => fault("has an `annotation` that is not a valid key"),
            (Some(file), _) => {
                let folder = path.parent().unwrap_or(Path::new(""));
                Ok(Self { fixture: file.fixture.iter().map(|relative| folder.join(relative)).collect(), ..file })
            }
        }
    }
}

/// `--out`.
pub(crate) struct Folder {
    path: PathBuf,
    /// The fixture's paths from here.
    fixture: Vec<PathBuf>,
}

impl Folder {
    pub fn create(path: &Path, fixture: &Fixture) -> Result<Self> {
        let real =
            fs::create_dir_all(path).and_then(|()| path.canonicalize()).map_err(|cause| unwritable(path, cause))?;
        let from_here = |file: &PathBuf| match file.canonicalize() {
            Ok(file) => Ok(relative(&real, &file)),
            Err(cause) => Err(unreadable(file.display(), cause)),
        };
        Ok(Self { path: path.to_owned(), fixture: fixture.paths.iter().map(from_here).collect::<Result<_>>()? })
    }

    pub(super) fn file(&self, name: &str, ending: &str) -> PathBuf {
        self.path.join(format!("{name}.{ending}.yaml"))
    }

    /// Writes its files, or writes them again. The first time it takes a name that replaces no file.
    pub(super) fn write(
        &self,
        finding: &mut Finding,
        method: &Method,
        versions: &Versions,
        managers: &BTreeSet<SmolStr>,
    ) -> Result<()> {
        let title = finding.title();
        let is_free = |name: &String| ENDINGS.iter().all(|ending| !self.file(name, ending).exists());
        let mut names = [title.clone()].into_iter().chain((2..).map(|number: u32| format!("{title}-{number}")));
        let name = finding.name.clone().or_else(|| names.find(is_free)).unwrap_or_default();

        let file = FindingFile {
            version: VERSION,
            fixture: self.fixture.clone(),
            target: finding.target.clone(),
            settle: method.settle,
            hold: method.hold,
            annotation: method.annotation.clone(),
            restart: method.restart.is_some(),
            ignore: method.ignored_paths.clone(),
            managers: managers.clone(),
            experiments: finding.hits().map(|(hit, _)| hit.experiment.clone()).collect(),
        };
        let replay = serde_saphyr::to_string(&file).map_err(|cause| unwritable(&self.file(&name, "finding"), cause))?;
        let rule = rule::write(&name, &finding.cases(), versions)?;
        let mut heading = format!("# {} was not woken by:\n", finding.target);
        heading.extend(finding.hits().map(|(hit, _)| format!("#   {}\n", hit.experiment)));
        for (ending, text) in ENDINGS.into_iter().zip([heading.clone() + &replay, heading + &rule.rules, rule.tests]) {
            let path = self.file(&name, ending);
            fs::write(&path, text).map_err(|cause| unwritable(&path, cause))?;
        }
        finding.name = Some(name);
        Ok(())
    }
}

/// The path from a folder to a file, both of them absolute.
fn relative(folder: &Path, file: &Path) -> PathBuf {
    let shared = folder.components().zip(file.components()).take_while(|(a, b)| a == b).count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    [Component::CurDir].into_iter().filter(|_| folder == file).chain(up).chain(file.components().skip(shared)).collect()
}
