//! Finds wrong kinds, wrong fields and wake-ups that can be missed, without a single event.

mod behaviour;
mod fields;
pub(crate) mod finding;
pub(crate) mod graph;
mod kinds;
mod prove;
pub(crate) mod report;
pub(crate) mod schema;
pub(crate) mod test_file;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use self::{
    finding::{Code, Finding},
    kinds::Standing,
    report::{Report, RuleReport},
    schema::{Catalog, cluster},
};
use crate::{
    cluster::discovery::Discovery,
    diagnostic::{
        error::{Place, Result},
        text::printable,
    },
    mapper::step::{Step, WrittenKind},
    rules::{Rule, Rules, registry::is_built_in},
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
}

impl Effort {
    pub const FULL: Self = Self { other_versions: true, steps: prove::MAX_STEPS };
    /// The watches share a thread with this one.
    const START_UP: Self = Self { other_versions: false, steps: 10_000 };
}

pub(crate) fn check(rules: &[Arc<Rule>], catalog: &Catalog, effort: Effort) -> Report {
    let mut report = Report::default();
    for rule in rules {
        let mut all = Vec::new();
        for (written, place) in kinds_with_places(rule) {
            match kinds::judge(&written.named, place, catalog, rule.may_be_absent(&written.named.kind)) {
                Standing::Known => {}
                Standing::Unchecked(reason) => drop(report.unchecked.insert(written.named.kind.clone(), reason)),
                Standing::Faulty(finding) => all.push(finding),
            }
        }
        all.extend(fields::check(rule, catalog, effort.other_versions).findings);
        all.extend(behaviour::check(rule, catalog, effort.steps));
        let mut findings: Vec<Finding> = Vec::new();
        for finding in all {
            if !findings.iter().any(|earlier| finding.repeats(earlier)) {
                findings.push(finding);
            }
        }
        report.rules.push(RuleReport { rule: rule.clone(), findings });
    }
    report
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
    for rule in &rules {
        let report = check(std::slice::from_ref(rule), &catalog, Effort::START_UP);
        let findings = report.rules.iter().flat_map(|checked| &checked.findings);
        // The search is cut short here, so its silence means nothing; and a rule may well mean to see every update.
        for Finding { error, .. } in findings.filter(|found| !matches!(found.code, Code::NotProved | Code::WakesItself))
        {
            tracing::warn!(rule = %rule.name, "{}", error.on_one_line());
        }
        for (kind, reason) in &report.unchecked {
            tracing::debug!(rule = %rule.name, "{kind} is unchecked: {}", printable(reason));
        }
        tokio::task::yield_now().await;
    }
}

/// The kinds that a rule names. For one that the library names, the place is the user's own `use`.
fn kinds_with_places(rule: &Rule) -> Vec<(&WrittenKind, &Place)> {
    fn add<'r>(chain: &'r [Step], outer: &'r Place, all: &mut Vec<(&'r WrittenKind, &'r Place)>) {
        for step in chain {
            let own = |place: &'r Place, outer| if is_built_in(place) { outer } else { place };
            let here = own(&step.place, outer);
            all.extend(step.action.written_kind().map(|written| (written, own(&written.place, here))));
            step.action.chains().iter().for_each(|chain| add(chain, here, all));
        }
    }
    let mut all = vec![(&rule.watched, &rule.watched.place)];
    add(&rule.chain, &rule.place, &mut all);
    all
}
