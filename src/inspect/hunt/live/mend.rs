//! The experiment once more, with the finding's rule running.

use std::{cell::Cell, sync::Arc};

use tokio::sync::mpsc;

use super::{baseline::Baseline, cluster::Cluster, failure::Outcome, namespace::Namespace, trial::Trial};
use crate::{
    diagnostic::error::Error,
    engine::plan::PlanOptions,
    inspect::hunt::{
        finding::{Finding, Mending},
        rule::{self, Case},
    },
    language::rules::load::load_text,
    model::{kind::ObjectKey, request::Request},
    runtime::{
        Runtime, RuntimeOptions,
        delivery::dispatcher::{Consumer, Dispatcher, Earlier, Interest, Subscription},
    },
};

struct Targets(mpsc::UnboundedSender<ObjectKey>);

impl Consumer for Targets {
    fn push(&self, requests: &mut dyn Iterator<Item = Request>) {
        requests.for_each(|request| drop(self.0.send(request.target)));
    }
}

pub(super) async fn try_rule(cluster: &Cluster<'_>, baseline: &Baseline, finding: &Finding) -> Outcome<Mending> {
    let mut cases = finding.cases();
    if mends(cluster, baseline, finding, &cases).await? {
        return Ok(Mending::Mended);
    }
    // The target may wait for what another controller makes of the change, and so have been woken too early.
    let direct = cases.len();
    cases.extend(finding.consequences());
    let is_mended = cases.len() > direct && mends(cluster, baseline, finding, &cases).await?;
    Ok(if is_mended { Mending::MendedByConsequences } else { Mending::NotMended })
}

async fn mends(cluster: &Cluster<'_>, baseline: &Baseline, finding: &Finding, cases: &[Case<'_>]) -> Outcome<bool> {
    let hit = &finding.hit;
    let rules = load_text("the rule", &rule::write(&finding.title(), cases, &cluster.api.versions)?.rules)?;
    let mut trial = Trial::start(cluster, baseline, &hit.experiment, &hit.usual).await?;

    let plan = PlanOptions { namespaces: vec![trial.namespace.name.clone()], ..PlanOptions::default() };
    let options = RuntimeOptions { plan, config: cluster.config, keep_trying: false };
    let dispatcher = Arc::new(Dispatcher::default());
    let runtime = Runtime::start(&cluster.api.discovery, &rules, options, dispatcher.clone()).await?;
    if !cluster.until(cluster.config.list_timeout, || runtime.status().is_ready()).await? {
        return Err(Error::new("the rule's watches did not start").into());
    }
    // Only now, since the requests of the start would wake the target whatever the rule says.
    let (sender, mut targets) = mpsc::unbounded_channel();
    let consumer = Arc::new(Targets(sender));
    dispatcher.subscribe(&Subscription::new(Interest::default(), &consumer), Earlier::AsTheyWere);

    trial.change().await?;
    let namespace = &trial.namespace;
    let was_woken = Cell::new(false);
    let woken = async {
        namespace.settle().await?;
        // A controller with a rate limit takes its time.
        let has_moved = || !was_woken.get() || !namespace.contents().journal.all().is_disjoint(&finding.writes);
        cluster.until(cluster.method.hold, has_moved).await?;
        namespace.settle().await
    };
    deliver_during(namespace, &mut targets, &was_woken, woken).await?;
    drop(runtime);
    let left = namespace.wake_and_look(|_| true).await?;
    Ok(was_woken.get() && left.is_disjoint(&finding.writes))
}

/// Wakes each target until `work` has ended. No wake is cut short.
async fn deliver_during(
    namespace: &Namespace<'_>,
    targets: &mut mpsc::UnboundedReceiver<ObjectKey>,
    was_woken: &Cell<bool>,
    work: impl Future<Output = Outcome<()>>,
) -> Outcome<()> {
    let mut work = std::pin::pin!(work);
    loop {
        let mut batch = Vec::new();
        tokio::select! {
            biased;
            1.. = targets.recv_many(&mut batch, usize::MAX) => {
                was_woken.set(true);
                namespace.wake(|key, _| batch.contains(key)).await?;
            }
            ended = &mut work => return ended,
        }
    }
}
