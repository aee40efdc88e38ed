//! Needs in workload clusters, each of which is a real API server.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;
use crate::harness::ADMIN;

const NODE: &str = r#"
version: 1
clusters:
  workload:
    of: Cluster.cluster.x-k8s.io
    kubeconfig: {secret: 'object.metadata.name + "-kubeconfig"', key: value}
waits:
  - name: node
    waiter: Machine.cluster.x-k8s.io
    needs:
      - name: node
        of:
          - ref: {kind: Cluster.cluster.x-k8s.io, from: object.spec.clusterName}
          - enter: workload
          - ref: {kind: Node, from: 'waiter.metadata.namespace + "-" + waiter.metadata.name'}
        any: true
"#;

async fn workload_server() -> Env {
    Env::private_with(Options { crds: false, ..Options::default() }).await
}

/// With its CA inside it, as Cluster API writes one.
pub fn kubeconfig(of: &Env, user: &str, port: u16) -> Value {
    let mut config = of.server.kubeconfig(user, port, "default");
    let cluster = config["clusters"][0]["cluster"].as_object_mut().unwrap();
    let authority = std::fs::read(cluster.remove("certificate-authority").unwrap().as_str().unwrap()).unwrap();
    cluster.insert("certificate-authority-data".into(), BASE64_STANDARD.encode(authority).into());
    config
}

fn secret(cluster: &str, kubeconfig: &Value) -> Value {
    let name = format!("{cluster}-kubeconfig");
    let value = BASE64_STANDARD.encode(kubeconfig.to_string());
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"value": value}})
}

/// A Cluster with its Secret, and Machines of these names.
async fn add_cluster(env: &Env, name: &str, kubeconfig: &Value, machines: &[&str]) {
    env.create_all([secret(name, kubeconfig), capi::cluster(name, false)]).await;
    env.create_all(machines.iter().map(|machine| capi::machine(machine, name, machine))).await;
}

fn node(home: &Env, machine: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("{}-{machine}", home.namespace)}})
}

async fn wait_for_clusters(run: &mut Run, state: &str, count: usize) {
    wait_for_metric(run, &format!(r#"clusters\{{state="{state}"\}} {count}$"#), true).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_node_wakes_its_machine_in_its_own_cluster_alone_and_a_rotated_kubeconfig_is_followed() {
    let env = Env::shared().await;
    let workload = workload_server().await;
    let other = workload_server().await;
    let grant = workload.grant_everywhere("", &["nodes"], &["watch", "list"]).await;
    let first = kubeconfig(&workload, &workload.user, workload.server.port());
    add_cluster(&env, "elm", &first, &["m0", "m1"]).await;
    add_cluster(&env, "oak", &kubeconfig(&other, ADMIN, other.server.port()), &["marker"]).await;
    env.create(secret("unused", &json!({}))).await;
    let mut run = env.run(NODE, &WITH_METRICS).await;
    let rules = env.rules(NODE);
    let recorder = record(&env, &rules).await;
    wait_for_clusters(&mut run, "connected", 2).await;
    wait_for_metric(&mut run, r#"objects\{kind="Secret"#, false).await;

    other.create(node(&env, "m0")).await;
    other.create(node(&env, "marker")).await;
    run.expect_targets(&[env.target("Machine", "marker")]).await;
    let created = workload.create(node(&env, "m0")).await;
    let cause = run.expect_targets(&[env.target("Machine", "m0")]).await[0]["cause"].take();
    assert_eq!((&cause["cluster"], &cause["resourceVersion"]), (&json!(format!("{}/elm", env.namespace)), &json!("")));
    assert_eq!(cause["remoteResourceVersion"], created["metadata"]["resourceVersion"]);

    let (recording, requests) = replay(&env, &rules, recorder, &format!("{}/elm", env.namespace)).await;
    assert_eq!(
        Vec::from_iter(requests.iter().map(target_of)),
        ["marker", "m0"].map(|name| env.target("Machine", name))
    );
    assert_eq!(requests[1]["cause"], cause);

    // Only the new credential gets past the restart.
    workload.withdraw(grant).await;
    let rotated = secret("elm", &kubeconfig(&workload, ADMIN, workload.server.port()));
    env.patch(&rotated, rotated.clone()).await;
    workload.server.start_apiserver().await;
    workload.create(node(&env, "m1")).await;
    wait_for_clusters(&mut run, "connected", 2).await;
    wait_for_metric(&mut run, r#"blocked_waiters\{rule="node",need="node"\} 0$"#, true).await;
    while target_of(&run.next_request().await) != env.target("Machine", "m1") {}

    let token = workload.server.token("");
    assert!(!recording.contains(r#""kind":"Secret""#) && !recording.contains(&token) && !run.log().contains(&token));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_dead_slow_or_deleted_cluster_disturbs_no_other_and_its_return_loses_nothing() {
    let env = Env::shared().await;
    let flaky = workload_server().await;
    let healthy = workload_server().await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    add_cluster(&env, "slow", &kubeconfig(&healthy, ADMIN, silent.local_addr().unwrap().port()), &["of-slow"]).await;
    add_cluster(&env, "flaky", &kubeconfig(&flaky, ADMIN, flaky.server.port()), &["of-flaky"]).await;
    add_cluster(&env, "healthy", &kubeconfig(&healthy, ADMIN, healthy.server.port()), &["first", "second"]).await;
    // The server watches its own Nodes.
    let own_watches = flaky.server.open_watches("nodes").await;
    let mut run = env.run(NODE, &WITH_METRICS).await;
    healthy.create(node(&env, "first")).await;
    // A need in a cluster that cannot be reached is unknown, which wakes its waiter once.
    run.expect_targets(&["first", "of-slow"].map(|name| env.target("Machine", name))).await;

    flaky.server.kill_apiserver();
    run.expect_targets(&[env.target("Machine", "of-flaky")]).await;
    run.wait_for_log("cannot watch Node in the cluster .*/flaky").await;
    wait_for_clusters(&mut run, "unreachable", 2).await;
    assert_eq!(metrics(&mut run).await.0, 200);

    run.signal(rustix::process::Signal::STOP);
    flaky.server.start_apiserver().await;
    flaky.create(node(&env, "of-flaky")).await;
    run.signal(rustix::process::Signal::CONT);
    run.expect_targets(&[env.target("Machine", "of-flaky")]).await;

    for name in ["slow", "flaky"] {
        env.delete(&capi::cluster(name, false)).await;
    }
    wait_for_clusters(&mut run, "unreachable", 0).await;
    wait_for_clusters(&mut run, "connected", 1).await;
    eventually("the watch to close", async || {
        (flaky.server.open_watches("nodes").await == own_watches).then_some(()).ok_or_else(String::new)
    })
    .await;
    run.take_requests();
    healthy.create(node(&env, "second")).await;
    run.expect_targets(&[env.target("Machine", "second")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_kubeconfig_from_a_secret_runs_no_program_reads_no_file_and_is_never_quoted() {
    let env = Env::shared().await;
    let ran = env.dir().join("ran");
    let file = env.write("token", &env.server.token(ADMIN));
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran]});
    let provider = json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": ran}});
    let cases = [
        ("/users/0/user", json!({"exec": exec}), "`exec` or `auth-provider`"),
        ("/users/0/user", json!({"auth-provider": provider}), "`exec` or `auth-provider`"),
        ("/users/0/user", json!({"tokenFile": file}), "names a file"),
        ("/users/0/user", json!({"client-certificate": file, "client-key": file}), "names a file"),
        (
            "/clusters/0/cluster",
            json!({"server": "https://127.0.0.1:1", "certificate-authority": file}),
            "names a file",
        ),
        ("/clusters/0/cluster/server", json!("hunter2 is no address"), "unusable"),
        ("/users/0/user", json!({"token": "hunter2\nmore"}), "unusable"),
        ("/users", json!("hunter2"), "holds no kubeconfig"),
    ];
    let mut run = env.run(NODE, &[]).await;
    for (number, (pointer, value, complaint)) in cases.into_iter().enumerate() {
        let name = format!("c{number}");
        let mut config = kubeconfig(&env, ADMIN, env.server.port());
        *config.pointer_mut(pointer).unwrap() = value;
        add_cluster(&env, &name, &config, &[&name]).await;
        run.wait_for_log(&format!("cannot enter the cluster .*/{name}: .*{complaint}")).await;
        run.expect_targets(&[env.target("Machine", &name)]).await;
    }
    assert!(!ran.exists());
    assert!(!run.log().contains("hunter2") && !run.log().contains(&env.server.token(ADMIN)), "{}", run.log());
}
