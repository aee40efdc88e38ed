use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use serde_json::{Value as Json, json};

use super::{
    change::{Change, Direction, Experiment},
    experiments,
    files::{FindingFile, Folder},
    finding::{Finding, Findings, Verdict},
    fixture::{Fixture, Manifest},
    hit::{self, Hit},
    mapper::Cause,
    objects::{Namer, ObjectPattern, Objects},
    path::{Path, Step, differences},
    rule::{self, Case, Versions},
    schedule::{Job, Schedule, Tally},
    settings::Method,
    writes::{Counting, Effect, Rounds, Write, Writes, describe},
};
use crate::{
    diagnostic::error::Result,
    language::rules::registry::Registry,
    model::{group_kind::GroupKind, kind::ObjectKey, value::Value},
    verify::{check::schema::shape::Shape, ruletest::Tester},
};

/// `Kind/name`, in the group `x.io` unless it is a Secret, with `more` merged in.
fn object(name: &str, more: Json) -> Json {
    let (kind, name) = name.split_once('/').unwrap();
    let api_version = if kind == "Secret" { "v1" } else { "x.io/v1" };
    let mut object =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": format!("{kind}{name}")}});
    json_patch::merge(&mut object, &more);
    object
}

fn owned(name: &str, owner: &str) -> Json {
    let owner = object(owner, json!({}));
    let [name_of_owner, uid] = ["name", "uid"].map(|key| &owner["metadata"][key]);
    let reference = json!({"apiVersion": "x.io/v1", "kind": owner["kind"], "name": name_of_owner, "uid": uid});
    object(name, json!({"metadata": {"ownerReferences": [reference]}}))
}

fn key_of(object: &Json) -> ObjectKey {
    let kind = GroupKind::of(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
    ObjectKey::new(&kind, "hunt-1", object["metadata"]["name"].as_str().unwrap())
}

fn pattern(name: &str) -> ObjectPattern {
    let key = key_of(&object(name, json!({})));
    ObjectPattern::new(&key.kind, &key.name)
}

fn objects(all: &[Json]) -> Objects {
    all.iter().map(|json| (key_of(json), Namer::default().observe(&key_of(json), json.into()))).collect()
}

fn fixture(all: &[Json]) -> Result<Fixture> {
    let manifests = all.iter().enumerate().map(|(line, json)| Manifest::new(json.clone(), format!("f:{}", line + 1)));
    Fixture::new(Vec::new(), manifests.collect::<Result<_>>()?)
}

fn counting() -> Counting {
    Counting { annotation: "x.io/wake".into(), ignored_paths: Vec::new(), learned: Writes::new() }
}

fn write(name: &str, path: &str) -> Write {
    let effect = if path.is_empty() { Effect::Create } else { Effect::Update(Path::of(path.split('.'))) };
    Write { object: pattern(name), effect }
}

fn texts<T: ToString>(all: impl IntoIterator<Item = T>) -> Vec<String> {
    all.into_iter().map(|one| one.to_string()).collect()
}

#[test]
fn generated_parts_of_a_name_do_not_tell_objects_apart() {
    let namer = Namer::new(["app-https"].into_iter());
    for (name, metadata, expected) in [
        ("web-5d8f7c9b64-x7k2p", json!({}), "web-*-*"),
        ("jobx7k2p", json!({"generateName": "job"}), "job*"),
        ("app-https-kubeconfig", json!({}), "app-https-kubeconfig"),
        ("hunt-1-token", json!({}), "*-token"),
        ("cache.0a1b2c3d", json!({}), "cache.*"),
    ] {
        let json = object(&format!("A/{name}"), json!({"metadata": metadata}));
        assert_eq!(namer.observe(&key_of(&json), Value::from(&json)).pattern.name, expected);
    }
}

#[test]
fn names_that_differ_between_two_namespaces_are_generated_however_they_look() {
    let named = |names: &[&str]| objects(&names.iter().map(|name| object(name, json!({}))).collect::<Vec<_>>());
    let mut namer = Namer::default();
    namer
        .learn(&named(&["A/w-config", "A/w-apple", "A/w-job-oak"]), &named(&["A/w-config", "A/w-pear", "A/w-job-elm"]));
    let observed = named(&["A/w-config", "A/w-job-ash", "A/w-plum", "B/w-plum"]).into_iter();
    assert_eq!(
        texts(observed.map(|(key, it)| namer.observe(&key, it.body).pattern)),
        ["A/w-config", "A/w-job-*", "A/w-*", "B/w-plum"]
    );
}

#[test]
fn a_write_counts_unless_any_wake_would_bring_it() {
    let (then, now) = ("2030-01-01T00:00:00Z", "2030-01-01T00:00:09.5Z");
    let condition = |name, status, time| json!({"type": name, "status": status, "lastProbeTime": time});
    let old = json!({"status": {"seenAt": then, "tries": 1, "conditions": [condition("A", "True", then), condition("B", "True", then)]}});
    let counting = Counting {
        ignored_paths: vec!["status.log".into()],
        learned: [write("A/a", "status.tries")].into(),
        ..counting()
    };
    for (change, expected) in [
        (json!({"metadata": {"generation": 2, "resourceVersion": "9", "managedFields": [{"manager": "m"}]}}), None),
        (json!({"spec": {"template": {"metadata": {"annotations": {"x.io/wake": "1"}}}}}), None),
        (json!({"status": {"observedGeneration": 2, "seenAt": now, "tries": 2, "log": ["a"], "none": {}}}), None),
        (json!({"status": {"conditions": [condition("B", "True", now), condition("A", "True", then)]}}), None),
        (
            json!({"status": {"conditions": [condition("B", "False", now), condition("A", "True", then)]}}),
            Some("status.conditions[B].status of A/a changed"),
        ),
        (json!({"metadata": {"annotations": {"x.io/wake": now}}, "status": {"handled": now}}), None),
        (json!({"status": {"a": 1, "b": 1, "c": 1}}), Some("status.a and 2 other fields of A/a changed")),
        (json!({"status": {"startedAt": now}}), Some("status.startedAt of A/a changed")),
        (json!({"status": {"logs": [1, 2]}}), Some("status.logs[*] of A/a changed")),
        (json!({"metadata": {"annotations": {"other": "1"}}}), Some("metadata.annotations.other of A/a changed")),
        (json!({"metadata": {"uid": "another"}}), Some("A/a was created")),
    ] {
        let mut new = old.clone();
        json_patch::merge(&mut new, &change);
        let [before, after] = [old.clone(), new].map(|state| objects(&[object("A/a", state)]));
        assert_eq!(describe(&counting.between(&before, &after)), expected.unwrap_or_default(), "{change}");
    }
    assert_eq!(describe(&counting.between(&objects(&[object("A/a", old)]), &Objects::new())), "A/a was deleted");
}

#[test]
fn only_what_a_third_wake_brings_again_is_learned() {
    let [phase, count] = ["status.phase", "status.count"].map(|path| Writes::from([write("A/a", path)]));
    let learned = |rounds: &[&Writes]| {
        let rounds = Rounds(rounds.iter().copied().cloned().collect());
        rounds.on_every_wake().map(|usual| (rounds.with_progress(&usual), usual))
    };
    assert_eq!(learned(&[&Writes::new()]), Some((0, Writes::new())));
    assert_eq!(learned(&[&phase, &phase]), None);
    assert_eq!(learned(&[&phase, &phase, &Writes::new()]), Some((2, Writes::new())));
    assert_eq!(learned(&[&(&phase | &count), &count, &count]), Some((1, count)));
}

#[test]
fn experiments_come_from_the_objects_and_their_schema_and_deletes_go_first() {
    let status = json!({"ready": true, "count": 3, "conditions": [{"type": "Up", "status": "True"}]});
    let given = object("A/a", json!({"spec": {"size": 2}, "status": status}));
    let mut made = owned("Secret/a-bcdfg", "A/a");
    json_patch::merge(&mut made, &json!({"data": {"key": "eA=="}, "metadata": {"labels": {"app": "a"}}}));
    let map = |fields: Vec<(&str, Shape)>| Shape::Object {
        fields: fields.into_iter().map(|(key, shape)| (key.into(), Arc::new(shape))).collect(),
        others: None,
    };
    let deep = map(vec![("seconds", Shape::Number { is_integer: true }), ("deeper", map(vec![("on", Shape::Bool)]))]);
    let shape = map(vec![("spec", map(vec![("paused", Shape::Bool), ("drain", deep)]))]);
    let shapes = BTreeMap::from([(key_of(&given).kind, Arc::new(shape))]);
    let live = objects(&[given.clone(), made, owned("Secret/a-hjklm", "A/a")]);
    let all = experiments::list(&fixture(&[given]).unwrap(), &live, &shapes, &[("x.io/paused".into(), "yes".into())]);

    let (undone, made): (Vec<_>, Vec<_>) =
        all.iter().partition(|experiment| experiment.direction != Direction::Forward);
    assert_eq!(
        texts(&made),
        [
            "delete A/a",
            "delete Secret/a-*",
            r#"set status.conditions[Up].status of A/a to "False""#,
            "set status.ready of A/a to false",
            "set spec.size of A/a to 3",
            "set spec.paused of A/a to true",
            r#"set metadata.annotations["x.io/paused"] of A/a to "yes""#,
            "remove the owner A of Secret/a-*",
            "edit data.key of Secret/a-*",
            r#"set metadata.annotations["x.io/paused"] of Secret/a-* to "yes""#,
            r#"set metadata.labels["kubewake/added"] of A/a to "true""#,
            "remove metadata.labels.app of Secret/a-*",
            r#"set metadata.labels["kubewake/added"] of Secret/a-* to "true""#,
            "set spec.drain.seconds of A/a to 1",
        ]
    );
    let undone = texts(undone);
    let of = |words| undone.iter().filter(|text| text.contains(words)).collect::<Vec<_>>();
    assert_eq!(of("create"), ["create A/a late"]);
    assert_eq!(of("spec.size"), ["set spec.size of A/a back from 3"]);
    assert_eq!(
        of("spec.paused"),
        ["set spec.paused of A/a back from true", "set spec.paused of A/a to true, and later undo that"]
    );
    assert_eq!(of("data.key"), ["edit data.key of Secret/a-*, and later undo that"]);
}

#[test]
fn an_undo_takes_back_the_change_and_nothing_that_a_controller_wrote() {
    let mut original = owned("Secret/s", "A/a");
    json_patch::merge(
        &mut original,
        &json!({"data": {"n": "Nw=="}, "spec": {"ports": [{"port": 1}]}, "metadata": {"labels": {"a": "b"}}}),
    );
    let port = Path::of(["spec", "ports"]).then(Step::Index(0)).then(Step::Field("port".into()));
    for (change, pointer, changed) in [
        (
            Change::Set { path: Path::of(["spec", "drain", "seconds"]), value: json!(1) },
            "/spec/drain/seconds",
            json!(1),
        ),
        (Change::Set { path: port, value: json!(2) }, "/spec/ports/0/port", json!(2)),
        (Change::Remove { path: Path::of(["metadata", "labels", "a"]) }, "/metadata/labels", json!({})),
        (Change::EditData { key: "n".into() }, "/data/n", json!("NzE=")),
        (Change::RemoveOwner { kind: "A".into() }, "/metadata/ownerReferences", Json::Null),
    ] {
        let mut live = original.clone();
        assert!(change.apply(&mut live));
        assert_eq!(live.pointer(pointer), Some(&changed));
        let mut expected = original.clone();
        for object in [&mut live, &mut expected] {
            object["metadata"]["labels"]["by-controller"] = json!("x");
        }
        assert!(change.undo(&mut live, &original) && !change.undo(&mut live, &original));
        assert_eq!(live, expected);
    }
    let past_the_end = Path::of(["spec", "more"]).then(Step::Index(0));
    assert!(!Change::Set { path: past_the_end, value: json!(1) }.apply(&mut original));
}

#[test]
fn a_fixture_moves_to_a_new_namespace_with_its_owners_first() {
    let mut child = owned("B/b", "A/a");
    let more = json!({"spec": {"ref": {"namespace": "old"}}, "data": {"namespace": "old"}, "metadata": {"namespace": "old", "resourceVersion": "1", "generateName": "b"}});
    json_patch::merge(&mut child, &more);
    let fixture = fixture(&[child, object("A/a", json!({}))]).unwrap();
    assert_eq!(texts(fixture.manifests.iter().map(|it| &it.object)), ["A/a", "B/b"]);
    let placed = fixture.place(&fixture.manifests[1], "new", &[(pattern("A/a"), "fresh".to_owned())].into());
    let owner = json!({"apiVersion": "x.io/v1", "kind": "A", "name": "a", "uid": "fresh"});
    assert_eq!(placed["metadata"], json!({"name": "b", "namespace": "new", "ownerReferences": [owner]}));
    assert_eq!([&placed["spec"]["ref"]["namespace"], &placed["data"]["namespace"]], ["new", "old"]);
    assert_eq!(fixture.place(&fixture.manifests[1], "new", &[].into())["metadata"]["ownerReferences"], json!([]));
}

#[test]
fn a_bad_fixture_names_its_line() {
    let plain = object("A/a", json!({}));
    for (all, expected) in [
        (vec![plain.clone(), plain.clone()], "f:2: A/a is in the fixture twice"),
        (vec![plain.clone(), owned("B/b", "A/b")], "f:2: B/b has the owner A.x.io/b, which is not in the fixture"),
        (vec![owned("A/a", "B/b"), owned("B/b", "A/a")], "f:1: A/a has owners that own each other in a circle"),
        (vec![object("A/a", json!({"metadata": {"name": null}}))], "f:1: the object has no `metadata.name`"),
        (vec![json!([1])], "f:1: the object has no `apiVersion`"),
        (
            vec![object("A/a", json!({"metadata": {"ownerReferences": ["a"]}}))],
            "f:1: `ownerReferences` must be a list of references",
        ),
        (vec![], "the fixture has no object"),
    ] {
        assert_eq!(fixture(&all).unwrap_err().message(), expected);
    }
}

#[test]
fn the_owner_is_suspected_of_making_a_child_and_an_object_of_writing_its_own_status() {
    let all = [object("A/a", json!({})), owned("B/b", "A/a"), owned("Secret/s", "B/b")];
    let fixture = fixture(&all[..1]).unwrap();
    let first = |writes: &[Write]| {
        let order: Vec<_> = writes.iter().map(|write| write.object.clone()).collect();
        hit::suspects(&fixture, &objects(&all), &writes.iter().cloned().collect(), &order)[0].to_string()
    };
    assert_eq!(first(&[write("Secret/s", ""), write("A/a", "status.ready")]), "B/b");
    assert_eq!(first(&[write("B/b", "status.ready"), write("A/a", "status.ready")]), "B/b");
    assert_eq!(first(&[write("B/b", "spec.size")]), "A/a");
    assert_eq!(first(&[write("B/b", "status.ready"), write("B/b", "spec.size")]), "A/a");
    assert_eq!(first(&[write("Secret/s", ""), write("B/b", "spec.size")]), "A/a");
}

fn cause(old: Option<&Json>, new: Option<&Json>) -> Cause {
    let key = key_of(new.or(old).unwrap());
    let (old, new) = (old.map(Value::from), new.map(Value::from));
    let paths = old.as_ref().zip(new.as_ref()).map(|(old, new)| differences(old, new)).unwrap_or_default();
    Cause { key, old, new, paths }
}

/// The lines of the rule from `when` on, once the rule has passed its own tests.
fn rule_for(causes: &[Cause], target: &str, all: &[Json]) -> Vec<String> {
    let (target, objects) = (pattern(target), objects(all));
    let cases: Vec<_> = causes.iter().map(|cause| Case { cause, target: &target, objects: &objects }).collect();
    let files = rule::write("r", &cases, &Versions::new()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("r.rules.yaml"), &files.rules).unwrap();
    std::fs::write(folder.path().join("r.test.yaml"), &files.tests).unwrap();
    let report = Tester { strict: true, ..Tester::new(Registry::standard().unwrap()) }.run(&[folder.path()]).unwrap();
    assert_eq!(report.totals().passed, causes.len(), "{}{}", files.rules, files.tests);
    assert!(!files.tests.contains("hunter2"), "{}", files.tests);
    files.rules.lines().skip(4).map(|line| line.trim().to_owned()).filter(|line| line != "map:").collect()
}

#[test]
fn a_rule_follows_the_links_and_passes_its_own_test() {
    let deleted = r#"when: 'event == "delete" || became(deleting())'"#;
    let owner = object("A/a", json!({}));
    let child = owned("Secret/no", "A/a");
    assert_eq!(
        rule_for(&[cause(Some(&child), None)], "A/a", std::slice::from_ref(&owner)),
        [deleted, "- owner: {kind: A.x.io}"]
    );
    assert_eq!(
        rule_for(&[cause(None, Some(&owner))], "Secret/no", &[owner.clone(), child.clone()]),
        [r#"when: 'event == "create"'"#, "- children: {kind: Secret}"]
    );

    let [old, new] = ["hunter2", "hunter21"].map(|text| object("Secret/s", json!({"data": {"it's": text}})));
    let class = object("BigClass/c", json!({"spec": {"parts": [{"secretRef": {"name": "s", "token": "hunter2"}}]}}));
    let user = object("A/a", json!({"spec": {"classRef": {"name": "c", "namespace": "hunt-1"}}}));
    assert_eq!(
        rule_for(&[cause(Some(&old), Some(&new))], "A/a", &[new.clone(), class, user]),
        [
            "when: changed(object.data)",
            "- referencedBy: {kind: BigClass.x.io, from: 'object.spec.parts.map(x, x.secretRef)'}",
            "- referencedBy: {kind: A.x.io, from: object.spec.classRef}",
        ]
    );
    assert_eq!(
        rule_for(&[cause(Some(&old), None)], "A/a", std::slice::from_ref(&owner)),
        [deleted, "- lookup: {kind: A.x.io}"]
    );

    let labelled = object("B/b", json!({"metadata": {"labels": {"app": "1e3"}}}));
    let selecting = object("A/a", json!({"spec": {"selector": {"matchLabels": {"app": "1e3"}}}}));
    assert_eq!(
        rule_for(&[cause(Some(&labelled), Some(&object("B/b", json!({}))))], "A/a", &[selecting]),
        [r#"when: changed(label("app"))"#, "- selectedBy: {kind: A.x.io, selector: spec.selector}"]
    );

    let [old, new] = ["False", "True"]
        .map(|status| object("A/a", json!({"status": {"conditions": [{"type": "Up", "status": status}]}})));
    assert_eq!(rule_for(&[cause(Some(&old), Some(&new))], "A/a", &[new]), [r#"when: changed(condition("Up").status)"#]);
}

#[test]
fn a_rule_watches_the_whole_spec_once_three_of_its_fields_are_missed() {
    let old = object("B/b", json!({}));
    let changes = ["x", "y", "z"].map(|key| cause(Some(&old), Some(&object("B/b", json!({"spec": {key: 1}})))));
    let all = [old.clone(), object("A/a", json!({"spec": {"other": "b"}}))];
    let step = "- referencedBy: {kind: A.x.io, from: object.spec.other}";
    assert_eq!(rule_for(&changes[..2], "A/a", &all), ["when: 'changed(object.spec.x, object.spec.y)'", step]);
    assert_eq!(rule_for(&changes, "A/a", &all), ["when: changed(object.spec)", step]);
}

fn hit(changed: &str, change: Change, written: &[&str]) -> Rc<Hit> {
    Rc::new(Hit {
        experiment: Experiment { object: pattern(changed), change, direction: Direction::Forward },
        cause: cause(Some(&object(changed, json!({}))), None),
        consequences: Vec::new(),
        objects: objects(&[object("A/a", json!({}))]),
        writes: written.iter().map(|name| write(name, "status.ready")).collect(),
        usual: Writes::new(),
        suspects: written.iter().map(|name| pattern(name)).collect(),
    })
}

fn finding(verdict: Verdict, hit: &Rc<Hit>) -> Finding {
    Finding::new(verdict, hit.suspects[0].clone(), hit.writes.clone(), hit)
}

#[test]
fn hits_with_one_cause_are_one_finding() {
    let edit = || Change::EditData { key: "k".into() };
    let mut findings = Findings::default();
    findings.add(finding(Verdict::Late(Duration::ZERO), &hit("Secret/s", Change::Delete, &["A/a"])));
    assert!(findings.explain(&hit("Secret/s", edit(), &["A/a"])).is_none());
    for (changed, written) in [
        ("Secret/s", "A/a"),
        ("Secret/t", "A/a"),
        ("Secret/t", "A/b"),
        ("Secret/v", "A/c"),
        ("Secret/s", "B/a"),
        ("C/s", "A/a"),
    ] {
        findings.add(finding(Verdict::Missed, &hit(changed, Change::Delete, &[written])));
    }
    assert_eq!(findings.0.iter().map(|finding| finding.hits().count()).collect::<Vec<_>>(), [1, 3, 1, 1, 1]);

    assert_eq!(findings.explain(&hit("Secret/t", edit(), &["A/b"])).unwrap().target, pattern("A/b"));
    // Another object has changed, or another one may have slept too.
    assert!(findings.explain(&hit("Secret/u", edit(), &["A/a"])).is_none());
    assert!(findings.explain(&hit("Secret/s", edit(), &["A/a", "D/d"])).is_none());
}

#[test]
fn hits_go_first_and_wait_for_their_like_and_a_failure_is_repeated_once() {
    let [first, alike, untried] =
        ["a", "b", "c"].map(|key| hit("Secret/s", Change::EditData { key: key.into() }, &["A/a"]));
    let mut schedule = Schedule::new(vec![untried.experiment.clone()]);
    schedule.add_hit(first.clone());
    schedule.add_hit(alike.clone());
    let confirming = schedule.next(true).unwrap();
    assert_eq!(*confirming.experiment(), first.experiment);
    assert!(schedule.next(false).is_none());
    let trying = schedule.next(true).unwrap();
    assert!(matches!(trying, Job::Try(_)) && schedule.repeat(&trying) && !schedule.repeat(&trying));
    schedule.end(&confirming);
    assert_eq!(*schedule.next(false).unwrap().experiment(), alike.experiment);

    let mut schedule = Schedule::new(vec![untried.experiment.clone()]);
    assert!(schedule.repeat_alone(&first.experiment) && !schedule.repeat_alone(&first.experiment));
    let other = schedule.next(true).unwrap();
    assert!(schedule.next(true).is_none());
    schedule.end(&other);
    assert!(schedule.next(false).is_none() && schedule.still_unsure().len() == 1);
    assert_eq!(*schedule.next(true).unwrap().experiment(), first.experiment);

    let tally = Tally { total: 10, ran: 1, impossible: vec![String::new()], failed: Vec::new() };
    assert_eq!(tally.time_left(Duration::from_secs(30)), Some(Duration::from_secs(120)));
}

#[test]
fn a_finding_is_read_as_it_was_written_and_replaces_no_file() {
    let scratch = tempfile::tempdir().unwrap();
    let manifests = scratch.path().join("fixture.yaml");
    std::fs::write(&manifests, object("A/a", json!({})).to_string()).unwrap();
    let folder = Folder::create(&scratch.path().join("out/deep"), &Fixture::read(&[manifests]).unwrap()).unwrap();
    std::fs::write(folder.file("a-misses-secret", "rules"), "mine").unwrap();

    let path = Path(vec![Step::Field("1".into()), Step::Index(1), Step::Typed { r#type: "no".into() }]);
    let hit = hit("Secret/s", Change::Set { path, value: json!("true") }, &["A/a"]);
    let seconds = Duration::from_secs;
    let method = Method {
        settle: seconds(3),
        settle_timeout: seconds(9),
        hold: seconds(65),
        annotation: "a/b".into(),
        restart: Some("login hunter2".into()),
        ignored_paths: vec!["status.n".into()],
    };
    folder.write(&mut finding(Verdict::Missed, &hit), &method, &Versions::new(), &["manager".into()].into()).unwrap();

    assert_eq!(std::fs::read_to_string(folder.file("a-misses-secret", "rules")).unwrap(), "mine");
    let written = folder.file("a-misses-secret-2", "finding");
    assert!(!std::fs::read_to_string(&written).unwrap().contains("hunter2"));
    let read = FindingFile::read(&written).unwrap();
    assert_eq!(read.experiments, std::slice::from_ref(&hit.experiment));
    assert_eq!(
        (read.settle, read.hold, read.restart, &read.ignore),
        (method.settle, method.hold, true, &method.ignored_paths)
    );
    assert!(read.fixture[0].ends_with("deep/../../fixture.yaml") && read.fixture[0].is_file());
}
