//! Conditions that can never hold, or that always do.

use std::sync::Arc;

use super::{
    finding::{Code, Finding},
    prove::Subject,
    routes::{Placed, Route, all_of, conjuncts, reads_the_start, tests},
    schema::Catalog,
};
use crate::{
    diagnostic::error::Place,
    language::{
        expr::{
            eval::Scope,
            node::{Expr, Node, Op},
        },
        rules::{Filter, Need, Quantifier, Rule, RuleOrWait, Wait},
        step::{Action, Step},
    },
    model::{builtin_kinds::has_generation, change::Event, value::Value},
};

/// A search may take `steps`.
pub(super) fn check(checked: &RuleOrWait, catalog: &Catalog, steps: usize) -> Vec<Finding> {
    let subject = Subject { kind: &checked.watched.named, filter: &checked.filter, catalog, steps };
    let mut conditions = Conditions { checked, subject, findings: Vec::new() };
    match checked {
        RuleOrWait::Rule(rule) => conditions.rule(rule),
        RuleOrWait::Wait(wait) => conditions.wait(wait),
    }
    conditions.findings
}

struct Conditions<'a> {
    checked: &'a RuleOrWait,
    subject: Subject<'a>,
    findings: Vec<Finding>,
}

impl Conditions<'_> {
    fn add(&mut self, code: Code, place: &Place, message: &str, help: &str) {
        self.findings.push(Finding::new(code, place.error(message).help(help)));
    }

    /// Whether `parts` never hold together on the watched object.
    fn exclude_each_other(&self, parts: Vec<Expr>) -> bool {
        all_of(parts).is_some_and(|all| self.subject.never_gives(&all, true, &Event::ALL))
    }

    fn rule(&mut self, rule: &Rule) {
        let when = &rule.when.site.snippet.place;
        let kind = &rule.watched.named.kind;
        if !has_generation(kind) && self.checked.reads_generation() {
            let message = format!("a {} has no `metadata.generation`, so no update changes it", kind.kind());
            let help =
                "name the fields that matter, as in `changed(object.data)`, or use `changedExcept(object.status)`";
            self.add(Code::NoGeneration, when, &message, help);
        }
        let routes = Route::all(&rule.chain, &rule.place).unwrap_or_default();
        if self.exclude_each_other(vec![rule.when.clone()]) {
            self.add(
                Code::NeverFires,
                when,
                "`when` can never hold",
                "it is false for every create, update and delete",
            );
        } else if !self.is_empty(&routes)
            && let Some(filter) = routes.first().and_then(|route| route.filters.last())
            && routes
                .iter()
                .all(|route| self.exclude_each_other([vec![rule.when.clone()], tests(&route.filters)].concat()))
        {
            let help = "it never holds on an object for which `when` has passed; at most its old state gets through";
            self.add(Code::NeverFires, filter.place, "this `where` contradicts `when`", help);
        }
        if gives_itself(&rule.chain) && self.subject.never_gives(&rule.when, false, &[Event::Update]) {
            let message = format!("the rule fires on every update of its own target, the {}", kind.kind());
            let help = "a reconciler that writes to it wakes itself; `generationChanged()` or `changedExcept(object.status)` would not";
            self.add(Code::WakesItself, when, &message, help);
        }
    }

    fn wait(&mut self, wait: &Wait) {
        if self.exclude_each_other(vec![wait.r#while.clone()]) {
            let place = &wait.r#while.site.snippet.place;
            return self.add(Code::NeverFires, place, "`while` can never hold", "so no waiter is ever requested");
        }
        // What the wait asks of the waiter itself, so far.
        let mut together = Some(vec![wait.r#while.clone()]);
        for need in &wait.needs {
            if let Some(says) = need.says.as_ref().filter(|says| self.exclude_each_other(vec![Arc::clone(says)])) {
                let help = "so a missed wake-up is never noticed";
                self.add(Code::NeverFires, &says.site.snippet.place, "`says` can never hold", help);
            }
            let routes = Route::all(&need.chain, &need.place).unwrap_or_default();
            if self.is_empty(&routes) {
                continue;
            }
            let on_waiter = on_waiter(need);
            let fails = |route: &Route<'_>| self.dead_end(route, Some(&need.test.expr)).is_some();
            let is_never_met = match &on_waiter {
                Some(test) => self.exclude_each_other(vec![test.clone()]),
                None => need.test.quantifier == Quantifier::Any && !routes.is_empty() && routes.iter().all(fails),
            };
            if is_never_met {
                let help = match need.test.quantifier {
                    Quantifier::None => "its test always holds on the waiter; for other objects, give it an `of`",
                    _ => "its test is false on every object that it can reach",
                };
                self.add(Code::NeverMet, &need.place, &format!("the need `{}` can never be met", need.name), help);
            } else if let (Some(test), Some(parts)) = (on_waiter, &mut together) {
                parts.push(test);
                if self.exclude_each_other(parts.clone()) {
                    together = None;
                    // Such a need may be there only to say why a waiter is stuck.
                    if need.hint.is_some() || need.via.is_some() {
                        continue;
                    }
                    let message = format!("the need `{}` is never met while the rest of the wait holds", need.name);
                    let help = "it contradicts `while` or an earlier need, so no waiter is ever requested";
                    self.add(Code::NeverFires, &need.place, &message, help);
                }
            }
        }
    }

    /// Reports a chain that can give nothing. A union may well have a route that no object takes.
    fn is_empty(&mut self, routes: &[Route<'_>]) -> bool {
        let ends: Option<Vec<_>> = routes.iter().map(|route| self.dead_end(route, None).flatten()).collect();
        let Some(end) = ends.as_ref().and_then(|ends| ends.first()) else { return false };
        let help = "it is false on every object that reaches it, so the chain gives nothing";
        self.add(Code::EmptyChain, end.place, "this `where` can never hold", help);
        true
    }

    /// Where no object gets further: at a `where`, or at the `test` of those that the route gives.
    fn dead_end<'r>(&self, route: &Route<'r>, test: Option<&Expr>) -> Option<Option<Placed<'r>>> {
        let with_test = |filters: &[Placed<'_>], is_last: bool| {
            tests(filters).into_iter().chain(test.filter(|_| is_last).cloned()).collect::<Vec<_>>()
        };
        if self.exclude_each_other(with_test(&route.filters, route.hops.is_empty())) {
            return Some(route.filters.last().copied());
        }
        route.hops.iter().enumerate().find_map(|(index, hop)| {
            let mut parts = conjuncts(&with_test(&hop.filters, index + 1 == route.hops.len()));
            parts.retain(|part| !reads_the_start(part));
            let subject = Subject { kind: hop.placed.step.action.gives()?, filter: &Filter::default(), ..self.subject };
            // An object that is named and is not there passes through a rule's `where` as a bare name.
            let all = all_of(parts).filter(|all| self.checked.as_wait().is_some() || !may_hold_on_a_name(all))?;
            subject.never_gives(&all, true, &[Event::Generic]).then(|| hop.filters.last().copied())
        })
    }
}

fn may_hold_on_a_name(test: &Node) -> bool {
    test.decide(Scope::of_object(&Value::Absent)).result.passes()
}

/// What must hold of the waiter, if the need is about nothing else.
fn on_waiter(need: &Need) -> Option<Expr> {
    let test = Some(&need.test.expr).filter(|_| need.chain.is_empty())?;
    match need.test.quantifier {
        Quantifier::Any | Quantifier::All => Some(test.clone()),
        Quantifier::None => Some(Arc::new(Node::new(Op::Not(test.clone()), &test.site))),
        Quantifier::Reads => None,
    }
}

/// Whether the chain always gives the object that it starts from.
fn gives_itself(chain: &[Step]) -> bool {
    let passes_on = |step: &Step| match &step.action {
        Action::Union(_) | Action::Use { .. } => step.action.chains().iter().any(|chain| gives_itself(chain)),
        _ => false,
    };
    chain.iter().all(passes_on)
}
