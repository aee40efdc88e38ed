//! What a reference to an absent object most likely means.

use hashbrown::{HashMap, HashSet};

use super::{Finding, Verdict, snapshot::Snapshot};
use crate::{diagnostic::text::closest, model::kind::ObjectKey};

/// How many names are compared, all told. Where thousands of objects are absent, typos are not the cause.
const MAX_COMPARISONS: usize = 200_000;

/// Adds the suggestions. An object that is a root only because nothing refers to it is not reported again.
pub(super) fn suggest_names(snapshot: &Snapshot, findings: &mut Vec<Finding>) {
    if findings.iter().all(|finding| finding.verdict != Verdict::Absent) {
        return;
    }
    let mut neighbours = HashMap::<_, Vec<&str>>::new();
    let mut namesakes = HashMap::<_, Vec<&ObjectKey>>::new();
    // What has a controller already belongs to another object, however alike their generated names are.
    for (object, _) in snapshot.all_facts().filter(|(_, facts)| !facts.has_controller) {
        neighbours.entry((&object.kind, &object.namespace)).or_default().push(&object.name);
        namesakes.entry((&object.kind, &object.name)).or_default().push(object);
    }
    let mut suggested = HashSet::new();
    let mut left = MAX_COMPARISONS;
    for Finding { root, detail, .. } in findings.iter_mut().filter(|finding| finding.verdict == Verdict::Absent) {
        let names = neighbours.get(&(&root.kind, &root.namespace)).filter(|names| names.len() <= left);
        left -= names.map_or(0, Vec::len);
        let near = names.and_then(|names| closest(&root.name, names));
        let near = near.map(|name| ObjectKey::new(&root.kind, root.namespace.clone(), *name));
        // A name that many namespaces have says nothing.
        let elsewhere =
            || namesakes.get(&(&root.kind, &root.name)).filter(|all| all.len() == 1).map(|all| all[0].clone());
        if let Some(meant) = near.or_else(elsewhere) {
            detail.suggest(root, &meant);
            suggested.insert(meant);
        }
    }
    findings.retain(|finding| !(suggested.contains(&finding.root) && finding.detail.is_unreferenced));
}
