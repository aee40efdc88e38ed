use std::sync::Arc;

use kube::runtime::reflector;

use super::*;
use crate::{Change, WakeStreamExt, became};

async fn seen(
    changes: &mut (impl Stream<Item = watcher::Result<Change<Arc<ConfigMap>>>> + Unpin),
) -> Vec<Change<String>> {
    let values = |change: Change<Arc<ConfigMap>>| change.map(|state| value(state).unwrap());
    within(1, changes).await.into_iter().map(|change| values(change.unwrap())).collect()
}

fn gap(last: Option<&str>, new: &str) -> Change<String> {
    Change::Gap { last: last.map(Into::into), new: new.into() }
}

fn namesake(path: &str, version: u32, value: &str) -> ConfigMap {
    let mut object = map(path, version, value);
    object.metadata.uid = Some("another".into());
    object
}

#[tokio::test(start_paused = true)]
async fn a_watch_gives_old_and_new() {
    let (script, events) = script();
    script.list([map("n/a", 1, "a1")]);
    script.apply(map("n/a", 2, "a2"));
    script.apply(map("m/a", 3, "b1"));
    script.send(Event::Delete(map("n/a", 4, "a3")));
    script.send(Event::Delete(namesake("m/a", 5, "c1")));
    assert_eq!(
        seen(&mut events.changes()).await,
        [
            gap(None, "a1"),
            Change::Updated { old: "a1".into(), new: "a2".into() },
            Change::Created("b1".into()),
            Change::Deleted("a3".into()),
            Change::Vanished("b1".into()),
            Change::Deleted("c1".into()),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_relist_tells_same_changed_new_replaced_and_gone_apart() {
    let (script, events) = script();
    let mut changes = events.changes();
    script.list(["same", "changed", "replaced", "gone"].map(|name| map(&format!("n/{name}"), 1, name)));
    assert_eq!(seen(&mut changes).await.len(), 4);

    // A list that breaks off counts for nothing.
    script.send(Event::Init);
    script.send(Event::InitApply(map("n/gone", 2, "halfway")));
    script.list([
        map("n/same", 1, "same"),
        map("n/changed", 3, "c2"),
        namesake("n/replaced", 4, "r2"),
        map("n/new", 5, "new"),
    ]);
    assert_eq!(
        seen(&mut changes).await,
        [
            gap(Some("changed"), "c2"),
            Change::Vanished("replaced".into()),
            gap(None, "r2"),
            gap(None, "new"),
            Change::Vanished("gone".into()),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn the_store_holds_each_change_before_it_is_given_and_shares_its_memory() {
    let (script, events) = script();
    let (store, writer) = reflector::store();
    let mut changes = events.changes_into(writer);
    script.list([map("n/a", 1, "1"), map("n/b", 1, "1")]);
    script.apply(map("n/a", 2, "2"));
    script.list([map("n/a", 3, "3"), map("n/c", 3, "3")]);
    script.send(Event::Delete(map("n/c", 4, "4")));
    drop(script);
    let mut count = 0;
    while let Some(change) = changes.next().await {
        let change = change.unwrap();
        let stored = store.get(&ObjectRef::from_obj(&**change.object()));
        match &change {
            Change::Deleted(_) | Change::Vanished(_) => assert_eq!(stored, None),
            _ => assert!(stored.is_some_and(|stored| Arc::ptr_eq(&stored, change.object())), "{change:?}"),
        }
        count += 1;
    }
    assert_eq!(count, 7);
}

#[tokio::test(start_paused = true)]
async fn when_passes_errors_doubts_and_whatever_vanished() {
    let (script, events) = script();
    let mut changes = events.changes().when(became(|map: &ConfigMap| value(map).unwrap() == "on"));
    script.list([map("n/a", 1, "on"), map("n/b", 1, "off")]);
    script.apply(map("n/a", 2, "on"));
    assert_eq!(seen(&mut changes).await, [gap(None, "on")]);
    script.fail();
    assert!(changes.next().await.unwrap().is_err());

    let (script, events) = super::script();
    script.list([map("n/a", 1, "last")]);
    script.list([]);
    let never = crate::holds(|_: &ConfigMap| false);
    assert_eq!(seen(&mut events.changes().when(never)).await, [Change::Vanished("last".into())]);
}

#[tokio::test(start_paused = true)]
async fn behind_a_selector_a_newcomer_has_an_unknown_past() {
    let (script, events) = script();
    script.apply(map("n/a", 1, "off"));
    let switched_off = crate::ceased(|map: &ConfigMap| value(map).unwrap() == "on");
    assert_eq!(seen(&mut events.changes().behind_selector().when(switched_off)).await, [gap(None, "off")]);
}

#[tokio::test(start_paused = true)]
async fn the_changes_of_several_watchers_can_be_merged() {
    let (one, first) = script();
    let (other, second) = script();
    let mut changes = futures::stream::select(first.changes(), second.changes());
    one.list([map("n/a", 1, "a")]);
    other.list([map("m/b", 1, "b")]);
    assert_eq!(seen(&mut changes).await, [gap(None, "a"), gap(None, "b")]);
    other.list([]);
    assert_eq!(seen(&mut changes).await, [Change::Vanished("b".into())]);
}

#[tokio::test(start_paused = true)]
async fn the_merged_events_of_several_watchers_lose_no_change() {
    let (script, events) = script();
    let mut changes = events.changes();
    let listed = |path, value| Event::InitApply(map(path, 1, value));
    let start = [Event::Init, listed("n/a", "a"), Event::Init, listed("m/b", "b"), Event::InitDone, listed("n/c", "c")];
    for event in start.into_iter().chain([Event::InitDone]) {
        script.send(event);
    }
    assert_eq!(seen(&mut changes).await, [gap(None, "b"), gap(None, "a"), gap(None, "c")]);

    // Whose relist this is cannot be told. All that it lacks is reported, and yet keeps its past.
    script.list([map("n/a", 1, "a")]);
    script.apply(map("m/b", 2, "b2"));
    let updated = Change::Updated { old: "b".into(), new: "b2".into() };
    assert_eq!(seen(&mut changes).await, [gap(Some("b"), "b"), gap(Some("c"), "c"), updated]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_event_before_the_merge_is_noticed_is_no_create() {
    let (script, events) = script();
    script.send(Event::Init);
    script.send(Event::InitApply(map("n/a", 1, "a1")));
    script.send(Event::InitApply(map("n/b", 1, "b")));
    script.list([]);
    script.apply(map("n/a", 2, "a2"));
    script.send(Event::Delete(map("n/b", 3, "b")));
    script.send(Event::InitDone);
    assert_eq!(seen(&mut events.changes()).await, [gap(None, "a2"), Change::Deleted("b".into())]);
}

#[tokio::test(start_paused = true)]
async fn what_a_merged_relist_lacks_passes_any_predicate_at_the_end_of_each_list() {
    let (script, events) = script();
    let mut changes = events.changes().when(crate::holds(|_: &ConfigMap| false));
    let [a, b] = [map("n/a", 1, "a"), map("m/b", 1, "b")].map(Event::InitApply);
    let start = [Event::Init, Event::Init, a.clone(), b, Event::InitDone, Event::InitDone];
    for event in start {
        script.send(event);
    }
    assert_eq!(seen(&mut changes).await, []);
    for event in [Event::Init, Event::Init, a, Event::InitDone] {
        script.send(event);
    }
    assert_eq!(seen(&mut changes).await, [gap(Some("b"), "b")]);
    // It may have been deleted only now.
    script.send(Event::InitDone);
    assert_eq!(seen(&mut changes).await, [gap(Some("b"), "b")]);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_whose_first_list_comes_late_makes_nothing_vanish() {
    let (script, events) = script();
    let mut changes = events.changes().filter(|change| std::future::ready(change.is_ok()));
    for event in [Event::Init, Event::Init] {
        script.send(event);
    }
    script.fail();
    for event in [Event::InitApply(map("n/a", 1, "a")), Event::InitDone] {
        script.send(event);
    }
    script.list([]);
    assert_eq!(seen(&mut changes).await, [gap(None, "a"), gap(Some("a"), "a")]);
}

#[tokio::test(start_paused = true)]
async fn a_late_list_of_another_namespace_makes_nothing_vanish_whatever_the_type_of_the_stream() {
    let (one, first) = script();
    let (other, second) = script();
    let mut changes = futures::stream::select(first, second).boxed().changes();
    one.list([map("n/a", 1, "a")]);
    assert_eq!(seen(&mut changes).await, [gap(None, "a")]);
    other.list([map("m/b", 1, "b")]);
    assert_eq!(seen(&mut changes).await, [gap(None, "b"), gap(Some("a"), "a")]);
}

#[tokio::test(start_paused = true)]
async fn what_a_list_that_no_error_led_to_lacks_keeps_its_past() {
    let (script, events) = script();
    let mut changes = events.changes().filter(|change| std::future::ready(change.is_ok()));
    script.list([map("n/a", 1, "a"), map("n/b", 1, "b")]);
    assert_eq!(seen(&mut changes).await.len(), 2);
    // These may be the first lists of two more watchers.
    script.list([]);
    script.list([]);
    assert_eq!(seen(&mut changes).await, [Change::Vanished("a".into()), Change::Vanished("b".into())]);
    script.apply(map("n/a", 2, "a2"));
    assert_eq!(seen(&mut changes).await, [Change::Updated { old: "a".into(), new: "a2".into() }]);
    // Only now is the other one deleted.
    script.fail();
    script.list([map("n/a", 2, "a2")]);
    assert_eq!(seen(&mut changes).await, [gap(Some("b"), "b")]);
}

#[tokio::test(start_paused = true)]
async fn one_watcher_that_looks_like_a_merge_still_reports_what_vanished() {
    let (script, events) = script();
    let mut changes = futures::stream::select_all([events]).changes().filter(|it| std::future::ready(it.is_ok()));
    script.send(Event::Init);
    script.list([map("n/a", 1, "a")]);
    script.fail();
    script.send(Event::Init);
    script.fail();
    script.list([]);
    assert_eq!(seen(&mut changes).await, [gap(None, "a"), Change::Vanished("a".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_controller_gets_the_objects_that_pass_and_still_exist_and_the_errors() {
    let (script, events) = script();
    let (store, writer) = reflector::store();
    let objects = events.changes_into(writer).when(crate::changed(value)).changed_objects();
    script.list([map("n/a", 1, "1"), map("n/b", 1, "1")]);
    script.apply(map("n/a", 2, "1"));
    script.apply(map("n/a", 3, "2"));
    script.send(Event::Delete(map("n/b", 4, "1")));
    script.fail();
    script.list([]);
    let mut objects = objects.map(|object| object.ok().and_then(|object| object.metadata.resource_version));
    assert_eq!(within(1, &mut objects).await, [Some("1"), Some("1"), Some("3"), None].map(|it| it.map(String::from)));
    assert!(store.is_empty());
}
