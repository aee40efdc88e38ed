//! The fields that a rule reads, as a tree, with the values that the search tries in each.

use std::{collections::BTreeMap, ops::Range};

use smol_str::SmolStr;

use super::reading::{Demand, Key, Path, Read, extend_distinct, path_of};
use crate::{
    language::expr::node::Type,
    model::{
        builtin_kinds,
        group_kind::{GroupKind, group_of},
        kind::KindRef,
        value::{
            Value,
            projection::{FieldPath, Segment, is_identifier},
        },
    },
    verify::check::schema::Catalog,
};

/// What every object has, whether or not a rule reads it.
const IDENTITY: [&[&str]; 4] = [&["apiVersion"], &["kind"], &["metadata", "name"], &["metadata", "namespace"]];

/// In an example, stands for a version that is neither known nor named.
pub(in crate::verify::check) const VERSION_PLACEHOLDER: &str = "VERSION";

/// The maps of every kind whose names look like a list's.
const MAPS_IN_S: [&str; 3] = ["annotations", "labels", "status"];

#[derive(Debug)]
pub(super) struct Slot {
    pub path: Path,
    /// One past the last slot under it.
    end: usize,
    /// Plainest first. If there are slots under it, these stand for the rest of it: none, empty, or something else.
    pub values: Vec<Value>,
    /// An expression reads it, and not only something under it.
    pub is_read: bool,
    /// No update can change it.
    pub is_fixed: bool,
    /// `values` has every class that a comparison with a constant can tell apart.
    pub has_all_scalars: bool,
    /// It is taken for a number, and no schema says whether that is whole.
    is_number_of_unknown_type: bool,
}

/// In depth-first order, the whole object first.
#[derive(Debug)]
pub(super) struct Slots(pub Vec<Slot>);

impl Slots {
    /// With `fractions`, a number may have one unless a schema says otherwise. Without, only if a schema says so.
    pub fn new(reads: &[Read], watched: &KindRef, catalog: &Catalog, fractions: bool) -> Self {
        let versions = &catalog.versions(&watched.kind);
        let mut demands: BTreeMap<Path, Option<Demand>> = BTreeMap::new();
        let mut add = |path: Path, demand: &Demand| {
            for length in 0..path.len() {
                demands.entry(path[..length].to_vec()).or_default();
            }
            demands.entry(path).or_default().get_or_insert_default().merge(demand);
        };
        for fields in &IDENTITY {
            add(path_of(fields), &Demand::default());
        }
        for read in reads {
            add(settled(&read.path, reads), &read.demand);
        }

        let paths: Vec<_> = demands.keys().collect();
        let slot = |(index, (path, demand)): (usize, (&Path, &Option<Demand>))| {
            let under: Vec<_> = paths[index + 1..].iter().take_while(|other| other.starts_with(path)).collect();
            let keys: Vec<_> = under.iter().map(|other| &other[path.len()]).collect();
            let is_container = !keys.is_empty() || matches!(path.last(), Some(Key::Entry { .. }));
            let mut slot = Slot {
                path: path.clone(),
                end: index + 1 + under.len(),
                values: vec![Value::Absent],
                is_read: demand.is_some(),
                is_fixed: false,
                has_all_scalars: false,
                is_number_of_unknown_type: false,
            };
            match (demand, path.last()) {
                (None, _) => {}
                (Some(_), _) if is_container => slot.values.extend(rests(&keys)),
                (Some(_), Some(Key::Member(text))) => slot.values.push(Value::Text(text.clone())),
                (Some(demand), _) => {
                    slot.values.extend(representatives(path, demand));
                    if demand.types.contains(&Type::Number) {
                        let is_integer = catalog.is_integer(watched, &field_path(path));
                        slot.is_number_of_unknown_type = is_integer.is_none();
                        if is_integer.map_or(fractions, |is_integer| !is_integer) {
                            extend_distinct(&mut slot.values, between_integers(demand));
                        }
                    }
                    slot.has_all_scalars = !demand.constants.iter().any(|value| matches!(value, Value::Float(_)));
                    slot.restrict(demand, watched, versions);
                }
            }
            slot
        };
        Self(demands.iter().enumerate().map(slot).collect())
    }

    pub fn numbers_of_unknown_type(&self) -> Vec<String> {
        self.0.iter().filter(|slot| slot.is_number_of_unknown_type).map(Slot::name).collect()
    }

    pub fn find(&self, path: &[Key]) -> Option<usize> {
        let exactly = |path: &[Key]| self.0.binary_search_by(|slot| slot.path[..].cmp(path)).ok();
        exactly(path).or_else(|| exactly(&as_field(path)?))
    }

    /// The slot and all those under it.
    pub fn subtree(&self, slot: usize) -> Range<usize> {
        slot..self.0[slot].end
    }

    /// The value at `slot`, where `choice` gives each slot's position among its values, or none to leave it out.
    pub fn build(&self, slot: usize, choice: &impl Fn(usize) -> Option<usize>) -> Value {
        let own = choice(slot).and_then(|position| self.0[slot].values.get(position)).cloned().unwrap_or_default();
        let mut fields = Vec::new();
        let mut elements = Vec::new();
        let mut child = slot + 1;
        while child < self.0[slot].end {
            match (self.build(child, choice), self.0[child].path.last()) {
                (Value::Absent, _) => {}
                (value, Some(Key::Field(name))) => fields.push((name.clone(), value)),
                (value, _) => elements.push(value),
            }
            child = self.0[child].end;
        }
        if let Some(Key::Entry { field, value }) = self.0[slot].path.last()
            && !(own.is_absent() && fields.is_empty() && elements.is_empty())
        {
            fields.push((field.clone(), Value::Text(value.clone())));
        }
        match (fields.is_empty(), elements.is_empty()) {
            (true, true) => own,
            (true, false) => Value::list(elements.into_iter().chain(own.items().iter().cloned())),
            (false, _) => Value::map(own.entries().iter().cloned().chain(fields)),
        }
    }
}

impl Slot {
    /// The path as a person would write it.
    pub fn name(&self) -> String {
        let part = |key: &Key| match key {
            Key::Field(name) if is_identifier(name) => format!(".{name}"),
            Key::Field(name) | Key::Member(name) => format!("[{name:?}]"),
            Key::First => "[0]".to_owned(),
            Key::Entry { field, value } => format!("[{field}={value}]"),
        };
        let name: String = self.path.iter().map(part).collect();
        if name.is_empty() { "object".to_owned() } else { name.trim_start_matches('.').to_owned() }
    }

    /// Leaves the values that an API server allows in the fields that it owns.
    fn restrict(&mut self, demand: &Demand, watched: &KindRef, versions: &[SmolStr]) {
        let filled = self.values.iter().filter(|value| !value.as_str().is_empty()).cloned();
        let named = || [Value::text("example")].into_iter().chain(filled.clone());
        let (values, is_fixed): (Vec<_>, _) = match &*self.name() {
            "apiVersion" => (api_versions(demand, watched, versions), true),
            "kind" => {
                let named = filled.filter(|name| watched.kind.matches_kind(name.as_str()));
                ([Value::text(watched.kind.kind().replace('*', "Example"))].into_iter().chain(named).collect(), true)
            }
            "metadata.name" => (named().collect(), true),
            "metadata.namespace" => match builtin_kinds::is_namespaced(&watched.kind) {
                Some(true) => (named().collect(), true),
                Some(false) => (vec![Value::Absent], true),
                None => (named().chain([Value::Absent]).collect(), true),
            },
            "metadata.uid" | "metadata.creationTimestamp" => (filled.collect(), true),
            "metadata.resourceVersion" => (filled.collect(), false),
            _ => return,
        };
        self.values = Vec::new();
        self.is_fixed = is_fixed;
        extend_distinct(&mut self.values, values);
    }
}

/// `"a" in x` asks for a key of a map or an element of a list. The other uses of `x` tell which, or else its name.
fn settled(path: &[Key], reads: &[Read]) -> Path {
    let (Some(field), Some((_, parent))) = (as_field(path), path.split_last()) else { return path.to_vec() };
    let siblings = || reads.iter().filter_map(|read| read.path.strip_prefix(parent)?.first());
    let is_list = siblings().any(|key| matches!(key, Key::First | Key::Entry { .. }))
        || matches!(parent.last(), Some(Key::Field(name)) if name.ends_with('s') && !MAPS_IN_S.contains(&name.as_str()));
    if is_list && !siblings().any(|key| matches!(key, Key::Field(_))) { path.to_vec() } else { field }
}

fn field_path(path: &[Key]) -> FieldPath {
    let segment = |key: &Key| if let Key::Field(name) = key { Segment::Field(name.clone()) } else { Segment::Elements };
    FieldPath(path.iter().map(segment).collect())
}

/// Two values on either side of zero and of each constant, before the next integer.
#[expect(clippy::cast_precision_loss, reason = "where it loses any, a double has no fraction either")]
fn between_integers(demand: &Demand) -> Vec<Value> {
    let whole = demand.constants.iter().filter_map(|it| if let Value::Int(number) = it { Some(*number) } else { None });
    let near = |number: i64| [0.5, 0.25, -0.5, -0.25].map(|step| Value::Float(number as f64 + step));
    [0].into_iter().chain(whole).flat_map(near).collect()
}

fn as_field(path: &[Key]) -> Option<Path> {
    let (Key::Member(text), parent) = path.split_last()? else { return None };
    Some(parent.iter().cloned().chain([Key::Field(text.clone())]).collect())
}

/// What a map or list may hold besides `keys`: nothing, or something that no expression names.
fn rests(keys: &[&Key]) -> [Value; 2] {
    let mut other = "other".to_owned();
    while keys.contains(&&Key::Field(other.as_str().into())) {
        other.push('2');
    }
    let something = Value::map([(other, Value::text("a"))]);
    if keys.is_empty() || keys.iter().any(|key| matches!(key, Key::Field(_))) {
        [Value::map::<&str>([]), something]
    } else {
        [Value::list([]), Value::list([something])]
    }
}

/// For each type: the constants, zero, and two values of every other class, so that it can change within the class.
fn representatives(path: &[Key], demand: &Demand) -> Vec<Value> {
    let types = if demand.types.is_empty() { vec![demand.guess.unwrap_or(Type::Text)] } else { demand.types.clone() };
    let sizes = || demand.sizes.iter().copied();
    let name = if let Some(Key::Field(name)) = path.last() { name.as_str() } else { "" };
    let mut values = Vec::new();
    for wanted in types {
        let constants = demand.constants.iter().filter(|value| Type::of(value) == wanted).cloned();
        let others: Vec<_> = match wanted {
            Type::Bool => vec![Value::Bool(true), Value::Bool(false)],
            Type::Number => {
                let near = |number: i64| [1, 2, 0, -1, -2].map(|step| Value::Int(number.saturating_add(step)));
                #[expect(clippy::cast_possible_truncation, reason = "any integer near it will do")]
                let whole = constants.clone().map(|value| match value {
                    Value::Int(number) => number,
                    Value::Float(number) => number as i64,
                    _ => 0,
                });
                [0].into_iter().chain(whole).flat_map(near).collect()
            }
            Type::Text | Type::Timestamp | Type::Duration | Type::Quantity | Type::Semver | Type::Type | Type::Any => {
                let fresh =
                    (1..).map(|number| made_up_text(name, number)).filter(|text| !demand.constants.contains(text));
                fresh
                    .take(2)
                    .chain(sizes().map(|size| Value::text("a".repeat(size))))
                    .chain([Value::text("")])
                    .collect()
            }
            Type::List | Type::Map => {
                let of = |numbers: Range<usize>| {
                    let texts = numbers.map(|number| made_up_text("", number));
                    match wanted {
                        Type::List => Value::list(texts),
                        _ => Value::map(texts.map(|text| (SmolStr::from(text.as_str()), text))),
                    }
                };
                [1..2, 2..3, 0..0].into_iter().chain(sizes().map(|size| 1..size + 1)).map(of).collect()
            }
        };
        extend_distinct(&mut values, constants.chain(others));
    }
    values
}

fn made_up_text(field: &str, number: usize) -> Value {
    Value::text(match field {
        "resourceVersion" => number.to_string(),
        _ if field.ends_with("Timestamp") || field.ends_with("Time") => format!("{}-01-01T00:00:00Z", 2020 + number),
        _ => format!("value-{number}"),
    })
}

/// The version that the rule pins, or else the known ones, those that it names, and one that stands for all others.
fn api_versions(demand: &Demand, watched: &KindRef, known: &[SmolStr]) -> Vec<Value> {
    let group = GroupKind::new(&watched.kind.group().replace('*', "example"), "");
    let api_version = |version: &str| Value::text(group.api_version(version));
    if let Some(pinned) = &watched.version {
        return vec![api_version(pinned)];
    }
    let named = demand.constants.iter().filter_map(|constant| constant.as_str().rsplit('/').next());
    let named = named.filter(|version| !version.is_empty());
    let mut all: Vec<_> = known.iter().map(SmolStr::as_str).chain(named).map(api_version).collect();
    let of_pattern = |text: &&Value| watched.kind.is_pattern() && watched.kind.matches_group(group_of(text.as_str()));
    all.extend(demand.constants.iter().filter(of_pattern).cloned());
    if builtin_kinds::is_builtin_group(group.group()) {
        all.push(api_version("v1"));
    }
    all.push(api_version(VERSION_PLACEHOLDER));
    all
}
