//! Which rules can lose a target to a change that they did not see.
//!
//! A start finds targets by way of the sources that exist. That is not enough for a rule that fires because a source
//! goes, or because it loses a link.

use crate::{
    language::{
        expr::{
            eval::Scope,
            functions::Function,
            node::{Node, Op, Transition, Uses, Variable},
        },
        rules::Rule,
        step::all_steps,
    },
    model::{
        change::{Change, Verdict},
        value::{Value, projection::Projection},
    },
};

const DELETION_TIMESTAMP: &str = "deletionTimestamp";

/// `links` is what the rule's mapper reads of the source.
pub(super) fn may_lose_targets(rule: &Rule, links: &Projection) -> bool {
    // A source that is its own target takes the target with it.
    let leads_elsewhere = all_steps(&rule.chain).iter().any(|step| step.action.gives().is_some());
    leads_elsewhere
        && (may_pass_on_delete(&rule.when)
            || is_helped_by_deletion(&rule.when, Verdict::Yes)
            || may_pass_on_change_of(&rule.when, links))
}

fn may_pass_on_delete(when: &Node) -> bool {
    let is_settled = |op: &Op| {
        matches!(
            op,
            Op::Transition(Transition::Became, _)
                | Op::Old(_)
                | Op::Changed(_)
                | Op::ChangedExcept(..)
                | Op::Difference { added: true, .. }
                | Op::Variable(Variable::OldObject)
        )
    };
    verdict(when, Change::Deleted(&Value::Absent), &|node| is_settled(&node.op)).passes()
}

/// Whether it may pass for an update that changes nothing but `links`.
fn may_pass_on_change_of(when: &Node, links: &Projection) -> bool {
    let compares = |op: &Op| match op {
        Op::Old(_) => false,
        Op::Call(Function::Equal | Function::NotEqual, sides) => {
            let path = |side: &Node| side.field_path().map(|(_, path)| path);
            path(&sides[0]).is_some_and(|left| Some(left) == path(&sides[1]))
        }
        _ => op.compares_states(),
    };
    let is_settled = |node: &Node| compares(&node.op) && !node.reads().object.overlaps(links);
    let never_change = links.stays_within(&["apiVersion", "kind", "metadata"])
        && links.child("metadata").stays_within(&["name", "namespace", "uid"]);
    let unchanged = Change::Updated { old: &Value::Absent, new: &Value::Absent };
    !never_change && verdict(when, unchanged, &is_settled).passes()
}

/// What `node` comes to for any change like `change`, whose states are empty. It is unknown where that depends on the
/// object. A part that `is_settled` has one value for all of them.
fn verdict(node: &Node, change: Change<&Value>, is_settled: &dyn Fn(&Node) -> bool) -> Verdict {
    let part = |part: &Node| verdict(part, change, is_settled);
    match &node.unfolded().op {
        Op::Not(inner) => !part(inner),
        Op::And(all) => all.iter().fold(Verdict::Yes, |so_far, next| so_far.and(|| part(next))),
        Op::Or(any) => any.iter().fold(Verdict::No, |so_far, next| so_far.or(|| part(next))),
        _ if depends_on_the_object(node, is_settled) => Verdict::Unknown,
        _ => node.decide(Scope::of(change)).result,
    }
}

fn depends_on_the_object(node: &Node, is_settled: &dyn Fn(&Node) -> bool) -> bool {
    if !node.uses.any_of(Uses::OBJECT | Uses::OLD_OBJECT | Uses::SOURCE) || is_settled(node) {
        return false;
    }
    let children = node.op.children();
    children.is_empty() || children.into_iter().any(|child| depends_on_the_object(child, is_settled))
}

/// Whether a `deletionTimestamp` may bring `node` to `wanted`. Such a rule fires on objects that are about to go.
fn is_helped_by_deletion(node: &Node, wanted: Verdict) -> bool {
    let reads = node.reads().object;
    if !reads.child("metadata").has_named(DELETION_TIMESTAMP) {
        return false;
    }
    match &node.unfolded().op {
        Op::Not(inner) | Op::Transition(Transition::Ceased, inner) => is_helped_by_deletion(inner, !wanted),
        Op::Transition(Transition::Became, inner) => is_helped_by_deletion(inner, wanted),
        Op::And(parts) | Op::Or(parts) => parts.iter().any(|part| is_helped_by_deletion(part, wanted)),
        _ => {
            let reads_nothing_else = !node.uses.any_of(Uses::CHANGE)
                && reads.stays_within(&["metadata"])
                && reads.child("metadata").stays_within(&[DELETION_TIMESTAMP]);
            let metadata = Value::map([(DELETION_TIMESTAMP, Value::text("2000-01-01T00:00:00Z"))]);
            let deleting = Value::map([("metadata", metadata)]);
            !reads_nothing_else || node.decide(Scope::of_object(&deleting)).result != !wanted
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{
        engine::plan::{Plan, PlanOptions},
        language::rules::load::load_text,
    };

    #[test]
    fn only_a_rule_that_fires_on_a_delete_or_on_a_lost_link_may_lose_targets() {
        let by_reference = json!([{"ref": {"kind": "Node", "from": "object.spec.nodeName"}}]);
        let by_name = json!([{"lookup": {"kind": "Service", "labels": {"pod": "object.metadata.name"}}}]);
        for (when, map, wanted) in [
            ("true", &by_name, true),
            ("event == 'delete'", &by_name, true),
            ("changed(object.status)", &by_name, true),
            ("ceased(object.spec.paused)", &by_name, true),
            ("size(removed(object.spec.list)) > 0", &by_name, true),
            ("became(deleting())", &by_name, true),
            ("became(object.status.done || has(object.metadata.deletionTimestamp))", &by_name, true),
            ("event == 'update' && deleting() && ceased(object.status.busy)", &by_name, true),
            ("event == 'update' && changed(object.spec.nodeName)", &by_reference, true),
            ("event == 'update' && changedExcept(object.status)", &by_reference, true),
            ("became(!has(object.spec.nodeName))", &by_reference, true),
            ("event == 'update'", &by_reference, true),
            ("event == 'update'", &by_name, false),
            ("event == 'create'", &by_reference, false),
            ("became(object.status.ready)", &by_reference, false),
            ("became(!deleting() && object.status.ready) && label('a') == 'b'", &by_reference, false),
            ("event != 'delete' && changed(object.status)", &by_reference, false),
            ("event == 'update' && object.status.n != oldObject.status.n", &by_reference, false),
            ("size(added(object.spec.list)) > 0", &by_reference, false),
            ("event == 'delete'", &json!([{"where": "object.spec.paused"}]), false),
        ] {
            let rules = json!({"version": 1, "rules": [{"name": "r", "watch": "Pod", "when": when, "map": map}]});
            let plan = Plan::new(&load_text("rules", &rules.to_string()).unwrap(), PlanOptions::default());
            assert_eq!(plan.rules[0].may_lose_targets, wanted, "{when} with {map}");
        }
    }
}
