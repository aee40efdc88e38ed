use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    entry::{Finding, Step},
    tracker::Tracker,
};
use crate::model::{change::Event, group_kind::GroupKind, kind::ObjectKey, request::Request, sequence::Sequence};

const GRACE: Duration = Duration::from_secs(5);

/// One waiter, its tracker, and a sink that delivers at once. Times are whole seconds.
struct Story {
    tracker: Tracker,
    start: Instant,
    second: u64,
    finding: Finding,
    is_leading: bool,
    told: Vec<String>,
}

fn missed(grace: Duration) -> Finding {
    Finding { missed: vec!["n".into()], grace, said: vec!["n".into()], ..Finding::default() }
}

fn request(catch_up: bool) -> Request {
    let mut request = Request::generic(&"w".into(), ObjectKey::new(&GroupKind::new("", "Pod"), "a", "p"), "".into());
    let cause = Arc::make_mut(&mut request.cause);
    cause.order = Sequence::now().0;
    cause.catch_up = catch_up;
    request
}

impl Story {
    /// It begins with a request for a waiter that looks missed.
    fn new() -> Self {
        let tracker = Tracker::default();
        let start = Instant::now();
        let mut story = Self { tracker, start, second: 0, finding: missed(GRACE), is_leading: true, told: Vec::new() };
        story.request(false);
        story
    }

    fn now(&self) -> Instant {
        self.start + Duration::from_secs(self.second)
    }

    fn request(&mut self, catch_up: bool) {
        self.tracker.hold(request(catch_up), GRACE, self.now());
    }

    fn until(&mut self, last: u64) -> &mut Self {
        for second in self.second..=last {
            self.second = second;
            let now = self.now();
            for step in self.tracker.look(100, self.is_leading, now, |_| self.finding.clone()) {
                let what = match step {
                    Step::Release(_) if !self.is_leading => continue,
                    Step::Release(request) | Step::Repeat(request) => {
                        // Two sinks deliver it, and that is one wake.
                        self.tracker.woken(request.clone(), self.finding.clone(), now);
                        self.tracker.woken(request, self.finding.clone(), now);
                        "woken"
                    }
                    Step::Missed(..) => "missed",
                    Step::Helped(..) => "helped",
                    Step::Ignored(..) => "ignored",
                };
                self.told.push(format!("{what} {second}"));
            }
        }
        self
    }

    fn finds(&mut self, finding: Finding) -> &mut Self {
        self.finding = finding;
        self
    }

    /// Its controller answers each wake by trying for `seconds`, and then says again that it waits.
    fn tries_for(&mut self, seconds: u64, last: u64) -> &mut Self {
        while self.second < last {
            let told = self.told.len();
            self.until(self.second + 1);
            if self.told[told..].iter().any(|what| what.starts_with("woken")) {
                let again = self.second + seconds;
                self.finds(Finding::default()).until(again).finds(missed(GRACE));
                let mut own = request(false);
                Arc::make_mut(&mut own.cause).event = Event::Update;
                self.tracker.hold(own, GRACE, self.now());
            }
        }
        self
    }

    fn told(&mut self) -> String {
        self.until(5000).told.join(", ")
    }
}

#[test]
fn a_waiter_that_moves_in_time_is_forgotten() {
    let mut story = Story::new();
    assert_eq!(story.until(4).finds(Finding::default()).told(), "");
    assert_eq!(story.tracker.next_look(), None);
}

#[test]
fn a_wake_helps_or_is_repeated_with_backoff_and_then_ignored() {
    assert_eq!(Story::new().until(5).finds(Finding::default()).told(), "missed 5, woken 5, helped 70");
    assert_eq!(Story::new().until(10).finds(Finding::default()).told(), "missed 5, woken 5, woken 10, helped 80");
    let mut story = Story::new();
    let ignored = "missed 5, woken 5, woken 10, woken 20, ignored 40";
    assert_eq!(story.until(300).tracker.missed().count(), 1);
    assert_eq!(story.finds(Finding::default()).told(), ignored);
    assert_eq!(story.tracker.next_look(), None);
}

#[test]
fn a_waiter_that_is_blocked_anew_and_says_the_same_was_not_helped() {
    let blocked = Finding { said: vec!["n".into()], ..Finding::default() };
    assert_eq!(Story::new().until(5).finds(blocked).told(), "missed 5, woken 5");
    let further = Finding { said: vec!["next".into()], ..Finding::default() };
    assert_eq!(Story::new().until(5).finds(further).told(), "missed 5, woken 5, helped 70");
}

#[test]
fn the_missed_needs_own_grace_counts() {
    assert!(Story::new().finds(missed(GRACE * 7)).told().starts_with("missed 35, woken 35, woken 70,"));
}

#[test]
fn a_new_request_starts_the_grace_period_again_and_a_catch_up_does_not() {
    for (catch_up, told) in [(false, "missed 9,"), (true, "missed 5,")] {
        let mut story = Story::new();
        story.until(4).request(catch_up);
        assert!(story.told().starts_with(told), "{:?}", story.told);
    }
}

#[test]
fn requests_that_never_stop_neither_starve_the_waiter_nor_reset_its_tries() {
    let mut story = Story::new();
    for second in 1..120 {
        story.until(second).request(false);
    }
    assert_eq!(story.until(120).told.join(", "), "missed 15, woken 15, woken 30, woken 60, ignored 120");
}

#[test]
fn a_new_request_gives_an_ignored_waiter_new_tries() {
    let mut story = Story::new();
    story.until(100).request(false);
    assert!(story.told().ends_with("ignored 40, missed 105, woken 105, woken 110, woken 120, ignored 140"));
}

#[test]
fn a_waiter_that_cannot_be_judged_is_kept_until_it_can() {
    let unsure = Finding { is_unsure: true, ..Finding::default() };
    assert!(
        Story::new().finds(unsure.clone()).until(62).finds(missed(GRACE)).told().starts_with("missed 65, woken 65")
    );
    let told = Story::new().until(5).finds(unsure).until(62).finds(Finding::default()).told();
    assert_eq!(told, "missed 5, woken 5, helped 125");
}

#[test]
fn a_standby_tells_nothing_and_at_a_takeover_wakes_only_what_is_still_missed() {
    for (finding, told) in [(missed(GRACE), "missed 22, woken 22"), (Finding::default(), "")] {
        let mut story = Story { is_leading: false, ..Story::new() };
        let now = story.until(22).finds(finding).now();
        story.tracker.start_over(now);
        story.is_leading = true;
        story.request(true);
        assert_eq!(story.until(22).told.join(", "), told);
    }
}

#[test]
fn a_controller_that_tries_and_then_waits_again_is_given_up_on_and_was_not_helped() {
    let mut story = Story::new();
    assert_eq!(story.tries_for(7, 300).told.join(", "), "missed 5, woken 5, woken 17, woken 29, ignored 49");
    story.request(false);
    assert!(story.told().contains("ignored 49, missed 305, woken 305"), "a new cause gives new tries");
}

#[test]
fn one_that_tries_for_minutes_gets_no_more_wakes_than_that() {
    let told = Story::new().tries_for(300, 4000).told();
    assert_eq!((told.matches("woken").count(), told.matches("ignored").count()), (3, 1), "{told}");
}

#[test]
fn a_waiter_that_was_deleted_while_it_was_stuck_was_not_helped() {
    let gone = Finding { is_gone: true, ..Finding::default() };
    assert_eq!(Story::new().until(5).finds(gone).told(), "missed 5, woken 5");
}
