//! The named predicates and mappers that rules may use: the library's, the files' and Rust closures.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use super::file::{RuleFile, Steps, Text, parse_versioned};
use crate::{
    diagnostic::error::{Error, Place, Result, Source},
    expr::{
        definitions::{self, Definition, NamedPredicate, NativePredicate, Predicates},
        lower::builtin_names,
        node::Variable,
        syntax::Snippet,
    },
    input::yaml::Form,
    mapper::step::NativeMapper,
    value::projection::is_identifier,
};

/// The files of the standard library.
const LIBRARY: [(&str, &str); 4] = [
    ("<library>/controller-runtime.yaml", include_str!("../../predicates/controller-runtime.yaml")),
    ("<library>/capi.yaml", include_str!("../../predicates/capi.yaml")),
    ("<library>/metal3.yaml", include_str!("../../predicates/metal3.yaml")),
    ("<library>/capz.yaml", include_str!("../../predicates/capz.yaml")),
];

/// Whether `place` is in the library or in a shorthand, where a user cannot mend anything.
pub(crate) fn is_built_in(place: &Place) -> bool {
    let name = &place.source.name;
    name.starts_with("<library>") || definitions::is_shorthand(name.trim_matches(['<', '>'])) && name.starts_with('<')
}

#[derive(Debug)]
pub(crate) struct MapperDefinition {
    pub params: Vec<String>,
    pub description: String,
    pub steps: Steps,
    /// Where its name is written.
    pub place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum NamedMapper {
    Written(Arc<MapperDefinition>),
    Native(Arc<NativeMapper>),
}

#[derive(Clone, Debug)]
pub(crate) struct Registry {
    pub predicates: Predicates,
    pub mappers: BTreeMap<String, NamedMapper>,
}

impl Registry {
    /// The shorthands and the standard library.
    pub fn standard() -> Result<Self> {
        static STANDARD: LazyLock<Result<Registry>> = LazyLock::new(|| {
            let mut registry = Registry { predicates: definitions::shorthands(), mappers: BTreeMap::new() };
            for (name, text) in LIBRARY {
                let source = Source::new(name, text);
                for file in parse_versioned(&source, |file: &RuleFile| file.version.as_ref())? {
                    registry.add_file(&source, &file)?;
                }
            }
            Ok(registry)
        });
        STANDARD.clone()
    }

    pub fn add_file(&mut self, source: &Arc<Source>, file: &RuleFile) -> Result<()> {
        for (signature, entry) in &file.predicates.0 {
            let (name, params) = parse_signature(signature, source, false)?;
            let (description, body) = match &entry.value {
                Form::Short(text) => (String::new(), Snippet::new(text, entry.place(source))),
                Form::Long(long) => {
                    (long.description.clone(), Snippet::new(&long.expr.0.value, long.expr.0.place(source)))
                }
            };
            let predicate = NamedPredicate::Written(Arc::new(Definition::new(params, description, body)));
            self.add_predicate(name, predicate).map_err(|error| error.at(&signature.place(source)))?;
        }
        for (signature, entry) in &file.mappers.0 {
            let (name, params) = parse_signature(signature, source, true)?;
            let (description, steps) = match entry {
                Form::Short(steps) => (String::new(), steps.clone()),
                Form::Long(long) => (long.description.clone(), long.steps.clone()),
            };
            let place = signature.place(source);
            let mapper =
                NamedMapper::Written(Arc::new(MapperDefinition { params, description, steps, place: place.clone() }));
            self.add_mapper(name, mapper).map_err(|error| error.at(&place))?;
        }
        Ok(())
    }

    pub fn add_native_predicate(&mut self, native: NativePredicate) -> Result<()> {
        check_name(&native.name, false)?;
        self.add_predicate(native.name.clone(), NamedPredicate::Native(Arc::new(native)))
    }

    pub fn add_native_mapper(&mut self, native: NativeMapper) -> Result<()> {
        check_name(&native.name, true)?;
        self.add_mapper(native.name.clone(), NamedMapper::Native(Arc::new(native)))
    }

    fn add_predicate(&mut self, name: String, predicate: NamedPredicate) -> Result<()> {
        if builtin_names().any(|builtin| builtin == name) || definitions::is_shorthand(&name) {
            return Err(Error::new(format!("`{name}` is a function of the language")).help("choose another name"));
        }
        match self.predicates.get(&name) {
            Some(NamedPredicate::Written(first)) => Err(duplicate("predicate", &name, Some(&first.body.place))),
            Some(NamedPredicate::Native(_)) => Err(duplicate("predicate", &name, None)),
            None => {
                self.predicates.insert(name, predicate);
                Ok(())
            }
        }
    }

    fn add_mapper(&mut self, name: String, mapper: NamedMapper) -> Result<()> {
        match self.mappers.get(&name) {
            Some(NamedMapper::Written(first)) => Err(duplicate("mapper", &name, Some(&first.place))),
            Some(NamedMapper::Native(_)) => Err(duplicate("mapper", &name, None)),
            None => {
                self.mappers.insert(name, mapper);
                Ok(())
            }
        }
    }
}

pub(super) fn duplicate(what: &str, name: &str, first: Option<&Place>) -> Error {
    let first = match first {
        Some(place) if is_built_in(place) => "in the standard library".to_owned(),
        Some(place) => format!("at {place}"),
        None => "registered from Rust".to_owned(),
    };
    Error::new(format!("there is already a {what} named `{name}`")).help(format!("the first one is {first}"))
}

/// A mapper's name is never part of an expression, so it may have hyphens.
fn check_name(name: &str, hyphens: bool) -> Result<()> {
    if name.split('.').all(|part| is_identifier(&if hyphens { part.replace('-', "_") } else { part.to_owned() })) {
        return Ok(());
    }
    Err(Error::new(format!("`{name}` is not a usable name"))
        .help("use letters, digits and `_`, with dots between the parts"))
}

/// Reads `name` or `name(a, b)`.
fn parse_signature(signature: &Text, source: &Arc<Source>, hyphens: bool) -> Result<(String, Vec<String>)> {
    let place = signature.place(source);
    let parts = signature.strip_suffix(')').and_then(|open| open.split_once('('));
    let (name, list) = parts.unwrap_or((signature, ""));
    check_name(name.trim(), hyphens).map_err(|error| error.at(&place))?;
    let mut params: Vec<String> = Vec::new();
    for param in list.split(',').map(str::trim).filter(|_| !list.trim().is_empty()) {
        if !is_identifier(param) || Variable::ALL.iter().any(|(variable, _)| *variable == param) {
            return Err(place.error(format!("`{param}` cannot be the name of a parameter")));
        }
        if params.iter().any(|earlier| earlier == param) {
            return Err(place.error(format!("there is already a parameter named `{param}`")));
        }
        params.push(param.to_owned());
    }
    Ok((name.trim().to_owned(), params))
}
