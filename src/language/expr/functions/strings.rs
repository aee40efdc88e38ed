//! Functions of strings. Positions count characters, not bytes.

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};

use super::operands::{integer, list, position, text};
use crate::model::{selector::is_label_value, value::Value};

pub(super) fn starts_with(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(text(&args[0])?.starts_with(text(&args[1])?)))
}

pub(super) fn ends_with(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(text(&args[0])?.ends_with(text(&args[1])?)))
}

pub(super) fn contains(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(text(&args[0])?.contains(text(&args[1])?)))
}

pub(super) fn lower_ascii(args: &[Value]) -> Option<Value> {
    Some(Value::text(text(&args[0])?.to_ascii_lowercase()))
}

pub(super) fn upper_ascii(args: &[Value]) -> Option<Value> {
    Some(Value::text(text(&args[0])?.to_ascii_uppercase()))
}

pub(super) fn trim(args: &[Value]) -> Option<Value> {
    Some(Value::text(text(&args[0])?.trim()))
}

/// A limit that is negative or left out is none.
pub(in crate::language::expr) fn limit(value: Option<&Value>) -> Option<usize> {
    Some(value.map_or(Some(-1), integer)?.try_into().unwrap_or(usize::MAX))
}

pub(super) fn split(args: &[Value]) -> Option<Value> {
    let whole = text(&args[0])?;
    let limit = limit(args.get(2))?;
    Some(match text(&args[1])? {
        // Rust finds an empty separator before the first character and after the last too.
        "" if limit > 0 => {
            let parts = whole.splitn(limit.saturating_add(1), "");
            Value::list(parts.filter(|part| !part.is_empty()).map(Value::text))
        }
        separator => Value::list(whole.splitn(limit, separator).map(Value::text)),
    })
}

pub(super) fn join(args: &[Value]) -> Option<Value> {
    let parts: Vec<_> = list(&args[0])?.iter().map(text).collect::<Option<_>>()?;
    Some(Value::text(parts.join(args.get(1).map_or(Some(""), text)?)))
}

pub(super) fn replace(args: &[Value]) -> Option<Value> {
    Some(Value::text(text(&args[0])?.replacen(text(&args[1])?, text(&args[2])?, limit(args.get(3))?)))
}

/// Where the character at `position` starts. The end counts as one.
fn byte_offset(text: &str, position: usize) -> Option<usize> {
    text.char_indices().map(|(offset, _)| offset).chain([text.len()]).nth(position)
}

pub(super) fn char_at(args: &[Value]) -> Option<Value> {
    let whole = text(&args[0])?;
    let rest = &whole[byte_offset(whole, position(&args[1])?)?..];
    Some(Value::text(&rest[..rest.ceil_char_boundary(1)]))
}

pub(super) fn substring(args: &[Value]) -> Option<Value> {
    let whole = text(&args[0])?;
    let offset = |at| byte_offset(whole, position(at)?);
    whole.get(offset(&args[1])?..args.get(2).map_or(Some(whole.len()), offset)?).map(Value::text)
}

/// The first position from `from` on at which `part` stands.
pub(super) fn index_of(whole: &str, part: &str, from: Option<usize>) -> Option<usize> {
    let from = from.unwrap_or(0);
    if part.is_empty() {
        return Some(from);
    }
    let rest = &whole[byte_offset(whole, from)?..];
    Some(from + rest[..rest.find(part)?].chars().count())
}

/// The last position up to `until` at which `part` stands.
pub(super) fn last_index_of(whole: &str, part: &str, until: Option<usize>) -> Option<usize> {
    let end = match until {
        Some(_) if part.is_empty() => return until,
        Some(until) => whole.floor_char_boundary(whole.char_indices().nth(until)?.0 + part.len()),
        None => whole.len(),
    };
    Some(whole[..whole[..end].rfind(part)?].chars().count())
}

pub(super) fn quote(args: &[Value]) -> Option<Value> {
    let mut quoted = String::from('"');
    for c in text(&args[0])?.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".chars().zip("abfnrtv\\\"".chars()).find(|(special, _)| *special == c) {
            Some((_, letter)) => quoted.extend(['\\', letter]),
            None => quoted.push(c),
        }
    }
    Some(Value::text(quoted + "\""))
}

/// A name as Cluster API writes it in a label: itself if it fits, and otherwise its 32-bit FNV-1a hash.
pub(super) fn label_value(args: &[Value]) -> Option<Value> {
    let name = text(&args[0])?;
    Some(match &args[0] {
        Value::Absent => Value::Absent,
        _ if is_label_value(name) => Value::text(name),
        _ => {
            let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
            let hash = name.bytes().fold(0x811c_9dc5, step);
            Value::text(format!("hash_{}_z", BASE64_URL_SAFE_NO_PAD.encode(hash.to_be_bytes())))
        }
    })
}
