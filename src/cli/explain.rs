//! `kubewake explain`.

use std::io::Write;

use clap::Args;

use super::{Finish, recording_args::RecordingArgs, terminal};
use crate::{
    diagnostic::{
        error::Error,
        text::{counted, did_you_mean},
    },
    engine::offline::OfflineEngine,
    model::pattern::KeyPattern,
    verify::{
        explain::{Explanation, target::Inquiry},
        recording::player::Moment,
    },
};

/// Show why a rule fired or did not, and whom its mapper found
#[derive(Args)]
pub(super) struct Explain {
    #[command(flatten)]
    recordings: RecordingArgs,
    /// Only the events of this object: Kind/namespace/name, or Kind/name
    #[arg(long, value_name = "OBJECT")]
    source: Option<String>,
    /// Only this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Answer "why was this object not woken?": Kind/namespace/name, or Kind/name
    #[arg(long, value_name = "OBJECT")]
    target: Option<String>,
    /// Also draw the updates that changed nothing that the rules read
    #[arg(long, conflicts_with = "target")]
    all: bool,
}

impl Explain {
    pub fn run(self) -> Finish {
        let mut rules = self.recordings.rules()?;
        if let Some(name) = &self.rule {
            let help = did_you_mean(name, rules.iter().map(|rule| &rule.name));
            rules.retain(|rule| rule.name == *name);
            if rules.is_empty() {
                return Err(Error::new(format!("there is no rule named `{name}`")).maybe_help(help).into());
            }
        }
        let source = self.source.as_deref().map(str::parse::<KeyPattern>).transpose()?;
        let mut inquiry = self.target.as_deref().map(str::parse).transpose()?.map(Inquiry::new);

        let palette = terminal::palette();
        let mut out = anstream::stdout();
        let mut chosen = 0;
        let mut left_out = 0;
        let mut near_miss = None;
        let (mut engine, _) = self.recordings.play(&rules, OfflineEngine::traced, |engine, moment| {
            if moment == Moment::BeforeReading {
                return Ok(());
            }
            engine.out.requests.clear();
            let traces = engine.out.traces.replace(Vec::new()).unwrap_or_default();
            for explanation in Explanation::from_traces(traces) {
                if let Some(source) = source.as_ref().filter(|source| !source.matches(&explanation.cause.object)) {
                    near_miss = source.nearest(near_miss.take().into_iter().chain([explanation.cause.object.clone()]));
                    continue;
                }
                chosen += 1;
                match &mut inquiry {
                    Some(inquiry) => inquiry.add(explanation),
                    None if explanation.is_uneventful() && !self.all => left_out += 1,
                    None => writeln!(out, "{}", explanation.draw(palette))?,
                }
            }
            Ok(())
        })?;
        match (source, inquiry) {
            (Some(source), _) if chosen == 0 => Err(Error::new(format!("no rule saw an event of {source}"))
                .maybe_help(near_miss.map(|key| format!("did you mean `{key}`?")))
                .into()),
            (_, Some(inquiry)) => terminal::print(&inquiry.answer(&mut engine.core, palette)),
            _ if left_out > 0 => terminal::print(&format!(
                "Left out: {} that did not fire, and changed nothing that the rules read. `--all` draws those too.\n",
                counted(left_out, "update")
            )),
            _ => terminal::print(""),
        }
    }
}
