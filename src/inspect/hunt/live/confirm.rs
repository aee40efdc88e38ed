//! Whether a hit stays when it is left alone, and which object slept.

use std::{collections::BTreeSet, rc::Rc};

use tokio::time::Instant;

use super::{baseline::Baseline, cluster::Cluster, failure::Outcome, namespace::Namespace, trial::Trial};
use crate::inspect::hunt::{
    finding::{Finding, Verdict},
    hit::{Hit, written_objects},
    objects::{ObjectPattern, patterns},
    writes::Writes,
};

/// One for each object that slept. There is none if the hit does not come again, as when a controller was only busy.
pub(super) async fn confirm(cluster: &Cluster<'_>, baseline: &Baseline, hit: &Rc<Hit>) -> Outcome<Vec<Finding>> {
    let mut findings = Vec::new();
    match repeat(cluster, baseline, hit, &mut findings).await {
        Err(failure) if findings.is_empty() => Err(failure),
        // One that has been named stands, whatever became of the search for another.
        _ => Ok(findings),
    }
}

async fn repeat(cluster: &Cluster<'_>, baseline: &Baseline, hit: &Rc<Hit>, findings: &mut Vec<Finding>) -> Outcome<()> {
    let mut trial = Trial::start(cluster, baseline, &hit.experiment, &hit.usual).await?;
    let (_, changed_at) = trial.change().await?;
    let namespace = &trial.namespace;
    namespace.settle().await?;

    let settled = namespace.objects();
    namespace.mark();
    // It has been left alone for the time to settle already.
    let hold = cluster.method.hold.saturating_sub(cluster.method.settle);
    cluster.until(hold, || hit.is_covered_by(&namespace.contents().journal.all())).await?;
    namespace.settle().await?;
    let by_itself = &namespace.writes_since(&settled) & &hit.writes;
    let last_at = by_itself.iter().filter_map(|write| namespace.contents().journal.writes.get(write).copied()).max();

    let awaited = &hit.writes - &by_itself;
    if wake_one_at_a_time(namespace, hit, &hit.suspects, &awaited, findings).await? {
        // Waking the rest together has used this namespace up.
        let others: Vec<_> = patterns(&hit.objects).into_iter().filter(|it| !hit.suspects.contains(it)).collect();
        drop(trial);
        let mut trial = Trial::start(cluster, baseline, &hit.experiment, &hit.usual).await?;
        trial.change().await?;
        trial.namespace.settle().await?;
        let named: Writes = findings.iter().flat_map(|finding| finding.writes.clone()).collect();
        wake_one_at_a_time(&trial.namespace, hit, &others, &(&awaited - &named), findings).await?;
        // It was missed all the same, even if no single wake ends it.
        if findings.is_empty() {
            findings.push(Finding::new(Verdict::Missed, hit.suspects[0].clone(), awaited, hit));
        }
    }
    if findings.is_empty() && !by_itself.is_empty() {
        let delay = last_at.unwrap_or_else(Instant::now) - changed_at;
        findings.push(Finding::new(Verdict::Late(delay), hit.suspects[0].clone(), by_itself, hit));
    }
    Ok(())
}

/// Goes on until all that is `awaited` has been written to. Says whether some other object slept.
async fn wake_one_at_a_time(
    namespace: &Namespace<'_>,
    hit: &Rc<Hit>,
    candidates: &[ObjectPattern],
    awaited: &Writes,
    findings: &mut Vec<Finding>,
) -> Outcome<bool> {
    let mut awaited: BTreeSet<_> = written_objects(awaited).into_iter().cloned().collect();
    // What the first wake did not bring is some other timer's doing.
    let is_as_before = |writes: &Writes| !writes.is_disjoint(&hit.writes);
    for candidate in candidates {
        if awaited.is_empty() {
            break;
        }
        let writes = namespace.wake_and_look(|object| object == candidate).await?;
        if is_as_before(&writes) {
            awaited.retain(|object| !written_objects(&writes).contains(object));
            findings.push(Finding::new(Verdict::Missed, candidate.clone(), writes, hit));
        }
        // A restart wakes them all, so the likeliest has to stand for the one that slept.
        if namespace.cluster.method.restart.is_some() {
            return Ok(false);
        }
    }
    Ok(!awaited.is_empty() && is_as_before(&namespace.wake_and_look(|_| true).await?))
}
