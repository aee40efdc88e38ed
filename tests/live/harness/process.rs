//! Child processes and folders that never outlive the test program, even if it is killed.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// A shell that runs a command if this program ends first: however it ends, the kernel closes the shell's input.
struct Watchdog(Child);

impl Watchdog {
    fn arm(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let shell = Command::new("sh")
            .args(["-c", &format!("read -r _; {script}"), "watchdog"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0) // out of Ctrl-C's reach
            .spawn();
        Self(shell.expect("cannot start sh"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A child that is killed on drop, or when the test program ends.
pub struct Process {
    pub child: Child,
    watchdog: Option<Watchdog>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let watchdog = Some(Watchdog::arm(r#"kill -KILL "$1""#, child.id().to_string()));
        Self { child, watchdog }
    }

    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.exited(), None, "the process ended before it was sent {signal:?}");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Its exit status, if it has ended.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap();
        if status.is_some() {
            // Its id may now be given to another process.
            self.watchdog = None;
        }
        status
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.watchdog = None;
        let _ = self.child.wait();
    }
}

/// A temporary folder that is removed on drop, or when the test program ends.
pub struct Scratch {
    dir: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> Self {
        let dir = TempDir::with_prefix("kubewake-live-").unwrap();
        // The pause lets the other watchdogs stop whatever writes here.
        let _watchdog = Watchdog::arm(r#"sleep 1; rm -rf "$1""#, dir.path());
        Self { dir, _watchdog }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}
