use std::any::type_name;

use futures::stream::BoxStream;
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Node, Secret},
};

use super::*;
use crate::{
    Index, Lookups, Mapper, WakeStreamExt,
    embed::typed::{enqueue::Enqueue, pending::WINDOW},
    kind,
};

const NONE: [&str; 0] = [];

/// Sources lead to the members that have their value.
struct Rig {
    sources: Script<ConfigMap>,
    members: Script<ConfigMap>,
    requests: BoxStream<'static, ObjectRef<ConfigMap>>,
}

impl Rig {
    fn new() -> Self {
        Self::capped(100)
    }

    fn capped(cap: usize) -> Self {
        let (sources, source_events) = script();
        let (members, member_events) = script();
        let mapper = Index::spawn(member_events, value).lookup(value).then(kind::<ConfigMap>().itself());
        Self { sources, members, requests: Enqueue::new(source_events.changes(), mapper, cap).into_stream() }
    }

    async fn after(&mut self, seconds: u64) -> Vec<String> {
        paths(within(seconds, &mut self.requests).await)
    }
}

#[test]
fn owners_and_references_mind_group_kind_and_scope_but_not_version() {
    let owner = |version: &str, kind: &str, name: &str, controller: bool| json!({"apiVersion": version, "kind": kind, "name": name, "uid": "u", "controller": controller});
    let owners = [
        owner("apps/v1beta2", "ReplicaSet", "old", false),
        owner("apps/v1", "ReplicaSet", "boss", true),
        owner("other.io/v1", "ReplicaSet", "stranger", false),
        owner("v1", "Node", "node", false),
    ];
    let object: ConfigMap =
        serde_json::from_value(json!({"metadata": {"namespace": "n", "name": "a", "ownerReferences": owners}}))
            .unwrap();
    let lookups = &mut Lookups::default();
    assert_eq!(paths(kind::<ReplicaSet>().owners().map(&object, lookups)), ["n/boss", "n/old"]);
    assert_eq!(paths(kind::<ReplicaSet>().controller().map(&object, lookups)), ["n/boss"]);
    assert_eq!(paths(kind::<Node>().owners().map(&object, lookups)), ["/node"]);
    let from = |_: &ConfigMap| json!(["a", "m/b", {"name": "c", "namespace": "o"}, {"kind": "Pod", "name": "d"}, null]);
    let both = kind::<Secret>().references(from).union(kind::<Secret>().references(|_| "e"));
    assert_eq!(paths(both.filter(|secret| secret.name != "a").map(&object, lookups)), ["m/b", "n/e", "o/c"]);
}

#[tokio::test(start_paused = true)]
async fn an_update_wakes_the_old_target_and_the_new_once_each() {
    let (script, events) = script();
    let mut requests =
        events.changes().enqueue(kind::<Secret>().references(|map: &ConfigMap| [value(map), Some("both".into())]));
    script.apply(map("n/a", 1, "old"));
    assert_eq!(paths(within(1, &mut requests).await), ["n/both", "n/old"]);
    script.fail();
    script.apply(map("n/a", 2, "new"));
    assert_eq!(paths(within(1, &mut requests).await), ["n/both", "n/new", "n/old"]);
}

#[tokio::test(start_paused = true)]
async fn a_lookup_follows_its_index_and_keeps_to_the_namespace() {
    let (members, events) = script();
    let index = Index::spawn(events, |map: &ConfigMap| Some(value(map).filter(|value| value != "bad").unwrap()));
    let found = async |everywhere: bool| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let source = map("n/s", 1, "x");
        let lookups = &mut Lookups::default();
        let found = if everywhere {
            index.lookup_everywhere(value).map(&source, lookups)
        } else {
            index.lookup(value).map(&source, lookups)
        };
        paths(found.iter().map(|map| ObjectRef::from_obj(&**map)).collect())
    };
    members.list(["n/left", "n/deleted", "n/gone", "n/stays", "m/far", "/global"].map(|path| map(path, 1, "x")));
    assert_eq!(found(false).await, ["/global", "n/deleted", "n/gone", "n/left", "n/stays"]);
    members.apply(map("n/left", 2, "y"));
    members.send(Event::Delete(map("n/deleted", 3, "y")));
    members.apply(map("n/deleted", 4, "z"));
    assert_eq!(found(true).await, ["/global", "m/far", "n/gone", "n/stays"]);
    // Whatever makes the closure panic may have any key.
    members.fail();
    members.list([map("n/stays", 1, "x"), map("n/panics", 5, "bad")]);
    members.apply(map("n/gone", 6, "z"));
    assert_eq!(found(false).await, ["n/panics", "n/stays"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_the_first_list_however_long_and_keeps_its_old_states() {
    let mut rig = Rig::new();
    for (version, value) in [(1, "x"), (2, "y"), (3, "z")] {
        rig.sources.apply(map("n/s", version, value));
    }
    assert_eq!(rig.after(3 * WINDOW.as_secs()).await, NONE);
    rig.members.list([map("n/a", 1, "x"), map("n/b", 1, "z"), map("n/c", 1, "other")]);
    assert_eq!(rig.after(1).await, ["n/a", "n/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_joiner_is_woken_once_until_the_window_closes() {
    let mut rig = Rig::new();
    rig.members.list([map("n/a", 1, "x")]);
    rig.sources.apply(map("n/s", 1, "x"));
    assert_eq!(rig.after(WINDOW.as_secs() - 30).await, ["n/a"]);
    rig.members.apply(map("n/late", 2, "x"));
    rig.members.apply(map("m/elsewhere", 3, "x"));
    assert_eq!(rig.after(1).await, ["n/late"]);
    rig.members.apply(map("n/late", 4, "x"));
    assert_eq!(rig.after(60).await, NONE);
    rig.members.apply(map("n/unrelated", 5, "x"));
    assert_eq!(rig.after(1).await, NONE);
}

#[tokio::test(start_paused = true)]
async fn the_window_stays_open_while_the_index_fails_or_relists() {
    let mut rig = Rig::new();
    rig.members.list([]);
    rig.sources.apply(map("n/s", 1, "x"));
    for _ in 0..4 {
        assert_eq!(rig.after(WINDOW.as_secs() / 2).await, NONE);
        rig.members.fail();
    }
    rig.members.apply(map("n/a", 2, "x"));
    rig.members.send(Event::Init);
    assert_eq!(rig.after(2 * WINDOW.as_secs()).await, ["n/a"]);
    rig.members.list([map("n/b", 3, "x")]);
    assert_eq!(rig.after(1).await, ["n/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_stalls_past_the_window_and_the_news_misses_nothing() {
    let mut rig = Rig::new();
    rig.members.list([]);
    rig.sources.apply(map("n/s", 1, "x"));
    assert_eq!(rig.after(1).await, NONE);
    rig.members.apply(map("n/late", 2, "x"));
    for version in 3..3000 {
        rig.members.apply(map("n/noisy", version, "y"));
    }
    tokio::time::sleep(2 * WINDOW).await;
    assert_eq!(rig.after(1).await, ["n/late"]);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_is_resolved_late_goes_on_down_the_chain() {
    let (sources, source_events) = script();
    let (middles, middle_events) = script();
    let middle = kind::<ConfigMap>().references(value).resolve(Index::spawn(middle_events, |_| None));
    let mut requests = source_events.changes().enqueue(middle.then(kind::<Secret>().references(value)));
    middles.list([]);
    sources.apply(map("n/s", 1, "middle"));
    assert_eq!(paths(within(1, &mut requests).await), NONE);
    middles.apply(map("n/middle", 2, "secret"));
    assert_eq!(paths(within(1, &mut requests).await), ["n/secret"]);
}

#[tokio::test(start_paused = true)]
async fn alike_changes_merge_and_those_past_the_cap_become_a_sweep() {
    let mut rig = Rig::capped(2);
    rig.members.list([map("n/bystander", 1, "other")]);
    for version in 1..50 {
        rig.sources.apply(map("n/busy", version, "x"));
    }
    rig.sources.apply(map("n/second", 50, "y"));
    // Not on a tick: a resync that runs in the middle of the burst is rightly repeated after it.
    assert_eq!(rig.after(35).await, NONE);
    for number in 0..50 {
        rig.sources.apply(map(&format!("n/s{number}"), 51, &number.to_string()));
    }
    assert_eq!(rig.after(30).await, ["n/bystander"]);
    rig.members.apply(map("n/late", 2, "7"));
    assert_eq!(rig.after(2 * WINDOW.as_secs()).await, ["n/late"]);
    rig.members.apply(map("n/unrelated", 3, "7"));
    assert_eq!(rig.after(30).await, NONE);
}

#[tokio::test(start_paused = true)]
async fn the_stream_ends_with_its_source_once_the_index_is_listed_and_then_lets_the_index_go() {
    let Rig { sources, members, mut requests } = Rig::new();
    sources.apply(map("n/s", 1, "x"));
    drop(sources);
    assert_eq!(paths(within(1, &mut requests).await), NONE);
    members.list([map("n/a", 1, "x")]);
    let started = tokio::time::Instant::now();
    assert_eq!(paths(requests.collect().await), ["n/a"]);
    assert_eq!(started.elapsed(), Duration::ZERO);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(members.0.is_closed());
}

#[tokio::test(start_paused = true)]
async fn an_index_over_a_store_shares_its_objects_and_wakes_late_matches() {
    let (sources, source_events) = script();
    let (members, member_events) = script();
    let (store, writer) = kube::runtime::reflector::store();
    let mut member_events = Box::pin(kube::runtime::reflector(writer, member_events));
    members.list([map("n/early", 1, "x")]);
    within(1, &mut member_events).await;

    let (index, handler) = Index::over(&store, value);
    tokio::spawn(member_events.inspect(handler).count());
    let lookup = index.lookup(value);
    let mut requests = source_events.changes().enqueue(lookup.clone().then(kind::<ConfigMap>().itself()));
    sources.apply(map("n/source", 1, "x"));
    assert_eq!(paths(within(1, &mut requests).await), ["n/early"]);
    members.apply(map("n/late", 2, "x"));
    assert_eq!(paths(within(1, &mut requests).await), ["n/late"]);
    members.list([map("n/late", 2, "x"), map("n/relisted", 3, "x")]);
    assert_eq!(paths(within(1, &mut requests).await), ["n/relisted"]);

    let found = lookup.map(&map("n/source", 1, "x"), &mut Lookups::default());
    let is_shared = |object| store.state().iter().any(|stored| std::sync::Arc::ptr_eq(stored, object));
    assert!(found.len() == 2 && found.iter().all(is_shared));
}

#[tokio::test(start_paused = true)]
async fn a_clone_in_two_places_is_two_steps_of_a_resync() {
    let (sources, source_events) = script();
    let (members, member_events) = script();
    let lookup = Index::spawn(member_events, value).lookup(value);
    let branch = |name: &'static str| {
        let only =
            move |source: &ConfigMap| (source.metadata.name.as_deref() == Some(name)).then(|| source.clone().into());
        only.then(lookup.clone()).then(kind::<Secret>().references(move |_: &ConfigMap| name))
    };
    let mut requests = Enqueue::new(source_events.changes(), branch("a").union(branch("b")), 0).into_stream();
    sources.list([map("n/a", 1, "x"), map("n/b", 1, "x")]);
    assert_eq!(paths(within(1, &mut requests).await), NONE);
    members.list([map("n/member", 2, "x")]);
    assert_eq!(paths(within(30, &mut requests).await), ["n/a", "n/b"]);
}

#[test]
fn a_mapper_prints_as_it_was_written() {
    let mapper = kind::<Secret>().references(value).union(kind::<Secret>().owners());
    let printed = format!("{:?}", mapper.clone()).replace("kubewake::embed::typed::tests::", "");
    assert_eq!(printed, "Kind(Secret.v1).references(value).union(Kind(Secret.v1).owners())");
}

#[tokio::test(start_paused = true)]
async fn a_chain_can_be_cloned_printed_and_kept_in_a_list() {
    let (middles, events) = script();
    let middle = kind::<ConfigMap>().references(value).resolve(Index::spawn(events, |_| None));
    let chains =
        [middle.clone().then(kind::<Secret>().references(value)), middle.then::<ConfigMap, _>(kind().owners())];
    let printed = format!("{:?}", chains[0]).replace("kubewake::embed::typed::tests::", "");
    let resolved = format!("Kind(ConfigMap.v1).references(value).resolve(Index<{}>)", type_name::<ConfigMap>());
    assert_eq!(printed, format!("{resolved}.then(Kind(Secret.v1).references(value))"));
    middles.list([map("n/middle", 1, "secret")]);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(paths(chains[0].clone().map(&map("n/s", 1, "middle"), &mut Lookups::default())), ["n/secret"]);
}

#[tokio::test(start_paused = true)]
async fn an_index_of_merged_watchers_keeps_the_objects_of_each() {
    let (one, first) = script();
    let (other, second) = script();
    let lookup = Index::spawn(futures::stream::select(first, second).boxed(), value).lookup_everywhere(value);
    let found = async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let found = lookup.map(&map("n/s", 1, "x"), &mut Lookups::default());
        paths(found.iter().map(|map| ObjectRef::from_obj(&**map)).collect())
    };
    one.list([map("n/a", 1, "x")]);
    assert_eq!(found().await, ["n/a"]);
    other.list([]);
    other.apply(map("m/b", 1, "x"));
    assert_eq!(found().await, ["m/b", "n/a"]);
    one.send(Event::Delete(map("n/a", 2, "x")));
    assert_eq!(found().await, ["m/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_store_its_indexes_and_its_changes_share_each_object_and_wake_late_matches() {
    let (sources, source_events) = script();
    let (members, member_events) = script();
    let (store, writer) = kube::runtime::reflector::store();
    let mut indexer = crate::Indexer::new(writer);
    let by_value = indexer.index(value).lookup(value);
    let _by_name = indexer.index(|map: &ConfigMap| map.metadata.name.clone());
    let mut changes = member_events.changes_into(indexer);
    let mut requests = source_events.changes().enqueue(by_value.then(kind::<ConfigMap>().itself()));
    sources.apply(map("n/source", 1, "x"));
    assert!(within(1, &mut requests).await.is_empty());

    members.list([map("n/gone", 1, "x"), map("n/same", 1, "x")]);
    members.apply(map("n/watched", 2, "x"));
    assert_eq!(within(1, &mut changes).await.len(), 3);
    assert_eq!(paths(within(1, &mut requests).await), ["n/gone", "n/same", "n/watched"]);
    // The store, the two indexes, the stream and this copy.
    let owners = || store.state().iter().map(std::sync::Arc::strong_count).collect::<Vec<_>>();
    assert_eq!(owners(), [5, 5, 5]);

    members.list([map("n/same", 1, "x"), map("n/watched", 3, "y")]);
    assert_eq!(within(1, &mut changes).await.len(), 2);
    assert_eq!(owners(), [5, 5]);
    sources.apply(map("n/source", 2, "x"));
    assert_eq!(paths(within(1, &mut requests).await), ["n/same"]);
}
