//! Files of events and objects, in the forms that kubectl and the API server write, played into an offline engine.

use std::{
    collections::BTreeSet,
    io::{self, Read as _},
    path::Path,
};

use crate::{
    diagnostic::{
        error::{Error, Result, Source},
        text::printable,
    },
    engine::replayer::{Replayer, Route, Routes},
    input::{
        files,
        yaml::{self, Located},
    },
    model::{change::WatchEventType, group_kind::GroupKind},
    value::{
        cursor::{Cursor, Read, Unreadable},
        decode::{Object, TypeMeta, decode_object},
    },
    wire::{
        buffer::JsonBuffer,
        decoder::{EventDecoder, Piece},
    },
};

/// YAML is read whole, so unlike JSON it has a greatest size.
pub(crate) const MAX_YAML_BYTES: usize = 64 << 20;

/// Takes what it can from the text that has arrived, and says whether it took anything.
pub(crate) trait Consumer {
    type Error: From<Error>;

    fn take(&mut self, pieces: &mut EventDecoder) -> Read<Result<bool, Self::Error>>;

    /// The next read may block, so what has been worked out so far should be shown.
    fn before_reading(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

pub(crate) fn open(path: &Path) -> Result<std::fs::File> {
    std::fs::File::open(path).map_err(|cause| Error::new(format!("cannot read {}: {cause}", path.display())))
}

/// Hands `input`, which is JSON or YAML, to `consumer` as JSON. Gives a warning if the input was cut off.
pub(crate) fn read<C: Consumer>(
    name: &str,
    input: impl io::Read,
    consumer: &mut C,
) -> Result<Option<String>, C::Error> {
    let mut input = files::decoded(input);
    let unreadable = |cause: io::Error| Error::new(format!("cannot read {name}: {cause}"));
    let mut head = Vec::new();
    let is_json = loop {
        let mut chunk = [0; 4096];
        let count = input.read(&mut chunk).map_err(unreadable)?;
        head.extend_from_slice(&chunk[..count]);
        match looks_like_json(&head) {
            None if count > 0 && head.len() < 1 << 18 => {}
            answer => break answer.unwrap_or(true),
        }
    };
    let mut input = head.as_slice().chain(input);
    if !is_json {
        return read_yaml(name, input, consumer);
    }

    let mut pieces = EventDecoder::default();
    loop {
        match consumer.take(&mut pieces) {
            Ok(took) => {
                if took? {
                    continue;
                }
            }
            Err(error) => return explain(name, &pieces.documents, error).map_err(Into::into),
        }
        if pieces.documents.has_ended() {
            return Ok(None);
        }
        consumer.before_reading()?;
        let count = input.read(pieces.documents.room_counting_lines()).map_err(unreadable)?;
        pieces.documents.filled(count);
    }
}

/// `None` if it is too early to tell. YAML's flow style also opens with a brace, but does not quote its first key.
fn looks_like_json(head: &[u8]) -> Option<bool> {
    let is_filler = |line: &&[u8]| line.starts_with(b"#") || line.starts_with(b"//") || b"--".starts_with(line);
    let lines = head.split(|byte| *byte == b'\n').map(|line| line.strip_prefix(b"---").unwrap_or(line).trim_ascii());
    let marks = lines.filter(|line| !is_filler(line)).flatten();
    let mut marks = marks.filter(|byte| !b"[] \t".contains(byte));
    Some(*marks.next()? == b'{' && matches!(marks.next()?, b'"' | b'}'))
}

fn explain(name: &str, documents: &JsonBuffer, error: Unreadable) -> Result<Option<String>> {
    let text = documents.unparsed();
    let first_line = text.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    // A line that was written to its end and holds half an event is broken; anything else that ends early was cut off.
    let is_broken_line =
        first_line.ends_with(b"\n") && first_line.starts_with(b"{") && first_line.trim_ascii().len() > 1;
    let (line, cause) = match error {
        Unreadable::Incomplete if !is_broken_line => {
            let line = documents.line(text.len() - text.trim_ascii_start().len());
            return Ok(Some(cut_off(name, line)));
        }
        Unreadable::Invalid { cause, offset } if !is_broken_line || offset + 1 < first_line.len() => {
            (documents.line(offset), cause)
        }
        _ => (documents.line(0), "the line ends in the middle of a value".to_owned()),
    };
    Err(Error::new(format!("{name}:{line}: {cause}")))
}

fn cut_off(name: &str, line: usize) -> String {
    format!("{}:{line}: the file is cut off here, so its last value is left out", printable(name))
}

fn read_yaml<C: Consumer>(name: &str, input: impl io::Read, consumer: &mut C) -> Result<Option<String>, C::Error> {
    let source = files::read_text(name, input, MAX_YAML_BYTES)?;
    let mut warning = None;
    let documents = yaml::parse::<Located<serde_json::Value>>(&source).or_else(|error| {
        // An error in a last line that was never ended: the documents before that one are whole.
        let last_line = source.text.split('\n').count();
        let is_cut_off = !source.text.ends_with('\n') && error.place().is_some_and(|place| place.line() == last_line);
        let Some((whole, _)) = source.text.rsplit_once("\n---").filter(|_| is_cut_off) else { return Err(error) };
        warning = Some(cut_off(name, whole.split('\n').count() + 1));
        yaml::parse(&Source::new(name, whole))
    });
    for document in documents.map_err(Error::without_its_line)? {
        let at = |cause: String| Error::new(format!("{name}:{}: {cause}", document.place(&source).line()));
        let mut pieces = EventDecoder::new(JsonBuffer::of(document.value.to_string().into_bytes()));
        while consumer.take(&mut pieces).map_err(|error| at(error.to_string()))?? {}
    }
    Ok(warning)
}

/// What a [`Player`] tells its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    /// The engine's output is that of one whole event or list.
    AfterEvent,
    BeforeReading,
}

/// Plays recordings into an engine, one after another.
pub(crate) struct Player<F> {
    pub engine: Replayer,
    pub events: u64,
    report: F,
    in_snapshot: bool,
    /// Whether any event has been played that was not part of a list.
    has_started: bool,
    /// The kinds that no rule names, as far as they are needed for a suggestion.
    other_kinds: BTreeSet<GroupKind>,
}

type Routed<'r> = Option<(&'r Route, TypeMeta, Object)>;

impl<E: From<Error>, F: FnMut(&mut Replayer, Moment) -> Result<(), E>> Player<F> {
    pub fn new(engine: Replayer, report: F) -> Self {
        Self { engine, events: 0, report, in_snapshot: false, has_started: false, other_kinds: BTreeSet::new() }
    }

    /// Gives a warning if the input was cut off. What came before an error has been played.
    pub fn play(&mut self, name: &str, input: impl io::Read) -> Result<Option<String>, E> {
        let result = read(name, input, self);
        if result.is_err() {
            self.end_snapshot()?;
        }
        result
    }

    /// Ends the playing, and gives a warning for each watched kind of which there was no event. A likely typo is an error.
    pub fn finish(&mut self) -> Result<Vec<String>, E> {
        self.end_snapshot()?;
        let core = &self.engine.core;
        let watches = core.plan().watches.iter().enumerate();
        let silent: BTreeSet<_> =
            watches.filter(|(watch, _)| core.watch_stats(*watch).0 == 0).map(|(_, watch)| &watch.kind.kind).collect();
        let mut warnings = Vec::new();
        for kind in silent {
            if let Some(meant) = self.other_kinds.iter().find(|other| kind.is_typo_of(other)) {
                let error = Error::new(format!("unknown kind `{kind}`: no event is of it"))
                    .help(format!("did you mean `{meant}`?"));
                let mut written = core.plan().rules.iter().flat_map(|planned| planned.rule.written_kinds());
                return Err(written
                    .find(|written| written.named.kind == *kind)
                    .map_or(error.clone(), |written| error.at(&written.place))
                    .into());
            }
            warnings.push(format!("the rules watch {kind}, and no event is of it"));
        }
        for other in &self.other_kinds {
            let is_odd = !other.kind().chars().all(|c| c.is_ascii_alphanumeric());
            let is_meant = |kind: &GroupKind| is_odd || kind.kind().eq_ignore_ascii_case(other.kind());
            if self.engine.routes.all().any(|route| route.kind.group() == other.group() && is_meant(&route.kind)) {
                warnings
                    .push(format!("objects of the kind `{other}` were passed over: it is not spelt as in the rules"));
            }
        }
        Ok(warnings)
    }

    fn end_snapshot(&mut self) -> Result<(), E> {
        if std::mem::take(&mut self.in_snapshot) {
            self.engine.finish_snapshot();
            (self.report)(&mut self.engine, Moment::AfterEvent)?;
        }
        Ok(())
    }

    fn decode<'r>(&mut self, routes: &'r Routes, cursor: &mut Cursor<'_>, implied: &TypeMeta) -> Read<Routed<'r>> {
        let start = cursor.offset();
        let missing = |what: &str| Unreadable::Invalid { cause: format!("the object has no `{what}`"), offset: start };
        let meta = if implied.kind.is_empty() { TypeMeta::peek(cursor)? } else { implied.clone() };
        if meta.kind.is_empty() || meta.api_version.is_empty() {
            return Err(missing(if meta.kind.is_empty() { "kind" } else { "apiVersion" }));
        }
        let Some(route) = routes.find(&meta) else {
            if self.other_kinds.len() < 100 {
                self.other_kinds.insert(GroupKind::of(&meta.api_version, &meta.kind));
            }
            return cursor.skip().map(|_| None);
        };
        let object = decode_object(cursor, &route.projection, &meta)?;
        if object.name.is_empty() { Err(missing("metadata.name")) } else { Ok(Some((route, meta, object))) }
    }

    fn apply(&mut self, seen: Option<WatchEventType>, routed: Routed<'_>) -> Result<(), E> {
        self.events += 1;
        if !matches!(seen, Some(WatchEventType::Listed | WatchEventType::Vanished)) {
            self.end_snapshot()?;
            self.has_started = true;
        } else if !std::mem::replace(&mut self.in_snapshot, true) {
            self.engine.begin_snapshot(!self.has_started);
        }
        let Some((route, meta, object)) = routed else { return Ok(()) };
        let seen = seen.unwrap_or_else(|| {
            if self.engine.knows(route, &object) { WatchEventType::Modified } else { WatchEventType::Added }
        });
        self.engine.apply(route, &meta, seen, &object);
        if self.in_snapshot { Ok(()) } else { (self.report)(&mut self.engine, Moment::AfterEvent) }
    }
}

impl<E: From<Error>, F: FnMut(&mut Replayer, Moment) -> Result<(), E>> Consumer for Player<F> {
    type Error = E;

    fn take(&mut self, pieces: &mut EventDecoder) -> Read<Result<bool, E>> {
        let routes = self.engine.routes.clone();
        Ok(
            match pieces
                .next(&mut |cursor: &mut Cursor<'_>, implied: &TypeMeta| self.decode(&routes, cursor, implied))?
            {
                None => Ok(false),
                Some(Piece::Object(seen, routed)) => self.apply(Some(seen), routed).map(|()| true),
                Some(Piece::Bare(routed)) => self.apply(None, routed).map(|()| true),
                Some(Piece::Bookmark { .. } | Piece::Error(_) | Piece::ListEnd { .. }) => Ok(true),
            },
        )
    }

    fn before_reading(&mut self) -> Result<(), E> {
        (self.report)(&mut self.engine, Moment::BeforeReading)
    }
}
