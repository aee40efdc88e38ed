//! Real objects, from files or from a cluster. They show what no schema says: label keys, condition types and links.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde_json::{Value as Json, json};

use crate::{
    diagnostic::error::{Error, Result},
    model::{
        group_kind::GroupKind,
        kind::{KindRef, ObjectKey},
        value::{
            Value,
            cursor::{Cursor, Read},
            decode::{TypeMeta, decode_whole},
            projection::FieldPath,
        },
    },
    runtime::wire::decoder::Piece,
    verify::recording::read::{Consumer, Position, Reader},
};

#[derive(Debug, Default)]
pub(crate) struct Sample {
    /// Real objects were asked for, though there may be none.
    pub(in crate::verify::check) is_given: bool,
    objects: BTreeMap<GroupKind, BTreeMap<ObjectKey, Value>>,
    /// The kinds that the cluster did not list, and why.
    pub(in crate::verify::check) unlisted: BTreeMap<GroupKind, String>,
}

impl Sample {
    /// Adds the objects of a dump or a recording, each in its last state. Gives the warnings of reading them.
    pub fn add_path(&mut self, path: &Path) -> Result<Vec<String>> {
        let name = path.display().to_string();
        let mut found = Self::default();
        let mut reader = Reader::new(&mut found);
        reader.read_path(path)?;
        let warnings = reader.warnings();
        if found.objects.is_empty() {
            return Err(Error::new(format!("there is no Kubernetes object in {name}"))
                .help("a sample is what `kubectl get KIND,KIND -A -o yaml` prints"));
        }
        for (kind, objects) in found.objects {
            self.objects.entry(kind).or_default().extend(objects);
        }
        self.is_given = true;
        Ok(warnings)
    }

    /// Of a Secret it keeps nothing that may hold a value.
    pub(super) fn add(&mut self, mut object: Json, TypeMeta { api_version, kind }: &TypeMeta) {
        let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default());
        let key = ObjectKey::new(&GroupKind::of(api_version, kind), namespace, name);
        if [api_version.as_str(), kind, name].contains(&"") {
            return;
        }
        let patch = json!({"apiVersion": api_version, "kind": kind, "metadata": {"managedFields": null}});
        json_patch::merge(&mut object, &patch);
        if key.kind.is_secret() {
            json_patch::merge(
                &mut object,
                &json!({"data": null, "stringData": null, "metadata": {"annotations": null}}),
            );
        }
        self.objects.entry(key.kind.clone()).or_default().insert(key, Value::from(&object));
    }

    pub(in crate::verify::check) fn has(&self, kind: &GroupKind) -> bool {
        self.objects.contains_key(kind)
    }

    pub(in crate::verify::check) fn find(&self, key: &ObjectKey) -> Option<(&ObjectKey, &Value)> {
        self.objects.get(&key.kind)?.get_key_value(key)
    }

    pub(in crate::verify::check) fn all(&self) -> impl Iterator<Item = (&ObjectKey, &Value)> {
        self.objects.values().flatten()
    }

    /// The objects of a kind or a pattern, in its version if it names one.
    pub(in crate::verify::check) fn of(&self, named: &KindRef) -> impl Iterator<Item = (&ObjectKey, &Value)> {
        let api_version = named.version.as_ref().map(|version| named.kind.api_version(version));
        let objects = self.objects.iter().filter(|(kind, _)| named.kind.matches(kind)).flat_map(|(_, objects)| objects);
        objects.filter(move |(_, it)| api_version.as_ref().is_none_or(|own| it.field("apiVersion").as_str() == own))
    }

    /// The key of the maps at `path` that `key` is most likely a typo for, if none of them has `key`.
    pub(in crate::verify::check) fn meant_key(&self, named: &KindRef, path: &FieldPath, key: &str) -> Option<&str> {
        let maps = self.of(named).flat_map(|(_, object)| path.values(object));
        likely_meant(key, maps.flat_map(Value::entries).map(|(key, _)| key.as_str()))
    }

    /// The value at `path` that `text` is most likely a typo for, if no object has `text` there.
    pub(in crate::verify::check) fn meant_value(&self, named: &KindRef, path: &FieldPath, text: &str) -> Option<&str> {
        likely_meant(text, self.of(named).flat_map(|(_, object)| path.values(object)).map(Value::as_str))
    }
}

/// A rule may well name what no object has yet, so this takes only a typo of a letter or two, or of punctuation.
pub(in crate::verify::check) fn likely_meant<'s>(
    written: &str,
    seen: impl IntoIterator<Item = &'s str>,
) -> Option<&'s str> {
    let seen: BTreeSet<_> = seen.into_iter().collect();
    let only = |text: &str, wanted: fn(&char) -> bool| text.chars().filter(wanted).collect::<String>().to_lowercase();
    let letters = only(written, char::is_ascii_alphanumeric);
    // The name after a label's prefix is what tells it from its siblings.
    let allowed = match written.rsplit('/').next().map_or(0, str::len) {
        0..4 => 0,
        4..12 => 1,
        _ => 2,
    };
    let is_near = |other: &&str| {
        let others = only(other, char::is_ascii_alphanumeric);
        let is_opposite = others.replace("un", "") == letters.replace("un", "") && others != letters;
        others.len().abs_diff(letters.len()) <= allowed
            && !others.is_empty()
            && !is_opposite
            && only(other, char::is_ascii_digit) == only(written, char::is_ascii_digit)
            && strsim::osa_distance(&others, &letters) <= allowed
    };
    if seen.contains(written) { None } else { seen.into_iter().find(is_near) }
}

impl Consumer for Sample {
    type Object = (Value, TypeMeta);
    type Error = Error;

    fn decode(&mut self, cursor: &mut Cursor<'_>, meta: &TypeMeta) -> Read<Self::Object> {
        Ok((decode_whole(cursor)?, meta.clone()))
    }

    fn take(&mut self, piece: Piece<Self::Object>, _: &Position<'_>) -> Result<()> {
        if let Piece::Object(_, (object, meta)) | Piece::Bare((object, meta)) = piece {
            self.add(object.to_json(), &meta);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::likely_meant;

    #[test]
    fn a_slip_is_told_from_another_word() {
        for (written, seen, is_typo) in [
            ("Redy", "Ready", true),
            ("ready", "Ready", true),
            ("a.io/clustername", "a.io/cluster-name", true),
            ("ControlPlaneInitialised", "ControlPlaneInitialized", true),
            ("Provisioning", "Provisioned", false),
            ("NodeUnschedulable", "NodeSchedulable", false),
            ("v1beta1", "v1beta2", false),
            ("a.io/cp", "a.io/md", false),
            ("Ready", "Ready", false),
        ] {
            assert_eq!(likely_meant(written, [seen]).is_some(), is_typo, "{written} for {seen}");
        }
    }
}
