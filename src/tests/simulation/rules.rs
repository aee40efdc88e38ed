//! The rules of the simulation, each written twice: as YAML for the engine, and as plain Rust for the model.

use self::Hop::{Children, Owner, Referrers, Refs, Siblings, Where};
use super::server::{
    Id,
    Kind::{self, Cluster, Infra, Machine},
    NAMES, Query, Server, State,
};

pub(super) struct PlainRule {
    pub name: &'static str,
    yaml: &'static str,
    pub query: Query,
    /// From the old state, which a create lacks, to the new, which a delete lacks.
    pub passes: fn(Option<State>, Option<State>) -> bool,
    chains: &'static [&'static [Hop]],
    /// It starts from the references that the change removed.
    pub follows_removed: bool,
    pub catches_up: bool,
    /// A step fails on some objects, so only a resync can wake their targets.
    pub may_fail: bool,
}

enum Hop {
    Children(Kind),
    Siblings,
    Refs(Kind),
    Referrers(Kind),
    Owner,
    Where(fn(State) -> bool),
}

const fn all(kind: Kind) -> Query {
    Query { kind, selected_only: false }
}

fn paused(state: Option<State>) -> bool {
    state.is_some_and(|state| state.paused)
}

fn unpaused(state: Option<State>) -> bool {
    state.is_some_and(|state| !state.paused)
}

fn ready(state: Option<State>) -> bool {
    state.is_some_and(|state| state.ready)
}

fn removed_refs(old: Option<State>, new: Option<State>) -> u8 {
    old.unwrap_or_default().refs & !new.unwrap_or_default().refs
}

const MOVE: PlainRule = PlainRule {
    name: "move",
    yaml: "watch: Cluster.x.io, when: became(!object.spec.paused) || became(object.status.ready), map: [
        {lookup: {kind: Machine.x.io, labels: {parent: object.metadata.name}}},
        {ref: {kind: Infra.x.io, from: object.spec.refs}}]",
    query: all(Cluster),
    passes: |old, new| (unpaused(new) && !unpaused(old)) || (ready(new) && !ready(old)),
    chains: &[&[Children(Machine), Refs(Infra)]],
    follows_removed: false,
    catches_up: true,
    may_fail: false,
};

pub(super) static RULES: [PlainRule; 9] = [
    MOVE,
    PlainRule {
        name: "through-two-kinds",
        yaml: "watch: Infra.x.io, when: changed(object.status.ready), map: [
            {owner: {kind: Cluster.x.io}}, {where: '!object.spec.paused'},
            {lookup: {kind: Machine.x.io, labels: {parent: object.metadata.name}}}]",
        query: all(Infra),
        passes: |old, new| old.map(|old| old.ready) != new.map(|new| new.ready),
        chains: &[&[Owner, Where(|state| !state.paused), Children(Machine)]],
        ..MOVE
    },
    PlainRule {
        name: "selected",
        yaml: "watch: {kind: Machine.x.io, labels: selected=true}, when: flipped(object.spec.paused), map: [
            {ref: {kind: Infra.x.io, from: object.spec.refs}}, {where: object.status.ready}]",
        query: Query { kind: Machine, selected_only: true },
        passes: |old, new| paused(old) != paused(new),
        chains: &[&[Refs(Infra), Where(|state| state.ready)]],
        ..MOVE
    },
    PlainRule {
        name: "referrers",
        yaml: "watch: Infra.x.io, when: event == 'delete' || became(object.status.ready), map: [
            {referencedBy: {kind: Machine.x.io, from: object.spec.refs}},
            {union: [[], [{owner: {kind: Cluster.x.io}}]]}]",
        query: all(Infra),
        passes: |old, new| new.is_none() || (ready(new) && !ready(old)),
        chains: &[&[Referrers(Machine)], &[Referrers(Machine), Owner]],
        ..MOVE
    },
    PlainRule {
        name: "removed",
        yaml: "watch: Cluster.x.io, when: size(removed(object.spec.refs)) > 0, map: [
            {ref: {kind: Infra.x.io, from: removed(object.spec.refs)}}, {where: '!object.spec.paused'}]",
        passes: |old, new| removed_refs(old, new) != 0,
        chains: &[&[Refs(Infra), Where(|state| !state.paused)]],
        follows_removed: true,
        ..MOVE
    },
    PlainRule {
        name: "own-kind",
        yaml: "watch: Machine.x.io, when: ceased(object.spec.paused), catchUp: false, map: [
            {lookup: {kind: Machine.x.io, labels: {parent: label('parent')}}}]",
        query: all(Machine),
        passes: |old, new| paused(old) && !paused(new),
        chains: &[&[Siblings]],
        catches_up: false,
        ..MOVE
    },
    PlainRule {
        name: "one-kind-twice",
        yaml: "watch: Cluster.x.io, when: changed(object.spec.paused), map: [
            {lookup: {kind: Machine.x.io, labels: {parent: object.metadata.name}}},
            {referencedBy: {kind: Machine.x.io, from: object.spec.refs}}]",
        passes: |old, new| old.map(|old| old.paused) != new.map(|new| new.paused),
        chains: &[&[Children(Machine), Referrers(Machine)]],
        ..MOVE
    },
    PlainRule {
        name: "itself",
        yaml: "watch: Machine.x.io, when: event == 'update' && became(object.status.ready)",
        query: all(Machine),
        passes: |old, new| old.is_some() && ready(new) && !ready(old),
        chains: &[&[]],
        ..MOVE
    },
    PlainRule {
        name: "failing",
        yaml: "watch: Cluster.x.io, when: became(object.status.ready), map: [
            {ref: {kind: Infra.x.io, from: 'object.spec.refs.filter(name, !object.spec.paused || name < object.spec.paused)'}}]",
        passes: |old, new| ready(new) && !ready(old),
        chains: &[&[Refs(Infra)]],
        may_fail: true,
        ..MOVE
    },
];

/// The objects that lead from a source to a target, which is the last.
pub(super) type Route = Vec<Id>;

impl PlainRule {
    /// Whether any history at all could have passed on its way to `new`.
    pub fn may_have_passed(&self, new: State) -> bool {
        let old = |bits: u8| Some(State { paused: bits & 1 != 0, ready: bits & 2 != 0, refs: u8::MAX, ..new });
        (0..4).map(old).chain([None]).any(|old| (self.passes)(old, Some(new)))
    }

    /// The states that the mapper starts from.
    pub fn starts(&self, old: Option<State>, new: Option<State>) -> Vec<State> {
        if self.follows_removed {
            return vec![State { refs: removed_refs(old, new), ..State::default() }];
        }
        old.into_iter().chain(new).collect()
    }

    /// Every route that there is on the server now.
    pub fn routes(&self, source: Id, starts: &[State], server: &Server) -> Vec<Route> {
        self.routes_since(source, starts, server, usize::MAX)
    }

    /// Every route through the states that objects have had since a version.
    pub fn routes_since(&self, source: Id, starts: &[State], server: &Server, version: usize) -> Vec<Route> {
        let mut routes = Vec::new();
        for start in starts {
            for chain in self.chains.iter() {
                walk(chain, &mut vec![source], *start, (server, version), &mut routes);
            }
        }
        routes
    }

    /// The rule as YAML, in one of three forms that mean the same and read different fields.
    pub fn form(&self, form: usize) -> String {
        let yaml = match (form, self.yaml.strip_suffix(']')) {
            (1, _) => self.yaml.replace("when: ", "when: has(object.spec.unset) || "),
            (2, Some(open)) => format!("{open}, {{where: '!has(object.spec.unused)'}}]"),
            _ => self.yaml.to_owned(),
        };
        format!("{{name: {}, {yaml}}}", self.name)
    }
}

fn walk(chain: &[Hop], route: &mut Route, state: State, view: (&Server, usize), routes: &mut Vec<Route>) {
    let Some((hop, rest)) = chain.split_first() else { return routes.push(route.clone()) };
    let here = route[route.len() - 1];
    let kind = match hop {
        Where(holds) if holds(state) => return walk(rest, route, state, view, routes),
        Where(_) => return,
        Children(kind) | Refs(kind) | Referrers(kind) => *kind,
        Siblings => here.kind,
        Owner => Cluster,
    };
    for name in 0..NAMES.len() {
        let id = Id { kind, name, ..here };
        for other in view.0.states_since(id, view.1) {
            let other = other.map(|resource| resource.state).unwrap_or_default();
            let linked = match hop {
                Children(_) => other.parent == Some(here.name),
                Siblings => state.parent.is_some() && other.parent == state.parent,
                Refs(_) => state.refers_to(name),
                Referrers(_) => other.refers_to(here.name),
                Owner => state.parent == Some(name),
                Where(_) => false,
            };
            if linked {
                route.push(id);
                walk(rest, route, other, view, routes);
                route.pop();
            }
        }
    }
}
