//! Every kind that a server offers.

use std::{cell::RefCell, collections::BTreeMap};

use futures::{StreamExt, stream};
use kube::Client;

use super::{PAGE_TIMEOUT, REQUESTS_AT_ONCE, unread, unusable};
use crate::{
    diagnostic::error::Result,
    inspect::doctor::{causes::Listing, coverage::Unread, kinds::Kinds},
    language::rules::Rules,
    model::{builtin_kinds::is_builtin_group, group_kind::GroupKind},
    runtime::cluster::{
        discovery::{Description, Discovery, Resource},
        error::within,
    },
};

pub(crate) struct Served {
    pub(super) client: Client,
    /// Each is in the version that the waits name, or else in the preferred one.
    pub(super) resources: BTreeMap<GroupKind, (Resource, Description)>,
    /// The groups whose kinds are not known.
    pub(super) failed_groups: BTreeMap<String, Unread>,
    /// The lists that got no answer. They are not waited for twice.
    pub(super) unanswered: RefCell<BTreeMap<Listing, Unread>>,
}

impl Served {
    pub async fn discover(client: &Client, rules: &Rules) -> Result<Self> {
        let discovery = &Discovery::new(client);
        // Without discovery, every kind would pass for one that is not installed.
        let groups = discovery.groups().await.map_err(|error| match error.code() {
            Some(403 | 404) => unusable(&error, "check the server's address and the user in the kubeconfig"),
            _ => unusable(&error, error.remedy()),
        })?;
        let answers =
            stream::iter(groups).map(async |group| (within(PAGE_TIMEOUT, discovery.served_in(&group)).await, group));
        let answers: Vec<_> = answers.buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        let written: Vec<_> =
            rules.iter().flat_map(|wait| wait.written_kinds()).map(|written| &written.named).collect();
        let mut served = Self {
            client: client.clone(),
            resources: BTreeMap::new(),
            failed_groups: BTreeMap::new(),
            unanswered: RefCell::default(),
        };
        for (answer, group) in answers {
            match answer {
                Ok(resources) => {
                    for resource in resources {
                        let is_named = written
                            .iter()
                            .any(|it| it.kind == resource.kind && it.version.as_ref() == Some(&resource.version));
                        if let Some(description) = discovery.describe(&resource.kind)
                            && (is_named || !served.resources.contains_key(&resource.kind))
                        {
                            served.resources.insert(resource.kind.clone(), (resource, description));
                        }
                    }
                }
                Err(error) => served.failed_groups.extend(unread(error)?.map(|unread| (group, unread))),
            }
        }
        Ok(served)
    }

    /// The kinds whose objects may say how they are. A CRD can have a status without the subresource, so all do.
    pub(super) fn with_status(&self) -> impl Iterator<Item = &Resource> {
        let all = self.resources.values();
        let has_status =
            |(resource, it): &&(Resource, Description)| it.has_status || !is_builtin_group(resource.kind.group());
        all.filter(has_status).map(|(resource, _)| resource)
    }

    pub(super) fn teach(&self, kinds: &mut Kinds) {
        for (resource, description) in self.resources.values() {
            let info = kinds.learn(&resource.kind);
            info.is_namespaced = Some(resource.namespaced);
            info.short_names.clone_from(&description.short_names);
        }
    }

    /// Whether all the kinds that kubectl would take `word` for are outside namespaces.
    pub fn is_cluster_scoped(&self, word: &str) -> bool {
        let mut kinds = Kinds::default();
        self.teach(&mut kinds);
        let called = kinds.called(word);
        !called.is_empty() && called.iter().all(|kind| kinds.is_namespaced(kind) == Some(false))
    }
}
