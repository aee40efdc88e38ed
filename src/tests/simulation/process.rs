//! One life of kubewake: the real engine, watchers and queue, whose streams move only when they are told to.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    Outside, Without,
    connection::Connection,
    delivery::{Delivery, Route},
    model::{Fault, Model, Reason, Watch},
    server::{Id, Kind, NAMES, NAMESPACES, Query},
};
use crate::{
    engine::{
        Core,
        output::Output,
        plan::{Plan, PlanOptions},
        reload::Reload,
        watches::{
            WatchCommand,
            event::{StreamId, WatchEvent},
        },
    },
    language::rules::Rules,
    model::{
        change::{Event, WatchEventType},
        group_kind::GroupKind,
        kind::ObjectKey,
        request::Request,
        sequence::Sequence,
    },
};

pub(super) struct Process {
    core: Core,
    out: Output,
    delivery: Delivery,
    streams: BTreeMap<StreamId, Connection>,
    without: Option<Without>,
}

fn id_of(key: &ObjectKey) -> Id {
    let position = |all: &[&str], text: &str| all.iter().position(|known| *known == text).unwrap();
    let namespace = position(&NAMESPACES, &key.namespace);
    let name = position(&NAMES, &key.name);
    Id { kind: Kind::named(key.kind()), namespace, name }
}

fn time(outside: &Outside) -> Timestamp {
    Timestamp::from_second(3600 * i64::from(outside.reconciler.hour) + outside.seconds).unwrap()
}

impl Process {
    pub fn start(
        plan: &Arc<Plan>,
        pending_cap: usize,
        route: Route,
        without: Option<Without>,
        outside: &mut Outside,
    ) -> Self {
        let mut core = Core::new(plan.clone(), time(outside));
        core.pending_cap = pending_cap;
        let mut process = Self {
            core,
            out: Output::default(),
            delivery: Delivery::new(route, without),
            streams: BTreeMap::new(),
            without,
        };
        process.discover(outside);
        for stream in process.streams().into_iter().filter(|_| without == Some(Without::Start)) {
            let ended = WatchEvent::ListEnded { opened: Sequence::ALWAYS, version: "0".into() };
            process.core.handle(stream, ended, &mut process.out);
        }
        process
    }

    fn discover(&mut self, outside: &mut Outside) {
        for pattern in self.core.patterns() {
            let kinds = Kind::ALL.map(|kind| GroupKind::new("x.io", kind.name()));
            let matching = kinds.into_iter().filter(|kind| pattern.kind.matches(kind)).collect();
            self.core.learn_served(&pattern, matching, Sequence::now(), &mut self.out);
        }
        self.pass_on(outside);
    }

    /// Tells the engine the time, if it has asked to be told by now.
    pub fn tick(&mut self, outside: &mut Outside) {
        if self.core.next_deadline().is_some_and(|due| due <= time(outside)) {
            self.core.advance(time(outside), &mut self.out);
            self.pass_on(outside);
        }
    }

    pub fn streams(&self) -> Vec<StreamId> {
        self.streams.keys().copied().collect()
    }

    /// Does something to a stream, if it is still there, and tells the engine what its watcher makes of that.
    pub fn drive<T: Default>(
        &mut self,
        stream: StreamId,
        outside: &mut Outside,
        step: impl FnOnce(&mut Connection, &mut Outside) -> T,
    ) -> T {
        let Some(connection) = self.streams.get_mut(&stream) else { return T::default() };
        let result = step(connection, outside);
        self.core.advance(time(outside), &mut self.out);
        for event in std::mem::take(&mut connection.events) {
            match &event {
                WatchEvent::Object(seen, it) => {
                    outside.say(format_args!("  {stream:?} {seen:?} {}", it.resource_version))
                }
                other => outside.say(format_args!("  {stream:?} {other:?}")),
            }
            if let Some(event) = self.sabotaged(stream, event) {
                self.core.handle(stream, event, &mut self.out);
            }
            if self.without == Some(Without::FormerStates) && self.core.watches.runs(stream.watch) {
                self.core.watches[stream.watch].store.forget_former(Sequence::ALWAYS, 0);
            }
        }
        self.pass_on(outside);
        result
    }

    fn sabotaged(&self, stream: StreamId, event: WatchEvent) -> Option<WatchEvent> {
        Some(match (self.without, event) {
            (Some(Without::Relist), WatchEvent::ListStarted { .. })
            | (Some(Without::LateMatches), WatchEvent::Current(_)) => return None,
            (Some(Without::LateMatches), WatchEvent::ListEnded { version, .. }) => {
                WatchEvent::ListEnded { opened: Sequence::ALWAYS, version }
            }
            (Some(Without::Gaps), WatchEvent::Object(WatchEventType::Listed, object)) => {
                let is_relist = self.core.watches[stream.watch].streams[stream.part].is_listed();
                WatchEvent::Object(if is_relist { WatchEventType::Modified } else { WatchEventType::Added }, object)
            }
            (_, event) => event,
        })
    }

    /// Does what the engine has asked for.
    fn pass_on(&mut self, Outside { server, model, reconciler, .. }: &mut Outside) {
        self.core.debug_assert_invariants();
        let commands = self.core.take_commands();
        for command in &commands {
            match command {
                WatchCommand::Relist(watch, spec) if self.without == Some(Without::HandOver) => {
                    for part in 0..spec.parts() {
                        self.core.handle(
                            StreamId { watch: *watch, part },
                            WatchEvent::Current(Sequence::now()),
                            &mut self.out,
                        );
                    }
                }
                WatchCommand::Start(watch, spec) | WatchCommand::Relist(watch, spec) => {
                    for id in (0..spec.parts()).map(|part| StreamId { watch: *watch, part }) {
                        self.streams.insert(id, Connection::new(id, spec, server.revoked, self.without));
                    }
                }
                WatchCommand::LookFor(_) => {}
                WatchCommand::Stop(watch) => self.streams.retain(|stream, _| stream.watch != *watch),
            }
        }
        for request in self.out.requests.drain(..) {
            let cause = request.cause();
            let version = cause.resource_version().parse().unwrap();
            let deleted = cause.event() == Event::Delete;
            let rule = request.rule();
            let target = id_of(request.target());
            if cause.versions.is_none() {
                model.requested(rule, Reason { source: id_of(cause.object()), version, deleted }, target, server);
            } else if model.exact && rule != "fails" && !reconciler.holds(rule, target, server) {
                model.faults.push(Fault::Spare(format!("{rule} wakes {target:?}, whose wait does not hold")));
            }
            self.delivery.push(request);
        }
        if !commands.is_empty() {
            self.describe_watches(model);
        }
    }

    /// Tells the model which watch fires which rule, since after a reload a kind may have two.
    fn describe_watches(&self, model: &mut Model) {
        model.watches = self
            .core
            .watches
            .iter()
            .map(|(id, watch)| Watch {
                id,
                query: Query {
                    kind: Kind::named(watch.spec.kind.kind.kind()),
                    selected_only: !watch.spec.labels.selects_all(),
                },
                fires: self.core.rules_relying_on(id),
            })
            .collect::<Vec<_>>();
    }

    /// Does up to `limit` pieces of the work that waited for a list, and says whether there was any.
    pub fn work(&mut self, limit: usize, outside: &mut Outside) -> bool {
        let has_work = self.core.has_deferred_work();
        if has_work {
            self.core.advance(time(outside), &mut self.out);
            self.core.work(limit, &mut self.out);
            self.pass_on(outside);
            self.describe_watches(&mut outside.model);
        }
        has_work
    }

    /// The sidecar looks at its files again only after a hand-over.
    pub fn can_reload(&self) -> bool {
        self.core.reload_state() != Reload::HandingOver
    }

    pub fn reload(&mut self, rules: &Rules, options: PlanOptions, outside: &mut Outside) {
        self.core.advance(time(outside), &mut self.out);
        self.core.reload(rules, options, &mut self.out);
        self.discover(outside);
        self.describe_watches(&mut outside.model);
    }

    /// Answers each resync with a fresh list of its rule's target kinds, and says how many there were.
    pub fn resync(&mut self, Outside { server, .. }: &Outside) -> usize {
        let resyncs = std::mem::take(&mut self.out.resyncs);
        let is_answered = |name: &str| match self.without {
            Some(Without::FailedSteps) => name != "failing",
            without => without != Some(Without::Resyncs),
        };
        for rule in resyncs.iter().filter(|rule| is_answered(&rule.name)) {
            for target in rule.targets.iter().flat_map(|named| server.list(Kind::named(named.kind.kind()), None)) {
                let Id { kind, namespace, name } = target.id;
                let key = ObjectKey::new(&GroupKind::new("x.io", kind.name()), NAMESPACES[namespace], NAMES[name]);
                self.delivery.push(Request::generic(&rule.name, key, target.version.to_string().into()));
            }
        }
        resyncs.len()
    }

    /// The consumer takes up to `limit` requests.
    pub fn consume(&mut self, limit: usize, outside: &mut Outside) {
        for request in self.delivery.take(limit, outside) {
            let cause = request.cause();
            let mut versions = [0; 3];
            let of_cause = [(cause.object.kind.clone(), cause.resource_version.clone())];
            let carried = cause.versions.as_deref().filter(|_| self.without != Some(Without::Versions));
            for (kind, version) in carried.unwrap_or(&of_cause) {
                versions[Kind::named(kind.kind()) as usize] = version.parse().unwrap();
            }
            if matches!(self.delivery, Delivery::Embedded(_)) {
                versions = [0; 3];
            }
            outside.say(format_args!("  {} wakes {} at {versions:?}", request.rule(), request.target()));
            outside.model.consumed(request.rule(), id_of(request.target()));
            outside.reconciler.requested(request.rule(), id_of(request.target()), versions);
        }
    }

    /// What it should no longer hold once every watch is current.
    pub fn leftovers(&self, outside: &Outside) -> Option<&'static str> {
        let watches = || self.core.watches.iter();
        let rules: Vec<_> = self.core.rules().collect();
        if rules.iter().any(|(rule, _)| self.core.rule_stats(*rule).pending > 0) {
            Some("a firing never closes")
        } else if watches().any(|(_, watch)| watch.store.former_count() > 0) {
            Some("a former state is never forgotten")
        } else if !outside.reconciler.has_work(&outside.server) && self.core.node_count() > 0 {
            Some("a wait leaves something behind")
        } else if self.core.reload_state() != Reload::Done || self.core.rule_count() > rules.len() {
            Some("a reload never ends")
        } else {
            None
        }
    }
}
