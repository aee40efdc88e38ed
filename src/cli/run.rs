//! `kubewake run`.

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, builder::BoolishValueParser};

use super::{
    Finish,
    cluster::{self, Connection, Namespaces, TimeoutFlags},
    logging::Logging,
    rule_args::RuleArgs,
};
use crate::{
    diagnostic::error::Result,
    engine::plan::{Plan, PlanOptions},
    language::rules::Rules,
    model::{
        selector::{self, Selector},
        shard::Shard,
    },
    runtime::{
        RuntimeOptions,
        cluster::{discovery::Discovery, permissions},
        files::RuleFiles,
    },
    sidecar::{self, Sidecar, retry_if},
};

/// Run rules on a cluster, and send each request to the sinks: by default, print it as a line of JSON
#[derive(Args)]
pub(super) struct Run {
    /// A rule file, or a folder of them; reloaded when it changes and on SIGHUP
    #[arg(env = "KUBEWAKE_RULES", required_unless_present = "packs")]
    pub rules: Option<PathBuf>,
    #[command(flatten)]
    pub rule_args: RuleArgs,
    #[command(flatten)]
    namespaces: Namespaces,
    /// Fire rules only for objects with these labels; what mappers read is not narrowed
    #[arg(short = 'l', long, env = "KUBEWAKE_SELECTOR", value_parser = labels)]
    selector: Option<Selector>,
    /// Serve only this share of the namespaces: 0/3, 1/3 and 2/3 split a cluster among three processes
    #[arg(long, env = "KUBEWAKE_SHARD", value_name = "INDEX/COUNT")]
    shard: Option<Shard>,
    /// Fire no rule for the objects that are there at start-up
    #[arg(long, env = "KUBEWAKE_NO_CATCH_UP", value_parser = BoolishValueParser::new())]
    no_catch_up: bool,
    #[command(flatten)]
    pub sidecar: sidecar::Flags,
    #[command(flatten)]
    pub connection: Connection,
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
            let mut sidecar = Sidecar::new(&self.sidecar)?;
            let finish = tokio::select! {
                finish = self.serve(&mut sidecar) => finish,
                () = stop => Ok(ExitCode::SUCCESS),
            };
            sidecar.drain(cluster::stop_signal()?).await;
            finish
        })
    }

    pub fn plan_options(&self) -> PlanOptions {
        PlanOptions {
            namespaces: self.namespaces.namespaces.clone(),
            source_labels: self.selector.clone().unwrap_or_default(),
            shard: self.shard,
            no_catch_up: self.no_catch_up,
            ..PlanOptions::default()
        }
    }

    async fn serve(&self, sidecar: &mut Sidecar<'_>) -> Finish {
        let keep_trying = self.sidecar.keep_trying;
        let rule_args = self.rule_args.clone();
        let path = self.rules.clone();
        let mut files = RuleFiles::new(self.rules.as_slice().into(), move || rule_args.load(path.as_slice()));
        // From now on SIGHUP reloads, and no longer ends the process.
        #[cfg(unix)]
        {
            let mut hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())
                .map_err(|cause| crate::Error::new(format!("cannot listen for signals: {cause}")))?;
            files.requests = Box::pin(futures::stream::poll_fn(move |context| hangups.poll_recv(context)));
        }
        sidecar.serve_health().await?;
        let rules = retry_if(keep_trying, async || files.load()).await?;
        let server = retry_if(keep_trying, async || self.connection.server().await).await?;
        let options = RuntimeOptions { plan: self.plan_options(), config: self.timeouts.config(&server), keep_trying };
        let vet = async |discovery: &Discovery, rules: &Rules| self.vet(discovery, rules).await;
        let discovery = Discovery::new(&server.client);
        vet(&discovery, &rules).await.map_err(|error| server.blame(error))?;
        sidecar.serve(&discovery, (rules, files), options, vet).await.map_err(|error| server.blame(error))??;
        Ok(ExitCode::SUCCESS)
    }

    /// Checks rules against the cluster before they start. An error is fatal at start-up, and refuses a reload.
    async fn vet(&self, discovery: &Discovery, rules: &Rules) -> Result<()> {
        let duties = self.sidecar.duties(discovery.client.default_namespace());
        permissions::check(discovery, &Plan::new(rules, self.plan_options()), &duties, self.sidecar.keep_trying)
            .await?;
        self.sidecar.sinks.warn_of_ignored_annotation(rules);
        // A pack reads the fields of every version and provider, and the user could not mend it.
        let own = rules.iter().filter(|rule| !rule.is_in_pack()).cloned().collect::<Rules>();
        tokio::spawn(crate::verify::check::live::warn_of_faults(discovery.clone(), own));
        Ok(())
    }
}

pub(super) fn labels(text: &str) -> Result<Selector, String> {
    selector::parse(text).map_err(|error| error.message().to_owned())
}
