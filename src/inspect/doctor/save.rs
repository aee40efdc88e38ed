//! The dump that `--save` writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use smol_str::SmolStr;

use super::{coverage::Unread, events, facts, kinds, snapshot::Snapshot};
use crate::{
    diagnostic::error::{Error, Result},
    input::files::unwritable,
    model::{
        cluster::{Remote, RemoteCluster},
        group_kind::GroupKind,
        value::{
            Value,
            decode::Object,
            projection::{FieldPath, Keep, Projection, Segment},
        },
    },
    runtime::cluster::query::Query,
    verify::recording::redact::{Redaction, Redactor},
};

/// The type of the items that a saved dump has beside the cluster's objects.
pub(super) const API_VERSION: &str = "kubewake/v1";
pub(super) const KIND: &str = "Dump";

/// What objects cannot tell of the run that saved them. One of these comes before the objects, and one after.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Notes {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<Entry>,
    /// The objects that looked as if they had missed a wake-up, but not yet for the grace period.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub just_met: Vec<Entry>,
    /// These are here, and not among the items, so that no reader takes them for objects at home.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterList>,
}

/// The objects of one kind in another cluster.
#[derive(Serialize, Deserialize)]
pub(super) struct ClusterList {
    pub cluster: ClusterName,
    pub list: Entry,
    pub objects: Vec<Json>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ClusterName {
    namespace: SmolStr,
    name: SmolStr,
    secret: SmolStr,
    key: SmolStr,
}

impl From<ClusterName> for RemoteCluster {
    fn from(ClusterName { namespace, name, secret, key }: ClusterName) -> Self {
        Self { namespace, name, secret, key }
    }
}

impl From<&RemoteCluster> for ClusterName {
    fn from(RemoteCluster { namespace, name, secret, key }: &RemoteCluster) -> Self {
        Self { namespace: namespace.clone(), name: name.clone(), secret: secret.clone(), key: key.clone() }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub group: SmolStr,
    pub kind: SmolStr,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: SmolStr,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: SmolStr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<Unread>,
    /// Whether the kind has namespaces, which an empty list does not show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaced: Option<bool>,
    /// The server was asked for no more, since the waits read no more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub metadata_only: bool,
}

impl Entry {
    fn of(kind: &GroupKind, namespace: &SmolStr) -> Self {
        Self { group: kind.group().into(), kind: kind.kind().into(), namespace: namespace.clone(), ..Self::default() }
    }

    pub fn kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }
}

/// Where a dump is saved, and with how much of each object.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub path: &'a Path,
    pub redaction: Redaction,
}

/// A dump that is being written, as one `List`. It takes its name only once it is whole.
pub(super) struct Saver {
    path: PathBuf,
    partial: PathBuf,
    out: io::Result<Output>,
    redactor: Redactor,
    /// Which of the Namespaces and Events are needed is known only at the end.
    held_back: Vec<(GroupKind, Object)>,
    abroad: BTreeMap<(Remote, GroupKind), Vec<Json>>,
    metadata_only: BTreeSet<GroupKind>,
}

enum Output {
    Plain(BufWriter<File>),
    Compressed(Box<GzEncoder<File>>),
}

impl Saver {
    pub fn create(Destination { path, redaction }: Destination<'_>, snapshot: &Snapshot) -> Result<Self> {
        // The rename would put a file in place of a device or a pipe.
        if path == Path::new("-") || path.exists() && !path.is_file() {
            return Err(Error::new(format!("`--save` takes the name of a file, and {} is none", path.display())));
        }
        let partial = path.with_added_extension("partial");
        // One may be left from a run that was killed.
        drop(fs::remove_file(&partial));
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create_new(true).open(&partial).map_err(|cause| unwritable(path, cause))?;
        let out = if path.extension().is_some_and(|extension| extension == "gz") {
            Output::Compressed(Box::new(GzEncoder::new(file, Compression::fast())))
        } else {
            Output::Plain(BufWriter::new(file))
        };
        let mut saver = Self {
            path: path.to_owned(),
            partial,
            out: Ok(out),
            redactor: Redactor::new(&snapshot.waits, redaction),
            held_back: Vec::new(),
            abroad: BTreeMap::new(),
            metadata_only: BTreeSet::new(),
        };
        let selection = &snapshot.selection;
        let selector = (!selection.labels.selects_all()).then(|| selection.labels.to_string());
        let notes = Notes { namespaces: selection.namespaces.clone(), selector, ..Notes::default() };
        saver.write(&format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{}", item("start", &notes)));
        Ok(saver)
    }

    fn write(&mut self, text: &str) {
        let written = match &mut self.out {
            Ok(Output::Plain(out)) => out.write_all(text.as_bytes()),
            Ok(Output::Compressed(out)) => out.write_all(text.as_bytes()),
            Err(_) => Ok(()),
        };
        if let Err(error) = written {
            self.out = Err(error);
        }
    }

    /// Has a query ask for all that is saved of its kind.
    pub fn widen(&mut self, query: &mut Query) {
        let kind = &query.kind.kind;
        if query.metadata_only() {
            self.metadata_only.insert(kind.clone());
        } else if !kinds::is_definition(kind) {
            query.projection = Projection::WHOLE;
        }
        for key in ["apiVersion", "kind", "metadata"] {
            query.projection.add(&FieldPath::of([key]), Keep::Whole);
        }
    }

    pub fn add(&mut self, kind: &GroupKind, object: &Object) {
        if kind.is_namespace() || events::is_event(kind) {
            self.held_back.push((kind.clone(), object.clone()));
        } else {
            self.write_object(kind, object);
        }
    }

    pub fn add_in(&mut self, cluster: &Remote, kind: &GroupKind, object: &Object) {
        let json = self.redactor.redact(kind, &object.body);
        self.abroad.entry((cluster.clone(), kind.clone())).or_default().push(json);
    }

    fn write_object(&mut self, kind: &GroupKind, object: &Object) {
        let json = redact(&mut self.redactor, kind, &object.body);
        self.write(&format!(",\n{json}"));
    }

    fn list_entry(&self, kind: &GroupKind, namespace: &SmolStr, unread: Option<&Unread>) -> Entry {
        let unread = match unread {
            Some(Unread::Failed(cause)) => Some(Unread::Failed(self.redactor.without_url_credentials(cause))),
            other => other.cloned(),
        };
        Entry { unread, metadata_only: self.metadata_only.contains(kind), ..Entry::of(kind, namespace) }
    }

    pub fn finish(mut self, snapshot: &Snapshot) -> Result<()> {
        let unsettled = snapshot.all_facts().filter(|(_, facts)| !facts.health.is_settled());
        let unsettled: BTreeSet<_> = unsettled.map(|(object, _)| events::subject_of(object)).collect();
        for (kind, object) in std::mem::take(&mut self.held_back) {
            let is_needed = if kind.is_namespace() {
                snapshot.depends_on_namespace(&object.name)
            } else {
                unsettled.contains(&events::subject(&object.body)) || snapshot.reads_beyond_metadata(&kind)
            };
            if is_needed {
                self.write_object(&kind, &object);
            }
        }
        let mut abroad = std::mem::take(&mut self.abroad);
        let clusters = snapshot.coverage.abroad.iter().map(|(listing @ (cluster, kind), unread)| ClusterList {
            cluster: cluster.as_ref().into(),
            list: self.list_entry(kind, &SmolStr::default(), unread.as_ref()),
            objects: abroad.remove(listing).unwrap_or_default(),
        });
        let lists = snapshot.coverage.lists.iter().map(|((kind, namespace), unread)| Entry {
            namespaced: snapshot.kinds.is_namespaced(kind),
            ..self.list_entry(kind, namespace, unread.as_ref())
        });
        let notes = Notes {
            time: Some(snapshot.now().to_string()),
            lists: lists.collect(),
            clusters: clusters.collect(),
            just_met: snapshot
                .just_met
                .iter()
                .map(|key| Entry { name: key.name.clone(), ..Entry::of(&key.kind, &key.namespace) })
                .collect(),
            ..Notes::default()
        };
        self.write(&format!(",\n{}\n]}}\n", item("end", &notes)));
        let closed = match &mut self.out {
            Ok(Output::Plain(out)) => out.flush(),
            Ok(Output::Compressed(out)) => out.try_finish(),
            Err(error) => return Err(unwritable(&self.path, error)),
        };
        closed.and_then(|()| fs::rename(&self.partial, &self.path)).map_err(|cause| unwritable(&self.path, cause))
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        // After the rename there is nothing to remove.
        drop(fs::remove_file(&self.partial));
    }
}

/// The object as it is saved: as the waits allow, and with the few other texts that `doctor` reads.
pub(super) fn redact(redactor: &mut Redactor, kind: &GroupKind, object: &Value) -> Json {
    fn restore(redacted: &mut Json, whole: &Value, path: &[Segment], redactor: &Redactor) {
        match (path.split_first(), redacted) {
            (None, Json::String(text)) => *text = redactor.without_url_credentials(whole.as_str()),
            (Some((Segment::Field(key), rest)), Json::Object(fields)) => {
                if let Some(field) = fields.get_mut(key.as_str()) {
                    restore(field, whole.field(key), rest, redactor);
                }
            }
            (Some((Segment::Elements, rest)), Json::Array(items)) => {
                for (item, whole) in items.iter_mut().zip(whole.items()) {
                    restore(item, whole, rest, redactor);
                }
            }
            _ => {}
        }
    }
    let mut redacted = redactor.redact(kind, object);
    for path in facts::texts_beside_links(kind) {
        restore(&mut redacted, object, &path.0, redactor);
    }
    redacted
}

fn item(name: &str, notes: &Notes) -> Json {
    let mut item = json!(notes);
    item["apiVersion"] = API_VERSION.into();
    item["kind"] = KIND.into();
    item["metadata"] = json!({"name": name});
    item
}
