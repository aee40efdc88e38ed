//! What one step asks for, given the object that comes in. Rules and waits both run their steps through this.

use kube::core::SelectorExt;
use smol_str::SmolStr;

use crate::{
    engine::store::{
        Slot, Store,
        index::{IndexId, Key},
        selector,
    },
    language::{
        expr::{
            eval::Scope,
            node::{Node, Uses},
        },
        step::{Action, Link, Step, Term},
    },
    model::{
        group_kind::GroupKind,
        kind::ObjectKey,
        value::{Value, projection::FieldPath, reference::Reference},
    },
};

pub(crate) enum Ask {
    /// The namespace is the one that was given, also for a kind that has none.
    Name(ObjectKey),
    Search(Search),
}

/// The objects of a step's kind that are in certain buckets of its indexes, and that pass [`Asker::accepts`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Search {
    namespace: Option<SmolStr>,
    /// An object must be under one key of each list. The lists go with the step's indexes, the last of which serves the rest.
    terms: Vec<Vec<Key>>,
    about: About,
}

impl Search {
    pub fn scope(&self) -> (&[Vec<Key>], Option<&str>) {
        (&self.terms, self.namespace.as_deref())
    }
}

/// What an object that is found is compared with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum About {
    Nothing,
    Object(ObjectKey),
    /// An owner's UID, a selector, or an object with nothing but labels.
    Value(Value),
}

/// Runs one step, and keeps what is to be said of that.
pub(crate) struct Asker<'a> {
    pub step: &'a Step,
    /// What it looked for, if anyone wants to know.
    pub notes: Option<&'a mut Vec<String>>,
    pub failures: &'a mut Vec<String>,
}

impl Asker<'_> {
    /// `from` is the object that comes in, which is `object` in `scope`.
    pub fn ask(&mut self, from: &ObjectKey, scope: Scope<'_>, asks: &mut Vec<Ask>) {
        let body = scope.subject.unwrap_or(scope.state);
        let search = |all_namespaces: bool, terms, about| {
            let namespace = from.namespace().filter(|_| !all_namespaces).map(Into::into);
            Ask::Search(Search { namespace, terms, about })
        };
        match &self.step.action {
            Action::Ref { kind, link } => self.follow(&kind.named.kind, link, from, scope, asks),
            Action::Owner { kind, controller_only } => {
                self.owners(&kind.named.kind, *controller_only, from, body, asks)
            }
            Action::ReferencedBy { all_namespaces, .. } => {
                self.note(|| format!("looked for a reference to {from}"));
                let keys = Key::of_references_to(&from.namespace, &from.name, *all_namespaces);
                asks.push(search(*all_namespaces, vec![keys], About::Object(from.clone())));
            }
            Action::Children { .. } => match body.at(["metadata", "uid"]) {
                Value::Absent => self.note(|| format!("{from} has no UID, so nothing is owned by it")),
                uid => {
                    self.note(|| format!("looked for an owner reference with the UID of {from}"));
                    asks.push(search(false, vec![vec![Key::of(uid)]], About::Value(uid.clone())));
                }
            },
            Action::Lookup { terms, all_namespaces, .. } => {
                let keys = terms.iter().map(|term| self.keys(term, from, scope)).collect::<Option<Vec<_>>>();
                let keys = keys.map(|keys| if keys.is_empty() { vec![vec![Key::EVERY]] } else { keys });
                asks.extend(keys.map(|keys| search(*all_namespaces, keys, About::Nothing)));
            }
            Action::SelectedBy { all_namespaces, .. } => {
                let labels = Value::map([("labels", body.at(["metadata", "labels"]).clone())]);
                let labelled = Value::map([("metadata", labels)]);
                asks.push(search(*all_namespaces, vec![Key::of_labels(&labelled)], About::Value(labelled)));
            }
            Action::Selects { selector: written, all_namespaces, .. } => {
                let values = written.path.values(body);
                if values.is_empty() {
                    self.note(|| format!("{} is absent on {from}, and matches nothing", written.path));
                }
                for value in values {
                    let Some(parsed) = self.selector(value, &written.path, from) else { continue };
                    if !from.kind.is_secret() {
                        self.note(|| format!("looked for the labels `{parsed}`"));
                    }
                    asks.push(search(*all_namespaces, Key::required_by(Some(&parsed)), About::Value(value.clone())));
                }
            }
            Action::Enter(_) | Action::Where(_) | Action::Union(_) | Action::Use { .. } | Action::Native(_) => {}
        }
    }

    /// Whether an object that the indexes gave is one that `search` is after.
    pub fn accepts(
        &mut self,
        search: &Search,
        found: &ObjectKey,
        (store, slot): (&Store, Slot),
        indexes: &[IndexId],
    ) -> bool {
        let body = || store.get(slot).body;
        match (&self.step.action, &search.about) {
            (Action::ReferencedBy { link, .. }, About::Object(key)) => {
                let kept = indexes.first().and_then(|id| store.index(*id)?.references(slot, &key.name));
                // If it cannot be told, it does refer.
                let link = kept.or_else(|| self.link(link, Scope::of_object(&body())));
                link.is_none_or(|(from, namespace)| self.refers(&from, namespace.as_str(), found, key))
            }
            (Action::Children { controller_only: true, .. }, About::Value(uid)) => {
                let controls =
                    |owner: &Value| owner.field("uid") == uid && *owner.field("controller") == Value::Bool(true);
                body().at(["metadata", "ownerReferences"]).items().iter().any(controls)
            }
            (Action::SelectedBy { selector: written, .. }, About::Value(labelled)) => {
                let labels = selector::labels_of(labelled);
                let mut selects =
                    |value| self.selector(value, &written.path, found).is_some_and(|it| it.matches(&labels));
                written.path.values(&body()).into_iter().any(&mut selects)
            }
            (Action::Selects { .. }, About::Value(value)) => {
                selector::parse(value).is_some_and(|parsed| parsed.matches(&selector::labels_of(&body())))
            }
            _ => true,
        }
    }

    fn follow(&mut self, kind: &GroupKind, link: &Link, from: &ObjectKey, scope: Scope<'_>, asks: &mut Vec<Ask>) {
        let Some((value, namespace)) = self.link(link, scope) else { return };
        for reference in self.references(&value) {
            if reference.may_be(kind) {
                let namespace = reference.namespace_among(namespace.as_str(), &from.namespace);
                asks.extend(self.name(&reference, kind, namespace));
            } else {
                self.note(|| format!("{from} refers to another kind or group"));
            }
        }
    }

    fn owners(&mut self, kind: &GroupKind, controller_only: bool, from: &ObjectKey, body: &Value, asks: &mut Vec<Ask>) {
        let (owners, _) = Reference::all(body.at(["metadata", "ownerReferences"]));
        if owners.is_empty() {
            self.note(|| format!("{from} has no owner"));
        }
        for owner in owners {
            if owner.may_be(kind) && (owner.is_controller() || !controller_only) {
                asks.extend(self.name(&owner, kind, &from.namespace));
            } else {
                let role = if owner.is_controller() { "is controlled by" } else { "is owned, and not controlled, by" };
                self.note(|| format!("{from} {role} {owner}"));
            }
        }
    }

    fn name(&mut self, reference: &Reference<'_>, kind: &GroupKind, namespace: &str) -> Option<Ask> {
        let named = if kind.is_pattern() { reference.kind_among(kind) } else { Some(kind.clone()) };
        if named.is_none() {
            self.fail(format!("{}: a reference does not say which of the kinds `{kind}` it is to", self.step.place));
        }
        named.map(|kind| Ask::Name(ObjectKey::new(&kind, namespace, reference.name)))
    }

    fn refers(&mut self, from: &Value, namespace: &str, referrer: &ObjectKey, key: &ObjectKey) -> bool {
        self.references(from).iter().any(|reference| {
            let namespace = reference.namespace_among(namespace, &referrer.namespace);
            let same_namespace = key.namespace.is_empty() || namespace.is_empty() || namespace == key.namespace;
            reference.name == key.name && same_namespace && reference.may_be(&key.kind)
        })
    }

    fn link(&mut self, link: &Link, scope: Scope<'_>) -> Option<(Value, Value)> {
        let from = self.value(&link.from, scope)?;
        let namespace =
            link.namespace.as_ref().map_or(Some(Value::Absent), |namespace| self.value(namespace, scope))?;
        if !namespace.is_absent() && !matches!(namespace, Value::Text(_)) {
            let place = &self.step.place;
            self.fail(format!("{place}: a namespace must be a string, and this is {}", namespace.type_name()));
        }
        Some((from, namespace))
    }

    fn references<'v>(&mut self, from: &'v Value) -> Vec<Reference<'v>> {
        let (references, unusable) = Reference::all(from);
        if let Some(unusable) = unusable {
            self.fail(format!("{}: `from` gives {unusable}, which is neither a name nor a reference", self.step.place));
        }
        references
    }

    /// The keys of which an object must have one, unless the term has no value.
    fn keys(&mut self, term: &Term, from: &ObjectKey, scope: Scope<'_>) -> Option<Vec<Key>> {
        let value = self.value(&term.value, scope)?;
        let elements = if let Value::List(items) = &value { items } else { std::slice::from_ref(&value) };
        let is_odd = |element: &&Value| term.is_label && !element.is_absent() && !matches!(element, Value::Text(_));
        if let Some(odd) = elements.iter().find(is_odd) {
            self.fail(format!("{}: a label is a string, and this is {}", term.value.site.place(), odd.type_name()));
        }
        self.note(|| match &value {
            Value::Absent | Value::Null => format!("{} is absent on {from}, and matches nothing", term.value),
            _ if from.kind.is_secret() || term.value.uses.any_of(Uses::SOURCE) => {
                format!("looked for {}", term.field.path)
            }
            _ => format!("looked for {} == {}", term.field.path, value.to_json()),
        });
        // A list matches an equal list too.
        (!value.is_absent()).then(|| value.items().iter().chain([&value]).map(Key::of).collect())
    }

    fn selector(&mut self, value: &Value, path: &FieldPath, of: &ObjectKey) -> Option<kube::core::Selector> {
        let parsed = selector::parse(value);
        if parsed.is_none() {
            self.fail(format!("{}: {path} of {of} is not a label selector", self.step.place));
        }
        parsed
    }

    pub fn value(&mut self, expr: &Node, scope: Scope<'_>) -> Option<Value> {
        let evaluated = expr.evaluate(scope);
        if let Some(failure) = evaluated.failure {
            self.fail(failure.to_string());
        }
        evaluated.result.ok()
    }

    pub fn note(&mut self, note: impl FnOnce() -> String) {
        if let Some(notes) = &mut self.notes {
            notes.push(note());
        }
    }

    pub fn fail(&mut self, failure: String) {
        self.note(|| format!("failed: {failure}"));
        self.failures.push(failure);
    }
}
