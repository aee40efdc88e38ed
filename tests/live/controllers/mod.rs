//! The safety net beside Cluster API's real controllers. `scripts/test-capi` builds those and runs these.

mod hunt;
mod managers;
mod objects;
mod provider;
mod workload;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use self::{
    objects::{has_condition, until, until_all, until_condition},
    provider::{Provider, Watches},
};
use crate::{
    harness::{
        Env, Options, Run, capi,
        manifests::{documents, stdout_of},
    },
    sidecar::{Health, WITH_METRICS},
};

const SAFETY_NET: [&str; 3] = ["--only-missed", "--sink", "annotate"];
const DEFAULT_GRACE: Duration = Duration::from_secs(5);
const MISSED: &str = r#"missed_waiters{rule="capi-unpaused"}"#;

/// A namespace with a provider, and an account that has the roles of `rbac --pack capi` and no others.
struct Fleet {
    env: Env,
    /// Each has its own. A manager that connects to one reconciles the Machines of all the Nodes there.
    workload: Env,
    provider: Provider,
    kubeconfig: PathBuf,
}

impl Fleet {
    async fn new(watches: Watches) -> Self {
        let mut env = managers::env().await;
        let namespace = env.namespace.clone();
        let kubeconfig = env.act_as(&namespace, "kubewake").await;
        let mut rbac = env.kubewake();
        rbac.args(["rbac", "--pack", "capi", "-n", &namespace, "--leader-elect"]).args(SAFETY_NET);
        let roles = stdout_of(rbac.args(["--service-account", &format!("{namespace}/kubewake")]));
        env.apply(&roles, &[]);
        env.wait_for_roles(&documents(&roles)).await;
        let workload = Env::private_with(Options { crds: false, ..Options::default() }).await;
        Self { provider: Provider::start(&env, &workload, watches), env, workload, kubeconfig }
    }

    async fn run(&self, flags: &[&str]) -> (Run, Health) {
        let mut command = self.env.kubewake();
        command.env("KUBECONFIG", &self.kubeconfig).args(["run", "--pack", "capi"]).args(flags);
        self.start(&mut command).await
    }

    async fn start(&self, command: &mut std::process::Command) -> (Run, Health) {
        let mut run = self.env.spawn(command.args(["-n", &self.env.namespace]).args(SAFETY_NET).args(WITH_METRICS));
        run.wait_for_log("ready: ").await;
        let health = Health::of(&mut run).await;
        (run, health)
    }

    /// A running Cluster, and its control plane Machine, which no control plane provider owns.
    async fn lone_machine(&self) -> [Value; 2] {
        let cluster = objects::cluster(&self.env, &self.workload, json!({})).await;
        let [machine, _] = objects::machine(&self.env, "cp", true).await;
        until_condition(&self.env, &cluster, "ControlPlaneInitialized", "True").await;
        until_condition(&self.env, &cluster, "RemoteConnectionProbe", "True").await;
        until_condition(&self.env, &machine, "NodeReady", "True").await;
        [cluster, machine]
    }

    /// Has the Machine reconciled during a pause, and gives the moment just before the unpause, which it will miss.
    async fn pause_and_unpause(&self, [cluster, machine]: &[Value; 2]) -> Instant {
        self.env.patch(cluster, capi::paused(true)).await;
        until_condition(&self.env, cluster, "Paused", "True").await;
        self.env.patch(machine, json!({"metadata": {"annotations": {"touched": fastrand::u64(..).to_string()}}})).await;
        until_condition(&self.env, machine, "Paused", "True").await;
        // Its own write of that condition brings one more reconcile, which the manager puts off by a second.
        tokio::time::sleep(Duration::from_secs(4)).await;
        let before = Instant::now();
        self.env.patch(cluster, capi::paused(false)).await;
        before
    }

    /// Waits until the Machine is no longer paused. Gives kubewake's annotation, unless that is still `before`.
    async fn mended(&self, machine: &Value, before: &Value) -> Option<Value> {
        let mut machine = until_condition(&self.env, machine, "Paused", "False").await;
        Some(machine["metadata"]["annotations"]["kubewake/requested-at"].take()).filter(|wake| wake != before)
    }

    /// Objects as `clusterctl move` creates them, under a paused Cluster, which is then unpaused. Gives the TestMachines.
    async fn arrive(&self, names: &[&str]) -> Vec<Value> {
        let cluster = objects::cluster(&self.env, &self.workload, json!({"paused": true})).await;
        let mut hosts = Vec::new();
        for name in names {
            let [_, host] = objects::machine(&self.env, name, name.starts_with("cp")).await;
            let waits = |now: &Value| has_condition(now, "Ready", "reason", "WaitingForClusterInfrastructureReady");
            hosts.push(until(&self.env, &host, "the provider to see its machine", waits).await);
        }
        self.env.patch(&cluster, capi::paused(false)).await;
        hosts
    }
}

fn assert_quiet(run: &Run) {
    let log = run.log();
    // The server answers 429 while it fills the cache of a kind that nobody has watched yet.
    let mut troubles = log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR"));
    assert!(troubles.all(|line| line.contains("(429)")), "{log}");
}

#[tokio::test]
#[ignore = "needs Cluster API's controllers: run scripts/test-capi"]
async fn a_healthy_cluster_gets_no_write_in_its_whole_life() {
    let fleet = Fleet::new(Watches::Everything).await;
    let env = &fleet.env;
    // Longer than the default, since a busy machine slows the controllers and that is no fault of theirs.
    let (run, health) = fleet.run(&["--grace", "10s"]).await;
    // Each stage lasts until all that it has requested has been judged, so that the next cannot hide a miss.
    let settle = async |stage: &str| {
        health.wait_for("held_waiters", |held| held == 0.0).await;
        assert_eq!(health.metric("missed_total").await, 0.0, "after it was {stage}");
    };
    let is = |name, status| move |object: &Value| has_condition(object, name, "status", status);

    env.create(objects::host_template()).await;
    let [cluster, _, workers] = objects::kubeadm_cluster(env, &fleet.workload).await;
    until_all(env, "machines", 2, is("Available", "True")).await;
    until_condition(env, &cluster, "Available", "True").await;
    settle("created").await;

    for replicas in [3, 2] {
        env.patch(&workers, json!({"spec": {"replicas": replicas}})).await;
        until_all(env, "machines", replicas + 1, is("Available", "True")).await;
    }
    settle("scaled").await;

    for (paused, status) in [(true, "True"), (false, "False")] {
        env.patch(&cluster, capi::paused(paused)).await;
        until_all(env, "machines", 3, is("Paused", status)).await;
        until_condition(env, &workers, "Paused", status).await;
        settle(if paused { "paused" } else { "unpaused" }).await;
    }

    env.delete(&cluster).await;
    until_all(env, "clusters", 0, |_| true).await;
    settle("deleted").await;

    assert!(health.metric("requests_total").await > 20.0, "it must have had something to judge");
    for writes in ["delivered_total", "retries_total", "targets_gone_total"] {
        assert_eq!(health.metric(writes).await, 0.0, "{writes}");
    }
    assert_eq!(env.events().await, Vec::<Value>::new());
    let (_, metrics) = health.get("/metrics").await;
    let is_alarming = |line: &&str| {
        line.starts_with("kubewake_rule_ready") && line.ends_with(" 0")
            || line.contains("failing") && !line.ends_with(" 0")
    };
    assert_eq!(Vec::from_iter(metrics.lines().filter(is_alarming)), [""; 0]);
    assert_quiet(&run);
}

#[tokio::test]
#[ignore = "needs Cluster API's controllers: run scripts/test-capi"]
async fn a_class_and_a_control_plane_whose_template_comes_late_are_woken() {
    // A controller's own retry may happen to come within the grace period, and the story is then played again.
    for _ in 0..3 {
        let fleet = Fleet::new(Watches::Everything).await;
        let env = &fleet.env;
        let (_run, _) = fleet.run(&[]).await;
        let class = objects::class(env).await;
        let [_, control_plane, _] = objects::kubeadm_cluster(env, &fleet.workload).await;
        let lacks_template = |now: &Value| now["status"]["conditions"].to_string().contains("Template does not exist");
        until_condition(env, &class, "RefVersionsUpToDate", "Unknown").await;
        until(env, &control_plane, "the control plane to miss its template", lacks_template).await;
        // Their backoff doubles, and has a gap from about 50 s to 80 s.
        tokio::time::sleep(Duration::from_secs(55)).await;

        let created = Instant::now();
        env.create(objects::host_template()).await;
        let mended = [
            until_condition(env, &class, "RefVersionsUpToDate", "True").await,
            until(env, &control_plane, "the control plane to see its template", |now| !lacks_template(now)).await,
        ];
        println!("both had seen the template after {:?}", created.elapsed());
        if mended.iter().all(|now| now["metadata"]["annotations"]["kubewake/requested-at"].is_string()) {
            return;
        }
    }
    panic!("one of them was left to its controller's retry each time");
}

/// Plays a story about a Cluster and its lone Machine. The story gives nothing if the Machine's controller happened to
/// look at it after the unpause, as a reconcile that a busy machine has delayed does. It is then played again.
async fn with_lone_machine(story: impl AsyncFn(&Fleet, &[Value; 2]) -> Option<()>) {
    for _ in 0..3 {
        let fleet = Fleet::new(Watches::EverythingButSaysNoPause).await;
        if story(&fleet, &fleet.lone_machine().await).await.is_some() {
            return;
        }
        println!("the Machine did not miss its wake-up, so the story is played again");
    }
    panic!("the Machine never missed its wake-up: has Cluster API mended that?");
}

#[tokio::test]
#[ignore = "needs Cluster API's controllers: run scripts/test-capi"]
async fn the_machine_that_stays_paused_is_found_and_mended() {
    with_lone_machine(async |fleet, objects @ [cluster, machine]| {
        let env = &fleet.env;
        fleet.pause_and_unpause(objects).await;
        until_condition(env, cluster, "Paused", "False").await;

        let mut doctor = env.spawn(env.kubewake().args(["doctor", "-n", &env.namespace, "-o", "json"]));
        let status = doctor.wait().await;
        has_condition(&env.get(machine).await, "Paused", "status", "True").then_some(())?;
        let summary = |found: Value| json!([found["verdict"], found["root"]["kind"], found["root"]["name"]]);
        let findings = Vec::from_iter(doctor.take_requests().into_iter().map(summary));
        assert_eq!((status.code(), findings), (Some(1), vec![json!(["missed", "Machine", "cp"])]));

        let (run, health) = fleet.run(&[]).await;
        let mut wake = fleet.mended(machine, &Value::Null).await?;
        health.wait_for(MISSED, |missed| missed == 0.0).await;

        // A busy machine can make one round late, and only a fault can make them all.
        let mut times = Vec::new();
        while times.last().is_none_or(|time| *time > DEFAULT_GRACE + Duration::from_secs(2)) {
            assert!(times.len() < 5, "it was mended after {times:?}");
            let unpaused = fleet.pause_and_unpause(objects).await;
            wake = fleet.mended(machine, &wake).await?;
            times.push(unpaused.elapsed());
            assert!(unpaused.elapsed() >= DEFAULT_GRACE, "the controller did not get its grace period");
            health.wait_for(MISSED, |missed| missed == 0.0).await;
        }
        println!("the Machine was mended {times:?} after the unpause");

        assert_eq!(health.metric("delivered_total").await, 1.0 + times.len() as f64);
        let event = env.wait_for_event("MissedWakeUp", &format!("update of {}", env.target("Cluster", "c"))).await;
        assert_eq!(event["involvedObject"]["uid"], machine["metadata"]["uid"]);
        assert!(event["message"].as_str().unwrap().contains("wait capi-unpaused, need unpause"), "{event}");
        assert_quiet(&run);
        Some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Cluster API's controllers: run scripts/test-capi"]
async fn after_a_move_a_provider_that_watches_only_its_own_kind_gets_one_write_for_each_machine() {
    let fleet = Fleet::new(Watches::OwnKind).await;
    let (run, health) = fleet.run(&[]).await;
    let names = ["cp", "worker-a", "worker-b"];
    for host in fleet.arrive(&names).await {
        until_condition(&fleet.env, &host, "Ready", "True").await;
    }
    until_all(&fleet.env, "machines", 3, |machine| machine["status"]["phase"] == "Running").await;
    health.wait_for(r#"helped_total{rule="capi-infra-machine"}"#, |helped| helped == 3.0).await;
    assert_eq!(names.map(|name| fleet.provider.wakes(name)), [1; 3]);
    assert_quiet(&run);
}

#[tokio::test]
#[ignore = "needs Cluster API's controllers: run scripts/test-capi"]
async fn after_a_move_a_provider_that_filters_on_generation_is_reported_as_ignoring() {
    let fleet = Fleet::new(Watches::Generation).await;
    let (mut run, health) = fleet.run(&["--grace", "2s"]).await;
    let host = fleet.arrive(&["cp"]).await.remove(0);
    health.wait_for(r#"ignored_total{rule="capi-infra-machine"}"#, |ignored| ignored == 1.0).await;
    run.wait_for_log("WARN.*TestMachine/.*/cp has ignored 3 wakes.*generation").await;
    let event = fleet.env.wait_for_event("WakeIgnored", "wait capi-infra-machine, need cluster-infrastructure").await;
    assert_eq!(event["involvedObject"]["uid"], host["metadata"]["uid"]);

    // Longer than the pause before a fourth wake would be.
    tokio::time::sleep(Duration::from_secs(18)).await;
    assert_eq!(fleet.provider.wakes("cp"), 3);
    assert_eq!(health.metric(r#"missed_waiters{rule="capi-infra-machine"}"#).await, 1.0);
    assert_eq!(health.metric(r#"helped_total{rule="capi-infra-machine"}"#).await, 0.0);
}

/// Long enough for a test to act within it.
const LONG_GRACE: [&str; 2] = ["--grace", "12s"];

/// Leaves the Machine paused, with its request in the grace period.
async fn hold(fleet: &Fleet, objects: &[Value; 2], health: &Health) {
    const HELD: &str = r#"held_waiters{rule="capi-unpaused"}"#;
    health.wait_for(HELD, |held| held == 0.0).await;
    fleet.pause_and_unpause(objects).await;
    health.wait_for(HELD, |held| held > 0.0).await;
}

/// Checks that this run mends the Machine with one write, which comes after a line of its log.
async fn mends_after(line: &str, fleet: &Fleet, machine: &Value, (mut run, health): (Run, Health)) -> Option<()> {
    fleet.mended(machine, &Value::Null).await?;
    health.wait_for(MISSED, |missed| missed == 0.0).await;
    assert_eq!(health.metric("delivered_total").await, 1.0);
    let woke = run.wait_for_log("woke Machine/").await;
    assert!(run.log().split(&woke).next().unwrap().contains(line), "it came before `{line}`");
    Some(())
}

#[tokio::test]
#[ignore = "needs Cluster API's controllers: run scripts/test-capi"]
async fn a_restart_in_the_grace_period_loses_nothing() {
    with_lone_machine(async |fleet, objects| {
        let (mut first, health) = fleet.run(&LONG_GRACE).await;
        hold(fleet, objects, &health).await;
        assert!(first.stop().await.success());
        assert!(!first.log().contains("woke "), "stopping must not cut the grace period short");
        mends_after("ready: ", fleet, &objects[1], fleet.run(&[]).await).await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Cluster API's controllers: run scripts/test-capi"]
async fn a_reload_in_the_grace_period_loses_nothing() {
    const RULES: &str = r#"
version: 1
waits:
  - name: capi-unpaused
    waiter: Machine.cluster.x-k8s.io
    while: condition("Paused").status == "True"
    needs:
      - name: unpause
        of: [{ref: {kind: Cluster.cluster.x-k8s.io, from: object.spec.clusterName}}]
        any: "!capi.paused()"
        says: condition("Paused").status == "True"
"#;
    // It changes the wait that holds the request, and reads a new field, which takes a new watch.
    let changed = RULES.replace("while: ", "while: has(object.spec.providerID) && ");
    with_lone_machine(async |fleet, objects| {
        let rules = fleet.env.rules(RULES);
        let (mut run, health) = fleet.start(fleet.env.kubewake().arg("run").arg(&rules).args(LONG_GRACE)).await;
        hold(fleet, objects, &health).await;
        std::fs::write(&rules, &changed).unwrap();
        run.signal(Signal::HUP);
        run.wait_for_log("reloaded the rules").await;
        mends_after("the rules have changed", fleet, &objects[1], (run, health)).await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Cluster API's controllers: run scripts/test-capi"]
async fn a_change_of_leader_in_the_grace_period_loses_nothing() {
    let flags = [&LONG_GRACE[..], &["--leader-elect"]].concat();
    with_lone_machine(async |fleet, objects| {
        let (mut leader, health) = fleet.run(&flags).await;
        leader.wait_for_log("leading: ").await;
        let mut standby = fleet.run(&flags).await;
        standby.0.wait_for_log("standing by: ").await;
        hold(fleet, objects, &health).await;
        // It does not give the Lease up, so the grace period ends while nobody leads.
        leader.signal(Signal::KILL);
        mends_after("leading: ", fleet, &objects[1], standby).await
    })
    .await;
}
