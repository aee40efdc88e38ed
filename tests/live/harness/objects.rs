//! Writes objects as the administrator. An object without a namespace goes into the test's own.
//!
//! Each call gives the server's answer, whose `metadata.resourceVersion` is that of the event it caused.

use futures::StreamExt;
use serde_json::{Value, json};

use super::{Env, eventually, request};

#[derive(Clone)]
pub(super) struct Resource {
    plural: String,
    namespaced: bool,
}

impl Env {
    pub async fn create(&self, object: Value) -> Value {
        self.send("POST", &self.collection(&object).await, &object).await
    }

    /// Creates many objects, several at a time.
    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
        futures::stream::iter(objects).map(|object| self.create(object)).buffered(16).collect().await
    }

    pub async fn get(&self, object: &Value) -> Value {
        self.send("GET", &self.path(object).await, &Value::Null).await
    }

    /// Applies a JSON merge patch. Only the identity of `object` is read.
    pub async fn patch(&self, object: &Value, patch: Value) -> Value {
        self.send("PATCH", &self.path(object).await, &patch).await
    }

    /// Merges `status` into the object's status, through the subresource.
    pub async fn patch_status(&self, object: &Value, status: Value) -> Value {
        let path = self.path(object).await + "/status";
        self.send("PATCH", &path, &json!({"status": status})).await
    }

    pub async fn delete(&self, object: &Value) -> Value {
        self.send("DELETE", &self.path(object).await, &Value::Null).await
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> Value {
        let answer = request(&self.client, method, path, body).await;
        answer.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    async fn path(&self, object: &Value) -> String {
        format!("{}/{}", self.collection(object).await, object["metadata"]["name"].as_str().unwrap())
    }

    async fn collection(&self, object: &Value) -> String {
        let version = object["apiVersion"].as_str().unwrap();
        let root = if version.contains('/') { format!("/apis/{version}") } else { format!("/api/{version}") };
        let Resource { plural, namespaced } = self.resource(&root, object["kind"].as_str().unwrap()).await;
        if namespaced {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
            format!("{root}/namespaces/{namespace}/{plural}")
        } else {
            format!("{root}/{plural}")
        }
    }

    async fn resource(&self, root: &str, kind: &str) -> Resource {
        let key = (root.to_owned(), kind.to_owned());
        if let Some(known) = self.resources.lock().unwrap().get(&key) {
            return known.clone();
        }
        let resource = eventually(&format!("{root} to serve {kind}"), async || {
            let list = request(&self.client, "GET", root, &Value::Null).await.map_err(|error| error.to_string())?;
            let found = list["resources"].as_array().into_iter().flatten().find_map(|resource| {
                let plural = resource["name"].as_str().filter(|name| !name.contains('/'))?.to_owned();
                (resource["kind"] == kind).then(|| Resource { plural, namespaced: resource["namespaced"] == true })
            });
            found.ok_or_else(|| "not in discovery".to_owned())
        })
        .await;
        self.resources.lock().unwrap().insert(key, resource.clone());
        resource
    }
}
