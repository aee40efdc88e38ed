//! How the objects of a sample really name each other, as the steps that would follow those names.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    model::{
        group_kind::GroupKind,
        kind::ObjectKey,
        value::{
            Value,
            projection::{FieldPath, Segment},
            reference::Reference,
        },
    },
    verify::check::{
        as_wait::{expression_for, scalar},
        schema::sample::Sample,
    },
};

/// One way to get from some objects to those of a kind.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link<'s> {
    pub kind: &'s GroupKind,
    /// The name is in the objects that the step starts from, and not in those that it gives.
    pub is_forward: bool,
    pub path: FieldPath,
    /// It is a reference with a kind, and not a mere text that equals a name.
    pub is_typed: bool,
}

/// For each object, its links and where they lead.
pub(super) struct Links<'s>(HashMap<&'s ObjectKey, Vec<(Link<'s>, &'s ObjectKey)>>);

pub(super) type Keys<'s> = BTreeSet<&'s ObjectKey>;

impl<'s> Links<'s> {
    pub fn new(sample: &'s Sample) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (key, _) in sample.all() {
            by_name.entry((&*key.namespace, &*key.name)).or_default().push(key);
        }
        let mut links = HashMap::<_, Vec<_>>::new();
        for (from, object) in sample.all() {
            let mut names = Vec::new();
            gather(object, &FieldPath::default(), &mut names);
            for (path, value) in names {
                let Some(reference) = Reference::all(value).0.pop() else { continue };
                let namespace = if reference.namespace.is_empty() { &from.namespace } else { reference.namespace };
                let namesakes = [namespace, ""].map(|namespace| by_name.get(&(namespace, reference.name)));
                for to in namesakes.into_iter().flatten().flatten().filter(|to| **to != from) {
                    if reference.may_be(&to.kind) {
                        let is_typed = matches!(value, Value::Map(_));
                        let link = |kind, is_forward| Link { kind, is_forward, path: path.clone(), is_typed };
                        links.entry(from).or_default().push((link(&to.kind, true), *to));
                        links.entry(*to).or_default().push((link(&from.kind, false), from));
                    }
                }
            }
        }
        Self(links)
    }

    /// Every link from one of `objects`, and all that it leads to.
    pub fn from(&self, objects: &Keys<'s>) -> BTreeMap<&Link<'s>, Keys<'s>> {
        let mut found = BTreeMap::<_, Keys<'s>>::new();
        for (link, to) in objects.iter().filter_map(|key| self.0.get(key)).flatten() {
            found.entry(link).or_default().insert(to);
        }
        found
    }
}

/// The references and the texts under `value`, with their paths.
fn gather<'v>(value: &'v Value, path: &FieldPath, names: &mut Vec<(FieldPath, &'v Value)>) {
    let is_reference = ["kind", "name"].iter().all(|key| !value.field(key).as_str().is_empty());
    match value {
        Value::Text(_) => names.push((path.clone(), value)),
        Value::Map(_) if is_reference => names.push((path.clone(), value)),
        Value::List(items) if !path.0.contains(&Segment::Each) => {
            for item in items.iter() {
                gather(item, &path.then(Segment::Each), names);
            }
        }
        _ => {
            let is_metadata = *path == FieldPath::of(["metadata"]);
            for (key, child) in value.entries() {
                if !is_metadata || ["labels", "ownerReferences"].contains(&key.as_str()) {
                    gather(child, &path.then(Segment::Field(key.clone())), names);
                }
            }
        }
    }
}

impl Link<'_> {
    /// The step, as it is written in a file.
    pub fn step(&self) -> String {
        let kind = self.kind;
        let from = scalar(&expression_for(&self.path).unwrap_or_default());
        let in_metadata = |name: &str| self.path.0.starts_with(&FieldPath::of(["metadata", name]).0);
        match (self.is_forward, self.path.0.last()) {
            (true, _) if in_metadata("ownerReferences") => format!("owner: {{kind: {kind}}}"),
            (false, _) if in_metadata("ownerReferences") => format!("children: {{kind: {kind}}}"),
            (true, _) => format!("ref: {{kind: {kind}, from: {from}}}"),
            (false, Some(Segment::Field(key))) if in_metadata("labels") => {
                format!("lookup: {{kind: {kind}, labels: {{{}: object.metadata.name}}}}", scalar(key))
            }
            (false, _) => format!("referencedBy: {{kind: {kind}, from: {from}}}"),
        }
    }
}
