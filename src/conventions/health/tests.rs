use serde_json::{Value as Json, json};

use super::*;

fn health(group: &str, kind: &str, object: &Json) -> Health {
    Health::of(&GroupKind::new(group, kind), &object.into())
}

fn at(time: &str) -> Timestamp {
    format!("2030-01-01T{time}:00Z").parse().unwrap()
}

/// From `Type=Status/Reason`, separated by spaces.
fn conditions(text: &str) -> Json {
    let one = |text: &str| {
        let mut parts = text.split(['=', '/']);
        json!({"type": parts.next(), "status": parts.next(), "reason": parts.next()})
    };
    json!({"conditions": text.split(' ').map(one).collect::<Vec<_>>()})
}

#[test]
fn a_status_is_read_by_its_words() {
    for (status, wanted) in [
        (conditions("Ready=True"), State::Well),
        (conditions("Ready=False/Pending"), State::NotReady),
        (conditions("Ready=False/ConnectFailed"), State::Failed),
        (conditions("Ready=True Synced=False/ReconcileError"), State::Failed),
        (conditions("Ready=True Degraded=True"), State::Failed),
        (conditions("Ready=True NoDataConflict=True Upgradeable=False"), State::Well),
        (conditions("Ready=True KernelDeadlock=False"), State::Well),
        (conditions("Available=True Progressing=False/ProgressDeadlineExceeded"), State::Failed),
        (conditions("Available=True Progressing=False/AsExpected"), State::Well),
        (conditions("Available=Unknown"), State::Silent),
        (conditions("Ready=False Paused=True"), State::Paused),
        (conditions("Running=False Succeeded=True"), State::Completed),
        (conditions("ScalingActive=True ScalingLimited=True"), State::Silent),
        (json!({"listeners": [conditions("ResolvedRefs=False/InvalidCertificateRef")]}), State::Failed),
        (json!({"conditions": [{"type": "ComparisonError", "message": "m"}]}), State::Failed),
        (json!({"phase": "Ready", "health": "red"}), State::Failed),
        (json!({"health": {"status": "Progressing"}}), State::NotReady),
        (json!({"state": "pending", "reason": "error getting the token"}), State::Failed),
        (json!({"phase": "Succeeded", "steps": [{"phase": "Failed"}]}), State::Completed),
        (json!({"phase": "Running", "history": [{"state": "Failed"}], "lastError": "once"}), State::Well),
        (json!({"errorMessage": "the pool is full"}), State::Failed),
        (json!({"ready": false}), State::NotReady),
        (json!({"endpoint": "https://a"}), State::Silent),
    ] {
        assert_eq!(health("a.io", "Thing", &json!({"status": status})).state(at("00:00")), wanted, "{status}");
    }
}

#[test]
fn the_spec_says_what_is_wanted_and_what_is_on_purpose() {
    let failed = conditions("Ready=False/Failed");
    let deleted = json!({"deletionTimestamp": "2030-01-01T00:00:00Z"});
    for (group, object, wanted) in [
        ("apps", json!({"spec": {"replicas": 1}, "status": {"replicas": 1}}), State::NotReady),
        ("a.io", json!({"spec": {"replicas": 1}, "status": {"replicas": 1}}), State::Well),
        ("a.io", json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1}}), State::NotReady),
        ("a.io", json!({"spec": {"replicas": 0}, "status": failed}), State::Paused),
        ("a.io", json!({"spec": {"suspend": true}, "status": failed}), State::Paused),
        ("a.io", json!({"metadata": deleted, "spec": {"suspend": true}}), State::NotReady),
    ] {
        assert_eq!(health(group, "Thing", &object).state(at("00:00")), wanted, "{object}");
    }
}

#[test]
fn a_crash_loop_is_a_failure_between_crashes_too_and_is_as_old_as_the_pod() {
    let ended = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": at("05:00").to_string()}});
    let mut status = conditions("Ready=True");
    status["startTime"] = at("01:00").to_string().into();
    status["containerStatuses"] =
        json!([{"name": "app", "ready": true, "restartCount": 40, "state": {"running": {}}, "lastState": ended}]);
    let pod = health("", "Pod", &json!({"status": status}));
    assert_eq!([at("05:01"), at("05:11")].map(|now| pod.state(now)), [State::Failed, State::Well]);
    let wanted = "Container app ended with exit code 137 (OOMKilled), and has restarted 40 times.";
    assert_eq!((pod.signs[0].to_string(), pod.signs[0].since), (wanted.to_owned(), Some(at("01:00"))));

    let mut completed = conditions("Ready=False/PodCompleted");
    completed["phase"] = "Succeeded".into();
    assert_eq!(health("", "Pod", &json!({"status": completed})).state(at("00:00")), State::Completed);
}

/// `KUBEWAKE_HEALTH_CASES` names a gzipped file with a line `{"health": "Degraded" or "Healthy", "object": ...}` for each.
#[test]
fn most_degraded_objects_are_unwell_and_few_healthy_ones() {
    let Some(path) = std::env::var_os("KUBEWAKE_HEALTH_CASES") else {
        return println!("skipped: KUBEWAKE_HEALTH_CASES is not set");
    };
    let file = std::fs::File::open(path).unwrap();
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
    let cases: Vec<Json> = text.lines().map(|line| line.parse().unwrap()).collect();
    let percent = |label: &str| {
        let is_unwell = |object: &Json| {
            let [api_version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap());
            Health::of(&GroupKind::of(api_version, kind), &object.into()).state(Timestamp::MAX).is_unwell()
        };
        let objects: Vec<_> = cases.iter().filter(|case| case["health"] == label).map(|case| &case["object"]).collect();
        100 * objects.iter().filter(|object| is_unwell(object)).count() / objects.len()
    };
    let [degraded, healthy] = ["Degraded", "Healthy"].map(percent);
    assert!(degraded >= 85 && healthy <= 4, "{degraded} % of the degraded, and {healthy} % of the healthy");
}
