//! What the commands that talk to a cluster share: finding it as kubectl does, a runtime, and signals.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use kube::Client;
use smol_str::SmolStr;

use super::terminal;
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::mask_url_credentials,
    },
    input::arguments::{a_second_or_more, name},
    runtime::cluster::{client::program_client, kubeconfig::ConfigFlags, stream::WatchConfig},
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
    pub fn to(kubeconfig: Option<PathBuf>, context: &str) -> Self {
        Self { kubeconfig, context: Some(context.to_owned()) }
    }

    /// Nothing is sent yet.
    pub async fn server(&self) -> Result<Server> {
        // Only the first call can install it, and a second has nothing to do.
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses by default")]
        drop(rustls::crypto::ring::default_provider().install_default());
        let flags = ConfigFlags { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() };
        let (client, config) = program_client(&flags).await?;
        let address = mask_url_credentials(&config.cluster_url.to_string()).trim_end_matches('/').to_owned();
        Ok(Server { client, address, may_compress: !config.disable_compression })
    }

    /// For a command that asks the cluster only with `--cluster`, and was not given that.
    pub fn warn_if_given(&self) {
        if self.kubeconfig.is_some() || self.context.is_some() {
            terminal::warn("`--kubeconfig` and `--context` do nothing without `--cluster`");
        }
    }
}

pub(super) struct Server {
    pub client: Client,
    pub address: String,
    may_compress: bool,
}

impl Server {
    pub fn watch_config(&self) -> WatchConfig {
        WatchConfig { compress_lists: self.may_compress, ..WatchConfig::default() }
    }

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
        WatchConfig { watch_timeout: self.watch_timeout, list_timeout: self.list_timeout, ..server.watch_config() }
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
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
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
