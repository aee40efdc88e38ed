//! The language's meaning: as tables, and as seeded properties.

mod changes;
mod conformance;
mod generate;
mod library;
mod like_cel;
mod objects;
mod projected;
mod time;
mod values;

use proptest::{strategy::Strategy, test_runner::TestCaseResult};

use super::{definitions, eval::Scope, lower::Compiler, node::Expr, syntax::Snippet};
use crate::{
    diagnostic::error::Result,
    model::{change::Change, value::Value},
    tests::seeded::runner,
};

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

/// Panics with a failing case that has been shrunk.
fn for_all<S: Strategy>(cases: u32, strategy: &S, test: impl Fn(S::Value) -> TestCaseResult) {
    runner(cases).run(strategy, test).unwrap_or_else(|failure| panic!("{failure}"));
}

/// How often something was so, to show that a property was not met by cases that are all trivial.
#[derive(Default)]
struct Share(std::cell::Cell<(u32, u32)>);

impl Share {
    fn count(&self, is_so: bool) {
        self.0.update(|(so, all)| (so + u32::from(is_so), all + 1));
    }

    #[track_caller]
    fn assert_at_least(&self, percent: u32, what: &str) {
        let (so, all) = self.0.get();
        assert!(so > 0 && so * 100 >= all * percent, "only {so} of {all} {what}");
    }
}

#[track_caller]
fn assert_none(wrong: &[String]) {
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong[..wrong.len().min(25)].join("\n"));
}
