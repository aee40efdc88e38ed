//! Prints requests. Another thread does any waiting, since a reader that stalls must not stall the watches.

use std::{
    io::{self, Write},
    pin::pin,
    sync::Arc,
};

use futures::StreamExt;
use tokio::task::spawn_blocking;

use crate::sidecar::{
    schedule::Outcome,
    sink_queue::{SinkQueue, json_lines},
};

/// Ends only with an error.
pub(in crate::sidecar) async fn print(queue: Arc<SinkQueue>) -> io::Result<()> {
    let mut batches = pin!(queue.clone().batches());
    while let Some(jobs) = batches.next().await {
        let lines = json_lines(&jobs);
        let written = write_without_waiting(&lines);
        if written < lines.len() {
            let write_the_rest = move || io::stdout().write_all(&lines[written..]);
            spawn_blocking(write_the_rest).await?.inspect_err(|_| queue.set_paused(true))?;
        }
        queue.finish(jobs, &Outcome::Sent);
    }
    Ok(())
}

/// Says how much the reader had room for. Handing a few lines to a thread would be a third of a wake-up's cost.
#[cfg(target_os = "linux")]
fn write_without_waiting(lines: &[u8]) -> usize {
    use rustix::io::{ReadWriteFlags, pwritev2};
    const CURRENT_OFFSET: u64 = u64::MAX;
    pwritev2(io::stdout(), &[io::IoSlice::new(lines)], CURRENT_OFFSET, ReadWriteFlags::NOWAIT).unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
fn write_without_waiting(_: &[u8]) -> usize {
    0
}
