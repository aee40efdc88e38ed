//! A tiny API server: a few objects of three kinds, and the log of every write.

use fastrand::Rng;

/// Versions are this far apart, so that a write after a restore never has that of one before it.
const MOST_RESTORES: usize = 100;
pub(super) const NAMESPACES: [&str; 2] = ["a", "b"];
pub(super) const NAMES: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Cluster,
    Machine,
    Infra,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Cluster, Self::Machine, Self::Infra];

    pub fn name(self) -> &'static str {
        ["Cluster", "Machine", "Infra"][self as usize]
    }

    pub fn named(name: &str) -> Self {
        Self::ALL.into_iter().find(|kind| kind.name() == name).unwrap()
    }
}

/// A kind, and positions in [`NAMESPACES`] and [`NAMES`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Id {
    pub kind: Kind,
    pub namespace: usize,
    pub name: usize,
}

impl std::fmt::Debug for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.kind.name(), NAMESPACES[self.namespace], NAMES[self.name])
    }
}

/// All zero is also what a bare identity reads as.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct State {
    pub paused: bool,
    pub ready: bool,
    /// It has the label that a selecting watch asks for.
    pub selected: bool,
    /// The name in its `parent` label, which is also that of its owner Cluster.
    pub parent: Option<usize>,
    /// One bit for each name that it lists in `spec.refs`.
    pub refs: u8,
}

impl State {
    pub fn refers_to(self, name: usize) -> bool {
        self.refs & (1 << name) != 0
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Resource {
    pub id: Id,
    pub uid: usize,
    pub version: usize,
    pub state: State,
}

impl Resource {
    pub fn json(&self) -> String {
        let Self { id, uid, version, state } = self;
        let State { paused, ready, selected, .. } = state;
        let namespace = NAMESPACES[id.namespace];
        let name = NAMES[id.name];
        let refs: Vec<_> = (0..NAMES.len()).filter(|name| state.refers_to(*name)).map(|name| NAMES[name]).collect();
        let (label, owner) = state.parent.map_or_else(Default::default, |parent| {
            let parent = NAMES[parent];
            (format!(r#","parent":"{parent}""#), format!(r#"{{"kind":"Cluster","name":"{parent}"}}"#))
        });
        format!(
            r#"{{"metadata":{{"namespace":"{namespace}","name":"{name}","uid":"{uid}","resourceVersion":"{version}",
            "labels":{{"selected":"{selected}"{label}}},"ownerReferences":[{owner}]}},
            "spec":{{"paused":{paused},"refs":{refs:?}}},"status":{{"ready":{ready}}}}}"#
        )
    }
}

/// What a watch asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Query {
    pub kind: Kind,
    pub selected_only: bool,
}

impl Query {
    pub fn shows(self, resource: &Resource) -> bool {
        resource.id.kind == self.kind && (resource.state.selected || !self.selected_only)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Write {
    pub id: Id,
    pub version: usize,
    pub before: Option<Resource>,
    pub after: Option<Resource>,
}

impl Write {
    /// The write as a watch shows it: to enter a selector is to be added, and to leave it is to be deleted.
    pub fn through(self, query: Query) -> Option<Self> {
        let [before, after] = [self.before, self.after].map(|side| side.filter(|resource| query.shows(resource)));
        (before.is_some() || after.is_some()).then_some(Self { before, after, ..self })
    }
}

pub(super) type Objects = [[[Option<Resource>; NAMES.len()]; NAMESPACES.len()]; Kind::ALL.len()];

#[derive(Default)]
pub(super) struct Server {
    pub objects: Objects,
    /// In the order of their versions.
    pub log: Vec<Write>,
    restores: usize,
    /// It has streaming lists.
    pub streams: bool,
    /// It answers every third call of a stream with 429.
    pub is_busy: bool,
    /// How many credentials it has revoked.
    pub revoked: usize,
    /// The kind that may not be read in the last namespace.
    pub forbidden: Option<Kind>,
}

impl Server {
    pub fn get(&self, id: Id) -> Option<Resource> {
        self.objects[id.kind as usize][id.namespace][id.name]
    }

    /// Whether some kind may not be read in a namespace.
    pub fn hides(&self, namespace: usize) -> bool {
        self.forbidden.is_some() && namespace == NAMESPACES.len() - 1
    }

    pub fn version(&self) -> usize {
        self.log.last().map_or(0, |write| write.version)
    }

    /// What an object is now, and what it was before each of its writes after `version`.
    pub fn states_since(&self, id: Id, version: usize) -> Vec<Option<Resource>> {
        let writes = self.log.iter().rev().take_while(|write| write.version > version);
        writes.filter(|write| write.id == id).map(|write| write.before).chain([self.get(id)]).collect()
    }

    /// Puts back a copy that lacks the last writes, and gives the objects that this changes.
    pub fn restore(&mut self, lacking: usize) -> Vec<Id> {
        self.restores += 1;
        let lost = self.log.split_off(self.log.len().saturating_sub(lacking));
        for Write { id, before, .. } in lost.iter().rev() {
            self.objects[id.kind as usize][id.namespace][id.name] = *before;
        }
        lost.iter().map(|write| write.id).collect()
    }

    pub fn list(&self, kind: Kind, namespace: Option<usize>) -> Vec<Resource> {
        let namespaces = &self.objects[kind as usize];
        let namespaces = namespace.map_or(&namespaces[..], |only| &namespaces[only..=only]);
        namespaces.as_flattened().iter().flatten().copied().collect()
    }

    /// Creates, changes or deletes some object. It favours the last one, which makes re-creations and changes back.
    pub fn write_something(&mut self, rng: &mut Rng) -> Write {
        let id = match self.log.last() {
            Some(last) if rng.u8(..4) == 0 => last.id,
            _ => Id { kind: Kind::ALL[rng.usize(..3)], namespace: usize::from(rng.u8(..5) == 0), name: some_name(rng) },
        };
        let version = self.next_version();
        let after = match self.get(id) {
            None => Some(Resource { id, uid: version, version, state: some_state(rng) }),
            Some(_) if rng.u8(..5) == 0 => None,
            Some(before) => Some(Resource { version, state: edited(before.state, rng), ..before }),
        };
        self.write(id, after)
    }

    /// Changes an object, if it is there.
    pub fn edit(&mut self, id: Id, edit: impl FnOnce(State) -> State) {
        if let Some(before) = self.get(id) {
            self.write(id, Some(Resource { version: self.next_version(), state: edit(before.state), ..before }));
        }
    }

    fn next_version(&self) -> usize {
        (self.log.len() + 1) * MOST_RESTORES + self.restores
    }

    fn write(&mut self, id: Id, after: Option<Resource>) -> Write {
        let write = Write { id, version: self.next_version(), before: self.get(id), after };
        self.objects[id.kind as usize][id.namespace][id.name] = after;
        self.log.push(write);
        write
    }
}

/// Mostly the first, so that objects often refer to each other.
fn some_name(rng: &mut Rng) -> usize {
    rng.usize(..NAMES.len()).min(rng.usize(..NAMES.len()))
}

fn some_state(rng: &mut Rng) -> State {
    let parent = (rng.u8(..5) != 0).then(|| some_name(rng));
    State { paused: rng.bool(), ready: rng.bool(), selected: rng.u8(..4) != 0, parent, refs: rng.u8(..8) }
}

fn edited(mut state: State, rng: &mut Rng) -> State {
    match rng.u8(..9) {
        0 | 1 => state.paused ^= true,
        2 | 3 => state.ready ^= true,
        4 => state.selected ^= true,
        5 => state.parent = some_state(rng).parent,
        6 | 7 => state.refs ^= 1 << some_name(rng),
        // A write of something that no rule reads.
        _ => {}
    }
    state
}
