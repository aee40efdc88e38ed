//! `kubewake doctor` on a cluster.

mod operators;
mod reading;
mod the_pack_k8s;

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use crate::harness::{ADMIN, Env, Options, capi, eventually, proxy::Proxy, target_of};

struct Examined {
    code: Option<i32>,
    findings: Vec<Value>,
    log: String,
}

impl Examined {
    /// Each as `verdict Kind/namespace/name`, in order.
    fn roots(&self) -> Vec<String> {
        let short = |finding: &Value| {
            format!("{} {}", finding["verdict"].as_str().unwrap(), target_of(&json!({"target": finding["root"]})))
        };
        let mut roots: Vec<_> = self.findings.iter().map(short).collect();
        assert_eq!(self.code, Some(i32::from(!roots.is_empty())), "{}", self.log);
        roots.sort();
        roots
    }
}

async fn doctor(env: &Env, user: &str, args: &[&str]) -> Examined {
    let mut command = env.kubewake();
    command.env("KUBECONFIG", env.kubeconfig_for(user, env.server.port())).args(["doctor", "-o", "json"]).args(args);
    let mut run = env.spawn(&mut command);
    let code = run.wait().await.code();
    Examined { code, findings: run.take_requests(), log: run.log() }
}

/// The findings on the cluster, which a dump that is saved meanwhile must give too.
async fn live_and_saved(env: &Env, user: &str, args: &[&str]) -> Examined {
    let live = doctor(env, user, &[args, &["--grace=0s", "--save=saved.json"]].concat()).await;
    let for_dump: Vec<_> = args.iter().copied().filter(|arg| *arg != "--read-secrets").collect();
    let saved = doctor(env, user, &[&for_dump[..], &["saved.json"]].concat()).await;
    assert_eq!((saved.code, &saved.findings), (live.code, &live.findings), "{}{}", live.log, saved.log);
    live
}

/// Waits until there is one finding, with this root and these words, and gives it.
async fn only_finding(env: &Env, args: &[&str], root: &str, words: &str) -> Value {
    eventually(root, async || {
        let mut examined = live_and_saved(env, ADMIN, args).await;
        let is_it = examined.roots() == [root] && examined.findings[0].to_string().contains(words);
        if is_it {
            Ok(examined.findings.remove(0))
        } else {
            Err(format!("{:#}\n{}", json!(examined.findings), examined.log))
        }
    })
    .await
}

fn condition(name: &str, status: &str, reason: &str) -> Value {
    json!({"type": name, "status": status, "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

/// A kind in a group that no other test uses, or in one of Flux's, with any fields.
pub fn crd(kind: &str, plural: &str, group: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]},
    })
}

const GREETERS: &str = r#"
version: 1
waits:
  - name: greeting
    waiter: ConfigMap
    while: has(object.data.secret) && object.data.state != "done"
    needs:
      - name: secret
        of: [{ref: {kind: Secret, from: object.data.secret}}]
        any: has(object.data.word)
        says: object.data.state == "waiting"
"#;

fn greeter(name: &str, secret: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"secret": secret, "state": "waiting"}})
}

fn secret(name: &str) -> Value {
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "annotations": annotations}, "stringData": {"word": "hunter2"}})
}

/// A provider that watches only its own kind, and so sleeps through its Cluster's turning ready.
async fn reconcile_on_own_changes(env: &Env, cluster: &Value, vm: &Value) {
    let mut seen = Value::Null;
    loop {
        if env.get(vm).await["metadata"]["resourceVersion"] != seen {
            let ready = capi::infrastructure_ready(true);
            let status = env.get(cluster).await["status"].take();
            let is_ready = ready.as_object().unwrap().iter().all(|(key, value)| status[key] == *value);
            let reason = if is_ready { "Cloning" } else { "WaitingForClusterInfrastructureReady" };
            seen = env.patch_status(vm, json!({"conditions": [condition("Ready", "False", reason)]})).await["metadata"]
                ["resourceVersion"]
                .take();
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_wake_mends_a_missed_wake_up_and_without_the_flag_nothing_is_written() {
    let env = Env::shared().await;
    let cluster = env.create(capi::cluster("c", false)).await;
    let mut vms = Vec::new();
    for name in ["asleep", "dead"] {
        let machine = env.create(capi::machine(name, "c", name)).await;
        let mut vm = capi::vsphere_machine(name, "c");
        let owner = json!({"apiVersion": machine["apiVersion"], "kind": "Machine", "name": name, "uid": machine["metadata"]["uid"]});
        vm["metadata"]["ownerReferences"] = json!([owner]);
        let waiting = json!({"conditions": [condition("Ready", "False", "WaitingForClusterInfrastructureReady")]});
        vms.push(env.patch_status(&env.create(vm).await, waiting).await);
    }
    let examine = async {
        // Time for the provider's first look, which finds the Cluster not ready.
        doctor(&env, ADMIN, &["--grace=0s"]).await;
        let mut status = capi::infrastructure_ready(true);
        status["conditions"] = json!([condition("ControlPlaneInitialized", "True", "Initialized")]);
        env.patch_status(&cluster, status).await;
        let missed = ["asleep", "dead"].map(|name| format!("missed {}", env.target("VSphereMachine", name)));
        let examined = doctor(&env, ADMIN, &["--grace=1s"]).await;
        assert_eq!(examined.roots(), missed);
        assert!(examined.log.contains("looking again after 1 s"), "{}", examined.log);
        for vm in &vms {
            assert_eq!(env.get(vm).await, *vm);
        }

        let woken = doctor(&env, ADMIN, &["--grace=1s", "--wake"]).await;
        let outcome = |finding: &Value| {
            [&finding["root"]["name"], &finding["wake"]].map(|text| text.as_str().unwrap().to_owned())
        };
        let outcomes: BTreeMap<_, _> =
            woken.findings.iter().map(|finding| outcome(finding).into()).collect::<BTreeMap<String, String>>();
        assert_eq!(json!(outcomes), json!({"asleep": "moved", "dead": "ignored"}));
        assert_eq!(env.get(&vms[0]).await["status"]["conditions"][0]["reason"], "Cloning");
    };
    tokio::select! {
        () = examine => {}
        () = reconcile_on_own_changes(&env, &cluster, &vms[0]) => {}
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_controller_that_catches_up_within_the_grace_period_has_missed_nothing() {
    let env = Env::shared().await;
    let rules = env.rules(GREETERS);
    let [slow, _, _] = &env.create_all([greeter("slow", "s"), greeter("stuck", "s"), secret("s")]).await[..] else {
        unreachable!()
    };
    let folder = tempfile::tempdir().unwrap();
    let (saved, partial) = (folder.path().join("saved.json"), folder.path().join("saved.json.partial"));
    // The partial file may come and go between two polls, but it leaves its mark on the folder.
    std::fs::File::open(folder.path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let has_begun = || folder.path().metadata().unwrap().modified().unwrap() > std::time::UNIX_EPOCH;
    let args = ["--rules", rules.to_str().unwrap(), "--grace=4s", "--save", saved.to_str().unwrap()];
    let meanwhile = async {
        eventually("the first reading", async || has_begun().then_some(()).ok_or_else(String::new)).await;
        eventually("its end", async || (!partial.exists()).then_some(()).ok_or_else(String::new)).await;
        env.patch(slow, json!({"data": {"state": "done"}})).await;
        env.create(greeter("late", "s")).await;
    };
    let (examined, ()) = tokio::join!(doctor(&env, ADMIN, &args), meanwhile);
    assert_eq!(examined.roots(), [format!("missed {}", env.target("ConfigMap", "stuck"))]);
    assert!(examined.log.contains("Run it again for 1 object"), "{}", examined.log);
    assert_eq!(doctor(&env, ADMIN, &[args[0], args[1], args[4]]).await.findings, examined.findings);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_forbidden_kind_is_no_clean_bill_and_a_saved_dump_gives_the_same_findings() {
    let env = Env::shared().await;
    let other = Env::shared().await;
    let rules = env.rules(GREETERS);
    let examine = async |user: &str, file: &str| {
        let rules = ["--rules", rules.to_str().unwrap()];
        let live = doctor(&env, user, &[&rules[..], &["--grace=0s", "--save", file]].concat()).await;
        assert_eq!(doctor(&env, user, &[&rules[..], &[file]].concat()).await.findings, live.findings);
        live.roots()
    };
    assert_eq!(examine(ADMIN, "empty.json").await, [""; 0]);
    let refused = doctor(&env, ADMIN, &["--save", "."]).await;
    assert!(refused.code == Some(2) && refused.log.contains("takes the name of a file"), "{}", refused.log);
    env.create(greeter("lost", "nowhere")).await;
    // No Secret is there to show that the kind was listed.
    assert_eq!(examine(ADMIN, "saved.json.gz").await, [format!("absent {}", env.target("Secret", "nowhere"))]);

    let as_user = async |more: &[&str]| {
        live_and_saved(&env, &env.user, &[&["--rules", rules.to_str().unwrap()], more].concat()).await
    };
    let refused = as_user(&[]).await;
    assert!(refused.code == Some(3) && refused.log.contains("ConfigMap,"), "{}", refused.log);
    env.grant("", &["configmaps"], &["list"]).await;
    let refused = as_user(&[]).await;
    assert!(refused.code == Some(3) && !refused.log.contains("ConfigMap"), "{}", refused.log);
    for (target, words) in [("secret/s", "is forbidden"), ("cm/other", "was not found")] {
        let refused = doctor(&env, &env.user, &[target]).await;
        assert!(refused.code == Some(2) && refused.log.contains(words), "{}", refused.log);
    }

    // A reference is followed into another namespace, whose own troubles are not reported.
    other.create_all([secret("s"), greeter("theirs", "nowhere")]).await;
    env.patch(&greeter("lost", ""), json!({"data": {"secret": format!("{}/s", other.namespace)}})).await;
    assert_eq!(examine(ADMIN, "saved.json").await, [format!("missed {}", env.target("ConfigMap", "lost"))]);
    let saved = std::fs::read_to_string(env.dir().join("saved.json")).unwrap();
    assert!(saved.contains("\"word\"") && !saved.contains("hunter2") && !saved.contains("aHVudGVyMg"), "{saved}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_group_whose_discovery_is_forbidden_is_no_clean_bill_in_one_namespace_too() {
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    let rules = env.rules(GREETERS);
    proxy.forbid("/api/v1");
    let args = ["--kubeconfig", proxy.kubeconfig.to_str().unwrap(), "--rules", rules.to_str().unwrap()];
    let examined = doctor(&env, ADMIN, &[&args[..], &["-n", &env.namespace]].concat()).await;
    assert!(examined.code == Some(3) && examined.log.contains("ConfigMap"), "{}", examined.log);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_server_that_refuses_discovery_is_an_error_and_not_an_empty_cluster() {
    let env = Env::shared().await;
    // Under a wrong path, an administrator finds nothing, and anyone else is forbidden.
    for (user, status) in [(ADMIN, "(404)"), (env.user.as_str(), "(403)")] {
        let mut config = env.server.kubeconfig(user, env.server.port(), &env.namespace);
        let address = &mut config["clusters"][0]["cluster"]["server"];
        *address = format!("{}/wrong", address.as_str().unwrap()).into();
        let kubeconfig = env.write("wrong.kubeconfig", &config.to_string());
        let examined = doctor(&env, user, &["--kubeconfig", kubeconfig.to_str().unwrap()]).await;
        assert!(examined.code == Some(2) && examined.log.contains(status), "{}", examined.log);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn flux_is_woken_by_its_own_annotation() {
    let env = &Env::private_with(Options { crds: false, ..Options::default() }).await;
    const ANNOTATION: &str = "reconcile.fluxcd.io/requestedAt";
    env.server.install_custom_crd(&crd("Kustomization", "kustomizations", "kustomize.toolkit.fluxcd.io")).await;
    env.server.install_custom_crd(&crd("GitRepository", "gitrepositories", "source.toolkit.fluxcd.io")).await;
    let git = env
        .create(
            json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": "git"}}),
        )
        .await;
    let spec = json!({"sourceRef": {"kind": "GitRepository", "name": "git"}});
    let app = env.create(json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "app"}, "spec": spec})).await;
    let mut waiting = condition("Ready", "False", "ArtifactFailed");
    waiting["message"] = "Source artifact not found, retrying in 30s".into();
    env.patch_status(&app, json!({"conditions": [waiting]})).await;

    let start = |more: &[&str]| {
        env.spawn(env.kubewake().args(["run", "--pack=flux", "--sink=annotate", "-n", &env.namespace]).args(more))
    };
    start(&["--annotation=other"]).wait_for_log(&format!("leave `--annotation` out, and they get {ANNOTATION}")).await;
    let mut run = start(&[]);
    run.ready().await;
    env.patch_status(&git, json!({"artifact": {"revision": "r1"}})).await;
    let requested = async || env.get(&app).await["metadata"]["annotations"][ANNOTATION].as_str().map(str::to_owned);
    eventually("the annotation", async || requested().await.ok_or_else(|| run.log())).await;
    run.stop().await;

    let before = requested().await;
    assert_eq!(
        doctor(env, ADMIN, &["--grace=0s", "--wake"]).await.roots(),
        [format!("missed {}", env.target("Kustomization", "app"))]
    );
    assert_ne!(requested().await, before);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_object_that_is_deleted_after_its_wake_has_not_moved() {
    let env = Env::shared().await;
    let rules = env.rules(GREETERS);
    let mut ending = greeter("ending", "s");
    ending["metadata"]["finalizers"] = json!(["example.com/greet"]);
    let objects = env.create_all([greeter("deleted", "s"), ending, secret("s")]).await;
    env.delete(&objects[1]).await;
    let meanwhile = async {
        for object in &objects[..2] {
            let is_woken = async || env.get(object).await["metadata"]["annotations"].is_object();
            eventually("the wake", async || is_woken().await.then_some(()).ok_or_else(String::new)).await;
        }
        env.delete(&objects[0]).await;
        env.patch(&objects[1], json!({"metadata": {"finalizers": null}})).await;
    };
    let args = ["--rules", rules.to_str().unwrap(), "--grace=0s", "--wake"];
    let (examined, ()) = tokio::join!(doctor(&env, ADMIN, &args), meanwhile);
    let outcomes: BTreeMap<_, _> =
        examined.findings.iter().map(|finding| (finding["root"]["name"].as_str().unwrap(), &finding["wake"])).collect();
    assert_eq!(json!(outcomes), json!({"deleted": "deleted", "ending": "moved"}));
}
