//! One API server that stands for the workload cluster of every Cluster named `app`, in any namespace.

use std::{path::PathBuf, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use super::{
    objects::kubeadm_config,
    provider::{GROUP, add_node},
};
use crate::harness::{Env, Options, manifests::stdout_of, request};

/// Where the fixtures say that it is. Nothing else listens there, since the tests have a network namespace of their own.
const PORT: u16 = 6443;
const PROVIDER_ID: &str = "test://host";

pub struct Workload {
    /// The manifests of the Secrets with which Cluster API reaches it.
    pub secrets: PathBuf,
    _env: Env,
    _tasks: JoinSet<()>,
}

impl Workload {
    pub async fn start(management: &Env) -> Self {
        // One certificate is the cluster's authority, its server's and its administrator's.
        let [certificate, key] = ["crt", "key"].map(|ending| management.dir().join(format!("workload.{ending}")));
        let mut openssl = Command::new("openssl");
        openssl.args(["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "3650"]);
        openssl.args(["-subj", "/O=system:masters/CN=app", "-addext", "subjectAltName=DNS:localhost"]);
        stdout_of(openssl.arg("-out").arg(&certificate).arg("-keyout").arg(&key));
        let flags = [
            format!("--client-ca-file={}", certificate.display()),
            format!("--tls-sni-cert-key={},{}:localhost", certificate.display(), key.display()),
            "--feature-gates=MutatingAdmissionPolicy=true".to_owned(),
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true".to_owned(),
        ];
        let flags = Vec::from_iter(flags.map(|flag| &*flag.leak())).leak();
        let env = Env::private_with(Options { crds: false, flags, ..Options::default() }).await;
        env.create(kubeadm_config()).await;
        add_node(&env.client, "host", PROVIDER_ID, true).await.unwrap();
        keep_the_node(&env).await;

        let mut tasks = JoinSet::new();
        tasks.spawn(forward(TcpListener::bind(("127.0.0.1", PORT)).await.unwrap(), env.server.port()));
        tasks.spawn(provide(management.client.clone()));
        let [certificate, key] = [certificate, key].map(|path| BASE64_STANDARD.encode(std::fs::read(path).unwrap()));
        Self { secrets: management.write("secrets.yaml", &secrets(&certificate, &key)), _env: env, _tasks: tasks }
    }
}

fn secrets(certificate: &str, key: &str) -> String {
    let cluster = json!({"server": format!("https://localhost:{PORT}"), "certificate-authority-data": certificate});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "app",
        "clusters": [{"name": "app", "cluster": cluster}],
        "users": [{"name": "app", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        "contexts": [{"name": "app", "context": {"cluster": "app", "user": "app"}}],
    });
    let pair = json!({"tls.crt": certificate, "tls.key": key});
    let value = json!({"value": BASE64_STANDARD.encode(kubeconfig.to_string())});
    let all = [("ca", &pair), ("etcd", &pair), ("apiserver-etcd-client", &pair), ("kubeconfig", &value)];
    let secret = |(purpose, data): (&str, &Value)| {
        let metadata = json!({"name": format!("app-{purpose}"), "labels": {"cluster.x-k8s.io/cluster-name": "app"}});
        let kind = "cluster.x-k8s.io/secret";
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data}).to_string()
    };
    all.map(secret).join("\n")
}

/// All experiments share it. None may take it away, and no Machine's annotations on it may wake another's.
async fn keep_the_node(env: &Env) {
    let on = |operation| json!({"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": ["nodes"]}]});
    let refusing = json!({"matchConstraints": on("DELETE"), "validations": [{"expression": "false"}]});
    let patch = r#"[JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]"#;
    let mutations = json!([{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}]);
    let clearing = json!({"matchConstraints": on("UPDATE"), "mutations": mutations, "reinvocationPolicy": "Never"});
    for (version, kind, spec) in [
        ("v1", "ValidatingAdmissionPolicy", refusing),
        ("v1", "ValidatingAdmissionPolicyBinding", json!({"policyName": "keep", "validationActions": ["Deny"]})),
        ("v1beta1", "MutatingAdmissionPolicy", clearing),
        ("v1beta1", "MutatingAdmissionPolicyBinding", json!({"policyName": "keep"})),
    ] {
        let api_version = format!("admissionregistration.k8s.io/{version}");
        env.create(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "keep"}, "spec": spec})).await;
    }
}

async fn forward(listener: TcpListener, port: u16) {
    let mut connections = JoinSet::new();
    while let Ok((mut incoming, _)) = listener.accept().await {
        connections.spawn(async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut incoming, &mut server).await
        });
    }
}

/// A provider with one host for each namespace, which goes to a TestMachine that a control plane has made.
async fn provide(client: Client) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta2", "TestMachine"));
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let mut events = watcher(api, watcher::Config::default()).default_backoff().touched_objects().boxed();
    while let Some(event) = events.next().await {
        let Ok(changed) = event else { continue };
        let path = format!("/apis/{GROUP}/v1beta2/namespaces/{}/testmachines", changed.namespace().unwrap());
        let Ok(list) = request(&client, "GET", &path, &Value::Null).await else { continue };
        let all = list["items"].as_array().unwrap().iter();
        let made = all.filter(|it| it["metadata"]["annotations"].get("cluster.x-k8s.io/cloned-from-name").is_some());
        if let Some(host) = made.max_by_key(|it| it["spec"]["providerID"] == PROVIDER_ID)
            && host["status"]["initialization"]["provisioned"] != true
        {
            let path = format!("{path}/{}", host["metadata"]["name"].as_str().unwrap());
            let status = json!({"status": {"initialization": {"provisioned": true}}});
            // It may have gone meanwhile.
            drop(request(&client, "PATCH", &path, &json!({"spec": {"providerID": PROVIDER_ID}})).await);
            drop(request(&client, "PATCH", &format!("{path}/status"), &status).await);
        }
    }
}
