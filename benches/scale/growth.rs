//! Work that is easily made quadratic. It fails if ten times the size costs more than fifteen times as much.

use kubewake::bench::Rig;
use serde_json::{Value, json};

use super::{compare, seconds};

pub const MOST: f64 = 15.0;

/// What it is, its smaller size, and how to do it at a size.
type Case = (&'static str, usize, fn(usize) -> f64);

const CASES: [Case; 5] = [
    ("one write to each of N targets of an open firing", 400, writes_to_targets),
    ("N late matches of a kind that a union reads twice", 500, late_matches),
    ("references to one name in N namespaces", 500, one_name_everywhere),
    ("one object with N references", 1000, many_references),
    ("N Pods and N/10 selectors in one namespace", 1000, selectors),
];

pub fn all() {
    let ratios = CASES.map(|(what, size, work)| {
        let [small, large, ratio] = compare(|| work(size), || work(10 * size));
        println!(
            "{what}: {:.1} ms at {size}, {:.1} ms at ten times that; {ratio:.1} times as much",
            small * 1e3,
            large * 1e3
        );
        ratio
    });
    assert!(ratios.iter().all(|ratio| *ratio <= MOST), "something grows faster than {MOST} times");
}

fn object(namespace: &str, name: &str, mut fields: Value) -> String {
    json_patch::merge(&mut fields, &json!({"metadata": {"namespace": namespace, "name": name}}));
    fields.to_string()
}

fn numbered(count: usize, make: impl Fn(&str) -> String) -> Vec<String> {
    (0..count).map(|number| make(&number.to_string())).collect()
}

/// A rule on `A.x.io` with this mapper, and the first list of each kind.
fn start(map: &str, lists: &[(&str, &[String])]) -> Rig {
    let mut rig = Rig::new(&format!("{{version: 1, rules: [{{name: r, watch: A.x.io, map: {map}}}]}}"));
    for (kind, items) in lists {
        rig.list(rig.watch(kind), items.iter().cloned());
    }
    rig.drain();
    rig
}

/// Times the events, which must give this many requests.
fn timed(mut rig: Rig, kind: &str, events: &[String], requests: usize) -> f64 {
    let watch = rig.watch(kind);
    seconds(|| {
        for event in events {
            rig.modified(watch, &rig.decode(watch, event));
        }
        assert_eq!(rig.drain(), requests);
    })
}

fn writes_to_targets(size: usize) -> f64 {
    let map = "[{lookup: {kind: B.x.io}}, {ref: {kind: C.x.io, from: object.metadata.name}}, {where: object.ready}]";
    let all = |ready| numbered(size, |name| object("n", name, json!({"ready": ready})));
    let rig = start(map, &[("B", &all(false)), ("C", &all(false)), ("A", &[object("n", "a", json!({}))])]);
    timed(rig, "C", &all(true), size)
}

fn late_matches(size: usize) -> f64 {
    let by = |field| format!("[{{lookup: {{kind: B.x.io, fields: {{{field}: object.metadata.name}}}}}}]");
    let rig = start(
        &format!("[{{union: [{}, {}]}}]", by("left"), by("right")),
        &[("B", &[]), ("A", &[object("n", "a", json!({}))])],
    );
    timed(rig, "B", &numbered(size, |name| object("n", name, json!({"left": "a", "right": "a"}))), size)
}

const REFERRERS: &str = "[{referencedBy: {kind: B.x.io, from: object.to, allNamespaces: true}}]";

fn one_name_everywhere(size: usize) -> f64 {
    let rig =
        start(REFERRERS, &[("A", &[]), ("B", &numbered(size, |namespace| object(namespace, "b", json!({"to": "a"}))))]);
    timed(rig, "A", &numbered(size, |namespace| object(namespace, "a", json!({}))), size)
}

fn many_references(size: usize) -> f64 {
    let rig = start(REFERRERS, &[("A", &[]), ("B", &[object("n", "b", json!({"to": numbered(size, str::to_owned)}))])]);
    timed(rig, "A", &numbered(size, |name| object("n", name, json!({}))), size)
}

fn selectors(size: usize) -> f64 {
    let labels = |number: usize| json!({"app": "shared", "instance": number.to_string()});
    let budget = |number: usize| object("n", &number.to_string(), json!({"selector": {"matchLabels": labels(number)}}));
    let pod = |number: usize| object("n", &number.to_string(), json!({"metadata": {"labels": labels(number / 10)}}));
    let budgets = (0..size / 10).map(budget).collect::<Vec<_>>();
    let rig = start("[{selectedBy: {kind: B.x.io, selector: selector}}]", &[("A", &[]), ("B", &budgets)]);
    timed(rig, "A", &(0..size).map(pod).collect::<Vec<_>>(), size)
}
