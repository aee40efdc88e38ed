//! Writing to people. `print!` would panic on a closed pipe, so nothing uses it.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use annotate_snippets::{Level, Renderer};
use anstream::{AutoStream, ColorChoice};
use clap::ValueEnum;

use super::{Finish, Stop};
use crate::{diagnostic::error::Error, verify::explain::style::Palette};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// Coloured if standard output is a terminal, unless `NO_COLOR` says otherwise.
pub(super) fn palette() -> Palette {
    Palette { coloured: AutoStream::choice(&io::stdout()) != ColorChoice::Never }
}

/// Writes all of a command's output.
pub(super) fn print(text: &str) -> Finish {
    anstream::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// The same where the exit status matters: a reader that leaves early must not turn a failure into a success.
pub(super) fn print_verdict(text: &str) -> Result<(), Stop> {
    match print(text) {
        Err(Stop::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.map(drop),
    }
}

/// Writes a line to standard error. If that fails, there is nobody left to tell.
pub(super) fn say(text: &str) {
    writeln!(anstream::stderr(), "{text}").unwrap_or_default();
}

pub(super) fn report(error: &Error) {
    say(&error.render(Level::ERROR, &Renderer::styled()));
}

pub(super) fn warn(message: &str) {
    say(&Error::new(message).render(Level::WARNING, &Renderer::styled()));
}
