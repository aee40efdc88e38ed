//! `kubewake run` as a sidecar: its sinks, its queue, and what keeps it running.

mod annotate;
mod events;
mod health;
mod log;
mod missed;
mod queue;
mod receiver;
mod reload;
mod scale;
mod shards;
mod stdout;
mod stream;
mod webhook;

use std::{collections::BTreeSet, path::Path, process::Command, time::Duration};

use serde_json::{Value, json};

use crate::harness::{Env, Run, eventually};

/// Wakes each ConfigMap, whatever happens to it.
const EVERY: &str = "{version: 1, rules: [{name: every, watch: ConfigMap}]}";

/// Wakes the Secret that a ConfigMap names.
const REFER: &str = "
version: 1
rules:
  - name: refer
    watch: ConfigMap
    map: [{ref: {kind: Secret, from: object.data.secret}}]
";

const ANNOTATION: &str = "kubewake/requested-at";
pub const WITH_METRICS: [&str; 2] = ["--http-listen", "127.0.0.1:0"];

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

/// A ConfigMap for [`REFER`].
fn referrer(name: &str, secret: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"secret": secret}})
}

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}

/// A patch that always changes a ConfigMap.
fn touch() -> Value {
    json!({"data": {"touched": fastrand::u64(..).to_string()}})
}

fn name_of(request: &Value) -> String {
    request["target"]["name"].as_str().unwrap().to_owned()
}

fn names<'a>(requests: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let mut names: Vec<_> = requests.into_iter().map(name_of).collect();
    names.sort();
    names
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// `kubewake run` on a file of rules, in the test's namespace.
fn command(env: &Env, rules: &Path, args: &[&str]) -> Command {
    let mut command = env.kubewake();
    command.arg("run").arg(rules).args(["-n", &env.namespace]).args(args);
    command
}

/// The log of a run that must end as unusable.
async fn refusal(env: &Env, args: &[&str]) -> String {
    let mut run = env.spawn(&mut command(env, &env.rules(EVERY), args));
    assert_eq!(run.wait().await.code(), Some(2), "{args:?}");
    run.log()
}

/// Creates the ConfigMap `marker`, and gives the requests that are printed before its own.
async fn requests_before(env: &Env, run: &mut Run, marker: Value) -> Vec<Value> {
    let version = env.create(marker).await["metadata"]["resourceVersion"].take();
    let mut before = Vec::new();
    loop {
        let request = run.next_request().await;
        if request["cause"]["resourceVersion"] == version {
            return before;
        }
        before.push(request);
    }
}

pub fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

/// The address at which the log says that `what` is served.
async fn address_of(run: &mut Run, what: &str) -> String {
    let line = run.wait_for_log(&format!("serving {what} on ")).await;
    regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap().find(&line).unwrap().as_str().to_owned()
}

/// The health endpoints of a run that has [`WITH_METRICS`].
pub struct Health(String);

impl Health {
    pub async fn of(run: &mut Run) -> Self {
        Self(address_of(run, "health and metrics").await)
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let answer = http().build().unwrap().get(format!("http://{}{path}", self.0)).send().await.unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    }

    /// The value of a series, written without `kubewake_`. A name without labels gives the sum of its series.
    pub async fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.get("/metrics").await;
        let rests = text.lines().filter_map(|line| line.strip_prefix(&format!("kubewake_{series}")));
        let values = rests.filter(|rest| rest.starts_with([' ', '{'])).filter_map(|rest| rest.rsplit(' ').next());
        let sum = values.map(|value| value.parse().unwrap()).reduce(|sum: f64, value| sum + value);
        sum.unwrap_or_else(|| panic!("no {series} in:\n{text}"))
    }

    pub async fn wait_for(&self, series: &str, wanted: impl Fn(f64) -> bool) -> f64 {
        eventually(series, async || {
            let value = self.metric(series).await;
            if wanted(value) { Ok(value) } else { Err(format!("it is {value}")) }
        })
        .await
    }
}

/// A connection to the stream sink.
struct Subscription {
    answer: reqwest::Response,
    unread: Vec<u8>,
}

impl Subscription {
    async fn open(request: reqwest::RequestBuilder) -> Self {
        let answer = request.send().await.unwrap();
        assert_eq!(answer.status(), 200);
        assert_eq!(answer.headers()["content-type"], "application/x-ndjson");
        Self { answer, unread: Vec::new() }
    }

    async fn to(run: &mut Run, query: &str) -> Self {
        let address = address_of(run, "the stream").await;
        Self::open(http().build().unwrap().get(format!("http://{address}/v1/requests{query}"))).await
    }

    /// Nothing once the stream has ended cleanly.
    async fn line(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = self.unread.drain(..=end).take(end).collect();
                return Some(String::from_utf8(line).unwrap());
            }
            let chunk = tokio::time::timeout(Duration::from_secs(60), self.answer.chunk()).await;
            self.unread.extend(chunk.expect("not even a heartbeat").unwrap()?);
        }
    }

    async fn request(&mut self) -> Value {
        for _heartbeat in 0..6 {
            let line = self.line().await.expect("the stream ended");
            if !line.is_empty() {
                return serde_json::from_str(&line).unwrap();
            }
        }
        panic!("only heartbeats came");
    }

    async fn requests(&mut self, count: usize) -> Vec<Value> {
        let mut requests = Vec::new();
        while requests.len() < count {
            requests.push(self.request().await);
        }
        requests
    }
}

fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> usize {
    items.into_iter().collect::<BTreeSet<_>>().len()
}
