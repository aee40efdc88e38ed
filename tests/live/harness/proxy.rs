//! An HTTP proxy on loopback that can break the connections to one resource at a time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::Response;
use futures::StreamExt;
use serde_json::json;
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

struct Shared {
    upstream: kube::Client,
    faults: Mutex<HashMap<String, watch::Sender<Fault>>>,
    /// The path and query of every request.
    seen: Mutex<Vec<String>>,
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
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Proxy {
    /// Passes requests on as the administrator.
    pub async fn start(env: &Env) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        });
        let shared =
            Arc::new(Shared { upstream: env.client.clone(), faults: Mutex::default(), seen: Mutex::default() });
        let app = axum::Router::new().fallback(forward).with_state(shared.clone());
        let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { kubeconfig: env.write("proxy.kubeconfig", &config.to_string()), shared, server }
    }

    /// Sets what happens to the lists and watches of a resource, such as `machines`.
    pub fn set(&self, resource: &str, fault: Fault) {
        self.shared.fault(resource).send_replace(fault);
        if fault == Fault::Silenced {
            self.shared.faults.lock().unwrap().remove(resource);
        }
    }

    pub fn lists(&self, resource: &str) -> usize {
        self.count(resource, false)
    }

    pub fn watches(&self, resource: &str) -> usize {
        self.count(resource, true)
    }

    fn count(&self, resource: &str, watches: bool) -> usize {
        let seen = self.shared.seen.lock().unwrap();
        seen.iter()
            .filter(|uri| uri.contains(&format!("/{resource}?")) && uri.contains("watch=true") == watches)
            .count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    shared.seen.lock().unwrap().push(request.uri().to_string());
    let fault = shared.fault(request.uri().path().rsplit('/').next().unwrap()).subscribe();
    let mut forwarded = http::Request::get(request.uri());
    if let Some(accept) = request.headers().get("accept") {
        forwarded = forwarded.header("accept", accept);
    }
    let answer = shared.upstream.send(forwarded.body(Vec::new().into()).unwrap()).await;
    let Some(answer) = answer.ok().filter(|_| *fault.borrow() != Fault::Cut) else {
        return Response::builder().status(502).body(Body::from("cut off")).unwrap();
    };
    let status = answer.status();
    let chunks = Body::new(answer.into_body()).into_data_stream();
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

async fn until(fault: &mut watch::Receiver<Fault>, reached: impl Fn(Fault) -> bool) {
    if fault.wait_for(|fault| reached(*fault)).await.is_err() {
        std::future::pending().await
    }
}
