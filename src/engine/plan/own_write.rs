//! Telling the update that kubewake's own annotation causes from every other. Firing on it would be a loop.

use smol_str::SmolStr;

use super::{Plan, Planned};
use crate::{
    language::{
        expr::node::{Node, Op},
        rules::{Rule, RuleOrWait, waits},
    },
    model::{
        builtin_kinds::annotating_raises_generation,
        change::Change,
        value::{
            decode::Object,
            projection::{FieldPath, Keep, Projection, Segment},
        },
    },
};

/// The fields of `metadata` that the server may change when an annotation is written.
const CHANGED_BY_ANY_WRITE: [&str; 3] = ["resourceVersion", "generation", "managedFields"];

/// The paths that writing these annotations may change.
fn written_paths<'k>(keys: impl IntoIterator<Item = &'k SmolStr>) -> Vec<FieldPath> {
    let annotations = keys.into_iter().map(|key| FieldPath::of(["metadata", "annotations", key]));
    annotations.chain(CHANGED_BY_ANY_WRITE.map(|field| FieldPath::of(["metadata", field]))).collect()
}

fn segments(paths: &[FieldPath]) -> Vec<&[Segment]> {
    paths.iter().map(|path| &path.0[..]).collect()
}

/// Whether `when` is surely false for an update in which no field that it names has changed, but for those above.
fn ignores_other_fields(when: &Node) -> bool {
    match &when.unfolded().op {
        Op::Transition(..) | Op::Changed(_) => {
            let reads = when.reads().object;
            CHANGED_BY_ANY_WRITE.iter().all(|field| reads.child("metadata").child(field).is_empty())
        }
        Op::And(all) => all.iter().any(|part| ignores_other_fields(part)),
        Op::Or(all) => all.iter().all(|part| ignores_other_fields(part)),
        _ => false,
    }
}

/// Whether a rule asks for this very annotation. Others write the key of a wait's file too, and a rule never does.
fn reacts_to(rule: &Rule, key: &str) -> bool {
    let reads = rule.when.reads().object;
    let annotations = reads.child("metadata").child("annotations");
    annotations.has_named(key) && !annotations.child(key).is_empty()
}

impl Plan {
    /// Keeps enough of each watched kind to tell whether an update changed anything but an annotation that is written
    /// for one of `all`.
    pub(super) fn keep_own_writes_apart(&mut self, all: &[RuleOrWait]) {
        let Some(default) = self.options.own_annotation.clone() else { return };
        let mut keys: Vec<_> = waits(all).filter_map(|wait| wait.annotation.clone()).chain([default.clone()]).collect();
        keys.sort();
        keys.dedup();
        let written = written_paths(&keys);
        let as_asked = self.watches.clone();
        for planned in &mut self.rules {
            let rule = &planned.rule;
            planned.own_annotations = keys
                .iter()
                .filter(|key| **key == default || rule.as_rule().is_none_or(|rule| !reacts_to(rule, key)))
                .cloned()
                .collect();
            // A wait also hears of the objects that its needs read.
            let read = planned.reads.iter().map(|read| read.watch).filter(|watch| {
                let metadata = as_asked[*watch].projection.child("metadata");
                let sees_key = keys.iter().any(|key| !metadata.child("annotations").child(key).is_empty());
                rule.as_wait().is_some() && (sees_key || !metadata.child("generation").is_empty())
            });
            for watch in read.chain([planned.source]) {
                let asked = &as_asked[watch];
                let projection = &mut self.watches[watch].projection;
                // Asking for nothing still keeps a field out of its parent's digest, so that its change can be set aside.
                for field in CHANGED_BY_ANY_WRITE {
                    projection.add(&FieldPath::of(["metadata", field]), Keep::Nothing);
                }
                projection.add(&FieldPath::of(["metadata", "generation"]), Keep::Whole);
                for key in &keys {
                    projection.add(&FieldPath::of(["metadata", "annotations", key]), Keep::Whole);
                }
                // One write may set the annotation and change a field that such a rule reacts to without reading it.
                let needs_all = match rule {
                    RuleOrWait::Wait(_) => {
                        annotating_raises_generation(&asked.kind.kind)
                            && !asked.projection.child("metadata").child("generation").is_empty()
                    }
                    RuleOrWait::Rule(rule) => !ignores_other_fields(&rule.when),
                };
                if needs_all {
                    projection.merge(&Projection::all_but(&segments(&written)));
                }
            }
        }
    }
}

impl Planned {
    /// Whether `change` sets one of kubewake's own annotations and nothing else that is kept.
    pub fn is_own_write(&self, change: &Change<Object>) -> bool {
        let Change::Updated { old, new } = change else { return false };
        let values = |key: &SmolStr| [old, new].map(|state| state.body.at(["metadata", "annotations", key]));
        let is_set = |key: &&SmolStr| matches!(values(key), [before, now] if !now.is_absent() && now != before);
        let set: Vec<_> = self.own_annotations.iter().filter(is_set).collect();
        if set.is_empty() {
            return false;
        }
        // kubewake's values are rising times. Applying an edited, older copy of the object turns that back.
        let is_turned_back = |key: &&SmolStr| matches!(values(key), [before, now] if now.as_str() < before.as_str());
        let is_stale_edit = set.iter().any(is_turned_back)
            && old.body.at(["metadata", "generation"]) != new.body.at(["metadata", "generation"]);
        !is_stale_edit && !old.body.differs_except(&new.body, &segments(&written_paths(set)))
    }
}
