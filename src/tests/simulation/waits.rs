//! The waits of the simulation, each written twice: as YAML for the engine, and as plain Rust for the reconciler and the
//! oracle, which evaluate it from scratch.

use super::{
    history::{Subject, Weather},
    server::{
        Id,
        Kind::{self, Cluster, Infra, Machine},
        NAMES, Objects, State,
    },
    simulate,
};
use crate::engine::wait::scan::ALWAYS_SCANS;

pub(super) struct PlainWait {
    pub name: &'static str,
    yaml: &'static str,
    pub waiter: Kind,
    has_work: fn(State) -> bool,
    /// `None` if a need is unmet, and otherwise what the reconciler has read.
    needs: fn(&View<'_>, State) -> Option<u8>,
    /// Its reconciler takes no notice of resource versions, but writes that it waits.
    pub says: bool,
}

/// What someone sees from one waiter.
pub(super) struct View<'a> {
    pub objects: &'a Objects,
    pub waiter: Id,
    pub hour: u32,
}

impl View<'_> {
    fn get(&self, kind: Kind, name: usize) -> Option<State> {
        self.objects[kind as usize][self.waiter.namespace][name].map(|resource| resource.state)
    }

    fn owner(&self, of: State) -> Option<State> {
        self.get(Cluster, of.parent?)
    }

    /// Those that are absent too.
    fn refs(&self, kind: Kind, of: State) -> impl Iterator<Item = Option<State>> {
        (0..NAMES.len()).filter(move |name| of.refers_to(*name)).map(move |name| self.get(kind, name))
    }

    fn all(&self, kind: Kind) -> impl Iterator<Item = State> {
        (0..NAMES.len()).filter_map(move |name| self.get(kind, name))
    }

    fn with_parent(&self, kind: Kind, parent: Option<usize>) -> impl Iterator<Item = State> {
        self.all(kind).filter(move |state| parent.is_some() && state.parent == parent)
    }
}

fn met(is_met: bool) -> Option<u8> {
    is_met.then_some(0)
}

const UNPAUSED: PlainWait = PlainWait {
    name: "unpaused",
    yaml: "waiter: Machine.x.io, while: '!object.status.ready', needs: [
        {name: owner, of: [{owner: {kind: Cluster.x.io}}], any: '!object.spec.paused'}]",
    waiter: Machine,
    has_work: |waiter| !waiter.ready,
    needs: |view, waiter| met(!view.owner(waiter)?.paused),
    says: false,
};

/// Any history draws on the first so many. The rest compare objects with the waiter, and have histories of their own.
pub(super) const COMMON_WAITS: usize = 11;

pub(super) static WAITS: [PlainWait; 18] = [
    UNPAUSED,
    PlainWait {
        name: "two-needs",
        yaml: "waiter: Infra.x.io, while: '!object.status.ready', needs: [
            {name: user, of: [{referencedBy: {kind: Machine.x.io, from: object.spec.refs}}], any: object.status.ready},
            {name: cluster, any: '!object.spec.paused', of: [
                {referencedBy: {kind: Machine.x.io, from: object.spec.refs}}, {owner: {kind: '*.x.io'}}]}]",
        waiter: Infra,
        needs: |view, _| {
            let users = || view.all(Machine).filter(|machine| machine.refers_to(view.waiter.name));
            met(users().any(|user| user.ready)
                && users().filter_map(|user| view.owner(user)).any(|owner| !owner.paused))
        },
        ..UNPAUSED
    },
    PlainWait {
        name: "siblings-gone",
        yaml: "waiter: Infra.x.io, while: 'true', needs: [
            {name: gone, of: [{lookup: {kind: 'Mach*.x.io', labels: {parent: label('parent')}}}], none: true}]",
        waiter: Infra,
        has_work: |_| true,
        needs: |view, waiter| met(view.with_parent(Machine, waiter.parent).count() == 0),
        ..UNPAUSED
    },
    PlainWait {
        name: "parts-ready",
        yaml: "waiter: '*luster.x.io', while: 'true', needs: [{name: parts, all: object.status.ready, of: [
            {lookup: {kind: Machine.x.io, labels: {parent: object.metadata.name}}}, {where: '!object.spec.paused'},
            {ref: {kind: Infra.x.io, from: object.spec.refs}}]}]",
        waiter: Cluster,
        has_work: |_| true,
        needs: |view, _| {
            let machines = view.with_parent(Machine, Some(view.waiter.name)).filter(|machine| !machine.paused);
            met(machines.flat_map(|machine| view.refs(Infra, machine)).all(|part| part.is_some_and(|part| part.ready)))
        },
        ..UNPAUSED
    },
    PlainWait {
        name: "peers",
        yaml:
            "waiter: Machine.x.io, while: '!object.status.ready', needs: [{name: peers, none: object.spec.paused, of: [
            {union: [[], [{ref: {kind: Machine.x.io, from: object.spec.refs}}], [{owner: {kind: Cluster.x.io}}]]}]}]",
        needs: |view, waiter| {
            let mut all = view.refs(Machine, waiter).chain([Some(waiter), view.owner(waiter)]).flatten();
            met(!all.any(|state| state.paused))
        },
        ..UNPAUSED
    },
    PlainWait {
        name: "reads",
        yaml: "waiter: Machine.x.io, while: '!object.status.ready', needs: [
            {name: refs, of: [{owner: {kind: Cluster.x.io}}], reads: object.spec.refs}]",
        needs: |view, waiter| Some(view.owner(waiter).map_or(u8::MAX, |owner| owner.refs)),
        ..UNPAUSED
    },
    PlainWait {
        name: "fails",
        yaml: "waiter: Machine.x.io, while: '!object.status.ready', needs: [
            {name: owner, of: [{owner: {kind: Cluster.x.io}}], any: object.spec.paused < 1}]",
        ..UNPAUSED
    },
    PlainWait {
        name: "reads-the-waiter",
        yaml: "waiter: Machine.x.io, while: 'true', needs: [
            {name: either, of: [{owner: {kind: Cluster.x.io}}], any: object.status.ready || waiter.status.ready}]",
        has_work: |_| true,
        needs: |view, waiter| met(view.owner(waiter)?.ready || waiter.ready),
        ..UNPAUSED
    },
    PlainWait {
        name: "timer",
        yaml: "waiter: Machine.x.io, while: 'true', needs: [{name: due,
            any: \"passed(timestamp('1970-01-01T00:00:00Z') + duration(string(size(object.spec.refs)) + 'h'))\"}]",
        has_work: |_| true,
        needs: |view, waiter| met(view.hour >= waiter.refs.count_ones()),
        ..UNPAUSED
    },
    PlainWait {
        name: "says",
        yaml: "waiter: Machine.x.io, while: '!object.status.ready', needs: [{name: owner,
            of: [{owner: {kind: Cluster.x.io}}], any: '!object.spec.paused', says: label('selected') == 'true'}]",
        says: true,
        ..UNPAUSED
    },
    PlainWait {
        name: "selects",
        yaml: "waiter: Machine.x.io, while: 'true', needs: [
            {name: peers, of: [{selects: {kind: Infra.x.io, selector: metadata.labels}}], any: object.status.ready}]",
        has_work: |_| true,
        needs: |view, waiter| {
            let has_parent = |other: &State| waiter.parent.is_none() || other.parent == waiter.parent;
            met(view.all(Infra).filter(has_parent).any(|other| other.selected == waiter.selected && other.ready))
        },
        ..UNPAUSED
    },
    PlainWait {
        name: "claimed",
        yaml: "waiter: Cluster.x.io, while: 'true', needs: [{name: host, of: [{lookup: {kind: Infra.x.io}}],
            any: object.status.ready && label('parent') == waiter.metadata.name}]",
        waiter: Cluster,
        has_work: |_| true,
        needs: |view, _| met(view.with_parent(Infra, Some(view.waiter.name)).any(|host| host.ready)),
        ..UNPAUSED
    },
    PlainWait {
        name: "no-rival",
        yaml:
            "waiter: Machine.x.io, while: '!object.status.ready', needs: [{name: rivals,
            of: [{lookup: {kind: 'Inf*.x.io'}}], none: waiter.metadata.labels.parent == object.metadata.labels.parent}]",
        needs: |view, waiter| met(view.all(Infra).all(|other| other.parent != waiter.parent)),
        ..UNPAUSED
    },
    PlainWait {
        name: "users-ready",
        yaml: "waiter: Infra.x.io, while: 'true', needs: [{name: users, of: [{lookup: {kind: Machine.x.io}}],
            all: '!(waiter.metadata.name in object.spec.refs) || object.status.ready'}]",
        waiter: Infra,
        has_work: |_| true,
        needs: |view, _| met(view.all(Machine).all(|user| !user.refers_to(view.waiter.name) || user.ready)),
        ..UNPAUSED
    },
    PlainWait {
        name: "alike",
        yaml: "waiter: Machine.x.io, while: 'true', needs: [{name: alike, any: object.status.ready, of: [
            {lookup: {kind: Infra.x.io}}, {where: '!object.spec.paused'}, {where: object.spec.refs == waiter.spec.refs},
            {owner: {kind: Cluster.x.io}}]}]",
        has_work: |_| true,
        needs: |view, waiter| {
            let alike = view.all(Infra).filter(|other| !other.paused && other.refs == waiter.refs);
            met(alike.filter_map(|other| view.owner(other)).any(|owner| owner.ready))
        },
        ..UNPAUSED
    },
    PlainWait {
        name: "larger",
        yaml: "waiter: Machine.x.io, while: '!object.status.ready', needs: [{name: larger,
            of: [{lookup: {kind: Machine.x.io}}], any: size(object.spec.refs) > size(waiter.spec.refs)}]",
        needs: |view, waiter| met(view.all(Machine).any(|other| other.refs.count_ones() > waiter.refs.count_ones())),
        ..UNPAUSED
    },
    PlainWait {
        name: "owners-differ",
        yaml:
            "waiter: Machine.x.io, while: 'true', needs: [{name: owners, all: object.spec.paused != waiter.spec.paused,
            of: [{lookup: {kind: Infra.x.io}}, {owner: {kind: '*.x.io'}}]}]",
        has_work: |_| true,
        needs: |view, waiter| {
            let mut owned = view.all(Infra).filter(|other| other.parent.is_some());
            met(owned.all(|other| view.owner(other).is_some_and(|owner| owner.paused != waiter.paused)))
        },
        ..UNPAUSED
    },
    PlainWait {
        name: "parts-agree",
        yaml:
            "waiter: Machine.x.io, while: 'true', needs: [{name: parts, any: object.status.ready == waiter.status.ready,
            of: [{owner: {kind: Cluster.x.io}}, {ref: {kind: Infra.x.io, from: object.spec.refs}}]}]",
        has_work: |_| true,
        needs: |view, waiter| {
            met(view.refs(Infra, view.owner(waiter)?).flatten().any(|part| part.ready == waiter.ready))
        },
        ..UNPAUSED
    },
];

impl PlainWait {
    /// `None` if there is no such waiter or its wait does not hold, and otherwise its UID and what was read.
    pub fn evaluate(&self, view: &View<'_>) -> Option<(usize, u8)> {
        let Id { kind, namespace, name } = view.waiter;
        let waiter = view.objects[kind as usize][namespace][name].filter(|waiter| (self.has_work)(waiter.state))?;
        Some((waiter.uid, (self.needs)(view, waiter.state)?))
    }

    pub fn has_work_in(&self, objects: &Objects) -> bool {
        objects[self.waiter as usize].as_flattened().iter().flatten().any(|waiter| (self.has_work)(waiter.state))
    }

    /// The wait as YAML, in one of three forms that mean the same and read different fields.
    pub fn form(&self, form: usize) -> String {
        let yaml = match form {
            1 => self.yaml.replace("while: '", "while: 'has(object.spec.unset) || "),
            2 => self.yaml.replace("needs: [", "needs: [{name: more, none: has(object.spec.unused)}, "),
            _ => self.yaml.to_owned(),
        };
        format!("{{name: {}, {yaml}}}", self.name)
    }
}

/// Runs a share of the histories for each wait, with faults and without.
fn assert_none_is_left_asleep(waits: &[PlainWait]) {
    let histories =
        std::env::var("KUBEWAKE_HISTORIES").map_or(200, |count| count.parse().unwrap()) / waits.len() as u64;
    for (number, wait) in (0..).zip(waits) {
        for weather in [Weather::Harsh, Weather::Calm] {
            let seeds = number * histories..(number + 1) * histories;
            let (failed, counts) = simulate(seeds, Subject::Wait(wait.name), weather);
            assert!(failed.is_empty(), "{}: {failed:?}", wait.name);
            assert!(counts.debts_paid > 0, "{}: too little happened", wait.name);
        }
    }
}

#[test]
fn no_waiter_that_is_compared_with_objects_is_left_asleep() {
    assert_none_is_left_asleep(&WAITS[COMMON_WAITS..]);
}

#[test]
fn no_waiter_is_left_asleep_by_a_scan() {
    ALWAYS_SCANS.set(true);
    assert_none_is_left_asleep(&WAITS);
}
