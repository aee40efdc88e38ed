//! The kinds that the server has, and the calls that change an object.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, header::CONTENT_TYPE};
use kube::Client;
use serde_json::{Value as Json, json};

use crate::{
    diagnostic::{
        error::{Error, ErrorKind, Result},
        text::printable,
    },
    inspect::hunt::{
        fixture::{Fixture, Manifest},
        rule::Versions,
    },
    model::{group_kind::GroupKind, kind::ObjectKey},
    runtime::cluster::{
        discovery::{Discovery, Resource},
        error::ApiError,
        permissions::Permission,
        response::{call, call_if_found, patiently_within},
        wake::TIMEOUT,
    },
};

pub(super) const CALLS_AT_ONCE: usize = 8;
const MAX_CONFLICTS: usize = 10;

pub(super) struct Api {
    pub client: Client,
    pub discovery: Discovery,
    /// Each is in the fixture's version, or else in the preferred one.
    pub resources: BTreeMap<GroupKind, Resource>,
    pub versions: Versions,
    /// The groups whose kinds are not known, and why.
    pub failed_groups: Vec<String>,
}

/// How an object is updated.
#[derive(Clone, Copy, Default)]
pub(super) struct Update {
    pub of_status: bool,
    pub is_dry_run: bool,
}

pub(super) fn namespace_key(name: &str) -> ObjectKey {
    ObjectKey::new(&GroupKind::new("", "Namespace"), "", name)
}

impl Api {
    pub async fn discover(client: &Client, fixture: &Fixture) -> Result<Self> {
        let discovery = Discovery::new(client);
        let unreachable = |error: ApiError| error.in_context("cannot reach the cluster").help(error.remedy());
        let groups = stream::iter(discovery.groups().await.map_err(unreachable)?);
        let answers = groups.map(async |group| (discovery.served_in(&group).await, group)).buffered(CALLS_AT_ONCE);
        let answers: Vec<_> = answers.collect().await;
        let mut api = Self {
            client: client.clone(),
            discovery,
            resources: BTreeMap::new(),
            versions: Versions::new(),
            failed_groups: Vec::new(),
        };
        for (answer, group) in answers {
            match answer {
                Ok(served) => {
                    for resource in served {
                        api.resources.entry(resource.kind.clone()).or_insert(resource);
                    }
                }
                Err(error) => api.failed_groups.push(format!("the group {} ({error})", printable(&group))),
            }
        }
        let mut given = BTreeMap::new();
        for manifest in &fixture.manifests {
            let named = manifest.kind();
            let resource = match api.discovery.resolve(&named).await {
                Ok(resource) => resource,
                Err(error) => {
                    let meant = api.discovery.likely_meant(&named.kind).await.ok().flatten();
                    return Err(manifest.error(&format!("cannot be created: {error}")).help(match meant {
                        Some(meant) if error == ApiError::NotInstalled => format!("did you mean `{meant}`?"),
                        _ => "install the CRDs and start the controllers before a hunt".to_owned(),
                    }));
                }
            };
            if *given.entry(named.kind.clone()).or_insert(&manifest.version) != &manifest.version {
                return Err(manifest.error("has another version than an earlier object of its kind"));
            }
            if api.resources.insert(named.kind.clone(), resource).is_some_and(|it| it.version != manifest.version) {
                api.versions.insert(named.kind, manifest.version.clone());
            }
        }
        Ok(api)
    }

    pub fn is_namespaced(&self, kind: &GroupKind) -> bool {
        self.resources.get(kind).is_none_or(|resource| resource.namespaced)
    }

    /// The fixture's objects that are in no namespace, the owners first.
    pub fn cluster_scoped<'f>(&self, fixture: &'f Fixture) -> impl DoubleEndedIterator<Item = &'f Manifest> {
        fixture.manifests.iter().filter(|manifest| !self.is_namespaced(&manifest.object.group_kind()))
    }

    pub fn has_status_subresource(&self, kind: &GroupKind) -> bool {
        self.discovery.describe(kind).is_some_and(|description| description.has_status)
    }

    /// Fails unless each verb is allowed on its kind in every namespace, since the new ones do not exist yet.
    pub async fn require(&self, wanted: impl IntoIterator<Item = (GroupKind, &[&'static str])>) -> Result<()> {
        let mut permissions = BTreeSet::new();
        for (kind, verbs) in wanted {
            let Some(Resource { plural, .. }) = self.resources.get(&kind) else { continue };
            permissions.extend(verbs.iter().map(|verb| Permission {
                namespace: None,
                group: kind.group().into(),
                resource: plural.into(),
                name: None,
                verb,
            }));
        }
        let reviews = stream::iter(permissions).map(async |permission| {
            Ok::<_, ApiError>((!permission.is_allowed(&self.client).await?).then_some(permission))
        });
        let refused: Result<Vec<_>, _> = reviews.buffered(CALLS_AT_ONCE).try_collect().await;
        let refused = refused.map_err(|error| error.in_context("cannot check the permissions"))?;
        let refused: Vec<_> = refused.into_iter().flatten().collect();
        if refused.is_empty() {
            return Ok(());
        }
        let by_resource = refused.chunk_by(|a, b| (&a.group, &a.resource) == (&b.group, &b.resource)).map(|same| {
            let verbs: Vec<_> = same.iter().map(|permission| permission.verb).collect();
            format!("{} {}", verbs.join(", "), printable(&same[0].resource))
        });
        Err(Error::new(format!(
            "there is no permission, cluster-wide, to {}",
            by_resource.collect::<Vec<_>>().join("; ")
        ))
        .with_kind(ErrorKind::Forbidden)
        .help("a hunt makes namespaces of its own, so run it as an administrator of a test cluster"))
    }

    fn resource(&self, kind: &GroupKind) -> Result<&Resource, ApiError> {
        self.resources.get(kind).ok_or(ApiError::NotInstalled)
    }

    pub async fn create(&self, key: &ObjectKey, object: &Json) -> Result<Json, ApiError> {
        let path = self.resource(&key.kind)?.path(key.namespace());
        let path = format!("{path}?fieldManager=kubewake&fieldValidation=Strict");
        patiently_within(TIMEOUT, || call(&self.client, request(Method::POST, &path, object))).await
    }

    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Json>, ApiError> {
        self.send(Method::GET, key, "", &Json::Null).await
    }

    /// `edit` says whether it has changed the object. Gives the states before and after, if it has.
    pub async fn update(
        &self,
        key: &ObjectKey,
        how: Update,
        edit: impl Fn(&mut Json) -> bool,
    ) -> Result<Option<(Json, Json)>, ApiError> {
        let subresource = if how.of_status && self.has_status_subresource(&key.kind) { "/status" } else { "" };
        let dry_run = if how.is_dry_run { "&dryRun=All" } else { "" };
        let ending = format!("{subresource}?fieldManager=kubewake&fieldValidation=Strict{dry_run}");
        let mut conflicts = 0..MAX_CONFLICTS;
        loop {
            let Some(old) = self.get(key).await? else { return Ok(None) };
            let mut new = old.clone();
            if !edit(&mut new) {
                return Ok(None);
            }
            match self.send(Method::PUT, key, &ending, &new).await {
                Err(error) if error.code() == Some(409) && conflicts.next().is_some() => {}
                stored => return Ok(stored?.map(|stored| (old, stored))),
            }
        }
    }

    /// `options` are fields of `DeleteOptions`.
    pub async fn delete(&self, key: &ObjectKey, mut options: Json) -> Result<(), ApiError> {
        options["propagationPolicy"] = "Background".into();
        self.send(Method::DELETE, key, "", &options).await.map(drop)
    }

    /// Deletes every object of a kind in a namespace.
    pub async fn delete_all(&self, kind: &GroupKind, namespace: &str) -> Result<Json, ApiError> {
        let path = self.resource(kind)?.path(Some(namespace));
        patiently_within(TIMEOUT, || call(&self.client, request(Method::DELETE, &path, &json!({})))).await
    }

    /// `ending` follows the object's path.
    pub async fn send(
        &self,
        method: Method,
        key: &ObjectKey,
        ending: &str,
        body: &Json,
    ) -> Result<Option<Json>, ApiError> {
        let Some(path) = self.resource(&key.kind)?.object_path(&key.namespace, &key.name) else { return Ok(None) };
        let path = path + ending;
        patiently_within(TIMEOUT, || call_if_found(&self.client, request(method.clone(), &path, body))).await
    }
}

fn request(method: Method, path: &str, body: &Json) -> http::Result<http::Request<Vec<u8>>> {
    let media_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, media_type).body(body)
}
