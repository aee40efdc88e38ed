//! How time and memory grow, on generated input: `cargo bench --features bench --bench scale [-- CASE]`.
//!
//! Each case runs in a process of its own, so that its peak memory is its own. It needs Linux.

#[path = "../common/mod.rs"]
mod common;
mod growth;
mod pairs;
mod waits;

use std::{
    hint::black_box,
    process::{Command, ExitCode},
    time::Instant,
};

use common::{Fleet, RULES, events_of};
use kube::core::{DynamicObject, WatchEvent};
use kubewake::bench::{Rig, replay};

const CASES: [(&str, fn()); 15] = [
    ("replay", replay_against_decoding),
    ("tenth", || fleet(10_000)),
    ("full", || fleet(100_000)),
    ("wake-up", wake_up_at_both_sizes),
    ("wait-tenth", || waits::fleet(10_000, false)),
    ("wait-full", || waits::fleet(100_000, false)),
    ("waiting-tenth", || waits::fleet(10_000, true)),
    ("waiting-full", || waits::fleet(100_000, true)),
    ("siblings", waits::siblings),
    ("growth", growth::all),
    ("pairs", pairs::all),
    ("other-rules", rules_on_other_kinds),
    ("churn", || churn(Machines::Current)),
    ("churn-forbidden", || churn(Machines::NeverListed)),
    ("churn-stale", || churn(Machines::NeverCurrent)),
];

fn main() -> ExitCode {
    if let Some(code) = pairs::do_job() {
        return code;
    }
    let wanted = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    for (name, case) in CASES {
        match wanted.as_deref() {
            Some(wanted) if wanted == name => case(),
            Some(_) => {}
            None => assert!(Command::new(std::env::current_exe().unwrap()).arg(name).status().unwrap().success()),
        }
    }
    ExitCode::SUCCESS
}

fn peak_mib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim_end_matches("kB").trim();
    kib.parse::<f64>().unwrap() / 1024.0
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Takes two measures in turn, and gives the median of each and of their ratio.
fn compare(mut first: impl FnMut() -> f64, mut second: impl FnMut() -> f64) -> [f64; 3] {
    let rounds: Vec<_> = (0..15).map(|_| (first(), second())).collect();
    let of = |pick: fn(&(f64, f64)) -> f64| median(rounds.iter().map(pick).collect());
    [of(|round| round.0), of(|round| round.1), of(|round| round.1 / round.0)]
}

fn replay_against_decoding() {
    let lines = events_of("Cluster").repeat(300);
    let recording = lines.join("\n");
    let decode = |line: &&str| drop(black_box(serde_json::from_str::<WatchEvent<DynamicObject>>(line).unwrap()));
    let [ours, theirs, ratio] = compare(
        || seconds(|| assert_eq!(replay(RULES, recording.as_bytes()), lines.len() as u64)),
        || seconds(|| lines.iter().for_each(decode)),
    );
    let [ours, theirs] = [ours, theirs].map(|total| total * 1e6 / lines.len() as f64);
    println!("replay: {ours:.2} µs an event; decoding to DynamicObject: {theirs:.1} µs; {ratio:.1} times as fast");
}

/// Every Cluster is running, so each fires, at start-up and in a relist.
fn list_all(rig: &mut Rig, size: usize, version: usize) {
    let fleet = Fleet::new();
    let clusters = rig.watch("Cluster");
    let machines = rig.watch("Machine");
    rig.list(clusters, (0..size).map(|number| fleet.cluster(number, false, version)));
    let woken = rig.drain();
    rig.list(machines, (0..10 * size).map(|number| fleet.machine(number / 10, number, version)));
    assert_eq!(woken + rig.drain(), 10 * size);
    rig.bookmark(machines);
}

fn fleet(size: usize) {
    let mut rig = Rig::new(RULES);
    let sync = seconds(|| list_all(&mut rig, size, 10_000_000));
    let peak = peak_mib();
    list_all(&mut rig, size, 20_000_000);
    println!(
        "{size} Clusters and {} Machines: first sync {sync:.2} s, peak {peak:.0} MiB, with a relist {:.0} MiB",
        10 * size,
        peak_mib()
    );
}

/// Few Clusters stay in the processor's cache, and so show the work alone. All of them show the cache misses too.
fn wake_up_at_both_sizes() {
    const ROUND: usize = 2000;
    let fleet = Fleet::new();
    let mut rigs = [10_000, 100_000].map(|size| {
        let mut rig = Rig::new(RULES);
        // Twice, so that the heap is no longer fresh.
        list_all(&mut rig, size, 10_000_000);
        list_all(&mut rig, size, 20_000_000);
        (rig, size, fastrand::Rng::with_seed(1))
    });
    for (among, few) in [("100 Clusters", Some(100)), ("all Clusters", None)] {
        let [tenth, full] = rigs.each_mut().map(|(rig, size, rng)| {
            let fleet = &fleet;
            let clusters = rig.watch("Cluster");
            let machines = rig.watch("Machine");
            let count = few.unwrap_or(*size);
            move || {
                let wake = |_| {
                    let number = rng.usize(..count) * (*size / count);
                    let [paused, running] =
                        [true, false].map(|paused| rig.decode(clusters, &fleet.cluster(number, paused, 1)));
                    rig.modified(clusters, &paused);
                    seconds(|| {
                        rig.modified(clusters, &running);
                        assert_eq!(rig.drain(), 10);
                    })
                };
                let each = median((0..ROUND).map(wake).collect());
                rig.bookmark(machines);
                each
            }
        });
        let [tenth, full, ratio] = compare(tenth, full);
        let [tenth, full] = [tenth, full].map(|each| each * 1e6);
        println!(
            "a wake-up among {among}: {tenth:.1} µs at a tenth, {full:.1} µs at full size; {ratio:.2} times as much"
        );
    }
}

fn rules_on_other_kinds() {
    let others: String = (0..100)
        .map(|n| format!("  - {{name: r{n}, watch: Kind{n}.example.com, when: changed(object.spec)}}\n"))
        .collect();
    let cluster = Fleet::new().cluster(1, false, 1);
    let events = |rules: &str| {
        let mut rig = Rig::new(rules);
        let cluster = &cluster;
        let clusters = rig.watch("Cluster");
        move || seconds(|| (0..10_000).for_each(|_| rig.modified(clusters, &rig.decode(clusters, cluster))))
    };
    let [.., ratio] = compare(events(RULES), events(&format!("{RULES}{others}")));
    println!("with 100 rules on other kinds, an event costs {ratio:.2} times as much");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Machines {
    Current,
    /// Forbidden from the start, so that firings wait.
    NeverListed,
    /// Forbidden after the first list, so that firings stay open.
    NeverCurrent,
}

/// A million events that create and delete objects of ever new names, of which 1,000 Clusters live at a time.
fn churn(state: Machines) {
    let mut rig = Rig::new(RULES);
    let fleet = Fleet::new();
    let clusters = rig.watch("Cluster");
    let machines = rig.watch("Machine");
    rig.list(clusters, std::iter::empty());
    if state != Machines::NeverListed {
        rig.list(machines, std::iter::empty());
    }
    let mut events = 0;
    let mut requests = 0;
    let mut peaks = Vec::new();
    for number in 0usize.. {
        for (watch, object) in [
            (machines, Fleet::machine as fn(&Fleet, _, _, _) -> _),
            (clusters, |fleet: &Fleet, number, _, version| fleet.cluster(number, false, version)),
        ] {
            if watch == clusters || state == Machines::Current {
                rig.added(watch, &rig.decode(watch, &object(&fleet, number, number, 1)));
                if let Some(old) = number.checked_sub(1000) {
                    rig.deleted(watch, &rig.decode(watch, &object(&fleet, old, old, 2)));
                }
                events += 1 + usize::from(number >= 1000);
            }
        }
        requests += rig.drain();
        if state == Machines::Current && number % 5000 == 0 {
            rig.bookmark(machines);
        }
        if events >= [100_000, 1_000_000][peaks.len()] {
            peaks.push(peak_mib());
        }
        if let [tenth, all] = peaks[..] {
            let resyncs = rig.resyncs();
            return println!(
                "churn, Machines {state:?}: peak {tenth:.1} MiB after 100,000 events, {all:.1} MiB after 1,000,000; {requests} requests, {resyncs} resyncs"
            );
        }
    }
}
