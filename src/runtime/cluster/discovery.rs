//! From a kind's name to the resource that the server offers for it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use kube::Client;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use smol_str::SmolStr;

use super::{error::ApiError, response::get};
use crate::{
    diagnostic::error::Result,
    engine::plan::{Plan, PlanOptions},
    language::rules::RuleOrWait,
    model::{
        builtin_kinds,
        group_kind::GroupKind,
        kind::{KindFacts, KindRef},
        value::decode::TypeMeta,
    },
    runtime::sync::lock,
};

/// A kind as one server offers it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resource {
    pub kind: GroupKind,
    pub version: SmolStr,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    pub fn type_meta(&self) -> TypeMeta {
        TypeMeta { api_version: self.kind.api_version(&self.version).into(), kind: self.kind.kind().into() }
    }

    pub fn facts(&self) -> KindFacts {
        KindFacts { namespaced: self.namespaced, api_version: self.type_meta().api_version }
    }

    /// The path of its collection in one namespace, or in all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let namespace =
            namespace.filter(|_| self.namespaced).map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("{}{namespace}/{}", group_version_path(self.kind.group(), &self.version), self.plural)
    }

    /// The path of one object. A name often comes from a field, and may be a text that can name nothing.
    #[cfg(feature = "cli")]
    pub fn object_path(&self, namespace: &str, name: &str) -> Option<String> {
        let has_place = !self.namespaced || crate::model::selector::is_dns_name(namespace);
        (has_place && can_be_name(name)).then(|| format!("{}/{}", self.path(Some(namespace)), escaped(name)))
    }
}

/// In a URL, these would be something else.
pub(crate) fn can_be_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '%'])
}

/// A part of a path. kube's own builder cannot take a name that needs escaping, as those of roles often do.
pub(crate) fn escaped(name: &str) -> String {
    const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(name, IN_A_PATH).to_string()
}

pub(crate) fn group_version_path(group: &str, version: &str) -> String {
    if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") }
}

/// Asks only about the groups that are needed, and remembers the answers, which its clones share. Make a new one to ask
/// afresh.
#[derive(Clone)]
pub(crate) struct Discovery {
    pub client: Client,
    known: Arc<Mutex<Known>>,
}

#[derive(Default)]
struct Known {
    /// Each group's versions, the preferred one first.
    groups: Option<BTreeMap<String, Vec<String>>>,
    resources: HashMap<String, Vec<Resource>>,
    /// It lacks kinds such as TokenReview, which can only be created.
    watchable: HashMap<GroupKind, Description>,
}

/// What discovery says of a kind beside its resource.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) struct Description {
    pub has_status: bool,
    pub short_names: Vec<String>,
}

impl Discovery {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), known: Arc::default() }
    }

    /// Without a version, it gives the most preferred one that has the kind, as kubectl does.
    pub async fn resolve(&self, named: &KindRef) -> Result<Resource, ApiError> {
        let mut served = Vec::new();
        for version in self.versions(named.kind.group()).await? {
            let wanted = named.version.as_ref().is_none_or(|wanted| *wanted == version);
            let resources = self.resources(named.kind.group(), &version).await?;
            match resources.iter().find(|resource| resource.kind == named.kind) {
                Some(found) if wanted => return Ok(found.clone()),
                Some(_) => served.push(version),
                None => {}
            }
        }
        Err(if served.is_empty() { ApiError::NotInstalled } else { ApiError::WrongVersion(served) })
    }

    /// The resource that a URL names, if it is served.
    pub async fn by_plural(&self, group: &str, version: &str, plural: &str) -> Result<Option<Resource>, ApiError> {
        Ok(self.resources(group, version).await?.into_iter().find(|resource| resource.plural == plural))
    }

    /// For a kind that this has found.
    pub fn can_watch(&self, kind: &GroupKind) -> bool {
        self.describe(kind).is_some()
    }

    /// The served kind that `kind`, which is not served, is most likely a typo for.
    pub async fn likely_meant(&self, kind: &GroupKind) -> Result<Option<GroupKind>, ApiError> {
        let mut groups = self.groups().await?;
        groups.retain(|group| kind.has_group_like(group));
        groups.sort_by_key(|group| group != kind.group());
        for group in groups {
            if let Some(meant) = self.served_in(&group).await?.into_iter().find(|real| kind.is_typo_of(&real.kind)) {
                return Ok(Some(meant.kind));
            }
        }
        Ok(None)
    }

    /// Every kind that matches `pattern` and can be watched. As kubectl does, it passes over a group that is unavailable.
    pub async fn matching(&self, pattern: &KindRef) -> Result<Vec<Resource>, ApiError> {
        let mut found: Vec<Resource> = Vec::new();
        for group in self.groups().await?.iter().filter(|group| pattern.kind.matches_group(group)) {
            let served = match self.served_in(group).await {
                Err(error) if error.code() == Some(503) => continue,
                served => served?,
            };
            for resource in served {
                if pattern.kind.matches(&resource.kind)
                    && pattern.version.as_ref().is_none_or(|wanted| *wanted == resource.version)
                    && found.iter().all(|known| known.kind != resource.kind)
                    && self.can_watch(&resource.kind)
                {
                    found.push(resource);
                }
            }
        }
        Ok(found)
    }

    /// Of a kind that has been discovered, and can be watched.
    pub fn describe(&self, kind: &GroupKind) -> Option<Description> {
        lock(&self.known).watchable.get(kind).cloned()
    }

    /// The names of all groups, in order.
    pub async fn groups(&self) -> Result<Vec<String>, ApiError> {
        self.versions("").await?;
        Ok(lock(&self.known).groups.iter().flat_map(BTreeMap::keys).cloned().collect())
    }

    /// Every kind of `group` in each of its versions, the preferred version first.
    pub async fn served_in(&self, group: &str) -> Result<Vec<Resource>, ApiError> {
        let mut served = Vec::new();
        for version in self.versions(group).await? {
            served.extend(self.resources(group, &version).await?);
        }
        Ok(served)
    }

    /// Whether a CRD could still add `kind` to the cluster.
    pub fn may_be_installed(kind: &GroupKind) -> bool {
        !builtin_kinds::is_builtin_group(kind.group())
    }

    async fn versions(&self, group: &str) -> Result<Vec<String>, ApiError> {
        if lock(&self.known).groups.is_none() {
            let listed: APIGroupList = get(&self.client, "/apis").await?;
            let groups = listed.groups.into_iter().map(|group| {
                let preferred = group.preferred_version.map(|preferred| preferred.version);
                let mut versions: Vec<_> = group.versions.into_iter().map(|served| served.version).collect();
                versions.sort_by_key(|version| Some(version) != preferred.as_ref());
                (group.name, versions)
            });
            lock(&self.known).groups = Some(groups.chain([(String::new(), vec!["v1".to_owned()])]).collect());
        }
        Ok(lock(&self.known).groups.as_ref().and_then(|groups| groups.get(group)).cloned().unwrap_or_default())
    }

    async fn resources(&self, group: &str, version: &str) -> Result<Vec<Resource>, ApiError> {
        let path = group_version_path(group, version);
        if let Some(known) = lock(&self.known).resources.get(&path) {
            return Ok(known.clone());
        }
        let listed = match get::<APIResourceList>(&self.client, &path).await {
            Err(error) if error.code() == Some(404) => Vec::new(),
            answer => answer?.resources,
        };
        let (subresources, listed): (Vec<_>, Vec<_>) = listed.into_iter().partition(|listed| listed.name.contains('/'));
        for listed in listed.iter().filter(|listed| listed.verbs.iter().any(|verb| verb == "watch")) {
            let has_status = subresources.iter().any(|below| below.name.strip_suffix("/status") == Some(&listed.name));
            let description = Description { has_status, short_names: listed.short_names.clone().unwrap_or_default() };
            lock(&self.known).watchable.insert(GroupKind::new(group, &listed.kind), description);
        }
        let resources = listed.into_iter().map(|listed| Resource {
            kind: GroupKind::new(group, &listed.kind),
            version: version.into(),
            plural: listed.name,
            namespaced: listed.namespaced,
        });
        Ok(lock(&self.known).resources.entry(path).or_insert(resources.collect()).clone())
    }
}

/// What to do if the cluster cannot be reached or a kind looks misspelt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnFailure {
    Stop,
    KeepTrying,
}

/// The resource of each kind that is served. A kind that may yet be installed is left out; a likely typo is an error.
pub(crate) async fn discover(
    discovery: &Discovery,
    rules: &[RuleOrWait],
    on_failure: OnFailure,
) -> Result<HashMap<KindRef, Resource>> {
    let mut resources = HashMap::new();
    for named in Plan::new(rules, PlanOptions::default()).kinds() {
        let cause = match discovery.resolve(&named).await {
            Ok(resource) => {
                resources.insert(named, resource);
                continue;
            }
            Err(cause) => cause,
        };
        let help = match &cause {
            ApiError::NotInstalled if rules.iter().any(|rule| rule.may_be_absent(&named.kind)) => continue,
            ApiError::NotInstalled => match discovery.likely_meant(&named.kind).await {
                Ok(Some(meant)) => format!("did you mean `{meant}`?"),
                _ if Discovery::may_be_installed(&named.kind) => continue,
                _ => "`kubectl api-resources` lists the kinds".to_owned(),
            },
            ApiError::WrongVersion(_) => cause.remedy().to_owned(),
            _ if on_failure == OnFailure::KeepTrying => break,
            _ => return Err(cause.in_context("cannot reach the cluster").help(cause.remedy())),
        };
        let mut error = cause.in_context(&format!("unknown kind `{named}`")).help(help);
        if matches!(cause, ApiError::NotInstalled) {
            error = error.help(named.kind.if_it_may_be_absent());
        }
        if let Some(written) = rules.iter().flat_map(|rule| rule.written_kinds()).find(|written| written.named == named)
        {
            error = error.at(&written.place);
        }
        if on_failure == OnFailure::Stop {
            return Err(error);
        }
        tracing::warn!("{}", error.on_one_line());
    }
    Ok(resources)
}
