//! Finding users' files, and reading them as text.

use std::{
    collections::HashSet,
    fmt::Display,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::diagnostic::error::{Error, ErrorKind, Result, Source};

/// The most that a rule or test file may hold.
pub(crate) const MAX_FILE_BYTES: usize = 4 << 20;

pub(crate) fn unreadable(name: impl Display, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let cause = cause.into();
    Error::new(format!("cannot read {name}: {cause}")).with_kind(ErrorKind::Io).with_source(cause)
}

#[cfg(feature = "cli")]
pub(crate) fn unwritable(path: &Path, cause: impl Display) -> Error {
    Error::new(format!("cannot write {}: {cause}", path.display())).with_kind(ErrorKind::Io)
}

/// Turns UTF-16 and a byte-order mark into plain UTF-8.
pub(crate) fn decoded(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a text file of at most `limit` bytes.
pub(crate) fn read_file(path: &Path, limit: usize) -> Result<Arc<Source>> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|cause| unreadable(&name, cause))?;
    read_text(&name, decoded(file), limit)
}

/// Reads at most `limit` bytes of UTF-8.
pub(crate) fn read_text(name: &str, input: impl Read, limit: usize) -> Result<Arc<Source>> {
    let mut bytes = Vec::new();
    input.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|cause| unreadable(name, cause))?;
    check_size(name, bytes.len(), limit)?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        Error::new(format!("{name}:{line}: the text is not UTF-8")).help("save the file as UTF-8")
    })?;
    Ok(Source::new(name, text))
}

pub(crate) fn check_size(name: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(Error::new(format!("{name} is larger than the limit of {} MiB", limit >> 20))
            .help("split it into several files"));
    }
    Ok(())
}

/// `path` if it is a file; otherwise the files under it whose names are `wanted`, in order and each once.
pub(crate) fn files_under(path: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    // A mounted ConfigMap holds its files under a hidden folder, and links to them and to its subfolders.
    let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_hidden = |below: &Path| below != path && name_of(below).starts_with('.');
    let walk = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name();
    let mut files = Vec::new();
    let mut seen = HashSet::new();
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry.path())) {
        let found = match entry {
            Ok(entry) => entry.into_path(),
            Err(cause) => match cause.path() {
                // A link that leads nowhere matters only if its name is wanted, and reading it then says so.
                Some(link) if cause.loop_ancestor().is_some() || link.is_symlink() && !link.is_dir() => link.to_owned(),
                _ => return Err(unreadable(path.display(), cause)),
            },
        };
        let is_wanted = !found.is_dir() && !is_hidden(&found) && wanted(&name_of(&found));
        if is_wanted && found.canonicalize().ok().is_none_or(|real| seen.insert(real)) {
            files.push(found);
        }
    }
    Ok(files)
}

/// Whether a file of this name holds YAML, of which JSON is a part.
pub(crate) fn is_yaml_name(name: &str) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending))
}

pub(crate) fn is_test_name(name: &str) -> bool {
    name.ends_with(".test.yaml") || name.ends_with(".test.yml")
}

pub(crate) fn is_rules_name(name: &str) -> bool {
    is_yaml_name(name) && !is_test_name(name)
}
