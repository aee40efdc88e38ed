//! Has the engine follow the rule files.

use std::{sync::atomic::Ordering, time::Duration};

use kube::Client;

use super::{files::RuleFiles, state::Shared};
use crate::{
    cluster::discovery::Discovery, diagnostic::error::Result, engine::reload::Reload, rules::Rules, runtime::Runtime,
};

/// Rules that could not be started are tried again this often, since the fault may have been the cluster's.
const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Reloader<'a, V> {
    pub shared: &'a Shared,
    pub runtime: &'a Runtime,
    pub client: &'a Client,
    /// It may refuse rules before they start.
    pub vet: V,
}

impl<V: AsyncFn(&Discovery, &Rules) -> Result<()>> Reloader<'_, V> {
    /// Follows the files until it is dropped.
    pub async fn follow(&self, mut files: RuleFiles) {
        let mut last_error = None;
        files.changed().await;
        loop {
            self.shared.rules_are_stale.store(true, Ordering::Relaxed);
            let loaded = files.load();
            let may_pass = loaded.is_ok();
            let synced = tokio::select! {
                synced = async { self.sync(loaded?).await } => synced,
                // Rules that never sync must not stand in the way of their correction.
                () = files.changed() => continue,
            };
            match synced {
                Ok(true) => {
                    self.runtime.hand_over().await;
                    self.shared.missed.waits.keep_only(&self.runtime.status().rules);
                    tracing::info!(rules = self.runtime.status().rules.len(), "reloaded the rules");
                }
                Ok(false) => tracing::info!("the rules have not changed"),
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
            self.shared.rules_are_stale.store(false, Ordering::Relaxed);
            last_error = None;
            files.changed().await;
        }
    }

    /// Starts `rules` and waits until they have listed everything. Says whether they differ from those that ran.
    async fn sync(&self, rules: Rules) -> Result<bool> {
        let old = self.runtime.status();
        let is_old = |rule: &_| old.rules.iter().any(|old| old.does_the_same_as(rule));
        if old.reload == Reload::Done && rules.len() == old.rules.len() && rules.iter().all(|rule| is_old(rule)) {
            return Ok(false);
        }
        let discovery = Discovery::new(self.client);
        (self.vet)(&discovery, &rules).await?;
        self.shared.missed.waits.add(&rules);
        let changed = self.runtime.reload(&discovery, rules).await?;
        tracing::info!(changed, "the rules have changed; the old ones run until the new ones have synced");
        self.runtime.until(|status| status.reload != Reload::Syncing).await;
        Ok(true)
    }
}
