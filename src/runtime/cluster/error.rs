//! What can go wrong between kubewake and an API server.

use std::{fmt, time::Duration};

use crate::{
    diagnostic::{
        error::{Error, ErrorKind},
        text::printable,
    },
    model::value::Value,
};

/// A longer `Retry-After` is cut to this, so that one odd answer cannot stop a watch for a day.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ApiError {
    /// No version of the kind is served.
    NotInstalled,
    /// The kind is served, but only in these versions.
    WrongVersion(Vec<String>),
    Refused {
        code: u16,
        message: String,
        /// How long the server asks to be left alone.
        retry_after: Option<Duration>,
    },
    /// The connection failed or carried something unreadable.
    Broken(String),
    /// Nothing came for this long.
    TimedOut(Duration),
}

impl ApiError {
    pub fn from_status(status: &Value) -> Self {
        let code = if let Value::Int(code) = status.field("code") { u16::try_from(*code).unwrap_or(0) } else { 0 };
        let retry_after = match status.at(["details", "retryAfterSeconds"]) {
            Value::Int(seconds) => u64::try_from(*seconds).ok().map(Duration::from_secs),
            _ => None,
        };
        Self::Refused { code, message: status.field("message").as_str().to_owned(), retry_after }
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// The wait that a busy server has asked for.
    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Refused { retry_after, .. } = self else { return None };
        retry_after.filter(|wait| !wait.is_zero()).map(|wait| wait.min(MAX_RETRY_AFTER))
    }

    /// Whether the two have one cause, whatever their wording.
    pub fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.code() == other.code()
    }

    /// The error that a user gets, which says `what` went wrong before it gives this cause.
    pub fn in_context(&self, what: &str) -> Error {
        let kind = match (self, self.code()) {
            (Self::NotInstalled | Self::WrongVersion(_), _) | (_, Some(404)) => ErrorKind::NotInstalled,
            (_, Some(401)) => ErrorKind::Kubeconfig,
            (_, Some(403)) => ErrorKind::Forbidden,
            (_, Some(400 | 422)) => ErrorKind::Invalid,
            _ => ErrorKind::Unreachable,
        };
        Error::new(format!("{what}: {self}")).with_kind(kind).with_source(self.clone())
    }

    pub fn remedy(&self) -> &'static str {
        match (self, self.code()) {
            (Self::NotInstalled, _) | (_, Some(404)) => "install its CRD, or correct the kind in the rule",
            (Self::WrongVersion(_), _) => "name one of those versions in the rule, or none",
            (_, Some(401)) => "renew the credentials in the kubeconfig",
            (_, Some(403)) => "grant `list` and `watch` on it; `kubewake rbac` prints the role",
            // "storage is (re)initializing", or "The apiserver hasn't been fully initialized".
            (Self::Refused { message, .. }, Some(429)) if message.contains("initializ") => {
                "wait a moment, since the API server has just started or has just begun to serve this kind"
            }
            (_, Some(429)) => {
                "give kubewake a larger share in the server's priority and fairness settings, if this lasts"
            }
            (_, Some(_)) => "see the API server's log if this lasts",
            (_, None) => "check the API server's address and the network",
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotInstalled => f.write_str("the cluster has no such kind"),
            Self::WrongVersion(served) => write!(f, "the cluster serves it only as {}", printable(&served.join(", "))),
            Self::Refused { code, message, .. } => write!(f, "{} ({code})", printable(message)),
            Self::Broken(cause) => f.write_str(&printable(cause)),
            Self::TimedOut(limit) => write!(f, "no answer within {} s", limit.as_secs()),
        }
    }
}

impl std::error::Error for ApiError {}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message, retry_after: None },
            other => Self::Broken(root_cause(&other)),
        }
    }
}

/// The innermost error, which is the one that says "connection refused".
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}

/// `work`, unless it takes longer than `limit`.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(ApiError::TimedOut(limit)))
}

#[cfg(test)]
mod tests {
    use super::ApiError;

    #[test]
    fn a_server_that_is_starting_is_not_taken_for_a_busy_one() {
        let remedy =
            |message: &str| ApiError::Refused { code: 429, message: message.into(), retry_after: None }.remedy();
        assert!(remedy("storage is (re)initializing").contains("has just started"));
        assert!(remedy("Too many requests, please try again later.").contains("priority and fairness"));
    }
}
