//! What each step promises, shown through the engine, so that plan, projection and indexes take part.

use serde_json::{Value as Json, json};

use crate::{
    engine::{offline::OfflineEngine, plan::PlanOptions},
    language::rules::load::load_text,
    model::{
        change::WatchEventType,
        id::{RuleId, WatchId},
        value::decode::{TypeMeta, decode_json},
    },
};

/// An object of the group `x.io`, from `Kind/namespace/name` or `Kind/name` and a merge patch.
fn object(key: &str, patch: Json) -> Json {
    let parts: Vec<_> = key.split('/').collect();
    let api_version = if parts[0] == "Secret" { "v1" } else { "x.io/v1" };
    let metadata = json!({"name": parts.last(), "namespace": parts.get(2).map(|_| parts[1])});
    let mut object = json!({"apiVersion": api_version, "kind": parts[0], "metadata": metadata});
    json_patch::merge(&mut object, &patch);
    object
}

fn labelled(key: &str, labels: Json) -> Json {
    object(key, json!({"metadata": {"labels": labels}}))
}

struct Bench(OfflineEngine);

impl Bench {
    /// One rule that watches `A` with this `map`.
    fn new(map: &str, given: &[Json]) -> Self {
        Self::of_rules(&format!("[{{name: r, watch: A.x.io, map: {map}}}]"), given)
    }

    fn of_rules(rules: &str, given: &[Json]) -> Self {
        let rules = load_text("rules.yaml", &format!("version: 1\nrules: {rules}")).unwrap();
        let mut bench = Self(OfflineEngine::new(&rules, PlanOptions::default()));
        for json in given.iter() {
            bench.tell(WatchEventType::Added, json);
        }
        bench
    }

    /// The targets, in order and with any repeats.
    fn tell(&mut self, seen: WatchEventType, json: &Json) -> String {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| json[key].as_str().unwrap().into());
        let meta = TypeMeta { api_version, kind };
        let routes = self.0.routes.clone();
        let route = routes.find(&meta).unwrap();
        self.0.apply(route, &meta, seen, &decode_json(json, &route.projection));
        self.0.out.requests.drain(..).map(|request| request.target.to_string()).collect::<Vec<_>>().join(" ")
    }

    fn create(&mut self, patch: Json) -> String {
        self.tell(WatchEventType::Deleted, &object("A/n/a", json!({})));
        self.tell(WatchEventType::Added, &object("A/n/a", patch))
    }

    fn update(&mut self, patch: Json) -> String {
        self.tell(WatchEventType::Modified, &object("A/n/a", patch))
    }

    fn watched(&self) -> Vec<&str> {
        self.0.core.plan().watches.iter().map(|watch| watch.kind.kind.kind()).collect()
    }

    fn failures(&self) -> u64 {
        self.0.core.rule_stats(RuleId(0)).failures
    }
}

#[test]
fn ref_takes_names_and_references_and_skips_other_kinds() {
    let mut bench = Bench::new("[{ref: {kind: B.x.io, from: object.to}}]", &[]);
    for (to, wanted) in [
        (json!("b"), "B/n/b"),
        (json!("m/b"), "B/m/b"),
        (json!({"name": "b"}), "B/n/b"),
        (json!({"name": "b", "namespace": "m", "kind": "B", "apiVersion": "x.io/v9"}), "B/m/b"),
        (json!({"name": "b", "kind": "B", "apiGroup": "x.io"}), "B/n/b"),
        (json!({"name": "b", "kind": "C"}), ""),
        (json!({"name": "b", "kind": "B", "apiGroup": "y.io"}), ""),
        (json!({"name": "b", "kind": "B", "apiVersion": "y.io/v1"}), ""),
        (json!({"name": "b", "kind": "B", "apiVersion": "v1"}), ""),
        (json!(["c", {"name": "b"}, "n/b", null, "", {}]), "B/n/b B/n/c"),
        (json!(null), ""),
    ] {
        assert_eq!(bench.create(json!({"to": to})), wanted, "{to}");
    }
    assert_eq!((bench.failures(), bench.watched()), (0, vec!["A"]));
    assert_eq!((bench.create(json!({"to": [7, "b"]})).as_str(), bench.failures()), ("B/n/b", 1));
}

#[test]
fn a_refs_namespace_is_the_steps_then_the_references_then_the_objects() {
    let mut bench = Bench::new("[{ref: {kind: B.x.io, from: object.to, namespace: object.ns}}]", &[]);
    assert_eq!(bench.create(json!({"to": "m/b", "ns": "o"})), "B/o/b");
    assert_eq!(bench.create(json!({"to": "m/b"})), "B/m/b");
    assert_eq!(bench.create(json!({"to": "b"})), "B/n/b");
    assert_eq!(Bench::new("[{ref: {kind: Node, from: object.to}}]", &[]).create(json!({"to": "b"})), "Node/b");
}

#[test]
fn an_update_maps_from_both_states_and_gives_each_target_once() {
    let mut bench = Bench::new("[{ref: {kind: B.x.io, from: object.to}}]", &[]);
    bench.create(json!({"to": ["lost", "kept"]}));
    assert_eq!(bench.update(json!({"to": ["kept", "new"]})), "B/n/kept B/n/lost B/n/new");
    assert_eq!(bench.tell(WatchEventType::Listed, &object("A/n/a", json!({"to": ["z"]}))), "B/n/kept B/n/new B/n/z");
}

#[test]
fn a_ref_that_reads_the_change_is_evaluated_on_the_change() {
    let mut bench = Bench::new("[{ref: {kind: B.x.io, from: removed(object.to)}}]", &[]);
    assert_eq!(bench.create(json!({"to": ["b", "c", "d"]})), "");
    assert_eq!(bench.update(json!({"to": ["d", "c", "e"]})), "B/n/b");
    assert_eq!(bench.tell(WatchEventType::Listed, &object("A/n/a", json!({"to": ["c", "e"]}))), "B/n/d");
    assert_eq!(bench.tell(WatchEventType::Deleted, &object("A/n/a", json!({"to": ["c", "e"]}))), "B/n/c B/n/e");
}

#[test]
fn referenced_by_is_the_inverse_of_ref() {
    let given = [
        object("B/n/name", json!({"to": "a"})),
        object("B/n/list", json!({"to": [{"name": "z"}, {"name": "a", "kind": "A"}]})),
        object("B/n/other-kind", json!({"to": {"name": "a", "kind": "C"}})),
        object("B/n/other-name", json!({"to": "z"})),
        object("B/n/points-away", json!({"to": "m/a"})),
        object("B/m/own-namespace", json!({"to": "a"})),
        object("B/m/points-here", json!({"to": "n/a"})),
        object("B/m/told-to", json!({"to": "a", "ns": "n"})),
    ];
    let step = |more| format!("[{{referencedBy: {{kind: B.x.io, from: object.to, namespace: object.ns{more}}}}}]");
    let mut everywhere = Bench::new(&step(", allNamespaces: true"), &given);
    assert_eq!(everywhere.create(json!({})), "B/m/points-here B/m/told-to B/n/list B/n/name");
    let mut bench = Bench::new(&step(""), &given);
    assert_eq!(bench.create(json!({})), "B/n/list B/n/name");
    bench.tell(WatchEventType::Modified, &object("B/n/name", json!({"to": "z"})));
    bench.tell(WatchEventType::Modified, &object("B/n/other-name", json!({"to": "a"})));
    bench.tell(WatchEventType::Deleted, &given[1]);
    assert_eq!(bench.create(json!({})), "B/n/other-name");
}

#[test]
fn owner_goes_by_group_kind_and_name() {
    let owners = json!({"metadata": {"ownerReferences": [
        {"apiVersion": "x.io/v2", "kind": "B", "name": "boss", "controller": true, "uid": "any"},
        {"apiVersion": "x.io/v1", "kind": "B", "name": "plain"},
        {"apiVersion": "y.io/v1", "kind": "B", "name": "other-group"},
        {"apiVersion": "x.io/v1", "kind": "C", "name": "other-kind"},
    ]}});
    let mut bench = Bench::new("[{owner: {kind: B.x.io}}]", &[]);
    assert_eq!((bench.create(owners.clone()).as_str(), bench.watched()), ("B/n/boss B/n/plain", vec!["A"]));
    assert_eq!(Bench::new("[{owner: {kind: B.x.io, controller: true}}]", &[]).create(owners), "B/n/boss");
}

#[test]
fn lookup_matches_every_term_within_the_namespace() {
    let given = [
        object("B/n/both", json!({"metadata": {"labels": {"of": "a"}}, "list": [{"n": 1}, {"n": 2}]})),
        labelled("B/n/label", json!({"of": "a"})),
        labelled("B/n/blank", json!({"of": ""})),
        object("B/n/field", json!({"list": [{"n": 2}]})),
        labelled("B/m/away", json!({"of": "a"})),
    ];
    let find =
        |terms: &str| Bench::new(&format!("[{{lookup: {{kind: B.x.io, {terms}}}}}]"), &given).create(json!({"n": 2}));
    assert_eq!(find("labels: {of: object.metadata.name}"), "B/n/both B/n/label");
    assert_eq!(find("labels: {of: object.metadata.name}, allNamespaces: true"), "B/m/away B/n/both B/n/label");
    assert_eq!(find("fields: {'list[*].n': object.n}"), "B/n/both B/n/field");
    assert_eq!(find("labels: {of: object.metadata.name}, fields: {'list[*].n': object.n}"), "B/n/both");
    assert_eq!(find("labels: {of: object.missing}"), "");
    assert_eq!(find(""), "B/n/blank B/n/both B/n/field B/n/label");
}

#[test]
fn lookup_leaves_the_namespace_if_either_kind_has_none() {
    let all = "[{lookup: {kind: B.x.io}}]";
    assert_eq!(Bench::new(all, &[object("B/b", json!({}))]).create(json!({})), "B/b");
    let mut bench = Bench::new(all, &[object("B/m/b", json!({})), object("B/n/b", json!({}))]);
    assert_eq!(bench.tell(WatchEventType::Added, &object("A/a", json!({}))), "B/m/b B/n/b");
}

#[test]
fn selected_by_reads_label_selectors() {
    let selecting = |key, selector: Json| object(key, json!({"selector": selector}));
    let given = [
        selecting("B/n/absent", json!(null)),
        selecting("B/n/empty", json!({})),
        selecting("B/n/labels", json!({"matchLabels": {"env": "prod"}})),
        selecting("B/n/not", json!({"matchExpressions": [{"key": "env", "operator": "NotIn", "values": ["prod"]}]})),
        selecting("B/n/plain", json!({"env": "prod"})),
        selecting("B/m/away", json!({})),
    ];
    let mut bench = Bench::new("[{selectedBy: {kind: B.x.io, selector: selector}}]", &given);
    assert_eq!(bench.create(json!({})), "B/n/empty B/n/not");
    assert_eq!(bench.create(json!({"metadata": {"labels": {"env": "prod"}}})), "B/n/empty B/n/labels B/n/plain");
    assert_eq!(bench.update(json!({})), "B/n/empty B/n/labels B/n/not B/n/plain");
}

#[test]
fn where_keeps_what_holds_what_fails_and_a_bare_identity_that_fits() {
    let given = [("B/n/low", json!(1)), ("B/n/high", json!(9)), ("B/n/odd", json!("text"))];
    let given = given.map(|(key, n)| object(key, json!({"n": n})));
    let mut bench = Bench::new("[{ref: {kind: B.x.io, from: object.to}}, {where: object.n < source.n}]", &given);
    assert_eq!(bench.create(json!({"to": ["low", "high", "odd", "gone"], "n": 5})), "B/n/gone B/n/low B/n/odd");
    assert_eq!((bench.failures(), bench.watched()), (1, vec!["A", "B"]));

    let mut by_name = Bench::new("[{ref: {kind: B.x.io, from: object.to}}, {where: object.metadata.name != 'b'}]", &[]);
    assert_eq!((by_name.create(json!({"to": ["b", "c"]})).as_str(), by_name.watched()), ("B/n/c", vec!["A"]));
}

#[test]
fn where_keeps_its_object_when_the_history_is_unknown() {
    let mut bench = Bench::new("[{ref: {kind: B.x.io, from: \"'b'\"}}, {where: changed(source.n)}]", &[]);
    bench.create(json!({"n": 1}));
    assert_eq!(bench.update(json!({"n": 1, "other": 1})), "");
    assert_eq!(bench.update(json!({"n": 2})), "B/n/b");
    assert_eq!(bench.tell(WatchEventType::Listed, &object("A/n/a", json!({"n": 2}))), "B/n/b");
}

#[test]
fn union_and_use_compose_chains() {
    let rules = "[{name: r, watch: A.x.io, map: [{union: [[], [{use: via, with: {kind: B.x.io, key: to}}], []]}]}]
mappers:
  via(kind, key): [{ref: {kind: $kind, from: 'object[key]'}}, {ref: {kind: C.x.io, from: 'object[key]'}}]";
    let mut bench = Bench::of_rules(rules, &[object("B/n/b", json!({"to": "c"}))]);
    assert_eq!(bench.create(json!({"to": ["b", "gone"]})), "A/n/a C/n/c");
}

#[test]
fn a_secrets_values_that_are_only_compared_are_held_as_digests() {
    let applied = "kubectl.kubernetes.io/last-applied-configuration";
    let secret = |value: &str| {
        let metadata = json!({"annotations": {applied: value}});
        object("Secret/n/s", json!({"metadata": metadata, "data": {"key": value, "other": "hunter0"}}))
    };
    for when in [
        "changed(object.data)",
        "changed(object.data['key'])",
        "changed(object)",
        "changedExcept(object.metadata.labels)",
        "oldObject.data != object.data",
        "old(object.data.key) != object.data.key",
        "has(object.data.key) && changed(object.data)",
        "'key' in object.data && changed(object.data)",
        "size(object.data) > 0 && changed(object.data)",
        "object.data.exists(k, k == 'key') && changed(object.data, object.metadata.annotations)",
    ] {
        let mut bench =
            Bench::of_rules(&format!("[{{name: r, watch: Secret, when: \"{when}\"}}]"), &[secret("hunter1")]);
        assert_eq!(bench.tell(WatchEventType::Modified, &secret("hunter1")), "", "{when}");
        assert_eq!(bench.tell(WatchEventType::Modified, &secret("hunter2")), "Secret/n/s", "{when}");
        let store = &bench.0.core.watches[WatchId(0)].store;
        let held = format!("{:?}", store.get(store.find("n", "s").unwrap()));
        assert!(held.contains("Digest") && !held.contains("hunter"), "{when} holds {held}");
    }
}

#[test]
fn a_ref_is_followed_from_both_states_unless_it_compares_them_itself() {
    for (from, wanted) in [
        ("event == 'update' ? object.to : null", "B/n/new B/n/old"),
        ("changed(object.to) ? object.to : null", "B/n/new"),
    ] {
        let mut bench = Bench::new(&format!(r#"[{{ref: {{kind: B.x.io, from: "{from}"}}}}]"#), &[]);
        bench.create(json!({"to": "old"}));
        assert_eq!(bench.update(json!({"to": "new"})), wanted, "{from}");
    }
}
