//! The [`Mapper`] trait and its combinators.

pub(crate) mod index;

use std::{marker::PhantomData, sync::Arc};

use kube::{Resource, runtime::reflector::ObjectRef};

use self::index::Index;
use super::lookups::Lookups;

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
    fn then<T: 'static, N: Mapper<T>>(self, next: N) -> impl Mapper<K, Target = N::Target>
    where
        Self: Mapper<K, Target = Arc<T>> + Sized,
    {
        with_lookups(move |object, lookups| {
            self.map(object, lookups).iter().flat_map(|found| next.map(found, lookups)).collect()
        })
    }

    /// Swaps each name that this gives for the object of that name in `index`, now or when it turns up there.
    fn resolve<T>(self, index: Index<T>) -> impl Mapper<K, Target = Arc<T>>
    where
        Self: Mapper<K, Target = ObjectRef<T>> + Sized,
        T: Resource + Send + Sync + 'static,
    {
        index.by_name(self)
    }

    /// Keeps the targets for which `keep` is true.
    fn filter(
        self,
        keep: impl Fn(&Self::Target) -> bool + Send + Sync + 'static,
    ) -> impl Mapper<K, Target = Self::Target>
    where
        Self: Sized,
    {
        with_lookups(move |object, lookups| self.map(object, lookups).into_iter().filter(&keep).collect())
    }

    /// What either mapper gives.
    fn union(self, other: impl Mapper<K, Target = Self::Target>) -> impl Mapper<K, Target = Self::Target>
    where
        Self: Sized,
    {
        with_lookups(move |object, lookups| {
            self.map(object, lookups).into_iter().chain(other.map(object, lookups)).collect()
        })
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

/// A closure that may ask indexes.
struct WithLookups<F, T>(F, PhantomData<fn() -> T>);

fn with_lookups<K, T, F: Fn(&K, &mut Lookups) -> Vec<T>>(map: F) -> WithLookups<F, T> {
    WithLookups(map, PhantomData)
}

impl<K: 'static, T: 'static, F: Fn(&K, &mut Lookups) -> Vec<T> + Send + Sync + 'static> Mapper<K>
    for WithLookups<F, T>
{
    type Target = T;

    fn map(&self, object: &K, lookups: &mut Lookups) -> Vec<T> {
        (self.0)(object, lookups)
    }
}
