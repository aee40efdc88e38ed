//! Prints requests. Another thread does the writing, since a reader that stalls must not stall the watches.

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
        spawn_blocking(move || io::stdout().write_all(&lines)).await?.inspect_err(|_| queue.set_paused(true))?;
        queue.finish(jobs, &Outcome::Sent);
    }
    Ok(())
}
