//! How a kind is listed: as a stream if the server can, in pages if not, and to its end on a busy server.

use super::*;

const CONFIG: &str = "{version: 1, rules: [{name: config, watch: ConfigMap}]}";

/// Creates this many ConfigMaps, and gives them as targets.
async fn fill(env: &Env, count: usize) -> Vec<String> {
    let names = Vec::from_iter((0..count).map(|number| format!("c{number}")));
    env.create_all(names.iter().map(|name| config_map(name))).await;
    names.iter().map(|name| env.target("ConfigMap", name)).collect()
}

/// Runs until every one of `targets` has been requested, and then an object that only a watch can bring.
async fn list_and_watch(env: &Env, proxy: &Proxy, targets: &[String]) {
    let mut run = start(env, CONFIG, &proxy.kubeconfig, &[]);
    run.ready().await;
    run.expect_targets(targets).await;
    let later = env.create(config_map("later")).await;
    assert_eq!(run.expect_targets(&[env.target("ConfigMap", "later")]).await[0]["cause"]["catchUp"], false);
    drop(run);
    env.delete(&later).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn on_etcd_3_6_a_start_makes_no_list_call_and_asks_discovery_once() {
    let env = Env::shared().await;
    let targets = fill(&env, 3).await;
    let proxy = Proxy::start(&env).await;
    list_and_watch(&env, &proxy, &targets).await;
    assert_eq!((proxy.plain_lists("configmaps"), proxy.watches("configmaps")), (0, 1));
    let asked = |path| proxy.seen().iter().filter(|seen| seen.uri.path() == path).count();
    assert_eq!((asked("/apis"), asked("/api/v1")), (1, 1));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn on_etcd_3_6_a_streaming_list_that_is_refused_or_cut_is_followed_by_pages() {
    let env = Env::shared().await;
    let targets = fill(&env, 3).await;
    let faults: [fn(&Proxy); 3] = [
        |proxy| proxy.refuse_streaming_lists(400),
        |proxy| proxy.refuse_streaming_lists(422),
        |proxy| proxy.cut_streaming_lists("configmaps", usize::MAX),
    ];
    for fault in faults {
        let proxy = Proxy::start(&env).await;
        fault(&proxy);
        list_and_watch(&env, &proxy, &targets).await;
        assert_eq!(proxy.plain_lists("configmaps"), 1);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_page_that_gets_429_is_asked_for_again_and_an_expired_token_does_not_loop() {
    let env = Env::shared().await;
    let targets = fill(&env, 1_100).await;

    let busy = Proxy::start(&env).await;
    busy.refuse_streaming_lists(400);
    busy.throttle("configmaps", 3, 1);
    busy.throttle("/apis", 2, 1);
    list_and_watch(&env, &busy, &targets).await;
    let pages = Vec::from_iter(busy.seen().into_iter().filter(|seen| seen.parameter("limit") == Some("500")));
    let refused = pages.iter().position(|page| page.refused.is_some()).unwrap();
    let page = &pages[refused];
    let retry = &pages[refused + 1];
    assert!(page.parameter("continue").is_some() && page.uri == retry.uri, "{pages:?}");
    assert!(retry.at - page.at >= Duration::from_secs(1));

    let forgetful = Proxy::start(&env).await;
    forgetful.refuse_streaming_lists(400);
    forgetful.expire_continue_tokens("configmaps", usize::MAX);
    list_and_watch(&env, &forgetful, &targets).await;
    assert_eq!(forgetful.plain_lists("configmaps"), 3);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_server_is_asked_to_drop_managed_fields_unless_a_rule_reads_them() {
    let rules =
        "{version: 1, rules: [{name: plain, watch: ConfigMap}, {name: whole, watch: Secret, when: has(object.data.a)},
        {name: reads, watch: ServiceAccount, when: size(object.metadata.managedFields) > 0}]}";
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    start(&env, rules, &proxy.kubeconfig, &[]).ready().await;
    let drops = |resource| {
        let seen = proxy.seen().into_iter().find(|seen| seen.resource() == resource).unwrap();
        Vec::from_iter(seen.accept.unwrap().split(',').map(|form| form.ends_with(";drop=metadata.managedFields")))
    };
    assert_eq!(
        ["configmaps", "secrets", "serviceaccounts"].map(drops),
        [vec![true, true], vec![true], vec![false, false]]
    );
}
