//! Finds, installs and removes CRDs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Server, capi, eventually, repository, request};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// By name. Those in `KUBEWAKE_TEST_CRDS` take the place of ours.
static KNOWN: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let mut crds: Vec<_> = read(&repository("fixtures/crds")).into_iter().map(prefer_chosen_version).collect();
    let folders = std::env::var_os("KUBEWAKE_TEST_CRDS").unwrap_or_default();
    for folder in std::env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty()) {
        crds.extend(read(&folder));
    }
    crds.into_iter().map(|crd| (name_of(&crd).to_owned(), crd)).collect()
});

impl Server {
    /// Installs every known CRD.
    pub async fn install_crds(&self) {
        self.install(KNOWN.values().collect()).await;
    }

    /// Installs a known CRD, such as `machines.cluster.x-k8s.io`, and waits until it is served.
    pub async fn install_crd(&self, name: &str) {
        self.install(vec![KNOWN.get(name).unwrap_or_else(|| panic!("no CRD {name}"))]).await;
    }

    /// Installs a test's own CRD, and waits until it is served.
    pub async fn install_custom_crd(&self, crd: &Value) {
        self.install(vec![crd]).await;
    }

    /// Removes a CRD with its objects, and waits until discovery has forgotten it.
    pub async fn remove_crd(&self, name: &str) {
        let client = self.admin().await;
        let path = format!("{CRDS}/{name}");
        request(&client, "DELETE", &path, &Value::Null).await.unwrap();
        eventually(&format!("{name} to go"), async || {
            let stored = request(&client, "GET", &path, &Value::Null).await.is_ok();
            let gone = !stored && !discovered(&client).await?.iter().any(|found| found == name);
            gone.then_some(()).ok_or_else(|| "still there".to_owned())
        })
        .await;
    }

    /// Installs CRDs, and waits until all are served.
    pub async fn install(&self, crds: Vec<&Value>) {
        let client = self.admin().await;
        for crd in &crds {
            let created = request(&client, "POST", CRDS, crd).await;
            created.unwrap_or_else(|error| panic!("cannot install {}: {error}", name_of(crd)));
        }
        eventually("the CRDs to be discovered", async || {
            let found = discovered(&client).await?;
            let missing = crds.iter().map(|crd| name_of(crd)).find(|name| !found.iter().any(|f| f == name));
            missing.map_or(Ok(()), |name| Err(format!("no {name}")))
        })
        .await;
    }
}

/// Every resource in discovery, as `plural.group`.
async fn discovered(client: &kube::Client) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    for group in client.list_api_groups_aggregated().await.map_err(|error| error.to_string())?.items {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        let resources = group.versions.into_iter().flat_map(|version| version.resources);
        names.extend(resources.map(|resource| format!("{}.{name}", resource.resource.unwrap_or_default())));
    }
    Ok(names)
}

fn read(folder: &Path) -> Vec<Value> {
    let mut crds = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|end| end == "yaml" || end == "yml") {
            let documents = serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(&path).unwrap());
            crds.extend(documents.unwrap_or_else(|error| panic!("{}: {error}", path.display())));
        }
    }
    crds.retain(|document| document["kind"] == "CustomResourceDefinition");
    assert!(!crds.is_empty(), "no CRD in {}", folder.display());
    crds
}

/// The server prefers the newest version that it serves, so the newer ones have to go. Ours are listed oldest first.
fn prefer_chosen_version(mut crd: Value) -> Value {
    let versions = crd["spec"]["versions"].as_array_mut().unwrap();
    if let Some(chosen) = versions.iter().position(|version| version["name"] == capi::version()) {
        versions.truncate(chosen + 1);
        versions[chosen]["storage"] = true.into();
    }
    crd
}

fn name_of(crd: &Value) -> &str {
    crd["metadata"]["name"].as_str().unwrap()
}
