//! The webhook sink.

use super::{
    receiver::{Answer, Post, Receiver},
    *,
};

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn posts_cloud_events_with_the_token_that_the_file_holds_now() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    let token = env.write("token", "first-token\n");
    let mut run = receiver.run(&env, EVERY, &["--sink", "stdout", "--webhook-token-file", text(&token)]).await;
    env.create(config_map("a")).await;
    let post = receiver.wait_for(1, Post::was_accepted).await.remove(0);
    assert_eq!(post.headers["content-type"], "application/cloudevents+json; charset=utf-8");
    assert_eq!(post.headers["authorization"], "Bearer first-token");
    humantime::parse_rfc3339(post.event["time"].as_str().unwrap()).unwrap();
    let expected = json!({
        "specversion": "1.0",
        "id": post.event["id"].as_str().unwrap(),
        "source": "kubewake",
        "type": "kubewake.request.v1",
        "subject": env.target("ConfigMap", "a"),
        "time": post.event["time"],
        "datacontenttype": "application/json",
        "data": run.next_request().await,
    });
    assert_eq!(post.event, expected);

    env.write("token", "second-token");
    env.create(config_map("b")).await;
    let next = receiver.wait_for(2, Post::was_accepted).await.remove(1);
    assert_eq!(next.headers["authorization"], "Bearer second-token");
    assert_ne!(next.event["id"], post.event["id"]);
    assert!(!run.log().contains("-token"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn https_needs_a_certificate_that_the_given_ca_signed() {
    let env = Env::shared().await;
    let (receiver, ca) = Receiver::start_tls(&env).await;
    env.create(config_map("a")).await;
    let mut distrustful = receiver.run(&env, EVERY, &[]).await;
    distrustful.wait_for_log("cannot deliver.*certificate").await;
    assert!(receiver.posts().is_empty());
    let _trusting = receiver.run(&env, EVERY, &["--webhook-ca", text(&ca)]).await;
    assert_eq!(receiver.wait_for(1, Post::was_accepted).await[0].name(), "a");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn retry_after_quietens_the_whole_sink() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|name, earlier| match (name, earlier) {
        ("a", 0) => Answer::WithHeader(429, "retry-after", "4"),
        _ => Answer::Status(204),
    });
    let mut run = receiver.run(&env, EVERY, &[]).await;
    env.create(config_map("a")).await;
    run.wait_for_log("429 Too Many Requests").await;
    env.create(config_map("b")).await;
    let accepted = receiver.wait_for(2, Post::was_accepted).await;
    let refused = receiver.posts()[0].at;
    assert!(accepted.iter().all(|post| post.at - refused >= Duration::from_secs(4)));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn neither_a_redirect_nor_silence_counts_as_delivery() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|_, earlier| match earlier {
        0 => Answer::WithHeader(307, "location", "/elsewhere"),
        1 => Answer::Never,
        _ => Answer::Status(204),
    });
    let url = format!("{}?key=hunter2", receiver.url);
    let mut run = env.run(EVERY, &["--sink", "webhook", "--webhook-url", &url, "--webhook-timeout", "2s"]).await;
    env.create(config_map("a")).await;
    receiver.wait_for(1, Post::was_accepted).await;
    assert!(receiver.posts().iter().all(|post| post.path == "/hook"));
    run.wait_for_log("no redirect is followed").await;
    run.wait_for_log("no answer within 2s").await;
    assert!(!run.log().contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn unusable_settings_are_named_at_start_up() {
    let env = Env::shared().await;
    let empty = env.write("empty", "\n");
    for (args, complaint) in [
        (&[][..], "needs `--webhook-url`"),
        (&["--webhook-url", "localhost:1"], "must start with http:// or https://"),
        (&["--webhook-url", "https://127.0.0.1:1", "--webhook-ca", text(&empty)], "does not hold certificates"),
        (&["--webhook-url", "http://127.0.0.1:1", "--webhook-token-file", text(&empty)], "does not hold a token"),
    ] {
        let log = refusal(&env, &[&["--sink", "webhook"], args].concat()).await;
        assert!(log.contains(complaint), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_dry_run_posts_nothing() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    let mut run = receiver.run(&env, EVERY, &["--dry-run"]).await;
    env.create(config_map("a")).await;
    run.wait_for_log("would post a request for ConfigMap/").await;
    run.stop().await;
    assert!(receiver.posts().is_empty());
}
