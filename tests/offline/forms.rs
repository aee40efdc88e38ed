//! Objects as tools leave them: in several files, in folders and archives, among logs, and damaged.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::program::{MOVE_RULES, Ran, Scratch, json_lines, repository, run};

/// A Machine, then its Cluster: created ready, paused, and unpaused.
const EVENTS: &str = include_str!("../../fixtures/recordings/unpause.jsonl");
const POD_RULES: &str = "version: 1
rules:
  - {name: runs, watch: Pod, when: 'became(object.status.phase == \"Running\")'}
  - {name: disk, watch: Disk.store.example.com, when: changed(object.status.helth)}";

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn tar(files: &[(&str, String)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn replay(rules: &str, paths: &[&str]) -> Ran {
    run(&[&["replay", "-o", "json", rules], paths].concat())
}

/// The cause's version and the target of each request.
#[track_caller]
fn woken(ran: &Ran) -> Vec<String> {
    let short = |request: &Value| format!("{} {}", request["cause"]["resourceVersion"], request["target"]["name"]);
    json_lines(&ran.says(0, &[]).out).iter().map(|request| short(request).replace('"', "")).collect()
}

fn lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

fn pod(name: &str, version: u32) -> Value {
    let metadata = json!({"name": name, "namespace": "a", "resourceVersion": version.to_string()});
    json!({"metadata": metadata, "status": {"phase": "Running"}})
}

/// As the API server has it, but with its keys sorted, so that `kind` comes after the items, which say none.
fn pod_list(name: &str, version: u32) -> Value {
    json!({"apiVersion": "v1", "items": [pod(name, version)], "kind": "PodList", "metadata": {}})
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

#[test]
fn the_order_of_files_does_not_matter() {
    let scratch = Scratch::new();
    let mut events = json_lines(EVENTS);
    // Last written after the Cluster's events, it was still there when its watch began.
    events[0]["object"]["metadata"]["resourceVersion"] = "9".into();
    let objects: Vec<_> = events.iter().map(|event| event["object"].clone()).collect();
    for (one, other, wanted) in [
        (&events[..1], &events[1..], &["2 vm", "4 vm"][..]),
        (&events[..3], &events[2..], &["2 vm", "4 vm"]),
        (&objects[..1], &objects[1..2], &["2 vm"]),
    ] {
        let one = scratch.file("one", lines(one));
        let other = scratch.file("other", lines(other));
        assert_eq!(woken(&replay(MOVE_RULES, &[&one, &other])), wanted);
        assert_eq!(replay(MOVE_RULES, &[&other, &one]), replay(MOVE_RULES, &[&one, &other]));
    }
}

#[test]
fn a_real_recording_that_is_split_by_kind_or_by_time_gives_the_requests_of_the_whole() {
    let scratch = Scratch::new();
    let whole = "fixtures/recordings/move-source.v1beta2.jsonl";
    let events = json_lines(&std::fs::read_to_string(repository(whole)).unwrap());
    let by_kind: (Vec<_>, Vec<_>) = events.iter().cloned().partition(|event| event["object"]["kind"] == "Cluster");
    for (one, other) in [(&by_kind.0[..], &by_kind.1[..]), events.split_at(60)] {
        let one = scratch.file("one", lines(one));
        let other = scratch.file("other", lines(other));
        for paths in [[&*one, &*other], [&*other, &*one]] {
            assert_eq!(woken(&replay(MOVE_RULES, &paths)), woken(&replay(MOVE_RULES, &[whole])));
        }
    }
}

#[test]
fn times_order_the_files_that_have_them() {
    let scratch = Scratch::new();
    let mut events = json_lines(EVENTS);
    // By its version the Machine would come first; by its time it is created during the pause.
    for (event, second) in events.iter_mut().zip([25, 10, 20, 30]) {
        event["time"] = format!("2026-01-01T00:00:{second}Z").into();
    }
    let machines = scratch.file("m", lines(&events[..1]));
    let clusters = scratch.file("c", lines(&events[1..]));
    assert_eq!(woken(&replay(MOVE_RULES, &[&machines, &clusters])), ["4 vm"]);
}

#[test]
fn the_recordings_of_two_clusters_are_played_one_after_another() {
    let files = ["source", "target"].map(|side| format!("fixtures/recordings/move-{side}.v1beta2.jsonl"));
    let both = replay(MOVE_RULES, &[&files[0], &files[1]]);
    assert_eq!(woken(&both), files.map(|file| woken(&replay(MOVE_RULES, &[&file]))).concat());
}

#[test]
fn a_dump_of_cluster_info_is_read_past_its_logs_and_kubectls_warnings() {
    let scratch = Scratch::new();
    let rules = scratch.file("rules.yaml", POD_RULES);
    let log = |text: &str| {
        let marker = |edge| format!("==== {edge} logs for container dns of pod a/dns ====\n");
        format!("{}{text}{}", marker("START"), marker("END"))
    };
    let logs = log(&format!("{}\n---\n{}", pod_list("logged", 5), "- [ x\n".repeat(60_000))) + &log("no last newline");
    let dns = pod_list("dns", 1);
    let web = pod_list("web", 2);
    let warning = "Warning: v1 Pod is deprecated\n";
    for dump in [
        format!("{dns:#}\n{logs}{web:#}\n"),
        format!("{}{logs}---\n{}", yaml(&dns), yaml(&web)),
        format!("{warning}{dns:#}\n{warning}{web:#}\n"),
        format!("{warning}{}{warning}{}", yaml(&dns), yaml(&web)),
    ] {
        let dump = scratch.file("dump", dump);
        assert_eq!(woken(&replay(&rules, &[&dump])), ["1 dns", "2 web"]);
        assert_eq!(run(&["eval", "object.kind + object.metadata.name", &dump]).out, "\"Poddns\"\n\"Podweb\"\n");
    }
}

#[test]
fn bundles_are_read_as_folders_and_as_archives_and_what_is_broken_is_named() {
    let mut typed = pod("gathered", 2);
    typed["apiVersion"] = "v1".into();
    typed["kind"] = "Pod".into();
    let redacted = format!("- kind: Pod\n  status:\n    ip: ***HIDDEN***\n{}", yaml(&json!([typed])));
    let files = [
        ("bundle/cluster-resources/pods/a.json", format!("{:#}", json!([pod("bundled", 1)]))),
        ("bundle/cluster-resources/pods-errors.json", json!({"b": "forbidden"}).to_string()),
        (
            "bundle/cluster-resources/resources.json",
            json!([{"groupVersion": "v1", "resources": ["metadata"]}]).to_string(),
        ),
        ("bundle/version.yaml", "apiVersion: troubleshoot.sh/v1beta2\nkind: SupportBundle\nspec: {}\n".to_owned()),
        ("bundle/redacted.yaml", redacted),
        ("must-gather/image/namespaces/a/core/pods.yaml", format!("---\n{}", yaml(&pod_list("listed", 3)))),
        ("must-gather/image/namespaces/a/pods/gathered/gathered.yaml", format!("---\n{}", yaml(&typed))),
        ("must-gather/image/namespaces/a/pods/gathered/app/app/logs/current.log", "apiVersion: [".to_owned()),
    ];
    let scratch = Scratch::new();
    let rules = scratch.file("rules.yaml", POD_RULES);
    for (name, text) in &files {
        scratch.file(&format!("plain/{name}"), text);
        scratch.file(&format!("compressed/{name}.gz"), gzip(text));
    }
    scratch.file("all.tar", tar(&files));
    scratch.file("nested/all.tar.gz", gzip(tar(&files)));
    for path in ["plain", "compressed", "all.tar", "nested/all.tar.gz", "nested"] {
        let ran = replay(&rules, &[&scratch.path(path)]);
        assert_eq!(woken(&ran), ["1 bundled", "2 gathered", "3 listed"], "{path}");
        ran.says(0, &["redacted.yaml", ":3:9: ", "redactor"]);
        assert_eq!(ran.err.matches("skipped").count(), 1, "{}", ran.err);

        let steps = [json!({"patch": "Pod/a/bundled", "with": {"status": {"phase": "Failed"}}, "expect": []})];
        let tests =
            json!({"version": 1, "rules": "rules.yaml", "tests": [{"name": "t", "given": [path], "steps": steps}]});
        run(&["test", &scratch.file("a.test.yaml", tests.to_string())]).says(0, &["1 passed", "redactor"]);
    }
    replay(&rules, &[&scratch.path("plain/bundle/redacted.yaml")]).says(2, &["redacted.yaml:3:9: ", "redactor"]);
    let archive = gzip(tar(&files));
    replay(&rules, &[&scratch.file("cut.tgz", &archive[..archive.len() - 60])]).says(0, &["bundled", "cut.tgz"]);
    replay(&rules, &[&scratch.file("a.zip", b"PK\x03\x04")]).says(2, &["a.zip is packed with zip"]);
    replay(&rules, &[&scratch.file("table", "NAME   READY\nweb    1/1\n")]).says(2, &["`kubectl get -o yaml`"]);
}

#[test]
fn a_yaml_list_is_read_in_every_layout_and_its_lost_end_is_noticed() {
    let scratch = Scratch::new();
    let names = |text: &str| run(&["eval", "object.metadata.name + object.kind", &scratch.file("list.yaml", text)]);
    for list in [
        "apiVersion: v1\nitems:\n- metadata:\n    name: a\n# between\n\n- {metadata: {name: b}}\nkind: PodList\n",
        "kind: PodList\napiVersion: v1\nitems:\n  -\n    metadata: {name: a}\n  - metadata: {name: b}",
        "apiVersion: v1\nitems:\n- {kind: &k Pod, metadata: {name: a}}\n- {kind: *k, metadata: {name: b}}\nkind: List\n",
        "x: &k Pod\nitems:\n- {kind: *k, metadata: {name: a}}\n- {kind: *k, metadata: {name: b}}\n",
        "- {kind: Pod, metadata: {name: a}}\n- {kind: &k Pod, metadata: {name: b}, k: *k}\n",
        "%YAML 1.1\n---\n{kind: Pod, metadata: {name: a}}\n...\n--- {kind: Pod, metadata: {name: b}}\n",
        "kind: Pod\nitems:\n- 1\nmetadata: {name: a}\n---\nitems:\nkind: Pod\nmetadata: {name: b}\n",
    ] {
        let ran = names(list);
        assert_eq!((&*ran.out, &*ran.err), ("\"aPod\"\n\"bPod\"\n", ""), "{list}");
    }
    let start = "apiVersion: v1\nitems:\n- kind: Pod\n  metadata:\n    name: a\n";
    names(start).says(0, &["aPod", "list.yaml:3: the file seems cut off"]);
    names(&format!("{start}- kind: Pod\n  meta")).says(0, &["aPod", "list.yaml:6: the file is cut off"]);
    names(&format!("{start}- kind: Pod\n  kind: Pod\nkind: List\n")).says(2, &["aPod", "list.yaml:7:3: duplicate"]);
}

#[test]
fn crds_are_found_without_their_kind_and_beside_templates() {
    let scratch = Scratch::new();
    let rules = scratch.file("rules.yaml", POD_RULES);
    let status = json!({"type": "object", "properties": {"health": {"type": "string"}}});
    let version =
        json!({"name": "v1", "schema": {"openAPIV3Schema": {"type": "object", "properties": {"status": status}}}});
    let names = json!({"kind": "Disk", "plural": "disks"});
    let crd =
        json!({"spec": {"group": "store.example.com", "names": names, "scope": "Namespaced", "versions": [version]}});
    let list = scratch.file("chart/crds.json.gz", gzip(json!({"metadata": {}, "items": [crd]}).to_string()));
    run(&["check", &rules, "--crds", &list]).says(1, &["`health`"]);
    scratch
        .file("chart/crd.yaml", "{{- if .Values.crds }}\napiVersion: v1\nkind: CustomResourceDefinition\n{{- end }}\n");
    scratch.file("chart/service.yaml", "{{- if .Values.service }}\napiVersion: v1\nkind: Service\n{{- end }}\n");
    let ran = run(&["check", &rules, "--crds", &scratch.path("chart")]);
    assert!(!ran.says(1, &["`health`", "crd.yaml:", "template"]).err.contains("service.yaml"), "{ran:#?}");
}

#[test]
fn a_form_in_which_rules_cannot_fire_is_named() {
    let scratch = Scratch::new();
    let rules = |watch: &str, when: &str| {
        scratch.file(
            "rules.yaml",
            json!({"version": 1, "rules": [{"name": "r", "watch": watch, "when": when}]}).to_string(),
        )
    };
    let events = scratch.file("events", EVENTS);
    replay(&rules("Cluster.v1beta1.cluster.x-k8s.io", "true"), &[&events])
        .says(0, &["name Cluster.v1beta1.cluster.x-k8s.io, but its events are of cluster.x-k8s.io/v1beta2"]);
    assert!(!replay(&rules("Cluster.v1beta2.cluster.x-k8s.io", "true"), &[&events]).err.contains("warning"));

    let deletions = rules("Cluster.cluster.x-k8s.io", "event == 'delete'");
    let objects: Vec<_> = json_lines(EVENTS).iter().map(|event| event["object"].clone()).collect();
    replay(&deletions, &[&scratch.file("bare", lines(&objects))]).says(0, &["`--output-watch-events`"]);
    let audit =
        json!({"kind": "Event", "apiVersion": "audit.k8s.io/v1", "verb": "delete", "responseObject": objects[1]});
    replay(&deletions, &[&scratch.file("audit.log", lines(&[audit]))]).says(0, &["an audit log holds requests"]);
}
