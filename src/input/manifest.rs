//! The YAML of Kubernetes objects, in any style, turned into the JSON that kubectl would send.

use std::{borrow::Cow, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use hashbrown::{HashMap, HashSet};
use serde_json::{Map, Value as Json};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::{
    scalar,
    yaml::{self, MAX_ALIASED_BYTES, MAX_ALIASED_NODES, MAX_DEPTH},
};
use crate::diagnostic::error::{Error, Place, Result, Source};

/// The server refuses a boolean under keys that end so, and so `name: n` can only mean the letter.
const TEXT_KEY_ENDINGS: [&str; 4] = ["name", "Name", "namespace", "Namespace"];
const TEXT_MAP_KEYS: [&str; 3] = ["annotations", "labels", "matchLabels"];

/// Appends the JSON of each document that is not empty. It stops as soon as a document, or an item of a list, has come
/// to more than `limit` bytes.
pub(crate) fn to_json(source: &Arc<Source>, limit: usize, json: &mut Vec<u8>) -> Result<()> {
    let mut converter = Converter {
        events: Parser::new_from_str(&source.text).map_while(|event| {
            let (event, span) = event.ok()?;
            Some((event, span.start.byte_offset().unwrap_or_default()))
        }),
        offset: 0,
        object_start: json.len(),
        object_offset: 0,
        json,
        limit,
        nodes: 0,
        anchors: HashMap::new(),
        aliased_nodes: 0,
        aliased_bytes: 0,
    };
    let converted = if is_far_too_large(&source.text, limit) { Err(Refusal::TooLarge) } else { converter.documents() };
    let Err(refusal) = converted else { return Ok(()) };
    let error_at = |offset, message| Place::new(source, offset..offset).error(message);
    Err(match refusal {
        Refusal::TooLarge => {
            error_at(converter.object_offset, format!("the object is larger than the limit of {} MiB", limit >> 20))
        }
        // The reader of rule files has the words for each kind of mistake.
        Refusal::Invalid => yaml::parse_with_any_numbers::<Json>(source)
            .err()
            .unwrap_or_else(|| error_at(converter.offset, "this YAML has no form in JSON".to_owned())),
    })
}

/// Whether `text` is no list and cannot be within the limit. To parse as far as the limit takes seconds.
fn is_far_too_large(text: &str, limit: usize) -> bool {
    let far = limit.saturating_mul(2);
    if text.len() <= far
        || text.trim_start_matches("---").trim_start().starts_with(['-', '['])
        || text.contains("items")
    {
        return false;
    }
    let without_comments = text.lines().map(|line| line.split_once('#').map_or(line, |(before, _)| before));
    without_comments.map(|line| line.trim().len()).sum::<usize>() > far
}

/// The same as values, whatever their size.
pub(crate) fn parse(source: &Arc<Source>) -> Result<Vec<Json>> {
    let mut json = Vec::new();
    to_json(source, usize::MAX, &mut json)?;
    let documents = serde_json::Deserializer::from_slice(&json).into_iter();
    documents.collect::<Result<_, _>>().map_err(|cause| Error::new(format!("{}: {cause}", source.name)))
}

enum Refusal {
    TooLarge,
    Invalid,
}

/// What the place of a node says about it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Document,
    Items,
    Text,
    TextMap,
    Other,
}

struct Converter<'j, E> {
    events: E,
    /// Where the last event is in the YAML.
    offset: usize,
    json: &'j mut Vec<u8>,
    /// Where the present document or item starts in the JSON, and in the YAML.
    object_start: usize,
    object_offset: usize,
    limit: usize,
    nodes: usize,
    /// The JSON of each anchored node, and how many nodes it has.
    anchors: HashMap<usize, (Vec<u8>, usize)>,
    aliased_nodes: usize,
    aliased_bytes: usize,
}

impl<'y, E: Iterator<Item = (Event<'y>, usize)>> Converter<'_, E> {
    fn next(&mut self) -> Result<Event<'y>, Refusal> {
        let (event, offset) = self.events.next().ok_or(Refusal::Invalid)?;
        self.offset = offset;
        Ok(event)
    }

    fn documents(&mut self) -> Result<(), Refusal> {
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(()),
                event if event.is_node() => {
                    let start = self.json.len();
                    self.begin_object();
                    self.node(event, Role::Document, 0)?;
                    if self.json[start..] == *b"null" {
                        self.json.truncate(start);
                    }
                }
                _ => {}
            }
        }
    }

    fn begin_object(&mut self) {
        self.object_start = self.json.len();
        self.object_offset = self.offset;
    }

    fn node(&mut self, event: Event<'y>, role: Role, depth: usize) -> Result<(), Refusal> {
        let start = self.json.len();
        let nodes_before = self.nodes;
        let anchor = event.anchor_id();
        if event.tag().is_some_and(|tag| tag.core_suffix().is_none() && !is_binary(tag)) {
            return Err(Refusal::Invalid);
        }
        self.nodes += 1;
        match event {
            Event::Scalar { value, style, tag, .. } => {
                let value = scalar_value(value, style, tag.as_deref(), role).ok_or(Refusal::Invalid)?;
                self.write(&value)?;
            }
            Event::Alias { anchor_id, .. } => {
                let (json, nodes) = self.anchors.get(&anchor_id).ok_or(Refusal::Invalid)?;
                self.json.extend_from_slice(json);
                self.nodes += nodes;
                self.aliased_nodes += nodes;
                self.aliased_bytes += json.len();
            }
            Event::SequenceStart { .. } if depth < MAX_DEPTH => self.sequence(role, depth)?,
            Event::MappingStart { .. } if depth < MAX_DEPTH => self.mapping(role, depth)?,
            _ => return Err(Refusal::Invalid),
        }
        if let Some(anchor) = anchor {
            self.aliased_bytes += self.json.len() - start;
            self.anchors.insert(anchor, (self.json[start..].to_vec(), self.nodes - nodes_before));
        }
        if self.aliased_nodes > MAX_ALIASED_NODES || self.aliased_bytes > MAX_ALIASED_BYTES {
            return Err(Refusal::Invalid);
        }
        if self.json.len().saturating_sub(self.object_start) > self.limit {
            return Err(Refusal::TooLarge);
        }
        Ok(())
    }

    fn write(&mut self, value: &impl serde::Serialize) -> Result<(), Refusal> {
        serde_json::to_writer(&mut *self.json, value).map_err(|_| Refusal::Invalid)
    }

    fn write_key(&mut self, key: &str) -> Result<(), Refusal> {
        self.write(&key)?;
        self.json.push(b':');
        Ok(())
    }

    /// Each member is followed by a comma, and the last of those gives way to the bracket.
    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
    }

    fn sequence(&mut self, role: Role, depth: usize) -> Result<(), Refusal> {
        self.json.push(b'[');
        loop {
            let event = self.next()?;
            if matches!(role, Role::Document | Role::Items) {
                self.begin_object();
            }
            if matches!(event, Event::SequenceEnd { .. }) {
                self.close(b']');
                return Ok(());
            }
            self.node(event, Role::Other, depth + 1)?;
            self.json.push(b',');
        }
    }

    fn mapping(&mut self, role: Role, depth: usize) -> Result<(), Refusal> {
        self.json.push(b'{');
        let first_entry = self.json.len();
        let mut keys = HashSet::new();
        let mut merged = Vec::new();
        while let Some((key, is_merge)) = self.key()? {
            let entry = self.json.len();
            let event = self.next()?;
            if is_merge {
                self.node(event, Role::Other, depth + 1)?;
                match serde_json::from_slice(&self.json.split_off(entry)).map_err(|_| Refusal::Invalid)? {
                    Json::Array(maps) => merged.extend(maps),
                    Json::Null => {}
                    map => merged.push(map),
                }
                continue;
            }
            self.write_key(&key)?;
            self.node(event, role_under(role, &key), depth + 1)?;
            self.json.push(b',');
            // To the reader of the JSON, `items` ahead of `kind` would make a list of any object.
            if key == "kind" && keys.contains("items") {
                let length = self.json.len() - entry;
                self.json[first_entry..].rotate_right(length);
            }
            if !keys.insert(key) {
                return Err(Refusal::Invalid);
            }
        }
        for map in merged {
            let entries: Map<_, _> = serde_json::from_value(map).map_err(|_| Refusal::Invalid)?;
            for (key, value) in entries {
                if keys.insert(key.clone().into()) {
                    self.write_key(&key)?;
                    self.write(&value)?;
                    self.json.push(b',');
                }
            }
        }
        self.close(b'}');
        Ok(())
    }

    /// The next key as it is written, and whether it is `<<`. There is none at the end of the mapping.
    fn key(&mut self) -> Result<Option<(Cow<'y, str>, bool)>, Refusal> {
        match self.next()? {
            Event::MappingEnd { .. } => Ok(None),
            Event::Scalar { value, style, anchor_id, .. } => {
                if anchor_id != 0 {
                    self.anchors.insert(anchor_id, (Json::from(&*value).to_string().into_bytes(), 1));
                }
                let is_merge = value == "<<" && style.is_plain();
                Ok(Some((value, is_merge)))
            }
            Event::Alias { anchor_id, .. } => {
                let (json, _) = self.anchors.get(&anchor_id).ok_or(Refusal::Invalid)?;
                self.aliased_bytes += json.len();
                let key: String = serde_json::from_slice(json).map_err(|_| Refusal::Invalid)?;
                Ok(Some((key.into(), false)))
            }
            _ => Err(Refusal::Invalid),
        }
    }
}

fn role_under(parent: Role, key: &str) -> Role {
    if parent == Role::TextMap || TEXT_KEY_ENDINGS.iter().any(|ending| key.ends_with(ending)) {
        Role::Text
    } else if TEXT_MAP_KEYS.contains(&key) {
        Role::TextMap
    } else if parent == Role::Document && key == "items" {
        Role::Items
    } else {
        Role::Other
    }
}

fn is_binary(tag: &Tag) -> bool {
    tag.original() == "!!binary"
}

fn scalar_value(text: Cow<'_, str>, style: ScalarStyle, tag: Option<&Tag>, role: Role) -> Option<Json> {
    match tag {
        Some(tag) if is_binary(tag) => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
            Some(String::from_utf8_lossy(&bytes).into())
        }
        Some(tag) if tag.core_suffix() != Some("str") => scalar::resolve(&text),
        None if style.is_plain() => {
            let is_word = |value: &Json| value.is_boolean() && !["true", "false"].contains(&&*text.to_lowercase());
            let value = scalar::resolve(&text).filter(|value| role != Role::Text || !is_word(value));
            Some(value.unwrap_or_else(|| text.into()))
        }
        _ => Some(text.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn convert(text: &str, limit: usize) -> Result<String> {
        let mut json = Vec::new();
        to_json(&Source::new("input", text), limit, &mut json).map(|()| String::from_utf8(json).unwrap())
    }

    #[test]
    fn anchors_merges_and_tags_are_resolved() {
        let text = "a: &a {x: 1, z: [yes]}\nb: {x: 2, <<: [*a, {w: !!str 010, z: 0}]}\nc: !!binary aGk=\n---\n---\n{}";
        let wanted = json!({"a": {"x": 1, "z": [true]}, "b": {"x": 2, "z": [true], "w": "010"}, "c": "hi"});
        assert_eq!(parse(&Source::new("input", text)).unwrap(), [wanted, json!({})]);
    }

    #[test]
    fn the_limit_is_for_each_item_and_nothing_past_it_is_parsed() {
        let numbers = |count| vec!["1"; count].join(", ");
        let item = format!("{{a: [{}]}}", numbers(40));
        assert!(convert(&format!("{{items: [{item}, {item}, {item}], kind: List}}"), 100).is_ok());
        // The mistake at the end would be the error, if the parser got there.
        let large = format!("{{a: [{}, *unknown", numbers(2000));
        for (text, line) in
            [(large.clone(), 1), (large.replace('a', "b: items, a"), 1), (format!("{{items: [{item},\n {large}"), 2)]
        {
            let error = convert(&text, 100).unwrap_err();
            assert!(error.message().contains("larger than the limit"), "{error}");
            assert_eq!(error.place().unwrap().line(), line);
        }
    }
}
