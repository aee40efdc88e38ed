//! An expression as a tree, with the value of each part. The real evaluator computes every one.

use super::style::{Branch, Palette, shortened};
use crate::{
    diagnostic::text::printable,
    language::expr::{
        definitions::is_shorthand,
        eval::{Outcome, Scope, Unknown},
        node::{Expr, Node, Op, Uses, Variable},
    },
    model::{
        change::Change,
        value::{
            Value,
            projection::{FieldPath, Segment},
        },
    },
};

const MAX_EXPRESSION_CHARS: usize = 90;
const MAX_VALUE_CHARS: usize = 120;
const MAX_DIFFERENCES: usize = 8;

/// `is_secret` is whether any object in `scope` is a Secret.
pub(super) fn branch(key: &str, expr: &Node, scope: Scope<'_>, is_secret: bool, palette: Palette) -> Branch {
    let mut root = Drawing { change: scope.change, scope, is_secret, palette }.branch(expr, false);
    root.line = format!("{} {}", palette.strong(key), root.line);
    root
}

struct Drawing<'a> {
    change: Change<&'a Value>,
    scope: Scope<'a>,
    is_secret: bool,
    palette: Palette,
}

impl Drawing<'_> {
    /// `compared` is whether the node is the argument of a function of two states.
    fn branch(&self, node: &Node, compared: bool) -> Branch {
        let on = |state| node.evaluate(Scope { state, ..self.scope }).result;
        let new = on(self.change.object());
        let has_two_values = node.uses.any_of(Uses::OBJECT) && !node.uses.any_of(Uses::TWO_STATES);
        let old = match self.change {
            Change::Updated { old, .. } if has_two_values => Some(on(old)).filter(|old| compared || *old != new),
            Change::Gap { .. } if has_two_values && compared => Some(Err(Unknown)),
            _ => None,
        };
        let before = old.as_ref().map(|old| format!("{} → ", self.show(node, old))).unwrap_or_default();
        let label = match &node.op {
            Op::And(_) => "all of".to_owned(),
            Op::Or(_) => "any of".to_owned(),
            Op::Named { body, .. } if matches!(body.op, Op::And(_)) => format!("{node}: all of"),
            Op::Named { body, .. } if matches!(body.op, Op::Or(_)) => format!("{node}: any of"),
            _ => shortened(&node.to_string(), MAX_EXPRESSION_CHARS),
        };
        let mut children: Vec<_> =
            self.parts(node).into_iter().map(|part| self.branch(part, node.op.compares_states())).collect();
        if let (Op::ChangedExcept(_, ignored), Change::Updated { old, new }) = (&node.op, self.change) {
            let mut paths = Vec::new();
            differences(old, new, &FieldPath::default(), ignored, &mut paths);
            children.extend(
                paths.iter().map(|path| Branch::leaf(format!("object.{} differs", printable(&path.to_string())))),
            );
        }
        Branch { line: format!("{label}  {} {before}{}", self.palette.faint("="), self.show(node, &new)), children }
    }

    /// The parts that are worth a line of their own.
    fn parts<'n>(&self, node: &'n Node) -> Vec<&'n Node> {
        let parts = match &node.op {
            Op::Named { name, args, .. } if is_shorthand(name) => args.iter().collect::<Vec<_>>(),
            // These would only repeat the value of their name.
            Op::Named { body, .. } if matches!(body.op, Op::If { .. } | Op::And(_) | Op::Or(_)) => {
                return self.parts(body);
            }
            Op::Loop { over, .. } => vec![over],
            Op::Index { .. } if node.field_path().is_some() => Vec::new(),
            Op::Has { of, .. } if of.field_path().is_some() => Vec::new(),
            Op::If { test, then, otherwise } => {
                let states = [Some(*self.change.object()), self.change.old().copied()];
                let tests =
                    states.into_iter().flatten().map(|state| test.evaluate(Scope { state, ..self.scope }).result);
                let tests: Vec<Option<bool>> = tests.map(|test| test.ok().map(|test| !test.is_zero())).collect();
                let is_taken = |side: bool| tests.iter().any(|test| *test != Some(!side));
                [Some(test), is_taken(true).then_some(then), is_taken(false).then_some(otherwise)]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            op => op.children(),
        };
        // The heading has the event.
        let is_news = |part: &&Expr| part.uses != Uses::default() && !matches!(part.op, Op::Variable(Variable::Event));
        parts.into_iter().filter(is_news).map(AsRef::as_ref).collect()
    }

    fn show(&self, node: &Node, outcome: &Outcome) -> String {
        match outcome {
            Err(_) => self.palette.warn("unknown"),
            Ok(Value::Bool(true)) => self.palette.good("true"),
            Ok(Value::Bool(false)) => self.palette.bad("false"),
            Ok(Value::Absent) => self.palette.faint("absent"),
            Ok(_) if self.is_secret && node.reads().of_one_object().touches_secret_values() => {
                self.palette.faint("(a Secret's value)")
            }
            Ok(value) => shortened(&printable(&value.to_json().to_string()), MAX_VALUE_CHARS),
        }
    }
}

fn differences(old: &Value, new: &Value, at: &FieldPath, ignored: &[FieldPath], found: &mut Vec<FieldPath>) {
    let below: Vec<_> = ignored.iter().filter_map(|path| path.0.strip_prefix(&at.0[..])).collect();
    if !old.differs_except(new, &below) || found.len() == MAX_DIFFERENCES || found.contains(at) {
        return;
    }
    if !below.is_empty() && !old.items().is_empty() && old.items().len() == new.items().len() {
        let pairs = old.items().iter().zip(new.items());
        return pairs.for_each(|(old, new)| differences(old, new, &at.then(Segment::Elements), ignored, found));
    }
    let only_in_new = new.entries().iter().filter(|(key, _)| old.field(key).is_absent());
    let keys: Vec<_> = old.entries().iter().chain(only_in_new).map(|(key, _)| key).collect();
    if keys.is_empty() {
        found.push(at.clone());
    }
    for key in keys {
        differences(old.field(key), new.field(key), &at.then(Segment::Field(key.clone())), ignored, found);
    }
}
