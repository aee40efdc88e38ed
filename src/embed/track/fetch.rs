//! Asks the server for the objects in a scope, where no cache can answer.

use kube::{
    Client,
    api::{GetParams, ListParams},
    core::Request,
};
use smol_str::SmolStr;

use crate::{
    engine::track::{
        read::Found,
        scope::{ApiKind, Detail, Fields, Scope, Which},
    },
    model::value::{
        cursor::Cursor,
        decode::{Object, TypeMeta, decode_object},
        projection::Projection,
    },
    runtime::cluster::{
        discovery::{Resource, escaped},
        error::ApiError,
        response::{call, call_if_found, patiently},
    },
};

/// What the server had in a scope.
pub(super) struct Fetched {
    pub found: Found,
    /// That of the object or the list. An object that was not found has none.
    pub version: Option<SmolStr>,
}

pub(super) async fn fetch(client: &Client, scope: &Scope, detail: Detail) -> Result<Fetched, ApiError> {
    let ApiKind { named, plural } = &*scope.kind;
    let resource = Resource {
        kind: named.kind.clone(),
        version: named.version.clone().unwrap_or_default(),
        plural: plural.to_string(),
        namespaced: !scope.namespace.is_empty(),
    };
    let collection = Request::new(resource.path(Some(&escaped(&scope.namespace))));
    let (items, version) = match &scope.which {
        Which::Name(name) => {
            let name = escaped(name);
            let request = || match detail {
                Detail::Metadata => collection.get_metadata(&name, &GetParams::default()),
                Detail::Whole => collection.get(&name, &GetParams::default()),
            };
            let get = || call_if_found::<serde_json::Value>(client, request());
            let object = patiently(get).await?;
            let version = object.as_ref().map(version_of);
            (object.into_iter().collect(), version)
        }
        Which::Labels(selector) => {
            let label_selector = (!selector.selects_all()).then(|| selector.to_string());
            let params = ListParams { label_selector, ..ListParams::default() };
            let request = || match detail {
                Detail::Metadata => collection.list_metadata(&params),
                Detail::Whole => collection.list(&params),
            };
            let mut list: serde_json::Value = patiently(|| call(client, request())).await?;
            let items = list.get_mut("items").and_then(|items| items.as_array_mut()).map(std::mem::take);
            (items.unwrap_or_default(), Some(version_of(&list)))
        }
    };
    let meta = resource.type_meta();
    let objects = items.iter().map(|item| object_of(item, &meta)).collect::<Result<_, _>>();
    Ok(Fetched { found: Found::new(objects.map_err(ApiError::Broken)?), version })
}

fn version_of(json: &serde_json::Value) -> SmolStr {
    json["metadata"]["resourceVersion"].as_str().unwrap_or_default().into()
}

/// The object as a watch of all its fields would give it.
pub(super) fn object_of(json: &serde_json::Value, meta: &TypeMeta) -> Result<Object, String> {
    let whole = Fields::new(Projection::WHOLE);
    let decoded = decode_object(&mut Cursor::new(json.to_string().as_bytes()), &whole.projection, meta);
    decoded.map_err(|_| "it is no Kubernetes object".to_owned())
}
