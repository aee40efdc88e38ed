//! `--only-missed`, the second look and `--report-only`. The test plays the controller, by what it has a ConfigMap say.

use rustix::process::Signal;

use super::{
    receiver::{Answer, Post, Receiver},
    *,
};
use crate::harness::proxy::{Fault, Proxy};

const WAITS: &str = r#"
version: 1
needs:
  gate: {of: [{ref: {kind: Secret, from: object.data.gate}}], any: true}
waits:
  - name: w
    waiter: ConfigMap
    while: has(object.data.gate)
    needs: [{use: gate, name: gate, says: 'object.data.says == "waiting"'}]
  - name: twin
    waiter: ConfigMap
    while: has(object.data.twin)
    needs: [{use: gate, name: gate, says: 'object.data.says == "waiting"'}]
  - name: patient
    waiter: ConfigMap
    while: has(object.data.gate)
    needs: [{use: gate, name: gate, says: 'object.data.says == "polling"', grace: 1h}]
  - name: mute
    waiter: ConfigMap
    while: has(object.data.gate)
    needs: [{use: gate, name: gate}]
rules:
  - {name: plain, watch: Service}
"#;

const ONE_WAIT: &str = r#"
version: 1
waits:
  - name: w
    waiter: ConfigMap
    while: has(object.data.gate)
    needs: [{name: gate, of: [{ref: {kind: Secret, from: object.data.gate}}], any: true, says: 'object.data.says == "waiting"'}]
"#;

const ANNOTATE: [&str; 2] = ["--sink", "annotate"];

/// It waits for the Secret `gate`.
fn waiter(name: &str, says: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"gate": "gate", "says": says}})
}

async fn say(env: &Env, waiter: &Value, says: &str) {
    env.patch(waiter, json!({"data": {"says": says}})).await;
}

async fn is_annotated(env: &Env, object: &Value) -> bool {
    env.get(object).await["metadata"]["annotations"].get(ANNOTATION).is_some()
}

async fn start(env: &Env, rules: &str, flags: &[&[&str]]) -> (Run, Health) {
    let mut run = env.run(rules, &[&WITH_METRICS[..], &flags.concat()].concat()).await;
    let health = Health::of(&mut run).await;
    (run, health)
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn only_who_missed_a_wake_up_is_woken_and_once_for_all_its_waits() {
    let env = Env::shared().await;
    let mut stuck = waiter("stuck", "waiting");
    stuck["data"]["twin"] = "".into();
    let [stuck, prompt, polling] = [stuck, waiter("prompt", "waiting"), waiter("polling", "polling")];
    let uid = env.create(stuck.clone()).await["metadata"]["uid"].take();
    env.create_all([prompt.clone(), polling.clone()]).await;
    let (mut run, health) = start(&env, WAITS, &[&ANNOTATE, &["--only-missed", "--grace", "6s"]]).await;

    let opened = std::time::Instant::now();
    env.create(secret("gate")).await;
    say(&env, &prompt, "done").await;
    env.wait_for_annotation(&stuck).await;
    assert!(opened.elapsed() >= Duration::from_secs(6));
    say(&env, &stuck, "done").await;
    health.wait_for("missed_waiters", |missed| missed == 0.0).await;

    assert!(!is_annotated(&env, &prompt).await && !is_annotated(&env, &polling).await);
    for (series, value) in [
        ("delivered_total", 1.0),
        (r#"missed_total{rule="w"}"#, 1.0),
        (r#"held_waiters{rule="patient"}"#, 3.0),
        ("missed_waiters", 0.0),
        ("ignored_total", 0.0),
        (r#"delivery_delay_seconds_bucket{le="5.0",sink="annotate"}"#, 0.0),
        (r#"delivery_delay_seconds_count{sink="annotate"}"#, 1.0),
        (concat!(r#"build_info{version=""#, env!("CARGO_PKG_VERSION"), r#""}"#), 1.0),
    ] {
        assert_eq!(health.metric(series).await, value, "{series}");
    }
    let cause = env.target("Secret", "gate");
    run.wait_for_log(&format!("woke ConfigMap/.*/stuck rule=(w|twin) need=gate cause={cause} event=create")).await;
    let event = env.wait_for_event("MissedWakeUp", &format!("need gate). Cause: create of {cause}.")).await;
    assert_eq!((&event["involvedObject"]["uid"], &event["type"]), (&uid, &json!("Warning")));
    assert_eq!(run.log().matches("without `says`, whose missed wake-ups cannot be told: mute\n").count(), 1);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_rule_is_not_held_and_a_resync_of_a_wait_is() {
    let env = Env::shared().await;
    env.create_all([waiter("stuck", "waiting"), waiter("fine", "done"), secret("gate")]).await;
    let (mut run, health) = start(&env, WAITS, &[&["--only-missed", "--grace", "1h", "--resync", "1h"]]).await;
    run.wait_for_log("requesting all of ConfigMap.*rule=w$").await;
    let spec = json!({"type": "ExternalName", "externalName": "example.com"});
    env.create(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": spec})).await;
    run.expect_targets(&[env.target("Service", "s")]).await;
    assert_eq!(health.metric(r#"held_waiters{rule="w"}"#).await, 2.0);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_waiter_that_says_so_only_after_its_grace_period_is_woken_then() {
    let env = Env::shared().await;
    let late = env.create_all([waiter("late", "nothing yet"), secret("gate")]).await.remove(0);
    let (_run, health) = start(&env, ONE_WAIT, &[&ANNOTATE, &["--only-missed", "--grace", "1s"]]).await;
    health.wait_for("held_waiters", |held| held == 0.0).await;
    assert!(health.metric("requests_total").await == 1.0 && !is_annotated(&env, &late).await);
    say(&env, &late, "waiting").await;
    env.wait_for_annotation(&late).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn without_only_missed_the_second_look_takes_the_place_of_the_repeat() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    env.create_all([waiter("deaf", "waiting"), waiter("fine", "done")]).await;
    let webhook = ["--sink", "webhook", "--webhook-url", &receiver.url];
    let (mut run, health) =
        start(&env, ONE_WAIT, &[&ANNOTATE, &webhook, &["--grace", "1s", "--repeat-after", "1s"]]).await;
    env.create(secret("gate")).await;
    health.wait_for("ignored_total", |ignored| ignored == 1.0).await;
    health.wait_for("queue_depth", |depth| depth == 0.0).await;

    let mut posted = Vec::from_iter(receiver.posts().iter().map(Post::name));
    posted.sort();
    assert_eq!(posted, ["deaf", "deaf", "deaf", "fine"]);
    for (series, value) in [(r#"delivered_total{sink="annotate"}"#, 4.0), ("missed_total", 1.0), ("helped_total", 0.0)]
    {
        assert_eq!(health.metric(series).await, value, "{series}");
    }
    run.wait_for_log("WARN.*/deaf has ignored 3 wakes").await;
    assert_eq!(env.wait_for_event("WakeIgnored", "wait w, need gate").await["involvedObject"]["name"], "deaf");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_request_is_dropped_if_its_waiter_moves_while_the_sink_is_down() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|_, _| Answer::Status(500));
    let stuck = env.create_all([waiter("stuck", "waiting"), secret("gate")]).await.remove(0);
    let webhook = ["--sink", "webhook", "--webhook-url", &receiver.url];
    let (_run, health) = start(&env, ONE_WAIT, &[&webhook, &["--only-missed", "--grace", "0"]]).await;
    receiver.wait_for(1, |_| true).await;
    say(&env, &stuck, "done").await;
    health.wait_for("queue_depth", |depth| depth == 0.0).await;
    health.wait_for("missed_waiters", |missed| missed == 0.0).await;
    assert_eq!(health.metric("helped_total").await, 0.0);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_new_leader_and_a_new_subscriber_get_only_what_is_missed_now() {
    let env = Env::shared().await;
    let flags = ["--only-missed", "--grace", "1s", "--leader-elect", "--lease-duration", "30s"];
    let (mut leader, _) = start(&env, ONE_WAIT, &[&flags]).await;
    leader.wait_for_log("leading: ").await;
    let stream = ["--sink", "stream", "--stream-listen", "127.0.0.1:0"];
    let (mut standby, health) = start(&env, ONE_WAIT, &[&flags, &ANNOTATE, &stream]).await;
    let waiters = [waiter("healed", "waiting"), waiter("fine", "done"), waiter("stuck", "waiting")];
    env.create_all(waiters.iter().cloned().chain([secret("gate")])).await;
    health.wait_for("missed_waiters", |missed| missed == 2.0).await;
    say(&env, &waiters[0], "done").await;
    health.wait_for("missed_waiters", |missed| missed == 1.0).await;
    assert_eq!(health.metric("missed_total").await, 0.0);

    let mut subscription = Subscription::to(&mut standby, "?repeat=false").await;
    assert_eq!(name_of(&subscription.request().await), "stuck");
    let later = env.create(waiter("later", "waiting")).await;
    assert_eq!(name_of(&subscription.request().await), "later");
    env.delete(&later).await;

    leader.signal(Signal::TERM);
    health.wait_for("ignored_total", |ignored| ignored == 1.0).await;
    assert_eq!(health.metric(r#"delivered_total{sink="annotate"}"#).await, 3.0);
    assert!(is_annotated(&env, &waiters[2]).await);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_request_outlives_the_wait_that_a_reload_replaces() {
    let env = Env::shared().await;
    let stuck = env.create(waiter("stuck", "waiting")).await;
    let rules = env.rules(&ONE_WAIT.replace("any: true,", "any: true, grace: 1h,"));
    let mut run = env.spawn(&mut command(
        &env,
        &rules,
        &[&ANNOTATE[..], &WITH_METRICS, &["--only-missed", "--grace", "1s"]].concat(),
    ));
    run.ready().await;
    env.create(secret("gate")).await;
    Health::of(&mut run).await.wait_for("held_waiters", |held| held == 1.0).await;
    std::fs::write(&rules, ONE_WAIT).unwrap();
    env.wait_for_annotation(&stuck).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn it_can_report_with_no_right_to_write() {
    let env = Env::shared().await;
    env.grant("", &["configmaps", "secrets"], &["list", "watch"]).await;
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    let stuck = env.create_all([waiter("stuck", "waiting"), waiter("fine", "done"), secret("gate")]).await.remove(0);
    let flags = ["--report-only", "--grace", "1s", "--kubeconfig", text(&kubeconfig)];
    let (mut run, health) = start(&env, ONE_WAIT, &[&ANNOTATE, &flags]).await;
    run.wait_for_log("/stuck has missed its wake-up rule=w need=gate").await;
    run.wait_for_log("dry run: would set .*/stuck").await;
    assert_eq!(health.metric("missed_waiters").await, 1.0);
    say(&env, &stuck, "done").await;
    health.wait_for("missed_waiters", |missed| missed == 0.0).await;
    assert_eq!([health.metric("missed_total").await, health.metric("helped_total").await], [1.0, 0.0]);
    assert!(run.stop().await.success());
    assert!(!run.log().contains("WARN") && !run.log().contains("/fine"), "{}", run.log());

    assert!(refusal(&env, &["--report-only", "--leader-elect"]).await.contains("writes a Lease"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_controller_that_tries_and_waits_again_gets_three_wakes_and_only_one_that_stays_on_was_helped() {
    let story = async |flags: &[&str]| {
        let env = Env::shared().await;
        let waiters = env.create_all([waiter("futile", "waiting"), waiter("mended", "waiting")]).await;
        let (run, health) = start(&env, ONE_WAIT, &[&ANNOTATE, &["--grace", "1s"], flags]).await;
        env.create(secret("gate")).await;
        env.wait_for_annotation(&waiters[1]).await;
        say(&env, &waiters[1], "done").await;
        let wakes = || run.log().matches(&format!("woke {}", env.target("ConfigMap", "futile"))).count();
        let mut answered = 0;
        eventually("kubewake to give up", async || {
            if wakes() > answered {
                answered = wakes();
                assert!(answered <= 3, "it was woken {answered} times");
                say(&env, &waiters[0], "trying").await;
                tokio::time::sleep(Duration::from_millis(1400)).await;
                say(&env, &waiters[0], "waiting").await;
            }
            run.log().contains("/futile has ignored 3 wakes").then_some(()).ok_or_else(String::new)
        })
        .await;
        assert_eq!(health.wait_for("helped_total", |helped| helped > 0.0).await, 1.0);
        assert!(run.log().contains("/mended has moved on") && wakes() == 3, "{}", run.log());
    };
    tokio::join!(story(&["--only-missed"]), story(&[]));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_waiter_that_has_moved_while_its_watch_is_behind_is_not_woken() {
    let env = Env::shared().await;
    let waiters = env.create_all([waiter("moved", "waiting"), waiter("touched", "waiting")]).await;
    let proxy = Proxy::start(&env).await;
    let flags = ["--only-missed", "--grace", "1s", "--kubeconfig", text(&proxy.kubeconfig)];
    let (_run, health) = start(&env, ONE_WAIT, &[&ANNOTATE, &flags]).await;
    proxy.set("configmaps", Fault::Held);
    say(&env, &waiters[0], "done").await;
    env.patch(&waiters[1], touch()).await;
    env.create(secret("gate")).await;
    let has_tried =
        async || proxy.seen().iter().find(|seen| seen.resource() == "moved").map(drop).ok_or_else(String::new);
    eventually("a try", has_tried).await;
    proxy.set("configmaps", Fault::None);
    env.wait_for_annotation(&waiters[1]).await;
    health.wait_for("missed_waiters", |missed| missed <= 1.0).await;
    assert!(!is_annotated(&env, &waiters[0]).await);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_wait_with_a_need_that_has_no_says_is_repeated() {
    let env = Env::shared().await;
    env.create_all([waiter("silent", "nothing"), secret("gate")]).await;
    let rules = ONE_WAIT.replace("needs: [", "needs: [{name: quiet, any: true}, ");
    let (mut run, health) = start(&env, &rules, &[&ANNOTATE, &["--repeat-after", "1s"]]).await;
    run.wait_for_log("woke ").await;
    health.wait_for("queue_depth", |depth| depth == 0.0).await;
    assert_eq!(health.metric("delivered_total").await, 2.0);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_refused_reload_leaves_the_running_waits_as_they_are() {
    let env = Env::shared().await;
    let stuck = env.create(waiter("stuck", "waiting")).await;
    let rules = env.rules(ONE_WAIT);
    let mut run = env.spawn(&mut command(&env, &rules, &ANNOTATE));
    run.ready().await;
    let added = "annotation: example.com/refused\nrules: [{name: r, watch: Deploymnt.apps}]\n";
    std::fs::write(&rules, format!("{ONE_WAIT}{added}")).unwrap();
    run.wait_for_log("the old ones run on: .*Deploymnt").await;
    env.create(secret("gate")).await;
    run.wait_for_log("woke ").await;
    assert!(is_annotated(&env, &stuck).await, "{}", env.get(&stuck).await);
}
