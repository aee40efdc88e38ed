//! Likely mistakes in an expression, and what was probably meant.

use super::{Bindings, Call, Compiler, PARAMS, builtin_names};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::did_you_mean,
    },
    expr::{
        functions::Function,
        node::{Expr, Node, Op, Type, Uses, Variable},
        syntax::Site,
    },
    model::change::Event,
    value::Value,
};

pub(crate) const NOT_A_CONDITION_HELP: &str = "compare it with something, or use `has` to ask whether it is there";

const NO_NOW: &str = "for `now() >= t` write `passed(t)` in a wait, which tells the engine when to look again";

impl Compiler<'_> {
    pub(super) fn unknown_variable(&self, name: &str, site: &Site, bindings: &Bindings) -> Error {
        let variables =
            Variable::ALL.iter().map(|(name, _)| *name).chain(bindings.iter().map(|(name, _)| name.as_str()));
        let help = match name {
            _ if self.predicate(name, site).is_some() => format!("did you mean `{name}()`?"),
            _ if self.params.contains_key(name) => format!("did you mean `params.{name}`?"),
            PARAMS => return site.error("`params` is no value by itself").help("read one as `params.NAME`"),
            "now" => NO_NOW.to_owned(),
            "metadata" | "spec" | "status" => format!("did you mean `object.{name}`?"),
            _ if site.snippet.text[..site.offset].ends_with('/') && site.snippet.text.contains(".metadata.") => {
                "a key with a `/` goes in quotes, as in `label(\"a.io/b\")` or `annotation(\"a.io/b\")`".to_owned()
            }
            "self" => "did you mean `object`?".to_owned(),
            _ => did_you_mean(name, variables.chain(["true", "false"]))
                .unwrap_or_else(|| format!("text needs quotes of its own inside YAML's, as in '\"{name}\"'")),
        };
        site.error(format!("unknown variable `{name}`")).help(help)
    }

    pub(super) fn unknown_param(&self, name: &str, site: &Site) -> Error {
        let help = did_you_mean(name, self.params.keys())
            .unwrap_or_else(|| format!("declare it at the top of the file, as in `params: {{{name}: \"\"}}`"));
        site.error(format!("there is no parameter `{name}`")).help(help)
    }

    pub(super) fn unknown_function(&self, call: &Call<'_>) -> Error {
        let name = call.name;
        let known = || builtin_names().chain(self.predicates.names());
        let help = match known().find(|known| *known == name) {
            Some(_) if call.is_method => Some(format!("it is a function, written `{name}(...)`")),
            Some(_) => Some(format!("it is a method, written `value.{name}(...)`")),
            None if name == "now" => Some(NO_NOW.to_owned()),
            None => did_you_mean(name, known()),
        };
        call.site.error(format!("unknown function `{name}`")).maybe_help(help)
    }
}

/// `event == "updated"` would be silently false for ever.
pub(super) fn check_event_names(event: &Node, names: &Node) -> Result<()> {
    let events = Event::ALL.map(Event::as_str);
    if !matches!(event.op, Op::Variable(Variable::Event)) {
        return Ok(());
    }
    let names = if let Op::List(names) = &names.op { names.iter().map(AsRef::as_ref).collect() } else { vec![names] };
    names.into_iter().try_for_each(|name| match name.constant() {
        Some(Value::Text(text)) if !events.contains(&text.as_str()) => {
            let all = || format!("the events are {}", events.join(", "));
            Err(name
                .site
                .error(format!("there is no event `{text}`"))
                .help(did_you_mean(text, events).unwrap_or_else(all)))
        }
        _ => Ok(()),
    })
}

/// Refuses a conversion or a use of a time that would fail on every object.
pub(super) fn check_time(function: Function, args: &[Expr]) -> Result<()> {
    // A loop's variable or a parameter may be a time although nothing shows it, and a field never is.
    let is_no_time = |arg: &Expr| {
        arg.field_path().is_some() || !arg.yields.is_time() && arg.yields != Type::Any && !arg.uses.any_of(Uses::LOCAL)
    };
    match (function, args) {
        (Function::String | Function::Int | Function::Timestamp | Function::Duration, [arg]) => {
            let converted = arg.constant().map(|value| function.apply(std::slice::from_ref(value)));
            converted.transpose().map(drop).map_err(|cause| arg.site.error(cause))
        }
        (Function::Passed, [arg]) if is_no_time(arg) || arg.yields == Type::Duration => {
            let help = match arg.yields {
                Type::Duration => {
                    format!("add it to a time, as in `timestamp(object.metadata.creationTimestamp) + {arg}`")
                }
                _ => format!("did you mean `timestamp({arg})`?"),
            };
            Err(arg.site.error("`passed` takes a timestamp").help(help))
        }
        (_, [a, b]) if function.is_comparison() || matches!(function, Function::Add | Function::Subtract) => {
            let is_null = |arg: &Expr| arg.constant().is_some_and(Value::is_absent);
            let unlike = [(a, b), (b, a)]
                .into_iter()
                .find(|(time, other)| time.yields.is_time() && is_no_time(other) && !is_null(other));
            unlike.map_or(Ok(()), |(time, other)| {
                let message = format!("`{time}` is {}, and this is no time", time.yields.name());
                Err(other.site.error(message).help("turn text into one with `timestamp(...)` or `duration(...)`"))
            })
        }
        _ => Ok(()),
    }
}

/// Refuses an expression that can never be of the `wanted` type.
pub(crate) fn expect(expr: Expr, wanted: Type) -> Result<Expr> {
    if wanted == Type::Bool && matches!(expr.constant(), Some(Value::Null)) {
        return Err(expr.site.error("expected a boolean, and this is null"));
    }
    if expr.yields.may_be(wanted) {
        return Ok(expr);
    }
    let help = match (expr.yields, wanted) {
        (Type::Timestamp, Type::Bool) => Some(format!("did you mean `passed({expr})`?")),
        (Type::List, Type::Bool) => Some(format!("did you mean `size({expr}) > 0`?")),
        (_, Type::Bool) if matches!(&expr.op, Op::Named { name, .. } if name == "condition") => {
            Some(format!("did you mean `{expr}.status == \"True\"`?"))
        }
        (_, Type::Bool) => Some(NOT_A_CONDITION_HELP.to_owned()),
        (Type::Timestamp | Type::Duration, Type::Text) => Some(format!("did you mean `string({expr})`?")),
        (_, Type::Text) => {
            expr.constant().map(|_| format!("text needs quotes of its own inside YAML's, as in '\"{expr}\"'"))
        }
        _ => None,
    };
    Err(expr.site.error(format!("expected {}, and this is {}", wanted.name(), expr.yields.name())).maybe_help(help))
}
