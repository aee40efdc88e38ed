//! Why an experiment came to no result.

use std::fmt;

use crate::{diagnostic::error::Error, runtime::cluster::error::ApiError};

#[derive(Debug)]
pub(super) enum Failure {
    /// By Ctrl-C.
    Interrupted,
    /// There is nothing to change, or the server refuses the change.
    Impossible(Error),
    /// The sentence says what is still being written.
    Unsettled(String),
    Other(Error),
}

pub(super) type Outcome<T> = Result<T, Failure>;

impl Failure {
    /// `error` puts the server's words in their context.
    pub fn of_call(cause: &ApiError, error: impl FnOnce(&ApiError) -> Error) -> Self {
        // An admission webhook may refuse with any of these.
        let is_refusal = matches!(cause.code(), Some(400 | 403 | 422));
        if is_refusal { Self::Impossible(error(cause)) } else { Self::Other(error(cause)) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => f.write_str("it was interrupted"),
            Self::Impossible(error) | Self::Other(error) => f.write_str(error.message()),
            Self::Unsettled(what) => write!(f, "it never settled, since {what}"),
        }
    }
}
