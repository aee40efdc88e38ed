//! What is known of each kind: from Kubernetes itself, from discovery, from its CRD and from its objects.

use hashbrown::HashMap;

use crate::{
    conventions::{links::KindHint, words},
    model::{
        builtin_kinds,
        group_kind::GroupKind,
        value::{
            Value,
            projection::{FieldPath, Keep, Projection, Segment},
        },
    },
};

/// kubectl's, for a dump. A server tells its own.
const SHORT_NAMES: [(&str, &str); 18] = [
    ("cj", "cronjob"),
    ("cm", "configmap"),
    ("crd", "customresourcedefinition"),
    ("deploy", "deployment"),
    ("ds", "daemonset"),
    ("hpa", "horizontalpodautoscaler"),
    ("ing", "ingress"),
    ("no", "node"),
    ("ns", "namespace"),
    ("pdb", "poddisruptionbudget"),
    ("po", "pod"),
    ("pv", "persistentvolume"),
    ("pvc", "persistentvolumeclaim"),
    ("quota", "resourcequota"),
    ("rs", "replicaset"),
    ("sa", "serviceaccount"),
    ("sts", "statefulset"),
    ("svc", "service"),
];

/// What a kind's CRD says of a status.
#[derive(Clone, Copy, Default, PartialEq)]
enum StatusPromise {
    /// The CRD was not read.
    #[default]
    Unknown,
    /// It has no such subresource.
    None,
    /// Many kinds declare a status, and never get one.
    Declared,
    /// `kubectl get` prints a part of it, or the subresource is all that the CRD says of it.
    Due,
}

#[derive(Default)]
pub(super) struct KindInfo {
    pub is_namespaced: Option<bool>,
    pub short_names: Vec<String>,
    status: StatusPromise,
    /// How many of its objects say how they are, and how many have no status.
    pub reporting: usize,
    pub without_status: usize,
}

pub(super) struct Kinds {
    all: HashMap<GroupKind, KindInfo>,
    /// By the kind in lower case.
    by_name: HashMap<String, Vec<GroupKind>>,
}

impl Default for Kinds {
    fn default() -> Self {
        let mut kinds = Self { all: HashMap::new(), by_name: HashMap::new() };
        for (kind, is_namespaced) in builtin_kinds::all() {
            kinds.learn(&kind).is_namespaced = Some(is_namespaced);
        }
        kinds
    }
}

impl Kinds {
    pub fn learn(&mut self, kind: &GroupKind) -> &mut KindInfo {
        self.all.entry(kind.clone()).or_insert_with(|| {
            let namesakes = self.by_name.entry(kind.kind().to_lowercase()).or_default();
            namesakes.push(kind.clone());
            // Kubernetes' own comes first, as it does for kubectl.
            namesakes.sort_by_key(|kind| (!builtin_kinds::is_builtin_group(kind.group()), kind.clone()));
            KindInfo::default()
        })
    }

    /// The one copy that all keys of this kind share.
    pub fn shared(&mut self, kind: GroupKind) -> GroupKind {
        if let Some((shared, _)) = self.all.get_key_value(&kind) {
            return shared.clone();
        }
        self.learn(&kind);
        kind
    }

    pub fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.all.get(kind)?.is_namespaced
    }

    /// Whether it is a custom kind that a controller may be meant to report on.
    pub fn may_get_status(&self, kind: &GroupKind) -> bool {
        self.all.get(kind).is_some_and(|info| info.status != StatusPromise::None || info.reporting > 0)
            && !builtin_kinds::is_builtin_group(kind.group())
            && !kind.kind().ends_with("Template")
    }

    /// Whether an object of this kind that has no status has been left alone.
    pub fn expects_status(&self, kind: &GroupKind) -> bool {
        let is_usual = |info: &KindInfo| match info.status {
            StatusPromise::Due => true,
            StatusPromise::Unknown => info.reporting > 0,
            StatusPromise::None | StatusPromise::Declared => info.reporting >= info.without_status.max(1),
        };
        self.all.get(kind).is_some_and(is_usual) && self.may_get_status(kind)
    }

    /// The kinds that a link may mean, unless it may mean any.
    pub fn fitting(&self, hint: &KindHint) -> Vec<&GroupKind> {
        let mut found: Vec<_> = match hint {
            KindHint::Given { kind, .. } => {
                let word = kind.to_lowercase();
                let of_ies = word.strip_suffix("ies").map(|stem| format!("{stem}y"));
                let singulars = [Some(&*word), word.strip_suffix('s'), word.strip_suffix("es"), of_ies.as_deref()];
                singulars.into_iter().filter_map(|singular| self.by_name.get(singular?)).flatten().collect()
            }
            KindHint::Implied(_) | KindHint::InGroup(_) => {
                let mut all: Vec<_> = self.all.keys().collect();
                all.sort();
                all
            }
            KindHint::Any => Vec::new(),
        };
        found.retain(|kind| hint.fits(kind));
        found
    }

    /// The kinds that kubectl would take a word for, such as `deploy`, `pods` or `Cluster.cluster.x-k8s.io`.
    pub fn called(&self, written: &str) -> Vec<&GroupKind> {
        let (word, rest) = written.split_once('.').map_or((written, None), |(word, rest)| (word, Some(rest)));
        let word = SHORT_NAMES.iter().find(|(short, _)| *short == word).map_or(word, |(_, kind)| kind);
        // A version may stand before the group.
        let is_in = |group: &str| {
            rest.is_none_or(|rest| {
                let (version, after) = rest.split_once('.').unwrap_or((rest, ""));
                rest == group || after == group && version.starts_with('v')
            })
        };
        let is_called = |(kind, info): &(&GroupKind, &KindInfo)| {
            (words::is_form_of(word, kind.kind()) || info.short_names.iter().any(|short| short == word))
                && is_in(kind.group())
        };
        let mut found: Vec<_> = self.all.iter().filter(is_called).map(|(kind, _)| kind).collect();
        found.sort();
        found
    }

    /// Reads a CustomResourceDefinition.
    pub fn define(&mut self, definition: &Value) {
        let spec = definition.field("spec");
        let kind = GroupKind::new(spec.field("group").as_str(), spec.at(["names", "kind"]).as_str());
        let info = self.learn(&kind);
        info.is_namespaced = Some(spec.field("scope").as_str() != "Cluster");
        info.short_names = spec.at(["names", "shortNames"]).items().iter().map(|name| name.as_str().into()).collect();
        let has_subresource =
            spec.field("versions").items().iter().any(|it| !it.at(["subresources", "status"]).is_absent());
        let describes_status = spec.field("versions").items().iter().any(|it| !it.at(STATUS_SCHEMA).is_absent());
        let prints_status = column_paths().values(definition).iter().any(|path| path.as_str().starts_with(".status."));
        info.status = if !has_subresource {
            StatusPromise::None
        } else if prints_status || !describes_status {
            StatusPromise::Due
        } else {
            StatusPromise::Declared
        };
    }
}

const STATUS_SCHEMA: [&str; 4] = ["schema", "openAPIV3Schema", "properties", "status"];

pub(super) fn is_definition(kind: &GroupKind) -> bool {
    (kind.group(), kind.kind()) == ("apiextensions.k8s.io", "CustomResourceDefinition")
}

fn in_versions<'k>(keys: impl IntoIterator<Item = &'k str>) -> FieldPath {
    let versions = FieldPath::of(["spec", "versions"]).then(Segment::Elements);
    keys.into_iter().fold(versions, |path, key| path.then(Segment::Field(key.into())))
}

/// Where a CRD says which fields `kubectl get` prints.
pub(super) fn column_paths() -> FieldPath {
    in_versions(["additionalPrinterColumns"]).then(Segment::Elements).then(Segment::Field("jsonPath".into()))
}

/// What [`Kinds::define`] reads. The schemas are most of a CRD, and are left out.
pub(super) fn definition_fields() -> Projection {
    let mut fields = Projection::default();
    for key in ["group", "names", "scope"] {
        fields.add(&FieldPath::of(["spec", key]), Keep::Whole);
    }
    fields.add(&column_paths(), Keep::Whole);
    fields.add(&in_versions(["subresources", "status"]), Keep::Shape);
    fields.add(&in_versions(STATUS_SCHEMA), Keep::Shape);
    fields
}
