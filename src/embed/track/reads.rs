//! What each object has read, for a person to look at.

use std::{fmt, marker::PhantomData, sync::Arc};

use kube::{Resource, runtime::reflector::ObjectRef};

use super::shared::Shared;
use crate::engine::track::read::{Read, Seen};

/// Lists what would wake each object of a [`Controller`](super::Controller).
pub struct Reads<K> {
    shared: Arc<Shared>,
    object: PhantomData<fn(K)>,
}

impl<K: Resource> Reads<K> {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, object: PhantomData }
    }

    /// One line for each read, such as `Cluster/default/a: a change of the answer, read at src/main.rs:40`.
    pub fn of(&self, object: &ObjectRef<K>) -> Vec<String> {
        describe(&self.shared, object.namespace.as_deref().unwrap_or_default(), &object.name)
    }
}

pub(super) fn describe(shared: &Shared, namespace: &str, name: &str) -> Vec<String> {
    shared.with(|tracker| tracker.reads_of(namespace, name).into_iter().map(line).collect())
}

fn line(read: &Read) -> String {
    let wakes_on = match read.seen {
        Seen::Versions(_) | Seen::Anything => "any change",
        Seen::Answer(_) => "a change of the answer",
        Seen::Exists => "its deletion",
        Seen::Error => "the end of an error",
    };
    let polled = if read.watch.is_none() { ", polled" } else { "" };
    let place = read.location.map(|at| format!(", read at {}:{}", at.file(), at.line())).unwrap_or_default();
    format!("{}: {wakes_on}{polled}{place}", read.scope)
}

impl<K> Clone for Reads<K> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), object: PhantomData }
    }
}

impl<K> fmt::Debug for Reads<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reads").finish_non_exhaustive()
    }
}
