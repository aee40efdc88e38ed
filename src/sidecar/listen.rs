//! Where an HTTP server listens.

use std::{fmt, io, net::SocketAddr, path::PathBuf, str::FromStr};

use axum::Router;
use futures::{FutureExt, future::BoxFuture};
use tokio::net::TcpListener;

use crate::diagnostic::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Whether only this machine, or this pod, can reach it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }

    /// Listens at once. What it gives serves `what`, and ends when `stop` has and every answer is written.
    pub(super) async fn bind(
        &self,
        what: &str,
        routes: Router,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<BoxFuture<'static, ()>> {
        let failed = |cause: io::Error| Error::new(format!("cannot serve {what} on {self}: {cause}"));
        let (bound, server) = match self {
            Self::Tcp(address) => {
                let listener = TcpListener::bind(address).await.map_err(failed)?;
                let bound = Self::Tcp(listener.local_addr().map_err(failed)?);
                // A line is to leave when it is written. If the option is refused, it only leaves later.
                let listener = axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true)));
                (bound, axum::serve(listener, routes).with_graceful_shutdown(stop).into_future().map(drop).boxed())
            }
            #[cfg(unix)]
            Self::Unix(path) => {
                let listener = bind_unix(path).await.map_err(failed)?;
                let server = axum::serve(listener, routes).with_graceful_shutdown(stop);
                (self.clone(), server.into_future().map(drop).boxed())
            }
            #[cfg(not(unix))]
            Self::Unix(_) => return Err(failed(io::ErrorKind::Unsupported.into())),
        };
        tracing::info!("serving {what} on {bound}");
        Ok(server)
    }
}

/// Replaces the socket that an earlier process left behind, but neither a live one nor any other file.
#[cfg(unix)]
async fn bind_unix(path: &std::path::Path) -> io::Result<tokio::net::UnixListener> {
    use std::os::unix::fs::FileTypeExt;
    let is_socket = std::fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
    let is_refused = |cause: io::Error| cause.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && tokio::net::UnixStream::connect(path).await.is_err_and(is_refused) {
        std::fs::remove_file(path)?;
    }
    tokio::net::UnixListener::bind(path)
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.into()));
        }
        let numeric = match text.rsplit_once(':') {
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => text.to_owned(),
        };
        numeric.parse().map(Self::Tcp).map_err(|_| "write IP:PORT, as in 127.0.0.1:7474, or unix:PATH")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_sockets_are_local() {
        let is_local = |text: &str| text.parse::<Address>().map(|address| address.is_local()).ok();
        for text in ["127.0.0.1:1", "localhost:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "unix:a.sock"] {
            assert_eq!(is_local(text), Some(true), "{text}");
        }
        for text in [":1", "0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert_eq!(is_local(text), Some(false), "{text}");
        }
        for text in ["7474", "unix:", "example.com:1"] {
            assert_eq!(is_local(text), None, "{text}");
        }
    }
}
