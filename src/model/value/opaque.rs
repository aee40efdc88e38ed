//! The values that only an expression makes, and that only their own functions look into.

use std::fmt;

use semver::Version;

use super::quantity::Quantity;

pub(crate) const FIRST_VERSION: Version = Version::new(0, 0, 0);

#[derive(Debug, PartialEq, Hash)]
pub(crate) enum Opaque {
    Quantity(Quantity),
    /// Without its build metadata, which no comparison looks at.
    Semver(Version),
    /// What `type` gives, by its name in CEL.
    Type(&'static str),
}

impl Opaque {
    pub(super) fn is_zero(&self) -> bool {
        match self {
            Self::Quantity(quantity) => quantity.amount.is_zero(),
            Self::Semver(version) => *version == FIRST_VERSION,
            Self::Type(_) => false,
        }
    }

    pub(super) fn type_name(&self) -> &'static str {
        match self {
            Self::Quantity(_) => "a quantity",
            Self::Semver(_) => "a version",
            Self::Type(_) => "a type",
        }
    }
}

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quantity(quantity) => quantity.amount.fmt(f),
            Self::Semver(version) => version.fmt(f),
            Self::Type(name) => f.write_str(name),
        }
    }
}
