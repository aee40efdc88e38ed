//! The controller that has stopped, behind an object that nobody reconciles.

use crate::{
    conventions::{health::State, words},
    inspect::doctor::{leases::Lease, snapshot::Snapshot},
    model::{builtin_kinds::is_builtin_group, group_kind::GroupKind, kind::ObjectKey},
};

/// Words that many groups and many controllers have in their names.
const COMMON: [&str; 16] = [
    "api",
    "app",
    "apps",
    "cluster",
    "com",
    "controller",
    "core",
    "dev",
    "io",
    "k",
    "kube",
    "net",
    "org",
    "s",
    "sh",
    "x",
];
const CONTROLLER_WORDS: [&str; 4] = ["controller", "manager", "operator", "provider"];

pub(super) fn deployment_kind() -> GroupKind {
    GroupKind::new("apps", "Deployment")
}

pub(super) struct Controllers<'s> {
    snapshot: &'s Snapshot,
    /// A Node's Lease and an API server's are no controller's.
    expired: Vec<(&'s ObjectKey, &'s Lease)>,
    /// The Deployments that have no ready Pod for a fault, or none on purpose.
    down: Vec<&'s ObjectKey>,
}

impl<'s> Controllers<'s> {
    pub fn new(snapshot: &'s Snapshot) -> Self {
        let now = snapshot.now();
        let is_of_controller =
            |key: &ObjectKey| key.namespace != "kube-node-lease" && !key.name.starts_with("apiserver-");
        let expired = snapshot.leases.iter().filter(|(key, lease)| is_of_controller(key) && lease.has_expired(now));
        let kind = deployment_kind();
        let deployments = snapshot.all_facts().filter(|(object, _)| object.kind == kind);
        let down = deployments
            .filter(|(_, facts)| matches!(facts.health.state(now), State::Failed | State::NotReady | State::Paused));
        let mut down: Vec<_> = down.map(|(object, _)| object).collect();
        down.sort_unstable();
        Self { snapshot, expired: expired.collect(), down }
    }

    /// The expired Lease of the controller of `object`, or else a Deployment that is down and is named for it.
    pub fn of(&self, object: &ObjectKey) -> Option<&'s ObjectKey> {
        if is_builtin_group(object.group()) {
            let name = self.builtin_controller(object)?;
            return self.expired.iter().map(|(key, _)| *key).find(|key| key.name == name);
        }
        let likeness = |key: &ObjectKey, lease: &Lease| {
            shared_words(&object.kind, &format!("{} {} {}", key.name, key.namespace, lease.holder))
        };
        // A Lease that is left over from an earlier installation says nothing, if a likelier one is being renewed.
        let best = self.snapshot.leases.iter().map(|(key, lease)| likeness(key, lease)).max().unwrap_or(0);
        let is_its = |(key, lease): &&(&ObjectKey, &Lease)| {
            if best == 0 { key.namespace == object.namespace } else { likeness(key, lease) == best }
        };
        let of_lease = self.expired.iter().filter(is_its).max_by_key(|(_, lease)| lease.renewed);
        let is_named_for_it = |deployment: &&&ObjectKey| {
            words::has_any(&deployment.name, &CONTROLLER_WORDS) && shared_words(&object.kind, &deployment.name) > best
        };
        of_lease.map(|(key, _)| *key).or_else(|| self.down.iter().find(is_named_for_it).copied())
    }

    pub fn is_idle(&self) -> bool {
        self.expired.is_empty() && self.down.is_empty()
    }

    fn builtin_controller(&self, object: &ObjectKey) -> Option<&'s str> {
        let facts = self.snapshot.facts(object)?;
        if object.kind() != "Pod" {
            return Some("kube-controller-manager");
        }
        let scheduler = facts.links().iter().find(|link| link.is_under(&["scheduler"])).map(|link| link.name.as_str());
        let scheduler = scheduler.filter(|name| *name != "default-scheduler").unwrap_or("kube-scheduler");
        facts.health.is_unobserved.then_some(scheduler)
    }

    /// The Deployment that should hold an expired Lease, if that is down.
    pub fn holder_of(&self, key: &ObjectKey) -> Option<&'s ObjectKey> {
        let lease = self.snapshot.leases.get(key)?;
        let neighbours = || self.down.iter().copied().filter(|deployment| deployment.namespace == key.namespace);
        let is_named = |deployment: &&ObjectKey| {
            [&lease.holder, &key.name].iter().any(|text| text.starts_with(deployment.name.as_str()))
        };
        // A controller that ends in good order clears the holder.
        let is_likely =
            |deployment: &&ObjectKey| lease.holder.is_empty() && words::has_any(&deployment.name, &CONTROLLER_WORDS);
        neighbours()
            .filter(is_named)
            .max_by_key(|deployment| deployment.name.len())
            .or_else(|| neighbours().find(is_likely))
    }
}

/// How well a name goes with a kind. The first word of a group tells most, since a project's groups share the others.
fn shared_words(kind: &GroupKind, name: &str) -> usize {
    let is_shared =
        |word: &str| !words::is_among(word, &COMMON) && words::split(name).any(|other| words::is_form_of(other, word));
    let of_group = words::split(kind.group()).enumerate().filter(|(_, word)| is_shared(word));
    of_group.map(|(place, _)| if place == 0 { 2 } else { 1 }).sum::<usize>() + 2 * usize::from(is_shared(kind.kind()))
}
