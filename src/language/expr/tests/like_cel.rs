//! Wherever the `cel` crate's evaluator gives a value, ours is the same.

use std::sync::Arc;

use proptest::{collection::vec, prelude::*};

use super::{
    Share, compile, for_all,
    generate::{Source, expression},
    objects::{SORTS, Sort, object},
};
use crate::{
    language::expr::eval::Scope,
    model::{change::Change, value::Value},
};

const OBJECTS_PER_EXPRESSION: usize = 6;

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
        Value::Absent
        | Value::Null
        | Value::Digest(_)
        | Value::Timestamp(_)
        | Value::Duration(_)
        | Value::Opaque(_) => cel::Value::Null,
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
    let run = || {
        let compared = Share::default();
        let expression = prop_oneof![expression(&[Sort::Bool], false), expression(SORTS, false)];
        for_all(400, &(expression, vec(object(false), 2..=OBJECTS_PER_EXPRESSION)), |(Source(text), objects)| {
            let ours = match compile(&text) {
                // We refuse a type that cannot fit when we load, where CEL may never come to evaluate it.
                Err(error) if error.message().starts_with("expected ") => return Ok(()),
                ours => ours?,
            };
            let theirs = env.compile(&text).unwrap();
            for [old, new] in objects.iter().map(Value::from).collect::<Vec<_>>().array_windows() {
                let mut context = cel::Context::with_env(env.clone());
                context.add_variable_from_value("object", to_cel(new));
                context.add_variable_from_value("oldObject", to_cel(old));
                let wanted = theirs.execute(&context);
                compared.count(wanted.is_ok());
                let Ok(wanted) = wanted else { continue };
                let found = ours.evaluate(Scope::of(Change::Updated { old, new }));
                let found = found.result.map_err(|_| found.failure.map(|failure| failure.cause).unwrap_or_default());
                // The crate appends a map's keys to a list. CEL's definition has no such sum.
                let is_excused = |cause: &String| cause == "`+` does not take a list and a map";
                let agrees = found.as_ref().map_or_else(is_excused, |found| same(found, &wanted));
                prop_assert!(agrees, "{text}  gives {found:?}, not {wanted:?}");
            }
            Ok(())
        });
        compared.assert_at_least(40, "cases gave a value");
    };
    // Its parser needs a large stack in a debug build.
    std::thread::scope(|scope| drop(std::thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, run)));
}
