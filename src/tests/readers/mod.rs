//! Arbitrary bytes and mutated files, thrown at every reader: each gives a result or an error that names its file.
//!
//! `KUBEWAKE_SEEDS` sets how many inputs each reader gets.

mod mutate;

use std::{io, panic::catch_unwind, sync::mpsc, time::Duration};

use fastrand::Rng;

use super::seeded::for_all;
use crate::{
    diagnostic::error::{Error, Result},
    engine::{offline::OfflineEngine, plan::PlanOptions},
    input::{
        files::{self, MAX_FILE_BYTES},
        stack::PARSER_PANICKED,
        yaml::{self, Form},
    },
    language::{
        expr::{lower::Compiler, syntax::Snippet},
        rules::{Rules, load::load_text, registry::Registry},
    },
    verify::{
        explain::{Explanation, style::Palette},
        recording::player::RecordingPlayer,
        ruletest::{
            Tester,
            file::TestFile,
            report::{Outcome, Report, Suite},
        },
    },
};

/// Thousands of times what an input takes, so that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(120);

const EXPRESSIONS: &[&str] = &[
    "capi.clusterUnpaused() || became(object.status.ready && !deleting())",
    r#"size(removed(object.spec.list.filter(e, e.a in ["é", 'b']), "name")) > 0 ? -1.5e3 < 2 : event == "update""#,
    r#"regex.replace(label("a/b").lowerAscii(), r"[^a-z]+(\d)", "\\1").matches("^x{1,3}$")"#,
    "object.?spec[?'a'].b.orValue({'k': [1, null]}) != old(object.spec) // why\n&& changedExcept(object.status)",
];

const RULE_FILES: &[&str] = &[
    include_str!("../../../examples/move.rules.yaml"),
    include_str!("../../../examples/secret-deployments.rules.yaml"),
    r#"version: 1
predicates:
  p(x): {description: é, expr: "!hasLabel(x)"}
mappers:
  m(kind):
    - union: [[], [{owner: {kind: $kind, controller: true}}]]
    - selectedBy: &s {kind: Service, selector: spec.selector, allNamespaces: true}
rules:
  - name: r
    watch: {kind: Cluster.cluster.x-k8s.io, namespace: a, labels: "x notin (y,z),!w"}
    catchUp: false
    when: >-
      p("a") &&
      changed(object.spec)
    map:
      - {use: m, with: {kind: Pod}}
      - lookup: {kind: Pod, fields: {'spec.a[*]["b"]': source.metadata.name}}
      - selectedBy: *s
"#,
];

const TEST_FILES: &[&str] = &[
    include_str!("../../../fixtures/cases/gaps.test.yaml"),
    include_str!("../../../fixtures/cases/late-joiner.test.yaml"),
    include_str!("../../../fixtures/cases/extension-removed.test.yaml"),
];

const EVENT_LINES: &str = include_str!("../../../fixtures/recordings/unpause.jsonl");

const RECORDINGS: &[&str] = &[
    EVENT_LINES,
    r#"{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "ClusterList", "metadata": {"continue": ""}, "items": [
  {"metadata": {"name": "c", "namespace": "a", "uid": "1"}, "spec": {"paused": false}},
  {"metadata": {"name": "d", "namespace": "a"}, "status": {"initialization": {"infrastructureProvisioned": true}}}]}
{"object": {"kind": "Status", "code": 410}, "type": "ERROR"}"#,
    "apiVersion: v1\nkind: List\nitems:\n- apiVersion: cluster.x-k8s.io/v1beta1\n  kind: Cluster\n  metadata: &m {name: c}
---\ntype: DELETED\nobject:\n  apiVersion: v1\n  kind: Pod\n  metadata:\n    name: \"p\"\n    a: |\n      b\n",
];

/// Hands `read` inputs made from `samples`, on a stack of 2 MiB. Some must be taken, and some refused.
fn throw_at(samples: &'static [&str], by_default: u32, read: fn(&[u8]) -> Result<()>) {
    for sample in samples.iter() {
        read(sample.as_bytes()).unwrap();
    }
    let (inputs, to_read) = mpsc::channel::<Vec<u8>>();
    let (results, received) = mpsc::channel();
    let shown = move |input: Vec<u8>| catch_unwind(|| read(&input).map_err(|error| error.to_string())).ok();
    let work = move || to_read.into_iter().try_for_each(|input| results.send(shown(input)));
    std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap();
    let mut taken = 0;
    let cases = for_all(by_default, 64, |choices| {
        let input = mutate::input(choices, samples);
        inputs.send(input.clone()).unwrap();
        let fault = match received.recv_timeout(PATIENCE) {
            Ok(Some(Ok(()))) => return taken += 1,
            Ok(Some(Err(shown))) if shown.contains(PARSER_PANICKED) || !shown.contains("input") => shown,
            Ok(Some(Err(shown))) if shown.contains(|c: char| c.is_control() && c != '\n') => format!("{shown:?}"),
            Ok(Some(Err(_))) => return,
            Ok(None) => "a panic".to_owned(),
            Err(_) => {
                // The reader's thread is lost, so there is no shrinking this.
                eprintln!("a hang, from \"{}\"", input.escape_ascii());
                std::process::exit(1)
            }
        };
        panic!("{fault}\n  from \"{}\"", input.escape_ascii());
    });
    println!("{taken} of {cases} inputs were taken, and the others refused");
    assert!(taken > cases / 40 && taken < cases * 3 / 4);
}

/// Plays `input` with explanations drawn, and gives the requests and any warning.
fn play(rules: &Rules, input: impl io::Read) -> Result<(Vec<String>, Option<String>)> {
    let mut player =
        RecordingPlayer::new(OfflineEngine::traced(rules, PlanOptions::default()), |_: &mut OfflineEngine, _| {
            Ok::<_, Error>(())
        });
    let warning = player.play("input", input)?;
    // A mutated kind may pass for a typo in the rules, which is no fault of the reading.
    if let Err(error) = player.finish() {
        assert!(error.message().starts_with("unknown kind"), "{error}");
    }
    let OfflineEngine { out, .. } = player.engine;
    for explanation in Explanation::from_traces(out.traces.unwrap()) {
        explanation.draw(Palette::default());
    }
    Ok((out.requests.iter().map(|request| serde_json::to_string(request).unwrap()).collect(), warning))
}

fn move_rules() -> &'static Rules {
    static RULES: std::sync::LazyLock<Rules> = std::sync::LazyLock::new(|| load_text("rules", RULE_FILES[0]).unwrap());
    &RULES
}

#[test]
fn the_expression_reader_survives() {
    throw_at(EXPRESSIONS, 600, |bytes| {
        let registry = Registry::standard()?;
        let text = String::from_utf8_lossy(bytes);
        let expr = Compiler::new(&registry.predicates).compile(&Snippet::standalone("input", &text), &[])?;
        let object = crate::model::value::Value::from(&serde_json::json!({"spec": {"list": [{"a": "b"}]}}));
        expr.evaluate(crate::language::expr::eval::Scope::of(crate::Change::Created(&object)));
        drop((expr.reads(), expr.to_string()));
        Ok(())
    });
}

#[test]
fn the_rule_reader_survives() {
    throw_at(RULE_FILES, 400, |bytes| {
        let source = files::read_text("input", files::decoded(bytes), MAX_FILE_BYTES)?;
        play(&load_text("input", &source.text)?, EVENT_LINES.as_bytes()).unwrap();
        Ok(())
    });
}

#[test]
fn the_test_reader_survives() {
    throw_at(TEST_FILES, 300, |bytes| {
        let source = files::read_text("input", files::decoded(bytes), MAX_FILE_BYTES)?;
        // A mutated path could name any folder of this machine.
        if yaml::parse::<TestFile>(&source)?.iter().any(|file| matches!(file.rules.as_deref(), Some(Form::Short(_)))) {
            return Ok(());
        }
        let folder = tempfile::tempdir().unwrap();
        let mut suite = Suite::default();
        let mut report = Report::default();
        Tester::new(Registry::standard()?).run_source(&source, folder.path(), &mut suite, &mut report)?;
        suite.tests.into_iter().try_for_each(|test| match test.outcome {
            Outcome::Error(error) => Err(error),
            Outcome::Passed | Outcome::Doubted | Outcome::Failed(_) => Ok(()),
        })
    });
}

/// Gives a few bytes a read, as a slow pipe does.
struct Trickle<'a>(&'a [u8], Rng);

impl io::Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.1.usize(1..40).min(buffer.len());
        self.0.read(&mut buffer[..most])
    }
}

#[test]
fn the_event_reader_survives_however_the_bytes_arrive() {
    throw_at(RECORDINGS, 1_000, |bytes| {
        let at_once = play(move_rules(), bytes);
        let trickled = play(move_rules(), Trickle(bytes, Rng::with_seed(bytes.len() as u64)));
        assert_eq!(at_once.as_ref().ok(), trickled.as_ref().ok());
        at_once.map(drop)
    });
}

#[test]
fn a_recording_cut_at_any_byte_gives_what_came_before_and_a_warning() {
    let indent = |line: &str| format!("{:#}\n", line.parse::<serde_json::Value>().unwrap());
    let as_lines: Vec<_> = EVENT_LINES.split_inclusive('\n').map(str::to_owned).collect();
    for events in [as_lines.iter().map(|line| indent(line)).collect(), as_lines] {
        // The third event has every kind of value, and the second has woken a machine.
        let before = events[..2].concat();
        let (wanted, _) = play(move_rules(), before.as_bytes()).unwrap();
        assert_eq!(wanted.len(), 1);
        let warning = format!("input:{}: the file is cut off here", before.lines().count() + 1);
        for length in 1..events[2].trim_end().len() {
            let cut = [before.as_bytes(), &events[2].as_bytes()[..length]].concat();
            let found = play(move_rules(), &cut[..]).unwrap_or_else(|error| panic!("{}: {error}", cut.escape_ascii()));
            assert!(found.0 == wanted && found.1.is_some_and(|found| found.starts_with(&warning)), "at {length}");
        }
    }
}
