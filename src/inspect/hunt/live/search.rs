//! Runs the experiments side by side, and turns their hits into findings.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};

use super::{
    baseline::Baseline,
    cluster::Cluster,
    confirm::confirm,
    failure::{Failure, Outcome},
    mend, trial,
};
use crate::{
    diagnostic::error::Result,
    inspect::hunt::{
        change::Experiment,
        files::Folder,
        finding::{Finding, Findings},
        hit::Hit,
        report::{Progress, Summary},
        schedule::{Job, Schedule},
    },
    model::group_kind::GroupKind,
};

pub(super) struct Search<'s> {
    pub cluster: &'s Cluster<'s>,
    pub baseline: &'s Baseline,
    /// A replay has none, and writes no rule.
    pub out: Option<&'s Folder>,
    /// A replay asks only after this kind.
    pub target: Option<GroupKind>,
    pub parallel: usize,
    pub deadline: Option<Instant>,
    pub progress: &'s dyn Fn(Progress<'_>),
}

/// What a job has led to.
enum Done {
    /// There is no more to do for its experiment.
    Ran,
    Hit(Rc<Hit>),
    /// The hit did not come again.
    NotConfirmed,
}

fn not_confirmed(experiment: &Experiment) -> String {
    format!("{experiment}: a wake brought a write once, and not again. Raise `--settle`, or lower `--parallel`.")
}

impl Search<'_> {
    pub async fn run(&self, experiments: Vec<Experiment>, summary: &mut Summary) -> Outcome<()> {
        let started = Instant::now();
        let mut schedule = Schedule::new(experiments);
        let findings = RefCell::new(Findings::default());
        let mut running = FuturesUnordered::new();
        let mut fatal = None;
        loop {
            let until_deadline = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            while running.len() < self.parallel
                && self.cluster.go_on().is_ok()
                && let Some(job) = schedule.next(until_deadline != Some(Duration::ZERO))
            {
                running.push(self.work(job, &findings));
            }
            let time_left =
                summary.tally.time_left(started.elapsed()).map(|left| left.min(until_deadline.unwrap_or(left)));
            (self.progress)(Progress::Step { tally: &summary.tally, time_left });

            let Some((job, outcome)) = running.next().await else { break };
            schedule.end(&job);
            let tally = &mut summary.tally;
            match outcome {
                Ok(Ok(Done::Ran)) => tally.ran += 1,
                Ok(Ok(Done::Hit(hit))) => schedule.add_hit(hit),
                Ok(Ok(Done::NotConfirmed)) if schedule.repeat_alone(job.experiment()) => {}
                Ok(Ok(Done::NotConfirmed)) => tally.failed.push(not_confirmed(job.experiment())),
                Ok(Err(Failure::Interrupted)) => {}
                Ok(Err(Failure::Impossible(why))) if matches!(job, Job::Try(_)) && self.out.is_some() => {
                    tally.impossible.push(format!("{}: {}.", job.experiment(), why.message()));
                }
                Ok(Err(_)) if schedule.repeat(&job) => {}
                Ok(Err(failure)) => tally.failed.push(format!("{}: {failure}.", job.experiment())),
                Err(error) => {
                    fatal = Some(error);
                    self.cluster.is_interrupted.set(true);
                }
            }
        }
        summary.tally.failed.extend(schedule.still_unsure().iter().map(not_confirmed));
        let findings = &findings.borrow().0;
        summary.missed = findings.iter().filter(|finding| finding.is_missed()).count();
        summary.late = findings.len() - summary.missed;
        fatal.map_or(Ok(()), |error| Err(error.into()))
    }

    /// An error is one that ends the whole run.
    async fn work(&self, job: Job, findings: &RefCell<Findings>) -> (Job, Result<Outcome<Done>>) {
        let outcome = match &job {
            Job::Try(experiment) => {
                let hit = trial::run(self.cluster, self.baseline, experiment).await;
                Ok(hit.map(|hit| hit.map_or(Done::Ran, |hit| Done::Hit(Rc::new(hit)))))
            }
            Job::Confirm(hit) => {
                let explained = findings.borrow().explain(hit);
                let found = match explained {
                    Some(finding) => Ok(vec![finding]),
                    None => confirm(self.cluster, self.baseline, hit).await,
                };
                match found {
                    Ok(found) if found.is_empty() => Ok(Ok(Done::NotConfirmed)),
                    Ok(found) => self.keep(found, findings).await.map(|()| Ok(Done::Ran)),
                    Err(failure) => Ok(Err(failure)),
                }
            }
        };
        (job, outcome)
    }

    /// Tries the rule of each that is new, writes its files, and reports it.
    async fn keep(&self, found: Vec<Finding>, findings: &RefCell<Findings>) -> Result<()> {
        for mut finding in found {
            if self.target.as_ref().is_some_and(|kind| *kind != finding.target.group_kind()) {
                self.cluster.note(format!("{} slept too, which is another finding.", finding.target));
                continue;
            }
            let is_new = findings.borrow().with_cause_of(&finding).is_none();
            if is_new && finding.is_missed() && self.out.is_some() {
                // The finding stands whatever becomes of this, even Ctrl-C.
                match mend::try_rule(self.cluster, self.baseline, &finding).await {
                    Ok(mending) => finding.mending = mending,
                    Err(Failure::Interrupted) => {}
                    Err(failure) => {
                        self.cluster.note(format!("The rule {} was not tried: {failure}.", finding.title()))
                    }
                }
            }
            let mut findings = findings.borrow_mut();
            let finding = findings.add(finding);
            let written = match self.out.filter(|_| finding.is_missed()) {
                Some(out) => {
                    out.write(finding, self.cluster.method, &self.cluster.api.versions, &self.baseline.managers)
                }
                None => Ok(()),
            };
            (self.progress)(if finding.alike.is_empty() { Progress::Found(finding) } else { Progress::Alike(finding) });
            written?;
        }
        Ok(())
    }
}
