//! What waits cost.

use kubewake::bench::Rig;
use serde_json::json;

use super::{common::Fleet, compare, peak_mib, seconds};

const MOVE: &str = include_str!("../../examples/waits/move.rules.yaml");

/// The move as a wait, with every VSphereMachine finished, or with every one of them waiting for a paused Cluster.
pub fn fleet(size: usize, is_waiting: bool) {
    let mut rig = Rig::new(MOVE);
    let fleet = Fleet::new();
    let [clusters, machines, vms] = ["Cluster", "Machine", "VSphereMachine"].map(|kind| rig.watch(kind));
    let sync = seconds(|| {
        rig.list(clusters, (0..size).map(|number| fleet.cluster(number, is_waiting, 10_000_000)));
        rig.list(machines, (0..10 * size).map(|number| fleet.machine(number / 10, number, 10_000_000)));
        rig.list(vms, (0..10 * size).map(|number| fleet.vsphere_machine(number / 10, number, !is_waiting)));
        assert_eq!(rig.drain(), 0);
    });
    rig.modified(clusters, &rig.decode(clusters, &fleet.cluster(7, false, 1)));
    assert_eq!(rig.drain(), if is_waiting { 10 } else { 0 });
    let state = if is_waiting { "waiting" } else { "finished" };
    let count = 10 * size;
    println!(
        "{size} Clusters, {count} Machines and {count} {state} VSphereMachines: first sync {sync:.2} s, peak {:.0} MiB",
        peak_mib()
    );
}

const FAMILY: &str = "
version: 1
waits:
  - {name: parent, waiter: Parent.x.io, needs: [{name: all, of: [{children: {kind: Child.x.io}}], all: object.ready}]}
  - {name: child, waiter: Child.x.io, needs: [{name: open, of: [{owner: {kind: Parent.x.io}}], any: object.level > 5}]}
";

/// One parent waits for all its children, each of which waits for it.
pub fn siblings() {
    let parent =
        |level: usize| json!({"metadata": {"namespace": "a", "name": "p", "uid": "p"}, "level": level}).to_string();
    let child = |number: usize, ready: bool| {
        let owners = [json!({"kind": "Parent", "name": "p", "uid": "p"})];
        json!({"metadata": {"namespace": "a", "name": number.to_string(), "ownerReferences": owners}, "ready": ready})
            .to_string()
    };
    let family = |size| {
        let mut rig = Rig::new(FAMILY);
        rig.list(rig.watch("Parent"), [parent(0)].into_iter());
        rig.list(rig.watch("Child"), (0..size).map(|number| child(number, false)));
        assert_eq!(rig.drain(), 0);
        rig
    };
    let cases = [
        ("a change of one of N siblings", "Child", [child(1, true), child(1, false)]),
        ("an event that changes nothing for N waiters", "Parent", [parent(1), parent(2)]),
    ];
    for (what, kind, states) in cases {
        let [few, many] = [2_000, 20_000].map(|size| {
            let mut rig = family(size);
            let watch = rig.watch(kind);
            let states = states.each_ref().map(|state| rig.decode(watch, state));
            move || seconds(|| (0..2000).for_each(|turn| rig.modified(watch, &states[turn % 2]))) / 2000.0
        });
        let [few, many, ratio] = compare(few, many);
        println!("{what}: {:.1} µs at 2,000, {:.1} µs at 20,000; {ratio:.2} times as much", few * 1e6, many * 1e6);
    }
}
