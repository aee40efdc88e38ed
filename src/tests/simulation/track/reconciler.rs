//! Reconciles that make random reads one step at a time, as `embed/track` makes them, and remember the answers.

use fastrand::Rng;
use smol_str::SmolStr;

use super::{
    Safeguard,
    question::{Question, Way, found},
};
use crate::{
    engine::track::{
        Tracker,
        expectations::Change,
        primaries::{Outcome, Reconcile},
        read::{Read, Seen},
        record::Position,
        route::Route,
    },
    model::{sequence::Sequence, value::decode::Object},
    tests::simulation::server::{Id, Objects, Resource, Server, State},
};

/// What a reconcile was told. `None` is an error.
#[derive(Clone, Debug)]
pub(super) struct Fact {
    pub question: Question,
    pub answer: Option<Vec<usize>>,
}

/// How far the read under way has come.
enum Step {
    Routing(Sequence),
    Sent(Route, Position),
    Answered(Route, Position, Vec<Resource>, Option<SmolStr>),
    /// The server has taken a write, and its answer is on the way.
    Wrote(Route, Resource),
}

pub(super) struct Run {
    id: Reconcile,
    questions: Vec<Question>,
    step: Step,
    pub facts: Vec<Fact>,
    held_back: Vec<Read>,
    pub outcome: Outcome,
}

/// All that a step can touch.
pub(super) struct World<'a> {
    pub tracker: &'a mut Tracker,
    pub server: &'a mut Server,
    pub rng: &'a mut Rng,
    pub without: Option<Safeguard>,
    /// Where a kind may not be watched, it may not be read at all.
    pub forbids_get: bool,
    /// The last version of each object that a reconciler has been told it wrote.
    pub written: &'a mut Vec<(Id, usize, Sequence)>,
    pub faults: &'a mut Vec<String>,
}

pub(super) fn is_refused(server: &Server, forbids_get: bool, id: Id) -> bool {
    forbids_get && server.forbidden == Some(id.kind) && server.hides(id.namespace)
}

impl Run {
    pub fn new(id: Reconcile, rng: &mut Rng, may_write: bool) -> Self {
        let questions = (0..rng.usize(1..4)).map(|_| Question::random(rng));
        let questions = questions.filter(|question| may_write || question.way != Way::Write).collect();
        let outcome = if rng.u8(..4) == 0 { Outcome::Failed } else { Outcome::Succeeded };
        Self { id, questions, step: Step::Routing(Sequence::now()), facts: Vec::new(), held_back: Vec::new(), outcome }
    }

    pub fn has_asked_all(&self) -> bool {
        self.questions.is_empty()
    }

    pub fn finish(&mut self, tracker: &mut Tracker, without: Option<Safeguard>) {
        for read in self
            .held_back
            .drain(..)
            .filter(|read| read.watch.is_none_or(|it| tracker.access(it).is_some()))
            .collect::<Vec<_>>()
        {
            tracker.record(read);
        }
        let is_ignored = without == Some(Safeguard::FailuresAdd);
        tracker.finish(self.id, if is_ignored { Outcome::Succeeded } else { self.outcome });
    }

    /// Says whether it got further.
    pub fn advance(&mut self, world: &mut World<'_>) -> bool {
        let Some(&question) = self.questions.last() else { return false };
        let scope = question.scope();
        let read = |route: Route, seen| Read::new(self.id, scope.clone(), route.watch(), seen);
        let answer = match std::mem::replace(&mut self.step, Step::Routing(Sequence::now())) {
            Step::Routing(began) => {
                let route = match world.tracker.route(&scope, &question.fields(), began) {
                    Route::Behind(watch) if world.without == Some(Safeguard::OwnWrites) => Route::Cache(watch),
                    route => route,
                };
                match (route, question.way) {
                    (Route::Wait, _) => {
                        self.step = Step::Routing(began);
                        return false;
                    }
                    (Route::Cache(watch), Way::Cached | Way::Closure) => {
                        let found = world.tracker.find(watch, &scope);
                        for (id, version, _) in world.written.iter().filter(|it| it.0 == question.id && it.2 < began) {
                            let is_older = |it: &Object| it.resource_version.parse::<usize>().unwrap() < *version;
                            if !question.is_list && found.objects.iter().any(is_older) {
                                world.faults.push(format!("a cached read of {id:?} lacks its own write {version}"));
                            }
                        }
                        let read = read(route, question.seen(&found));
                        if world.without == Some(Safeguard::RecordAtOnce) {
                            self.held_back.push(read);
                        } else {
                            world.tracker.record(read);
                        }
                        Some(question.answer(&found))
                    }
                    (_, way) => {
                        if way == Way::Write
                            && route.watch().is_some()
                            && world.without != Some(Safeguard::WritesAreReads)
                        {
                            world.tracker.record(read(route, Seen::Anything));
                        }
                        self.step = Step::Sent(route, world.tracker.position(route.watch()));
                        return true;
                    }
                }
            }
            Step::Sent(..)
                if is_refused(world.server, world.forbids_get, question.id) && question.way != Way::Write =>
            {
                world.tracker.record(read(Route::Poll, Seen::Error));
                self.questions.truncate(1);
                self.outcome = Outcome::Failed;
                None
            }
            Step::Sent(route, _) if question.way == Way::Write => {
                let ready = world.rng.bool();
                world.server.edit(question.id, |state| State { ready, ..state });
                match world.server.get(question.id) {
                    Some(written) => self.step = Step::Wrote(route, written),
                    None => drop(self.questions.pop()),
                }
                return true;
            }
            Step::Sent(route, position) => {
                let among = question.among(&world.server.objects);
                let version =
                    if question.is_list { Some(world.server.version()) } else { among.first().map(|it| it.version) };
                self.step = Step::Answered(route, position, among, version.map(|it| it.to_string().into()));
                return true;
            }
            Step::Answered(route, position, among, version) => {
                let found = found(&among);
                let read = read(route, question.seen(&found));
                if world.without == Some(Safeguard::ServerAnswers)
                    && read.watch.is_none_or(|it| world.tracker.access(it).is_some())
                {
                    world.tracker.record(read);
                } else {
                    world.tracker.record_from_server(read, &position, version);
                }
                Some(question.answer(&found))
            }
            Step::Wrote(route, written) => {
                if route.watch().is_none() {
                    world.tracker.record(read(route, Seen::Versions(found(&[written]).versions())));
                }
                world.tracker.expect(&scope, &Change::Version(written.version.to_string().into()));
                world.written.push((written.id, written.version, Sequence::now()));
                Some(vec![written.version])
            }
        };
        self.questions.pop();
        self.facts.push(Fact { question, answer });
        true
    }
}

impl Fact {
    pub fn is_true_of(&self, objects: &Objects) -> bool {
        self.answer.as_ref() == Some(&self.question.truth(objects))
    }
}
