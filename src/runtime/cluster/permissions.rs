//! What a run must be allowed to do, and which of that the cluster refuses.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Client, api::PostParams, core::Request};
use serde_json::json;
use smol_str::SmolStr;

use super::{
    discovery::{Discovery, Resource},
    error::ApiError,
    query::{Query, queries, target_queries},
    response::{call, patiently},
};
use crate::{
    diagnostic::{
        error::{Error, ErrorKind, Result},
        text::{counted, printable},
    },
    engine::{plan::Plan, watches::spec::StartPolicy},
    model::{group_kind::GroupKind, kind::KindRef, value::projection::Projection},
};

/// Where the Events of objects without a namespace go.
pub(crate) const DEFAULT_NAMESPACE: &str = "default";
const LEASE_GROUP: &str = "coordination.k8s.io";

/// What a run does besides watching. The default is nothing, as for an embedded engine.
#[derive(Default)]
pub(crate) struct Duties {
    pub annotates: bool,
    pub writes_events: bool,
    pub only_missed: bool,
    /// Packs may read Secrets, and enter other clusters with the kubeconfigs in them.
    pub packs_read_secrets: bool,
    pub resyncs: bool,
    /// The namespace and name of the Lease, if it elects a leader.
    pub lease: Option<(SmolStr, SmolStr)>,
}

/// A kind as RBAC knows it. A pattern has the plural `*`.
#[derive(Clone, Debug)]
pub(crate) struct RestMapping {
    pub plural: SmolStr,
    pub namespaced: bool,
}

impl RestMapping {
    pub fn of(found: Resource) -> (GroupKind, Self) {
        (found.kind, Self { plural: found.plural.into(), namespaced: found.namespaced })
    }
}

/// One verb on one resource. Without a namespace or a name, it is on all of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permission {
    pub namespace: Option<SmolStr>,
    pub group: SmolStr,
    pub resource: SmolStr,
    pub name: Option<SmolStr>,
    pub verb: &'static str,
}

/// Why a permission is wanted, the weakest reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Secrets,
    Events,
    Collapse,
    Pattern,
    Resync,
    Watch,
    Annotate,
    Lead,
}

impl Purpose {
    fn describe(self) -> &'static str {
        match self {
            Self::Secrets => "so the needs that read Secrets or enter other clusters may be unknown",
            Self::Events => "needed only to leave an Event for each wake; --no-events does without",
            Self::Pattern => "needed only for that kind, which a pattern matches",
            Self::Collapse => {
                "needed to request every target when a source has gone unseen, a step has failed or firings pile up"
            }
            Self::Resync => "needed for --resync",
            Self::Watch => "needed for the rules",
            Self::Annotate => "needed for --sink annotate",
            Self::Lead => "needed for --leader-elect",
        }
    }
}

/// RBAC has no wildcard for a part of a group's name.
fn rbac_group(kind: &GroupKind) -> SmolStr {
    if kind.group().contains('*') { "*" } else { kind.group() }.into()
}

fn secrets() -> KindRef {
    KindRef { kind: GroupKind::new("", "Secret"), version: None }
}

/// The kinds that [`Permissions::new`] must be told of, but for patterns.
pub(crate) fn kinds(plan: &Plan) -> impl Iterator<Item = KindRef> {
    plan.kinds()
        .into_iter()
        .chain(plan.watches.iter().any(|watch| watch.start_policy == StartPolicy::Remote).then(secrets))
}

/// The patterns at home: those that are watched with such a policy, and those that rules wake.
pub(crate) fn patterns(plan: &Plan, is_wanted: impl Fn(StartPolicy) -> bool) -> Vec<KindRef> {
    let targets = plan.rules.iter().flat_map(|planned| &planned.rule.targets).filter(|named| named.kind.is_pattern());
    [
        plan.patterns(|start_policy| start_policy != StartPolicy::Remote && is_wanted(start_policy)),
        targets.cloned().collect(),
    ]
    .concat()
}

/// The permissions of a run, each with the strongest reason for it.
pub(crate) struct Permissions(BTreeMap<Permission, Purpose>);

impl Permissions {
    /// A kind that is not in `mappings` is left out. A pattern that is not there stands for those that are, and match.
    pub fn new(plan: &Plan, duties: &Duties, mappings: &HashMap<GroupKind, RestMapping>) -> Self {
        let mut permissions = Self(BTreeMap::new());
        let mut add = |query: &Query, verb, purpose: Purpose| {
            let asked = &query.kind.kind;
            let is_expanded = asked.is_pattern() && !mappings.contains_key(asked);
            let is_meant = |kind: &GroupKind| kind == asked || is_expanded && asked.matches(kind);
            for (kind, mapping) in mappings.iter().filter(|(kind, _)| is_meant(kind)) {
                let namespace = query.namespace.clone().filter(|_| mapping.namespaced);
                for verb in
                    ["create", "patch"].into_iter().filter(|_| purpose == Purpose::Annotate && duties.writes_events)
                {
                    let namespace = if mapping.namespaced { namespace.clone() } else { Some(DEFAULT_NAMESPACE.into()) };
                    let group = "".into();
                    let resource = "events".into();
                    permissions.add(Permission { namespace, group, resource, name: None, verb }, Purpose::Events);
                }
                let group = rbac_group(kind);
                let purpose = if is_expanded { purpose.min(Purpose::Pattern) } else { purpose };
                let resource = mapping.plural.clone();
                permissions.add(Permission { namespace, group, resource, name: query.name.clone(), verb }, purpose);
            }
        };
        for watch in plan.watches.iter().filter(|watch| duties.packs_read_secrets || !watch.may_be_forbidden()) {
            let (queries, purpose) = match watch.start_policy {
                // The kubeconfig of another cluster is in a Secret.
                StartPolicy::Remote => {
                    (Query::all_of(&secrets(), Projection::default()).split(&plan.options.namespaces), Purpose::Secrets)
                }
                _ => (queries(watch), if watch.may_be_forbidden() { Purpose::Secrets } else { Purpose::Watch }),
            };
            for query in queries {
                add(&query, "list", purpose);
                add(&query, "watch", purpose);
            }
        }
        for (number, rule) in plan.rules.iter().map(|planned| &planned.rule).enumerate() {
            let is_silent = duties.only_missed
                && rule.as_wait().is_some_and(|wait| wait.needs.iter().all(|need| need.says.is_none()));
            for query in target_queries(plan, number) {
                add(&query, "list", if duties.resyncs { Purpose::Resync } else { Purpose::Collapse });
                if duties.annotates && !is_silent {
                    add(&query, "patch", Purpose::Annotate);
                }
            }
        }
        if let Some((namespace, name)) = &duties.lease {
            // RBAC cannot hold `create` to one name.
            for (verb, name) in [("create", None), ("get", Some(name.clone())), ("patch", Some(name.clone()))] {
                let namespace = Some(namespace.clone());
                let group = LEASE_GROUP.into();
                permissions.add(Permission { namespace, group, resource: "leases".into(), name, verb }, Purpose::Lead);
            }
        }
        permissions
    }

    /// Those of one who only lists and watches `kinds`, as the user in another cluster's kubeconfig does.
    #[cfg(feature = "cli")]
    pub fn to_read(kinds: impl IntoIterator<Item = (GroupKind, RestMapping)>) -> Self {
        let permissions = kinds.into_iter().flat_map(|(kind, RestMapping { plural, .. })| {
            let group = rbac_group(&kind);
            ["list", "watch"].map(|verb| Permission {
                namespace: None,
                group: group.clone(),
                resource: plural.clone(),
                name: None,
                verb,
            })
        });
        Self(permissions.map(|permission| (permission, Purpose::Watch)).collect())
    }

    fn add(&mut self, permission: Permission, purpose: Purpose) {
        let known = self.0.entry(permission).or_insert(purpose);
        *known = purpose.max(*known);
    }

    /// Those with which targets are patched.
    #[cfg(feature = "cli")]
    pub fn to_annotate(&self) -> impl Iterator<Item = &Permission> {
        let patches = self.0.iter().filter(|(permission, _)| permission.verb == "patch");
        patches
            .filter(|(_, purpose)| !matches!(purpose, Purpose::Events | Purpose::Lead))
            .map(|(permission, _)| permission)
    }

    /// Adds what `make` gives for each namespace in which targets are patched.
    #[cfg(feature = "cli")]
    pub fn add_beside_each_patch(&mut self, make: impl Fn(Option<SmolStr>) -> Permission) {
        let added: Vec<_> = self.to_annotate().map(|patch| make(patch.namespace.clone())).collect();
        for permission in added {
            self.add(permission, Purpose::Annotate);
        }
    }

    /// Those that no other one includes.
    #[cfg(feature = "cli")]
    pub fn least(&self) -> impl Iterator<Item = &Permission> {
        self.0
            .keys()
            .filter(|permission| !self.0.keys().any(|other| other != *permission && other.includes(permission)))
    }

    async fn refused(self, client: &Client) -> Result<Vec<(Permission, Purpose)>, ApiError> {
        // Each review in flight takes a TLS connection of its own, which only a long list repays.
        let at_once = (self.0.len() / 16).clamp(1, 8);
        let review = |(permission, purpose): (Permission, Purpose)| {
            let client = client.clone();
            async move { Ok((!permission.is_allowed(&client).await?).then_some((permission, purpose))) }
        };
        let answers = futures::stream::iter(self.0).map(review).buffered(at_once);
        answers.try_filter_map(|refused| std::future::ready(Ok(refused))).try_collect().await
    }
}

impl Permission {
    #[cfg(feature = "cli")]
    fn includes(&self, other: &Self) -> bool {
        let fits = |own: &SmolStr, other: &SmolStr| own == "*" || own == other;
        self.verb == other.verb
            && fits(&self.group, &other.group)
            && fits(&self.resource, &other.resource)
            && (self.namespace.is_none() || self.namespace == other.namespace)
            && (self.name.is_none() || self.name == other.name)
    }

    pub async fn is_allowed(&self, client: &Client) -> Result<bool, ApiError> {
        let Self { namespace, group, resource, name, verb } = self;
        let attributes = ResourceAttributes {
            namespace: namespace.as_ref().map(SmolStr::to_string),
            group: Some(group.to_string()),
            resource: Some(resource.to_string()),
            name: name.as_ref().map(SmolStr::to_string),
            verb: Some((*verb).to_owned()),
            ..ResourceAttributes::default()
        };
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(attributes);
        let reviews = Request::new(<SelfSubjectAccessReview as kube::Resource>::url_path(&(), None));
        let ask = || call(client, reviews.create(&PostParams::default(), json!(review).to_string().into_bytes()));
        let answer: SelfSubjectAccessReview = patiently(ask).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{} {}{dot}{}", self.verb, printable(&self.resource), self.group)?;
        self.name.iter().try_for_each(|name| write!(f, " named {}", printable(name)))?;
        match &self.namespace {
            Some(namespace) => write!(f, " in {namespace}"),
            None => f.write_str(" cluster-wide"),
        }
    }
}

/// Logs each permission that is missing, and fails if the run cannot work without one of them and is not to
/// keep trying.
///
/// A kind that is not served, or a cluster that does not answer, is left for the watches to report.
pub(crate) async fn check(discovery: &Discovery, plan: &Plan, duties: &Duties, keep_trying: bool) -> Result<()> {
    let client = &discovery.client;
    let mut mappings = HashMap::new();
    for named in kinds(plan) {
        match discovery.resolve(&named).await {
            Ok(found) => mappings.extend([RestMapping::of(found)]),
            Err(ApiError::NotInstalled | ApiError::WrongVersion(_)) => {}
            Err(_) => return Ok(()),
        }
    }
    // What a reference may name is left out: for `*.*` that is every kind.
    for pattern in patterns(plan, |start_policy| start_policy == StartPolicy::Always)
        .iter()
        .filter(|named| !named.kind.group().contains('*'))
    {
        let found = discovery.matching(pattern).await.unwrap_or_default();
        mappings.extend(found.into_iter().map(RestMapping::of));
    }
    let refused = Permissions::new(plan, duties, &mappings).refused(client).await.unwrap_or_else(|error| {
        tracing::warn!("cannot check the permissions: {error}");
        Vec::new()
    });
    let mut vital = Vec::new();
    for (permission, purpose) in refused {
        let message = format!("missing permission: {permission} ({})", purpose.describe());
        match purpose {
            Purpose::Secrets if permission.verb == "list" => {
                tracing::info!("there is no permission to {permission}, {}", purpose.describe());
            }
            Purpose::Secrets => {}
            Purpose::Events | Purpose::Collapse | Purpose::Pattern => tracing::warn!("{message}"),
            Purpose::Resync | Purpose::Watch | Purpose::Annotate | Purpose::Lead => {
                tracing::error!("{message}");
                vital.push(permission.to_string());
            }
        }
    }
    if vital.is_empty() || keep_trying {
        return Ok(());
    }
    Err(Error::new(format!("cannot work without {}: {}", counted(vital.len(), "permission"), vital.join(", ")))
        .with_kind(ErrorKind::Forbidden)
        .help("`kubewake rbac`, given the same rules and flags, prints the roles"))
}
