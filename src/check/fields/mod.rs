//! Checks every field that a rule reads against the schemas, through each hop of its mapper.
//!
//! The rule is walked with each kind in the version that would be watched, past the branches that `apiVersion` closes.
//! It is then walked in each other version, where only the branches that were closed so far count.

mod expression;
mod typed;

use std::collections::{BTreeSet, HashSet};

use smol_str::SmolStr;

use self::{
    expression::{Typer, requoted},
    typed::{Complaint, Field, Typed},
};
use super::{
    finding::{Code, Finding},
    schema::{Catalog, Schema},
};
use crate::{
    diagnostic::error::Place,
    expr::node::{Op, Type},
    mapper::step::{Action, Link, Step, Term, WrittenPath},
    model::kind::KindRef,
    rules::{Rule, registry::is_built_in},
    value::projection::{FieldPath, Segment},
};

/// One question about one part of a rule, which is known by its address.
type Question = (usize, SmolStr);

#[derive(Default)]
pub(super) struct Fields {
    pub findings: Vec<Finding>,
    /// The schemas that the cluster has and that would tell more.
    pub wanted: BTreeSet<KindRef>,
}

pub(super) fn check(rule: &Rule, catalog: &Catalog, other_versions: bool) -> Fields {
    let kinds: BTreeSet<_> =
        rule.written_kinds().map(|written| &written.named.kind).filter(|_| other_versions).collect();
    let others = kinds.into_iter().flat_map(|kind| {
        catalog.versions(kind).into_iter().map(|version| Some(KindRef { kind: kind.clone(), version: Some(version) }))
    });
    let mut fields = Fields::default();
    let mut answered = HashSet::new();
    for instead in [None].into_iter().chain(others) {
        let mut walk = Walk::new(rule, catalog, instead);
        let source = [walk.source.clone()];
        for condition in [&rule.when].into_iter().chain(&rule.waits_for) {
            walk.typer(&source[0]).expect(condition, &[Type::Bool]);
        }
        walk.chain(&rule.chain, source.to_vec());
        // After a union objects of several kinds come by, and a field need be in only one of them.
        let stands = |(question, _): &(Question, _)| !answered.contains(question) && !walk.fine.contains(question);
        fields.findings.extend(walk.found.into_iter().filter(stands).map(|(_, finding)| finding));
        fields.wanted.append(&mut walk.wanted);
        answered.extend(walk.asked);
    }
    fields
}

struct Walk<'a> {
    catalog: &'a Catalog,
    /// The version to take for this kind, in place of the one that would be watched.
    instead: Option<KindRef>,
    source: KindRef,
    /// The user's own innermost call or `use` that led here, and its text.
    call: Option<(Place, String)>,
    asked: HashSet<Question>,
    fine: HashSet<Question>,
    found: Vec<(Question, Finding)>,
    wanted: BTreeSet<KindRef>,
}

impl<'a> Walk<'a> {
    fn new(rule: &Rule, catalog: &'a Catalog, instead: Option<KindRef>) -> Self {
        let (call, asked, fine, found, wanted) = Default::default();
        let mut walk = Self { catalog, instead, source: rule.watched.named.clone(), call, asked, fine, found, wanted };
        walk.source = walk.resolve(&rule.watched.named);
        walk
    }

    fn resolve(&self, named: &KindRef) -> KindRef {
        self.instead.clone().filter(|instead| instead.kind == named.kind).unwrap_or_else(|| self.catalog.resolve(named))
    }

    fn typer<'w>(&'w mut self, object: &'w KindRef) -> Typer<'w, 'a> {
        Typer { walk: self, object, locals: Vec::new() }
    }

    fn whole(&self, kind: &KindRef) -> Typed {
        Typed::Field(Field { kind: kind.clone(), path: FieldPath::default(), shape: self.catalog.shape(kind) })
    }

    fn child(&mut self, of: &Typed, segment: &Segment) -> (Typed, Option<Complaint>) {
        let child = of.child(segment);
        for choice in of.choices() {
            let Typed::Field(Field { kind, path, .. }) = choice else { continue };
            let top = path.0.first().unwrap_or(segment);
            if matches!(top, Segment::Field(name) if ["apiVersion", "kind", "metadata"].contains(&name.as_str())) {
                continue;
            }
            // A field that is missing may be in another version.
            let others = self.catalog.versions(&kind.kind).into_iter().filter(|_| child.is_none());
            let others = others.map(|version| KindRef { kind: kind.kind.clone(), version: Some(version) });
            let is_missing = |kind: &KindRef| matches!(self.catalog.schema(kind), Some(Schema::NotFetched));
            self.wanted.extend(others.chain([kind.clone()]).filter(is_missing));
        }
        child.map_or_else(|| (Typed::Faulty, Some(of.lacks(segment, self.catalog))), |child| (child, None))
    }

    fn judge(
        &mut self,
        question: Question,
        inputs: &[&Typed],
        complaint: Option<Complaint>,
        place: impl FnOnce() -> Place,
    ) {
        self.asked.insert(question.clone());
        let Some(Complaint { code, message, mut help }) = complaint else {
            self.fine.extend((!inputs.iter().any(|input| input.is_faulty())).then_some(question));
            return;
        };
        let place = match (place(), &self.call) {
            (inside, Some((call, text))) if is_built_in(&inside) => {
                help.insert(0, format!("that is inside `{text}`"));
                call.clone()
            }
            (place, _) => place,
        };
        let error = help.into_iter().fold(place.error(message), |error, help| error.help(help));
        self.found.push((question, Finding::new(code, error)));
    }

    /// Gives the kinds that come out.
    fn chain(&mut self, chain: &[Step], kinds: Vec<KindRef>) -> Vec<KindRef> {
        chain.iter().fold(kinds, |kinds, step| if kinds.is_empty() { kinds } else { self.step(step, kinds) })
    }

    fn step(&mut self, step: &Step, mut kinds: Vec<KindRef>) -> Vec<KindRef> {
        let given = step.action.gives().map(|kind| self.resolve(kind));
        match (&step.action, &given) {
            (Action::Ref { link, .. }, Some(referred)) => kinds.iter().for_each(|kind| {
                self.link(link, kind);
                self.namespace(link, kind, referred);
            }),
            (Action::ReferencedBy { link, .. }, Some(referrer)) => self.link(link, referrer),
            (Action::Lookup { terms, .. }, Some(searched)) => {
                terms.iter().for_each(|term| kinds.iter().for_each(|kind| self.term(term, searched, kind)));
            }
            (Action::SelectedBy { selector, .. }, Some(selecting)) => {
                let typed = self.path(selector, selecting);
                let complaint = (!typed.yields().may_be(Type::Map)).then(|| {
                    Complaint::of_type(format!("expected a label selector, and {}", typed.described(&selector.path)))
                });
                self.judge((std::ptr::from_ref(selector).addr(), "use".into()), &[&typed], complaint, || {
                    selector.place.clone()
                });
            }
            (Action::Where(test), _) => kinds.retain(|kind| {
                let mut typer = self.typer(kind);
                typer.expect(test, &[Type::Bool]);
                typer.known_truth(test) != Some(false)
            }),
            (Action::Union(chains), _) => {
                let all: BTreeSet<_> = chains.iter().flat_map(|chain| self.chain(chain, kinds.clone())).collect();
                kinds = all.into_iter().collect();
            }
            (Action::Use { name, chain }, _) => {
                let outer = self.call.clone();
                if !is_built_in(&step.place) {
                    self.call = Some((step.place.clone(), name.clone()));
                }
                kinds = self.chain(chain, kinds);
                self.call = outer;
            }
            _ => {}
        }
        given.map_or(kinds, |given| vec![given])
    }

    fn link(&mut self, link: &Link, kind: &KindRef) {
        let mut typer = self.typer(kind);
        link.namespace.iter().for_each(|namespace| drop(typer.expect(namespace, &[Type::Text])));
        let from = typer.typed(&link.from);
        let one = if from.yields() == Type::List { from.elements() } else { from.clone() };
        let names = one.yields().may_be(Type::Text) || one.child(&Segment::Field("name".into())).is_some();
        let complaint = (!names).then(|| {
            let nameless = if one.yields() == Type::Map { " without a `name`" } else { "" };
            Complaint::of_type(format!("expected a name or a reference, and {}{nameless}", one.described(&link.from)))
        });
        typer.judge(&link.from, "reference", &[&one], complaint);
    }

    /// A `name` field holds no namespace, and an object that has none has none to lend.
    fn namespace(&mut self, link: &Link, kind: &KindRef, referred: &KindRef) {
        let Op::Index { of, key, .. } = &link.from.op else { return };
        let scopes = [kind, referred].map(|named| self.catalog.is_namespaced(&named.kind));
        let is_bare = link.namespace.is_none() && key.constant().is_some_and(|key| key.as_str() == "name");
        let complaint = (is_bare && scopes == [Some(false), Some(true)]).then(|| Complaint {
            code: Code::NoNamespace,
            message: format!("a {} has no namespace, so this names a {} in none", kind.kind, referred.kind),
            help: vec![format!("add `namespace`, or give the whole of `{of}` if that has one")],
        });
        self.typer(kind).judge(&link.from, &format!("namespace from {kind}"), &[], complaint);
    }

    fn term(&mut self, term: &Term, searched: &KindRef, kind: &KindRef) {
        let (field, value) = (self.path(&term.field, searched), self.typer(kind).typed(&term.value));
        // A list on either side stands for any of its elements.
        let [field, value] =
            [field, value].map(|side| if side.yields() == Type::List { side.elements() } else { side });
        let complaint = (!field.yields().may_be(value.yields())).then(|| {
            let (field_is, value_is) = (field.described(&term.field.path), value.described(&term.value));
            let help = requoted((&term.value, &value), &field).into_iter().collect();
            Complaint { help, ..Complaint::of_type(format!("unlike types: {field_is}, and {value_is}")) }
        });
        self.typer(kind).judge(&term.value, "term", &[&field, &value], complaint);
    }

    fn path(&mut self, written: &WrittenPath, kind: &KindRef) -> Typed {
        written.path.0.iter().fold(self.whole(kind), |of, segment| {
            let (child, complaint) = self.child(&of, segment);
            self.judge((std::ptr::from_ref(segment).addr(), "field".into()), &[&of], complaint, || {
                written.place.clone()
            });
            child
        })
    }
}
