//! What a run must be allowed to do, and which of that the cluster refuses.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::{Api, Client, api::PostParams};
use smol_str::SmolStr;

use super::{Flags, Sink};
use crate::{
    cluster::{
        discovery::Discovery,
        error::{ApiError, within},
        query::{Query, queries, target_queries},
    },
    diagnostic::{
        error::{Error, Result},
        text::{counted, printable},
    },
    model::group_kind::GroupKind,
    plan::Plan,
};

const LEASE_GROUP: &str = "coordination.k8s.io";
const TIMEOUT: Duration = Duration::from_secs(15);

/// What a run does besides watching.
pub(crate) struct Duties {
    annotates: bool,
    resyncs: bool,
    /// The namespace and name of the Lease, if it elects a leader.
    lease: Option<(SmolStr, SmolStr)>,
}

impl Duties {
    pub fn of(Flags { sinks, pace, election, .. }: &Flags, own_namespace: &str) -> Self {
        let namespace = election.lease_namespace.as_deref().unwrap_or(own_namespace);
        Self {
            annotates: sinks.has(Sink::Annotate) && !sinks.dry_run,
            resyncs: !pace.resync.is_zero(),
            lease: election.leader_elect.then(|| (namespace.into(), election.lease_name.clone())),
        }
    }
}

/// A kind as RBAC knows it.
#[derive(Clone, Debug)]
pub(crate) struct Naming {
    pub plural: SmolStr,
    pub namespaced: bool,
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
    Collapse,
    Resync,
    Watch,
    Annotate,
    Lead,
}

impl Purpose {
    fn describe(self) -> &'static str {
        match self {
            Self::Collapse => "needed only if so many firings pile up that every target must be requested",
            Self::Resync => "needed for --resync",
            Self::Watch => "needed for the rules",
            Self::Annotate => "needed for --sink annotate",
            Self::Lead => "needed for --leader-elect",
        }
    }
}

/// The permissions of a run, each with the strongest reason for it.
pub(crate) struct Needs(BTreeMap<Permission, Purpose>);

impl Needs {
    /// A kind that is not in `namings` is left out.
    pub fn new(plan: &Plan, duties: &Duties, namings: &HashMap<GroupKind, Naming>) -> Self {
        let mut needs = Self(BTreeMap::new());
        let mut add = |query: &Query, verb, purpose| {
            let Some(naming) = namings.get(&query.kind.kind) else { return };
            let namespace = query.namespace.clone().filter(|_| naming.namespaced);
            let (group, resource) = (query.kind.kind.group().into(), naming.plural.clone());
            needs.add(Permission { namespace, group, resource, name: query.name.clone(), verb }, purpose);
        };
        for query in plan.watches.iter().filter(|watch| watch.is_fixed()).flat_map(queries) {
            add(&query, "list", Purpose::Watch);
            add(&query, "watch", Purpose::Watch);
        }
        for query in (0..plan.rules.len()).flat_map(|rule| target_queries(plan, rule)) {
            add(&query, "list", if duties.resyncs { Purpose::Resync } else { Purpose::Collapse });
            if duties.annotates {
                add(&query, "patch", Purpose::Annotate);
            }
        }
        if let Some((namespace, name)) = &duties.lease {
            // RBAC cannot hold `create` to one name.
            for (verb, name) in [("create", None), ("get", Some(name.clone())), ("patch", Some(name.clone()))] {
                let (namespace, group) = (Some(namespace.clone()), LEASE_GROUP.into());
                needs.add(Permission { namespace, group, resource: "leases".into(), name, verb }, Purpose::Lead);
            }
        }
        needs
    }

    fn add(&mut self, permission: Permission, purpose: Purpose) {
        let known = self.0.entry(permission).or_insert(purpose);
        *known = purpose.max(*known);
    }

    /// Those that no other one includes.
    pub fn least(&self) -> impl Iterator<Item = &Permission> {
        self.0.keys().filter(|permission| {
            let anywhere = Permission { namespace: None, ..(*permission).clone() };
            let any_name = Permission { name: None, ..(*permission).clone() };
            let both = Permission { name: None, ..anywhere.clone() };
            [anywhere, any_name, both].iter().all(|wider| wider == *permission || !self.0.contains_key(wider))
        })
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
    async fn is_allowed(&self, client: &Client) -> Result<bool, ApiError> {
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
        let ask = async { Ok(Api::all(client.clone()).create(&PostParams::default(), &review).await?) };
        Ok(within(TIMEOUT, ask).await?.status.is_some_and(|status| status.allowed))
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
pub(crate) async fn check(discovery: &Discovery, plan: &Plan, flags: &Flags) -> Result<()> {
    let client = &discovery.client;
    let mut namings = HashMap::new();
    for named in plan.kinds() {
        match discovery.resolve(&named).await {
            Ok(found) => {
                namings.insert(found.kind, Naming { plural: found.plural.into(), namespaced: found.namespaced });
            }
            Err(ApiError::NotInstalled | ApiError::WrongVersion(_)) => {}
            Err(_) => return Ok(()),
        }
    }
    let duties = Duties::of(flags, client.default_namespace());
    let refused = Needs::new(plan, &duties, &namings).refused(client).await.unwrap_or_else(|problem| {
        tracing::warn!("cannot check the permissions: {problem}");
        Vec::new()
    });
    let mut vital = 0;
    for (permission, purpose) in refused {
        let message = format!("missing permission: {permission} ({})", purpose.describe());
        if purpose == Purpose::Collapse {
            tracing::warn!("{message}");
        } else {
            tracing::error!("{message}");
            vital += 1;
        }
    }
    if vital == 0 || flags.keep_trying {
        return Ok(());
    }
    Err(Error::new(format!("cannot work without {}, named above", counted(vital, "permission")))
        .help("`kubewake rbac`, given the same rules and flags, prints the roles"))
}
