//! Random objects, in which a field's name says what type it usually has.

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value as Json, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sort {
    Bool,
    Int,
    Float,
    Text,
    Texts,
    Ints,
    Labels,
    Items,
    Item,
}

use Sort::{Bool, Float, Int, Ints, Item, Items, Labels, Text, Texts};

pub(super) const SORTS: &[Sort] = &[Bool, Int, Float, Text, Texts, Ints, Labels, Items, Item];
pub(super) const FIELDS: [(&str, Sort); 10] = [
    ("b", Bool),
    ("n", Int),
    ("f", Float),
    ("s", Text),
    ("t", Text),
    ("ss", Texts),
    ("ns", Ints),
    ("m", Labels),
    ("items", Items),
    ("o", Item),
];
pub(super) const TEXTS: &[&str] = &["", "a", "b", "s", "ab", "a,b", " Ab ", "Éa", "aXa", "1", "2Ki"];
pub(super) const INTS: &[i64] = &[0, 0, 1, 1, 2, -3, 7, i64::MAX];
pub(super) const FLOATS: &[f64] = &[0.0, 0.5, -1.5, 2.0, 1e300];

/// A strategy for each sort that nests no deeper than `depth`, in the order of `SORTS`.
fn values(depth: u8, with_nulls: bool) -> Vec<BoxedStrategy<Json>> {
    let mut values = vec![
        any::<bool>().prop_map(Json::from).boxed(),
        select(INTS).prop_map(Json::from).boxed(),
        select(FLOATS).prop_map(Json::from).boxed(),
        select(TEXTS).prop_map(Json::from).boxed(),
        vec(select(TEXTS), 0..4).prop_map(Json::from).boxed(),
        vec(select(INTS), 0..4).prop_map(Json::from).boxed(),
        btree_map(select(&TEXTS[..4]), select(TEXTS), 0..4).prop_map(Json::from_iter).boxed(),
    ];
    if let Some(depth) = depth.checked_sub(1) {
        let item = item(depth, with_nulls);
        values.extend([vec(item.clone(), 0..4).prop_map(Json::from).boxed(), item]);
    }
    values
}

/// Now and then a field is missing, null or of another sort.
fn item(depth: u8, with_nulls: bool) -> BoxedStrategy<Json> {
    let values = values(depth, with_nulls);
    let odd = prop::strategy::Union::new(values.iter().cloned().chain(with_nulls.then(|| Just(Json::Null).boxed())));
    let field = |(name, sort): (&'static str, Sort)| {
        let value = prop_oneof![15 => values.get(sort as usize)?.clone(), 1 => odd.clone()];
        Some(prop::option::weighted(0.9, (Just(name), value)))
    };
    FIELDS
        .into_iter()
        .filter_map(field)
        .collect::<Vec<_>>()
        .prop_map(|fields| fields.into_iter().flatten().collect())
        .boxed()
}

pub(super) fn object(with_nulls: bool) -> impl Strategy<Value = Json> + Clone {
    let labels = values(0, false)[Labels as usize].clone();
    (item(2, with_nulls), [select(TEXTS), select(TEXTS), select(TEXTS)], labels).prop_map(
        |(mut object, [name, uid, version], labels)| {
            object["metadata"] = json!({"name": name, "uid": uid, "resourceVersion": version, "labels": labels});
            object["apiVersion"] = json!("a/v1");
            object["kind"] = json!("A");
            object
        },
    )
}

/// One small edit, which is what a digest or a projection could miss.
#[derive(Clone, Debug)]
pub(super) struct Edit {
    way: Vec<Index>,
    value: Json,
}

pub(super) fn edit() -> impl Strategy<Value = Edit> {
    let mut values = values(1, true);
    values.extend([values[Text as usize].clone(), Just(Json::Null).boxed(), Just(Json::Null).boxed()]);
    (vec(any::<Index>(), 1..6), prop::strategy::Union::new(values)).prop_map(|(way, value)| Edit { way, value })
}

impl Edit {
    pub fn applied_to(&self, object: &Json) -> Json {
        let mut edited = object.clone();
        let mut place = &mut edited;
        for step in &self.way {
            let keys = place.as_object().into_iter().flat_map(|fields| fields.keys());
            let keys: Vec<_> = keys.filter(|key| !["apiVersion", "kind"].contains(&key.as_str())).cloned().collect();
            place = match (keys.len(), place.as_array().map_or(0, Vec::len)) {
                (0, 0) => break,
                (0, length) => &mut place[step.index(length)],
                _ => &mut place[step.get(&keys)],
            };
        }
        *place = self.value.clone();
        edited
    }
}
