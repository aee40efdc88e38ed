//! The manifests that each experiment starts from.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};
use smol_str::SmolStr;

use super::objects::{Namer, ObjectPattern};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::{did_you_mean, printable},
    },
    model::{
        group_kind::GroupKind,
        kind::{KindRef, ObjectKey},
        value::{Value, reference::PAYLOAD_KEYS},
    },
    verify::recording::objects::read_objects,
};

/// Each experiment creates them all, and there are several experiments for each.
const MAX_OBJECTS: usize = 500;
/// What `kubectl get -o yaml` prints of how an object was made and stored.
const SET_BY_THE_SERVER: [&str; 9] = [
    "generateName",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The UID of each object that has been created.
pub(super) type Uids = BTreeMap<ObjectPattern, String>;

#[derive(Clone, Debug)]
pub(super) struct Manifest {
    pub object: ObjectPattern,
    pub version: SmolStr,
    pub json: Json,
    /// Its file and line.
    place: String,
}

#[derive(Debug)]
pub(crate) struct Fixture {
    pub(super) paths: Vec<PathBuf>,
    /// Each comes after its owners.
    pub(super) manifests: Vec<Manifest>,
    /// The metadata of its Namespace, whose labels and annotations each new namespace gets.
    pub(super) namespace_metadata: Json,
    /// The name that its objects give their namespace, if any does.
    namespace: Option<String>,
}

impl Manifest {
    pub fn new(mut json: Json, place: String) -> Result<Self> {
        let text = |json: &Json, pointer| json.pointer(pointer).and_then(Json::as_str).unwrap_or_default().to_owned();
        let [api_version, kind, name] = ["/apiVersion", "/kind", "/metadata/name"].map(|pointer| text(&json, pointer));
        for (value, key) in [(&api_version, "apiVersion"), (&kind, "kind"), (&name, "metadata.name")] {
            if value.is_empty() {
                return Err(Error::new(format!("{place}: the object has no `{key}`")));
            }
        }
        let kind = GroupKind::of(&api_version, &kind);
        if let Some(metadata) = json["metadata"].as_object_mut() {
            metadata.retain(|key, _| !SET_BY_THE_SERVER.contains(&key.as_str()));
        }
        let owners = &json["metadata"]["ownerReferences"];
        if !owners.is_null() && !owners.as_array().is_some_and(|owners| owners.iter().all(Json::is_object)) {
            return Err(Error::new(format!("{place}: `ownerReferences` must be a list of references")));
        }
        if kind.is_secret() {
            encode_string_data(&mut json);
        }
        let version = api_version.rsplit('/').next().unwrap_or_default().into();
        Ok(Self { object: ObjectPattern::new(&kind, &name), version, json, place })
    }

    pub fn kind(&self) -> KindRef {
        KindRef { kind: self.object.group_kind(), version: Some(self.version.clone()) }
    }

    pub fn key(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new(&self.object.group_kind(), namespace, self.object.name.clone())
    }

    pub fn error(&self, message: &str) -> Error {
        Error::new(format!("{}: {} {message}", self.place, self.object))
    }

    pub fn owners(&self) -> impl Iterator<Item = ObjectPattern> {
        self.json["metadata"]["ownerReferences"].as_array().into_iter().flatten().map(owner_of)
    }

    /// Whether the fixture plays its controller.
    pub fn is_stub(&self) -> bool {
        !Value::from(&self.json["status"]).entries().is_empty()
    }
}

fn owner_of(reference: &Json) -> ObjectPattern {
    let [api_version, kind, name] =
        ["apiVersion", "kind", "name"].map(|key| reference[key].as_str().unwrap_or_default());
    ObjectPattern::new(&GroupKind::of(api_version, kind), name)
}

/// As the server would, so that a change finds each value where it is on the live object.
fn encode_string_data(secret: &mut Json) {
    let texts = secret["stringData"].as_object().cloned().unwrap_or_default();
    if texts.values().all(Json::is_string) && (secret["data"].is_null() || secret["data"].is_object()) {
        for (key, text) in texts {
            secret["data"][&key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
            secret["stringData"] = Json::Null;
        }
    }
}

impl Fixture {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut manifests = Vec::new();
        for path in paths {
            if !path.is_file() && !path.is_dir() && (path.exists() || path.as_os_str() == "-") {
                return Err(Error::new(format!(
                    "a fixture must be a file or a folder, and {} is neither",
                    path.display()
                ))
                .help("a finding names its fixture, so that it can be replayed"));
            }
            for found in read_objects(path, |_| true)? {
                // A folder may also hold rules and findings.
                if !found.is_among_others || found.json.get("apiVersion").is_some() {
                    manifests.push(Manifest::new(found.json, format!("{}:{}", found.file, found.line))?);
                }
            }
        }
        Self::new(paths.to_vec(), manifests)
    }

    pub(super) fn new(paths: Vec<PathBuf>, manifests: Vec<Manifest>) -> Result<Self> {
        let mut namespace = None;
        let mut seen = BTreeSet::new();
        for (count, manifest) in manifests.iter().enumerate() {
            if count == MAX_OBJECTS {
                return Err(manifest.error(&format!("is past the limit of {MAX_OBJECTS} objects in a fixture")));
            }
            if !seen.insert(&manifest.object) {
                return Err(manifest.error("is in the fixture twice"));
            }
            let key = if manifest.object.group_kind().is_namespace() { "name" } else { "namespace" };
            if let Some(own) = manifest.json["metadata"][key].as_str().filter(|own| !own.is_empty())
                && let first = namespace.get_or_insert_with(|| own.to_owned())
                && first != own
            {
                let message = format!("is in the namespace {}, and others are in {}", printable(own), printable(first));
                return Err(manifest.error(&message).help("each experiment has one new namespace for all the objects"));
            }
        }
        let (namespaces, manifests): (Vec<_>, Vec<_>) =
            manifests.into_iter().partition(|manifest| manifest.object.group_kind().is_namespace());
        if manifests.is_empty() {
            return Err(Error::new("the fixture has no object"));
        }
        let namespace_metadata = namespaces.first().map_or(json!({}), |given| given.json["metadata"].clone());
        Ok(Self { paths, manifests: owners_first(manifests)?, namespace_metadata, namespace })
    }

    pub(super) fn get(&self, object: &ObjectPattern) -> Option<&Manifest> {
        self.manifests.iter().find(|manifest| manifest.object == *object)
    }

    pub(super) fn namer(&self) -> Namer {
        Namer::new(self.manifests.iter().map(|manifest| manifest.object.name.as_str()))
    }

    /// The object to create in `namespace`, or in none if that is empty. It lacks the owners that do not exist yet.
    pub(super) fn place(&self, manifest: &Manifest, namespace: &str, uids: &Uids) -> Json {
        let mut json = manifest.json.clone();
        if !namespace.is_empty() {
            if let Some(own) = &self.namespace {
                rename_namespace(&mut json, own, namespace);
            }
            json["metadata"]["namespace"] = namespace.into();
        }
        if let Some(owners) = json.pointer_mut("/metadata/ownerReferences").and_then(Json::as_array_mut) {
            owners.retain_mut(|owner| {
                owner["uid"] = json!(uids.get(&owner_of(owner)));
                owner["uid"].is_string()
            });
        }
        json
    }
}

/// References that name the fixture's namespace go with it.
fn rename_namespace(json: &mut Json, from: &str, to: &str) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| rename_namespace(item, from, to)),
        Json::Object(fields) => {
            for (key, value) in fields.iter_mut().filter(|(key, _)| !PAYLOAD_KEYS.contains(&key.as_str())) {
                if (key == "namespace" || key.ends_with("Namespace")) && value == from {
                    *value = to.into();
                }
                rename_namespace(value, from, to);
            }
        }
        _ => {}
    }
}

/// Otherwise they stay in the order of the files.
fn owners_first(mut waiting: Vec<Manifest>) -> Result<Vec<Manifest>> {
    let all: BTreeSet<_> = waiting.iter().map(|manifest| manifest.object.clone()).collect();
    for manifest in &waiting {
        if let Some(owner) = manifest.owners().find(|owner| !all.contains(owner)) {
            let written = |object: &ObjectPattern| format!("{}/{}", object.group_kind(), printable(&object.name));
            return Err(manifest
                .error(&format!("has the owner {}, which is not in the fixture", written(&owner)))
                .maybe_help(did_you_mean(&written(&owner), all.iter().map(written))));
        }
    }
    let mut placed = BTreeSet::new();
    let mut ordered = Vec::new();
    while let Some(first) = waiting.first() {
        let Some(next) = waiting.iter().position(|it| it.owners().all(|owner| placed.contains(&owner))) else {
            return Err(first.error("has owners that own each other in a circle"));
        };
        placed.insert(waiting[next].object.clone());
        ordered.push(waiting.remove(next));
    }
    Ok(ordered)
}
