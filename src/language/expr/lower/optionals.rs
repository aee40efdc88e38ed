//! Everything that takes an optional.
//!
//! An optional is evaluated as its value or as absent, so it may only go where it is known to be one: not into a list,
//! a variable or a named predicate.

use super::{Bindings, Call, Compiler, expect, part};
use crate::{
    diagnostic::error::Result,
    language::expr::{
        functions::{self, Function},
        node::{Expr, LoopKind, Op, Type},
        syntax::{Form, Site, Syntax},
    },
    model::value::Value,
};

/// Refuses an optional.
pub(super) fn plain(expr: Expr) -> Result<Expr> {
    if !expr.is_optional() {
        return Ok(expr);
    }
    let error = expr.site.error("an optional must end in `.orValue(default)`, `.value()` or `.hasValue()` here");
    Err(error.help("a plain `.field` is safe too: a missing field is absent"))
}

/// Refuses anything else.
fn optional(expr: Expr) -> Result<Expr> {
    if expr.is_optional() {
        return Ok(expr);
    }
    Err(expr.site.error("expected an optional").help("write one as `object.?spec.replicas` or `optional.of(x)`"))
}

/// A list or a map in which the parts that are marked with `?` are left out if they have no value.
pub(super) fn literal(parts: Vec<Expr>, marks: Vec<bool>, of: impl FnOnce(Vec<Expr>) -> Op, site: &Site) -> Result<Op> {
    let check = |(part, is_marked): (Expr, &bool)| if *is_marked { optional(part) } else { plain(part) };
    let whole = of(parts.into_iter().zip(&marks).map(check).collect::<Result<_>>()?);
    Ok(if marks.contains(&true) { unwrapped(whole, site) } else { whole })
}

fn unwrapped(optionals: Op, site: &Site) -> Op {
    Op::Call(Function::Unwrap, vec![part(optionals, site)])
}

fn first(list: Expr, site: &Site) -> Op {
    Op::Index { of: list, key: part(Op::Literal(Value::Int(0)), site), optional: true }
}

impl Compiler<'_> {
    /// `None` if `call` is of something that takes no optional.
    pub(super) fn with_optionals(&mut self, call: &Call<'_>, bindings: &Bindings) -> Result<Option<Op>> {
        let name = call.name;
        let site = call.site;
        Ok(Some(match (name, call.is_method) {
            ("_[_]" | "_[?_]" | "_?._", _) => {
                let [of, key] = self.operands(call, bindings)?;
                Op::Index { optional: name != "_[_]" || of.is_optional(), of, key: plain(key)? }
            }
            ("_?_:_", _) => {
                let [test, then, otherwise] = self.operands(call, bindings)?;
                let [then, otherwise] = alike(then, otherwise)?;
                Op::If { test: expect(plain(test)?, Type::Bool)?, then, otherwise }
            }
            ("_==_" | "_!=_", _) => match self.operands(call, bindings).and_then(|[a, b]| alike(a, b))? {
                sides if !sides[0].is_optional() => self.call_on_values(call, sides.into())?,
                sides if name == "_==_" => Op::Call(Function::EqualOptionals, sides.into()),
                sides => Op::Call(Function::UnequalOptionals, sides.into()),
            },
            ("type", false) => match self.operands(call, bindings)? {
                [of] if of.is_optional() => Op::Literal(functions::type_named("optional_type").unwrap_or_default()),
                [of] => Op::Call(Function::Type, vec![of]),
            },
            ("orValue" | "or", true) => {
                let [of, default] = self.operands(call, bindings)?;
                Op::OrValue(optional(of)?, if name == "or" { optional(default) } else { plain(default) }?)
            }
            ("hasValue" | "value", true) => {
                let of = self.operands(call, bindings).and_then(|[of]| optional(of))?;
                match &of.op {
                    _ if name == "value" => Op::Call(Function::Value, vec![of]),
                    // `check` can reason about `has`. A map that an expression makes may hold an absent value.
                    Op::Index { of: parent, key, .. }
                        if let (Some(Value::Text(key)), Some(_)) = (key.constant(), parent.field_path()) =>
                    {
                        Op::Has { of: parent.clone(), key: key.clone() }
                    }
                    _ => Op::Call(Function::HasValue, vec![of]),
                }
            }
            ("first", true) => {
                first(self.operands(call, bindings).and_then(|[list]| expect(plain(list)?, Type::List))?, site)
            }
            ("optMap" | "optFlatMap", true) => {
                let [of, variable, body] = call.exactly()?;
                let of = optional(self.lower_allowing_optional(of, bindings)?)?;
                let over = part(unwrapped(Op::List(vec![of]), site), site);
                let mut inner = bindings.to_vec();
                let (local, variable) = self.bind(call, variable, &mut inner)?;
                let body = self.lower_allowing_optional(body, &inner)?;
                let body = if name == "optMap" {
                    plain(body)?
                } else {
                    part(Op::Call(Function::Value, vec![optional(body)?]), site)
                };
                first(
                    part(Op::Loop { kind: LoopKind::Map, over, position: None, local, name: variable, body }, site),
                    site,
                )
            }
            ("optional.unwrap", false) | ("unwrapOpt", true) => {
                let [list] = call.exactly()?;
                self.unwrap(list, bindings)?
            }
            _ => return Ok(None),
        }))
    }

    fn operands<const N: usize>(&mut self, call: &Call<'_>, bindings: &Bindings) -> Result<[Expr; N]> {
        let operands = self.lower_all_allowing_optional(call.exactly::<N>()?, bindings)?;
        operands.try_into().map_err(|_| call.wrong_count(N))
    }

    /// The one place where a list may hold optionals.
    fn unwrap(&mut self, list: &Syntax, bindings: &Bindings) -> Result<Op> {
        let site = &list.site;
        let optionals = match &list.form {
            Form::List(items) => {
                let items = self.lower_all_allowing_optional(items.iter().map(|(item, _)| item), bindings)?;
                Op::List(items.into_iter().map(optional).collect::<Result<_>>()?)
            }
            Form::Call { name, receiver: Some(receiver), args } if name == "map" || name == "transformList" => {
                let args = std::iter::once(&**receiver).chain(args).collect();
                self.looping(LoopKind::Map, &Call { name, is_method: true, args, site }, bindings, optional)?
            }
            _ => return Err(site.error("only a list that is written out, or made by `map`, can be unwrapped")),
        };
        Ok(unwrapped(optionals, site))
    }
}

/// Two optionals, or two that are not.
fn alike(a: Expr, b: Expr) -> Result<[Expr; 2]> {
    if a.is_optional() && b.is_optional() { Ok([a, b]) } else { Ok([plain(a)?, plain(b)?]) }
}
