//! Finds the fields that a Rust type reads, so that a cache holds no others.
//!
//! serde tells a deserializer the field names of each struct. A probe follows one path, notes what is asked for at its
//! end, and gives up. Whatever is not a struct or a list of them is kept whole, which is always right.

use std::{
    any::TypeId,
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
};

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor,
    value::Error,
};

use crate::{
    engine::track::scope::Fields,
    model::value::projection::{FieldPath, Keep, Projection, Segment},
    runtime::sync::lock,
};

/// Below this depth all is kept. The deeper fields of a large type would cost more to look up than they save.
const MAX_DEPTH: usize = 6;

/// What a cached read of `K` needs. It lacks `managedFields`, which are often half of an object.
pub(super) fn cached<K: DeserializeOwned + 'static>() -> Arc<Fields> {
    static KNOWN: LazyLock<Mutex<HashMap<TypeId, Arc<Fields>>>> = LazyLock::new(Mutex::default);
    let find = || {
        let mut projection = projection::<K>();
        projection.leave_out(&["metadata", "managedFields"]);
        Fields::new(projection)
    };
    lock(&KNOWN).entry(TypeId::of::<K>()).or_insert_with(find).clone()
}

pub(super) fn projection<K: DeserializeOwned>() -> Projection {
    let mut projection = Projection::default();
    add::<K>(&FieldPath::default(), &mut projection);
    projection
}

fn add<K: DeserializeOwned>(path: &FieldPath, projection: &mut Projection) {
    let mut asked = Asked::Anything;
    if path.0.len() < MAX_DEPTH {
        drop(K::deserialize(Probe { path: &path.0, asked: &mut asked }));
    }
    match asked {
        // A hand-written type may name no field, and still read some.
        Asked::Anything | Asked::Struct([]) => projection.add(path, Keep::Whole),
        Asked::List => add::<K>(&path.then(Segment::Elements), projection),
        Asked::Struct(fields) => {
            for field in fields {
                add::<K>(&path.then(Segment::Field((*field).into())), projection);
            }
        }
    }
}

enum Asked {
    Struct(&'static [&'static str]),
    List,
    Anything,
}

/// A document that has only `path`.
struct Probe<'a> {
    path: &'a [Segment],
    asked: &'a mut Asked,
}

fn give_up<T>() -> Result<T, Error> {
    Err(Error::custom("the probe has ended"))
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        give_up()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.path.is_empty() {
            *self.asked = Asked::List;
            return give_up();
        }
        visitor.visit_seq(Inside(Some(self)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.path.is_empty() {
            *self.asked = Asked::Struct(fields);
            return give_up();
        }
        visitor.visit_map(Inside(Some(self)))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct map enum identifier ignored_any
    }
}

/// The one field or element that the path leads to.
struct Inside<'a>(Option<Probe<'a>>);

impl<'a> Inside<'a> {
    fn take(&mut self) -> Option<Probe<'a>> {
        let Probe { path, asked } = self.0.take()?;
        Some(Probe { path: &path[1..], asked })
    }
}

impl<'de> MapAccess<'de> for Inside<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        match self.0.as_ref().map(|probe| &probe.path[0]) {
            Some(Segment::Field(key)) => seed.deserialize(key.as_str().into_deserializer()).map(Some),
            _ => give_up(),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.take().map_or_else(give_up, |probe| seed.deserialize(probe))
    }
}

impl<'de> SeqAccess<'de> for Inside<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.take().map_or_else(give_up, |probe| seed.deserialize(probe)).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use k8s_openapi::{
        api::core::v1::Pod, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    };
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::model::value::decode::decode_json;

    fn kept<K: DeserializeOwned + 'static>(object: &Value) -> Value {
        decode_json(object, &cached::<K>().projection).body.to_json()
    }

    #[test]
    #[expect(dead_code, reason = "only the names of the fields matter")]
    fn a_partial_struct_keeps_its_fields_and_no_others() {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Part {
            #[serde(alias = "oldName")]
            new_name: Option<bool>,
        }
        #[derive(Deserialize)]
        struct Flat {
            #[serde(flatten)]
            part: Part,
        }
        #[derive(Deserialize)]
        struct Partial {
            one: Option<Box<Part>>,
            many: Vec<Part>,
            map: BTreeMap<String, Part>,
            flat: Flat,
        }
        let part = json!({"newName": true, "oldName": false, "other": 1});
        let trimmed = json!({"newName": true, "oldName": false});
        assert_eq!(
            kept::<Partial>(&json!({"one": part, "many": [part], "map": {"a": part}, "flat": part, "other": part})),
            json!({"one": trimmed, "many": [trimmed], "map": {"a": part}, "flat": part})
        );
    }

    #[test]
    fn a_whole_type_loses_only_its_managed_fields() {
        let env = json!([{"name": "a", "valueFrom": {"secretKeyRef": {"key": "k", "name": "s"}}}]);
        let spec = json!({"containers": [{"name": "c", "env": env, "resources": {"limits": {"cpu": "1"}}}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        let mut with_more = pod.clone();
        with_more["metadata"]["managedFields"] = json!([{"manager": "m"}]);
        assert_eq!(kept::<Pod>(&with_more), pod);
        assert_eq!(kept::<kube::api::DynamicObject>(&with_more), pod);

        let schema = (0..20).fold(json!({"type": "string"}), |inner, _| json!({"not": inner}));
        let spec = json!({"versions": [{"schema": {"openAPIV3Schema": schema}}]});
        assert_eq!(kept::<CustomResourceDefinition>(&json!({"spec": spec}))["spec"], spec);
    }
}
