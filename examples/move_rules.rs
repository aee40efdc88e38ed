//! A VSphereMachine controller that survives `clusterctl move`, written with the rule in `move.rules.yaml`.
//!
//! `cargo run --example move_rules` runs it in the namespace of your current context. It writes made-up provider IDs,
//! so use a test cluster. `move_typed.rs` is the same controller written with the typed API.

#[allow(dead_code, reason = "rules need no Rust type for Machine")]
mod vsphere;

use std::error::Error;

use kube::{
    Api, Client,
    runtime::{Controller, watcher},
};
use kubewake::{Engine, kind};
use vsphere::VSphereMachine;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    Ok(run(kubewake::client().await?).await?)
}

pub(crate) async fn run(client: Client) -> Result<(), kubewake::Error> {
    let engine = Engine::builder()
        .rules(include_str!("move.rules.yaml"))
        .namespace(client.default_namespace())
        .connect(client.clone())
        .await?;

    let controller = Controller::new(Api::default_namespaced(client.clone()), watcher::Config::default());
    vsphere::run(controller.reconcile_on(engine.requests(kind::<VSphereMachine>())?), client).await;
    Ok(())
}
