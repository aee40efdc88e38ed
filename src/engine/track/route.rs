//! Chooses the watch that serves a read: the widest one that is allowed.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{
    Access, Cache, Tracker,
    expectations::Freshness,
    scope::{ApiKind, Fields, Scope},
};
use crate::{
    engine::{
        store::index::IndexSpec,
        watches::{spec::WatchSpec, subscriber::Subscriber, watch::Watch},
    },
    model::{id::WatchId, sequence::Sequence},
};

/// Each watch of a single object holds a connection, so there are at most this many.
const MAX_WATCHES_BY_NAME: usize = 100;

/// Where the answer to a read comes from, and what tells of its changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// A first list is under way, so ask again.
    Wait,
    Cache(WatchId),
    /// The cache lacks a change that should be on its way. Ask again, or else ask the server.
    Behind(WatchId),
    /// The cache may lack a change, so ask the server.
    InDoubt(WatchId),
    /// Ask the server. The watch holds only versions.
    Versions(WatchId),
    /// The watch tells when that ends.
    NotInstalled(WatchId),
    /// No watch works, so ask the server now and at each poll.
    Poll,
}

impl Route {
    pub fn watch(self) -> Option<WatchId> {
        match self {
            Self::Cache(watch)
            | Self::Behind(watch)
            | Self::InDoubt(watch)
            | Self::Versions(watch)
            | Self::NotInstalled(watch) => Some(watch),
            Self::Wait | Self::Poll => None,
        }
    }
}

/// What a watch is asked for. Several may lead to one watch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Demand {
    kind: Arc<ApiKind>,
    fields: u64,
    namespace: SmolStr,
    name: Option<SmolStr>,
    is_for_lists: bool,
}

#[derive(Clone, Copy)]
enum Width {
    Cluster,
    Namespace,
    Name,
}

impl Tracker {
    /// For a read that began at `began`. It starts the watches that it needs.
    pub fn route(&mut self, scope: &Scope, fields: &Fields, began: Sequence) -> Route {
        // A wide watch would hold the data of every other Secret.
        let is_secret = scope.kind.named.kind.is_secret() && fields.projection.touches_secret_values();
        let plan: [(Width, &Fields); 3] = if is_secret && !self.options.caches_secrets {
            [(Width::Name, fields), (Width::Cluster, Fields::identity()), (Width::Namespace, Fields::identity())]
        } else {
            [(Width::Cluster, fields), (Width::Namespace, fields), (Width::Name, fields)]
        };
        for (width, kept) in plan {
            let Some(watch) = self.watch_for(scope, width, kept) else { continue };
            let cache = self.cache(watch);
            cache.is_used = true;
            return match cache.access {
                Access::Pending => Route::Wait,
                Access::NotInstalled => Route::NotInstalled(watch),
                Access::Forbidden => continue,
                Access::Failing => Route::Poll,
                Access::Readable if kept.id != fields.id => Route::Versions(watch),
                Access::Readable => self.route_by_freshness(watch, scope, began),
            };
        }
        Route::Poll
    }

    /// For the object that is being reconciled.
    pub fn route_to_primary(&mut self, scope: &Scope, began: Sequence) -> Route {
        self.route_by_freshness(self.primary, scope, began)
    }

    fn route_by_freshness(&mut self, watch: WatchId, scope: &Scope, began: Sequence) -> Route {
        match self.cache(watch).expectations.freshness(scope, began) {
            Freshness::Fresh => Route::Cache(watch),
            Freshness::Behind => Route::Behind(watch),
            Freshness::InDoubt => Route::InDoubt(watch),
        }
    }

    fn watch_for(&mut self, scope: &Scope, width: Width, fields: &Fields) -> Option<WatchId> {
        let has_namespace = !scope.namespace.is_empty();
        // A controller of one namespace has no use for the objects of all.
        let is_confined = has_namespace && !self.watches[self.primary].spec.namespaces.is_empty();
        let (namespace, name) = match width {
            Width::Cluster if !is_confined => (SmolStr::default(), None),
            Width::Namespace if has_namespace => (scope.namespace.clone(), None),
            // These would end the value in a field selector.
            Width::Name => {
                (scope.namespace.clone(), Some(scope.name().filter(|name| !name.contains([',', '=', '\\']))?))
            }
            Width::Cluster | Width::Namespace => return None,
        };
        let is_for_lists = scope.name().is_none();
        let demand =
            Demand { kind: scope.kind.clone(), fields: fields.id, namespace, name: name.cloned(), is_for_lists };
        if let Some(known) = self.demands.get(&demand) {
            return Some(*known);
        }
        if name.is_some() && self.watches_by_name >= MAX_WATCHES_BY_NAME {
            return None;
        }
        Some(self.subscribe(demand, fields))
    }

    fn subscribe(&mut self, demand: Demand, fields: &Fields) -> WatchId {
        let spec = WatchSpec {
            namespaces: Some(demand.namespace.clone()).filter(|it| !it.is_empty()).into_iter().collect(),
            name: demand.name.clone(),
            ..WatchSpec::all_of(demand.kind.named.clone(), fields.projection.clone())
        };
        let indexes = demand.is_for_lists.then_some(IndexSpec::Labels).into_iter().collect();
        let has_the_scope = |watch: &Watch<()>| {
            let other = &watch.spec;
            !other.is_selective()
                && (&other.kind, &other.namespaces, &other.name) == (&spec.kind, &spec.namespaces, &spec.name)
        };
        let watch = self.watches.subscribe(&spec, Subscriber { indexes, ..Subscriber::new(()) }, has_the_scope);
        self.caches.entry(watch).or_insert_with(|| {
            self.watches_by_name += usize::from(spec.name.is_some());
            Cache::default()
        });
        self.demands.insert(demand, watch);
        watch
    }

    /// Stops each watch that has no reads, and that nobody has asked for since the last call.
    pub fn stop_idle_watches(&mut self) {
        self.caches.retain(|id, cache| {
            let is_needed = *id == self.primary || cache.access == Access::Pending || !cache.reads.is_empty();
            if std::mem::replace(&mut cache.is_used, is_needed) || is_needed {
                return true;
            }
            self.watches_by_name -= usize::from(self.watches[*id].spec.name.is_some());
            self.watches.unsubscribe(*id, |()| true);
            false
        });
        self.demands.retain(|_, watch| self.caches.contains_key(watch));
    }
}
