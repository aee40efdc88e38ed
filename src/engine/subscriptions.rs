//! The watches of one rule or wait: those that it always has, and those that come and go.

use std::{collections::BTreeSet, sync::Arc};

use hashbrown::HashMap;

use super::{
    Namespaces,
    mapper::view::Stores,
    plan::{Plan, Planned},
    store::Store,
    watches::{
        Watches,
        spec::{StartPolicy, WatchSpec},
        subscriber::{Role, Subscriber, SubscriberKey},
    },
};
use crate::model::{
    cluster::Remote,
    group_kind::GroupKind,
    id::{PlannedWatchId, RuleId, WatchId},
    kind::{KindFacts, KindRef},
    sequence::Sequence,
    value::projection::{Keep, Projection},
};

/// A watch that runs from the start, or for as long as its kind is served.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Permanent {
    planned: PlannedWatchId,
    role: Role,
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
    uses: Vec<(PlannedWatchId, Role)>,
    permanent: Vec<Permanent>,
    on_demand: HashMap<(PlannedWatchId, GroupKind, Option<Remote>), OnDemand>,
    /// Why one of its patterns lacks a kind.
    refusal: Option<String>,
}

impl Subscriptions {
    pub fn start(id: RuleId, plan: &Arc<Plan>, number: usize, watches: &mut Watches) -> Self {
        let planned = &plan.rules[number];
        let mut uses = vec![(planned.source, Role::Source)];
        for read in &planned.reads {
            uses.extend(Some((read.watch, Role::Read)).filter(|used| !uses.contains(used)));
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
        for (planned, role) in own.uses.clone().into_iter().filter(|(planned, _)| plan.watches[*planned].is_fixed()) {
            let watch = own.subscribe(&plan.watches[planned], planned, role, watches);
            own.permanent.push(Permanent { planned, role, watch });
        }
        own.follow_patterns(watches);
        own
    }

    pub fn planned(&self) -> &Planned {
        &self.plan.rules[self.number]
    }

    fn subscribe(&self, spec: &WatchSpec, watch: PlannedWatchId, role: Role, watches: &mut Watches) -> WatchId {
        let planned = self.planned();
        let mut subscriber = Subscriber::new(SubscriberKey { owner: self.id, planned: watch, role });
        match role {
            Role::Source => subscriber.fields = planned.of_source.clone(),
            Role::Read => {
                for read in planned.reads.iter().filter(|read| read.watch == watch) {
                    subscriber.indexes.extend(read.indexes.iter().cloned());
                    subscriber.fields.merge(&read.fields);
                    if read.sees_former {
                        subscriber.former.merge(&read.fields);
                        // A search finds an object even if nothing is read of it.
                        subscriber.former.merge(&Projection::leaf(Keep::Shape));
                    }
                }
            }
        }
        watches.subscribe(spec, subscriber, |running| self.plan.have_one_scope(&running.spec, spec))
    }

    /// Those of its uses that stand for every served kind that matches.
    fn pattern_uses(&self) -> impl Iterator<Item = (PlannedWatchId, Role, &KindRef)> {
        self.uses.iter().filter_map(|&(planned, role)| {
            let watch = &self.plan.watches[planned];
            (watch.start_policy == StartPolicy::Always && !watch.is_fixed()).then_some((planned, role, &watch.kind))
        })
    }

    pub fn patterns(&self) -> impl Iterator<Item = &KindRef> {
        self.pattern_uses().map(|(.., pattern)| pattern)
    }

    /// Watches the kinds that its patterns now stand for, and says whether that has changed anything.
    pub fn follow_patterns(&mut self, watches: &mut Watches) -> bool {
        let before = self.permanent.clone();
        let refused = self.refusal.take();
        let uses = self.pattern_uses().map(|(planned, role, named)| (planned, role, named.clone())).collect::<Vec<_>>();
        for (planned, role, pattern) in uses {
            let Some((served, _)) = watches.served.get(&pattern).cloned() else { continue };
            let is_own = |permanent: &Permanent| (permanent.planned, permanent.role) == (planned, role);
            // Its own watch first tells of the objects that went with the kind.
            let is_gone = |watch| !served.contains(&watches[watch].spec.kind.kind) && !watches[watch].is_installed();
            for gone in self.permanent.extract_if(.., |it| is_own(it) && is_gone(it.watch)).collect::<Vec<_>>() {
                watches.unsubscribe(gone.watch, |key| *key == SubscriberKey { owner: self.id, planned, role });
            }
            for kind in served {
                if self.permanent.iter().any(|it| is_own(it) && watches[it.watch].spec.kind.kind == kind) {
                    continue;
                }
                if let Err(refusal) = watches.check_limits(&kind, None) {
                    self.refusal.get_or_insert(refusal);
                    continue;
                }
                let watch = self.subscribe(&self.plan.instance(planned, &kind, None), planned, role, watches);
                self.permanent.push(Permanent { planned, role, watch });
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
        planned: PlannedWatchId,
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
        let watch = self.subscribe(&self.plan.instance(planned, kind, cluster), planned, Role::Read, watches);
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
                watches.unsubscribe(running.watch, |key| (key.owner, key.planned) == (self.id, *planned));
            }
            !goes
        });
    }

    pub fn release_all(&self, watches: &mut Watches) {
        for watch in self.all().collect::<BTreeSet<_>>() {
            watches.unsubscribe(watch, |key| key.owner == self.id);
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = WatchId> {
        self.permanent.iter().filter(|permanent| permanent.role == Role::Source).map(|permanent| permanent.watch)
    }

    pub fn reads(&self) -> impl Iterator<Item = WatchId> {
        let permanent =
            self.permanent.iter().filter(|permanent| permanent.role == Role::Read).map(|permanent| permanent.watch);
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
        let fixed =
            self.permanent.iter().filter(|it| it.role == Role::Read && self.plan.watches[it.planned].is_fixed());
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
        let stores = streams.filter(|stream| stream.is_listed()).map(|stream| stream.current);
        let searched = self.pattern_uses().filter(|(_, role, _)| *role == Role::Read);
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
            let mut streams = watches[watch].streams.iter().map(|stream| stream.is_listed() && !stream.is_down());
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
    fn permanent(&self, read: PlannedWatchId) -> impl Iterator<Item = WatchId> {
        self.own.permanent.iter().filter(move |it| it.planned == read && it.role == Role::Read).map(|it| it.watch)
    }
}

impl Stores for RuleStores<'_> {
    fn facts(&self, kind: &GroupKind) -> Option<&KindFacts> {
        self.watches.kinds.get(kind)
    }

    fn ask_about(&mut self, kind: &GroupKind) {
        self.watches.ask_about(kind);
    }

    fn watch(&mut self, read: PlannedWatchId, kind: &GroupKind, cluster: Option<&Remote>) -> Result<WatchId, String> {
        let permanent = self.permanent(read).next();
        permanent.map_or_else(|| self.own.demand(read, kind, cluster, self.watches), Ok)
    }

    fn watches(&mut self, read: PlannedWatchId, cluster: Option<&Remote>) -> Result<Vec<WatchId>, String> {
        match &self.own.refusal {
            Some(refusal) if self.is_pattern(read) => Err(refusal.clone()),
            _ if cluster.is_none() => Ok(self.permanent(read).collect()),
            _ => self.watch(read, &self.own.plan.watches[read].kind.kind.clone(), cluster).map(|watch| vec![watch]),
        }
    }

    fn is_pattern(&self, read: PlannedWatchId) -> bool {
        self.own.plan.watches[read].kind.kind.is_pattern()
    }

    fn knows_kinds(&self, read: PlannedWatchId) -> bool {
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
                running.stream_for(namespace).is_some_and(|stream| stream.is_listed())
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
