//! `format`, with the clauses that the API server and CEL's specification agree on.

use super::{
    convert,
    operands::{integer, list, text},
};
use crate::model::value::{Value, opaque::Opaque};

/// Refuses a template that no values would fit.
pub(in crate::language::expr) fn check_template(template: &str) -> Result<(), String> {
    let mut chars = template.chars();
    while chars.any(|c| c == '%') {
        if !chars.next().is_some_and(|clause| "%sdboxX".contains(clause)) {
            return Err("`format` has %s, %d, %b, %o, %x, %X and %%; %f and %e are not part of this language".into());
        }
    }
    Ok(())
}

pub(super) fn format(args: &[Value]) -> Option<Value> {
    let mut chars = text(&args[0])?.chars();
    let mut values = list(&args[1])?.iter();
    let mut out = String::new();
    while let Some(c) = chars.next() {
        match if c == '%' { chars.next()? } else { '%' } {
            '%' => out.push(c),
            clause => out += &formatted(clause, values.next()?)?,
        }
    }
    Some(Value::text(out))
}

fn formatted(clause: char, value: &Value) -> Option<String> {
    Some(match (clause, value) {
        ('s', Value::Null) => "null".to_owned(),
        ('s', _) => match value.opaque() {
            Some(Opaque::Type(name)) => (*name).to_owned(),
            _ => convert::string(value)?.as_str().to_owned(),
        },
        ('X', _) => formatted('x', value)?.to_ascii_uppercase(),
        ('x', Value::Text(text)) => text.bytes().map(|byte| format!("{byte:02x}")).collect(),
        ('b', Value::Bool(truth)) => u8::from(*truth).to_string(),
        (_, Value::Null) => return None,
        _ => {
            let number = integer(value)?;
            let sign = if number < 0 { "-" } else { "" };
            let size = number.unsigned_abs();
            match clause {
                'd' => number.to_string(),
                'b' => format!("{sign}{size:b}"),
                'o' => format!("{sign}{size:o}"),
                'x' => format!("{sign}{size:x}"),
                _ => return None,
            }
        }
    })
}
