//! Changes that are known to have happened, and that a cache has yet to show. Until it does, it answers no read of them.

use smol_str::SmolStr;

use super::scope::Scope;
use crate::{
    engine::watches::watch::Watch,
    model::{change::version_order, sequence::Sequence},
};

/// Past this many, a watch is so far behind that all of it is doubted.
const MAX_EXPECTATIONS: usize = 1_024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// The object has had this version.
    Version(SmolStr),
    Deleted,
    /// Something may have changed, as after a write that timed out.
    Unknown,
}

struct Expectation {
    namespace: SmolStr,
    /// None for any object of the namespace.
    name: Option<SmolStr>,
    change: Change,
    since: Sequence,
}

impl Expectation {
    fn concerns(&self, scope: &Scope) -> bool {
        let is_there = self.namespace.is_empty() || scope.namespace.is_empty() || self.namespace == scope.namespace;
        is_there && self.name.as_ref().zip(scope.name()).is_none_or(|(own, asked)| own == asked)
    }
}

/// Whether a cache may answer a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Freshness {
    Fresh,
    /// The event that it lacks should be on its way.
    Behind,
    /// No event need come.
    InDoubt,
}

#[derive(Default)]
pub(super) struct Expectations(Vec<Expectation>);

impl Expectations {
    pub fn add(&mut self, watch: &Watch<()>, namespace: &SmolStr, name: Option<&SmolStr>, change: Change) {
        let stream = &watch.streams[0];
        let is_shown = match (&change, name) {
            _ if !stream.is_listed() || stream.is_listing() => false,
            (Change::Version(version), _) => version_order(version) <= version_order(&stream.version),
            (Change::Deleted, Some(name)) => {
                let is_yet_to_come =
                    self.0.iter().any(|it| it.namespace == *namespace && it.name.as_ref() == Some(name));
                watch.store.find(namespace, name).is_none() && !is_yet_to_come
            }
            _ => false,
        };
        if is_shown {
            return;
        }
        let since = Sequence::now();
        if self.0.len() < MAX_EXPECTATIONS {
            self.0.push(Expectation { namespace: namespace.clone(), name: name.cloned(), change, since });
        } else {
            // A read that began a moment ago must still find the older ones.
            self.0.truncate(1);
            self.0[0] = Expectation { namespace: SmolStr::default(), name: None, change: Change::Unknown, ..self.0[0] };
            self.0.push(Expectation { namespace: SmolStr::default(), name: None, change: Change::Unknown, since });
        }
    }

    /// For a read that began at `began`. It need not wait for what was written later.
    pub fn freshness(&self, scope: &Scope, began: Sequence) -> Freshness {
        let open = self.0.iter().filter(|it| it.since < began && it.concerns(scope));
        let each = open.map(|it| if it.change == Change::Unknown { Freshness::InDoubt } else { Freshness::Behind });
        each.max().unwrap_or(Freshness::Fresh)
    }

    /// The cache has every change up to `version`. Like the next two, it says whether any was met.
    pub fn reached(&mut self, version: &str) -> bool {
        self.meet(|it| matches!(&it.change, Change::Version(own) if version_order(own) <= version_order(version)))
    }

    pub fn deleted(&mut self, namespace: &str, name: &str) -> bool {
        self.meet(|it| it.change == Change::Deleted && it.namespace == namespace && it.name.as_deref() == Some(name))
    }

    /// The cache has every change made before `as_of`.
    pub fn current(&mut self, as_of: Sequence) -> bool {
        self.meet(|it| it.since < as_of)
    }

    fn meet(&mut self, is_met: impl Fn(&Expectation) -> bool) -> bool {
        let before = self.0.len();
        self.0.retain(|it| !is_met(it));
        self.0.len() < before
    }
}
