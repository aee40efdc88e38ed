//! Whole objects from files, for what reads them as manifests and not as events.

use std::path::Path;

use serde_json::Value as Json;

use super::read::{Consumer, Position, Reader};
use crate::{
    diagnostic::error::{Error, Result},
    model::value::{
        cursor::{Cursor, Read},
        decode::TypeMeta,
    },
    runtime::wire::decoder::Piece,
};

pub(crate) struct Found {
    /// With the `kind` and `apiVersion` that its list implies.
    pub json: Json,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub file: String,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub line: usize,
    /// Whether its file was found in a folder or an archive.
    pub is_among_others: bool,
}

struct Collector {
    may_be_wanted: fn(&[u8]) -> bool,
    is_among_others: bool,
    found: Vec<Found>,
}

/// The values in a file, folder or archive, and the items of its lists, as far as their type or their text
/// `may_be_wanted`. What cannot be read of a file among others is logged.
pub(crate) fn read_objects(path: &Path, may_be_wanted: fn(&[u8]) -> bool) -> Result<Vec<Found>> {
    let read = |only_yaml| {
        let mut collector = Collector { may_be_wanted, is_among_others: false, found: Vec::new() };
        let mut reader = Reader::new(&mut collector);
        reader.only_yaml = only_yaml;
        reader.read_path(path)?;
        let warnings = reader.warnings();
        match warnings.first() {
            Some(cut_off) if !collector.is_among_others && !path.is_dir() => Err(Error::new(cut_off)),
            _ => Ok((collector.found, warnings)),
        }
    };
    // A manifest that people wrote may start as JSON and go on as YAML.
    let (found, warnings) = match read(false) {
        Ok((found, warnings)) if warnings.is_empty() => (found, warnings),
        as_json if path.is_file() || path.is_dir() => {
            read(true).ok().filter(|(_, warnings)| warnings.is_empty()).map_or(as_json, Ok)?
        }
        as_json => as_json?,
    };
    for warning in &warnings {
        tracing::warn!("{warning}");
    }
    Ok(found)
}

impl Consumer for Collector {
    type Object = Option<Json>;
    type Error = Error;

    const READS_EVENTS: bool = false;
    const NEEDS_TYPE: bool = false;

    fn decode(&mut self, cursor: &mut Cursor<'_>, meta: &TypeMeta) -> Read<Option<Json>> {
        let text = cursor.skip()?;
        if !(self.may_be_wanted)(meta.kind.as_bytes()) && !(self.may_be_wanted)(text) {
            return Ok(None);
        }
        let mut json: Json = serde_json::from_slice(text)
            .map_err(|_| cursor.invalid("the JSON that ends here is malformed, or nested too deeply"))?;
        if let Some(fields) = json.as_object_mut() {
            for (key, implied) in [("apiVersion", &meta.api_version), ("kind", &meta.kind)] {
                if !implied.is_empty() {
                    fields.entry(key).or_insert_with(|| implied.as_str().into());
                }
            }
        }
        Ok(Some(json))
    }

    fn take(&mut self, piece: Piece<Option<Json>>, at: &Position<'_>) -> Result<()> {
        if let Piece::Object(_, Some(json)) | Piece::Bare(Some(json)) = piece {
            let is_among_others = self.is_among_others;
            self.found.push(Found { json, file: at.file.to_owned(), line: at.line(), is_among_others });
        }
        Ok(())
    }

    fn begin_file(&mut self, is_among_others: bool) {
        self.is_among_others = is_among_others;
    }

    fn misses(&self, text: &[u8]) -> bool {
        (self.may_be_wanted)(text)
    }
}
