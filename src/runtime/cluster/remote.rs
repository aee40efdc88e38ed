//! Watches in other clusters, each of which is reached by a kubeconfig in a Secret.
//!
//! Someone else wrote that kubeconfig. It may run no program and read no file, and no error may quote it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::{sync::watch, task::JoinSet};

use super::{
    client::user_agent,
    credentials::Credentials,
    discovery::Resource,
    query::Query,
    stream::{self, Events, WatchConfig},
    watcher::Mode,
};
use crate::{
    diagnostic::text::printable,
    engine::watches::event::{State, WatchEvent},
    model::{
        change::WatchEventType,
        cluster::Remote,
        group_kind::GroupKind,
        kind::KindRef,
        selector::is_dns_name,
        value::{
            digest,
            projection::{FieldPath, Keep, Projection},
        },
    },
};

const FORBIDDEN: &str = "may not be read";

/// Opens watches in whichever cluster their query names.
pub(crate) struct Clusters {
    home: Client,
    config: WatchConfig,
    connected: HashMap<Remote, Weak<Connection>>,
}

/// It lasts as long as a watch in its cluster does.
struct Connection {
    /// There is none while the Secret holds no usable kubeconfig.
    clients: watch::Receiver<Option<Client>>,
    _secret_watch: JoinSet<()>,
}

impl Clusters {
    pub fn new(home: &Client, config: WatchConfig) -> Self {
        Self { home: home.clone(), config, connected: HashMap::new() }
    }

    /// `known` is what discovery has found at home.
    pub fn watch(&mut self, query: Query, known: Option<Resource>) -> Events {
        let config = self.config;
        let Some(cluster) = &query.cluster else {
            return stream::watch(self.home.clone(), query, config, known, Mode::ListAndWatch);
        };
        let connection = self.connect(cluster, query.may_be_forbidden);
        let state = (connection.clients.clone(), futures::stream::pending().boxed(), query, connection);
        let events = futures::stream::unfold(state, move |(mut clients, mut events, query, connection)| async move {
            loop {
                tokio::select! {
                    Some(some) = events.next() => return Some((some, (clients, events, query, connection))),
                    changed = clients.changed() => changed.ok()?,
                }
                // Another kubeconfig may lead to another server, so it starts from a list.
                events = match clients.borrow_and_update().clone() {
                    Some(client) => stream::watch(client, query.clone(), config, None, Mode::ListAndWatch),
                    None => futures::stream::iter([vec![WatchEvent::State(State::Forbidden)]]).boxed(),
                };
            }
        });
        events.boxed()
    }

    fn connect(&mut self, cluster: &Remote, may_be_forbidden: bool) -> Arc<Connection> {
        if let Some(connection) = self.connected.get(cluster).and_then(Weak::upgrade) {
            return connection;
        }
        let (sender, clients) = watch::channel(None);
        let mut task = JoinSet::new();
        task.spawn(follow_secret(self.home.clone(), self.config, cluster.clone(), may_be_forbidden, sender));
        let connection = Arc::new(Connection { clients, _secret_watch: task });
        self.connected.retain(|_, known| known.strong_count() > 0);
        self.connected.insert(cluster.clone(), Arc::downgrade(&connection));
        connection
    }
}

/// Watches that one Secret, and makes a client of each new kubeconfig in it.
async fn follow_secret(
    home: Client,
    config: WatchConfig,
    cluster: Remote,
    may_be_forbidden: bool,
    clients: watch::Sender<Option<Client>>,
) {
    let publish = |client: Result<Client, &str>| {
        let secret = printable(&cluster.secret);
        if let Some(cause) = client.as_ref().err().filter(|cause| !may_be_forbidden || **cause != FORBIDDEN) {
            tracing::warn!("cannot enter the cluster {cluster}: its Secret `{secret}` {cause}");
        }
        clients.send_replace(client.ok());
    };
    if cluster.namespace.is_empty() || !is_dns_name(&cluster.secret) {
        publish(Err("has no valid name, or no namespace"));
        return std::future::pending().await;
    }
    let kind = GroupKind::new("", "Secret");
    let mut projection = Projection::default();
    projection.add(&FieldPath::of(["data", &cluster.key]), Keep::Whole);
    let all = Query::all_of(&KindRef { kind: kind.clone(), version: None }, projection);
    let query = Query {
        namespace: Some(cluster.namespace.clone()),
        name: Some(cluster.secret.clone()),
        may_be_forbidden,
        ..all
    };
    let resource = Resource { kind, version: "v1".into(), plural: "secrets".to_owned(), namespaced: true };
    let mut events =
        stream::watch(home, query, config, Some(resource), Mode::ListAndWatch).flat_map(futures::stream::iter);

    let mut last = None;
    let mut is_listed = false;
    while let Some(event) = events.next().await {
        let value = match event {
            WatchEvent::ListStarted { .. } => {
                is_listed = false;
                continue;
            }
            WatchEvent::Object(WatchEventType::Deleted | WatchEventType::Vanished, _) => Err("has been deleted"),
            WatchEvent::Object(_, secret) => {
                is_listed = true;
                let value = secret.body.at(["data", &cluster.key]);
                if value.is_absent() { Err("lacks the key") } else { Ok(value.clone()) }
            }
            WatchEvent::ListEnded { .. } if !is_listed => Err("does not exist"),
            WatchEvent::State(State::Forbidden) if last.is_none() => Err(FORBIDDEN),
            _ => continue,
        };
        if last.replace(digest(&value)) != last {
            publish(async { client_of(value?.as_str()).await }.await);
        }
    }
}

/// The error completes "its Secret ...".
pub(crate) async fn client_of(encoded: &str) -> Result<Client, &'static str> {
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let kubeconfig = text.and_then(|text| Kubeconfig::from_yaml(&text).ok()).ok_or("holds no kubeconfig")?;
    for user in kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()) {
        if user.exec.is_some() || user.auth_provider.is_some() {
            return Err("holds a kubeconfig with `exec` or `auth-provider`, and those are refused");
        }
    }
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let of_users = users.flat_map(|user| [&user.token_file, &user.client_certificate, &user.client_key]);
    if of_users.chain(clusters.map(|cluster| &cluster.certificate_authority)).any(Option::is_some) {
        return Err("holds a kubeconfig that names a file, and that is refused");
    }
    let unusable = "holds a kubeconfig whose context, address or credentials are unusable";
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.or(Err(unusable))?;
    config.auth_info = Credentials::of(config.auth_info).await.or(Err(unusable))?.user;
    config.default_retry = false;
    config.headers.extend(HeaderValue::from_str(&user_agent()).map(|agent| (USER_AGENT, agent)));
    Client::try_from(config).or(Err(unusable))
}
