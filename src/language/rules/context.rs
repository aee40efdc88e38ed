//! Kinds, paths and names as they are written in one file, where a parameter may stand for them.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use smol_str::SmolStr;

use super::{
    Filter, Waiver,
    file::{Expression, ParamEntries, Text, WaiverEntry, Watch},
    filter::filter,
    params::Params,
    position::any_kind,
};
use crate::{
    diagnostic::{
        error::{Error, Place, Result, Source},
        text::did_you_mean,
    },
    input::yaml::Form,
    language::{
        expr::syntax::Snippet,
        step::{WrittenKind, WrittenPath},
    },
    model::value::{
        Value,
        projection::{FieldPath, Segment},
    },
};

/// The file that some steps are written in, and the values of the parameters of their mapper or need.
pub(super) struct Context<'c> {
    pub source: &'c Arc<Source>,
    /// A value is absent while a definition is validated by itself.
    pub params: Vec<(String, Value)>,
    places: Vec<Place>,
}

impl<'c> Context<'c> {
    pub fn of_file(source: &'c Arc<Source>) -> Self {
        Self { source, params: Vec::new(), places: Vec::new() }
    }

    /// For validating the definition at `place` by itself.
    pub fn unbound(params: &[String], place: &'c Place) -> Self {
        let places = vec![place.clone(); params.len()];
        Self {
            source: &place.source,
            params: params.iter().map(|param| (param.clone(), Value::Absent)).collect(),
            places,
        }
    }

    /// The context inside the definition that `use: name` stands for, which is in `source` and has `declared`.
    pub fn bind<'d>(
        &self,
        name: &Text,
        with: Option<&ParamEntries>,
        declared: &[String],
        source: &'d Arc<Source>,
    ) -> Result<Context<'d>> {
        let given = with.map_or(&[][..], |with| &with.0);
        if let Some((key, _)) = given.iter().find(|(key, _)| !declared.contains(key)) {
            let help = did_you_mean(key, declared)
                .unwrap_or_else(|| format!("it is `{}({})`", name.value, declared.join(", ")));
            return Err(key
                .place(self.source)
                .error(format!("`{}` has no parameter `{}`", name.value, key.value))
                .help(help));
        }
        let mut inner = Context::of_file(source);
        for param in declared {
            let Some((_, value)) = given.iter().find(|(key, value)| key.value == *param && !value.is_null()) else {
                return Err(name
                    .place(self.source)
                    .error(format!("`{}` needs its parameter `{param}`", name.value))
                    .help(format!("add `with: {{{param}: ...}}` beside `use`")));
            };
            let (value, place) = self.resolve(Value::from(&value.value), value.place(self.source))?;
            inner.params.push((param.clone(), value));
            inner.places.push(place);
        }
        Ok(inner)
    }

    pub fn snippet(&self, text: &Expression) -> Arc<Snippet> {
        Snippet::new(&text.0.value, text.0.place(self.source))
    }

    /// The name of a rule, a wait, a need or a cluster.
    pub fn name(&self, name: &Text, of: &str) -> Result<SmolStr> {
        if name.trim().is_empty() || name.contains(char::is_control) {
            return Err(name.place(self.source).error(format!("a {of}'s name must be one line of text")));
        }
        Ok(name.as_str().into())
    }

    pub fn waivers(&self, entries: &[WaiverEntry]) -> Result<Vec<Waiver>> {
        let waiver = |WaiverEntry { code, matching, reason }: &WaiverEntry| {
            if reason.trim().is_empty() {
                return Err(reason.place(self.source).error("a waiver needs a reason"));
            }
            let place = code.place(self.source);
            let reason = reason.trim().to_owned();
            Ok(Waiver { code: code.value.clone(), matching: matching.clone(), reason, place })
        };
        entries.iter().map(waiver).collect()
    }

    /// A rule's `watch`, or a wait's `waiter`.
    pub fn watch(&self, watch: &Watch, params: &Params) -> Result<(WrittenKind, Filter)> {
        let (kind, place, filter) = match &watch.value {
            Form::Short(kind) => (kind, watch.place(self.source), Filter::default()),
            Form::Long(watch) => {
                (&watch.kind.value, watch.kind.place(self.source), filter(self.source, watch, params)?)
            }
        };
        Ok((WrittenKind { named: kind.parse().map_err(|error: Error| error.at(&place))?, place }, filter))
    }

    /// The value and place of `text`, or of the parameter that it names as `$name`.
    pub fn resolve(&self, value: Value, place: Place) -> Result<(Value, Place)> {
        let Some(name) = value.as_str().strip_prefix('$') else { return Ok((value, place)) };
        match self.params.iter().position(|(param, _)| param == name) {
            Some(index) => Ok((self.params[index].1.clone(), self.places[index].clone())),
            None => Err(place.error(format!("unknown parameter `{name}`")).help(
                did_you_mean(name, self.params.iter().map(|(param, _)| param)).unwrap_or_else(|| {
                    format!("a mapper declares its parameters in its name, as in `children({name})`")
                }),
            )),
        }
    }

    pub fn kind(&self, text: &Text) -> Result<WrittenKind> {
        let (value, place) = self.resolve(Value::text(&text.value), text.place(self.source))?;
        let named = match &value {
            Value::Absent => any_kind(),
            Value::Text(text) => text.parse().map_err(|error: Error| error.at(&place))?,
            other => return Err(place.error(format!("expected a kind, and this is {}", other.type_name()))),
        };
        Ok(WrittenKind { named, place })
    }

    pub fn path(&self, text: &Text) -> Result<WrittenPath> {
        let (value, place) = self.resolve(Value::text(&text.value), text.place(self.source))?;
        let path = if value.is_absent() { Some(FieldPath::default()) } else { parse_path(value.as_str()) };
        let help = "write it as `spec.clusterName`, `spec.resources[*].name` or `metadata.annotations[\"a.io/b\"]`";
        Ok(WrittenPath {
            path: path.ok_or_else(|| place.error(format!("`{}` is not a field path", value.as_str())).help(help))?,
            place,
        })
    }
}

/// Reads `spec.resources[*].name` or `metadata.annotations["a.io/b"]`, with or without a leading `object.`.
fn parse_path(text: &str) -> Option<FieldPath> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static SEGMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^(?:\.([0-9A-Za-z_-]+)|\["([^"]+)"\]|\['([^']+)'\]|\[\*\])"#).expect("a valid pattern")
    });
    let text = format!(".{}", text.trim_start_matches('.'));
    let mut rest = text.strip_prefix(".object").filter(|rest| rest.starts_with('.')).unwrap_or(&text);
    let mut segments = Vec::new();
    while !rest.is_empty() && segments.len() < 64 {
        let found = SEGMENT.captures(rest)?;
        segments.push(
            found.iter().skip(1).flatten().next().map_or(Segment::Each, |key| Segment::Field(key.as_str().into())),
        );
        rest = &rest[found.get(0)?.end()..];
    }
    rest.is_empty().then_some(FieldPath(segments))
}
