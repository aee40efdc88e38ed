//! A handle on a running `kubewake`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use regex::Regex;
use rustix::process::Signal;
use serde_json::Value;

use super::{Env, Process, eventually, unique};

impl Env {
    /// `kubewake` with no arguments yet, set up to find this server as its administrator and no other cluster.
    pub fn kubewake(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubewake"));
        command.current_dir(self.dir()).stdin(Stdio::null());
        command.env("KUBECONFIG", self.kubeconfig()).env("HOME", self.dir()).env("NO_COLOR", "1");
        for name in ["KUBERNETES_SERVICE_HOST", "RUST_LOG", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
            command.env_remove(name);
        }
        command
    }

    /// Writes the text of a rule file, and gives its path.
    pub fn rules(&self, text: &str) -> PathBuf {
        self.write(&format!("{}.rules.yaml", unique("test")), text)
    }

    /// Starts `kubewake run` on the text of a rule file, in the test's namespace, and waits until it is ready.
    pub async fn run(&self, rules: &str, args: &[&str]) -> Run {
        let mut command = self.kubewake();
        command.arg("run").arg(self.rules(rules)).args(["-n", &self.namespace]).args(args);
        let mut run = self.spawn(&mut command);
        run.ready().await;
        run
    }

    /// Starts any command, usually one from [`Env::kubewake`], and does not wait.
    pub fn spawn(&self, command: &mut Command) -> Run {
        let base = self.dir().join(unique("child"));
        let stdout = base.with_extension("out");
        let stderr = base.with_extension("log");
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Run { process: Process::spawn(command), stdout, stderr, lines_taken: 0 }
    }
}

/// Killed on drop. If the test is failing, its log is printed then.
pub struct Run {
    pub process: Process,
    stdout: PathBuf,
    stderr: PathBuf,
    lines_taken: usize,
}

impl Run {
    /// Waits until every kind has been listed.
    pub async fn ready(&mut self) {
        self.wait_for_log(r"\bready\b").await;
    }

    /// Waits for a line of the log that matches a regular expression, and gives it.
    pub async fn wait_for_log(&mut self, pattern: &str) -> String {
        let regex = Regex::new(pattern).unwrap();
        let find = |run: &Self| run.log().lines().find(|line| regex.is_match(line)).map(str::to_owned);
        self.wait_until(&format!("a log line with {pattern}"), find).await
    }

    /// Waits until `find` gives something. Panics if the program ends first.
    pub async fn wait_until<T>(&mut self, what: &str, find: impl Fn(&Self) -> Option<T>) -> T {
        eventually(what, async || {
            let exited = self.process.exited();
            match (find(self), exited) {
                (Some(found), _) => Ok(found),
                (None, Some(status)) => panic!("the program ended with {status} before {what}"),
                (None, None) => Err(format!("its output is:\n{}", self.output())),
            }
        })
        .await
    }

    /// The whole lines of standard error so far.
    pub fn log(&self) -> String {
        whole_lines(&self.stderr)
    }

    /// The whole lines of standard output so far.
    pub fn output(&self) -> String {
        whole_lines(&self.stdout)
    }

    /// Waits for the next request that has not been taken yet.
    pub async fn next_request(&mut self) -> Value {
        let next = |run: &Self| run.output().lines().nth(run.lines_taken).map(parse);
        let request = self.wait_until("another request", next).await;
        self.lines_taken += 1;
        request
    }

    /// Takes the requests that have been printed and not yet taken, without waiting.
    pub fn take_requests(&mut self) -> Vec<Value> {
        let requests: Vec<_> = self.output().lines().skip(self.lines_taken).map(parse).collect();
        self.lines_taken += requests.len();
        requests
    }

    /// Takes requests until each target (see [`target_of`]) has had one, and gives them. Any other target panics.
    pub async fn expect_targets(&mut self, targets: &[impl AsRef<str>]) -> Vec<Value> {
        assert!(!targets.is_empty(), "use expect_silence");
        let expected: BTreeSet<_> = targets.iter().map(AsRef::as_ref).collect();
        let enough = |run: &Self| {
            let mut missing = expected.clone();
            let mut requests = Vec::new();
            for request in run.output().lines().skip(run.lines_taken).map(parse) {
                let target = target_of(&request);
                assert!(expected.contains(target.as_str()), "expected {expected:?}, got {request}");
                missing.remove(target.as_str());
                requests.push(request);
                if missing.is_empty() {
                    return Some(requests);
                }
            }
            None
        };
        let requests = self.wait_until(&format!("requests for {expected:?}"), enough).await;
        self.lines_taken += requests.len();
        requests
    }

    /// Panics if a request comes within this time. A slow machine makes this weak: where you can, cause a
    /// later request and see that it comes next.
    pub async fn expect_silence(&mut self, time: Duration) {
        tokio::time::sleep(time).await;
        assert_eq!(self.process.exited(), None, "the program ended");
        assert_eq!(self.take_requests(), Vec::<Value>::new(), "expected no request");
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Waits for the program to end.
    pub async fn wait(&mut self) -> ExitStatus {
        eventually("the program to end", async || self.process.exited().ok_or_else(|| "it runs on".to_owned())).await
    }

    /// Sends SIGTERM and waits for the program to end.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait().await
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the program's log ---\n{}", self.log());
        }
    }
}

/// A request's target as `Kind/namespace/name`, or `Kind/name`.
pub fn target_of(request: &Value) -> String {
    let parts = ["kind", "namespace", "name"].map(|key| request["target"][key].as_str());
    parts.into_iter().flatten().collect::<Vec<_>>().join("/")
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in the output line {line}"))
}

fn whole_lines(path: &Path) -> String {
    let mut text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
    text
}
