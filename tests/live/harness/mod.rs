//! A real API server for a test, and helpers to drive it and the `kubewake` program.
//!
//! ```ignore
//! #[tokio::test]
//! #[ignore = "needs a kube-apiserver: run scripts/test"]
//! async fn unpausing_wakes() {
//!     let env = Env::shared().await;
//!     let cluster = env.create(capi::cluster("c", true)).await;
//!     let mut run = env.run(RULES, &[]).await;
//!     env.patch(&cluster, json!({"spec": {"paused": false}})).await;
//!     run.expect_targets(&[env.target("Cluster", "c")]).await;
//! }
//! ```

#![allow(dead_code, reason = "a tool box: no test needs all of it")]

pub mod capi;
mod crds;
pub mod manifests;
mod objects;
mod process;
pub mod proxy;
mod rbac;
mod run;
mod server;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::OnceCell;

#[allow(unused_imports, reason = "a tool box: no test needs all of it")]
pub use self::{
    process::Process,
    rbac::Grant,
    run::{Run, target_of},
    server::{ADMIN, Options, Server, free_port},
};

/// How long anything may take. Generous, since many servers share few cores; only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// One test's view of a server: a fresh namespace, an administrator's client and a user with no rights.
pub struct Env {
    pub server: Arc<Server>,
    /// Has every right. Its default namespace is `namespace`.
    pub client: kube::Client,
    pub namespace: String,
    /// This test's own user, who has no rights until [`Env::grant`] gives some.
    pub user: String,
    dir: PathBuf,
    resources: Mutex<HashMap<(String, String), objects::Resource>>,
}

impl Env {
    /// On the server that all tests share. Stay inside `self.namespace`, and leave the server and its CRDs alone.
    pub async fn shared() -> Self {
        static SHARED: OnceCell<Arc<Server>> = OnceCell::const_new();
        let start = async || Arc::new(Server::start(Options::default()).await);
        Self::on(SHARED.get_or_init(start).await.clone()).await
    }

    /// On a server of its own, which the test may restart, compact and measure.
    pub async fn private() -> Self {
        Self::private_with(Options::default()).await
    }

    pub async fn private_with(options: Options) -> Self {
        Self::on(Arc::new(Server::start(options).await)).await
    }

    /// Another namespace and user on the same server.
    pub async fn sibling(&self) -> Self {
        Self::on(self.server.clone()).await
    }

    async fn on(server: Arc<Server>) -> Self {
        let user = server.unused_user();
        let namespace = unique("test");
        let dir = server.dir().join(&namespace);
        std::fs::create_dir(&dir).unwrap();
        let env = Self {
            client: server.client(ADMIN, server.port(), &namespace).await,
            server,
            namespace,
            user,
            dir,
            resources: Mutex::default(),
        };
        let name = &env.namespace;
        env.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
        env
    }

    /// A scratch folder that goes with the server.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Writes a file in the scratch folder.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir.join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_for(ADMIN, self.server.port())
    }

    /// A kubeconfig file for [`ADMIN`] or `self.user`, to the server's port or that of a TCP proxy before it.
    pub fn kubeconfig_for(&self, user: &str, port: u16) -> PathBuf {
        let config = self.server.kubeconfig(user, port, &self.namespace);
        self.write(&format!("{user}-{port}.kubeconfig"), &config.to_string())
    }

    /// A client for [`ADMIN`] or `self.user`, to the server's port or that of a TCP proxy before it.
    pub async fn client_for(&self, user: &str, port: u16) -> kube::Client {
        self.server.client(user, port, &self.namespace).await
    }

    /// `Kind/namespace/name` in this test's namespace, as [`target_of`] writes it.
    pub fn target(&self, kind: &str, name: &str) -> String {
        format!("{kind}/{}/{name}", self.namespace)
    }
}

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Polls until `probe` succeeds. On a timeout it panics with `what` and the last error.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(why) => assert!(Instant::now() < deadline, "timed out waiting for {what}: {why}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Sends one request with a JSON body, or none for `null`. A PATCH is a merge patch.
pub async fn request(client: &kube::Client, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
    let media = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder().method(method).uri(path).header("content-type", media);
    client.request(request.body(body).unwrap()).await
}

fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
