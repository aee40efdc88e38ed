//! Keeps reads, whether a cache answered them or the server did.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::{
    Access, Tracker,
    index::ReadIndex,
    read::{Found, Read, Seen},
    scope::{Detail, Scope},
};
use crate::model::{
    change::version_order,
    id::{ReadId, WatchId},
};

/// A reconcile that reads one scope more often than this, as in a loop, is woken by any change of it.
const MAX_READS_ALIKE: usize = 32;

/// Where a watch stood when a request was sent to the server.
#[derive(Clone, Default)]
pub(crate) struct Position {
    version: SmolStr,
    lists: u64,
}

impl Tracker {
    /// Keeps a read that its cache has just answered, or one that rests on no state of it.
    pub fn record(&mut self, mut read: Read) {
        let Some(by) = self.primaries.reading(read.by) else { return };
        read.by = by;
        let beside = self.index_of(read.watch).beside(&read);
        let alike: Vec<_> = beside
            .into_iter()
            .filter_map(|id| self.reads[id].as_ref())
            .filter(|other| other.by == by && other.scope == read.scope)
            .collect();
        if alike.len() >= MAX_READS_ALIKE {
            read =
                Read::new(by, read.scope, read.watch, if read.watch.is_some() { Seen::Anything } else { Seen::Error });
        }
        if alike.iter().any(|other| other.covers(&read)) {
            return;
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.reads.push(None);
            ReadId::from(self.reads.len() - 1)
        });
        self.index_of(read.watch).insert(id, &read);
        self.primaries.at(by.primary).reads.push(id);
        self.reads[id] = Some(read);
    }

    /// Take it before asking the server.
    pub fn position(&mut self, watch: Option<WatchId>) -> Position {
        let Some(watch) = watch.filter(|watch| self.watches.runs(*watch)) else { return Position::default() };
        Position { version: self.watches[watch].streams[0].version.clone(), lists: self.cache(watch).lists }
    }

    /// Keeps a read that the server has answered in this `version`, which an object that was not found lacks.
    ///
    /// The cache may be behind that answer, or may have got past it while it was on its way.
    pub fn record_from_server(&mut self, mut read: Read, before: &Position, version: Option<SmolStr>) {
        if read.watch.is_some_and(|watch| self.access(watch) != Some(Access::Readable)) {
            self.wake_again(read.by, &read.cause(&format!("the watch of {} ended", read.scope)));
            read.watch = None;
        }
        let Some(watch) = read.watch else { return self.record(read) };
        let cached = self.find(watch, &read.scope);
        let has_relisted = self.cache(watch).lists != before.lists;
        let is_same = read.seen.is_true_of(&cached);
        let stream = &self.watches[watch].streams[0];
        let is_newer_than = |newer: &str, older: &str| version_order(newer) > version_order(older);
        let is_past_it = match &version {
            // After a restore, no version can be compared with one from before.
            _ if has_relisted => true,
            _ if is_same || stream.is_listing() => false,
            Some(version) if read.scope.name().is_some() => !is_newer_than(version, &stream.version),
            Some(version) => is_newer_than(&stream.version, version),
            None => cached.objects.iter().any(|object| is_newer_than(&object.resource_version, &before.version)),
        };
        if is_past_it {
            self.wake_again(read.by, &read.cause(&format!("{} changed while it was read", read.scope)));
        } else if !is_same {
            read.ahead_until = Some(version.unwrap_or_default());
        }
        self.record(read);
    }

    pub(super) fn forget(&mut self, id: ReadId) {
        let read = self.reads[id].take().unwrap_or_else(|| unreachable!("{id:?} is dropped twice"));
        self.index_of(read.watch).remove(id, &read);
        self.free.push(id);
    }

    /// Takes a read off its watch.
    pub(super) fn poll_instead(&mut self, id: ReadId) {
        let mut read = self.reads[id].take().unwrap_or_else(|| unreachable!("{id:?} has been dropped"));
        self.index_of(read.watch.take()).remove(id, &read);
        if matches!(read.seen, Seen::Anything) {
            read.seen = Seen::Error;
        }
        self.polled.insert(id, &read);
        self.reads[id] = Some(read);
    }

    /// The scopes to ask the server about, each once.
    pub fn polls(&self) -> Vec<(Scope, Detail)> {
        let mut distinct = BTreeMap::new();
        for read in self.polled.all().into_iter().filter_map(|id| self.reads[id].as_ref()) {
            let key = (&read.scope.kind.named, read.scope.to_string());
            let (_, detail) = distinct.entry(key).or_insert_with(|| (read.scope.clone(), Detail::Metadata));
            *detail = read.seen.needs().max(*detail);
        }
        distinct.into_values().collect()
    }

    /// The server has answered a poll. One that fails tells nothing.
    pub fn polled(&mut self, scope: &Scope, detail: Detail, found: &Found) {
        for id in self.polled.of_scope(scope) {
            let read = self.read(id);
            let had_failed = matches!(read.seen, Seen::Error);
            if read.scope == *scope && read.seen.needs() <= detail && read.seen.update(found) {
                let verb = if had_failed { "can be read" } else { "has changed" };
                self.wake_reader(id, &format!("{scope} {verb}"));
            }
        }
    }

    fn index_of(&mut self, watch: Option<WatchId>) -> &mut ReadIndex {
        match watch {
            Some(watch) => &mut self.cache(watch).reads,
            None => &mut self.polled,
        }
    }
}
