//! Reading users' YAML: limits, and errors that point at a place.

use std::{
    fmt,
    marker::PhantomData,
    ops::{Deref, Range},
    sync::Arc,
};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor, value},
};
use serde_saphyr::{
    Location, NonFiniteFloatPolicy, Spanned,
    granit_parser::{Event, Parser},
};

use super::stack::on_large_stack;
use crate::diagnostic::{
    error::{Error, Place, Result, Source},
    text::did_you_mean,
};

/// The most that the aliases of one text may stand for, all told.
pub(super) const MAX_ALIASED_NODES: usize = 250_000;
pub(crate) const MAX_ALIASED_BYTES: usize = 64 << 20;
pub(super) const MAX_DEPTH: usize = 128;

const MISSING: &str = "the value is missing";
const QUOTE_COMMAS: &str = "inside `{...}` YAML ends a value at a comma: put the whole expression in quotes";
const QUOTE_IT: &str = "YAML reads a leading `!` as a tag: put the whole expression in quotes";

/// Every document in `source` that is not empty.
pub(crate) fn parse<T: DeserializeOwned + Send>(source: &Arc<Source>) -> Result<Vec<T>> {
    parse_with(source, NonFiniteFloatPolicy::Reject)
}

/// The same for a text with Kubernetes objects in it, where `12e4567` is no mistake. Their values come out right only
/// in [`manifest`](super::manifest).
pub(crate) fn parse_with_any_numbers<T: DeserializeOwned + Send>(source: &Arc<Source>) -> Result<Vec<T>> {
    parse_with(source, NonFiniteFloatPolicy::PassThrough)
}

fn parse_with<T: DeserializeOwned + Send>(source: &Arc<Source>, floats: NonFiniteFloatPolicy) -> Result<Vec<T>> {
    on_large_stack(|| parse_on_this_stack(source, floats), |cause| Error::new(format!("{}: {cause}", source.name)))
}

fn parse_on_this_stack<T: DeserializeOwned>(source: &Arc<Source>, floats: NonFiniteFloatPolicy) -> Result<Vec<T>> {
    refuse_tags(source)?;
    let mut options = serde_saphyr::options! {
        strict_booleans: true,
        non_finite_float_policy: floats,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            // The limit on aliases starts anew with each document, and this one does not.
            max_nodes: source.text.len() + MAX_ALIASED_NODES,
            max_total_scalar_bytes: source.text.len() + MAX_ALIASED_BYTES,
            max_documents: usize::MAX,
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
    };
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_NODES;
    serde_saphyr::from_str_multiple_with_options(&source.text, options).map_err(|error| explain(source, &error))
}

/// Whether `text` gives a node a name, by which text that follows may refer to it.
pub(crate) fn has_anchor(text: &str) -> bool {
    let anchor = |(event, _): (Event<'_>, _)| event.anchor_id().is_some();
    text.contains('&') && Parser::new_from_str(text).map_while(Result::ok).any(anchor)
}

/// To YAML, `when: !a && b` is the text `b` with a tag and an anchor. Nothing here has a use for tags.
fn refuse_tags(source: &Arc<Source>) -> Result<()> {
    if !source.text.contains('!') {
        return Ok(());
    }
    let refuse = |tag| Err(Place::new(source, tag).error("an unquoted value cannot start with `!`").help(QUOTE_IT));
    for event in Parser::new_from_str(&source.text) {
        let (event, span) = match event {
            Ok(event) => event,
            // Other syntax errors are left to the real reading, which reports them better.
            Err(error) => {
                return leading_bang(source, error.marker().byte_offset()).map_or(Ok(()), |at| refuse(at..at + 1));
            }
        };
        if let Some(tag) =
            event.tag().filter(|tag| tag.core_suffix().is_none() && !tag.original().starts_with("!!binary"))
        {
            let start = span.tag_start().unwrap_or(span.start).byte_offset().unwrap_or_default();
            return refuse(start..start + tag.original().len());
        }
    }
    Ok(())
}

/// Where an unquoted value starts with `!`, on the line of a syntax error and before it. `!a || b` is such an error.
fn leading_bang(source: &Source, error_at: Option<usize>) -> Option<usize> {
    let before = &source.text[..source.text.ceil_char_boundary(error_at? + 1)];
    let line_start = before.trim_end_matches('\n').rfind('\n').map_or(0, |newline| newline + 1);
    let (head, _) = before[line_start..].split_once('!')?;
    let starts_a_value = head.trim_start_matches([' ', '-']).is_empty() || head.trim_end().ends_with(':');
    (starts_a_value && !head.contains(['"', '\'', '#'])).then_some(line_start + head.len())
}

/// The limit that `error` is about, in our words.
fn exceeded_limit(error: &serde_saphyr::Error) -> Option<String> {
    use serde_saphyr::{Error as Yaml, budget::BudgetBreach as Breach};
    let too_deep = || format!("the YAML is nested deeper than the limit of {MAX_DEPTH} levels");
    match error {
        Yaml::Budget { breach: Breach::Depth { .. }, .. } => Some(too_deep()),
        Yaml::ExternalMessage { msg, .. } if msg.contains("recursion limit") => Some(too_deep()),
        Yaml::AliasReplayLimitExceeded { .. }
        | Yaml::Budget {
            breach:
                Breach::Nodes { .. }
                | Breach::ScalarBytes { .. }
                | Breach::RecordedAnchorBytes { .. }
                | Breach::RecordedAnchorEvents { .. },
            ..
        } => Some(format!(
            "the YAML aliases stand for more than the limit of {MAX_ALIASED_NODES} nodes or {} MiB",
            MAX_ALIASED_BYTES >> 20
        )),
        _ => None,
    }
}

fn explain(source: &Arc<Source>, error: &serde_saphyr::Error) -> Error {
    let explained = if let serde_saphyr::Error::SerdeUnknownField { field, expected, .. } = error.original_error() {
        let known = || format!("the keys here are {}", expected.join(", "));
        let split = field.contains([')', ']']).then(|| QUOTE_COMMAS.to_owned());
        Error::new(format!("unknown key `{field}`"))
            .help(split.or_else(|| did_you_mean(field, expected)).unwrap_or_else(known))
    } else if let Some(message) = exceeded_limit(error.original_error()) {
        Error::new(message)
    } else {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let message = message.lines().next().unwrap_or_default();
        Error::new(match message.rsplit_once(" at line ").map_or(message, |(cause, _)| cause) {
            "null is not allowed here" => MISSING,
            "invalid u32" => "expected a whole number, without quotes",
            "expected mapping start" => "expected a mapping, of the form `key: value`",
            "expected sequence start" => "expected a list",
            cause => cause,
        })
    };
    let Some(location) = error.location() else {
        return Error::new(format!("{}: {}", source.name, explained.message()));
    };
    let mut range = byte_range(&location);
    if location.span().byte_offset().is_none() {
        // The scanner's errors count characters.
        let in_bytes = |chars| source.text.char_indices().nth(chars).map_or(source.text.len(), |(at, _)| at);
        range = in_bytes(range.start)..in_bytes(range.end);
    }
    let place = Place::new(source, range);
    let line = place.line_text();
    let help = (line.contains(" ? ") && line.contains(" : "))
        .then_some("YAML reads ` : ` as the end of a key: put the whole expression in quotes");
    // It looks like a space, and the parser may stumble only on a later line.
    let pasted = (1..).zip(source.text.lines().take(place.line())).find(|(_, line)| {
        !line.trim_start().starts_with('#')
            && (line.contains(":\u{a0}") || line.trim_start_matches(' ').starts_with('\u{a0}'))
    });
    let pasted = pasted.map(|(number, _)| format!("line {number} has a no-break space where YAML needs a plain one"));
    explained.at(&place).maybe_help(help.map(str::to_owned)).maybe_help(pasted)
}

fn byte_range(location: &Location) -> Range<usize> {
    let span = location.span();
    let start = usize::try_from(span.byte_offset().unwrap_or(span.offset())).unwrap_or_default();
    start..start + usize::try_from(span.byte_len().unwrap_or(span.len())).unwrap_or_default()
}

/// A value, and where in its file it was written.
#[derive(Clone, Debug)]
pub(crate) struct Located<T> {
    pub value: T,
    pub range: Range<usize>,
}

impl<T> Located<T> {
    pub fn place(&self, source: &Arc<Source>) -> Place {
        Place::new(source, self.range.clone())
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { range: byte_range(&spanned.defined), value: spanned.value })
    }
}

/// For an optional key that must have a value if it is there: an empty `when:` is a mistake, and not "always".
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// A mapping in the order written, with the place of each key.
#[derive(Clone, Debug)]
pub(crate) struct Entries<T>(pub Vec<(Located<String>, T)>);

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EntriesVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for EntriesVisitor<T> {
            type Value = Entries<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a mapping")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Entries)
            }
        }

        deserializer.deserialize_map(EntriesVisitor(PhantomData))
    }
}

/// A value that may be written in a short or a long form. Serde's `untagged` would lose places and causes.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema), schemars(untagged, inline))]
pub(crate) enum Form<Short, Long> {
    Short(Short),
    Long(Long),
}

/// Tells the two sides of a [`Form`] apart: a scalar is always short and a mapping always long.
pub(crate) trait ShortForm {
    /// Whether a list is the short form, and not the long one.
    const IS_LIST: bool;
}

impl ShortForm for String {
    const IS_LIST: bool = false;
}

impl<T> ShortForm for Vec<T> {
    const IS_LIST: bool = true;
}

impl<'de, S: Deserialize<'de> + ShortForm, L: Deserialize<'de>> Deserialize<'de> for Form<S, L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct FormVisitor<S, L>(PhantomData<(S, L)>);

        impl<'de, S: Deserialize<'de> + ShortForm, L: Deserialize<'de>> Visitor<'de> for FormVisitor<S, L> {
            type Value = Form<S, L>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                S::deserialize(value::StrDeserializer::new(text)).map(Form::Short)
            }

            fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
                Err(E::custom(MISSING))
            }

            fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self::Value, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_f64<E: de::Error>(self, value: f64) -> Result<Self::Value, E> {
                self.visit_str(&format!("{value:?}"))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
                let list = value::SeqAccessDeserializer::new(list);
                if S::IS_LIST {
                    S::deserialize(list).map(Form::Short)
                } else {
                    L::deserialize(ListAsWritten(list)).map(Form::Long)
                }
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                L::deserialize(value::MapAccessDeserializer::new(map)).map(Form::Long)
            }
        }

        deserializer.deserialize_any(FormVisitor(PhantomData))
    }
}

/// A list that does not stand for a mapping. Serde would take its items for a struct's fields, by their position.
struct ListAsWritten<D>(D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for ListAsWritten<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: &[&str], _: V) -> Result<V::Value, D::Error> {
        Err(de::Error::custom(format!("expected one value or a mapping of {}, and this is a list", keys.join(", "))))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Gives `$wrapper<T>` the JSON Schema of `$written`.
#[cfg(feature = "cli")]
macro_rules! schema_as {
    ($wrapper:ident, $written:ty) => {
        impl<T: schemars::JsonSchema> schemars::JsonSchema for $wrapper<T> {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                <$written>::schema_name()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                generator.subschema_for::<$written>()
            }
        }
    };
}

#[cfg(feature = "cli")]
schema_as!(Located, T);
#[cfg(feature = "cli")]
schema_as!(Entries, std::collections::BTreeMap<String, T>);
