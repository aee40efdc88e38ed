//! `hunt`: finds the wake-ups that any controller misses, by experiment.
//!
//! In a correct system that has settled, waking an object changes nothing. So each experiment makes one change in a new
//! namespace, lets that settle, and wakes every object. A write then is a *hit*. A hit that stays when it is left
//! alone is a finding, and gets a rule.
//!
//! Only `live` talks to the cluster.

mod change;
mod example;
mod experiments;
pub(crate) mod files;
mod finding;
pub(crate) mod fixture;
mod hit;
pub(crate) mod live;
mod mapper;
mod objects;
mod path;
pub(crate) mod report;
mod rule;
mod schedule;
pub(crate) mod settings;
#[cfg(test)]
mod tests;
mod writes;
