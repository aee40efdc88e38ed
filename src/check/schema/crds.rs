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
    input::{
        files::{files_under, is_yaml_name, read_file},
        yaml,
    },
    model::group_kind::GroupKind,
};

/// A provider's release is one file, and `kubectl get crds -o yaml` on a large cluster is tens of megabytes.
const MAX_FILE_BYTES: usize = 256 << 20;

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
        for file in files_under(path, is_yaml_name)? {
            let source = read_file(&file, MAX_FILE_BYTES)?;
            // A folder may hold anything else, such as templates that are not yet YAML.
            if !source.text.contains("CustomResourceDefinition") {
                continue;
            }
            for document in yaml::objects(&source)? {
                found += add(&mut catalog, &document, false)
                    .map_err(|error| error.at(&document.place(&source)).without_its_line())?;
            }
        }
        if found == 0 {
            return Err(Error::new(format!("there is no CustomResourceDefinition in {}", path.display()))
                .help("`kubectl get crds -o yaml` writes those of a cluster"));
        }
    }
    Ok(catalog)
}

/// Gives how many CRDs `document` holds. The items of a typed list do not say their own kind.
fn add(catalog: &mut Catalog, document: &Json, in_list_of_crds: bool) -> Result<usize> {
    let kind = document["kind"].as_str().unwrap_or_default();
    if let Some(items) = document["items"].as_array().filter(|_| kind.ends_with("List")).or(document.as_array()) {
        return items.iter().map(|item| add(catalog, item, kind == "CustomResourceDefinitionList")).sum();
    }
    // Without names it is a patch, such as kustomize applies.
    if !(in_list_of_crds || kind == "CustomResourceDefinition") || document["spec"]["names"].is_null() {
        return Ok(0);
    }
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
        known.versions.extend(version.served.unwrap_or(true).then_some((version.name, schema)));
    }
    known.versions.sort_by_cached_key(|(name, _)| Reverse(kube::core::Version::parse(name).priority()));
    Ok(1)
}
