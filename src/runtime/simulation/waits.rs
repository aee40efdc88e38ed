//! The waits of the simulation, each written twice: as YAML for the engine, and as plain Rust for the reconciler and the
//! oracle, which evaluate it from scratch.

use super::server::{
    Id,
    Kind::{self, Cluster, Infra, Machine},
    NAMES, Objects, State,
};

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

pub(super) static WAITS: [PlainWait; 11] = [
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
