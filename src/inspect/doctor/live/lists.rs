//! Which lists are asked for: first the kinds that have a status, and then whatever their troubles lead to.

use std::{cell::RefCell, collections::BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::{api::GetParams, core::Request};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{ClusterReader, Progress, REQUESTS_AT_ONCE, reading::Reading, remote, unread};
use crate::{
    diagnostic::{error::Result, text::counted},
    inspect::doctor::{
        causes::{Causes, Listing, Role},
        coverage::Unread,
        events,
        judge::{Unseen, WaiterInWait},
        save::{Destination, Saver},
        snapshot::Snapshot,
    },
    model::{
        builtin_kinds::is_builtin_group,
        cluster::Remote,
        group_kind::GroupKind,
        kind::ObjectKey,
        selector::is_dns_name,
        value::{cursor::Cursor, decode::decode_object},
    },
    runtime::cluster::{
        discovery::Resource,
        error::ApiError,
        query::Query,
        response::{call_if_found, patiently},
        stream::list,
    },
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Breadth {
    Everything,
    /// Only what the waits read.
    Waits,
}

#[derive(Default)]
struct Wanted {
    lists: BTreeSet<Listing>,
    abroad: BTreeSet<(Remote, GroupKind)>,
}

impl ClusterReader<'_> {
    pub(super) async fn read(&self, breadth: Breadth, save: Option<Destination<'_>>) -> Result<Reading> {
        let mut snapshot = Snapshot::new(self.rules, self.selection.clone());
        self.served.teach(&mut snapshot.kinds);
        for (group, unread) in self.served.failed_groups.iter().filter(|_| breadth == Breadth::Everything) {
            snapshot.coverage.lists.insert((GroupKind::new(group, "*"), SmolStr::default()), Some(unread.clone()));
        }
        let saver = save.map(|destination| Saver::create(destination, &snapshot)).transpose()?;
        let mut wanted = Wanted { lists: self.first_lists(&snapshot, breadth), ..Wanted::default() };
        let mut reading = RefCell::new(Reading { snapshot, saver, pairs: Vec::new(), objects: 0, lists_left: 0 });
        let mut is_judged = false;
        loop {
            let lists = self.still_to_list(&mut reading.get_mut().snapshot, wanted.lists);
            if is_judged && lists.is_empty() && wanted.abroad.is_empty() {
                return Ok(reading.into_inner());
            }
            reading.get_mut().pairs = Vec::new();
            reading.get_mut().lists_left = lists.iter().filter(|(resource, _)| resource.is_some()).count();
            let lists =
                lists.into_iter().filter_map(|(resource, namespace)| Some(self.list(resource?, namespace, &reading)));
            stream::iter(lists).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
            let entered = wanted.abroad.into_iter().map(|(cluster, kind)| remote::list(self, cluster, kind, &reading));
            stream::iter(entered).buffer_unordered(REQUESTS_AT_ONCE).collect::<()>().await;

            let Reading { snapshot, pairs, .. } = reading.get_mut();
            snapshot.read_at = Some(Timestamp::now());
            snapshot.latest = None;
            let causes = Causes::find(snapshot);
            wanted = self.led_to(snapshot, &causes, breadth);
            *pairs = causes.pairs;
            is_judged = true;
        }
    }

    /// The waiters' kinds, the patterns that no reference narrows down, and all that may say how it is.
    fn first_lists(&self, snapshot: &Snapshot, breadth: Breadth) -> BTreeSet<Listing> {
        let searches = snapshot.waits.iter().flat_map(|wait| wait.steps()).filter(|step| step.action.searches());
        let patterns = searches.filter_map(|step| step.action.written_kind()).filter(|it| it.named.kind.is_pattern());
        let written = snapshot.waits.iter().map(|wait| &wait.watched).chain(patterns);
        let mut kinds: BTreeSet<_> = written.map(|written| written.named.kind.clone()).collect();
        kinds.extend(self.target.iter().flat_map(|target| snapshot.kinds.called(&target.kind)).cloned());
        let everywhere = [SmolStr::default()];
        let namespaces =
            if self.selection.namespaces.is_empty() { &everywhere[..] } else { &self.selection.namespaces };
        let mut lists = BTreeSet::new();
        for namespace in namespaces {
            lists.extend(kinds.iter().map(|kind| (kind.clone(), namespace.clone())));
            if breadth == Breadth::Everything {
                lists.insert((GroupKind::new("", "Namespace"), SmolStr::default()));
                lists.extend(self.all_in(namespace));
            }
        }
        lists
    }

    /// What may say how it is in one namespace, or else anywhere.
    fn all_in<'s>(&'s self, namespace: &'s SmolStr) -> impl Iterator<Item = Listing> + 's {
        let resources = self.served.with_status().filter(|resource| resource.namespaced || namespace.is_empty());
        let kinds = resources.map(|resource| resource.kind.clone()).chain([GroupKind::new("", "Event")]);
        kinds.map(|kind| (kind, namespace.clone()))
    }

    /// What the needs and the links of the selected objects lead to, at any distance.
    fn led_to(&self, snapshot: &Snapshot, causes: &Causes, breadth: Breadth) -> Wanted {
        let is_reached = causes.reached_from(|object| snapshot.is_selected(object));
        let reached = || causes.graph.nodes().filter(|node| is_reached[node.0]);
        let objects: hashbrown::HashSet<_> = reached().map(|node| causes.object(node)).collect();
        let mut wanted = Wanted::default();
        for (_, unseen) in
            causes.pairs.iter().filter(|pair| objects.contains(&pair.waiter)).flat_map(WaiterInWait::unseen)
        {
            match unseen {
                Unseen::Kind { object, unread: Unread::NotInInput } => {
                    wanted.lists.insert((object.kind.clone(), object.namespace.clone()));
                }
                Unseen::Cluster { kind, entry: Some((cluster, Unread::NotInInput)), .. } if self.reads_secrets => {
                    wanted.abroad.insert((cluster.clone(), kind.clone()));
                }
                _ => {}
            }
        }
        if breadth == Breadth::Waits {
            return wanted;
        }
        wanted.lists.extend(causes.unread.iter().filter(|(node, _)| is_reached[node.0]).map(|(_, list)| list.clone()));
        let namespaces: BTreeSet<_> =
            objects.iter().map(|object| &object.namespace).filter(|it| !it.is_empty()).collect();
        if !self.selection.namespaces.is_empty() {
            wanted.lists.extend(namespaces.into_iter().flat_map(|namespace| self.all_in(namespace)));
            // A link need not tell the kind, and a CRD tells whether a status is due.
            let has_no_status = |object: &ObjectKey, has_status: bool| !has_status && !is_builtin_group(object.group());
            let is_in_doubt = reached().any(|node| causes.nodes[node.0].role == Role::Own)
                || snapshot.all_facts().any(|(object, facts)| has_no_status(object, facts.health.has_status));
            let outside = self.served.with_status().filter(|resource| is_in_doubt && !resource.namespaced);
            wanted.lists.extend(outside.map(|resource| (resource.kind.clone(), SmolStr::default())));
        }
        wanted
    }

    /// The lists that have not been asked for yet. One without a resource needs no request, and is noted here.
    fn still_to_list(&self, snapshot: &mut Snapshot, wanted: BTreeSet<Listing>) -> Vec<(Option<&Resource>, SmolStr)> {
        let known = &mut snapshot.coverage.lists;
        let everywhere = SmolStr::default();
        let mut lists = Vec::new();
        let mut asked = BTreeSet::new();
        for (kind, namespace) in
            wanted.into_iter().filter(|(_, namespace)| namespace.is_empty() || is_dns_name(namespace))
        {
            let resources: Vec<_> = if kind.is_pattern() {
                self.served.resources.values().filter(|(resource, _)| kind.matches(&resource.kind)).collect()
            } else {
                self.served.resources.get(&kind).into_iter().collect()
            };
            let failure = self.served.failed_groups.iter().find(|(group, _)| kind.matches_group(group));
            if (resources.is_empty() || failure.is_some()) && !known.contains_key(&(kind.clone(), everywhere.clone())) {
                known.insert((kind, everywhere.clone()), failure.map(|(_, unread)| unread.clone()));
                lists.push((None, everywhere.clone()));
            }
            for (resource, _) in resources {
                let namespace = if resource.namespaced { &namespace } else { &everywhere };
                let listing = |namespace: &SmolStr| (resource.kind.clone(), namespace.clone());
                // One namespace may be allowed where all are not.
                let is_covered =
                    known.get(&listing(&everywhere)) == Some(&None) || asked.contains(&listing(&everywhere));
                if !is_covered && !known.contains_key(&listing(namespace)) && asked.insert(listing(namespace)) {
                    lists.push((Some(resource), namespace.clone()));
                }
            }
        }
        lists
    }

    async fn list(&self, resource: &Resource, namespace: SmolStr, reading: &RefCell<Reading>) -> Result<()> {
        let listing = (resource.kind.clone(), namespace);
        let mut query = reading.borrow_mut().query(resource);
        query.namespace = Some(listing.1.clone()).filter(|namespace| !namespace.is_empty());
        if events::is_event(&resource.kind) && !reading.borrow().snapshot.is_named(&resource.type_meta()) {
            query.field_selector = Some("type=Warning".into());
        }
        let show = |Reading { objects, lists_left, .. }: &Reading| {
            let text = format!("{} read, {} to go: {query}", counted(objects, "object"), counted(lists_left, "list"));
            (self.progress)(Progress::Reading(text));
        };
        show(&reading.borrow());
        let mut outcome = self.served.unanswered.borrow().get(&listing).cloned();
        if outcome.is_none() {
            let listed = list(&self.served.client, &query, self.config, resource, |object| {
                let reading = &mut *reading.borrow_mut();
                reading.add(resource, object);
                if reading.objects.is_multiple_of(500) {
                    show(reading);
                }
            });
            if let Err(error) = listed.await {
                if matches!(error, ApiError::TimedOut(_)) {
                    self.served.unanswered.borrow_mut().insert(listing.clone(), Unread::Failed(error.to_string()));
                }
                outcome = unread(error)?;
            }
        }
        reading.borrow_mut().lists_left -= 1;
        let may_get = resource.kind.is_namespace() && outcome == Some(Unread::Forbidden);
        if !(may_get && self.get_selected_namespaces(resource, &query, reading).await) {
            reading.borrow_mut().snapshot.coverage.lists.insert(listing, outcome);
        }
        Ok(())
    }

    /// Whoever works in a namespace may usually get it, and not list it. Gives whether that will do.
    async fn get_selected_namespaces(&self, resource: &Resource, query: &Query, reading: &RefCell<Reading>) -> bool {
        let listing = |name: &SmolStr| (resource.kind.clone(), name.clone());
        for name in &self.selection.namespaces {
            if reading.borrow().snapshot.coverage.lists.contains_key(&listing(name)) {
                return false;
            }
            let get = || {
                call_if_found(&self.served.client, Request::new(resource.path(None)).get(name, &GetParams::default()))
            };
            let Ok(found) = patiently::<Option<Box<RawValue>>, _>(get).await else { return false };
            let decode = |json: Box<RawValue>| {
                decode_object(&mut Cursor::new(json.get().as_bytes()), &query.projection, &resource.type_meta()).ok()
            };
            let reading = &mut *reading.borrow_mut();
            if let Some(object) = found.and_then(decode) {
                reading.add(resource, object);
            }
            reading.snapshot.coverage.lists.insert(listing(name), None);
        }
        !self.selection.namespaces.is_empty()
    }
}
