//! The objects that are reconciled: what each has read, and when it is due.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{engine::store::Slot, model::id::ReadId};

/// How many failed reconciles in a row keep their reads, beside the last that succeeded.
const FAILURES_KEPT: u32 = 8;
/// A wake-up that comes this soon after a reconcile may be the echo of its write.
const ECHO: SignedDuration = SignedDuration::from_millis(250);
/// After this many such wake-ups in a row, each waits twice as long as the last.
const FREE_ECHOES: u32 = 10;
const FIRST_DELAY: SignedDuration = SignedDuration::from_millis(10);
const LONGEST_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// The loop is logged at this many, when the delay passes a second.
const ECHOES_LOGGED: u32 = FREE_ECHOES + 8;

/// One run of the reconciler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reconcile {
    /// The object's place in the store of its kind.
    pub(super) primary: Slot,
    /// Tells apart the objects that have had that place.
    generation: u32,
    /// It counts this object's reconciles.
    pub(super) number: u32,
}

#[cfg(test)]
impl Reconcile {
    pub fn is_first(self) -> bool {
        self.number == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Succeeded,
    /// It gave an error, or was cancelled.
    Failed,
}

enum Phase {
    /// Nothing has woken it since its last reconcile, which ended then.
    Asleep(Timestamp),
    Running {
        /// What an earlier reconcile's read would wake it for. That counts only if this one fails.
        deferred: Option<Box<str>>,
        is_woken: bool,
    },
    Woken,
}

pub(super) struct Primary {
    generation: u32,
    pub reads: Vec<ReadId>,
    latest: u32,
    last_good: u32,
    phase: Phase,
    /// How many wake-ups in a row came during a reconcile or just after it.
    echoes: u32,
    /// Its key in the queue.
    due: Option<Timestamp>,
}

impl Primary {
    /// Whether the reads of this reconcile still count.
    pub fn keeps(&self, number: u32) -> bool {
        number == self.last_good || (number > self.last_good && self.latest - number < FAILURES_KEPT)
    }
}

#[derive(Default)]
pub(super) struct Primaries {
    by_slot: Vec<Option<Primary>>,
    added: u32,
    /// Those that are to be reconciled, with the cause.
    queue: BTreeMap<(Timestamp, Slot), Box<str>>,
}

/// An object has been woken so often in a row that it is worth a line in the log.
pub(super) struct Looping;

impl Primaries {
    pub fn add(&mut self, slot: Slot) {
        if self.by_slot.len() <= slot as usize {
            self.by_slot.resize_with(slot as usize + 1, || None);
        }
        self.added = self.added.wrapping_add(1);
        self.by_slot[slot as usize] = Some(Primary {
            generation: self.added,
            reads: Vec::new(),
            latest: 0,
            last_good: 0,
            phase: Phase::Woken,
            echoes: 0,
            due: None,
        });
    }

    /// Gives its reads.
    pub fn remove(&mut self, slot: Slot) -> Vec<ReadId> {
        let primary = self.by_slot[slot as usize].take().unwrap_or_else(|| unreachable!("{slot} is no primary"));
        if let Some(due) = primary.due {
            self.queue.remove(&(due, slot));
        }
        primary.reads
    }

    pub fn at(&mut self, slot: Slot) -> &mut Primary {
        self.by_slot[slot as usize].as_mut().unwrap_or_else(|| unreachable!("{slot} is no primary"))
    }

    /// `None` if the object has been deleted since.
    pub fn of(&mut self, reconcile: Reconcile) -> Option<&mut Primary> {
        let primary = self.by_slot.get_mut(reconcile.primary as usize)?.as_mut()?;
        (primary.generation == reconcile.generation).then_some(primary)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Primary> {
        self.by_slot.iter().flatten()
    }

    pub fn begin(&mut self, slot: Slot) -> Reconcile {
        let primary = self.at(slot);
        primary.latest += 1;
        primary.phase = Phase::Running { deferred: None, is_woken: false };
        Reconcile { primary: slot, generation: primary.generation, number: primary.latest }
    }

    /// The reconcile that a read counts for. A task that outlives its reconcile reads for the latest.
    pub fn reading(&mut self, reconcile: Reconcile) -> Option<Reconcile> {
        Some(Reconcile { number: self.of(reconcile)?.latest, ..reconcile })
    }

    /// Gives the cause of a wake-up that has become due by this outcome.
    pub fn finish(&mut self, reconcile: Reconcile, outcome: Outcome, now: Timestamp) -> Option<Box<str>> {
        // An object that was deleted and made again may have begun its next reconcile.
        let primary = self.of(reconcile).filter(|primary| primary.latest == reconcile.number)?;
        let Phase::Running { deferred, is_woken } = &mut primary.phase else { return None };
        let deferred = deferred.take().filter(|_| outcome == Outcome::Failed);
        primary.phase = if *is_woken { Phase::Woken } else { Phase::Asleep(now) };
        if outcome == Outcome::Succeeded {
            primary.last_good = reconcile.number;
        }
        deferred
    }

    /// Wakes the object for a read by `reconcile`.
    pub fn wake_reader(&mut self, reconcile: Reconcile, cause: String, now: Timestamp) -> Option<Looping> {
        let primary = self.of(reconcile)?;
        if let Phase::Running { deferred, .. } = &mut primary.phase
            && reconcile.number < primary.latest
        {
            deferred.get_or_insert(cause.into());
            return None;
        }
        self.wake(reconcile.primary, cause.into(), now)
    }

    pub fn wake(&mut self, slot: Slot, cause: Box<str>, now: Timestamp) -> Option<Looping> {
        let primary = self.at(slot);
        let before = primary.echoes;
        match &mut primary.phase {
            Phase::Running { is_woken, .. } => primary.echoes += u32::from(!std::mem::replace(is_woken, true)),
            Phase::Asleep(since) => {
                primary.echoes = if now.duration_since(*since) <= ECHO { before + 1 } else { 0 };
                primary.phase = Phase::Woken;
            }
            Phase::Woken => {}
        }
        let echoes = primary.echoes;
        if primary.due.is_none() {
            let due = now.checked_add(delay(echoes)).unwrap_or(now);
            primary.due = Some(due);
            self.queue.insert((due, slot), cause);
        }
        (before < echoes && echoes == ECHOES_LOGGED).then_some(Looping)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.queue.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn take_due(&mut self, now: Timestamp) -> Option<(Slot, Box<str>)> {
        let ((_, slot), cause) = self.queue.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        self.at(slot).due = None;
        Some((slot, cause))
    }
}

fn delay(echoes: u32) -> SignedDuration {
    match echoes.checked_sub(FREE_ECHOES + 1) {
        Some(doublings) => (FIRST_DELAY * (1 << doublings.min(16))).min(LONGEST_DELAY),
        None => SignedDuration::ZERO,
    }
}
