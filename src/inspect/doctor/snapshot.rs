//! The last state of every object that was read: in the engine's stores for the waits, and as facts for the rest.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashbrown::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::{
    coverage::Coverage,
    events::{self, Events, Warning},
    facts::{self, Facts},
    kinds::{self, Kinds},
    leases::{self, Lease},
    versions::OldestVersions,
};
use crate::{
    conventions::{
        health::{State, Weight},
        links::messages::names_in,
        words,
    },
    engine::{offline::OfflineEngine, plan::PlanOptions, store::selector::labels_of},
    language::rules::{Rules, Wait},
    model::{
        cluster::Remote,
        group_kind::GroupKind,
        kind::ObjectKey,
        selector::Selector,
        value::{
            decode::{Object, TypeMeta},
            projection::Projection,
        },
    },
};

/// An Event may be written a moment before the condition that it goes with.
const EVENT_LEAD: SignedDuration = SignedDuration::from_secs(5);
/// An object that says nothing is taken to have recovered once it has had no Warning for this long.
const WARNING_LASTS: SignedDuration = SignedDuration::from_mins(20);

/// The objects whose findings are wanted. What they wait for is followed wherever it is.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// None for all.
    pub namespaces: Vec<SmolStr>,
    pub labels: Selector,
}

pub(crate) struct Snapshot {
    pub(super) engine: OfflineEngine,
    pub(super) waits: Rules,
    pub(super) coverage: Coverage,
    pub(super) kinds: Kinds,
    pub selection: Selection,
    pub given_time: Option<Timestamp>,
    /// When the cluster was read, which only a saved dump records.
    pub(super) read_at: Option<Timestamp>,
    /// The latest time in any object.
    pub(super) latest: Option<Timestamp>,
    /// The objects that look as if they had missed a wake-up, but have not yet had their grace period.
    pub(super) just_met: BTreeSet<ObjectKey>,
    /// The names of the Namespaces that a need has asked for. The empty name stands for a search among them.
    pub(super) asked_namespaces: RefCell<BTreeSet<SmolStr>>,
    pub(super) leases: BTreeMap<ObjectKey, Lease>,
    /// The kinds whose objects no wait judges, with the version that is to blame.
    pub(super) too_old: BTreeMap<GroupKind, SmolStr>,
    oldest_versions: OldestVersions,
    events: Events,
    /// For each owner, the last of its Pods that failed.
    failed_pods: HashMap<ObjectKey, (Option<Timestamp>, ObjectKey)>,
    entries: HashMap<ObjectKey, Entry>,
    fields: HashMap<GroupKind, Arc<Projection>>,
    waiter_kinds: HashSet<GroupKind>,
    messages: HashSet<SmolStr>,
}

struct Entry {
    version: Option<u64>,
    /// There are none once it is deleted.
    facts: Option<Box<Facts>>,
    has_labels: bool,
}

/// A wait whose being unmet is normal can still be missed.
fn can_give_a_finding(wait: &Wait) -> bool {
    wait.report || wait.needs.iter().any(|need| need.says.is_some())
}

impl Snapshot {
    pub fn new(rules: &Rules, selection: Selection) -> Self {
        let waits: Rules =
            rules.iter().filter(|rule| rule.as_wait().is_some_and(|wait| can_give_a_finding(wait))).cloned().collect();
        let mut engine = OfflineEngine::new(&waits, PlanOptions::default());
        engine.identify_clusters_by_secret();
        Self {
            engine,
            oldest_versions: OldestVersions::of(&waits),
            waits,
            coverage: Coverage::default(),
            kinds: Kinds::default(),
            selection,
            given_time: None,
            read_at: None,
            latest: None,
            just_met: BTreeSet::new(),
            asked_namespaces: RefCell::default(),
            leases: BTreeMap::new(),
            too_old: BTreeMap::new(),
            events: Events::default(),
            failed_pods: HashMap::new(),
            entries: HashMap::new(),
            fields: HashMap::new(),
            waiter_kinds: HashSet::new(),
            messages: HashSet::new(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.given_time.or(self.read_at.max(self.latest)).unwrap_or_else(Timestamp::now)
    }

    /// If not, [`Self::now`] is only a lower bound.
    pub(super) fn knows_the_time(&self) -> bool {
        self.given_time.or(self.read_at).is_some() || self.latest.is_none()
    }

    pub(super) fn is_named(&self, meta: &TypeMeta) -> bool {
        self.engine.routes.find(meta).is_some()
    }

    /// What [`Self::add`] needs of an object.
    pub(super) fn fields_of(&mut self, meta: &TypeMeta) -> Arc<Projection> {
        let fields = self.fields.entry(GroupKind::of(&meta.api_version, &meta.kind)).or_insert_with_key(|kind| {
            if self.waits.iter().any(|wait| wait.watched.named.kind.matches(kind)) {
                self.waiter_kinds.insert(kind.clone());
            }
            let mut fields = facts::fields(kind);
            if let Some(route) = self.engine.routes.find(meta) {
                fields.merge(&route.projection);
            }
            Arc::new(fields)
        });
        fields.clone()
    }

    /// Of two states of one object the one with the higher version stays, in whichever order they come.
    pub(super) fn add(&mut self, meta: &TypeMeta, object: Object) {
        let key = self.key_of(meta, &object);
        if events::is_event(&key.kind) {
            self.latest = self.latest.max(self.events.add(&object));
            if !self.is_named(meta) {
                return;
            }
        }
        let facts = Facts::of(&key, &object.body, &mut self.kinds, &mut self.messages);
        self.latest = self.latest.max(facts.last_write);
        let version = object.resource_version.parse().ok();
        let known = self.entries.get(&key);
        if known.is_some_and(|known| version.is_some() && (version, false) < (known.version, known.facts.is_none())) {
            return;
        }
        if known.is_some() {
            self.engine.unseed(&key);
        } else {
            let info = self.kinds.learn(&key.kind);
            info.is_namespaced.get_or_insert(!key.namespace.is_empty());
            info.reporting += usize::from(facts.health.is_settled());
            info.without_status += usize::from(!facts.health.has_status);
        }
        if kinds::is_definition(&key.kind) {
            self.kinds.define(&object.body);
        } else if key.kind.kind() == "Lease"
            && key.kind == leases::kind()
            && let Some(lease) = Lease::of(&object.body)
        {
            self.latest = self.latest.max(Some(lease.renewed));
            self.leases.insert(key.clone(), lease);
        }
        if let (State::Retired, Some(owner)) = (facts.health.state(Timestamp::MAX), facts.owners.first()) {
            let pod = (facts.created, key.clone());
            let last = self.failed_pods.entry(owner.clone()).or_insert_with(|| pod.clone());
            *last = pod.max(last.clone());
        }
        let labels = &self.selection.labels;
        let has_labels = labels.selects_all() || labels.matches(&labels_of(&object.body));
        let is_named_exactly = self.engine.routes.find(meta).is_some_and(|route| !route.kind.is_pattern());
        if is_named_exactly && self.oldest_versions.is_too_old(&meta.api_version) {
            self.too_old.insert(key.kind.clone(), meta.api_version.clone());
        }
        self.entries.insert(key, Entry { version, facts: Some(Box::new(facts)), has_labels });
        self.seed(meta, object);
    }

    /// Takes in the last state of an object that has been deleted.
    pub(super) fn remove(&mut self, meta: &TypeMeta, object: &Object) {
        let key = self.key_of(meta, object);
        let version = object.resource_version.parse().ok();
        if version.is_none() || self.entries.get(&key).is_none_or(|known| known.version <= version) {
            self.engine.unseed(&key);
            self.leases.remove(&key);
            self.entries.insert(key, Entry { version, facts: None, has_labels: false });
        }
    }

    /// An object of another cluster is only there for the needs that enter it.
    pub(super) fn add_in(&mut self, cluster: &Remote, meta: &TypeMeta, object: Object) {
        self.engine.cluster = Some(cluster.clone());
        self.seed(meta, object);
        self.engine.cluster = None;
    }

    fn key_of(&mut self, meta: &TypeMeta, object: &Object) -> ObjectKey {
        let kind = self.kinds.shared(GroupKind::of(&meta.api_version, &meta.kind));
        ObjectKey::new(&kind, object.namespace.clone(), object.name.clone())
    }

    fn seed(&mut self, meta: &TypeMeta, mut object: Object) {
        let routes = self.engine.routes.clone();
        if let Some(route) = routes.find(meta) {
            object.body = route.projection.trim(&object.body);
            self.engine.seed(route, meta, &object);
        }
    }

    pub(super) fn facts(&self, object: &ObjectKey) -> Option<&Facts> {
        self.entries.get(object)?.facts.as_deref()
    }

    pub(super) fn all_facts(&self) -> impl Iterator<Item = (&ObjectKey, &Facts)> {
        self.entries.iter().filter_map(|(key, entry)| Some((key, entry.facts.as_deref()?)))
    }

    /// The owners of an object that were read, with the controller first.
    pub(super) fn owners(&self, object: &ObjectKey) -> impl Iterator<Item = &ObjectKey> + use<'_> {
        let stored = |key: &ObjectKey| self.entries.get_key_value(key).map(|(stored, _)| stored);
        let owners = self.facts(object).into_iter().flat_map(|facts| &facts.owners);
        owners.filter_map(move |owner| {
            stored(owner).or_else(|| stored(&ObjectKey::new(&owner.kind, "", owner.name.clone())))
        })
    }

    pub(super) fn last_failed_pod(&self, owner: &ObjectKey) -> Option<(&ObjectKey, &Facts)> {
        let (_, pod) = self.failed_pods.get(owner)?;
        Some((pod, self.facts(pod)?))
    }

    /// Its health, with what its Events and the others of its kind add to that.
    pub(super) fn state(&self, object: &ObjectKey) -> State {
        let Some(facts) = self.facts(object) else { return State::Silent };
        let now = self.now();
        let still_fails = |warning: &Warning| {
            warning.repeats
                && words::tells_of_failure(&warning.reason)
                && warning.last.is_some_and(|last| now.duration_since(last) < WARNING_LASTS)
        };
        match facts.health.state(now) {
            State::Silent if self.warnings(object).any(still_fails) => State::Failed,
            State::Silent if self.lacks_status(object) => State::NotReady,
            // A probe that fails is part of most starts.
            State::NotReady if self.warnings(object).any(|warning| warning.reason != "Unhealthy") => State::Failed,
            state => state,
        }
    }

    /// Whether it has no status, and is of a kind that gets one.
    pub(super) fn lacks_status(&self, object: &ObjectKey) -> bool {
        self.facts(object).is_some_and(|facts| !facts.health.has_status) && self.kinds.expects_status(&object.kind)
    }

    /// The Warning Events that go with its present trouble, the latest first.
    pub(super) fn warnings(&self, object: &ObjectKey) -> impl Iterator<Item = &Warning> + use<'_> {
        let facts = self.facts(object).filter(|facts| !facts.health.is_settled());
        let since = facts.and_then(|facts| facts.health.since(Weight::Activity).or(facts.created));
        let is_current = move |warning: &&Warning| {
            since.zip(warning.last).is_none_or(|(since, last)| since.duration_since(last) <= EVENT_LEAD)
        };
        facts.map(|_| self.events.about(object)).unwrap_or_default().iter().filter(is_current)
    }

    /// Whether it reports a failure in words that have nothing to do with `other`.
    pub(super) fn fails_apart_from(&self, object: &ObjectKey, other: &ObjectKey) -> bool {
        let signs = self.facts(object).map_or(&[][..], |facts| &facts.health.signs);
        let warnings = || self.warnings(object).map(|warning| &warning.message);
        let names_it = |message: &SmolStr| {
            names_in(message).any(|word| word == other.name() || words::is_form_of(word, other.kind()))
        };
        let has_failure = signs.iter().any(|sign| sign.weight == Weight::Failure && !sign.message.is_empty())
            || warnings().next().is_some();
        has_failure && !signs.iter().map(|sign| &sign.message).chain(warnings()).any(names_it)
    }

    pub(super) fn is_selected(&self, object: &ObjectKey) -> bool {
        self.selects_namespace(if object.kind.is_namespace() { &object.name } else { &object.namespace })
            && self.entries.get(object).is_some_and(|entry| entry.has_labels)
    }

    fn selects_namespace(&self, namespace: &SmolStr) -> bool {
        self.selection.namespaces.is_empty() || self.selection.namespaces.contains(namespace)
    }

    /// Whether a finding could depend on the Namespace of this name.
    pub(super) fn depends_on_namespace(&self, name: &SmolStr) -> bool {
        let asked = self.asked_namespaces.borrow();
        self.selects_namespace(name) || self.coverage.has_namespace(name) || asked.contains(name) || asked.contains("")
    }

    /// Whether the waits read more than the metadata of `kind`.
    pub(super) fn reads_beyond_metadata(&self, kind: &GroupKind) -> bool {
        let meta = TypeMeta { api_version: kind.api_version("v1").into(), kind: kind.kind().into() };
        let route = self.engine.routes.find(&meta);
        route.is_some_and(|route| !route.projection.stays_within(&["apiVersion", "kind", "metadata"]))
    }

    /// Of a kind that was read.
    pub(super) fn is_waiter_kind(&self, kind: &GroupKind) -> bool {
        self.waiter_kinds.contains(kind)
    }

    /// Whether the input has no object, and does not say that it was looked for any.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.coverage.lists.is_empty()
    }

    /// A selected namespace that does not exist, or that the input says nothing of; and the names of the others.
    pub fn unknown_namespace(&self) -> Option<(&SmolStr, BTreeSet<&SmolStr>)> {
        let kind = GroupKind::new("", "Namespace");
        let names = self.all_facts().map(|(key, _)| if key.kind.is_namespace() { &key.name } else { &key.namespace });
        let names: BTreeSet<_> = names.filter(|name| !name.is_empty()).collect();
        let was_read = |listed: &str| self.coverage.lists.get(&(kind.clone(), listed.into())) == Some(&None);
        // A server lists nothing in a namespace that does not exist, so only its Namespaces tell.
        let is_unknown = |name: &&SmolStr| {
            !names.contains(name) && (was_read(name) || was_read("") || !self.coverage.has_namespace(name))
        };
        Some((self.selection.namespaces.iter().find(is_unknown)?, names))
    }
}
