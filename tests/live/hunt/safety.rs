//! What a hunt refuses, and that it leaves nothing behind.

use rustix::process::Signal;

use super::*;
use crate::harness::ADMIN;

fn priority_class(name: &str) -> Value {
    json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": 1})
}

impl Workshop {
    async fn hunt_with(&self, more: &[Value], flags: &[&str]) -> Hunted {
        let mut command = self.command(flags);
        self.fixture(more);
        let hunted = Hunted::by(&self.env, &mut command).await;
        self.assert_nothing_is_left().await;
        hunted
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn what_cannot_work_is_refused_with_its_cause() {
    let shop = Workshop::new(&[]).await;
    let env = &shop.env;
    let map = |more: Value| {
        let mut map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}});
        json_patch::merge(&mut map, &more);
        map
    };
    let taken = env.create(priority_class(&env.namespace)).await;
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": spec});
    let place = regex::Regex::new(r"fixture\.yaml:\d\d: ").unwrap();
    for (object, flags, words) in [
        (map(json!({"kind": "ConfigMapp"})), &[][..], "did you mean `ConfigMap`?"),
        (map(json!({"metadata": {"namespace": "other"}})), &[], "is in the namespace other"),
        (priority_class("new"), &[], "with `--cluster-scoped` it is created once"),
        (taken.clone(), &["--cluster-scoped"], "exists already, and a hunt touches only what it has made"),
        (service, &[], "must be able to exist in several namespaces at once"),
        (map(json!({"datta": {}})), &[], r#"unknown field "datta""#),
    ] {
        let hunted = shop.hunt_with(&[object], flags).await;
        hunted.assert_says(2, words);
        assert!(place.is_match(&hunted.log), "{}", hunted.log);
    }
    assert_eq!(env.get(&taken).await, taken);

    let fixture = shop.fixture(&[]);
    let start = |user: &str, flags: &[&str]| {
        let mut command = env.kubewake();
        command.arg("hunt").arg(&fixture).arg("--out=found").args(flags).env("KUBEWAKE_CONTEXT", "test");
        Hunted::of(env.spawn(command.env("KUBECONFIG", env.kubeconfig_for(user, env.server.port()))))
    };
    start(ADMIN, &["--yes"]).await.assert_says(2, "--context <NAME>");
    start(ADMIN, &["--context=test"]).await.assert_says(2, "there is no terminal on which to ask first");
    start(&env.user, &["--context=test", "--yes"])
        .await
        .assert_says(2, "no permission, cluster-wide, to create, delete, get namespaces; ");
    shop.hunt(&["--restart=exit 7"]).await.assert_says(2, "`--restart` ended with exit status: 7");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_fixture_that_never_settles_or_that_nobody_touches_is_no_success() {
    let mut shop = Workshop::new(&[Flaw::Counts, Flaw::Timer(Duration::from_millis(200))]).await;
    let hunted = shop.hunt(&["--settle-timeout=12s"]).await;
    hunted.assert_says(3, "The fixture never settled, since status.reconciles of Widget/w changed even after 12s.");
    let hunted = shop.hunt(&["--ignore=status.reconciles", "--list", "--only=^delete", "--skip=Secret"]).await;
    let listed = json!(["delete Widget/w", "delete WidgetClass/small", "delete ConfigMap/w-config"]);
    assert_eq!((hunted.code, json!(hunted.findings)), (0, listed));

    shop.controller.shutdown().await;
    let name = format!("{}-made", shop.env.namespace);
    let held = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "held", "finalizers": ["example.com/for-ever"]}});
    let hunted = shop.hunt_with(&[priority_class(&name), held], &["--cluster-scoped"]).await;
    hunted.assert_says(3, "No controller touched the fixture.");
    hunted.assert_says(3, "Finalizers that were still there 8s after a delete were removed.");
    let path = format!("/apis/scheduling.k8s.io/v1/priorityclasses/{name}");
    let answer = request(&shop.env.client, "GET", &path, &Value::Null).await;
    assert!(matches!(answer, Err(kube::Error::Api(status)) if status.code == 404));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn ctrl_c_keeps_the_findings_and_removes_the_namespaces() {
    let shop = Workshop::new(&[Flaw::NoWatchOfChild]).await;
    let mut run = shop.env.spawn(&mut shop.command(&["--parallel=2", "--skip=^delete (Secret|Widget)"]));
    run.wait_until("a finding", |run| Some(()).filter(|()| !run.output().is_empty())).await;
    run.signal(Signal::INT);
    let hunted = Hunted::of(run).await;
    hunted.mended(&shop.env);
    hunted.assert_says(1, "more not run");
    shop.assert_nothing_is_left().await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_controller_that_stops_during_the_run_is_no_success() {
    let mut shop = Workshop::new(&[]).await;
    let mut run = shop.env.spawn(&mut shop.command(&["--parallel=1", "--only=^delete Widget"]));
    run.wait_for_log("0 of 2 experiments").await;
    shop.controller.shutdown().await;
    let hunted = Hunted::of(run).await;
    hunted.assert_says(3, "No result: delete WidgetClass/small: unknown no longer writes to the fixture");
    hunted.assert_says(3, "The last experiments may mean nothing");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_saved_status_of_the_controllers_own_is_no_stub() {
    let shop = Workshop::new(&[]).await;
    let [secret, mut class, mut widget] = shop.widgets.objects();
    class["spec"]["enabled"] = json!(true);
    widget["status"] = json!({"enabled": true});
    let mut command = shop.command(&["--only=^set status.enabled of Widget/w to false$", "--only=^delete ConfigMap"]);
    shop.env.write(
        "fixture.yaml",
        &json!({"apiVersion": "v1", "kind": "List", "items": [secret, class, widget]}).to_string(),
    );
    Hunted::by(&shop.env, &mut command).await.assert_says(0, "a controller writes that status, so it is no stub");
}
