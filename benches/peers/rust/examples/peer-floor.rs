//! The floor: the move rule hard-coded. Paged lists, only the needed fields, one thread and no recovery.

use std::{cell::RefCell, collections::HashMap, pin::pin};

use futures::AsyncBufReadExt;
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::Request,
};
use kubewake_peers::{ClusterState, Result, TARGET_GROUP, TARGET_KIND, print_requests};
use serde::{Deserialize, de::DeserializeOwned};

const PAGE: u32 = 500;

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Vec<Object<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: Option<String>,
}

#[derive(Deserialize)]
struct Event<T> {
    r#type: String,
    object: Object<T>,
}

#[derive(Deserialize)]
struct Object<Spec> {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: String,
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

    let mut on_machine = |Object { metadata, spec, .. }: Object<MachineSpec>, deleted: bool| {
        let Some(cluster) = metadata.labels.cluster else {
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
    let mut on_cluster = |cluster: Object<ClusterSpec>, deleted: bool| {
        let key = (cluster.metadata.namespace, cluster.metadata.name);
        if deleted {
            states.remove(&key);
            return Ok(());
        }
        let state = ClusterState {
            paused: cluster.spec.paused,
            provisioned: cluster.status.initialization.infrastructure_provisioned,
        };
        if state.wakes(states.insert(key.clone(), state))
            && let Some(of_cluster) = targets.borrow().get(&key)
        {
            print_requests(&key.0, of_cluster.values())?;
        }
        Ok(())
    };

    let machines = Request::new("/apis/cluster.x-k8s.io/v1beta2/machines");
    let clusters = Request::new("/apis/cluster.x-k8s.io/v1beta2/clusters");
    let machines_version = list(&client, &machines, &mut on_machine).await?;
    let clusters_version = list(&client, &clusters, &mut on_cluster).await?;
    eprintln!("ready");
    tokio::try_join!(
        watch(&client, &machines, machines_version, on_machine),
        watch(&client, &clusters, clusters_version, on_cluster),
    )?;
    Ok(())
}

/// Hands each object to `handle`, and returns the resource version to watch from.
async fn list<T: DeserializeOwned>(
    client: &Client,
    resource: &Request,
    mut handle: impl FnMut(Object<T>, bool) -> Result<()>,
) -> Result<String> {
    let mut params = ListParams::default().limit(PAGE);
    loop {
        let page: Page<T> = client.request(resource.list(&params)?).await?;
        for object in page.items {
            handle(object, false)?;
        }
        params.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version);
        }
    }
}

/// Watches again when the server closes the stream. Anything else, an `ERROR` event included, is fatal.
async fn watch<T: DeserializeOwned>(
    client: &Client,
    resource: &Request,
    mut version: String,
    mut handle: impl FnMut(Object<T>, bool) -> Result<()>,
) -> Result<()> {
    let params = WatchParams::default().disable_bookmarks();
    let mut line = Vec::new();
    loop {
        let mut body = pin!(client.request_stream(resource.watch(&params, &version)?).await?);
        while body.read_until(b'\n', &mut line).await? > 0 {
            let event: Event<T> = serde_json::from_slice(&line)?;
            version.clone_from(&event.object.metadata.resource_version);
            handle(event.object, event.r#type == "DELETED")?;
            line.clear();
        }
    }
}
