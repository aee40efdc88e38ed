//! Where requests go: one file a sink.

pub(super) mod annotate;
pub(super) mod stdout;
pub(super) mod stream;
pub(super) mod webhook;

use std::path::Path;

use crate::{
    diagnostic::error::{Error, Result},
    input::files::read_file,
};

/// The bearer token in a file. It is read for each use, since a mounted Secret is rotated in place.
fn read_token(path: &Path) -> Result<String> {
    let file = read_file(path, 1 << 20)?;
    let token = file.text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::new(format!("{} does not hold a token", path.display()))
            .help("a token is one word of printable ASCII"));
    }
    Ok(token.to_owned())
}
