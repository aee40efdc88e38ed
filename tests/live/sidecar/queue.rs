//! Retries, rates, repeats, resync and the drain, as a webhook sees them.

use std::time::Instant;

use rustix::process::Signal;

use super::{
    receiver::{Answer, Post, Receiver},
    stdout::{FAN_OUT, fan},
    *,
};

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
    let mut run = receiver.run(&env, FAN_OUT, &["--rate", "4", "--repeat-after", "1s", "--drain-timeout", "1h"]).await;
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
