//! Retries, rates, repeats, resync and the drain, as a webhook sees them.

use std::time::Instant;

use rustix::process::Signal;

use super::{
    receiver::{Answer, Post, Receiver},
    stdout::{FAN_OUT, fan},
    *,
};
use crate::harness::proxy::Proxy;

fn span(posts: &[Post]) -> Duration {
    posts.last().unwrap().at - posts[0].at
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_failing_target_backs_off_and_holds_up_no_other() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|name, _| match name {
        "failing" => Answer::Status(500),
        "hanging" => Answer::Never,
        _ => Answer::Status(204),
    });
    let _run = receiver.run(&env, EVERY, &["--target-rate", "0", "--webhook-timeout", "1h"]).await;
    for name in ["failing", "hanging", "fine"] {
        env.create(config_map(name)).await;
    }
    assert_eq!(receiver.wait_for(1, Post::was_accepted).await[0].name(), "fine");
    let tries = receiver.wait_for(5, |post| post.name() == "failing").await;
    assert!(span(&tries) >= Duration::from_millis(100 + 200 + 400 + 800), "{:?}", span(&tries));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_outage_costs_one_key_a_target_and_ends_with_the_newest_cause() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|_, _| Answer::Status(503));
    let mut run = receiver.run(&env, FAN_OUT, &[&WITH_METRICS[..], &["--sink", "stdout"]].concat()).await;
    let health = Health::of(&mut run).await;
    let mut source = env.create(fan(10)).await;
    for _ in 0..9 {
        source = env.patch(&source, touch()).await;
    }
    health.wait_for(r#"requests_total{rule="fan"}"#, |requests| requests == 100.0).await;
    health.wait_for(r#"retries_total{sink="webhook"}"#, |retries| retries >= 10.0).await;
    health.wait_for(r#"queue_depth{sink="webhook"}"#, |depth| depth == 10.0).await;
    health.wait_for(r#"queue_age_seconds{sink="webhook"}"#, |age| age >= 1.0).await;
    health.wait_for(r#"queue_depth{sink="stdout"}"#, |depth| depth == 0.0).await;

    receiver.answer(|_, _| Answer::Status(204));
    health.wait_for(r#"queue_depth{sink="webhook"}"#, |depth| depth == 0.0).await;
    let accepted = receiver.wait_for(10, Post::was_accepted).await;
    assert_eq!((accepted.len(), distinct(accepted.iter().map(Post::name))), (10, 10));
    let version = &source["metadata"]["resourceVersion"];
    assert!(accepted.iter().all(|post| post.event["data"]["cause"]["resourceVersion"] == *version));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_request_that_comes_while_its_target_is_in_flight_is_sent_too() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    let gate = receiver.hold_answers().await;
    let mut run = receiver.run(&env, EVERY, &WITH_METRICS).await;
    let health = Health::of(&mut run).await;
    let source = env.create(config_map("a")).await;
    receiver.wait_for(1, |_| true).await;
    let changed = env.patch(&source, touch()).await;
    health.wait_for(r#"queue_depth{sink="webhook"}"#, |depth| depth == 2.0).await;
    assert_eq!(receiver.posts().len(), 1);
    drop(gate);
    let second = receiver.wait_for(2, Post::was_accepted).await.remove(1);
    assert_eq!(second.event["data"]["cause"]["resourceVersion"], changed["metadata"]["resourceVersion"]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_overall_rate_holds() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    let _run = receiver.run(&env, FAN_OUT, &["--rate", "5"]).await;
    let started = Instant::now();
    env.create(fan(20)).await;
    let posts = receiver.wait_for(20, Post::was_accepted).await;
    assert!(posts[19].at - started >= Duration::from_secs(3));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_catch_up_is_announced_then_paced_and_live_requests_overtake_it() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    env.create(fan(80)).await;
    let started = Instant::now();
    let run = receiver.run(&env, FAN_OUT, &[]).await;
    receiver.wait_for(1, Post::was_accepted).await;
    assert!(run.log().contains("catching up: 80 requests at 10 a second"));
    env.create(referrer("urgent", "live")).await;
    let posts = receiver.wait_for(81, Post::was_accepted).await;
    assert!(posts[80].at - started >= Duration::from_millis(7900));
    assert_ne!(posts[80].name(), "live");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn resync_requests_every_target_at_start_and_each_period() {
    let env = Env::shared().await;
    let unreferenced = env.create(secret("s")).await;
    let mut run = env.run(REFER, &["--resync", "1h"]).await;
    let request = run.next_request().await;
    let cause = json!({
        "event": "generic",
        "group": "",
        "kind": "Secret",
        "namespace": env.namespace,
        "name": "s",
        "resourceVersion": unreferenced["metadata"]["resourceVersion"],
        "catchUp": true,
    });
    assert_eq!((name_of(&request).as_str(), &request["cause"]), ("s", &cause));

    let mut run = env.run(REFER, &["--resync", "1s"]).await;
    run.expect_targets(&[env.target("Secret", "s")]).await;
    env.create(secret("later")).await;
    run.expect_targets(&[env.target("Secret", "s"), env.target("Secret", "later")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn sigterm_sends_what_is_queued_and_its_repeats() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    let mut run = receiver
        .run_with_defaults(&env, FAN_OUT, &["--rate", "4", "--repeat-after", "1s", "--drain-timeout", "1h"])
        .await;
    env.create(fan(8)).await;
    receiver.wait_for(1, Post::was_accepted).await;
    assert!(run.stop().await.success());
    let posts = receiver.posts();
    assert_eq!((posts.len(), distinct(posts.iter().map(Post::name))), (16, 8));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_drain_ends_at_its_deadline_or_at_a_second_signal() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|_, _| Answer::Status(500));
    env.create(config_map("a")).await;
    for deadline in ["1s", "1h"] {
        let mut run = receiver.run(&env, EVERY, &[&WITH_METRICS[..], &["--drain-timeout", deadline]].concat()).await;
        let health = Health::of(&mut run).await;
        run.signal(Signal::TERM);
        if deadline == "1h" {
            health.wait_for("ready", |ready| ready == 0.0).await;
            run.signal(Signal::INT);
        }
        assert!(run.wait().await.success());
        assert!(run.log().contains("stopping with 1 request unsent"));
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn steady_live_requests_starve_neither_the_catch_up_nor_a_retry_nor_another_cause() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|name, earlier| Answer::Status(if name == "flaky" && earlier == 0 { 500 } else { 204 }));
    let owed: Vec<_> = (0..20).map(|number| format!("owed{number}")).collect();
    env.create(referrer("old", &owed.join(","))).await;
    let _run = receiver.run(&env, FAN_OUT, &[]).await;
    // At the default rate, this is work for 20 s.
    env.create(fan(1000)).await;
    env.create(referrer("other", "flaky")).await;
    receiver.wait_for(21, |post| post.was_accepted() && !post.name().starts_with('s')).await;
    let posts = receiver.posts();
    let last = posts.iter().rposition(|post| !post.name().starts_with('s')).unwrap();
    assert!(last < 700, "the last of them was post {last}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_failing_sink_drops_the_requests_for_targets_that_are_gone() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|_, _| Answer::Status(503));
    let rules = format!("{FAN_OUT}  - {{name: own, watch: Secret}}\n");
    let mut run = receiver.run(&env, &rules, &WITH_METRICS).await;
    let health = Health::of(&mut run).await;
    env.delete(&env.create(secret("deleted")).await).await;
    env.create(secret("s7")).await;
    env.create(fan(3000)).await;
    // Those that are in flight at that moment stay.
    health.wait_for("targets_gone_total", |gone| gone > 2900.0).await;
    assert!(health.metric("queue_depth").await < 103.0);

    // A request that tells of its own target's deletion is kept.
    receiver.answer(|_, _| Answer::Status(204));
    receiver.wait_for(3, |post| post.was_accepted() && ["deleted", "s7"].contains(&post.name().as_str())).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_webhook_and_a_subscriber_get_each_request_once_more_unless_the_subscriber_declines() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    let flags = ["--sink", "stream", "--stream-listen", "127.0.0.1:0", "--sink", "stdout"];
    let mut run = receiver.run_with_defaults(&env, EVERY, &flags).await;
    let mut plain = Subscription::to(&mut run, "").await;
    let mut declining = Subscription::to(&mut run, "?repeat=false").await;
    env.create(config_map("a")).await;
    assert_eq!(names(&plain.requests(2).await), ["a", "a"]);
    assert!(span(&receiver.wait_for(2, Post::was_accepted).await) >= Duration::from_secs(5));
    assert_eq!(names(&requests_before(&env, &mut run, config_map("b")).await), ["a"]);
    assert_eq!(names(&declining.requests(2).await), ["a", "b"]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_busy_server_is_left_alone_for_as_long_as_it_asks() {
    let env = Env::shared().await;
    env.create_all([referrer("c", "s"), secret("s")]).await;
    let waits_for = async |resource: &str, flags: &[&str]| {
        let proxy = Proxy::start(&env.sibling().await).await;
        proxy.throttle(resource, 1, 2);
        let _run = env.run(REFER, &[&["--kubeconfig", text(&proxy.kubeconfig)], flags].concat()).await;
        let times = eventually("three tries", async || {
            let times: Vec<_> = proxy.seen().iter().filter(|seen| seen.refused.is_some()).map(|seen| seen.at).collect();
            if times.len() >= 3 { Ok(times) } else { Err(format!("{resource} had {}", times.len())) }
        })
        .await;
        assert!(times[2] - times[0] >= Duration::from_secs(4), "{resource}: {times:?}");
    };
    let lease = ["--leader-elect", "--lease-name", "busy-lease", "--lease-duration", "2s"];
    let once = ["--sink", "annotate", "--repeat-after", "0"];
    tokio::join!(waits_for("s", &once), waits_for("busy-lease", &lease), waits_for("events", &once));
}
