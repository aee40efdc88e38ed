//! What a simulated reconciler asks, and the true answer, which is worked out apart from the tracker.

use std::sync::Arc;

use fastrand::Rng;

use crate::{
    engine::track::{
        read::{Answer, Found, Seen},
        scope::{ApiKind, Fields, Scope, Which},
    },
    model::{
        group_kind::GroupKind,
        kind::KindRef,
        selector,
        value::{
            Value,
            cursor::Cursor,
            decode::{TypeMeta, decode_object},
            projection::Projection,
        },
    },
    tests::simulation::server::{Id, Kind, NAMES, NAMESPACES, Objects, Resource},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    /// `get` or `list`.
    Cached,
    /// `read` or `read_list`, with a closure that counts those which are ready.
    Closure,
    /// A read through the client.
    Client,
    /// A write through the client, if the object is there.
    Write,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Question {
    pub way: Way,
    pub id: Id,
    /// It asks for those whose `parent` label is the name in `id`.
    pub is_list: bool,
}

pub(super) fn api_kind(kind: Kind) -> Arc<ApiKind> {
    let named = KindRef { kind: GroupKind::new("", kind.name()), version: Some("v1".into()) };
    Arc::new(ApiKind { named, plural: kind.name().into() })
}

impl Question {
    pub fn random(rng: &mut Rng) -> Self {
        let way = [Way::Cached, Way::Closure, Way::Closure, Way::Client, Way::Client, Way::Write][rng.usize(..6)];
        let name = rng.usize(..NAMES.len()).min(rng.usize(..NAMES.len()));
        let id = Id { kind: Kind::ALL[rng.usize(..3)], namespace: usize::from(rng.u8(..4) == 0), name };
        Self { way, id, is_list: way != Way::Write && rng.u8(..3) == 0 }
    }

    pub fn scope(self) -> Scope {
        let name = NAMES[self.id.name];
        let which = if self.is_list {
            Which::Labels(Arc::new([selector::equals("parent", name).unwrap()].into_iter().collect()))
        } else {
            Which::Name(name.into())
        };
        Scope { kind: api_kind(self.id.kind), namespace: NAMESPACES[self.id.namespace].into(), which }
    }

    pub fn fields(self) -> Arc<Fields> {
        match self.way {
            Way::Cached | Way::Closure => Fields::new(Projection::WHOLE),
            Way::Client | Way::Write => Fields::identity().clone(),
        }
    }

    pub fn among(self, objects: &Objects) -> Vec<Resource> {
        let all = objects[self.id.kind as usize][self.id.namespace].iter().flatten().copied();
        all.filter(|it| if self.is_list { it.state.parent == Some(self.id.name) } else { it.id == self.id }).collect()
    }

    pub fn truth(self, objects: &Objects) -> Vec<usize> {
        let among = self.among(objects);
        match self.way {
            Way::Closure => vec![among.iter().filter(|it| it.state.ready).count()],
            _ => among.iter().map(|it| it.version).collect(),
        }
    }

    /// What the reconciler makes of what it was given.
    pub fn answer(self, found: &Found) -> Vec<usize> {
        match self.way {
            Way::Closure => vec![count_ready(found)],
            _ => found.objects.iter().map(|it| it.resource_version.parse().unwrap()).collect(),
        }
    }

    pub fn seen(self, found: &Found) -> Seen {
        match self.way {
            Way::Closure => Seen::Answer(Box::new(Ready(count_ready(found)))),
            _ => Seen::Versions(found.versions()),
        }
    }
}

pub(super) fn found(resources: &[Resource]) -> Found {
    let decode = |resource: &Resource| {
        decode_object(&mut Cursor::new(resource.json().as_bytes()), &Projection::WHOLE, &TypeMeta::default()).unwrap()
    };
    Found::new(resources.iter().map(decode).collect())
}

fn count_ready(found: &Found) -> usize {
    found.objects.iter().filter(|it| *it.body.at(["status", "ready"]) == Value::Bool(true)).count()
}

struct Ready(usize);

impl Answer for Ready {
    fn is_true_of(&self, found: &Found) -> bool {
        self.0 == count_ready(found)
    }

    fn update(&mut self, found: &Found) -> bool {
        std::mem::replace(&mut self.0, count_ready(found)) != self.0
    }
}
