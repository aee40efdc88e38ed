//! One waiter judged from scratch, with all that people need to know.

use hashbrown::HashSet;
use jiff::Timestamp;

use super::{
    details::Details,
    evaluate::Evaluator,
    node::{Name, Node},
};
use crate::{
    engine::{
        context::Context,
        mapper::eval::StepTrace,
        status::{NeedState, NeedStatus, WaitStatus},
    },
    language::{rules::Wait, step::Step},
    model::{cluster::Remote, id::WatchId, kind::ObjectKey},
};

pub(crate) type CanRead<'a> = &'a dyn Fn(&ObjectKey, Option<&Remote>) -> bool;

#[derive(Clone, Copy)]
pub(in crate::engine) enum Scrutiny<'a> {
    /// Every object that a chain reaches is listed.
    Full(CanRead<'a>),
    /// Those that an index rules out are left out, which changes no need's state.
    Brief,
}

/// `None` if the watch holds no such waiter.
pub(in crate::engine) fn assess(
    context: &mut Context<'_, Wait>,
    watch: WatchId,
    waiter: &ObjectKey,
    scrutiny: Scrutiny<'_>,
) -> Option<WaitStatus> {
    let (mut status, has_timer) = assess_at(context, watch, waiter, scrutiny, context.watches.now)?;
    if has_timer && !status.holds() {
        let (in_the_end, _) = assess_at(context, watch, waiter, scrutiny, Timestamp::MAX)?;
        for (need, later) in status.needs.iter_mut().zip(in_the_end.needs) {
            need.waits_for_time = need.state == NeedState::Unmet && later.state != NeedState::Unmet;
        }
    }
    Some(status)
}

fn assess_at(
    context: &mut Context<'_, Wait>,
    watch: WatchId,
    waiter: &ObjectKey,
    scrutiny: Scrutiny<'_>,
    now: Timestamp,
) -> Option<(WaitStatus, bool)> {
    let planned = context.planned;
    let store = &context.watches[watch].store;
    let body = store.get(store.find(&waiter.namespace, &waiter.name)?).body;
    let needs = vec![NeedStatus::default(); context.declared.needs.len()];
    let steps = vec![StepTrace::default(); planned.bindings.len()];
    let mut details = match scrutiny {
        Scrutiny::Full(can_read) => Details { needs, steps, can_read, is_exhaustive: true },
        Scrutiny::Brief => Details { needs, steps, can_read: &|_, _| true, is_exhaustive: false },
    };

    let root = Node::Waiter(Name::new(watch, (&waiter.namespace, &waiter.name)));
    let root = Evaluator::new(context, now, Some(&mut details)).evaluate(&root);
    let mut evidence_by_need = root.evidence_by_need;
    let mut open = root.children;
    let mut seen = HashSet::new();
    let mut has_timer = root.due.is_some();
    while let Some(node) = open.pop() {
        let Some(step) = node.step().filter(|_| seen.insert(node.clone())) else { continue };
        let evaluation = Evaluator::new(context, now, Some(&mut details)).evaluate(&node);
        for own in &evaluation.evidence_by_need {
            evidence_by_need[planned.bindings[step].need].add(own.summary(0));
        }
        has_timer |= evaluation.due.is_some();
        open.extend(evaluation.children);
    }

    let Details { mut needs, mut steps, .. } = details;
    needs.truncate(evidence_by_need.len());
    for ((status, evidence), need) in needs.iter_mut().zip(evidence_by_need).zip(&context.declared.needs) {
        status.state = evidence.state(need.test.quantifier).unwrap_or_default();
        status.reached.sort_by(|a, b| (&a.cluster, &a.key).cmp(&(&b.cluster, &b.key)));
        status.reached.dedup_by(|a, b| (&a.cluster, &a.key) == (&b.cluster, &b.key));
        status.unreadable.sort();
        status.unreadable.dedup();
        status.failures.sort();
        status.failures.dedup();
        gather(&need.chain, std::slice::from_ref(waiter), &mut steps);
    }
    let wait = context.declared.clone();
    let waiter = waiter.clone();
    Some((WaitStatus { wait, waiter, body, now, has_work: root.has_work?, needs, steps }, has_timer))
}

/// Gives a `union` or a named mapper the results of the chains inside it, and gives those of `chain`.
fn gather(chain: &[Step], given: &[ObjectKey], traces: &mut [StepTrace]) -> Vec<ObjectKey> {
    chain.iter().fold(given.to_vec(), |given, step| {
        for inner in step.action.chains() {
            let results = gather(inner, &given, traces);
            traces[step.id].results.extend(results);
        }
        traces[step.id].tidy();
        traces[step.id].results.clone()
    })
}
