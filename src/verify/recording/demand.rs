//! The kinds and clusters that a run would come to watch, found by running an engine beside the recorder.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    engine::{
        Core,
        output::Output,
        plan::Plan,
        watches::{
            WatchCommand,
            event::{StreamId, WatchEvent},
        },
    },
    model::{change::WatchEventType, kind::KindRef, sequence::Sequence, value::decode::Object},
    runtime::cluster::{
        query::{Query, queries},
        served::Served,
    },
};

/// There is no engine if every watch runs from the start.
pub(super) struct Demand(Option<Core>);

impl Demand {
    pub fn new(plan: &Plan) -> Self {
        let rules = plan.rules.iter().map(|planned| planned.rule.clone()).collect::<Vec<_>>();
        let make = || Core::new(Arc::new(Plan::new(&rules, plan.options.clone())), Timestamp::now());
        Self(plan.watches.iter().any(|watch| !watch.is_fixed()).then(make))
    }

    pub fn patterns(&self) -> Vec<KindRef> {
        self.0.as_ref().map(Core::patterns).unwrap_or_default()
    }

    pub fn learn(&mut self, served: &Served) {
        if let Some(core) = &mut self.0 {
            served.tell(core, &mut Output::default());
        }
    }

    pub fn observe(&mut self, query: &Query, event_type: WatchEventType, object: &Object) {
        let Some(core) = &mut self.0 else { return };
        core.advance(Timestamp::now(), &mut Output::default());
        for watch in core.watches.of_kind(&query.kind.kind).to_vec() {
            if core.watches[watch].spec.cluster == query.cluster {
                let event = WatchEvent::Object(event_type, object.clone());
                core.handle(StreamId { watch, part: 0 }, event, &mut Output::default());
            }
        }
    }

    /// What has come to be needed. Each such watch passes for listed at once, and never for current,
    /// so that chains go as far as they can.
    pub fn take_queries(&mut self) -> Vec<Query> {
        let (Some(core), mut needed, out) = (&mut self.0, Vec::new(), &mut Output::default()) else {
            return Vec::new();
        };
        loop {
            core.work(usize::MAX, out);
            let commands = core.take_commands();
            if commands.is_empty() {
                return needed;
            }
            for command in commands {
                let WatchCommand::Start(watch, spec) = command else { continue };
                for part in 0..spec.parts() {
                    let ended = WatchEvent::ListEnded { opened: Sequence::NEVER, version: "".into() };
                    core.handle(StreamId { watch, part }, ended, out);
                }
                needed.extend(queries(&spec));
            }
        }
    }
}
