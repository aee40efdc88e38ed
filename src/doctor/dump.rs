//! Files of objects as the input, and the dump that `--save` writes.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use smol_str::SmolStr;

use super::{
    coverage::Unread,
    snapshot::{Selection, Snapshot},
};
use crate::{
    diagnostic::error::{Error, Result},
    input::files::unwritable,
    model::{change::WatchEventType, group_kind::GroupKind, kind::ObjectKey, selector},
    recording::{
        read::{Consumer, Position, Reader},
        write::hide_secret_values,
    },
    value::{
        cursor::{Cursor, Read, Unreadable},
        decode::{Object, TypeMeta, decode_object},
    },
    wire::decoder::Piece,
};

/// The type of the items that a saved dump has beside the cluster's objects.
const API_VERSION: &str = "kubewake/v1";
const KIND: &str = "Dump";

/// What objects cannot tell of the run that saved them. One of these comes before the objects, and one after.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Notes {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    namespaces: Vec<SmolStr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lists: Vec<Entry>,
    /// The objects that looked as if they had missed a wake-up, but not yet for the grace period.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    just_met: Vec<Entry>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    group: SmolStr,
    kind: SmolStr,
    #[serde(skip_serializing_if = "str::is_empty")]
    namespace: SmolStr,
    #[serde(skip_serializing_if = "str::is_empty")]
    name: SmolStr,
    #[serde(skip_serializing_if = "Option::is_none")]
    unread: Option<Unread>,
}

impl Entry {
    fn of(kind: &GroupKind, namespace: &SmolStr) -> Self {
        Self { group: kind.group().into(), kind: kind.kind().into(), namespace: namespace.clone(), ..Self::default() }
    }

    fn kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }
}

/// Reads files, folders and archives into `snapshot`, and gives warnings of what was left out.
pub(crate) fn read(snapshot: &mut Snapshot, paths: &[PathBuf], progress: &dyn Fn(u64)) -> Result<Vec<String>> {
    let given = snapshot.selection.clone();
    let mut collector =
        Collector { snapshot, given, has_seen_saved: false, is_saved: false, warnings: BTreeSet::new() };
    let mut reader = Reader::new(&mut collector);
    reader.progress = progress;
    paths.iter().try_for_each(|path| reader.read_path(path))?;
    let mut warnings = reader.warnings();
    warnings.extend(collector.warnings);
    Ok(warnings)
}

enum Item {
    Object(TypeMeta, Object),
    Notes(Notes),
}

struct Collector<'a> {
    snapshot: &'a mut Snapshot,
    /// What the user has selected. It comes before what any dump was saved with.
    given: Selection,
    has_seen_saved: bool,
    /// The objects are between the two notes of a saved dump, which says itself what it covers.
    is_saved: bool,
    warnings: BTreeSet<String>,
}

impl Collector<'_> {
    /// Also selects what a dump was saved with, so that no dump hides the findings of another.
    fn select(&mut self, namespaces: Vec<SmolStr>, labels: Option<&str>) -> Result<()> {
        let selection = &mut self.snapshot.selection;
        let is_first = !std::mem::replace(&mut self.has_seen_saved, true);
        if self.given.namespaces.is_empty() {
            if is_first || namespaces.is_empty() {
                selection.namespaces = namespaces;
            } else if !selection.namespaces.is_empty() {
                selection.namespaces.extend(namespaces);
                selection.namespaces.sort();
                selection.namespaces.dedup();
            }
        }
        // Labels are matched as objects are added, so each dump can have its own.
        if self.given.labels.selects_all() {
            selection.labels = selector::parse(labels.unwrap_or_default())?;
        }
        Ok(())
    }

    fn take_notes(&mut self, notes: Notes) -> Result<()> {
        self.is_saved = notes.time.is_none();
        if self.is_saved {
            self.select(notes.namespaces, notes.selector.as_deref())?;
        }
        let snapshot = &mut *self.snapshot;
        snapshot.read_at = snapshot.read_at.max(notes.time.and_then(|time| time.parse().ok()));
        for entry in notes.lists {
            let list = snapshot.coverage.lists.entry((entry.kind(), entry.namespace)).or_insert(entry.unread.clone());
            *list = list.take().min(entry.unread);
        }
        snapshot
            .just_met
            .extend(notes.just_met.into_iter().map(|entry| ObjectKey::new(&entry.kind(), entry.namespace, entry.name)));
        Ok(())
    }
}

impl Consumer for Collector<'_> {
    type Object = Item;
    type Error = Error;

    fn decode(&mut self, cursor: &mut Cursor<'_>, meta: &TypeMeta) -> Read<Item> {
        let offset = cursor.offset();
        let invalid = |cause: String| Unreadable::Invalid { cause, offset };
        if meta.api_version == API_VERSION && meta.kind == KIND {
            let notes = serde_json::from_slice(cursor.skip()?);
            return notes
                .map(Item::Notes)
                .map_err(|cause| invalid(format!("the notes of the dump are damaged: {cause}")));
        }
        let object = decode_object(cursor, &self.snapshot.fields_of(meta), meta)?;
        if object.name.is_empty() && self.snapshot.is_named(meta) {
            return Err(invalid("the object has no `metadata.name`".to_owned()));
        }
        Ok(Item::Object(meta.clone(), object))
    }

    fn take(&mut self, piece: Piece<Item>, at: &Position<'_>) -> Result<()> {
        let is_gone = matches!(piece, Piece::Object(WatchEventType::Deleted | WatchEventType::Vanished, _));
        match piece {
            // Another cluster's objects would be taken for those at home.
            _ if at.decoder.envelope.cluster.is_some() => {}
            Piece::Object(_, Item::Notes(notes)) | Piece::Bare(Item::Notes(notes)) => self.take_notes(notes)?,
            Piece::Object(_, Item::Object(meta, object)) | Piece::Bare(Item::Object(meta, object)) => {
                if !self.is_saved {
                    self.snapshot.coverage.kinds.insert(GroupKind::of(&meta.api_version, &meta.kind));
                    self.snapshot.coverage.namespaces.insert(object.namespace.clone());
                }
                self.snapshot.latest = self.snapshot.latest.max(at.decoder.envelope.time);
                self.snapshot.add(&meta, object, is_gone);
            }
            Piece::ListEnd { continue_token, .. } => {
                let TypeMeta { api_version, kind } = &at.decoder.items_are;
                self.snapshot.coverage.kinds.extend((!kind.is_empty()).then(|| GroupKind::of(api_version, kind)));
                let partial =
                    || format!("{} has a page of a longer list; without the other pages, objects seem absent", at.file);
                self.warnings.extend((!continue_token.is_empty()).then(partial));
            }
            Piece::Bookmark { .. } | Piece::Error(_) => {}
        }
        Ok(())
    }

    fn begin_file(&mut self, _is_among_others: bool) {
        self.is_saved = false;
    }
}

/// A dump that is being written, as one `List`. It takes its name only once it is whole.
pub(super) struct Saver {
    path: PathBuf,
    partial: PathBuf,
    out: io::Result<Output>,
}

enum Output {
    Plain(BufWriter<File>),
    Compressed(Box<GzEncoder<File>>),
}

impl Saver {
    pub fn create(path: &Path, selection: &Selection) -> Result<Self> {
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
        let out = match path.extension().is_some_and(|extension| extension == "gz") {
            true => Output::Compressed(Box::new(GzEncoder::new(file, Compression::fast()))),
            false => Output::Plain(BufWriter::new(file)),
        };
        let mut saver = Self { path: path.to_owned(), partial, out: Ok(out) };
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

    pub fn add(&mut self, kind: &GroupKind, object: &Object) {
        let mut json = object.body.to_json();
        if kind.is_secret() {
            hide_secret_values(&mut json);
        }
        self.write(&format!(",\n{json}"));
    }

    pub fn finish(mut self, snapshot: &Snapshot, time: Timestamp) -> Result<()> {
        let lists = snapshot.coverage.lists.iter();
        let notes = Notes {
            time: Some(time.to_string()),
            lists: lists
                .map(|((kind, namespace), unread)| Entry { unread: unread.clone(), ..Entry::of(kind, namespace) })
                .collect(),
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

fn item(name: &str, notes: &Notes) -> serde_json::Value {
    let mut item = json!(notes);
    (item["apiVersion"], item["kind"], item["metadata"]) = (API_VERSION.into(), KIND.into(), json!({"name": name}));
    item
}
