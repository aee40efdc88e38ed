//! What is kept of each object, beside the fields that the waits read.

use hashbrown::HashSet;
use jiff::Timestamp;
use smol_str::SmolStr;

use super::{
    events,
    kinds::{self, Kinds},
};
use crate::{
    conventions::{
        health::{self, Health, PROVISIONER},
        links::{self, How, KindHint, Link},
    },
    model::{
        group_kind::GroupKind,
        kind::ObjectKey,
        value::{
            Value,
            projection::{FieldPath, Keep, Projection, Segment},
        },
    },
};

/// The fields of `kind` that `doctor` reads, whatever its waits.
pub(super) fn fields(kind: &GroupKind) -> Projection {
    let metadata = |field| FieldPath::of(["metadata", field]);
    let plain = ["creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "finalizers", "labels"];
    let mut paths = Vec::from(plain.map(metadata));
    paths.push(metadata("managedFields").then(Segment::Elements).then(Segment::Field("time".into())));
    for field in ["apiVersion", "controller", "kind", "name"] {
        paths.push(metadata("ownerReferences").then(Segment::Elements).then(Segment::Field(field.into())));
    }
    let mut fields = Projection::default();
    let top: &[&str] = match (kind.group(), kind.kind()) {
        // The server can then be asked for the metadata alone.
        ("", "ConfigMap" | "Secret" | "ServiceAccount") => &[],
        _ if events::is_event(kind) => &events::FIELDS,
        _ if kinds::is_definition(kind) => {
            fields = kinds::definition_fields();
            &["status"]
        }
        _ => &["spec", "status", "webhooks"],
    };
    paths.push(metadata("generation"));
    paths.extend(top.iter().map(|key| FieldPath::of([*key])));
    paths.extend(texts_beside_links(kind));
    for path in &paths {
        fields.add(path, Keep::Whole);
    }
    fields
}

/// The texts that are read, and that are no names, labels or part of a status. A saved dump must keep them.
pub(super) fn texts_beside_links(kind: &GroupKind) -> Vec<FieldPath> {
    match (kind.group(), kind.kind()) {
        ("", "PersistentVolumeClaim") => vec![FieldPath::of(["metadata", "annotations", PROVISIONER])],
        ("coordination.k8s.io", "Lease") => {
            ["holderIdentity", "renewTime"].map(|key| FieldPath::of(["spec", key])).into()
        }
        _ if events::is_event(kind) => {
            let of_series = FieldPath::of(["series", "lastObservedTime"]);
            events::FIELDS.iter().map(|key| FieldPath::of([*key])).chain([of_series]).collect()
        }
        _ if kinds::is_definition(kind) => vec![FieldPath::of(["spec", "scope"]), kinds::column_paths()],
        _ => Vec::new(),
    }
}

#[derive(Debug, Default)]
pub(super) struct Facts {
    pub created: Option<Timestamp>,
    pub last_write: Option<Timestamp>,
    pub health: Health,
    /// The controller first. Each has this object's namespace, though it may have none.
    pub owners: Box<[ObjectKey]>,
    pub has_controller: bool,
    /// No link is followed from or to an object that is well, so it needs none of this.
    ties: Option<Box<Ties>>,
}

#[derive(Debug, Default)]
struct Ties {
    links: Box<[Link]>,
    labels: Value,
    template_labels: Value,
    webhooks: Box<[SmolStr]>,
}

impl Facts {
    /// Thousands of objects that are stuck for one reason have one message, which `messages` holds once.
    pub fn of(key: &ObjectKey, object: &Value, kinds: &mut Kinds, messages: &mut HashSet<SmolStr>) -> Self {
        let mut health = Health::of(&key.kind, object);
        for sign in &mut health.signs {
            sign.message = messages.get_or_insert(sign.message.clone()).clone();
        }
        let owners = links::owners(object);
        let has_controller = owners.first().is_some_and(|link| link.how == How::Owner { is_controller: true });
        let owners = owners.into_iter().filter_map(|link| {
            let KindHint::Given { kind, group: Some(group) } = &link.kind else { return None };
            Some(ObjectKey::new(&kinds.shared(GroupKind::new(group, kind)), key.namespace.clone(), link.name))
        });
        let ties = (!health.is_settled()).then(|| Ties {
            links: if kinds::is_definition(&key.kind) { Box::default() } else { links::in_fields(object).into() },
            labels: object.at(["metadata", "labels"]).clone(),
            template_labels: object.at(["spec", "template", "metadata", "labels"]).clone(),
            webhooks: object.field("webhooks").items().iter().map(|it| it.field("name").as_str().into()).collect(),
        });
        Self {
            created: health::time(object.at(["metadata", "creationTimestamp"])),
            last_write: health::last_write(object),
            health,
            owners: owners.collect(),
            has_controller,
            ties: ties.map(Box::new),
        }
    }

    pub fn links(&self) -> &[Link] {
        self.ties.as_ref().map_or(&[], |ties| &ties.links)
    }

    pub fn labels(&self) -> Option<&Value> {
        self.ties.as_ref().map(|ties| &ties.labels)
    }

    /// The labels of the Pods that it makes.
    pub fn template_labels(&self) -> Option<&Value> {
        self.ties.as_ref().map(|ties| &ties.template_labels).filter(|labels| !labels.is_absent())
    }

    pub fn webhooks(&self) -> &[SmolStr] {
        self.ties.as_ref().map_or(&[], |ties| &ties.webhooks)
    }

    pub fn is_deleting(&self) -> bool {
        self.health.deletion.is_some()
    }
}
