//! Files as people, editors and kubectl write them.

use std::fs;

use serde_json::{Value, json};

use crate::program::{Ran, Scratch};

const RULES: &str = include_str!("../../examples/move.rules.yaml");
const TESTS: &str = include_str!("../../fixtures/cases/late-joiner.test.yaml");
/// A Machine, then its Cluster: created ready, paused, and unpaused.
const EVENTS: &str = include_str!("../../fixtures/recordings/unpause.jsonl");
const WOKEN: [&str; 2] = ["create 2 vm", "update 4 vm"];

/// Runs the program in a folder that holds these files. One named `stdin` is its input.
fn kubewake(args: &[&str], files: &[(&str, &[u8])]) -> Ran {
    let scratch = Scratch::new();
    for (name, bytes) in files {
        scratch.file(name, bytes);
    }
    let mut command = scratch.command(args);
    if let Ok(stdin) = fs::File::open(scratch.path("stdin")) {
        command.stdin(stdin);
    }
    Ran::of(&mut command)
}

fn replay(rules: &[u8], events: &[u8]) -> Ran {
    kubewake(&["replay", "-o", "json", "rules.yaml", "events"], &[("rules.yaml", rules), ("events", events)])
}

impl Ran {
    /// Each request's event, its cause's version and its target.
    fn requests(&self) -> Vec<String> {
        let short = |line: &str| {
            let request: Value = line.parse().unwrap();
            let parts = ["/cause/event", "/cause/resourceVersion", "/target/name"];
            parts.map(|pointer| request.pointer(pointer).unwrap().as_str().unwrap()).join(" ")
        };
        self.out.lines().map(short).collect()
    }

    #[track_caller]
    fn assert_gives(&self, wanted: &[&str], form: &str) {
        assert!(
            self.code == Some(0) && self.requests() == wanted && !self.err.contains("warning"),
            "{form}: {self:#?}"
        );
    }
}

fn events() -> Vec<Value> {
    EVENTS.lines().map(|line| line.parse().unwrap()).collect()
}

fn objects() -> Vec<Value> {
    events().iter().map(|event| event["object"].clone()).collect()
}

fn indented(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value:#}\n")).collect::<Vec<_>>().concat()
}

fn yaml(values: &[Value]) -> String {
    values.iter().map(|value| serde_saphyr::to_string(value).unwrap()).collect::<Vec<_>>().join("---\n")
}

/// The same text, saved in other ways.
fn savings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        ("a byte-order mark", format!("\u{feff}{text}").into()),
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("UTF-16 as PowerShell saves it", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16, big-endian", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("blank lines", format!("\n \n{}\n", text.replace('\n', "\n\n")).into()),
        ("comments", format!("# é \"{{\n{}# the end", text.replace("}\n{", "}\n# between\n{")).into()),
        ("a leading ---", format!("---\n{text}").into()),
        ("a leading --- with a comment", format!("--- # saved\n{text}").into()),
        ("a trailing ---", format!("{text}---\n").into()),
        ("no last newline", text.trim_end().into()),
        ("all of that on Windows", format!("\u{feff}# saved\r\n\r\n---\r\n{}", &windows[3..]).into()),
    ]
}

#[test]
fn a_rule_file_gives_the_same_however_it_was_saved() {
    for (way, rules) in savings(RULES) {
        replay(&rules, EVENTS.as_bytes()).assert_gives(&WOKEN, way);
    }
}

#[test]
fn a_test_file_gives_the_same_however_it_was_saved() {
    let run = |tests: &[u8]| kubewake(&["test", "a.test.yaml"], &[("a.test.yaml", tests)]);
    let plain = run(TESTS.as_bytes());
    assert!(plain.code == Some(0) && plain.out.contains("  ok "), "{plain:#?}");
    for (way, tests) in savings(TESTS) {
        assert_eq!(run(&tests), plain, "{way}");
    }
}

#[test]
fn an_event_file_gives_the_same_however_it_was_saved() {
    for text in [EVENTS, &indented(&events()), &yaml(&objects())] {
        for (way, events) in savings(text) {
            replay(RULES.as_bytes(), &events).assert_gives(&WOKEN, way);
        }
    }
}

#[test]
fn replay_reads_events_and_objects_as_kubectl_prints_them() {
    let bookmark = r#"{"type":"BOOKMARK","object":{"kind":"Cluster","metadata":{"resourceVersion":"9"}}}"#;
    let compact = |values: Vec<Value>| values.iter().map(Value::to_string).collect::<Vec<_>>();
    for (form, text) in [
        ("watch lines", format!("{EVENTS}{bookmark}\n")),
        ("indented events", indented(&events())),
        ("events with nothing between them", compact(events()).concat()),
        ("an array of events", indented(&[events().into()])),
        ("indented objects", indented(&objects())),
        ("objects, one a line", compact(objects()).join("\n")),
        ("YAML events", yaml(&events())),
        ("YAML objects", yaml(&objects())),
    ] {
        replay(RULES.as_bytes(), text.as_bytes()).assert_gives(&WOKEN, form);
    }
    let files = [("rules.yaml", RULES.as_bytes()), ("stdin", EVENTS.as_bytes())];
    kubewake(&["replay", "-o", "json", "rules.yaml"], &files).assert_gives(&WOKEN, "standard input");
}

#[test]
fn replay_takes_a_list_for_a_snapshot_in_any_order() {
    let [machine, cluster, ..] = &objects()[..] else { unreachable!() };
    let list = json!({"apiVersion": "v1", "items": [cluster, machine], "kind": "List"});
    let from_the_server = |object: &Value| {
        let kind = object["kind"].as_str().unwrap();
        let mut item = object.clone();
        item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
        format!(r#"{{"kind":"{kind}List","apiVersion":{},"metadata":{{}},"items":[{item}]}}"#, object["apiVersion"])
    };
    let empty = json!({"apiVersion": "v1", "items": [], "kind": "List"});
    for (form, text) in [
        ("JSON", indented(&[list.clone(), empty.clone()])),
        ("YAML", yaml(&[empty, list])),
        ("a list for each kind", from_the_server(cluster) + &from_the_server(machine)),
    ] {
        let run = replay(RULES.as_bytes(), text.as_bytes());
        run.assert_gives(&["create 2 vm"], form);
        assert!(run.out.contains(r#""catchUp":true"#), "{form}");
    }
}

#[test]
fn a_recording_that_is_cut_off_gives_what_came_before_and_a_warning() {
    let in_yaml = yaml(&events());
    let in_a_key = in_yaml.rfind("resourceVersion").unwrap() + 5;
    let in_quotes = in_yaml.rfind("4\"").unwrap();
    let in_json = indented(&events());
    for cut in
        [&EVENTS[..EVENTS.len() - 30], &in_json[..in_json.len() - 30], &in_yaml[..in_a_key], &in_yaml[..in_quotes]]
    {
        let run = replay(RULES.as_bytes(), cut.as_bytes());
        assert!(run.code == Some(0) && run.requests() == WOKEN[..1], "{run:#?}");
        assert!(run.err.contains("warning: events:") && run.err.contains("cut off"), "{run:#?}");
    }
}

#[test]
fn a_broken_line_is_named_and_what_came_before_is_kept() {
    let lines: Vec<_> = EVENTS.lines().collect();
    for broken in [&lines[2][..40], "{\"type\":\"ADDED\",\"object\":", "Error from server", "{\"type\":\"ADDED\"}"] {
        let run = replay(RULES.as_bytes(), [lines[0], lines[1], broken, lines[3], ""].join("\n").as_bytes());
        assert!(run.code == Some(2) && run.requests() == WOKEN[..1] && run.err.contains("events:3: "), "{run:#?}");
    }
}

#[test]
fn damage_where_no_rule_reads_is_named_or_changes_nothing() {
    let lines: Vec<_> = EVENTS.lines().collect();
    let with = |unread: &str| {
        let line = lines[2].replacen(r#""metadata":{"#, &format!(r#""metadata":{{"managedFields":{unread},"#), 1);
        replay(RULES.as_bytes(), [lines[0], lines[1], &line, lines[3], ""].join("\n").as_bytes())
    };
    for harmless in [r#"[{"a":"]"}]"#, "[\n1\n]", "[1 2,]"] {
        with(harmless).assert_gives(&WOKEN, harmless);
    }
    for broken in [r#"[{"a":"b}]"#, "[[1]", "[1]]", r#"{"a":{}"#, "[\0\0\0]"] {
        let run = with(broken);
        assert!(run.code == Some(2) && run.err.contains("events:3: "), "{broken}: {run:#?}");
    }
}

#[test]
fn an_event_of_a_misspelt_kind_is_not_passed_over_in_silence() {
    for kind in ["CLUSTER", " Cluster ", "Cluster.", "Ｃluster"] {
        let run = replay(RULES.as_bytes(), EVENTS.replacen("\"Cluster\"", &format!("\"{kind}\""), 1).as_bytes());
        assert!(run.err.contains(&format!("`{kind}.cluster.x-k8s.io` were passed over")), "{run:#?}");
    }
    let other_kind = EVENTS.lines().next().unwrap().replace("\"Machine\"", "\"MachineSet\"");
    replay(RULES.as_bytes(), format!("{other_kind}\n{EVENTS}").as_bytes()).assert_gives(&WOKEN, "another kind");
}

#[test]
fn an_object_may_have_16_mib_and_a_list_any_length() {
    let padded = |bytes: usize| {
        let padding = "x".repeat(bytes);
        format!(r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"big"}},"data":{{"a":"{padding}"}}}}"#)
    };
    let run = |first: &str| replay(RULES.as_bytes(), format!("{first}\n{EVENTS}").as_bytes());
    run(&padded((16 << 20) - 100)).assert_gives(&WOKEN, "an object within the limit");
    let items = vec![padded(20_000); 1_000].join(",");
    run(&format!(r#"{{"apiVersion":"v1","items":[{items}],"kind":"List"}}"#)).assert_gives(&WOKEN, "a long list");
    for too_large in [padded(16 << 20), yaml(&[padded(16 << 20).parse().unwrap()])] {
        let refused = replay(RULES.as_bytes(), too_large.as_bytes());
        refused.says(2, &["events:1:", "the object is larger than the limit of 16 MiB"]);
    }
    // Its end is missing, which only a parser that went all the way would find.
    let in_flow_style = format!("{{kind: A, spec: [\n{}", format!("{}\n", "1, ".repeat(1 << 10)).repeat(12 << 10));
    replay(RULES.as_bytes(), in_flow_style.as_bytes()).says(2, &["the object is larger than the limit of 16 MiB"]);
}

#[test]
fn a_rule_or_test_file_may_have_4_mib() {
    let large = |text: &str| format!("{text}{}", "\n".repeat(4 << 20)).into_bytes();
    let tests = kubewake(&["test", "a.test.yaml"], &[("a.test.yaml", &large(TESTS))]);
    for run in [replay(&large(RULES), EVENTS.as_bytes()), tests] {
        let said = format!("{}{}", run.out, run.err);
        assert!(run.code == Some(2) && said.contains(".yaml is larger than the limit of 4 MiB"), "{run:#?}");
    }
}

#[cfg(unix)]
#[test]
fn a_folder_is_read_through_its_links_and_each_file_once() {
    let scratch = Scratch::new();
    for (file, name) in [("..data/a.yaml", "top"), ("..data/sub/b.yaml", "nested")] {
        scratch.file(file, json!({"version": 1, "rules": [{"name": name, "watch": "Pod"}]}).to_string());
    }
    // As a ConfigMap is mounted; then a second way in, a loop, an editor's lock and a stray link.
    let links = [("a.yaml", "..data/a.yaml"), ("sub", "..data/sub"), ("same", "sub"), ("loop", ".")];
    for (link, target) in links.into_iter().chain([(".#a.yaml", "nobody"), ("notes", "nowhere")]) {
        std::os::unix::fs::symlink(target, scratch.path(link)).unwrap();
    }
    let graph = || Ran::of(&mut scratch.command(&["graph", "."]));
    graph().says(0, &["\"top\"", "\"nested\""]);
    std::os::unix::fs::symlink("nowhere", scratch.path("lost.yaml")).unwrap();
    graph().says(2, &["lost.yaml: No such file"]);
}

/// Unquoted values, and what kubectl 1.34 sends for each.
const SCALARS: [(&str, &str); 24] = [
    ("12e4567", r#""12e4567""#),
    ("1e3", "1000"),
    ("1.5", "1.5"),
    (".5", "0.5"),
    ("0644", "420"),
    ("0o17", "15"),
    ("089", "89"),
    ("-0X1f", "-31"),
    ("0b101", "5"),
    ("1_000", "1000"),
    ("1:30", r#""1:30""#),
    ("1.2.3", r#""1.2.3""#),
    ("2001-01-01", r#""2001-01-01""#),
    ("yes", "true"),
    ("Y", "true"),
    ("On", "true"),
    ("NO", "false"),
    ("off", "false"),
    ("yEs", r#""yEs""#),
    ("tRUE", r#""tRUE""#),
    ("nULL", r#""nULL""#),
    ("inf", r#""inf""#),
    ("'yes'", r#""yes""#),
    ("!!str 0644", r#""0644""#),
];

#[test]
fn the_values_of_a_dump_are_read_as_kubectl_reads_them() {
    let block = |(written, _)| format!("---\nkind: A\nspec:\n  value: {written}\n");
    let flow = |(written, _)| format!("---\n{{kind: A, spec: {{value: {written}}}}}\n");
    for documents in [SCALARS.map(block), SCALARS.map(flow)] {
        let ran = kubewake(&["eval", "object.spec.value", "dump"], &[("dump", documents.concat().as_bytes())]);
        assert_eq!(ran.says(0, &[]).out.lines().collect::<Vec<_>>(), SCALARS.map(|(_, sent)| sent));
    }
}

#[test]
fn the_objects_of_a_test_are_read_as_kubectl_reads_them_and_its_rules_are_not() {
    let written = SCALARS.map(|(written, _)| written).join(", ");
    let sent = SCALARS.map(|(_, sent)| sent).join(", ");
    let tests = format!(
        "
version: 1
params: {{word: no}}
rules:
  - name: on
    watch: Pod
    when: object.spec.n == [{sent}] && object.metadata.labels.a == params.word
tests:
  - name: y
    given: [{{apiVersion: v1, kind: Pod, metadata: {{namespace: n, name: y, labels: &no {{a: no}}}}, spec: {{n: &all [{written}]}}}}]
    steps:
      - {{delete: Pod/n/y, expect: [Pod/n/y]}}
      - {{create: &pod {{apiVersion: v1, kind: Pod, metadata: {{namespace: n, name: y, labels: *no}}, spec: {{n: *all}}}}, expect: [Pod/n/y]}}
      - {{patch: Pod/n/y, with: {{spec: {{n: []}}}}, expect: []}}
      - {{patch: Pod/n/y, with: {{spec: {{n: [{written}]}}}}, expect: [Pod/n/y]}}
      - {{relist: Pod, items: [{{<<: *pod, status: {{}}}}], expect: [Pod/n/y]}}
"
    );
    kubewake(&["test", "a.test.yaml"], &[("a.test.yaml", tests.as_bytes())]).says(0, &["1 passed"]);
}
