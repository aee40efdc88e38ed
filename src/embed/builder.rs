//! What an engine is made from.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::Client;
use tokio::task::JoinSet;

use super::{Engine, inbox::BACKLOG_CAP, registry::Registry, repeats::Settings, stores::Stores};
use crate::{
    diagnostic::error::{Error, Result},
    engine::plan::{Plan, PlanOptions},
    language::rules::{Rules, load::Loader},
    model::selector::{self, is_dns_name},
    runtime::{
        Runtime, RuntimeOptions,
        cluster::{
            discovery::Discovery,
            permissions::{self, Duties},
        },
        delivery::{backlog::Backlog, dispatcher::Dispatcher},
        files::RuleFiles,
        reload::Reloader,
    },
};

/// A longer time is as good as never, and might overflow a clock.
const LONGEST: Duration = Duration::from_hours(365 * 24);

/// The rules and settings of an [`Engine`]. Mistakes in them are reported by [`connect`](Self::connect).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    texts: Vec<String>,
    paths: Vec<PathBuf>,
    packs: Vec<String>,
    registry: Registry,
    namespaces: Vec<String>,
    selector: Option<String>,
    keep_trying: bool,
    reload: bool,
    params: Vec<(String, serde_json::Value)>,
    repeats: Settings,
}

impl EngineBuilder {
    /// Adds the text of a rule file, such as one from `include_str!`. All the files of an engine share their names.
    pub fn rules(mut self, text: impl Into<String>) -> Self {
        self.texts.push(text.into());
        self
    }

    /// Adds a rule file, or those in a folder.
    pub fn rules_at(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Adds a built-in pack of waits: `capi`, `flux` or `k8s`.
    pub fn pack(mut self, name: impl Into<String>) -> Self {
        self.packs.push(name.into());
        self
    }

    /// Sets the Rust closures that the rules may call.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = registry;
        self
    }

    /// Sets one of the rules' `params`. A string is read as the type of the parameter's default, as `--set` reads it.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.params.push((name.into(), value.into()));
        self
    }

    /// Adds a namespace to watch. With none, all are watched. A rule that names its own namespace watches that one.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespaces.push(namespace.into());
        self
    }

    /// Watches only the objects that match a label selector, written as for `kubectl -l`. It narrows what rules watch
    /// and the waiters of waits, and never what their steps read.
    pub fn selector(mut self, labels: impl Into<String>) -> Self {
        self.selector = Some(labels.into());
        self
    }

    /// Follows the files and folders of [`rules_at`](Self::rules_at), as `kubewake run` does.
    ///
    /// The streams go on across a reload. Rules that fail to load are logged, and the old ones run on.
    pub fn reload(mut self) -> Self {
        self.reload = true;
        self
    }

    /// Starts even if the cluster cannot be reached, a permission is missing or a kind looks misspelt, and logs
    /// and retries those instead.
    pub fn keep_trying(mut self) -> Self {
        self.keep_trying = true;
        self
    }

    /// Sets how long a store with a [handler](Engine::store_handler) may be behind a request before that is logged.
    /// The request is then repeated, and the store is still waited for. The default is 10 seconds.
    pub fn max_wait(mut self, time: Duration) -> Self {
        self.repeats.max_wait = time.min(LONGEST);
        self
    }

    /// Sets when a request comes once more, for the sake of stores that have no [handler](Engine::store_handler).
    ///
    /// The default is 5 seconds. Zero is never, which suits a reconciler that reads only from the API server.
    pub fn repeat_after(mut self, time: Duration) -> Self {
        self.repeats.repeat_after = time.min(LONGEST);
        self
    }

    /// Checks the rules, finds their kinds in the cluster, and starts to watch in a task of the current Tokio runtime.
    ///
    /// It fails on a faulty rule, on a kind that looks misspelt and is not under `mayBeAbsent`, on a missing permission
    /// to list or watch, and if the cluster cannot be reached. A kind whose CRD is not installed counts as empty until
    /// it is, and once started the engine retries whatever fails.
    pub async fn connect(self, client: Client) -> Result<Engine, Error> {
        if self.reload && self.paths.is_empty() {
            return Err(Error::new("`reload` follows files, and there is none").help("name one with `rules_at`"));
        }
        let sources = self.clone();
        let mut files = RuleFiles::new(self.paths, move || sources.load());
        let rules = files.load()?;
        let plan = PlanOptions {
            namespaces: self.namespaces.into_iter().map(Into::into).collect(),
            source_labels: self.selector.as_deref().map(selector::parse).transpose()?.unwrap_or_default(),
            ..PlanOptions::default()
        };
        let options = RuntimeOptions { plan, keep_trying: self.keep_trying, ..RuntimeOptions::default() };
        let discovery = Discovery::new(&client);
        check_permissions(&discovery, &rules, &options).await?;
        let dispatcher = Arc::new(Dispatcher::default());
        dispatcher.set_backlog(Some(Backlog::new(BACKLOG_CAP)));
        let runtime = Runtime::start(&discovery, &rules, options.clone(), dispatcher.clone()).await?;
        let runtime = Arc::new(runtime);
        let mut reloader = JoinSet::new();
        if self.reload {
            reloader.spawn(follow(files, runtime.clone(), client, options));
        }
        let stores = Stores::new(self.repeats);
        Ok(Engine { runtime, reloader: Arc::new(reloader), dispatcher, inboxes: Mutex::default(), stores })
    }

    pub(super) fn load(&self) -> Result<Rules> {
        if let Some(bad) = self.namespaces.iter().find(|namespace| !is_dns_name(namespace)) {
            return Err(Error::new(format!("`{bad}` is not a valid namespace")));
        }
        let mut loader = Loader::new(self.registry.definitions()?);
        for (index, text) in self.texts.iter().enumerate() {
            let number = if self.texts.len() == 1 { String::new() } else { format!(" {}", index + 1) };
            loader.add_text(&format!("<rules{number}>"), text)?;
        }
        self.packs.iter().try_for_each(|name| loader.add_pack(name))?;
        self.paths.iter().try_for_each(|path| loader.add_path(path))?;
        self.params.iter().try_for_each(|(name, value)| match value.as_str() {
            Some(text) => loader.set_param(name, text),
            None => loader.set_param_value(name, value),
        })?;
        loader.finish()
    }
}

async fn check_permissions(discovery: &Discovery, rules: &Rules, options: &RuntimeOptions) -> Result<()> {
    let duties = Duties { packs_read_secrets: true, ..Duties::default() };
    permissions::check(discovery, &Plan::new(rules, options.plan.clone()), &duties, options.keep_trying).await
}

async fn follow(files: RuleFiles, runtime: Arc<Runtime>, client: Client, options: RuntimeOptions) {
    let vet = |discovery: Arc<Discovery>, rules: Rules| {
        let options = options.clone();
        async move { check_permissions(&discovery, &rules, &options).await }
    };
    Reloader { on_stale: &|_| {}, runtime: &runtime, client: &client }.follow(files, vet).await;
}
