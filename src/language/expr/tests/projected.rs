//! Keeping only what the rules read never changes a result, and a gap never hides one.

use proptest::{collection::vec, prelude::*, test_runner::TestCaseResult};
use serde_json::Value as Json;

use super::{
    Share, compile, for_all,
    generate::{Source, expression, expression_from, extended_templates},
    objects::{Edit, SORTS, Sort, edit, object},
    shown,
};
use crate::{
    engine::store::Store,
    language::expr::{
        eval::Scope,
        functions::{FUNCTIONS, Spelling},
        node::{Expr, LoopKind, RegexFunction},
    },
    model::{
        change::{Change, Verdict},
        value::{Value, decode::decode_json, projection::Projection},
    },
};

/// The object as the engine gets it back from its store.
fn stored(json: &Json, projection: &Projection) -> Value {
    let mut store = Store::new(projection);
    let (slot, _) = store.put(&decode_json(json, projection));
    store.get(slot).body
}

fn changes(old: Value, new: Value) -> [Change<Value>; 4] {
    let gap = Change::Gap { last: Some(old.clone()), new: new.clone() };
    [Change::Created(new.clone()), Change::Deleted(old.clone()), gap, Change::Updated { old, new }]
}

/// The value and the verdict. A failure's text may name a digest in place of a type, so only its fact counts.
fn result(expr: &Expr, change: &Change<Value>) -> (String, Verdict) {
    let value = shown(expr, change);
    let value = if value.starts_with("fails") { "fails".to_owned() } else { value };
    (value, expr.decide(Scope::of(change.as_ref())).result)
}

#[derive(Default)]
struct Coverage {
    with_a_value: Share,
    with_digests: Share,
    smaller: Share,
}

/// Evaluates `sources` on whole objects, and on what is kept for each alone, for all together, and for people.
fn compare(sources: &[Source], (old, other, edits): History, coverage: &Coverage) -> TestCaseResult {
    let exprs: Vec<_> = sources.iter().filter_map(|source| compile(&source.0).ok()).collect();
    let own: Vec<_> = exprs.iter().map(|expr| expr.reads().object).collect();
    let mut merged = Projection::default();
    for projection in own.iter() {
        merged.merge(projection);
    }
    let mut for_people = merged.clone();
    for_people.without_digests();

    for new in edits.iter().map(|edit| edit.applied_to(&old)).chain(other) {
        let both = |keep: &dyn Fn(&Json) -> Value| changes(keep(&old), keep(&new));
        let whole = both(&|json| Value::from(json));
        let shared = both(&|json| stored(json, &merged));
        let readable = both(&|json| stored(json, &for_people));
        let kept = shared[0].object().to_json().to_string();
        coverage.with_digests.count(kept.contains("<digest>"));
        coverage.smaller.count(kept.len() * 2 < new.to_string().len());
        for (expr, own) in exprs.iter().zip(&own) {
            let alone = both(&|json| stored(json, own));
            let trimmed = shared.each_ref().map(|change| change.map(|body| own.trim(body)));
            for (at, whole) in whole.iter().enumerate() {
                let wanted = result(expr, whole);
                coverage.with_a_value.count(!["fails", "unknown", "absent"].contains(&wanted.0.as_str()));
                for (way, changes) in
                    [("alone", &alone), ("merged", &shared), ("trimmed", &trimmed), ("shown", &readable)]
                {
                    prop_assert_eq!(&result(expr, &changes[at]), &wanted, "{}, {}, change {}", expr, way, at);
                }
            }
        }
    }
    Ok(())
}

/// An object, and what it may become: another one, or itself with an edit.
type History = (Json, Option<Json>, Vec<Edit>);

fn history() -> impl Strategy<Value = History> {
    (object(true), prop::option::weighted(0.7, object(true)), vec(edit(), 1..5))
}

#[test]
fn projection_never_changes_a_result() {
    let coverage = Coverage::default();
    let sources = vec(prop_oneof![expression(&[Sort::Bool], true), expression(SORTS, true)], 1..6);
    for_all(150, &(sources, history()), |(sources, history)| compare(&sources, history, &coverage));
    coverage.with_a_value.assert_at_least(50, "cases gave a value");
    coverage.with_digests.assert_at_least(10, "objects held a digest");
    coverage.smaller.assert_at_least(33, "objects shrank to half");
}

/// Random expressions seldom reach any one function, so each gets its turn, beside a rule that wants only digests.
#[test]
fn projection_never_changes_the_result_of_any_one_function() {
    let history = history();
    for (template, sort) in extended_templates() {
        let coverage = Coverage::default();
        let has_a_value = Share::default();
        for_all(6, &(expression_from(template, sort), &history), |(source, history)| {
            let expr = compile(&source.0).map_err(|error| TestCaseError::reject(error.to_string()))?;
            let object = Value::from(&history.0);
            has_a_value.count(expr.evaluate(Scope::of(Change::Updated { old: &object, new: &object })).result.is_ok());
            compare(&[source, Source("changedExcept()".to_owned())], history, &coverage)
        });
        has_a_value.assert_at_least(0, &format!("cases of {template} gave a value"));
    }
}

#[test]
fn the_generator_knows_every_function() {
    let functions = FUNCTIONS.iter().filter(|row| !matches!(row.spelling, Spelling::Operator(_))).map(|row| row.name);
    let names = functions.chain(LoopKind::ALL.map(|row| row.0)).chain(RegexFunction::ALL.map(|row| row.0));
    let is_missing = |name: &&str| !include_str!("generate.rs").contains(&format!("{name}("));
    // `passed` needs a clock.
    assert_eq!(names.filter(is_missing).collect::<Vec<_>>(), ["passed"]);
}

#[test]
fn what_a_gap_rules_out_is_false_for_a_create_and_for_any_old_object() {
    let ruled_out = Share::default();
    for_all(300, &(expression(&[Sort::Bool], true), history()), |(source, (json, other, edits))| {
        let expr = compile(&source.0).map_err(|_| TestCaseError::reject("its types do not fit"))?;
        let new = Value::from(&json);
        let passes = |change| expr.decide(Scope::of(change)).result.passes();
        let olds = edits
            .iter()
            .map(|edit| edit.applied_to(&json))
            .chain(other)
            .map(|old| Value::from(&old))
            .collect::<Vec<_>>();
        let mut histories = olds.iter().map(|old| Change::Updated { old, new: &new }).chain([Change::Created(&new)]);
        let gap_passes = passes(Change::Gap { last: None, new: &new });
        ruled_out.count(!gap_passes);
        prop_assert!(gap_passes || !histories.any(passes));
        Ok(())
    });
    ruled_out.assert_at_least(16, "gaps ruled their predicate out");
}

#[test]
fn what_is_ignored_in_a_list_is_not_kept() {
    let expr = compile("changedExcept(object.a.map(c, c.time))").unwrap();
    let kept = |is: u8, time: u8| stored(&serde_json::json!({"a": [{"is": is, "time": time}]}), &expr.reads().object);
    assert_eq!(kept(1, 1), kept(1, 2));
    assert_ne!(kept(1, 1), kept(2, 1));
}

#[test]
fn a_digest_does_not_stand_in_for_a_string_that_is_also_read() {
    let expr = compile("[changed(object.s), size(object.s)]").unwrap();
    let [old, new] = ["a", "abc"].map(|text| stored(&serde_json::json!({"s": text}), &expr.reads().object));
    assert_eq!(shown(&expr, &Change::Updated { old, new }), "[true,3]");
}
