//! Replicas that fail in the same way, which are one incident.

use super::{Verdict, causes::Causes, snapshot::Snapshot};
use crate::{
    conventions::{health::Weight, links::messages::names_in},
    model::{group_kind::GroupKind, kind::ObjectKey},
};

/// Owner references can go round in a circle.
const MAX_GENERATIONS: usize = 8;

/// Roots with equal keys are one finding.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Likeness<'a> {
    verdict: Verdict,
    kind: &'a GroupKind,
    /// The owner at the top.
    ancestor: &'a ObjectKey,
    needs: Vec<&'a str>,
    cause: Vec<&'a str>,
}

/// Nothing for a root that is no replica, or that needs an action of its own, as each missed wake-up does.
pub(super) fn likeness<'a>(
    snapshot: &'a Snapshot,
    causes: &'a Causes,
    object: &'a ObjectKey,
    verdict: Verdict,
) -> Option<Likeness<'a>> {
    let facts = snapshot.facts(object).filter(|facts| facts.has_controller)?;
    if !matches!(verdict, Verdict::Blocked | Verdict::Unknown) {
        return None;
    }
    let ancestors = std::iter::successors(Some(object), |object| snapshot.owners(object).next());
    let ancestor = ancestors.take(MAX_GENERATIONS).skip(1).last().or(facts.owners.first())?;
    let sign = facts.health.signs.first();
    let of_sign = sign.into_iter().flat_map(|sign| [&sign.subject, &sign.reason, &sign.message]);
    let warning = snapshot.warnings(object).next().filter(|_| sign.is_none_or(|sign| sign.weight > Weight::Failure));
    let finalizers = facts.health.deletion.iter().flat_map(|deletion| &deletion.finalizers);
    let texts = of_sign.chain(warning.map(|warning| &warning.message)).chain(finalizers);
    // Counts, addresses and generated names differ from one replica to the next.
    let is_shared =
        |word: &&str| !word.contains(|c: char| c.is_ascii_digit()) && names_in(word).all(|name| name != object.name());
    let cause = texts
        .flat_map(|text| text.split_whitespace())
        .filter(is_shared)
        .map(|word| word.trim_end_matches(['s', '.', ',']));
    let needs = causes.own_needs(object).map(|(_, need)| need.name.as_str());
    Some(Likeness { verdict, kind: &object.kind, ancestor, needs: needs.collect(), cause: cause.collect() })
}
