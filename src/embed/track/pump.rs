//! The task that runs a controller's watches and polls, and gives the tracker what they find.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_stream::StreamMap;

use super::{fetch::fetch, shared::Shared};
use crate::{
    engine::{track::Tracker, watches::WatchCommand},
    runtime::cluster::{
        query::{Query, queries},
        stream::{WatchConfig, watch},
        watcher::Mode,
    },
};

/// The pause between two rounds of polls. A watch that nobody reads stops after two or three times this.
const PERIOD: Duration = Duration::from_secs(10);
const POLLS_AT_ONCE: usize = 4;

pub(super) async fn run(shared: Arc<Shared>, config: WatchConfig) {
    tokio::join!(run_watches(&shared, config), run_polls(&shared));
}

async fn run_watches(shared: &Shared, config: WatchConfig) {
    let primary = shared.with(|tracker| tracker.primary_watch());
    let mut streams = StreamMap::new();
    let [mut every_second, mut every_period] = [Duration::from_secs(1), PERIOD].map(interval);
    every_second.set_missed_tick_behavior(MissedTickBehavior::Delay);
    every_period.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = shared.commands.notified() => {
                for command in shared.with(Tracker::take_commands) {
                    match command {
                        WatchCommand::Start(id, spec) | WatchCommand::Relist(id, spec) => {
                            // A narrower watch or a poll takes the place of one that is forbidden.
                            let query = Query { may_be_forbidden: id != primary, ..queries(&spec).remove(0) };
                            streams.insert(id, watch(shared.client.clone(), query, config, None, Mode::ListAndWatch));
                        }
                        WatchCommand::Stop(id) => drop(streams.remove(&id)),
                        WatchCommand::LookFor(_) => {}
                    }
                }
            }
            Some((id, events)) = streams.next() => shared.with(|tracker| tracker.handle(id, events)),
            _ = every_second.tick() => shared.with(Tracker::give_up_on_failing_lists),
            _ = every_period.tick() => shared.with(|tracker| {
                tracker.stop_idle_watches();
                tracker.debug_assert_invariants();
            }),
        }
    }
}

async fn run_polls(shared: &Shared) {
    let mut logged = HashSet::new();
    loop {
        sleep(PERIOD).await;
        let scopes = shared.with(|tracker| tracker.polls());
        for (scope, _) in &scopes {
            if logged.insert(scope.kind.clone()) {
                let kind = &scope.kind.named.kind;
                tracing::warn!(
                    "{scope} cannot be watched or read, so it is polled every {} s, as is any such {kind}; \
                     to be woken at once, grant `get`, `list` and `watch` on it",
                    PERIOD.as_secs()
                );
            }
        }
        let polls = stream::iter(scopes).for_each_concurrent(POLLS_AT_ONCE, |(scope, detail)| async move {
            if let Ok(fetched) = fetch(&shared.client, &scope, detail).await {
                shared.with(|tracker| tracker.polled(&scope, detail, &fetched.found));
            }
        });
        polls.await;
    }
}
