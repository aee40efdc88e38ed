//! `hunt` on Cluster API's real managers. It takes most of half an hour, so only `scripts/hunt-capi` runs it.

use std::path::Path;

use serde_json::Value;

use super::{managers, workload::Workload};
use crate::{
    harness::{manifests::documents, repository},
    hunt::ended,
};

/// The kind that slept, and an experiment that shows it.
const KNOWN_GAPS: [[&str; 2]; 4] = [
    ["KubeadmControlPlane", "delete Secret/app-kubeconfig"],
    ["Cluster", "delete MachineHealthCheck/"],
    ["Cluster", "set spec.template.spec.cpus of TestMachineTemplate/hosts"],
    ["Machine", "set spec.paused of Cluster/app to true, and later undo that"],
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Cluster API's controllers: run scripts/hunt-capi"]
async fn it_finds_the_known_gaps_and_its_rules_mend_them() {
    let out = std::env::var("KUBEWAKE_HUNT_OUT").expect("KUBEWAKE_HUNT_OUT is not set: run scripts/hunt-capi");
    let env = managers::env().await;
    let _collector = env.server.start_component("kube-controller-manager", &["--controllers=garbagecollector"]);
    let workload = Workload::start(&env).await;

    let hunts = [("machine", true), ("kubeadm", true), ("class", false)].map(async |(name, has_workload)| {
        let mut command = env.kubewake();
        command.arg("hunt").args(has_workload.then_some(&workload.secrets));
        command.arg(repository(&format!("examples/hunt/cluster-api/{name}.yaml")));
        command.args(["--context=test", "--yes", "--output=json", "--settle=6s", "--parallel=6", "--max-time=16m"]);
        let mut run = env.spawn(command.arg("--out").arg(Path::new(&out).join(name)));
        let code = ended(&mut run, 30).await;
        println!("{name}.yaml, exit status {code}:\n{}{}", run.output(), run.log());
        documents(&run.output().replace('\n', "\n---\n"))
    });
    let findings = futures::future::join_all(hunts).await.concat();

    let missed: Vec<&Value> = findings.iter().filter(|finding| finding["verdict"] == "missed").collect();
    // A rule's comment lists all the experiments of its finding.
    let rule = |finding: &Value| std::fs::read_to_string(finding["rule"].as_str().unwrap()).unwrap();
    let is_found = |[target, experiment]: &[&str; 2]| {
        missed.iter().any(|finding| finding["target"]["kind"] == *target && rule(finding).contains(experiment))
    };
    let not_found: Vec<_> = KNOWN_GAPS.iter().filter(|gap| !is_found(gap)).collect();
    println!("Of the known gaps, it did not find {not_found:?}.");
    assert!(not_found.len() <= 1);
    let mended = missed.iter().filter(|finding| finding["mended"] == true).count();
    assert!(10 * mended >= 9 * missed.len(), "only {mended} of {} rules mend", missed.len());
}
