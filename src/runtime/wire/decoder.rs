//! Tells watch events, bare objects and lists apart, and takes a list of any length one item at a time.

use std::collections::VecDeque;

use jiff::Timestamp;
use jiter::Peek;
use smol_str::SmolStr;

use super::buffer::JsonBuffer;
use crate::model::{
    change::WatchEventType,
    value::{
        Value,
        cursor::{Cursor, Read, Unreadable},
        decode::{TypeMeta, decode_whole, optional_text},
    },
};

#[derive(Debug)]
pub(crate) enum Piece<T> {
    /// A watch event, or an item of a list.
    Object(WatchEventType, T),
    /// An object that says nothing of what happened to it.
    Bare(T),
    Bookmark {
        resource_version: SmolStr,
        /// It follows the last item of a streaming list.
        ends_list: bool,
    },
    /// The server's `Status`, in a watch event of type `ERROR`.
    Error(Value),
    ListEnd {
        resource_version: SmolStr,
        continue_token: SmolStr,
    },
}

/// Reads the object at the cursor. It is given the type that the list around it implies, which may be empty.
pub(crate) trait Decode<T>: FnMut(&mut Cursor<'_>, &TypeMeta) -> Read<T> {}

impl<T, F: FnMut(&mut Cursor<'_>, &TypeMeta) -> Read<T>> Decode<T> for F {}

/// What `kubewake record` writes beside an event's `type`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Envelope {
    pub time: Option<Timestamp>,
    /// The `namespace/name` of the workload cluster that the event is from.
    pub cluster: Option<SmolStr>,
    /// Beside a bookmark: the lists that have not come to their end.
    pub incomplete: Option<Value>,
}

#[derive(Default)]
struct List {
    metadata: Value,
    has_begun: bool,
    /// Whether the list has said its `kind`. With its keys sorted, it does so only after the items.
    has_kind: bool,
    /// The text of the items that say no kind of their own, until the list has said it.
    held: VecDeque<Vec<u8>>,
    has_ended: bool,
}

#[derive(Default)]
pub(crate) struct EventDecoder {
    pub documents: JsonBuffer,
    /// Takes whatever is not a list for a bare object, even if it looks like an event.
    pub without_events: bool,
    /// That of the last piece.
    pub envelope: Envelope,
    /// The type of the items of the last list. The kind is empty for kubectl's `List`.
    pub items_are: TypeMeta,
    list: Option<List>,
}

enum Start<T> {
    Whole(Piece<T>),
    List(List),
}

impl EventDecoder {
    /// The next piece, or `None` if the documents need more text or have ended.
    pub fn next<T>(&mut self, decode: &mut impl Decode<T>) -> Read<Option<Piece<T>>> {
        let Self { documents, without_events, envelope, items_are, .. } = self;
        if self.list.is_none() {
            if !documents.skip_filler() {
                return Ok(None);
            }
            match documents.parse(|cursor| read_start(cursor, *without_events, envelope, items_are, decode))? {
                None => return Ok(None),
                Some(Start::Whole(piece)) => return Ok(Some(piece)),
                Some(Start::List(list)) => self.list = Some(list),
            }
        }
        let Some(list) = &mut self.list else { return Ok(None) };
        while !list.has_ended {
            match documents.parse(|cursor| read_in_list(cursor, list, items_are, decode))? {
                None => return Ok(None),
                Some(InList::Item(item)) => {
                    list.has_begun = true;
                    return Ok(Some(Piece::Object(WatchEventType::Listed, item)));
                }
                Some(InList::WithoutKind(text)) => {
                    list.has_begun = true;
                    list.held.push_back(text);
                }
                Some(InList::End) => list.has_ended = true,
            }
        }
        if let Some(text) = list.held.pop_front() {
            // An offset into the held text would point at some other line of the documents.
            let item = decode(&mut Cursor::new(&text), items_are).map_err(|error| Unreadable::Invalid {
                cause: format!("in the list that ends here, {error}"),
                offset: 0,
            })?;
            return Ok(Some(Piece::Object(WatchEventType::Listed, item)));
        }
        Ok(self.list.take().map(|list| list_end(&list.metadata)))
    }
}

fn read_start<T>(
    cursor: &mut Cursor<'_>,
    without_events: bool,
    envelope: &mut Envelope,
    items_are: &mut TypeMeta,
    decode: &mut impl Decode<T>,
) -> Read<Start<T>> {
    *envelope = Envelope::default();
    match cursor.peek()? {
        Peek::Object => {}
        _ if without_events => return Ok(Start::Whole(Piece::Bare(decode(cursor, &TypeMeta::default())?))),
        _ => return Err(cursor.invalid("expected a watch event, an object or a list")),
    }
    let mut beside_type = Envelope::default();
    let mut event_type = SmolStr::default();
    let mut listed = false;
    let mut meta = TypeMeta::default();
    let mut metadata_at = None;
    let mut piece = None;
    let mut object_at = None;
    let mut first = true;
    while let Some(key) = cursor.key(std::mem::take(&mut first))? {
        match key {
            "type" | "object" if without_events => drop(cursor.skip()?),
            "time" => beside_type.time = optional_text(cursor)?.parse().ok(),
            "cluster" => beside_type.cluster = Some(optional_text(cursor)?).filter(|name| name.contains('/')),
            "incomplete" => beside_type.incomplete = Some(decode_whole(cursor)?),
            "type" => event_type = optional_text(cursor)?,
            "listed" => listed = cursor.skip()? == b"true",
            "apiVersion" => meta.api_version = optional_text(cursor)?,
            "kind" => meta.kind = optional_text(cursor)?,
            "object" if !event_type.is_empty() && meta.kind.is_empty() => {
                piece = Some(read_event(cursor, &event_type, decode)?)
            }
            "object" => object_at = Some(offset_of_skipped(cursor)?),
            "metadata" => metadata_at = Some(offset_of_skipped(cursor)?),
            "items" if meta.kind.is_empty() || is_list(&meta.kind) => {
                if cursor.peek()? == Peek::Array {
                    let metadata =
                        metadata_at.map(|at| revisit(cursor, at, decode_whole)).transpose()?.unwrap_or_default();
                    let has_kind = !meta.kind.is_empty();
                    *items_are = of_items(meta);
                    return Ok(Start::List(List { metadata, has_kind, ..List::default() }));
                }
                cursor.skip()?;
            }
            _ => drop(cursor.skip()?),
        }
    }
    if meta.kind.is_empty() || meta.kind == "WatchEvent" {
        *envelope = beside_type;
    }
    Ok(Start::Whole(match (piece, object_at) {
        (Some(piece), _) => piece.inferred_from_a_list(listed),
        (None, Some(at)) if meta.kind.is_empty() || meta.kind == "WatchEvent" => {
            revisit(cursor, at, |cursor| read_event(cursor, &event_type, decode))?.inferred_from_a_list(listed)
        }
        _ if !event_type.is_empty() && meta.kind.is_empty() => return Err(cursor.invalid("the event has no `object`")),
        // Go writes a list of nothing as `null`.
        _ if is_list(&meta.kind) && !names_an_object(cursor, metadata_at)? => {
            *items_are = of_items(meta);
            list_end(&metadata_at.map(|at| revisit(cursor, at, decode_whole)).transpose()?.unwrap_or_default())
        }
        _ => Piece::Bare(revisit(cursor, 0, |cursor| decode(cursor, &TypeMeta::default()))?),
    }))
}

fn names_an_object(cursor: &mut Cursor<'_>, metadata_at: Option<usize>) -> Read<bool> {
    metadata_at
        .map_or(Ok(false), |at| revisit(cursor, at, decode_whole).map(|metadata| !metadata.field("name").is_absent()))
}

fn read_event<T>(cursor: &mut Cursor<'_>, event_type: &str, decode: &mut impl Decode<T>) -> Read<Piece<T>> {
    if cursor.peek()? != Peek::Object {
        return Err(cursor.invalid("the event's `object` is not an object"));
    }
    let seen = match event_type {
        "ADDED" => WatchEventType::Added,
        "MODIFIED" => WatchEventType::Modified,
        "DELETED" => WatchEventType::Deleted,
        "BOOKMARK" => {
            let bookmark = decode_whole(cursor)?;
            return Ok(Piece::Bookmark {
                resource_version: bookmark.at(["metadata", "resourceVersion"]).as_str().into(),
                ends_list: bookmark.at(["metadata", "annotations", "k8s.io/initial-events-end"]).as_str() == "true",
            });
        }
        "ERROR" => return decode_whole(cursor).map(Piece::Error),
        _ => return Err(cursor.invalid("the event's `type` must be ADDED, MODIFIED, DELETED, BOOKMARK or ERROR")),
    };
    Ok(Piece::Object(seen, decode(cursor, &TypeMeta::default())?))
}

fn of_items(list: TypeMeta) -> TypeMeta {
    TypeMeta { kind: list.kind.strip_suffix("List").unwrap_or_default().into(), ..list }
}

enum InList<T> {
    Item(T),
    WithoutKind(Vec<u8>),
    End,
}

fn read_in_list<T>(
    cursor: &mut Cursor<'_>,
    list: &mut List,
    items_are: &mut TypeMeta,
    decode: &mut impl Decode<T>,
) -> Read<InList<T>> {
    if cursor.element(!list.has_begun)? {
        if cursor.peek()? != Peek::Object {
            return Err(cursor.invalid("an item of the list is not an object"));
        }
        if !list.has_kind && TypeMeta::peek(cursor)?.kind.is_empty() {
            return Ok(InList::WithoutKind(cursor.skip()?.to_vec()));
        }
        return decode(cursor, items_are).map(InList::Item);
    }
    while let Some(key) = cursor.key(false)? {
        match key {
            "metadata" => list.metadata = decode_whole(cursor)?,
            "apiVersion" => items_are.api_version = optional_text(cursor)?,
            "kind" => *items_are = of_items(TypeMeta { kind: optional_text(cursor)?, ..items_are.clone() }),
            _ => drop(cursor.skip()?),
        }
    }
    Ok(InList::End)
}

fn list_end<T>(metadata: &Value) -> Piece<T> {
    let text = |key| metadata.field(key).as_str().into();
    Piece::ListEnd { resource_version: text("resourceVersion"), continue_token: text("continue") }
}

fn offset_of_skipped(cursor: &mut Cursor<'_>) -> Read<usize> {
    let offset = cursor.offset();
    cursor.skip().map(|_| offset)
}

/// Reads at an earlier `offset`, and comes back.
fn revisit<T>(cursor: &mut Cursor<'_>, offset: usize, read: impl FnOnce(&mut Cursor<'_>) -> Read<T>) -> Read<T> {
    let here = cursor.offset();
    cursor.seek(offset);
    let value = read(cursor)?;
    cursor.seek(here);
    Ok(value)
}

impl<T> Piece<T> {
    /// `kubewake record` marks with `"listed":true` the events that it made up from a list.
    fn inferred_from_a_list(self, listed: bool) -> Self {
        match self {
            Self::Object(WatchEventType::Deleted, object) if listed => Self::Object(WatchEventType::Vanished, object),
            Self::Object(_, object) if listed => Self::Object(WatchEventType::Listed, object),
            other => other,
        }
    }
}

/// A list that passed for one object would hide all its items.
pub(crate) fn is_list(kind: &str) -> bool {
    kind.ends_with("List") || kind.eq_ignore_ascii_case("list")
}
