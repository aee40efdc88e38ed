//! Cluster API's three managers, with their CRDs and webhooks, on an API server of their own.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::provider;
use crate::harness::{
    Env, Options, Run, eventually, free_port,
    manifests::{documents, stdout_of},
};

/// Each program's name, and its folder in the Go module.
const MANAGERS: [(&str, &str); 3] =
    [("cluster-api", ""), ("bootstrap", "bootstrap/kubeadm"), ("controlplane", "controlplane/kubeadm")];

/// A namespace of its own, on the server that the managers run on.
pub async fn env() -> Env {
    static STARTED: OnceCell<(Env, Vec<Run>)> = OnceCell::const_new();
    STARTED.get_or_init(start).await.0.sibling().await
}

/// The API server's own certificate or key, which serves wherever one for loopback is needed.
pub fn pem(env: &Env, ending: &str) -> String {
    BASE64_STANDARD.encode(std::fs::read(env.server.dir().join(format!("certs/apiserver.{ending}"))).unwrap())
}

fn folder(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run scripts/test-capi")).into()
}

fn read(path: &Path) -> Vec<Value> {
    documents(&std::fs::read_to_string(path).unwrap()).into_iter().filter(Value::is_object).collect()
}

async fn start() -> (Env, Vec<Run>) {
    let programs = folder("KUBEWAKE_CAPI_PROGRAMS");
    let module = folder("KUBEWAKE_CAPI_MODULE");
    let links = stdout_of(Command::new("ip").args(["-oneline", "link", "show", "up"]));
    assert!(
        links.lines().all(|link| link.contains("LOOPBACK")),
        "the managers listen on every interface, so they run only where there is none but loopback: run scripts/test-capi"
    );

    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let files = MANAGERS.iter().flat_map(|(_, path)| module.join(path).join("config/crd/bases").read_dir().unwrap());
    let mut crds = Vec::from_iter(files.flat_map(|file| read(&file.unwrap().path())).chain(provider::crds()));
    for crd in &mut crds {
        crd["metadata"]["labels"] = json!({"cluster.x-k8s.io/v1beta2": "v1beta2"});
        // The older versions would need the conversion webhook, and nothing here asks for them.
        crd["spec"]["versions"].as_array_mut().unwrap().retain(|version| version["storage"] == true);
    }
    env.server.install(crds.iter().collect()).await;

    let mut managers = Vec::new();
    for (name, path) in MANAGERS {
        let webhooks = free_port();
        let health = free_port();
        let mut command = Command::new(programs.join(name));
        command.env_clear().env("KUBECONFIG", env.kubeconfig()).args([
            format!("--webhook-port={webhooks}"),
            format!("--webhook-cert-dir={}", env.server.dir().join("certs").display()),
            format!("--health-addr=127.0.0.1:{health}"),
        ]);
        command.args(["--webhook-cert-name=apiserver.crt", "--webhook-key-name=apiserver.key"]);
        command.args(["--diagnostics-address=0", "--insecure-diagnostics", "--feature-gates=ClusterTopology=true"]);
        // No resync may pass for a wake-up.
        command.arg("--sync-period=10h");
        managers.push((env.spawn(&mut command), health));
        for mut configuration in read(&module.join(path).join("config/webhook/manifests.yaml")) {
            configuration["metadata"]["name"] = name.into();
            for webhook in configuration["webhooks"].as_array_mut().unwrap() {
                let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap();
                let url = format!("https://127.0.0.1:{webhooks}{path}");
                webhook["clientConfig"] = json!({"url": url, "caBundle": pem(&env, "crt")});
                webhook["timeoutSeconds"] = 30.into();
            }
            env.create(configuration).await;
        }
    }
    for (manager, health) in &mut managers {
        manager.wait_for_log("Starting workers").await;
        eventually("the webhooks to be served", async || {
            let answer =
                crate::sidecar::http().build().unwrap().get(format!("http://127.0.0.1:{health}/readyz")).send();
            answer.await.and_then(|answer| answer.error_for_status()).map_err(|error| error.to_string())
        })
        .await;
    }
    (env, managers.into_iter().map(|(manager, _)| manager).collect())
}
