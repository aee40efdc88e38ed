//! `kubewake check`.

use std::{
    fs,
    io::{self, Write},
    path::{Component, Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::Args;

use super::{
    FAULT, Finish,
    cluster::{self, Connection},
    rule_args::RuleArgs,
    terminal::{self, Format},
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::printable,
    },
    input::files::unwritable,
    runtime::cluster::discovery::Discovery,
    verify::check::{self, Effort, report::Report, schema::crds, test_file},
};

const CLUSTER_TIMEOUT: Duration = Duration::from_secs(60);

/// Find wrong kinds, wrong fields and wake-ups that can be missed
#[derive(Args)]
pub(super) struct Check {
    /// Rule files, or folders of them, which share their names
    #[arg(required_unless_present = "packs")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    rule_args: RuleArgs,
    /// Check kinds and fields against the CRDs in this file or folder; repeat it for several
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// Check kinds and fields against the cluster, built-in kinds included, and try the chains on its objects
    #[arg(long)]
    cluster: bool,
    /// Try the chains on the objects in this file or folder, as `kubectl get -o yaml` prints them; repeat it for several
    #[arg(long, value_name = "DUMP")]
    sample: Vec<PathBuf>,
    /// Name the chains that cross namespaces, which `run --shard` cannot follow
    #[arg(long)]
    sharded: bool,
    /// Fail on warnings too, and where a kind could not be checked for want of its schema
    #[arg(long)]
    strict: bool,
    /// Write the missed wake-ups to this new file, as tests that fail until the rules are mended
    #[arg(long, value_name = "FILE")]
    write_test: Option<PathBuf>,
    /// Text for people, or one JSON object
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Check {
    pub fn run(self) -> Finish {
        if self.write_test.is_some() && self.rules.len() > 1 {
            let error = Error::new("a test file names one file or folder of rules, and `--write-test` has several");
            return Err(error.help("give the folder that holds them").into());
        }
        if self.write_test.is_some() && !self.rule_args.packs.is_empty() {
            let error = Error::new("`--write-test` writes tests for rule files, and not for packs");
            return Err(error
                .help("leave out `--pack`, or check a copy that `kubewake library --pack NAME` prints")
                .into());
        }
        let rules = self.rule_args.load(&self.rules)?;
        let mut catalog = crds::load(&self.crds)?;
        for path in &self.sample {
            for warning in &catalog.sample.add_path(path)? {
                terminal::warn(warning);
            }
        }
        if self.cluster {
            cluster::block_on(async {
                let server = self.connection.server().await?;
                let discovery = Discovery::new(&server.client);
                let asking = check::live::ask_cluster(&discovery, &rules, &mut catalog, Effort::FULL);
                let silent = |_| Err(Error::new(format!("the cluster did not answer in {CLUSTER_TIMEOUT:?}")));
                tokio::time::timeout(CLUSTER_TIMEOUT, asking)
                    .await
                    .unwrap_or_else(silent)
                    .map_err(|error| server.blame(error))?;
                let sampling = check::live::sample_cluster(&discovery, &rules, &mut catalog);
                if tokio::time::timeout(CLUSTER_TIMEOUT, sampling).await.is_err() {
                    terminal::warn(&format!("the cluster did not list all the objects in {CLUSTER_TIMEOUT:?}"));
                }
                Ok::<_, Error>(())
            })?;
        } else {
            self.connection.warn_if_given();
        }
        let report = check::check(&rules, &catalog, Effort::FULL.sharded(self.sharded).strict(self.strict));
        let text = match self.output {
            Format::Text => report.draw(terminal::palette()),
            Format::Json => format!("{:#}\n", report.to_json()),
        };
        terminal::print_verdict(&text)?;
        self.write_test.iter().try_for_each(|path| self.write_test(&report, path))?;
        Ok(ExitCode::from(if report.faults() == 0 && !(self.strict && report.warnings() > 0) { 0 } else { FAULT }))
    }

    fn write_test(&self, report: &Report, path: &Path) -> Result<()> {
        let name = path.display().to_string();
        let failed = |cause| unwritable(path, cause);
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let rules = path_from(folder, &self.rules[0]).map_err(failed)?;
        let Some(text) = test_file::write(report, &rules)? else {
            terminal::say(&format!("No `when` misses a wake-up, so {} was not written.", printable(&name)));
            return Ok(());
        };
        // A file of this name may hold tests that somebody wrote.
        fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(failed)?;
        terminal::say(&format!("Wrote {}.", printable(&name)));
        Ok(())
    }
}

/// The way from `folder` to `target`, so that the two can move together.
fn path_from(folder: &Path, target: &Path) -> io::Result<String> {
    let folder = folder.canonicalize()?;
    let target = target.canonicalize()?;
    let shared = folder.components().zip(target.components()).take_while(|(a, b)| a == b).count();
    if shared <= 1 {
        return Ok(target.display().to_string());
    }
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    let way: PathBuf = up.chain(target.components().skip(shared)).collect();
    Ok(if way.as_os_str().is_empty() { ".".to_owned() } else { way.display().to_string() })
}
