//! Plays recordings into an offline engine.

use std::{collections::BTreeSet, path::PathBuf};

use jiff::Timestamp;

use super::{
    digests::{DigestCheck, has_digest},
    merge::{Event, Merged, merge},
    read::{Consumer, Position, Reader},
};
use crate::{
    diagnostic::error::{Error, Result},
    engine::{
        offline::{
            OfflineEngine,
            routes::{Route, Routes},
        },
        watches::stream::Timing,
    },
    language::expr::{eval::Scope, node::Uses},
    model::{
        change::{Change, WatchEventType},
        cluster::RemoteCluster,
        group_kind::GroupKind,
        value::{
            cursor::{Cursor, Read, Unreadable},
            decode::{Object, TypeMeta, decode_object},
        },
    },
    runtime::wire::decoder::Piece,
};

/// What a [`RecordingPlayer`] tells its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    /// The engine's output is that of one whole event or list.
    AfterEvent,
    BeforeReading,
}

pub(crate) struct RecordingPlayer<F> {
    pub engine: OfflineEngine,
    pub events: u64,
    report: F,
    in_snapshot: bool,
    /// Whether any event has been played that was not part of a list.
    has_started: bool,
    /// The kinds that no rule names, as far as they are needed for a suggestion.
    other_kinds: BTreeSet<GroupKind>,
    /// The events of each file so far, while several are read in order to be merged.
    held: Option<Vec<Vec<Event>>>,
    /// The types of the objects that the rules saw.
    types: Vec<TypeMeta>,
    /// A kind whose deletions matter, and came as bare objects if at all.
    lacks_deletions: Option<GroupKind>,
    digests: DigestCheck,
    warnings: Vec<String>,
}

/// A warning if `other`, which no rule names, looks like a kind that one does.
pub(crate) fn misspelt_kind(routes: &Routes, other: &GroupKind) -> Option<String> {
    let is_odd = !other.kind().chars().all(|c| c.is_ascii_alphanumeric());
    let is_meant = |kind: &GroupKind| is_odd || kind.kind().eq_ignore_ascii_case(other.kind());
    let is_misspelt = routes.all().any(|route| route.kind.group() == other.group() && is_meant(&route.kind));
    is_misspelt.then(|| format!("objects of the kind `{other}` were passed over: it is not spelt as in the rules"))
}

impl<E: From<Error>, F: FnMut(&mut OfflineEngine, Moment) -> Result<(), E>> RecordingPlayer<F> {
    pub fn new(engine: OfflineEngine, report: F) -> Self {
        let rules: Vec<_> = engine.core.plan().rules.iter().map(|planned| planned.rule.clone()).collect();
        Self {
            engine,
            events: 0,
            report,
            in_snapshot: false,
            has_started: false,
            other_kinds: BTreeSet::new(),
            held: None,
            types: Vec::new(),
            lacks_deletions: None,
            digests: DigestCheck::new(&rules),
            warnings: Vec::new(),
        }
    }

    /// Gives a warning if the input was cut off. What came before an error has been played.
    #[cfg(any(test, feature = "bench"))]
    pub fn play(&mut self, name: &str, input: impl std::io::Read) -> Result<Option<String>, E> {
        let mut reader = Reader::new(self);
        let read = reader.read(name, input);
        let mut warnings = reader.warnings();
        self.end_reading(read).map(|()| warnings.pop())
    }

    /// Files are merged into the order of their events. A pipe may have no end, so it is played in its turn, as it comes.
    pub fn play_paths(
        &mut self,
        paths: &[PathBuf],
        progress: &dyn Fn(u64),
        warnings: &mut Vec<String>,
    ) -> Result<(), E> {
        let is_stored = |path: &PathBuf| path.is_file() || path.is_dir();
        for together in paths.chunk_by(|a, b| is_stored(a) && is_stored(b)) {
            self.held = (together.len() > 1).then(Vec::new);
            let mut reader = Reader::new(self);
            reader.progress = progress;
            let read = together.iter().try_for_each(|path| reader.read_path(path));
            warnings.extend(reader.warnings());
            self.end_reading(read)?;
        }
        Ok(())
    }

    fn end_reading(&mut self, read: Result<(), E>) -> Result<(), E> {
        let mut files = self.held.take().unwrap_or_default();
        files.retain(|events| !events.is_empty());
        let in_turn = || Merged { initial: Vec::new(), later: files.iter().flatten().collect() };
        let merged = if files.len() > 1 { merge(&files) } else { Some(in_turn()) };
        let Merged { initial, later } = merged.unwrap_or_else(|| {
            let cause =
                "the files hold different objects of the same names at the same time, as those of two clusters do";
            self.warnings.push(format!("{cause}, so they were played one after another"));
            in_turn()
        });
        for event in initial {
            self.begin_snapshot();
            self.has_started |= event.event_type != Some(WatchEventType::Listed);
            self.observe(event);
        }
        later.into_iter().try_for_each(|event| self.apply(event.event_type, Some(event)))?;
        if read.is_err() {
            self.end_snapshot()?;
        }
        read
    }

    /// Ends the playing, and gives a warning for each watched kind of which there was no event. A likely typo is an error.
    pub fn finish(&mut self) -> Result<Vec<String>, E> {
        self.end_snapshot()?;
        let core = &self.engine.core;
        let fixed = core.plan().watches.iter().filter(|watch| watch.is_fixed()).map(|watch| &watch.kind.kind);
        let is_silent = |kind: &&GroupKind| core.watches.of_kind(kind).iter().all(|id| core.watches[*id].events == 0);
        let silent: BTreeSet<_> = fixed.filter(is_silent).collect();
        let mut warnings = std::mem::take(&mut self.warnings);
        let mut expressions = core.plan().rules.iter().flat_map(|planned| planned.rule.expressions());
        let reads_the_clock = expressions.any(|expression| expression.uses.any_of(Uses::CLOCK));
        if reads_the_clock && core.next_timer().is_some() && core.watches.now == Timestamp::UNIX_EPOCH {
            warnings.push("the events have no `time`, as `record` writes it, so `passed` was never true".to_owned());
        }
        for kind in silent {
            let may_be_absent = core.plan().rules.iter().any(|planned| planned.rule.may_be_absent(kind));
            if let Some(meant) = self.other_kinds.iter().find(|other| !may_be_absent && kind.is_typo_of(other)) {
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
        warnings.extend(self.other_kinds.iter().filter_map(|other| misspelt_kind(&self.engine.routes, other)));
        warnings.extend(self.wrong_forms());
        Ok(warnings)
    }

    /// Why rules may have stayed silent although all was read.
    fn wrong_forms(&self) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for named in self.engine.core.plan().watches.iter().map(|watch| &watch.kind) {
            let Some(wanted) = named.version.as_ref().map(|version| named.kind.api_version(version)) else { continue };
            let is_other = |meta: &&TypeMeta| {
                meta.api_version != wanted && GroupKind::of(&meta.api_version, &meta.kind) == named.kind
            };
            warnings.extend(self.types.iter().filter(is_other).map(|TypeMeta { api_version, .. }| {
                format!("the rules name {named}, but its events are of {api_version}, whose fields may differ")
            }));
        }
        warnings.extend(self.lacks_deletions.iter().map(|kind| {
            format!(
                "the states of {kind} come without event types, so a deletion looks like an update: \
                 add `--output-watch-events` to `kubectl get -w`"
            )
        }));
        if self.other_kinds.contains(&GroupKind::new("audit.k8s.io", "Event")) {
            warnings.insert(
                "an audit log holds requests, and not the states of objects, so it was passed over: \
                 use `kubewake record`, or `kubectl get -w --output-watch-events -o json`"
                    .to_owned(),
            );
        }
        warnings
    }

    fn begin_snapshot(&mut self) {
        if !std::mem::replace(&mut self.in_snapshot, true) {
            self.engine.begin_snapshot(if self.has_started { Timing::Later } else { Timing::AtStartUp });
        }
    }

    fn end_snapshot(&mut self) -> Result<(), E> {
        if std::mem::take(&mut self.in_snapshot) {
            self.engine.finish_snapshot();
            (self.report)(&mut self.engine, Moment::AfterEvent)?;
        }
        Ok(())
    }

    /// `event` is `None` if no rule names its kind.
    fn apply(&mut self, event_type: Option<WatchEventType>, event: Option<&Event>) -> Result<(), E> {
        if matches!(event_type, Some(WatchEventType::Listed | WatchEventType::Vanished)) {
            self.begin_snapshot();
        } else {
            self.end_snapshot()?;
            self.has_started = true;
        }
        let Some(event) = event else { return Ok(()) };
        self.observe(event);
        if self.in_snapshot { Ok(()) } else { (self.report)(&mut self.engine, Moment::AfterEvent) }
    }

    fn observe(&mut self, Event { event_type, envelope, meta, object }: &Event) {
        let routes = self.engine.routes.clone();
        let Some(route) = routes.find(meta) else { return };
        if let Some(time) = envelope.time {
            self.engine.advance(time);
        }
        self.engine.cluster = envelope.cluster.as_deref().map(RemoteCluster::named);
        if !self.types.contains(meta) && self.types.len() < 100 {
            self.types.push(meta.clone());
        }
        let event_type = match event_type {
            Some(event_type) => *event_type,
            None if self.engine.knows(route, meta, object) => {
                if self.lacks_deletions.is_none() && self.would_fire_on_deletion(route, object) {
                    self.lacks_deletions = Some(route.kind.clone());
                }
                WatchEventType::Modified
            }
            None => WatchEventType::Added,
        };
        self.engine.apply(route, meta, event_type, object);
    }

    fn would_fire_on_deletion(&self, route: &Route, object: &Object) -> bool {
        let rules = self.engine.core.plan().rules.iter().map(|planned| &planned.rule);
        rules.filter(|rule| rule.watched.named.kind == route.kind).any(|rule| {
            rule.as_rule().is_none_or(|rule| rule.when.decide(Scope::of(Change::Deleted(&object.body))).result.passes())
        })
    }
}

impl<E: From<Error>, F: FnMut(&mut OfflineEngine, Moment) -> Result<(), E>> Consumer for RecordingPlayer<F> {
    type Object = Option<(TypeMeta, Object)>;
    type Error = E;

    fn decode(&mut self, cursor: &mut Cursor<'_>, meta: &TypeMeta) -> Read<Self::Object> {
        let Some(route) = self.engine.routes.find(meta) else {
            if self.other_kinds.len() < 100 {
                self.other_kinds.insert(GroupKind::of(&meta.api_version, &meta.kind));
            }
            return cursor.skip().map(|_| None);
        };
        let offset = cursor.offset();
        let object = decode_object(cursor, &route.projection, meta)?;
        if object.name.is_empty() {
            return Err(Unreadable::Invalid { cause: "the object has no `metadata.name`".to_owned(), offset });
        }
        Ok(Some((meta.clone(), object)))
    }

    fn take(&mut self, piece: Piece<Self::Object>, at: &Position<'_>) -> Result<(), E> {
        let (event_type, decoded) = match piece {
            Piece::Object(event_type, decoded) => (Some(event_type), decoded),
            Piece::Bare(decoded) => (None, decoded),
            _ => return Ok(()),
        };
        self.events += 1;
        if let Some((meta, object)) = decoded.as_ref().filter(|(_, object)| has_digest(&object.body)) {
            self.warnings.extend(self.digests.warning(&GroupKind::of(&meta.api_version, &meta.kind), &object.body));
        }
        let event =
            decoded.map(|(meta, object)| Event { event_type, envelope: at.decoder.envelope.clone(), meta, object });
        match self.held.as_mut().and_then(|files| files.last_mut()) {
            Some(file) => file.extend(event),
            None => self.apply(event_type, event.as_ref())?,
        }
        Ok(())
    }

    fn begin_file(&mut self, is_among_others: bool) {
        if is_among_others || self.held.is_some() {
            self.held.get_or_insert_default().push(Vec::new());
        }
    }

    fn before_reading(&mut self) -> Result<(), E> {
        (self.report)(&mut self.engine, Moment::BeforeReading)
    }
}
