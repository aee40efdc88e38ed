//! Kinds from a cluster's discovery, and their schemas from its OpenAPI v3. Every user may read both.
//! Its objects, for a sample, take the right to list them.
//!
//! `run` does this too, so only what is needed is fetched, one document at a time, and little of that is decoded.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::AsyncReadExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::Client;
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{
    Catalog, Known, Schema,
    shape::{Components, Shape},
};
use crate::{
    diagnostic::error::{Error, Result},
    model::{group_kind::GroupKind, kind::KindRef},
    runtime::cluster::{
        discovery::{Discovery, Resource, group_version_path},
        error::ApiError,
    },
};

const MAX_DOCUMENT_BYTES: u64 = 64 << 20;
/// A kind with more objects is not sampled, since a part of it would make chains look empty.
const MAX_SAMPLED: usize = 2_000;
const JSON: &str = "application/json";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

#[derive(Deserialize)]
struct List {
    metadata: ListMeta,
    items: Option<Vec<serde_json::Value>>,
}

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow)]
    components: Schemas<'a>,
}

#[derive(Deserialize)]
struct Schemas<'a> {
    #[serde(borrow)]
    schemas: HashMap<String, &'a RawValue>,
}

#[derive(Deserialize)]
struct Tagged {
    #[serde(default, rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Tag>,
}

#[derive(Deserialize)]
struct Tag {
    #[serde(default)]
    group: String,
    version: SmolStr,
    kind: String,
}

/// Adds the groups of `named` to the catalog, where it has no CRD for a kind already. If one of them is not found,
/// every other group is added too, to have something to suggest.
pub(in crate::verify::check) async fn discover(
    discovery: &Discovery,
    named: &BTreeSet<GroupKind>,
    catalog: &mut Catalog,
) -> Result<()> {
    let groups = discovery.groups().await;
    let groups = groups.map_err(|error| Error::new(format!("cannot ask the cluster for its kinds: {error}")))?;
    let (needed, others): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| named.iter().any(|kind| kind.group() == group));
    for group in needed {
        add_group(discovery, group, catalog).await;
    }
    let is_found =
        |named: &GroupKind| named.group().contains('*') || catalog.kinds.keys().any(|kind| named.matches(kind));
    if !named.iter().all(is_found) {
        for group in others {
            add_group(discovery, group, catalog).await;
        }
    }
    catalog.is_complete = true;
    Ok(())
}

async fn add_group(discovery: &Discovery, group: String, catalog: &mut Catalog) {
    let served = match discovery.served_in(&group).await {
        Ok(served) => served,
        Err(error) => return drop(catalog.unanswered.insert(group, error.to_string())),
    };
    let mut kinds: BTreeMap<GroupKind, Known> = BTreeMap::new();
    for Resource { kind, version, plural, namespaced } in served {
        let known = Known { plural: Some(plural.into()), namespaced, versions: Vec::new() };
        kinds.entry(kind).or_insert(known).versions.push((version, Schema::NotFetched));
    }
    for (kind, known) in kinds {
        catalog.kinds.entry(kind).or_insert(known);
    }
}

/// Leaves none of `wanted` as [`Schema::NotFetched`].
pub(in crate::verify::check) async fn fetch_schemas(
    client: &Client,
    wanted: &BTreeSet<KindRef>,
    catalog: &mut Catalog,
) {
    for (named, shape) in fetch_shapes(client, wanted).await {
        let versions = catalog.kinds.get_mut(&named.kind).into_iter().flat_map(|known| &mut known.versions);
        for (_, schema) in versions.filter(|(version, _)| Some(version) == named.version.as_ref()) {
            *schema = shape.clone().map_or_else(Schema::Missing, Schema::Given);
        }
    }
}

/// The schema of each kind, or the reason why there is none.
pub(crate) async fn fetch_shapes(
    client: &Client,
    wanted: &BTreeSet<KindRef>,
) -> Vec<(KindRef, Result<Arc<Shape>, String>)> {
    let mut by_document: BTreeMap<String, Vec<&KindRef>> = BTreeMap::new();
    for named in wanted {
        let document = group_version_path(named.kind.group(), named.version.as_deref().unwrap_or_default());
        by_document.entry(document).or_default().push(named);
    }
    let mut fetched = Vec::new();
    for (document, kinds) in by_document {
        let shapes =
            get(client, &format!("/openapi/v3{document}"), JSON).await.and_then(|bytes| shapes(&bytes, &kinds));
        for named in kinds {
            let shape = match shapes.as_ref().map(|shapes| shapes.get(named)) {
                Ok(Some(shape)) => Ok(shape.clone()),
                Ok(None) => Err("the cluster publishes no schema for it".to_owned()),
                Err(cause) => Err(format!("the cluster did not give its schema: {cause}")),
            };
            fetched.push((named.clone(), shape));
        }
    }
    fetched
}

/// Adds the objects of `wanted` to the catalog's sample, or else the reason why they are not there.
pub(in crate::verify::check) async fn fetch_objects(
    discovery: &Discovery,
    wanted: BTreeSet<&KindRef>,
    catalog: &mut Catalog,
) {
    let mut kinds = BTreeMap::new();
    for named in wanted {
        let matching =
            catalog.kinds.keys().filter(|kind| !named.kind.group().contains('*') && named.kind.matches(kind));
        for kind in matching {
            let version = kinds.entry(kind.clone()).or_insert(None);
            *version = version.take().or_else(|| named.version.clone());
        }
    }
    catalog.sample.is_given = true;
    // What a file gives is not mixed with what the cluster has.
    kinds.retain(|kind, _| !catalog.sample.has(kind));
    for (kind, version) in kinds {
        let listed = async {
            let named = KindRef { kind: kind.clone(), version };
            let resource = discovery.resolve(&named).await.map_err(|error| error.to_string())?;
            let path = format!("{}?limit={MAX_SAMPLED}", resource.path(None));
            let accept = if kind.is_secret() { METADATA_ONLY } else { JSON };
            let List { metadata, items } = decode(&get(&discovery.client, &path, accept).await?)?;
            match metadata.continue_.filter(|token| !token.is_empty()) {
                Some(_) => Err(format!("it has more than {MAX_SAMPLED} objects; give some with `--sample`")),
                None => Ok((resource.type_meta(), items.unwrap_or_default())),
            }
        };
        match listed.await {
            Ok((meta, items)) => items.into_iter().for_each(|item| catalog.sample.add(item, &meta)),
            Err(reason) => drop(catalog.sample.unlisted.insert(kind, reason)),
        }
    }
}

fn shapes(document: &[u8], wanted: &[&KindRef]) -> Result<BTreeMap<KindRef, Arc<Shape>>, String> {
    let schemas = decode::<Document<'_>>(document)?.components.schemas;
    let mut names = Vec::new();
    // A schema's name ends in its kind, which saves looking into the others.
    for (name, raw) in schemas.iter().filter(|(name, _)| wanted.iter().any(|named| name.ends_with(named.kind.kind()))) {
        let tags = decode::<Tagged>(raw.get().as_bytes())?.kinds.into_iter();
        let kinds = tags.map(|tag| KindRef { kind: GroupKind::new(&tag.group, &tag.kind), version: Some(tag.version) });
        names.extend(kinds.filter(|kind| wanted.contains(&kind)).map(|kind| (kind, name.clone())));
    }
    let mut components = Components::new(schemas);
    let shape = |(kind, name): (_, String)| (kind, Arc::new(Shape::clone(&components.named(&name)).into_resource()));
    Ok(names.into_iter().map(shape).collect())
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|cause| format!("its answer cannot be read: {cause}"))
}

async fn get(client: &Client, path: &str, accept: &str) -> Result<Vec<u8>, String> {
    let request = http::Request::get(path).header(http::header::ACCEPT, accept).body(Vec::new());
    let body = client.request_stream(request.map_err(|cause| cause.to_string())?).await;
    let body = body.map_err(|cause| ApiError::from(cause).to_string())?;
    let mut bytes = Vec::new();
    std::pin::pin!(body).take(MAX_DOCUMENT_BYTES).read_to_end(&mut bytes).await.map_err(|cause| cause.to_string())?;
    Ok(bytes)
}
