//! The language's meaning: as tables, and as seeded properties. `KUBEWAKE_SEEDS` sets how many seeds those try.

mod changes;
mod generate;
mod like_cel;
mod projected;
mod time;
mod values;

use super::{definitions, eval::Scope, lower::Compiler, node::Expr, syntax::Snippet};
use crate::{diagnostic::error::Result, model::change::Change, value::Value};

fn compile(text: &str) -> Result<Expr> {
    Compiler::new(&definitions::shorthands()).compile(&Snippet::standalone("test", text), &[])
}

/// The value as JSON; or `absent`, `unknown`, or `fails: ` and the cause.
fn shown(expr: &Expr, change: &Change<Value>) -> String {
    let evaluated = expr.evaluate(Scope::of(change.as_ref()));
    match (evaluated.result, evaluated.failure) {
        (Ok(Value::Absent), _) => "absent".to_owned(),
        (Ok(value), _) => value.to_json().to_string(),
        (Err(_), Some(failure)) => format!("fails: {}", failure.cause),
        (Err(_), None) => "unknown".to_owned(),
    }
}

fn seeds(by_default: u64) -> u64 {
    std::env::var("KUBEWAKE_SEEDS").map_or(by_default, |count| count.parse().unwrap())
}

#[track_caller]
fn assert_none(wrong: &[String]) {
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong[..wrong.len().min(25)].join("\n"));
}
