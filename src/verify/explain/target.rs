//! "Why was this object not woken?"

use std::collections::VecDeque;

use super::{
    Explanation,
    style::Palette,
    wait::{self, waiters_like},
};
use crate::{
    diagnostic::text::counted,
    engine::Core,
    language::rules::{RuleOrWait, woken_kinds},
    model::{kind::ObjectKey, pattern::KeyPattern},
};

/// How many of the latest changes of each sort are drawn.
const MAX_DRAWN: usize = 3;

/// The latest few of many.
#[derive(Default)]
struct Latest {
    explanations: VecDeque<Explanation>,
    count: usize,
}

impl Latest {
    fn add(&mut self, explanation: Explanation) {
        self.count += 1;
        self.explanations.push_back(explanation);
        self.explanations.drain(..self.explanations.len().saturating_sub(MAX_DRAWN));
    }

    fn draw(&self, palette: Palette) -> String {
        let which = if self.count > MAX_DRAWN { format!("The last {MAX_DRAWN}:\n") } else { String::new() };
        self.explanations.iter().fold(which, |text, explanation| format!("{text}\n{}", explanation.draw(palette)))
    }
}

/// Sorts a recording's changes by how near they came to waking one object.
pub(crate) struct Inquiry {
    target: KeyPattern,
    woke: Latest,
    /// Since the last wake-up: the mapper leads to the target, and `when` was false.
    withheld: Latest,
    uneventful: usize,
    /// The rule fired, and the mapper did not lead to the target.
    missed: Latest,
    others: Latest,
    near_miss: Option<ObjectKey>,
}

impl Inquiry {
    pub fn new(target: KeyPattern) -> Self {
        Self {
            target,
            woke: Latest::default(),
            withheld: Latest::default(),
            uneventful: 0,
            missed: Latest::default(),
            others: Latest::default(),
            near_miss: None,
        }
    }

    fn can_wake(&self, rule: &RuleOrWait) -> bool {
        rule.targets.iter().any(|named| self.target.kind.matches(&named.kind) || named.kind.is_pattern())
    }

    pub fn add(&mut self, mut explanation: Explanation) {
        if !self.can_wake(&explanation.rule) {
            return;
        }
        if self.woke.count == 0 {
            self.near_miss = self.target.nearest(explanation.targets().cloned().chain(self.near_miss.take()));
        }
        explanation.narrow(&self.target);
        let leads_to_it = explanation.targets().any(|target| self.target.matches(target));
        // Where a waiter stands in the end says more than each time that its wait did not hold.
        if explanation.rule.as_wait().is_some() && !(leads_to_it && explanation.fired()) {
            return;
        }
        match (leads_to_it, explanation.fired()) {
            (true, true) => {
                (self.withheld, self.uneventful) = Default::default();
                self.woke.add(explanation);
            }
            (true, false) if explanation.is_uneventful() && self.withheld.count > 0 => self.uneventful += 1,
            (true, false) => self.withheld.add(explanation),
            (false, true) => self.missed.add(explanation),
            (false, false) => self.others.add(explanation),
        }
    }

    /// `core` is the engine at the end of the recording.
    pub fn answer(&self, core: &mut Core, palette: Palette) -> String {
        let rules = core.rules().map(|(_, rule)| rule.clone()).collect::<Vec<_>>();
        let waits =
            waiters_like(core, &self.target).iter().map(|status| wait::draw(status, palette)).collect::<String>();
        if waits.is_empty() {
            return self.history(&rules, palette);
        }
        let has_rules = rules.iter().any(|rule| rule.as_rule().is_some() && self.can_wake(rule));
        let history = if has_rules || self.woke.count > 0 {
            self.history(&rules, palette)
        } else {
            format!("{} was {}.\n", palette.strong(&self.target.to_string()), palette.bad("not woken"))
        };
        format!("{history}\nAt the end of the recording:\n{waits}")
    }

    fn history(&self, rules: &[RuleOrWait], palette: Palette) -> String {
        let target = palette.strong(&self.target.to_string());
        let not_woken = format!("{target} was {}", palette.bad("not woken"));
        let withheld = || {
            let quiet = match self.uneventful {
                0 => String::new(),
                count => format!(" ({count} more changed nothing that the rules read)"),
            };
            format!(
                "the mapper led to it from {}{quiet}, but `when` was false.\n{}",
                counted(self.withheld.count, "change"),
                self.withheld.draw(palette)
            )
        };
        let near_miss = self.near_miss.as_ref().map(|key| format!(" Or did you mean `{key}`?")).unwrap_or_default();
        if let Some(meant) = self
            .near_miss
            .as_ref()
            .filter(|key| self.target.namespace.is_empty() && key.name == self.target.name && !self.target.matches(key))
        {
            return format!("{target} lacks its namespace: did you mean `{meant}`?\n");
        }
        if self.woke.count > 0 {
            let since = if self.withheld.count > 0 { format!("\nSince then, {}", withheld()) } else { String::new() };
            format!(
                "{target} was {} {}.\n{}{since}",
                palette.good("woken"),
                counted(self.woke.count, "time"),
                self.woke.draw(palette)
            )
        } else if self.withheld.count > 0 {
            format!("{not_woken}: {}", withheld())
        } else if self.missed.count > 0 {
            format!(
                "{not_woken}: the mapper did not lead to it in {}.{near_miss}\n{}",
                counted(self.missed.count, "firing"),
                self.missed.draw(palette)
            )
        } else if self.others.count > 0 {
            format!(
                "{not_woken}: no rule fired, and no mapper would have led to it.{near_miss}\n{}",
                self.others.draw(palette)
            )
        } else if let Some(rule) = rules.iter().find(|rule| self.can_wake(rule)) {
            if rule.as_wait().is_some() {
                return format!("{not_woken}: there is no such waiter at the end of the recording.{near_miss}\n");
            }
            format!("{not_woken}: there is no event of {}, which {} watches.\n", rule.watched.named, rule.name)
        } else {
            let kinds = woken_kinds(rules);
            format!("{not_woken}: no rule wakes a {}. They wake {kinds}.\n", self.target.kind)
        }
    }
}
