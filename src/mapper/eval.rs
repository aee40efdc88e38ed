//! Runs a chain on a change.

use smol_str::SmolStr;

use super::{
    selection::{labels_of, selects},
    step::{Action, Link, NativeMapper, Step, Term},
    view::{Binding, NativeReader, StoreView, WatchId},
};
use crate::{
    expr::{
        eval::Scope,
        node::{Node, Uses},
    },
    model::{change::Change, group_kind::GroupKind, kind::ObjectKey, sequence::Sequence},
    store::{Slot, index::Key},
    value::{Value, projection::FieldPath, reference::Reference},
};

/// What one step gave, from the old state and the new together.
#[derive(Clone, Debug, Default)]
pub(crate) struct StepTrace {
    pub reached: bool,
    pub results: Vec<ObjectKey>,
    /// What it looked for, and what went wrong.
    pub notes: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Mapping {
    /// In order, and each once.
    pub targets: Vec<ObjectKey>,
    pub failures: Vec<String>,
    /// A native step failed, so targets may be missing until it is run again.
    pub incomplete: bool,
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

pub(crate) struct MapperEval<'r, 'a> {
    view: &'r mut StoreView<'a>,
    bindings: &'r [Binding],
    change: Change<&'r Value>,
    state: &'r Value,
    mapping: Mapping,
}

impl<'r, 'a> MapperEval<'r, 'a> {
    pub fn new(view: &'r mut StoreView<'a>, bindings: &'r [Binding], change: Change<&'r Value>, traced: bool) -> Self {
        let trace = if traced { vec![StepTrace::default(); bindings.len()] } else { Vec::new() };
        Self { view, bindings, change, state: change.object(), mapping: Mapping { trace, ..Mapping::default() } }
    }

    /// Maps from the new state and from the old, so that a target that has just lost its link is woken too.
    pub fn map(mut self, chain: &[Step], source: &ObjectKey) -> Mapping {
        let (new, old) = (*self.change.object(), self.change.old().copied());
        for state in [new].into_iter().chain(old.filter(|old| *old != new)) {
            self.state = state;
            let found = self.chain(chain, vec![Item { key: source.clone(), found: Found::AtTheStart }]);
            self.mapping.targets.extend(found.into_iter().map(|item| item.key));
        }
        sort_and_dedup(&mut self.mapping.targets);
        for step in &mut self.mapping.trace {
            sort_and_dedup(&mut step.results);
            sort_and_dedup(&mut step.notes);
        }
        sort_and_dedup(&mut self.mapping.failures);
        self.mapping
    }

    fn chain(&mut self, chain: &[Step], mut items: Vec<Item>) -> Vec<Item> {
        for step in chain {
            if items.is_empty() {
                break;
            }
            let mut next = Vec::new();
            match step.action.chains() {
                [] => items.iter().for_each(|item| self.step(step, item, &mut next)),
                chains => chains.iter().for_each(|chain| next.extend(self.chain(chain, items.clone()))),
            }
            sort_and_dedup(&mut next);
            if let Some(trace) = self.mapping.trace.get_mut(step.id) {
                trace.reached = true;
                trace.results.extend(next.iter().map(|item| item.key.clone()));
            }
            items = next;
        }
        items
    }

    fn step(&mut self, step: &Step, item: &Item, out: &mut Vec<Item>) {
        match &step.action {
            Action::Ref { kind, link } => self.follow(step, &kind.named.kind, link, item, out),
            Action::ReferencedBy { kind, link, all_namespaces } => {
                let kind = &kind.named.kind;
                self.note(step, || format!("looked for a reference to {}", item.key));
                for key in [Key::of(&Value::Text(item.key.name.clone())), Key::EVERY] {
                    let mut found = self.search(step, kind, &[key], item, *all_namespaces);
                    found.retain(|referrer| self.refers(step, link, referrer, &item.key));
                    out.append(&mut found);
                }
            }
            Action::Owner { kind, controller_only } => {
                let body = self.body(item);
                let (owners, _) = Reference::all(body.at(["metadata", "ownerReferences"]));
                if owners.is_empty() {
                    self.note(step, || format!("{} has no owner", item.key));
                }
                for owner in owners {
                    if owner.may_be(&kind.named.kind) && (owner.is_controller() || !controller_only) {
                        self.locate(step, &kind.named.kind, &item.key.namespace, owner.name, out);
                    } else {
                        let role =
                            if owner.is_controller() { "is controlled by" } else { "is owned, and not controlled, by" };
                        self.note(step, || format!("{} {role} {owner}", item.key));
                    }
                }
            }
            Action::Lookup { kind, terms, all_namespaces } => {
                for keys in self.lookup_keys(step, terms, item) {
                    out.append(&mut self.search(step, &kind.named.kind, &keys, item, *all_namespaces));
                }
            }
            Action::SelectedBy { kind, selector, all_namespaces } => {
                let labels = labels_of(&self.body(item));
                let mut found = self.search(step, &kind.named.kind, &[Key::EVERY], item, *all_namespaces);
                found.retain(|selecting| self.is_selecting(step, selecting, &selector.path, &labels));
                out.append(&mut found);
            }
            Action::Where(test) => {
                let subject = self.subject(item);
                let decided = test.decide(Scope {
                    change: self.change,
                    state: self.state,
                    subject: subject.as_ref(),
                    clock: None,
                });
                decided.failure.inspect(|failure| self.fail(step, failure.to_string()));
                out.extend(decided.result.passes().then(|| item.clone()));
            }
            Action::Native(native) => self.native(step, native, item, out),
            Action::Children { .. } | Action::Selects { .. } | Action::Enter(_) => {
                self.fail(step, format!("{}: the engine does not run this step yet", step.place));
            }
            Action::Union(_) | Action::Use { .. } => {}
        }
    }

    fn follow(&mut self, step: &Step, kind: &GroupKind, link: &Link, item: &Item, out: &mut Vec<Item>) {
        let subject = self.subject(item);
        let compares_states = link.from.uses.any_of(Uses::OLD_OBJECT | Uses::TWO_STATES);
        let state = if compares_states { *self.change.object() } else { self.state };
        for change in self.readings(&step.action) {
            let scope = Scope { change, state, subject: subject.as_ref(), clock: None };
            let Some((from, namespace)) = self.link(step, link, scope) else { continue };
            for reference in self.references(step, &from) {
                if reference.may_be(kind) {
                    let namespace = first_given([namespace.as_str(), reference.namespace, &item.key.namespace]);
                    self.locate(step, kind, namespace, reference.name, out);
                } else {
                    self.note(step, || format!("{} refers to another kind or group", item.key));
                }
            }
        }
    }

    /// Whether `referrer` names `key`. If that cannot be told, it does.
    fn refers(&mut self, step: &Step, link: &Link, referrer: &Item, key: &ObjectKey) -> bool {
        let body = self.body(referrer);
        let Some((from, namespace)) = self.link(step, link, Scope::of_object(&body)) else { return true };
        self.references(step, &from).iter().any(|reference| {
            let namespace = first_given([namespace.as_str(), reference.namespace, &referrer.key.namespace]);
            let same_namespace = key.namespace.is_empty() || namespace.is_empty() || namespace == key.namespace;
            reference.name == key.name && same_namespace && reference.may_be(&key.kind)
        })
    }

    fn link(&mut self, step: &Step, link: &Link, scope: Scope<'_>) -> Option<(Value, Value)> {
        let from = self.value(step, &link.from, scope)?;
        let namespace =
            link.namespace.as_ref().map_or(Some(Value::Absent), |namespace| self.value(step, namespace, scope))?;
        if !namespace.is_absent() && !matches!(namespace, Value::Text(_)) {
            self.fail(
                step,
                format!("{}: a namespace must be a string, and this is {}", step.place, namespace.type_name()),
            );
        }
        Some((from, namespace))
    }

    fn references<'v>(&mut self, step: &Step, from: &'v Value) -> Vec<Reference<'v>> {
        let (references, unusable) = Reference::all(from);
        if let Some(unusable) = unusable {
            self.fail(
                step,
                format!("{}: `from` gives {unusable}, which is neither a name nor a reference", step.place),
            );
        }
        references
    }

    /// The keys to search by, for each reading of the change in which every term has a value.
    fn lookup_keys(&mut self, step: &Step, terms: &[Term], item: &Item) -> Vec<Vec<Key>> {
        if terms.is_empty() {
            return vec![vec![Key::EVERY]];
        }
        let (subject, state) = (self.subject(item), self.state);
        let readings = self.readings(&step.action);
        let mut key = |term: &Term, change| {
            let value =
                self.value(step, &term.value, Scope { change, state, subject: subject.as_ref(), clock: None })?;
            if term.is_label && !value.is_absent() && !matches!(value, Value::Text(_)) {
                self.fail(
                    step,
                    format!("{}: a label is a string, and this is {}", term.value.site.place(), value.type_name()),
                );
            }
            self.note(step, || match &value {
                Value::Absent | Value::Null => format!("{} is absent on {}, and matches nothing", term.value, item.key),
                _ if item.key.kind.is_secret() || term.value.uses.any_of(Uses::SOURCE) => {
                    format!("looked for {}", term.field.path)
                }
                _ => format!("looked for {} == {}", term.field.path, value.to_json()),
            });
            (!value.is_absent()).then(|| Key::of(&value))
        };
        readings.filter_map(|change| terms.iter().map(|term| key(term, change)).collect()).collect()
    }

    fn is_selecting(
        &mut self,
        step: &Step,
        item: &Item,
        path: &FieldPath,
        labels: &std::collections::BTreeMap<String, String>,
    ) -> bool {
        path.values(&self.body(item)).into_iter().any(|selector| {
            selects(selector, labels).unwrap_or_else(|| {
                self.fail(step, format!("{}: {path} of {} is not a label selector", step.place, item.key));
                true
            })
        })
    }

    fn native(&mut self, step: &Step, native: &NativeMapper, item: &Item, out: &mut Vec<Item>) {
        // A closure takes a whole object. Should this one turn up late, the firing is run again.
        if item.found == Found::Nowhere {
            return;
        }
        let body = self.body(item);
        // A closure may count or compare what it lists, so it must see all of it.
        let (focus, since) = (self.view.focus.take(), std::mem::replace(&mut self.view.since, Sequence::ALWAYS));
        let result = (native.map)(&body, &mut NativeReader { view: self.view, binding: &self.bindings[step.id] });
        (self.view.focus, self.view.since) = (focus, since);
        match result {
            Ok(names) => names.iter().for_each(|(namespace, name)| {
                self.locate(
                    step,
                    &native.gives.kind,
                    first_given([namespace.as_str(), &item.key.namespace]),
                    name,
                    out,
                );
            }),
            Err(cause) => {
                self.mapping.incomplete = true;
                self.fail(step, format!("the mapper `{}` failed on {}: {cause}", native.name, item.key));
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

    fn value(&mut self, step: &Step, expr: &Node, scope: Scope<'_>) -> Option<Value> {
        let evaluated = expr.evaluate(scope);
        evaluated.failure.inspect(|failure| self.fail(step, failure.to_string()));
        evaluated.result.ok()
    }

    fn search(&mut self, step: &Step, kind: &GroupKind, keys: &[Key], from: &Item, all_namespaces: bool) -> Vec<Item> {
        let Binding { read, indexes, .. } = &self.bindings[step.id];
        let Some(watch) = &read.and_then(|read| self.view.stores.watch(read)) else { return Vec::new() };
        let keys: Vec<_> = indexes.iter().copied().zip(keys.iter().copied()).collect();
        let slots = self.view.search(kind, *watch, &keys, from.key.namespace().filter(|_| !all_namespaces));
        let item = |slot| {
            let (namespace, name) = self.view.stores.store(*watch).name(slot);
            Item { key: ObjectKey::new(kind, namespace, name), found: Found::In(*watch, slot) }
        };
        slots.into_iter().map(item).collect()
    }

    fn locate(&mut self, step: &Step, kind: &GroupKind, namespace: &str, name: &str, out: &mut Vec<Item>) {
        let key = ObjectKey::new(kind, self.view.namespace_for(kind, namespace), name);
        let Some(watch) = self.bindings[step.id].read.and_then(|read| self.view.stores.watch(read)) else {
            return out.push(Item { key, found: Found::Nowhere });
        };
        let former = self.view.find_former(watch, &key.namespace, name);
        out.extend(former.map(|slot| Item { key: key.clone(), found: Found::In(watch, slot) }));
        let found =
            self.view.find(kind, watch, &key.namespace, name).map_or(Found::Nowhere, |slot| Found::In(watch, slot));
        if found == Found::Nowhere {
            self.note(step, || format!("{key} is not there, and goes on as a bare name"));
        }
        out.push(Item { key, found });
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

    fn note(&mut self, step: &Step, note: impl FnOnce() -> String) {
        if let Some(trace) = self.mapping.trace.get_mut(step.id) {
            trace.notes.push(note());
        }
    }

    fn fail(&mut self, step: &Step, failure: String) {
        self.note(step, || format!("failed: {failure}"));
        self.mapping.failures.push(failure);
    }
}

fn first_given<const N: usize>(candidates: [&str; N]) -> &str {
    candidates.into_iter().find(|text| !text.is_empty()).unwrap_or_default()
}

fn sort_and_dedup<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
}
