//! What a check has to say.

use serde::Serialize;

use super::prove::Counterexample;
use crate::diagnostic::error::Error;

/// The kinds of finding. Their names are in the JSON output, and in waivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Code {
    UnknownKind,
    UnknownVersion,
    UnknownField,
    FieldOfOtherVersion,
    WrongType,
    MissedWakeUp,
    MissingWatch,
    NeverMet,
    EmptyChain,
    LikelyTypo,
    OtherNamespaces,
    CrossesNamespaces,
    UnknownValue,
    NeverFires,
    NoGeneration,
    NoNamespace,
    VacuousAll,
    WakesItself,
    NotProved,
    Unchecked,
    UnusedWaiver,
}

impl Code {
    /// Whether such a finding is a fault, unless the evidence in its case says otherwise.
    fn is_fault(self) -> bool {
        matches!(
            self,
            Self::UnknownKind
                | Self::UnknownVersion
                | Self::UnknownField
                | Self::FieldOfOtherVersion
                | Self::WrongType
                | Self::MissedWakeUp
                | Self::MissingWatch
                | Self::NeverMet
                | Self::EmptyChain
        )
    }

    /// Whether a wake-up may be lost by it, so that nothing is called proved beside it.
    pub(super) fn may_lose_a_wake_up(self) -> bool {
        !matches!(self, Self::WakesItself | Self::Unchecked | Self::UnusedWaiver)
    }

    /// Whether it is found with or without schemas and samples.
    pub(super) fn needs_only_the_rules(self) -> bool {
        matches!(
            self,
            Self::MissedWakeUp | Self::MissingWatch | Self::NoGeneration | Self::VacuousAll | Self::WakesItself
        )
    }
}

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
        Self { code, is_fault: code.is_fault(), error, counterexample: None }
    }

    /// A predicate that is called twice has each of its mistakes found twice.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        let place = |finding: &Self| finding.error.place().map(ToString::to_string);
        self.error.message() == other.error.message() && place(self) == place(other)
    }
}
