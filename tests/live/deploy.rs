//! The chart and the patch in `deploy/`. There is no kubelet, so a container is played by the program, started with
//! the manifest's own arguments, variables, files and service account.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::manifests::{documents, stdout_of};
use crate::harness::{Env, Run, capi, free_port, repository};

fn of_kind<'a>(manifests: &'a [Value], kind: &str) -> &'a Value {
    manifests.iter().find(|manifest| manifest["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A server-side dry run, and one of the Deployment's pod under the `restricted` Pod Security Standard.
async fn dry_run(env: &Env, yaml: &str) {
    let manifests = documents(yaml);
    let deployment = of_kind(&manifests, "Deployment");
    let namespace = &deployment["metadata"]["namespace"];
    let metadata = json!({"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    env.apply(
        &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string(),
        &["--field-manager=test"],
    );
    env.apply(yaml, &["--dry-run=server"]);
    let metadata = json!({"name": "p", "namespace": namespace});
    let spec = &deployment["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    env.apply(&pod.to_string(), &["--dry-run=server"]);
}

/// A VSphereMachine whose Cluster has moved, so that a catch-up wakes it.
async fn waiting_machine(env: &Env) -> Value {
    env.create(capi::cluster("c", false)).await;
    env.create(capi::machine("m", "c", "vm")).await;
    env.create(capi::vsphere_machine("vm", "c")).await
}

/// The kubewake container of a Deployment, with a folder for its file system and loopback for its network.
struct Container {
    pod: Value,
    spec: Value,
    root: PathBuf,
    /// The loopback port that stands for each of its ports.
    ports: Vec<(Value, u16)>,
}

impl Container {
    fn of(env: &Env, manifests: &[Value]) -> Self {
        let pod = of_kind(manifests, "Deployment")["spec"]["template"]["spec"].clone();
        let spec = items(&pod["containers"]).iter().find(|container| container["name"] == "kubewake").unwrap().clone();
        let ports = items(&spec["ports"]).iter().map(|port| (port.clone(), free_port())).collect();
        Self { pod, spec, root: env.dir().join("root"), ports }
    }

    /// The loopback port that stands for the one of this name.
    fn port(&self, name: &Value) -> u16 {
        self.ports.iter().find(|(declared, _)| declared["name"] == *name).unwrap().1
    }

    /// Each mount's folder, and the volume in it.
    fn mounts(&self) -> impl Iterator<Item = (PathBuf, &Value)> {
        items(&self.spec["volumeMounts"]).iter().map(|mount| {
            assert_eq!(mount["subPath"], Value::Null, "the kubelet would never update it");
            let volume = items(&self.pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            (self.root.join(text(&mount["mountPath"]).trim_start_matches('/')), volume)
        })
    }

    /// Fills the volumes from these ConfigMaps and Secrets. An optional one that is not among them is left empty.
    fn mount(&self, objects: &[Value]) {
        for (folder, volume) in self.mounts() {
            let (kind, name, data) = match volume.get("configMap") {
                Some(source) => ("ConfigMap", &source["name"], "data"),
                None => ("Secret", &volume["secret"]["secretName"], "stringData"),
            };
            let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == *name);
            assert!(found.is_some() || volume["configMap"]["optional"] == true, "the pod would wait for {volume}");
            let mut files = found.map_or_else(Default::default, |object| object[data].as_object().unwrap().clone());
            if let Some(chosen) = volume["secret"]["items"].as_array() {
                let file = |item: &Value| (text(&item["path"]).to_owned(), files[text(&item["key"])].clone());
                files = chosen.iter().map(file).collect();
            }
            swap_files(&folder, &files);
        }
    }

    fn start(&self, env: &Env, kubeconfig: Option<&Path>) -> Run {
        let mut command = env.kubewake();
        command.env_remove("KUBECONFIG").envs(kubeconfig.map(|path| ("KUBECONFIG", path)));
        assert_eq!(self.spec["command"], Value::Null, "the image's entry point is the program");
        for argument in items(&self.spec["args"]) {
            let mut argument = text(argument).replace("/etc/", &format!("{}/etc/", self.root.display()));
            for (port, local) in &self.ports {
                argument =
                    argument.replace(&format!("0.0.0.0:{}", port["containerPort"]), &format!("127.0.0.1:{local}"));
            }
            assert!(!argument.contains("0.0.0.0"), "{argument} is no port of the container");
            command.arg(argument);
        }
        let help = stdout_of(env.kubewake().args(["run", "--help"]));
        for variable in items(&self.spec["env"]) {
            assert!(help.contains(&format!("[env: {}", text(&variable["name"]))), "`run` does not read {variable}");
            command.env(text(&variable["name"]), text(&variable["value"]));
        }
        env.spawn(&mut command)
    }
}

/// As the kubelet does it: each file is a link through `..data`, and that one link is replaced.
fn swap_files(folder: &Path, files: &serde_json::Map<String, Value>) {
    let version = format!("..{}", fastrand::u64(..));
    fs::create_dir_all(folder.join(&version)).unwrap();
    for (name, content) in files.iter() {
        fs::write(folder.join(&version).join(name), text(content)).unwrap();
    }
    symlink(&version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    for name in files.keys().filter(|name| !folder.join(name).exists()) {
        symlink(Path::new("..data").join(name), folder.join(name)).unwrap();
    }
}

mod admission;
// scripts/test skips by these names where a tool is missing.
mod helm;
mod kustomize;
