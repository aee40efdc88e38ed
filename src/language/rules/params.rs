//! Parameters: constants that a file declares with a default, and that a user may set.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value as Json;

use super::file::ParamEntries;
use crate::{
    diagnostic::{
        error::{Error, Place, Result, Source},
        text::did_you_mean,
    },
    model::value::{Value, projection::is_identifier},
};

#[derive(Clone, Debug)]
struct Declared {
    default: Value,
    place: Place,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Params {
    declared: BTreeMap<String, Declared>,
    pub values: BTreeMap<String, Value>,
}

impl Params {
    /// Several files may declare one parameter, if they agree on its default.
    pub(super) fn declare(&mut self, source: &Arc<Source>, entries: &ParamEntries) -> Result<()> {
        for (name, default) in &entries.0 {
            let place = name.place(source);
            let default = Value::from(&default.value);
            if !is_identifier(name) {
                let message = format!("`{}` cannot be the name of a parameter", name.value);
                return Err(place.error(message).help("use letters, digits and `_`"));
            }
            if default.is_absent() {
                let message = format!("the parameter `{}` has no default", name.value);
                return Err(place.error(message).help("the default gives it its type; for empty text write `\"\"`"));
            }
            match self.declared.get(name.as_str()) {
                Some(first) if first.default == default => {}
                Some(first) => {
                    let message = format!("there is already a parameter named `{}`, with another default", name.value);
                    return Err(place.error(message).help(format!("the first one is at {}", first.place)));
                }
                None => {
                    self.values.insert(name.value.clone(), default.clone());
                    self.declared.insert(name.value.clone(), Declared { default, place });
                }
            }
        }
        Ok(())
    }

    /// Takes `text` as it is if the default is text, and otherwise as JSON.
    pub(super) fn set_text(&mut self, name: &str, text: &str) -> Result<()> {
        let is_text = matches!(self.find(name)?.default, Value::Text(_));
        let json = if is_text { None } else { serde_json::from_str(text).ok() };
        self.set(name, &json.unwrap_or_else(|| Json::from(text)))
    }

    pub(super) fn set(&mut self, name: &str, json: &Json) -> Result<()> {
        let Declared { default, place } = self.find(name)?;
        let value = Value::from(json);
        let example = match (default, &value) {
            (Value::Float(_), Value::Int(_)) => None,
            _ if default.type_name() == value.type_name() => None,
            (Value::List(_), _) => Some("[\"a\", \"b\"]".to_owned()),
            (Value::Map(_), _) => Some("{\"a\": \"b\"}".to_owned()),
            _ => Some(default.to_json().to_string()),
        };
        if let Some(example) = example {
            let wanted = default.type_name();
            let given = value.type_name();
            return Err(Error::new(format!("the parameter `{name}` takes {wanted}, and this is {given}"))
                .help(format!("write it like `{example}`; its default, at {place}, gives it its type")));
        }
        self.values.insert(name.to_owned(), value);
        Ok(())
    }

    fn find(&self, name: &str) -> Result<&Declared> {
        self.declared.get(name).ok_or_else(|| unknown_param(name, self.declared.keys()))
    }
}

pub(crate) fn unknown_param<'n>(name: &str, declared: impl IntoIterator<Item = &'n String>) -> Error {
    let declared: Vec<_> = declared.into_iter().map(String::as_str).collect();
    let help = did_you_mean(name, &declared).unwrap_or_else(|| match declared[..] {
        [] => "a rule file declares its parameters under `params`, and these rules have none".to_owned(),
        _ => format!("the parameters are {}", declared.join(", ")),
    });
    Error::new(format!("the rules have no parameter `{name}`")).help(help)
}
