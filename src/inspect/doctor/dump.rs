//! Files of objects as the input.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use smol_str::SmolStr;

use super::{
    coverage::Unread,
    save::{API_VERSION, ClusterList, KIND, Notes},
    snapshot::{Selection, Snapshot},
};
use crate::{
    diagnostic::error::{Error, Result},
    input::files::{MAX_FILE_BYTES, read_file},
    model::{
        change::WatchEventType,
        group_kind::GroupKind,
        kind::ObjectKey,
        selector,
        value::{
            cursor::{Cursor, Read, Unreadable},
            decode::{Object, TypeMeta, decode_object},
        },
    },
    runtime::wire::decoder::Piece,
    verify::recording::{
        digests::{DigestCheck, has_digest},
        incomplete::IncompleteList,
        player::misspelt_kind,
        read::{Consumer, Position, Reader},
    },
};

/// Reads files, folders and archives into `snapshot`, and gives warnings of what was left out.
pub(crate) fn read(snapshot: &mut Snapshot, paths: &[PathBuf], progress: &dyn Fn(u64)) -> Result<Vec<String>> {
    let given = snapshot.selection.clone();
    let digests = DigestCheck::new(&snapshot.waits);
    let mut collector =
        Collector { snapshot, given, digests, has_seen_saved: false, is_saved: false, warnings: BTreeSet::new() };
    let mut reader = Reader::new(&mut collector);
    reader.progress = progress;
    for path in paths {
        reader.read_path(path).map_err(|error| error.maybe_help(if_it_has_rules(path)))?;
    }
    let mut warnings = reader.warnings();
    let Collector { snapshot, warnings: mut more, .. } = collector;
    let routes = &snapshot.engine.routes;
    let others = snapshot.coverage.kinds.iter().filter(|kind| routes.all().all(|route| route.kind != **kind));
    more.extend(others.filter_map(|other| misspelt_kind(routes, other)));
    warnings.extend(more);
    Ok(warnings)
}

/// The advice for a rule file that was given as a dump.
fn if_it_has_rules(path: &Path) -> Option<String> {
    let source = read_file(Some(path).filter(|path| path.is_file())?, MAX_FILE_BYTES).ok()?;
    let has_rules = source.text.lines().any(|line| line.starts_with("waits:") || line.starts_with("rules:"));
    (has_rules && !source.text.contains("\napiVersion:"))
        .then(|| "this looks like a rule file, which goes after `--rules`".to_owned())
}

enum Item {
    Object(TypeMeta, Object),
    Notes(Notes),
}

struct Collector<'a> {
    snapshot: &'a mut Snapshot,
    /// What the user has selected. It comes before what any dump was saved with.
    given: Selection,
    digests: DigestCheck,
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
        for mut entry in notes.lists {
            if entry.metadata_only && entry.unread.is_none() && snapshot.reads_beyond_metadata(&entry.kind()) {
                entry.unread = Some(Unread::NotInInput);
                self.warnings.insert(format!(
                    "the dump has only the metadata of each {}, and the waits read more: save it with these waits",
                    entry.kind()
                ));
            }
            if let Some(is_namespaced) = entry.namespaced {
                snapshot.kinds.learn(&entry.kind()).is_namespaced = Some(is_namespaced);
            }
            let list = snapshot.coverage.lists.entry((entry.kind(), entry.namespace)).or_insert(entry.unread.clone());
            *list = list.take().min(entry.unread);
        }
        for ClusterList { cluster, list, objects } in notes.clusters {
            let cluster = Arc::new(cluster.into());
            let routes = snapshot.engine.routes.clone();
            for object in &objects {
                if let Some((_, meta, object)) = routes.decode(object)? {
                    snapshot.add_in(&cluster, &meta, object);
                }
            }
            snapshot.coverage.abroad.insert((cluster, list.kind()), list.unread);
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
                if has_digest(&object.body) {
                    let kind = GroupKind::of(&meta.api_version, &meta.kind);
                    self.warnings.extend(self.digests.warning(&kind, &object.body));
                }
                self.snapshot.latest = self.snapshot.latest.max(at.decoder.envelope.time);
                if is_gone {
                    self.snapshot.remove(&meta, &object);
                } else {
                    self.snapshot.add(&meta, object);
                }
            }
            Piece::ListEnd { continue_token, .. } => {
                let TypeMeta { api_version, kind } = &at.decoder.items_are;
                if !kind.is_empty() {
                    let kind = self.snapshot.kinds.shared(GroupKind::of(api_version, kind));
                    self.snapshot.coverage.kinds.insert(kind);
                }
                let partial =
                    || format!("{} has a page of a longer list; without the other pages, objects seem absent", at.file);
                self.warnings.extend((!continue_token.is_empty()).then(partial));
            }
            Piece::Bookmark { .. } | Piece::Error(_) => {}
        }
        Ok(())
    }

    fn lacks(&mut self, list: &IncompleteList) {
        if list.cluster.is_none() {
            let unread = Unread::Failed("the recording ended before the list did".to_owned());
            self.snapshot.coverage.lists.insert((list.kind(), list.namespace.clone()), Some(unread));
        }
    }

    fn begin_file(&mut self, _is_among_others: bool) {
        self.is_saved = false;
    }
}
