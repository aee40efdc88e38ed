//! The log, which goes to standard error.

use std::io;

use anstream::{AutoStream, ColorChoice};
use clap::Args;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::{log_queue, terminal::Format};

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub(super) struct Logging {
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, env = "KUBEWAKE_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
    /// The form of a log line
    #[arg(long, env = "KUBEWAKE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: Format,
}

/// Only kubewake's own lines: kube logs the bodies of answers, and one may be a Secret.
fn own(level: tracing::Level) -> Targets {
    Targets::new().with_target("kubewake", level)
}

fn lines<S>() -> fmt::Layer<S> {
    let coloured = AutoStream::choice(&io::stderr()) != ColorChoice::Never;
    fmt::layer().with_target(false).with_ansi(coloured).log_internal_errors(false)
}

impl Logging {
    pub fn start(&self) {
        let registry = tracing_subscriber::registry().with(own(self.log_level));
        let lines = lines().with_writer(log_queue::start());
        match self.log_format {
            Format::Text => registry.with(lines).init(),
            Format::Json => registry.with(lines.json().flatten_event(true)).init(),
        }
    }
}

/// For the commands that end by themselves.
pub(super) fn warnings_only() {
    tracing_subscriber::registry()
        .with(own(tracing::Level::WARN))
        .with(lines().with_writer(io::stderr).without_time())
        .init();
}
