//! Evaluates one node: the steps that stay on its object, up to those that move on or to the need's test.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    clause::Clause,
    details::Details,
    node::{Evidence, Flag, Name, Node, Query},
};
use crate::{
    engine::{
        context::Context,
        mapper::{
            ask::{Ask, Asker},
            view::{Dependency, StoreView, Stores},
        },
        status::{NeedStatus, Reached, Unreadable},
        store::{
            Slot,
            index::{IndexSpec, Key},
        },
        watches::stream::Availability,
    },
    language::{
        expr::{clock::Clock, eval::Scope, node::Node as Expression},
        rules::{Quantifier, Wait},
        step::{Action, ClusterDefinition, Step, step_numbered},
    },
    model::{
        change::Verdict,
        cluster::{Remote, RemoteCluster},
        id::{StepId, WatchId},
        kind::ObjectKey,
        value::Value,
    },
};

/// When a Rust mapper that failed is run again, or a watch that a limit forbade is asked for again.
const RETRY: SignedDuration = SignedDuration::from_secs(5);

#[cfg(test)]
thread_local! {
    pub(super) static EVALUATIONS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// What a node is made of.
#[derive(Default)]
pub(super) struct Evaluation {
    /// Its own share in each need. A waiter without work has none, and any other node one.
    pub evidence_by_need: Vec<Evidence>,
    /// Of a waiter: its `while`, and the needs whose `says` is true.
    pub has_work: Option<Verdict>,
    pub says: Vec<usize>,
    pub children: Vec<Node>,
    pub dependencies: Vec<Dependency>,
    /// When it may come out differently with no event.
    pub due: Option<Timestamp>,
    pub failures: Vec<String>,
}

/// The object that the steps are at.
#[derive(Clone, Copy)]
struct At<'a> {
    key: &'a ObjectKey,
    body: &'a Value,
    waiter: &'a Value,
    cluster: Option<&'a Remote>,
}

pub(super) struct Evaluator<'e, 'c, 'd> {
    context: &'e mut Context<'c, Wait>,
    details: Option<&'e mut Details<'d>>,
    now: Timestamp,
    result: Evaluation,
    need: usize,
    evidence: Evidence,
    /// The steps that have run on this object. The chains of a `union` may meet again.
    done: Vec<(Option<StepId>, Option<Remote>)>,
}

impl<'e, 'c, 'd> Evaluator<'e, 'c, 'd> {
    pub fn new(context: &'e mut Context<'c, Wait>, now: Timestamp, details: Option<&'e mut Details<'d>>) -> Self {
        #[cfg(test)]
        EVALUATIONS.set(EVALUATIONS.get() + 1);
        Self {
            context,
            details,
            now,
            result: Evaluation::default(),
            need: Default::default(),
            evidence: Evidence::default(),
            done: Vec::default(),
        }
    }

    pub fn evaluate(mut self, node: &Node) -> Evaluation {
        self.need = node.step().map_or(0, |step| self.context.planned.bindings[step].need);
        match node {
            Node::Waiter(name) => self.waiter(name),
            Node::Object { step, name, waiter, doubtful } => self.object(*step, name, waiter, *doubtful),
            Node::Search(query) => self.search(query),
        }
        self.result.evidence_by_need.extend(node.step().map(|_| self.evidence));
        self.result
    }

    /// The node by which `query` finds one object that has just changed, if it does, and what failed.
    pub fn member(mut self, query: &Query, watch: WatchId, slot: Slot) -> Evaluation {
        self.members(query, watch, Some(slot));
        self.result
    }

    fn waiter(&mut self, name: &Name) {
        let wait = self.context.declared;
        let watch = &self.context.watches[name.watch];
        let Some(slot) = watch.store.find(&name.namespace, &name.name) else { return };
        let key = ObjectKey::new(&watch.spec.kind.kind, name.namespace.clone(), name.name.clone());
        let body = watch.store.get(slot).body;
        let at = At { key: &key, body: &body, waiter: &body, cluster: None };
        let (has_work, _) = self.decide(&wait.r#while, at);
        self.result.has_work = Some(has_work);
        for (number, need) in wait.needs.iter().enumerate().filter(|_| has_work.passes()) {
            self.need = number;
            self.evidence = Evidence::default();
            self.done = Vec::new();
            self.evidence.mix(has_work);
            self.evidence.mix_for(Clause::FieldsOfWaiter, wait.needs[number].tested_of_waiter.trim(&body));
            if has_work == Verdict::Unknown {
                self.evidence.mix_for(Clause::FieldsOfFailure, wait.r#while.reads().of_one_object().trim(&body));
            }
            let says = need.says.as_ref().map_or(Verdict::No, |says| self.decide(says, at).0);
            if says.passes() {
                self.result.says.push(number);
            }
            self.describe(|status| status.says = says == Verdict::Yes);
            self.run(need.chain.first().map(|step| step.id), at);
            self.result.evidence_by_need.push(self.evidence);
        }
    }

    fn object(&mut self, step: StepId, name: &Name, waiter: &Value, doubtful: bool) {
        let spec = self.context.watches[name.watch].spec.clone();
        let mut key = ObjectKey::new(&spec.kind.kind, name.namespace.clone(), name.name.clone());
        self.evidence.mix_for(Clause::AskedName, (step, &key, &spec.cluster));
        let slot = self.with_view(|view| {
            key.namespace = view.namespace_in(name.watch, &key.namespace).into();
            view.find(name.watch, &key.namespace, &key.name)
        });
        if !self.can_read(step, name.watch, (&key.namespace, &key.name)) {
            return;
        }
        let Some(slot) = slot else {
            self.note(step, || format!("{key} is absent"));
            if self.quantifier() == Quantifier::All {
                self.evidence.raise(Flag::Decides);
            }
            return self
                .describe(|status| status.reached.push(Reached { key, cluster: spec.cluster.clone(), tested: None }));
        };
        let body = self.context.watches[name.watch].store.get(slot).body;
        self.evidence.mix_for(Clause::Given, "is there");
        if doubtful {
            self.evidence.raise(Flag::Failed);
            self.evidence.mix_for(Clause::FieldsOfFailure, &body);
        }
        let at = At { key: &key, body: &body, waiter, cluster: spec.cluster.as_ref() };
        self.pass(step, at);
    }

    fn search(&mut self, query: &Query) {
        self.evidence.mix_for(Clause::AskedKeys, (query.step, &query.search, &query.cluster));
        let Some(read) = self.context.planned.bindings[query.step].read else { return };
        let found = self.with_view(|view| view.watches_to_search(read, query.cluster.as_ref()));
        let Some(watches) = self.retried(query.step, found) else { return };
        let namespace = query.search.scope().1.unwrap_or_default();
        if !self.context.stores().knows_kinds(read) {
            self.evidence.raise(Flag::Pending);
        }
        if self.context.stores().is_pattern(read) {
            let pattern = self.context.own.plan.watches[read].kind.kind.clone();
            self.check_input(query.step, ObjectKey::new(&pattern, namespace, ""), None);
        }
        for watch in watches {
            self.result.dependencies.push(Dependency::on_watch(watch));
            if self.can_read(query.step, watch, (namespace, "")) {
                self.members(query, watch, None);
            }
        }
    }

    fn members(&mut self, query: &Query, watch: WatchId, only: Option<Slot>) {
        let Some(step) = self.step(query.step) else { return };
        let indexes = &self.context.planned.bindings[step.id].indexes;
        let search = &query.search;
        for slot in self.candidates(query, watch, only) {
            let running = &self.context.watches[watch];
            let name = Name::new(watch, running.store.name(slot));
            let key = ObjectKey::new(&running.spec.kind.kind, name.namespace.clone(), name.name.clone());
            let notes = self.details.as_mut().map(|it| &mut it.steps[step.id].notes);
            let mut failures = Vec::new();
            let accepts =
                Asker { step, notes, failures: &mut failures }.accepts(search, &key, (&running.store, slot), indexes);
            let doubtful = !failures.is_empty();
            if accepts || doubtful {
                self.result.children.push(query.member(name, doubtful));
            }
            for failure in failures {
                self.report(failure);
            }
        }
    }

    /// What the indexes give for a search.
    fn candidates(&mut self, query: &Query, watch: WatchId, only: Option<Slot>) -> Vec<Slot> {
        let binding = &self.context.planned.bindings[query.step];
        let join = binding.join.as_ref().filter(|_| self.details.as_ref().is_none_or(|it| !it.is_exhaustive));
        let Some((join, keys)) = join.and_then(|join| Some((join, Key::of_waiter(join, &query.waiter)?))) else {
            return self.with_view(|view| view.search(watch, &binding.indexes, query.search.scope(), only));
        };
        // A search hears of changes through its rarest term, or the first of those. So this one goes first.
        let (terms, namespace) = query.search.scope();
        let indexes = [&[IndexSpec::Join(join.clone()).id()], &binding.indexes[..]].concat();
        let terms = [&[keys], terms].concat();
        self.with_view(|view| view.search(watch, &indexes, (&terms, namespace), only))
    }

    /// Goes on after a step that has given the object.
    fn pass(&mut self, step: StepId, at: At<'_>) {
        if let Some(details) = &mut self.details {
            details.steps[step].results.push(at.key.clone());
        }
        self.run(self.context.planned.bindings[step].next, at);
    }

    /// Runs a step, or the test if there is none left.
    fn run(&mut self, step: Option<StepId>, at: At<'_>) {
        let visit = (step, at.cluster.cloned());
        if self.done.contains(&visit) {
            return;
        }
        self.done.push(visit);
        let Some(step) = step.and_then(|id| self.step(id)) else { return self.test(at) };
        if let Some(details) = &mut self.details {
            details.steps[step.id].reached = true;
        }
        match &step.action {
            Action::Where(test) => {
                let (verdict, passed) = self.decide(test, at);
                self.evidence.mix_for(Clause::Given, (step.id, verdict));
                self.evidence.mix_for(Clause::PassedInstants, passed);
                if verdict == Verdict::Unknown {
                    self.failed_on(step.action.expressions(), at);
                }
                if verdict.passes() {
                    self.pass(step.id, at);
                }
            }
            Action::Union(_) | Action::Use { .. } => {
                let next = self.context.planned.bindings[step.id].next;
                for chain in step.action.chains() {
                    self.run(chain.first().map(|first| first.id).or(next), at);
                }
            }
            Action::Enter(definition) => self.enter(step, definition, at),
            _ => self.move_on(step, at),
        }
    }

    fn enter(&mut self, step: &Step, definition: &ClusterDefinition, at: At<'_>) {
        let (connects, _) = self.decide(&definition.when, at);
        let secret =
            connects.passes().then(|| self.ask(step, |asker| asker.value(&definition.secret, scope(at, None))));
        self.evidence.mix((step.id, connects, &secret));
        let Some(Some(Value::Text(secret))) = secret else {
            self.evidence.raise(Flag::Unreadable);
            self.note(step.id, || format!("the cluster of {} is not connected", at.key));
            return self.describe(|status| status.unreadable.push(Unreadable::Cluster(at.key.clone())));
        };
        let ObjectKey { namespace, name, .. } = at.key.clone();
        let cluster = RemoteCluster { namespace, name, secret, key: definition.key.clone() };
        let cluster = Arc::new((self.context.watches.feed.identify_cluster)(cluster));
        if let Some(details) = &mut self.details {
            details.steps[step.id].results.push(at.key.clone());
        }
        // Its namespace means nothing over there.
        let key = ObjectKey::new(&at.key.kind, "", at.key.name.clone());
        self.run(self.context.planned.bindings[step.id].next, At { key: &key, cluster: Some(&cluster), ..at });
    }

    fn move_on(&mut self, step: &Step, at: At<'_>) {
        let binding = &self.context.planned.bindings[step.id];
        let mut asks = Vec::new();
        if let Action::Native(native) = &step.action {
            let names = self.with_view(|view| view.run_native(native, binding, at.key, at.body));
            asks.extend(self.retried(step.id, names).into_iter().flatten().map(Ask::Name));
        } else {
            let failures = self.result.failures.len();
            self.ask(step, |asker| asker.ask(at.key, scope(at, None), &mut asks));
            if self.result.failures.len() > failures {
                self.evidence.raise(Flag::Failed);
                self.evidence.mix_for(Clause::FieldsOfFailure, (at.body, at.waiter));
            }
        }
        let (Some(read), waiter) = (binding.read, binding.of_waiter.trim(at.waiter)) else { return };
        for ask in asks {
            let step = step.id;
            let waiter = waiter.clone();
            let child = match ask {
                Ask::Search(search) => {
                    Node::Search(Arc::new(Query { step, search, cluster: at.cluster.cloned(), waiter }))
                }
                Ask::Name(ObjectKey { kind, namespace, name }) => {
                    let watch = self.context.stores().watch(read, &kind, at.cluster);
                    let Some(watch) = self.retried(step, watch) else { continue };
                    Node::Object { step, name: Name { watch, namespace, name }, waiter, doubtful: false }
                }
            };
            self.result.children.push(child);
        }
    }

    fn test(&mut self, at: At<'_>) {
        let wait = self.context.declared;
        let test = &wait.needs[self.need].test.expr;
        let quantifier = self.quantifier();
        let verdict = if quantifier == Quantifier::Reads {
            let clock = Clock::at(self.now);
            let evaluated = test.evaluate(scope(at, Some(&clock)));
            if let Some(failure) = evaluated.failure {
                self.report(failure.to_string());
            }
            self.wake_at(clock.next());
            self.evidence.mix_for(Clause::TestValue, evaluated.result.as_ref().ok());
            self.evidence.mix_for(Clause::PassedInstants, clock.passed());
            if evaluated.result.is_ok() { Verdict::Yes } else { Verdict::Unknown }
        } else {
            let (verdict, passed) = self.decide(test, at);
            self.evidence.mix_for(Clause::TestValue, verdict);
            self.evidence.mix_for(Clause::PassedInstants, passed);
            verdict
        };
        match (verdict, quantifier) {
            (Verdict::Unknown, _) => {
                self.evidence.raise(Flag::Failed);
                self.evidence.mix_for(Clause::FieldsOfFailure, wait.needs[self.need].tested.trim(at.body));
            }
            (Verdict::Yes, Quantifier::Any | Quantifier::None) | (Verdict::No, Quantifier::All) => {
                self.evidence.raise(Flag::Decides)
            }
            _ => {}
        }
        self.describe(|status| {
            let tested = Some((at.body.clone(), verdict));
            status.reached.push(Reached { key: at.key.clone(), cluster: at.cluster.cloned(), tested });
        });
    }

    /// The verdict, and a digest of the instants that it has seen pass.
    fn decide(&mut self, expression: &Expression, at: At<'_>) -> (Verdict, u64) {
        let clock = Clock::at(self.now);
        let decided = expression.decide(scope(at, Some(&clock)));
        if let Some(failure) = decided.failure {
            self.report(failure.to_string());
        }
        self.wake_at(clock.next());
        (decided.result, clock.passed())
    }

    /// Only a change of what they read can tell that they may have come out differently.
    fn failed_on<'x>(&mut self, expressions: impl IntoIterator<Item = &'x Arc<Expression>>, at: At<'_>) {
        self.evidence.raise(Flag::Failed);
        for expression in expressions {
            self.evidence.mix_for(Clause::FieldsOfFailure, expression.reads().object.trim(at.body))
        }
    }

    fn can_read(&mut self, step: StepId, watch: WatchId, (namespace, name): (&str, &str)) -> bool {
        let running = &self.context.watches[watch];
        let spec = running.spec.clone();
        let asked = ObjectKey::new(&spec.kind.kind, namespace, name);
        let is_namespaced = self.context.watches.is_namespaced(watch).unwrap_or(true);
        let availability = running.availability(if is_namespaced { namespace } else { "" });
        let is_any_listed = || running.streams.iter().any(|stream| stream.availability == Availability::Listed);
        let is_narrowed = spec.shard.is_some() || !spec.namespaces.is_empty();
        let is_in_part = if namespace.is_empty() { is_narrowed } else { !spec.covers(namespace) };
        if is_namespaced && is_in_part {
            // What is in view may still decide it.
            let may_search = name.is_empty() && is_any_listed();
            self.cannot_read(step, Flag::Unreadable, asked, None);
            return may_search;
        }
        if availability == Availability::Listed {
            return self.check_input(step, asked, spec.cluster.as_ref());
        }
        let flag = if availability == Availability::Pending { Flag::Pending } else { Flag::Unreadable };
        self.cannot_read(step, flag, asked, spec.cluster.as_ref());
        false
    }

    fn check_input(&mut self, step: StepId, asked: ObjectKey, cluster: Option<&Remote>) -> bool {
        let can_read = self.details.as_ref().is_none_or(|details| (details.can_read)(&asked, cluster));
        if !can_read {
            self.cannot_read(step, Flag::Unreadable, asked, cluster);
        }
        can_read
    }

    fn cannot_read(&mut self, step: StepId, flag: Flag, asked: ObjectKey, cluster: Option<&Remote>) {
        self.evidence.raise(flag);
        self.note(step, || format!("{} cannot be read", asked.kind));
        self.describe(|status| status.unreadable.push(Unreadable::Kind(asked, cluster.cloned())));
    }

    /// For what may succeed later with no event.
    fn retried<T>(&mut self, step: StepId, outcome: Result<T, String>) -> Option<T> {
        let failed = |failure: String| {
            self.evidence.raise(Flag::Failed);
            self.wake_at(self.now.checked_add(RETRY).ok());
            self.note(step, || format!("failed: {failure}"));
            self.report(failure);
        };
        outcome.map_err(failed).ok()
    }

    fn ask<T>(&mut self, step: &Step, ask: impl FnOnce(&mut Asker<'_>) -> T) -> T {
        let notes = self.details.as_mut().map(|it| &mut it.steps[step.id].notes);
        let mut failures = Vec::new();
        let result = ask(&mut Asker { step, notes, failures: &mut failures });
        for failure in failures {
            self.report(failure);
        }
        result
    }

    fn with_view<T>(&mut self, read: impl FnOnce(&mut StoreView<'_>) -> T) -> T {
        let mut stores = self.context.stores();
        let mut view = StoreView::new(&mut stores);
        let result = read(&mut view);
        self.result.dependencies.append(&mut view.dependencies);
        result
    }

    fn step(&self, id: StepId) -> Option<&'c Step> {
        let planned = self.context.planned;
        step_numbered(&self.context.declared.needs[planned.bindings[id].need].chain, id)
    }

    fn quantifier(&self) -> Quantifier {
        self.context.declared.needs[self.need].test.quantifier
    }

    fn wake_at(&mut self, due: Option<Timestamp>) {
        self.result.due = self.result.due.into_iter().chain(due).min();
    }

    fn report(&mut self, failure: String) {
        self.describe(|status| status.failures.push(failure.clone()));
        self.result.failures.push(failure);
    }

    fn describe(&mut self, describe: impl FnOnce(&mut NeedStatus)) {
        if let Some(details) = &mut self.details {
            describe(&mut details.needs[self.need]);
        }
    }

    fn note(&mut self, step: StepId, note: impl FnOnce() -> String) {
        if let Some(details) = &mut self.details {
            details.steps[step].notes.push(note());
        }
    }
}

fn scope<'a>(at: At<'a>, clock: Option<&'a Clock>) -> Scope<'a> {
    Scope { subject: Some(at.body), clock, ..Scope::of_object(at.waiter) }
}
