//! How a graph makes its scans, and keeps their sums up to date.

use std::collections::BTreeSet;

use super::Graph;
use crate::{
    engine::{
        context::Context,
        mapper::view::Dependency,
        wait::{
            evaluate::{Evaluation, Evaluator},
            node::{Name, Node, NodeId, PackedNode, Summary},
            scan::{Affected, Walk, distinct},
        },
    },
    language::rules::Wait,
};

impl Graph {
    /// Adds a node's children to its own evidence, in place of keeping them.
    pub(super) fn scan(
        &mut self,
        id: NodeId,
        node: &Node,
        evaluation: &mut Evaluation,
        context: &mut Context<'_, Wait>,
    ) {
        self.scans.summed_at.insert(id, context.watches.now);
        let mut walk = Walk::default();
        for child in distinct(std::mem::take(&mut evaluation.children)) {
            let subtree = walk.subtree(&child, context);
            evaluation.evidence_by_need[0].add(subtree.summary);
            if let Some(object) = node.name().or(child.name()) {
                self.scans.record_reads(object, &subtree.reads);
            }
        }
        for (node, failure) in &walk.failures {
            node.count_failure(failure, context);
        }
        evaluation.dependencies.extend(walk.watches);
        evaluation.due = evaluation.due.into_iter().chain(walk.due).min();
        self.scans.note_writes(context);
    }

    /// The scans that read a watch.
    pub fn scans_of(&self, watch: Dependency) -> impl Iterator<Item = NodeId> {
        self.readers(watch).filter(|id| self.scans.contains(*id))
    }

    /// Tells the scans of the last write to a store, which was to the object `written`.
    pub fn notify_scans(&mut self, written: &Name, is_gap: bool, context: &mut Context<'_, Wait>) {
        // One write may be told as two changes, and the deletion of an unknown object is no write at all.
        if self.scans.summed_at.is_empty() || self.scans.know_last_write(written.watch, context) {
            return;
        }
        self.scans.note_writes(context);
        let affected = self.scans.take_affected(written, context);
        let readers = affected.keys().flat_map(|read| self.readers(*read));
        let scans: BTreeSet<_> = readers.filter(|id| self.scans.contains(*id)).collect();
        let mut searches = Vec::new();
        for id in scans {
            if self.can_be_adjusted(id, context) {
                searches.push(id);
                continue;
            }
            self.invalidate(id);
            if is_gap {
                self.touch(id);
            }
        }
        if searches.is_empty() {
            return;
        }
        swap_states(written, context);
        for id in &searches {
            self.subtract_members(*id, &affected, context);
        }
        swap_states(written, context);
        for id in searches {
            if self.add_members(id, &affected, context) && is_gap {
                self.touch(id);
            }
        }
        // They may have started a watch.
        self.scans.note_writes(context);
    }

    /// Whether it is a search whose members would come out today as they did when they were added.
    fn can_be_adjusted(&mut self, id: NodeId, context: &Context<'_, Wait>) -> bool {
        let now = context.watches.now;
        self.scans.summed_at.insert(id, now).is_some_and(|then| then <= now)
            && self.timers.rights(id).all(|due| now < due)
            && self.node(id).and_then(PackedNode::query).is_some()
    }

    /// The nodes of the affected objects that a search finds. What fails in telling that goes to `walk`.
    fn members(&self, id: NodeId, affected: &Affected, walk: &mut Walk, context: &mut Context<'_, Wait>) -> Vec<Node> {
        let Some(query) = self.node(id).and_then(PackedNode::query) else { return Vec::new() };
        let objects: BTreeSet<_> = self.reads.rights(id).filter_map(|read| affected.get(&read)).flatten().collect();
        let now = context.watches.now;
        let mut members = Vec::new();
        for object in objects {
            let Some(slot) = context.watches[object.watch].store.find(&object.namespace, &object.name) else {
                continue;
            };
            let found = Evaluator::new(context, now, None).member(query, object.watch, slot);
            walk.failures
                .extend(found.failures.into_iter().map(|failure| (query.member(object.clone(), true), failure)));
            members.extend(found.children);
        }
        members
    }

    fn subtract_members(&mut self, id: NodeId, affected: &Affected, context: &mut Context<'_, Wait>) {
        let mut walk = Walk::default();
        for member in self.members(id, affected, &mut walk, context) {
            let old = walk.subtree(&member, context).summary;
            if self.evidence_by_need(id).iter().all(|evidence| evidence.may_include(old)) {
                self.replace(id, 0, old, Summary::default());
            } else {
                // A step written in Rust has given another answer than before.
                self.invalidate(id);
            }
        }
    }

    /// Says whether there were any.
    fn add_members(&mut self, id: NodeId, affected: &Affected, context: &mut Context<'_, Wait>) -> bool {
        let mut walk = Walk::default();
        let members = self.members(id, affected, &mut walk, context);
        for member in &members {
            let subtree = walk.subtree(member, context);
            self.replace(id, 0, Summary::default(), subtree.summary);
            if let Some(object) = member.name() {
                self.scans.record_reads(object, &subtree.reads);
            }
        }
        for (node, failure) in &walk.failures {
            node.count_failure(failure, context);
        }
        for watch in walk.watches {
            self.reads.insert(id, watch);
        }
        if let Some(due) = self.timers.rights(id).chain(walk.due).min() {
            self.timers.set(id, &mut [due]);
        }
        !members.is_empty()
    }
}

/// Takes the last write to a store back, or makes it again.
fn swap_states(written: &Name, context: &mut Context<'_, Wait>) {
    if context.watches.runs(written.watch) {
        let watch = &mut context.watches[written.watch];
        watch.store.swap_with_replaced(&written.namespace, &written.name);
    }
}
