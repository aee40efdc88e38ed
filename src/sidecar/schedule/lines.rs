//! The requests that wait for a sink, and whose turn it is.
//!
//! Turns are taken on three levels, so that no steady load starves anything: among the lines, among the rules in a
//! line, and among the causes of a rule's requests.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::BuildHasher,
    time::Instant,
};

use hashbrown::{DefaultHashBuilder, HashTable};
use smol_str::SmolStr;

use super::job::{Job, Line};
use crate::model::{kind::ObjectKey, request::Request};

/// The batch of the jobs that have had their turn, and were sent back by their target.
const FRONT: u64 = 0;

/// A place in a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// Requests that came one after another for one cause have the same.
    batch: u64,
    number: u64,
}

/// One rule's requests in one line. It is never empty.
struct Lane {
    rule: SmolStr,
    jobs: BTreeMap<Place, Job>,
    newest_cause: ObjectKey,
    newest_batch: u64,
    /// Every other turn is the oldest request's. The rest go round the batches, and this one had the last of those.
    visited_batch: u64,
    oldest_has_the_turn: bool,
}

impl Lane {
    fn new(request: &Request) -> Self {
        Self {
            rule: request.cause.rule.clone(),
            jobs: BTreeMap::new(),
            newest_cause: request.cause.object.clone(),
            newest_batch: FRONT + 1,
            visited_batch: FRONT,
            oldest_has_the_turn: true,
        }
    }

    fn batch_for(&mut self, job: &Job) -> u64 {
        if job.has_had_turn {
            return FRONT;
        }
        // Repeats stay in the order in which they come due.
        if !job.is_repeat && job.request.cause.object != self.newest_cause {
            self.newest_cause = job.request.cause.object.clone();
            self.newest_batch += 1;
        }
        self.newest_batch
    }

    fn head(&self) -> Option<&Job> {
        self.jobs.values().next()
    }

    fn next_place(&mut self, now: Instant) -> Option<Place> {
        let oldest = *self.jobs.keys().next()?;
        let is_oldests_turn = self.oldest_has_the_turn;
        self.oldest_has_the_turn = !is_oldests_turn;
        if is_oldests_turn {
            return Some(oldest);
        }
        let later = self.jobs.range(Place { batch: self.visited_batch + 1, number: 0 }..).next();
        let place = later.filter(|(_, job)| job.since <= now).map_or(oldest, |(place, _)| *place);
        self.visited_batch = place.batch;
        Some(place)
    }
}

/// Where a job is, with the hash of its rule and target.
#[derive(Clone, Copy)]
struct Ticket {
    hash: u64,
    line: Line,
    place: Place,
}

/// It holds one job at most for each rule and target.
#[derive(Default)]
pub(super) struct Lines {
    /// For each line, its lanes in the order of their turns.
    lanes: [VecDeque<Lane>; Line::ALL.len()],
    last_turns: [u64; Line::ALL.len()],
    tickets: HashTable<Ticket>,
    hasher: DefaultHashBuilder,
    /// Numbers both places and turns.
    counter: u64,
    /// Live first tries always go first, and the oldest of them.
    #[cfg(test)]
    pub is_unfair: bool,
}

impl Lines {
    pub fn len(&self) -> usize {
        self.tickets.len()
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.lanes.iter().flatten().flat_map(|lane| lane.jobs.values())
    }

    pub fn has_catch_up(&self) -> bool {
        Line::ALL.iter().any(|line| line.catch_up && !self.lanes[line.index()].is_empty())
    }

    /// Whether one for the same rule and target is waiting.
    pub fn has_like(&self, request: &Request) -> bool {
        self.find(request, self.hash(request)).is_some()
    }

    /// When the line's first job is due.
    pub fn due_at(&self, line: Line) -> Option<Instant> {
        self.lanes[line.index()].iter().filter_map(Lane::head).map(|job| job.since).min()
    }

    /// A job that is already waiting takes the new one in, and keeps its place unless that moves it to another line.
    pub fn push(&mut self, mut job: Job) {
        let hash = self.hash(&job.request);
        if let Some((ticket, lane)) = self.find(&job.request, hash)
            && let Some(waiting) = self.lanes[ticket.line.index()][lane].jobs.get_mut(&ticket.place)
        {
            waiting.merge(job);
            if waiting.line() == ticket.line {
                return;
            }
            let Some(merged) = self.remove(ticket.line, lane, ticket.place) else { return };
            job = merged;
        }
        let line = job.line();
        let lanes = &mut self.lanes[line.index()];
        let at = lanes.iter().position(|lane| lane.rule == job.request.rule()).unwrap_or_else(|| {
            lanes.push_back(Lane::new(&job.request));
            lanes.len() - 1
        });
        self.counter += 1;
        let place = Place { batch: lanes[at].batch_for(&job), number: self.counter };
        lanes[at].jobs.insert(place, job);
        self.tickets.insert_unique(hash, Ticket { hash, line, place }, |ticket| ticket.hash);
    }

    /// Takes a job from that one of the `open` lines which has gone longest without a turn.
    pub fn pop(&mut self, open: impl Iterator<Item = Line>, now: Instant) -> Option<Job> {
        #[cfg(test)]
        if self.is_unfair {
            return self.pop_unfairly(open, now);
        }
        // The lines of the catch-up share one rate, and so one turn.
        let of_catch_up = Line::ALL.iter().filter(|line| line.catch_up).map(|line| self.last_turns[line.index()]).max();
        let line = open.min_by_key(|line| {
            let own = self.last_turns[line.index()];
            (of_catch_up.filter(|_| line.catch_up).unwrap_or(own), own)
        })?;
        self.counter += 1;
        self.last_turns[line.index()] = self.counter;

        let lanes = &mut self.lanes[line.index()];
        let at = lanes.iter().position(|lane| lane.head().is_some_and(|job| job.since <= now))?;
        let mut lane = lanes.remove(at)?;
        let place = lane.next_place(now);
        lanes.push_back(lane);
        let last = lanes.len() - 1;
        self.remove(line, last, place?)
    }

    #[cfg(test)]
    fn pop_unfairly(&mut self, open: impl Iterator<Item = Line>, now: Instant) -> Option<Job> {
        let line = open.min_by_key(|line| line.index())?;
        let heads = self.lanes[line.index()].iter().enumerate().filter_map(|(at, lane)| {
            lane.jobs.first_key_value().filter(|(_, job)| job.since <= now).map(|(place, _)| (at, *place))
        });
        let (lane, place) = heads.min_by_key(|(_, place)| place.number)?;
        self.remove(line, lane, place)
    }

    /// Takes out the jobs for which `is_unwanted` holds.
    pub fn extract(&mut self, is_unwanted: impl Fn(&Job) -> bool) -> Vec<Job> {
        let unwanted: Vec<_> = self.jobs().filter(|job| is_unwanted(job)).map(|job| job.request.clone()).collect();
        let take = |request: &Request| {
            let (ticket, lane) = self.find(request, self.hash(request))?;
            self.remove(ticket.line, lane, ticket.place)
        };
        unwanted.iter().filter_map(take).collect()
    }

    fn hash(&self, request: &Request) -> u64 {
        self.hasher.hash_one((request.rule(), &request.target))
    }

    /// The ticket of the job for the same rule and target, and the position of its lane.
    fn find(&self, request: &Request, hash: u64) -> Option<(Ticket, usize)> {
        self.tickets.iter_hash(hash).filter(|ticket| ticket.hash == hash).find_map(|ticket| {
            let lanes = &self.lanes[ticket.line.index()];
            let at = lanes.iter().position(|lane| lane.rule == request.rule())?;
            (lanes[at].jobs.get(&ticket.place)?.request.target == request.target).then_some((*ticket, at))
        })
    }

    fn remove(&mut self, line: Line, lane: usize, place: Place) -> Option<Job> {
        let lanes = &mut self.lanes[line.index()];
        let job = lanes[lane].jobs.remove(&place)?;
        if lanes[lane].jobs.is_empty() {
            lanes.remove(lane);
        }
        if let Ok(entry) = self.tickets.find_entry(self.hash(&job.request), |ticket| ticket.place == place) {
            entry.remove();
        }
        if self.tickets.is_empty() {
            // A catch-up may have been a million requests long.
            self.tickets.shrink_to(64, |ticket| ticket.hash);
        }
        Some(job)
    }
}
