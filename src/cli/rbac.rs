//! `kubewake rbac`.

mod admission;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
};

use clap::{Arg, Args};
use serde::Serialize;
use serde_saphyr::FlowSeq;
use smol_str::SmolStr;

use self::admission::AdmissionPolicy;
use super::{Finish, cluster, run::Run, terminal};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::{did_you_mean, printable},
    },
    engine::plan::Plan,
    input::arguments::name,
    language::rules::{RuleOrWait, Rules},
    model::{builtin_kinds, group_kind::GroupKind},
    runtime::cluster::{
        discovery::{Discovery, OnFailure, discover},
        permissions::{self, Duties, Permission, Permissions, RestMapping},
    },
    sidecar::Flags,
    verify::check::schema::crds,
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// The flags of `run` that bear on permissions. The others are taken too, so that its command line can be pasted.
const SHOWN: [&str; 14] = [
    "rules",
    "packs",
    "namespaces",
    "chosen",
    "annotation",
    "no_events",
    "dry_run",
    "only_missed",
    "report_only",
    "leader_elect",
    "lease_name",
    "lease_namespace",
    "kubeconfig",
    "context",
];

/// Print the least permissions that `run` needs for these rules and flags
#[derive(Args)]
#[command(mut_args = hide_if_irrelevant, after_help = "Every other flag of `run` is accepted too.")]
pub(super) struct Rbac {
    /// The name of the roles and bindings
    #[arg(long, default_value = "kubewake", value_parser = name)]
    name: SmolStr,
    /// Add bindings to this service account
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = service_account)]
    service_account: Option<Reference>,
    /// Take the kinds' plurals and scopes from these CRDs, a file or a folder; repeat it for several
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// Take the kinds' plurals and scopes from the cluster, and grant only the kinds that patterns match now
    #[arg(long)]
    cluster: bool,
    /// Let packs read Secrets, and so enter workload clusters; without it those needs are unknown
    #[arg(long)]
    read_secrets: bool,
    /// Leave out the policy that limits `patch` to kubewake's annotations, as a cluster older than 1.30 requires
    #[arg(long)]
    no_admission_policy: bool,
    /// Print instead what the kubeconfig's user needs inside each cluster of this name under `clusters`
    #[arg(long, value_name = "NAME")]
    inside: Option<String>,
    #[command(flatten)]
    run: Run,
}

fn hide_if_irrelevant(flag: Arg) -> Arg {
    let is_irrelevant = flag.get_env().is_some() && !SHOWN.contains(&flag.get_id().as_str());
    flag.hide(is_irrelevant)
}

fn service_account(text: &str) -> Result<Reference, String> {
    let (namespace, account) = text.split_once('/').ok_or("write it as NAMESPACE/NAME")?;
    let namespace = Some(name(namespace)?);
    Ok(Reference { kind: Some("ServiceAccount"), namespace, name: name(account)?, api_group: None })
}

impl Rbac {
    pub fn run(self) -> Finish {
        let rules = self.run.rule_args.load(self.run.rules.as_slice())?;
        let plan = Plan::new(&rules, self.run.plan_options());

        let mut mappings = HashMap::new();
        for (kind, plural, namespaced) in crds::load(&self.crds)?.resources() {
            mappings.insert(kind.clone(), RestMapping { plural: plural.into(), namespaced });
        }
        let context_namespace = if self.cluster {
            Some(cluster::block_on(self.ask_cluster(&plan, &rules, &mut mappings))?)
        } else {
            self.run.connection.warn_if_given();
            None
        };
        if let Some(name) = &self.inside {
            let all = kinds_elsewhere(&rules);
            let Some(kinds) = all.get(name.as_str()) else {
                let help = did_you_mean(name, all.keys());
                return Err(Error::new(format!("no wait enters a cluster named `{name}`")).maybe_help(help).into());
            };
            let guessed =
                |kind: &GroupKind| if kind.is_pattern() { whole_group(kind) } else { built_in_or_guessed(kind, false) };
            let named =
                kinds.iter().map(|&kind| (kind.clone(), mappings.remove(kind).unwrap_or_else(|| guessed(kind))));
            return terminal::print(&self.documents(&Permissions::to_read(named))?);
        }
        let duties = self.duties(context_namespace)?;
        for named in permissions::kinds(&plan) {
            let is_in_pack = plan.watches.iter().any(|watch| watch.is_for_packs && watch.kind.kind == named.kind);
            mappings.entry(named.kind).or_insert_with_key(|kind| built_in_or_guessed(kind, is_in_pack));
        }
        for pattern in permissions::patterns(&plan, |_| true).into_iter().filter(|_| !self.cluster) {
            mappings.entry(pattern.kind).or_insert_with_key(whole_group);
        }

        let mut permissions = Permissions::new(&plan, &duties, &mappings);
        let policy = self.admission_policy(&rules);
        let limits = policy.documents(&permissions).filter(|_| !self.no_admission_policy);
        if limits.is_some() && policy.account.is_none() {
            permissions.add_beside_each_patch(|namespace| policy.marker(namespace));
        }
        let mut text = self.documents(&permissions)?;
        if let Some(limits) = limits {
            text += &format!("---\n{limits}");
        }
        for (name, kinds) in kinds_elsewhere(rules.iter().filter(|rule| self.read_secrets || !rule.is_in_pack())) {
            let name = printable(name);
            let kinds = kinds.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            text += &format!("# In each cluster `{name}`, the kubeconfig's user must list and watch {kinds}.\n");
            text += &format!("# `--inside {name}` prints the role to apply there.\n");
        }
        terminal::print(&text)
    }

    fn admission_policy(&self, rules: &Rules) -> AdmissionPolicy {
        let Flags { sinks, election, .. } = &self.run.sidecar;
        let account = self.service_account.clone().map(|account| (account.namespace.unwrap_or_default(), account.name));
        // A policy has no namespace, and must not replace that of roles with the same name in another.
        let namespace = account.as_ref().map(|(namespace, _)| namespace.clone());
        let name = match namespace.or_else(|| self.run.plan_options().namespaces.into_iter().min()) {
            Some(namespace) => format!("{}.{namespace}", self.name).into(),
            None => self.name.clone(),
        };
        let lease = election.leader_elect.then(|| election.lease_name.clone());
        AdmissionPolicy { name, account, annotations: sinks.annotations(rules), lease }
    }

    fn documents(&self, permissions: &Permissions) -> Result<String> {
        let manifests = roles(permissions).into_iter().flat_map(|(namespace, rules)| self.manifests(namespace, rules));
        let documents: Result<Vec<_>, _> = manifests.map(|manifest| serde_saphyr::to_string(&manifest)).collect();
        Ok(documents.map_err(|cause| Error::new(format!("cannot write YAML: {cause}")))?.join("---\n"))
    }

    /// Adds the kinds that the cluster serves, and gives the context's namespace.
    async fn ask_cluster(
        &self,
        plan: &Plan,
        rules: &Rules,
        mappings: &mut HashMap<GroupKind, RestMapping>,
    ) -> Result<SmolStr> {
        let server = self.run.connection.server().await?;
        let discovery = Discovery::new(&server.client);
        let found = discover(&discovery, rules, OnFailure::Stop).await.map_err(|error| server.blame(error))?;
        mappings.extend(found.into_values().map(RestMapping::of));
        for pattern in permissions::patterns(plan, |_| true) {
            let unknown = |error| server.blame(Error::new(format!("cannot find the kinds of `{pattern}`: {error}")));
            mappings.extend(discovery.matching(&pattern).await.map_err(unknown)?.into_iter().map(RestMapping::of));
        }
        Ok(server.client.default_namespace().into())
    }

    fn duties(&self, context_namespace: Option<SmolStr>) -> Result<Duties> {
        let of_account = self.service_account.as_ref().and_then(|account| account.namespace.clone());
        let own_namespace = of_account.or(context_namespace);
        let election = &self.run.sidecar.election;
        if election.leader_elect && election.lease_namespace.is_none() && own_namespace.is_none() {
            return Err(Error::new("the Lease's namespace is not known")
                .help("give `--lease-namespace NAME` or `--service-account NAMESPACE/NAME`"));
        }
        let mut duties = self.run.sidecar.duties(&own_namespace.unwrap_or_default());
        duties.packs_read_secrets = self.read_secrets;
        Ok(duties)
    }

    /// A role, and its binding if there is someone to bind.
    fn manifests(&self, namespace: Option<SmolStr>, rules: Vec<PolicyRule>) -> impl Iterator<Item = Manifest> {
        let (role, binding) =
            if namespace.is_some() { ("Role", "RoleBinding") } else { ("ClusterRole", "ClusterRoleBinding") };
        let named = Reference { api_group: None, kind: None, name: self.name.clone(), namespace: None };
        let manifest = |kind, body| Manifest {
            api_version: format!("{RBAC}/v1"),
            kind,
            metadata: Reference { namespace: namespace.clone(), ..named.clone() },
            body,
        };
        let bound = self.service_account.clone().map(|account| {
            let role_ref = Reference { api_group: Some(RBAC), kind: Some(role), ..named.clone() };
            manifest(binding, Body::Binding { role_ref, subjects: vec![account] })
        });
        [manifest(role, Body::Role { rules })].into_iter().chain(bound)
    }
}

/// The kinds that are read in other clusters, by the name of each cluster's definition.
fn kinds_elsewhere<'r>(rules: impl IntoIterator<Item = &'r RuleOrWait>) -> BTreeMap<&'r str, BTreeSet<&'r GroupKind>> {
    let mut kinds = BTreeMap::<_, BTreeSet<_>>::new();
    for (cluster, written) in rules.into_iter().flat_map(|rule| rule.kinds_by_cluster()) {
        if let Some(cluster) = cluster {
            kinds.entry(cluster.name.as_str()).or_default().insert(&written.named.kind);
        }
    }
    kinds
}

/// RBAC has no wildcard for a part of a name.
fn whole_group(pattern: &GroupKind) -> RestMapping {
    if pattern.group().contains('*') || pattern.group().is_empty() {
        terminal::warn(&format!(
            "for `{pattern}` the roles grant every kind of {}, Secrets included; `--cluster` grants only what matches now",
            if pattern.group().is_empty() { "the core group" } else { "every group" }
        ));
    }
    RestMapping { plural: "*".into(), namespaced: true }
}

/// The guess is known to be right for the kinds that packs name.
fn built_in_or_guessed(kind: &GroupKind, is_in_pack: bool) -> RestMapping {
    let plural = plural(kind.kind());
    let namespaced = builtin_kinds::is_namespaced(kind).or(is_in_pack.then_some(true)).unwrap_or_else(|| {
        terminal::warn(&format!(
            "guessed that `{kind}` is namespaced and has the plural `{plural}`; `--crds PATH` or `--cluster` can tell"
        ));
        true
    });
    RestMapping { plural: plural.into(), namespaced }
}

/// Right for every built-in kind, and for most others.
fn plural(kind: &str) -> String {
    kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("", "", kind)).plural
}

/// The rules of each namespace's Role, after those of the ClusterRole. Resources with the same verbs share a rule.
fn roles(permissions: &Permissions) -> BTreeMap<Option<SmolStr>, Vec<PolicyRule>> {
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    for Permission { namespace, group, resource, name, verb } in permissions.least() {
        verbs.entry((namespace, group, name, resource)).or_default().push(*verb);
    }
    let mut resources = BTreeMap::<_, BTreeSet<_>>::new();
    for ((namespace, group, name, resource), verbs) in verbs {
        resources.entry((namespace, group, name, verbs)).or_default().insert(resource.clone());
    }
    let mut roles = BTreeMap::<_, Vec<_>>::new();
    for ((namespace, group, name, verbs), resources) in resources {
        roles.entry(namespace.clone()).or_default().push(PolicyRule {
            api_groups: FlowSeq(vec![group.clone()]),
            resources: FlowSeq(resources.into_iter().collect()),
            resource_names: name.clone().map(|name| FlowSeq(vec![name])),
            verbs: FlowSeq(verbs),
        });
    }
    roles
}

// k8s-openapi has these types, but cannot be told to keep a short list on one line.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    api_version: String,
    kind: &'static str,
    metadata: Reference,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Body {
    Role { rules: Vec<PolicyRule> },
    Binding { role_ref: Reference, subjects: Vec<Reference> },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PolicyRule {
    api_groups: FlowSeq<Vec<SmolStr>>,
    resources: FlowSeq<Vec<SmolStr>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_names: Option<FlowSeq<Vec<SmolStr>>>,
    verbs: FlowSeq<Vec<&'static str>>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    api_group: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    name: SmolStr,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<SmolStr>,
}
