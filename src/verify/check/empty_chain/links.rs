//! How the objects of a sample really name each other, as the steps that would follow those names.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    conventions::links::{
        possible_names,
        step::{Direction, LinkStep},
    },
    model::{
        kind::ObjectKey,
        value::{Value, reference::Reference},
    },
    verify::check::schema::sample::Sample,
};

/// One way to get from some objects to those of a kind.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link<'s> {
    pub step: LinkStep<'s>,
    /// It is a reference with a kind, and not a mere text that equals a name.
    pub is_typed: bool,
}

impl Link<'_> {
    pub fn is_forward(&self) -> bool {
        self.step.direction == Direction::Forward
    }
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
            for (path, value) in possible_names(object) {
                let Some(reference) = Reference::all(value).0.pop() else { continue };
                let namespace = if reference.namespace.is_empty() { &from.namespace } else { reference.namespace };
                let namesakes = [namespace, ""].map(|namespace| by_name.get(&(namespace, reference.name)));
                for to in namesakes.into_iter().flatten().flatten().filter(|to| **to != from) {
                    if reference.may_be(&to.kind) {
                        let is_typed = matches!(value, Value::Map(_));
                        let link =
                            |kind, direction| Link { step: LinkStep { kind, direction, path: path.clone() }, is_typed };
                        links.entry(from).or_default().push((link(&to.kind, Direction::Forward), *to));
                        links.entry(*to).or_default().push((link(&from.kind, Direction::Backward), from));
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
