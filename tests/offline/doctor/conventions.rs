//! Kinds that no wait is about: their links, their Events, their controllers and their age.

use serde_json::{Value, json};

use super::{assert_findings, change};

const BORN: &str = "2030-01-01T00:00:00Z";
const LATER: [&str; 2] = ["--now", "2030-01-01T01:00:00Z"];

/// `kind` may start with an API version, as in `apps/v1 Deployment`.
fn object(kind: &str, name: &str, rest: Value) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap_or(("db.example.com/v1", kind));
    let metadata = json!({"namespace": "a", "name": name, "uid": name, "creationTimestamp": BORN});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, &rest);
    object
}

fn saying(kind: &str, name: &str, spec: Value, [reason, message]: [&str; 2]) -> Value {
    let ready =
        json!({"type": "Ready", "status": "False", "reason": reason, "message": message, "lastTransitionTime": BORN});
    object(kind, name, json!({"spec": spec, "status": {"conditions": [ready]}}))
}

fn owned_by(owner: &Value, mut child: Value) -> Value {
    let name = &owner["metadata"]["name"];
    child["metadata"]["ownerReferences"] = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": name, "controller": true}]);
    child
}

fn warning(about: &Value, reason: &str, message: &str, last: &str) -> Value {
    let about = json!({"kind": about["kind"], "namespace": "a", "name": about["metadata"]["name"]});
    let rest = json!({"type": "Warning", "involvedObject": about, "reason": reason, "message": message, "count": 5, "lastTimestamp": last});
    object("v1 Event", reason, rest)
}

const WAITING: [&str; 2] = ["Waiting", ""];
const FAILED: [&str; 2] = ["Failed", "no disk"];

#[test]
fn a_link_leads_only_to_what_is_unwell() {
    let backup = saying("Backup", "b", json!({"databaseRef": {"name": "d"}}), WAITING);
    let well = object("Database", "d", json!({"status": {"phase": "Running"}}));
    assert_findings(&[backup.clone(), well], &[], &["blocked Backup/a/b"]);
    assert_findings(&[backup.clone(), saying("Database", "d", json!({}), FAILED)], &[], &["blocked Database/a/d"]);
    let namesake = saying("Queue", "d", json!({}), FAILED);
    assert_findings(&[backup, namesake], &[], &["blocked Backup/a/b", "blocked Queue/a/d"]);
}

#[test]
fn of_an_owner_and_its_child_the_one_with_a_cause_is_the_root() {
    for (of_owner, of_child, root) in
        [(WAITING, FAILED, "Disk/a/c"), (FAILED, WAITING, "Database/a/d"), (WAITING, WAITING, "Disk/a/c")]
    {
        let owner = saying("Database", "d", json!({}), of_owner);
        let child = owned_by(&owner, saying("Disk", "c", json!({}), of_child));
        assert_findings(&[owner, child], &[], &[&format!("blocked {root}")]);
    }
}

#[test]
fn children_that_fail_differently_are_two_findings_and_alike_one() {
    let owner = saying("Database", "d", json!({}), WAITING);
    let disk = |name, message| owned_by(&owner, saying("Disk", name, json!({}), ["Failed", message]));
    let objects =
        [owner.clone(), disk("x", "x has 5 bad blocks"), disk("y", "y has 17 bad blocks"), disk("z", "access denied")];
    assert_findings(&objects, &[], &["blocked Disk/a/x", "blocked Disk/a/z"]).says(1, &[r#""alike":[{"#]);
}

#[test]
fn what_is_not_found_is_absent_only_if_it_is_an_object_and_is_not_there() {
    let secret = |name| object("v1 Secret", name, json!({}));
    let role = object("rbac.authorization.k8s.io/v1 Role", "other", json!({}));
    for (message, beside, wanted) in [
        (r#"secret "login" not found"#, secret("other"), "absent Secret/a/login"),
        (r#"secret "login" not found"#, secret("login"), "blocked Database/a/d"),
        (r#"role "admin" does not exist"#, role, "blocked Database/a/d"),
        ("the disk is full", secret("other"), "blocked Database/a/d"),
    ] {
        let database =
            saying("Database", "d", json!({"passwordRef": {"kind": "Secret", "name": "login"}}), ["Failed", message]);
        assert_findings(&[database, beside], &[], &[wanted]);
    }
}

#[test]
fn a_partial_dump_gives_no_absent_in_place_of_a_pods_own_failure() {
    let waiting = json!({"reason": "ImagePullBackOff", "message": "no such image"});
    let status = json!({"phase": "Pending", "containerStatuses": [{"name": "c", "state": {"waiting": waiting}}]});
    let pod =
        object("v1 Pod", "p", json!({"spec": {"volumes": [{"configMap": {"name": "left-out"}}]}, "status": status}));
    assert_findings(&[pod, object("v1 ConfigMap", "other", json!({}))], &[], &["blocked Pod/a/p"])
        .says(1, &["no such image"]);
}

#[test]
fn a_warning_that_goes_on_is_a_failure_of_what_has_no_status_and_of_nothing_that_is_well() {
    let schedule = object("batch/v1 CronJob", "c", json!({}));
    let event = |about, last| warning(about, "FailedCreate", "refused by a policy", last);
    assert_findings(&[schedule.clone(), event(&schedule, LATER[1])], &LATER, &["blocked CronJob/a/c"])
        .says(1, &["by a policy"]);
    assert_findings(&[schedule.clone(), event(&schedule, BORN)], &LATER, &[]);
    let well = object("Database", "d", json!({"status": {"phase": "Running"}}));
    assert_findings(&[event(&well, LATER[1]), well.clone()], &LATER, &[]);
}

#[test]
fn a_later_success_makes_up_for_a_failed_job() {
    let schedule = object("batch/v1 CronJob", "c", json!({}));
    let job = |name, created, outcome| {
        let rest = json!({"metadata": {"creationTimestamp": created}, "status": {"conditions": [{"type": outcome, "status": "True"}]}});
        owned_by(&schedule, object("batch/v1 Job", name, rest))
    };
    assert_findings(&[job("x", BORN, "Failed"), job("y", LATER[1], "Complete")], &[], &[]);
    assert_findings(&[job("x", BORN, "Complete"), job("y", LATER[1], "Failed")], &[], &["blocked Job/a/y"]);
}

#[test]
fn an_expired_lease_is_a_root_only_beside_an_object_that_nobody_reconciles() {
    let lease = |name, renewed| {
        let spec = json!({"holderIdentity": "", "leaseDurationSeconds": 15, "renewTime": renewed});
        object("coordination.k8s.io/v1 Lease", name, json!({"metadata": {"namespace": "system"}, "spec": spec}))
    };
    let stale = object("Database", "d", json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1}}));
    assert_findings(&[lease("db-operator", BORN)], &LATER, &[]);
    assert_findings(&[lease("db-operator", BORN), stale.clone()], &LATER, &["blocked Lease/system/db-operator"]);
    assert_findings(&[lease("db-operator", LATER[1]), lease("other", BORN), stale], &LATER, &["blocked Database/a/d"]);
}

#[test]
fn a_service_without_pods_is_put_down_to_its_workload_or_excused_by_it() {
    let service = object("v1 Service", "s", json!({"spec": {"selector": {"app": "web"}}}));
    let spec = json!({"replicas": 1, "template": {"metadata": {"labels": {"app": "web"}}}});
    let set = object("apps/v1 StatefulSet", "web", json!({"spec": spec, "status": {"observedGeneration": 1}}));
    let mut objects = [service, set, object("v1 Pod", "other", json!({"status": {"phase": "Succeeded"}}))];
    assert_findings(&objects, &[], &["blocked StatefulSet/a/web"]);
    change(&mut objects, "StatefulSet", "web", json!({"spec": {"replicas": 0}}));
    assert_findings(&objects, &[], &[]);
    change(&mut objects, "Service", "s", json!({"spec": {"selector": {"app": "wbe"}}}));
    assert_findings(&objects, &[], &["blocked Service/a/s"]);
}

#[test]
fn a_replica_set_without_its_pods_in_the_dump_is_still_a_finding() {
    let set = object("apps/v1 ReplicaSet", "r", json!({"spec": {"replicas": 1}, "status": {"replicas": 1}}));
    assert_findings(&[set], &[], &["unknown ReplicaSet/a/r"]).says(1, &["0 of its 1 replica is ready"]);
}

#[test]
fn only_what_is_known_to_be_young_is_hidden() {
    let soon = ["--now", "2030-01-01T00:01:00Z"];
    let waiting = [saying("Database", "d", json!({}), WAITING)];
    assert_findings(&waiting, &soon, &[]).says(0, &["1 object under way", "Database/a/d"]);
    assert_findings(&waiting, &[soon[0], soon[1], "--older-than=0s"], &["blocked Database/a/d"]);
    assert_findings(&[saying("Database", "d", json!({}), FAILED)], &soon, &["blocked Database/a/d"]);
    assert_findings(&waiting, &["--older-than=10m"], &["blocked Database/a/d"]).says(1, &["`--now`"]);

    // A child that is made anew every minute does not make its owner's trouble young.
    let mut child = owned_by(&waiting[0], saying("Disk", "c", json!({}), WAITING));
    child["status"]["conditions"][0]["lastTransitionTime"] = LATER[1].into();
    assert_findings(&[waiting[0].clone(), child], &[LATER[0], LATER[1], "--older-than=10m"], &["blocked Disk/a/c"]);
}

#[test]
fn a_password_in_a_message_is_not_printed() {
    let database = saying("Database", "d", json!({}), ["Failed", "cannot reach postgres://me:hunter2@db"]);
    assert!(!assert_findings(&[database], &[], &["blocked Database/a/d"]).out.contains("hunter2"));
}

#[test]
fn no_status_is_a_finding_where_a_crd_or_a_sibling_shows_that_one_is_due() {
    let bare = object("Database", "d", json!({}));
    assert_findings(std::slice::from_ref(&bare), &[], &[]).says(0, &["may be normal for their kind: Database."]);
    let sibling = object("Database", "e", json!({"status": {"phase": "Running"}}));
    assert_findings(&[bare.clone(), sibling], &[], &["blocked Database/a/d"]);
    for (column, wanted) in [(".status.phase", &["blocked Database/a/d"][..]), (".spec.size", &[])] {
        let schema = json!({"openAPIV3Schema": {"properties": {"status": {"type": "object"}}}});
        let version = json!({"subresources": {"status": {}}, "schema": schema, "additionalPrinterColumns": [{"jsonPath": column}]});
        let spec = json!({"group": "db.example.com", "names": {"kind": "Database"}, "versions": [version]});
        let crd = object(
            "apiextensions.k8s.io/v1 CustomResourceDefinition",
            "databases.db.example.com",
            json!({"spec": spec}),
        );
        assert_findings(&[bare.clone(), crd], &[], wanted);
    }
}

#[test]
fn what_is_paused_is_named_and_is_a_root_only_if_something_waits_for_it() {
    let paused = saying("Database", "d", json!({"suspend": true}), FAILED);
    assert_findings(std::slice::from_ref(&paused), &[], &[]).says(0, &["paused on purpose: Database/a/d"]);
    let backup = saying("Backup", "b", json!({"databaseName": "d"}), WAITING);
    assert_findings(&[paused, backup], &[], &["blocked Database/a/d"]);
}
