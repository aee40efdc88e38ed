//! Naming one object as for kubectl, and the inputs that other tools gather.

use serde_json::json;

use crate::program::{Scratch, run};

const DUMP: &str = "fixtures/incidents/flux-health.yaml.gz";

#[test]
fn one_object_is_named_as_for_kubectl() {
    for object in
        [&["deploy/db"][..], &["deployments.apps/db", "-n", "flux-health"], &["deployment", "db"], &["ks/apps"]]
    {
        run(&[&["doctor", DUMP], object].concat()).says(1, &["is unmet", "absent Secret/flux-health/db-creds"]);
    }
    run(&["doctor", DUMP, "no/node-a"]).says(0, &["It says that it is well.", "No finding is about Node/node-a."]);
    run(&["doctor", DUMP, "deploy/dbb"]).says(2, &["did you mean `Deployment/flux-health/db`?"]);
    run(&["doctor", DUMP, "dumps/later"]).says(2, &["is no file, and no kind is called `dumps`"]);
    run(&["doctor", "dumps/later.yaml"]).says(2, &["cannot read dumps/later.yaml"]);
}

#[test]
fn the_default_is_the_three_packs() {
    let dump = "fixtures/incidents/ns-finalizer.yaml.gz";
    assert_eq!(run(&["doctor", dump, "--pack=capi,flux,k8s"]), *run(&["doctor", dump]).says(1, &["Bucket/"]));
}

#[test]
fn a_sosreport_is_read_and_what_kubectl_was_refused_is_no_clean_bill() {
    let scratch = Scratch::new();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "p"}, "status": {"phase": "Succeeded"}});
    let file = |resource: &str, text: &str| {
        scratch.file(&format!("sos/kubernetes/a/kubectl_--kubeconfig_.etc.admin.conf_get_-o_json_{resource}"), text)
    };
    file("pods", &json!({"apiVersion": "v1", "kind": "List", "items": [pod]}).to_string());
    file("routes", "error: the server doesn't have a resource type \"routes\"\n");
    run(&["doctor", &scratch.path("sos")]).says(0, &["among the 1 object"]);
    file("jobs", "Error from server (Forbidden): jobs.batch is forbidden\n");
    run(&["doctor", &scratch.path("sos")]).says(3, &["jobs.batch is forbidden"]);
}
