//! What to run next, and the count of what came of it.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use super::{change::Experiment, hit::Hit};

#[derive(Clone, Debug)]
pub(super) enum Job {
    Try(Experiment),
    Confirm(Rc<Hit>),
}

impl Job {
    pub fn experiment(&self) -> &Experiment {
        match self {
            Self::Try(experiment) => experiment,
            Self::Confirm(hit) => &hit.experiment,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Schedule {
    experiments: VecDeque<Experiment>,
    hits: Vec<Rc<Hit>>,
    confirming: Vec<Rc<Hit>>,
    /// Each of these has failed once, and has its second chance.
    repeated: Vec<Experiment>,
    /// Each of these had a hit that did not come again, and is run once more when nothing else is.
    unsure: Vec<Experiment>,
    unsure_started: usize,
    running: usize,
}

impl Schedule {
    pub fn new(experiments: Vec<Experiment>) -> Self {
        Self { experiments: experiments.into(), ..Self::default() }
    }

    /// Hits come first. One waits while another that looks like it is being confirmed, since that may explain it.
    pub fn next(&mut self, may_try_more: bool) -> Option<Job> {
        let job = self.choose(may_try_more)?;
        self.running += 1;
        Some(job)
    }

    fn choose(&mut self, may_try_more: bool) -> Option<Job> {
        let is_alike =
            |a: &Hit, b: &Hit| a.experiment.object == b.experiment.object && a.suspects.first() == b.suspects.first();
        match self.hits.iter().position(|hit| !self.confirming.iter().any(|other| is_alike(hit, other))) {
            Some(index) => {
                let hit = self.hits.remove(index);
                self.confirming.push(hit.clone());
                Some(Job::Confirm(hit))
            }
            None if !may_try_more => None,
            None if self.experiments.is_empty() && self.running == 0 => {
                let experiment = self.unsure.get(self.unsure_started)?.clone();
                self.unsure_started += 1;
                Some(Job::Try(experiment))
            }
            None => self.experiments.pop_front().map(Job::Try),
        }
    }

    pub fn add_hit(&mut self, hit: Rc<Hit>) {
        self.hits.push(hit);
    }

    /// Has the experiment run again alone, unless it has been. Says whether it will.
    pub fn repeat_alone(&mut self, experiment: &Experiment) -> bool {
        let is_first_time = !self.unsure.contains(experiment);
        self.unsure.extend(is_first_time.then(|| experiment.clone()));
        is_first_time
    }

    /// Those for whose turn alone there was no time.
    pub fn still_unsure(&self) -> &[Experiment] {
        &self.unsure[self.unsure_started..]
    }

    pub fn end(&mut self, job: &Job) {
        self.running -= 1;
        self.confirming.retain(|hit| hit.experiment != *job.experiment());
    }

    /// Puts back a job that has failed, unless its experiment has done so before. Says whether it did.
    pub fn repeat(&mut self, job: &Job) -> bool {
        if self.repeated.contains(job.experiment()) {
            return false;
        }
        self.repeated.push(job.experiment().clone());
        match job {
            Job::Try(experiment) => self.experiments.push_front(experiment.clone()),
            Job::Confirm(hit) => self.hits.push(hit.clone()),
        }
        true
    }
}

/// Where the experiments stand. Each is in one of these counts, or is still to run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub total: usize,
    /// These ran to their end.
    pub ran: usize,
    /// These had nothing to change after all, or the server refused them. Each has its reason.
    pub impossible: Vec<String>,
    /// These came to no result, each for this reason.
    pub failed: Vec<String>,
}

impl Tally {
    pub fn done(&self) -> usize {
        self.ran + self.impossible.len() + self.failed.len()
    }

    /// At the pace so far.
    pub fn time_left(&self, elapsed: Duration) -> Option<Duration> {
        let [left, done] =
            [self.total - self.done(), self.done()].map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        elapsed.checked_div(done)?.checked_mul(left)
    }
}
