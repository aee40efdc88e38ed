//! Where a waiter stands, need by need.

use super::{
    steps,
    style::{Branch, Palette},
    tree,
};
use crate::{
    diagnostic::text::{counted, printable},
    engine::{
        Core,
        status::{NeedState, NeedStatus, Reached, WaitStatus},
    },
    language::{
        expr::{clock::Clock, eval::Scope},
        rules::Need,
    },
    model::{kind::ObjectKey, pattern::KeyPattern},
};

/// How many of the objects that a need tests are drawn.
const MAX_TESTED: usize = 3;

/// The waiters that match, each in every wait that it has.
pub(crate) fn waiters_like(core: &mut Core, pattern: &KeyPattern) -> Vec<WaitStatus> {
    let mut statuses = Vec::new();
    for wait in core.rules().filter(|(_, rule)| rule.as_wait().is_some()).map(|(id, _)| id).collect::<Vec<_>>() {
        for kind in core.waiter_kinds(wait).iter().filter(|kind| pattern.kind.matches(kind)) {
            let waiter = ObjectKey::new(kind, pattern.namespace.clone(), pattern.name.clone());
            statuses.extend(core.wait_status(wait, &waiter, &|_, _| true));
        }
    }
    statuses
}

pub(crate) fn draw(status: &WaitStatus, palette: Palette) -> String {
    let unmet = status.unmet().map(|(need, _)| format!("`{}`", printable(&need.name))).collect::<Vec<_>>();
    let outcome = if !status.has_work.passes() {
        palette.faint("has no work")
    } else if unmet.is_empty() {
        palette.good("holds")
    } else {
        palette.bad(&format!("is blocked by {}", unmet.join(", ")))
    };
    let clock = Clock::at(status.now);
    let is_secret = status.waiter.kind.is_secret();
    let scope = Scope { clock: Some(&clock), ..Scope::of_object(&status.body) };
    let condition = Some(&status.wait.r#while).filter(|when| when.constant().is_none());
    let mut children = Vec::new();
    if let Some(when) = condition {
        children.push(tree::branch("while", when, scope, is_secret, palette));
    }
    children.extend(status.needs().map(|(need, judged)| draw_need(status, need, judged, scope, palette)));
    let line = format!("{} {} {outcome}", palette.strong(&format!("{}:", status.waiter)), printable(&status.wait.name));
    Branch { line, children }.draw(palette)
}

fn draw_need(status: &WaitStatus, need: &Need, judged: &NeedStatus, scope: Scope<'_>, palette: Palette) -> Branch {
    let state = match judged.state {
        NeedState::Met => palette.good("met"),
        NeedState::Unmet if judged.waits_for_time => palette.bad("unmet until a time has passed"),
        NeedState::Unmet => palette.bad("unmet"),
        NeedState::Unknown => palette.warn("unknown, which counts as met"),
    };
    let mut children = steps::branches(&need.chain, &status.steps, palette);
    let all = || judged.reached.iter().filter(|_| judged.state != NeedState::Unmet);
    let mut tested =
        judged.blockers(need).chain(all()).filter_map(|reached| Some((reached, &reached.tested.as_ref()?.0)));
    for (Reached { key, cluster, .. }, body) in tested.by_ref().take(MAX_TESTED) {
        let place = cluster.as_ref().map(|cluster| format!(" in the cluster {cluster}")).unwrap_or_default();
        let label = format!("{}, on {key}{place}:", need.test.quantifier);
        let is_secret = key.kind.is_secret() || status.waiter.kind.is_secret();
        children.push(tree::branch(
            &label,
            &need.test.expr,
            Scope { subject: Some(body), ..scope },
            is_secret,
            palette,
        ));
    }
    children.extend(
        Some(tested.count())
            .filter(|more| *more > 0)
            .map(|more| Branch::leaf(format!("and {}", counted(more, "more object")))),
    );
    children
        .extend(judged.failures.iter().take(MAX_TESTED).map(|failure| Branch::leaf(palette.warn(&printable(failure)))));
    if judged.says {
        children.push(Branch::leaf("the waiter's own status says that it waits for this".to_owned()));
    }
    Branch {
        line: format!("{} {}  {} {state}", palette.strong("need"), printable(&need.name), palette.faint("=")),
        children,
    }
}
