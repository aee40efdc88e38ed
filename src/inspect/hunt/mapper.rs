//! The way from a changed object to one that slept, along the links that the objects have.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::SelectorExt;

use super::{
    objects::{ObjectPattern, Objects},
    path::Path,
};
use crate::{
    conventions::links::{
        self, How, KindHint, Link,
        step::{Direction, expression_for},
    },
    engine::store::selector,
    model::{
        change::Event,
        kind::ObjectKey,
        value::{Value, projection::FieldPath, reference::Reference},
    },
};

/// How much less a link is trusted than an owner reference. A way is as doubtful as its links together.
const OWNER: u32 = 9;
const REFERENCE: u32 = 10;
const LABEL: u32 = 12;
const CHILD: u32 = 13;
const SELECTOR: u32 = 14;
const OF_ANY_KIND: u32 = 20;
const EQUAL_TEXT: u32 = 25;
/// A more doubtful way is likely a coincidence.
const MOST_DOUBT: u32 = 40;

/// A change of one object, as a watch would show it.
#[derive(Clone, Debug)]
pub(super) struct Cause {
    pub key: ObjectKey,
    pub old: Option<Value>,
    pub new: Option<Value>,
    /// What differs, in an update. For the create of a stub, it is the status that follows.
    pub paths: Vec<Path>,
}

impl Cause {
    pub fn event(&self) -> Event {
        match (&self.old, &self.new) {
            (None, _) => Event::Create,
            (_, None) => Event::Delete,
            _ => Event::Update,
        }
    }

    pub fn states(&self) -> impl Iterator<Item = &Value> {
        self.new.iter().chain(&self.old)
    }
}

/// One step of a mapper, with the objects that showed it.
#[derive(Clone, Debug)]
pub(super) struct Hop {
    pub from: ObjectKey,
    pub to: ObjectKey,
    /// It is forward if the link is in `from`.
    pub direction: Direction,
    pub path: FieldPath,
    /// The name, reference or selector at that path.
    pub value: Value,
    doubt: u32,
}

/// The surest way to an object that `target` stands for. It is empty if the cause is the target.
pub(super) fn find(cause: &Cause, target: &ObjectPattern, objects: &Objects) -> Option<Vec<Hop>> {
    let others = objects.iter().filter(|(key, _)| **key != cause.key).map(|(key, object)| (key, &object.body));
    let states: Vec<_> = others.chain(cause.states().map(|state| (&cause.key, state))).collect();
    let hops = hops(&states);
    let mut ways = BTreeMap::from([((0, cause.key.clone()), Vec::new())]);
    let mut reached = BTreeSet::new();
    while let Some(((doubt, key), way)) = ways.pop_first() {
        if objects.get(&key).is_some_and(|object| object.pattern == *target) {
            return Some(way);
        }
        if reached.insert(key.clone()) {
            for hop in hops.iter().filter(|hop| hop.from == key && doubt + hop.doubt <= MOST_DOUBT) {
                ways.entry((doubt + hop.doubt, hop.to.clone()))
                    .or_insert_with(|| [&way[..], std::slice::from_ref(hop)].concat());
            }
        }
    }
    None
}

/// The objects that are one link away, the owners first.
pub(super) fn linked_with(object: &ObjectPattern, objects: &Objects) -> Vec<ObjectPattern> {
    let mut hops = hops(&objects.iter().map(|(key, object)| (key, &object.body)).collect::<Vec<_>>());
    hops.retain(|hop| objects[&hop.from].pattern == *object);
    hops.sort_by_key(|hop| hop.doubt);
    let mut linked: Vec<_> = hops.iter().map(|hop| objects[&hop.to].pattern.clone()).collect();
    linked.dedup();
    linked
}

/// Every link among the objects, in both directions.
fn hops(states: &[(&ObjectKey, &Value)]) -> Vec<Hop> {
    let mut hops = Vec::new();
    for (from, object) in states {
        for (link, doubt) in links_of(object) {
            for (to, other) in states.iter().filter(|(to, _)| to != from) {
                let Some(value) = leads_to(&link, object, to, other) else { continue };
                let (from, to, path) = ((*from).clone(), (*to).clone(), link.path.clone());
                let back = if matches!(link.how, How::Owner { .. }) { CHILD } else { doubt };
                let forward = Hop { from, to, direction: Direction::Forward, path, value, doubt };
                let (from, to) = (forward.to.clone(), forward.from.clone());
                let backward = Hop { from, to, direction: Direction::Backward, doubt: back, ..forward.clone() };
                hops.extend([forward, backward]);
            }
        }
    }
    hops
}

fn links_of(object: &Value) -> Vec<(Link, u32)> {
    let by_convention = links::owners(object)
        .into_iter()
        .chain(links::in_fields(object))
        .chain(links::in_labels(object.at(["metadata", "labels"])));
    let with_doubt = by_convention.filter_map(|link| {
        let doubt = match (&link.how, &link.kind) {
            (How::Owner { .. }, _) => OWNER,
            (How::Selector(_), _) if link.is_in_spec() => SELECTOR,
            (How::Field | How::Label, KindHint::Any | KindHint::InGroup(_)) => OF_ANY_KIND,
            (How::Field, _) => REFERENCE,
            (How::Label, _) => LABEL,
            (How::Selector(_) | How::Inventory | How::Message(_), _) => return None,
        };
        Some((link, doubt))
    });
    let texts = links::possible_names(object).into_iter().filter(|(_, value)| !value.as_str().is_empty());
    let texts = texts.map(|(path, text)| {
        (
            Link { how: How::Field, path, kind: KindHint::Any, namespace: "".into(), name: text.as_str().into() },
            EQUAL_TEXT,
        )
    });
    with_doubt.chain(texts).filter(|(link, _)| expression_for(&link.path).is_some()).collect()
}

/// The link's value in `object`, if it leads to the other one.
fn leads_to(link: &Link, object: &Value, key: &ObjectKey, other: &Value) -> Option<Value> {
    if let How::Selector(written) = &link.how {
        return selector::parse(written)?.matches(&selector::labels_of(other)).then(|| written.clone());
    }
    if link.name != key.name || !link.kind.fits(&key.kind) || !["", &key.namespace].contains(&&*link.namespace) {
        return None;
    }
    let names_it =
        |value: &&Value| Reference::all(value).0.iter().any(|it| it.name == key.name && it.may_be(&key.kind));
    link.path.values(object).into_iter().find(names_it).cloned()
}
