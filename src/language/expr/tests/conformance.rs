//! CEL's own conformance tests, if `KUBEWAKE_CEL_SPEC` names google/cel-spec's folder `tests/simple/testdata`.

use std::{collections::BTreeMap, path::Path};

use regex::bytes::{Captures, Regex};

use super::{assert_none, compile};
use crate::{language::expr::eval::Scope, model::value::Value};

const FILES: &str = "basic comparisons conversions fields fp_math integer_math lists logic macros macros2 optionals parse \
                     string string_ext timestamps";
const LEAST_RIGHT: usize = 985;

/// A message in protobuf's text format, or one of its scalars.
#[derive(Default)]
struct Message {
    scalar: Vec<u8>,
    fields: Vec<(String, Message)>,
}

impl Message {
    fn read(path: &Path) -> Self {
        let token = Regex::new(r#"#.*|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[{}<>]|[^\s{}<>:,;"'\#]+)"#).unwrap();
        let escape =
            Regex::new(r"\\(?:([0-7]{1,3})|x([[:xdigit:]]{2})|u([[:xdigit:]]{4})|U([[:xdigit:]]{8})|(.))").unwrap();
        let text = std::fs::read(path).unwrap();
        let mut open = vec![(String::new(), Self::default())];
        let mut name = None;
        for token in token.captures_iter(&text).filter_map(|found| found.get(1)).map(|found| found.as_bytes()) {
            let fields = &mut open.last_mut().unwrap().1.fields;
            match (token, name.take()) {
                (b"{" | b"<", name) => open.push((name.unwrap_or_default(), Self::default())),
                (b"}" | b">", _) => {
                    let closed = open.pop().unwrap();
                    open.last_mut().unwrap().1.fields.push(closed);
                }
                // A string with no name goes on from the one before it.
                ([b'"' | b'\'', inside @ .., _], name) => {
                    fields.extend(name.map(|name| (name, Self::default())));
                    fields.last_mut().unwrap().1.scalar.extend(&*escape.replace_all(inside, unescaped));
                }
                (_, Some(name)) => fields.push((name, Self { scalar: token.into(), ..Self::default() })),
                (_, None) => name = Some(String::from_utf8_lossy(token).into_owned()),
            }
        }
        open.remove(0).1
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.fields.iter().filter(move |field| field.0 == name).map(|field| &field.1)
    }

    fn get(&self, name: &str) -> Option<&Self> {
        self.all(name).next()
    }

    fn text(&self) -> &str {
        std::str::from_utf8(&self.scalar).unwrap_or_default()
    }

    /// `None` for a type that JSON lacks.
    fn value(&self) -> Option<Value> {
        let (kind, inner) = self.fields.first()?;
        let entry =
            |entry: &Self| Some((entry.get("key")?.get("string_value")?.text().into(), entry.get("value")?.value()?));
        Some(match kind.as_str() {
            "null_value" => Value::Null,
            "bool_value" => Value::Bool(inner.text().parse().ok()?),
            "int64_value" => Value::Int(inner.text().parse().ok()?),
            "double_value" => Value::Float(inner.text().parse().ok()?),
            "string_value" => Value::text(inner.text()),
            "list_value" => Value::List(inner.all("values").map(Self::value).collect::<Option<_>>()?),
            "map_value" => Value::Map(inner.all("entries").map(entry).collect::<Option<_>>()?),
            _ => return None,
        })
    }
}

fn unescaped(escape: &Captures<'_>) -> Vec<u8> {
    let (group, digits) = (1..=5).find_map(|group| Some((group, escape.get(group)?.as_bytes()))).unwrap();
    let number = |radix| u32::from_str_radix(std::str::from_utf8(digits).unwrap(), radix).unwrap();
    match group {
        1 | 2 => vec![number(if group == 1 { 8 } else { 16 }).try_into().unwrap()],
        3 | 4 => char::from_u32(number(16)).unwrap_or_default().to_string().into_bytes(),
        _ => (7..)
            .zip(b"abtnvfr")
            .find(|(_, letter)| **letter == digits[0])
            .map_or(digits.into(), |(byte, _)| vec![byte]),
    }
}

/// `None` if the test cannot be put to this language.
fn outcome_of(test: &Message) -> Option<&'static str> {
    let mut text = test.get("expr").filter(|_| test.get("check_only").is_none())?.text().to_owned();
    let mut variables = Vec::new();
    for binding in test.all("bindings") {
        let name = binding.get("key")?.text();
        if name.contains('.') || ["true", "false", "null"].contains(&name) {
            return None;
        }
        variables.push((name, binding.get("value")?.get("value")?.value()?));
        text = format!("[object.{name}].map({name}, {text})[0]");
    }
    let object = Value::map(variables);
    let found = compile(&text).ok().and_then(|expr| expr.evaluate(Scope::of_object(&object)).result.ok());
    let wants_an_error = test.get("eval_error").or(test.get("any_eval_errors")).is_some();
    let wanted = test.get("value").or_else(|| test.get("typed_result")?.get("result"));
    Some(match found {
        None if wants_an_error => "right",
        None => "refused",
        Some(_) if wants_an_error => "lenient",
        Some(found) if found.to_json() == wanted.map_or(Some(Value::Bool(true)), Message::value)?.to_json() => "right",
        Some(_) => "wrong",
    })
}

#[test]
fn no_value_differs_from_the_specification() {
    let Some(folder) = std::env::var_os("KUBEWAKE_CEL_SPEC") else {
        return println!("skipped: KUBEWAKE_CEL_SPEC is not set");
    };
    let mut outcomes = BTreeMap::<_, Vec<_>>::new();
    for name in FILES.split_whitespace() {
        let file = Message::read(&Path::new(&folder).join(name).with_extension("textproto"));
        for test in file.all("section").flat_map(|section| section.all("test")) {
            let text = format!("{name}: {}", test.get("expr").unwrap().text());
            outcomes.entry(outcome_of(test).unwrap_or("skipped")).or_default().push(text);
        }
    }
    for (outcome, tests) in outcomes.iter() {
        println!("{outcome}: {}", tests.len());
    }
    assert_none(outcomes.get("wrong").map_or(&[], Vec::as_slice));
    assert!(outcomes["right"].len() >= LEAST_RIGHT);
}
