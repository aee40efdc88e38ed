//! A Rust closure is written for one version of a kind, so a rule that calls it and names none gets that one.

use std::{cell::RefCell, collections::BTreeSet};

use super::{Need, Rule, Wait};
use crate::{
    diagnostic::error::Result,
    language::{
        expr::node::{Expr, Op},
        step::{Action, Step, WrittenKind, all_steps},
    },
    model::kind::KindRef,
};

pub(super) fn pin_rule(rule: &mut Rule) -> Result<()> {
    let taken = taken_by_closures([&rule.when].into_iter().chain(&rule.waits_for).collect(), all_steps(&rule.chain));
    pin(&mut rule.header.watched, &taken)?;
    pin_chain(&mut rule.chain, &taken)
}

pub(super) fn pin_wait(wait: &mut Wait) -> Result<()> {
    let expressions = [&wait.r#while].into_iter().chain(wait.needs.iter().flat_map(Need::expressions)).collect();
    let taken = taken_by_closures(expressions, wait.needs.iter().flat_map(|need| all_steps(&need.chain)).collect());
    pin(&mut wait.header.watched, &taken)?;
    wait.header.targets = vec![wait.watched.named.clone()];
    wait.needs.iter_mut().try_for_each(|need| pin_chain(&mut need.chain, &taken))
}

pub(super) fn pin_to_closures_of(written: &mut WrittenKind, expressions: Vec<&Expr>) -> Result<()> {
    pin(written, &taken_by_predicates(expressions))
}

fn taken_by_closures<'r>(mut expressions: Vec<&'r Expr>, steps: Vec<&'r Step>) -> BTreeSet<KindRef> {
    expressions.extend(steps.iter().flat_map(|step| step.action.all_expressions()));
    let mut taken = taken_by_predicates(expressions);
    for step in steps {
        if let Action::Native(native) = &step.action {
            taken.insert(native.takes.clone());
        }
    }
    taken
}

fn taken_by_predicates(expressions: Vec<&Expr>) -> BTreeSet<KindRef> {
    let taken = RefCell::new(BTreeSet::new());
    for expr in expressions {
        expr.find::<()>(&|node| {
            if let Op::Native(native) = &node.op {
                taken.borrow_mut().insert(native.takes.clone());
            }
            None
        });
    }
    taken.into_inner()
}

fn pin_chain(chain: &mut [Step], taken: &BTreeSet<KindRef>) -> Result<()> {
    chain.iter_mut().try_for_each(|step| match &mut step.action {
        Action::Ref { kind, .. }
        | Action::ReferencedBy { kind, .. }
        | Action::Owner { kind, .. }
        | Action::Lookup { kind, .. }
        | Action::SelectedBy { kind, .. }
        | Action::Children { kind, .. }
        | Action::Selects { kind, .. } => pin(kind, taken),
        Action::Union(chains) => chains.iter_mut().try_for_each(|chain| pin_chain(chain, taken)),
        Action::Use { chain, .. } => pin_chain(chain, taken),
        Action::Enter(_) | Action::Where(_) | Action::Native(_) => Ok(()),
    })
}

fn pin(written: &mut WrittenKind, taken: &BTreeSet<KindRef>) -> Result<()> {
    let mut wanted = taken.iter().filter(|taken| written.named.version.is_none() && taken.kind == written.named.kind);
    match (wanted.next(), wanted.next()) {
        (Some(one), Some(other)) => Err(written
            .place
            .error(format!("the Rust closures of this rule take both {one} and {other}"))
            .help("name the version that is meant here")),
        (Some(only), None) => {
            written.named = only.clone();
            Ok(())
        }
        (None, _) => Ok(()),
    }
}
