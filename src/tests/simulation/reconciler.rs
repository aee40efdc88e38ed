//! A controller that only kubewake wakes, and whose cache of each kind lags by itself. It shares no code with the engine.

use fastrand::Rng;

use super::{
    model::Fault,
    server::{Id, Kind, NAMES, NAMESPACES, Objects, Server, State},
    waits::{PlainWait, View},
};

struct Waiter {
    wait: &'static PlainWait,
    id: Id,
    /// What its last reconcile went on with, unless that stopped early.
    done: Option<(usize, u8)>,
    /// It is reconciled again once each cache has got this far.
    again_at: Option<[usize; 3]>,
    /// It has yet to write that it waits.
    must_say_so: bool,
    /// Its wait is among the rules. One that is taken out runs on for a while, and may be put back before it has stopped.
    is_loaded: bool,
}

#[derive(Default)]
pub(super) struct Reconciler {
    cache: Objects,
    /// The version that the cache of each kind has reached.
    pub versions: [usize; 3],
    pub restarts: usize,
    waiters: Vec<Waiter>,
    pub hour: u32,
    /// How often a waiter has gone on after it had stopped early.
    pub woken: usize,
}

fn ids(kind: Kind) -> impl Iterator<Item = Id> {
    (0..NAMESPACES.len()).flat_map(move |namespace| (0..NAMES.len()).map(move |name| Id { kind, namespace, name }))
}

impl Reconciler {
    pub fn set_waits(&mut self, waits: &[&'static PlainWait]) {
        for waiter in &mut self.waiters {
            waiter.is_loaded = waits.iter().any(|wait| wait.name == waiter.wait.name);
        }
        for &wait in waits {
            if self.waiters.iter().all(|waiter| waiter.wait.name != wait.name) {
                self.waiters.extend(ids(wait.waiter).map(|id| Waiter {
                    wait,
                    id,
                    done: None,
                    again_at: None,
                    must_say_so: false,
                    is_loaded: true,
                }));
            }
        }
    }

    fn reconcile(&mut self, at: usize) {
        let waiter = &mut self.waiters[at];
        let done = waiter.wait.evaluate(&View { objects: &self.cache, waiter: waiter.id, hour: self.hour });
        self.woken += usize::from(waiter.done.is_none() && done.is_some());
        waiter.done = done;
        waiter.must_say_so = waiter.wait.says && done.is_none();
    }

    pub fn requested(&mut self, wait: &str, id: Id, versions: [usize; 3]) {
        let Some(at) = self.waiters.iter().position(|waiter| waiter.wait.name == wait && waiter.id == id) else {
            return;
        };
        self.reconcile(at);
        let waiter = &mut self.waiters[at];
        let is_behind = (0..3).any(|kind| self.versions[kind] < versions[kind]);
        if is_behind && !waiter.wait.says {
            let earlier = waiter.again_at.unwrap_or_default();
            waiter.again_at = Some(std::array::from_fn(|kind| versions[kind].max(earlier[kind])));
        }
    }

    /// Lets the cache of one kind take a few writes.
    pub fn run_a_little(&mut self, server: &Server, rng: &mut Rng) {
        self.advance(Kind::ALL[rng.usize(..3)], rng.usize(..4), server);
    }

    fn advance(&mut self, kind: Kind, writes: usize, server: &Server) {
        let reached = self.versions[kind as usize];
        let mut unseen = server.log.iter().filter(|write| write.id.kind == kind && write.version > reached).peekable();
        for taken in 0.. {
            self.versions[kind as usize] = unseen.peek().map_or(server.version(), |next| next.version - 1);
            for at in 0..self.waiters.len() {
                let versions = self.versions;
                let Waiter { wait, id, done, again_at, .. } = &mut self.waiters[at];
                let is_due = again_at.take_if(|wanted| (0..3).all(|kind| versions[kind] >= wanted[kind])).is_some();
                // A resync or a retry comes at the worst moment: whenever it would stop early, and never when it would help.
                let now = wait.evaluate(&View { objects: &self.cache, waiter: *id, hour: self.hour });
                let is_recreated = wait.says && now.zip(*done).is_some_and(|(now, done)| now.0 != done.0);
                if is_due || is_recreated || (done.is_some() && now.is_none()) {
                    self.reconcile(at);
                }
            }
            let Some(write) = unseen.next().filter(|_| taken < writes) else { break };
            self.cache[kind as usize][write.id.namespace][write.id.name] = write.after;
        }
    }

    /// Brings its caches up to date, in any order, and writes what it has yet to. Says whether it wrote.
    pub fn catch_up(&mut self, server: &mut Server, rng: &mut Rng) -> bool {
        if self.waiters.is_empty() {
            return false;
        }
        let mut kinds = Kind::ALL;
        rng.shuffle(&mut kinds);
        for kind in kinds {
            self.advance(kind, usize::MAX, server);
        }
        // A version from before a restore may never be reached, so it gives up waiting.
        for at in 0..self.waiters.len() {
            if self.waiters[at].again_at.take().is_some() {
                self.reconcile(at);
            }
        }
        let before = server.version();
        for waiter in self.waiters.iter_mut().filter(|waiter| waiter.is_loaded && waiter.must_say_so) {
            // While its need is unknown, it would be woken each time that it said so afresh.
            if server.hides(waiter.id.namespace) {
                continue;
            }
            waiter.must_say_so = false;
            for selected in [false, true] {
                server.edit(waiter.id, |state| State { selected, ..state });
            }
        }
        for kind in Kind::ALL {
            self.advance(kind, usize::MAX, server);
        }
        server.version() > before
    }

    /// Controllers are restarted after a restore, since their caches hold what never happened.
    pub fn restart(&mut self, server: &Server) {
        self.restarts += 1;
        self.cache = server.objects;
        self.versions = [server.version(); 3];
        for at in 0..self.waiters.len() {
            self.reconcile(at);
        }
    }

    /// Whether the wait holds, or may have done so between two writes of the reconciler's own.
    pub fn holds(&self, wait: &str, id: Id, server: &Server) -> bool {
        let view = View { objects: &server.objects, waiter: id, hour: self.hour };
        self.waiters
            .iter()
            .any(|waiter| waiter.wait.says || waiter.wait.name == wait && waiter.wait.evaluate(&view).is_some())
    }

    pub fn has_work(&self, server: &Server) -> bool {
        self.waiters.iter().any(|waiter| waiter.is_loaded && waiter.wait.has_work_in(&server.objects))
    }

    /// Everything has been delivered, so whoever's wait holds must have gone on with what is there now.
    pub fn sleepers(&self, server: &Server) -> impl Iterator<Item = Fault> {
        let in_view = self.waiters.iter().filter(|waiter| waiter.is_loaded && !server.hides(waiter.id.namespace));
        in_view.filter_map(|Waiter { wait, id, done, .. }| {
            let truth = wait.evaluate(&View { objects: &server.objects, waiter: *id, hour: self.hour });
            (truth.is_some() && truth != *done).then(|| Fault::Missing(format!("{} leaves {id:?} asleep", wait.name)))
        })
    }
}
