//! What all the experiments of a run share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    process::Stdio,
    time::Duration,
};

use smol_str::SmolStr;
use tokio::{
    process::Command,
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{
    api::Api,
    cache::Cache,
    failure::{Failure, Outcome},
};
use crate::{
    diagnostic::error::Error,
    engine::watches::event::State,
    inspect::hunt::{
        fixture::{Fixture, Manifest, Uids},
        report::{Summary, time},
        settings::Method,
        writes::some_of,
    },
    runtime::cluster::{stream::WatchConfig, wake::Waker},
};

/// All that a hunt makes outside a namespace has this label, and the run's id as its value.
pub(crate) const LABEL: &str = "kubewake/hunt";
/// How often the cache is looked at during a wait.
const TICK: Duration = Duration::from_millis(50);
const LAG_COUNTS_FOR: Duration = Duration::from_secs(60);
const LAGS_TO_SETTLE: u32 = 3;

pub(super) struct Cluster<'h> {
    pub api: &'h Api,
    pub config: WatchConfig,
    pub fixture: &'h Fixture,
    pub method: &'h Method,
    pub cache: RefCell<Cache>,
    pub waker: Waker,
    pub id: &'h str,
    /// Of the fixture's cluster-scoped objects, which are made once.
    pub shared_uids: RefCell<Uids>,
    pub namespaces_made: Cell<usize>,
    /// Takes the namespaces that are done with, until the run ends.
    pub to_remove: RefCell<Option<mpsc::UnboundedSender<SmolStr>>>,
    /// Only waits end early, and never calls, so that nothing is made without its being known.
    pub is_interrupted: &'h Cell<bool>,
    /// How long the controllers have taken to answer a new fixture, and when that was.
    lags: RefCell<Vec<(Duration, Instant)>>,
    notes: RefCell<BTreeSet<String>>,
    doubts: RefCell<BTreeSet<String>>,
}

impl<'h> Cluster<'h> {
    pub fn new(
        id: &'h str,
        api: &'h Api,
        config: WatchConfig,
        fixture: &'h Fixture,
        method: &'h Method,
        is_interrupted: &'h Cell<bool>,
    ) -> Self {
        Self {
            api,
            config,
            fixture,
            method,
            cache: RefCell::new(Cache::new(api, fixture.namer())),
            waker: Waker::new(&api.client),
            id,
            shared_uids: RefCell::default(),
            namespaces_made: Cell::new(0),
            to_remove: RefCell::default(),
            is_interrupted,
            lags: RefCell::default(),
            notes: RefCell::default(),
            doubts: RefCell::default(),
        }
    }

    pub fn namespaced_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.fixture.manifests.iter().filter(|manifest| self.api.is_namespaced(&manifest.object.group_kind()))
    }

    pub fn note_lag(&self, lag: Duration) {
        let mut lags = self.lags.borrow_mut();
        lags.retain(|(_, at)| at.elapsed() < LAG_COUNTS_FOR);
        lags.push((lag, Instant::now()));
    }

    /// `--settle`, or longer while a controller's queue is behind. It would otherwise seem to ignore a wake, and would
    /// see a change by the accident of a late reconcile.
    pub fn time_to_settle(&self) -> Duration {
        let lags = self.lags.borrow();
        let recent = lags.iter().filter(|(_, at)| at.elapsed() < LAG_COUNTS_FOR).map(|(lag, _)| *lag);
        let Method { settle, settle_timeout, .. } = self.method;
        (LAGS_TO_SETTLE * recent.max().unwrap_or_default()).min(*settle_timeout / 4).max(*settle)
    }

    /// A sentence for the summary.
    pub fn note(&self, note: String) {
        self.notes.borrow_mut().insert(note);
    }

    /// The same, of something that may hide a missed wake-up.
    pub fn doubt(&self, doubt: String) {
        self.doubts.borrow_mut().insert(doubt);
    }

    pub fn tell(&self, summary: &mut Summary) {
        summary.notes.extend(self.notes.take());
        summary.doubts.extend(self.doubts.take());
    }

    pub fn go_on(&self) -> Outcome<()> {
        if self.is_interrupted.get() { Err(Failure::Interrupted) } else { Ok(()) }
    }

    /// Waits until `holds`, or for `limit` at most, and says which.
    pub async fn until(&self, limit: Duration, mut holds: impl FnMut() -> bool) -> Outcome<bool> {
        let deadline = Instant::now() + limit;
        loop {
            self.go_on()?;
            if holds() {
                return Ok(true);
            }
            if Instant::now() >= deadline {
                return Ok(false);
            }
            sleep(TICK).await;
        }
    }

    /// Waits for the first lists. A kind that cannot be watched is given up, unless the fixture has it.
    pub async fn sync(&self) -> Outcome<()> {
        let is_known = |state: &State| !matches!(state, State::Listing | State::Failing);
        self.until(self.config.list_timeout, || self.cache.borrow().states.values().all(is_known)).await?;
        let states = &mut self.cache.borrow_mut().states;
        let down: Vec<_> = states.extract_if(.., |_, state| *state != State::Watching).map(|(kind, _)| kind).collect();
        if let Some(manifest) = self.fixture.manifests.iter().find(|it| down.contains(&it.object.group_kind())) {
            return Err(manifest.error("is of a kind that cannot be watched").into());
        }
        if !down.is_empty() {
            self.doubt(format!("Writes to these were not seen, since they cannot be watched: {}.", some_of(down)));
        }
        if !self.api.failed_groups.is_empty() {
            self.note(format!("These did not answer, and were left out: {}.", some_of(&self.api.failed_groups)));
        }
        Ok(())
    }

    pub async fn restart(&self, script: &str) -> Outcome<()> {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
        let ended = timeout(self.method.settle_timeout, command.status()).await;
        // Ctrl-C reaches the command too.
        self.go_on()?;
        let what = match ended {
            Ok(Ok(status)) if status.success() => return Ok(()),
            Ok(Ok(status)) => format!("ended with {status}"),
            Ok(Err(cause)) => format!("cannot be started: {cause}"),
            Err(_) => format!("has not ended after {}", time(self.method.settle_timeout)),
        };
        Err(Error::new(format!("the command of `--restart` {what}"))
            .help("it must restart the controller, and exit with 0 once that runs again")
            .into())
    }
}
