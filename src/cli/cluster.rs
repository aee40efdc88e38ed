//! What the commands that talk to a cluster share: finding it as kubectl does, a runtime, and signals.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use smol_str::SmolStr;

use super::terminal;
use crate::{
    cluster::{error::root_cause, stream::WatchConfig},
    diagnostic::error::{Error, Result},
    input::arguments::{a_second_or_more, name},
};

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's own service account]
    #[arg(long, env = "KUBEWAKE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, env = "KUBEWAKE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    /// Nothing is sent yet.
    pub async fn server(&self) -> Result<Server> {
        // Only the first call can install it, and a second has nothing to do.
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses by default")]
        drop(rustls::crypto::ring::default_provider().install_default());
        let mut config = self.config().await?;
        // kubewake does its own backing off, and says what is wrong meanwhile.
        config.default_retry = false;
        let address = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let may_compress = !config.disable_compression;
        let client = Client::try_from(config)
            .map_err(|error| Error::new(format!("cannot make a client for {address}: {}", root_cause(&error))))?;
        Ok(Server { client, address, may_compress })
    }

    async fn config(&self) -> Result<Config> {
        let named = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let at_home = std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        if self.kubeconfig.is_none() && self.context.is_none() && named.is_none() && !at_home {
            let lost = |_| {
                Error::new("there is no kubeconfig, and this is not a pod")
                    .help("give `--kubeconfig FILE`, or set KUBECONFIG")
            };
            return Config::incluster().map_err(lost);
        }
        let read = match (&self.kubeconfig, named) {
            (Some(path), _) => Kubeconfig::read_from(path),
            // kubectl passes over the files in KUBECONFIG that are not there.
            (None, Some(paths)) if std::env::split_paths(&paths).any(|path| path.exists()) => {
                std::env::split_paths(&paths)
                    .filter(|path| path.exists())
                    .try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
            }
            _ => Kubeconfig::read(),
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let kubeconfig = read.map_err(|error| unusable(error, &[]))?;
        let contexts: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.clone()).collect();
        Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| unusable(error, &contexts))
    }

    /// For a command that asks the cluster only with `--cluster`, and was not given that.
    pub fn warn_if_given(&self) {
        if self.kubeconfig.is_some() || self.context.is_some() {
            terminal::warn("`--kubeconfig` and `--context` do nothing without `--cluster`");
        }
    }
}

fn unusable(error: KubeconfigError, contexts: &[String]) -> Error {
    let choices = (!contexts.is_empty()).then(|| format!("choose one with `--context`: {}", contexts.join(", ")));
    match error {
        KubeconfigError::ReadConfig(cause, path) => {
            Error::new(format!("cannot read the kubeconfig {}: {cause}", path.display()))
        }
        KubeconfigError::LoadContext(name) => {
            Error::new(format!("the kubeconfig has no context `{name}`")).maybe_help(choices)
        }
        KubeconfigError::CurrentContextNotSet => {
            Error::new("the kubeconfig has no current context").maybe_help(choices)
        }
        // The first line only: a YAML error goes on to quote the file, credentials and all.
        _ => Error::new(format!("cannot use the kubeconfig: {}", error.to_string().lines().next().unwrap_or_default())),
    }
}

pub(super) struct Server {
    pub client: Client,
    address: String,
    may_compress: bool,
}

impl Server {
    /// Names the server in an error that points at no file.
    pub fn blame(&self, error: Error) -> Error {
        if error.place().is_none() { error.help(format!("the server is {}", self.address)) } else { error }
    }
}

#[derive(Args)]
pub(super) struct Namespaces {
    /// Watch only this namespace; repeat it for several [default: all]
    #[arg(short, long = "namespace", env = "KUBEWAKE_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = name)]
    pub namespaces: Vec<SmolStr>,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct TimeoutFlags {
    /// Renew each watch about this often, which is also how soon a silent connection is noticed
    #[arg(long, env = "KUBEWAKE_WATCH_TIMEOUT", default_value = "60s", value_name = "DURATION", value_parser = a_second_or_more)]
    watch_timeout: Duration,
    /// Give up on one page of a list after this long
    #[arg(long, env = "KUBEWAKE_LIST_TIMEOUT", default_value = "60s", value_name = "DURATION", value_parser = a_second_or_more)]
    list_timeout: Duration,
}

impl TimeoutFlags {
    pub fn config(&self, server: &Server) -> WatchConfig {
        WatchConfig {
            watch_timeout: self.watch_timeout,
            list_timeout: self.list_timeout,
            compress_lists: server.may_compress,
        }
    }
}

/// Runs `work` on this one thread, which is all that the engine can use.
pub(super) fn block_on<T, E: From<Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::new(format!("cannot start: {cause}")))?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Ends at SIGINT or SIGTERM. The handlers are in place once this returns.
#[cfg(unix)]
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind| signal(kind).map_err(|cause| Error::new(format!("cannot listen for signals: {cause}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
