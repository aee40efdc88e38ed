//! `kubewake rbac`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
};

use clap::{Args, builder::BoolishValueParser};
use serde::Serialize;
use serde_saphyr::FlowSeq;
use smol_str::SmolStr;

use super::{
    Finish,
    cluster::{self, Connection, Namespaces},
    terminal,
};
use crate::{
    base::{
        builtin_kinds,
        error::{Error, Result},
        kind::GroupKind,
        selector::is_dns_name,
    },
    check::schema::crds,
    rules::{
        Rules,
        load::load_paths,
        plan::{Plan, PlanOptions},
    },
    sidecar::{
        Sink,
        permissions::{Duties, Naming, Needs, Permission},
    },
    source::discovery::discover,
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Print the least permissions that `run` needs for these rules and flags
#[derive(Args)]
pub(super) struct Rbac {
    /// A rule file, or a folder of them
    #[arg(env = "KUBEWAKE_RULES")]
    rules: PathBuf,
    #[command(flatten)]
    namespaces: Namespaces,
    /// As for `run`; repeat it for several
    #[arg(long = "sink", env = "KUBEWAKE_SINK", value_name = "SINK", value_delimiter = ',')]
    sinks: Vec<Sink>,
    /// As for `run`: `annotate` writes nothing
    #[arg(long, env = "KUBEWAKE_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// As for `run`: add the permissions on the Lease
    #[arg(long, env = "KUBEWAKE_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    leader_elect: bool,
    /// The Lease's name
    #[arg(long, env = "KUBEWAKE_LEASE_NAME", default_value = "kubewake", value_name = "NAME", value_parser = name)]
    lease_name: SmolStr,
    /// The Lease's namespace [default: the service account's, or with --cluster the context's]
    #[arg(long, env = "KUBEWAKE_LEASE_NAMESPACE", value_name = "NAME", value_parser = cluster::namespace)]
    lease_namespace: Option<SmolStr>,
    /// The name of the roles and bindings
    #[arg(long, default_value = "kubewake", value_parser = name)]
    name: SmolStr,
    /// Add bindings to this service account
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = service_account)]
    service_account: Option<Reference>,
    /// Take the kinds' plurals and scopes from these CRDs, a file or a folder; repeat it for several
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// Take the kinds' plurals and scopes from the cluster
    #[arg(long)]
    cluster: bool,
    #[command(flatten)]
    connection: Connection,
}

fn name(text: &str) -> Result<SmolStr, String> {
    if is_dns_name(text) { Ok(text.into()) } else { Err("write lower-case letters, digits, `-` and `.`".to_owned()) }
}

fn service_account(text: &str) -> Result<Reference, String> {
    let (namespace, account) = text.split_once('/').ok_or("write it as NAMESPACE/NAME")?;
    let namespace = Some(cluster::namespace(namespace)?);
    Ok(Reference { kind: Some("ServiceAccount"), namespace, name: name(account)?, api_group: None })
}

impl Rbac {
    pub fn run(self) -> Finish {
        let rules = load_paths(&[&self.rules])?;
        let options = PlanOptions { namespaces: self.namespaces.namespaces.clone(), ..PlanOptions::default() };
        let plan = Plan::new(&rules, options);

        let mut namings = HashMap::new();
        for (kind, plural, namespaced) in crds::load(&self.crds)?.resources() {
            namings.insert(kind.clone(), Naming { plural: plural.into(), namespaced });
        }
        let context_namespace =
            if self.cluster { Some(cluster::block_on(self.ask_cluster(&rules, &mut namings))?) } else { None };
        let annotates = self.sinks.contains(&Sink::Annotate) && !self.dry_run;
        let duties = Duties { annotates, resyncs: false, lease: self.lease(context_namespace)? };
        for named in plan.kinds() {
            namings.entry(named.kind).or_insert_with_key(built_in_or_guessed);
        }

        let mut documents = Vec::new();
        for (namespace, rules) in roles(&Needs::new(&plan, &duties, &namings)) {
            for manifest in self.manifests(namespace, rules) {
                let yaml = serde_saphyr::to_string(&manifest);
                documents.push(yaml.map_err(|cause| Error::new(format!("cannot write YAML: {cause}")))?);
            }
        }
        terminal::print(&documents.join("---\n"))
    }

    /// Adds the kinds that the cluster serves, and gives the context's namespace.
    async fn ask_cluster(&self, rules: &Rules, namings: &mut HashMap<GroupKind, Naming>) -> Result<SmolStr> {
        let (client, address) = self.connection.client().await?;
        for found in discover(&client, rules, false).await.map_err(cluster::at_server(&address))?.into_values() {
            namings.insert(found.kind, Naming { plural: found.plural.into(), namespaced: found.namespaced });
        }
        Ok(client.default_namespace().into())
    }

    fn lease(&self, context_namespace: Option<SmolStr>) -> Result<Option<(SmolStr, SmolStr)>> {
        if !self.leader_elect {
            return Ok(None);
        }
        let of_account = self.service_account.as_ref().and_then(|account| account.namespace.clone());
        let namespace = self.lease_namespace.clone().or(of_account).or(context_namespace).ok_or_else(|| {
            Error::new("the Lease's namespace is not known")
                .help("give `--lease-namespace NAME` or `--service-account NAMESPACE/NAME`")
        })?;
        Ok(Some((namespace, self.lease_name.clone())))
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

fn built_in_or_guessed(kind: &GroupKind) -> Naming {
    let plural = plural(kind.kind());
    let namespaced = builtin_kinds::is_namespaced(kind).unwrap_or_else(|| {
        terminal::warn(&format!(
            "guessed that `{kind}` is namespaced and has the plural `{plural}`; `--crds PATH` or `--cluster` can tell"
        ));
        true
    });
    Naming { plural: plural.into(), namespaced }
}

/// Right for every built-in kind, and for most others.
fn plural(kind: &str) -> String {
    kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("", "", kind)).plural
}

/// The rules of each namespace's Role, after those of the ClusterRole. Resources with the same verbs share a rule.
fn roles(needs: &Needs) -> BTreeMap<Option<SmolStr>, Vec<PolicyRule>> {
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    for Permission { namespace, group, resource, name, verb } in needs.least() {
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
