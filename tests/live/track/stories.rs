//! The four stories, as controllers that declare no watch.

use kube::api::{Patch, PatchParams};

use super::*;
use crate::{
    harness::capi,
    stories::{FINALIZER, INFRASTRUCTURE, moved_cluster},
};

fn controller<F>(
    env: &Env,
    like: &Value,
    reconcile: impl Fn(Arc<DynamicObject>, Reader) -> F + Send + 'static,
) -> Tracked
where
    F: Future<Output = Said> + Send + 'static,
{
    Tracked::of(env, Api::default_namespaced_with(env.client.clone(), &resource_of(like)), like, reconcile)
}

fn writer(reader: &Reader, object: &DynamicObject) -> Api<DynamicObject> {
    Api::namespaced_with(reader.client(), &object.namespace().unwrap(), &resource_of(&json!(object)))
}

async fn patch(reader: &Reader, object: &DynamicObject, patch: Value) -> kube::Result<DynamicObject> {
    writer(reader, object).patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn after_a_move_the_machines_proceed() {
    if capi::version() != "v1beta2" {
        return eprintln!("skipped: the example's types are v1beta2");
    }
    let env = Env::shared().await;
    let (cluster, vms) = moved_cluster(&env, "prod", &["vm0", "vm1"]).await;
    let mut controller = JoinSet::new();
    controller.spawn(move_tracked::run(Api::default_namespaced(env.client.clone())));
    for change in [capi::paused(true), capi::paused(false)] {
        env.patch(&cluster, change).await;
        tokio::time::sleep(2 * QUIET).await;
        assert_eq!(env.get(&vms[0]).await["spec"]["providerID"], Value::Null);
    }
    env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
    for vm in &vms {
        eventually("a provider ID", async || {
            env.get(vm).await["spec"]["providerID"].as_str().map(drop).ok_or_else(String::new)
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_consumer_of_a_deleted_host_is_marked_at_once_and_after_deprovisioning() {
    let env = Env::shared().await;
    let consumer = env
        .create(json!({"apiVersion": INFRASTRUCTURE, "kind": "Metal3Machine", "metadata": {"name": "worker"}}))
        .await;
    let host = env
        .create(json!({
            "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost",
            "metadata": {"name": "rack1-07", "finalizers": [FINALIZER]},
            "spec": {"online": true, "consumerRef": {"kind": "Metal3Machine", "name": "worker"}},
        }))
        .await;
    let hosts = resource_of(&host);
    let mut tracked = controller(&env, &consumer, move |consumer, reader| {
        let name = consumer.name_any();
        let mark = move |hosts: &[Arc<DynamicObject>]| {
            let host = hosts.iter().find(|host| host.data["spec"]["consumerRef"]["name"] == name)?;
            Some(match host.data["status"]["provisioning"]["state"].as_str() {
                _ if host.metadata.deletion_timestamp.is_none() => "in use",
                Some("deleting") => "deprovisioned",
                _ => "going away",
            })
        };
        let mark = reader.namespaced_with(&consumer.namespace().unwrap(), &hosts).read_list(&Selector::default(), mark);
        async move {
            let mark = mark.await?.unwrap_or("no host");
            patch(&reader, &consumer, json!({"metadata": {"annotations": {"host": mark}}})).await?;
            Ok(mark.to_owned())
        }
    });
    let state = |state: &str| {
        json!({
            "errorCount": 0, "errorMessage": "", "operationalStatus": "OK", "poweredOn": true, "provisioningFailCount": 0,
            "provisioning": {"ID": "1", "state": state},
        })
    };
    tracked.says("in use").await;
    tracked.falls_asleep().await;
    env.delete(&host).await;
    tracked.says("going away").await;
    tracked.falls_asleep().await;
    env.patch_status(&host, state("deprovisioning")).await;
    tracked.sleeps().await;
    env.patch_status(&host, state("deleting")).await;
    tracked.says("deprovisioned").await;
    assert_eq!(env.get(&consumer).await["metadata"]["annotations"]["host"], "deprovisioned");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_removed_extension_is_deleted() {
    let env = Env::shared().await;
    let entries =
        |names: &[&str]| names.iter().map(|name| json!({"name": name, "extensionType": "any"})).collect::<Value>();
    let plane = env
        .create(json!({
            "apiVersion": INFRASTRUCTURE, "kind": "AzureManagedControlPlane", "metadata": {"name": "aks"},
            "spec": {
                "identityRef": {"name": "id"}, "location": "westeurope", "resourceGroupName": "group", "version": "v1.34.0",
                "extensions": entries(&["ml", "flux"]),
            },
        }))
        .await;
    let extension = |name| {
        let api_version = "kubernetesconfiguration.azure.com/v1api20230501";
        capi::owned(
            json!({"apiVersion": api_version, "kind": "Extension", "metadata": {"name": name}, "spec": {}}),
            &plane,
        )
    };
    let like = env.create_all(["ml", "flux"].map(extension)).await.remove(0);
    let planes = resource_of(&plane);
    let mut tracked = controller(&env, &like, move |extension, reader| {
        let name = extension.name_any();
        let lists_it = move |plane: &DynamicObject| {
            plane.data["spec"]["extensions"].as_array().unwrap().iter().any(|it| it["name"] == name)
        };
        let planes = reader.namespaced_with(&extension.namespace().unwrap(), &planes);
        async move {
            if planes.read(&extension.owner_references()[0].name, lists_it).await? == Some(true) {
                return Ok("kept".to_owned());
            }
            writer(&reader, &extension).delete(&extension.name_any(), &Default::default()).await?;
            Ok(format!("deleted {}", extension.name_any()))
        }
    });
    tracked.says("kept").await;
    tracked.says("kept").await;
    env.patch(&plane, json!({"spec": {"extensions": entries(&["flux", "ml"])}})).await;
    env.patch(&plane, json!({"spec": {"extensions": entries(&["flux"])}})).await;
    tracked.says("deleted ml").await;
    tracked.sleeps().await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_finalizers_are_released_once_the_disks_are_gone() {
    let env = Env::shared().await;
    let mut machine = capi::machine("worker", "prod", "vm0");
    machine["metadata"]["finalizers"] = json!([FINALIZER]);
    let machine = env.create(machine).await;
    let vm = env
        .create(json!({
            "apiVersion": INFRASTRUCTURE, "kind": "AzureMachine", "metadata": {"name": "vm0", "finalizers": [FINALIZER]},
            "spec": {"vmSize": "Standard_D2s_v3", "osDisk": {"osType": "Linux"}},
        }))
        .await;
    let disks = |reason: &str| json!({"conditions": [{"type": "DisksReady", "status": "False", "reason": reason, "lastTransitionTime": "2026-01-01T00:00:00Z"}]});
    env.patch_status(&vm, disks("Deleting")).await;
    env.delete(&machine).await;
    env.delete(&vm).await;

    let vms = resource_of(&vm);
    let release = move |object: Arc<DynamicObject>, reader: Reader| {
        let has_disks = |vm: &DynamicObject| vm.data["status"]["conditions"][0]["reason"] != "Deleted";
        let has_disks = reader.namespaced_with(&object.namespace().unwrap(), &vms).read("vm0", has_disks);
        async move {
            if has_disks.await? == Some(true) {
                return Ok("waits for the disks".to_owned());
            }
            patch(&reader, &object, json!({"metadata": {"finalizers": null}})).await?;
            Ok("released".to_owned())
        }
    };
    let mut controllers = [&vm, &machine].map(|like| controller(&env, like, release.clone()));
    for tracked in &mut controllers {
        tracked.says("waits for the disks").await;
    }
    env.patch_status(&vm, disks("Deleted")).await;
    for (tracked, object) in controllers.iter_mut().zip([&vm, &machine]) {
        tracked.says("released").await;
        let api = Api::<DynamicObject>::default_namespaced_with(env.client.clone(), &resource_of(object));
        assert!(api.list(&Default::default()).await.unwrap().items.is_empty());
    }
}
