//! Who must be woken, and who may be. It reads the server's true state, and shares no code with the engine.
//!
//! A change that passes a rule makes a debt to each target. The consumer pays it by taking a request for that target
//! afterwards. A route that breaks first is excused only if the process had not seen all of it, since no watch need
//! show it then.

use crate::model::id::WatchId;
use smol_str::SmolStr;

use super::{
    rules::{PlainRule, Route},
    server::{Id, Query, Resource, Server, State, Write},
};

enum Basis {
    /// The process was told of the change, and maps from these states. This debt dies with the process.
    Told(Vec<State>),
    /// The change happened, seen or not, from this state. This debt outlives any fault, but lapses if the change is undone.
    Happened(Option<State>),
    /// It happened to a source and a route that the process knew. This debt outlives the route, but neither the process
    /// nor another change of the source.
    Known,
    /// The source went, or lost its link. This debt is due only after a restart, and only to a target that exists.
    Gone,
}

struct Debt {
    rule: &'static PlainRule,
    source: Id,
    version: usize,
    basis: Basis,
    routes: Vec<Route>,
}

/// A change that may cause requests.
struct Permit {
    rule: &'static PlainRule,
    cause: Reason,
    starts: Vec<State>,
    requested: Vec<Id>,
}

/// What a request says of its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reason {
    pub source: Id,
    pub version: usize,
    pub deleted: bool,
}

#[derive(Debug)]
pub(super) enum Fault {
    Missing(String),
    Spare(String),
}

/// One of the process's watches.
pub(super) struct Watch {
    pub id: WatchId,
    pub query: Query,
    pub fires: Vec<SmolStr>,
}

#[derive(Default)]
pub(super) struct Model {
    pub watches: Vec<Watch>,
    /// A reload or a restore has made the process catch up, so a request needs no particular cause.
    pub is_catching_up: bool,
    pub rules: Vec<&'static PlainRule>,
    /// There are no faults, so every target of every request must be accounted for.
    pub exact: bool,
    /// Firings may collapse into a resync, which wakes only objects that exist.
    pub may_collapse: bool,
    pub faults: Vec<Fault>,
    pub paid: usize,
    /// What each watch was last told of each object.
    known: Vec<(WatchId, Resource)>,
    /// The watches, and namespaces, whose first list has ended.
    listed: Vec<(WatchId, Option<usize>)>,
    /// The version at which every watch was last known to be current.
    settled: usize,
    debts: Vec<Debt>,
    /// Those that a restart would make due.
    due_at_a_restart: Vec<Debt>,
    permits: Vec<Permit>,
}

fn target(route: &Route) -> Id {
    route[route.len() - 1]
}

fn state(resource: Option<Resource>) -> Option<State> {
    resource.map(|resource| resource.state)
}

impl Model {
    /// Drops the routes that a change of `changed` has broken.
    fn lapse(&mut self, changed: Id, server: &Server) {
        for debt in self.debts.iter_mut().chain(&mut self.due_at_a_restart) {
            let Debt { rule, source, .. } = *debt;
            let routes = match &debt.basis {
                Basis::Told(starts) => rule.routes(source, starts, server),
                Basis::Happened(old) => {
                    let now = state(server.get(source).filter(|now| rule.query.shows(now)));
                    rule.routes(source, now.filter(|_| (rule.passes)(*old, now)).as_slice(), server)
                }
                Basis::Known if source == changed => Vec::new(),
                Basis::Known => continue,
                Basis::Gone => debt.routes.clone(),
            };
            let must_exist = self.may_collapse || rule.may_fail || matches!(debt.basis, Basis::Gone);
            let can_be_woken = |route| !must_exist || server.get(target(route)).is_some();
            debt.routes = routes.iter().filter(|r| can_be_woken(r) && debt.routes.contains(r)).cloned().collect();
        }
        self.debts.retain(|debt| !debt.routes.is_empty());
    }

    pub fn written(&mut self, write: Write, server: &Server) {
        self.lapse(write.id, server);
        self.note_what_is_gone(write, server);
        // A removed reference leaves no trace for a list to find, and `catchUp: false` waives what a restart finds.
        for rule in self.rules.clone().into_iter().filter(|rule| rule.catches_up && !rule.follows_removed) {
            let Some(Write { before, after, .. }) = write.through(rule.query) else { continue };
            if !(rule.passes)(state(before), state(after)) {
                continue;
            }
            let debt = |basis, routes| Debt { rule, source: write.id, version: write.version, basis, routes };
            let mut routes = rule.routes(write.id, state(after.or(before)).as_slice(), server);
            if after.is_some() {
                self.owe(debt(Basis::Happened(state(before)), routes.clone()), server);
            }
            let mut sources = self.watches.iter().filter(|watch| watch.fires.iter().any(|name| name == rule.name));
            if !self.may_collapse
                && !rule.may_fail
                && before.is_some_and(|before| sources.any(|_| self.knows(rule.query, before)))
            {
                routes.retain(|route| route[1..].iter().all(|id| self.knows_as_it_is(*id, server)));
                self.owe(debt(Basis::Known, routes), server);
            }
        }
    }

    fn note_what_is_gone(&mut self, write: Write, server: &Server) {
        for &rule in self.rules.iter().filter(|rule| rule.catches_up) {
            let Some(Write { before, after, .. }) = write.through(rule.query) else { continue };
            if (after.is_none() || rule.follows_removed) && (rule.passes)(state(before), state(after)) {
                let mut routes = rule.routes(write.id, &rule.starts(state(before), state(after)), server);
                routes.retain(|route| server.get(target(route)).is_some());
                let debt = Debt { rule, source: write.id, version: write.version, basis: Basis::Gone, routes };
                self.due_at_a_restart.push(debt);
            }
        }
    }

    /// Whether every watch of `query` has been told of this very state.
    fn knows(&self, query: Query, resource: Resource) -> bool {
        let knows =
            |watch: &Watch| self.known.iter().any(|(id, known)| *id == watch.id && known.version == resource.version);
        self.watches.iter().filter(|watch| watch.query == query).all(knows)
    }

    fn knows_as_it_is(&self, id: Id, server: &Server) -> bool {
        let query = Query { kind: id.kind, selected_only: false };
        let is_watched = self.watches.iter().any(|watch| watch.query == query);
        !is_watched || server.get(id).is_some_and(|resource| self.knows(query, resource))
    }

    /// The writes that the store has lost never happened.
    pub fn restored(&mut self, changed: &[Id], server: &Server) {
        self.debts.retain(|debt| debt.version <= server.version());
        self.due_at_a_restart.retain(|debt| debt.version <= server.version());
        for id in changed.iter() {
            self.lapse(*id, server);
        }
        self.is_catching_up = true;
    }

    pub fn reloaded(&mut self, rules: Vec<&'static PlainRule>) {
        let is_kept = |debt: &Debt| rules.iter().any(|rule| rule.name == debt.rule.name);
        self.debts.retain(is_kept);
        self.due_at_a_restart.retain(is_kept);
        self.rules = rules;
        self.is_catching_up = true;
    }

    fn owe(&mut self, mut debt: Debt, server: &Server) {
        let must_exist = self.may_collapse || debt.rule.may_fail;
        debt.routes.retain(|route| !must_exist || server.get(target(route)).is_some());
        if !debt.routes.is_empty() {
            self.debts.push(debt);
        }
    }

    /// Notes what a watch now knows of an object, and gives what it knew.
    fn learn(&mut self, watch: WatchId, id: Id, now: Option<Resource>) -> Option<Resource> {
        let at = self.known.iter().position(|known| known.0 == watch && known.1.id == id);
        let last = at.map(|at| self.known.swap_remove(at).1);
        self.known.extend(now.map(|now| (watch, now)));
        last
    }

    fn told(&mut self, watch: WatchId, change: Write, server: &Server, fires: impl Fn(&PlainRule) -> bool) {
        let Some(watch) = self.watches.iter().find(|known| known.id == watch) else { return };
        let rules = self.rules.iter().filter(|rule| watch.fires.iter().any(|name| name == rule.name) && fires(rule));
        for rule in rules.copied().collect::<Vec<_>>() {
            let Write { id: source, version, before, after } = change;
            let starts = rule.starts(state(before), state(after));
            let routes = rule.routes(source, &starts, server);
            let cause = Reason { source, version, deleted: after.is_none() };
            self.permits.push(Permit { rule, cause, starts: starts.clone(), requested: Vec::new() });
            self.owe(Debt { rule, source, version, basis: Basis::Told(starts), routes }, server);
        }
    }

    pub fn watched(&mut self, watch: WatchId, write: Write, server: &Server) {
        let last = self.learn(watch, write.id, write.after);
        // After a restore that it has not noticed yet, a watch tells of changes from states that it never showed.
        if last.map(|last| last.version) == write.before.map(|before| before.version) {
            self.told(watch, write, server, |rule| match (write.before, write.after) {
                (None, Some(entered)) if rule.query.selected_only => rule.may_have_passed(entered.state),
                (before, after) => (rule.passes)(state(before), state(after)),
            });
        }
    }

    pub fn listed(&mut self, watch: WatchId, item: Resource, server: &Server) {
        let mut last = self.learn(watch, item.id, Some(item));
        if let Some(recreated) = last.take_if(|last| last.uid != item.uid) {
            self.vanished(watch, recreated, server);
        }
        if last.is_none_or(|last| last.version != item.version) {
            let change = Write { id: item.id, version: item.version, before: last, after: Some(item) };
            let at_start_up = [None, Some(item.id.namespace)].iter().all(|part| !self.listed.contains(&(watch, *part)));
            let waived = |rule: &PlainRule| at_start_up && last.is_none() && !rule.catches_up;
            self.told(watch, change, server, |rule| rule.may_have_passed(item.state) && !waived(rule));
        }
    }

    pub fn list_ended(&mut self, watch: WatchId, namespace: Option<usize>, items: &[Resource], server: &Server) {
        self.listed.push((watch, namespace));
        let lacked =
            |id: Id| namespace.is_none_or(|only| only == id.namespace) && items.iter().all(|item| item.id != id);
        let gone: Vec<_> = self.known.extract_if(.., |known| known.0 == watch && lacked(known.1.id)).collect();
        for (_, last) in gone {
            self.vanished(watch, last, server);
        }
    }

    fn vanished(&mut self, watch: WatchId, last: Resource, server: &Server) {
        self.told(watch, Write { id: last.id, version: last.version, before: Some(last), after: None }, server, |_| {
            true
        });
    }

    pub fn crashed(&mut self) {
        (self.known, self.listed, self.permits) = Default::default();
        self.debts.retain(|debt| matches!(debt.basis, Basis::Happened(_) | Basis::Gone));
        self.debts.append(&mut self.due_at_a_restart);
    }

    /// The engine gave a request. Under any faults it needs a cause that may pass, which names each target once.
    pub fn requested(&mut self, rule: &str, cause: Reason, woken: Id, server: &Server) {
        let leads_to_it = |permit: &Permit| {
            let routes = permit.rule.routes_since(cause.source, &permit.starts, server, self.settled);
            routes.iter().any(|route| target(route) == woken)
        };
        let objection = match self.permits.iter_mut().find(|permit| permit.rule.name == rule && permit.cause == cause) {
            _ if self.is_catching_up => return,
            None => "that change does not pass, or is done with",
            Some(permit) if permit.requested.contains(&woken) => "it has had that request",
            Some(permit) if self.exact && !leads_to_it(permit) => "no route leads to it",
            Some(permit) => return permit.requested.push(woken),
        };
        self.faults.push(Fault::Spare(format!("{rule} wakes {woken:?} for {cause:?}, but {objection}")));
    }

    pub fn consumed(&mut self, rule: &str, woken: Id) {
        for debt in self.debts.iter_mut().filter(|debt| debt.rule.name == rule) {
            let before = debt.routes.len();
            debt.routes.retain(|route| target(route) != woken);
            self.paid += usize::from(debt.routes.len() < before);
        }
    }

    /// Everything has been delivered and consumed, so no debt may be left.
    pub fn expect_all_paid(&mut self, server: &Server) {
        self.due_at_a_restart.clear();
        let due = self.debts.extract_if(.., |debt| !server.hides(debt.source.namespace));
        for Debt { rule, version, routes, .. } in due.filter(|debt| !debt.routes.is_empty()) {
            self.faults.push(Fault::Missing(format!("{} did not follow {routes:?} for version {version}", rule.name)));
        }
    }

    /// Every watch is known to be current, so no earlier change may cause another request.
    pub fn close_all(&mut self, server: &Server) {
        self.permits.clear();
        self.settled = server.version();
        self.is_catching_up = false;
    }
}
