//! Finding the cluster as kubectl does, and reading its configuration again for new credentials.

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::diagnostic::error::{Error, Result};

/// The values of `--kubeconfig` and `--context`.
#[derive(Clone, Default)]
pub(crate) struct ConfigFlags {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

/// Where a configuration was read from, and what it was.
pub(super) struct ConfigSource {
    /// None in a pod.
    files: Vec<PathBuf>,
    /// It stays the same after `kubectl config use-context`, which must not move a running process.
    context: Option<String>,
    pub config: Config,
}

impl ConfigSource {
    /// An embedder has no `flags`, so errors then mention none.
    pub async fn find(flags: Option<&ConfigFlags>) -> Result<Self> {
        let ConfigFlags { kubeconfig, context } = flags.cloned().unwrap_or_default();
        let named = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let at_home = std::env::home_dir().unwrap_or_default().join(".kube/config");
        let files = match (kubeconfig, named) {
            (Some(path), _) => vec![path],
            (None, Some(paths)) => std::env::split_paths(&paths).collect(),
            (None, None) if context.is_some() || at_home.exists() => vec![at_home],
            (None, None) => {
                let help = flags.map_or("set KUBECONFIG", |_| "give `--kubeconfig FILE`, or set KUBECONFIG");
                let lost = |_| Error::new("there is no kubeconfig, and this is not a pod").help(help);
                return Ok(Self { files: Vec::new(), context, config: Config::incluster().map_err(lost)? });
            }
        };
        let kubeconfig = merged(&files).map_err(|error| unusable(error, None))?;
        let contexts: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
        let choices = (!contexts.is_empty()).then(|| {
            let how = flags.map_or("`kubectl config use-context`", |_| "`--context`");
            format!("choose one with {how}: {}", contexts.join(", "))
        });
        let context = context.or_else(|| kubeconfig.current_context.clone());
        let config = select(kubeconfig, context.clone()).await.map_err(|error| unusable(error, choices))?;
        Ok(Self { files, context, config })
    }

    /// On an error, [`Self::config`] stays as it was.
    pub async fn read_again(&mut self) -> Result<()> {
        let config = if self.files.is_empty() {
            Config::incluster().map_err(|cause| Error::new(format!("cannot read the service account: {cause}")))?
        } else if self.files.iter().any(|path| path.exists() && !path.is_file()) {
            // A pipe can be read only once.
            return Ok(());
        } else {
            let kubeconfig = merged(&self.files).map_err(|error| unusable(error, None))?;
            select(kubeconfig, self.context.clone()).await.map_err(|error| unusable(error, None))?
        };
        // What was listed and watched so far would mean nothing on another server.
        if config.cluster_url != self.config.cluster_url {
            return Err(Error::new("the kubeconfig now names another server").help("restart to use that one"));
        }
        self.config = config;
        Ok(())
    }
}

/// As kubectl does, it passes over the files that are not there. If none is, the first is the error.
fn merged(files: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    let has_one = files.iter().any(|path| path.exists());
    let mut files = files.iter().filter(|path| !has_one || path.exists());
    files.try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}

async fn select(kubeconfig: Kubeconfig, context: Option<String>) -> Result<Config, KubeconfigError> {
    Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions { context, ..KubeConfigOptions::default() }).await
}

fn unusable(error: KubeconfigError, choices: Option<String>) -> Error {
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
