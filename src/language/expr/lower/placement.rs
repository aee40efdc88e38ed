//! What an expression may use, which depends on where it is written.

use crate::{
    diagnostic::error::Result,
    language::expr::node::{Node, Op, Uses},
};

impl Node {
    /// Fails, at the part that is to blame, if this has one of `uses`.
    pub fn refuse(&self, uses: Uses, message: &str, help: &str) -> Result<()> {
        if !self.uses.any_of(uses) {
            return Ok(());
        }
        let part = self.blame(uses);
        let mut inner = part;
        while let Op::Named { body, .. } = &inner.op {
            inner = body.blame(uses);
        }
        let inside = matches!(part.op, Op::Named { .. }).then(|| format!("`{part}` comes down to `{inner}`"));
        Err(part.site.error(message).maybe_help(inside).help(help))
    }

    /// Refuses what only a wait has.
    pub fn check_for_rule(&self) -> Result<()> {
        let help = "in a rule, read the watched object as `object`, or after a step of its mapper as `source`";
        self.refuse(Uses::NAME_WAITER, "`waiter` exists only in a wait", help)?;
        let message = "`passed` exists only in a wait: a rule fires on events, and the passing of time is none";
        self.refuse(Uses::CLOCK, message, "write a wait, with a need such as `any: passed(...)`")
    }

    /// Refuses what only a rule has.
    pub fn check_for_wait(&self) -> Result<()> {
        self.refuse(Uses::NAME_SOURCE, "`source` exists only in a rule's mapper", "did you mean `waiter`?")?;
        let help = "write the state itself, as `x` for `became(x)`, or `reads: x` for `changed(x)`";
        self.refuse(Uses::CHANGE, "a wait describes a state, and this looks at a change", help)
    }

    /// Refuses `passed` in a part of a wait that no timer evaluates again.
    pub fn check_timeless(&self, part: &str) -> Result<()> {
        let help = "it belongs in the wait's `while`, in a need's test or in a `where` step";
        self.refuse(Uses::CLOCK, &format!("`passed` cannot be used in {part}"), help)
    }
}
