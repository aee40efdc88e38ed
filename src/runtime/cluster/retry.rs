//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::error::ApiError;

/// The longest wait between two tries is twice this, with the jitter.
const MAX_DELAY: Duration = Duration::from_secs(15);

/// Waits longer after each failure in a row, and says what is wrong only when that changes.
pub(crate) struct Retrier {
    what: String,
    delays: ExponentialBackoff,
    last: Option<ApiError>,
    pub is_quiet: bool,
    /// The errors that are no fault.
    pub expected: Vec<ApiError>,
}

pub(crate) fn delays() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(MAX_DELAY)
        .with_jitter()
        .without_max_times()
        .build()
}

impl Retrier {
    /// `what` completes "cannot ...".
    pub fn new(what: String) -> Self {
        Self { what, delays: delays(), last: None, is_quiet: false, expected: Vec::new() }
    }

    /// Gives how long to wait before the next try.
    pub fn failed(&mut self, error: ApiError) -> Duration {
        let is_expected = self.expected.iter().any(|expected| expected.is_like(&error));
        if !self.is_quiet && !is_expected && self.last.as_ref().is_none_or(|last| !last.is_like(&error)) {
            tracing::warn!("cannot {}: {error}. To mend it, {}; retrying meanwhile", self.what, error.remedy());
        }
        let wait = error.retry_after().unwrap_or_else(|| self.pause());
        self.last = Some(error);
        wait
    }

    pub fn pause(&mut self) -> Duration {
        self.delays.next().unwrap_or(MAX_DELAY)
    }

    pub fn succeeded(&mut self) {
        self.delays = delays();
        if self.last.take().is_some() {
            tracing::info!("can {} again", self.what);
        }
    }
}
