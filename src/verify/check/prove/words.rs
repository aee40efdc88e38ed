//! A missed change in words, made from the names in `waitsFor`.

use crate::{
    language::expr::{
        eval::Scope,
        functions::Function,
        node::{Expr, Node, Op},
    },
    model::{change::Verdict, value::Value},
};

/// The endings by which the last word of a name is taken to describe the words before it.
const ADJECTIVE_ENDINGS: [&str; 8] = ["ed", "ready", "able", "healthy", "ing", "active", "complete", "valid"];

/// Such as "infrastructure becomes ready while unpaused". `old` is none for a create.
///
/// It also gives the parts that an update turns, each with what it then gives.
pub(super) fn describe(waits_for: &Expr, kind: &str, old: Option<&Value>, new: &Value) -> (String, Vec<(Expr, bool)>) {
    let mut reasons = Vec::new();
    gather(waits_for, true, new, &mut reasons);
    let mut changing = Vec::new();
    let mut steady = Vec::new();
    let mut turned = Vec::new();
    for (part, wanted) in reasons {
        let phrase = Phrase::of(part, wanted);
        match old {
            Some(old) if !is(part, wanted, old) => {
                changing.push(phrase.becomes(kind));
                turned.push((part.clone(), wanted));
            }
            _ => steady.push(phrase.holds()),
        }
    }
    let event = match old {
        None => format!("the {kind} is created"),
        Some(_) if changing.is_empty() => "`waitsFor` comes to hold".to_owned(),
        Some(_) => changing.join(" and "),
    };
    (if steady.is_empty() { event } else { format!("{event} while {}", steady.join(" and ")) }, turned)
}

fn is(part: &Node, wanted: bool, object: &Value) -> bool {
    part.decide(Scope::of_object(object)).result == Verdict::from(wanted)
}

/// The parts that make `node` give `wanted` on `object`, each with what it gives.
fn gather<'a>(node: &'a Expr, wanted: bool, object: &Value, reasons: &mut Vec<(&'a Expr, bool)>) {
    match &node.op {
        Op::Not(inner) => gather(inner, !wanted, object, reasons),
        Op::And(parts) | Op::Or(parts) => {
            let needs_all = matches!(node.op, Op::And(_)) == wanted;
            let deciding = parts.iter().filter(|part| is(part, wanted, object));
            for part in deciding.take(if needs_all { usize::MAX } else { 1 }) {
                gather(part, wanted, object, reasons);
            }
        }
        Op::Named { body, .. } if matches!(body.unfolded().op, Op::And(_) | Op::Or(_)) => {
            gather(body, wanted, object, reasons);
        }
        _ => reasons.push((node, wanted)),
    }
}

enum Phrase {
    /// The subject may be empty: it is then the object itself.
    Words {
        subject: String,
        adjective: String,
    },
    Code(String, bool),
}

impl Phrase {
    fn of(part: &Node, wanted: bool) -> Self {
        let code = || Self::Code(part.to_string(), wanted);
        let Some((name, mut positive)) = name_of(part, wanted) else { return code() };
        let mut words = split_words(&name);
        let Some(last) = words.pop().filter(|last| ADJECTIVE_ENDINGS.iter().any(|ending| last.ends_with(ending)))
        else {
            return code();
        };
        if words.pop_if(|word| word == "not").is_some() {
            positive = !positive;
        }
        words.pop_if(|word| word == "is");
        if words.iter().any(|word| ["is", "not", "has", "and", "or"].contains(&word.as_str())) {
            return code();
        }
        let adjective = match (positive, last.strip_prefix("un")) {
            (true, _) => last,
            (false, None) if last.ends_with("ed") => format!("un{last}"),
            (false, _) => format!("not {last}"),
        };
        Self::Words { subject: words.join(" "), adjective }
    }

    fn becomes(&self, kind: &str) -> String {
        match self {
            Self::Words { subject, adjective } if subject.is_empty() => format!("the {kind} becomes {adjective}"),
            Self::Words { subject, adjective } => format!("{subject} becomes {adjective}"),
            Self::Code(code, value) => format!("`{code}` becomes {value}"),
        }
    }

    fn holds(&self) -> String {
        match self {
            Self::Words { subject, adjective } if subject.is_empty() => adjective.clone(),
            Self::Words { subject, adjective } => format!("{subject} is {adjective}"),
            Self::Code(code, value) => format!("`{code}` is {value}"),
        }
    }
}

/// The name of a predicate without arguments or of a boolean field, and what it gives if `part` gives `wanted`.
fn name_of(part: &Node, wanted: bool) -> Option<(String, bool)> {
    match &part.op {
        Op::Named { name, args, .. } if args.is_empty() => Some((name.rsplit('.').next()?.to_owned(), wanted)),
        Op::Index { .. } => Some((part.field_path()?.1.last()?.to_string(), wanted)),
        Op::Call(function @ (Function::Equal | Function::NotEqual), sides) => {
            let Value::Bool(constant) = sides.last()?.constant()? else { return None };
            name_of(sides.first()?, wanted == (*constant == (*function == Function::Equal)))
        }
        _ => None,
    }
}

/// `controlPlaneReady` and `control_plane_ready` as three words.
fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in name.chars() {
        if c.is_uppercase() && after_lower {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.push(if c == '_' { ' ' } else { c.to_ascii_lowercase() });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
