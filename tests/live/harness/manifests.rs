//! Kubernetes' own tools, and acting as a service account under the roles in a manifest.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{ADMIN, Env, eventually, request, unique};

impl Env {
    /// kubectl, helm or kustomize, from beside the servers or else from PATH, set up for this server and no other.
    pub fn tool(&self, name: &str) -> Command {
        let beside = std::env::var_os("KUBEBUILDER_ASSETS").map(|assets| Path::new(&assets).join(name));
        let beside = beside.filter(|path| path.exists()).map(|path| std::path::absolute(path).unwrap());
        let mut command = Command::new(beside.unwrap_or_else(|| name.into()));
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).stdin(Stdio::null());
        command.env("KUBECONFIG", self.kubeconfig()).env("HOME", self.dir()).current_dir(self.dir());
        command
    }

    /// `kubectl apply`, which must not even warn.
    pub fn apply(&self, yaml: &str, flags: &[&str]) {
        let file = self.write(&format!("{}.yaml", unique("manifest")), yaml);
        let args = ["apply", "--server-side", "--validate=strict", "--warnings-as-errors", "-f"];
        stdout_of(self.tool("kubectl").args(args).arg(file).args(flags));
    }

    /// A kubeconfig with a real token of a service account, which is made if need be. It becomes `self.user`.
    pub async fn act_as(&mut self, namespace: &str, name: &str) -> PathBuf {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        if request(&self.client, "GET", &format!("{accounts}/{name}"), &Value::Null).await.is_err() {
            request(&self.client, "POST", &accounts, &json!({"metadata": {"name": name}})).await.unwrap();
        }
        let issued = request(&self.client, "POST", &format!("{accounts}/{name}/token"), &json!({"spec": {}})).await;
        let mut config = self.server.kubeconfig(ADMIN, self.server.port(), namespace);
        config["users"][0]["user"]["token"] = issued.unwrap()["status"]["token"].take();
        self.user = format!("system:serviceaccount:{namespace}:{name}");
        self.write(&format!("{name}.kubeconfig"), &config.to_string())
    }

    /// Waits until `self.user` has all that the roles among these manifests give.
    pub async fn wait_for_roles(&self, manifests: &[Value]) {
        for right in manifests.iter().flat_map(rights) {
            self.wait_for_access(&right, true).await;
        }
    }

    /// The Events that kubewake has written in the test's namespace.
    pub async fn events(&self) -> Vec<Value> {
        let path = format!("/api/v1/namespaces/{}/events?fieldSelector=source=kubewake", self.namespace);
        serde_json::from_value(request(&self.client, "GET", &path, &Value::Null).await.unwrap()["items"].take())
            .unwrap()
    }

    /// Waits for one of those, with this reason and these words in its message.
    pub async fn wait_for_event(&self, reason: &str, words: &str) -> Value {
        eventually(&format!("an Event {reason} with `{words}`"), async || {
            let events = self.events().await;
            let fits = |event: &&Value| event["reason"] == reason && event["message"].as_str().unwrap().contains(words);
            events.iter().find(fits).cloned().ok_or_else(|| json!(events).to_string())
        })
        .await
    }

    /// Waits until the annotate sink has written to `object`.
    pub async fn wait_for_annotation(&self, object: &Value) {
        eventually("the annotation", async || {
            let metadata = self.get(object).await["metadata"].take();
            metadata["annotations"].get("kubewake/requested-at").map(drop).ok_or_else(|| metadata.to_string())
        })
        .await;
    }
}

/// The standard output of a command that must succeed.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

/// Each verb on each resource that a role gives, as the `resourceAttributes` of an access review.
pub fn rights(role: &Value) -> Vec<Value> {
    let mut rights = Vec::new();
    for rule in role["rules"].as_array().into_iter().flatten() {
        for resource in rule["resources"].as_array().unwrap() {
            rights.extend(rule["verbs"].as_array().unwrap().iter().map(|verb| {
                let namespace = &role["metadata"]["namespace"];
                let group = &rule["apiGroups"][0];
                let name = &rule["resourceNames"][0];
                json!({"namespace": namespace, "group": group, "resource": resource, "name": name, "verb": verb})
            }));
        }
    }
    rights
}
