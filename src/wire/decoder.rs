//! Tells watch events, bare objects and lists apart, and takes a list of any length one item at a time.

use jiter::Peek;
use smol_str::SmolStr;

use super::buffer::JsonBuffer;
use crate::{
    model::change::WatchEventType,
    value::{
        Value,
        cursor::{Cursor, Read},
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

#[derive(Clone, Default)]
struct List {
    items_are: TypeMeta,
    metadata: Value,
    has_begun: bool,
}

#[derive(Default)]
pub(crate) struct EventDecoder {
    pub documents: JsonBuffer,
    list: Option<List>,
}

enum Start<T> {
    Whole(Piece<T>),
    List(List),
}

impl EventDecoder {
    pub fn new(documents: JsonBuffer) -> Self {
        Self { documents, list: None }
    }

    /// The next piece, or `None` if the documents need more text or have ended.
    pub fn next<T>(&mut self, decode: &mut impl Decode<T>) -> Read<Option<Piece<T>>> {
        if self.list.is_none() {
            if !self.documents.skip_filler() {
                return Ok(None);
            }
            match self.documents.parse(|cursor| read_start(cursor, decode))? {
                None => return Ok(None),
                Some(Start::Whole(piece)) => return Ok(Some(piece)),
                Some(Start::List(list)) => self.list = Some(list),
            }
        }
        let Some(list) = &mut self.list else { return Ok(None) };
        let piece = self.documents.parse(|cursor| read_in_list(cursor, list, decode))?;
        match piece {
            Some(Piece::ListEnd { .. }) => self.list = None,
            Some(_) => list.has_begun = true,
            None => {}
        }
        Ok(piece)
    }
}

fn read_start<T>(cursor: &mut Cursor<'_>, decode: &mut impl Decode<T>) -> Read<Start<T>> {
    if cursor.peek()? != Peek::Object {
        return Err(cursor.invalid("expected a watch event, an object or a list"));
    }
    let (mut event_type, mut listed) = (SmolStr::default(), false);
    let (mut meta, mut metadata_at) = (TypeMeta::default(), None);
    let (mut piece, mut object_at) = (None, None);
    let mut first = true;
    while let Some(key) = cursor.key(std::mem::take(&mut first))? {
        match key {
            "type" => event_type = optional_text(cursor)?,
            "listed" => listed = cursor.skip()? == b"true",
            "apiVersion" => meta.api_version = optional_text(cursor)?,
            "kind" => meta.kind = optional_text(cursor)?,
            "object" if !event_type.is_empty() && meta.kind.is_empty() => {
                piece = Some(read_event(cursor, &event_type, decode)?)
            }
            "object" => object_at = Some(offset_of_skipped(cursor)?),
            "metadata" => metadata_at = Some(offset_of_skipped(cursor)?),
            "items" if meta.kind.is_empty() || meta.kind.ends_with("List") => {
                if cursor.peek()? == Peek::Array {
                    let metadata =
                        metadata_at.map(|at| revisit(cursor, at, decode_whole)).transpose()?.unwrap_or_default();
                    meta.kind = meta.kind.strip_suffix("List").unwrap_or_default().into();
                    return Ok(Start::List(List { items_are: meta, metadata, has_begun: false }));
                }
                cursor.skip()?;
            }
            _ => drop(cursor.skip()?),
        }
    }
    Ok(Start::Whole(match (piece, object_at) {
        (Some(piece), _) => piece.inferred_from_a_list(listed),
        (None, Some(at)) if meta.kind.is_empty() || meta.kind == "WatchEvent" => {
            revisit(cursor, at, |cursor| read_event(cursor, &event_type, decode))?.inferred_from_a_list(listed)
        }
        _ if !event_type.is_empty() && meta.kind.is_empty() => return Err(cursor.invalid("the event has no `object`")),
        // Go writes a list of nothing as `null`.
        _ if meta.kind.ends_with("List") && !names_an_object(cursor, metadata_at)? => {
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

fn read_in_list<T>(cursor: &mut Cursor<'_>, list: &List, decode: &mut impl Decode<T>) -> Read<Piece<T>> {
    if cursor.element(!list.has_begun)? {
        if cursor.peek()? != Peek::Object {
            return Err(cursor.invalid("an item of the list is not an object"));
        }
        return Ok(Piece::Object(WatchEventType::Listed, decode(cursor, &list.items_are)?));
    }
    let mut metadata = list.metadata.clone();
    while let Some(key) = cursor.key(false)? {
        if key == "metadata" {
            metadata = decode_whole(cursor)?;
        } else {
            cursor.skip()?;
        }
    }
    Ok(list_end(&metadata))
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
