//! The engine's objects as Rust types.

use std::fmt;

use kube::{Resource, runtime::reflector::ObjectRef};
use serde::de::DeserializeOwned;

use super::typed::kind::Kind;
use crate::{
    diagnostic::error::Error,
    language::step,
    model::{kind::KindRef, value::Value},
};

/// The engine's copies of the kinds that a [mapper](crate::Registry::mapper) says it reads.
///
/// What a mapper asks here is remembered. If the answer changes while the watch may still be catching up, the mapper is
/// run again. Asking for a kind that was not declared is an error.
pub struct Reader<'a> {
    pub(super) objects: &'a mut dyn step::Reader,
}

impl Reader<'_> {
    /// The object of that name, if there is one.
    pub fn get<T>(&mut self, name: &ObjectRef<T>) -> Result<Option<T>, Error>
    where
        T: Resource + DeserializeOwned,
        T::DynamicType: Clone,
    {
        let kind = Kind::<T>::with(name.dyntype.clone()).named();
        let found = self.objects.get(&kind.kind, name.namespace.as_deref().unwrap_or_default(), &name.name);
        found.and_then(|found| found.map(|object| decode(&kind, &object)).transpose()).map_err(Error::new)
    }

    /// The objects of a kind in one namespace, or in all of them, in the order of their names.
    pub fn list<T: Resource + DeserializeOwned>(
        &mut self,
        kind: &Kind<T>,
        namespace: Option<&str>,
    ) -> Result<Vec<T>, Error> {
        let kind = kind.named();
        let found = self.objects.list(&kind.kind, namespace);
        found.and_then(|found| found.iter().map(|object| decode(&kind, object)).collect()).map_err(Error::new)
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

/// `object` as a `T`, which is the type for `kind`. The error holds none of the object's values.
pub(super) fn decode<T: DeserializeOwned>(kind: &KindRef, object: &Value) -> Result<T, String> {
    let wanted = kind.kind.api_version(kind.version.as_deref().unwrap_or_default());
    let found = object.field("apiVersion").as_str();
    if found != wanted {
        return Err(format!("it is written for {wanted}, and this {} is of the version `{found}`", kind.kind.kind()));
    }
    deserialize(object)
}

/// The error names the field, and holds none of the object's values.
pub(super) fn deserialize<T: DeserializeOwned>(object: &Value) -> Result<T, String> {
    serde_json::from_value(object.to_json()).map_err(|error| {
        // Keeping track of the path is slow, so that is left to a second try.
        let failed = serde_path_to_error::deserialize::<_, T>(object.to_json()).err();
        let path = failed.map(|failed| failed.path().to_string()).unwrap_or_default();
        // The name of a missing field comes from the type. serde's other messages quote the object.
        let cause = match error.to_string() {
            missing if missing.starts_with("missing field `") && path == "." => missing,
            missing if missing.starts_with("missing field `") => format!("{missing} in `{path}`"),
            _ => format!("a field has a value that the type cannot hold, at `{path}`"),
        };
        format!("the object is no `{}`: {cause}", std::any::type_name::<T>())
    })
}
