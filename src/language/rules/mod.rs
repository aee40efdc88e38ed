//! Rule files, from their text to checked rules.

mod chain;
mod checked;
mod clusters;
mod context;
pub(crate) mod file;
mod filter;
pub(crate) mod load;
pub(crate) mod packs;
pub(crate) mod params;
mod position;
pub(crate) mod registry;
pub(crate) mod same;
#[cfg(test)]
mod tests;
mod versions;
mod wait;

pub(crate) use self::checked::{
    Filter, Header, Need, Quantifier, Rule, RuleOrWait, Rules, Test, Wait, Waiver, waits, woken_kinds,
};
