//! The macros that go through a list or a map, with one variable or two.

use smol_str::SmolStr;

use super::{Bindings, Call, Compiler, expect, part};
use crate::{
    diagnostic::error::Result,
    language::expr::{
        functions::Function,
        node::{Expr, LoopKind, Op, Type},
        syntax::{Form, Syntax},
    },
};

impl Compiler<'_> {
    /// `check_body` says whether the body must be an optional, or must not.
    pub(super) fn looping(
        &mut self,
        kind: LoopKind,
        call: &Call<'_>,
        bindings: &Bindings,
        check_body: fn(Expr) -> Result<Expr>,
    ) -> Result<Op> {
        let site = call.site;
        let is_transform = call.name.starts_with("transform");
        call.check_count(match kind {
            _ if is_transform => 4..=5,
            LoopKind::Filter | LoopKind::SortBy => 3..=3,
            _ => 3..=4,
        })?;
        let has_two_variables = is_transform || kind != LoopKind::Map && call.args.len() == 4;
        let mut over = self.lower(call.args[0], bindings)?;
        let mut inner = bindings.to_vec();
        let rest = &call.args[1 + usize::from(has_two_variables)..];
        let position = has_two_variables.then(|| self.bind(call, call.args[1], &mut inner)).transpose()?;
        let (local, name) = self.bind(call, rest[0], &mut inner)?;
        if position.as_ref().is_some_and(|(_, first)| *first == name) {
            return Err(rest[0].site.error(format!("both variables are named `{name}`")));
        }
        let filter = (rest.len() == 3).then(|| expect(self.lower(rest[1], &inner)?, Type::Bool)).transpose()?;
        let mut body = check_body(self.lower_allowing_optional(rest[rest.len() - 1], &inner)?)?;
        if call.name == "transformMap" {
            body = part(Op::Map(vec![(inner[bindings.len()].1.clone(), body)]), site);
        }
        let body = expect(body, kind.takes())?;
        let looping =
            |kind, over, body| Op::Loop { kind, over, position: position.clone(), local, name: name.clone(), body };
        let Some(test) = filter else { return Ok(looping(kind, over, body)) };
        if !has_two_variables {
            over = part(looping(LoopKind::Filter, over, test), site);
            return Ok(looping(kind, over, body));
        }
        // Filtering first would renumber the elements, so a turn that is left out gives something empty.
        let or = |then, empty| part(Op::If { test, then, otherwise: part(empty, site) }, site);
        Ok(if kind == LoopKind::Entries {
            looping(kind, over, or(body, Op::Map(Vec::new())))
        } else {
            let lists = looping(kind, over, or(part(Op::List(vec![body]), site), Op::List(Vec::new())));
            Op::Call(Function::Flatten, vec![part(lists, site)])
        })
    }

    /// Adds a loop's variable to `bindings`, and gives its number and name.
    pub(super) fn bind(
        &mut self,
        call: &Call<'_>,
        variable: &Syntax,
        bindings: &mut Vec<(String, Expr)>,
    ) -> Result<(usize, SmolStr)> {
        let Form::Name(name) = &variable.form else {
            let names = if call.name.starts_with("transform") { "i, x" } else { "x" };
            let message = format!("`{0}` takes a variable's name first, as in `list.{0}({names}, ...)`", call.name);
            return Err(variable.site.error(message));
        };
        self.locals += 1;
        bindings.push((name.clone(), part(Op::Local(self.locals, name.into()), &variable.site)));
        Ok((self.locals, name.into()))
    }
}
