//! Why a waiter is requested, and how its request says so.

use std::sync::Arc;

use super::node::Name;
use crate::{
    engine::{context::Context, watches::watch::Watch},
    language::rules::Wait,
    model::{
        change::{Event, version_order},
        request::{Cause, Versions},
        sequence::Sequence,
    },
};

/// Why a waiter is to be requested.
#[derive(Clone)]
pub(super) enum Reason {
    Object(Arc<Cause>),
    /// The waiter itself is named as the cause.
    Waiter {
        event: Event,
        catch_up: bool,
    },
}

pub(super) const AT_START: Reason = Reason::Waiter { event: Event::Create, catch_up: true };
pub(super) const AFTER_A_LIST: Reason = Reason::Waiter { event: Event::Generic, catch_up: true };
pub(super) const ON_TIME: Reason = Reason::Waiter { event: Event::Generic, catch_up: false };

impl Reason {
    pub(super) fn is_catch_up(&self) -> bool {
        match self {
            Self::Object(cause) => cause.catch_up,
            Self::Waiter { catch_up, .. } => *catch_up,
        }
    }
}

/// Makes the causes of requests that leave together, which share what they can.
#[derive(Default)]
pub(super) struct CauseBuilder {
    versions: Option<Versions>,
    /// A cause as it was noted, and as it is sent.
    last: Option<(Arc<Cause>, Arc<Cause>)>,
}

impl CauseBuilder {
    pub(super) fn cause(&mut self, context: &Context<'_, Wait>, waiter: &Name, reason: Reason) -> Arc<Cause> {
        let versions = Some(self.versions.get_or_insert_with(|| versions(context)).clone());
        let order = Sequence::now().0;
        match reason {
            Reason::Object(noted) => {
                let shared = self.last.take().filter(|(last, _)| Arc::ptr_eq(last, &noted));
                let sent = shared
                    .map_or_else(|| Arc::new(Cause { versions, order, ..Cause::clone(&noted) }), |(_, sent)| sent);
                self.last.insert((noted, sent)).1.clone()
            }
            Reason::Waiter { event, catch_up } => {
                let store = &context.watches[waiter.watch].store;
                let version = store.find(&waiter.namespace, &waiter.name).map(|slot| store.get(slot).resource_version);
                let cause = Cause::new(
                    &context.planned.rule.name,
                    event,
                    waiter.key(context.watches),
                    version.unwrap_or_default(),
                );
                Arc::new(Cause { catch_up, order, versions, ..cause })
            }
        }
    }
}

/// How far each of the wait's kinds at home has come. A consumer whose cache is behind that must look again.
fn versions(context: &Context<'_, Wait>) -> Versions {
    let is_at_home = |watch: &&Watch| watch.spec.cluster.is_none();
    let own = context.own.all().map(|watch| &context.watches[watch]).filter(is_at_home);
    // In a reload a kind may have two watches, and this request may take the place of one from the faster of them.
    let alike = own.flat_map(|watch| context.watches.of_kind(&watch.spec.kind.kind));
    let at_home = alike.map(|watch| &context.watches[*watch]).filter(is_at_home);
    let streams = at_home.flat_map(|watch| watch.streams.iter().map(|stream| (&watch.spec.kind.kind, &stream.version)));
    let mut all: Vec<_> = streams.filter(|(_, version)| !version.is_empty()).collect();
    all.sort_unstable_by_key(|(kind, version)| (*kind, std::cmp::Reverse(version_order(version))));
    all.dedup_by_key(|(kind, _)| *kind);
    all.into_iter().map(|(kind, version)| (kind.clone(), version.clone())).collect()
}
