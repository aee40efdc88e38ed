//! A chain as the ways through it, with no union or named mapper left in them.

use std::sync::Arc;

use crate::{
    diagnostic::error::Place,
    language::{
        expr::node::{Expr, Node, Op, Uses},
        rules::{registry::is_built_in, same::fingerprint},
        step::{Action, Step, all_steps},
    },
    model::kind::KindRef,
};

/// A row of unions multiplies the routes.
pub(super) const MAX_ROUTES: usize = 256;

/// A step, and the place to show for it: its own, or for one of the library's the user's `use`.
#[derive(Clone, Copy)]
pub(super) struct Placed<'r> {
    pub step: &'r Step,
    pub place: &'r Place,
}

/// A step that leads to other objects, and the `where` steps that those must pass.
#[derive(Clone)]
pub(super) struct Hop<'r> {
    pub placed: Placed<'r>,
    pub filters: Vec<Placed<'r>>,
    fingerprint: Arc<str>,
}

#[derive(Clone, Default)]
pub(super) struct Route<'r> {
    /// The `where` steps before the first hop.
    pub filters: Vec<Placed<'r>>,
    pub hops: Vec<Hop<'r>>,
}

impl<'r> Route<'r> {
    /// None if there are more than [`MAX_ROUTES`].
    pub fn all(chain: &'r [Step], owner: &'r Place) -> Option<Vec<Self>> {
        extend(vec![Self::default()], chain, owner)
    }

    /// For a chain with too many routes: one whose hops are its outermost steps. That is wrong if it has a `where`.
    pub fn opaque(chain: &'r [Step]) -> Option<Self> {
        let has_filter = all_steps(chain).iter().any(|step| matches!(step.action, Action::Where(_)));
        let hops = chain.iter().map(|step| Hop::new(Placed { step, place: &step.place }));
        (!has_filter).then(|| Self { filters: Vec::new(), hops: hops.collect() })
    }

    /// The kind that it ends at, if it starts from `start`.
    pub fn end<'k>(&'k self, start: &'k KindRef) -> &'k KindRef {
        self.hops.iter().rev().find_map(|hop| hop.placed.step.action.gives()).unwrap_or(start)
    }
}

impl<'r> Hop<'r> {
    fn new(placed: Placed<'r>) -> Self {
        Self { placed, filters: Vec::new(), fingerprint: fingerprint(placed.step).into() }
    }

    /// Whether what it gives depends on the object that the chain started from.
    pub fn reads_the_start(&self) -> bool {
        let steps = [&self.placed].into_iter().chain(&self.filters);
        steps.flat_map(|placed| placed.step.action.expressions()).any(|expr| reads_the_start(expr))
    }
}

fn extend<'r>(mut routes: Vec<Route<'r>>, chain: &'r [Step], outer: &'r Place) -> Option<Vec<Route<'r>>> {
    for step in chain {
        let placed = Placed { step, place: if is_built_in(&step.place) { outer } else { &step.place } };
        match &step.action {
            Action::Union(_) | Action::Use { .. } => {
                let before = std::mem::take(&mut routes);
                for inner in step.action.chains() {
                    routes.extend(extend(before.clone(), inner, placed.place)?);
                    if routes.len() > MAX_ROUTES {
                        return None;
                    }
                }
            }
            Action::Where(_) => routes.iter_mut().for_each(|route| {
                route.hops.last_mut().map_or(&mut route.filters, |hop| &mut hop.filters).push(placed);
            }),
            _ => {
                let hop = Hop::new(placed);
                for route in &mut routes {
                    route.hops.push(hop.clone());
                }
            }
        }
    }
    Some(routes)
}

/// Whether, from one object, `wide` gives all that `narrow` does: it has the same hops, and no `where` of its own.
pub(super) fn includes(wide: &[Hop<'_>], narrow: &[Hop<'_>]) -> bool {
    let texts = |hop: &Hop<'_>| tests(&hop.filters).iter().map(ToString::to_string).collect::<Vec<_>>();
    wide.len() == narrow.len()
        && wide.iter().zip(narrow).all(|(wide, narrow)| {
            wide.fingerprint == narrow.fingerprint && texts(wide).iter().all(|text| texts(narrow).contains(text))
        })
}

/// The expressions of `where` steps.
pub(super) fn tests(filters: &[Placed<'_>]) -> Vec<Expr> {
    filters.iter().flat_map(|placed| placed.step.action.expressions()).cloned().collect()
}

pub(super) fn reads_the_start(expr: &Node) -> bool {
    expr.uses.any_of(Uses::SOURCE | Uses::CHANGE)
}

/// The operands of the outermost `&&`s of `tests`.
pub(super) fn conjuncts(tests: &[Expr]) -> Vec<Expr> {
    let of_one = |test: &Expr| match &test.unfolded().op {
        Op::And(parts) => conjuncts(parts),
        _ => vec![test.clone()],
    };
    tests.iter().flat_map(of_one).collect()
}

/// `parts` joined with `&&`, if there are any.
pub(super) fn all_of(parts: Vec<Expr>) -> Option<Expr> {
    match &parts[..] {
        [] | [_] => parts.first().cloned(),
        [first, ..] => Some(Arc::new(Node::new(Op::And(parts.clone()), &first.site))),
    }
}
