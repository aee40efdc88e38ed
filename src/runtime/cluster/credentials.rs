//! Turns a kubeconfig's user into the token or certificate that it stands for now, by client-go's rules.
//!
//! kube would run an exec plugin three times for one client, and never again unless its token has an expiry.

use std::{
    io::{self, IsTerminal},
    path::{MAIN_SEPARATOR, Path},
    process::Stdio,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use crate::{
    diagnostic::error::{Error, Result},
    input::files::{MAX_FILE_BYTES, read_file},
};

/// client-go reads a token file this often.
const FILE_PERIOD: Duration = Duration::from_secs(60);
/// Long enough for a person to log in through a browser.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(300);
/// A JWT whose claims are `{"exp":0}`.
const EXPIRED_ID_TOKEN: &str = "e30.eyJleHAiOjB9.";

pub(super) struct Credentials {
    /// It names no file and no exec plugin.
    pub user: AuthInfo,
    /// When to get them again, although the server has not refused them.
    pub expiry: Option<Timestamp>,
}

impl Credentials {
    pub async fn of(mut user: AuthInfo) -> Result<Self> {
        drop_empty_fields(&mut user);
        let plugin = user.exec.take();
        let mut credentials = Self { user, expiry: None };
        credentials.read_files()?;
        let user = &mut credentials.user;
        if let Some(provider) = user.auth_provider.as_mut().filter(|provider| provider.name == "oidc") {
            // kube refreshes only if it has both of these, and client-go needs neither.
            provider.config.entry("id-token".to_owned()).or_insert_with(|| EXPIRED_ID_TOKEN.to_owned());
            provider.config.entry("client-secret".to_owned()).or_default();
        }
        let has_others = user.token.is_some()
            || user.username.is_some()
            || user.client_certificate_data.is_some()
            || user.auth_provider.is_some();
        if let Some(plugin) = plugin.filter(|_| !has_others) {
            let status = run_plugin(&plugin).await?;
            user.token = status.token.map(SecretString::from);
            user.client_certificate_data = status.client_certificate_data.map(|pem| BASE64_STANDARD.encode(pem));
            user.client_key_data = status.client_key_data.map(|pem| BASE64_STANDARD.encode(pem).into());
            drop_empty_fields(user);
            credentials.expiry = status.expiration_timestamp;
        }
        credentials.user.token = credentials.user.token.as_ref().map(fit_for_a_header).transpose()?;
        Ok(credentials)
    }

    fn read_files(&mut self) -> Result<()> {
        let Self { user, expiry } = self;
        let mut read = |path: String| {
            *expiry = Timestamp::now().checked_add(FILE_PERIOD).ok();
            read_file(Path::new(&path), MAX_FILE_BYTES).map(|file| file.text.clone())
        };
        if let Some(path) = user.token_file.take() {
            let token = read(path.clone()).and_then(|token| match token.trim() {
                "" => Err(Error::new(format!("the token file {path} is empty"))),
                _ => Ok(token.into()),
            });
            // The file comes first, and `token` stands in while it cannot be read.
            user.token = Some(token.or_else(|error| user.token.take().ok_or(error))?);
        }
        if let Some(path) = user.client_certificate.take().filter(|_| user.client_certificate_data.is_none()) {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(read(path)?));
        }
        if let Some(path) = user.client_key.take().filter(|_| user.client_key_data.is_none()) {
            user.client_key_data = Some(BASE64_STANDARD.encode(read(path)?).into());
        }
        Ok(())
    }
}

/// To client-go an empty field is an absent one.
fn drop_empty_fields(user: &mut AuthInfo) {
    // kube has put the kubeconfig's folder before each path, an empty one too.
    for path in [&mut user.token_file, &mut user.client_certificate, &mut user.client_key] {
        path.take_if(|path| path.is_empty() || path.ends_with(MAIN_SEPARATOR));
    }
    for text in [&mut user.username, &mut user.client_certificate_data, &mut user.impersonate] {
        text.take_if(|text| text.is_empty());
    }
    for secret in [&mut user.token, &mut user.client_key_data] {
        secret.take_if(|secret| secret.expose_secret().is_empty());
    }
    if let Some(provider) = &mut user.auth_provider {
        provider.config.retain(|_, value| !value.is_empty());
    }
}

/// kube panics on a token that is not.
fn fit_for_a_header(token: &SecretString) -> Result<SecretString> {
    let token = token.expose_secret().trim();
    if token.contains(char::is_control) {
        return Err(Error::new("the bearer token has a line break or another control character in it"));
    }
    Ok(token.into())
}

#[derive(Deserialize)]
struct ExecCredential {
    status: ExecStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Its errors name the command alone: the arguments and the output may hold secrets.
async fn run_plugin(plugin: &ExecConfig) -> Result<ExecStatus> {
    let program = plugin.command.as_ref().ok_or_else(|| Error::new("the kubeconfig's exec plugin has no `command`"))?;
    let failure = |what: &str| Error::new(format!("the exec plugin `{program}` {what}"));
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut info =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = &plugin.cluster {
        info["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let child = child.map_err(|cause| {
        let hint = plugin.install_hint.iter().flat_map(|hint| hint.lines()).filter(|line| !line.trim().is_empty());
        hint.fold(failure(&format!("cannot be started: {cause}")), Error::help)
    })?;
    let output = tokio::time::timeout(PLUGIN_TIMEOUT, child.wait_with_output())
        .await
        .map_err(|_| failure(&format!("gave no answer within {} s", PLUGIN_TIMEOUT.as_secs())))?
        .map_err(|cause| failure(&format!("cannot be read from: {cause}")))?;
    if !output.status.success() {
        return Err(failure(&format!("failed ({})", output.status)).help("see what it wrote to standard error"));
    }
    let is_given = |field: &Option<String>| field.as_ref().is_some_and(|text| !text.is_empty());
    // client-go takes YAML too.
    serde_saphyr::from_slice::<ExecCredential>(&output.stdout)
        .ok()
        .map(|credential| credential.status)
        .filter(|status| is_given(&status.token) || is_given(&status.client_certificate_data))
        .ok_or_else(|| failure("printed no ExecCredential with a token or a certificate in its `status`"))
}
