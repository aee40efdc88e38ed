//! The admission policy, which limits the right to patch to kubewake's annotations.

use super::*;
use crate::harness::{eventually, request};

pub const DEFAULT_KEY: &str = "kubewake/requested-at";

/// Whoever a kubeconfig is for.
pub struct Account(kube::Client);

impl Account {
    pub async fn of(kubeconfig: &Path) -> Self {
        let file = kube::config::Kubeconfig::read_from(kubeconfig).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        Self(config.try_into().unwrap())
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Value, String> {
        request(&self.0, "PATCH", path, patch).await.map_err(|error| error.to_string())
    }

    /// Waits until the policy refuses the patch. The server takes a moment to load one, so these are dry runs.
    pub async fn is_refused(&self, path: &str, patch: &Value) {
        eventually(&format!("{patch} to be refused"), async || {
            match self.patch(&format!("{path}?dryRun=All"), patch).await {
                Err(error) if error.contains("this account may change") => Ok(()),
                other => Err(format!("{other:?}")),
            }
        })
        .await;
    }

    /// Checks that it can set these annotations on the object, and make neither these `changes` nor one of the metadata.
    pub async fn can_only_annotate(&self, env: &Env, path: &str, keys: &[&str], changes: &[Value]) {
        let annotate = async |keys: &[&str]| {
            for key in keys {
                let patch = json!({"metadata": {"annotations": {*key: fastrand::u64(..).to_string()}}});
                self.patch(path, &patch).await.unwrap();
            }
        };
        self.is_refused(path, &json!({"metadata": {"annotations": {"other": "new"}}})).await;
        annotate(keys).await;
        let theirs = json!({"metadata": {"annotations": {"theirs": "kept"}, "labels": {"theirs": "kept"}}});
        request(&env.client, "PATCH", path, &theirs).await.unwrap();
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"});
        let of_metadata = [
            json!({"annotations": {"theirs": "changed", keys[0]: "beside"}}),
            json!({"annotations": {"theirs": null}}),
            json!({"annotations": null}),
            json!({"labels": {"theirs": "changed"}}),
            json!({"labels": null}),
            json!({"finalizers": ["example.com/hold"]}),
            json!({"ownerReferences": [owner]}),
        ];
        for change in of_metadata.map(|metadata| json!({"metadata": metadata})).iter().chain(changes) {
            self.is_refused(path, change).await;
        }
        annotate(keys).await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn whoever_is_bound_to_the_printed_roles_can_only_annotate() {
    let mut env = Env::shared().await;
    let namespace = env.namespace.clone();
    let rules = env.rules(&format!(
        "version: 1
annotation: example.com/poke
waits: [{{name: w, waiter: ConfigMap, needs: [{{name: n, any: true}}]}}]
rules:
  - {{name: a, watch: Deployment.apps}}
  - {{name: b, watch: Lease.coordination.k8s.io}}
  - {{name: c, watch: {{kind: Namespace, name: {namespace}}}}}"
    ));
    let flags =
        ["--sink=annotate", "--leader-elect", "--lease-namespace", &namespace, "-n", &namespace, "--name", &namespace];
    let yaml = stdout_of(env.kubewake().arg("rbac").arg(rules).args(flags));
    env.apply(&yaml, &[]);
    let account = Account::of(&env.act_as(&namespace, "any-name").await).await;
    for (verb, role) in [("rolebinding", "--role"), ("clusterrolebinding", "--clusterrole")] {
        stdout_of(env.tool("kubectl").args(["create", verb, &namespace, role, &namespace, "--user", &env.user]));
    }

    let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": pod});
    let lease = |name| json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}});
    env.create_all([
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}, "data": {"a": "b"}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "x"}, "spec": spec}),
        lease("x"),
        lease("kubewake"),
    ])
    .await;
    let of_data = [json!({"data": {"a": "c"}}), json!({"data": null}), json!({"immutable": true})];
    let take_over = json!({"spec": {"holderIdentity": "me"}});
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    for (path, changes) in [
        (format!("/api/v1/namespaces/{namespace}/configmaps/x"), &of_data[..]),
        // Its generation rises with an annotation.
        (format!("/apis/apps/v1/namespaces/{namespace}/deployments/x"), &[json!({"spec": {"replicas": 7}})]),
        (format!("{leases}/x"), std::slice::from_ref(&take_over)),
    ] {
        account.can_only_annotate(&env, &path, &[DEFAULT_KEY, "example.com/poke"], changes).await;
    }
    account.patch(&format!("{leases}/kubewake"), &take_over).await.unwrap();
    let without_namespace = format!("/api/v1/namespaces/{namespace}");
    account.is_refused(&without_namespace, &json!({"metadata": {"labels": {"a": "b"}}})).await;
    account.patch(&without_namespace, &json!({"metadata": {"annotations": {DEFAULT_KEY: "now"}}})).await.unwrap();
}
