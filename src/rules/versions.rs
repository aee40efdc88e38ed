//! A Rust closure is written for one version of a kind, so a rule that calls it and names none gets that one.

use std::{cell::RefCell, collections::BTreeSet};

use super::Rule;
use crate::{
    diagnostic::error::Result,
    expr::node::Op,
    mapper::step::{Action, Step, WrittenKind, all_steps},
    model::kind::KindRef,
};

pub(super) fn pin_to_closures(rule: &mut Rule) -> Result<()> {
    let taken = taken_by_closures(rule);
    pin(&mut rule.watched, &taken)?;
    pin_chain(&mut rule.chain, &taken)
}

fn taken_by_closures(rule: &Rule) -> BTreeSet<KindRef> {
    let taken = RefCell::new(BTreeSet::new());
    let mut expressions: Vec<_> = [&rule.when].into_iter().chain(&rule.waits_for).collect();
    for step in all_steps(&rule.chain) {
        match &step.action {
            Action::Native(native) => drop(taken.borrow_mut().insert(native.takes.clone())),
            other => expressions.extend(other.all_expressions()),
        }
    }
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
        | Action::SelectedBy { kind, .. } => pin(kind, taken),
        Action::Union(chains) => chains.iter_mut().try_for_each(|chain| pin_chain(chain, taken)),
        Action::Use { chain, .. } => pin_chain(chain, taken),
        Action::Where(_) | Action::Native(_) => Ok(()),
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
