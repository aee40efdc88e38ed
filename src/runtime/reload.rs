//! Has the engine follow the rule files.

use std::{sync::Arc, time::Duration};

use kube::Client;

use super::{Runtime, cluster::discovery::Discovery, files::RuleFiles};
use crate::{diagnostic::error::Result, engine::reload::Reload, language::rules::Rules};

/// Rules that could not be started are tried again this often, since the fault may have been the cluster's.
const RETRY: Duration = Duration::from_secs(10);

pub(crate) struct Reloader<'a> {
    /// Told when the files come to hold other rules than those that run, and when they no longer do.
    pub on_stale: &'a (dyn Fn(bool) + Sync),
    pub runtime: &'a Runtime,
    pub client: &'a Client,
}

impl Reloader<'_> {
    /// Follows the files until it is dropped. `vet` may refuse rules before they start.
    pub async fn follow<F: Future<Output = Result<()>>>(
        &self,
        mut files: RuleFiles,
        vet: impl Fn(Arc<Discovery>, Rules) -> F,
    ) {
        let mut last_error = None;
        files.changed().await;
        loop {
            (self.on_stale)(true);
            let loaded = files.load();
            let may_pass = loaded.is_ok();
            let synced = tokio::select! {
                synced = async { self.sync(loaded?, &vet).await } => synced,
                // Rules that never sync must not stand in the way of their correction.
                () = files.changed() => continue,
            };
            match synced {
                Ok(true) => {
                    self.runtime.hand_over().await;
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
            (self.on_stale)(false);
            last_error = None;
            files.changed().await;
        }
    }

    /// Starts `rules` and waits until they have listed everything. Says whether they differ from those that ran.
    async fn sync<F: Future<Output = Result<()>>>(
        &self,
        rules: Rules,
        vet: impl Fn(Arc<Discovery>, Rules) -> F,
    ) -> Result<bool> {
        let old = self.runtime.status();
        let is_old = |rule: &_| old.rules.iter().any(|old| old.does_the_same_as(rule));
        if old.reload == Reload::Done && rules.len() == old.rules.len() && rules.iter().all(is_old) {
            return Ok(false);
        }
        let discovery = Arc::new(Discovery::new(self.client));
        vet(discovery.clone(), rules.clone()).await?;
        let changed = self.runtime.reload(&discovery, rules).await?;
        tracing::info!(changed, "the rules have changed; the old ones run until the new ones have synced");
        self.runtime.until(|status| status.reload != Reload::Syncing).await;
        Ok(true)
    }
}
