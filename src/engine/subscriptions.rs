//! The watches of one rule or wait: those that it always has, and those that come and go.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{
    Namespaces, RuleId,
    mapper::view::{KindFacts, Stores, WatchId},
    plan::{Plan, PlannedRule, StartPolicy},
    store::Store,
    watches::{Subscriber, Watches},
};
use crate::model::{
    cluster::Remote,
    group_kind::GroupKind,
    kind::KindRef,
    sequence::Sequence,
    value::projection::{Keep, Projection},
};

/// A watch that runs from the start, or for as long as its kind is served.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Permanent {
    /// Its number in the plan.
    planned: usize,
    is_source: bool,
    watch: WatchId,
}

struct OnDemand {
    watch: WatchId,
    /// Nothing needed it at the last look.
    was_idle: bool,
}

pub(super) struct Subscriptions {
    id: RuleId,
    /// The plan that the rule came with, and its number there.
    pub plan: Arc<Plan>,
    pub number: usize,
    /// The numbers in the plan of those that it uses, each with whether that is as its source.
    uses: Vec<(usize, bool)>,
    permanent: Vec<Permanent>,
    on_demand: HashMap<(usize, GroupKind, Option<Remote>), OnDemand>,
    /// Why one of its patterns lacks a kind.
    refusal: Option<String>,
}

impl Subscriptions {
    pub fn start(id: RuleId, plan: &Arc<Plan>, number: usize, watches: &mut Watches) -> Self {
        let planned = &plan.rules[number];
        let mut uses = vec![(planned.source, true)];
        for read in &planned.reads {
            uses.extend(Some((read.watch, false)).filter(|used| !uses.contains(used)));
        }
        let mut own = Self {
            id,
            plan: plan.clone(),
            number,
            uses,
            permanent: Vec::default(),
            on_demand: HashMap::default(),
            refusal: Option::default(),
        };
        for (planned, is_source) in
            own.uses.clone().into_iter().filter(|(planned, _)| plan.watches[*planned].is_fixed())
        {
            let watch = watches.join(plan, &plan.watches[planned], own.subscriber(planned, is_source));
            own.permanent.push(Permanent { planned, is_source, watch });
        }
        own.follow_patterns(watches);
        own
    }

    pub fn planned(&self) -> &PlannedRule {
        &self.plan.rules[self.number]
    }

    fn subscriber(&self, number: usize, is_source: bool) -> Subscriber {
        let planned = self.planned();
        let is_wait = planned.rule.is_wait();
        let mut subscriber = Subscriber {
            rule: self.id,
            is_source,
            is_wait,
            planned: number,
            indexes: Vec::default(),
            fields: Projection::default(),
            former: Projection::default(),
        };
        if is_source {
            subscriber.fields = planned.mapped_from.clone();
        }
        for read in planned.reads.iter().filter(|read| !is_source && read.watch == number) {
            subscriber.indexes.extend(read.indexes.iter().cloned());
            subscriber.fields.merge(&read.fields);
            if read.sees_former {
                subscriber.former.merge(&read.fields);
                // A search finds an object even if nothing is read of it.
                subscriber.former.merge(&Projection::leaf(Keep::Shape));
            }
        }
        subscriber
    }

    /// Those of its uses that stand for every served kind that matches.
    fn pattern_uses(&self) -> impl Iterator<Item = (usize, bool, &KindRef)> {
        self.uses.iter().filter_map(|&(planned, is_source)| {
            let watch = &self.plan.watches[planned];
            (watch.start_policy == StartPolicy::Always && !watch.is_fixed()).then_some((
                planned,
                is_source,
                &watch.kind,
            ))
        })
    }

    pub fn patterns(&self) -> impl Iterator<Item = &KindRef> {
        self.pattern_uses().map(|(.., pattern)| pattern)
    }

    /// Watches the kinds that its patterns now stand for, and says whether that has changed anything.
    pub fn follow_patterns(&mut self, watches: &mut Watches) -> bool {
        let before = self.permanent.clone();
        let refused = self.refusal.take();
        let uses = self
            .pattern_uses()
            .map(|(planned, is_source, named)| (planned, is_source, named.clone()))
            .collect::<Vec<_>>();
        for (planned, is_source, pattern) in uses {
            let Some((served, _)) = watches.served.get(&pattern).cloned() else { continue };
            let is_own = |permanent: &Permanent| (permanent.planned, permanent.is_source) == (planned, is_source);
            // Its own watch first tells of the objects that went with the kind.
            let is_gone = |watch| !served.contains(&watches[watch].spec.kind.kind) && !watches[watch].is_installed();
            for gone in self.permanent.extract_if(.., |it| is_own(it) && is_gone(it.watch)).collect::<Vec<_>>() {
                watches.leave(gone.watch, |subscriber| {
                    (subscriber.rule, subscriber.planned, subscriber.is_source) == (self.id, planned, is_source)
                });
            }
            for kind in served {
                if self.permanent.iter().any(|it| is_own(it) && watches[it.watch].spec.kind.kind == kind) {
                    continue;
                }
                if let Err(refusal) = watches.check_limits(&kind, None) {
                    self.refusal.get_or_insert(refusal);
                    continue;
                }
                let watch = watches.join(
                    &self.plan,
                    &self.plan.instance(planned, &kind, None),
                    self.subscriber(planned, is_source),
                );
                self.permanent.push(Permanent { planned, is_source, watch });
            }
        }
        if let Some(refusal) = self.refusal.as_ref().filter(|_| refused.is_none()) {
            tracing::error!(rule = %self.planned().rule.name, "{refusal}; narrow the pattern");
        }
        before != self.permanent || refused != self.refusal
    }

    /// Starts every watch that could ever be asked for this kind in this cluster. That is for where there is no server
    /// to list from later.
    pub fn demand_all(&mut self, kind: &GroupKind, cluster: Option<&Remote>, watches: &mut Watches) {
        let start_policy = if cluster.is_some() { StartPolicy::Remote } else { StartPolicy::OnDemand };
        for (planned, _) in self.uses.clone() {
            let watch = &self.plan.watches[planned];
            if watch.start_policy == start_policy && watch.kind.kind.matches(kind) {
                // The step that asks reports the limit.
                drop(self.demand(planned, kind, cluster, watches));
            }
        }
    }

    fn demand(
        &mut self,
        planned: usize,
        kind: &GroupKind,
        cluster: Option<&Remote>,
        watches: &mut Watches,
    ) -> Result<WatchId, String> {
        let key = (planned, kind.clone(), cluster.cloned());
        if let Some(running) = self.on_demand.get_mut(&key) {
            running.was_idle = false;
            return Ok(running.watch);
        }
        watches.check_limits(kind, cluster)?;
        let watch =
            watches.join(&self.plan, &self.plan.instance(planned, kind, cluster), self.subscriber(planned, false));
        self.on_demand.insert(key, OnDemand { watch, was_idle: false });
        Ok(watch)
    }

    pub fn has_on_demand(&self) -> bool {
        !self.on_demand.is_empty()
    }

    /// Leaves the watches that were started on demand, and that nothing needed at this look or at the last.
    pub fn release_idle(&mut self, watches: &mut Watches, is_needed: impl Fn(WatchId) -> bool) {
        self.on_demand.retain(|(planned, ..), running| {
            let is_idle = !is_needed(running.watch);
            let goes = std::mem::replace(&mut running.was_idle, is_idle) && is_idle;
            if goes {
                watches.leave(running.watch, |subscriber| (subscriber.rule, subscriber.planned) == (self.id, *planned));
            }
            !goes
        });
    }

    pub fn release_all(&self, watches: &mut Watches) {
        for watch in self.all() {
            watches.leave(watch, |subscriber| subscriber.rule == self.id);
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = WatchId> {
        self.permanent.iter().filter(|permanent| permanent.is_source).map(|permanent| permanent.watch)
    }

    pub fn reads(&self) -> impl Iterator<Item = WatchId> {
        let permanent = self.permanent.iter().filter(|permanent| !permanent.is_source).map(|permanent| permanent.watch);
        permanent.chain(self.on_demand.values().map(|running| running.watch))
    }

    pub fn all(&self) -> impl Iterator<Item = WatchId> {
        self.sources().chain(self.reads())
    }

    /// Those that are not started on demand.
    pub fn permanent(&self) -> impl Iterator<Item = WatchId> {
        self.permanent.iter().map(|permanent| permanent.watch)
    }

    /// Those of the kinds that its steps name outright.
    pub fn fixed_reads(&self) -> impl Iterator<Item = WatchId> {
        let fixed = self.permanent.iter().filter(|it| !it.is_source && self.plan.watches[it.planned].is_fixed());
        fixed.map(|permanent| permanent.watch)
    }

    /// The moment up to which its sources have told of every change.
    pub fn sources_current(&self, watches: &Watches) -> Sequence {
        self.sources().map(|watch| watches[watch].current()).min().unwrap_or(Sequence::ALWAYS)
    }

    /// The moment up to which every store that its steps read is complete. A firing that has met one which is not
    /// listed stays open for that reason alone, so that it holds up no other.
    pub fn reads_current(&self, watches: &Watches) -> Sequence {
        let others = self.reads().map(|watch| &watches[watch]).filter(|watch| watch.is_installed());
        let fixed = self.fixed_reads().map(|watch| &watches[watch]);
        let streams = fixed.chain(others).flat_map(|watch| &watch.streams);
        let stores = streams.filter(|stream| stream.listed).map(|stream| stream.current);
        let searched = self.pattern_uses().filter(|(_, is_source, _)| !is_source);
        let patterns =
            searched.map(|(.., pattern)| watches.served.get(pattern).map_or(Sequence::NEVER, |known| known.1));
        stores.chain(patterns).min().unwrap_or(Sequence::ALWAYS)
    }

    /// Whether it is known what its patterns stand for, and each permanent watch has been listed or is down.
    pub fn is_settled(&self, watches: &Watches) -> bool {
        self.patterns().all(|pattern| watches.served.contains_key(pattern))
            && self.permanent().all(|watch| watches[watch].is_settled())
    }

    /// Whether the kinds that it names outright can be watched, and at least one that its source stands for.
    pub fn can_run(&self, watches: &Watches, namespaces: Namespaces) -> bool {
        let works = |watch| {
            let mut streams = watches[watch].streams.iter().map(|stream| stream.listed && !stream.is_down);
            // Of a kind without namespaces, the first stream has every object.
            match namespaces {
                Namespaces::Any if watches.is_namespaced(watch) != Some(false) => streams.any(|works| works),
                _ => streams.all(|works| works),
            }
        };
        self.refusal.is_none()
            && self.patterns().all(|pattern| watches.served.contains_key(pattern))
            && self.fixed_reads().all(|watch| works(watch) || watches[watch].spec.may_be_forbidden())
            && (self.sources().any(works) || self.sources().next().is_none())
    }
}

/// One rule's watches, as its steps are lent them.
pub(super) struct RuleStores<'a> {
    pub own: &'a mut Subscriptions,
    pub watches: &'a mut Watches,
}

impl RuleStores<'_> {
    fn permanent(&self, read: usize) -> impl Iterator<Item = WatchId> {
        self.own.permanent.iter().filter(move |it| it.planned == read && !it.is_source).map(|it| it.watch)
    }
}

impl Stores for RuleStores<'_> {
    fn facts(&self, kind: &GroupKind) -> Option<&KindFacts> {
        self.watches.kinds.get(kind)
    }

    fn ask_about(&mut self, kind: &GroupKind) {
        self.watches.ask_about(kind);
    }

    fn watch(&mut self, read: usize, kind: &GroupKind, cluster: Option<&Remote>) -> Result<WatchId, String> {
        let permanent = self.permanent(read).next();
        permanent.map_or_else(|| self.own.demand(read, kind, cluster, self.watches), Ok)
    }

    fn watches(&mut self, read: usize, cluster: Option<&Remote>) -> Result<Vec<WatchId>, String> {
        match &self.own.refusal {
            Some(refusal) if self.is_pattern(read) => Err(refusal.clone()),
            _ if cluster.is_none() => Ok(self.permanent(read).collect()),
            _ => self.watch(read, &self.own.plan.watches[read].kind.kind.clone(), cluster).map(|watch| vec![watch]),
        }
    }

    fn is_pattern(&self, read: usize) -> bool {
        self.own.plan.watches[read].kind.kind.is_pattern()
    }

    fn knows_kinds(&self, read: usize) -> bool {
        !self.is_pattern(read) || self.watches.served.contains_key(&self.own.plan.watches[read].kind)
    }

    fn is_in_another_shard(&self, namespace: &str) -> bool {
        self.own.plan.options.shard.is_some_and(|shard| !shard.sees(namespace))
    }

    fn is_namespaced(&self, watch: WatchId) -> Option<bool> {
        self.watches.is_namespaced(watch)
    }

    fn is_listed(&self, watch: WatchId, namespace: Option<&str>) -> bool {
        let running = &self.watches[watch];
        match namespace {
            _ if running.is_listed() => true,
            Some(namespace) if !namespace.is_empty() && self.is_namespaced(watch) == Some(true) => {
                running.stream_for(namespace).is_some_and(|stream| stream.listed)
            }
            _ => false,
        }
    }

    fn kind(&self, watch: WatchId) -> &GroupKind {
        &self.watches[watch].spec.kind.kind
    }

    fn store(&self, watch: WatchId) -> &Store {
        &self.watches[watch].store
    }
}
