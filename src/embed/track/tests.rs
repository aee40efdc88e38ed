//! What can be told with no cluster. `tests/live/track` has the rest.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::core::{ApiResource, DynamicObject, Expression, GroupVersionKind, Selector};
use serde_json::{Value, json};

use super::{Harness, Reader};
use crate::Error;

fn map(name: &str, value: &str) -> Value {
    let metadata = json!({"namespace": "n", "name": name, "labels": {"value": value}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}})
}

fn with_a_node() -> (Harness<Node>, Node) {
    let node: Node = serde_json::from_value(json!({"metadata": {"name": "a"}})).unwrap();
    let mut harness = Harness::new();
    harness.apply(&node).unwrap();
    (harness, node)
}

async fn get(reader: &Reader, name: &str) -> Option<Arc<ConfigMap>> {
    reader.namespaced("n").get(name).await.unwrap()
}

/// Whether a change of each of these wakes the node. Its reads stay as they are.
async fn woken_by(harness: &mut Harness<Node>, node: &Node, names: &[&str]) -> Vec<bool> {
    let mut woken = Vec::new();
    for name in names {
        harness.reconcile(node, async |_, _| Err::<(), _>(())).await.unwrap().unwrap_err();
        harness.apply(&map(name, "changed")).unwrap();
        woken.push(harness.is_woken(node));
    }
    woken
}

#[tokio::test]
async fn a_success_replaces_the_reads_and_a_failure_or_a_cancellation_adds_to_them() {
    let (mut harness, node) = with_a_node();
    for (name, result) in [("replaced", Ok(())), ("good", Ok(())), ("failed", Err(()))] {
        let reconcile = async |_, reader| get(&reader, name).map(|_| result).await;
        assert_eq!(harness.reconcile(&node, reconcile).await.unwrap(), result);
    }
    let stuck = async |_, reader| get(&reader, "cancelled").then(|_| std::future::pending::<Result<(), ()>>()).await;
    tokio::time::timeout(Duration::from_millis(10), harness.reconcile(&node, stuck)).await.unwrap_err();
    assert_eq!(
        woken_by(&mut harness, &node, &["replaced", "good", "failed", "cancelled"]).await,
        [false, true, true, true]
    );
}

#[tokio::test]
async fn endless_failures_and_repeated_reads_take_bounded_memory() {
    let (mut harness, node) = with_a_node();
    harness.reconcile(&node, async |_, reader| Ok::<_, ()>(get(&reader, "good").await)).await.unwrap().unwrap();
    for number in 0..100 {
        let reconcile = async |_, reader| {
            for _ in 0..10 {
                get(&reader, &format!("m{number}")).await;
            }
            Err::<(), _>(())
        };
        harness.reconcile(&node, reconcile).await.unwrap().unwrap_err();
    }
    assert_eq!(harness.reads(&node).len(), 9);
    assert_eq!(woken_by(&mut harness, &node, &["good", "m99"]).await, [true, true]);

    harness.delete(&node).unwrap();
    harness.apply(&node).unwrap();
    assert_eq!(harness.reads(&node), [""; 0]);
}

#[tokio::test]
async fn a_list_is_woken_by_what_enters_or_leaves_it_and_by_nothing_else() {
    let (mut harness, node) = with_a_node();
    let selector: Selector = Expression::In("value".into(), ["a".into(), "b".into()].into()).into();
    for (object, is_woken, count) in [
        (map("x", "other"), false, 0),
        (map("x", "a"), true, 1),
        (map("x", "b"), false, 1),
        (map("y", "a"), true, 2),
        (map("x", "other"), true, 1),
    ] {
        let reconcile =
            async |_, reader: Reader| reader.namespaced::<ConfigMap>("n").read_list(&selector, <[_]>::len).await;
        harness.reconcile(&node, reconcile).await.unwrap().unwrap();
        harness.apply(&object).unwrap();
        assert_eq!(harness.is_woken(&node), is_woken, "{object}");
        assert_eq!(harness.reconcile(&node, reconcile).await.unwrap().unwrap(), count);
    }
}

#[tokio::test]
async fn slips_give_errors_that_say_what_to_do() {
    let (mut harness, node) = with_a_node();
    let reconcile = async |_, reader: Reader| {
        let injected: Selector = Expression::Equal("a".into(), "b,c=d".into()).into();
        let errors: [Error; 2] = [
            reader.namespaced::<ConfigMap>("").get("x").await.unwrap_err(),
            reader.all::<ConfigMap>().list(&injected).await.unwrap_err(),
        ];
        assert_eq!(get(&reader, "../other").await, None);
        Ok::<_, ()>(errors.map(|error| error.to_string()))
    };
    let [no_namespace, selector] = harness.reconcile(&node, reconcile).await.unwrap().unwrap();
    assert!(no_namespace.contains("use `reader.all()`"), "{no_namespace}");
    assert!(selector.contains("`b,c=d` is not a valid label value"), "{selector}");
    assert!(
        harness.apply(&json!({"metadata": {"name": "a"}})).unwrap_err().to_string().contains("lacks its `apiVersion`")
    );
    let unknown = harness.reconcile(&Node::default(), async |_, _| Ok::<_, ()>(())).await.unwrap_err();
    assert!(unknown.to_string().contains("give it to `apply` first"), "{unknown}");
}

#[tokio::test]
async fn a_closure_that_is_read_in_a_loop_takes_bounded_memory() {
    let (mut harness, node) = with_a_node();
    let reconcile = async |_, reader: Reader| {
        for _ in 0..1_000 {
            reader.namespaced("n").read("m", |_: &ConfigMap| ()).await?;
        }
        Ok::<_, Error>(())
    };
    harness.reconcile(&node, reconcile).await.unwrap().unwrap();
    assert_eq!(harness.reads(&node).len(), 33);
}

#[tokio::test]
async fn a_null_stays_as_it_does_in_kube() {
    let (mut harness, node) = with_a_node();
    let spec = json!({"values": {"resources": null, "list": [null]}});
    harness.apply(&json!({"apiVersion": "a.io/v1", "kind": "Chart", "metadata": {"name": "c"}, "spec": spec})).unwrap();
    let charts = ApiResource::from_gvk(&GroupVersionKind::gvk("a.io", "v1", "Chart"));
    let reconcile = async |_, reader: Reader| reader.all_with::<DynamicObject>(&charts).get("c").await;
    assert_eq!(harness.reconcile(&node, reconcile).await.unwrap().unwrap().unwrap().data["spec"], spec);
}
