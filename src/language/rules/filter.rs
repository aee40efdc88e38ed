//! The part of a kind that a `watch` or a `waiter` asks the server for. A parameter may stand for any of its values.

use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use smol_str::SmolStr;

use super::{
    Filter,
    file::{Text, WatchEntry},
    params::{Params, unknown_param},
};
use crate::{
    diagnostic::error::{Error, Result, Source},
    input::yaml::Form,
    model::{
        selector::{self, Selector},
        value::{Value, projection::is_identifier},
    },
};

pub(super) fn filter(source: &Arc<Source>, watch: &WatchEntry, params: &Params) -> Result<Filter> {
    // These go into a URL's path and into a field selector.
    let checked = |text: &Option<Text>, what: &str, is_valid: fn(&str) -> bool| -> Result<Option<SmolStr>> {
        let Some(text) = text else { return Ok(None) };
        let place = text.place(source);
        match resolve(text, params).map_err(|error| error.at(&place))? {
            "" if !text.is_empty() => Ok(None),
            value if is_valid(value) => Ok(Some(value.into())),
            value => Err(place.error(format!("`{value}` is not a valid {what}"))),
        }
    };
    let labels = match &watch.labels {
        None => Selector::default(),
        Some(labels) => match &labels.value {
            Form::Short(text) => parse_selector(text, params),
            Form::Long(entries) => {
                entries.0.iter().map(|(key, value)| selector::equals(key, resolve(value, params)?)).collect()
            }
        }
        .map_err(|error| error.at(&labels.place(source)))?,
    };
    Ok(Filter {
        namespace: checked(&watch.namespace, "namespace", is_namespace)?,
        name: checked(&watch.name, "name", is_name)?,
        labels,
    })
}

fn is_namespace(name: &str) -> bool {
    selector::is_dns_name(name) && !name.contains('.')
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control() || "/%,=\\*".contains(c))
}

/// `text`, or the value of the parameter if it is `params.NAME`.
fn resolve<'t>(text: &'t str, params: &'t Params) -> Result<&'t str> {
    let Some(name) = text.strip_prefix("params.") else { return Ok(text) };
    match params.values.get(name) {
        Some(Value::Text(value)) => Ok(value),
        Some(other) => Err(Error::new(format!("this takes a string, and `{text}` is {}", other.type_name()))),
        // With no parameter at all, it can only be meant as it is written.
        None if params.values.is_empty() => Ok(text),
        None => Err(unknown_param(name, params.values.keys())),
    }
}

/// A parameter is either the whole selector, or one of its values.
fn parse_selector(text: &str, params: &Params) -> Result<Selector> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static VALUE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([=(,] *)(params\.\w+)( *(?:[,)]|$))").expect("a valid pattern"));
    let is_whole = text.strip_prefix("params.").is_some_and(is_identifier);
    if is_whole {
        return selector::parse(resolve(text, params)?);
    }
    let mut text = text.to_owned();
    let mut from = 0;
    while let Some(found) = VALUE.captures_at(&text, from).as_ref().and_then(|found: &Captures<'_>| found.get(2)) {
        let range = found.range();
        let value = resolve(found.as_str(), params)?.to_owned();
        // A value must not add terms of its own.
        selector::checked_value(&value)?;
        from = range.start + value.len();
        text.replace_range(range, &value);
    }
    selector::parse(&text)
}

#[cfg(test)]
mod tests {
    use crate::language::rules::load::load_text;

    fn load(watch: &str) -> Result<String, String> {
        let params = "{ns: shop, env: prod, none: '', both: 'a=b,c=d', count: 1}";
        let text = format!("{{version: 1, params: {params}, rules: [{{name: r, watch: {{kind: Pod, {watch}}}}}]}}");
        let rules = load_text("rules", &text).map_err(|error| error.message().to_owned())?;
        let filter = &rules[0].filter;
        Ok(format!("{:?} {:?} {}", filter.namespace, filter.name, filter.labels))
    }

    #[test]
    fn a_parameter_stands_for_any_value_of_a_watch() {
        for (watch, wanted) in [
            ("namespace: params.ns, name: params.env", r#"Some("shop") Some("prod") "#),
            ("namespace: params.none", "None None "),
            ("labels: {env: params.env}", "None None env=prod"),
            ("labels: 'env=params.env,team in (params.ns, params.env)'", "None None env=prod,team in (prod,shop)"),
            ("labels: params.both", "None None a=b,c=d"),
        ] {
            assert_eq!(load(watch).as_deref(), Ok(wanted), "{watch}");
        }
    }

    #[test]
    fn a_watch_that_could_never_match_is_refused() {
        for (watch, wanted) in [
            ("namespace: params.nz", "the rules have no parameter `nz`"),
            ("namespace: object.metadata.namespace", "`object.metadata.namespace` is not a valid namespace"),
            ("name: params.count", "this takes a string, and `params.count` is an integer"),
            ("labels: env=params.both", "`a=b,c=d` is not a valid label value"),
        ] {
            assert_eq!(load(watch), Err(wanted.to_owned()), "{watch}");
        }
    }
}
