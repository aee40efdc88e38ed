//! The clauses of the waking rule. Each prevents a loss, which the simulation shows by switching it off.

/// What makes a waiter count as changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clause {
    /// It has been created, or has come to have work.
    NewWork,
    /// The name that a `ref` or an `owner` asks for.
    AskedName,
    /// The keys or the selector that any other step asks for.
    AskedKeys,
    /// The objects that a step gives.
    Given,
    TestValue,
    /// The fields that an expression reads, if it fails.
    FieldsOfFailure,
    /// What tests and `where` read of the waiter.
    FieldsOfWaiter,
    PassedInstants,
    /// A `says` has turned true.
    Says,
    /// A list has found an object new or changed, so its history is unknown.
    Gap,
    /// A kind has been listed again, so an object may have come and gone unseen.
    Relist,
}

#[cfg(test)]
thread_local! {
    pub(crate) static SWITCHED_OFF: std::cell::Cell<Option<Clause>> = const { std::cell::Cell::new(None) };
}

impl Clause {
    pub(super) fn applies(self) -> bool {
        #[cfg(test)]
        return SWITCHED_OFF.get() != Some(self);
        #[cfg(not(test))]
        true
    }
}
