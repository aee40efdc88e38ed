//! What waits load as, and the mistakes in them.

use std::time::Duration;

use super::{mistakes::check, rule};
use crate::{
    language::{
        expr::node::Uses,
        rules::{Quantifier, load::load_text},
    },
    model::group_kind::GroupKind,
};

const FULL: &str = r#"
version: 1
params: {patience: 10m}
clusters:
  workload: {of: Cluster.a.io, while: object.status.up, kubeconfig: {secret: object.metadata.name, key: config}}
mappers:
  cluster: [{ref: {kind: Cluster.a.io, from: waiter.spec.cluster}}]
needs:
  unpaused: {of: [{use: cluster}], any: "!object.spec.paused", says: object.status.paused, hint: unpause it, grace: 1m}
  gone(kind): {name: parts-gone, of: [{children: {kind: $kind, controller: true}}], none: true, via: [w]}
waits:
  - name: w
    waiter: {kind: "*Machine.a.io", namespace: fleet}
    while: passed(timestamp(object.metadata.creationTimestamp) + duration(params.patience))
    report: false
    needs:
      - {use: unpaused, hint: ask the admin, via: []}
      - {use: gone, with: {kind: Part.a.io}}
      - {use: gone, with: {kind: Disk.a.io}, name: disks-gone}
      - name: node
        of: [{use: cluster}, {enter: workload}, {lookup: {kind: Node, labels: {id: "[waiter.spec.id]"}}}]
        all: object.spec.id == waiter.spec.other
      - {name: pods, of: [{selects: {kind: Pod, selector: spec.selector}}], reads: object.status}
"#;

#[test]
fn a_wait_loads_with_its_needs_unfolded_and_its_steps_numbered() {
    let loaded = load_text("rules.yaml", FULL).unwrap().remove(0);
    let wait = loaded.as_wait().unwrap();
    assert!(!wait.report && wait.catch_up);
    assert!(wait.r#while.uses.any_of(Uses::CLOCK) && wait.filter.namespace.is_some());
    assert!(wait.wakes(&GroupKind::new("a.io", "BigMachine")) && !wait.wakes(&GroupKind::new("a.io", "Cluster")));
    let needs: Vec<_> = wait.needs.iter().map(|need| (need.name.as_str(), need.test.quantifier)).collect();
    use Quantifier::{All, Any, None, Reads};
    assert_eq!(needs, [("unpaused", Any), ("parts-gone", None), ("disks-gone", None), ("node", All), ("pods", Reads)]);

    let first = &wait.needs[0];
    assert_eq!((first.hint.as_deref(), first.grace), (Some("ask the admin"), Some(Duration::from_secs(60))));
    assert_eq!((first.via.as_deref(), first.place.line()), (Some(&[][..]), 17));
    assert_eq!(first.says.as_ref().unwrap().to_string(), "object.status.paused");

    let steps: Vec<_> = loaded.steps().iter().map(|step| format!("{} {}", step.id.index(), step.action)).collect();
    let wanted = [
        "0 use cluster",
        "1 ref Cluster.a.io from waiter.spec.cluster",
        "2 controlled children Part.a.io",
        "3 controlled children Disk.a.io",
        "4 use cluster",
        "5 ref Cluster.a.io from waiter.spec.cluster",
        "6 enter workload",
        r#"7 lookup Node with metadata.labels.id == [waiter.spec.id]"#,
        "8 selects Pod by spec.selector",
    ];
    assert_eq!(steps, wanted);
    assert_eq!(loaded.written_kinds().count(), 8);

    let test = &wait.needs[3].test.expr;
    let reads = test.reads();
    assert!(test.uses.any_of(Uses::SOURCE) && reads.source.child("spec").has_named("other"));
    assert!(!reads.object.child("spec").has_named("other"));
}

#[test]
fn every_part_of_a_wait_that_bears_on_requests_is_a_change() {
    let is_same = |from: &str, to: &str| {
        assert!(FULL.contains(from), "{from}");
        let [old, new] = [FULL, &FULL.replace(from, to)].map(|text| load_text("rules", text).unwrap());
        old[0].does_the_same_as(&new[0])
    };
    assert!(is_same("ask the admin", "ask anyone"));
    for (from, to) in [
        ("10m", "11m"),
        ("status.up", "status.down"),
        ("key: config", "key: value"),
        ("secret: object.metadata.name", "secret: object.metadata.uid"),
        ("all: object", "any: object"),
        ("spec.other", "spec.another"),
        ("status.paused", "status.halted"),
        ("grace: 1m", "grace: 2m"),
        ("controller: true", "controller: false"),
        ("spec.selector", "spec.selector, allNamespaces: true"),
        ("disks-gone", "no-disks"),
        ("version: 1", "version: 1\nannotation: a.io/wake"),
    ] {
        assert!(!is_same(from, to), "{from} to {to}");
    }
}

/// A file whose one wait, of Pods, has these further lines.
fn wait(lines: &str) -> String {
    let clusters = "clusters: {far: {of: Node, kubeconfig: {secret: object.metadata.name}}}";
    format!("version: 1\n{clusters}\nwaits:\n  - name: w\n    waiter: Pod\n    {}\n", lines.replace('\n', "\n    "))
}

fn need(keys: &str) -> String {
    wait(&format!("needs:\n  - {}", keys.replace('\n', "\n    ")))
}

fn of(steps: &str) -> String {
    need(&format!("name: n\nany: true\nof: [{steps}]"))
}

#[test]
fn a_malformed_wait_gets_the_likely_fix() {
    let named = "needs: {ready: {any: true}}";
    check(&[
        (need("name: n\nany: true\nnone: «false"), "has `any` and `none`", "a need for each"),
        (need("«name: n"), "has no test", "`any: true`"),
        (need("«any: true"), "has no `name`", "`use`"),
        (need("name: n\n«map: []"), "unknown key `map`", "a need has `of`"),
        (need("name: n\n«when: true"), "unknown key `when`", "one test"),
        (need("name: n\nany: true\nof: «{owner: {kind: Node}}"), "expected a list", "list of steps"),
        (need("name: n\nany: «condition('Ready')"), "expected a boolean", ".status =="),
        (need("name: n\nany: true\nvia: [«ww]"), "no wait named `ww`", "`w`"),
        (need("name: n\nany: true\nvia: [«r]") + "rules: [{name: r, watch: Pod}]", "no wait named `r`", ""),
        (need("name: n\nany: true\ngrace: «5"), "expected a length of time", ""),
        (need("use: «raedy") + named, "unknown need", "`ready`"),
        (need("use: «capi.clusterToObjects"), "unknown need", "that is a mapper"),
        (need("use: «ready\nany: false") + named, "its own test", "`says`"),
        (need("use: ready") + "needs: {ready: {use: «other}}", "cannot `use` another", ""),
        (of("") + "needs: {«unused: {of: []}}", "has no test", ""),
        (of("") + "needs:\n  «- name: n", "expected a mapping", "gives needs their names"),
        (wait("needs: [{name: ready, any: true}, {use: «ready}]") + named, "already a need named `ready`", ":6:20"),
        (wait("needs: []").replace("name: w", "name: «w"), "has no needs", "under `needs`"),
        (wait("«when: true"), "unknown key `when`", "a wait has `while`"),
        (wait("«map: []"), "unknown key `map`", "the `of` of a need"),
        (wait("").replace("waiter", "«watch"), "unknown key `watch`", "a wait has `waiter`"),
        (wait("").replace("Pod", "«[Pod, default]"), "this is a list", "namespace: default"),
        (
            of("").replace("waiter: Pod", "waiter: Pod\n    waive: [{code: never-met, reason: «' '}]"),
            "needs a reason",
            "",
        ),
        (rule("«needs: []"), "unknown key `needs`", "goes under `waits`"),
        (of("").replace("name: w", "name: «w") + "rules: [{name: w, watch: Pod}]", "already a rule named `w`", ""),
    ]);
}

#[test]
fn rules_and_waits_refuse_each_others_words() {
    let named = "predicates: {mine: 'has(waiter.a)', moved: 'became(object.a)'}\n";
    check(&[
        (rule("when: «waiter.a"), "only in a wait", "`object`"),
        (rule("map: [{where: «waiter.a}]"), "only in a wait", "`source`"),
        (rule("when: «mine()") + named, "only in a wait", "`mine()` comes down to `waiter`"),
        (rule("map: [{use: m}]") + "mappers: {m: [{where: «waiter.a}]}", "only in a wait", "used at rules.yaml:5"),
        (of("{where: «source.a}"), "only in a rule", "`waiter`"),
        (of("{use: m}") + "mappers: {m: [{where: «source.a}]}", "only in a rule", "`m` is used at"),
        (need("name: n\nany: «oldObject.a"), "describes a state", ""),
        (need("name: n\nany: «moved()") + named, "describes a state", "comes down to `became(object.a)`"),
        (need("name: n\nany: true\nsays: «event == 'create'"), "describes a state", ""),
        (wait("while: capi.«clusterUnpaused()\nneeds: []"), "describes a state", "`became(x)`"),
        (of("{owner: {kind: Node}}, {where: «changed(object.a)}"), "describes a state", ""),
        (of("{referencedBy: {kind: Node, from: «waiter.a}}"), "is indexed", "`where`"),
    ]);
}

#[test]
fn the_clock_is_read_only_where_a_timer_looks_again() {
    let late = "passed(timestamp(object.at))";
    load_text("rules.yaml", &of(&format!("{{where: {late}}}"))).unwrap();
    check(&[
        (rule(&format!("when: «{late}")), "only in a wait", "write a wait"),
        (rule(&format!("waitsFor: «{late}")), "only in a wait", ""),
        (rule(&format!("map: [{{where: «{late}}}]")), "only in a wait", ""),
        (need(&format!("name: n\nany: true\nsays: «{late}")), "cannot be used in `says`", "`while`"),
        (of(&format!("{{ref: {{kind: Node, from: '«{late} ? object.a : object.b'}}}}")), "what a step asks", "`where`"),
        (of(&format!("{{referencedBy: {{kind: Node, from: 'string(«{late})'}}}}")), "what a step asks", ""),
        (of(&format!("{{lookup: {{kind: Node, fields: {{a: «{late}}}}}}}")), "what a step asks", ""),
        (of("").replace("of: Node", &format!("of: Node, while: «{late}")), "a cluster's definition", ""),
        (of("{lookup: {kind: Node, fields: {a: «timestamp(object.at)}}}"), "expected a string", "`string(timestamp"),
        (need("name: n\nany: timestamp(object.at) < «now()"), "unknown function `now`", "`passed(t)`"),
        (need("name: n\nany: passed(object.«at)"), "takes a timestamp", "`timestamp(object.at)`"),
        (need("name: n\nany: passed(«duration('1s'))"), "takes a timestamp", "add it to a time"),
        (need("name: n\nany: passed(timestamp(object.at) + «'5m')"), "this is no time", "`duration(...)`"),
        (need("name: n\nany: timestamp(object.a) == object.«b"), "this is no time", "`timestamp(...)`"),
        (need("name: n\nany: «timestamp(object.at)"), "expected a boolean", "`passed("),
    ]);
    let predicates = "predicates: {'before(t, d)': passed(t - d)}";
    load_text("rules.yaml", &(need("name: n\nany: before(timestamp(object.a), duration('1s'))") + predicates)).unwrap();
}

#[test]
fn a_cluster_is_entered_once_from_its_own_kind_and_then_searched() {
    let node = "{owner: {kind: Node}}";
    let pods = "{lookup: {kind: Pod}}";
    load_text("rules.yaml", &of(&format!("{node}, {{union: [[{{enter: far}}, {pods}], [{pods}]]}}"))).unwrap();
    check(&[
        (of("«{enter: far}"), "entered from a Node, and here the chain is at a Pod", "`ref`"),
        (of("{enter: «fra}"), "unknown cluster", "`far`"),
        (of(&format!("{node}, «{{enter: far}}")), "must be followed", "`lookup"),
        (of(&format!("{node}, «{{enter: far}}, {{where: true}}, {pods}")), "must be followed", "before `enter`"),
        (of(&format!("{node}, «{{enter: far}}, {{union: [[{pods}], []]}}")), "must be followed", ""),
        (of(&format!("{node}, {{enter: far}}, {node}, «{{enter: far}}, {pods}")), "already in `far`", ""),
        (of(&format!("{node}, {{union: [[{{enter: far}}, {pods}], []]}}, «{pods}")), "different clusters", "move"),
        (rule("map: [«{enter: far}]"), "always in the home cluster", "write a wait"),
        (of("").replace("of: Node", "of: «'*.a.io'"), "must be one kind", ""),
        (of("").replace("secret: object", "secret: «waiter"), "only `object`", "the Node"),
        (of("").replace("metadata.name}", "metadata.name, key: «a/b}"), "not a valid key", ""),
    ]);
}

#[test]
fn a_pattern_takes_no_version() {
    check(&[
        (of("{owner: {kind: «'*Machine.v1.a.io'}}"), "takes no version", "`*Machine.a.io`"),
        (of("{owner: {kind: «'Machine.v1beta1.*'}}"), "takes no version", "`Machine.*`"),
        (of("{owner: {kind: «'*Machine'}}"), "the core API group has no kind", "add its group"),
    ]);
}
