//! Keeping only what the rules read never changes a result, and a gap never hides one.

use serde_json::Value as Json;

use super::{
    assert_none, compile,
    generate::{Generator, Sort},
    seeds, shown,
};
use crate::{
    expr::{eval::Scope, node::Expr},
    model::change::{Change, Verdict},
    store::Store,
    value::{Value, decode::decode_json, projection::Projection},
};

/// The object as the engine gets it back from its store.
fn stored(json: &Json, projection: &Projection) -> Value {
    let mut store = Store::new(projection);
    let (slot, _) = store.put(&decode_json(json, projection));
    store.get(slot).body
}

fn expression(generator: &mut Generator, sort: Sort) -> Expr {
    let depth = generator.rng.u8(1..4);
    std::iter::repeat_with(|| compile(&generator.expression(sort, depth))).take(50).find_map(Result::ok).unwrap()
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

#[test]
fn projection_never_changes_a_result() {
    let (mut cases, mut with_a_value, mut with_digests, mut smaller, mut wrong) = (0, 0, 0, 0, Vec::new());
    for seed in 0..seeds(150) {
        let mut generator = Generator::new(seed, true);
        let sorts = [Sort::Bool, Sort::Bool, generator.sort()];
        let exprs = sorts.map(|sort| expression(&mut generator, sort));
        let own = exprs.each_ref().map(|expr| expr.reads().object);
        let mut merged = Projection::default();
        own.iter().for_each(|projection| merged.merge(projection));
        let mut for_people = merged.clone();
        for_people.without_digests();

        for round in 0..4 {
            let old = generator.object();
            let new = if round == 0 { generator.object() } else { generator.edited(&old) };
            let both = |keep: &dyn Fn(&Json) -> Value| changes(keep(&old), keep(&new));
            let whole = both(&|json| Value::from(json));
            let shared = both(&|json| stored(json, &merged));
            let readable = both(&|json| stored(json, &for_people));
            let kept = shared[0].object().to_json().to_string();
            with_digests += usize::from(kept.contains("<digest>"));
            smaller += usize::from(kept.len() * 2 < new.to_string().len());
            for (expr, own) in exprs.iter().zip(&own) {
                let alone = both(&|json| stored(json, own));
                let trimmed = shared.each_ref().map(|change| change.map(|body| own.trim(body)));
                for (at, whole) in whole.iter().enumerate() {
                    let wanted = result(expr, whole);
                    cases += 1;
                    with_a_value += usize::from(!["fails", "unknown", "absent"].contains(&wanted.0.as_str()));
                    let ways = [("alone", &alone), ("merged", &shared), ("trimmed", &trimmed), ("shown", &readable)];
                    for (way, changes) in ways {
                        let found = result(expr, &changes[at]);
                        if found != wanted {
                            wrong.push(format!(
                                "seed {seed}, {way}, change {at}: {expr}  gives {found:?}, not {wanted:?}"
                            ));
                        }
                    }
                }
            }
        }
    }
    wrong.dedup_by(|a, b| a.split(',').next() == b.split(',').next());
    assert_none(&wrong);
    let objects = cases / 12;
    println!("{cases} cases, {with_a_value} with a value; of {objects} objects {with_digests} held a digest");
    assert!(with_a_value * 2 > cases, "only {with_a_value} of {cases} cases gave a value");
    assert!(with_digests * 10 > objects, "only {with_digests} of {objects} objects held a digest");
    assert!(smaller * 3 > objects, "only {smaller} of {objects} objects shrank to half");
}

#[test]
fn what_a_gap_rules_out_is_false_for_a_create_and_for_any_old_object() {
    let (seeds, mut ruled_out, mut wrong) = (seeds(300), 0, Vec::new());
    for seed in 0..seeds {
        let mut generator = Generator::new(seed, true);
        let expr = expression(&mut generator, Sort::Bool);
        let json = generator.object();
        let new = Value::from(&json);
        if expr.decide(Scope::of(Change::Gap { last: None, new: &new })).result.passes() {
            continue;
        }
        ruled_out += 1;
        let olds = [generator.object(), generator.object(), generator.edited(&json)].map(|old| Value::from(&old));
        let mut histories = olds.iter().map(|old| Change::Updated { old, new: &new }).chain([Change::Created(&new)]);
        if histories.any(|change| expr.decide(Scope::of(change)).result.passes()) {
            wrong.push(format!("seed {seed}: {expr}"));
        }
    }
    assert_none(&wrong);
    assert!(ruled_out * 6 > seeds, "only {ruled_out} of {seeds} gaps ruled their predicate out");
}

#[test]
fn a_digest_does_not_stand_in_for_a_string_that_is_also_read() {
    let expr = compile("[changed(object.s), size(object.s)]").unwrap();
    let [old, new] = ["a", "abc"].map(|text| stored(&serde_json::json!({"s": text}), &expr.reads().object));
    assert_eq!(shown(&expr, &Change::Updated { old, new }), "[true,3]");
}
