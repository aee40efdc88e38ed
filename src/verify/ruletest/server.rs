//! Plays the API server in a test: it holds the objects, and fills in `uid`, `resourceVersion` and `generation`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use crate::{
    diagnostic::error::{Error, Result},
    model::{
        builtin_kinds,
        group_kind::GroupKind,
        kind::ObjectKey,
        pattern::{AMBIGUITY_HELP, KeyPattern},
        value::Value,
    },
};

#[derive(Default)]
pub(super) struct Server {
    objects: BTreeMap<ObjectKey, Json>,
    /// Of all the objects that it has ever held.
    kinds: BTreeSet<GroupKind>,
    counter: u64,
}

pub(super) fn key_of(object: &Json) -> Result<ObjectKey> {
    let text = |pointer: &str, required: bool| match object.pointer(pointer) {
        Some(Json::String(text)) if !text.is_empty() || !required => Ok(text.as_str()),
        None | Some(Json::Null) if !required => Ok(""),
        found => {
            let field = pointer[1..].replace('/', ".");
            let fault = if found.is_none() { "is missing" } else { "must be a string" };
            Err(Error::new(format!("the object's `{field}` {fault}")))
        }
    };
    for map in ["labels", "annotations"] {
        let entries = object["metadata"][map].as_object().into_iter().flatten();
        if let Some((key, _)) = entries.into_iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
            return Err(Error::new(format!("the value of `{key}` in `metadata.{map}` must be a string"))
                .help("put it in quotes"));
        }
    }
    let kind = GroupKind::of(text("/apiVersion", true)?, text("/kind", true)?);
    Ok(ObjectKey::new(&kind, text("/metadata/namespace", false)?, text("/metadata/name", true)?))
}

/// What `pattern` names in each of `kinds` that it matches.
pub(super) fn keys_like<'k>(
    pattern: &KeyPattern,
    kinds: impl IntoIterator<Item = &'k GroupKind>,
) -> impl Iterator<Item = ObjectKey> {
    let kinds = kinds.into_iter().filter(|kind| pattern.kind.matches(kind));
    kinds.map(|kind| ObjectKey::new(kind, pattern.namespace.clone(), pattern.name.clone()))
}

/// `object` without what the server fills in, and without nulls.
pub(super) fn content(object: &Json) -> Value {
    let mut object = object.clone();
    json_patch::merge(&mut object, &json!({"metadata": {"uid": null, "resourceVersion": null, "generation": null}}));
    Value::from(&object)
}

/// The part of `object` whose changes raise its generation.
fn generational(object: &Json) -> (Value, bool) {
    let mut rest = object.clone();
    json_patch::merge(&mut rest, &json!({"metadata": null, "status": null}));
    (Value::from(&rest), object["metadata"]["deletionTimestamp"].is_null())
}

impl Server {
    pub fn kinds(&self) -> impl Iterator<Item = &GroupKind> {
        self.objects.keys().map(|key| &key.kind)
    }

    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.objects.keys()
    }

    pub fn create(&mut self, object: Json) -> Result<Json> {
        let key = key_of(&object)?;
        if self.objects.contains_key(&key) {
            return Err(Error::new(format!("{key} is already there")).help("change it with a `patch` step"));
        }
        Ok(self.store(key, object))
    }

    /// `None` if the patch changes nothing, so that there is no event.
    pub fn patch(&mut self, pattern: &KeyPattern, patch: &Json) -> Result<Option<Json>> {
        let key = self.find(pattern)?;
        let last = self.objects[&key].clone();
        let mut object = last.clone();
        json_patch::merge(&mut object, &json!({"metadata": {"resourceVersion": null, "generation": null}}));
        json_patch::merge(&mut object, patch);
        if key_of(&object)? != key {
            return Err(Error::new("a patch cannot change an object's kind, namespace or name"));
        }
        Ok(Some(self.store(key, object)).filter(|object| Value::from(object) != Value::from(&last)))
    }

    pub fn delete(&mut self, pattern: &KeyPattern) -> Result<Json> {
        let key = self.find(pattern)?;
        let mut last = self.objects.remove(&key).unwrap_or_default();
        last["metadata"]["resourceVersion"] = self.next_version(&last);
        Ok(last)
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.objects.remove(key);
    }

    /// Makes `items` all the objects of `kind`.
    pub fn replace(&mut self, kind: &GroupKind, items: Vec<Json>) -> Result<Vec<Json>> {
        let mut listed = BTreeMap::new();
        for item in items {
            let key = key_of(&item)?;
            if key.kind != *kind {
                return Err(Error::new(format!("{key} is in a list of {kind}")));
            }
            if listed.insert(key.clone(), item).is_some() {
                return Err(Error::new(format!("{key} is in the list twice")));
            }
        }
        self.objects.retain(|key, _| key.kind != *kind || listed.contains_key(key));
        Ok(listed.into_iter().map(|(key, item)| self.store(key, item)).collect())
    }

    fn store(&mut self, key: ObjectKey, mut object: Json) -> Json {
        for field in ["uid", "resourceVersion"] {
            if let Some(number @ Json::Number(_)) = object["metadata"].get_mut(field) {
                *number = number.to_string().into();
            }
        }
        let given = |field: &str| Some(object["metadata"][field].clone()).filter(|value| !value.is_null());
        let is_same_object = |last: &Json| given("uid").is_none_or(|uid| uid == last["metadata"]["uid"]);
        let last = self.objects.remove(&key).filter(is_same_object).unwrap_or_default();
        let kept = |field: &str| Some(last["metadata"][field].clone()).filter(|value| !value.is_null());

        let raised = i64::from(last.is_null() || generational(&last) != generational(&object));
        let counted = || last["metadata"]["generation"].as_i64().unwrap_or(0).saturating_add(raised).into();
        let generation = given("generation").or_else(|| (!builtin_kinds::lacks_generation(&key.kind)).then(counted));
        let is_unchanged = content(&last) == content(&object) && kept("generation") == generation;
        let version = given("resourceVersion")
            .or(kept("resourceVersion").filter(|_| is_unchanged))
            .unwrap_or_else(|| self.next_version(&last));
        self.counter += 1;
        let uid = given("uid")
            .or(kept("uid"))
            .unwrap_or_else(|| format!("00000000-0000-4000-8000-{:012}", self.counter).into());
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"uid": uid, "resourceVersion": version, "generation": generation}}),
        );
        self.kinds.insert(key.kind.clone());
        self.objects.insert(key, object.clone());
        object
    }

    /// Higher than any so far, and than the one that `last` was given.
    fn next_version(&mut self, last: &Json) -> Json {
        let given = last["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse::<u32>().ok());
        self.counter = self.counter.max(given.unwrap_or(0).into()).max(100) + 1;
        self.counter.to_string().into()
    }

    pub fn find(&self, pattern: &KeyPattern) -> Result<ObjectKey> {
        let mut found = keys_like(pattern, &self.kinds).filter(|key| self.objects.contains_key(key));
        match (found.next(), found.next()) {
            (Some(key), None) => Ok(key),
            (Some(one), Some(other)) => {
                Err(Error::new(format!("{pattern} may be a {} or a {}", one.kind, other.kind)).help(AMBIGUITY_HELP))
            }
            (None, _) => {
                let help = pattern.nearest(self.objects.keys().cloned()).map(|key| format!("did you mean `{key}`?"));
                Err(Error::new(format!("{pattern} is not there")).maybe_help(help))
            }
        }
    }
}
