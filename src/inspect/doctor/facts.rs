//! What an object says of itself, by the conventions that all kinds share.

use hashbrown::HashSet;
use jiff::Timestamp;
use smol_str::SmolStr;

use crate::model::{
    group_kind::GroupKind,
    value::{
        Value,
        projection::{FieldPath, Keep, Projection, Segment},
    },
};

/// How far below `status` a message is looked for. That of a container's state is four deep.
const MESSAGE_DEPTH: usize = 4;
const MAX_MESSAGES: usize = 3;

/// A condition whose type has one of these words, or ends in "ing", is abnormal when it is true.
const ABNORMAL_WHEN_TRUE: [&str; 11] = [
    "Degraded",
    "Disruption",
    "Error",
    "Fail",
    "Paused",
    "Pressure",
    "Stalled",
    "Suspended",
    "Unavailable",
    "Unhealthy",
    "NotReady",
];
const ABNORMAL_PHASES: [&str; 6] = ["Error", "Failed", "Lost", "Pending", "Terminating", "Unknown"];

/// The fields of `kind` that the functions here read.
pub(super) fn fields(kind: &GroupKind) -> Projection {
    let metadata = |field| FieldPath::of(["metadata", field]);
    let of_each = |list, field: &str| metadata(list).then(Segment::Elements).then(Segment::Field(field.into()));
    let plain = ["creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "finalizers", "labels"];
    let mut paths = Vec::from(plain.map(metadata));
    paths.extend([of_each("managedFields", "time"), of_each("ownerReferences", "controller")]);
    // Of these two the server can then be asked for the metadata alone.
    if !kind.is_secret() && *kind != GroupKind::new("", "ConfigMap") {
        paths.extend(["replicas", "suspend"].map(|field| FieldPath::of(["spec", field])));
        paths.extend([metadata("generation"), FieldPath::of(["status"])]);
    }
    let mut fields = Projection::default();
    for path in &paths {
        fields.add(path, Keep::Whole);
    }
    fields
}

#[derive(Debug, Default)]
pub(super) struct Facts {
    pub created: Option<Timestamp>,
    pub deletion: Option<Box<Deletion>>,
    pub has_status: bool,
    pub has_controller: bool,
    /// How many replicas are ready and how many are wanted, if that is too few.
    pub short_of_replicas: Option<(i64, i64)>,
    /// Its controller has not seen its latest spec.
    pub is_unobserved: bool,
    pub abnormal_phase: Option<&'static str>,
    /// Those that are abnormal, the most telling first.
    pub conditions: Box<[Condition]>,
    /// What its status says outside its conditions.
    pub messages: Box<[String]>,
}

#[derive(Debug)]
pub(super) struct Deletion {
    pub requested: Timestamp,
    /// The end of its grace period, if it has one.
    pub due: Option<Timestamp>,
    pub finalizers: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Condition {
    pub name: SmolStr,
    pub status: SmolStr,
    pub reason: SmolStr,
    pub message: SmolStr,
    pub since: Option<Timestamp>,
}

impl Facts {
    /// Thousands of objects that are stuck for one reason have one message, which `messages` holds once.
    pub fn of(object: &Value, messages: &mut HashSet<SmolStr>) -> Self {
        let metadata = object.field("metadata");
        let status = object.field("status");
        let conditions = abnormal_conditions(status, messages);
        let mut others = Vec::new();
        find_messages(status, "status", "", MESSAGE_DEPTH, &mut others);
        let is_controller = |owner: &Value| *owner.field("controller") == Value::Bool(true);
        Self {
            is_unobserved: is_unobserved(object),
            created: time(metadata.field("creationTimestamp")),
            deletion: deletion(metadata).map(Box::new),
            has_status: !status.entries().is_empty(),
            has_controller: metadata.field("ownerReferences").items().iter().any(is_controller),
            short_of_replicas: short_of_replicas(object, !conditions.is_empty()),
            abnormal_phase: ABNORMAL_PHASES.into_iter().find(|phase| *phase == status.field("phase").as_str()),
            conditions: conditions.into(),
            messages: others.into(),
        }
    }

    /// Whether it should be gone, or have more replicas. Such an object is never passed over in silence.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        match &self.deletion {
            Some(_) => !self.is_in_grace_period(now),
            None => self.short_of_replicas.is_some(),
        }
    }

    pub fn is_in_grace_period(&self, now: Timestamp) -> bool {
        self.deletion.as_ref().is_some_and(|deletion| deletion.due.is_some_and(|due| due > now))
    }

    pub fn shows_something_amiss(&self, now: Timestamp) -> bool {
        self.is_overdue(now) || self.abnormal_phase.is_some() || !self.conditions.is_empty()
    }
}

fn is_unobserved(object: &Value) -> bool {
    let generations =
        number(object.at(["status", "observedGeneration"])).zip(number(object.at(["metadata", "generation"])));
    generations.is_some_and(|(observed, latest)| observed < latest)
}

/// Whether it says that it is not ready or is being changed, and has not ended or been suspended.
pub(super) fn is_unfinished(object: &Value) -> bool {
    let status = object.field("status");
    let is_at_rest = *object.at(["spec", "suspend"]) == Value::Bool(true)
        || ["Succeeded", "Failed"].contains(&status.field("phase").as_str());
    !is_at_rest && (is_unobserved(object) || conditions(status).any(tells_of_work))
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str().parse().ok()
}

fn number(value: &Value) -> Option<i64> {
    if let Value::Int(number) = value { Some(*number) } else { None }
}

/// The last moment at which the object is known to have been written.
pub(super) fn latest_time(object: &Value) -> Option<Timestamp> {
    let metadata = object.field("metadata");
    let writes = metadata.field("managedFields").items().iter().map(|entry| entry.field("time"));
    let transitions = conditions(object.field("status"))
        .flat_map(|condition| ["lastTransitionTime", "lastHeartbeatTime"].map(|key| condition.field(key)));
    writes.chain(transitions).chain([metadata.field("creationTimestamp")]).filter_map(time).max()
}

fn deletion(metadata: &Value) -> Option<Deletion> {
    let due = time(metadata.field("deletionTimestamp"))?;
    let grace = number(metadata.field("deletionGracePeriodSeconds")).filter(|seconds| *seconds > 0);
    let requested = grace.and_then(|seconds| due.checked_sub(jiff::SignedDuration::from_secs(seconds)).ok());
    Some(Deletion {
        requested: requested.unwrap_or(due),
        due: requested.map(|_| due),
        finalizers: metadata.field("finalizers").items().iter().map(|name| name.as_str().to_owned()).collect(),
    })
}

/// Go leaves out a count of zero, so a missing one is believed only of an object that also complains.
fn short_of_replicas(object: &Value, complains: bool) -> Option<(i64, i64)> {
    let count = |field| styles(object.field("status")).find_map(|status| number(status.field(field)));
    let wanted = number(object.at(["spec", "replicas"])).or(count("desiredNumberScheduled"))?;
    let ready = count("readyReplicas")
        .or(count("numberReady"))
        .or(count("availableReplicas"))
        .or(count("replicas").filter(|_| !complains));
    Some((ready.unwrap_or(0), wanted)).filter(|(ready, wanted)| ready < wanted)
}

/// An API that is moving to a new style of status has that under `status.VERSION`. It comes first.
fn styles(status: &Value) -> impl Iterator<Item = &Value> {
    let is_version =
        |key: &str| key.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let versions = status.entries().iter().filter(move |(key, _)| is_version(key)).map(|(_, newer)| newer);
    versions.chain([status])
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    styles(status).flat_map(|status| status.field("conditions").items())
}

fn is_abnormal(name: &str, status: &str) -> bool {
    let is_activity =
        name.ends_with("ing") && !["Progressing", "Running", "Serving"].iter().any(|end| name.ends_with(end));
    let when_true = is_activity || name.starts_with("Rolling") || name.starts_with("Scaling");
    match status {
        "True" => when_true || ABNORMAL_WHEN_TRUE.iter().any(|word| name.contains(word)),
        "False" => !is_abnormal(name, "True"),
        _ => true,
    }
}

/// Healthy objects keep other abnormal conditions for good, such as an `Available` that is Unknown.
fn tells_of_work(condition: &Value) -> bool {
    let [name, status, reason] = ["type", "status", "reason"].map(|key| condition.field(key).as_str());
    match status {
        "True" => ["Reconciling", "RollingOut", "ScalingDown", "ScalingUp"].contains(&name),
        "False" => ["Ready", "Available", "Healthy", "Progressing"].contains(&name) || name.ends_with("Reconciled"),
        _ => name == "Ready" && reason == "Progressing",
    }
}

fn abnormal_conditions(status: &Value, messages: &mut HashSet<SmolStr>) -> Vec<Condition> {
    let mut names = HashSet::new();
    let mut abnormal = Vec::new();
    for condition in conditions(status) {
        let [name, status, reason, message] =
            ["type", "status", "reason", "message"].map(|key| condition.field(key).as_str());
        if names.insert(name) && !name.is_empty() && is_abnormal(name, status) {
            abnormal.push(Condition {
                name: name.into(),
                status: status.into(),
                reason: reason.into(),
                message: messages.get_or_insert_with(message, |text| text.into()).clone(),
                since: time(condition.field("lastTransitionTime")),
            });
        }
    }
    // A summary says "* Type: message" of each of the others.
    let abnormal_names: HashSet<_> = abnormal.iter().map(|condition| condition.name.clone()).collect();
    let is_summary = |condition: &Condition| {
        let first = condition.message.strip_prefix("* ").and_then(|rest| rest.split_once(':'));
        first.is_some_and(|(name, _)| abnormal_names.contains(name))
    };
    abnormal.sort_by_key(|condition| {
        let rank = ["True", "False"].iter().position(|status| *status == condition.status).unwrap_or(2);
        let is_main = condition.name == "Ready" && !condition.message.is_empty();
        (is_summary(condition), !is_main, rank == 2, condition.message.is_empty(), rank)
    });
    let telling = abnormal.iter().filter(|condition| !is_summary(condition)).count();
    abnormal.truncate(telling.max(1));
    abnormal
}

/// Finds fields such as `status.failureMessage`, and `state.waiting.message` of the container that has `name`.
fn find_messages(value: &Value, key: &str, name: &str, depth: usize, found: &mut Vec<String>) {
    for item in value.items() {
        find_messages(item, key, item.field("name").as_str(), depth, found);
    }
    for (field, child) in value.entries() {
        if found.len() == MAX_MESSAGES {
            return;
        }
        match child {
            Value::Text(text) if (field == "message" || field.ends_with("Message")) && !text.is_empty() => {
                let reason = value.field(&field.replace("message", "reason").replace("Message", "Reason")).as_str();
                let label = if name.is_empty() { format!("{key}.{field}") } else { format!("{name}: {key}") };
                found.push(if reason.is_empty() {
                    format!("{label}: {text}")
                } else {
                    format!("{label} ({reason}): {text}")
                });
            }
            Value::Text(reason) if field == "reason" && value.field("message").as_str().is_empty() => {
                let owner = if name.is_empty() { String::new() } else { format!("{name}: ") };
                found.extend(
                    (!["", "Completed"].contains(&reason.as_str())).then(|| format!("{owner}{key} ({reason})")),
                );
            }
            _ if depth > 1 && field != "conditions" => find_messages(child, field, name, depth - 1, found),
            _ => {}
        }
    }
}
