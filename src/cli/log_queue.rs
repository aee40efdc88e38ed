//! Standard error behind a queue and a thread, since a reader that stalls must not stall the watches.
//!
//! tracing-appender would drop the newest lines, which say why the process ends, and complains on standard output.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use crate::{diagnostic::text::counted, runtime::sync::lock};

/// Past this, the oldest lines are dropped.
const MAX_BYTES: usize = 1 << 20;
/// How long a reader may hold up the exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const THREAD: &str = "log";

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), bytes: 0, dropped: 0, is_writing: false });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    dropped: usize,
    is_writing: bool,
}

impl Queue {
    fn pop(&mut self) -> Option<Vec<u8>> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }
}

/// Takes one whole line in each write.
pub(super) struct Writer {
    is_queued: bool,
}

/// Starts the thread. If there can be none, lines are written directly.
pub(super) fn start() -> impl Fn() -> Writer {
    let has_thread = thread::Builder::new().name(THREAD.to_owned()).spawn(write_lines).is_ok();
    // The thread's own line, on what was dropped, belongs in the gap and must not be dropped itself.
    move || Writer { is_queued: has_thread && thread::current().name() != Some(THREAD) }
}

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if !self.is_queued {
            return io::stderr().write(line);
        }
        let mut queue = lock(&QUEUE);
        while queue.bytes + line.len() > MAX_BYTES && queue.pop().is_some() {
            queue.dropped += 1;
        }
        queue.bytes += line.len();
        queue.lines.push_back(line.to_vec());
        FILLED.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines() {
    let mut queue = lock(&QUEUE);
    loop {
        let Some(line) = queue.pop() else {
            queue.is_writing = false;
            EMPTIED.notify_all();
            queue = FILLED.wait(queue).unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let dropped = std::mem::take(&mut queue.dropped);
        queue.is_writing = true;
        drop(queue);
        if dropped > 0 {
            tracing::error!("dropped {} of the log here, since standard error was not read", counted(dropped, "line"));
        }
        // If this fails, there is nobody left to tell.
        io::stderr().write_all(&line).unwrap_or_default();
        queue = lock(&QUEUE);
    }
}

/// Waits for the last lines to be written, after a panic too.
pub(super) struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
        drop(EMPTIED.wait_timeout_while(lock(&QUEUE), FLUSH_TIMEOUT, is_busy));
    }
}
