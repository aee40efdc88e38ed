//! Checks rules against a cluster's own schemas and objects.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Checker, Effort, fields,
    finding::{Code, Finding},
    schema::{Catalog, cluster},
};
use crate::{
    diagnostic::{error::Result, text::printable},
    language::rules::{RuleOrWait, Rules},
    runtime::cluster::discovery::Discovery,
};

/// How long the check at start-up waits for the cluster.
const START_UP_TIMEOUT: Duration = Duration::from_secs(30);

/// Adds to `catalog` the cluster's objects of the kinds in the rules, as far as this user may list them.
pub(crate) async fn sample_cluster(discovery: &Discovery, rules: &[RuleOrWait], catalog: &mut Catalog) {
    let at_home = rules.iter().flat_map(|rule| rule.kinds_by_cluster()).filter(|(cluster, _)| cluster.is_none());
    cluster::fetch_objects(discovery, at_home.map(|(_, written)| &written.named).collect(), catalog).await;
}

/// Adds to `catalog` what the cluster knows of the rules' kinds, and the schemas that the rules' fields need.
pub(crate) async fn ask_cluster(
    discovery: &Discovery,
    rules: &[RuleOrWait],
    catalog: &mut Catalog,
    effort: Effort,
) -> Result<()> {
    let named = rules.iter().flat_map(|rule| rule.written_kinds()).map(|written| written.named.kind.clone());
    cluster::discover(discovery, &named.collect(), catalog).await?;
    loop {
        let wanted_by = |rule: &RuleOrWait| fields::check(rule, catalog, effort.other_versions).wanted;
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
