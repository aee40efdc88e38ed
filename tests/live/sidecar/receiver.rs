//! A webhook on loopback that records what it is sent, and answers as the test says.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{Router, body::Body, extract::State, response::Response, serve::Listener};
use http::{HeaderMap, Uri};
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedRwLockWriteGuard, RwLock},
    task::JoinHandle,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::name_of;
use crate::harness::{Env, Run, eventually};

#[derive(Clone, Debug)]
pub struct Post {
    pub at: Instant,
    pub path: String,
    pub headers: HeaderMap,
    pub event: Value,
    pub answer: Answer,
}

impl Post {
    pub fn name(&self) -> String {
        name_of(&self.event["data"])
    }

    pub fn was_accepted(&self) -> bool {
        self.answer == Answer::Status(204)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Status(u16),
    WithHeader(u16, &'static str, &'static str),
    Never,
}

/// From a target's name, and how many posts it has had before.
type Script = Box<dyn Fn(&str, usize) -> Answer + Send>;

struct Shared {
    posts: Vec<Post>,
    script: Script,
    gate: Arc<RwLock<()>>,
}

pub struct Receiver {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
    server: JoinHandle<()>,
}

impl Receiver {
    pub async fn start() -> Self {
        Self::on("http", TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    /// Borrows the certificate that the API server made for loopback. The file that it gives holds the CA.
    pub async fn start_tls(env: &Env) -> (Self, PathBuf) {
        let listener = Tls(TcpListener::bind("127.0.0.1:0").await.unwrap(), env.server.tls_acceptor());
        (Self::on("https", listener), env.server.dir().join("certs/apiserver.crt"))
    }

    fn on(scheme: &str, listener: impl Listener<Addr = SocketAddr>) -> Self {
        let url = format!("{scheme}://{}/hook", listener.local_addr().unwrap());
        let shared = Arc::new(Mutex::new(Shared {
            posts: Vec::new(),
            gate: Arc::default(),
            script: Box::new(|_, _| Answer::Status(204)),
        }));
        let routes = Router::new().fallback(receive).with_state(shared.clone());
        Self { url, shared, server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    /// Like [`Self::run_with_defaults`], but nothing is repeated, so that the posts can be counted.
    pub async fn run(&self, env: &Env, rules: &str, args: &[&str]) -> Run {
        self.run_with_defaults(env, rules, &[&["--repeat-after", "0"], args].concat()).await
    }

    /// Starts `kubewake run` with this as its webhook.
    pub async fn run_with_defaults(&self, env: &Env, rules: &str, args: &[&str]) -> Run {
        env.run(rules, &[&["--sink", "webhook", "--webhook-url", &self.url], args].concat()).await
    }

    pub fn answer(&self, script: impl Fn(&str, usize) -> Answer + Send + 'static) {
        self.shared.lock().unwrap().script = Box::new(script);
    }

    /// No post is answered until what this gives is dropped.
    pub async fn hold_answers(&self) -> OwnedRwLockWriteGuard<()> {
        let gate = self.shared.lock().unwrap().gate.clone();
        gate.write_owned().await
    }

    pub fn posts(&self) -> Vec<Post> {
        self.shared.lock().unwrap().posts.clone()
    }

    /// Waits for `count` posts for which `wanted` holds, and gives all of those.
    pub async fn wait_for(&self, count: usize, wanted: impl Fn(&Post) -> bool) -> Vec<Post> {
        eventually(&format!("{count} posts"), async || {
            let posts: Vec<_> = self.posts().into_iter().filter(&wanted).collect();
            if posts.len() >= count { Ok(posts) } else { Err(format!("there are {}", posts.len())) }
        })
        .await
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn receive(State(shared): State<Arc<Mutex<Shared>>>, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let (answer, gate) = {
        let mut shared = shared.lock().unwrap();
        let event: Value = serde_json::from_str(&body).unwrap();
        let name = name_of(&event["data"]);
        let answer = (shared.script)(&name, shared.posts.iter().filter(|post| post.name() == name).count());
        shared.posts.push(Post { at: Instant::now(), path: uri.path().to_owned(), headers, event, answer });
        (answer, shared.gate.clone())
    };
    drop(gate.read().await);
    let response = match answer {
        Answer::Status(status) => Response::builder().status(status),
        Answer::WithHeader(status, name, value) => Response::builder().status(status).header(name, value),
        Answer::Never => std::future::pending().await,
    };
    response.body(Body::empty()).unwrap()
}

struct Tls(TcpListener, TlsAcceptor);

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (socket, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(socket).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
