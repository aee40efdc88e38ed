//! Plays one test, and compares each step's targets with what it expects.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Write,
    path::Path,
    sync::Arc,
};

use serde_json::Value as Json;
use smol_str::SmolStr;

use super::{
    Tester,
    file::{Objects, Test, TestStep},
    relative_to,
    report::{Failure, Outcome, Report},
    server::{Server, key_of, keys_like},
};
use crate::{
    diagnostic::{
        error::{Error, Result, Source},
        text::{did_you_mean, printable},
    },
    engine::{offline::OfflineEngine, plan::PlanOptions},
    input::yaml::{Form, Located},
    language::{
        rules::{RuleOrWait, Rules, file::Text, waits},
        step::Action,
    },
    model::{
        change::WatchEventType,
        cluster::{Remote, RemoteCluster},
        group_kind::GroupKind,
        kind::ObjectKey,
        pattern::{AMBIGUITY_HELP, KeyPattern, KindPattern},
        request::Request,
    },
    runtime::wire::decoder,
    verify::{
        explain::{
            Explanation,
            wait::{self, waiters_like},
        },
        recording::objects::read_objects,
    },
};

/// What the tests of one file share.
pub(super) struct Fixture<'a> {
    pub source: &'a Arc<Source>,
    pub folder: &'a Path,
    pub rules: &'a Rules,
    pub tester: &'a Tester,
}

impl Fixture<'_> {
    pub fn run(&self, test: &Test, report: &mut Report) -> Result<Outcome> {
        if test.steps.is_empty() {
            return Err(test.name.place(self.source).error("the test has no steps"));
        }
        let mut play = Play::new(self, test, OfflineEngine::new)?;
        let outcome = self.first_failure(test, &mut play);
        for (number, rule) in self.rules.iter().enumerate() {
            report.note_rule(rule, play.engine.core.rule_stats(number.into()), play.blocking.contains(&rule.name));
        }
        outcome
    }

    fn first_failure(&self, test: &Test, play: &mut Play<'_>) -> Result<Outcome> {
        for (index, step) in test.steps.iter().enumerate() {
            let must_fire = step.fires.iter().map(|name| self.rule_number(name)).collect::<Result<Vec<_>>>()?;
            let firings = |play: &Play<'_>, rule: usize| play.engine.core.rule_stats(rule.into()).fired;
            let before: Vec<_> = must_fire.into_iter().map(|rule| (rule, firings(play, rule))).collect();
            let action = play.step(step)?;
            let silent = before.into_iter().filter(|(rule, before)| firings(play, *rule) == *before);
            let silent: Vec<_> = silent.map(|(rule, _)| format!("a firing of {}", self.rules[rule].name)).collect();
            let woken: BTreeSet<ObjectKey> = play.engine.out.requests.drain(..).map(|request| request.target).collect();
            let (mut missing, mut unexpected) = self.differences(step.expect.as_deref(), &woken, "")?;
            missing.extend(silent);
            if let Some(expected) = &step.missed {
                let missed = play.engine.core.missed_waiters();
                let (too_few, too_many) = self.differences(Some(expected), &missed, "missed wake-up of ")?;
                missing.extend(too_few);
                unexpected.extend(too_many);
            }
            for (waiter, needs) in &step.blocked.0 {
                let expected = self.need_names(needs)?;
                let unmet = play.unmet_needs(waiter)?;
                let describe = |need| format!("unmet need `{need}` of {}", printable(waiter));
                missing.extend(expected.difference(&unmet).map(describe));
                unexpected.extend(unmet.difference(&expected).map(describe));
            }
            if !missing.is_empty() || !unexpected.is_empty() {
                let step = format!("step {} ({action}) at {}", index + 1, step.place(self.source));
                return Ok(Outcome::Failed(Failure {
                    step,
                    missing,
                    unexpected,
                    explanation: self.explain(test, index)?,
                }));
            }
        }
        Ok(Outcome::Passed)
    }

    /// What was expected and not found, and the reverse, each after `prefix`. Nothing if nothing is asserted.
    fn differences(
        &self,
        expected: Option<&[Text]>,
        found: &BTreeSet<ObjectKey>,
        prefix: &str,
    ) -> Result<(Vec<String>, Vec<String>)> {
        let Some(expected) = expected else { return Ok(Default::default()) };
        let expected = expected.iter().map(|text| self.pattern(text)).collect::<Result<Vec<_>>>()?;
        let kinds: BTreeSet<_> = found.iter().map(|key| &key.kind).collect();
        let named: BTreeSet<_> =
            expected.iter().flat_map(|pattern| keys_like(pattern, kinds.iter().copied())).collect();
        let missing = expected
            .iter()
            .filter(|pattern| !keys_like(pattern, kinds.iter().copied()).any(|key| found.contains(&key)));
        let unexpected = found.difference(&named);
        Ok((
            missing.map(|pattern| format!("{prefix}{pattern}")).collect(),
            unexpected.map(|key| format!("{prefix}{key}")).collect(),
        ))
    }

    /// Plays the test again with values kept. The verdict comes from the first play, which keeps what production does.
    fn explain(&self, test: &Test, failed: usize) -> Result<String> {
        let mut play = Play::new(self, test, OfflineEngine::traced)?;
        for step in &test.steps[..=failed] {
            play.engine.out.traces = Some(Vec::new());
            play.step(step)?;
        }
        let traces = play.engine.out.traces.take().unwrap_or_default();
        let mut text = String::new();
        for explanation in Explanation::from_traces(traces) {
            text += &explanation.draw(self.tester.palette);
        }
        let step = &test.steps[failed];
        for waiter in
            step.expect.iter().chain(&step.missed).flatten().chain(step.blocked.0.iter().map(|(waiter, _)| waiter))
        {
            for status in waiters_like(&mut play.engine.core, &self.pattern(waiter)?) {
                let drawn = wait::draw(&status, self.tester.palette);
                text.extend(Some(drawn).filter(|drawn| !text.contains(drawn)));
            }
        }
        if text.is_empty() {
            let watched: BTreeSet<_> = self.rules.iter().map(|rule| rule.watched.named.to_string()).collect();
            let watched = watched.into_iter().collect::<Vec<_>>().join(", ");
            writeln!(text, "No {} saw a change: the step changed nothing that they watch ({watched}).", self.noun())
                .unwrap_or_default();
        }
        Ok(text)
    }

    /// What a message calls those under test.
    fn noun(&self) -> &'static str {
        if waits(self.rules).next().is_some() { "rule or wait" } else { "rule" }
    }

    fn rule_number(&self, name: &Text) -> Result<usize> {
        self.rules.iter().position(|rule| rule.name == name.value).ok_or_else(|| {
            let help = did_you_mean(name, self.rules.iter().map(|rule| &rule.name));
            name.place(self.source)
                .error(format!("there is no {} named `{}`", self.noun(), name.value))
                .maybe_help(help)
        })
    }

    fn need_names(&self, names: &[Text]) -> Result<BTreeSet<String>> {
        let known = || waits(self.rules).flat_map(|wait| &wait.needs).map(|need| &need.name);
        match names.iter().find(|name| known().all(|known| *known != name.value)) {
            None => Ok(names.iter().map(|name| name.value.clone()).collect()),
            Some(name) => {
                let error = name.place(self.source).error(format!("no wait has a need named `{}`", name.value));
                Err(error.maybe_help(did_you_mean(name, known())))
            }
        }
    }

    fn pattern(&self, text: &Text) -> Result<KeyPattern> {
        text.parse().map_err(|error: Error| error.at(&text.place(self.source)))
    }

    pub fn objects(&self, entries: &[Objects]) -> Result<Vec<Json>> {
        let mut objects = Vec::new();
        for entry in entries {
            let here = |error: Error| error.at(&entry.place(self.source));
            let documents = match &entry.value {
                Form::Long(fields) => vec![Json::Object(fields.clone())],
                Form::Short(path) => {
                    let mut found = read_objects(&relative_to(self.folder, path), |_| true).map_err(here)?;
                    // A bundle holds other things than objects, and some objects twice.
                    let mut keys = BTreeSet::new();
                    found.retain(|found| {
                        !found.is_among_others || key_of(&found.json).is_ok_and(|key| keys.insert(key))
                    });
                    found.into_iter().map(|found| found.json).collect()
                }
            };
            for document in documents {
                let is_list = document["kind"].as_str().is_some_and(decoder::is_list);
                let found = document["items"].as_array().filter(|_| is_list).cloned().unwrap_or_else(|| vec![document]);
                found.iter().try_for_each(|object| key_of(object).map(drop)).map_err(here)?;
                objects.extend(found);
            }
        }
        Ok(objects)
    }
}

struct Play<'a> {
    fixture: &'a Fixture<'a>,
    engine: OfflineEngine,
    /// The one that the step acts in, and the others by the objects that stand for them.
    server: Server,
    others: HashMap<Option<Remote>, Server>,
    /// The waits in which a `blocked` step has found an unmet need.
    blocking: BTreeSet<SmolStr>,
}

impl<'a> Play<'a> {
    fn new(
        fixture: &'a Fixture<'a>,
        test: &Test,
        start: fn(&[RuleOrWait], PlanOptions) -> OfflineEngine,
    ) -> Result<Self> {
        let mut engine = start(fixture.rules, PlanOptions::default());
        for (kind, facts) in &fixture.tester.kinds {
            engine.core.learn_kind(kind, facts.clone());
        }
        let mut play =
            Self { fixture, engine, server: Server::default(), others: HashMap::new(), blocking: BTreeSet::new() };
        play.engine.advance(test.now.0);
        for entry in &test.given {
            for object in fixture.objects(std::slice::from_ref(entry))? {
                let object = play.server.create(object).map_err(|error| error.at(&entry.place(fixture.source)))?;
                if let Some((route, meta, object)) = play.engine.routes.clone().decode(&object)? {
                    play.engine.seed(route, &meta, &object);
                }
            }
        }
        play.engine.finish_seeding();
        test.lagging.iter().try_for_each(|kind| play.set_lagging(kind, true))?;
        Ok(play)
    }

    /// Does what the step says, and gives that in a few words.
    fn step(&mut self, step: &Located<TestStep>) -> Result<String> {
        let action = self.act_in_its_cluster(step)?;
        for rule in std::mem::take(&mut self.engine.out.resyncs) {
            let targets = self.server.keys().filter(|key| rule.wakes(&key.kind));
            let requests = targets.map(|key| Request::generic(&rule.name, key.clone(), SmolStr::default()));
            self.engine.out.requests.extend(requests);
        }
        Ok(action)
    }

    fn act_in_its_cluster(&mut self, step: &Located<TestStep>) -> Result<String> {
        let Some(name) = &step.r#in else { return self.act(step) };
        let cluster = self.cluster(name).map_err(|error| error.at(&name.place(self.fixture.source)))?;
        self.switch_to(Some(cluster.clone()));
        let action = self.act(step);
        self.switch_to(None);
        action.map(|action| format!("{action} in {cluster}"))
    }

    fn cluster(&self, name: &Text) -> Result<Remote> {
        let key = self.server.find(&self.fixture.pattern(name)?)?;
        let mut steps = self.fixture.rules.iter().flat_map(|rule| rule.steps());
        if !steps.any(|step| matches!(&step.action, Action::Enter(cluster) if cluster.of.named.kind == key.kind)) {
            return Err(Error::new(format!("no wait enters the cluster of a {}", key.kind)));
        }
        Ok(Arc::new(RemoteCluster { namespace: key.namespace, name: key.name, ..RemoteCluster::default() }))
    }

    fn switch_to(&mut self, cluster: Option<Remote>) {
        let left = std::mem::replace(&mut self.server, self.others.remove(&cluster).unwrap_or_default());
        self.others.insert(std::mem::replace(&mut self.engine.cluster, cluster), left);
    }

    /// Those of all its waits.
    fn unmet_needs(&mut self, waiter: &Text) -> Result<BTreeSet<String>> {
        let pattern = self.fixture.pattern(waiter)?;
        let place = waiter.place(self.fixture.source);
        let key = self.server.find(&pattern).map_err(|error| error.at(&place))?;
        if !waits(self.fixture.rules).any(|wait| wait.wakes(&key.kind)) {
            return Err(place.error(format!("no wait has a {} as its waiter", key.kind)));
        }
        let statuses = waiters_like(&mut self.engine.core, &pattern);
        self.blocking.extend(
            statuses.iter().filter(|status| status.unmet().next().is_some()).map(|status| status.wait.name.clone()),
        );
        Ok(statuses.iter().flat_map(|status| status.unmet()).map(|(need, _)| need.name.to_string()).collect())
    }

    fn act(&mut self, step: &Located<TestStep>) -> Result<String> {
        let place = step.place(self.fixture.source);
        let at = |text: &Text| {
            let place = text.place(self.fixture.source);
            move |error: Error| error.at(&place)
        };
        let TestStep { create, patch, with, delete, relist, items, caught_up, .. } = &step.value;
        match (create, patch, with, delete, relist, items, caught_up) {
            (None, None, None, None, None, None, None) if let Some(delay) = &step.advance => {
                let later = self.engine.core.watches.now.checked_add(delay.0);
                self.engine.advance(later.map_err(|_| place.error("that is past the end of time"))?);
                Ok(format!("advance {:?}", delay.0))
            }
            _ if step.advance.is_some() => Err(place.error("`advance` is a step of its own")),
            (Some(entry), None, None, None, None, None, None) => {
                let mut names = Vec::new();
                for object in self.fixture.objects(std::slice::from_ref(entry))? {
                    names.push(key_of(&object)?.to_string());
                    let object = self.server.create(object).map_err(|error| error.at(&place))?;
                    self.send(WatchEventType::Added, &object).map_err(|error| error.at(&place))?;
                }
                Ok(format!("create {}", names.join(", ")))
            }
            (None, Some(name), Some(with), None, None, None, None) => {
let pattern = self.fixture.pattern(name)?;
let at = at(name);
                let object = self.server.patch(&pattern, &Json::Object(with.clone())).map_err(&at)?;
                object.iter().try_for_each(|object| self.send(WatchEventType::Modified, object)).map_err(at)?;
                Ok(format!("patch {pattern}"))
            }
            (None, None, None, Some(name), None, None, None) => {
let pattern = self.fixture.pattern(name)?;
let at = at(name);
                self.server
                    .delete(&pattern)
                    .and_then(|object| self.send(WatchEventType::Deleted, &object))
                    .map_err(at)?;
                Ok(format!("delete {pattern}"))
            }
            (None, None, None, None, Some(kind), Some(items), None) => {
                let at = at(kind);
                self.relist(kind, items).map(|kind| format!("relist {kind}")).map_err(at)
            }
            (None, None, None, None, None, None, Some(kind)) => {
                self.set_lagging(kind, false).map(|()| format!("caughtUp {}", KindPattern::new(kind)))
            }
            _ => Err(place.error(
                "a step is one of `create`, `patch` with `with`, `delete`, `relist` with `items`, `caughtUp` or `advance`",
            )),
        }
    }

    fn send(&mut self, event_type: WatchEventType, object: &Json) -> Result<()> {
        if let Some((route, meta, object)) = self.engine.routes.clone().decode(object)? {
            self.engine.apply(route, &meta, event_type, &object);
        }
        Ok(())
    }

    fn relist(&mut self, name: &Text, items: &[Objects]) -> Result<GroupKind> {
        let kind = self.kind(name)?;
        let mut decoded = Vec::new();
        for item in self.server.replace(&kind, self.fixture.objects(items)?)? {
            decoded.extend(self.engine.routes.decode(&item)?.map(|(_, meta, object)| (meta, object)));
        }
        self.engine.relist(&kind, &decoded);
        Ok(kind)
    }

    fn set_lagging(&mut self, name: &Text, lagging: bool) -> Result<()> {
        let kind = self.kind(name)?;
        self.engine.set_lagging(&kind, lagging);
        Ok(())
    }

    /// The one kind of this name among those of the rules and of the objects.
    fn kind(&self, name: &Text) -> Result<GroupKind> {
        let known: BTreeSet<_> = self.engine.routes.all().map(|route| &route.kind).chain(self.server.kinds()).collect();
        let pattern = KindPattern::new(name);
        let place = name.place(self.fixture.source);
        match known.iter().filter(|kind| pattern.matches(kind)).collect::<Vec<_>>()[..] {
            [only] => Ok((*only).clone()),
            [one, other, ..] => Err(place.error(format!("`{pattern}` may be {one} or {other}")).help(AMBIGUITY_HELP)),
            [] => Err(place
                .error(format!("neither the rules nor the objects have a kind `{pattern}`"))
                .maybe_help(did_you_mean(name, known.iter().map(|kind| kind.kind())))),
        }
    }
}
