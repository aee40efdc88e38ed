//! Room for parsers that recurse with large frames, whatever stack the caller has.

use crate::diagnostic::error::{Error, Result};

/// Only the part that is used is ever backed by memory.
const STACK_BYTES: usize = 256 << 20;

pub(crate) const PARSER_PANICKED: &str = "the parser failed on this text";

/// Runs `parse` on a thread of its own. `failed` makes the error for a thread that cannot start, or that panics.
pub(crate) fn on_large_stack<T: Send>(
    parse: impl FnOnce() -> Result<T> + Send,
    failed: impl FnOnce(String) -> Error,
) -> Result<T> {
    std::thread::scope(|scope| match std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse) {
        Ok(thread) => thread.join().unwrap_or_else(|_| Err(failed(PARSER_PANICKED.to_owned()))),
        Err(cause) => Err(failed(format!("cannot start the parser: {cause}"))),
    })
}
