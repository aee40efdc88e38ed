//! `--wake`: annotating what missed a wake-up, and seeing whether it moves.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{ClusterReader, Progress, lists::Breadth};
use crate::{
    diagnostic::{error::Result, text::counted},
    inspect::doctor::{Finding, Verdict, Wake, facts::Facts, judge::WaiterState, snapshot::Snapshot},
    runtime::cluster::{
        error::ApiError,
        wake::{DEFAULT_ANNOTATION, Waker, look_again},
    },
};

/// How long the objects have to move.
const PATIENCE: Duration = Duration::from_secs(10);

impl ClusterReader<'_> {
    /// Annotates the roots that missed a wake-up in `before`, and notes in each finding whether that helped.
    pub async fn wake(&self, before: Snapshot, findings: &mut [Finding]) -> Result<()> {
        let waker = Waker::new(&self.served.client);
        let mut woken = Vec::new();
        for finding in findings.iter_mut().filter(|finding| finding.verdict == Verdict::Missed) {
            (self.progress)(Progress::Reading(format!("waking {}", finding.root)));
            let key = finding.annotation.as_deref().unwrap_or(DEFAULT_ANNOTATION);
            let patched = async {
                let (resource, _) = self.served.resources.get(&finding.root.kind).ok_or(ApiError::NotInstalled)?;
                waker.wake(resource, &finding.root, key, None).await
            };
            match patched.await {
                Ok(Some(_)) => woken.push((before.facts(&finding.root).map(Life::of), finding)),
                Ok(None) => finding.wake = Some(Wake::Deleted),
                Err(error) => finding.wake = Some(Wake::Failed(error.to_string())),
            }
        }
        drop(before);
        if woken.is_empty() {
            return Ok(());
        }
        let text =
            format!("woke {}; waiting up to {} s for a move", counted(woken.len(), "object"), PATIENCE.as_secs());
        (self.progress)(Progress::Waiting(text));
        let have_all_moved = async || {
            let reading = self.read(Breadth::Waits, None).await?;
            let snapshot = &reading.snapshot;
            let unmoved = reading.pairs.iter().filter(|pair| pair.state == WaiterState::Missed);
            let unmoved: BTreeSet<_> = unmoved.map(|pair| &pair.waiter).collect();
            woken.retain_mut(|(life, Finding { root, wake, .. })| {
                // For an object that was already being deleted, to be gone is to have moved.
                let is_deleted =
                    life.is_some_and(|life| !life.is_ending) && *life != snapshot.facts(root).map(Life::of);
                *wake = Some(if snapshot.coverage.unread(&root.kind, &root.namespace).is_some() {
                    Wake::Ignored
                } else if is_deleted {
                    Wake::Deleted
                } else if unmoved.contains(root) {
                    Wake::Ignored
                } else {
                    Wake::Moved
                });
                *wake == Some(Wake::Ignored)
            });
            Ok(woken.is_empty())
        };
        look_again(PATIENCE, have_all_moved).await
    }
}

/// What tells an object from one that has taken its name, and whether it is being deleted.
#[derive(Clone, Copy, PartialEq)]
struct Life {
    created: Option<Timestamp>,
    is_ending: bool,
}

impl Life {
    fn of(facts: &Facts) -> Self {
        Self { created: facts.created, is_ending: facts.is_deleting() }
    }
}
