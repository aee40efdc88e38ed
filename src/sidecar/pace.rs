//! How fast a sink may be sent to.

use std::time::{Duration, Instant};

use crate::diagnostic::text::counted;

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

/// What is left of a catch-up.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CatchUpSize {
    pub requests: usize,
    /// Those of the requests that are left, and of those that have been sent.
    pub repeats: usize,
}

impl CatchUpSize {
    /// The catch-up takes turns with live first tries, retries and repeats.
    const LEAST_SHARE: f64 = 1.0 / 4.0;

    /// How long it takes, if the sink keeps up. Nothing if it has no rate or no request.
    pub fn describe(self, policy: &Policy) -> Option<String> {
        let own_rate = policy.catch_up_rate.filter(|_| self.requests > 0)?;
        let overall = policy.rate.unwrap_or(f64::INFINITY);
        let rate = own_rate.min(overall);
        let least_rate = own_rate.min(overall * Self::LEAST_SHARE);
        let all = self.requests + self.repeats;
        let last_pause = policy.repeat_after.filter(|_| self.repeats > 0).unwrap_or_default();
        let time_at = |rate: f64| {
            let seconds = (all as f64 / rate).max(self.requests as f64 / rate + last_pause.as_secs_f64());
            humantime::format_duration(Duration::from_secs(seconds.ceil() as u64))
        };
        let mut text = format!("{} at {rate} a second", counted(self.requests, "request"));
        if self.repeats > 0 {
            text += &format!(", {all} with the repeats");
        }
        text += &format!(", which takes {}", time_at(rate));
        if least_rate < rate {
            text += &format!(", or up to {} beside other requests", time_at(least_rate));
        }
        Some(text)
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
