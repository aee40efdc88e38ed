use std::sync::Arc;

use super::*;
use crate::model::group_kind::GroupKind;

const CALLING_OUT: Policy =
    Policy { sink: "test", rate: None, target_rate: None, catch_up_rate: None, repeat_after: None, may_fail: true };

fn request(rule: &str, target: usize, order: u64, catch_up: bool) -> Request {
    let target = ObjectKey::new(&GroupKind::new("", "Pod"), "a", target.to_string());
    let mut request = Request::generic(&rule.into(), target, "".into());
    let cause = Arc::make_mut(&mut request.cause);
    cause.order = order;
    cause.catch_up = catch_up;
    request
}

fn failed() -> Outcome {
    Outcome::Failed("no".to_owned())
}

fn all_due(schedule: &mut Schedule, now: Instant) -> Vec<Job> {
    std::iter::from_fn(|| schedule.next(now)).collect()
}

#[test]
fn targets_that_hang_on_every_try_leave_room_for_others() {
    let mut now = Instant::now();
    let mut schedule = Schedule::new(CALLING_OUT, now);
    for target in 0..100 {
        schedule.push(request("r", target, 1, false), now);
    }
    while let Some(job) = schedule.next(now) {
        schedule.finish(job, &failed(), now);
    }
    now += Duration::from_secs(1);
    assert_eq!(all_due(&mut schedule, now).len(), IN_FLIGHT / 2);
    schedule.push(request("r", 100, 2, false), now);
    assert_eq!(schedule.next(now).unwrap().request.target.name, "100");
}

#[test]
fn live_requests_retries_and_catch_up_take_turns() {
    let mut now = Instant::now();
    let mut schedule = Schedule::new(CALLING_OUT, now);
    for target in 0..2 {
        schedule.push(request("retry", target, 1, false), now);
    }
    for job in all_due(&mut schedule, now) {
        schedule.finish(job, &failed(), now);
    }
    now += Duration::from_secs(1);
    for target in 2..4 {
        schedule.push(request("catch-up", target, 2, true), now);
    }
    for target in 4..6 {
        schedule.push(request("live", target, 3, false), now);
    }
    let jobs = all_due(&mut schedule, now);
    let rules: Vec<_> = jobs.iter().map(|job| job.request.rule()).collect();
    assert_eq!(rules, ["retry", "catch-up", "live", "retry", "catch-up", "live"]);
}

/// Whether no stretch of `times` has more than its burst and its rate allow.
fn keeps_to(times: &[Instant], rate: Option<f64>, burst: f64) -> bool {
    let Some(rate) = rate else { return true };
    let allowed = |first: usize, last: usize| burst.max(1.0) + rate * (times[last] - times[first]).as_secs_f64() + 1e-3;
    (0..times.len()).all(|first| (first..times.len()).all(|last| (last - first + 1) as f64 <= allowed(first, last)))
}

/// A sender that looks only when a queue would wake it, against a sink that fails at random.
#[test]
fn whatever_happens_the_last_request_is_sent_and_repeated_within_the_limits() {
    const TARGETS: usize = 4;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut limit = |rate| rng.bool().then_some(rate);
        let rate = limit(4.0);
        let target_rate = limit(0.5);
        let catch_up_rate = limit(2.0);
        let repeat_after = rng.bool().then_some(Duration::from_secs(2));
        let mut now = Instant::now();
        let mut schedule = Schedule::new(Policy { rate, target_rate, catch_up_rate, repeat_after, ..CALLING_OUT }, now);
        let mut in_flight = Vec::<Job>::new();
        let mut started = Vec::new();
        // For each rule and target: its newest request, and when that one was accepted.
        let mut newest: HashMap<(SmolStr, ObjectKey), (u64, Vec<Instant>)> = HashMap::new();
        let mut pushes = 0;
        let mut quiet_until = now;
        for step in 0.. {
            assert!(step < 10_000, "seed {seed}: it never rests");
            for job in all_due(&mut schedule, now) {
                assert!(in_flight.iter().all(|other| other.request.target != job.request.target), "seed {seed}");
                assert!(now >= quiet_until, "seed {seed}");
                started.push((now, job.clone()));
                in_flight.push(job);
            }
            assert!(schedule.stats(now).depth <= newest.len() + in_flight.len(), "seed {seed}");
            let wake_at = schedule.wake_at(now);
            assert!(wake_at.is_none_or(|due| due > now), "seed {seed}: the sender would spin");
            if pushes < 60 && rng.bool() {
                pushes += 1;
                let request = request(["r", "s"][rng.usize(..2)], rng.usize(..TARGETS), pushes, rng.bool());
                newest.insert((request.cause.rule.clone(), request.target.clone()), (pushes, Vec::new()));
                schedule.push(request, now);
            } else if !in_flight.is_empty() && rng.bool() {
                let job = in_flight.swap_remove(rng.usize(..in_flight.len()));
                let outcome = match rng.u8(..10) {
                    0..3 => failed(),
                    3 => Outcome::Busy("later".to_owned(), Duration::from_secs(3)),
                    _ => Outcome::Sent,
                };
                let (order, accepted) =
                    newest.get_mut(&(job.request.cause.rule.clone(), job.request.target.clone())).unwrap();
                if outcome == Outcome::Sent && *order == job.request.cause.order {
                    accepted.push(now);
                }
                quiet_until =
                    if matches!(outcome, Outcome::Busy(..)) { now + Duration::from_secs(3) } else { quiet_until };
                schedule.finish(job, &outcome, now);
            } else if let Some(due) = wake_at {
                now = due;
            } else if pushes == 60 && in_flight.is_empty() {
                break;
            }
        }

        assert!(schedule.is_empty() && schedule.targets.is_empty(), "seed {seed}: something is left");
        for (_, accepted) in newest.values() {
            let is_repeated =
                repeat_after.is_none_or(|delay| accepted.last().is_some_and(|last| *last >= accepted[0] + delay));
            assert!(!accepted.is_empty() && is_repeated, "seed {seed}: {accepted:?}");
        }
        let times = |wanted: &dyn Fn(&Job) -> bool| -> Vec<_> {
            started.iter().filter(|(_, job)| wanted(job)).map(|(at, _)| *at).collect()
        };
        assert!(keeps_to(&times(&|_| true), rate, 4.0), "seed {seed}");
        assert!(keeps_to(&times(&|job| job.catch_up), catch_up_rate, 2.0), "seed {seed}");
        for target in (0..TARGETS).map(|target| target.to_string()) {
            assert!(
                keeps_to(&times(&|job| job.request.target.name == target), target_rate, TARGET_BURST),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_catch_up_that_grows_counts_the_repeats_that_are_left_once() {
    let mut now = Instant::now();
    let policy = Policy { repeat_after: Some(Duration::from_secs(5)), ..CALLING_OUT };
    let mut schedule = Schedule::new(policy, now);
    let send = |schedule: &mut Schedule, targets: std::ops::Range<usize>, now| {
        for target in targets {
            schedule.push(request("r", target, 1, true), now);
        }
        for job in all_due(schedule, now) {
            schedule.finish(job, &Outcome::Sent, now);
        }
    };
    send(&mut schedule, 0..4, now);
    send(&mut schedule, 4..6, now + Duration::from_secs(3));
    now += Duration::from_secs(5);
    // Of the six repeats, one is now sent, three are in line and two are not yet due.
    let repeat = schedule.next(now).unwrap();
    schedule.finish(repeat, &Outcome::Sent, now);
    for target in 6..16 {
        schedule.push(request("r", target, 1, true), now);
    }
    assert_eq!(
        schedule.catch_up_size().describe(&Policy { catch_up_rate: Some(1.0), ..policy }).unwrap(),
        "10 requests at 1 a second, 25 with the repeats, which takes 25s"
    );
}

const ANNOTATE: Policy = Policy {
    rate: Some(50.0),
    target_rate: Some(1.0),
    catch_up_rate: Some(10.0),
    repeat_after: Some(Duration::from_secs(5)),
    ..CALLING_OUT
};

/// Requests for each of `targets`, all for a change of the object `cause`.
fn fan_out(rule: &str, cause: usize, targets: std::ops::Range<usize>) -> Vec<Request> {
    let cause = request(rule, cause, 1, false).cause;
    targets.map(|target| Request { cause: cause.clone(), ..request(rule, target, 1, false) }).collect()
}

/// Runs for 200 s, with what `load` gives for each millisecond. The first try of the rule `flaky` fails. It gives
/// each delivery with its time in seconds.
fn deliveries(mut schedule: Schedule, load: impl Fn(u64) -> Vec<Request>) -> Vec<(f64, Job)> {
    let start = Instant::now();
    let mut delivered = Vec::new();
    for millisecond in (0..200_000).step_by(10) {
        let now = start + Duration::from_millis(millisecond);
        for request in load(millisecond) {
            schedule.push(request, now);
        }
        for job in all_due(&mut schedule, now) {
            if job.request.rule() == "flaky" && !job.is_retry && !job.is_repeat {
                schedule.finish(job, &failed(), now);
            } else {
                delivered.push(((now - start).as_secs_f64(), job.clone()));
                schedule.finish(job, &Outcome::Sent, now);
            }
        }
    }
    delivered
}

fn times_of(delivered: &[(f64, Job)], is_wanted: impl Fn(&Job) -> bool) -> Vec<f64> {
    delivered.iter().filter(|(_, job)| is_wanted(job)).map(|(time, _)| *time).collect()
}

#[test]
fn a_steady_load_starves_no_catch_up_retry_or_repeat() {
    let load = |millisecond| {
        let mut requests = if millisecond % 4000 == 0 { fan_out("busy", 0, 0..300) } else { Vec::new() };
        if millisecond == 0 {
            requests.extend((1000..1200).map(|target| request("owed", target, 1, true)));
            requests.push(request("flaky", 2000, 1, false));
        }
        requests
    };
    let fair = deliveries(Schedule::new(ANNOTATE, Instant::now()), load);
    let owed = times_of(&fair, |job| job.request.rule() == "owed");
    let estimate = CatchUpSize { requests: 200, repeats: 200 }.describe(&ANNOTATE).unwrap();
    assert!(estimate.ends_with("400 with the repeats, which takes 40s"), "{estimate}");
    assert!(owed.len() == 400 && (39.0..41.0).contains(&owed[399]), "{owed:?}");
    let flaky = times_of(&fair, |job| job.request.rule() == "flaky");
    assert!(flaky.len() == 2 && flaky[0] < 1.0 && flaky[1] < 6.5, "{flaky:?}");

    let unfair = deliveries(Schedule::new(ANNOTATE, Instant::now()).without_fairness(), load);
    assert_eq!(times_of(&unfair, |job| job.request.rule() != "busy"), [0.0; 0]);
}

#[test]
fn a_large_fan_out_holds_up_neither_another_rule_nor_another_cause() {
    let load = |millisecond| match millisecond {
        0 => fan_out("r", 0, 0..5000),
        2000 => [fan_out("r", 1, 6000..6020), fan_out("s", 0, 7000..7020)].concat(),
        _ => Vec::new(),
    };
    let last = |schedule| {
        let is_unrelated = |job: &Job| !job.is_repeat && job.request.target.name.parse::<usize>().unwrap() >= 6000;
        times_of(&deliveries(schedule, load), is_unrelated)[39]
    };
    assert!(last(Schedule::new(ANNOTATE, Instant::now())) < 5.0);
    assert!(last(Schedule::new(ANNOTATE, Instant::now()).without_fairness()) > 95.0);
}

#[test]
fn many_small_causes_leave_a_fan_out_half_of_its_rules_share() {
    let load = |millisecond| match millisecond {
        0 => fan_out("r", 0, 0..500),
        _ => vec![request("r", 1000 + (millisecond as usize / 10) % 1000, 1, false)],
    };
    let delivered = deliveries(Schedule::new(Policy { repeat_after: None, ..ANNOTATE }, Instant::now()), load);
    assert!(times_of(&delivered, |job| job.request.cause.object.name == "0")[499] <= 20.0);
}

#[test]
fn a_rule_that_uses_up_a_targets_rate_leaves_room_for_another() {
    let load = |millisecond| {
        let mut requests = vec![request("busy", 0, 1, false)];
        if millisecond == 10_000 {
            requests.extend((0..3).rev().map(|target| request("owed", target, 1, true)));
        }
        requests
    };
    let delivered = deliveries(Schedule::new(ANNOTATE, Instant::now()), load);
    let owed = times_of(&delivered, |job| job.request.rule() == "owed" && job.request.target.name == "0");
    assert!(owed.len() == 2 && owed[0] < 14.0, "{owed:?}");
}

#[test]
fn the_estimate_owns_up_to_a_share_below_the_catch_ups_rate() {
    let policy = Policy { rate: Some(8.0), repeat_after: None, ..ANNOTATE };
    assert_eq!(
        CatchUpSize { requests: 80, repeats: 0 }.describe(&policy).unwrap(),
        "80 requests at 8 a second, which takes 10s, or up to 40s beside other requests"
    );
}

#[test]
fn a_gone_target_is_forgotten_unless_it_has_been_requested_again() {
    let mut now = Instant::now();
    let mut schedule = Schedule::new(CALLING_OUT, now);
    for target in 0..50 {
        schedule.push(request("r", target, 1, false), now);
    }
    for job in all_due(&mut schedule, now) {
        schedule.finish(job, &failed(), now);
    }
    let patience = Duration::from_secs(5);
    assert_eq!(schedule.stuck(patience, now).count(), 0);
    now += patience;
    let numbers = schedule.stuck(patience, now).map(|job| job.number).collect();
    schedule.push(request("r", 7, 2, false), now);
    schedule.drop_gone(&numbers, now);
    assert_eq!((schedule.stats(now).gone, schedule.stats(now).depth, schedule.targets.len()), (49, 1, 1));
    assert_eq!(schedule.next(now).unwrap().request.target.name, "7");
}
