//! Warning Events, by the object that they are about.

use hashbrown::HashMap;
use jiff::Timestamp;
use smol_str::SmolStr;

use crate::{
    conventions::health::{number, time},
    model::{
        group_kind::GroupKind,
        kind::ObjectKey,
        value::{Value, decode::Object},
    },
};

/// What is read of an Event, in either of its two APIs.
pub(super) const FIELDS: [&str; 14] = [
    "count",
    "deprecatedCount",
    "deprecatedFirstTimestamp",
    "deprecatedLastTimestamp",
    "eventTime",
    "firstTimestamp",
    "involvedObject",
    "lastTimestamp",
    "message",
    "note",
    "reason",
    "regarding",
    "series",
    "type",
];

pub(super) fn is_event(kind: &GroupKind) -> bool {
    kind.kind() == "Event" && ["", "events.k8s.io"].contains(&kind.group())
}

/// All the Warning Events of one object that have one reason.
pub(super) struct Warning {
    pub reason: SmolStr,
    /// The latest.
    pub message: SmolStr,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub repeats: bool,
    /// The name of the Event that has the message.
    event: SmolStr,
}

/// The kind without its group, which not every Event gives; the namespace; and the name.
pub(super) type Subject = [SmolStr; 3];

pub(super) fn subject(event: &Value) -> Subject {
    let about = either(event, ["involvedObject", "regarding"]);
    ["kind", "namespace", "name"].map(|key| about.field(key).as_str().into())
}

pub(super) fn subject_of(object: &ObjectKey) -> Subject {
    [object.kind().into(), object.namespace.clone(), object.name.clone()]
}

fn either<'v>(event: &'v Value, [core, newer]: [&str; 2]) -> &'v Value {
    if event.field(core).is_absent() { event.field(newer) } else { event.field(core) }
}

#[derive(Default)]
pub(super) struct Events(HashMap<Subject, Vec<Warning>>);

impl Events {
    /// Gives the last time in the Event.
    pub fn add(&mut self, Object { name, body, .. }: &Object) -> Option<Timestamp> {
        let first =
            time(either(body, ["firstTimestamp", "deprecatedFirstTimestamp"])).or(time(body.field("eventTime")));
        let last = time(either(body, ["lastTimestamp", "deprecatedLastTimestamp"]));
        let last = last.max(time(body.at(["series", "lastObservedTime"]))).max(first);
        if body.field("type").as_str() != "Warning" {
            return last;
        }
        let count = number(either(body, ["count", "deprecatedCount"])).max(number(body.at(["series", "count"])));
        let new = Warning {
            reason: body.field("reason").as_str().into(),
            message: either(body, ["message", "note"]).as_str().into(),
            first,
            last,
            repeats: count > Some(1),
            event: name.clone(),
        };
        let warnings = self.0.entry(subject(body)).or_default();
        match warnings.iter_mut().find(|known| known.reason == new.reason) {
            Some(known) => known.merge(new),
            None => warnings.push(new),
        }
        warnings.sort_by(|a, b| (b.last, &a.reason).cmp(&(a.last, &b.reason)));
        last
    }

    /// The latest first.
    pub fn about(&self, object: &ObjectKey) -> &[Warning] {
        if self.0.is_empty() { &[] } else { self.0.get(&subject_of(object)).map_or(&[], Vec::as_slice) }
    }
}

impl Warning {
    /// The order of the input has no say. Of two at one time, the longer message tells more.
    fn merge(&mut self, mut other: Self) {
        if (other.last, other.message.len(), &other.event) > (self.last, self.message.len(), &self.event) {
            std::mem::swap(self, &mut other);
        }
        self.repeats |= other.repeats || other.event != self.event;
        self.first = self.first.into_iter().chain(other.first).min();
    }
}
