//! Tokens that the server stops accepting.

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;

use super::*;

async fn with_two_tokens() -> (Env, Token, Token) {
    let mut env = Env::shared().await;
    let old = Token::issue(&mut env).await;
    let new = Token::issue(&mut env).await;
    (env, old, new)
}

async fn a_revoked_exec_token_is_replaced(expiry: Value) {
    let (env, old, new) = with_two_tokens().await;
    let plugin = Plugin::giving(&env, json!({"token": old.text, "expirationTimestamp": expiry}));
    let mut run = start(&env, &kubeconfig(&env, plugin.user())).await;
    plugin.give(new.inline());
    expect_it_to_outlive(&env, &mut run, old.revoke(&env).await).await;
    assert_eq!(plugin.runs().len(), 2);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_exec_token_without_an_expiry_is_replaced() {
    a_revoked_exec_token_is_replaced(Value::Null).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_exec_token_that_is_revoked_early_is_replaced() {
    a_revoked_exec_token_is_replaced("2999-01-01T00:00:00Z".into()).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_plugin_runs_again_at_the_expiry_and_not_before() {
    let env = Env::shared().await;
    let token = env.server.token(ADMIN);
    let expiry = Timestamp::now() + Duration::from_secs(8);
    let plugin = Plugin::giving(&env, json!({"token": token, "expirationTimestamp": expiry}));
    let mut run = start(&env, &kubeconfig(&env, plugin.user())).await;
    run.wait_until("a second run", |_| (plugin.runs().len() > 1).then_some(())).await;
    assert!(Timestamp::now() >= expiry);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_token_file_is_read_again_at_the_first_refusal() {
    let (env, old, new) = with_two_tokens().await;
    let mut run = start(&env, &kubeconfig(&env, json!({"tokenFile": replace(&env, "token", &old.text)}))).await;
    replace(&env, "token", &new.text);
    expect_it_to_outlive(&env, &mut run, old.revoke(&env).await).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_token_that_is_renewed_in_the_kubeconfig_is_used_but_no_other_context_or_server_is() {
    let (env, old, new) = with_two_tokens().await;
    let mut run = start(&env, &kubeconfig(&env, old.inline())).await;
    let mut config = config_for(&env, new.inline());
    config["current-context"] = "another".into();
    let mut elsewhere = config.clone();
    elsewhere["clusters"][0]["cluster"]["server"] = format!("https://localhost:{}", env.server.port()).into();
    replace(&env, "kubeconfig", &elsewhere.to_string());
    old.revoke(&env).await;
    run.wait_for_log("Unauthorized").await;
    assert!(run.log().contains("now names another server"));

    replace(&env, "kubeconfig", &config.to_string());
    expect_a_wake_up(&env, &mut run).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_plugin_runs_again_although_its_kubeconfig_is_gone() {
    let (env, old, new) = with_two_tokens().await;
    let plugin = Plugin::giving(&env, old.inline());
    let path = kubeconfig(&env, plugin.user());
    let mut run = start(&env, &path).await;
    std::fs::remove_file(path).unwrap();
    plugin.give(new.inline());
    expect_it_to_outlive(&env, &mut run, old.revoke(&env).await).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_plugin_that_does_not_help_is_run_seldom_and_reported_once() {
    let (env, old, new) = with_two_tokens().await;
    let plugin = Plugin::giving(&env, old.inline());
    let mut run = start(&env, &kubeconfig(&env, plugin.user())).await;
    plugin.give(json!({}));
    old.revoke(&env).await;
    run.wait_for_log("Unauthorized").await;
    assert!(run.log().contains("cannot renew the credentials: the exec plugin `sh` printed no ExecCredential"));
    // The first run, the one at the refusal, and three more after pauses of 1, 2 and 4 s. Watches are retried far sooner.
    run.wait_until("five runs", |_| (plugin.runs().len() >= 5).then_some(())).await;
    let file = |name| std::fs::metadata(env.dir().join(name)).unwrap().modified().unwrap();
    let spread = file("runs").duration_since(file("run-2")).unwrap();
    assert!(spread >= Duration::from_millis(6900), "{spread:?}");
    assert_eq!(run.log().matches("cannot renew").count(), 1);

    plugin.give(new.inline());
    expect_a_wake_up(&env, &mut run).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_embedded_engine_outlives_its_token() {
    // `kubewake::client` reads the environment, so the embedder is this test again, in a process of its own.
    if std::env::var_os("KUBEWAKE_TEST_IS_EMBEDDER").is_some() {
        return embedder().await;
    }
    let (env, old, new) = with_two_tokens().await;
    let plugin = Plugin::giving(&env, old.inline());
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--include-ignored", "--nocapture", "an_embedded_engine_outlives_its_token"]);
    command.env("KUBEWAKE_TEST_IS_EMBEDDER", "1").env("KUBECONFIG", kubeconfig(&env, plugin.user()));
    let mut run = env.spawn(command.env_remove("HTTPS_PROXY").env_remove("https_proxy"));
    run.wait_for_log("the client works").await;
    plugin.give(new.inline());
    old.revoke(&env).await;
    env.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}})).await;
    wait_until_refused(&env, old.inline()).await;
    env.write("go-on", "");
    assert!(run.wait().await.success());
    assert!(run.log().contains(&format!("woke {}", env.target("ConfigMap", "c"))));
    assert_eq!(plugin.runs().len(), 2);
}

async fn embedder() {
    let client = kubewake::client().await.unwrap();
    client.apiserver_version().await.unwrap();
    eprintln!("the client works");
    let go_on = Path::new(&std::env::var_os("KUBECONFIG").unwrap()).with_file_name("go-on");
    eventually("the revocation", async || go_on.exists().then_some(()).ok_or_else(String::new)).await;
    // Many requests are refused at once, and share one run of the plugin.
    futures::future::try_join_all((0..8).map(|_| client.list_core_api_versions())).await.unwrap();
    let builder = kubewake::Engine::builder().rules(EVERY).namespace(client.default_namespace());
    let engine = builder.connect(client).await.unwrap();
    eprintln!("woke {}", engine.all_requests().next().await.unwrap().target());
}
