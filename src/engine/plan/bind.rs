//! Which watch each step reads, and what it needs of it.

use std::sync::Arc;

use super::{Plan, Read, join::join_of};
use crate::{
    engine::{
        mapper::view::Binding,
        store::{index::IndexSpec, referred::Referred},
        watches::spec::StartPolicy,
    },
    language::{
        expr::reads::Reads,
        rules::{Filter, Need, Rule, Wait},
        step::{Action, Link, Step},
    },
    model::{
        id::{PlannedWatchId, StepId},
        kind::KindRef,
        value::{
            projection::{FieldPath, Keep, Projection, Segment},
            reference::REFERENCE_FIELDS,
        },
    },
};

/// Walks a chain from its end, since what a step must keep of its results is what the later steps read.
pub(super) struct Binder<'p> {
    plan: &'p mut Plan,
    pub bindings: Vec<Binding>,
    pub reads: Vec<Read>,
    of_source: Projection,
    /// The need whose chain this is, unless it is a rule's.
    need: Option<usize>,
    /// The steps that come after an `enter`.
    remote: Vec<StepId>,
}

/// Adds the steps that are in another cluster, and says whether the chain ends in one.
fn find_remote(chain: &[Step], is_inside: bool, remote: &mut Vec<StepId>) -> bool {
    chain.iter().fold(is_inside, |is_inside, step| {
        if is_inside {
            remote.push(step.id);
        }
        let ends: Vec<_> = step.action.chains().iter().map(|chain| find_remote(chain, is_inside, remote)).collect();
        is_inside || ends.contains(&true) || matches!(step.action, Action::Enter(_))
    })
}

fn owner_fields(fields: &[&str], needed: &mut Projection) -> FieldPath {
    let owners = FieldPath::of(["metadata", "ownerReferences"]).then(Segment::Elements);
    let paths = fields.iter().map(|field| owners.then(Segment::Field((*field).into())));
    paths.inspect(|path| needed.add(path, Keep::Whole)).last().unwrap_or_default()
}

impl<'p> Binder<'p> {
    pub fn new(plan: &'p mut Plan, steps: usize) -> Self {
        Self {
            plan,
            bindings: vec![Binding::default(); steps],
            reads: Vec::default(),
            of_source: Projection::default(),
            need: Option::default(),
            remote: Vec::default(),
        }
    }

    /// Gives what the mapper reads of the source.
    pub fn rule(&mut self, rule: &Rule) -> Projection {
        let mut needed = self.chain(&rule.chain, Projection::default(), None);
        needed.merge(&self.of_source);
        needed
    }

    /// Gives all that the wait reads of its waiter.
    pub fn wait(&mut self, wait: &Wait) -> Projection {
        let mut needed = Projection::default();
        for (number, need) in wait.needs.iter().enumerate() {
            needed.merge(&self.need(number, need));
        }
        needed.merge(&wait.r#while.reads().of_one_object());
        needed
    }

    fn need(&mut self, number: usize, need: &Need) -> Projection {
        let Reads { object, source } = need.test.reads();
        self.need = Some(number);
        self.of_source = source;
        find_remote(&need.chain, false, &mut self.remote);
        let first_read = self.reads.len();
        let mut needed = self.chain(&need.chain, object, None);
        for read in &mut self.reads[first_read..] {
            if !self.bindings[read.step].indexes.is_empty()
                && let Some(join) = join_of(need, read.step, &read.indexes, &self.bindings).map(Arc::new)
            {
                read.indexes.push(IndexSpec::Join(join.clone()));
                self.bindings[read.step].join = Some(join);
            }
        }
        needed.merge(&self.of_source);
        if let Some(says) = &need.says {
            needed.merge(&says.reads().of_one_object());
        }
        needed
    }

    /// Gives what the chain needs of the objects that come in, if `later` is needed of those that go out to `next`.
    fn chain(&mut self, chain: &[Step], mut later: Projection, mut next: Option<StepId>) -> Projection {
        for step in chain.iter().rev() {
            if let Some(need) = self.need {
                let binding = &mut self.bindings[step.id];
                binding.need = need;
                binding.next = next;
                binding.of_waiter = self.of_source.clone();
            }
            later = self.step(step, later, next);
            next = Some(step.id);
        }
        later
    }

    fn step(&mut self, step: &Step, mut later: Projection, next: Option<StepId>) -> Projection {
        let mut needed = Projection::default();
        let labels = || FieldPath::of(["metadata", "labels"]);
        match &step.action {
            Action::Ref { kind, link } => {
                self.bind_if_read(step, &kind.named, &later);
                self.add_link(link, &mut needed);
            }
            Action::Owner { kind, .. } => {
                self.bind_if_read(step, &kind.named, &later);
                owner_fields(&["apiVersion", "kind", "name", "controller"], &mut needed);
            }
            Action::Children { kind, .. } => {
                let uids = owner_fields(&["controller", "uid"], &mut later);
                self.bind(step, &kind.named, &later, vec![IndexSpec::Path(uids)]);
                needed.add(&FieldPath::of(["metadata", "uid"]), Keep::Whole);
            }
            Action::ReferencedBy { kind, link, all_namespaces } => {
                self.add_link(link, &mut later);
                let from = link.from.clone();
                let namespace = link.namespace.clone();
                let referred = Referred { from, namespace, all_namespaces: *all_namespaces };
                self.bind(step, &kind.named, &later, vec![IndexSpec::Referred(referred)]);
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
                self.bind(step, &kind.named, &later, vec![IndexSpec::Selector(selector.path.clone())]);
                needed.add(&labels(), Keep::Whole);
            }
            Action::Selects { kind, selector, .. } => {
                later.add(&labels(), Keep::Whole);
                self.bind(step, &kind.named, &later, vec![IndexSpec::Labels]);
                needed.add(&selector.path, Keep::Whole);
            }
            Action::Where(_) | Action::Enter(_) => {
                needed = later;
                for expr in &step.action.expressions() {
                    self.add(&expr.reads(), &mut needed);
                }
            }
            Action::Union(_) | Action::Use { .. } => {
                for chain in step.action.chains() {
                    needed.merge(&self.chain(chain, later.clone(), next));
                }
            }
            Action::Native(native) => {
                self.bind_if_read(step, &native.gives, &later);
                for kind in &native.reads {
                    let read = Read { fields: Projection::WHOLE, indexes: vec![IndexSpec::All], ..Read::default() };
                    let watch = self.require(step, kind, StartPolicy::Always, read);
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
        if let Some(namespace) = &link.namespace {
            self.add(&namespace.reads(), needed);
        }
    }

    /// A rule wakes a name whether or not it exists, and a wait must know.
    fn bind_if_read(&mut self, step: &Step, kind: &KindRef, later: &Projection) {
        if self.need.is_some() || !later.needs_only_identity() {
            self.bind(step, kind, later, Vec::new());
        }
    }

    fn bind(&mut self, step: &Step, kind: &KindRef, fields: &Projection, indexes: Vec<IndexSpec>) {
        let start_policy = match (self.remote.contains(&step.id), indexes.is_empty() && kind.kind.is_pattern()) {
            (true, _) => StartPolicy::Remote,
            (_, true) => StartPolicy::OnDemand,
            _ => StartPolicy::Always,
        };
        self.bindings[step.id].indexes = indexes.iter().map(IndexSpec::id).collect();
        let read = Read { fields: fields.clone(), indexes, sees_former: self.need.is_none(), ..Read::default() };
        self.bindings[step.id].read = Some(self.require(step, kind, start_policy, read));
    }

    fn require(&mut self, step: &Step, kind: &KindRef, start_policy: StartPolicy, read: Read) -> PlannedWatchId {
        let watch = self.plan.watch(kind, Filter::default(), start_policy);
        self.plan.watches[watch].projection.merge(&read.fields);
        self.reads.push(Read { step: step.id, watch, need: self.need, ..read });
        watch
    }
}
