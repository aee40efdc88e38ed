//! What a cached read gives its reconciler, and which changes of that wake it.

use std::{
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde::de::DeserializeOwned;

use crate::{
    diagnostic::error::{Error, Result},
    embed::reader::deserialize,
    engine::track::{
        read::{Answer, Found},
        scope::Fields,
    },
    model::value::{Value, decode::Object, digest},
};

/// The objects as `K`. One that does not fit is an error, and is never left out.
pub(super) fn decoded<K: DeserializeOwned + Send + Sync + 'static>(found: &Found) -> Result<Vec<Arc<K>>> {
    let one = |object: &Object| {
        let decoded = catch_unwind(AssertUnwindSafe(|| deserialize(&object.body)));
        decoded.unwrap_or_else(|_| Err("its type panicked".to_owned())).map(Arc::new).map_err(|cause| {
            let slash = if object.namespace.is_empty() { "" } else { "/" };
            Error::new(format!("cannot read {}{slash}{}: {cause}", object.namespace, object.name))
        })
    };
    found.decoded(|objects| objects.iter().map(one).collect())
}

/// What `closure` makes of the objects. Its panic must not reach the watches, which other readers need.
pub(super) fn ask<K, T>(found: &Found, closure: &impl Fn(&[Arc<K>]) -> T) -> Result<T>
where
    K: DeserializeOwned + Send + Sync + 'static,
{
    let objects = decoded::<K>(found)?;
    catch_unwind(AssertUnwindSafe(|| closure(&objects))).map_err(|_| Error::new("the closure of a read panicked"))
}

pub(super) struct ByClosure<K, T, F> {
    closure: Arc<F>,
    /// `None` if it failed.
    answer: Option<T>,
    kind: PhantomData<fn(K)>,
}

impl<K, T, F> ByClosure<K, T, F>
where
    K: DeserializeOwned + Send + Sync + 'static,
    T: PartialEq,
    F: Fn(&[Arc<K>]) -> T,
{
    pub fn new(closure: Arc<F>, found: &Found) -> Self {
        Self { answer: ask(found, &*closure).ok(), closure, kind: PhantomData }
    }

    fn is_same(&self, other: Option<&T>) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.answer.as_ref() == other)).unwrap_or(false)
    }
}

impl<K, T, F> Answer for ByClosure<K, T, F>
where
    K: DeserializeOwned + Send + Sync + 'static,
    T: PartialEq + Send,
    F: Fn(&[Arc<K>]) -> T + Send + Sync,
{
    fn is_true_of(&self, found: &Found) -> bool {
        self.is_same(ask(found, &*self.closure).ok().as_ref())
    }

    fn update(&mut self, found: &Found) -> bool {
        let answer = ask(found, &*self.closure).ok();
        let is_news = !self.is_same(answer.as_ref());
        self.answer = answer;
        is_news
    }
}

/// The fields that a type has, but for the resource version.
pub(super) struct ByFields {
    fields: Arc<Fields>,
    digest: u64,
}

impl ByFields {
    pub fn new(fields: Arc<Fields>, found: &Found) -> Self {
        Self { digest: digest_of(&fields, found), fields }
    }
}

fn digest_of(fields: &Fields, found: &Found) -> u64 {
    let but = |value: &Value, left_out: &[&str]| {
        digest(value.entries().iter().filter(|(key, _)| !left_out.contains(&key.as_str())).collect::<Vec<_>>())
    };
    let one = |object: &Object| {
        // The cache may hold more, for another reader.
        let body = fields.projection.trim(&object.body);
        let metadata = but(body.field("metadata"), &["resourceVersion", "managedFields"]);
        digest((&object.namespace, &object.name, but(&body, &["metadata"]), metadata))
    };
    found.objects.iter().map(one).fold(0, u64::wrapping_add)
}

impl Answer for ByFields {
    fn is_true_of(&self, found: &Found) -> bool {
        self.digest == digest_of(&self.fields, found)
    }

    fn update(&mut self, found: &Found) -> bool {
        let digest = digest_of(&self.fields, found);
        std::mem::replace(&mut self.digest, digest) != digest
    }
}
