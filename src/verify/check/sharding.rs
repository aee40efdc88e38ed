//! Steps that may lead out of their object's namespace, which a shard cannot follow.

use super::{
    finding::{Code, Finding},
    routes::{MAX_ROUTES, Route},
    schema::Catalog,
};
use crate::{
    diagnostic::error::Place,
    language::{
        expr::node::Type,
        rules::RuleOrWait,
        step::{Action, Link, Step},
    },
    model::{
        kind::KindRef,
        value::projection::{FieldPath, Segment},
    },
};

pub(super) fn check(rule: &RuleOrWait, catalog: &Catalog) -> Vec<Finding> {
    rule.chains().into_iter().flat_map(|(chain, owner)| check_chain(rule, chain, owner, catalog)).collect()
}

fn check_chain(rule: &RuleOrWait, chain: &[Step], owner: &Place, catalog: &Catalog) -> Vec<Finding> {
    let finding = |place: &Place, (reason, is_fault): (String, bool)| {
        let error = place.error(format!("this chain cannot be split by namespace: {reason}"));
        let error = error.help("run it in a process of its own, without `--shard`");
        Finding { is_fault, ..Finding::new(Code::CrossesNamespaces, error) }
    };
    let Some(routes) = Route::all(chain, owner) else {
        return vec![finding(owner, (format!("it has more than {MAX_ROUTES} routes, so it was not followed"), false))];
    };
    let first_crossing = |route: &Route<'_>| {
        let mut from = &rule.watched.named;
        for (index, hop) in route.hops.iter().enumerate() {
            // A shard sees the whole of another cluster, and `enter` gives no kind.
            let action = &hop.placed.step.action;
            let to = hop.placed.step.action.gives()?;
            let is_last = index + 1 == route.hops.len() && hop.filters.is_empty();
            let is_free = match action {
                // A rule's target need only be named.
                Action::Ref { .. } => is_last,
                // Every shard sees a source that has no namespace, and finds its own share of the objects.
                _ => index == 0 && catalog.is_namespaced(&from.kind) == Some(false),
            };
            if let Some(crossing) = crossing(action, from, to, catalog).filter(|_| rule.as_wait().is_some() || !is_free)
            {
                return Some(finding(hop.placed.place, crossing));
            }
            from = to;
        }
        None
    };
    routes.iter().filter_map(first_crossing).collect()
}

/// Why a step may leave the namespace, and whether that is what it was written for.
fn crossing(action: &Action, from: &KindRef, to: &KindRef, catalog: &Catalog) -> Option<(String, bool)> {
    if catalog.is_namespaced(&to.kind) == Some(false) {
        return None;
    }
    match action {
        _ if catalog.is_namespaced(&from.kind) == Some(false) => {
            Some((format!("a {} has no namespace, so the step looks in every one", from.kind.kind()), true))
        }
        _ if action.has_all_namespaces() => Some(("the step has `allNamespaces`".to_owned(), true)),
        Action::Ref { link: Link { namespace: Some(_), .. }, .. } => {
            Some(("the step has `namespace`".to_owned(), true))
        }
        Action::Ref { link, .. } if may_name_a_namespace(link, from, catalog) => {
            Some((format!("`{}` may name another namespace", link.from), false))
        }
        Action::Native(_) => Some(("a step in Rust may read any namespace".to_owned(), false)),
        _ => None,
    }
}

fn may_name_a_namespace(link: &Link, from: &KindRef, catalog: &Catalog) -> bool {
    let Some((_, keys)) = link.from.field_path() else { return link.from.yields != Type::Text };
    let is_a_name = keys.last().is_some_and(|key| key == "name" || key.ends_with("Name"));
    let path = FieldPath::of(keys.iter().map(|key| key.as_str()));
    let shape = catalog.shape(&catalog.resolve(from)).at(&path);
    match shape.map(|shape| shape.child(&Segment::Elements).filter(|_| shape.yields() == Type::List).unwrap_or(shape)) {
        Some(shape) if shape.yields() != Type::Any => shape.child(&Segment::Field("namespace".into())).is_some(),
        _ => !is_a_name,
    }
}
