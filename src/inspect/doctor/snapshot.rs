//! The last state of every object that was read: in the engine's stores for the waits, and as facts for people.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use hashbrown::{HashMap, HashSet};
use jiff::Timestamp;
use smol_str::SmolStr;

use super::{
    coverage::{Coverage, Unread},
    facts::{self, Facts},
};
use crate::{
    engine::{offline::OfflineEngine, plan::PlanOptions, store::selector::labels_of},
    language::rules::Rules,
    model::{
        group_kind::GroupKind,
        kind::ObjectKey,
        selector::Selector,
        value::{
            decode::{Object, TypeMeta},
            projection::Projection,
        },
    },
};

/// The objects whose findings are wanted. What they wait for is followed wherever it is.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// None for all.
    pub namespaces: Vec<SmolStr>,
    pub labels: Selector,
    /// Whether an object of a kind that no wait names is reported if it is stuck in deletion.
    pub has_every_kind: bool,
}

pub(crate) struct Snapshot {
    pub(super) engine: OfflineEngine,
    pub(super) waits: Rules,
    pub(super) coverage: Coverage,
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
    entries: HashMap<ObjectKey, Entry>,
    kinds: HashMap<GroupKind, Arc<Projection>>,
    messages: HashSet<SmolStr>,
}

struct Entry {
    version: Option<u64>,
    /// There are none once it is deleted, or if nothing needs them.
    facts: Option<Box<Facts>>,
    has_labels: bool,
    is_unfinished: bool,
}

impl Snapshot {
    pub fn new(rules: &Rules, selection: Selection) -> Self {
        let waits: Rules =
            rules.iter().filter(|rule| rule.as_wait().is_some_and(|wait| wait.report)).cloned().collect();
        Self {
            engine: OfflineEngine::new(&waits, PlanOptions::default()),
            waits,
            coverage: Coverage::default(),
            selection,
            given_time: None,
            read_at: None,
            latest: None,
            just_met: BTreeSet::new(),
            asked_namespaces: RefCell::default(),
            entries: HashMap::new(),
            kinds: HashMap::new(),
            messages: HashSet::new(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.given_time.or(self.read_at.max(self.latest)).unwrap_or_else(Timestamp::now)
    }

    pub(super) fn knows_the_time(&self) -> bool {
        self.given_time.or(self.read_at).is_some() || self.latest.is_none()
    }

    pub(super) fn is_named(&self, meta: &TypeMeta) -> bool {
        self.engine.routes.find(meta).is_some()
    }

    /// What [`Self::add`] needs of an object.
    pub(super) fn fields_of(&mut self, meta: &TypeMeta) -> Arc<Projection> {
        let fields = self.kinds.entry(GroupKind::of(&meta.api_version, &meta.kind)).or_insert_with_key(|kind| {
            let mut fields = facts::fields(kind);
            if let Some(route) = self.engine.routes.find(meta) {
                fields.merge(&route.projection);
            }
            Arc::new(fields)
        });
        fields.clone()
    }

    /// Of two states of one object the one with the higher version stays, in whichever order they come.
    pub(super) fn add(&mut self, meta: &TypeMeta, mut object: Object, is_gone: bool) {
        let kind = GroupKind::of(&meta.api_version, &meta.kind);
        let kind = self.kinds.get_key_value(&kind).map_or(&kind, |(shared, _)| shared);
        let key = ObjectKey::new(kind, object.namespace.clone(), object.name.clone());
        let version = object.resource_version.parse().ok();
        let known = self.entries.get(&key);
        self.latest = self.latest.max(facts::latest_time(&object.body));
        let is_outdated =
            |known: &Entry| version.is_some() && (version, is_gone) < (known.version, known.facts.is_none());
        if known.is_some_and(is_outdated) {
            return;
        }
        let routes = self.engine.routes.clone();
        let route = routes.find(meta);
        let is_deleted = !object.body.at(["metadata", "deletionTimestamp"]).is_absent();
        let is_kept = !is_gone && (route.is_some() || self.selection.has_every_kind && is_deleted);
        if !is_kept && !is_gone && known.is_none() && object.body.field("status").is_absent() {
            return;
        }
        let labels = &self.selection.labels;
        let has_labels = labels.selects_all() || labels.matches(&labels_of(&object.body));
        let facts = is_kept.then(|| Box::new(Facts::of(&object.body, &mut self.messages)));
        let is_unfinished = !is_gone && facts::is_unfinished(&object.body);
        let was_stored =
            self.entries.insert(key.clone(), Entry { version, facts, has_labels, is_unfinished }).is_some();
        let Some(route) = route else { return };
        if was_stored {
            self.engine.unseed(&key);
        }
        if !is_gone {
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

    /// The selected objects, of any kind, that are [unfinished](facts::is_unfinished).
    pub(super) fn unfinished(&self) -> impl Iterator<Item = &ObjectKey> {
        self.entries.iter().filter(|(key, entry)| entry.is_unfinished && self.is_selected(key)).map(|(key, _)| key)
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

    /// Whether a list of `kind`, which may be a pattern, could have held waiters that are selected.
    pub(super) fn selects_waiters(&self, kind: &GroupKind, namespace: &SmolStr) -> bool {
        // Where discovery fails, the kind's scope is not known.
        let is_undiscovered =
            !self.kinds.contains_key(kind) && self.coverage.unread(kind, "") != Some(Unread::Forbidden);
        self.is_waiter_kind(kind) && (self.selects_namespace(namespace) || is_undiscovered)
    }

    pub(super) fn is_waiter_kind(&self, kind: &GroupKind) -> bool {
        self.waits.iter().any(|wait| wait.watched.named.kind.matches(kind))
    }

    /// Takes the namespaces that the input says nothing of out of the selection, unless none would be left.
    pub fn deselect_unread_namespaces(&mut self) -> Vec<SmolStr> {
        let (read, unread): (Vec<_>, _) =
            self.selection.namespaces.iter().cloned().partition(|namespace| self.coverage.has_namespace(namespace));
        if read.is_empty() {
            return Vec::new();
        }
        self.selection.namespaces = read;
        unread
    }

    /// Whether the input says anything of a kind that waits, if only that there is none.
    pub fn has_waiter_kinds(&self) -> bool {
        let listed = self.coverage.lists.keys().map(|(kind, _)| kind);
        self.coverage.kinds.iter().chain(listed).any(|kind| self.is_waiter_kind(kind))
    }
}
