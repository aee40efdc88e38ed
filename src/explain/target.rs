//! "Why was this object not woken?"

use std::{collections::VecDeque, sync::Arc};

use super::{Explanation, style::Palette};
use crate::{
    diagnostic::text::counted,
    model::{kind::ObjectKey, pattern::KeyPattern},
    rules::{Rule, woken_kinds},
};

/// How many of the latest changes of each sort are drawn.
const MAX_DRAWN: usize = 3;

/// The latest few of many.
#[derive(Default)]
struct Latest {
    accounts: VecDeque<Explanation>,
    count: usize,
}

impl Latest {
    fn add(&mut self, account: Explanation) {
        self.count += 1;
        self.accounts.push_back(account);
        self.accounts.drain(..self.accounts.len().saturating_sub(MAX_DRAWN));
    }

    fn draw(&self, palette: Palette) -> String {
        let which = if self.count > MAX_DRAWN { format!("The last {MAX_DRAWN}:\n") } else { String::new() };
        self.accounts.iter().fold(which, |text, account| format!("{text}\n{}", account.draw(palette)))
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
        let (woke, withheld, missed, others) = Default::default();
        Self { target, woke, withheld, uneventful: 0, missed, others, near_miss: None }
    }

    fn can_wake(&self, rule: &Rule) -> bool {
        rule.targets.iter().any(|named| self.target.kind.matches(&named.kind))
    }

    pub fn add(&mut self, account: Explanation) {
        if !self.can_wake(&account.rule) {
            return;
        }
        if self.woke.count == 0 {
            self.near_miss = self.target.nearest(account.targets().cloned().chain(self.near_miss.take()));
        }
        let leads_to_it = account.targets().any(|target| self.target.matches(target));
        match (leads_to_it, account.fired()) {
            (true, true) => {
                (self.withheld, self.uneventful) = Default::default();
                self.woke.add(account);
            }
            (true, false) if account.is_uneventful() && self.withheld.count > 0 => self.uneventful += 1,
            (true, false) => self.withheld.add(account),
            (false, true) => self.missed.add(account),
            (false, false) => self.others.add(account),
        }
    }

    pub fn answer(&self, rules: &[Arc<Rule>], palette: Palette) -> String {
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
            format!("{not_woken}: there is no event of {}, which {} watches.\n", rule.watched.named, rule.name)
        } else {
            let kinds = woken_kinds(rules.iter().map(Arc::as_ref));
            format!("{not_woken}: no rule wakes a {}. They wake {kinds}.\n", self.target.kind)
        }
    }
}
