//! Each limit takes what is just within it and clearly refuses what is not, on the 2 MiB stack of a tokio worker.

use std::fmt::Write;

use serde_json::json;

use super::rule;
use crate::{
    diagnostic::error::Result,
    engine::{offline::OfflineEngine, output::RuleStats, plan::PlanOptions},
    input::files::MAX_FILE_BYTES,
    language::rules::load::load_text,
    model::{
        change::WatchEventType,
        id::RuleId,
        value::decode::{TypeMeta, decode_json},
    },
};

/// Loads the file, prints and plans its rules, and runs them on a Pod with this spec.
fn run(text: &str, spec: &serde_json::Value) -> Result<RuleStats> {
    let work = || {
        let rules = load_text("rules.yaml", text)?;
        assert!(!rules[0].condition().to_string().is_empty());
        let mut engine = OfflineEngine::new(&rules, PlanOptions::default());
        let routes = engine.routes.clone();
        let meta = TypeMeta { api_version: "v1".into(), kind: "Pod".into() };
        let route = routes.find(&meta).unwrap();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        engine.apply(route, &meta, WatchEventType::Added, &decode_json(&pod, &route.projection));
        Ok(engine.core.rule_stats(RuleId(0)))
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(2 << 20).spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}

#[track_caller]
fn assert_fires(text: &str) {
    let stats = run(text, &json!({})).unwrap();
    assert_eq!((stats.requests, stats.failures), (1, 0));
}

#[track_caller]
fn assert_refused(text: &str, message: &str) {
    let shown = run(text, &json!({})).unwrap_err().to_string();
    assert!(shown.lines().next().unwrap().contains(message) && shown.contains("rules.yaml"), "{shown:.600}");
    assert!(shown.len() < 2_000, "the refusal takes {} bytes", shown.len());
}

fn when(expression: &str) -> String {
    rule(&format!("when: >-\n  {expression}"))
}

fn nested(open: &str, inner: &str, close: &str, times: usize) -> String {
    format!("{}{inner}{}", open.repeat(times), close.repeat(times))
}

/// `p0` is `first`, each further one is `next` with the one before as `P`, and the rule calls the last.
fn predicates(first: &str, next: &str, count: usize) -> String {
    let mut text = when(&format!("p{count}(true)")) + &format!("predicates:\n  p0(x): {first}\n");
    for n in 1..=count {
        writeln!(text, "  p{n}(x): {}", next.replace('P', &format!("p{}", n - 1))).unwrap();
    }
    text
}

#[test]
fn a_file_may_have_4_mib() {
    let padded = |size: usize| rule("") + &"\n".repeat(size - rule("").len());
    assert_fires(&padded(MAX_FILE_BYTES));
    assert_refused(&padded((4 << 20) + 1), "larger than the limit of 4 MiB");
}

#[test]
fn an_expression_may_have_16_kib() {
    let of_size = |size: usize| when(&format!("'{}' != ''", "a".repeat(size - 8)));
    assert_fires(&of_size(16 << 10));
    assert_refused(&of_size((16 << 10) + 1), "longer than the limit of 16 KiB");
    assert_fires(&when(&["object.a == 0"; 300].join(" && ")));
}

#[test]
fn an_expression_may_have_64_levels() {
    let shapes = [
        ("(", "true", ")"),
        ("[", "1", "]"),
        ("{'a':", "1", "}"),
        ("size([", "1", "])"),
        ("", "object", ".a"),
        ("", "object", "[0]"),
        ("", "''", ".trim()"),
        ("", "1", "+1"),
        ("true?1:", "1", ""),
        ("[1].all(x,", "true", ")"),
    ];
    for (open, inner, close) in shapes {
        let repeated = |times| when(&format!("({}) != 'other' || true", nested(open, inner, close, times)));
        assert_fires(&repeated(if open == "size([" { 30 } else { 60 }));
        assert_refused(&repeated(65), "limit of 64 levels");
        assert_refused(&repeated(16_000 / (open.len() + close.len())), "limit of 64 levels");
    }
    assert_refused(&when(&"(".repeat(16_000)), "limit of 64 levels");
}

#[test]
fn named_predicates_unfold_only_so_far() {
    assert_fires(&predicates("x", "P(x)", 120));
    assert_fires(&predicates("x", "object.a.all(y, P(x))", 60));
    assert_fires(&predicates("x", "P(x) == true", 60));
    assert_refused(&predicates("x", "P(x)", 2_000), "limit of 128 levels");
    assert_refused(&predicates("x", "P(x) && P(x)", 60), "limit of 20000 parts");
    assert_refused(&predicates("x", "P(x && x)", 60), "limit of 20000 parts");
    assert_refused(&predicates("true", "P(P(x))", 60), "limit of");
}

#[test]
fn mappers_unfold_only_so_far() {
    let mappers = |next: &str, count: usize| {
        let mut text = rule(&format!("map: [{{use: m{count}}}]")) + "mappers:\n  m0: [{where: 'true'}]\n";
        for n in 1..=count {
            writeln!(text, "  m{n}: {}", next.replace('M', &format!("m{}", n - 1))).unwrap();
        }
        text
    };
    assert_fires(&mappers("[{use: M}]", 30));
    assert_refused(&mappers("[{use: M}]", 500), "32 levels");
    assert_refused(&mappers("[{use: M}, {use: M}]", 30), "1000 steps");

    let unions = |times, inner: &str| rule(&format!("map: {}", nested("[{union: [", inner, "]}]", times)));
    let deepest = predicates("x", "P(x)", 120);
    let deepest = deepest.split_at(deepest.find("predicates:").unwrap()).1;
    assert_fires(&(unions(30, "[{where: p120(true)}]") + deepest));
    assert_refused(&unions(40, "[]"), "32 levels");
    assert_refused(&unions(5_000, "[]"), "limit");
}

#[test]
fn yaml_may_nest_and_alias_only_so_far() {
    let with = |value: &str| rule(&format!("map:\n  - use: m\n    with:\n      x: {value}")) + "mappers: {m(x): []}\n";
    assert_fires(&with(&nested("[", "1", "]", 100)));
    assert_fires(&with(&nested("{a: ", "1", "}", 100)));
    assert_refused(&with(&nested("[", "1", "]", 200)), "limit of 128 levels");
    assert_refused(&with(&nested("[", "1", "]", 100_000)), "limit of 128 levels");

    let doubled = |first: &str, times: usize| {
        let levels = (1..=times).map(|n| format!(", &a{n} [*a{0}, *a{0}]", n - 1));
        with(&format!("[&a0 {first}{}]", levels.collect::<String>()))
    };
    assert_fires(&doubled("x", 8));
    assert_refused(&doubled("x", 60), "aliases");
    assert_refused(&doubled(&"x".repeat(1 << 20), 12), "aliases");
    let document = |n: usize| doubled("x", 13).replace("name: r", &format!("name: r{n}")) + "---\n";
    assert_refused(&(0..2_000).map(document).collect::<String>(), "aliases");
}

#[test]
fn an_evaluation_past_its_budget_passes_and_is_counted() {
    let spec = json!({"list": (0..200).collect::<Vec<_>>(), "text": "a".repeat(100_000)});
    let grown = |step: &str, times| format!("size([object.spec]{}) < 0", format!(".map(x, {step})").repeat(times));
    for costly in [
        "object.spec.list.exists(a, object.spec.list.exists(b, object.spec.list.exists(c, a < 0)))",
        "object.spec.text.replace('a', object.spec.text) == ''",
        "regex.replace(object.spec.text, 'a', object.spec.text) == ''",
        "object.spec.list.exists(a, 'b'.matches(object.metadata.name))",
        &grown("[x, x]", 50),
        &grown("{'text': x.text + x.text}", 50),
    ] {
        let stats = run(&when(costly), &spec).unwrap();
        assert_eq!((stats.requests, stats.failures), (1, 1), "{costly}");
    }
    let within = run(&when("object.spec.list.exists(a, object.spec.list.exists(b, a < 0))"), &spec).unwrap();
    assert_eq!((within.requests, within.failures), (0, 0));
}

#[test]
fn a_value_computed_as_deep_as_the_budget_allows_overflows_no_stack() {
    let steps = format!(".map(x, {})", nested("[", "x", "]", 28)).repeat(23);
    let wrap = format!("predicates:\n  wrap(list): list{steps}\n");
    assert_fires(&(when("size(added(wrap(wrap([object.spec])))) > 0") + &wrap));
}
