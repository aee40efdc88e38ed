//! Whether the targets of a rule are woken whenever what they wait for comes to hold.
//!
//! That takes more than `when`. A leading `where` can drop the firing, other rules can share the work, and a `where`
//! after a hop makes the target wait for a second object, which some rule must watch.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    finding::{Code, Finding},
    prove::{Counterexample, Gate, MAX_MISSES, Proof, Subject, VERSION_PLACEHOLDER},
    routes::{Hop, MAX_ROUTES, Route, all_of, conjuncts, includes, reads_the_start, tests},
    schema::Catalog,
};
use crate::{
    diagnostic::text::printable,
    language::{
        expr::{
            eval::Scope,
            node::{Expr, Uses},
        },
        rules::{Filter, Rule, RuleOrWait, registry::is_built_in},
        step::{Action, Term, all_steps},
    },
    model::{
        change::{Event, Verdict},
        kind::KindRef,
        value::{Value, projection::Segment},
    },
};

/// The most rules that are proved together. Leaving some out can only show more misses.
const MAX_TOGETHER: usize = 64;

/// What became of a `waitsFor`.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Proved(Coverage),
    Missed,
    NotProved,
}

/// What a proof says, and what it does not.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Coverage {
    pub covered: Vec<String>,
    pub assumed: BTreeSet<String>,
    pub not_covered: Vec<String>,
}

/// A rule and one of its routes, each by its number.
type RouteId = (usize, usize);

pub(super) struct WakeUps<'a> {
    rules: Vec<&'a Rule>,
    waits: Vec<&'a RuleOrWait>,
    catalog: &'a Catalog,
    steps: usize,
    /// Each rule's. One whose chain is past the bound has none.
    routes: Vec<Vec<Route<'a>>>,
    /// The rules that have one watch and one `waitsFor`.
    alike: HashMap<String, Vec<usize>>,
    /// What has been tried: a condition and the routes that may fire for it. Its findings are shown once.
    tried: HashMap<(String, Vec<RouteId>), Outcome>,
}

fn watch_and_waits_for(rule: &Rule) -> Option<String> {
    Some(format!("{} {:?} {}", rule.watched.named, rule.filter, rule.waits_for.as_ref()?))
}

impl<'a> WakeUps<'a> {
    pub fn new(all: &'a [RuleOrWait], catalog: &'a Catalog, steps: usize) -> Self {
        let rules: Vec<_> = all.iter().filter_map(RuleOrWait::as_rule).map(Arc::as_ref).collect();
        let waits = all.iter().filter(|other| other.as_wait().is_some()).collect();
        let routes_of = |rule: &&'a Rule| {
            Route::all(&rule.chain, &rule.place).unwrap_or_else(|| Route::opaque(&rule.chain).into_iter().collect())
        };
        let mut alike = HashMap::<_, Vec<_>>::new();
        for (number, rule) in rules.iter().enumerate() {
            if let Some(key) = watch_and_waits_for(rule) {
                alike.entry(key).or_default().push(number);
            }
        }
        Self {
            routes: rules.iter().map(routes_of).collect(),
            rules,
            waits,
            catalog,
            steps,
            alike,
            tried: HashMap::new(),
        }
    }

    /// Adds the findings of the rule that has this number among the rules alone, and gives what became of its `waitsFor`.
    pub fn check(&mut self, number: usize, findings: &mut Vec<Finding>) -> Option<Outcome> {
        let rule = self.rules[number];
        let mut outcome = rule.waits_for.as_ref().map(|waits_for| self.first_watch(number, waits_for, findings));
        let mut seen = BTreeSet::new();
        for route in &self.routes[number] {
            for (index, hop) in route.hops.iter().enumerate().filter(|(_, hop)| !hop.filters.is_empty()) {
                let ids =
                    |hop: &Hop<'_>| hop.filters.iter().chain([&hop.placed]).map(|at| at.step.id).collect::<Vec<_>>();
                if seen.insert(route.hops[index..].iter().map(ids).collect::<Vec<_>>()) {
                    let later = self.later_watch(rule, route, hop, &route.hops[index + 1..], findings);
                    outcome = outcome.map(|outcome| outcome.and(later));
                }
            }
        }
        outcome
    }

    fn subject<'s>(&'s self, kind: &'s KindRef, filter: &'s Filter) -> Subject<'s> {
        Subject { kind, filter, catalog: self.catalog, steps: self.steps }
    }

    fn gates(&self, routes: &[RouteId]) -> Vec<Gate> {
        let gate = |&(rule, route): &RouteId| Gate {
            when: self.rules[rule].when.clone(),
            filters: tests(&self.routes[rule][route].filters),
        };
        routes.iter().map(gate).collect()
    }

    /// The routes of `rules` that are `wanted`, without those whose rule and leading `where` steps are an earlier one's.
    fn select(&self, rules: impl Iterator<Item = usize>, wanted: impl Fn(&Rule, &Route<'_>) -> bool) -> Vec<RouteId> {
        let mut seen = BTreeSet::new();
        let all = rules.flat_map(|rule| (0..self.routes[rule].len()).map(move |route| (rule, route)));
        let is_new = |&(rule, route): &RouteId| {
            let route = &self.routes[rule][route];
            wanted(self.rules[rule], route)
                && seen.insert((rule, route.filters.iter().map(|placed| placed.step.id).collect::<Vec<_>>()))
        };
        all.filter(is_new).collect()
    }

    /// The proof for the changes of the watched object.
    fn first_watch(&mut self, number: usize, waits_for: &Expr, findings: &mut Vec<Finding>) -> Outcome {
        let rule = self.rules[number];
        let own = &self.routes[number];
        let subject = self.subject(&rule.watched.named, &rule.filter);
        if own.is_empty() {
            return doubt(rule, format!("the mapper has a `where`, and more than {MAX_ROUTES} ways through"), findings);
        }
        if subject.never_gives(waits_for, true, &[Event::Update, Event::Create]) {
            return doubt(rule, "`waitsFor` can never hold".to_owned(), findings);
        }
        // The routes may not show the steps inside a union.
        let actions = all_steps(&rule.chain).into_iter().map(|step| &step.action);
        let mut hops = actions.filter(|action| !matches!(action, Action::Where(_)));
        if let Some(term) = hops.clone().find_map(status_term) {
            let reason = format!("a `lookup` asks for a value of `{}`, which may come later", term.field.path);
            doubt(rule, format!("{reason}; as a `where` step, it could be checked"), findings);
        }
        if hops.any(|action| action.expressions().iter().any(|expr| expr.uses.any_of(Uses::CHANGE))) {
            doubt(
                rule,
                "a step reads the change, so it may give nothing when `waitsFor` comes to hold".to_owned(),
                findings,
            );
        }
        let alike = watch_and_waits_for(rule).and_then(|key| self.alike.get(&key)).into_iter().flatten();
        let alike: BTreeSet<_> = alike.copied().take(MAX_TOGETHER).chain([number]).collect();
        let serving = |routes: &[Route<'_>]| {
            self.select(alike.iter().copied(), |_, other| routes.iter().any(|own| includes(&other.hops, &own.hops)))
        };
        // Some route must be taken. Where that is not the same for all, each must be while its own filters hold.
        let any = serving(own);
        let mut goals = vec![(waits_for.clone(), any.clone())];
        for route in own {
            let routes = serving(std::slice::from_ref(route));
            let mut parts = conjuncts(&tests(&route.filters));
            parts.retain(|part| !part.uses.any_of(Uses::CHANGE));
            parts.insert(0, waits_for.clone());
            goals.extend(all_of(parts).filter(|_| routes != any).map(|awaited| (awaited, routes)));
        }
        let mut outcome = Outcome::Proved(self.coverage(number, &any));
        for (awaited, routes) in goals {
            if matches!(outcome, Outcome::Proved(_)) {
                outcome = outcome.and(self.attempt(number, &awaited, routes, findings));
            }
        }
        outcome
    }

    fn attempt(&mut self, number: usize, awaited: &Expr, routes: Vec<RouteId>, findings: &mut Vec<Finding>) -> Outcome {
        let rule = self.rules[number];
        let key = (awaited.to_string(), routes);
        if let Some(outcome) = self.tried.get(&key) {
            return outcome.clone();
        }
        let subject = self.subject(&rule.watched.named, &rule.filter);
        let outcome = match subject.prove(awaited, &self.gates(&key.1), &[Event::Update, Event::Create]) {
            Proof::Proved { assumed } => Outcome::Proved(Coverage { assumed, ..Coverage::default() }),
            Proof::NotProved(reason) => doubt(rule, reason, findings),
            Proof::Missed(examples) => {
                let is_cut_short = examples.len() >= MAX_MISSES;
                let others = self.names(key.1.iter().filter(|(other, _)| *other != number));
                findings.extend(examples.into_iter().map(|example| self.missed(number, example, others.as_deref())));
                if is_cut_short {
                    doubt(rule, format!("the search stops at {MAX_MISSES} misses, and there may be more"), findings);
                }
                Outcome::Missed
            }
        };
        self.tried.entry(key).or_insert(outcome).clone()
    }

    fn missed(&self, number: usize, example: Counterexample, others: Option<&str>) -> Finding {
        let rule = &self.rules[number];
        let filter = self.routes[number].iter().find_map(|route| route.filters.first()).filter(|_| example.when_passes);
        let (place, culprit) = match filter {
            Some(filter) => (filter.place, "the leading `where`"),
            None => (&rule.when.site.snippet.place, "`when`"),
        };
        let shown = |value: &Value| value.to_json().to_string();
        let has_placeholder = example.new.field("apiVersion").as_str().ends_with(VERSION_PLACEHOLDER);
        let error = place
            .error(format!("missed wake-up: {}", example.description))
            .help(format!("`waitsFor` comes to hold and {culprit} is false on {}", example.event_in_words()))
            .maybe_help(example.old.as_ref().map(|old| format!("before: {}", shown(old))))
            .help(format!("after:  {}", shown(&example.new)))
            .maybe_help(has_placeholder.then(|| format!("{VERSION_PLACEHOLDER} is any that the rule does not name")))
            .maybe_help(others.map(|others| format!("it is also missed by {others}, with the same `waitsFor`")));
        Finding { counterexample: Some(example), ..Finding::new(Code::MissedWakeUp, error) }
    }

    fn names<'i>(&self, routes: impl IntoIterator<Item = &'i RouteId>) -> Option<String> {
        let rules: BTreeSet<_> = routes.into_iter().map(|(rule, _)| *rule).collect();
        let names: Vec<_> = rules.iter().map(|rule| format!("`{}`", printable(&self.rules[*rule].name))).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    fn coverage(&self, number: usize, together: &[RouteId]) -> Coverage {
        let rule = &self.rules[number];
        let routes = &self.routes[number];
        let filtered = routes.iter().any(|route| !route.filters.is_empty());
        let others = self.names(together.iter().filter(|(other, _)| *other != number));
        let covered = format!(
            "every create and update of a {}{}{}{}",
            rule.watched.named.kind.kind(),
            if rule.filter == Filter::default() { "" } else { " that `watch` selects" },
            if filtered { ", past the leading `where`" } else { "" },
            others.map(|others| format!(", together with {others}")).unwrap_or_default()
        );
        let has_hops = routes.iter().any(|route| !route.hops.is_empty());
        let skips_start = together.iter().any(|(rule, _)| !self.rules[*rule].catch_up);
        let read = rule.waits_for.as_ref().map(|waits_for| waits_for.reads().object).unwrap_or_default();
        let is_about_deletion =
            ["finalizers", "deletionTimestamp"].iter().any(|it| read.child("metadata").has_named(it));
        let not_covered = [
            (
                is_about_deletion,
                "a delete, which is all that a server sends when the last finalizer goes, or there is none",
            ),
            (has_hops, "a target that is created or linked later, which a wait would cover"),
            (has_hops && !self.catalog.sample.is_given, "whether the mapper finds anything, which `--sample` tries"),
            (skips_start, "what happens while kubewake is not running, since `catchUp` is false"),
        ];
        let not_covered = not_covered.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned());
        Coverage { covered: vec![covered], assumed: BTreeSet::new(), not_covered: not_covered.collect() }
    }

    /// The proof for the changes of the objects that `hop` gives and its `where` steps test. `rest` leads on from them.
    fn later_watch(
        &self,
        rule: &Rule,
        route: &Route<'_>,
        hop: &Hop<'_>,
        rest: &[Hop<'_>],
        findings: &mut Vec<Finding>,
    ) -> Outcome {
        let (Some(kind), Some(filter)) = (hop.placed.step.action.gives(), hop.filters.first()) else {
            return Outcome::NotProved;
        };
        let name = kind.kind.kind();
        let target = &route.end(&rule.watched.named).kind;
        let (mixed, own): (Vec<_>, _) = conjuncts(&tests(&hop.filters)).into_iter().partition(|it| reads_the_start(it));
        let watches = |other: &Rule| other.watched.named.kind.matches(&kind.kind);
        let exact = self.select(0..self.rules.len(), |other, route| {
            watches(other)
                && other.watched.named.version == kind.version
                && other.filter == Filter::default()
                && includes(&route.hops, rest)
                && !route.hops.iter().any(Hop::reads_the_start)
        });
        let loose = self.select(0..self.rules.len(), |other, route| {
            watches(other) && route.end(&other.watched.named).kind.matches(target)
        });
        let is_waited_for = self
            .waits
            .iter()
            .filter(|wait| wait.wakes(target))
            .any(|wait| wait.written_kinds().any(|written| written.named.kind.matches(&kind.kind)));

        let everything = Filter::default();
        let prove = |awaited: &Expr, routes: &[RouteId]| {
            // A search finds a new object only later, which no rule's proof covers. A name is there beforehand.
            let awaits_creation = matches!(hop.placed.step.action, Action::Ref { .. } | Action::Owner { .. })
                && awaited.decide(Scope::of_object(&Value::Absent)).result == Verdict::No
                && !awaited.reads().object.needs_only_identity();
            let events = &[Event::Update, Event::Create][..=usize::from(awaits_creation)];
            self.subject(kind, &everything).prove(awaited, &self.gates(routes), events)
        };
        let awaited = all_of(own);
        let mut missed = None;
        match awaited.as_ref().map(|awaited| (awaited, prove(awaited, &exact))) {
            Some((_, Proof::Proved { assumed })) if mixed.is_empty() => {
                let by = |names| format!("every change of a {name} that comes to pass its `where`, through {names}");
                let covered = self.names(&exact).map(by).into_iter().collect();
                return Outcome::Proved(Coverage { covered, assumed, not_covered: Vec::new() });
            }
            Some((_, Proof::Proved { .. })) | None => {}
            Some((awaited, _)) => match prove(awaited, &loose) {
                Proof::Missed(examples) => missed = examples.into_iter().next().map(|example| example.description),
                Proof::NotProved(_) if loose.is_empty() => missed = Some(format!("`{awaited}` becomes true")),
                _ => {}
            },
        }
        let unwatched = mixed.iter().find(|part| loose.is_empty() && !part.reads().object.needs_only_identity());
        let missed = missed.or_else(|| unwatched.map(|part| format!("`{part}` becomes true")));
        let Some(missed) = missed.filter(|_| !is_waited_for) else {
            let reason = if mixed.is_empty() {
                format!("what watches the {name} for its `where` may not lead to the same targets")
            } else {
                "a `where` after a hop reads the watched object; move that part before the hop".to_owned()
            };
            return doubt(rule, reason, findings);
        };
        // The library's own filters on a target are those that its controller applies to itself.
        if rule.waits_for.is_none() && rest.is_empty() && is_built_in(&filter.step.place) {
            return Outcome::Missed;
        }
        let mend = match self.names(&loose) {
            Some(names) => format!("{names} would have to fire on that too"),
            None => format!("add a rule that watches {kind} and wakes the {}, or write a wait", target.kind()),
        };
        let own_controller = format!("if the {name}'s own controller reconciles on that, waive this finding");
        let error = (filter.place)
            .error(format!("missing watch: nothing wakes the {} when, on a {name}, {missed}", target.kind()))
            .help(format!("this `where` drops the {name} when the rule fires, and it is not looked at again"))
            .help(mend)
            .maybe_help(rest.is_empty().then_some(own_controller));
        findings.push(Finding { is_fault: rule.waits_for.is_some(), ..Finding::new(Code::MissingWatch, error) });
        Outcome::Missed
    }
}

/// A term that compares the status with a constant is a `where` in all but name.
fn status_term(action: &Action) -> Option<&Term> {
    let Action::Lookup { terms, .. } = action else { return None };
    let is_of_status = |term: &Term| term.field.path.0.first() == Some(&Segment::Field("status".into()));
    terms.iter().find(|term| is_of_status(term) && !term.value.uses.any_of(Uses::OBJECT | Uses::SOURCE))
}

/// Says why the rule's `waitsFor`, if it has one, is not proved.
fn doubt(rule: &Rule, reason: String, findings: &mut Vec<Finding>) -> Outcome {
    let error = |waits_for: &Expr| waits_for.site.snippet.place.error(format!("not proved: {reason}"));
    findings.extend(rule.waits_for.as_ref().map(|waits_for| Finding::new(Code::NotProved, error(waits_for))));
    Outcome::NotProved
}

impl Outcome {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Proved(mut one), Self::Proved(other)) => {
                one.assumed.extend(other.assumed);
                one.covered
                    .extend(other.covered.into_iter().filter(|it| !one.covered.contains(it)).collect::<Vec<_>>());
                Self::Proved(one)
            }
            (Self::Missed, _) | (_, Self::Missed) => Self::Missed,
            _ => Self::NotProved,
        }
    }
}
