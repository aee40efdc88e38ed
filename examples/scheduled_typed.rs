//! Names the ReplicaSet of each Pod that gets a Node, with the typed API. The README shows this program.

use futures::StreamExt;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::runtime::{WatchStreamExt, watcher};
use kubewake::{WakeStreamExt, became, kind};

#[tokio::main]
async fn main() -> Result<(), kubewake::Error> {
    // A watch that fails, as with wrong credentials, is retried, and only the log tells of it.
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let is_scheduled = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    watcher(kube::Api::default_namespaced(kubewake::client().await?), Default::default())
        .default_backoff()
        .changes()
        .when(became(is_scheduled))
        .enqueue(kind::<ReplicaSet>().owners())
        .for_each(async |request| println!("reconcile {}", request.name))
        .await;
    Ok(())
}
