//! What needs no cluster: closures in rules, and the streams' queues.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::reflector::ObjectRef,
};

use super::inbox::{BACKLOG_CAP, Inbox};
use crate::{
    Engine, Kind, ObjectKey, Registry, Request,
    engine::plan::{Plan, PlanOptions},
    kind,
    model::group_kind::GroupKind,
    runtime::delivery::{
        backlog::Backlog,
        dispatcher::{Dispatcher, Earlier, Interest, Subscription},
    },
};

fn cluster(version: &str) -> Kind<DynamicObject> {
    Kind::with(ApiResource::from_gvk(&GroupVersionKind::gvk("cluster.x-k8s.io", version, "Cluster")))
}

fn registry() -> Registry {
    let data = |map: &ConfigMap| map.data.clone().unwrap_or_default();
    let text = |secret: &Secret| format!("{:?}", secret.string_data);
    Registry::new()
        .predicate("on", kind::<ConfigMap>(), move |map| data(map)["switch"] == "on")
        .predicate("older", cluster("v1beta1"), |_| false)
        .predicate("newer", cluster("v1beta2"), |_| false)
        .mapper("pods", kind::<Node>(), &[kind::<Pod>().erase()], kind::<Pod>(), |node, reader| {
            let is_here = |pod: &&Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name == node.metadata.name);
            Ok(reader.list(&kind::<Pod>(), None)?.iter().filter(is_here).map(ObjectRef::from_obj).collect())
        })
        .mapper("via", kind::<Pod>(), &[kind::<ConfigMap>().erase()], kind::<Secret>(), move |_, reader| {
            let map = reader.get(&ObjectRef::<ConfigMap>::new("names").within("n"))?;
            Ok(map.iter().flat_map(|map| data(map).into_values()).map(|name| ObjectRef::new(&name)).collect())
        })
        .mapper("nosy", kind::<ConfigMap>(), &[], kind::<Pod>(), |_, reader| {
            Ok(reader.list(&kind::<Pod>(), None).map(|_| Vec::new())?)
        })
        .mapper("refuses", kind::<ConfigMap>(), &[], kind::<Pod>(), |_, _| Err("not today".into()))
        .mapper("quotes", kind::<Secret>(), &[], kind::<Pod>(), move |secret, _| Err(text(secret).into()))
        .mapper("panics", kind::<Secret>(), &[], kind::<Pod>(), move |secret, _| panic!("{}", text(secret)))
}

/// Runs one test of one rule.
fn run(rule: &str, test: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("version: 1\nrules: [{{name: r, {rule}}}]\ntests: [{{name: t, {test}}}]\n");
    std::fs::write(folder.path().join("a.test.yaml"), text).unwrap();
    registry().run_tests(folder.path()).map_err(|error| error.to_string())
}

fn object(kind: &str, name: &str, fields: &str) -> String {
    format!("{{apiVersion: v1, kind: {kind}, metadata: {{namespace: n, name: {name}}}, {fields}}}")
}

#[test]
fn a_rust_predicate_sees_both_states_and_passes_when_it_fails() {
    let given = object("ConfigMap", "a", "data: {switch: 'off'}");
    let steps = "
        {patch: ConfigMap/n/a, with: {data: {switch: 'on'}}, expect: [ConfigMap/n/a]},
        {patch: ConfigMap/n/a, with: {data: {other: x}}, expect: []},
        {patch: ConfigMap/n/a, with: {data: {switch: 'off'}}, expect: []},
        {patch: ConfigMap/n/a, with: {data: {switch: null}}, expect: [ConfigMap/n/a]},
        {patch: ConfigMap/n/a, with: {data: {switch: 7}}, expect: [ConfigMap/n/a]}";
    run("watch: ConfigMap, when: became(on())", &format!("given: [{given}], steps: [{steps}]")).unwrap();
}

#[test]
fn a_rust_mapper_lists_gets_and_wakes_late_joiners() {
    let pod = |name, node| object("Pod", name, &format!("spec: {{containers: [], nodeName: {node}}}"));
    let node = "{apiVersion: v1, kind: Node, metadata: {name: one}}";
    let steps =
        format!("{{create: {node}, expect: [Pod/n/a]}}, {{create: {}, expect: [Pod/n/late]}}", pod("late", "one"));
    let test = format!("given: [{}, {}], lagging: [Pod], steps: [{steps}]", pod("a", "one"), pod("b", "two"));
    run("watch: Node, map: [{use: pods}]", &test).unwrap();

    let names = object("ConfigMap", "names", "data: {a: first, b: ''}");
    let test = format!("given: [{names}], steps: [{{create: {}, expect: [Secret/n/first]}}]", pod("a", "one"));
    run("watch: Pod, map: [{use: via}]", &test).unwrap();
}

#[test]
fn a_failed_test_reports_why_a_closure_failed_and_quotes_no_value() {
    for (kind, mapper, fields, cause) in [
        ("ConfigMap", "refuses", "data: {}", "not today"),
        ("ConfigMap", "nosy", "data: {}", "it reads Pod, and does not declare that"),
        ("Secret", "quotes", "stringData: {a: hunter2}", "withheld"),
        ("Secret", "panics", "stringData: {a: hunter2}", "it panicked"),
        ("Secret", "quotes", "immutable: hunter2", "a value that the type cannot hold"),
    ] {
        let test = format!("steps: [{{create: {}, expect: [Pod/n/a]}}]", object(kind, "a", fields));
        let report = run(&format!("watch: {kind}, map: [{{use: {mapper}}}]"), &test).unwrap_err();
        assert!(report.contains(cause) && report.ends_with("\n0 passed, 1 failed"), "{report}");
        assert!(!report.contains("hunter2"), "{report}");
    }
}

#[test]
fn a_closure_chooses_the_version_of_its_own_rule_and_never_gets_another() {
    let load =
        |rules: &str| Engine::builder().registry(registry()).rules(format!("version: 1\nrules: [{rules}]")).load();
    let rules = load(
        "{name: a, watch: Cluster.cluster.x-k8s.io, when: older()},
         {name: b, watch: Cluster.cluster.x-k8s.io},
         {name: c, watch: Pod, map: [{union: [[{owner: {kind: Cluster.cluster.x-k8s.io}}, {where: newer()}]]}]}",
    );
    let plan = Plan::new(&rules.unwrap(), PlanOptions::default());
    let watches: BTreeMap<_, _> = plan
        .watches
        .iter()
        .map(|watch| (watch.kind.to_string(), watch.projection.stays_within(&["metadata"])))
        .collect();
    let expected = [
        ("Cluster.cluster.x-k8s.io", true),
        ("Cluster.v1beta1.cluster.x-k8s.io", false),
        ("Cluster.v1beta2.cluster.x-k8s.io", false),
        ("Pod", true),
    ];
    assert_eq!(watches, expected.map(|(kind, metadata_only)| (kind.to_owned(), metadata_only)).into());

    for (rule, message) in [
        ("watch: Cluster.v1beta2.cluster.x-k8s.io, when: older()", "here it would get"),
        ("watch: Cluster.cluster.x-k8s.io, when: older() || newer()", "take both"),
    ] {
        let error = load(&format!("{{name: r, {rule}}}")).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }

    // A test file can still hold an object of any version.
    let newer = "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: n, name: a}}";
    let report =
        run("watch: Cluster.cluster.x-k8s.io, when: older()", &format!("steps: [{{create: {newer}, expect: []}}]"));
    assert!(report.as_ref().unwrap_err().contains("written for cluster.x-k8s.io/v1beta1"), "{report:?}");
}

#[test]
fn bad_names_namespaces_and_missing_rules_are_errors() {
    let taken = registry().predicate("twice", kind::<Pod>(), |_| true).predicate("twice", kind::<Pod>(), |_| true);
    for (builder, message) in [
        (Engine::builder().registry(taken), "already a predicate named `twice`"),
        (Engine::builder().namespace("a/../b"), "not a valid namespace"),
        (Engine::builder().rules("version: 1").rules("version: 1\nrulez: []"), "<rules 2>:2:1"),
        (Engine::builder().rules_at("no/such.yaml"), "no/such.yaml"),
        (Engine::builder().pack("cappi"), "`cappi`"),
        (Engine::builder(), "there are no rules"),
    ] {
        let error = builder.load().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

fn request(kind: &str, name: &str) -> Request {
    Request::generic(&"r".into(), ObjectKey::new(&GroupKind::new("", kind), "n", name), "1".into())
}

fn waiting(stream: &mut BoxStream<'static, Request>) -> Vec<String> {
    std::iter::from_fn(|| stream.next().now_or_never()?).map(|request| request.target.name.to_string()).collect()
}

/// The inbox, its stream, and whether that starts with all the requests so far.
fn subscribe(dispatcher: &Dispatcher, kind: Option<GroupKind>) -> (Weak<Inbox>, BoxStream<'static, Request>, bool) {
    let inbox = Arc::new(Inbox::default());
    let interest = Interest { kinds: kind.into_iter().collect::<Vec<_>>(), rules: Vec::new() };
    let has_gaps = dispatcher.subscribe(&Subscription::new(interest, &inbox), Earlier::AsTheyWere);
    (Arc::downgrade(&inbox), inbox.into_stream(), !has_gaps)
}

#[test]
fn each_stream_merges_for_itself_and_a_late_one_gets_the_history_while_there_is_one() {
    let dispatcher = Dispatcher::default();
    let pods = Some(GroupKind::new("", "Pod"));
    dispatcher.set_backlog(Some(Backlog::new(BACKLOG_CAP)));
    let (_, mut quick, _) = subscribe(&dispatcher, pods.clone());
    let (_, mut slow, _) = subscribe(&dispatcher, None);
    for _ in 0..2 {
        dispatcher.dispatch(&[request("Pod", "a"), request("Secret", "s")]);
        assert_eq!(waiting(&mut quick), ["a"]);
    }
    assert_eq!(waiting(&mut slow), ["a", "s"]);
    let (_, mut late, is_complete) = subscribe(&dispatcher, pods.clone());
    assert_eq!((waiting(&mut late), is_complete), (vec!["a".to_owned()], true));

    dispatcher.dispatch(&(0..BACKLOG_CAP).map(|number| request("Pod", &number.to_string())).collect::<Vec<_>>());
    assert_eq!(waiting(&mut late).len(), BACKLOG_CAP);
    assert!(!subscribe(&dispatcher, pods).2);
}

#[test]
fn closing_ends_streams_after_what_they_hold_unless_they_own_the_source() {
    let dispatcher = Dispatcher::default();
    let source = Arc::new(());
    let (owners, mut owner, _) = subscribe(&dispatcher, None);
    owners.upgrade().unwrap().keep_alive(source.clone());
    let (others, mut other, _) = subscribe(&dispatcher, None);
    dispatcher.dispatch(&[request("Pod", "a")]);
    assert_eq!([owners, others].iter().filter(|inbox| inbox.upgrade().unwrap().close()).count(), 1);
    dispatcher.dispatch(&[request("Pod", "b")]);
    assert_eq!((waiting(&mut other), other.next().now_or_never()), (vec!["a".to_owned()], Some(None)));
    assert_eq!((waiting(&mut owner).len(), owner.next().now_or_never()), (2, None));
    assert_eq!(Arc::strong_count(&source), 2);
    drop(owner);
    assert_eq!(Arc::strong_count(&source), 1);
}

#[tokio::test]
async fn an_error_has_a_kind_and_a_source() {
    use std::error::Error;

    use crate::{Engine, ErrorKind};

    let refused = tower::service_fn(async |_| Err::<http::Response<kube::client::Body>, _>("connection refused"));
    let client = kube::Client::new(refused, "default");
    let connect = async |builder: crate::EngineBuilder| builder.connect(client.clone()).await.err().unwrap();

    assert_eq!(connect(Engine::builder().rules("version: 1\nrulez: []")).await.kind(), ErrorKind::Invalid);
    let missing = connect(Engine::builder().rules_at("no/such.rules.yaml")).await;
    assert!(missing.kind() == ErrorKind::Io && missing.source().is_some(), "{missing}");
    let unreachable = connect(Engine::builder().rules("{version: 1, rules: [{name: r, watch: Pod}]}")).await;
    assert_eq!(unreachable.kind(), ErrorKind::Unreachable);
    assert_eq!(unreachable.source().unwrap().to_string(), "connection refused");
}
