//! A request to reconcile an object, and its JSON form.

use std::{io, sync::Arc};

use serde::{Serialize, Serializer};
use smol_str::SmolStr;

use super::{change::Event, kind::ObjectKey};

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
    pub(crate) fn write_line(&self, out: &mut impl io::Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")
    }

    /// The request of a resync, whose cause is its target.
    pub(crate) fn generic(rule: &SmolStr, target: ObjectKey, resource_version: SmolStr) -> Self {
        let cause = Cause {
            rule: rule.clone(),
            event: Event::Generic,
            object: target.clone(),
            resource_version,
            catch_up: true,
            order: 0,
        };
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
}

impl Cause {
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
    #[must_use]
    pub fn resource_version(&self) -> &str {
        &self.resource_version
    }

    /// Whether the change was inferred from a list, or is a resync, and was not seen on a watch.
    #[must_use]
    pub fn is_catch_up(&self) -> bool {
        self.catch_up
    }
}

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            rule: &'a str,
            target: KeyJson<'a>,
            cause: CauseJson<'a>,
        }

        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct CauseJson<'a> {
            event: Event,
            #[serde(flatten)]
            object: KeyJson<'a>,
            resource_version: &'a str,
            catch_up: bool,
        }

        #[derive(Serialize)]
        struct KeyJson<'a> {
            group: &'a str,
            kind: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            namespace: Option<&'a str>,
            name: &'a str,
        }

        fn key_json(key: &ObjectKey) -> KeyJson<'_> {
            KeyJson { group: key.group(), kind: key.kind(), namespace: key.namespace(), name: key.name() }
        }

        let cause = CauseJson {
            event: self.cause.event,
            object: key_json(&self.cause.object),
            resource_version: &self.cause.resource_version,
            catch_up: self.cause.catch_up,
        };
        Json { rule: self.rule(), target: key_json(&self.target), cause }.serialize(serializer)
    }
}
