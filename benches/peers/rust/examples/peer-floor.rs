//! The floor: the move rule hard-coded. Streaming lists, only the needed fields, one thread and no recovery.

use std::{cell::RefCell, collections::HashMap, pin::pin};

use futures::AsyncBufReadExt;
use kube::{Client, api::WatchParams, core::Request};
use kubewake_peers::{ClusterState, Result, TARGET_GROUP, TARGET_KIND, namespace, print_requests};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Notify;

#[derive(Deserialize)]
struct Event<T> {
    r#type: String,
    object: Object<T>,
}

#[derive(Deserialize)]
struct Object<Spec> {
    metadata: Metadata,
    /// A bookmark has none.
    spec: Option<Spec>,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    name: String,
    resource_version: String,
    #[serde(default)]
    labels: Labels,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(rename = "cluster.x-k8s.io/cluster-name")]
    cluster: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    initialization: Initialization,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Initialization {
    infrastructure_provisioned: bool,
}

#[derive(Deserialize)]
struct ClusterSpec {
    #[serde(default)]
    paused: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineSpec {
    infrastructure_ref: Reference,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    api_group: String,
    kind: String,
    name: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = Client::try_default().await?;
    // (namespace, Cluster) -> Machine -> VSphereMachine
    let targets = RefCell::new(HashMap::<(String, String), HashMap<String, String>>::new());
    let mut states = HashMap::new();

    let on_machine = |Object { metadata, spec, .. }: Object<MachineSpec>, deleted: bool| {
        let Some((cluster, spec)) = metadata.labels.cluster.zip(spec) else {
            return Ok(());
        };
        let mut targets = targets.borrow_mut();
        let of_cluster = targets.entry((metadata.namespace, cluster)).or_default();
        let reference = spec.infrastructure_ref;
        if !deleted && reference.api_group == TARGET_GROUP && reference.kind == TARGET_KIND {
            of_cluster.insert(metadata.name, reference.name);
        } else {
            of_cluster.remove(&metadata.name);
        }
        Ok(())
    };
    let on_cluster = |cluster: Object<ClusterSpec>, deleted: bool| {
        let key = (cluster.metadata.namespace, cluster.metadata.name);
        if deleted {
            states.remove(&key);
            return Ok(());
        }
        let state = ClusterState {
            paused: cluster.spec.is_some_and(|spec| spec.paused),
            provisioned: cluster.status.initialization.infrastructure_provisioned,
        };
        if state.wakes(states.insert(key.clone(), state))
            && let Some(of_cluster) = targets.borrow().get(&key)
        {
            print_requests(&key.0, of_cluster.values())?;
        }
        Ok(())
    };

    let machines_are_listed = Notify::new();
    let clusters = async {
        machines_are_listed.notified().await;
        watch(&client, "clusters", on_cluster, || eprintln!("ready")).await
    };
    tokio::try_join!(watch(&client, "machines", on_machine, || machines_are_listed.notify_one()), clusters)?;
    Ok(())
}

/// Watches again when the server closes the stream. Anything else, an `ERROR` event included, is fatal.
async fn watch<T: DeserializeOwned>(
    client: &Client,
    plural: &str,
    mut handle: impl FnMut(Object<T>, bool) -> Result<()>,
    listed: impl FnOnce(),
) -> Result<()> {
    let scope = namespace().map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    let resource = Request::new(format!("/apis/cluster.x-k8s.io/v1beta2/{scope}{plural}"));
    let mut listed = Some(listed);
    let mut version = String::new();
    let mut line = Vec::new();
    loop {
        let params = WatchParams { send_initial_events: listed.is_some(), ..WatchParams::default() };
        let mut body = pin!(client.request_stream(resource.watch(&params, &version)?).await?);
        while body.read_until(b'\n', &mut line).await? > 0 {
            let event: Event<T> = serde_json::from_slice(&line)?;
            version.clone_from(&event.object.metadata.resource_version);
            if event.r#type != "BOOKMARK" {
                handle(event.object, event.r#type == "DELETED")?;
            } else if let Some(listed) = listed.take() {
                listed();
            }
            line.clear();
        }
    }
}
