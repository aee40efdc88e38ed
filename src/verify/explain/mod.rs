//! Says in text why a rule fired or did not, and whom its mapper found.

mod steps;
pub(crate) mod style;
#[cfg(feature = "cli")]
pub(crate) mod target;
mod tree;
pub(crate) mod wait;

use std::{fmt::Write, sync::Arc};

use self::style::Palette;
use crate::{
    diagnostic::text::printable,
    engine::output::{Stage, Trace},
    language::{expr::eval::Scope, rules::RuleOrWait},
    model::{
        change::{Change, Verdict},
        kind::ObjectKey,
        pattern::KeyPattern,
        request::Cause,
    },
};

/// All that one rule did about one change.
pub(crate) struct Explanation {
    pub rule: RuleOrWait,
    pub cause: Arc<Cause>,
    stages: Vec<Stage>,
}

impl Explanation {
    /// Groups traces by the change that they are about. A late match's explanation has only a mapping.
    pub fn from_traces(mut traces: Vec<Trace>) -> Vec<Self> {
        traces.sort_by_key(|trace| trace.cause.order);
        let mut explanations: Vec<Self> = Vec::new();
        for Trace { rule, cause, stage } in traces {
            match explanations.last_mut() {
                Some(last) if last.cause.order == cause.order => last.stages.push(stage),
                _ => explanations.push(Self { rule, cause, stages: vec![stage] }),
            }
        }
        explanations
    }

    pub fn fired(&self) -> bool {
        self.stages.iter().enumerate().any(|(index, stage)| match stage {
            Stage::Evaluated { verdict, .. } => verdict.passes(),
            Stage::Judged(status) => status.holds(),
            Stage::Mapped { .. } | Stage::Withheld { .. } => index == 0,
        })
    }

    /// Leaves out the waiters that do not match.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn narrow(&mut self, waiter: &KeyPattern) {
        self.stages.retain(|stage| !matches!(stage, Stage::Judged(status) if !waiter.matches(&status.waiter)));
    }

    /// Whether it is an update that did not fire, and changed nothing that any rule reads.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn is_uneventful(&self) -> bool {
        !self.fired()
            && matches!(self.stages.first(), Some(Stage::Evaluated { change: Change::Updated { old, new }, .. }) if old == new)
    }

    /// Whom the mapper gave, or would have given had the rule fired.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn targets(&self) -> impl Iterator<Item = &ObjectKey> {
        self.stages.iter().flat_map(|stage| match stage {
            Stage::Mapped { targets, .. } | Stage::Withheld { targets } => &targets[..],
            Stage::Judged(status) => std::slice::from_ref(&status.waiter),
            Stage::Evaluated { .. } => &[],
        })
    }

    /// "update of Cluster/a/c at 409".
    pub fn event(&self) -> String {
        let Cause { event, object, resource_version, catch_up, cluster, .. } = &*self.cause;
        let at =
            if resource_version.is_empty() { String::new() } else { format!(" at {}", printable(resource_version)) };
        let cluster = cluster.as_ref().map(|cluster| format!(" in the cluster {cluster}")).unwrap_or_default();
        format!("{} of {object}{cluster}{at}{}", event.as_str(), if *catch_up { ", inferred from a list" } else { "" })
    }

    pub fn draw(&self, palette: Palette) -> String {
        let outcome = if self.fired() { palette.good("fired") } else { palette.bad("did not fire") };
        let mut text = format!("{}: {} {outcome}\n", palette.strong(&self.event()), printable(&self.rule.name));
        let note =
            |text: &mut String, note: &str| writeln!(text, "  {}", palette.warn(&printable(note))).unwrap_or_default();
        if matches!(self.stages.first(), Some(Stage::Mapped { .. })) {
            note(&mut text, "the firing was still open, and an object that its mapper reads has changed");
        }
        for stage in &self.stages {
            match (stage, self.rule.as_rule()) {
                (Stage::Evaluated { change: Change::Vanished(_), .. }, _) => {
                    note(&mut text, "it vanished unseen, so `when` passes whatever it says");
                }
                (Stage::Evaluated { change, verdict, failure }, Some(rule)) => {
                    let is_secret = self.cause.object.kind.is_secret();
                    let tree = |key, expr| {
                        tree::branch(key, expr, Scope::of(change.as_ref()), is_secret, palette).draw(palette)
                    };
                    text += &tree("when", &rule.when);
                    if let Some(waits_for) = rule.waits_for.as_ref().filter(|_| *verdict == Verdict::No)
                        && change.became(|state| waits_for.decide(Scope::of_object(state)).result) == Verdict::Yes
                    {
                        text += &tree("waitsFor", waits_for);
                        note(&mut text, "`waitsFor` came to hold here, so this wake-up was missed");
                    }
                    match failure {
                        Some(failure) => note(&mut text, &format!("`when` failed, and so passes: {failure}")),
                        None if *verdict == Verdict::Unknown => {
                            note(&mut text, "its history is unknown, and `when` may have held, so it passes")
                        }
                        None => {}
                    }
                }
                (Stage::Mapped { steps, targets }, Some(rule)) => {
                    text += &steps::draw(&rule.chain, steps, targets, palette)
                }
                (Stage::Judged(status), _) => text += &wait::draw(status, palette),
                _ => {}
            }
        }
        text
    }
}
