//! The verdicts, the flags and the output, on a user's own waits.

use serde_json::{Value, json};

use super::{assert_findings, change, doctor};
use crate::program::{Ran, Scratch, json_lines, run};

const RULES: &str = r#"
version: 1
waits:
  - name: start
    waiter: Task.a.io
    while: "!object.status.done"
    needs:
      - name: earlier
        of: [{ref: {kind: Task.a.io, from: object.spec.after}}]
        all: object.status.done
        says: condition("Ready").reason == "Waiting"
        hint: ask its owner
      - {name: config, of: [{ref: {kind: ConfigMap, from: object.spec.config}}], all: has(object.data.key)}
      - {name: start-time, any: "!has(object.spec.at) || passed(timestamp(object.spec.at))"}
  - name: audit
    waiter: Task.a.io
    report: false
    needs: [{name: audited, any: object.status.audited}]
"#;

fn task(name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": "a", "name": name, "creationTimestamp": "2030-01-01T00:00:00Z"});
    json!({"apiVersion": "a.io/v1", "kind": "Task", "metadata": metadata, "spec": spec})
}

fn says(reason: &str, message: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason, "message": message}]}})
}

struct Own(Scratch);

impl Own {
    fn new() -> Self {
        Self(Scratch::new())
    }

    fn text(&self, objects: &[Value], args: &[&str]) -> Ran {
        doctor(objects, &[&["--rules", &self.0.file("rules.yaml", RULES)], args].concat())
    }

    #[track_caller]
    fn finds(&self, objects: &[Value], args: &[&str], wanted: &[&str]) -> Ran {
        assert_findings(objects, &[&["--rules", &self.0.file("rules.yaml", RULES)], args].concat(), wanted)
    }
}

#[test]
fn a_finding_is_a_line_of_json() {
    let mut tasks = [task("first", json!({})), task("second", json!({"after": ["first"]}))];
    change(&mut tasks, "Task", "first", says("Broken", "no disk"));
    let key = |name| json!({"group": "a.io", "kind": "Task", "namespace": "a", "name": name});
    let wanted = json!({"verdict": "blocked", "root": key("first"), "detail": "Ready is False (Broken): no disk\nask its owner",
        "since": "2030-01-01T00:00:00Z", "holds": [key("second")]});
    assert_eq!(json_lines(&Own::new().finds(&tasks, &[], &["blocked Task/a/first"]).out), [wanted]);
}

#[test]
fn a_namespace_that_the_input_lacks_is_not_called_well() {
    let mut done = task("t", json!({}));
    done["status"] = json!({"done": true});
    Own::new().text(&[done], &["-n", "a,b"]).says(2, &["nothing of the namespace b"]);
}

#[test]
fn a_waiter_that_no_controller_has_touched_is_a_finding_once_it_has_had_its_time() {
    let own = Own::new();
    let untouched = [task("t", json!({}))];
    own.finds(&untouched, &["--now", "2030-01-01T00:02:00Z"], &["blocked Task/a/t"]).says(1, &["no status"]);
    own.finds(&untouched, &["--now", "2030-01-01T00:01:59Z"], &[]).says(0, &["1 object under way", "Task/a/t"]);
}

#[test]
fn a_time_that_may_have_come_since_the_dump_is_named() {
    let own = Own::new();
    let tasks = [task("t", json!({"at": "2030-01-02T00:00:00Z"}))];
    own.text(&tasks, &[]).says(0, &["after 2030-01-01T00:00:00Z", "`--now` judges later: Task/a/t."]);
    assert!(!own.text(&tasks, &["--now", "2030-01-01T12:00:00Z"]).says(0, &[]).out.contains("Task/a/t"));
}

#[test]
fn a_need_on_the_waiter_itself_is_named_beside_its_conditions() {
    let rules = "{version: 1, waits: [{name: w, waiter: Task.a.io, needs: [{name: go, any: object.spec.go}]}]}";
    let scratch = Scratch::new();
    let mut tasks = [task("t", json!({}))];
    change(&mut tasks, "Task", "t", says("Other", "no disk"));
    doctor(&tasks, &["--rules", &scratch.file("rules.yaml", rules)])
        .says(1, &["own need go (object.spec.go)", "no disk"]);
}

#[test]
fn a_cycle_is_one_deadlock_unless_it_has_a_way_out() {
    let own = Own::new();
    let after = |name, others: &[&str]| task(name, json!({"after": others}));
    own.finds(&[after("y", &["x"]), after("x", &["y"]), after("w", &["y"])], &[], &["deadlock Task/a/x"])
        .says(1, &["Task x, Task y"]);
    own.finds(&[after("x", &["x"])], &[], &["deadlock Task/a/x"]);
    own.finds(&[after("y", &["x", "nowhere"]), after("x", &["y"])], &[], &["absent Task/a/nowhere"]);
}

#[test]
fn what_the_input_does_not_cover_is_never_taken_for_empty() {
    let own = Own::new();
    let mut objects = vec![task("t", json!({"config": "c"}))];
    // Nothing is amiss, and it holds nothing up.
    own.finds(&objects, &[], &[]).says(0, &["the input has no ConfigMap"]);
    change(&mut objects, "Task", "t", says("Broken", ""));
    own.finds(&objects, &[], &["unknown Task/a/t"]).says(1, &["ConfigMap c", "kubectl get configmap -n a -o yaml"]);
    objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "a", "name": "other"}}));
    own.finds(&objects, &[], &["absent ConfigMap/a/c"]);
    change(&mut objects, "Task", "t", json!({"spec": {"config": "other"}}));
    own.finds(&objects, &[], &["blocked ConfigMap/a/other"])
        .says(1, &["Task t waits for config (all: has(object.data.key))"]);
    change(&mut objects, "Task", "t", json!({"spec": {"config": "b/c"}}));
    own.finds(&objects, &[], &["unknown Task/a/t"]).says(1, &["no ConfigMap in namespace b"]);

    // A list that says its kind shows that there is none.
    let empty = own.0.file("empty.json", json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": []}).to_string());
    own.finds(&[task("t", json!({"config": "c"}))], &[&empty], &["absent ConfigMap/a/c"]);
}

#[test]
fn a_wake_up_is_missed_only_if_the_need_is_known_to_be_met() {
    let own = Own::new();
    let mut tasks = [task("first", json!({})), task("second", json!({"after": ["first"]}))];
    change(&mut tasks, "Task", "first", json!({"status": {"done": true}}));
    change(&mut tasks, "Task", "second", json!({"status": {"phase": "Running"}}));
    own.finds(&tasks, &[], &[]);
    change(&mut tasks, "Task", "second", says("Waiting", ""));
    own.finds(&tasks, &[], &["missed Task/a/second"]);
    change(&mut tasks, "Task", "second", json!({"spec": {"after": ["b/first"]}}));
    own.finds(&tasks, &[], &["unknown Task/a/second"]);
}

#[test]
fn a_time_to_come_is_no_finding_and_a_young_finding_can_be_hidden() {
    let own = Own::new();
    own.finds(&[task("t", json!({"at": "2031-01-01T00:00:00Z"}))], &[], &[]);
    own.text(&[task("t", json!({"at": "soon"}))], &[])
        .says(3, &["A need was not judged for Task/a/t: ", "rules.yaml:"]);
    let broken = [task("t", json!({"after": ["nowhere"]}))];
    own.text(&broken, &["--now", "2030-01-01T03:05:00Z"]).says(1, &["for 3h5m, since 2030-01-01T00:00:00Z"]);
    own.finds(&broken, &["--now", "2030-01-01T00:10:00Z", "--older-than", "10m"], &["absent Task/a/nowhere"]);
    own.finds(&broken, &["--now", "2030-01-01T00:09:59Z", "--older-than", "10m"], &[]).says(0, &["hides 1 younger"]);
}

#[test]
fn what_is_being_deleted_or_short_of_replicas_is_never_passed_over() {
    let own = Own::new();
    let mut tasks = [task("t", json!({"replicas": 2}))];
    change(&mut tasks, "Task", "t", json!({"status": {"readyReplicas": 1}}));
    own.finds(&tasks, &[], &["blocked Task/a/t"]).says(1, &["1 of its 2 replicas is ready"]);
    let deletion = json!({"deletionTimestamp": "2030-01-01T00:00:30Z", "deletionGracePeriodSeconds": 30, "finalizers": ["a.io/f"]});
    change(&mut tasks, "Task", "t", json!({"metadata": deletion}));
    own.finds(&tasks, &[], &[]);
    own.finds(&tasks, &["--now", "2030-01-01T00:02:00Z"], &["blocked Task/a/t"]).says(1, &["finalizer a.io/f"]);

    // Also of a kind that no pack knows.
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "status": {"phase": "Succeeded"}});
    let objects = [tasks[0].clone(), pod];
    assert_findings(&objects, &["--now", "2031-01-01T00:00:00Z"], &["blocked Task/a/t"]);
    assert_findings(&objects, &["--now", "2031-01-01T00:00:00Z", "--pack", "k8s"], &["blocked Task/a/t"]);
}

#[test]
fn a_selection_follows_what_it_waits_for_wherever_that_is() {
    let own = Own::new();
    let mut tasks =
        [task("web", json!({"after": ["b/db"]})), task("db", json!({})), task("other", json!({"after": ["x"]}))];
    change(&mut tasks, "Task", "web", json!({"metadata": {"labels": {"app": "web"}}}));
    change(&mut tasks, "Task", "db", json!({"metadata": {"namespace": "b"}}));
    change(&mut tasks, "Task", "other", json!({"metadata": {"namespace": "c"}}));
    own.finds(&tasks, &[], &["blocked Task/b/db", "absent Task/c/x"]);
    for selection in [["-n", "a"], ["-l", "app=web"], ["--target", "task/a/web"]] {
        own.finds(&tasks, &selection, &["blocked Task/b/db"]);
    }
    own.text(&tasks, &["--target", "Task/a/web"]).says(1, &["earlier is unmet, because of Task/b/db", "config is met"]);
    own.text(&tasks, &["--target", "Task/a/wbe"]).says(2, &["did you mean `Task/a/web`?"]);
}

#[test]
fn a_target_that_a_misspelt_reference_leaves_alone_has_a_finding() {
    let rules = "
version: 1
waits:
  - {name: task, waiter: Task.a.io, needs: [{name: job, of: [{ref: {kind: Job.a.io, from: object.spec.job}}], all: true}]}
  - {name: job, waiter: Job.a.io, needs: [{name: task, of: [{referencedBy: {kind: Task.a.io, from: object.spec.job}}], any: true}]}
";
    let scratch = Scratch::new();
    let rules = scratch.file("rules.yaml", rules);
    let job = json!({"apiVersion": "a.io/v1", "kind": "Job", "metadata": {"namespace": "a", "name": "build"}});
    let objects = [task("t", json!({"job": "biuld"})), job];
    assert_findings(&objects, &["--rules", &rules], &["absent Job/a/biuld"]);
    assert_findings(&objects, &["--rules", &rules, "--target", "Job/a/build"], &["blocked Job/a/build"]);
}

#[test]
fn no_saved_dump_hides_the_findings_of_another() {
    let own = Own::new();
    let lists = json!([{"group": "a.io", "kind": "Task"}]);
    let saved = |namespace: &str, mut start: Value| {
        let mut stuck = task("t", json!({"after": ["x"]}));
        json_patch::merge(&mut stuck, &json!({"metadata": {"namespace": namespace, "labels": {"in": namespace}}}));
        json_patch::merge(&mut start, &json!({"apiVersion": "kubewake/v1", "kind": "Dump"}));
        let end = json!({"apiVersion": "kubewake/v1", "kind": "Dump", "time": "2030-01-01T00:00:00Z", "lists": lists});
        vec![start, stuck, end]
    };
    let only = |namespace: &str| json!({"namespaces": [namespace], "selector": format!("in={namespace}")});
    for (first, second) in [(only("a"), only("b")), (only("a"), json!({})), (json!({}), only("b"))] {
        let both = [saved("a", first), saved("b", second)].concat();
        own.finds(&both, &[], &["absent Task/a/x", "absent Task/b/x"]);
        own.finds(&both, &["-n", "b"], &["absent Task/b/x"]);
    }
}

#[test]
fn alike_roots_are_folded_and_a_long_chain_is_cut() {
    let own = Own::new();
    let many: Vec<_> = (0..40).map(|n| task(&format!("t{n}"), json!({"after": [format!("nowhere-{n}")]}))).collect();
    let ran = own.text(&many, &[]);
    assert!(ran.says(1, &["another 39 Tasks", "40 findings"]).out.lines().count() < 12, "{}", ran.out);

    let chain: Vec<_> = (0..3000).map(|n| task(&format!("t{n}"), json!({"after": [format!("t{}", n + 1)]}))).collect();
    let ran = own.text(&chain, &[]);
    assert!(
        ran.says(1, &["absent Task/a/t3000", "It holds up 3000 objects", "and 2988 more"]).out.lines().count() < 24
    );
}

#[test]
fn an_objects_text_cannot_steer_the_terminal_or_the_shell() {
    let hostile = "\u{1b}[2J\u{9b}1m\u{202e}\r\n$(reboot)";
    let mut tasks =
        [task(hostile, json!({})), task(&format!("2{hostile}"), json!({"after": [hostile, format!("{hostile}?")]}))];
    change(&mut tasks, "Task", hostile, says("Waiting", &hostile.repeat(1000)));
    let own = Own::new();
    for args in [&[][..], &["-o", "json"], &["--target", &format!("Task/a/2{hostile}")]] {
        let ran = own.text(&tasks, args);
        let text = format!("{}{}", ran.says(1, &["missed", "absent", "task.a.io NAME -n a"]).out, ran.err);
        assert!(
            !text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']) && !text.contains("\n$(") && text.len() < 5000,
            "{text}"
        );
    }
    assert_eq!(json_lines(&own.text(&tasks, &["-o", "json"]).out)[0]["root"]["name"], hostile);
}

#[test]
fn unusable_input_is_no_clean_bill() {
    let scratch = Scratch::new();
    run(&["doctor", &scratch.file("empty.yaml", "")]).says(2, &["has no object"]);
    run(&["doctor", "examples/waits/move.rules.yaml"]).says(2, &["goes after `--rules`"]);
    doctor(&[], &["--rules", "examples/move.rules.yaml"]).says(2, &["there are no waits"]);
    doctor(&[], &["--wake"]).says(2, &["`--wake` works on a cluster"]);
    run(&["doctor"]).says(2, &["kubeconfig"]);
    let cut = "apiVersion: v1\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: p}, status: {phase: Succeeded}}\n- apiVersion: v1\n  ki";
    run(&["doctor", &scratch.file("cut.yaml", cut)]).says(3, &["cut.yaml:4", "Not everything could be judged"]);
}

#[test]
fn kubectl_finds_it_as_a_plugin() {
    let args = ["doctor", "examples/stuck-cluster.yaml.gz"];
    let mut plugin = std::process::Command::new(env!("CARGO_BIN_EXE_kubectl-wake"));
    assert_eq!(Ran::of(plugin.args(args).env_clear()), *run(&args).says(1, &["disk space"]));
}

#[test]
fn a_namespace_does_not_pass_for_well_while_a_waiter_says_that_it_is_not() {
    let own = Own::new();
    let with = |patch: Value| {
        let mut tasks = [task("t", json!({}))];
        change(&mut tasks, "Task", "t", patch);
        tasks
    };
    let condition =
        |name, status| json!({"status": {"conditions": [{"type": name, "status": status, "message": "why"}]}});
    for (name, status) in [("RollingOut", "True"), ("Available", "False"), ("TopologyReconciled", "False")] {
        own.finds(&with(condition(name, status)), &[], &["blocked Task/a/t"]).says(1, &[name, "why"]);
    }
    let unobserved = with(json!({"metadata": {"generation": 5}, "status": {"observedGeneration": 1}}));
    own.finds(&unobserved, &[], &["blocked Task/a/t"]).says(1, &["has not observed"]);
    let short = json!({"status": {"desiredNumberScheduled": 3, "numberReady": 1}});
    own.finds(&with(short), &[], &["blocked Task/a/t"]).says(1, &["1 of its 3 replicas"]);
    let killed = json!({"status": {"desiredNumberScheduled": 3, "numberReady": 1, "reason": "OOMKilled"}});
    own.finds(&with(killed), &[], &["blocked Task/a/t"]).says(1, &["OOMKilled"]);

    own.finds(&with(condition("Available", "Unknown")), &[], &[]);
    let mut suspended = unobserved.clone();
    change(&mut suspended, "Task", "t", json!({"spec": {"suspend": true}}));
    own.finds(&suspended, &[], &[]);
    let beside_another = [unobserved[0].clone(), task("u", json!({"after": ["gone"]}))];
    own.finds(&beside_another, &[], &["absent Task/a/gone", "blocked Task/a/t"]);
    own.text(&unobserved, &["-n", "typo"]).says(2, &["nothing of the namespace typo"]);
}

#[test]
fn a_forbidden_kind_is_no_finding_and_no_clean_bill() {
    let lists = json!([{"kind": "ConfigMap", "namespace": "a", "unread": "forbidden"}]);
    let notes = json!({"apiVersion": "kubewake/v1", "kind": "Dump", "time": "2030-01-01T00:00:00Z", "lists": lists});
    let mut objects = [task("t", json!({"config": "c"})), notes];
    Own::new().text(&objects, &[]).says(3, &["Skipped 1 kind (forbidden): ConfigMap."]);
    change(&mut objects, "Task", "t", json!({"spec": {"config": null}}));
    change(&mut objects, "Task", "t", says("Broken", "why"));
    Own::new().text(&objects, &[]).says(1, &["blocked Task/a/t", "Skipped 1 kind"]);
}
