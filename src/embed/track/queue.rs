//! The tracker's wake-ups, as the requests that kube's `applier` takes.

use std::{collections::VecDeque, hash::Hash, sync::Arc};

use futures::{
    Stream, StreamExt,
    future::OptionFuture,
    stream::{self, BoxStream, SelectAll},
};
use kube::{
    Resource,
    core::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt},
    runtime::{
        controller::{ReconcileReason, ReconcileRequest},
        reflector::{Lookup, ObjectRef, Store, store::Writer},
        watcher::Event,
    },
};
use tokio::time::sleep_until;

use super::shared::Shared;
use crate::{
    diagnostic::error::{Error, ErrorKind},
    engine::track::{Access, Notice},
};

/// `applier` needs a store. This is all that it holds of an object, which the tracker keeps packed.
pub(super) type Name<K> = PartialObjectMeta<K>;

/// A request from elsewhere.
pub(super) enum Trigger<K: Resource> {
    One(ObjectRef<K>),
    All,
}

pub(super) struct Queue<K: Resource + Clone + 'static>
where
    K::DynamicType: Clone + Eq + Hash,
{
    shared: Arc<Shared>,
    dyntype: K::DynamicType,
    names: Writer<Name<K>>,
    triggers: SelectAll<BoxStream<'static, Trigger<K>>>,
    triggered: VecDeque<ReconcileRequest<Name<K>>>,
}

impl<K: Resource + Clone + 'static> Queue<K>
where
    K::DynamicType: Clone + Eq + Hash,
{
    pub fn new(
        shared: Arc<Shared>,
        dyntype: K::DynamicType,
        triggers: SelectAll<BoxStream<'static, Trigger<K>>>,
    ) -> Self {
        let mut names = Writer::new(dyntype.clone());
        // A read waits for its own cache, so no reconcile need wait for this store.
        names.apply_watcher_event(&Event::InitDone);
        Self { shared, dyntype, names, triggers, triggered: VecDeque::new() }
    }

    pub fn names(&self) -> Store<Name<K>> {
        self.names.as_reader()
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<ReconcileRequest<Name<K>>, Error>> {
        stream::unfold(self, |mut queue| async { Some((queue.next().await, queue)) })
    }

    async fn next(&mut self) -> Result<ReconcileRequest<Name<K>>, Error> {
        loop {
            let (notice, next) = self.shared.with(|tracker| (tracker.take_notice(), tracker.next_notice()));
            match notice {
                Some(Notice::Deleted { namespace, name }) => {
                    self.names.apply_watcher_event(&Event::Delete(named(&namespace, &name)));
                    continue;
                }
                Some(Notice::Woken { namespace, name, cause }) => {
                    let object = named(&namespace, &name);
                    let obj_ref = object.to_object_ref(self.dyntype.clone());
                    if self.names().get(&obj_ref).is_none() {
                        self.names.apply_watcher_event(&Event::Apply(object));
                    }
                    return Ok(ReconcileRequest { obj_ref, reason: ReconcileReason::Custom { reason: cause.into() } });
                }
                Some(Notice::Unreadable(access)) => return Err(unreadable(&K::kind(&self.dyntype), access)),
                None => {}
            }
            if let Some(request) = self.triggered.pop_front() {
                return Ok(request);
            }
            let due = OptionFuture::from(next.map(|due| sleep_until(self.shared.instant_of(due))));
            tokio::select! {
                () = self.shared.notices.notified() => {}
                Some(()) = due => {}
                Some(trigger) = self.triggers.next() => self.take(trigger),
            }
        }
    }

    fn take(&mut self, trigger: Trigger<K>) {
        match trigger {
            Trigger::One(object) => self.triggered.push_back(object.into_kind_unchecked(self.dyntype.clone()).into()),
            Trigger::All => {
                for object in self.names().state() {
                    let obj_ref = object.to_object_ref(self.dyntype.clone());
                    self.triggered.push_back(ReconcileRequest { obj_ref, reason: ReconcileReason::BulkReconcile });
                }
            }
        }
    }
}

fn named<K: Resource>(namespace: &str, name: &str) -> Name<K> {
    let namespace = (!namespace.is_empty()).then(|| namespace.to_owned());
    ObjectMeta { namespace, name: Some(name.to_owned()), ..ObjectMeta::default() }.into_response_partial()
}

fn unreadable(kind: &str, access: Access) -> Error {
    let (error_kind, cause, help) = match access {
        Access::NotInstalled => (ErrorKind::NotInstalled, "the cluster has no such kind", "install its CRD"),
        Access::Forbidden => (ErrorKind::Forbidden, "it is forbidden", "grant `list` and `watch` on it"),
        _ => (ErrorKind::Unreachable, "its list keeps failing", "the log of `tracing` has the cause"),
    };
    Error::new(format!("cannot watch {kind}, since {cause}; retrying meanwhile")).with_kind(error_kind).help(help)
}
