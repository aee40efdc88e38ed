//! An HTTP proxy on loopback that can break, hold or refuse the requests for one resource at a time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::{Request, State};
use axum::response::Response;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::Env;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// Answers are kept, and passed on when the fault ends.
    Held,
    /// Connections are broken and refused.
    Cut,
    /// The open connections never carry another byte, and are never closed. New ones work.
    Silenced,
}

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Seen {
    pub uri: http::Uri,
    pub user_agent: Option<String>,
    pub accept: Option<String>,
    pub at: Instant,
    /// The status with which the proxy itself refused it.
    pub refused: Option<u16>,
}

impl Seen {
    /// The last part of the path, such as `machines`.
    pub fn resource(&self) -> &str {
        self.uri.path().rsplit('/').next().unwrap()
    }

    /// The value of a query parameter, as it was sent.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn is_watch(&self) -> bool {
        self.parameter("watch") == Some("true")
    }

    /// The list of one item by which a watcher learns the server's resource version.
    pub fn is_probe(&self) -> bool {
        self.parameter("limit") == Some("1")
    }

    pub fn is_streaming_list(&self) -> bool {
        self.is_watch() && self.parameter("sendInitialEvents") == Some("true")
    }
}

struct Throttle {
    every: usize,
    retry_after: u32,
    requests: usize,
}

/// What the proxy answers in the server's place.
#[derive(Default)]
struct Refusals {
    streaming_lists: Option<u16>,
    forbidden_path: Option<String>,
    /// By resource or path prefix.
    throttles: HashMap<String, Throttle>,
    /// How many more times, by resource.
    expired_tokens: HashMap<String, usize>,
    cut_streaming_lists: HashMap<String, usize>,
}

impl Refusals {
    /// The `Status` to refuse a request with.
    fn status_for(&mut self, request: &Seen) -> Option<Value> {
        if self.forbidden_path.as_deref() == Some(request.uri.path()) {
            return Some(failure(403, "Forbidden", "not through this proxy"));
        }
        for (scope, throttle) in &mut self.throttles {
            if scope == request.resource() || request.uri.path().starts_with(scope.as_str()) {
                throttle.requests += 1;
                if throttle.requests.is_multiple_of(throttle.every) {
                    let mut status = failure(429, "TooManyRequests", "Too many requests, please try again later.");
                    status["details"] = json!({"retryAfterSeconds": throttle.retry_after});
                    return Some(status);
                }
            }
        }
        if let Some(code) = self.streaming_lists.filter(|_| request.is_streaming_list()) {
            let reason = if code == 422 { "Invalid" } else { "BadRequest" };
            return Some(failure(code, reason, "sendInitialEvents is forbidden for watch"));
        }
        let continues = request.parameter("continue").is_some_and(|token| !token.is_empty());
        (continues && take_one(&mut self.expired_tokens, request.resource()))
            .then(|| failure(410, "Expired", "The provided continue parameter is too old"))
    }
}

fn take_one(remaining: &mut HashMap<String, usize>, resource: &str) -> bool {
    remaining.get_mut(resource).filter(|times| **times > 0).map(|times| *times -= 1).is_some()
}

fn failure(code: u16, reason: &str, message: &str) -> Value {
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {},
        "status": "Failure", "message": message, "reason": reason, "code": code,
    })
}

struct Shared {
    upstream: kube::Client,
    faults: Mutex<HashMap<String, watch::Sender<Fault>>>,
    refusals: Mutex<Refusals>,
    seen: Mutex<Vec<Seen>>,
}

impl Shared {
    fn fault(&self, resource: &str) -> watch::Sender<Fault> {
        self.faults
            .lock()
            .unwrap()
            .entry(resource.to_owned())
            .or_insert_with(|| watch::Sender::new(Fault::None))
            .clone()
    }
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    pub client: kube::Client,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Proxy {
    /// Passes requests on as the administrator.
    pub async fn start(env: &Env) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let client = kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
        let config = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": url}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        });
        let shared = Arc::new(Shared {
            upstream: env.client.clone(),
            faults: Mutex::default(),
            refusals: Mutex::default(),
            seen: Mutex::default(),
        });
        let app = axum::Router::new().fallback(forward).with_state(shared.clone());
        let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { kubeconfig: env.write("proxy.kubeconfig", &config.to_string()), client, shared, server }
    }

    /// Sets what happens to the lists and watches of a resource, such as `machines`.
    pub fn set(&self, resource: &str, fault: Fault) {
        self.shared.fault(resource).send_replace(fault);
        if fault == Fault::Silenced {
            self.shared.faults.lock().unwrap().remove(resource);
        }
    }

    pub fn forbid(&self, path: &str) {
        self.shared.refusals.lock().unwrap().forbidden_path = Some(path.to_owned());
    }

    /// Refuses every streaming list with this status, 400 or 422, as a server without the feature does.
    pub fn refuse_streaming_lists(&self, code: u16) {
        self.shared.refusals.lock().unwrap().streaming_lists = Some(code);
    }

    /// Breaks a resource's next streaming lists after their objects, and before the bookmark that ends them.
    pub fn cut_streaming_lists(&self, resource: &str, times: usize) {
        self.shared.refusals.lock().unwrap().cut_streaming_lists.insert(resource.to_owned(), times);
    }

    /// Answers every `every`th request for a resource, or under a path such as `/api`, with 429 and `Retry-After`.
    pub fn throttle(&self, scope: &str, every: usize, retry_after_seconds: u32) {
        let throttle = Throttle { every, retry_after: retry_after_seconds, requests: 0 };
        self.shared.refusals.lock().unwrap().throttles.insert(scope.to_owned(), throttle);
    }

    pub fn stop_throttling(&self, scope: &str) {
        self.shared.refusals.lock().unwrap().throttles.remove(scope);
    }

    /// Answers a resource's next requests that have a `continue` token with 410 Expired.
    pub fn expire_continue_tokens(&self, resource: &str, times: usize) {
        self.shared.refusals.lock().unwrap().expired_tokens.insert(resource.to_owned(), times);
    }

    /// Every request so far, refused ones too.
    pub fn seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().clone()
    }

    /// How many streaming lists and LIST calls were asked for, not counting probes.
    pub fn lists(&self, resource: &str) -> usize {
        self.count(resource, |request| request.is_streaming_list() || !(request.is_watch() || request.is_probe()))
    }

    /// How many LIST calls were made. Each page is one.
    pub fn plain_lists(&self, resource: &str) -> usize {
        self.count(resource, |request| !request.is_watch())
    }

    /// How many watches were asked for, streaming lists included.
    pub fn watches(&self, resource: &str) -> usize {
        self.count(resource, Seen::is_watch)
    }

    fn count(&self, resource: &str, counts: impl Fn(&Seen) -> bool) -> usize {
        let seen = self.shared.seen.lock().unwrap();
        seen.iter().filter(|request| request.resource() == resource && counts(request)).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let [user_agent, accept] =
        ["user-agent", "accept"].map(|name| Some(request.headers().get(name)?.to_str().unwrap().to_owned()));
    let mut seen = Seen { uri: request.uri().clone(), user_agent, accept, at: Instant::now(), refused: None };
    let refusal = shared.refusals.lock().unwrap().status_for(&seen).map(|status| refuse(&status));
    seen.refused = refusal.as_ref().map(|response| response.status().as_u16());
    shared.seen.lock().unwrap().push(seen.clone());
    if let Some(response) = refusal {
        return response;
    }
    let fault = shared.fault(seen.resource()).subscribe();
    let mut forwarded = http::Request::builder().method(request.method()).uri(request.uri());
    for (name, value) in request.headers().iter().filter(|(name, _)| *name == "accept" || *name == "content-type") {
        forwarded = forwarded.header(name, value);
    }
    let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap_or_default();
    let answer = shared.upstream.send(forwarded.body(body.to_vec().into()).unwrap()).await;
    let Some(answer) = answer.ok().filter(|_| *fault.borrow() != Fault::Cut) else {
        return Response::builder().status(502).body(Body::from("cut off")).unwrap();
    };
    let status = answer.status();
    let chunks = Body::new(answer.into_body()).into_data_stream();
    if seen.is_streaming_list() && take_one(&mut shared.refusals.lock().unwrap().cut_streaming_lists, seen.resource()) {
        return Response::builder().status(status).body(cut_before_the_end(chunks).await).unwrap();
    }
    let passed = futures::stream::unfold((chunks, fault), async |(mut chunks, mut fault)| {
        let chunk = tokio::select! {
            chunk = chunks.next() => chunk,
            () = until(&mut fault, |fault| fault == Fault::Cut) => None,
        };
        until(&mut fault, |fault| matches!(fault, Fault::None | Fault::Cut)).await;
        let is_cut = *fault.borrow() == Fault::Cut;
        let chunk: Result<Bytes, _> = if is_cut { Err(axum::Error::new("cut off")) } else { chunk? };
        Some((chunk, (chunks, fault)))
    });
    Response::builder().status(status).body(Body::from_stream(passed)).unwrap()
}

fn refuse(status: &Value) -> Response {
    let mut response =
        Response::builder().status(status["code"].as_u64().unwrap() as u16).header("content-type", "application/json");
    if let Some(seconds) = status["details"]["retryAfterSeconds"].as_u64() {
        response = response.header("retry-after", seconds);
    }
    response.body(Body::from(status.to_string())).unwrap()
}

async fn cut_before_the_end(mut chunks: BodyDataStream) -> Body {
    let mut events = Vec::new();
    while let Some(Ok(chunk)) = chunks.next().await {
        events.extend(chunk);
        if let Some(mark) = memchr::memmem::find(&events, b"k8s.io/initial-events-end") {
            events.truncate(memchr::memrchr(b'\n', &events[..mark]).map_or(0, |end| end + 1));
            break;
        }
    }
    let cut = async {
        // What has not been flushed goes down with the connection.
        tokio::time::sleep(Duration::from_millis(200)).await;
        Err(axum::Error::new("cut off"))
    };
    Body::from_stream(futures::stream::iter([Ok(events)]).chain(futures::stream::once(cut)))
}

async fn until(fault: &mut watch::Receiver<Fault>, reached: impl Fn(Fault) -> bool) {
    if fault.wait_for(|fault| reached(*fault)).await.is_err() {
        std::future::pending().await
    }
}
