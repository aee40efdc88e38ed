//! Finds wrong kinds, wrong fields and wake-ups that can be missed, without a single event.

mod as_wait;
mod behaviour;
mod empty_chain;
mod fields;
pub(crate) mod finding;
pub(crate) mod graph;
mod kinds;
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

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use self::{
    empty_chain::Sampler,
    finding::{Code, Finding},
    report::{Report, RuleReport},
    schema::{Catalog, cluster},
    wake_ups::{Outcome, WakeUps},
};
use crate::{
    diagnostic::{error::Result, text::printable},
    language::rules::{Rule, Rules},
    model::group_kind::GroupKind,
    runtime::cluster::discovery::Discovery,
};

/// How long the check at start-up waits for the cluster.
const START_UP_TIMEOUT: Duration = Duration::from_secs(30);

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

pub(crate) fn check(rules: &[Arc<Rule>], catalog: &Catalog, effort: Effort) -> Report {
    let mut checker = Checker::new(rules, catalog, effort);
    let rules = (0..rules.len()).map(|number| checker.rule(number)).collect();
    Report { rules, unchecked: checker.unchecked, unsampled: checker.sampler.unsampled }
}

/// Checks one rule at a time, in the light of all.
struct Checker<'a> {
    rules: &'a [Arc<Rule>],
    catalog: &'a Catalog,
    effort: Effort,
    wake_ups: WakeUps<'a>,
    sampler: Sampler<'a>,
    unchecked: BTreeMap<GroupKind, String>,
}

impl<'a> Checker<'a> {
    fn new(rules: &'a [Arc<Rule>], catalog: &'a Catalog, effort: Effort) -> Self {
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
        let outcome = self.wake_ups.check(number, &mut all);
        let as_wait = matches!(outcome, Some(Outcome::Missed | Outcome::NotProved)).then(|| as_wait::write(rule));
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

/// Adds to `catalog` the cluster's objects of the kinds in the rules, as far as this user may list them.
pub(crate) async fn sample_cluster(discovery: &Discovery, rules: &[Arc<Rule>], catalog: &mut Catalog) {
    let at_home = rules.iter().flat_map(|rule| rule.kinds_by_cluster()).filter(|(cluster, _)| cluster.is_none());
    cluster::fetch_objects(discovery, at_home.map(|(_, written)| &written.named).collect(), catalog).await;
}

/// Adds to `catalog` what the cluster knows of the rules' kinds, and the schemas that the rules' fields need.
pub(crate) async fn ask_cluster(
    discovery: &Discovery,
    rules: &[Arc<Rule>],
    catalog: &mut Catalog,
    effort: Effort,
) -> Result<()> {
    let named = rules.iter().flat_map(|rule| rule.written_kinds()).map(|written| written.named.kind.clone());
    cluster::discover(discovery, &named.collect(), catalog).await?;
    loop {
        let wanted_by = |rule: &Arc<Rule>| fields::check(rule, catalog, effort.other_versions).wanted;
        let wanted: BTreeSet<_> = rules.iter().flat_map(wanted_by).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        cluster::fetch_schemas(&discovery.client, &wanted, catalog).await;
    }
}

/// Checks rules that are about to run, and logs what it finds. Spawn it, so that the watches do not wait for it.
pub(crate) async fn warn_of_faults(discovery: Discovery, rules: Rules) {
    let mut catalog = Catalog::default();
    match tokio::time::timeout(START_UP_TIMEOUT, ask_cluster(&discovery, &rules, &mut catalog, Effort::START_UP)).await
    {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::info!("the rules' fields are unchecked: {}", printable(error.message())),
        Err(_) => tracing::info!("the rules' fields are not all checked: the cluster's schemas took too long"),
    }
    // It can take seconds, which must not hold the engine's thread up.
    drop(tokio::task::spawn_blocking(move || log_findings(&rules, &catalog)));
}

fn log_findings(rules: &Rules, catalog: &Catalog) {
    let mut checker = Checker::new(rules, catalog, Effort::START_UP);
    for (number, rule) in rules.iter().enumerate() {
        // The search is cut short here, so its silence means nothing; and a rule may well mean to see every update.
        let is_noise = |code| matches!(code, Code::NotProved | Code::WakesItself | Code::UnusedWaiver);
        for Finding { error, .. } in checker.rule(number).findings.iter().filter(|found| !is_noise(found.code)) {
            tracing::warn!(rule = %rule.name, "{}", error.on_one_line());
        }
        for (kind, reason) in std::mem::take(&mut checker.unchecked) {
            tracing::debug!(rule = %rule.name, "{kind} is unchecked: {}", printable(&reason));
        }
    }
}
