//! The log says what is so, and a reader of it that stalls holds nothing up.

use std::{fs::File, io::PipeReader};

use rustix::process::Signal;

use super::{
    receiver::{Answer, Post, Receiver},
    stdout::{FAN_OUT, fan},
    *,
};
use crate::harness::{Process, free_port};

/// More lines than the pipe and the queue hold together.
const LINES: usize = 12_000;

/// A run that has logged [`LINES`] requests into a pipe that nobody reads, and still answers.
async fn run_with_a_stalled_log(env: &Env) -> (Process, PipeReader) {
    let (reader, writer) = std::io::pipe().unwrap();
    let health = Health(format!("127.0.0.1:{}", free_port()));
    let unpaced = ["--rate=0", "--catch-up-rate=0", "--repeat-after=0", "--log-format=json"];
    let args = [&["--sink=annotate", "--dry-run", "--http-listen", &health.0], &unpaced[..]].concat();
    env.create(fan(LINES)).await;
    let stdout = File::create(env.dir().join("stdout")).unwrap();
    let process = Process::spawn(command(env, &env.rules(FAN_OUT), &args).stdout(stdout).stderr(writer));
    let listening = async || tokio::net::TcpStream::connect(&health.0).await.map_err(|error| error.to_string());
    eventually("the health port", listening).await;
    let logged = async {
        health.wait_for("ready", |ready| ready == 1.0).await;
        health.wait_for(r#"delivered_total{sink="annotate"}"#, |sent| sent == LINES as f64).await;
    };
    tokio::time::timeout(Duration::from_secs(90), logged).await.expect("the process is blocked");
    (process, reader)
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_stalled_reader_of_the_log_gets_the_last_lines_and_a_count_of_the_others() {
    let env = Env::shared().await;
    let (mut process, reader) = run_with_a_stalled_log(&env).await;
    process.signal(Signal::TERM);
    tokio::time::sleep(Duration::from_millis(300)).await;

    let log = std::io::read_to_string(reader).unwrap();
    let messages: Vec<_> = log.lines().map(|line| line.parse::<Value>().unwrap()["message"].to_string()).collect();
    let counts = messages.iter().filter_map(|message| message.strip_prefix("\"dropped ")?.split(' ').next());
    let dropped: usize = counts.map(|count| count.parse::<usize>().unwrap()).sum();
    let written = messages.iter().filter(|message| message.contains("dry run")).count();
    assert!(dropped > 0 && written > 1000, "{dropped} dropped, {written} written");
    assert_eq!(dropped + written, LINES);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_stalled_reader_of_the_log_does_not_stop_sigterm() {
    let env = Env::shared().await;
    let (mut process, _reader) = run_with_a_stalled_log(&env).await;
    process.signal(Signal::TERM);
    assert!(eventually("the end", async || process.exited().ok_or_else(String::new)).await.success());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_unsent_request_is_logged_and_the_next_start_makes_up_for_it() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    receiver.answer(|_, _| Answer::Status(500));
    env.create(secret("s")).await;
    let source = env.create(referrer("c", "s")).await;
    let mut run = receiver.run(&env, REFER, &["--no-catch-up", "--drain-timeout", "1s"]).await;
    env.delete(&source).await;
    run.wait_for_log("cannot deliver").await;
    run.stop().await;
    let said = run.wait_for_log("1 request unsent").await;
    assert!(said.contains("left to the next start's catch-up"), "{said}");

    env.run(REFER, &[]).await.expect_targets(&[env.target("Secret", "s")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_size_of_a_catch_up_counts_its_repeats() {
    let env = Env::shared().await;
    let receiver = Receiver::start().await;
    env.create(fan(15)).await;
    let mut run = receiver.run_with_defaults(&env, FAN_OUT, &["--repeat-after", "1s"]).await;
    let said = run.wait_for_log("catching up").await;
    assert!(said.contains("15 requests at 10 a second, 30 with the repeats, which takes 3s"), "{said}");
    receiver.wait_for(30, Post::was_accepted).await;
    run.stop().await;
    assert_eq!(receiver.posts().len(), 30);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_debug_log_says_why_an_object_was_or_was_not_woken() {
    let env = Env::shared().await;
    let rules = "{version: 1, rules: [{name: r, watch: ConfigMap, when: 'became(object.data.secret == \"s\")', \
                 map: [{ref: {kind: Secret, from: object.data.secret}}]}]}";
    let mut run = env.run(rules, &["--log-level", "debug"]).await;
    let source = env.create(referrer("c", "other")).await;
    run.wait_for_log("object=ConfigMap/.*/c .*does not fire, since `when` is false").await;
    env.patch(&source, json!({"data": {"secret": "s"}})).await;
    run.wait_for_log("object=ConfigMap/.*/c .*requested rule=r target=Secret/.*/s").await;
}
