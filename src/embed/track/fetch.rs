//! Asks the server for the objects in a scope, where no cache can answer.

use kube::{Client, api::ListParams, core::Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use smol_str::SmolStr;

use crate::{
    engine::track::{
        read::Found,
        scope::{ApiKind, Scope, Which},
    },
    model::value::{Value, decode::Object},
    runtime::cluster::{
        discovery::Resource,
        error::ApiError,
        response::{call, call_if_found, patiently},
    },
};

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What the server had in a scope.
pub(super) struct Fetched {
    pub found: Found,
    /// That of the object or the list. An object that was not found has none.
    pub version: Option<SmolStr>,
}

pub(super) async fn fetch(client: &Client, scope: &Scope) -> Result<Fetched, ApiError> {
    let ApiKind { named, plural } = &*scope.kind;
    let resource = Resource {
        kind: named.kind.clone(),
        version: named.version.clone().unwrap_or_default(),
        plural: plural.to_string(),
        namespaced: !scope.namespace.is_empty(),
    };
    let path = resource.path(Some(&utf8_percent_encode(&scope.namespace, IN_A_PATH).to_string()));
    let (items, version) = match &scope.which {
        Which::Name(name) => {
            let path = format!("{path}/{}", utf8_percent_encode(name, IN_A_PATH));
            let get = || call_if_found::<serde_json::Value>(client, http::Request::get(&path).body(Vec::new()));
            let object = patiently(get).await?;
            let version = object.as_ref().map(version_of);
            (object.into_iter().collect(), version)
        }
        Which::Labels(selector) => {
            let label_selector = (!selector.selects_all()).then(|| selector.to_string());
            let params = ListParams { label_selector, ..ListParams::default() };
            let mut list: serde_json::Value = patiently(|| call(client, Request::new(&path).list(&params))).await?;
            let items = list.get_mut("items").and_then(|items| items.as_array_mut()).map(std::mem::take);
            (items.unwrap_or_default(), Some(version_of(&list)))
        }
    };
    let meta = resource.type_meta();
    let typed = |mut item: serde_json::Value| {
        // The items of a built-in kind's list lack these.
        if let Some(fields) = item.as_object_mut() {
            fields.insert("apiVersion".to_owned(), meta.api_version.as_str().into());
            fields.insert("kind".to_owned(), meta.kind.as_str().into());
        }
        object_of(&item)
    };
    Ok(Fetched { found: Found::new(items.into_iter().map(typed).collect()), version })
}

fn version_of(json: &serde_json::Value) -> SmolStr {
    json["metadata"]["resourceVersion"].as_str().unwrap_or_default().into()
}

pub(super) fn object_of(json: &serde_json::Value) -> Object {
    let body = Value::from(json);
    let field = |key: &str| SmolStr::new(body.at(["metadata", key]).as_str());
    Object {
        namespace: field("namespace"),
        name: field("name"),
        uid: field("uid"),
        resource_version: version_of(json),
        body,
    }
}
