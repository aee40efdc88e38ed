//! The name by which kubectl finds the plugin `kubectl wake`. It runs the `kubewake` that is installed beside it.

use std::{
    env,
    io::{self, Write},
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    run().unwrap_or_else(|cause| {
        writeln!(io::stderr(), "error: cannot run the `kubewake` beside this program: {cause}").unwrap_or_default();
        ExitCode::from(2)
    })
}

fn run() -> io::Result<ExitCode> {
    let mut command = Command::new(env::current_exe()?.canonicalize()?.with_file_name("kubewake"));
    command.args(env::args_os().skip(1));
    // In its place, so that signals reach it.
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(&mut command));
    #[cfg(not(unix))]
    Ok(ExitCode::from(command.status()?.code().and_then(|code| code.try_into().ok()).unwrap_or(2)))
}
