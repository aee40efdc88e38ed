//! N waiters that may each wait for any of N objects. Each size runs in a process of its own.
//!
//! It fails if ten times the size takes more than fifteen times the memory, or the time where that can be linear.
//! `KUBEWAKE_BENCH_SIZE` sets the smaller size.

use std::{
    env, fs,
    path::Path,
    process::{Command, ExitCode, Stdio},
    time::Instant,
};

use kubewake::bench::Rig;
use serde_json::{Value, json};

use super::{growth::MOST, peak_mib};

/// Tells a child process what to do: a size and a need, or else the command that its arguments give.
const JOB: &str = "KUBEWAKE_BENCH_JOB";

#[derive(Clone, Copy)]
enum Work {
    /// The first lists, and then a change of each Host.
    Run,
    Check,
    Doctor,
    /// A step with `missed` for each Host.
    Test,
}

struct Case {
    work: Work,
    /// What follows the step that finds every Host.
    need: &'static str,
    has_linear_time: bool,
}

const CLAIMED: &str = "], any: object.spec.claimedBy == waiter.metadata.name && object.status.ready";

const CASES: [Case; 9] = [
    Case { work: Work::Run, need: CLAIMED, has_linear_time: true },
    Case {
        work: Work::Run,
        need: ", {where: waiter.metadata.name == object.spec.claimedBy}], all: object.status.ready",
        has_linear_time: true,
    },
    Case {
        work: Work::Run,
        need: "], any: object.status.ready && object.spec.size > waiter.spec.size",
        has_linear_time: false,
    },
    Case { work: Work::Check, need: "], any: object.status.ready", has_linear_time: true },
    Case { work: Work::Check, need: CLAIMED, has_linear_time: true },
    Case { work: Work::Doctor, need: "], all: object.status.ready", has_linear_time: false },
    Case { work: Work::Doctor, need: CLAIMED, has_linear_time: false },
    Case { work: Work::Doctor, need: "], all: object.spec.size < waiter.spec.size", has_linear_time: false },
    Case { work: Work::Test, need: CLAIMED, has_linear_time: true },
];

pub fn all() {
    let size = env::var("KUBEWAKE_BENCH_SIZE").map_or(200, |size| size.parse().unwrap());
    let mut is_linear = true;
    for case in &CASES {
        let [(seconds, peak), (more_seconds, more_peak)] = [size, 10 * size].map(|size| measure(case, size));
        let time = more_seconds / seconds;
        let memory = more_peak / peak;
        let command = ["run", "check --sample", "doctor", "test"][case.work as usize];
        println!("{command}, of: [lookup{}", case.need);
        println!(
            "  {seconds:.3} s and {peak:.0} MiB at {size}, {more_seconds:.3} s and {more_peak:.0} MiB at ten times that; \
             {time:.1} times the time, {memory:.1} times the memory"
        );
        is_linear &= memory <= MOST && (time <= MOST || !case.has_linear_time);
    }
    assert!(is_linear, "something grows faster than {MOST} times");
}

fn rules(need: &str) -> String {
    let need = format!("{{name: host, says: object.status.waits, of: [{{lookup: {{kind: Host.x.io}}}}{need}}}");
    format!("{{version: 1, waits: [{{name: claim, waiter: Claim.x.io, needs: [{need}]}}]}}")
}

fn object(kind: &str, number: usize, is_ready: bool) -> Value {
    json!({
        "apiVersion": "x.io/v1",
        "kind": kind,
        "metadata": {"namespace": "a", "name": format!("n{number}")},
        "spec": {"claimedBy": format!("n{number}"), "size": number},
        "status": {"ready": is_ready},
    })
}

/// The seconds and the peak in MiB.
fn measure(case: &Case, size: usize) -> (f64, f64) {
    let folder = tempfile::tempdir().unwrap();
    write_input(folder.path(), case.need, size);
    let arguments: &[&str] = match case.work {
        Work::Run => &[],
        Work::Check => &["check", "rules.yaml", "--sample", "dump.json"],
        Work::Doctor => &["doctor", "dump.json", "--rules", "rules.yaml"],
        Work::Test => &["test", "claims.test.yaml"],
    };
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(arguments).env(JOB, size.to_string()).current_dir(folder.path()).stdout(Stdio::null());
    let output = command.output().unwrap();
    let has_findings = matches!(case.work, Work::Doctor);
    assert_eq!(output.status.code(), Some(has_findings.into()), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&fs::read(folder.path().join("cost.json")).unwrap()).unwrap()
}

fn write_input(folder: &Path, need: &str, size: usize) {
    let objects: Vec<_> =
        (0..size).flat_map(|number| ["Host", "Claim"].map(|kind| object(kind, number, false))).collect();
    let step = |number| {
        let host = format!("Host/a/n{number}");
        let claim = format!("Claim/a/n{number}");
        json!({"patch": host, "with": {"status": {"ready": true}}, "expect": [claim], "missed": []})
    };
    let test =
        json!({"name": "each in turn", "given": ["dump.json"], "steps": (0..size).map(step).collect::<Vec<_>>()});
    for (name, text) in [
        ("rules.yaml", rules(need)),
        ("dump.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()),
        ("claims.test.yaml", format!("{:#}", json!({"version": 1, "rules": "rules.yaml", "tests": [test]}))),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
}

/// Does the work of a child process, if this is one.
pub fn do_job() -> Option<ExitCode> {
    let size = env::var(JOB).ok()?.parse().unwrap();
    let start = Instant::now();
    let code = if env::args().len() > 1 { kubewake::cli::main() } else { run(size) };
    fs::write("cost.json", json!([start.elapsed().as_secs_f64(), peak_mib()]).to_string()).unwrap();
    Some(code)
}

fn run(size: usize) -> ExitCode {
    let mut rig = Rig::new(&fs::read_to_string("rules.yaml").unwrap());
    for kind in ["Host", "Claim"] {
        rig.list(rig.watch(kind), (0..size).map(|number| object(kind, number, false).to_string()));
    }
    assert_eq!(rig.drain(), 0);
    let hosts = rig.watch("Host");
    for number in 0..size {
        rig.modified(hosts, &rig.decode(hosts, &object("Host", number, true).to_string()));
    }
    assert!(rig.drain() >= size);
    ExitCode::SUCCESS
}
