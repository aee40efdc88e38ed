//! Replacing the rules of a running process.

use std::os::unix::fs::symlink;

use rustix::process::Signal;

use super::*;
use crate::harness::proxy::{Fault, Proxy};

/// `tier` is a predicate of the rule `tiered` alone.
fn tiered(tier: &str, other_rule: &str) -> String {
    format!(
        "
version: 1
predicates:
  tier: label('tier') == '{tier}'
rules:
  - {{name: every, watch: ConfigMap}}
  - {{name: tiered, watch: ConfigMap, when: tier(), catchUp: false}}
  - {{name: {other_rule}, watch: ConfigMap, when: \"label('tier') == 'b'\"}}
"
    )
}

fn in_tier(name: &str, tier: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"tier": tier}}})
}

fn rules_and_names(requests: &[Value]) -> Vec<String> {
    let mut pairs: Vec<_> =
        requests.iter().map(|request| format!("{} {}", request["rule"].as_str().unwrap(), name_of(request))).collect();
    pairs.sort();
    pairs
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_config_map_s_swap_reloads_and_only_changed_rules_catch_up() {
    let env = Env::shared().await;
    env.create_all([in_tier("a", "a"), in_tier("b", "b")]).await;
    // As the kubelet lays a volume out, and changes it.
    let volume = env.dir().join("volume");
    let publish = |version: &str, rules: String| {
        std::fs::create_dir_all(volume.join(version)).unwrap();
        std::fs::write(volume.join(version).join("rules.yaml"), rules).unwrap();
        symlink(version, volume.join("..data_tmp")).unwrap();
        std::fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    };
    publish("..1", tiered("a", "removed"));
    symlink("..data/rules.yaml", volume.join("rules.yaml")).unwrap();
    let mut runs =
        [&volume, &volume.join("rules.yaml")].map(|path| env.spawn(&mut command(&env, path, &["--no-catch-up"])));
    for run in &mut runs {
        run.ready().await;
    }

    publish("..2", tiered("b", "added"));
    for run in &mut runs {
        run.wait_for_log("reloaded the rules").await;
    }
    env.create(in_tier("later", "b")).await;
    env.create(config_map("marker")).await;
    for run in &mut runs {
        run.wait_until("the marker", |run| run.output().contains("marker").then_some(())).await;
        run.stop().await;
        assert_eq!(
            rules_and_names(&run.take_requests()),
            ["added b", "added later", "every later", "every marker", "tiered b", "tiered later"]
        );
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn bad_rules_are_reported_and_the_old_ones_run_on() {
    let env = Env::shared().await;
    let rules = env.write("rules.yaml", EVERY);
    let mut run = env.spawn(&mut command(&env, &rules, &[&WITH_METRICS[..], &["--keep-trying"]].concat()));
    run.ready().await;
    let health = Health::of(&mut run).await;
    run.signal(Signal::HUP);
    run.wait_for_log("the rules have not changed").await;

    for (number, (bad, complaint)) in [
        ("version: 1\nrules: [{name: r, watch: ConfigMap, when: becmae(true)}]", r"rules\.yaml:2:\d+: .*becmae"),
        ("version: 1\nrules: [{name: r, watch: Deploymnt.apps}]", r"did you mean `Deployment\.apps`"),
    ]
    .into_iter()
    .enumerate()
    {
        env.write("rules.yaml", bad);
        run.wait_for_log(&format!("the old ones run on: .*{complaint}")).await;
        assert_eq!((health.metric("rules_stale").await, health.get("/readyz").await.0), (1.0, 200));
        assert_eq!(requests_before(&env, &mut run, config_map(&format!("c{number}"))).await, Vec::<Value>::new());
    }
    env.write("rules.yaml", EVERY);
    health.wait_for("rules_stale", |stale| stale == 0.0).await;
}

/// A run through a proxy, on the file `rules.yaml`.
async fn run_through_proxy(env: &Env, rules: &str, args: &[&str]) -> (Proxy, Run) {
    let proxy = Proxy::start(env).await;
    let args = [&["--no-catch-up", "--kubeconfig", text(&proxy.kubeconfig)], args].concat();
    let mut run = env.spawn(&mut command(env, &env.write("rules.yaml", rules), &args));
    run.ready().await;
    (proxy, run)
}

async fn wait_for_watch(proxy: &Proxy, resource: &str) {
    // A streaming list that fails is followed by pages, and only then by the watch.
    let is_open = || proxy.seen().iter().rfind(|seen| seen.resource() == resource).is_some_and(|last| last.is_watch());
    eventually("a watch", async || is_open().then_some(()).ok_or_else(String::new)).await;
}

const ANOTHER_RULE: &str = "  - {name: another, watch: ServiceAccount}\n";

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_old_rules_run_until_the_new_ones_have_synced() {
    let env = Env::shared().await;
    let (proxy, mut run) = run_through_proxy(&env, EVERY, &[]).await;
    proxy.set("serviceaccounts", Fault::Held);
    env.write("rules.yaml", &format!("version: 1\nrules:\n{ANOTHER_RULE}"));
    run.wait_for_log("the rules have changed").await;
    requests_before(&env, &mut run, config_map("meanwhile")).await;
    assert!(!run.log().contains("reloaded"));

    // Rules that never sync do not stand in the way of the next edit.
    env.write("rules.yaml", REFER);
    run.wait_for_log("reloaded the rules").await;
    assert_eq!(requests_before(&env, &mut run, referrer("after", "s")).await, Vec::<Value>::new());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn what_the_old_watches_had_not_seen_yet_is_not_lost() {
    let env = Env::shared().await;
    let [changed, deleted] =
        [env.create(referrer("a", "of-changed")).await, env.create(referrer("b", "of-deleted")).await];
    env.create(referrer("c", "of-untouched")).await;
    let (proxy, mut run) = run_through_proxy(&env, REFER, &["--watch-timeout", "290s"]).await;
    wait_for_watch(&proxy, "configmaps").await;
    let before = (proxy.lists("configmaps"), proxy.watches("configmaps"));
    proxy.set("configmaps", Fault::Held);
    env.patch(&changed, touch()).await;
    env.delete(&deleted).await;

    env.write("rules.yaml", &format!("{REFER}{ANOTHER_RULE}"));
    run.wait_for_log("reloaded the rules").await;
    proxy.set("configmaps", Fault::None);
    let requests = requests_before(&env, &mut run, referrer("marker", "of-marker")).await;
    assert_eq!(names(&requests), ["of-changed", "of-deleted"]);
    assert_eq!((proxy.lists("configmaps"), proxy.watches("configmaps")), before, "the untouched kind was asked again");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_deletion_that_only_a_replaced_rule_s_watch_can_tell_of_is_not_lost() {
    let env = Env::shared().await;
    let deleted = env.create(referrer("a", "of-deleted")).await;
    let (proxy, mut run) = run_through_proxy(&env, REFER, &["--watch-timeout", "290s"]).await;
    wait_for_watch(&proxy, "configmaps").await;
    proxy.set("configmaps", Fault::Silenced);
    env.delete(&deleted).await;

    // It reads one more field, so it needs a watch of its own, whose list lacks the deleted object.
    env.write("rules.yaml", &format!("{REFER}    when: '!has(object.data.unset)'\n"));
    run.wait_for_log("reloaded the rules").await;
    run.stop().await;
    assert_eq!(names(&run.take_requests()), ["of-deleted"]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_firing_that_was_still_open_gets_its_late_joiner() {
    let rules = "
version: 1
rules:
  - {name: members, watch: ConfigMap, map: [{lookup: {kind: Secret, labels: {of: object.metadata.name}}}]}
";
    let env = Env::shared().await;
    let member =
        |name| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": {"of": "c"}}});
    env.create(member("early")).await;
    let (proxy, mut run) = run_through_proxy(&env, rules, &["--watch-timeout", "290s"]).await;
    wait_for_watch(&proxy, "secrets").await;
    proxy.set("secrets", Fault::Held);
    env.create(member("late")).await;
    env.create(config_map("c")).await;
    run.expect_targets(&[env.target("Secret", "early")]).await;

    env.write("rules.yaml", &format!("{rules}{ANOTHER_RULE}"));
    run.wait_for_log("reloaded the rules").await;
    proxy.set("secrets", Fault::None);
    let late = run.next_request().await;
    run.stop().await;
    assert_eq!(names([&late].into_iter().chain(&run.take_requests())), ["late"]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn if_the_old_rules_cannot_be_brought_up_to_date_every_rule_catches_up() {
    let old = "
version: 1
rules:
  - {name: every, watch: ConfigMap}
  - {name: moving, watch: Secret}
";
    let env = Env::shared().await;
    env.create(config_map("a")).await;
    let (proxy, mut run) = run_through_proxy(&env, old, &["--list-timeout", "3s"]).await;
    proxy.set("secrets", Fault::Cut);
    env.write("rules.yaml", &old.replace("Secret", "ServiceAccount"));
    run.expect_targets(&[env.target("ConfigMap", "a")]).await;
    run.wait_for_log("so every rule catches up").await;
    run.wait_until("a sweep", |run| run.output().contains(r#""event":"generic""#).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn in_the_hand_over_a_removed_rule_is_silent_and_a_changed_one_is_still_heard() {
    let old = "
version: 1
rules:
  - {name: removed, watch: ConfigMap}
  - {name: changed, watch: ConfigMap}
  - {name: stuck, watch: Secret}
";
    let new = "{version: 1, rules: [{name: changed, watch: ServiceAccount}, {name: stuck, watch: ServiceAccount}]}";
    let env = Env::shared().await;
    let (proxy, mut run) = run_through_proxy(&env, old, &["--list-timeout", "1h"]).await;
    proxy.set("secrets", Fault::Held);
    env.write("rules.yaml", new);
    let has_begun = async || (proxy.lists("secrets") > 1).then_some(()).ok_or_else(String::new);
    eventually("the hand-over", has_begun).await;
    env.create(config_map("a")).await;
    assert_eq!(run.next_request().await["rule"], "changed");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_resync_that_is_under_way_is_finished_by_the_new_rules() {
    let env = Env::shared().await;
    env.create(secret("s")).await;
    let proxy = Proxy::start(&env).await;
    proxy.set("secrets", Fault::Held);
    let args = ["--resync", "1h", "--no-catch-up", "--kubeconfig", text(&proxy.kubeconfig)];
    let mut run = env.spawn(&mut command(&env, &env.write("rules.yaml", REFER), &args));
    run.ready().await;
    env.write("rules.yaml", &format!("{REFER}{ANOTHER_RULE}"));
    run.wait_for_log("reloaded the rules").await;
    proxy.set("secrets", Fault::None);
    run.expect_targets(&[env.target("Secret", "s")]).await;
}
