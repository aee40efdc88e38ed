//! Wherever the `cel` crate's evaluator gives a value, ours is the same.

use std::sync::Arc;

use super::{assert_none, compile, generate::Generator, seeds};
use crate::{expr::eval::Scope, model::change::Change, value::Value};

const OBJECTS_PER_EXPRESSION: u64 = 6;

fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Bool(value) => (*value).into(),
        Value::Int(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => cel::Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Map(map) => {
            let entries = map.entries().iter().map(|(key, value)| (key.to_string().into(), to_cel(value)));
            cel::Value::Map(cel::objects::Map { map: Arc::new(entries.collect()) })
        }
        Value::Absent | Value::Null | Value::Digest(_) | Value::Timestamp(_) | Value::Duration(_) => cel::Value::Null,
    }
}

/// Stricter than either `==`: an integer is no double. NaN is itself.
fn same(ours: &Value, theirs: &cel::Value) -> bool {
    match (ours, theirs) {
        (Value::Float(a), cel::Value::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
        (Value::Float(_), _) | (_, cel::Value::Float(_)) => false,
        (Value::List(a), cel::Value::List(b)) => a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| same(a, b)),
        (Value::Map(a), cel::Value::Map(b)) => {
            let agrees = |key: &str, a| b.map.get(&cel::objects::Key::from(key)).is_some_and(|b| same(a, b));
            a.entries().len() == b.map.len() && a.entries().iter().all(|(key, a)| agrees(key, a))
        }
        _ => to_cel(ours) == *theirs,
    }
}

#[test]
fn wherever_cel_gives_a_value_ours_is_the_same() {
    let mut env = cel::Env::stdlib();
    env.add_extension(cel::extensions::strings).unwrap();
    env.add_extension(cel::extensions::lists).unwrap();
    let env = Arc::new(env);
    let (seeds, mut compared, mut wrong) = (seeds(400), 0, Vec::new());
    let run = || {
        for seed in 0..seeds {
            let mut generator = Generator::new(seed, false);
            let sort = if seed % 2 == 0 { super::generate::Sort::Bool } else { generator.sort() };
            let text = generator.expression(sort, 3);
            let ours = match compile(&text) {
                Ok(ours) => ours,
                // We refuse a type that cannot fit when we load, where CEL may never come to evaluate it.
                Err(error) if error.message().starts_with("expected ") => continue,
                Err(error) => {
                    wrong.push(format!("seed {seed}: {error}"));
                    continue;
                }
            };
            let theirs = env.compile(&text).unwrap();
            for _ in 0..OBJECTS_PER_EXPRESSION {
                let [old, new] = [generator.object(), generator.object()].map(|json| Value::from(&json));
                let mut context = cel::Context::with_env(env.clone());
                context.add_variable_from_value("object", to_cel(&new));
                context.add_variable_from_value("oldObject", to_cel(&old));
                let Ok(wanted) = theirs.execute(&context) else { continue };
                let found = ours.evaluate(Scope::of(Change::Updated { old: &old, new: &new }));
                // The crate appends a map's keys to a list. CEL's definition has no such sum.
                if found.failure.as_ref().is_some_and(|failure| failure.cause == "`+` does not take a list and a map") {
                    continue;
                }
                compared += 1;
                if !found.result.as_ref().is_ok_and(|found| same(found, &wanted)) {
                    let found = found.result.map_err(|_| found.failure.map(|failure| failure.cause));
                    wrong.push(format!("seed {seed}: {text}  gives {found:?}, not {wanted:?}"));
                    break;
                }
            }
        }
    };
    // Its parser needs a large stack in a debug build.
    std::thread::scope(|scope| drop(std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, run)));
    assert_none(&wrong);
    let cases = seeds * OBJECTS_PER_EXPRESSION;
    println!("{seeds} expressions, {cases} cases, of which CEL gave a value in {compared}");
    assert!(compared * 5 >= cases * 2, "only {compared} of {cases} cases gave a value");
}
