//! `kubewake run` under the roles that `kubewake rbac` prints, as a real service account.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::manifests::{documents, rights, stdout_of};
use crate::harness::{Env, Options, Run, capi, eventually, repository, request};
use crate::sidecar::{Health, WITH_METRICS};

const DUTIES: &[&str] = &["--sink", "annotate", "--leader-elect"];

/// A service account with rules, and the roles that were printed for them.
struct Account {
    env: Env,
    kubeconfig: PathBuf,
    rules: PathBuf,
    flags: &'static [&'static str],
    roles: String,
}

impl Account {
    async fn new(mut env: Env, rules: &Path, flags: &'static [&'static str]) -> Self {
        let namespace = env.namespace.clone();
        let kubeconfig = env.act_as(&namespace, "kubewake").await;
        let mut command = env.kubewake();
        command.arg("rbac").arg(rules).args(["-n", &namespace, "--name", &namespace, "--cluster"]).args(flags);
        let roles = stdout_of(command.args(["--service-account", &format!("{namespace}/kubewake")]));
        Self { env, kubeconfig, rules: rules.to_owned(), flags, roles }
    }

    async fn for_the_move() -> Self {
        Self::for_the_move_in(Env::shared().await).await
    }

    async fn for_the_move_in(env: Env) -> Self {
        Self::new(env, &repository("examples/move.rules.yaml"), DUTIES).await
    }

    async fn grant(&self) {
        self.env.apply(&self.roles, &[]);
        self.env.wait_for_roles(&documents(&self.roles)).await;
    }

    /// Leaves the one Role with all its rights but this.
    async fn take_away(&self, right: &Value) {
        let role = &documents(&self.roles)[0];
        let rule = |kept: &Value| {
            let names = Vec::from_iter(kept["name"].as_str());
            json!({"apiGroups": [kept["group"]], "resources": [kept["resource"]], "resourceNames": names, "verbs": [kept["verb"]]})
        };
        let rules: Vec<_> = rights(role).iter().filter(|kept| *kept != right).map(rule).collect();
        self.env.patch(role, json!({"rules": rules})).await;
        self.env.wait_for_access(right, false).await;
    }

    fn run(&self, more: &[&str]) -> Run {
        let mut command = self.env.kubewake();
        command.env("KUBECONFIG", &self.kubeconfig).arg("run").arg(&self.rules).args(["-n", &self.env.namespace]);
        self.env.spawn(command.args(self.flags).args(more))
    }

    async fn lease(&self, method: &str) -> kube::Result<Value> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/kubewake", self.env.namespace);
        request(&self.env.client, method, &path, &Value::Null).await
    }
}

fn missing(run: &Run) -> Vec<String> {
    run.log().lines().filter_map(|line| Some(line.split_once("missing permission: ")?.1.to_owned())).collect()
}

fn has_wildcard(roles: &str) -> bool {
    documents(roles).iter().any(|manifest| manifest["rules"].to_string().contains('*'))
}

fn assert_untroubled(run: &Run) {
    let log = run.log();
    assert!(!["WARN", "ERROR", "forbidden"].iter().any(|word| log.contains(word)), "{log}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_printed_role_suffices_to_annotate_lead_and_resync() {
    let account = Account::for_the_move().await;
    let env = &account.env;
    account.grant().await;
    let orphan = env.create(capi::vsphere_machine("orphan", "none")).await;
    let mut run = account.run(&["--resync", "1h"]);
    // No rule leads to it, so only the resync can.
    env.wait_for_annotation(&orphan).await;

    let cluster = env.create(capi::cluster("c", true)).await;
    env.create(capi::machine("m", "c", "vm")).await;
    let vm = env.create(capi::vsphere_machine("vm", "c")).await;
    env.patch(&cluster, capi::paused(false)).await;
    env.wait_for_annotation(&vm).await;

    let taken = account.lease("GET").await.unwrap()["spec"].take();
    assert!(taken["holderIdentity"].is_string(), "{taken}");
    eventually("the Lease to be renewed", async || {
        let now = account.lease("GET").await.unwrap()["spec"].take();
        (now["renewTime"] != taken["renewTime"]).then_some(()).ok_or_else(|| now.to_string())
    })
    .await;
    assert!(run.stop().await.success());
    assert_ne!(account.lease("GET").await.unwrap()["spec"]["holderIdentity"], taken["holderIdentity"]);
    assert_untroubled(&run);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn on_etcd_3_4_each_verb_is_named_when_missing_and_is_really_used() {
    // Where lists are streamed, `list` is used only after a fault.
    let env = Env::private_with(Options { old_etcd: true, ..Options::default() }).await;
    let account = Account::for_the_move_in(env).await;
    account.grant().await;
    account.env.create(capi::vsphere_machine("vm", "c")).await;
    let mut rights = rights(&documents(&account.roles)[0]);
    rights.retain(|right| right["resource"] != "events");
    assert_eq!(rights.len(), 9, "{}", account.roles);
    for right in &rights {
        let [verb, resource, group] = ["verb", "resource", "group"].map(|key| right[key].as_str().unwrap());
        account.take_away(right).await;
        drop(account.lease("DELETE").await);

        let mut run = account.run(&["--resync", "1h"]);
        assert_eq!(run.wait().await.code(), Some(2), "without {right}");
        let named = missing(&run);
        assert!(named.len() == 1 && named[0].starts_with(&format!("{verb} {resource}.{group} ")), "{right}: {named:?}");

        // These are the server's words, so the program did try it.
        let mut run = account.run(&["--resync", "1h", "--keep-trying"]);
        run.wait_for_log(&format!(r#"cannot {verb} resource \\?"{resource}"#)).await;
        assert_eq!(missing(&run), named);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn without_resync_listing_the_targets_is_only_advised() {
    let account = Account::for_the_move().await;
    let env = &account.env;
    account.grant().await;
    let lists_targets = |right: &Value| right["verb"] == "list" && right["resource"] == "vspheremachines";
    account.take_away(&rights(&documents(&account.roles)[0]).into_iter().find(lists_targets).unwrap()).await;

    let mut run = account.run(&[]);
    run.wait_for_log("WARN.* missing permission: list vspheremachines").await;
    let vm = env.create(capi::vsphere_machine("vm", "c")).await;
    env.create(capi::machine("m", "c", "vm")).await;
    let cluster = env.create(capi::cluster("c", true)).await;
    env.patch(&cluster, capi::paused(false)).await;
    env.wait_for_annotation(&vm).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn keep_trying_names_every_permission_and_works_once_they_are_granted() {
    let account = Account::for_the_move().await;
    let env = &account.env;
    let vm = env.create(capi::vsphere_machine("vm", "c")).await;
    env.create(capi::machine("m", "c", "vm")).await;
    env.create(capi::cluster("c", false)).await;

    let mut run = account.run(&["--keep-trying"]);
    run.wait_for_log("forbidden").await;
    assert_eq!(missing(&run).len(), 11);
    account.grant().await;
    env.wait_for_annotation(&vm).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_rule_on_one_secret_needs_no_right_to_others() {
    let env = Env::shared().await;
    let rules =
        env.rules("{version: 1, rules: [{name: r, watch: {kind: Secret, name: one}, when: changed(object.data)}]}");
    let account = Account::new(env, &rules, &["--sink", "annotate"]).await;
    let env = &account.env;
    account.grant().await;
    for verb in ["get", "list", "watch", "patch"] {
        for name in ["", "other"] {
            let right = json!({"namespace": env.namespace, "resource": "secrets", "name": name, "verb": verb});
            env.wait_for_access(&right, false).await;
        }
    }

    let mut run = account.run(&["--resync", "1h"]);
    run.ready().await;
    run.wait_for_log("requesting all of Secret one").await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "one"}, "stringData": {"k": "v"}});
    env.wait_for_annotation(&env.create(secret).await).await;
    assert_untroubled(&run);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_roles_reach_a_kind_without_namespaces_and_a_rules_own_namespace() {
    let env = Env::shared().await;
    let elsewhere = env.sibling().await;
    let rules = env.rules(&format!(
        "version: 1
rules:
  - name: from-the-namespace
    watch: {{kind: Namespace, name: {}}}
    map: [{{lookup: {{kind: ConfigMap}}}}]
  - name: from-elsewhere
    watch: {{kind: Secret, namespace: {}}}
    map: [{{ref: {{kind: ConfigMap, from: object.metadata.name}}}}]",
        env.namespace, elsewhere.namespace
    ));
    let account = Account::new(env, &rules, &["--sink", "annotate"]).await;
    account.grant().await;
    let object = |kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "x"}});
    let targets = [account.env.create(object("ConfigMap")).await, elsewhere.create(object("ConfigMap")).await];
    elsewhere.create(object("Secret")).await;

    let run = account.run(&[]);
    for target in &targets {
        account.env.wait_for_annotation(target).await;
    }
    assert_untroubled(&run);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn every_pack_runs_quietly_under_its_roles_whichever_kinds_are_installed() {
    const FLAGS: [&str; 4] = ["--pack=capi,flux,k8s", "--only-missed", "--sink=annotate", "--grace=0"];
    for more in [None, Some("--cluster")] {
        let mut env = Env::shared().await;
        let namespace = env.namespace.clone();
        let kubeconfig = env.act_as(&namespace, "kubewake").await;
        let mut rbac = env.kubewake();
        rbac.arg("rbac").args(FLAGS).args(more).args(["-n", &namespace, "--name", &namespace]);
        let roles = stdout_of(rbac.args(["--service-account", &format!("{namespace}/kubewake")]));
        assert!(!roles.contains("secrets") && has_wildcard(&roles) == more.is_none(), "{roles}");
        env.apply(&roles, &[]);
        env.wait_for_roles(&documents(&roles)).await;

        // Its Node is in a workload cluster, and the Machine beside it has stayed paused.
        let cluster = env.create(capi::cluster("c", false)).await;
        let initialized = json!({"controlPlaneReady": true, "initialization": {"controlPlaneInitialized": true}});
        env.patch_status(&cluster, initialized).await;
        let joining = env.create(capi::machine("joining", "c", "vm")).await;
        env.patch_status(&joining, capi::infrastructure_ready(true)).await;
        let paused = env.create(capi::machine("paused", "c", "vm")).await;
        let condition = json!({"type": "Paused", "status": "True", "reason": "Paused", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        env.patch_status(&paused, json!({"conditions": [condition]})).await;

        let mut command = env.kubewake();
        command.env("KUBECONFIG", kubeconfig).arg("run").args(FLAGS).args(["-n", &namespace]).args(WITH_METRICS);
        let mut run = env.spawn(&mut command);
        let health = Health::of(&mut run).await;
        env.wait_for_annotation(&paused).await;
        run.wait_for_log("ready: ").await;
        health.wait_for(r#"unknown_needs_total{rule="capi-machine-node"}"#, |unknown| unknown > 0.0).await;
        run.wait_for_log("INFO.*no permission to list secrets").await;
        let (_, metrics) = health.get("/metrics").await;
        let is_alarming = |line: &&str| match line.ends_with(" 0") {
            true => line.starts_with("kubewake_rule_ready"),
            false => line.contains(r#"state="failing""#),
        };
        assert_eq!(Vec::from_iter(metrics.lines().filter(is_alarming)), [""; 0]);
        // No controller answers here, and the server answers 429 while it fills a new kind's cache.
        let log = run.log();
        let mut troubles = log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR"));
        assert!(troubles.all(|line| line.contains("has ignored") || line.contains("(429)")), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn offline_it_knows_the_plural_and_scope_of_every_kind_that_the_server_can_watch() {
    let env = Env::shared().await;
    let table = stdout_of(env.tool("kubectl").args(["api-resources", "--verbs=watch", "--no-headers"]));
    let rule = |(number, line): (usize, &str)| {
        let [.., version, _, kind] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{line}") };
        let group = version.split_once('/').map_or(String::new(), |(group, _)| format!(".{group}"));
        json!({"name": format!("r{number}"), "watch": format!("{kind}{group}")})
    };
    let rules: Vec<_> = table.lines().enumerate().map(rule).collect();
    assert!(rules.len() > 50, "{table}");
    let rules = env.rules(&json!({"version": 1, "rules": rules}).to_string());
    let rbac = |flag: &str| stdout_of(env.kubewake().arg("rbac").arg(&rules).args(["-n", "a", flag]));
    assert_eq!(rbac(&format!("--crds={}", repository("fixtures/crds").display())), rbac("--cluster"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn names_that_look_like_other_yaml_reach_the_server_as_they_are() {
    let env = Env::shared().await;
    let mut names =
        ["on", "n", "null", "~", "012", "0x1f", "0o7", "0b1", "1e3", "1_000", "1:30", "2001-01-01", "a:b", "[a]", "#a"];
    names.sort_unstable();
    let rule = |(number, name)| json!({"name": format!("r{number}"), "watch": {"kind": "ConfigMap", "name": name}});
    let rules: Vec<_> = names.iter().enumerate().map(rule).collect();
    let rules = env.rules(&json!({"version": 1, "rules": rules}).to_string());
    env.apply(&stdout_of(env.kubewake().arg("rbac").arg(rules).args(["-n", &env.namespace, "--name", "no"])), &[]);

    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "no"}});
    let mut stored: Vec<_> = rights(&env.get(&role).await).into_iter().map(|mut right| right["name"].take()).collect();
    stored.dedup();
    assert_eq!(stored, names);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_role_for_a_wait_with_patterns_names_the_kinds_that_match_and_suffices() {
    let env = Env::shared().await;
    let rules = env.rules(
        "version: 1
waits:
  - name: w
    waiter: 'VSphere*Machine.infrastructure.cluster.x-k8s.io'
    needs: [{name: n, of: [{ref: {kind: '*.cluster.x-k8s.io', from: \"{'kind': 'Cluster', 'name': 'c'}\"}}], any: '!capi.paused()'}]",
    );
    let account = Account::new(env, &rules, &["--sink", "annotate"]).await;
    assert!(account.roles.contains("vspheremachines") && !has_wildcard(&account.roles), "{}", account.roles);
    account.grant().await;
    let env = &account.env;
    let cluster = env.create(capi::cluster("c", true)).await;
    let vm = env.create(capi::vsphere_machine("vm", "c")).await;
    let mut run = account.run(&[]);
    run.ready().await;
    env.patch(&cluster, capi::paused(false)).await;
    env.wait_for_annotation(&vm).await;
    assert_untroubled(&run);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_pack_runs_under_its_role_without_secrets() {
    let env = Env::shared().await;
    let rules = env.rules("{version: 1, rules: [{name: r, watch: ServiceAccount}]}");
    let account = Account::new(env, &rules, &["--pack", "k8s"]).await;
    assert!(!account.roles.contains("secrets]") && !account.roles.contains("secrets,"), "{}", account.roles);
    account.grant().await;
    let mut run = account.run(&[]);
    run.ready().await;
    assert_eq!(missing(&run), Vec::<String>::new());
}
