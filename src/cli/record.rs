//! `kubewake record`.

use std::{io, path::PathBuf, process::ExitCode, time::Duration};

use clap::Args;

use super::{
    Finish,
    cluster::{self, Connection, Namespaces, TimeoutFlags},
    logging::Logging,
    rule_args::RuleArgs,
};
use crate::{
    cluster::discovery::{Discovery, discover},
    input::arguments::a_second_or_more,
    plan::{Plan, PlanOptions},
    recording::write::Recorder,
};

/// Write the events of what the rules watch to standard output, for `replay` and `explain`
#[derive(Args)]
pub(super) struct Record {
    /// A rule file, or a folder of them
    #[arg(required_unless_present = "packs")]
    rules: Option<PathBuf>,
    #[command(flatten)]
    rule_args: RuleArgs,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Stop after this long [default: at SIGINT or SIGTERM]
    #[arg(long, value_name = "DURATION", value_parser = a_second_or_more)]
    duration: Option<Duration>,
    /// Write the values of Secrets, and not digests of them
    #[arg(long)]
    include_secret_values: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    timeouts: TimeoutFlags,
    #[command(flatten)]
    logging: Logging,
}

impl Record {
    pub fn run(self) -> Finish {
        self.logging.start();
        cluster::block_on(async {
            let stop = cluster::stop_signal()?;
            tokio::select! {
                finish = self.record() => finish,
                () = stop => Ok(ExitCode::SUCCESS),
                () = tokio::time::sleep(self.duration.unwrap_or_default()), if self.duration.is_some() => Ok(ExitCode::SUCCESS),
            }
        })
    }

    async fn record(&self) -> Finish {
        let rules = self.rule_args.load(self.rules.as_slice())?;
        let server = self.connection.server().await?;
        discover(&Discovery::new(&server.client), &rules, false).await.map_err(|error| server.blame(error))?;
        let plan =
            Plan::new(&rules, PlanOptions { namespaces: self.namespaces.namespaces.clone(), ..PlanOptions::default() });
        let recorder = Recorder {
            client: server.client.clone(),
            config: self.timeouts.config(&server),
            include_secret_values: self.include_secret_values,
        };
        recorder.check_access(&plan).await?;
        Err(recorder.run(&plan, io::stdout()).await.into())
    }
}
