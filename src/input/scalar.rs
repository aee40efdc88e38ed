//! What an unquoted value means to kubectl, whose YAML is version 1.1 with Go's numbers.

use serde_json::{Number, Value as Json};

/// The null, boolean or number that `text` stands for, or `None` if it is a string.
pub(super) fn resolve(text: &str) -> Option<Json> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Json::Null),
        "true" | "True" | "TRUE" | "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
        "false" | "False" | "FALSE" | "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false.into()),
        _ => number(text).map(Json::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    let may_be_one = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        && text.bytes().all(|byte| byte.is_ascii_hexdigit() || b"xXoO_+-.".contains(&byte));
    if !may_be_one {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| float(&text))
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}

/// What is too large for a double, as the commit `12e4567` is, is a string.
#[expect(clippy::cast_possible_truncation, reason = "the number is whole, and within range")]
fn float(text: &str) -> Option<Number> {
    let number: f64 = text.parse().ok()?;
    if number.fract() == 0.0 && number.abs() < 9e18 { Some((number as i64).into()) } else { Number::from_f64(number) }
}
