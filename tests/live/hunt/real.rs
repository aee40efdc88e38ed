//! Our own example providers, each with nothing but its fixture.

use super::*;
use crate::{
    harness::{capi, repository},
    track::move_tracked,
};

#[path = "../../../examples/move_bug.rs"]
#[allow(dead_code, clippy::duplicate_mod, reason = "an example is a program of its own")]
mod move_bug;

async fn hunt_the_move<F: Future<Output = ()> + Send + 'static>(provider: fn(kube::Client) -> F) -> (Env, Hunted) {
    let env = Env::private().await;
    let mut controller = JoinSet::new();
    controller.spawn(provider(env.client.clone()));
    let hunted =
        Hunted::by(&env, hunt(&env).arg(repository("examples/hunt/move.yaml")).arg("--out=found").args(QUICKLY)).await;
    (env, hunted)
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_moves_bug_is_found_and_mended() {
    if capi::version() != "v1beta2" {
        return eprintln!("skipped: the example's types are v1beta2");
    }
    let (env, hunted) = hunt_the_move(move_bug::run).await;
    let finding = hunted.mended(&env);
    assert_eq!([&finding["target"]["kind"], &finding["cause"]["kind"]], ["VSphereMachine", "Cluster"]);
    assert_eq!(finding["cause"]["paths"], json!(["status.initialization.infrastructureProvisioned"]));
    // The manual shows this rule.
    let rule = read(&env, &finding["rule"]);
    let rule = &rule[rule.find("version: 1").unwrap()..];
    assert!(include_str!("../../../docs/hunt.md").contains(rule), "{rule}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_same_provider_with_tracked_reads_misses_nothing() {
    if capi::version() != "v1beta2" {
        return eprintln!("skipped: the example's types are v1beta2");
    }
    let (_, hunted) = hunt_the_move(|client| move_tracked::run(kube::Api::all(client))).await;
    hunted.assert_says(0, "0 missed and 0 late in");
}
