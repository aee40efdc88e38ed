//! The command line: one file a command. This is the program's own, and no part of the library's API.

mod check;
mod cluster;
mod doctor;
mod eval;
mod explain;
mod graph;
mod hunt;
mod library;
mod log_queue;
mod logging;
mod progress;
mod rbac;
mod record;
mod recording_args;
mod redaction;
mod replay;
mod rule_args;
mod run;
mod schema;
mod scopes;
mod terminal;
mod test;

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::diagnostic::error::Error;

/// Turns Kubernetes watch events into "reconcile this object now" requests, and sends one whenever it is unsure.
#[derive(Parser)]
#[command(
    name = "kubewake",
    version,
    after_help = "Exit status: 0 fine, 1 a test failed or `check`, `doctor` or `hunt` found something, 2 unusable input."
)]
struct Program {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Doctor(doctor::Doctor),
    Hunt(Box<hunt::Hunt>),
    Replay(replay::Replay),
    Run(Box<run::Run>),
    Test(test::Test),
    Eval(eval::Eval),
    Explain(explain::Explain),
    Check(check::Check),
    Graph(graph::Graph),
    Record(record::Record),
    Rbac(Box<rbac::Rbac>),
    Library(library::Library),
    Schema(schema::Schema),
    /// Print completions for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Why a command stopped early.
enum Stop {
    Unusable(Error),
    /// Standard output could not be written.
    Output(io::Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Unusable(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

type Finish = Result<ExitCode, Stop>;

const FAULT: u8 = 1;
const UNUSABLE: u8 = 2;
/// There is no finding, and one may be hidden in what could not be seen.
const INCOMPLETE: u8 = 3;

/// Runs the program.
#[must_use]
pub fn main() -> ExitCode {
    let command = Program::parse().command;
    if !matches!(command, Command::Run(_) | Command::Record(_)) {
        logging::warnings_only();
    }
    let flush = log_queue::FlushOnDrop;
    let finish = match command {
        Command::Doctor(command) => command.run(),
        Command::Hunt(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Test(command) => command.run(),
        Command::Eval(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Graph(command) => command.run(),
        Command::Record(command) => command.run(),
        Command::Rbac(command) => command.run(),
        Command::Library(command) => command.run(),
        Command::Schema(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Program::command(), "kubewake", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
    };
    drop(flush);
    finish.unwrap_or_else(|stop| {
        match stop {
            // The reader, such as `head`, has had enough.
            Stop::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Stop::Output(error) => terminal::report(&Error::new(format!("cannot write the output: {error}"))),
            Stop::Unusable(error) => terminal::report(&error),
        }
        ExitCode::from(UNUSABLE)
    })
}
