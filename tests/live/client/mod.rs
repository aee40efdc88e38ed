//! The kubeconfigs that people have, and credentials that stop being good.

mod certificates;
mod kubeconfigs;
mod tokens;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::{Value, json};

use crate::harness::{ADMIN, Env, Run, eventually, request};

const EVERY: &str = "{version: 1, rules: [{name: every, watch: ConfigMap}]}";
const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";

fn config_for(env: &Env, user: Value) -> Value {
    let mut config = env.server.kubeconfig(ADMIN, env.server.port(), &env.namespace);
    config["users"][0]["user"] = user;
    config
}

/// Writes the test's one kubeconfig.
fn kubeconfig(env: &Env, user: Value) -> PathBuf {
    replace(env, "kubeconfig", &config_for(env, user).to_string())
}

/// No reader sees half of the file.
fn replace(env: &Env, name: &str, text: &str) -> PathBuf {
    std::fs::rename(env.write("partial", text), env.dir().join(name)).unwrap();
    env.dir().join(name)
}

/// A server checks credentials only as a watch starts, so the watches are short.
fn command(env: &Env, kubeconfig: &Path) -> Command {
    let mut command = env.kubewake();
    command.arg("run").arg(env.rules(EVERY)).args(["-n", &env.namespace, "--watch-timeout=2s", "--no-catch-up"]);
    command.env("KUBECONFIG", kubeconfig).env_remove("NO_PROXY").env_remove("no_proxy");
    command
}

async fn start(env: &Env, kubeconfig: &Path) -> Run {
    let mut run = env.spawn(&mut command(env, kubeconfig));
    run.ready().await;
    run
}

/// The log of a run that must end as unusable.
async fn refusal(env: &Env, kubeconfig: &Path) -> String {
    let mut run = env.spawn(&mut command(env, kubeconfig));
    assert_eq!(run.wait().await.code(), Some(2), "{}", run.log());
    run.log()
}

async fn expect_a_wake_up(env: &Env, run: &mut Run) {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "c-"}});
    let name = env.create(object).await["metadata"]["name"].take();
    run.expect_targets(&[env.target("ConfigMap", name.as_str().unwrap())]).await;
}

/// Waits until the server refuses `user`, and until the watches that began before have ended.
async fn wait_until_refused(env: &Env, user: Value) {
    let config: kube::config::Kubeconfig = serde_json::from_value(config_for(env, user)).unwrap();
    let mut config = kube::Config::try_from(config).unwrap();
    config.proxy_url = None;
    let client = kube::Client::try_from(config).unwrap();
    eventually("a 401", async || match request(&client, "GET", "/api", &Value::Null).await {
        Err(kube::Error::Api(status)) if status.code == 401 => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
    tokio::time::sleep(Duration::from_secs(5)).await;
}

/// The new credentials were there before the `old` ones stopped working, so no failure may even show.
async fn expect_it_to_outlive(env: &Env, run: &mut Run, old: Value) {
    wait_until_refused(env, old).await;
    assert!(!run.log().contains("Unauthorized"), "{}", run.log());
    expect_a_wake_up(env, run).await;
}

/// An exec plugin that prints what it was last given, and notes each run in `runs` and as a file `run-N`.
struct Plugin<'a>(&'a Env);

impl<'a> Plugin<'a> {
    fn giving(env: &'a Env, status: Value) -> Self {
        let plugin = Self(env);
        plugin.give(status);
        plugin
    }

    fn give(&self, status: Value) {
        let credential = json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status});
        replace(self.0, "credential", &credential.to_string());
    }

    /// The kubeconfig's user.
    fn user(&self) -> Value {
        let script = r#"cd "$FOLDER" && cat credential && echo "$KUBERNETES_EXEC_INFO" >> runs && touch "run-$(grep -c . runs)""#;
        json!({"exec": {
            "apiVersion": EXEC_VERSION, "command": "sh", "args": ["-c", script], "interactiveMode": "IfAvailable",
            "env": [{"name": "FOLDER", "value": self.0.dir()}],
        }})
    }

    /// What each run was told.
    fn runs(&self) -> Vec<Value> {
        let runs = std::fs::read_to_string(self.0.dir().join("runs")).unwrap_or_default();
        runs.lines().filter(|line| !line.is_empty()).map(|line| line.parse().unwrap()).collect()
    }
}

/// A token of a service account that may watch ConfigMaps. It is a JWT, and can be revoked.
struct Token {
    text: String,
    bound_to: Value,
}

impl Token {
    async fn issue(env: &mut Env) -> Self {
        let namespace = env.namespace.clone();
        env.act_as(&namespace, "watcher").await;
        env.grant("", &["configmaps"], &["watch", "list"]).await;
        let bound_to =
            env.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "s-"}})).await;
        let reference = json!({"apiVersion": "v1", "kind": "Secret", "name": bound_to["metadata"]["name"]});
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/watcher/token");
        let issued =
            request(&env.client, "POST", &path, &json!({"spec": {"boundObjectRef": reference}})).await.unwrap();
        Self { text: issued["status"]["token"].as_str().unwrap().to_owned(), bound_to }
    }

    /// As a kubeconfig's user, or a plugin's status.
    fn inline(&self) -> Value {
        json!({"token": self.text})
    }

    async fn revoke(&self, env: &Env) -> Value {
        env.delete(&self.bound_to).await;
        self.inline()
    }
}
