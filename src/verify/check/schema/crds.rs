//! Kinds from files of CustomResourceDefinitions.

use std::{cmp::Reverse, path::Path, sync::Arc};

use serde::Deserialize;
use serde_json::Value as Json;
use smol_str::SmolStr;

use super::{
    Catalog, Known, Schema,
    shape::{Components, Shape, Written},
};
use crate::{
    diagnostic::error::{Error, Result},
    model::group_kind::GroupKind,
    verify::recording::objects::{Found, read_objects},
};

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: Names,
    scope: Scope,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Names {
    kind: String,
    plural: Option<SmolStr>,
}

#[derive(Deserialize, PartialEq)]
enum Scope {
    Namespaced,
    Cluster,
}

#[derive(Deserialize)]
struct Version {
    name: SmolStr,
    served: Option<bool>,
    schema: Option<Validation>,
}

#[derive(Deserialize)]
struct Validation {
    #[serde(rename = "openAPIV3Schema")]
    open_api: Option<Written>,
}

/// The CRDs in files and folders. Where a version of a kind is given twice, the later one counts.
pub(crate) fn load(paths: &[impl AsRef<Path>]) -> Result<Catalog> {
    let mut catalog = Catalog::default();
    for path in paths.iter().map(AsRef::as_ref) {
        let mut found = 0;
        for Found { json, file, line, .. } in read_objects(path, may_be_a_crd)? {
            if is_a_crd(&json) {
                add(&mut catalog, &json)
                    .map_err(|error| Error::new(format!("{file}:{line}:1: {}", error.message())))?;
                found += 1;
            }
        }
        if found == 0 {
            return Err(Error::new(format!("there is no CustomResourceDefinition in {}", path.display()))
                .help("`kubectl get crds -o yaml` writes those of a cluster"));
        }
    }
    Ok(catalog)
}

/// A folder may hold anything else, such as templates that are not yet YAML.
fn may_be_a_crd(text: &[u8]) -> bool {
    ["CustomResourceDefinition", "plural"].iter().any(|word| memchr::memmem::find(text, word.as_bytes()).is_some())
}

/// Some tools save CRDs without their `kind`. One without names is a patch, such as kustomize applies.
fn is_a_crd(document: &Json) -> bool {
    let spec = &document["spec"];
    let has_their_shape = || spec["group"].is_string() && spec["versions"].is_array();
    !spec["names"].is_null()
        && document["kind"].as_str().map_or_else(has_their_shape, |kind| kind == "CustomResourceDefinition")
}

fn add(catalog: &mut Catalog, document: &Json) -> Result<()> {
    let spec = Spec::deserialize(&document["spec"]).map_err(|cause| {
        let name = document["metadata"]["name"].as_str().unwrap_or_default();
        Error::new(format!("cannot read the CustomResourceDefinition `{name}`: {cause}"))
    })?;
    let known = Known { plural: spec.names.plural, namespaced: spec.scope == Scope::Namespaced, versions: Vec::new() };
    let known = catalog.kinds.entry(GroupKind::new(&spec.group, &spec.names.kind)).or_insert(known);
    for version in spec.versions {
        known.versions.retain(|(name, _)| *name != version.name);
        let schema = match version.schema.and_then(|schema| schema.open_api) {
            Some(written) => {
                Schema::Given(Arc::new(Shape::clone(&Components::default().shape(&written)).into_resource()))
            }
            None => Schema::Missing("its CRD has no schema".to_owned()),
        };
        if version.served.unwrap_or(true) {
            known.versions.push((version.name, schema));
        }
    }
    known.versions.sort_by_cached_key(|(name, _)| Reverse(kube::core::Version::parse(name).priority()));
    Ok(())
}
