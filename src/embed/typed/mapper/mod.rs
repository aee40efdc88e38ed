//! The [`Mapper`] trait and its combinators.

pub(crate) mod index;

use std::{any::type_name, fmt, sync::Arc};

use kube::{Resource, runtime::reflector::ObjectRef};

use self::index::Index;
use super::{
    lookups::{Id, Lookups},
    shown_call,
};

/// Leads from an object of type `K` to others.
///
/// A closure from `&K` to anything iterable is one. [`Kind`](crate::Kind) has mappers that follow owners and
/// references, which give an [`ObjectRef`]; [`Index`] has lookups, which give whole objects in an [`Arc`].
///
/// ```
/// use k8s_openapi::api::{
///     apps::v1::{Deployment, ReplicaSet},
///     core::v1::{Node, Pod},
/// };
/// use kubewake::{Index, Mapper, kind};
///
/// # fn example(pods_by_node: Index<Pod>, replica_sets: Index<ReplicaSet>) {
/// let node_to_deployments = pods_by_node
///     .lookup(|node: &Node| node.metadata.name.clone())
///     .filter(|pod| pod.metadata.deletion_timestamp.is_none())
///     .then(kind::<ReplicaSet>().owners())
///     .resolve(replica_sets)
///     .then(kind::<Deployment>().owners());
/// # }
/// ```
pub trait Mapper<K: 'static>: Send + Sync + 'static {
    /// What it gives.
    type Target: 'static;

    /// The targets of one state of an object. Pass `lookups` on to any mapper that this one calls.
    fn map(&self, object: &K, lookups: &mut Lookups) -> Vec<Self::Target>;

    /// Runs `next` on each object that this gives.
    fn then<T: 'static, N: Mapper<T>>(self, next: N) -> BoxMapper<K, N::Target>
    where
        Self: Mapper<K, Target = Arc<T>> + Sized,
    {
        let first = self.boxed();
        let next = next.boxed();
        BoxMapper::new(format!("{first:?}.then({next:?})"), move |object, lookups| {
            first.map(object, lookups).iter().flat_map(|found| next.map(found, lookups)).collect()
        })
    }

    /// Swaps each name that this gives for the object of that name in `index`, now or when it turns up there.
    fn resolve<T>(self, index: Index<T>) -> BoxMapper<K, Arc<T>>
    where
        Self: Mapper<K, Target = ObjectRef<T>> + Sized,
        T: Resource + Send + Sync + 'static,
    {
        index.by_name(self.boxed())
    }

    /// Keeps the targets for which `keep` is true.
    fn filter(self, keep: impl Fn(&Self::Target) -> bool + Send + Sync + 'static) -> BoxMapper<K, Self::Target>
    where
        Self: Sized,
    {
        let inner = self.boxed();
        BoxMapper::new(format!("{inner:?}.{}", shown_call("filter", &keep)), move |object, lookups| {
            inner.map(object, lookups).into_iter().filter(&keep).collect()
        })
    }

    /// What either mapper gives.
    fn union(self, other: impl Mapper<K, Target = Self::Target>) -> BoxMapper<K, Self::Target>
    where
        Self: Sized,
    {
        let first = self.boxed();
        let other = other.boxed();
        BoxMapper::new(format!("{first:?}.union({other:?})"), move |object, lookups| {
            first.map(object, lookups).into_iter().chain(other.map(object, lookups)).collect()
        })
    }

    /// Gives it the one type that can be cloned and printed.
    fn boxed(self) -> BoxMapper<K, Self::Target>
    where
        Self: Sized,
    {
        BoxMapper::new(type_name::<Self>(), move |object, lookups| self.map(object, lookups))
    }
}

impl<K: 'static, F, I> Mapper<K> for F
where
    F: Fn(&K) -> I + Send + Sync + 'static,
    I: IntoIterator<Item: 'static>,
{
    type Target = I::Item;

    fn map(&self, object: &K, _: &mut Lookups) -> Vec<I::Item> {
        self(object).into_iter().collect()
    }
}

/// A mapper of any type from `K` to `T`, which can be cloned, printed and kept in a list. [`Kind`](crate::Kind) and
/// [`Index`] give one, and so does every combination. [`Mapper::boxed`] makes one of any other mapper.
pub struct BoxMapper<K, T> {
    id: Id,
    map: Arc<Map<K, T>>,
    shown: Arc<str>,
}

type Map<K, T> = dyn Fn(&K, &mut Lookups) -> Vec<T> + Send + Sync;

impl<K: 'static, T: 'static> BoxMapper<K, T> {
    pub(super) fn new(
        shown: impl Into<Arc<str>>,
        map: impl Fn(&K, &mut Lookups) -> Vec<T> + Send + Sync + 'static,
    ) -> Self {
        Self { id: Id::new(), map: Arc::new(map), shown: shown.into() }
    }

    /// [`Mapper::then`], with no need to import the trait.
    pub fn then<U: 'static, N: Mapper<U>>(self, next: N) -> BoxMapper<K, N::Target>
    where
        Self: Mapper<K, Target = Arc<U>>,
    {
        Mapper::then(self, next)
    }

    /// [`Mapper::resolve`], with no need to import the trait.
    pub fn resolve<U>(self, index: Index<U>) -> BoxMapper<K, Arc<U>>
    where
        Self: Mapper<K, Target = ObjectRef<U>>,
        U: Resource + Send + Sync + 'static,
    {
        Mapper::resolve(self, index)
    }
}

impl<K: 'static, T: 'static> Mapper<K> for BoxMapper<K, T> {
    type Target = T;

    fn map(&self, object: &K, lookups: &mut Lookups) -> Vec<T> {
        lookups.within(self.id, |lookups| (self.map)(object, lookups))
    }

    fn boxed(self) -> Self {
        self
    }
}

impl<K, T> Clone for BoxMapper<K, T> {
    fn clone(&self) -> Self {
        Self { id: self.id, map: self.map.clone(), shown: self.shown.clone() }
    }
}

impl<K, T> fmt::Debug for BoxMapper<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
