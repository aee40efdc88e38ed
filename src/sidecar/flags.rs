//! The sidecar's flags, and the pace that they set for each sink.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, builder::BoolishValueParser};
use smol_str::SmolStr;

use super::{listen::Address, pace::Policy};
use crate::{
    diagnostic::error::{Error, Result},
    input::arguments::{annotation_key, any_time, name, some_time, whole_seconds},
    language::rules::{Rules, waits},
    runtime::cluster::{permissions::Duties, wake::DEFAULT_ANNOTATION},
};

const DEFAULT_STREAM_ADDRESS: &str = "127.0.0.1:7474";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Sink {
    /// Print a line of JSON
    Stdout,
    /// Set an annotation on the target, which wakes its controller
    Annotate,
    /// Post a CloudEvent
    Webhook,
    /// Serve lines of JSON to subscribers
    Stream,
}

impl Sink {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Annotate => "annotate",
            Self::Webhook => "webhook",
            Self::Stream => "stream",
        }
    }

    fn calls_out(self) -> bool {
        matches!(self, Self::Annotate | Self::Webhook)
    }
}

#[derive(Args)]
pub(crate) struct Flags {
    /// Report and retry what would otherwise end the process: bad rules, an unreachable cluster, missing permissions
    #[arg(long, env = "KUBEWAKE_KEEP_TRYING", value_parser = BoolishValueParser::new())]
    pub keep_trying: bool,
    /// Serve /healthz, /readyz and /metrics here, as in 0.0.0.0:8080
    #[arg(long, env = "KUBEWAKE_HTTP_LISTEN", value_name = "ADDRESS")]
    pub http_listen: Option<Address>,
    /// Fail /readyz while no kind that the rules watch is installed; not for a pod that a controller shares
    #[arg(long, env = "KUBEWAKE_READY_WHEN_GUARDING", value_parser = BoolishValueParser::new())]
    pub ready_when_guarding: bool,
    #[command(flatten)]
    pub sinks: SinkFlags,
    #[command(flatten)]
    pub missed: MissedFlags,
    #[command(flatten)]
    pub pace: PaceFlags,
    #[command(flatten)]
    pub election: ElectionFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Sinks")]
pub(crate) struct SinkFlags {
    /// Where requests go; repeat it for several
    #[arg(long = "sink", env = "KUBEWAKE_SINK", default_value = "stdout", value_name = "SINK", value_delimiter = ',')]
    pub chosen: Vec<Sink>,
    /// The annotation that the annotate sink sets [default: the one that a wait's file names, or else kubewake/requested-at]
    #[arg(long, env = "KUBEWAKE_ANNOTATION", value_name = "KEY", value_parser = annotation_key)]
    pub annotation: Option<SmolStr>,
    /// Write no Kubernetes Event for a wake by the annotate sink
    #[arg(long, env = "KUBEWAKE_NO_EVENTS", value_parser = BoolishValueParser::new())]
    pub no_events: bool,
    /// Log what the annotate and webhook sinks would send, and send nothing
    #[arg(long, env = "KUBEWAKE_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// Where the webhook sink posts
    #[arg(long, env = "KUBEWAKE_WEBHOOK_URL", hide_env_values = true, value_name = "URL")]
    pub webhook_url: Option<String>,
    /// Give up on a post after this long, and try it again later
    #[arg(long, env = "KUBEWAKE_WEBHOOK_TIMEOUT", default_value = "10s", value_name = "DURATION", value_parser = some_time)]
    pub webhook_timeout: Duration,
    /// Trust the certificates in this PEM file, and not the system's
    #[arg(long, env = "KUBEWAKE_WEBHOOK_CA", value_name = "FILE")]
    pub webhook_ca: Option<PathBuf>,
    /// Send the bearer token in this file, which is read again for each post
    #[arg(long, env = "KUBEWAKE_WEBHOOK_TOKEN_FILE", value_name = "FILE")]
    pub webhook_token_file: Option<PathBuf>,
    /// Where the stream sink listens: IP:PORT or unix:PATH
    #[arg(long, env = "KUBEWAKE_STREAM_LISTEN", default_value = DEFAULT_STREAM_ADDRESS, value_name = "ADDRESS")]
    pub stream_listen: Address,
    /// Ask subscribers for the bearer token in this file, which is read again for each of them
    #[arg(long, env = "KUBEWAKE_STREAM_TOKEN_FILE", value_name = "FILE")]
    pub stream_token_file: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Missed wake-ups")]
pub(crate) struct MissedFlags {
    /// Hold a wait's request for the grace period, and send it only if the waiter has then missed its wake-up
    #[arg(long, env = "KUBEWAKE_ONLY_MISSED", value_parser = BoolishValueParser::new())]
    only_missed: bool,
    /// How long a controller has to react, unless a need has a `grace` of its own
    #[arg(long, env = "KUBEWAKE_GRACE", default_value = "5s", value_name = "DURATION", value_parser = any_time)]
    pub grace: Duration,
    /// Log and count missed wake-ups, and write nothing to the cluster; implies --only-missed and --dry-run
    #[arg(long, env = "KUBEWAKE_REPORT_ONLY", value_parser = BoolishValueParser::new())]
    report_only: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Queue")]
pub(crate) struct PaceFlags {
    /// Requests a second to each sink; 0 for no limit [default: 50 for annotate and webhook, else 0]
    #[arg(long, env = "KUBEWAKE_RATE", value_name = "NUMBER", value_parser = rate)]
    rate: Option<f64>,
    /// Requests a second for one target, after a burst of 5 [default: 1 for annotate and webhook, else 0]
    #[arg(long, env = "KUBEWAKE_TARGET_RATE", value_name = "NUMBER", value_parser = rate)]
    target_rate: Option<f64>,
    /// Catch-up and resync requests a second [default: 10 for annotate and webhook, else 0]
    #[arg(long, env = "KUBEWAKE_CATCH_UP_RATE", value_name = "NUMBER", value_parser = rate)]
    catch_up_rate: Option<f64>,
    /// Send each request once more after this long, unless it gets a second look; 0 for never [default: 0 for stdout, else 5s]
    #[arg(long, env = "KUBEWAKE_REPEAT_AFTER", value_name = "DURATION", value_parser = any_time)]
    repeat_after: Option<Duration>,
    /// Request every object of the target kinds at start, and then this often; 0 for never
    #[arg(long, env = "KUBEWAKE_RESYNC", default_value = "0", value_name = "DURATION", value_parser = any_time)]
    pub resync: Duration,
    /// After SIGTERM, go on sending what is queued for at most this long
    #[arg(long, env = "KUBEWAKE_DRAIN_TIMEOUT", default_value = "10s", value_name = "DURATION", value_parser = any_time)]
    pub drain_timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Leader election")]
pub(crate) struct ElectionFlags {
    /// Send to stdout, annotate and webhook only while this replica holds a Lease
    #[arg(long, env = "KUBEWAKE_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    pub leader_elect: bool,
    /// The Lease's name; each shard needs its own
    #[arg(long, env = "KUBEWAKE_LEASE_NAME", default_value = "kubewake", value_name = "NAME", value_parser = name)]
    pub lease_name: SmolStr,
    /// The Lease's namespace [default: the pod's, or the context's]
    #[arg(long, env = "KUBEWAKE_LEASE_NAMESPACE", value_name = "NAME", value_parser = name)]
    pub lease_namespace: Option<SmolStr>,
    /// A standby takes over once the Lease has not been renewed for this long
    #[arg(long, env = "KUBEWAKE_LEASE_DURATION", default_value = "15s", value_name = "DURATION", value_parser = whole_seconds)]
    pub lease_duration: Duration,
}

impl Flags {
    pub fn duties(&self, own_namespace: &str) -> Duties {
        let Self { sinks, pace, election, .. } = self;
        let namespace = election.lease_namespace.as_deref().unwrap_or(own_namespace);
        Duties {
            annotates: sinks.has(Sink::Annotate) && !self.is_dry_run(),
            writes_events: !sinks.no_events,
            only_missed: self.only_missed(),
            packs_read_secrets: true,
            resyncs: !pace.resync.is_zero(),
            lease: election.leader_elect.then(|| (namespace.into(), election.lease_name.clone())),
        }
    }

    pub fn only_missed(&self) -> bool {
        self.missed.only_missed || self.missed.report_only
    }

    pub fn is_dry_run(&self) -> bool {
        self.sinks.dry_run || self.missed.report_only
    }

    /// Finds the mistakes that no retry could mend.
    pub fn check(&self) -> Result<()> {
        if self.missed.report_only && self.election.leader_elect {
            return Err(Error::new("`--report-only` writes nothing, and `--leader-elect` writes a Lease")
                .help("leave `--leader-elect` out; replicas that only report need no leader"));
        }
        self.sinks.check()
    }
}

impl SinkFlags {
    pub fn has(&self, sink: Sink) -> bool {
        self.chosen.contains(&sink)
    }

    /// The key that the annotate sink writes where a wait's file names none.
    pub fn annotation_or_default(&self) -> SmolStr {
        self.annotation.clone().unwrap_or(DEFAULT_ANNOTATION.into())
    }

    /// The keys that the annotate sink may write for these rules.
    pub fn annotations(&self, rules: &Rules) -> BTreeSet<SmolStr> {
        let mut keys = BTreeSet::from([self.annotation_or_default()]);
        if self.annotation.is_none() {
            keys.extend(waits(rules).filter_map(|wait| wait.annotation.clone()));
        }
        keys
    }

    pub fn warn_of_ignored_annotation(&self, rules: &Rules) {
        let Some(chosen) = &self.annotation else { return };
        let other = waits(rules).find_map(|wait| Some((wait, wait.annotation.as_ref().filter(|key| *key != chosen)?)));
        if let Some((wait, key)) = other {
            tracing::warn!(
                "the waiters of `{}` ignore the annotation {chosen}: leave `--annotation` out, and they get {key}",
                wait.name
            );
        }
    }

    fn check(&self) -> Result<()> {
        let given = [
            ("--annotation", Sink::Annotate, self.annotation.is_some()),
            ("--webhook-url", Sink::Webhook, self.webhook_url.is_some()),
            ("--webhook-ca", Sink::Webhook, self.webhook_ca.is_some()),
            ("--webhook-token-file", Sink::Webhook, self.webhook_token_file.is_some()),
            ("--stream-listen", Sink::Stream, self.stream_listen.to_string() != DEFAULT_STREAM_ADDRESS),
            ("--stream-token-file", Sink::Stream, self.stream_token_file.is_some()),
        ];
        if let Some((flag, sink, _)) = given.iter().find(|(_, sink, is_given)| *is_given && !self.has(*sink)) {
            let error = Error::new(format!("`{flag}` is given, but its sink is not chosen"));
            return Err(error.help(format!("add `--sink {}`", sink.name())));
        }
        if self.has(Sink::Webhook) {
            self.checked_webhook_url()?;
        }
        if self.has(Sink::Stream) && !self.stream_listen.is_local() && self.stream_token_file.is_none() {
            return Err(Error::new(format!("the stream on {} would be open to the network", self.stream_listen))
                .help("add `--stream-token-file FILE`, or listen on loopback or on `unix:PATH`"));
        }
        Ok(())
    }

    /// The errors leave the URL out, since it may hold a secret.
    pub fn checked_webhook_url(&self) -> Result<reqwest::Url> {
        let text = self.webhook_url.as_ref().ok_or_else(|| Error::new("`--sink webhook` needs `--webhook-url`"))?;
        let unusable = |cause: &dyn std::fmt::Display| Error::new(format!("cannot use `--webhook-url`: {cause}"));
        let url = reqwest::Url::parse(text).map_err(|cause| unusable(&cause))?;
        match url.scheme() {
            "http" if self.webhook_ca.is_some() => Err(unusable(&"with `--webhook-ca` it must start with https://")),
            "http" | "https" => Ok(url),
            _ => Err(unusable(&"it must start with http:// or https://")),
        }
    }
}

impl PaceFlags {
    pub fn policy(&self, sink: Sink) -> Policy {
        let limit = |given: Option<f64>, calling_out| {
            given.or(sink.calls_out().then_some(calling_out)).filter(|rate| *rate > 0.0)
        };
        // People and scripts read standard output, and have no cache that could lag.
        let repeat_after = self.repeat_after.or((sink != Sink::Stdout).then_some(Duration::from_secs(5)));
        Policy {
            sink: sink.name(),
            rate: limit(self.rate, 50.0),
            target_rate: limit(self.target_rate, 1.0),
            catch_up_rate: limit(self.catch_up_rate, 10.0),
            repeat_after: repeat_after.filter(|delay| !delay.is_zero()),
            may_fail: sink.calls_out(),
        }
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let is_usable = |rate: &f64| *rate == 0.0 || (0.0001..=1e6).contains(rate);
    text.parse().ok().filter(is_usable).ok_or("it must be 0, or a number from 0.0001 to 1000000")
}
