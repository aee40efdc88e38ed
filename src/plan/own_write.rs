//! Telling the update that kubewake's own annotation causes from every other. Firing on it would be a loop.

use smol_str::SmolStr;

use super::Plan;
use crate::{
    expr::node::{Node, Op},
    model::{builtin_kinds::annotating_raises_generation, change::Change},
    value::{
        decode::Object,
        projection::{FieldPath, Keep, Projection},
    },
};

/// The fields of `metadata` that the server may change when an annotation is written.
const CHANGED_BY_ANY_WRITE: [&str; 3] = ["resourceVersion", "generation", "managedFields"];

fn paths(key: &SmolStr) -> (FieldPath, [FieldPath; 3]) {
    let annotation = FieldPath::of(["metadata", "annotations", key]);
    (annotation, CHANGED_BY_ANY_WRITE.map(|key| FieldPath::of(["metadata", key])))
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

impl Plan {
    /// Keeps enough of each watched kind to tell whether an update changed anything but the annotation.
    pub(super) fn keep_own_writes_apart(&mut self) {
        let Some(key) = &self.options.own_annotation else { return };
        let (annotation, [version, generation, managers]) = paths(key);
        let needs_the_spec = |watch: &super::Watch| {
            annotating_raises_generation(&watch.kind.kind)
                && !watch.projection.child("metadata").child("generation").is_empty()
        };
        let needs_the_spec = Vec::from_iter(self.watches.iter().map(needs_the_spec));
        for planned in &self.rules {
            let projection = &mut self.watches[planned.source].projection;
            // Asking for nothing still keeps a field out of its parent's digest, so that its change can be set aside.
            for field in CHANGED_BY_ANY_WRITE {
                projection.add(&FieldPath::of(["metadata", field]), Keep::Nothing);
            }
            projection.add(&generation, Keep::Whole);
            projection.add(&annotation, Keep::Whole);
            // One write may set the annotation and change a field that such a rule reacts to without reading it.
            let rule = &planned.rule;
            let needs_all =
                if rule.is_wait() { needs_the_spec[planned.source] } else { !ignores_other_fields(&rule.when) };
            if needs_all {
                projection.merge(&Projection::all_but(&[&annotation.0, &version.0, &generation.0, &managers.0]));
            }
        }
    }

    /// Whether `change` sets kubewake's own annotation and nothing else that is kept.
    pub fn is_own_write(&self, change: &Change<Object>) -> bool {
        let (Some(key), Change::Updated { old, new }) = (&self.options.own_annotation, change) else { return false };
        let [before, written] = [old, new].map(|state| state.body.at(["metadata", "annotations", key]));
        if written.is_absent() || written == before {
            return false;
        }
        let (annotation, [version, generation, managers]) = paths(key);
        // kubewake's values are rising times. Applying an edited, older copy of the object turns that back.
        let is_stale_edit =
            written.as_str() < before.as_str() && generation.values(&old.body) != generation.values(&new.body);
        !is_stale_edit && !old.body.differs_except(&new.body, &[&annotation.0, &version.0, &generation.0, &managers.0])
    }
}
