//! `--wake`: annotating what missed a wake-up, and seeing whether it moves.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use super::{ClusterReader, Progress, lists::Breadth};
use crate::{
    diagnostic::{error::Result, text::counted},
    inspect::doctor::{Finding, Verdict, Wake, facts::Facts, judge::WaiterState, snapshot::Snapshot},
    runtime::cluster::{
        annotate::{self, DEFAULT_ANNOTATION, annotate},
        error::{ApiError, within},
    },
};

/// After a wake, the cluster is read again after each of these, until all have moved.
const PAUSES_MS: [u64; 5] = [250, 750, 1500, 2500, 5000];

impl ClusterReader<'_> {
    /// Annotates the roots that missed a wake-up in `before`, and notes in each finding whether that helped.
    pub async fn wake(&self, before: Snapshot, findings: &mut [Finding]) -> Result<()> {
        let mut woken = Vec::new();
        for finding in findings.iter_mut().filter(|finding| finding.verdict == Verdict::Missed) {
            (self.progress)(Progress::Reading(format!("waking {}", finding.root)));
            let key = finding.annotation.as_deref().unwrap_or(DEFAULT_ANNOTATION);
            let patched = async {
                let (resource, _) = self.served.resources.get(&finding.root.kind).ok_or(ApiError::NotInstalled)?;
                annotate(&self.served.client, resource, &finding.root, key, &Timestamp::now().to_string()).await
            };
            match within(annotate::TIMEOUT, patched).await {
                Ok(Some(_)) => woken.push((before.facts(&finding.root).map(Life::of), finding)),
                Ok(None) => finding.wake = Some(Wake::Deleted),
                Err(error) => finding.wake = Some(Wake::Failed(error.to_string())),
            }
        }
        drop(before);
        if !woken.is_empty() {
            let seconds = PAUSES_MS.iter().sum::<u64>() / 1000;
            let text = format!("woke {}; waiting up to {seconds} s for a move", counted(woken.len(), "object"));
            (self.progress)(Progress::Waiting(text));
        }
        for pause in PAUSES_MS.map(Duration::from_millis) {
            if woken.is_empty() {
                break;
            }
            sleep(pause).await;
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
        }
        Ok(())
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
