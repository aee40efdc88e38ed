//! One store of a consumer, and the requests that left while it may have been behind.
//!
//! A store may never reach the version that a request names: that can be the version of a list, or of an object that
//! the store does not watch. So a request is repeated whenever the store takes an event that is no later than that
//! version, which proves that it was behind, and is forgotten once the store is there or past it.

use std::{
    collections::{HashMap, HashSet},
    mem::take,
    time::{Duration, Instant},
};

use smol_str::SmolStr;

use super::{Due, Settings};
use crate::model::{change::Event, group_kind::GroupKind, kind::ObjectKey, request::Request};

/// The requests are gone through at most this often, however many events the store gets.
const SCAN: Duration = Duration::from_millis(25);
/// A store that has moved and is not there yet must be quiet for this long, so that a backlog causes one repeat.
pub(super) const SETTLE: Duration = Duration::from_secs(1);

/// What a store has come to show. A version that is no number is 0.
#[derive(Clone, Debug)]
pub(crate) enum StoreEvent {
    Applied(u64),
    Deleted(u64, ObjectKey),
    /// A whole list, with the highest version among its objects.
    Listed(u64),
}

pub(super) enum Wanted {
    Version(u64),
    Deletion(ObjectKey),
}

/// A store has not caught up with a request within `max_wait`.
#[derive(Debug, PartialEq)]
pub(crate) struct Delay {
    pub kind: GroupKind,
    pub reached: u64,
    /// It lacks an event, or took one late. Otherwise its kind may just have had no event since the engine listed it.
    pub is_certain: bool,
}

/// How far a store must get for some request.
#[derive(Default)]
struct Lag {
    version: u64,
    /// The store has taken something that the engine had seen before the request last left.
    is_owed: bool,
}

impl Lag {
    /// Says whether the store is there.
    fn take_in(&mut self, news: &News, reached: u64) -> bool {
        self.is_owed |= news.lowest.is_some_and(|lowest| lowest <= self.version);
        reached >= self.version
    }
}

struct Awaited {
    request: Request,
    lag: Lag,
    /// Until that time has passed.
    overdue_at: Option<Instant>,
}

/// What the store has taken since the requests were last gone through.
#[derive(Default)]
struct News {
    /// The lowest version of an event. A list may hold anything, so it counts as 0.
    lowest: Option<u64>,
    has_listed: bool,
    deleted: HashSet<ObjectKey>,
}

/// A rule, a target, and the object whose deletion is awaited in place of a version.
type Key = (SmolStr, ObjectKey, Option<ObjectKey>);

pub(super) struct Store {
    pub kind: GroupKind,
    settings: Settings,
    reached: u64,
    awaited: HashMap<Key, Awaited>,
    /// It stands for all the requests that there was no room for.
    forgotten: Option<Lag>,
    news: News,
    scan_at: Option<Instant>,
    /// When the store first moved since the requests that it owes were last repeated, and when to repeat them.
    moving: Option<(Instant, Instant)>,
    /// The `is_certain` of the delay that was reported since the store was last up to date.
    reported: Option<bool>,
}

impl Store {
    pub fn new(kind: GroupKind, settings: Settings) -> Self {
        Self {
            kind,
            settings,
            reached: 0,
            awaited: HashMap::new(),
            forgotten: None,
            news: News::default(),
            scan_at: None,
            moving: None,
            reported: None,
        }
    }

    pub fn without_requests(&self) -> Self {
        Self { reached: self.reached, ..Self::new(self.kind.clone(), self.settings) }
    }

    pub fn observe(&mut self, event: &StoreEvent, now: Instant) {
        let (StoreEvent::Applied(version) | StoreEvent::Deleted(version, _) | StoreEvent::Listed(version)) = *event;
        self.reached = version;
        if self.awaited.is_empty() && self.forgotten.is_none() {
            return;
        }
        match event {
            StoreEvent::Applied(_) => {}
            StoreEvent::Deleted(_, object) => drop(self.news.deleted.insert(object.clone())),
            StoreEvent::Listed(_) => self.news.has_listed = true,
        }
        let lowest = if self.news.has_listed { 0 } else { version };
        self.news.lowest = self.news.lowest.into_iter().chain([lowest]).min();
        self.scan_by(now + self.scan_interval());
        let since = self.moving.map_or(now, |(since, _)| since);
        self.moving = Some((since, (now + SETTLE).min(since + self.settings.max_wait.max(SETTLE))));
    }

    pub fn await_for(&mut self, request: &Request, wanted: &Wanted, now: Instant) {
        let (version, deleted) = match wanted {
            Wanted::Version(version) if *version <= self.reached => return,
            Wanted::Version(version) => (*version, None),
            Wanted::Deletion(object) => (0, Some(object.clone())),
        };
        let key = (request.cause.rule.clone(), request.target.clone(), deleted);
        let earlier = self.awaited.remove(&key).map_or(0, |earlier| earlier.lag.version);
        let overdue_at = now + self.settings.max_wait;
        let lag = Lag { version: version.max(earlier), is_owed: false };
        self.awaited.insert(key, Awaited { request: request.clone(), lag, overdue_at: Some(overdue_at) });
        self.scan_by(overdue_at);
    }

    /// The others leave or become overdue within `max_wait`, so only these can pile up.
    fn forget_overdue_past_the_cap(&mut self) {
        if self.awaited.values().filter(|awaited| awaited.overdue_at.is_none()).count() <= self.settings.cap {
            return;
        }
        let forgotten = self.forgotten.get_or_insert_default();
        for ((_, _, deleted), Awaited { lag, .. }) in self.awaited.extract_if(|_, it| it.overdue_at.is_none()) {
            // A deletion's version is not known, so the store's next event must do.
            let version = if deleted.is_some() { self.reached.saturating_add(1) } else { lag.version };
            forgotten.version = forgotten.version.max(version);
            forgotten.is_owed |= lag.is_owed || deleted.is_some();
        }
    }

    pub fn release(self, due: &mut Due) {
        due.requests.extend(self.awaited.into_values().map(|awaited| awaited.request));
        due.everything |= self.forgotten.is_some();
    }

    /// It grows with the work of a scan, so that a large catch-up does not take all of the CPU.
    fn scan_interval(&self) -> Duration {
        SCAN * (1 + u32::try_from(self.awaited.len() / 10_000).unwrap_or_default())
    }

    fn scan_by(&mut self, at: Instant) {
        self.scan_at = self.scan_at.into_iter().chain([at]).min();
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.scan_at.into_iter().chain(self.moving.map(|(_, repeat_at)| repeat_at)).min()
    }

    pub fn advance(&mut self, now: Instant, due: &mut Due) {
        if self.next_deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        let news = take(&mut self.news);
        let has_settled = self.moving.take_if(|(_, repeat_at)| *repeat_at <= now).is_some();
        let mut delay = None;
        self.awaited.retain(|(_, _, deleted), Awaited { request, lag, overdue_at }| {
            let is_there = if let Some(object) = deleted {
                let is_gone = news.deleted.contains(object);
                lag.is_owed |= is_gone || news.has_listed;
                is_gone
            } else {
                lag.take_in(&news, self.reached)
            };
            if lag.is_owed && overdue_at.is_none() && !news.has_listed {
                delay = Some(true);
            }
            let is_overdue = !is_there && overdue_at.take_if(|at| *at <= now).is_some();
            if is_overdue {
                delay = delay.max(Some(deleted.is_none() && lacks_cause(&self.kind, self.reached, request)));
            }
            if is_overdue || lag.is_owed && (is_there || has_settled) {
                lag.is_owed = false;
                due.requests.push(request.clone());
            }
            !is_there
        });
        if let Some(lag) = &mut self.forgotten {
            let is_there = lag.take_in(&news, self.reached);
            due.everything |= (is_there || has_settled) && take(&mut lag.is_owed);
            if is_there {
                self.forgotten = None;
            }
        }
        self.forget_overdue_past_the_cap();
        if delay > self.reported {
            self.reported = delay;
            due.delays.push(Delay { kind: self.kind.clone(), reached: self.reached, is_certain: delay == Some(true) });
        }
        self.awaited.shrink_to(2 * self.awaited.len());
        if self.awaited.is_empty() && self.forgotten.is_none() {
            self.reported = None;
        }
        let next_overdue = self.awaited.values().filter_map(|awaited| awaited.overdue_at).min();
        self.scan_at = next_overdue.map(|at| at.max(now + self.scan_interval()));
    }
}

/// Whether the request was caused by an event of the store's kind that the store has not reached.
fn lacks_cause(kind: &GroupKind, reached: u64, request: &Request) -> bool {
    let cause = &request.cause;
    cause.object.kind == *kind
        && cause.event != Event::Generic
        && cause.resource_version().parse().is_ok_and(|version: u64| version > reached)
}
