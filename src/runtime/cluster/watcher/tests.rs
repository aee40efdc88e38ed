//! The calls that follow from each reply. The simulation and the live tests show that they lose nothing.

use super::*;
use crate::model::value::projection::Projection;

struct Script {
    watcher: Watcher,
    events: Vec<WatchEvent>,
}

fn refused(code: u16) -> Reply {
    let retry_after = (code == 429).then_some(Duration::from_secs(7));
    Reply::Failed(ApiError::Refused { code, message: String::new(), retry_after })
}

fn page(version: &str, token: &str) -> Reply {
    Reply::PageEnded { version: version.into(), token: token.into() }
}

fn broken() -> Reply {
    Reply::Failed(ApiError::Broken(String::new()))
}

fn watch(version: &str, brief: bool) -> Call {
    Call::Watch { version: version.into(), brief }
}

impl Script {
    fn new() -> Self {
        let query = Query::all_of(&"Pod".parse().unwrap(), Projection::default());
        let pods =
            Resource { kind: query.kind.kind.clone(), version: "v1".into(), plural: "pods".into(), namespaced: true };
        let mut script = Self { watcher: Watcher::new(&query, Some(pods), Mode::ListAndWatch), events: Vec::new() };
        assert_eq!(script.watcher.next_call(&mut script.events), Call::StreamingList);
        script
    }

    /// It has listed at version 50, and watches on.
    fn watching() -> Self {
        let mut script = Self::new();
        for reply in [Reply::Accepted, Reply::Bookmark { version: "50".into(), ends_list: true }] {
            assert!(script.watcher.handle(reply, &mut script.events).is_continue());
        }
        script
    }

    /// Ends the call, and gives the next one and the wait before it.
    fn end(&mut self, reply: Reply) -> (Call, Duration) {
        self.events.clear();
        assert!(self.watcher.handle(reply, &mut self.events).is_break());
        let delay = self.watcher.take_delay();
        (self.watcher.next_call(&mut self.events), delay)
    }

    fn accept(&mut self) {
        assert!(self.watcher.handle(Reply::Accepted, &mut self.events).is_continue());
    }
}

#[test]
fn pages_stand_in_for_a_streaming_list_that_is_refused_or_breaks_but_not_for_one_that_never_connected() {
    let first_page = Call::Page { token: "".into() };
    for code in [400, 422, 500] {
        assert_eq!(Script::new().end(refused(code)), (first_page.clone(), Duration::ZERO));
    }
    for reply in [broken(), Reply::Closed { timed_out: true }] {
        let mut script = Script::new();
        script.accept();
        assert_eq!(script.end(reply).0, first_page);
    }
    for reply in [broken(), refused(401), refused(403), refused(429), refused(503)] {
        let (call, delay) = Script::new().end(reply);
        assert_eq!((call, delay.is_zero()), (Call::StreamingList, false));
    }
}

#[test]
fn a_page_is_asked_for_again_after_the_stated_time_and_an_expired_token_gives_a_whole_list() {
    let mut script = Script::new();
    script.end(refused(400));
    let second = Call::Page { token: "next".into() };
    assert_eq!(script.end(page("9", "next")).0, second);
    assert_eq!(script.end(refused(429)), (second, Duration::from_secs(7)));
    assert_eq!(script.events, [WatchEvent::State(State::Failing)]);
    assert_eq!(script.end(refused(410)).0, Call::WholeList);
    assert_eq!(script.end(page("12", "")).0, watch("12", false));
}

#[test]
fn only_a_watch_that_ran_its_time_proves_its_kind_current() {
    let is_current = |script: &Script| script.events.iter().any(|event| matches!(event, WatchEvent::Current(_)));
    let mut script = Script::watching();
    assert_eq!(script.end(Reply::Closed { timed_out: true }), (watch("50", false), Duration::ZERO));
    assert!(is_current(&script));
    assert_eq!(script.end(Reply::Closed { timed_out: false }).0, Call::Probe);
    assert!(!is_current(&script));
}

#[test]
fn a_server_that_is_behind_is_listed_again() {
    for (servers, next) in [("49", Call::StreamingList), ("50", watch("50", false)), ("opaque", watch("50", false))] {
        let mut script = Script::watching();
        assert_eq!(script.end(Reply::Failed(ApiError::TimedOut(Duration::ZERO))).0, Call::Probe);
        assert_eq!(script.end(page(servers, "more")).0, next);
        assert_eq!(script.events.contains(&WatchEvent::ListStarted { restored: true }), servers == "49");
    }
}

#[test]
fn a_list_follows_every_outage_but_not_every_broken_connection() {
    let mut script = Script::watching();
    let mut relists = |is_outage: bool| {
        script.accept();
        script.end(broken());
        if is_outage {
            script.end(broken());
        }
        let relists = script.end(page("60", "")).0 == watch("50", true);
        if relists {
            assert_eq!(script.end(Reply::Closed { timed_out: true }).0, Call::StreamingList);
            let ended = Reply::Bookmark { version: "50".into(), ends_list: true };
            assert!(script.watcher.handle(ended, &mut Vec::new()).is_continue());
        }
        relists
    };
    assert_eq!([false, false, true, false, true].map(&mut relists), [true, false, true, false, true]);
}

#[test]
fn a_kind_that_is_gone_is_listed_as_empty_once() {
    let lists =
        |script: &Script| script.events.iter().filter(|event| matches!(event, WatchEvent::ListEnded { .. })).count();
    let mut script = Script::watching();
    assert_eq!(script.end(refused(404)).0, Call::Discover);
    for expected in [1, 0] {
        assert_eq!(script.end(Reply::Failed(ApiError::NotInstalled)).0, Call::Discover);
        assert_eq!(lists(&script), expected);
    }
}
