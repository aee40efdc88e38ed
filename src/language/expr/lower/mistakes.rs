//! Likely mistakes in an expression, and what was probably meant.

use super::{Bindings, Call, Compiler, PARAMS, builtin_names, unsupported};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::did_you_mean,
    },
    language::expr::{
        functions::{self, Function},
        node::{Expr, Node, Op, Type, Uses, Variable},
        syntax::Site,
    },
    model::{change::Event, value::Value},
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
            _ if let Some(refusal) = unsupported::variable(name, site) => return refusal,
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

/// Whether it is surely of a type that JSON has. A loop's variable or a parameter may not be although nothing shows it.
fn is_json(arg: &Node) -> bool {
    arg.field_path().is_some()
        || arg.yields.maker().is_none() && arg.yields != Type::Any && !arg.uses.any_of(Uses::LOCAL)
}

/// Refuses a call that would fail, or be false, on every object.
pub(super) fn check_arguments(function: Function, args: &[Expr]) -> Result<()> {
    let name = function.signature().name;
    match (function, args) {
        (Function::Passed, [arg]) if arg.yields == Type::Duration => {
            let help = format!("add it to a time, as in `timestamp(object.metadata.creationTimestamp) + {arg}`");
            return Err(arg.site.error("`passed` takes a timestamp").help(help));
        }
        (Function::Add | Function::Subtract, [a, b]) if [a, b].iter().any(|arg| arg.yields == Type::Quantity) => {
            let method = if function == Function::Add { "add" } else { "sub" };
            let help = format!("did you mean `{a}.{method}({b})`?");
            return Err(a.site.error(format!("`{name}` does not take quantities")).help(help));
        }
        (_, [a, b]) if function.is_comparison() || matches!(function, Function::Add | Function::Subtract) => {
            return check_alike(a, b).and(check_alike(b, a));
        }
        (Function::Format, [template, _]) => {
            let checked = functions::check_template(template.constant().map_or("", Value::as_str));
            return checked.map_err(|cause| template.site.error(cause));
        }
        (_, [_, zone])
            if function.takes_time_zone() && !functions::is_time_zone(zone.constant().map_or("", Value::as_str)) =>
        {
            return Err(zone.site.error("there is no such time zone").help("write one as `Europe/Paris` or `+01:00`"));
        }
        _ => {}
    }
    for (arg, takes) in args.iter().zip(function.signature().takes) {
        let makers = takes.iter().map(|wanted| Some(format!("`{}({arg})`", wanted.maker()?)));
        let is_other = arg.yields.maker().is_some() && !takes.contains(&arg.yields);
        if let Some(made) = makers.collect::<Option<Vec<_>>>().filter(|_| is_json(arg) || is_other) {
            let wanted = takes.iter().map(|wanted| wanted.name()).collect::<Vec<_>>().join(" or ");
            let help = (!is_other).then(|| format!("did you mean {}?", made.join(" or ")));
            return Err(arg.site.error(format!("`{name}` takes {wanted}")).maybe_help(help));
        }
    }
    let constants: Option<Vec<_>> = args.iter().map(|arg| arg.constant().cloned()).collect();
    match constants.filter(|_| function.is_conversion()) {
        Some(values) => function.apply(&values).map(drop).map_err(|cause| args[0].site.error(cause)),
        None => Ok(()),
    }
}

/// What a function has made, such as a time or a quantity, is like nothing that a field can hold.
fn check_alike(made: &Node, other: &Node) -> Result<()> {
    let is_null = other.constant().is_some_and(Value::is_absent);
    let Some(maker) = made.yields.maker().filter(|_| is_json(other) && !is_null) else { return Ok(()) };
    let (what, help) = match made.yields {
        Type::Type => ("no type", "a type is written without quotes, as in `type(x) == string`".to_owned()),
        time if time.is_time() => ("no time", "turn text into one with `timestamp(...)` or `duration(...)`".to_owned()),
        _ => ("not", format!("did you mean `{maker}({other})`?")),
    };
    Err(other.site.error(format!("`{made}` is {}, and this is {what}", made.yields.name())).help(help))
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
