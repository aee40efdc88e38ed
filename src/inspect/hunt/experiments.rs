//! What to try, and in which order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value as Json, json};
use smol_str::SmolStr;

use super::{
    change::{Change, Direction, Experiment},
    fixture::{Fixture, Manifest},
    objects::{Objects, Observed},
    path::{Path, Step, children},
};
use crate::{
    model::{group_kind::GroupKind, value::Value},
    verify::check::schema::shape::Shape,
};

pub(super) const ADDED_LABEL: &str = "kubewake/added";
/// A field that is not set is tried only this many levels below one that is. A Pod's schema alone has hundreds more.
const MAX_UNSET_LEVELS: usize = 2;

pub(super) type Shapes = BTreeMap<GroupKind, Arc<Shape>>;

/// Those that find most come first, since the time may run out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Delete,
    /// What the user wrote down: a field, a stubbed status, data or an annotation. Also a switch such as `spec.paused`.
    Given,
    CreateLate,
    Owner,
    /// The data and the switches of the objects that controllers make.
    Made,
    Label,
    /// A field that the fixture leaves to others, at this depth.
    Other(usize),
}

/// `objects` are those of the settled fixture.
pub(super) fn list(
    fixture: &Fixture,
    objects: &Objects,
    shapes: &Shapes,
    annotations: &[(SmolStr, String)],
) -> Vec<Experiment> {
    let mut ranked = Vec::new();
    let mut seen = BTreeSet::new();
    for (key, object) in objects.iter().filter(|(_, object)| seen.insert(&object.pattern)) {
        let manifest = fixture.get(&object.pattern);
        for (rank, change) in changes(object, manifest, shapes.get(&key.kind), annotations) {
            let is_made = manifest.is_none();
            let is_switch = matches!(&change, Change::Set { value, .. } if !value.is_number());
            // Only the fixture's own objects can be created with a change, or be held back.
            let back: &[_] = match (&change, is_made) {
                (Change::Delete, true) => &[],
                (_, true) => &[Direction::ThereAndBack],
                (_, false) if is_switch && rank == Rank::Given => &[Direction::Back, Direction::ThereAndBack],
                (_, false) => &[Direction::Back],
            };
            for &direction in [Direction::Forward].iter().chain(back) {
                let is_late = change == Change::Delete && direction == Direction::Back;
                let experiment = Experiment { object: object.pattern.clone(), change: change.clone(), direction };
                ranked.push(((if is_late { Rank::CreateLate } else { rank }, is_made), experiment));
            }
        }
    }
    ranked.sort_by_key(|(order, _)| *order);
    ranked.into_iter().map(|(_, experiment)| experiment).collect()
}

fn changes(
    object: &Observed,
    manifest: Option<&Manifest>,
    shape: Option<&Arc<Shape>>,
    annotations: &[(SmolStr, String)],
) -> Vec<(Rank, Change)> {
    let body = &object.body;
    let given = manifest.map(|manifest| Value::from(&manifest.json)).unwrap_or_default();
    let first_rank = if manifest.is_some() { Rank::Given } else { Rank::Made };
    let mut changes = vec![(Rank::Delete, Change::Delete)];

    let mut values = Vec::new();
    other_values(given.field("status"), None, &Path::of(["status"]), 0, &mut values);
    values.retain(|(_, value)| !value.is_number());
    changes.extend(values.drain(..).map(|(path, value)| (Rank::Given, Change::Set { path, value })));

    let spec_shape = shape.and_then(|shape| shape_of(shape, &Step::Field("spec".into())));
    other_values(body.field("spec"), spec_shape, &Path::of(["spec"]), 0, &mut values);
    for (path, value) in values {
        let is_switch = value.is_boolean() && path.0.len() == 2;
        let rank = if is_switch || !path.get(&given).is_absent() { first_rank } else { Rank::Other(path.0.len()) };
        changes.push((rank, Change::Set { path, value }));
    }

    let texts = body.field("data").entries().iter().filter(|(_, value)| matches!(value, Value::Text(_)));
    if object.pattern.group.is_empty() {
        changes.extend(texts.map(|(key, _)| (first_rank, Change::EditData { key: key.clone() })));
    }
    for (key, value) in annotations {
        changes
            .push((first_rank, Change::Set { path: Path::of(["metadata", "annotations", key]), value: json!(value) }));
    }

    let owners = body.at(["metadata", "ownerReferences"]).items().iter();
    let kinds: BTreeSet<_> = owners.map(|owner| owner.field("kind").as_str()).collect();
    changes.extend(kinds.into_iter().map(|kind| (Rank::Owner, Change::RemoveOwner { kind: kind.into() })));

    let label = |key: &str| Path::of(["metadata", "labels", key]);
    let labels = body.at(["metadata", "labels"]).entries().iter();
    changes.extend(labels.map(|(key, _)| (Rank::Label, Change::Remove { path: label(key) })));
    changes.push((Rank::Label, Change::Set { path: label(ADDED_LABEL), value: json!("true") }));
    changes
}

/// Another value for each boolean, number and condition under `path`, whether it is set or only in the schema.
fn other_values(
    value: &Value,
    shape: Option<Arc<Shape>>,
    path: &Path,
    unset_levels: usize,
    found: &mut Vec<(Path, Json)>,
) {
    let is_condition = matches!(&path.0[..], [.., Step::Typed { .. }, Step::Field(key)] if key == "status");
    let other = match (value, shape.as_deref()) {
        (Value::Bool(value), _) => Some(json!(!value)),
        (Value::Int(number), _) => Some(json!(number.saturating_add(1))),
        (Value::Float(number), _) => Some(json!(number + 1.0)),
        (Value::Text(status), _) if is_condition => Some(json!(if status == "True" { "False" } else { "True" })),
        (Value::Absent, Some(Shape::Bool)) => Some(json!(true)),
        (Value::Absent, Some(Shape::Number { .. })) => Some(json!(1)),
        _ => None,
    };
    found.extend(other.map(|other| (path.clone(), other)));

    let mut below = children(value);
    if let Some(Shape::Object { fields, .. }) = shape.as_deref().filter(|_| unset_levels < MAX_UNSET_LEVELS) {
        let unset = fields.keys().filter(|key| value.field(key).is_absent());
        below.extend(unset.map(|key| (Step::Field(key.clone()), value.field(key))));
    }
    // A template's metadata has the schema of any object's.
    for (step, child) in below.into_iter().filter(|(step, _)| *step != Step::Field("metadata".into())) {
        let shape = shape.as_ref().and_then(|shape| shape_of(shape, &step));
        other_values(child, shape, &path.then(step), unset_levels + usize::from(child.is_absent()), found);
    }
}

fn shape_of(parent: &Arc<Shape>, step: &Step) -> Option<Arc<Shape>> {
    parent.at(&Path(vec![step.clone()]).in_each())
}
