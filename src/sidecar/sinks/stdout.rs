//! Prints requests. A thread does the writing, since a reader that stalls must not stall the watches.

use std::{
    io::{self, Write},
    sync::Arc,
};

use tokio::sync::oneshot;

use crate::{
    diagnostic::error::{Error, Result},
    sidecar::{
        schedule::Outcome,
        sink_queue::{SinkQueue, json_lines},
    },
};

/// Gives the error that ends the writing.
pub(in crate::sidecar) fn start(queue: Arc<SinkQueue>) -> Result<oneshot::Receiver<io::Error>> {
    let (report, failure) = oneshot::channel();
    let write = move || {
        let error = loop {
            let jobs = queue.next_batch_blocking();
            if let Err(error) = io::stdout().write_all(&json_lines(&jobs)) {
                break error;
            }
            queue.finish(jobs, &Outcome::Sent);
        };
        queue.set_paused(true);
        drop(report.send(error));
    };
    let thread = std::thread::Builder::new().name("stdout".to_owned()).spawn(write);
    thread.map(|_| failure).map_err(|cause| Error::new(format!("cannot start a thread: {cause}")))
}
