//! The objects that a link may lead to, indexed by what a link tells of them.

use hashbrown::{HashMap, HashSet};
use kube::core::SelectorExt;
use smol_str::SmolStr;

use super::Causes;
use crate::{
    conventions::{health::State, links::Link},
    engine::store::selector,
    inspect::doctor::{facts::Facts, snapshot::Snapshot},
    model::{builtin_kinds::is_builtin_group, kind::ObjectKey, value::Value},
};

pub(super) struct Targets<'s> {
    snapshot: &'s Snapshot,
    /// Those that are unwell, or that a wait holds or blames. They are in order.
    pub troubled: Vec<(&'s ObjectKey, &'s Facts)>,
    is_troubled: HashSet<&'s ObjectKey>,
    /// These have the paused objects too.
    by_name: HashMap<&'s str, Vec<&'s ObjectKey>>,
    by_label: HashMap<[&'s str; 3], Vec<(&'s ObjectKey, &'s Value)>>,
    by_webhook: HashMap<&'s str, Vec<&'s ObjectKey>>,
}

impl<'s> Targets<'s> {
    pub fn new(causes: &Causes, snapshot: &'s Snapshot) -> Self {
        let mut targets = Self {
            snapshot,
            troubled: Vec::new(),
            is_troubled: HashSet::new(),
            by_name: HashMap::new(),
            by_label: HashMap::new(),
            by_webhook: HashMap::new(),
        };
        let now = snapshot.now();
        let is_troubled = |object| causes.own.contains_key(object) || causes.is_held_by_a_wait(object);
        let matters = |(object, facts): &(&'s ObjectKey, &'s Facts)| {
            is_troubled(*object) || facts.health.state(now) == State::Paused || !facts.webhooks().is_empty()
        };
        let mut all: Vec<_> = snapshot.all_facts().filter(matters).collect();
        all.sort_unstable_by_key(|(object, _)| *object);
        for (object, facts) in all {
            for webhook in facts.webhooks() {
                targets.by_webhook.entry(webhook).or_default().push(object);
            }
            if is_troubled(object) {
                targets.troubled.push((object, facts));
                targets.is_troubled.insert(object);
            } else if facts.has_controller || !facts.webhooks().is_empty() {
                continue;
            }
            targets.by_name.entry(&object.name).or_default().push(object);
            // A selector of Pods also stands for what makes those Pods, and not for a Service with the same labels.
            let is_selected_itself = object.kind() == "Pod" || !is_builtin_group(object.group());
            let Some(labels) = facts.template_labels().or(facts.labels().filter(|_| is_selected_itself)) else {
                continue;
            };
            for (key, value) in labels.entries() {
                targets.by_label.entry([&object.namespace, key, value.as_str()]).or_default().push((object, labels));
            }
        }
        targets
    }

    pub fn is_troubled(&self, object: &ObjectKey) -> bool {
        self.is_troubled.contains(object)
    }

    /// The objects of this name in a namespace, or in none.
    pub fn named(&self, namespace: &str, name: &str) -> impl Iterator<Item = &'s ObjectKey> {
        let namesakes = self.by_name.get(name).into_iter().flatten().copied();
        namesakes.filter(move |object| object.namespace.is_empty() || object.namespace == namespace)
    }

    /// Those that a link with a name leads to.
    pub fn of_link(&self, from: &ObjectKey, link: &Link) -> Vec<&'s ObjectKey> {
        let namespace = if link.namespace.is_empty() { &from.namespace } else { &link.namespace };
        // To be paused is no fault, unless it keeps something from happening.
        let is_at_fault = |to: &ObjectKey| {
            self.is_troubled(to) || self.snapshot.facts(to).is_some_and(|facts| !facts.health.signs.is_empty())
        };
        self.named(namespace, &link.name)
            .filter(|to| *to != from && link.kind.fits(&to.kind) && is_at_fault(to))
            .collect()
    }

    /// Those that a selector with at least one plain label selects.
    pub fn selected_by<'v>(&'v self, from: &'v ObjectKey, written: &'v Value) -> Vec<&'s ObjectKey> {
        let by_label: &HashMap<[&'v str; 3], _> = &self.by_label;
        let plain = Some(written.field("matchLabels")).filter(|labels| !labels.is_absent()).unwrap_or(written);
        let with_label = |(key, value): &'v (SmolStr, Value)| by_label.get(&[&*from.namespace, key, value.as_str()]);
        let fewest = plain.entries().iter().map(with_label).min_by_key(|found| found.map_or(0, Vec::len)).flatten();
        let (Some(candidates), Some(selector)) = (fewest, selector::parse(written)) else { return Vec::new() };
        let matches = |labels: &Value| {
            selector.matches(
                &labels.entries().iter().map(|(key, value)| (key.to_string(), value.as_str().into())).collect(),
            )
        };
        candidates.iter().filter(|(to, labels)| *to != from && matches(labels)).map(|(to, _)| *to).collect()
    }

    pub fn with_webhook(&self, name: &str) -> &[&'s ObjectKey] {
        self.by_webhook.get(name).map_or(&[], Vec::as_slice)
    }
}
