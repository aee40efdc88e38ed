//! What an object says of its own health.

mod builtin;
mod conditions;
mod fields;
#[cfg(test)]
mod tests;

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use crate::{
    conventions::words,
    diagnostic::text::counted,
    model::{builtin_kinds, group_kind::GroupKind, value::Value},
};

pub(crate) use self::builtin::PROVISIONER;

/// More signs than this say nothing new.
const MAX_SIGNS: usize = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    Failed,
    NotReady,
    /// It was suspended or scaled to zero on purpose.
    Paused,
    Well,
    /// It has run to its end, and succeeded.
    Completed,
    /// It is on its way out in good time, or it has ended and its controller speaks for it.
    Retired,
    /// It says nothing.
    #[default]
    Silent,
}

impl State {
    pub fn is_unwell(self) -> bool {
        matches!(self, Self::Failed | Self::NotReady)
    }
}

/// How much a sign says, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    Failure,
    NotReady,
    /// Work is under way, as in a rollout.
    Activity,
    Pause,
    /// Healthy objects show this too. It is worth reading only once something else is amiss.
    Minor,
}

/// One thing that is amiss, in the object's own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sign {
    pub weight: Weight,
    /// A condition's type, or the path of a field. It is empty if the message is a whole sentence.
    pub subject: SmolStr,
    pub value: SmolStr,
    pub reason: SmolStr,
    pub message: SmolStr,
    pub since: Option<Timestamp>,
}

impl Sign {
    pub fn sentence(weight: Weight, message: impl Into<SmolStr>) -> Self {
        let [subject, value, reason] = Default::default();
        Self { weight, subject, value, reason, message: message.into(), since: None }
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.subject)?;
        if !self.value.is_empty() {
            write!(f, " is {}", self.value)?;
        }
        if !self.reason.is_empty() && self.reason != self.subject {
            write!(f, " ({})", self.reason)?;
        }
        let colon = if self.subject.is_empty() || self.message.is_empty() { "" } else { ": " };
        write!(f, "{colon}{}", self.message)
    }
}

#[derive(Debug)]
pub(crate) struct Deletion {
    pub requested: Timestamp,
    /// The end of its grace period, if it has one.
    pub due: Option<Timestamp>,
    pub finalizers: Vec<SmolStr>,
}

#[derive(Debug, Default)]
pub(crate) struct Health {
    state: State,
    /// The most telling first.
    pub signs: Box<[Sign]>,
    pub deletion: Option<Box<Deletion>>,
    /// It looks well between two crashes, and counts as failed until this time.
    failed_until: Option<Timestamp>,
    pub has_status: bool,
    /// It shows that its controller has yet to look at it, or at its latest spec.
    pub is_unobserved: bool,
}

/// What has been found in one object so far.
#[derive(Default)]
struct Evidence {
    signs: Vec<Sign>,
    /// What it says of itself as a whole: that it is well, has completed, is paused or has retired.
    claim: State,
    failed_until: Option<Timestamp>,
    is_unobserved: bool,
}

impl Evidence {
    /// Of two claims, the one that says more stays.
    fn claim(&mut self, claim: State) {
        let order = [State::Silent, State::Well, State::Completed, State::Paused, State::Retired];
        let rank = |state| order.iter().position(|known| *known == state);
        if rank(claim) > rank(self.claim) {
            self.claim = claim;
        }
    }

    fn has(&self, weight: Weight) -> bool {
        self.signs.iter().any(|sign| sign.weight == weight)
    }

    fn state(&self) -> State {
        match self.claim {
            State::Paused | State::Retired => self.claim,
            _ if self.has(Weight::Failure) => State::Failed,
            State::Completed => State::Completed,
            _ if self.has(Weight::NotReady) || self.has(Weight::Activity) => State::NotReady,
            claim => claim,
        }
    }
}

impl Health {
    /// It reads the object's `metadata`, `spec` and `status`.
    pub fn of(kind: &GroupKind, object: &Value) -> Self {
        let mut evidence = Evidence::default();
        let deletion = deletion(object.field("metadata"));
        if !builtin::read(kind, object, &mut evidence) {
            conditions::read(object.field("status"), &mut evidence);
            fields::read(object.field("status"), &mut evidence);
            if deletion.is_none() {
                read_spec(kind, object, &mut evidence);
            }
            fields::read_message(object.field("status"), &mut evidence);
        }
        // Neither a pause nor an end excuses an object that should be gone.
        let state = match deletion {
            Some(_) if evidence.has(Weight::Failure) && evidence.claim != State::Retired => State::Failed,
            Some(_) => State::NotReady,
            None => evidence.state(),
        };
        let Evidence { mut signs, failed_until, is_unobserved, .. } = evidence;
        // A summary such as "0 of 7 completed" comes after the message that says why.
        let says_why = |sign: &Sign| sign.subject.is_empty() || words::tells_of_failure(&sign.message);
        signs.sort_by_cached_key(|sign| {
            (sign.weight, sign.weight == Weight::Failure && !says_why(sign), sign.message.is_empty())
        });
        signs.truncate(MAX_SIGNS);
        Self {
            state,
            signs: signs.into(),
            deletion: deletion.map(Box::new),
            failed_until,
            has_status: !object.field("status").is_absent(),
            is_unobserved,
        }
    }

    pub fn state(&self, now: Timestamp) -> State {
        if self.is_in_grace_period(now) {
            State::Retired
        } else if self.failed_until.is_some_and(|until| now < until) {
            State::Failed
        } else {
            self.state
        }
    }

    /// Whether it is well or has completed, at any time.
    pub fn is_settled(&self) -> bool {
        matches!(self.state, State::Well | State::Completed) && self.failed_until.is_none()
    }

    pub fn is_in_grace_period(&self, now: Timestamp) -> bool {
        self.deletion.as_ref().is_some_and(|deletion| deletion.due.is_some_and(|due| due > now))
    }

    /// When the trouble began, going by the signs that weigh at least this much.
    pub fn since(&self, least: Weight) -> Option<Timestamp> {
        let of_signs = || self.signs.iter().filter(|sign| sign.weight <= least).filter_map(|sign| sign.since).min();
        self.deletion.as_ref().map(|deletion| deletion.requested).or_else(of_signs)
    }
}

pub(crate) fn time(value: &Value) -> Option<Timestamp> {
    // Go writes its zero time where a time was never set.
    value.as_str().parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH)
}

pub(crate) fn number(value: &Value) -> Option<i64> {
    if let Value::Int(number) = value { Some(*number) } else { None }
}

/// The last moment at which the object is known to have been written.
pub(crate) fn last_write(object: &Value) -> Option<Timestamp> {
    let metadata = object.field("metadata");
    let writes = metadata.field("managedFields").items().iter().map(|entry| entry.field("time"));
    let transitions = conditions::all(object.field("status")).flat_map(|condition| {
        ["lastTransitionTime", "lastHeartbeatTime", "lastUpdateTime"].map(|key| condition.field(key))
    });
    writes.chain(transitions).chain([metadata.field("creationTimestamp")]).filter_map(time).max()
}

fn deletion(metadata: &Value) -> Option<Deletion> {
    let due = time(metadata.field("deletionTimestamp"))?;
    let grace = number(metadata.field("deletionGracePeriodSeconds")).filter(|seconds| *seconds > 0);
    let requested = grace.and_then(|seconds| due.checked_sub(SignedDuration::from_secs(seconds)).ok());
    Some(Deletion {
        requested: requested.unwrap_or(due),
        due: requested.map(|_| due),
        finalizers: metadata.field("finalizers").items().iter().map(|name| name.as_str().into()).collect(),
    })
}

/// Compares the status with what the spec asks for.
fn read_spec(kind: &GroupKind, object: &Value, evidence: &mut Evidence) {
    let spec = object.field("spec");
    let is_set = |key: &&str| *spec.field(key) == Value::Bool(true);
    if ["paused", "suspend", "suspended"].iter().any(is_set) || number(spec.field("replicas")) == Some(0) {
        evidence.claim(State::Paused);
    }
    if let Some((ready, wanted)) = replicas(kind, object) {
        if ready < wanted {
            let verb = if ready == 1 || wanted == 1 { "is" } else { "are" };
            let text = format!("{ready} of its {} {verb} ready.", counted(wanted, "replica"));
            evidence.signs.push(Sign::sentence(Weight::NotReady, text));
        } else {
            evidence.claim(State::Well);
        }
    }
    let status = object.field("status");
    let of_conditions = || conditions::all(status).filter_map(|it| number(it.field("observedGeneration"))).max();
    let observed = number(status.field("observedGeneration")).or_else(of_conditions);
    let latest = number(object.at(["metadata", "generation"]));
    // Some controllers note a generation only once they have succeeded with it, and then show why they have not.
    let has_looked = of_conditions() >= latest || evidence.has(Weight::Failure);
    if observed.zip(latest).is_some_and(|(observed, latest)| observed < latest) && !has_looked {
        evidence.is_unobserved = true;
        evidence.signs.push(Sign::sentence(Weight::NotReady, "Its controller has not observed its latest generation."));
    }
}

/// How many replicas are ready, and how many are wanted.
fn replicas(kind: &GroupKind, object: &Value) -> Option<(i64, i64)> {
    let count = |field| conditions::styles(object.field("status")).find_map(|status| number(status.field(field)));
    let wanted = number(object.at(["spec", "replicas"])).or_else(|| count("desiredNumberScheduled"))?;
    let ready = ["readyReplicas", "numberReady", "availableReplicas"].into_iter().find_map(count);
    // Go leaves out a count of zero. Only Kubernetes' own kinds are known to have one at all.
    let counts_the_ready = builtin_kinds::is_builtin_group(kind.group()) || count("unavailableReplicas") > Some(0);
    Some((ready.or(counts_the_ready.then_some(0)).or_else(|| count("replicas"))?, wanted))
}
