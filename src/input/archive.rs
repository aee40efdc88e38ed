//! The files inside gzip and tar, read in one pass and never unpacked to disk.

use std::io::{BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use super::files::unreadable;
use crate::diagnostic::error::{Error, Result};

/// A compressed file in a compressed archive in a compressed archive is five.
const MAX_LAYERS: usize = 6;
const TAR_HEADER_BYTES: u64 = 512;
const BUFFER_BYTES: usize = 64 << 10;

const OTHER_FORMATS: [(&[u8], &str); 4] =
    [(b"PK\x03\x04", "zip"), (b"\xfd7zXZ", "xz"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"BZh9", "bzip2")];

/// A file that is no archive, as it is read.
pub(crate) struct Member<'a> {
    pub name: &'a str,
    pub bytes: &'a mut dyn Read,
    pub is_in_archive: bool,
}

/// Whether a file of this lower-case name, found in a folder or an archive, may hold objects.
pub(crate) fn is_dump_name(name: &str) -> bool {
    let name = name.strip_suffix(".gz").unwrap_or(name);
    let endings = [".yaml", ".yml", ".json", ".jsonl", ".ndjson", ".tar", ".tgz"];
    // A sosreport names a file after the command that wrote it.
    let flags = ["-o_json", "-o_yaml"];
    endings.iter().any(|ending| name.ends_with(ending)) || flags.iter().any(|flag| name.contains(flag))
}

/// Hands `each` the file itself, or those in it that may hold objects. It stops at the first error of `each`, which
/// is the inner one; the outer error is the archive's own.
pub(crate) fn unpack<E>(
    name: &str,
    bytes: &mut dyn Read,
    each: &mut dyn FnMut(Member<'_>) -> Result<(), E>,
) -> Result<Result<(), E>> {
    unpack_layer(Member { name, bytes, is_in_archive: false }, 0, each)
}

fn unpack_layer<E>(
    Member { name, bytes, is_in_archive }: Member<'_>,
    layer: usize,
    each: &mut dyn FnMut(Member<'_>) -> Result<(), E>,
) -> Result<Result<(), E>> {
    if layer > MAX_LAYERS {
        return Err(Error::new(format!("{name} is packed more than the limit of {MAX_LAYERS} times")));
    }
    let failed = |cause| unreadable(name, cause);
    // One read only: a pipe that brings a short event must not be kept waiting for more.
    let mut bytes = BufReader::with_capacity(BUFFER_BYTES, bytes);
    let head = bytes.fill_buf().map_err(failed)?;
    if let Some((_, format)) = OTHER_FORMATS.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(Error::new(format!("{name} is packed with {format}")).help("unpack it, and name what comes out"));
    }
    if head.starts_with(&[0x1f]) {
        let mut inflated = MultiGzDecoder::new(bytes);
        let mut head = Vec::new();
        inflated.by_ref().take(TAR_HEADER_BYTES).read_to_end(&mut head).map_err(failed)?;
        let bytes = &mut head.as_slice().chain(inflated);
        return unpack_layer(Member { name, bytes, is_in_archive }, layer + 1, each);
    }
    if !matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) || !head[..257].contains(&0) {
        return Ok(each(Member { name, bytes: &mut bytes, is_in_archive }));
    }
    for entry in tar::Archive::new(bytes).entries().map_err(failed)? {
        let mut entry = entry.map_err(failed)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let file_name = path.rsplit('/').next().unwrap_or_default().to_lowercase();
        if entry.header().entry_type().is_file() && !file_name.starts_with('.') && is_dump_name(&file_name) {
            let name = &format!("{name}/{}", path.trim_start_matches("./"));
            let stop = unpack_layer(Member { name, bytes: &mut entry, is_in_archive: true }, layer + 1, each)?;
            if stop.is_err() {
                return Ok(stop);
            }
        }
    }
    Ok(Ok(()))
}
