//! Kinds from a cluster's discovery, and their schemas from its OpenAPI v3. Every user may read both.
//!
//! `run` does this too, so only what is needed is fetched, one document at a time, and little of that is decoded.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::AsyncReadExt;
use kube::Client;
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{
    Catalog, Known, Schema,
    shape::{Components, Shape},
};
use crate::{
    cluster::{
        discovery::{Discovery, Resource},
        error::ApiError,
    },
    diagnostic::error::{Error, Result},
    model::{group_kind::GroupKind, kind::KindRef},
};

const MAX_DOCUMENT_BYTES: u64 = 64 << 20;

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
pub(in crate::check) async fn discover(
    discovery: &Discovery,
    named: &BTreeSet<GroupKind>,
    catalog: &mut Catalog,
) -> Result<()> {
    let groups = discovery.groups().await;
    let groups = groups.map_err(|problem| Error::new(format!("cannot ask the cluster for its kinds: {problem}")))?;
    let (needed, others): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| named.iter().any(|kind| kind.group() == group));
    for group in needed {
        add_group(discovery, group, catalog).await;
    }
    if !named.iter().all(|kind| catalog.kinds.contains_key(kind)) {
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
        Err(problem) => return drop(catalog.unanswered.insert(group, problem.to_string())),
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
pub(in crate::check) async fn fetch_schemas(client: &Client, wanted: &BTreeSet<KindRef>, catalog: &mut Catalog) {
    let mut by_document: BTreeMap<String, Vec<&KindRef>> = BTreeMap::new();
    for named in wanted {
        let document = path(named.kind.group(), named.version.as_deref().unwrap_or_default());
        by_document.entry(document).or_default().push(named);
    }
    for (document, kinds) in by_document {
        let shapes = get(client, &format!("/openapi/v3/{document}")).await.and_then(|bytes| shapes(&bytes, &kinds));
        for named in kinds {
            let versions = catalog.kinds.get_mut(&named.kind).into_iter().flat_map(|known| &mut known.versions);
            for (_, schema) in versions.filter(|(version, _)| Some(version) == named.version.as_ref()) {
                *schema = match shapes.as_ref().map(|shapes| shapes.get(named)) {
                    Ok(Some(shape)) => Schema::Given(shape.clone()),
                    Ok(None) => Schema::Missing("the cluster publishes no schema for it".to_owned()),
                    Err(cause) => Schema::Missing(format!("the cluster did not give its schema: {cause}")),
                };
            }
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

fn path(group: &str, version: &str) -> String {
    if group.is_empty() { format!("api/{version}") } else { format!("apis/{group}/{version}") }
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|cause| format!("its answer cannot be read: {cause}"))
}

async fn get(client: &Client, path: &str) -> Result<Vec<u8>, String> {
    let request = http::Request::get(path).header(http::header::ACCEPT, "application/json").body(Vec::new());
    let body = client.request_stream(request.map_err(|cause| cause.to_string())?).await;
    let body = body.map_err(|cause| ApiError::from(cause).to_string())?;
    let mut bytes = Vec::new();
    std::pin::pin!(body).take(MAX_DOCUMENT_BYTES).read_to_end(&mut bytes).await.map_err(|cause| cause.to_string())?;
    Ok(bytes)
}
