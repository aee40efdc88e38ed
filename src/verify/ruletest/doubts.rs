//! What makes a test worth little: it asserts nothing, or plays what no server would send.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value as Json};

use super::{
    file::{Objects, Test, TestStep},
    play::Fixture,
    server::{Server, content, key_of},
};
use crate::{
    diagnostic::error::{Error, Place, Result},
    input::yaml::Located,
    model::{
        builtin_kinds::{has_generation, is_builtin_group, is_namespaced},
        group_kind::GroupKind,
        kind::{KindRef, ObjectKey},
    },
};

pub(super) fn find<'t>(fixture: &Fixture<'_>, test: &'t Test) -> Vec<Error> {
    let written = fixture.rules.iter().flat_map(|rule| rule.written_kinds()).map(|written| &written.named);
    let native = fixture.rules.iter().flat_map(|rule| rule.steps()).flat_map(|step| step.action.native_reads());
    let mut search = Search { fixture, named: written.chain(native).collect(), is_seen: false, doubts: Vec::new() };
    let mut clusters = HashMap::<_, Cluster>::new();
    let given = test.given.iter().try_for_each(|entry| search.create(clusters.entry(None).or_default(), entry));
    search.is_seen = false;
    let play = |step: &'t Located<TestStep>| {
        search.step(clusters.entry(step.r#in.as_deref()).or_default(), step, &step.place(fixture.source))
    };
    // A step that cannot be played is reported by the test itself, once it gets that far.
    if given.and(test.steps.iter().try_for_each(play)).is_err() {
        return search.doubts;
    }
    let place = test.name.place(fixture.source);
    let asserts = |step: &Located<TestStep>| {
        step.expect.is_some() || step.missed.is_some() || !step.fires.is_empty() || !step.blocked.0.is_empty()
    };
    if !test.steps.iter().any(asserts) {
        search.add(
            &place,
            "the test asserts nothing".to_owned(),
            "give a step `expect`, `fires`, `blocked` or `missed`",
        );
    } else if !search.is_seen && search.doubts.is_empty() {
        search.add(&place, "no step touches a kind that the rules name".to_owned(), "check `apiVersion` and `kind`");
    }
    search.doubts
}

#[derive(Default)]
struct Cluster {
    server: Server,
    last: BTreeMap<ObjectKey, Json>,
}

struct Search<'a> {
    fixture: &'a Fixture<'a>,
    named: Vec<&'a KindRef>,
    /// Whether anything has happened that a rule could see.
    is_seen: bool,
    doubts: Vec<Error>,
}

impl Search<'_> {
    fn add(&mut self, place: &Place, message: String, help: impl Into<String>) {
        if self.doubts.iter().all(|earlier| earlier.message() != message) {
            self.doubts.push(place.error(message).help(help));
        }
    }

    fn step(&mut self, cluster: &mut Cluster, step: &TestStep, place: &Place) -> Result<()> {
        self.is_seen |= step.advance.is_some() || step.relist.is_some() || step.caught_up.is_some();
        step.create.iter().try_for_each(|entry| self.create(cluster, entry))?;
        if let (Some(name), Some(with)) = (&step.patch, &step.with) {
            if let Some(key) = dotted_key(with) {
                let help = "a patch is nested like the object, as in `{spec: {replicas: 2}}`";
                self.add(place, format!("the patch sets one field whose name is `{key}`"), help);
            }
            match cluster.server.patch(&name.parse()?, &Json::Object(with.clone()))? {
                Some(object) => self.stored(cluster, object, place)?,
                None => self.add(place, "the patch changes nothing".to_owned(), "so there is no event to test"),
            }
        }
        if let Some(name) = &step.delete {
            let key = key_of(&cluster.server.delete(&name.parse()?)?)?;
            self.is_seen |= self.named.iter().any(|named| named.kind.matches(&key.kind));
            cluster.last.remove(&key);
        }
        let items = self.fixture.objects(step.items.as_deref().unwrap_or_default())?;
        match items.first().map(key_of).transpose()? {
            Some(key) => {
                cluster.server.replace(&key.kind, items)?.into_iter().try_for_each(|it| self.stored(cluster, it, place))
            }
            None => Ok(()),
        }
    }

    fn create(&mut self, cluster: &mut Cluster, entry: &Objects) -> Result<()> {
        for object in self.fixture.objects(std::slice::from_ref(entry))? {
            // An empty relist may have taken a namesake away.
            let key = key_of(&object)?;
            let place = entry.place(self.fixture.source);
            cluster.last.remove(&key);
            cluster.server.forget(&key);
            let object = cluster.server.create(object)?;
            self.stored(cluster, object, &place)?;
        }
        Ok(())
    }

    fn stored(&mut self, cluster: &mut Cluster, object: Json, place: &Place) -> Result<()> {
        let key = key_of(&object)?;
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        self.kind(&key.kind, api_version, place);
        if key.kind.is_secret() && !object["stringData"].is_null() {
            self.add(place, "no watch shows a Secret's `stringData`".to_owned(), "the server moves it to `data`");
        }
        if object["status"]["conditions"].as_array().into_iter().flatten().any(|it| it["status"].is_boolean()) {
            self.add(
                place,
                "a condition's `status` is a string, never a boolean".to_owned(),
                "write `status: \"True\"`",
            );
        }
        let metadata = &object["metadata"];
        if !metadata["generation"].is_null() && !has_generation(&key.kind) && self.reads_generation(&key.kind) {
            let message = format!("a server gives a {} no `metadata.generation`, and a rule reads it", key.kind());
            self.add(place, message, "name the fields that matter, as in `changed(object.spec)`");
        }
        if let Some(last) = cluster.last.get(&key)
            && ["uid", "resourceVersion"].iter().all(|field| last["metadata"][field] == metadata[field])
            && content(last) != content(&object)
        {
            let message = format!("{key} changes and keeps its `resourceVersion`, which no server allows");
            self.add(place, message, "leave `resourceVersion` out, and a new one is filled in");
        }
        cluster.last.insert(key, object);
        Ok(())
    }

    fn kind(&mut self, kind: &GroupKind, api_version: &str, place: &Place) {
        let (own, others): (Vec<&KindRef>, Vec<_>) = self.named.iter().partition(|named| named.kind.matches(kind));
        self.is_seen |= !own.is_empty();
        let is_other = |named: &&KindRef| named.version.as_ref().is_some_and(|it| kind.api_version(it) != api_version);
        // A namesake in a real group of its own is a fair thing to test.
        let is_meant = |named: &&&KindRef| {
            let is_near = strsim::osa_distance(kind.group(), named.kind.group()) <= 2;
            let is_made_up = is_builtin_group(kind.group()) && is_namespaced(kind).is_none();
            named.kind.kind() == kind.kind() && is_made_up || is_near && kind.is_typo_of(&named.kind)
        };
        match (own.first(), others.iter().find(is_meant)) {
            (Some(pinned), _) if own.iter().all(is_other) => {
                let message = format!("this {} is `{api_version}`, and the rules watch `{pinned}`", kind.kind());
                self.add(
                    place,
                    message,
                    "a watch delivers every object in its own version, with that version's fields",
                );
            }
            (None, Some(meant)) => {
                let message = format!("no rule can see a `{}` of `{api_version}`", kind.kind());
                self.add(place, message, format!("did you mean `{}`?", meant.kind));
            }
            _ => {}
        }
    }

    fn reads_generation(&self, kind: &GroupKind) -> bool {
        self.fixture.rules.iter().any(|rule| rule.watched.named.kind == *kind && rule.reads_generation())
    }
}

/// A key such as `spec.replicas`, where no map has keys with dots.
fn dotted_key(patch: &Map<String, Json>) -> Option<&String> {
    let parts = ["metadata", "spec", "status"].into_iter().filter_map(|part| patch.get(part)?.as_object());
    [patch].into_iter().chain(parts).flat_map(Map::keys).find(|key| key.contains('.'))
}
