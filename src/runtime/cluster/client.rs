//! A `kube::Client` that renews its credentials. It passes each request to an inner client, and replaces that one,
//! connections and all, when the credentials have changed.

use std::{
    env::consts::{ARCH, OS},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{HeaderValue, Request, Response, StatusCode, header::USER_AGENT};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client, Config,
    client::{AuthError, Body},
};
use tokio::{sync::Mutex, time::Instant};
use tower::BoxError;

use super::{
    credentials::Credentials,
    error::root_cause,
    kubeconfig::{ConfigFlags, ConfigSource},
};
use crate::{
    diagnostic::{
        error::{Error, ErrorKind, Result},
        text::mask_url_credentials,
    },
    model::value::digest,
};

/// The least time between two renewals. It doubles for as long as they do not help.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What rustls says of certificates that kubectl takes, and what that means.
const TLS_LIMITS: [(&str, &str); 5] = [
    ("UnsupportedCertVersion", "a certificate is X.509 version 1, which rustls refuses; issue it again as version 3"),
    (
        "failed to parse private key",
        "the client key is not one that rustls takes; use RSA of 2048 bits or more, P-256, P-384 or Ed25519, and not P-521",
    ),
    (
        "CaUsedAsEndEntity",
        "the server's certificate is a CA certificate, which rustls refuses; give the server one that this CA has signed",
    ),
    ("UnsupportedSignatureAlgorithm", "the server's certificate is signed in a way that rustls refuses, as with P-521"),
    (
        "HandshakeFailure",
        "the server and rustls share no cipher suite or kind of key, as when the server's key is P-521",
    ),
];

/// Makes a client that renews its credentials as client-go does. Use it in place of `Client::try_default`.
///
/// It finds the cluster in `KUBECONFIG`, in `~/.kube/config` or in the pod's service account. When the server answers 401,
/// or the credentials expire, it reads the kubeconfig and its files again and runs its exec plugin again. A client of
/// kube's own does so only for a token file and for an exec token with an expiry, and is otherwise refused for good.
///
/// The TLS back end, proxies and `oidc` are those of your own features of kube.
///
/// # Errors
///
/// If there is no usable configuration, or its exec plugin fails. Nothing is sent to the server yet.
pub async fn client() -> Result<Client, Error> {
    let of_the_kubeconfig = |error: Error| error.with_kind(ErrorKind::Kubeconfig);
    let source = ConfigSource::find(None).await.map_err(of_the_kubeconfig)?;
    // The server takes what precedes the first `/` for the field manager of a write that names none.
    let program = std::env::current_exe().ok().and_then(|path| Some(path.file_stem()?.to_str()?.to_owned()));
    let agent = format!("{}/unknown {}", program.as_deref().unwrap_or("unknown"), user_agent());
    renewing(source, Settings { user_agent: agent, default_retry: true }).await.map_err(of_the_kubeconfig)
}

/// The program's client, and the configuration that it starts from.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) async fn program_client(flags: &ConfigFlags) -> Result<(Client, Config)> {
    let source = ConfigSource::find(Some(flags)).await?;
    let config = source.config.clone();
    // kubewake does its own backing off, and says what is wrong meanwhile.
    Ok((renewing(source, Settings { user_agent: user_agent(), default_retry: false }).await?, config))
}

pub(super) fn user_agent() -> String {
    format!("kubewake/{} ({OS}/{ARCH})", env!("CARGO_PKG_VERSION"))
}

async fn renewing(source: ConfigSource, settings: Settings) -> Result<Client> {
    let namespace = source.config.default_namespace.clone();
    let credentials = Credentials::of(source.config.auth_info.clone()).await?;
    let transport = Transport::new(&source.config, &credentials, &settings)?;
    let expiry = credentials.expiry;
    let not_before = Instant::now();
    let state = State { source, settings, transport, expiry, not_before, pause: Duration::ZERO, complaint: None };
    let shared = Arc::new(Shared { state: Arc::new(Mutex::new(state)), was_accepted: AtomicBool::new(false) });
    Ok(Client::new(tower::service_fn(move |request| shared.clone().send(request)), namespace))
}

struct Settings {
    user_agent: String,
    default_retry: bool,
}

/// A client of kube's own, with credentials that do not change.
struct Transport {
    client: Client,
    made_from: serde_json::Value,
}

impl Transport {
    fn new(config: &Config, credentials: &Credentials, settings: &Settings) -> Result<Arc<Self>> {
        let made_from = Self::inputs(config, credentials);
        let address = config.cluster_url.to_string();
        let mut config = config.clone();
        config.auth_info = credentials.user.clone();
        config.default_retry = settings.default_retry;
        config.headers.extend(HeaderValue::from_str(&settings.user_agent).map(|agent| (USER_AGENT, agent)));
        let client = Client::try_from(config).map_err(|error| {
            let cause = explained(&error).unwrap_or_else(|| root_cause(&error));
            let message = format!("cannot make a client for {}: {cause}", address.trim_end_matches('/'));
            Error::new(mask_url_credentials(&message))
        })?;
        Ok(Arc::new(Self { client, made_from }))
    }

    fn inputs(config: &Config, credentials: &Credentials) -> serde_json::Value {
        serde_json::json!([credentials.user, config.root_cert.as_ref().map(digest)])
    }
}

struct Shared {
    /// Held during a renewal, so that all the requests which need one share it.
    state: Arc<Mutex<State>>,
    /// Whether the server has accepted a request since the last renewal.
    was_accepted: AtomicBool,
}

impl Shared {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let copy = body.try_clone().map(|body| Request::from_parts(head.clone(), body));
        let transport = self.transport(None).await?;
        let mut answer = transport.client.send(Request::from_parts(head, body)).await;
        if is_refusal(&answer) {
            let renewed = self.transport(Some(&transport)).await?;
            // The server has done nothing with a request that it could not authenticate, so a write is safe to repeat too.
            if let Some(copy) = copy.filter(|_| !Arc::ptr_eq(&renewed, &transport)) {
                answer = renewed.client.send(copy).await;
            }
        }
        if answer.is_ok() && !is_refusal(&answer) {
            self.was_accepted.store(true, Ordering::Relaxed);
        }
        answer.map_err(|error| explained(&error).map_or_else(|| error.into(), BoxError::from))
    }

    /// The one to use now. It is renewed first if it has expired or is the one that was `refused`.
    async fn transport(&self, refused: Option<&Arc<Transport>>) -> Result<Arc<Transport>, BoxError> {
        let mut state = self.state.clone().lock_owned().await;
        let is_due = refused.is_some_and(|refused| Arc::ptr_eq(refused, &state.transport))
            || state.expiry.is_some_and(|expiry| expiry <= Timestamp::now());
        if !is_due || Instant::now() < state.not_before {
            return Ok(state.transport.clone());
        }
        let last_one_helped = self.was_accepted.swap(false, Ordering::Relaxed);
        // In a task, so that a request which times out does not end a slow plugin.
        let renewal = tokio::spawn(async move {
            state.renew(last_one_helped).await;
            state.transport.clone()
        });
        Ok(renewal.await?)
    }
}

struct State {
    source: ConfigSource,
    settings: Settings,
    transport: Arc<Transport>,
    expiry: Option<Timestamp>,
    not_before: Instant,
    pause: Duration,
    /// What was last logged as wrong.
    complaint: Option<String>,
}

impl State {
    /// What fails leaves the old credentials in use, since they may still be good.
    async fn renew(&mut self, last_one_helped: bool) {
        // A kubeconfig that is gone does not keep its plugin from running, or its files from being read.
        let read = self.source.read_again().await;
        let replaced = self.replace_transport().await;
        let doubled = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.pause = if last_one_helped && replaced.is_ok() { FIRST_PAUSE } else { doubled };
        self.not_before = Instant::now() + self.pause;
        let complaint = match (replaced, read) {
            (Err(error), _) => Some(format!("cannot renew the credentials: {}", error.on_one_line())),
            (_, Err(error)) => Some(format!("keeping the kubeconfig that was read before: {}", error.on_one_line())),
            _ => None,
        };
        if let Some(news) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            tracing::warn!("{news}");
        }
        self.complaint = complaint;
    }

    async fn replace_transport(&mut self) -> Result<()> {
        let config = &self.source.config;
        let credentials = Credentials::of(config.auth_info.clone()).await?;
        // Otherwise it keeps its connections, and the tokens that an `oidc` provider has got since.
        if Transport::inputs(config, &credentials) != self.transport.made_from {
            self.transport = Transport::new(config, &credentials, &self.settings)?;
            tracing::debug!("renewed the credentials");
        }
        self.expiry = credentials.expiry;
        Ok(())
    }
}

fn is_refusal(answer: &kube::Result<Response<Body>>) -> bool {
    match answer {
        Ok(response) => response.status() == StatusCode::UNAUTHORIZED,
        Err(error) => provider_failure(error).is_some(),
    }
}

/// Only an `auth-provider` is left for kube to run.
fn provider_failure(error: &kube::Error) -> Option<&AuthError> {
    if let kube::Error::Service(cause) = error { cause.downcast_ref() } else { None }
}

/// Better words for an error whose innermost cause would mislead or mean nothing.
fn explained(error: &kube::Error) -> Option<String> {
    if let Some(failure) = provider_failure(error) {
        return Some(format!("the kubeconfig's auth-provider gives no token: {failure}"));
    }
    let cause = root_cause(error);
    TLS_LIMITS.iter().find(|(said, _)| cause.contains(said)).map(|(_, meaning)| (*meaning).to_owned())
}
