//! The functions that take a regular expression.

use regex::Regex;

use super::{Evaluator, Outcome, Unknown};
use crate::{
    language::expr::{
        functions::{self, BYTES_PER_UNIT},
        node::{Node, RegexFunction},
        pattern,
    },
    model::value::Value,
};

const COST_OF_COMPILING: usize = 10_000;

impl Evaluator<'_> {
    pub(super) fn compile(&mut self, pattern: &Node, state: &Value) -> Result<Regex, Unknown> {
        let text = self.text(pattern, state)?;
        self.spend(pattern, COST_OF_COMPILING + text.len())?;
        pattern::compile(&text).map_err(|_| self.fail(pattern, "this is not a valid regular expression".to_owned()))
    }

    pub(super) fn regex(
        &mut self,
        node: &Node,
        function: RegexFunction,
        regex: &Regex,
        text: &Node,
        third: Option<&Node>,
        state: &Value,
    ) -> Outcome {
        let text = self.text(text, state)?;
        self.spend(node, text.len().saturating_mul(regex.as_str().len()) / BYTES_PER_UNIT.pow(2))?;
        match (function, third) {
            (RegexFunction::Matches, _) => Ok(Value::Bool(regex.is_match(&text))),
            (RegexFunction::Find, _) => Ok(Value::text(regex.find(&text).map_or("", |found| found.as_str()))),
            (RegexFunction::Replace, Some(replacement)) => {
                let replacement = self.text(replacement, state)?;
                self.spend(node, text.len().saturating_mul(1 + replacement.len()) / BYTES_PER_UNIT)?;
                let template = pattern::template(regex, &replacement).map_err(|cause| self.fail(node, cause))?;
                Ok(Value::text(regex.replace_all(&text, template)))
            }
            (_, most) => {
                let most = most.map(|most| self.value(most, state)).transpose()?;
                let most = functions::limit(most.as_ref())
                    .ok_or_else(|| self.fail(node, "`findAll` takes an integer as its limit".to_owned()))?;
                // The search for each match may run on to the end of the text.
                let pay = |found: regex::Match<'_>| {
                    let cost = 1 + (text.len() - found.start()) / BYTES_PER_UNIT.pow(2);
                    self.spend(node, cost).map(|()| Value::text(found.as_str()))
                };
                regex.find_iter(&text).take(most).map(pay).collect::<Result<_, _>>().map(Value::List)
            }
        }
    }
}
