//! The default sink, with readers that misbehave.

use std::{
    fs::File,
    io::{BufRead, BufReader, PipeReader},
};

use rustix::process::Signal;

use super::*;
use crate::harness::{Process, free_port};

/// Starts a run whose standard output is a pipe that nobody reads.
async fn run_into_pipe(env: &Env, args: &[&str]) -> (Process, PipeReader, impl Fn() -> String + use<>) {
    let (reader, writer) = std::io::pipe().unwrap();
    let log = env.dir().join("piped.log");
    let process =
        Process::spawn(command(env, &env.rules(FAN_OUT), args).stdout(writer).stderr(File::create(&log).unwrap()));
    let read_log = move || std::fs::read_to_string(&log).unwrap();
    eventually("ready", async || read_log().contains("ready").then_some(()).ok_or_else(&read_log)).await;
    (process, reader, read_log)
}

async fn exit_code(process: &mut Process) -> Option<i32> {
    eventually("the end", async || process.exited().ok_or_else(String::new)).await.code()
}

/// Wakes each Secret in a list.
pub const FAN_OUT: &str = "
version: 1
rules:
  - name: fan
    watch: ConfigMap
    map: [{ref: {kind: Secret, from: 'object.data.secret.split(\",\")'}}]
";

pub fn fan(count: usize) -> Value {
    referrer("fan", &(0..count).map(|number| format!("s{number}")).collect::<Vec<_>>().join(","))
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_stalled_reader_stops_neither_the_watches_nor_sigterm() {
    let env = Env::shared().await;
    let health = Health(format!("127.0.0.1:{}", free_port()));
    let (mut process, _reader, log) = run_into_pipe(&env, &["--http-listen", &health.0, "--drain-timeout", "1s"]).await;

    let source = env.create(fan(8000)).await;
    for _ in 0..4 {
        env.patch(&source, touch()).await;
    }
    health.wait_for(r#"requests_total{rule="fan"}"#, |requests| requests == 40_000.0).await;
    // One key for each target, and the batch that is stuck in the pipe.
    let depth = health.metric(r#"queue_depth{sink="stdout"}"#).await;
    assert!((1000.0..=8256.0).contains(&depth), "{depth}");

    process.signal(Signal::TERM);
    assert_eq!(exit_code(&mut process).await, Some(0));
    assert!(log().contains("requests unsent"), "{}", log());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_reader_that_comes_back_gets_each_line_whole_and_once() {
    let env = Env::shared().await;
    let health = Health(format!("127.0.0.1:{}", free_port()));
    let (mut process, reader, _) = run_into_pipe(&env, &["--http-listen", &health.0]).await;
    env.create(fan(2000)).await;
    health.wait_for(r#"requests_total{rule="fan"}"#, |requests| requests == 2000.0).await;

    process.signal(Signal::TERM);
    let lines = BufReader::new(reader).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap());
    let expected: BTreeSet<_> = (0..2000).map(|number| format!("s{number}")).collect();
    assert_eq!(names(&lines.collect::<Vec<Value>>()), Vec::from_iter(expected));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_closed_pipe_ends_it_quietly() {
    let env = Env::shared().await;
    let (mut process, reader, log) = run_into_pipe(&env, &[]).await;
    drop(reader);
    env.create(fan(1)).await;
    assert_eq!(exit_code(&mut process).await, Some(0));
    assert!(log().lines().all(|line| line.contains("INFO")), "{}", log());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn it_repeats_when_asked_to() {
    let env = Env::shared().await;
    let mut run = env.run(EVERY, &["--repeat-after", "1s"]).await;
    env.create(config_map("a")).await;
    assert_eq!(run.next_request().await, run.next_request().await);
    run.stop().await;
    assert_eq!(run.take_requests(), Vec::<Value>::new());
}
