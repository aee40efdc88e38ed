//! Whether the kinds that a rule names exist.

use super::{
    finding::{Code, Finding},
    schema::{Catalog, Schema},
};
use crate::{
    diagnostic::{error::Place, text::closest},
    model::{builtin_kinds, group_kind::GroupKind, kind::KindRef},
};

pub(super) enum Standing {
    Known,
    /// Nothing is known against it, and its fields cannot be checked, for this reason.
    Unchecked(String),
    Faulty(Finding),
}

pub(super) fn judge(named: &KindRef, place: &Place, catalog: &Catalog, may_be_absent: bool) -> Standing {
    let kind = &named.kind;
    let versions = catalog.versions(kind);
    match (catalog.schema(&catalog.resolve(named)), catalog.unanswered.get(kind.group())) {
        (Some(Schema::Missing(reason)), _) => Standing::Unchecked(reason.clone()),
        (Some(_), _) => Standing::Known,
        (None, _) if catalog.kinds.contains_key(kind) => {
            let version = named.version.as_ref().map_or("any version".to_owned(), |version| format!("`{version}`"));
            let served = (!versions.is_empty()).then(|| format!("its versions are {}", versions.join(", ")));
            let error = place.error(format!("`{kind}` is not served in {version}")).maybe_help(served);
            Standing::Faulty(Finding::new(Code::UnknownVersion, error))
        }
        (None, Some(cause)) => Standing::Unchecked(format!("the cluster did not list its group: {cause}")),
        (None, None) if !catalog.is_complete && builtin_kinds::is_namespaced(kind).is_some() => {
            Standing::Unchecked("it is built in, and only `--cluster` has its schema".to_owned())
        }
        (None, None) if may_be_absent && catalog.is_complete => {
            Standing::Unchecked("it is not installed, and may be absent".to_owned())
        }
        (None, None) if may_be_absent => Standing::Unchecked("no schema was given".to_owned()),
        (None, None) => unknown(kind, place, catalog),
    }
}

/// Files may hold only some of a group's CRDs, so without a cluster only a plain typo for a known kind is a fault.
fn unknown(kind: &GroupKind, place: &Place, catalog: &Catalog) -> Standing {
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
    let typo = in_group().chain(namesakes()).find(|other| kind.is_typo_of(other));
    let typo = typo.or_else(|| namesakes().find(is_related));
    let near = || closest(kind.kind(), in_group().map(GroupKind::kind)).map(|name| GroupKind::new(kind.group(), name));
    if typo.is_none() && !catalog.is_complete {
        let nearest = near().filter(|near| strsim::osa_distance(kind.kind(), near.kind()) <= 2);
        let hint = nearest.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        return Standing::Unchecked(format!("no schema was given{hint}"));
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
    Standing::Faulty(Finding::new(Code::UnknownKind, place.error(message).help(help)))
}
