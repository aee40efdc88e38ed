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
    schema::{Catalog, Schema, sample::likely_meant},
};
use crate::{
    diagnostic::error::Place,
    language::{
        expr::node::{Op, Type},
        rules::{Need, Quantifier, RuleOrWait, registry::is_built_in},
        step::{Action, Link, Step, Term, WrittenPath},
    },
    model::{
        group_kind::GroupKind,
        kind::KindRef,
        value::projection::{FieldPath, Segment},
    },
};

/// One question about one part of a rule, which is known by its address.
type Question = (usize, SmolStr);

#[derive(Default)]
pub(super) struct Fields {
    pub findings: Vec<Finding>,
    /// The schemas that the cluster has and that would tell more.
    pub wanted: BTreeSet<KindRef>,
    /// The kinds of which a field is read that only their own schema can tell of.
    pub read_past_metadata: BTreeSet<GroupKind>,
}

pub(super) fn check(rule: &RuleOrWait, catalog: &Catalog, other_versions: bool) -> Fields {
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
        walk.typer(&source[0]).expect(rule.condition(), &[Type::Bool]);
        match rule {
            RuleOrWait::Rule(rule) => {
                if let Some(waits_for) = &rule.waits_for {
                    walk.typer(&source[0]).expect(waits_for, &[Type::Bool]);
                }
                walk.chain(&rule.chain, source.to_vec());
            }
            RuleOrWait::Wait(wait) => {
                for need in &wait.needs {
                    walk.need(need);
                }
            }
        }
        // After a union objects of several kinds come by, and a field need be in only one of them.
        let stands = |(question, _): &(Question, _)| !answered.contains(question) && !walk.fine.contains(question);
        fields.findings.extend(walk.found.into_iter().filter(stands).map(|(_, finding)| finding));
        fields.wanted.append(&mut walk.wanted);
        let past_metadata = walk.reads.into_iter().filter(|(_, path, _)| !path.0.first().is_some_and(is_in_every_kind));
        fields.read_past_metadata.extend(past_metadata.map(|(named, _, _)| named.kind));
        answered.extend(walk.asked);
    }
    fields
}

fn is_in_every_kind(top: &Segment) -> bool {
    matches!(top, Segment::Field(name) if ["apiVersion", "kind", "metadata"].contains(&name.as_str()))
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
    /// Each field that has been looked for, and whether it is there.
    reads: Vec<(KindRef, FieldPath, bool)>,
}

impl<'a> Walk<'a> {
    fn new(rule: &RuleOrWait, catalog: &'a Catalog, instead: Option<KindRef>) -> Self {
        let mut walk = Self {
            catalog,
            instead,
            source: rule.watched.named.clone(),
            call: Option::default(),
            asked: HashSet::default(),
            fine: HashSet::default(),
            found: Vec::default(),
            wanted: BTreeSet::default(),
            reads: Vec::default(),
        };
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
        let whole = |kind: &KindRef, is_one_of_many| {
            Typed::Field(Field {
                kind: kind.clone(),
                path: FieldPath::default(),
                shape: self.catalog.shape(kind),
                is_one_of_many,
            })
        };
        match &(if kind.kind.is_pattern() { self.catalog.matching(&kind.kind) } else { Vec::new() })[..] {
            [] => whole(kind, false),
            matching => Typed::either(matching.iter().map(|kind| whole(kind, true))),
        }
    }

    fn child(&mut self, of: &Typed, segment: &Segment) -> (Typed, Option<Complaint>) {
        let child = of.child(segment);
        for choice in of.choices() {
            let Typed::Field(Field { kind, path, .. }) = choice else { continue };
            self.reads.push((kind.clone(), path.then(segment.clone()), child.is_some()));
            if is_in_every_kind(path.0.first().unwrap_or(segment)) {
                continue;
            }
            // A field that is missing may be in another version.
            let others = self.catalog.versions(&kind.kind).into_iter().filter(|_| child.is_none());
            let others = others.map(|version| KindRef { kind: kind.kind.clone(), version: Some(version) });
            let is_missing = |kind: &KindRef| matches!(self.catalog.schema(kind), Some(Schema::NotFetched));
            self.wanted.extend(others.chain([kind.clone()]).filter(is_missing));
        }
        let fields =
            || of.choices().iter().filter_map(|it| if let Typed::Field(field) = it { Some(field) } else { None });
        match (child, segment) {
            (Some(child), _) => (child, None),
            // A kind that is installed later may have the field.
            (None, Segment::Field(name)) if fields().any(|field| field.is_one_of_many && !field.is_metadata()) => {
                let meant = likely_meant(name, fields().flat_map(|field| field.shape.field_names()));
                let message = format!("no known kind that matches has the field `{name}` here");
                (Typed::ANY, meant.map(|meant| Complaint::of_typo(message, meant)))
            }
            (None, _) => (Typed::Faulty, Some(of.lacks(segment, self.catalog))),
        }
    }

    /// As [`Self::child`], and where no schema lists the keys, the sample's are the measure.
    fn sampled_child(&mut self, of: &Typed, segment: &Segment) -> (Typed, Option<Complaint>) {
        let (child, complaint) = self.child(of, segment);
        let typo = || {
            let (Some(Field { kind, path, shape, .. }), Segment::Field(key)) = (of.one_field(), segment) else {
                return None;
            };
            let is_listed = shape.field_names().contains(&key.as_str());
            let meant = self.catalog.sample.meant_key(&kind, &path, key).filter(|_| !is_listed)?;
            let path = path.then(segment.clone());
            Some(Complaint::of_typo(format!("no {} of the sample has `{path}`", kind.kind.kind()), meant))
        };
        (child, complaint.or_else(typo))
    }

    /// How far it has got, for [`Self::excuse_alternatives`].
    fn mark(&self) -> (usize, usize) {
        (self.found.len(), self.reads.len())
    }

    /// Takes back the complaints about other versions' fields since `mark`, if each has its counterpart read beside it.
    fn excuse_alternatives(&mut self, (found, reads): (usize, usize)) {
        let reads = &self.reads[reads..];
        let has_counterpart = |(kind, lacking, _): &(KindRef, FieldPath, bool)| {
            let versions = self.catalog.versions(&kind.kind).into_iter();
            let shapes = versions.map(|version| KindRef { version: Some(version), ..kind.clone() });
            let shapes = shapes.filter(|other| self.catalog.is_given(other)).map(|other| self.catalog.shape(&other));
            let parent = &lacking.0[..lacking.0.len() - 1];
            shapes.filter(|shape| shape.at(lacking).is_some()).any(|shape| {
                reads.iter().filter(|(of, path, is_there)| of == kind && *is_there && path.0[0] == lacking.0[0]).any(
                    |(_, path, _)| {
                        // It is a field that the other version lacks, or has one level further down.
                        let moved = path.0.strip_prefix(parent).filter(|rest| !rest.is_empty());
                        shape.at(path).is_none()
                            || moved.is_some_and(|rest| shape.at(&FieldPath([&lacking.0[..], rest].concat())).is_some())
                    },
                )
            })
        };
        let is_of_other_version = |(_, finding): &(Question, Finding)| finding.code == Code::FieldOfOtherVersion;
        if self.found[found..].iter().any(is_of_other_version)
            && reads.iter().filter(|read| !read.2).all(has_counterpart)
        {
            self.found.extract_if(found.., |entry| is_of_other_version(entry)).for_each(drop);
        }
    }

    fn record(
        &mut self,
        question: Question,
        inputs: &[&Typed],
        complaint: Option<Complaint>,
        place: impl FnOnce() -> Place,
    ) {
        let is_asked = !inputs.iter().any(|input| input.is_faulty());
        if is_asked {
            self.asked.insert(question.clone());
        }
        let Some(Complaint { code, message, mut help }) = complaint else {
            if is_asked {
                self.fine.insert(question);
            }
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

    fn need(&mut self, need: &Need) {
        let waiter = self.source.clone();
        self.call = Some((need.place.clone(), need.name.to_string())).filter(|(place, _)| !is_built_in(place));
        let wanted = if need.test.quantifier == Quantifier::Reads { Type::Any } else { Type::Bool };
        for kind in self.chain(&need.chain, vec![waiter.clone()]) {
            self.typer(&kind).expect(&need.test.expr, &[wanted]);
        }
        if let Some(says) = &need.says {
            self.typer(&waiter).expect(says, &[Type::Bool]);
        }
        self.call = None;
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
            (Action::ReferencedBy { link, all_namespaces, .. }, Some(referrer)) => {
                let reference = self.link(link, referrer);
                for kind in kinds.iter().filter(|_| !all_namespaces) {
                    self.reach(link, &reference, referrer, kind);
                }
            }
            (Action::Lookup { terms, .. }, Some(searched)) => {
                for term in terms {
                    kinds.iter().for_each(|kind| self.term(term, searched, kind));
                }
            }
            (Action::SelectedBy { selector, .. }, Some(selecting)) => self.selector(selector, selecting),
            (Action::Selects { selector, .. }, _) => kinds.iter().for_each(|kind| self.selector(selector, kind)),
            (Action::Enter(cluster), _) => {
                let of = self.resolve(&cluster.of.named);
                self.typer(&of).expect(&cluster.when, &[Type::Bool]);
                self.typer(&of).expect(&cluster.secret, &[Type::Text]);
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

    /// Gives the type of one reference.
    fn link(&mut self, link: &Link, kind: &KindRef) -> Typed {
        let mark = self.mark();
        let mut typer = self.typer(kind);
        if let Some(namespace) = &link.namespace {
            typer.expect(namespace, &[Type::Text]);
        }
        let from = typer.typed(&link.from);
        if matches!(link.from.unfolded().op, Op::List(_) | Op::If { .. }) {
            typer.walk.excuse_alternatives(mark);
        }
        let one = if from.yields() == Type::List { from.elements() } else { from.clone() };
        let names = one.yields().may_be(Type::Text) || one.child(&Segment::Field("name".into())).is_some();
        let complaint = (!names).then(|| {
            let nameless = if one.yields() == Type::Map { " without a `name`" } else { "" };
            Complaint::of_type(format!("expected a name or a reference, and {}{nameless}", one.described(&link.from)))
        });
        typer.record(&link.from, "reference", &[&one], complaint);
        one
    }

    /// Warns of a `referencedBy` that stays in one namespace although its references can cross.
    fn reach(&mut self, link: &Link, reference: &Typed, referrer: &KindRef, referred: &KindRef) {
        // Kubernetes' general ObjectReference has a `namespace` whether or not its user heeds it.
        let names_one = |choice: &Typed| {
            let fields = if let Typed::Field(field) = choice { field.shape.field_names() } else { Vec::new() };
            fields.contains(&"namespace") && !fields.contains(&"fieldPath")
        };
        let can_cross = link.namespace.is_some() || reference.choices().iter().any(names_one);
        let has_namespaces = [referrer, referred].iter().all(|it| self.catalog.is_namespaced(&it.kind) != Some(false));
        let complaint = (can_cross && has_namespaces).then(|| Complaint {
            code: Code::OtherNamespaces,
            message: format!(
                "a {} can refer to another namespace, and only those in the object's own are found",
                referrer.kind.kind()
            ),
            help: vec!["add `allNamespaces: true`".to_owned()],
        });
        self.typer(referrer).record(&link.from, "reach", &[], complaint);
    }

    fn selector(&mut self, selector: &WrittenPath, kind: &KindRef) {
        let typed = self.path(selector, kind);
        let fits =
            |choice: &Typed| if let Typed::Field(field) = choice { field.shape.may_be_a_selector() } else { true };
        let complaint = (!typed.choices().iter().any(fits)).then(|| {
            let path = &selector.path;
            let shape = typed.one_field().map(|field| field.shape);
            let names = shape.as_ref().map(|shape| shape.field_names()).unwrap_or_default();
            let inner = shape.as_ref().and_then(|shape| shape.locate("matchLabels")).map(|mut inner| {
                inner.0.pop();
                format!("did you mean `{path}.{inner}`?")
            });
            let is_list = typed.yields() == Type::List && typed.elements().choices().iter().any(fits);
            let fields =
                if names.is_empty() { String::new() } else { format!(" with the fields {}", names.join(", ")) };
            let help = inner.or_else(|| is_list.then(|| format!("did you mean `{path}[*]`?")));
            let help =
                help.unwrap_or("a selector has `matchLabels` and `matchExpressions`, or is a map of labels".to_owned());
            let message = format!("expected a label selector, and {}{fields}", typed.described(path));
            Complaint { help: vec![help], ..Complaint::of_type(message) }
        });
        self.record((std::ptr::from_ref(selector).addr(), "use".into()), &[&typed], complaint, || {
            selector.place.clone()
        });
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
        self.typer(kind).record(&link.from, &format!("namespace from {kind}"), &[], complaint);
    }

    fn term(&mut self, term: &Term, searched: &KindRef, kind: &KindRef) {
        let field = self.path(&term.field, searched);
        let value = self.typer(kind).typed(&term.value);
        // A list on either side stands for any of its elements.
        let [field, value] =
            [field, value].map(|side| if side.yields() == Type::List { side.elements() } else { side });
        let complaint = (!field.yields().may_be(value.yields())).then(|| {
            let field_is = field.described(&term.field.path);
            let value_is = value.described(&term.value);
            let help = requoted((&term.value, &value), &field).into_iter().collect();
            Complaint { help, ..Complaint::of_type(format!("unlike types: {field_is}, and {value_is}")) }
        });
        self.typer(kind).record(&term.value, "term", &[&field, &value], complaint);
    }

    fn path(&mut self, written: &WrittenPath, kind: &KindRef) -> Typed {
        written.path.0.iter().fold(self.whole(kind), |of, segment| {
            let (child, complaint) = self.child(&of, segment);
            self.record((std::ptr::from_ref(segment).addr(), "field".into()), &[&of], complaint, || {
                written.place.clone()
            });
            child
        })
    }
}
