//! Starts the rules, and replaces them when their files change.
//!
//! The new rules get a driver of their own, beside the old one. The old one goes only when the new one has listed
//! everything and the old one has seen every change up to that moment, so that no change falls between the two.

use std::{
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Duration,
};

use kube::Client;
use smol_str::SmolStr;

use super::{files::RuleFiles, hub::Hub};
use crate::{
    diagnostic::error::Result,
    model::request::Request,
    plan::PlannedRule,
    rules::{Rule, Rules},
    runtime::{Driver, DriverOptions},
};

/// Rules that could not be started are tried again this often, since the fault may have been the cluster's.
const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Reloader {
    pub hub: Arc<Hub>,
    pub client: Client,
    pub options: DriverOptions,
}

/// A driver, and the rules whose requests are no longer wanted from it.
pub(super) struct Running {
    pub driver: Arc<Driver>,
    muted: Arc<OnceLock<Vec<SmolStr>>>,
}

impl Reloader {
    pub async fn start(&self, rules: &Rules, options: DriverOptions) -> Result<Running> {
        let muted = Arc::new(OnceLock::<Vec<SmolStr>>::new());
        let (hub, unwanted) = (self.hub.clone(), muted.clone());
        let deliver = Box::new(move |requests: &mut Vec<Request>| {
            if let Some(rules) = unwanted.get() {
                requests.retain(|request| !rules.contains(&request.cause.rule));
            }
            hub.deliver(requests);
        });
        Ok(Running { driver: Arc::new(Driver::start(self.client.clone(), rules, options, deliver).await?), muted })
    }

    /// Follows the files until it is dropped. `vet` may refuse rules before they start.
    pub async fn follow(&self, mut running: Running, mut files: RuleFiles, vet: impl AsyncFn(&Rules) -> Result<()>) {
        let mut last_error = None;
        files.changed().await;
        loop {
            self.hub.rules_are_stale.store(true, Ordering::Relaxed);
            let loaded = files.load();
            let may_pass = loaded.is_ok();
            let synced = tokio::select! {
                synced = async { self.sync(loaded?, &running.driver, &vet).await } => synced,
                // Rules that never sync must not stand in the way of their correction.
                () = files.changed() => continue,
            };
            match synced {
                Ok(Some(new)) => running = self.hand_over(running, new).await,
                Ok(None) => tracing::info!("the rules have not changed"),
                Err(error) => {
                    if last_error.replace(error.to_string()) != last_error {
                        tracing::error!("cannot reload the rules, so the old ones run on: {}", error.on_one_line());
                    }
                    tokio::select! {
                        () = files.changed() => last_error = None,
                        () = tokio::time::sleep(RETRY), if may_pass => {}
                    }
                    continue;
                }
            }
            self.hub.rules_are_stale.store(false, Ordering::Relaxed);
            last_error = None;
            files.changed().await;
        }
    }

    /// Starts `rules` beside `old` and waits until they have listed everything. Gives nothing if they are the same.
    async fn sync(
        &self,
        rules: Rules,
        old: &Driver,
        vet: &impl AsyncFn(&Rules) -> Result<()>,
    ) -> Result<Option<Running>> {
        let is_unchanged =
            |rule: &&Arc<Rule>| old.plan().rules.iter().any(|planned| planned.rule.does_the_same_as(rule));
        let unchanged: Vec<_> = rules.iter().filter(is_unchanged).map(|rule| rule.name.clone()).collect();
        if unchanged.len() == rules.len() && rules.len() == old.plan().rules.len() {
            return Ok(None);
        }
        vet(&rules).await?;
        let changed = rules.len() - unchanged.len();
        // A kind that looks misspelt must not replace one that works, whatever was allowed at start-up.
        let mut options = DriverOptions { keep_trying: false, ..self.options.clone() };
        options.plan.taken_over = Some(unchanged);
        let new = self.start(&rules, options).await?;
        tracing::info!(changed, "the rules have changed; the old ones run until the new ones have synced");
        new.driver.ready().await;
        Ok(Some(new))
    }

    async fn hand_over(&self, old: Running, new: Running) -> Running {
        let successor =
            |planned: &PlannedRule| new.driver.plan().rules.iter().position(|next| next.rule.name == planned.rule.name);
        let old_rules = &old.driver.plan().rules;
        let (kept, removed): (Vec<_>, Vec<_>) = old_rules.iter().partition(|planned| successor(planned).is_some());
        // A changed rule is heard to the end: only its old form knows of a source that was deleted just now.
        old.muted.get_or_init(|| removed.iter().map(|planned| planned.rule.name.clone()).collect());
        self.hub.driver.send_replace(Some(new.driver.clone()));

        // Sources first, since what they fire stays open until the kinds that it reads have been listed after it.
        let relist = async {
            old.driver.relist(|watch| kept.iter().any(|planned| planned.source == watch)).await;
            old.driver.relist(|watch| kept.iter().any(|planned| planned.reads.contains(&watch))).await;
        };
        if !old.driver.is_ready() || tokio::time::timeout(self.options.config.list_timeout, relist).await.is_err() {
            tracing::warn!("the old rules are not up to date, so every rule catches up");
            for rule in 0..new.driver.plan().rules.len() {
                new.driver.catch_up(rule);
                // What the old rules still owed to the targets of deleted sources, no catch-up can find.
                new.driver.resync(rule);
            }
        }
        let owed = old_rules.iter().enumerate().filter(|(rule, _)| old.driver.owes_resync(*rule));
        owed.filter_map(|(_, planned)| successor(planned)).for_each(|rule| new.driver.resync(rule));
        tracing::info!(rules = new.driver.plan().rules.len(), "reloaded the rules");
        new
    }
}
