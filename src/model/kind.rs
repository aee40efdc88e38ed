//! Kinds, and the identity of an object.

use std::{fmt, str::FromStr};

use smol_str::SmolStr;

use super::{builtin_kinds, group_kind::GroupKind};
use crate::diagnostic::{
    error::{Error, Result},
    text::{did_you_mean, printable},
};

impl GroupKind {
    /// The advice for a kind that is taken for a typo, and is none.
    pub fn if_it_may_be_absent(&self) -> String {
        format!("if it is right and need not be installed, add `mayBeAbsent: [{self}]` to the rule file")
    }

    /// Whether `group` is this kind's group but for a typo, or a prefix too many or too few.
    pub fn has_group_like(&self, group: &str) -> bool {
        let own = self.group();
        strsim::osa_distance(own, group) <= 2
            || own.ends_with(&format!(".{group}"))
            || group.ends_with(&format!(".{own}"))
    }

    /// Whether this kind, if it does not exist, is most likely `real` written wrongly.
    pub fn is_typo_of(&self, real: &Self) -> bool {
        if builtin_kinds::is_namespaced(self).is_some() {
            return false;
        }
        if self.group() != real.group() {
            return self.kind() == real.kind() && self.has_group_like(real.group());
        }
        let written = self.kind().to_lowercase();
        let real = real.kind().to_lowercase();
        ["", "s", "list"].iter().any(|ending| strsim::osa_distance(&written, &format!("{real}{ending}")) <= 1)
    }
}

/// A kind as a rule names it: `Pod`, `Deployment.apps`, `Cluster.v1beta1.cluster.x-k8s.io`, or a pattern with `*`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct KindRef {
    pub kind: GroupKind,
    /// The version to watch; the server's preferred one if there is none.
    pub version: Option<SmolStr>,
}

impl FromStr for KindRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, rest) = text.split_once('.').unwrap_or((text, ""));
        let (first, after_first) = rest.split_once('.').unwrap_or((rest, ""));
        let looks_like_version = first.strip_prefix('v').is_some_and(|tail| {
            tail.starts_with(|c: char| c.is_ascii_digit()) && tail.chars().all(|c| c.is_ascii_alphanumeric())
        });
        // A custom group has a dot, so `v2ray.com` is all group.
        let is_version =
            looks_like_version && (after_first.contains(['.', '*']) || builtin_kinds::is_builtin_group(after_first));
        let (version, group) = if is_version { (Some(first.into()), after_first) } else { (None, rest) };

        let suggestion = || did_you_mean(text, builtin_kinds::all().map(|(kind, _)| kind.to_string()));
        let kind = GroupKind::new(group, kind);
        // A CRD may have a kind in lower case, as `postgresql.acid.zalan.do` does.
        let is_plural =
            builtin_kinds::is_builtin_group(group) && kind.kind().starts_with(|c: char| c.is_ascii_lowercase());
        if !kind.is_well_formed() || is_plural {
            return Err(Error::new(format!("`{text}` is not a kind")).maybe_help(suggestion()).help(
                "write it singular and capitalised, as in `Pod`, `Deployment.apps` or `Cluster.v1beta1.cluster.x-k8s.io`",
            ));
        }
        if kind.is_pattern() && version.is_some() {
            return Err(Error::new("a pattern takes no version, since the kinds that it matches each have their own")
                .help(format!("write `{kind}`")));
        }
        // Nobody can add to the core group, so this can never match, and a forgotten group is the usual reason.
        if group.is_empty() && !builtin_kinds::all().any(|(builtin, _)| kind.matches(&builtin)) {
            let namesake = builtin_kinds::all().find(|(builtin, _)| builtin.kind() == kind.kind());
            let help = namesake.map(|(builtin, _)| format!("did you mean `{builtin}`?")).or_else(suggestion);
            return Err(Error::new(format!("the core API group has no kind `{kind}`"))
                .help(help.unwrap_or_else(|| format!("add its group, as in `{kind}.example.com`"))));
        }
        Ok(Self { kind, version })
    }
}

impl fmt::Display for KindRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [self.kind.kind(), self.version.as_deref().unwrap_or_default(), self.kind.group()];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        f.write_str(&parts.join("."))
    }
}

/// The identity of an object: group, kind, namespace and name. The version is no part of it.
///
/// It displays as `Kind/namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    pub(crate) kind: GroupKind,
    /// Empty where there is none.
    pub(crate) namespace: SmolStr,
    pub(crate) name: SmolStr,
}

impl ObjectKey {
    pub(crate) fn new(kind: &GroupKind, namespace: impl Into<SmolStr>, name: impl Into<SmolStr>) -> Self {
        Self { kind: kind.clone(), namespace: namespace.into(), name: name.into() }
    }

    /// The API group; empty for the core group.
    #[must_use]
    pub fn group(&self) -> &str {
        self.kind.group()
    }

    /// The kind, such as `Machine`.
    #[must_use]
    pub fn kind(&self) -> &str {
        self.kind.kind()
    }

    /// The namespace, unless the kind is cluster-scoped.
    #[must_use]
    pub fn namespace(&self) -> Option<&str> {
        Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }

    /// The name.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", printable(self.kind()))?;
        if let Some(namespace) = self.namespace() {
            write!(f, "{}/", printable(namespace))?;
        }
        f.write_str(&printable(&self.name))
    }
}

/// What is known of a kind from discovery, from its CRD or from objects of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KindFacts {
    pub namespaced: bool,
    /// Empty if it is not known.
    pub api_version: SmolStr,
}

pub(crate) type Kinds = hashbrown::HashMap<GroupKind, KindFacts>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_kinds_as_kubectl_writes_them() {
        for (text, group, version) in [
            ("Pod", "", None),
            ("Pod.v1", "", Some("v1")),
            ("Deployment.apps", "apps", None),
            ("Cluster.v1beta1.cluster.x-k8s.io", "cluster.x-k8s.io", Some("v1beta1")),
            ("My-Kind.example.com", "example.com", None),
            ("lower.example.com", "example.com", None),
            ("Proxy.v2ray.com", "v2ray.com", None),
            ("Deployment.v1.apps", "apps", Some("v1")),
            ("Vault.v1api20210401.keyvault.azure.com", "keyvault.azure.com", Some("v1api20210401")),
            ("VSphereMachine.vmware.example.com", "vmware.example.com", None),
        ] {
            let parsed: KindRef = text.parse().unwrap();
            assert_eq!((parsed.kind.group(), parsed.version.as_deref()), (group, version));
            assert_eq!(parsed.to_string(), text);
        }
    }

    #[test]
    fn a_pattern_matches_the_kind_and_the_group_apart() {
        for (pattern, kind, group, matches) in [
            ("*.*", "Pod", "", true),
            ("*.*", "A", "b.io", true),
            ("*", "A", "b.io", false),
            ("*Machine.infra.io", "Machine", "infra.io", true),
            ("*Machine.infra.io", "AWSMachine", "infra.io", true),
            ("*Machine.infra.io", "AWSMachinePool", "infra.io", false),
            ("*Machine.infra.io", "AWSMachine", "x.infra.io", false),
            ("*.infra.io", "A", "x.infra.io", false),
            ("A.*.io", "A", "x.infra.io", true),
            ("A*B*A.b.io", "ABA", "b.io", true),
            ("A*B*A.b.io", "AXA", "b.io", false),
            ("AB*BA.b.io", "ABA", "b.io", false),
            ("A.b.io", "A", "b.io", true),
            ("A.b.io", "AB", "b.io", false),
        ] {
            let parsed: KindRef = pattern.parse().unwrap();
            assert_eq!(parsed.kind.matches(&GroupKind::new(group, kind)), matches, "{pattern} and {kind}.{group}");
            assert_eq!(parsed.kind.is_pattern(), pattern.contains('*'));
        }
    }

    #[test]
    fn a_forgotten_group_or_a_plural_gets_a_suggestion() {
        for (text, suggestion) in [("Deployment", "`Deployment.apps`?"), ("pods", "`Pod`?"), ("Secrte", "`Secret`?")] {
            let error = text.parse::<KindRef>().unwrap_err().to_string();
            assert!(error.contains(suggestion), "{error}");
        }
    }
}
