//! Tries chains on real objects, and says which step leaves nothing and what was likely meant.

mod links;
mod probe;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use self::{
    links::{Keys, Link, Links},
    probe::Reached,
};
use super::{
    finding::{Code, Finding},
    routes::{Placed, Route},
    schema::Catalog,
};
use crate::{
    diagnostic::{error::Place, text::counted},
    engine::store::selector::labels_of,
    language::{
        expr::{
            clock::Clock,
            eval::Scope,
            node::{Expr, Uses},
        },
        rules::{Quantifier, RuleOrWait, Wait},
        step::{Action, Step, Term},
    },
    model::{
        group_kind::GroupKind,
        kind::KindRef,
        value::{
            Value,
            projection::{FieldPath, Segment},
            reference::Reference,
        },
    },
};

/// The most values in a list for people.
const MAX_SHOWN: usize = 4;

pub(super) struct Sampler<'a> {
    catalog: &'a Catalog,
    links: OnceCell<Links<'a>>,
    /// The kinds for lack of which some chain could not be tried, and why they are lacking.
    pub unsampled: BTreeMap<GroupKind, String>,
}

/// How a route fared.
enum Tried {
    Gives,
    Untold,
    Emptied(Finding),
}

/// A step that gave nothing.
struct Emptied<'e, 'a> {
    action: &'e Action,
    inputs: Keys<'a>,
    /// The names that it gave, none of which is an object's.
    dangling: &'e Reached,
    gives_elsewhere: bool,
}

impl<'a> Sampler<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, links: OnceCell::new(), unsampled: BTreeMap::new() }
    }

    pub fn check(&mut self, rule: &RuleOrWait) -> Vec<Finding> {
        let mut chains = match rule {
            RuleOrWait::Rule(_) => rule.chains(),
            RuleOrWait::Wait(wait) => {
                let needs = wait.needs.iter().filter(|need| need.test.quantifier != Quantifier::None);
                needs.map(|need| (&need.chain, &need.place)).collect()
            }
        };
        chains.retain(|(chain, _)| !chain.is_empty() && self.catalog.sample.is_given);
        if chains.is_empty() || self.lacks(&rule.watched.named) {
            return Vec::new();
        }
        let clock = Clock::at(jiff::Timestamp::now());
        let filter = &rule.filter;
        let has_work = |wait: &Wait, object| {
            wait.r#while.decide(Scope { clock: Some(&clock), ..Scope::of_object(object) }).result.passes()
        };
        let starts = self.catalog.sample.of(&rule.watched.named).filter(|(key, object)| {
            filter.name.as_ref().is_none_or(|name| *name == key.name)
                && filter.namespace.as_deref().zip(key.namespace()).is_none_or(|(wanted, own)| wanted == own)
                && filter.labels.matches(&labels_of(object))
                && rule.as_wait().is_none_or(|wait| has_work(wait, object))
        });
        let starts: Keys<'a> = starts.map(|(key, _)| key).collect();
        if starts.is_empty() {
            let lack = match rule {
                RuleOrWait::Rule(_) => "is watched by the rule",
                RuleOrWait::Wait(_) => "has work to do in the wait",
            };
            let reason = format!("no object {lack} `{}`", rule.name);
            self.unsampled.entry(rule.watched.named.kind.clone()).or_insert(reason);
        }
        let mut findings = Vec::new();
        for (chain, owner) in chains.into_iter().filter(|_| !starts.is_empty()) {
            let routes = Route::all(chain, owner).unwrap_or_default();
            let tried: Vec<_> = routes.iter().map(|route| self.route(rule, route, &starts, &mut findings)).collect();
            // A union may have a branch for objects that are not there now.
            let is_empty = tried.iter().all(|tried| matches!(tried, Tried::Emptied(_)));
            findings.extend(tried.into_iter().filter_map(|tried| match tried {
                Tried::Emptied(finding) if is_empty || finding.code == Code::LikelyTypo => Some(finding),
                _ => None,
            }));
        }
        findings
    }

    /// Whether the sample has no object of `named`, which is then noted.
    fn lacks(&mut self, named: &KindRef) -> bool {
        let sample = &self.catalog.sample;
        let is_lacking = sample.of(named).next().is_none();
        if is_lacking {
            let which = if sample.has(&named.kind) { " in that version" } else { "" };
            let reason = sample.unlisted.get(&named.kind).cloned();
            self.unsampled.insert(named.kind.clone(), reason.unwrap_or_else(|| format!("there is no object{which}")));
        }
        is_lacking
    }

    fn route(&mut self, rule: &RuleOrWait, route: &Route<'_>, starts: &Keys<'a>, findings: &mut Vec<Finding>) -> Tried {
        // A rule's leading `where` is part of its condition, which need not hold just now.
        let leading = route.filters.iter().filter(|_| rule.as_wait().is_some());
        let all = leading.chain(route.hops.iter().flat_map(|hop| [&hop.placed].into_iter().chain(&hop.filters)));
        let placed: Vec<Placed<'_>> = all.copied().take_while(|placed| can_be_tried(&placed.step.action)).collect();
        let steps: Vec<_> = placed.iter().map(|placed| placed.step.clone()).collect();
        let reached = probe::run(rule, steps.clone(), starts, self.catalog);

        let sample = &self.catalog.sample;
        let mut inputs = starts.clone();
        let mut kind = &rule.watched.named;
        for (index, (Placed { step, place }, results)) in placed.iter().zip(&reached).enumerate() {
            let action = &step.action;
            let from = kind;
            kind = action.gives().unwrap_or(kind);
            let gives_names = matches!(action, Action::Ref { .. } | Action::Owner { .. });
            if inputs.is_empty() || reads_a_secret(action, from) || self.lacks(kind) && !gives_names {
                return Tried::Untold;
            }
            let real: Keys<'a> = results.iter().filter_map(|(_, key)| Some(sample.find(key)?.0)).collect();
            let is_emptied = real.is_empty() && results.iter().all(|(_, key)| sample.has(&key.kind));
            let elsewhere = widened(&steps[..=index])
                .filter(|_| is_emptied || matches!(action, Action::ReferencedBy { .. }))
                .and_then(|wider| {
                    probe::first_passed_over(rule, steps[..=index].to_vec(), wider, starts, self.catalog)
                });
            if let (Some((start, referrer)), Action::ReferencedBy { .. }) = (&elsewhere, action) {
                let error = place
                    .error(format!("{referrer} is passed over on the way from {start}: it is in another namespace"))
                    .help("add `allNamespaces: true`");
                findings.push(Finding { is_fault: true, ..Finding::new(Code::OtherNamespaces, error) });
                return Tried::Untold;
            }
            if is_emptied {
                let emptied = Emptied { action, inputs, dangling: results, gives_elsewhere: elsewhere.is_some() };
                return Tried::Emptied(self.explain(&emptied, place, from, kind));
            }
            if let Some((_, absent)) =
                results.iter().find(|(_, key)| sample.has(&key.kind) && sample.find(key).is_none())
                && let Some(better) = self.fuller_reference(&inputs, &real)
            {
                let error = place
                    .error(format!("`{action}` finds only some objects, and names others that are not there"))
                    .help(format!("one of those is {absent}"))
                    .help(format!("`{}` finds the same objects, and more", better.step));
                findings.push(Finding { is_fault: false, ..Finding::new(Code::EmptyChain, error) });
            }
            inputs = real;
        }
        Tried::Gives
    }

    fn explain(&self, emptied: &Emptied<'_, 'a>, place: &Place, from: &KindRef, kind: &KindRef) -> Finding {
        let Emptied { action, inputs, dangling, gives_elsewhere } = emptied;
        let inputs_are = format!("the {} of the sample that get here", counted(inputs.len(), from.kind.kind()));
        let inputs_are = if inputs.len() == 1 { inputs_are.replace("that get ", "that gets ") } else { inputs_are };
        let mut error = place.error(format!("`{action}` gives nothing for {inputs_are}"));
        if let Action::Lookup { terms, .. } = action
            && let Some(help) = terms.iter().find_map(|term| self.misspelt(term, kind))
        {
            return Finding { is_fault: true, ..Finding::new(Code::LikelyTypo, error.help(help)) };
        }
        let direct = self.links().from(inputs);
        let mut ways: Vec<_> = direct.keys().copied().filter(|link| kind.kind.matches(link.step.kind)).collect();
        let is_typed = ways.iter().any(|link| link.is_typed);
        let is_fault = match action {
            Action::Where(_) => return Finding { is_fault: false, ..Finding::new(Code::EmptyChain, error) },
            Action::Ref { link, .. } => {
                let values = self.values(&link.from, inputs);
                let written = link.from.to_string();
                let references = values.iter().flat_map(|value| Reference::all(value).0);
                let (asked, others): (Vec<_>, Vec<_>) = references.partition(|it| it.may_be(&kind.kind));
                error = error.maybe_help(match (dangling.first(), others.first()) {
                    (Some((_, key)), _) => Some(format!("what it names is not there, such as {key}")),
                    (None, Some(other)) => Some(format!("`{written}` refers to another kind, as in {other}")),
                    _ if link.from.uses.any_of(Uses::SOURCE) => None,
                    _ => Some(format!("`{written}` is absent on each")),
                });
                let is_backward = |way: &&Link<'_>| !way.is_forward() && written == format!("object.{}", way.step.path);
                ways.iter().any(is_backward) || !asked.is_empty() && is_typed || !others.is_empty() && !ways.is_empty()
            }
            Action::Lookup { terms, .. } => {
                error = terms.iter().fold(error, |error, term| error.maybe_help(self.mismatch(term, inputs, kind)));
                false
            }
            Action::Owner { .. } | Action::Children { .. } | Action::ReferencedBy { .. } => is_typed,
            _ => false,
        };
        error = error.maybe_help(gives_elsewhere.then(|| "with `allNamespaces: true` it finds some".to_owned()));
        let written = action.to_string();
        ways.sort_by_cached_key(|link| (!link.is_typed, strsim::osa_distance(&link.step.to_string(), &written)));
        error = ways.iter().take(2).fold(error, |error, link| error.help(format!("`{}` finds some", link.step)));
        if !is_typed {
            error = error.maybe_help(self.detour(&direct, kind));
        }
        Finding { is_fault, ..Finding::new(Code::EmptyChain, error) }
    }

    fn links(&self) -> &Links<'a> {
        self.links.get_or_init(|| Links::new(&self.catalog.sample))
    }

    /// A reference that leads from `inputs` to all of `found`, and to more. Names that merely tend to be alike do not.
    fn fuller_reference(&self, inputs: &Keys<'a>, found: &Keys<'a>) -> Option<&Link<'a>> {
        let mut ways = self.links().from(inputs).into_iter().filter(|(link, _)| link.is_typed && link.is_forward());
        ways.find(|(_, reached)| !found.is_empty() && reached.len() > found.len() && reached.is_superset(found))
            .map(|it| it.0)
    }

    /// Two steps that lead to `kind`, the second along a reference.
    fn detour(&self, first: &BTreeMap<&Link<'a>, Keys<'a>>, kind: &KindRef) -> Option<String> {
        let ways = first.iter().filter(|(link, _)| !kind.kind.matches(link.step.kind)).flat_map(|(first, between)| {
            let second = self.links().from(between).into_iter();
            let second = second.filter(|(link, _)| link.is_typed && kind.kind.matches(link.step.kind));
            second.map(move |(second, found)| (found.len(), second.is_forward(), *first, second))
        });
        let (.., first, second) = ways.max()?;
        Some(format!("a hop may be missing: `{}` and then `{}` finds some", first.step, second.step))
    }

    fn misspelt(&self, term: &Term, kind: &KindRef) -> Option<String> {
        let (Segment::Field(key), parent) = term.field.path.0.split_last()? else { return None };
        let meant = self.catalog.sample.meant_key(kind, &FieldPath(parent.to_vec()), key)?;
        Some(format!("no {} has `{key}`; did you mean `{meant}`?", kind.kind.kind()))
    }

    /// What a term of a lookup asks for and what there is, if those never meet.
    fn mismatch(&self, term: &Term, inputs: &Keys<'a>, kind: &KindRef) -> Option<String> {
        let texts = |values: Vec<&Value>| -> BTreeSet<String> {
            let each = values
                .into_iter()
                .flat_map(|it| if let Value::List(all) = it { all } else { std::slice::from_ref(it) });
            each.filter(|value| !value.is_absent()).map(|value| value.to_json().to_string()).collect()
        };
        let shown = |texts: &BTreeSet<String>| {
            let more = (texts.len() > MAX_SHOWN).then_some("...");
            texts.iter().map(String::as_str).take(MAX_SHOWN).chain(more).collect::<Vec<_>>().join(", ")
        };
        let path = &term.field.path;
        let asked = texts(self.values(&term.value, inputs).iter().collect());
        let held = texts(self.catalog.sample.of(kind).flat_map(|(_, object)| path.values(object)).collect());
        match (asked.is_empty(), held.is_empty()) {
            (_, true) => Some(format!("no {} has `{path}`", kind.kind.kind())),
            _ if term.value.uses.any_of(Uses::SOURCE) || !asked.is_disjoint(&held) => None,
            (true, _) => Some(format!("`{}` is absent on each", term.value)),
            _ => Some(format!("it asks for {}, and `{path}` holds {}", shown(&asked), shown(&held))),
        }
    }

    /// None if `expr` reads the object that the chain started from.
    fn values(&self, expr: &Expr, objects: &Keys<'a>) -> Vec<Value> {
        let objects = objects.iter().filter(|_| !expr.uses.any_of(Uses::SOURCE));
        let objects = objects.filter_map(|key| self.catalog.sample.find(key));
        objects.filter_map(|(_, object)| expr.evaluate(Scope::of_object(object)).result.ok()).collect()
    }
}

/// A sample holds one cluster, in one state.
fn can_be_tried(action: &Action) -> bool {
    match action {
        Action::Enter(_) | Action::Native(_) => false,
        Action::Where(_) => true,
        _ => !action.expressions().iter().any(|expr| expr.uses.any_of(Uses::CHANGE)),
    }
}

/// Whether the step may need more of a Secret than a sample keeps.
fn reads_a_secret(action: &Action, from: &KindRef) -> bool {
    let searches_one = action.gives().is_some_and(|kind| kind.kind.is_secret())
        && match action {
            Action::Lookup { terms, .. } => terms.iter().any(|term| !term.is_label),
            other => matches!(other, Action::ReferencedBy { .. } | Action::SelectedBy { .. }),
        };
    let reads_more = |expr: &&Expr| {
        let reads = expr.reads().object;
        !reads.stays_within(&["apiVersion", "kind", "metadata"]) || reads.child("metadata").has_named("annotations")
    };
    searches_one || from.kind.is_secret() && action.expressions().iter().any(reads_more)
}

/// `steps` with the last one looking in every namespace, if it could and does not.
fn widened(steps: &[Step]) -> Option<Vec<Step>> {
    let mut steps = steps.to_vec();
    match &mut steps.last_mut()?.action {
        Action::ReferencedBy { all_namespaces: everywhere @ false, .. }
        | Action::Lookup { all_namespaces: everywhere @ false, .. }
        | Action::SelectedBy { all_namespaces: everywhere @ false, .. }
        | Action::Selects { all_namespaces: everywhere @ false, .. } => *everywhere = true,
        _ => return None,
    }
    Some(steps)
}
