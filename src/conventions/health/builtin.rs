//! The kinds of Kubernetes itself that the conventions would misjudge.

use jiff::SignedDuration;

use super::{Evidence, Sign, State, Weight, conditions, number, time};
use crate::{
    diagnostic::text::counted,
    model::{group_kind::GroupKind, value::Value},
};

/// The annotation by which a claim is handed to an external provisioner.
pub(crate) const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
/// The kubelet forgets a container's crashes once it has run for this long.
const STABLE_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// Fewer restarts are no loop, in a container that is ready now.
const LOOP_RESTARTS: i64 = 3;

/// Whether it has said all that there is to say.
pub(super) fn read(kind: &GroupKind, object: &Value, evidence: &mut Evidence) -> bool {
    let [spec, status] = ["spec", "status"].map(|key| object.field(key));
    match (kind.group(), kind.kind()) {
        ("", "Pod") => pod(object, evidence),
        ("", "Node") => node(status, evidence),
        ("", "PersistentVolumeClaim") if status.field("phase").as_str() == "Pending" => pending_claim(object, evidence),
        ("policy", "PodDisruptionBudget") => budget(status, evidence),
        ("batch", "Job") if is_between_pods(spec, status) => {
            evidence.signs.push(Sign::sentence(Weight::NotReady, "It has not finished, and has no active Pod."));
            evidence.is_unobserved = status.entries().is_empty();
        }
        ("apps", _) => {
            evidence.is_unobserved = !spec.is_absent() && status.field("observedGeneration").is_absent();
            return false;
        }
        _ => return false,
    }
    true
}

fn is_between_pods(spec: &Value, status: &Value) -> bool {
    let has_outcome = conditions::all(status).any(|condition| condition.field("status").as_str() == "True");
    !has_outcome && status.field("active").is_zero() && spec.field("suspend").is_zero()
}

fn pod(object: &Value, evidence: &mut Evidence) {
    let status = object.field("status");
    let phase = status.field("phase").as_str();
    if phase == "Succeeded" {
        return evidence.claim(State::Completed);
    }
    for list in ["initContainerStatuses", "containerStatuses"] {
        for one in status.field(list).items() {
            container(one, status, evidence);
        }
    }
    if phase == "Failed" {
        let [reason, message] = ["reason", "message"].map(|key| status.field(key).as_str());
        let sign = Sign::sentence(Weight::Failure, message);
        evidence.signs.push(Sign {
            subject: "status.phase".into(),
            value: phase.into(),
            reason: reason.into(),
            ..sign
        });
        let owners = object.at(["metadata", "ownerReferences"]).items();
        if owners.iter().any(|owner| *owner.field("controller") == Value::Bool(true)) {
            evidence.claim(State::Retired);
        }
        return;
    }
    // The others repeat these two.
    let named = |name| conditions::all(status).find(move |condition| condition.field("type").as_str() == name);
    for condition in [named("PodScheduled"), named("Ready")].into_iter().flatten() {
        match condition.field("status").as_str() {
            "True" if condition.field("type").as_str() == "Ready" => evidence.claim(State::Well),
            "True" => {}
            _ => evidence.signs.extend(conditions::sign(condition, State::Silent).map(|sign| {
                // The message of `Ready` lists containers, whose names mean nothing.
                let has_failed = sign.subject == "PodScheduled" && sign.weight == Weight::Failure;
                Sign { weight: if has_failed { Weight::Failure } else { Weight::NotReady }, ..sign }
            })),
        }
    }
    if phase == "Pending" && evidence.signs.is_empty() {
        evidence.is_unobserved = object.at(["spec", "nodeName"]).is_absent();
        let text =
            if evidence.is_unobserved { "No scheduler has looked at it." } else { "Its kubelet has not started it." };
        let since = time(object.at(["metadata", "creationTimestamp"]));
        evidence.signs.push(Sign { since, ..Sign::sentence(Weight::NotReady, text) });
    }
}

fn container(container: &Value, pod: &Value, evidence: &mut Evidence) {
    let subject = format!("Container {}", container.field("name").as_str());
    let restarts = number(container.field("restartCount")).unwrap_or(0);
    let [waiting, ended] = ["waiting", "terminated"].map(|key| container.at(["state", key]));
    let exit_code = |end: &Value| number(end.field("exitCode")).unwrap_or(0);
    let last_end = if ended.is_absent() { container.at(["lastState", "terminated"]) } else { ended };
    let is_ready = *container.field("ready") == Value::Bool(true);
    // The status does not record the first crash, which was no earlier than this.
    let since = time(pod.field("startTime"));

    let is_looping = restarts >= LOOP_RESTARTS && (ended.is_absent() || !is_ready);
    if exit_code(ended) != 0 || is_looping || restarts > 0 && !waiting.is_absent() {
        let reason = last_end.field("reason").as_str();
        let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
        let how = if last_end.is_absent() {
            String::new()
        } else {
            format!(" with exit code {}{reason}", exit_code(last_end))
        };
        let again =
            if restarts > 0 { format!(", and has restarted {}", counted(restarts, "time")) } else { String::new() };
        let text = format!("{subject} ended{how}{again}.");
        let is_running = !container.at(["state", "running"]).is_absent();
        if is_running {
            let until = time(last_end.field("finishedAt")).and_then(|end| end.checked_add(STABLE_AFTER).ok());
            evidence.failed_until = evidence.failed_until.max(until);
        }
        let weight = if is_running && is_ready { Weight::Minor } else { Weight::Failure };
        let text = format!("{text} {}", last_end.field("message").as_str());
        evidence.signs.push(Sign { since, ..Sign::sentence(weight, text.trim_end()) });
    }
    let [reason, message] = ["reason", "message"].map(|key| waiting.field(key).as_str());
    if !["", "ContainerCreating", "PodInitializing"].contains(&reason) {
        let sign = Sign::sentence(Weight::Failure, message);
        evidence.signs.push(Sign { subject: subject.into(), value: "waiting".into(), reason: reason.into(), ..sign });
    }
}

/// A Node that is not ready has failed, whatever its reason.
fn node(status: &Value, evidence: &mut Evidence) {
    conditions::read(status, evidence);
    for sign in evidence.signs.iter_mut().filter(|sign| sign.weight == Weight::NotReady) {
        sign.weight = Weight::Failure;
    }
}

/// A claim whose class binds at first use is Pending until then, for no fault.
fn pending_claim(object: &Value, evidence: &mut Evidence) {
    evidence.signs.push(match object.at(["metadata", "annotations", PROVISIONER]).as_str() {
        "" => Sign::sentence(Weight::Minor, "It is Pending."),
        name => Sign::sentence(Weight::NotReady, format!("It waits for the provisioner {name} to create its volume.")),
    });
}

/// To allow no disruption is what a budget is for.
fn budget(status: &Value, evidence: &mut Evidence) {
    let signs = conditions::all(status).filter_map(|condition| conditions::sign(condition, State::Well));
    evidence.signs.extend(signs);
}
