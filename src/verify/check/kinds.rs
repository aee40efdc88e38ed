//! Whether the kinds that a rule names exist.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    finding::{Code, Finding},
    schema::{Catalog, Schema},
};
use crate::{
    diagnostic::{error::Place, text::closest},
    language::{
        rules::{Need, RuleOrWait, registry::is_built_in},
        step::{Step, WrittenKind, all_steps},
    },
    model::{builtin_kinds, group_kind::GroupKind, kind::KindRef},
};

enum KindStatus {
    Known,
    /// Nothing is known against it, and its fields cannot be checked, for this reason.
    Unchecked(String),
    Faulty(Finding),
}

/// A kind whose fields cannot be checked, where a rule first names it.
pub(super) struct Unchecked {
    pub reason: String,
    pub place: Place,
}

impl Unchecked {
    /// Nothing is left in doubt of a built-in kind of which only the metadata is read.
    pub fn finding(&self, kind: &GroupKind, read_past_metadata: &BTreeSet<GroupKind>) -> Option<Finding> {
        if builtin_kinds::is_namespaced(kind).is_some() && !read_past_metadata.contains(kind) {
            return None;
        }
        let error = self.place.error(format!("`{kind}` is unchecked: {}", self.reason));
        let help = "give its schema with `--crds` or `--cluster`, or waive `unchecked`";
        Some(Finding::new(Code::Unchecked, error.help(help)))
    }
}

/// Gives the faults, and adds to `unchecked` the kinds whose fields cannot be checked.
pub(super) fn check(
    rule: &RuleOrWait,
    catalog: &Catalog,
    unchecked: &mut BTreeMap<GroupKind, Unchecked>,
) -> Vec<Finding> {
    let elsewhere: Vec<_> = rule.kinds_by_cluster().filter_map(|(cluster, kind)| Some((cluster?, kind))).collect();
    let mut findings = Vec::new();
    for (written @ WrittenKind { named, .. }, place) in with_places(rule) {
        let cluster = elsewhere.iter().find(|(_, other)| std::ptr::eq(*other, written)).map(|(cluster, _)| cluster);
        let status = match (cluster, rule.may_be_absent(&named.kind)) {
            (_, may_be_absent) if named.kind.is_pattern() => {
                pattern(named, place, catalog, may_be_absent || cluster.is_some())
            }
            // Only Kubernetes' own kinds can be taken to be the same there.
            (Some(cluster), _)
                if !builtin_kinds::is_builtin_group(named.kind.group()) && !catalog.kinds.contains_key(&named.kind) =>
            {
                KindStatus::Unchecked(format!("it is in the cluster `{}`; `--crds` can give its schema", cluster.name))
            }
            (_, may_be_absent) => status_of(named, place, catalog, may_be_absent),
        };
        match status {
            KindStatus::Known => {}
            KindStatus::Unchecked(reason) => {
                unchecked.entry(named.kind.clone()).or_insert_with(|| Unchecked { reason, place: place.clone() });
            }
            KindStatus::Faulty(finding) => findings.push(finding),
        }
    }
    findings
}

/// The kinds that a rule names. For one that the library names, the place is the user's own `use`.
fn with_places(rule: &RuleOrWait) -> Vec<(&WrittenKind, &Place)> {
    fn add<'r>(chain: &'r [Step], outer: &'r Place, all: &mut Vec<(&'r WrittenKind, &'r Place)>) {
        for step in chain {
            let own = |place: &'r Place, outer| if is_built_in(place) { outer } else { place };
            let here = own(&step.place, outer);
            all.extend(step.action.named_kind().map(|written| (written, own(&written.place, here))));
            for chain in step.action.chains() {
                add(chain, here, all);
            }
        }
    }
    let mut all = vec![(&rule.watched, &rule.watched.place)];
    for (chain, owner) in rule.chains() {
        add(chain, owner, &mut all);
    }
    all
}

/// Finds each `via` that can explain nothing, since its waits are about kinds that the need does not reach.
pub(super) fn check_vias(rule: &RuleOrWait, rules: &[RuleOrWait]) -> Vec<Finding> {
    let check = |need: &Need| {
        let via = need.via.as_ref()?;
        let reached = all_steps(&need.chain).into_iter().filter_map(|step| step.action.gives());
        let reached: Vec<_> = reached.chain(need.chain.is_empty().then_some(&rule.watched.named)).collect();
        let waits: Vec<_> = rules.iter().filter(|wait| via.contains(&wait.name)).collect();
        let may_explain = |wait: &&RuleOrWait| {
            let waiter = &wait.watched.named.kind;
            waiter.is_pattern() || reached.iter().any(|named| named.kind.matches(waiter))
        };
        let first = waits.first().filter(|_| !reached.is_empty() && !waits.iter().any(may_explain))?;
        let name = &first.name;
        let waiter = &first.watched.named;
        let error =
            need.place.error(format!("`via` names `{name}`, a wait of `{waiter}`, which this need does not reach"));
        Some(Finding::new(Code::LikelyTypo, error.help("`via` names the waits of the object that this need waits for")))
    };
    rule.as_wait().into_iter().flat_map(|wait| &wait.needs).filter_map(check).collect()
}

/// A Secret's schema has `stringData`, which is only for writing.
pub(super) fn check_string_data(rule: &RuleOrWait) -> Vec<Finding> {
    let has_secrets = rule.written_kinds().into_iter().any(|written| written.named.kind.is_secret());
    let reading =
        rule.expressions().into_iter().filter(|expr| has_secrets && expr.reads().object.has_named("stringData"));
    let error =
        |place: Place| place.error("no watch shows a Secret's `stringData`").help("the server moves it to `data`");
    reading
        .map(|expr| Finding { is_fault: false, ..Finding::new(Code::UnknownField, error(expr.site.place())) })
        .collect()
}

/// A pattern is for kinds that may come later, so only a group that is one typo away from a known one is held against it.
fn pattern(named: &KindRef, place: &Place, catalog: &Catalog, may_be_absent: bool) -> KindStatus {
    let pattern = &named.kind;
    let group = named.kind.group();
    let known = || catalog.kinds.keys().cloned().chain(builtin_kinds::all().map(|(kind, _)| kind));
    if !catalog.matching(pattern).is_empty() {
        return KindStatus::Known;
    }
    if known().any(|kind| pattern.matches(&kind)) || group.contains('*') {
        return KindStatus::Unchecked("it stands for kinds whose schemas are not at hand".to_owned());
    }
    let is_meant =
        |kind: &GroupKind| pattern.matches_kind(kind.kind()) && strsim::osa_distance(group, kind.group()) <= 2;
    match known().find(is_meant).filter(|_| !may_be_absent) {
        Some(meant) => {
            let meant = GroupKind::new(meant.group(), pattern.kind());
            let error =
                place.error(format!("no known kind matches `{pattern}`")).help(format!("did you mean `{meant}`?"));
            KindStatus::Faulty(Finding::new(Code::UnknownKind, error.help(pattern.if_it_may_be_absent())))
        }
        None => KindStatus::Unchecked("no known kind matches it".to_owned()),
    }
}

fn status_of(named: &KindRef, place: &Place, catalog: &Catalog, may_be_absent: bool) -> KindStatus {
    let kind = &named.kind;
    let versions = catalog.versions(kind);
    let is_misspelt = |known: &GroupKind| known.group() == kind.group() && kind.is_typo_of(known);
    match (catalog.schema(&catalog.resolve(named)), catalog.unanswered.get(kind.group())) {
        (Some(Schema::Missing(reason)), _) => KindStatus::Unchecked(reason.clone()),
        (Some(_), _) => KindStatus::Known,
        (None, _) if catalog.kinds.contains_key(kind) => {
            let version = named.version.as_ref().map_or("any version".to_owned(), |version| format!("`{version}`"));
            let served = (!versions.is_empty()).then(|| format!("its versions are {}", versions.join(", ")));
            let error = place.error(format!("`{kind}` is not served in {version}")).maybe_help(served);
            KindStatus::Faulty(Finding::new(Code::UnknownVersion, error))
        }
        (None, Some(cause)) => KindStatus::Unchecked(format!("the cluster did not list its group: {cause}")),
        (None, None) if !catalog.is_complete && builtin_kinds::is_namespaced(kind).is_some() => {
            KindStatus::Unchecked("it is built in, and only `--cluster` has its schema".to_owned())
        }
        (None, None) if may_be_absent && let Some(meant) = catalog.kinds.keys().find(|known| is_misspelt(known)) => {
            let error = place.error(format!("`{kind}` may be absent, but its group is there without it"));
            KindStatus::Faulty(Finding::new(Code::LikelyTypo, error.help(format!("did you mean `{meant}`?"))))
        }
        (None, None) if may_be_absent && catalog.is_complete => {
            KindStatus::Unchecked("it is not installed, and may be absent".to_owned())
        }
        (None, None) if may_be_absent => KindStatus::Unchecked("no schema was given".to_owned()),
        (None, None) => unknown(kind, place, catalog),
    }
}

/// Files may hold only some of a group's CRDs, so without a cluster only a plain typo for a known kind is a fault.
fn unknown(kind: &GroupKind, place: &Place, catalog: &Catalog) -> KindStatus {
    let built_in = builtin_kinds::all().map(|(kind, _)| kind).filter(|_| !catalog.is_complete);
    let known: Vec<_> = catalog.kinds.keys().cloned().chain(built_in).collect();
    let in_group = || known.iter().filter(|other| other.group() == kind.group());
    let namesakes = || known.iter().filter(|other| other.kind() == kind.kind());
    let group_is_known = in_group().next().is_some();

    let is_built_in = |kind: &GroupKind| builtin_kinds::is_builtin_group(kind.group());
    // Every operator may have its `Service` or its `Cluster`, so a namesake in an unrelated group means nothing.
    let is_related = |other: &&GroupKind| {
        let suffix = |kind: &GroupKind| kind.group().rsplit('.').take(2).collect::<Vec<_>>().join(".");
        group_is_known && (suffix(kind) == suffix(other) || is_built_in(kind) && is_built_in(other))
    };
    // One project may have a kind twice, as vSphere's provider has in `infrastructure.…` and `vmware.infrastructure.…`.
    let is_below =
        |group: &str, parent: &str| parent.matches('.').count() > 1 && group.ends_with(&format!(".{parent}"));
    let may_be_sibling = |other: &&GroupKind| {
        !catalog.is_complete
            && !is_built_in(other)
            && (is_below(kind.group(), other.group()) || !group_is_known && is_below(other.group(), kind.group()))
    };
    let others = || namesakes().filter(|other| !may_be_sibling(other));
    let typo = in_group().chain(others()).find(|other| kind.is_typo_of(other));
    let typo = typo.or_else(|| others().find(is_related));
    let near = || closest(kind.kind(), in_group().map(GroupKind::kind)).map(|name| GroupKind::new(kind.group(), name));
    if typo.is_none() && !catalog.is_complete {
        if kind.kind().starts_with(|c: char| c.is_ascii_lowercase()) {
            let error = place.error(format!("`{}` may be the name of a resource, and not a kind", kind.kind()));
            let help = "nearly every kind is singular and capitalised; `--crds` or `--cluster` can tell";
            return KindStatus::Faulty(Finding::new(Code::LikelyTypo, error.help(help)));
        }
        let nearest = near().filter(|near| strsim::osa_distance(kind.kind(), near.kind()) <= 2);
        let nearest = nearest.or_else(|| namesakes().find(may_be_sibling).cloned());
        let hint = nearest.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        return KindStatus::Unchecked(format!("no schema was given{hint}"));
    }
    let message = if group_is_known {
        format!("unknown kind `{kind}`")
    } else {
        format!("unknown group `{}` in `{kind}`", kind.group())
    };
    let help = match typo.or(namesakes().next()).cloned().or_else(near) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "the cluster does not serve it: install its CRD, or give that with `--crds`".to_owned(),
    };
    KindStatus::Faulty(Finding::new(Code::UnknownKind, place.error(message).help(help)))
}
