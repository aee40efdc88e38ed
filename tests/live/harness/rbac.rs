//! Gives and takes the rights of a test's user. A watch that is already open survives the loss of its right.

use serde_json::{Value, json};

use super::{Env, eventually, unique};

const GROUP: &str = "rbac.authorization.k8s.io";

/// Rights that were given, to pass to [`Env::withdraw`].
pub struct Grant {
    binding: Value,
    /// One of the rights, to see when the authorizer has caught up.
    sample: Value,
}

impl Env {
    /// Lets `self.user` use these verbs on these resources of a group, in the test's namespace.
    pub async fn grant(&self, group: &str, resources: &[&str], verbs: &[&str]) -> Grant {
        self.bind(Some(&self.namespace), group, resources, verbs).await
    }

    /// The same in every namespace.
    pub async fn grant_everywhere(&self, group: &str, resources: &[&str], verbs: &[&str]) -> Grant {
        self.bind(None, group, resources, verbs).await
    }

    /// Returns once the server refuses the grant's first verb on its first resource, so no other grant may cover that.
    pub async fn withdraw(&self, grant: Grant) {
        self.delete(&grant.binding).await;
        self.wait_for_access(&grant.sample, false).await;
    }

    /// Waits until `self.user` is, or is not, allowed what the `resourceAttributes` of an access review describe.
    pub async fn wait_for_access(&self, attributes: &Value, allowed: bool) {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": self.user, "resourceAttributes": attributes},
        });
        eventually(&format!("{attributes} to have allowed={allowed}"), async || {
            let status = self.create(review.clone()).await["status"].take();
            (status["allowed"] == allowed).then_some(()).ok_or_else(|| status.to_string())
        })
        .await;
    }

    async fn bind(&self, namespace: Option<&str>, group: &str, resources: &[&str], verbs: &[&str]) -> Grant {
        let name = unique("grant");
        let role = if namespace.is_some() { "Role" } else { "ClusterRole" };
        self.create(json!({
            "apiVersion": format!("{GROUP}/v1"),
            "kind": role,
            "metadata": {"name": name},
            "rules": [{"apiGroups": [group], "resources": resources, "verbs": verbs}],
        }))
        .await;
        let binding = json!({
            "apiVersion": format!("{GROUP}/v1"),
            "kind": format!("{role}Binding"),
            "metadata": {"name": name},
            "roleRef": {"apiGroup": GROUP, "kind": role, "name": name},
            "subjects": [{"apiGroup": GROUP, "kind": "User", "name": self.user}],
        });
        let binding = self.create(binding).await;
        let sample = json!({"namespace": namespace, "group": group, "resource": resources[0], "verb": verbs[0]});
        self.wait_for_access(&sample, true).await;
        Grant { binding, sample }
    }
}
