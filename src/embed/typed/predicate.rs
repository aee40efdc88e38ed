//! The [`Predicate`] trait and its combinators. Their meaning is in [`Change`] and [`Verdict`].

use std::{any::type_name, fmt, sync::Arc};

use super::shown_call;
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
    fn and(self, other: impl Predicate<K>) -> BoxPredicate<K>
    where
        Self: Sized,
    {
        let first = self.boxed();
        let other = other.boxed();
        BoxPredicate::new(format!("{first:?}.and({other:?})"), move |change| {
            first.test(change).and(|| other.test(change))
        })
    }

    /// Holds if either does.
    fn or(self, other: impl Predicate<K>) -> BoxPredicate<K>
    where
        Self: Sized,
    {
        let first = self.boxed();
        let other = other.boxed();
        BoxPredicate::new(format!("{first:?}.or({other:?})"), move |change| {
            first.test(change).or(|| other.test(change))
        })
    }

    /// Gives it the one type that can be cloned and printed.
    fn boxed(self) -> BoxPredicate<K>
    where
        Self: Sized,
    {
        BoxPredicate::new(type_name::<Self>(), move |change| self.test(change))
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
pub fn not<K: 'static>(predicate: impl Predicate<K>) -> BoxPredicate<K> {
    let predicate = predicate.boxed();
    BoxPredicate::new(format!("not({predicate:?})"), move |change| !predicate.test(change))
}

/// `state` is true of the object now, or was when it was deleted. This is known even after a gap.
pub fn holds<K: 'static>(state: impl Fn(&K) -> bool + Send + Sync + 'static) -> BoxPredicate<K> {
    BoxPredicate::new(shown_call("holds", &state), move |change| state(change.object()).into())
}

/// `state` was false and is true, or the object is created with it true.
///
/// After a gap it is unknown if `state` is true now, and otherwise false.
pub fn became<K: 'static>(state: impl Fn(&K) -> bool + Send + Sync + 'static) -> BoxPredicate<K> {
    BoxPredicate::new(shown_call("became", &state), move |change| change.became(|object| state(object).into()))
}

/// `state` was true and is false, or the object is deleted with it true.
///
/// After a gap it is unknown if `state` is false now, and otherwise false.
pub fn ceased<K: 'static>(state: impl Fn(&K) -> bool + Send + Sync + 'static) -> BoxPredicate<K> {
    BoxPredicate::new(shown_call("ceased", &state), move |change| change.ceased(|object| state(object).into()))
}

/// Either [`became`] or [`ceased`].
pub fn flipped<K: 'static>(state: impl Fn(&K) -> bool + Send + Sync + 'static) -> BoxPredicate<K> {
    BoxPredicate::new(shown_call("flipped", &state), move |change| change.flipped(|object| state(object).into()))
}

/// `value` differs between the old object and the new, or the object is created or deleted.
///
/// After a gap it is unknown, since the value may have changed and changed back.
pub fn changed<K: 'static, V: PartialEq>(value: impl Fn(&K) -> V + Send + Sync + 'static) -> BoxPredicate<K> {
    BoxPredicate::new(shown_call("changed", &value), move |change| {
        change.changed(|old, new| (value(old) != value(new)).into())
    })
}

/// A predicate of any type, which can be cloned, printed and kept in a list. The functions of this crate give one, and
/// so does every combination.
///
/// ```
/// use k8s_openapi::api::core::v1::Node;
/// use kubewake::{BoxPredicate, Expression, Predicate, became};
///
/// fn labelled(node: &Node) -> bool {
///     node.metadata.labels.is_some()
/// }
/// let deleting: BoxPredicate<Node> = Expression::new("deleting()")?.boxed();
/// let either = became(labelled).or(deleting.clone());
/// assert!(format!("{either:?}").ends_with("labelled).or(Expression(deleting()))"));
/// # Ok::<(), kubewake::Error>(())
/// ```
pub struct BoxPredicate<K> {
    test: Arc<Test<K>>,
    shown: Arc<str>,
}

type Test<K> = dyn Fn(Change<&K>) -> Verdict + Send + Sync;

impl<K: 'static> BoxPredicate<K> {
    /// Unlike a user's closure, `test` answers for gaps itself.
    pub(super) fn new(
        shown: impl Into<Arc<str>>,
        test: impl Fn(Change<&K>) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        Self { test: Arc::new(test), shown: shown.into() }
    }
}

impl<K: 'static> Predicate<K> for BoxPredicate<K> {
    fn test(&self, change: Change<&K>) -> Verdict {
        (self.test)(change)
    }

    fn boxed(self) -> Self {
        self
    }
}

impl<K> Clone for BoxPredicate<K> {
    fn clone(&self) -> Self {
        Self { test: self.test.clone(), shown: self.shown.clone() }
    }
}

impl<K> fmt::Debug for BoxPredicate<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}
