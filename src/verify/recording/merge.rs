//! Puts the events of several files into the order in which they happened.

use hashbrown::{HashMap, HashSet};
use jiff::Timestamp;

use crate::{
    model::{
        change::WatchEventType,
        group_kind::group_of,
        value::decode::{Object, TypeMeta},
    },
    runtime::wire::decoder::Envelope,
};

pub(super) struct Event {
    /// `None` for a bare object.
    pub event_type: Option<WatchEventType>,
    pub envelope: Envelope,
    pub meta: TypeMeta,
    pub object: Object,
}

impl Event {
    fn kind(&self) -> (Option<&str>, &str, &str) {
        (self.envelope.cluster.as_deref(), group_of(&self.meta.api_version), &self.meta.kind)
    }

    fn key(&self) -> ((Option<&str>, &str, &str), &str, &str) {
        (self.kind(), &self.object.namespace, &self.object.name)
    }

    fn version(&self) -> Option<u64> {
        self.object.resource_version.parse().ok()
    }

    /// Whether it may show an object that was there before its file was begun. `kubectl get -w` says `ADDED` of those.
    fn may_be_initial(&self) -> bool {
        match self.event_type {
            None | Some(WatchEventType::Listed) => true,
            Some(WatchEventType::Added) => self.envelope.time.is_none(),
            Some(_) => false,
        }
    }
}

#[derive(Default)]
pub(super) struct Merged<'e> {
    /// What was there at the start. Nothing may be mapped until all of it is in.
    pub initial: Vec<&'e Event>,
    pub later: Vec<&'e Event>,
}

struct Placed<'e> {
    event: &'e Event,
    file: usize,
    /// Whether it is in the run of first states that its file starts with.
    is_leading: bool,
    /// Its time or its `resourceVersion`. After the leading run, never less than that of an earlier event of the file.
    moment: i128,
}

/// `None` if the files tell of two objects of one name at once, as those of two clusters do.
///
/// Without times, the resource versions give the order. Kubernetes promises that only within a kind, although it holds
/// across kinds that share an etcd; so whether a state is initial is decided within its kind.
pub(super) fn merge(files: &[Vec<Event>]) -> Option<Merged<'_>> {
    let has_times = files.iter().flatten().all(|event| event.envelope.time.is_some());
    let mut placed = Vec::new();
    for (file, events) in files.iter().enumerate() {
        let mut names = HashSet::new();
        let mut is_leading = true;
        let mut latest = None;
        for event in events {
            is_leading = is_leading && event.may_be_initial() && names.insert(event.key());
            let own = if has_times {
                event.envelope.time.map(Timestamp::as_nanosecond)
            } else {
                event.version().filter(|_| event.envelope.cluster.is_none()).map(i128::from)
            };
            latest = latest.max(own).or(Some(i128::MAX));
            let moment = own.filter(|_| is_leading).or(latest).unwrap_or_default();
            placed.push(Placed { event, file, is_leading, moment });
        }
    }
    // The sort is stable, so what has neither a time nor a version stays as it was given.
    placed.sort_by_key(|placed| placed.moment);

    let mut merged = Merged::default();
    let mut last = HashMap::<_, &Placed<'_>>::new();
    let mut replaced = HashSet::new();
    let mut changed_kinds = HashSet::new();
    for now in &placed {
        let event = now.event;
        let before = last.get(&now.event.key()).copied();
        if let Some(before) = before {
            let old = &before.event.object.uid;
            let new = &event.object.uid;
            if old != new && !old.is_empty() && !new.is_empty() {
                replaced.insert(old);
                if replaced.contains(new) && before.file != now.file {
                    return None;
                }
            } else if before.file != now.file && event.version().is_some() && is_repeated(before.event, event) {
                continue;
            }
        }
        last.insert(event.key(), now);
        if now.is_leading && before.is_none() && !changed_kinds.contains(&event.kind()) {
            merged.initial.push(event);
        } else {
            if !now.is_leading {
                changed_kinds.insert(event.kind());
            }
            merged.later.push(event);
        }
    }
    Some(merged)
}

/// Whether `event` tells nothing that `before` has not, as when two files overlap.
fn is_repeated(before: &Event, event: &Event) -> bool {
    let progress = |event: &Event| {
        (event.version(), matches!(event.event_type, Some(WatchEventType::Deleted | WatchEventType::Vanished)))
    };
    progress(event) <= progress(before)
}
