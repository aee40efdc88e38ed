//! What a check has to say.

pub(crate) use super::code::Code;
use super::{code::Severity, prove::Counterexample};
use crate::diagnostic::error::Error;

#[derive(Debug)]
pub(crate) struct Finding {
    pub code: Code,
    /// A fault fails the check; the others are warnings.
    pub is_fault: bool,
    /// The place, the message and the help.
    pub error: Error,
    pub counterexample: Option<Counterexample>,
}

impl Finding {
    pub(super) fn new(code: Code, error: Error) -> Self {
        Self { code, is_fault: code.severity() == Severity::Fault, error, counterexample: None }
    }

    /// A predicate that is called twice has each of its mistakes found twice.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        let place = |finding: &Self| finding.error.place().map(ToString::to_string);
        self.error.message() == other.error.message() && place(self) == place(other)
    }
}
