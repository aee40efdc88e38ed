//! One suite for the typed API and the engine: the same events must give the same requests.
//!
//! ConfigMaps are watched, and lead to Services through the label `v`.

use std::collections::{BTreeMap, BTreeSet};

use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use proptest::{collection::vec, prelude::*, sample::select};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::*;
use crate::{
    BoxPredicate, Expression, Index, Predicate, WakeStreamExt, became, ceased, changed,
    engine::{offline::OfflineEngine, plan::PlanOptions},
    flipped, holds, kind,
    language::rules::load::load_text,
    model::{
        change::WatchEventType,
        group_kind::GroupKind,
        value::decode::{TypeMeta, decode_json},
    },
    not,
    tests::seeded::runner,
};

const SOURCE: &str = "ConfigMap";
const TARGET: &str = "Service";
const REF: &str = "ref: {kind: Service, from: label('v')}";
const LOOKUP: &str = "lookup: {kind: Service, labels: {v: label('v')}}";

fn label<K: ResourceExt>(object: &K) -> Option<String> {
    object.labels().get("v").cloned()
}

/// Each predicate in the rule language, and in Rust.
fn predicates() -> BTreeMap<&'static str, BoxPredicate<ConfigMap>> {
    let on = |map: &ConfigMap| label(map).unwrap() == "on";
    let relabelled = changed(label::<ConfigMap>);
    BTreeMap::from([
        ("true", holds(|_| true)),
        ("on()", holds(on)),
        ("became(on())", became(on)),
        ("ceased(on())", ceased(on)),
        ("flipped(on())", flipped(on)),
        ("changed(label('v'))", relabelled.clone()),
        ("changed(label('v')) && !became(on())", relabelled.and(not(became(on)))),
        ("ceased(on()) || on()", ceased(on).or(holds(on))),
        ("became(label('v') == 'x')", Expression::new("became(label('v') == 'x')").unwrap().boxed()),
    ])
}

enum Sent {
    Added(Json),
    Modified(Json),
    Deleted(Json),
    List(Vec<Json>),
}

trait Implementation {
    /// The names that are requested because of it.
    async fn take(&mut self, kind: &str, sent: &Sent) -> BTreeSet<String>;
}

struct Typed {
    sources: Script<ConfigMap>,
    targets: Script<Service>,
    requests: BoxStream<'static, ObjectRef<Service>>,
}

impl Typed {
    fn new(when: &str, step: &str) -> Self {
        let (sources, source_events) = script();
        let (targets, target_events) = script();
        let index = Index::spawn(target_events, label::<Service>);
        let by_label = index.lookup(label::<ConfigMap>).then(kind::<Service>().itself());
        let mapper = if step == REF { kind::<Service>().references(label::<ConfigMap>) } else { by_label };
        sources.list([]);
        targets.list([]);
        let requests = source_events.changes().when(predicates()[when].clone()).enqueue(mapper);
        Self { sources, targets, requests }
    }
}

impl Implementation for Typed {
    async fn take(&mut self, kind: &str, sent: &Sent) -> BTreeSet<String> {
        fn send<K: DeserializeOwned>(script: &Script<K>, sent: &Sent) {
            let typed = |json: &Json| K::deserialize(json).unwrap();
            match sent {
                Sent::Added(json) | Sent::Modified(json) => script.apply(typed(json)),
                Sent::Deleted(json) => script.send(Event::Delete(typed(json))),
                Sent::List(all) => {
                    script.fail();
                    script.list(all.iter().map(typed));
                }
            }
        }
        if kind == SOURCE {
            send(&self.sources, sent)
        } else {
            send(&self.targets, sent)
        }
        within(1, &mut self.requests).await.into_iter().map(|target| target.name).collect()
    }
}

struct Rules(OfflineEngine);

impl Rules {
    fn new(when: &str, step: &str) -> Self {
        let rule = format!("{{name: r, watch: ConfigMap, when: \"{when}\", map: [{{{step}}}]}}");
        let text = format!("version: 1\npredicates: {{'on': label('v') == 'on'}}\nrules: [{rule}]");
        let mut engine = OfflineEngine::new(&load_text("rules", &text).unwrap(), PlanOptions::default());
        // As the typed API must take it to be, since a watcher does not say when it has caught up.
        engine.set_lagging(&GroupKind::new("", TARGET), true);
        Self(engine)
    }
}

impl Implementation for Rules {
    async fn take(&mut self, kind: &str, sent: &Sent) -> BTreeSet<String> {
        let meta = TypeMeta { api_version: "v1".into(), kind: kind.into() };
        let routes = self.0.routes.clone();
        let route = routes.find(&meta).unwrap();
        let decoded = |json| decode_json(json, &route.projection);
        match sent {
            Sent::Added(json) => self.0.apply(route, &meta, WatchEventType::Added, &decoded(json)),
            Sent::Modified(json) => self.0.apply(route, &meta, WatchEventType::Modified, &decoded(json)),
            Sent::Deleted(json) => self.0.apply(route, &meta, WatchEventType::Deleted, &decoded(json)),
            Sent::List(all) => {
                self.0.relist(&route.kind, &all.iter().map(|json| (meta.clone(), decoded(json))).collect::<Vec<_>>())
            }
        }
        self.0.core.work(usize::MAX, &mut self.0.out);
        self.0.out.requests.drain(..).map(|request| request.target.name.to_string()).collect()
    }
}

/// Plays steps such as `a=on`, which writes `a`, and `a=`, which deletes it. A name in capitals is a Service's. After
/// `~` no watch shows the step, and `list` or `LIST` lists a kind again. Gives the names that each step requests.
async fn play(mut implementation: impl Implementation, steps: &[&str]) -> Vec<String> {
    let mut objects = BTreeMap::<&str, Json>::new();
    let mut woken = Vec::new();
    for (version, step) in steps.iter().enumerate() {
        let (name, value) = step.trim_start_matches('~').split_once('=').unwrap_or((step, ""));
        let kind = if name.starts_with(char::is_uppercase) { TARGET } else { SOURCE };
        let before = objects.remove(name);
        let sent = match (value, before) {
            _ if !step.contains('=') => {
                Some(Sent::List(objects.values().filter(|it| it["kind"] == kind).cloned().collect()))
            }
            ("", last) => last.map(Sent::Deleted),
            (_, before) => {
                let uid = before.as_ref().map_or(json!(format!("uid-{version}")), |it| it["metadata"]["uid"].clone());
                let version = (version + 1).to_string();
                let metadata = json!({"namespace": "n", "name": name, "uid": uid, "resourceVersion": version, "labels": {"v": value}});
                let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
                objects.insert(name, object.clone());
                Some(if before.is_some() { Sent::Modified(object) } else { Sent::Added(object) })
            }
        };
        woken.push(match sent.filter(|_| !step.starts_with('~')) {
            Some(sent) => implementation.take(kind, &sent).await.into_iter().collect::<Vec<_>>().join("+"),
            None => String::new(),
        });
    }
    woken
}

#[tokio::test(start_paused = true)]
async fn both_give_the_requests_that_are_promised() {
    // After `>` come the targets that the step must wake.
    for (when, step, story) in [
        ("became(on())", REF, "a=x a=on>on+x a=on a=x b=on>on b="),
        ("ceased(on())", REF, "a=on a=x>on+x a=on a=>on"),
        ("flipped(on())", REF, "a=x a=on>on+x a=y>on+y a=x a="),
        ("changed(label('v'))", REF, "a=x>x a=x a=y>x+y a=>y"),
        // A relist shows no history, so only the present state can rule a transition out.
        ("became(on())", REF, "a=on>on b=x list ~a=x ~a=on ~b=y list>on list"),
        ("ceased(on())", REF, "a=x ~a=on ~a=x ~b=on list>x"),
        ("changed(label('v'))", REF, "a=x>x ~a=y ~a=x list>x"),
        // What vanished, or has a new UID, passes whatever the predicate.
        ("on()", REF, "a=x b=y ~a= ~b= ~b=z list>x+y"),
        ("true", LOOKUP, "A=x B=y C=x a=x>A+C a=y>A+B+C a=>B"),
        // A target whose event runs behind is woken when it comes, and once.
        ("became(on())", LOOKUP, "a=on A=on>A A=on B=x B=on>B"),
        ("became(on())", LOOKUP, "~A=on a=on LIST>A"),
    ] {
        let (steps, wanted): (Vec<_>, Vec<_>) =
            story.split(' ').map(|step| step.split_once('>').unwrap_or((step, ""))).unzip();
        assert_eq!(play(Typed::new(when, step), &steps).await, wanted, "typed: {when}: {story}");
        assert_eq!(play(Rules::new(when, step), &steps).await, wanted, "engine: {when}: {story}");
    }
}

#[test]
fn both_give_the_same_requests_in_any_history() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let write = || {
        (select(&["a", "b"][..]), select(&["on", "x", "y", ""][..])).prop_map(|(name, value)| format!("{name}={value}"))
    };
    let gap = vec(write().prop_map(|write| format!("~{write}")), 0..4).prop_map(|unseen| unseen.join(" ") + " list");
    let history = vec(prop_oneof![3 => write(), 1 => gap], 1..10).prop_map(|steps| steps.join(" "));
    let cases = (select(predicates().into_keys().collect::<Vec<_>>()), select(&[REF, LOOKUP][..]), history);
    let compared = runner(150).run(&cases, |(when, step, history)| {
        let targets = if step == LOOKUP { "A=on B=x C=y D=on" } else { "" };
        let steps: Vec<_> = targets.split_whitespace().chain(history.split_whitespace()).collect();
        let typed = runtime.block_on(async { play(Typed::new(when, step), &steps).await });
        prop_assert_eq!(typed, runtime.block_on(play(Rules::new(when, step), &steps)));
        Ok(())
    });
    compared.unwrap();
}
