//! Runs a chain on a change.

use hashbrown::HashSet;
use smol_str::SmolStr;

use super::{
    ask::{Ask, Asker, Search},
    view::{Binding, StoreView},
};
use crate::{
    engine::store::Slot,
    language::{
        expr::{eval::Scope, node::Uses},
        step::{Action, NativeMapper, Step, step_numbered},
    },
    model::{change::Change, id::WatchId, kind::ObjectKey, value::Value},
};

/// What one step gave, from the old state and the new together.
#[derive(Clone, Debug, Default)]
pub(crate) struct StepTrace {
    pub reached: bool,
    pub results: Vec<ObjectKey>,
    /// What it looked for, and what went wrong.
    pub notes: Vec<String>,
}

impl StepTrace {
    pub fn tidy(&mut self) {
        sort_and_dedup(&mut self.results);
        sort_and_dedup(&mut self.notes);
    }
}

#[derive(Default)]
pub(crate) struct Mapping {
    /// In order, and each once.
    pub targets: Vec<ObjectKey>,
    pub failures: Vec<String>,
    /// A native step failed, or a kind is not listed yet, so targets may be missing until it is run again.
    pub incomplete: bool,
    /// A step could not tell which objects to go on to, and running it again would not help.
    pub is_unsure: bool,
    /// One for each step, if it was given with room for them.
    pub trace: Vec<StepTrace>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    key: ObjectKey,
    found: Found,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Found {
    /// It is the watched object, in the state that the chain started from.
    AtTheStart,
    In(WatchId, Slot),
    /// Only its identity is known.
    Nowhere,
}

/// An object that has changed since one step read it, or looked for it. Only what leads through it can be new.
#[derive(Clone, Copy)]
pub(crate) struct LateMatch<'a> {
    pub step: &'a Step,
    pub watch: WatchId,
    pub key: &'a ObjectKey,
    pub slot: Option<Slot>,
}

pub(crate) struct MapperEval<'r, 'a> {
    pub late: Option<LateMatch<'r>>,
    view: &'r mut StoreView<'a>,
    bindings: &'r [Binding],
    change: Change<&'r Value>,
    state: &'r Value,
    mapping: Mapping,
}

impl<'r, 'a> MapperEval<'r, 'a> {
    pub fn new(view: &'r mut StoreView<'a>, bindings: &'r [Binding], change: Change<&'r Value>, traced: bool) -> Self {
        let trace = if traced { vec![StepTrace::default(); bindings.len()] } else { Vec::new() };
        Self {
            late: None,
            view,
            bindings,
            change,
            state: change.object(),
            mapping: Mapping { trace, ..Mapping::default() },
        }
    }

    /// Maps from the new state and from the old, so that a target that has just lost its link is woken too.
    pub fn map(mut self, chain: &[Step], source: &ObjectKey) -> Mapping {
        let new = *self.change.object();
        let old = self.change.old().copied();
        for state in [new].into_iter().chain(old.filter(|old| *old != new)) {
            self.state = state;
            let found = self.chain(chain, vec![Item { key: source.clone(), found: Found::AtTheStart }]);
            self.mapping.targets.extend(found.into_iter().map(|item| item.key));
        }
        sort_and_dedup(&mut self.mapping.targets);
        self.mapping.trace.iter_mut().for_each(StepTrace::tidy);
        sort_and_dedup(&mut self.mapping.failures);
        self.mapping
    }

    fn chain(&mut self, chain: &[Step], mut items: Vec<Item>) -> Vec<Item> {
        // An explanation shows the whole way.
        let late = self.late.filter(|_| self.mapping.trace.is_empty());
        let leads_to_it = |steps: &[Step]| late.is_some_and(|late| step_numbered(steps, late.step.id).is_some());
        // A name that was asked for once stays asked for, so the steps before need not run again.
        let named = late.filter(|late| !late.step.action.searches());
        let first = named.and_then(|_| chain.chunks(1).position(leads_to_it));
        for step in &chain[first.unwrap_or(0)..] {
            if items.is_empty() {
                break;
            }
            let mut next = Vec::new();
            let read = self.view.dependencies.len();
            match (step.action.chains(), named.filter(|late| late.step.id == step.id)) {
                ([], Some(late)) => self.locate(step, late.key.clone(), &mut next),
                ([], None) => self.step_from_all(step, &items, &mut next),
                (chains, _) => {
                    let is_inside = leads_to_it(std::slice::from_ref(step));
                    for chain in chains.iter().filter(|chain| !is_inside || leads_to_it(chain)) {
                        next.extend(self.chain(chain, items.clone()));
                    }
                }
            }
            if step.action.chains().is_empty() {
                for dependency in &mut self.view.dependencies[read..] {
                    *dependency = dependency.of_step(step.id);
                }
            }
            sort_and_dedup(&mut next);
            if let Some(trace) = self.mapping.trace.get_mut(step.id.index()) {
                trace.reached = true;
                trace.results.extend(next.iter().map(|item| item.key.clone()));
            }
            items = next;
        }
        items
    }

    /// Many objects may lead to the same ones, which must not pile up.
    fn step_from_all(&mut self, step: &Step, items: &[Item], out: &mut Vec<Item>) {
        let mut searched = HashSet::new();
        let mut distinct = items.len();
        for item in items {
            for ask in self.step(step, item, out) {
                match ask {
                    Ask::Name(key) => self.locate(step, key, out),
                    Ask::Search(search) if items.len() > 1 && !searched.insert(search.clone()) => {}
                    Ask::Search(search) => self.search(step, &search, out),
                }
            }
            if items.len() > 1 && out.len() > 2 * distinct {
                sort_and_dedup(out);
                distinct = distinct.max(out.len());
            }
        }
    }

    /// Gives what the step asks for. An object that passes a `where` goes to `out`.
    fn step(&mut self, step: &Step, item: &Item, out: &mut Vec<Item>) -> Vec<Ask> {
        let subject = self.subject(item);
        let scope = Scope { change: self.change, state: self.state, subject: subject.as_ref(), clock: None };
        let mut asks = Vec::new();
        match &step.action {
            Action::Where(test) => {
                let decided = test.decide(scope);
                if let Some(failure) = decided.failure {
                    self.mapping.asker(step).fail(failure.to_string());
                }
                if decided.result.passes() {
                    out.push(item.clone());
                }
            }
            Action::Native(native) => self.native(step, native, item, &mut asks),
            action => {
                let compares_states = matches!(action, Action::Ref { link, .. } if link.from.uses.any_of(Uses::OLD_OBJECT | Uses::TWO_STATES));
                let state = if compares_states { *self.change.object() } else { self.state };
                let failures = self.mapping.failures.len();
                for change in self.readings(action) {
                    self.mapping.asker(step).ask(&item.key, Scope { change, state, ..scope }, &mut asks);
                }
                self.mapping.is_unsure |= self.mapping.failures.len() > failures;
            }
        }
        asks
    }

    fn native(&mut self, step: &Step, native: &NativeMapper, item: &Item, asks: &mut Vec<Ask>) {
        // A closure takes a whole object. Should this one turn up late, the firing is run again.
        if item.found == Found::Nowhere {
            return;
        }
        let body = self.body(item);
        match self.view.run_native(native, &self.bindings[step.id], &item.key, &body) {
            Ok(names) => asks.extend(names.into_iter().map(Ask::Name)),
            Err(failure) => {
                self.mapping.incomplete = true;
                self.mapping.asker(step).fail(failure);
            }
        }
    }

    /// The plain changes that a step's values are computed on. Names cannot be unknown, so a gap is read as an update
    /// from the last known state, and also as a create, since an element may have left and come back unseen.
    fn readings(&self, action: &Action) -> impl Iterator<Item = Change<&'r Value>> + use<'r> {
        let readings = match self.change {
            Change::Gap { last: Some(old), new }
                if action.expressions().iter().any(|expr| expr.uses.any_of(Uses::CHANGE)) =>
            {
                [Some(Change::Updated { old, new }), Some(Change::Created(new))]
            }
            Change::Gap { new, .. } => [Some(Change::Created(new)), None],
            Change::Vanished(last) => [Some(Change::Deleted(last)), None],
            plain => [Some(plain), None],
        };
        readings.into_iter().flatten()
    }

    fn search(&mut self, step: &Step, search: &Search, out: &mut Vec<Item>) {
        let binding = &self.bindings[step.id];
        let Some(read) = binding.read else { return };
        let watches = self.view.watches_to_search(read, None);
        let Some(watches) = self.usable(step, watches) else { return };
        self.mapping.incomplete |= !self.view.stores.knows_kinds(read);
        let late = self.late.filter(|late| late.step.id == step.id);
        for watch in watches.into_iter().filter(|watch| late.is_none_or(|late| late.watch == *watch)) {
            self.mapping.incomplete |= !self.view.stores.is_listed(watch, search.scope().1);
            for slot in self.view.search(watch, &binding.indexes, search.scope(), late.and_then(|late| late.slot)) {
                let key = self.view.key(watch, slot);
                let store = self.view.stores.store(watch);
                if self.mapping.asker(step).accepts(search, &key, (store, slot), &binding.indexes) {
                    out.push(Item { key, found: Found::In(watch, slot) });
                }
            }
        }
    }

    fn locate(&mut self, step: &Step, mut key: ObjectKey, out: &mut Vec<Item>) {
        self.view.drop_needless_namespace(&mut key);
        let Some(read) = self.bindings[step.id].read else {
            if step.action.gives().is_some_and(|written| written.kind != key.kind) {
                self.view.stores.ask_about(&key.kind);
            }
            return out.push(Item { key, found: Found::Nowhere });
        };
        let watch = self.view.stores.watch(read, &key.kind, None);
        let Some(watch) = self.usable(step, watch) else { return };
        let slot = self.view.find(watch, &key.namespace, &key.name);
        if self.view.stores.is_in_another_shard(&key.namespace) {
            self.mapping.asker(step).fail(format!("{}: {key} is in another shard, and cannot be read", step.place));
        }
        if slot.is_none() && !self.view.stores.is_listed(watch, Some(&key.namespace)) {
            return self.mapping.incomplete = true;
        }
        let former = self.view.find_former(watch, &key.namespace, &key.name);
        out.extend(former.map(|slot| Item { key: key.clone(), found: Found::In(watch, slot) }));
        if slot.is_none() {
            self.mapping.asker(step).note(|| format!("{key} is not there, and goes on as a bare name"));
        }
        out.push(Item { key, found: slot.map_or(Found::Nowhere, |slot| Found::In(watch, slot)) });
    }

    /// A watch that a limit forbids may be possible later.
    fn usable<T>(&mut self, step: &Step, watch: Result<T, String>) -> Option<T> {
        self.mapping.incomplete |= watch.is_err();
        watch.map_err(|cause| self.mapping.asker(step).fail(format!("{}: {cause}", step.place))).ok()
    }

    /// What `object` stands for, unless that is the watched object.
    fn subject(&self, item: &Item) -> Option<Value> {
        (item.found != Found::AtTheStart).then(|| self.body(item))
    }

    fn body(&self, item: &Item) -> Value {
        match item.found {
            Found::AtTheStart => self.state.clone(),
            Found::In(watch, slot) => self.view.stores.store(watch).get(slot).body,
            Found::Nowhere => {
                let ObjectKey { kind, namespace, name } = &item.key;
                let given = |(key, text): (&'static str, &str)| {
                    (!text.is_empty()).then(|| (SmolStr::new_static(key), Value::text(text)))
                };
                let api_version = self.view.stores.facts(kind).map_or("", |facts| &facts.api_version);
                let metadata =
                    Value::map([("name", name.as_str()), ("namespace", namespace)].into_iter().filter_map(given));
                let type_meta = [("apiVersion", api_version), ("kind", kind.kind())].into_iter().filter_map(given);
                Value::map(type_meta.chain([("metadata".into(), metadata)]))
            }
        }
    }
}

impl Mapping {
    fn asker<'a>(&'a mut self, step: &'a Step) -> Asker<'a> {
        Asker {
            step,
            notes: self.trace.get_mut(step.id.index()).map(|trace| &mut trace.notes),
            failures: &mut self.failures,
        }
    }
}

fn sort_and_dedup<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
}
