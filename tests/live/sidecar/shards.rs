//! Several processes that split a cluster by namespace.

use super::*;
use crate::harness::{Options, target_of};

const RULES: &str = "
version: 1
rules:
  - {name: local, watch: {kind: ConfigMap, labels: ours}}
  - {name: outward, watch: {kind: Namespace, labels: ours}, map: [{union: [[], [{lookup: {kind: Secret, labels: {of: object.metadata.name}}}]]}]}
waits:
  - name: in-its-namespace
    waiter: Secret
    needs: [{name: namespace, of: [{ref: {kind: Namespace, from: object.metadata.namespace}}], any: hasLabel('ours')}]
";

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn each_request_comes_from_exactly_one_of_three_shards() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let rules = env.rules(RULES);
    let mut runs =
        ["0/3", "1/3", "2/3"].map(|shard| env.spawn(env.kubewake().arg("run").arg(&rules).args(["--shard", shard])));
    for run in &mut runs {
        run.ready().await;
    }
    let mut expected = Vec::new();
    for name in (0..12).map(|number| format!("{number}-team")) {
        let object = |kind, labels| json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": name, "name": name, "labels": labels}});
        let namespace = env.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
        env.create_all([object("ConfigMap", json!({"ours": ""})), object("Secret", json!({"of": name}))]).await;
        env.patch(&namespace, json!({"metadata": {"labels": {"ours": ""}}})).await;
        expected.extend([format!("local ConfigMap/{name}/{name}"), format!("outward Namespace/{name}")]);
        expected.extend(["outward", "in-its-namespace"].map(|rule| format!("{rule} Secret/{name}/{name}")));
    }

    let describe = |line: &str| {
        let request: Value = serde_json::from_str(line).unwrap();
        format!("{} {}", request["rule"].as_str().unwrap(), target_of(&request))
    };
    let given = |run: &Run| Vec::from_iter(run.output().lines().map(describe));
    eventually("every request", async || {
        let all = Vec::from_iter(runs.iter().flat_map(given));
        expected.iter().find(|request| !all.contains(request)).map_or(Ok(()), |request| Err(format!("no {request}")))
    })
    .await;
    for run in &mut runs {
        run.stop().await;
        assert!(!given(run).is_empty());
    }
    let mut all = Vec::from_iter(runs.iter().flat_map(given));
    all.sort();
    expected.sort();
    assert_eq!(all, expected);
}
