//! Beside the real controllers of cert-manager and Flux. `scripts/test-operators` builds those and runs these.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::{
    condition, crd, doctor, live_and_saved, only_finding,
    the_pack_k8s::{Cluster, workload},
};
use crate::harness::{
    ADMIN, Env, Options, Process, eventually,
    manifests::{documents, stdout_of},
};

/// Installs the CRDs in the folder that `variable` names, and starts the program there.
async fn start(env: &Env, variable: &str, flags: &[&str]) -> Process {
    let folder = PathBuf::from(std::env::var_os(variable).expect("run scripts/test-operators"));
    let files = fs::read_dir(folder.join("crds")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "yaml"));
    let crds: Vec<_> = files.flat_map(|path| documents(&fs::read_to_string(path).unwrap())).collect();
    env.server.install(crds.iter().collect()).await;
    let mut command = Command::new(folder.join("controller"));
    let log = File::create(env.dir().join("controller.log")).unwrap();
    Process::spawn(command.args(flags).env("KUBECONFIG", env.kubeconfig()).stderr(log))
}

#[tokio::test]
#[ignore = "needs cert-manager: run scripts/test-operators"]
async fn a_certificate_is_followed_to_the_secret_that_its_issuer_lacks() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let _running = start(&env, "KUBEWAKE_CERT_MANAGER", &[]).await;
    let object = |kind, name, spec| json!({"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let issuer = object("Issuer", "ca", json!({"ca": {"secretName": "ca-key"}}));
    let spec = json!({"secretName": "site-tls", "dnsNames": ["example.com"], "issuerRef": {"name": "ca"}});
    env.create_all([issuer, object("Certificate", "site", spec)]).await;

    let root = format!("absent {}", env.target("Secret", "ca-key"));
    let finding = only_finding(&env, &[], &root, "CertificateRequest").await;
    let held: Vec<_> = finding["holds"].as_array().unwrap().iter().map(|held| &held["kind"]).collect();
    assert_eq!(held, ["Certificate", "CertificateRequest", "Issuer"]);
}

/// kustomize-controller, and a GitRepository whose artifact the test serves.
struct Flux {
    cluster: Cluster,
    _controller: Process,
}

impl Flux {
    async fn start() -> Self {
        let cluster = Cluster::start().await;
        let env = &cluster.env;
        let sources =
            [("GitRepository", "gitrepositories"), ("OCIRepository", "ocirepositories"), ("Bucket", "buckets")];
        let crds = sources.map(|(kind, plural)| crd(kind, plural, "source.toolkit.fluxcd.io"));
        env.server.install(crds.iter().collect()).await;
        // With this delay, a dependent misses its wake-up.
        let flags = ["--metrics-addr=0", "--health-addr=0", "--requeue-dependency=30m"];
        let controller = start(env, "KUBEWAKE_FLUX", &flags).await;

        let plain = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        let database = workload("Deployment", "db", 1, json!([{"name": "v", "secret": {"secretName": "db-login"}}]));
        let archive = env.dir().join("artifact.tar.gz");
        let mut files = tar::Builder::new(GzEncoder::new(File::create(&archive).unwrap(), Compression::fast()));
        for (folder, object) in [("base", plain("base")), ("app", plain("app")), ("db", database)] {
            let path = env.write("object.yaml", &object.to_string());
            files.append_path_with_name(path, format!("{folder}/object.yaml")).unwrap();
        }
        files.into_inner().unwrap().finish().unwrap();
        let digest = format!("sha256:{}", &stdout_of(Command::new("sha256sum").arg(&archive))[..64]);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/artifact.tar.gz", listener.local_addr().unwrap());
        let bytes = fs::read(archive).unwrap();
        let app = axum::Router::new().fallback(async move || bytes);
        tokio::spawn(async { axum::serve(listener, app).await.unwrap() });

        let git =
            json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": "git"}});
        let artifact = json!({"url": url, "path": "artifact.tar.gz", "digest": digest, "revision": "main@sha1:1", "lastUpdateTime": "2026-01-01T00:00:00Z"});
        let status = json!({"observedGeneration": 1, "artifact": artifact, "conditions": [condition("Ready", "True", "Succeeded")]});
        env.patch_status(&env.create(git).await, status).await;
        Self { cluster, _controller: controller }
    }

    async fn apply(&self, name: &str, mut spec: Value) -> Value {
        let env = &self.cluster.env;
        let source = json!({"kind": "GitRepository", "name": "git"});
        let common = json!({"interval": "1h", "prune": true, "path": name, "sourceRef": source, "targetNamespace": env.namespace});
        json_patch::merge(&mut spec, &common);
        env.create(json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": name}, "spec": spec})).await
    }

    /// Waits until `Ready` has this reason, and gives the object.
    async fn until(&self, object: &Value, reason: &str) -> Value {
        let env = &self.cluster.env;
        eventually(reason, async || {
            let now = env.get(object).await;
            let mut conditions = now["status"]["conditions"].as_array().into_iter().flatten();
            let has_it = conditions.any(|condition| condition["type"] == "Ready" && condition["reason"] == reason);
            if has_it {
                Ok(now)
            } else {
                Err(format!("{now}\n{}", fs::read_to_string(env.dir().join("controller.log")).unwrap()))
            }
        })
        .await
    }
}

#[tokio::test]
#[ignore = "needs kustomize-controller: run scripts/test-operators"]
async fn a_kustomization_that_missed_its_dependency_is_mended_and_a_healthy_one_gets_no_write() {
    let flux = Flux::start().await;
    let env = &flux.cluster.env;
    let app = flux.apply("app", json!({"dependsOn": [{"name": "base"}]})).await;
    flux.until(&app, "DependencyNotReady").await;
    let base = flux.until(&flux.apply("base", json!({})).await, "ReconciliationSucceeded").await;
    assert_eq!(
        live_and_saved(env, ADMIN, &[]).await.roots(),
        [format!("missed {}", env.target("Kustomization", "app"))]
    );

    let run = |more: &[&str]| {
        env.spawn(env.kubewake().args(["run", "--pack=flux", "--sink=annotate", "-n", &env.namespace]).args(more))
    };
    let mut safety_net = run(&["--only-missed"]);
    safety_net.ready().await;
    flux.until(&app, "ReconciliationSucceeded").await;
    let mut eager = run(&[]);
    eager.ready().await;
    let before = env.get(&app).await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(env.get(&base).await, base);
    assert_eq!(env.get(&app).await["metadata"]["annotations"], before["metadata"]["annotations"]);
    assert_eq!(doctor(env, ADMIN, &[]).await.code, Some(0));
}

#[tokio::test]
#[ignore = "needs kustomize-controller: run scripts/test-operators"]
async fn a_failing_health_check_is_followed_to_a_missing_secret() {
    let flux = Flux::start().await;
    let env = &flux.cluster.env;
    let database = flux.apply("db", json!({"wait": true, "timeout": "30s"})).await;
    flux.apply("app", json!({"dependsOn": [{"name": "db"}]})).await;
    let root = format!("absent {}", env.target("Secret", "db-login"));
    only_finding(env, &[], &root, r#""name":"app""#).await;
    flux.until(&database, "HealthCheckFailed").await;
    only_finding(env, &[], &root, r#""name":"app""#).await;
}
