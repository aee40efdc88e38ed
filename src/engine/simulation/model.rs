//! Who must be woken, and who may be. It reads the server's true state, and shares no code with the engine.
//!
//! A change that passes a rule makes a debt to each target. The consumer pays it by taking a request for that target
//! afterwards. A debt lapses if its route breaks first, since no watch need show a route that is gone.

use super::{
    rules::{PlainRule, Route},
    server::{Id, Query, Resource, Server, State, Write},
};

enum Basis {
    /// The process was told of the change, and maps from these states. This debt dies with the process.
    Told(Vec<State>),
    /// The change happened, seen or not, from this state. This debt outlives any fault, but lapses if the change is undone.
    Happened(Option<State>),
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
    /// Its targets then, and those that have joined since.
    allowed: Vec<Id>,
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

#[derive(Default)]
pub(super) struct Model {
    pub rules: Vec<&'static PlainRule>,
    /// There are no faults, so every target of every request must be accounted for.
    pub exact: bool,
    /// Firings may collapse into a resync, which wakes only objects that exist.
    pub may_collapse: bool,
    pub faults: Vec<Fault>,
    pub paid: usize,
    known: Vec<(Query, Resource)>,
    debts: Vec<Debt>,
    permits: Vec<Permit>,
}

fn target(route: &Route) -> Id {
    route[route.len() - 1]
}

fn state(resource: Option<Resource>) -> Option<State> {
    resource.map(|resource| resource.state)
}

impl Model {
    pub fn written(&mut self, write: Write, server: &Server) {
        for debt in &mut self.debts {
            let Debt { rule, source, .. } = *debt;
            let routes = match &debt.basis {
                Basis::Told(starts) => rule.routes(source, starts, server),
                Basis::Happened(old) => {
                    let now = state(server.get(source).filter(|now| rule.query.shows(now)));
                    rule.routes(source, now.filter(|_| (rule.passes)(*old, now)).as_slice(), server)
                }
            };
            let can_be_woken = |route| !self.may_collapse || server.get(target(route)).is_some();
            debt.routes = routes.iter().filter(|r| can_be_woken(r) && debt.routes.contains(r)).cloned().collect();
        }
        self.debts.retain(|debt| !debt.routes.is_empty());
        for permit in self.permits.iter_mut().filter(|_| self.exact) {
            permit.allowed.extend(permit.rule.routes(permit.cause.source, &permit.starts, server).iter().map(target));
        }
        // A removed reference leaves no trace for a list to find, and `catchUp: false` waives what a restart finds.
        for rule in self.rules.clone().into_iter().filter(|rule| rule.catches_up && !rule.follows_removed) {
            if let Some(Write { before, after: Some(after), .. }) = write.through(rule.query)
                && (rule.passes)(state(before), Some(after.state))
            {
                let routes = rule.routes(write.id, &[after.state], server);
                let basis = Basis::Happened(state(before));
                self.owe(Debt { rule, source: write.id, version: write.version, basis, routes }, server);
            }
        }
    }

    fn owe(&mut self, mut debt: Debt, server: &Server) {
        debt.routes.retain(|route| !self.may_collapse || server.get(target(route)).is_some());
        self.debts.extend((!debt.routes.is_empty()).then_some(debt));
    }

    /// Notes what the process now knows of an object, and gives what it knew.
    fn learn(&mut self, query: Query, id: Id, now: Option<Resource>) -> Option<Resource> {
        let at = self.known.iter().position(|known| known.0 == query && known.1.id == id);
        let last = at.map(|at| self.known.swap_remove(at).1);
        self.known.extend(now.map(|now| (query, now)));
        last
    }

    fn told(&mut self, query: Query, change: Write, server: &Server, fires: impl Fn(&PlainRule) -> bool) {
        for rule in self.rules.clone().into_iter().filter(|rule| rule.query == query && fires(rule)) {
            let Write { id: source, version, before, after } = change;
            let starts = rule.starts(state(before), state(after));
            let routes = rule.routes(source, &starts, server);
            let (cause, allowed) = (Reason { source, version, deleted: after.is_none() }, routes.iter().map(target));
            let (allowed, requested) = (allowed.collect(), Vec::new());
            self.permits.push(Permit { rule, cause, starts: starts.clone(), allowed, requested });
            self.owe(Debt { rule, source, version, basis: Basis::Told(starts), routes }, server);
        }
    }

    pub fn watched(&mut self, query: Query, write: Write, server: &Server) {
        self.learn(query, write.id, write.after);
        self.told(query, write, server, |rule| match (write.before, write.after) {
            (None, Some(entered)) if query.selected_only => rule.may_have_passed(entered.state),
            (before, after) => (rule.passes)(state(before), state(after)),
        });
    }

    pub fn listed(&mut self, query: Query, item: Resource, at_start_up: bool, server: &Server) {
        let mut last = self.learn(query, item.id, Some(item));
        if let Some(namesake) = last.take_if(|last| last.uid != item.uid) {
            self.vanished(query, namesake, server);
        }
        if last.is_none_or(|last| last.version != item.version) {
            let change = Write { id: item.id, version: item.version, before: last, after: Some(item) };
            let waived = |rule: &PlainRule| at_start_up && last.is_none() && !rule.catches_up;
            self.told(query, change, server, |rule| rule.may_have_passed(item.state) && !waived(rule));
        }
    }

    pub fn list_ended(&mut self, query: Query, namespace: Option<usize>, items: &[Resource], server: &Server) {
        let lacked =
            |id: Id| namespace.is_none_or(|only| only == id.namespace) && items.iter().all(|item| item.id != id);
        let gone: Vec<_> = self.known.extract_if(.., |known| known.0 == query && lacked(known.1.id)).collect();
        gone.into_iter().for_each(|(_, last)| self.vanished(query, last, server));
    }

    fn vanished(&mut self, query: Query, last: Resource, server: &Server) {
        self.told(query, Write { id: last.id, version: last.version, before: Some(last), after: None }, server, |_| {
            true
        });
    }

    pub fn crashed(&mut self) {
        self.known.clear();
        self.permits.clear();
        self.debts.retain(|debt| matches!(debt.basis, Basis::Happened(_)));
    }

    /// The engine gave a request. Under any faults it needs a cause that may pass, which names each target once.
    pub fn requested(&mut self, rule: &str, cause: Reason, target: Id) {
        let objection = match self.permits.iter_mut().find(|permit| permit.rule.name == rule && permit.cause == cause) {
            None => "that change does not pass, or is done with",
            Some(permit) if permit.requested.contains(&target) => "it has had that request",
            Some(permit) if self.exact && !permit.allowed.contains(&target) => "no route leads to it",
            Some(permit) => return permit.requested.push(target),
        };
        self.faults.push(Fault::Spare(format!("{rule} wakes {target:?} for {cause:?}, but {objection}")));
    }

    pub fn consumed(&mut self, rule: &str, woken: Id) {
        for debt in self.debts.iter_mut().filter(|debt| debt.rule.name == rule) {
            let before = debt.routes.len();
            debt.routes.retain(|route| target(route) != woken);
            self.paid += usize::from(debt.routes.len() < before);
        }
    }

    /// Everything has been delivered and consumed, so no debt may be left.
    pub fn expect_all_paid(&mut self) {
        for Debt { rule, version, routes, .. } in self.debts.drain(..).filter(|debt| !debt.routes.is_empty()) {
            self.faults.push(Fault::Missing(format!("{} did not follow {routes:?} for version {version}", rule.name)));
        }
    }

    /// Every watch is known to be current, so no earlier change may cause another request.
    pub fn close_all(&mut self) {
        self.permits.clear();
    }
}
