//! The edges that links supply: from an object that is unwell, to one that is unwell, absent or in its way.

use hashbrown::{HashMap, HashSet};
use smol_str::SmolStr;

use super::{
    Causes, Followed, Listing, Relation, Role, Why,
    controllers::{Controllers, deployment_kind},
    targets::Targets,
};
use crate::{
    conventions::{
        health::{State, Weight},
        links::{
            self, How, KindHint, Link,
            messages::{self, Claim},
        },
    },
    inspect::doctor::{
        facts::Facts,
        graph::{Edge, NodeId},
        judge::WaiterState,
        kinds, leases,
        snapshot::Snapshot,
    },
    model::{
        builtin_kinds::is_builtin_group, group_kind::GroupKind, kind::ObjectKey, selector::is_dns_name, value::Value,
    },
};

/// How many owners in a row are passed that say nothing amiss.
const MAX_GENERATIONS: usize = 3;

pub(super) fn add(causes: &mut Causes, snapshot: &Snapshot) {
    if causes.own.is_empty() {
        return;
    }
    let targets = Targets::new(causes, snapshot);
    let troubled = || targets.troubled.iter().map(|(object, _)| *object);
    let mut finder = Finder {
        api_services: troubled().filter(|object| object.kind() == "APIService").collect(),
        definitions: troubled().filter(|object| kinds::is_definition(&object.kind)).collect(),
        controllers: Controllers::new(snapshot),
        makers: makers(&targets),
        targets: &targets,
        snapshot,
        causes,
        wholes: HashMap::new(),
        candidates: Vec::new(),
        known: HashSet::new(),
    };
    // Following a link may add a node, which has its turn too.
    let mut next = NodeId(0);
    while let Some(node) = finder.causes.nodes.get(next.0) {
        if node.role == Role::Own {
            finder.follow_from(next);
        }
        next.0 += 1;
    }
    finder.follow_ownership();
    finder.add_edges();
}

/// The objects that may be meant to make another, by the namespace and the name of that. Each has the link that names
/// it, unless it merely has the same name.
fn makers<'s>(targets: &Targets<'s>) -> HashMap<[&'s str; 2], Vec<(&'s ObjectKey, Option<&'s Link>)>> {
    let mut makers = HashMap::<_, Vec<_>>::new();
    for (object, facts) in targets.troubled.iter().filter(|(object, _)| !is_builtin_group(object.group())) {
        makers.entry([&*object.namespace, &*object.name]).or_default().push((*object, None));
        let is_output = |link: &&Link| {
            link.is_under(&["destination", "output", "target", "write"]) || link.path.to_string() == "spec.secretName"
        };
        for link in facts.links().iter().filter(|link| link.is_in_spec()).filter(is_output) {
            let namespace = if link.namespace.is_empty() { &object.namespace } else { &link.namespace };
            makers.entry([&**namespace, &*link.name]).or_default().push((*object, Some(link)));
        }
    }
    makers
}

struct Finder<'a, 's> {
    causes: &'a mut Causes,
    snapshot: &'s Snapshot,
    targets: &'a Targets<'s>,
    controllers: Controllers<'s>,
    api_services: Vec<&'s ObjectKey>,
    definitions: Vec<&'s ObjectKey>,
    makers: HashMap<[&'s str; 2], Vec<(&'s ObjectKey, Option<&'s Link>)>>,
    wholes: HashMap<ObjectKey, NodeId>,
    candidates: Vec<(NodeId, NodeId, Followed)>,
    known: HashSet<(NodeId, NodeId, u8)>,
}

/// The object whose links are being followed.
#[derive(Clone, Copy)]
struct Source<'a> {
    node: NodeId,
    object: &'a ObjectKey,
    facts: &'a Facts,
}

impl<'s> Finder<'_, 's> {
    /// The node that a link to `object` leads to.
    fn entry(&mut self, object: &ObjectKey) -> NodeId {
        if !self.causes.is_held_by_a_wait(object) {
            return self.causes.own_node(object);
        }
        *self.wholes.entry(object.clone()).or_insert_with(|| {
            let from = self.causes.add_node(object, Role::Whole);
            let stuck = self.causes.pairs_of(object).filter(|(_, pair)| pair.state.is_stuck()).map(|(node, _)| node);
            let ends: Vec<_> = stuck.chain(self.causes.own.get(object).copied()).collect();
            for end in ends {
                self.causes.graph.add_edge(Edge { from, label: Why::Same }, end);
            }
            from
        })
    }

    fn propose(&mut self, from: NodeId, to: &ObjectKey, relation: Relation, words: Option<&SmolStr>) {
        let end = self.entry(to);
        if self.causes.object(from) != to && self.known.insert((from, end, relation as u8)) {
            self.candidates.push((from, end, Followed { to: to.clone(), relation, words: words.cloned() }));
        }
    }

    /// Whether a wait says why the object is stuck, or the object is stuck on purpose. A Node rests on nothing in a cluster.
    fn is_explained(&self, object: &ObjectKey) -> bool {
        self.causes.own_needs(object).any(|(_, need)| need.hint.is_some())
            || self.causes.has_pair(object, WaiterState::Missed)
            || self.snapshot.state(object) == State::Paused
            || (object.group(), object.kind()) == ("", "Node")
    }

    /// Notes that a list was not read, and gives whether it was.
    fn is_read(&mut self, from: NodeId, (kind, namespace): Listing) -> bool {
        let is_read = self.snapshot.coverage.unread(&kind, &namespace).is_none();
        if !is_read {
            self.causes.unread.insert((from, (kind, namespace)));
        }
        is_read
    }

    /// The object that a link would name, if it is of this kind.
    fn key(&self, source: Source<'_>, kind: &GroupKind, link: &Link) -> Option<ObjectKey> {
        let namespace = if link.namespace.is_empty() { &source.object.namespace } else { &link.namespace };
        match self.snapshot.kinds.is_namespaced(kind) {
            Some(false) => Some(ObjectKey::new(kind, "", link.name.clone())),
            Some(true) if namespace.is_empty() => None,
            _ => Some(ObjectKey::new(kind, namespace.clone(), link.name.clone())),
        }
    }

    /// Has the lists read that a link leads into. Gives the object that it names, if that is known to be absent.
    fn look_up(&mut self, source: Source<'_>, link: &Link) -> Option<ObjectKey> {
        let kinds = self.snapshot.kinds.fitting(&link.kind);
        let keys: Vec<_> = kinds.into_iter().filter_map(|kind| self.key(source, kind, link)).collect();
        let is_there = keys.iter().any(|key| self.snapshot.facts(key).is_some());
        let read: Vec<_> = keys
            .into_iter()
            .filter(|key| self.is_read(source.node, (key.kind.clone(), key.namespace.clone())))
            .collect();
        read.into_iter().next().filter(|_| !is_there)
    }

    fn follow_from(&mut self, node: NodeId) {
        let object = &self.causes.object(node).clone();
        let Some(facts) = self.snapshot.facts(object) else { return self.follow_to_maker(node, object) };
        let source = Source { node, object, facts };
        if self.snapshot.leases.contains_key(object) {
            self.is_read(node, (deployment_kind(), object.namespace.clone()));
            if let Some(deployment) = self.controllers.holder_of(object) {
                self.propose(node, deployment, Relation::Controller, None);
            }
            return;
        }
        self.follow_to_controller(source);
        if self.causes.has_pair(object, WaiterState::Missed) || self.snapshot.state(object) == State::Paused {
            return;
        }
        let of_signs = facts.health.signs.iter().filter(|sign| sign.weight < Weight::Pause).map(|sign| &sign.message);
        for message in of_signs.chain(self.snapshot.warnings(object).map(|warning| &warning.message)) {
            self.follow_message(source, message);
        }
        let is_explained = self.is_explained(object);
        for link in facts.links() {
            match &link.how {
                How::Selector(selector) => self.follow_selector(source, selector),
                _ if is_explained => {}
                _ => self.follow_field(source, link),
            }
        }
    }

    fn follow_to_controller(&mut self, Source { node, object, facts }: Source<'_>) {
        let is_left_alone = facts.health.is_unobserved
            || self.snapshot.lacks_status(object)
            || [WaiterState::Missed, WaiterState::NotStarted].iter().any(|state| self.causes.has_pair(object, *state))
            || facts.is_deleting() && self.snapshot.state(object) != State::Failed && !is_builtin_group(object.group());
        if is_left_alone {
            self.is_read(node, (leases::kind(), SmolStr::default()));
            if !self.controllers.is_idle()
                && let Some(controller) = self.controllers.of(object)
            {
                self.propose(node, controller, Relation::Controller, None);
            }
        }
    }

    fn follow_message(&mut self, source: Source<'_>, message: &SmolStr) {
        let words = Some(message);
        // A wait that cannot see what it needs has said so, and its word counts.
        let may_find_absent =
            !self.causes.is_unknown(self.snapshot, source.object) && messages::misses_something(message);
        let mut absent = None;
        for link in messages::links(message) {
            let How::Message(claim) = link.how else { continue };
            for to in self.targets.of_link(source.object, &link).into_iter().filter(|_| claim != Claim::WebhookFails) {
                self.propose(source.node, to, Relation::Mentioned, words);
            }
            match claim {
                Claim::Possible => {}
                Claim::Named | Claim::Remain => drop(self.look_up(source, &link)),
                Claim::NotFound => absent = absent.or(self.reported_absent(source, &link)),
                Claim::Obstructs => {
                    self.look_up(source, &link);
                    let kind = self.snapshot.kinds.fitting(&link.kind).into_iter().next();
                    let key = kind.and_then(|kind| self.key(source, kind, &link));
                    if let Some(key) = key.filter(|key| self.snapshot.facts(key).is_some()) {
                        self.propose(source.node, &key, Relation::Obstacle, words);
                    }
                }
                Claim::WebhookFails => {
                    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
                        self.is_read(
                            source.node,
                            (GroupKind::new("admissionregistration.k8s.io", kind), SmolStr::default()),
                        );
                    }
                    for configuration in self.targets.with_webhook(&link.name) {
                        self.propose(source.node, configuration, Relation::Obstacle, words);
                    }
                }
            }
        }
        if may_find_absent && let Some(absent) = absent.or_else(|| self.absent_reference(source, message)) {
            self.propose(source.node, &absent, Relation::Obstacle, words);
        }
        // The name of an APIService is its version and its group.
        let is_named = |service: &&ObjectKey| {
            service.name.split_once('.').is_some_and(|(_, group)| group.contains('.') && message.contains(group))
        };
        for service in self.api_services.iter().copied().filter(is_named).collect::<Vec<_>>() {
            self.propose(source.node, service, Relation::Mentioned, words);
        }
    }

    /// The object that a message says is not found, unless it is there or the message may mean something outside the cluster.
    fn reported_absent(&mut self, source: Source<'_>, link: &Link) -> Option<ObjectKey> {
        let KindHint::Given { kind: word, group } = &link.kind else { return None };
        let reference = source.facts.links().iter().find(|other| other.name == link.name && other.how == How::Field);
        let namespace =
            reference.map(|it| &it.namespace).filter(|_| link.namespace.is_empty()).unwrap_or(&link.namespace);
        let link = &Link { namespace: namespace.clone(), ..link.clone() };
        let known = self.snapshot.kinds.fitting(&link.kind).into_iter().next().cloned();
        let spelt_out =
            || group.as_ref().filter(|_| word.starts_with(char::is_uppercase)).map(|group| GroupKind::new(group, word));
        let kind = known.or_else(spelt_out)?;
        let is_certain = group.is_some() || reference.is_some();
        if !is_certain && !kind.group().is_empty() && !word.starts_with(char::is_uppercase) {
            return None;
        }
        let key = self.key(source, &kind, link)?;
        let is_unread = self.snapshot.coverage.unread(&kind, &key.namespace).is_some();
        self.look_up(source, link).or((is_unread && is_certain && self.snapshot.facts(&key).is_none()).then_some(key))
    }

    /// An absent object that a field refers to, if a message that misses something has its name and its kind.
    fn absent_reference(&mut self, source: Source<'_>, message: &str) -> Option<ObjectKey> {
        let names: Vec<_> = messages::names_in(message).collect();
        for link in source.facts.links().iter().filter(|link| link.is_in_spec() && names.contains(&&*link.name)) {
            let of_word = |word: &&str| KindHint::Given { kind: (*word).into(), group: None };
            let mut kinds = names.iter().rev().flat_map(|word| self.snapshot.kinds.fitting(&of_word(word)));
            let named =
                kinds.find(|kind| link.kind.fits(kind)).map(|kind| KindHint::exactly(kind.group(), kind.kind()));
            let given = matches!(link.kind, KindHint::Given { .. }).then(|| link.kind.clone());
            if let Some(kind) = given.or(named)
                && let Some(absent) = self.look_up(source, &Link { kind, ..link.clone() })
            {
                return Some(absent);
            }
        }
        None
    }

    fn follow_selector(&mut self, source: Source<'_>, selector: &Value) {
        let selected = self.targets.selected_by(source.object, selector);
        let (troubled, paused): (Vec<_>, Vec<_>) = selected.into_iter().partition(|to| self.targets.is_troubled(to));
        if troubled.is_empty() && !paused.is_empty() && self.snapshot.state(source.object) == State::Silent {
            self.causes.excused.insert(source.node);
        }
        for to in troubled {
            self.propose(source.node, to, Relation::Referred, None);
        }
    }

    fn follow_field(&mut self, source: Source<'_>, link: &Link) {
        let has_failed = self.snapshot.state(source.object) == State::Failed;
        // What has failed over one of the many objects that it applies names that in its message.
        if link.how == How::Inventory && has_failed {
            return;
        }
        let is_waiter = link.how == How::Field && self.snapshot.is_waiter_kind(&source.object.kind);
        for to in self.targets.of_link(source.object, link) {
            // Its waits say which of these it rests on.
            if !(is_waiter && (is_builtin_group(to.group()) || self.snapshot.is_waiter_kind(&to.kind))) {
                self.propose(source.node, to, Relation::Referred, None);
            }
        }
        let is_given = matches!(link.kind, KindHint::Given { .. });
        if is_waiter || !is_dns_name(&link.name) || !is_given && link.namespace.is_empty() {
            return;
        }
        // A reference may be optional or name what is yet to be made, so it is only blamed for lack of another cause.
        let may_be_the_cause = is_given && link.is_in_spec() && !link.is_under(&["template"]) && !has_failed;
        let is_waiting = self.snapshot.state(source.object) == State::NotReady && source.facts.health.has_status;
        if let Some(absent) = self.look_up(source, link)
            && may_be_the_cause
            && is_waiting
            && !source.facts.is_deleting()
        {
            self.propose(source.node, &absent, Relation::Obstacle, None);
        }
    }

    fn follow_to_maker(&mut self, node: NodeId, absent: &ObjectKey) {
        let makers = self.makers.get(&[&*absent.namespace, &*absent.name]).into_iter().flatten();
        let makes_it = |(maker, link): &&(&ObjectKey, Option<&Link>)| {
            let is_named_for_it = maker.kind().ends_with(absent.kind());
            maker.kind != absent.kind && (is_named_for_it || link.is_some_and(|link| link.kind.fits(&absent.kind)))
        };
        for maker in makers.filter(makes_it).map(|(maker, _)| *maker).collect::<Vec<_>>() {
            self.propose(node, maker, Relation::Maker, None);
        }
    }

    /// The nearest owners of an object that are in trouble.
    fn troubled_owners(&self, object: &'s ObjectKey) -> Vec<&'s ObjectKey> {
        let mut generation = vec![object];
        for _ in 0..MAX_GENERATIONS {
            generation = generation.into_iter().flat_map(|child| self.snapshot.owners(child)).collect();
            if generation.iter().any(|owner| self.targets.is_troubled(owner)) {
                break;
            }
        }
        generation.retain(|owner| self.targets.is_troubled(owner));
        generation
    }

    /// What cannot go before an object that is being deleted has gone: its Namespace and its CRD.
    fn containers(&self, object: &ObjectKey) -> Vec<&'s ObjectKey> {
        let namespaces = self.targets.named("", &object.namespace).filter(|it| it.kind.is_namespace());
        let is_its_definition = |it: &&ObjectKey| {
            it.name.split_once('.').is_some_and(|(plural, group)| KindHint::exactly(group, plural).fits(&object.kind))
        };
        let definitions = self.definitions.iter().copied().filter(is_its_definition);
        namespaces.chain(definitions).filter(|it| self.snapshot.facts(it).is_some_and(Facts::is_deleting)).collect()
    }

    fn follow_ownership(&mut self) {
        for (object, facts) in &self.targets.troubled {
            let owners = self.troubled_owners(object);
            let labels = facts.labels().into_iter().flat_map(links::in_labels);
            let mut parents: Vec<_> = labels.flat_map(|link| self.targets.of_link(object, &link)).collect();
            parents.extend(&owners);
            if facts.is_deleting() {
                parents.extend(self.containers(object));
            }
            for parent in parents {
                if let Some(node) = self.causes.own.get(parent).copied().filter(|_| !self.is_explained(parent)) {
                    self.propose(node, object, Relation::Child, None);
                }
            }
            let only_waits = self.snapshot.state(object) != State::Failed
                && !facts.is_deleting()
                && self.causes.edges_to(object).next().is_none();
            if let Some(node) = self.causes.own.get(*object).copied().filter(|_| only_waits) {
                for owner in owners {
                    self.propose(node, owner, Relation::Owner, None);
                }
            }
        }
    }

    /// For each node, whether it is or leads to something with a cause to show.
    fn leads_to_a_cause(&self, has_failed: &[bool]) -> Vec<bool> {
        let causes = &*self.causes;
        let mut behind = HashMap::<_, Vec<_>>::new();
        let mut stack = Vec::new();
        for (from, to, link) in self.candidates.iter().filter(|(.., link)| link.relation != Relation::Owner) {
            behind.entry(*to).or_default().push(*from);
            stack.extend((link.relation <= Relation::Obstacle).then_some(*to));
        }
        let has_cause = |(object, node): &(&ObjectKey, &NodeId)| {
            has_failed[node.0]
                || self.snapshot.facts(object).is_none_or(Facts::is_deleting)
                || self.is_explained(object)
                || causes.is_unknown(self.snapshot, object)
                || self.snapshot.warnings(object).next().is_some()
        };
        stack.extend(causes.own.iter().filter(has_cause).map(|(_, node)| *node));
        stack.extend(causes.graph.closed_cycles().into_iter().flatten());
        let mut leads = vec![false; causes.nodes.len()];
        while let Some(node) = stack.pop() {
            if !std::mem::replace(&mut leads[node.0], true) {
                let earlier = causes.graph.behind(node).iter().map(|edge| edge.from);
                let earlier = earlier.chain(behind.get(&node).into_iter().flatten().copied());
                stack.extend(earlier.filter(|earlier| !leads[earlier.0]));
            }
        }
        leads
    }

    fn add_edges(mut self) {
        if self.candidates.is_empty() {
            return;
        }
        let is_failure =
            |node: &super::Node| node.role == Role::Own && self.snapshot.state(&node.object) == State::Failed;
        let has_failed: Vec<_> = self.causes.nodes.iter().map(is_failure).collect();
        let leads_to_a_cause = self.leads_to_a_cause(&has_failed);
        // A failure is not put down to something that merely is not ready, unless its message names that.
        self.candidates.retain(|(from, to, link)| {
            !has_failed[from.0] || leads_to_a_cause[to.0] || link.relation <= Relation::Mentioned
        });
        self.candidates.sort_by_key(|(.., link)| link.relation);
        let causes = self.causes;
        let mut candidates = self.candidates.into_iter().peekable();
        while let Some(relation) = candidates.peek().map(|(.., link)| link.relation) {
            let mut edges = Vec::new();
            while let Some((from, to, link)) = candidates.next_if(|(.., link)| link.relation == relation) {
                if relation != Relation::Owner || causes.graph.is_end(from) {
                    edges.push((Edge { from, label: Why::Link(causes.followed.len()) }, to));
                    causes.followed.push(link);
                }
            }
            // Of objects that lead to each other, one that leads further or has failed is nearer to the cause.
            let mut order: Vec<_> = causes.graph.nodes().collect();
            order.sort_by_key(|node| (causes.graph.is_end(*node), !has_failed[node.0]));
            causes.graph.add_without_cycles(edges, &order);
        }
    }
}
