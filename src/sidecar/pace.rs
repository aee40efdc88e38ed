//! How fast a sink may be sent to.

use std::time::{Duration, Instant};

/// Rates are requests a second.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policy {
    pub sink: &'static str,
    pub rate: Option<f64>,
    pub target_rate: Option<f64>,
    pub catch_up_rate: Option<f64>,
    pub repeat_after: Option<Duration>,
    /// The sink answers each request by itself, and the answer may be no.
    pub may_fail: bool,
}

/// A token bucket, kept as the moment at which it is full again.
///
/// A request must pass three of them at once, so each can be asked without being spent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bucket {
    pub full_at: Instant,
    interval: Duration,
    /// The time that all tokens but one stand for.
    slack: Duration,
}

impl Bucket {
    pub fn new(rate: Option<f64>, burst: f64, now: Instant) -> Self {
        let interval = rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rate.recip()));
        Self { full_at: now, interval, slack: interval.mul_f64(burst.max(1.0).floor() - 1.0) }
    }

    /// How long until it has a token.
    pub fn wait(&self, now: Instant) -> Duration {
        self.full_at.saturating_duration_since(now + self.slack)
    }

    pub fn spend(&mut self, now: Instant) {
        self.full_at = self.full_at.max(now) + self.interval;
    }
}

/// Holds a catch-up back until it has stopped growing, so that its size can be logged before it is sent.
#[derive(Debug, Default)]
pub(super) struct CatchUpDebounce {
    /// When the first and the last request came that no log line has counted.
    uncounted: Option<(Instant, Instant)>,
    is_under_way: bool,
}

impl CatchUpDebounce {
    const QUIET: Duration = Duration::from_millis(500);
    const MAX_DELAY: Duration = Duration::from_secs(5);

    pub fn arrived(&mut self, now: Instant) {
        self.uncounted = Some((self.uncounted.map_or(now, |(first, _)| first), now));
    }

    pub fn due_at(&self) -> Option<Instant> {
        self.uncounted.map(|(first, last)| (last + Self::QUIET).min(first + Self::MAX_DELAY))
    }

    pub fn holds_back(&self) -> bool {
        self.uncounted.is_some() && !self.is_under_way
    }

    pub fn announced(&mut self) {
        *self = Self { uncounted: None, is_under_way: true };
    }

    pub fn all_sent(&mut self) {
        *self = Self::default();
    }
}
