//! Reports whether each Pod's Node is cordoned, and declares no watch. The README shows this program.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, runtime::controller::Action};
use kubewake::track::{Controller, Reader};

async fn reconcile(pod: Arc<Pod>, reader: Reader, _: Arc<()>) -> Result<Action, kubewake::Error> {
    if let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) {
        // The read is the watch, and the closure is its predicate. A Node's heartbeats wake nobody.
        // `all` is as in `Api::all`, and the answer is `None` if there is no such Node.
        let is_cordoned = |node: &Node| node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let cordoned = reader.all().read(node, is_cordoned).await? == Some(true);
        println!("{} cordoned={cordoned}", pod.name_any());
    }
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> Result<(), kubewake::Error> {
    // A watch that fails, as with wrong credentials, is retried, and only the log tells of it.
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    Controller::new(Api::default_namespaced(kubewake::client().await?), Default::default())
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(30)), Arc::new(()))
        .filter_map(async |outcome| outcome.err())
        .for_each(async |error| eprintln!("{error:?}"))
        .await;
    Ok(())
}
