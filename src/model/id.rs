//! Numbers that stand for things. Each sort is a type of its own, so that one cannot be taken for another.

/// Defines such a type. It can index a `Vec` or a slice that holds one element for each id.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub(crate) struct $name(pub u32);

        impl From<usize> for $name {
            fn from(index: usize) -> Self {
                debug_assert!(u32::try_from(index).is_ok());
                Self(u32::try_from(index).unwrap_or(u32::MAX))
            }
        }

        impl<T> std::ops::Index<$name> for [T] {
            type Output = T;

            fn index(&self, id: $name) -> &T {
                &self[id.0 as usize]
            }
        }

        impl<T> std::ops::IndexMut<$name> for [T] {
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.0 as usize]
            }
        }

        impl<T> std::ops::Index<$name> for Vec<T> {
            type Output = T;

            fn index(&self, id: $name) -> &T {
                &self[id.0 as usize]
            }
        }

        impl<T> std::ops::IndexMut<$name> for Vec<T> {
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.0 as usize]
            }
        }
    };
}

id! {
    /// A rule or a wait that runs. No id is used twice, and the first ones are the positions in the first plan.
    RuleId
}
id! {
    /// A step among all those of its rule or wait, nested ones included, in the order in which they run.
    StepId
}
id! {
    /// A watch in a plan. One with a pattern or in other clusters stands for many that run.
    PlannedWatchId
}
id! {
    /// A running watch, and so its store. No id is used twice.
    WatchId
}

id! {
    /// A read of a tracked reconciler, for as long as it is kept.
    ReadId
}

/// The ids from the first on, to zip with a list.
pub(crate) fn ids<I: From<usize>>() -> impl Iterator<Item = I> {
    (0..).map(I::from)
}

impl StepId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
