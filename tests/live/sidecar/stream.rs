//! The stream sink.

use super::{
    stdout::{FAN_OUT, fan},
    *,
};

/// Without repeats, so that the requests can be counted.
pub const STREAM: [&str; 5] = ["--sink", "stream", "--stream-listen", "127.0.0.1:0", "--repeat-after=0"];

const TWO_KINDS: &str = "
version: 1
rules:
  - {name: every, watch: ConfigMap}
  - {name: refer, watch: ConfigMap, map: [{ref: {kind: Secret, from: object.data.secret}}]}
";

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn each_subscriber_gets_its_kinds_and_a_catch_up_of_its_own() {
    let env = Env::shared().await;
    env.create(referrer("old", "old-secret")).await;
    let mut run = env.run(TWO_KINDS, &[&STREAM[..], &["--sink", "stdout", "--no-catch-up"]].concat()).await;

    let mut secrets = Subscription::to(&mut run, "?kind=Secret").await;
    let caught_up = secrets.request().await;
    assert_eq!((name_of(&caught_up).as_str(), &caught_up["cause"]["catchUp"]), ("old-secret", &json!(true)));
    let mut all = Subscription::to(&mut run, "").await;
    assert_eq!(names(&all.requests(2).await), ["old", "old-secret"]);

    // The next thing that each of them hears is live, so nobody had another's catch-up.
    assert_eq!(requests_before(&env, &mut run, referrer("new", "new-secret")).await, Vec::<Value>::new());
    let live = secrets.request().await;
    assert_eq!((name_of(&live).as_str(), &live["cause"]["catchUp"]), ("new-secret", &json!(false)));
    assert_eq!(names(&all.requests(2).await), ["new", "new-secret"]);

    assert_eq!(secrets.line().await.as_deref(), Some(""), "a heartbeat");
    assert!(run.stop().await.success());
    while let Some(line) = secrets.line().await {
        assert_eq!(line, "");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_subscriber_gets_only_the_rules_that_it_names() {
    let env = Env::shared().await;
    env.create(referrer("old", "old-secret")).await;
    let mut run = env.run(&format!("{TWO_KINDS}  - {{name: other, watch: ConfigMap}}\n"), &STREAM).await;
    let mut one = Subscription::to(&mut run, "?kind=ConfigMap&rule=other").await;
    let mut two = Subscription::to(&mut run, "?rule=refer&rule=other").await;
    assert_eq!(names(&two.requests(2).await), ["old", "old-secret"]);
    for name in ["old", "new", "newer"] {
        if name != "old" {
            env.create(config_map(name)).await;
        }
        let request = one.request().await;
        assert_eq!((request["rule"].as_str(), name_of(&request).as_str()), (Some("other"), name));
    }

    let address = address_of(&mut run, "the stream").await;
    for (query, said) in [
        ("rule=evry", "there is no rule `evry`, only every, refer, other\n"),
        ("repeat=no", "`repeat` must be `true` or `false`, and not `no`\n"),
        ("rule=every&kind=Secret", "there is no rule `every` for that kind, only refer\n"),
    ] {
        let answer = http().build().unwrap().get(format!("http://{address}/v1/requests?{query}")).send().await.unwrap();
        assert_eq!((answer.status().as_u16(), answer.text().await.unwrap().as_str()), (400, said));
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_returning_subscriber_hears_of_what_was_deleted_or_dropped_meanwhile() {
    let env = Env::shared().await;
    let deleted = env.create(referrer("deleted", "orphan")).await;
    let moved = env.create(referrer("moved", "left")).await;
    let mut run = env.run(REFER, &[&STREAM[..], &WITH_METRICS, &["--no-catch-up"]].concat()).await;
    let health = Health::of(&mut run).await;
    let first = Subscription::to(&mut run, "").await;
    assert_eq!(health.metric("stream_subscribers").await, 1.0);
    drop(first);
    health.wait_for("stream_subscribers", |subscribers| subscribers == 0.0).await;

    env.delete(&deleted).await;
    env.patch(&moved, json!({"data": {"secret": "joined"}})).await;
    health.wait_for(r#"events_total{kind="ConfigMap",watch="0"}"#, |events| events == 4.0).await;
    let requests = Subscription::to(&mut run, "").await.requests(3).await;
    assert_eq!(names(&requests), ["joined", "left", "orphan"]);
    assert!(requests.iter().all(|request| request["cause"]["catchUp"] == true));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn once_the_history_has_overflowed_a_subscriber_gets_every_target() {
    let env = Env::shared().await;
    env.create(secret("forgotten")).await;
    let mut run = env.run(FAN_OUT, &[&STREAM[..], &WITH_METRICS].concat()).await;
    let health = Health::of(&mut run).await;
    env.delete(&env.create(fan(50_001)).await).await;
    health.wait_for(r#"rules_fired_total{rule="fan"}"#, |fired| fired == 2.0).await;
    let request = Subscription::to(&mut run, "").await.request().await;
    assert_eq!((name_of(&request).as_str(), &request["cause"]["event"]), ("forgotten", &json!("generic")));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_subscriber_that_stalls_costs_one_key_a_target_and_holds_up_nobody() {
    const TARGETS: usize = 3000;
    let env = Env::shared().await;
    let socket = env.dir().join("stream.sock");
    let listen = format!("unix:{}", text(&socket));
    let mut run =
        env.run(FAN_OUT, &[&["--sink", "stream", "--stream-listen", &listen][..], &WITH_METRICS].concat()).await;
    let health = Health::of(&mut run).await;
    let subscribe = async || {
        Subscription::open(
            http().unix_socket(&*socket).build().unwrap().get("http://localhost/v1/requests?repeat=false"),
        )
        .await
    };
    let mut stalled = subscribe().await;
    let mut brisk = subscribe().await;

    let mut source = env.create(fan(TARGETS)).await;
    brisk.requests(TARGETS).await;
    for _ in 0..4 {
        source = env.patch(&source, touch()).await;
        brisk.requests(TARGETS).await;
    }
    assert_eq!(health.metric(r#"queue_depth{sink="stream"}"#).await, TARGETS as f64);
    let mut up_to_date = BTreeSet::new();
    while up_to_date.len() < TARGETS {
        let request = stalled.request().await;
        let is_newest = request["cause"]["resourceVersion"] == source["metadata"]["resourceVersion"];
        if is_newest {
            up_to_date.insert(name_of(&request));
        }
    }

    // A live socket is not taken over, but one that a killed process left is.
    assert!(refusal(&env, &["--sink", "stream", "--stream-listen", &listen]).await.contains("in use"));
    drop(run);
    let _successor = env.run(EVERY, &["--sink", "stream", "--stream-listen", &listen]).await;
    assert_eq!(name_of(&subscribe().await.request().await), "fan");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_wrong_token_or_kind_is_refused() {
    let env = Env::shared().await;
    env.create(config_map("a")).await;
    let token = env.write("token", "right\n");
    let mut run = env.run(EVERY, &[&STREAM[..], &["--stream-token-file", text(&token)]].concat()).await;
    let address = address_of(&mut run, "the stream").await;
    let get = |query: &str| http().build().unwrap().get(format!("http://{address}/v1/requests{query}"));

    assert_eq!(get("").send().await.unwrap().status(), 401);
    assert_eq!(get("").bearer_auth("righ").send().await.unwrap().status(), 401);
    let unknown = get("?kind=ConfigMap&kind=Secret").bearer_auth("right").send().await.unwrap();
    assert_eq!(unknown.status(), 400);
    assert_eq!(unknown.text().await.unwrap(), "no rule targets `Secret`; the rules target ConfigMap\n");

    env.write("token", "rotated");
    assert_eq!(get("").bearer_auth("right").send().await.unwrap().status(), 401);
    let mut subscription = Subscription::open(get("?kind=ConfigMap").bearer_auth("rotated")).await;
    assert_eq!(name_of(&subscription.request().await), "a");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_address_beyond_loopback_needs_a_token() {
    let env = Env::shared().await;
    // The rules are missing too, so that nothing would listen even if this were let through.
    let args = ["--sink", "stream", "--stream-listen", "0.0.0.0:0"];
    let mut run = env.spawn(&mut command(&env, &env.dir().join("missing.yaml"), &args));
    assert_eq!(run.wait().await.code(), Some(2));
    assert!(run.log().contains("--stream-token-file"), "{}", run.log());
}
