//! The [`Predicate`] trait and its combinators. Their meaning is in [`Change`] and [`Verdict`].

use std::sync::Arc;

use crate::model::change::{Change, Verdict};

/// Decides whether a change to an object of type `K` matters.
///
/// Build one from [`became`], [`ceased`], [`flipped`], [`changed`], [`holds`], [`not`] and
/// [`Expression`](crate::Expression), which know what can be told when history is missing. A closure from a
/// [`Change`] to a `bool` is a predicate too, but it is not asked about a [gap](Change::Gap) or about what has
/// [vanished](Change::Vanished): there it counts as unknown, and so passes.
///
/// ```
/// use k8s_openapi::api::core::v1::Node;
/// use kubewake::{Change, Predicate, Verdict, became, changed, not};
///
/// fn cordoned(node: &Node) -> bool {
///     node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
/// }
/// let relabelled = changed(|node: &Node| node.metadata.labels.clone());
/// let predicate = relabelled.and(not(became(cordoned)));
///
/// let node = Node::default();
/// assert_eq!(predicate.test(Change::Updated { old: &node, new: &node }), Verdict::No);
/// assert_eq!(predicate.test(Change::Gap { last: Some(&node), new: &node }), Verdict::Unknown);
/// ```
pub trait Predicate<K: 'static>: Send + Sync + 'static {
    /// The verdict on one change. It must be [`Verdict::Unknown`] if unseen history could make it either.
    fn test(&self, change: Change<&K>) -> Verdict;

    /// Holds if both do.
    fn and(self, other: impl Predicate<K>) -> impl Predicate<K>
    where
        Self: Sized,
    {
        three_valued(move |change| self.test(change).and(|| other.test(change)))
    }

    /// Holds if either does.
    fn or(self, other: impl Predicate<K>) -> impl Predicate<K>
    where
        Self: Sized,
    {
        three_valued(move |change| self.test(change).or(|| other.test(change)))
    }
}

impl<K: 'static, F: Fn(Change<&K>) -> bool + Send + Sync + 'static> Predicate<K> for F {
    fn test(&self, change: Change<&K>) -> Verdict {
        if change.is_catch_up() { Verdict::Unknown } else { self(change).into() }
    }
}

/// For sharing a predicate, or choosing one at run time as an `Arc<dyn Predicate<K>>`.
impl<K: 'static, P: Predicate<K> + ?Sized> Predicate<K> for Arc<P> {
    fn test(&self, change: Change<&K>) -> Verdict {
        P::test(self, change)
    }
}

/// Holds if `predicate` does not. What is unknown stays unknown.
pub fn not<K: 'static>(predicate: impl Predicate<K>) -> impl Predicate<K> {
    three_valued(move |change| !predicate.test(change))
}

/// `state` is true of the object now, or was when it was deleted. This is known even after a gap.
pub fn holds<K: 'static>(state: impl Fn(&K) -> bool + Send + Sync + 'static) -> impl Predicate<K> {
    three_valued(move |change| state(change.object()).into())
}

/// `state` was false and is true, or the object is created with it true.
///
/// After a gap it is unknown if `state` is true now, and otherwise false.
pub fn became<K: 'static>(state: impl Fn(&K) -> bool + Send + Sync + 'static) -> impl Predicate<K> {
    three_valued(move |change| change.became(|object| state(object).into()))
}

/// `state` was true and is false, or the object is deleted with it true.
///
/// After a gap it is unknown if `state` is false now, and otherwise false.
pub fn ceased<K: 'static>(state: impl Fn(&K) -> bool + Send + Sync + 'static) -> impl Predicate<K> {
    three_valued(move |change| change.ceased(|object| state(object).into()))
}

/// Either [`became`] or [`ceased`].
pub fn flipped<K: 'static>(state: impl Fn(&K) -> bool + Send + Sync + 'static) -> impl Predicate<K> {
    three_valued(move |change| change.flipped(|object| state(object).into()))
}

/// `value` differs between the old object and the new, or the object is created or deleted.
///
/// After a gap it is unknown, since the value may have changed and changed back.
pub fn changed<K: 'static, V: PartialEq>(value: impl Fn(&K) -> V + Send + Sync + 'static) -> impl Predicate<K> {
    three_valued(move |change| change.changed(|old, new| (value(old) != value(new)).into()))
}

/// A closure that answers for gaps itself.
struct ThreeValued<F>(F);

fn three_valued<K, F: Fn(Change<&K>) -> Verdict>(test: F) -> ThreeValued<F> {
    ThreeValued(test)
}

impl<K: 'static, F: Fn(Change<&K>) -> Verdict + Send + Sync + 'static> Predicate<K> for ThreeValued<F> {
    fn test(&self, change: Change<&K>) -> Verdict {
        (self.0)(change)
    }
}
