//! `kubewake record`.

use std::{io, path::PathBuf, pin::pin, process::ExitCode, time::Duration};

use clap::Args;

use super::{
    Finish,
    cluster::{self, Connection, Namespaces, TimeoutFlags},
    logging::Logging,
    redaction::RedactionFlags,
    rule_args::RuleArgs,
};
use crate::{
    diagnostic::error::{Error, Result},
    engine::plan::{Plan, PlanOptions},
    input::arguments::a_second_or_more,
    runtime::cluster::discovery::{Discovery, OnFailure, discover},
    verify::recording::write::Recorder,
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
    #[command(flatten)]
    redaction: RedactionFlags,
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
            let signal = cluster::stop_signal()?;
            let mut stop = pin!(async {
                tokio::select! {
                    () = signal => {}
                    () = tokio::time::sleep(self.duration.unwrap_or_default()), if self.duration.is_some() => {}
                }
            });
            let (recorder, plan) = tokio::select! {
                prepared = self.prepare() => prepared?,
                () = &mut stop => return Err(Error::new("stopped before the cluster had answered, so nothing was recorded").into()),
            };
            recorder.run(&plan, stop, io::stdout()).await?;
            Ok(ExitCode::SUCCESS)
        })
    }

    async fn prepare(&self) -> Result<(Recorder, Plan)> {
        let rules = self.rule_args.load(self.rules.as_slice())?;
        let server = self.connection.server().await?;
        discover(&Discovery::new(&server.client), &rules, OnFailure::Stop)
            .await
            .map_err(|error| server.blame(error))?;
        let plan =
            Plan::new(&rules, PlanOptions { namespaces: self.namespaces.namespaces.clone(), ..PlanOptions::default() });
        let recorder = Recorder {
            client: server.client.clone(),
            config: self.timeouts.config(&server),
            redaction: self.redaction.redaction(),
        };
        recorder.check_access(&plan).await?;
        Ok((recorder, plan))
    }
}
