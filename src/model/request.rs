//! A request to reconcile an object, and its JSON form.

use std::{io, sync::Arc, time::Instant};

use serde::{Serialize, Serializer};
use smol_str::SmolStr;

use super::{change::Event, cluster::Remote, group_kind::GroupKind, kind::ObjectKey};

/// "Reconcile this object now", and why.
///
/// It serialises to the JSON that every sink writes.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(PartialEq))]
pub struct Request {
    pub(crate) target: ObjectKey,
    pub(crate) cause: Arc<Cause>,
}

impl Request {
    /// The name of the rule that fired.
    #[must_use]
    pub fn rule(&self) -> &str {
        &self.cause.rule
    }

    /// The object to reconcile.
    #[must_use]
    pub fn target(&self) -> &ObjectKey {
        &self.target
    }

    /// What happened.
    #[must_use]
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// Writes the line of JSON that `replay` and the sinks give.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) fn write_line(&self, out: &mut impl io::Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")
    }

    /// The request of a resync, whose cause is its target.
    pub(crate) fn generic(rule: &SmolStr, target: ObjectKey, resource_version: SmolStr) -> Self {
        let cause = Cause { catch_up: true, ..Cause::new(rule, Event::Generic, target.clone(), resource_version) };
        Self { target, cause: Arc::new(cause) }
    }
}

/// The change that led to a request.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(PartialEq))]
pub struct Cause {
    pub(crate) rule: SmolStr,
    pub(crate) event: Event,
    pub(crate) object: ObjectKey,
    pub(crate) resource_version: SmolStr,
    pub(crate) catch_up: bool,
    /// Higher is newer. Resource versions cannot tell, since they are ordered within one kind at best.
    pub(crate) order: u64,
    /// Where the object is, unless that is the home cluster.
    pub(crate) cluster: Option<Remote>,
    /// For a wait: how far the watch of each of its kinds had come.
    pub(crate) versions: Option<Versions>,
    /// When this process learnt of it.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) seen: Instant,
}

pub(crate) type Versions = Arc<[(GroupKind, SmolStr)]>;

impl Cause {
    /// One that is live, at home, and older than any other.
    pub(crate) fn new(rule: &SmolStr, event: Event, object: ObjectKey, resource_version: SmolStr) -> Self {
        Self {
            rule: rule.clone(),
            event,
            object,
            resource_version,
            catch_up: Default::default(),
            order: Default::default(),
            cluster: Option::default(),
            versions: Option::default(),
            seen: Instant::now(),
        }
    }

    /// What happened to the object.
    #[must_use]
    pub fn event(&self) -> Event {
        self.event
    }

    /// The object that it happened to.
    #[must_use]
    pub fn object(&self) -> &ObjectKey {
        &self.object
    }

    /// The object's version then. A consumer with a cache of its own can wait for it.
    ///
    /// It is empty for an object in another cluster, which no cache of the home cluster will ever show.
    #[must_use]
    pub fn resource_version(&self) -> &str {
        if self.cluster.is_some() { "" } else { &self.resource_version }
    }

    /// If the object is in another cluster: `namespace/name` of the object that stands for that cluster.
    #[must_use]
    pub fn cluster(&self) -> Option<String> {
        self.cluster.as_ref().map(ToString::to_string)
    }

    /// Whether the change was inferred from a list, or is a resync, and was not seen on a watch.
    #[must_use]
    pub fn is_catch_up(&self) -> bool {
        self.catch_up
    }
}

/// An object's identity, in a request or a finding.
#[derive(Serialize)]
pub(crate) struct KeyJson<'a> {
    group: &'a str,
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    name: &'a str,
}

impl<'a> KeyJson<'a> {
    pub fn of(key: &'a ObjectKey) -> Self {
        Self { group: key.group(), kind: key.kind(), namespace: key.namespace(), name: key.name() }
    }
}

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Json<'a> {
            rule: &'a str,
            target: KeyJson<'a>,
            cause: CauseJson<'a>,
            #[serde(skip_serializing_if = "Option::is_none")]
            resource_versions: Option<Vec<VersionJson<'a>>>,
        }

        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct VersionJson<'a> {
            group: &'a str,
            kind: &'a str,
            resource_version: &'a str,
        }

        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct CauseJson<'a> {
            event: Event,
            #[serde(flatten)]
            object: KeyJson<'a>,
            resource_version: &'a str,
            catch_up: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            cluster: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            remote_resource_version: Option<&'a str>,
        }

        let cause = CauseJson {
            event: self.cause.event,
            object: KeyJson::of(&self.cause.object),
            resource_version: self.cause.resource_version(),
            catch_up: self.cause.catch_up,
            cluster: self.cause.cluster(),
            remote_resource_version: self.cause.cluster.as_ref().map(|_| self.cause.resource_version.as_str()),
        };
        let resource_versions = self.cause.versions.as_deref().map(|versions| {
            versions
                .iter()
                .map(|(kind, resource_version)| VersionJson {
                    group: kind.group(),
                    kind: kind.kind(),
                    resource_version,
                })
                .collect::<Vec<_>>()
        });
        Json { rule: self.rule(), target: KeyJson::of(&self.target), cause, resource_versions }.serialize(serializer)
    }
}
