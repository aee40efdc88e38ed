//! Finds wrong kinds, wrong fields and wake-ups that can be missed, without a single event.

mod as_wait;
mod behaviour;
mod code;
mod empty_chain;
mod fields;
pub(crate) mod finding;
pub(crate) mod graph;
mod kinds;
pub(crate) mod live;
mod prove;
pub(crate) mod report;
mod routes;
pub(crate) mod schema;
mod sharding;
pub(crate) mod test_file;
#[cfg(test)]
mod tests;
mod vacuous;
mod waivers;
mod wake_ups;

use std::collections::BTreeMap;

use self::{
    empty_chain::Sampler,
    finding::{Code, Finding},
    report::{Report, RuleReport},
    schema::Catalog,
    wake_ups::{Outcome, WakeUps},
};
use crate::{language::rules::RuleOrWait, model::group_kind::GroupKind};

/// How far a check goes.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// Also checks the branches for versions that will not be watched.
    other_versions: bool,
    /// The most steps in one search for a missed wake-up.
    steps: usize,
    /// Also names the chains that a shard cannot follow.
    is_sharded: bool,
    /// What cannot be checked is a finding.
    is_strict: bool,
}

impl Effort {
    pub const FULL: Self = Self { other_versions: true, steps: prove::MAX_STEPS, is_sharded: false, is_strict: false };
    /// The watches share a thread with this one.
    const START_UP: Self = Self { other_versions: false, steps: 10_000, ..Self::FULL };

    pub fn sharded(self, is_sharded: bool) -> Self {
        Self { is_sharded, ..self }
    }

    pub fn strict(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }
}

pub(crate) fn check(rules: &[RuleOrWait], catalog: &Catalog, effort: Effort) -> Report {
    let mut checker = Checker::new(rules, catalog, effort);
    let rules = (0..rules.len()).map(|number| checker.rule(number)).collect();
    Report { rules, unchecked: checker.unchecked, unsampled: checker.sampler.unsampled }
}

/// Checks one rule at a time, in the light of all.
struct Checker<'a> {
    rules: &'a [RuleOrWait],
    catalog: &'a Catalog,
    effort: Effort,
    wake_ups: WakeUps<'a>,
    sampler: Sampler<'a>,
    unchecked: BTreeMap<GroupKind, String>,
}

impl<'a> Checker<'a> {
    fn new(rules: &'a [RuleOrWait], catalog: &'a Catalog, effort: Effort) -> Self {
        let wake_ups = WakeUps::new(rules, catalog, effort.steps);
        let sampler = Sampler::new(catalog);
        Self { rules, catalog, effort, wake_ups, sampler, unchecked: BTreeMap::new() }
    }

    fn rule(&mut self, number: usize) -> RuleReport {
        let rule = &self.rules[number];
        let catalog = self.catalog;
        let mut unchecked = BTreeMap::new();
        let mut all = kinds::check(rule, catalog, &mut unchecked);
        all.extend(kinds::check_vias(rule, self.rules));
        all.extend(kinds::check_string_data(rule));
        let fields = fields::check(rule, catalog, self.effort.other_versions);
        all.extend(fields.findings);
        // A pack names the kinds of every provider, and the user can waive nothing in it.
        if self.effort.is_strict && !rule.is_in_pack() {
            all.extend(unchecked.iter().filter_map(|(kind, it)| it.finding(kind, &fields.read_past_metadata)));
        }
        self.unchecked.extend(unchecked.into_iter().map(|(kind, it)| (kind, it.reason)));
        all.extend(behaviour::check(rule, catalog, self.effort.steps));
        // A chain that is known to be wrong would only be found empty for the same reason.
        if !all.iter().any(|finding| finding.is_fault) {
            all.extend(self.sampler.check(rule));
        }
        all.extend(vacuous::check(rule));
        if self.effort.is_sharded {
            all.extend(sharding::check(rule, catalog));
        }
        let among_rules = self.rules[..number].iter().filter_map(RuleOrWait::as_rule).count();
        let outcome = rule.as_rule().and_then(|_| self.wake_ups.check(among_rules, &mut all));
        let as_wait =
            matches!(outcome, Some(Outcome::Missed | Outcome::NotProved)).then(|| as_wait::write(rule.as_rule()?));
        let mut findings: Vec<Finding> = Vec::new();
        for finding in all {
            if !findings.iter().any(|earlier| finding.repeats(earlier)) {
                findings.push(finding);
            }
        }
        let waived = waivers::apply(rule, &mut findings);
        let is_in_doubt = findings.iter().any(|finding| finding.code.may_lose_a_wake_up());
        // A waiver accepts that a proof is lacking, and does not supply it.
        let lacks_proof = waived.iter().any(|(finding, _)| finding.code == Code::NotProved);
        let outcome = outcome.map(|outcome| match outcome {
            Outcome::Proved(_) if is_in_doubt || lacks_proof => Outcome::NotProved,
            other => other,
        });
        let as_wait = as_wait.flatten().filter(|_| is_in_doubt);
        RuleReport { rule: rule.clone(), findings, waived, outcome, as_wait }
    }
}
