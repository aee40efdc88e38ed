//! What a check has to say.

use serde::Serialize;

use super::prove::Counterexample;
use crate::diagnostic::error::Error;

/// The kinds of finding. Their names are in the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Code {
    UnknownKind,
    UnknownVersion,
    UnknownField,
    FieldOfOtherVersion,
    WrongType,
    MissedWakeUp,
    UnknownValue,
    NeverFires,
    NoGeneration,
    NoNamespace,
    WakesItself,
    NotProved,
}

impl Code {
    /// A fault fails the check; the others are warnings.
    pub fn is_fault(self) -> bool {
        !matches!(
            self,
            Self::UnknownValue
                | Self::NeverFires
                | Self::NoGeneration
                | Self::NoNamespace
                | Self::WakesItself
                | Self::NotProved
        )
    }
}

#[derive(Debug)]
pub(crate) struct Finding {
    pub code: Code,
    /// The place, the message and the help.
    pub error: Error,
    pub counterexample: Option<Counterexample>,
}

impl Finding {
    pub(super) fn new(code: Code, error: Error) -> Self {
        Self { code, error, counterexample: None }
    }

    /// A predicate that is called twice has each of its mistakes found twice.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        let place = |finding: &Self| finding.error.place().map(ToString::to_string);
        self.error.message() == other.error.message() && place(self) == place(other)
    }
}
