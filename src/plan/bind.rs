//! Which watch each step reads, and what it needs of it.

use super::{Plan, Read};
use crate::{
    expr::reads::Reads,
    mapper::{
        step::{Action, Link, Step},
        view::Binding,
    },
    model::kind::KindRef,
    rules::Filter,
    store::index::IndexSpec,
    value::{
        projection::{FieldPath, Keep, Projection, Segment},
        reference::REFERENCE_FIELDS,
    },
};

/// Walks a chain from its end, since what a step must keep of its results is what the later steps read.
pub(super) struct Binder<'p> {
    pub plan: &'p mut Plan,
    pub bindings: Vec<Binding>,
    pub reads: Vec<Read>,
    pub of_source: Projection,
}

impl Binder<'_> {
    /// Gives what the chain needs of the objects that come in, if `later` is needed of those that go out.
    pub fn chain(&mut self, chain: &[Step], later: Projection) -> Projection {
        chain.iter().rev().fold(later, |later, step| self.step(step, later))
    }

    fn step(&mut self, step: &Step, mut later: Projection) -> Projection {
        let mut needed = Projection::default();
        match &step.action {
            Action::Ref { kind, link } => {
                self.bind_if_read(step, &kind.named, &later);
                self.add_link(link, &mut needed);
            }
            Action::Owner { kind, .. } => {
                self.bind_if_read(step, &kind.named, &later);
                let owners = FieldPath::of(["metadata", "ownerReferences"]).then(Segment::Elements);
                for field in ["apiVersion", "kind", "name", "controller"] {
                    needed.add(&owners.then(Segment::Field(field.into())), Keep::Whole);
                }
            }
            Action::ReferencedBy { kind, link, .. } => {
                self.add_link(link, &mut later);
                self.bind(step, &kind.named, &later, vec![IndexSpec::Referred(link.from.clone())]);
            }
            Action::Lookup { kind, terms, .. } => {
                for term in terms {
                    later.add(&term.field.path, Keep::Whole);
                    self.add(&term.value.reads(), &mut needed);
                }
                let by_terms: Vec<_> = terms.iter().map(|term| IndexSpec::Path(term.field.path.clone())).collect();
                self.bind(step, &kind.named, &later, if terms.is_empty() { vec![IndexSpec::All] } else { by_terms });
            }
            Action::SelectedBy { kind, selector, .. } => {
                later.add(&selector.path, Keep::Whole);
                self.bind(step, &kind.named, &later, vec![IndexSpec::All]);
                needed.add(&FieldPath::of(["metadata", "labels"]), Keep::Whole);
            }
            Action::Children { .. } | Action::Selects { .. } | Action::Enter(_) => {}
            Action::Where(test) => {
                needed = later;
                self.add(&test.reads(), &mut needed);
            }
            Action::Union(_) | Action::Use { .. } => {
                step.action.chains().iter().for_each(|chain| needed.merge(&self.chain(chain, later.clone())));
            }
            Action::Native(native) => {
                self.bind_if_read(step, &native.gives, &later);
                for kind in &native.reads {
                    let watch = self.require(kind, &Projection::WHOLE, vec![IndexSpec::All], false);
                    self.bindings[step.id].native_reads.push((kind.kind.clone(), watch));
                }
                needed = Projection::WHOLE;
            }
        }
        needed
    }

    fn add(&mut self, reads: &Reads, needed: &mut Projection) {
        needed.merge(&reads.object);
        self.of_source.merge(&reads.source);
    }

    fn add_link(&mut self, link: &Link, needed: &mut Projection) {
        self.add(&link.from.reads_of_references(&REFERENCE_FIELDS), needed);
        link.namespace.iter().for_each(|namespace| self.add(&namespace.reads(), needed));
    }

    fn bind_if_read(&mut self, step: &Step, kind: &KindRef, later: &Projection) {
        if !later.needs_only_identity() {
            self.bind(step, kind, later, Vec::new());
        }
    }

    fn bind(&mut self, step: &Step, kind: &KindRef, projection: &Projection, indexes: Vec<IndexSpec>) {
        self.bindings[step.id].indexes = indexes.iter().map(IndexSpec::id).collect();
        self.bindings[step.id].read = Some(self.require(kind, projection, indexes, true));
    }

    fn require(&mut self, kind: &KindRef, fields: &Projection, indexes: Vec<IndexSpec>, sees_former: bool) -> usize {
        let watch = self.plan.watch(kind, Filter::default());
        self.plan.watches[watch].projection.merge(fields);
        self.reads.push(Read { watch, fields: fields.clone(), indexes, sees_former });
        watch
    }
}
