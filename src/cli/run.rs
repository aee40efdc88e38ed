//! `kubewake run`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, Mutex, PoisonError},
};

use clap::Args;
use tokio::sync::Notify;

use super::{
    Finish,
    cluster::{self, Connection, Namespaces, TimeoutFlags},
    logging::Logging,
};
use crate::{
    queue::Queue,
    rules::{load::load_paths, plan::PlanOptions},
    source::driver::{Driver, DriverOptions},
};

/// Run rules on a cluster, and print each request as a line of JSON
#[derive(Args)]
pub(super) struct Run {
    /// A rule file, or a folder of them
    #[arg(env = "KUBEWAKE_RULES")]
    rules: PathBuf,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Fire no rule for the objects that are there at start-up
    #[arg(long, env = "KUBEWAKE_NO_CATCH_UP")]
    no_catch_up: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    timeouts: TimeoutFlags,
    #[command(flatten)]
    logging: Logging,
}

impl Run {
    pub fn run(self) -> Finish {
        self.logging.start();
        cluster::block_on(async {
            let stop = cluster::stop_signal()?;
            tokio::select! {
                finish = self.serve() => finish,
                () = stop => Ok(ExitCode::SUCCESS),
            }
        })
    }

    async fn serve(&self) -> Finish {
        let rules = load_paths(&[&self.rules])?;
        let (client, address) = self.connection.client().await?;
        tokio::spawn(crate::check::warn_of_faults(client.clone(), rules.clone()));
        let plan = PlanOptions {
            namespaces: self.namespaces.namespaces.clone(),
            no_catch_up: self.no_catch_up,
            ..PlanOptions::default()
        };
        let options = DriverOptions { plan, timeouts: self.timeouts.get(), keep_trying: false };
        let shared = Arc::new((Mutex::new(Queue::default()), Notify::new()));
        let filled = shared.clone();
        let deliver = Box::new(move |requests: &mut Vec<_>| {
            filled.0.lock().unwrap_or_else(PoisonError::into_inner).extend(requests.drain(..));
            filled.1.notify_one();
        });
        let _driver = Driver::start(client, &rules, options, deliver).await.map_err(cluster::at_server(&address))?;
        loop {
            shared.1.notified().await;
            let mut out = io::BufWriter::new(io::stdout().lock());
            while let Some(request) = shared.0.lock().unwrap_or_else(PoisonError::into_inner).pop() {
                super::replay::write_json(&mut out, &request)?;
            }
            out.flush()?;
        }
    }
}
