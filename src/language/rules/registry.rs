//! The named things that rules may use: the library's, the files' and Rust closures.

use std::sync::{Arc, LazyLock};

use super::{
    file::{ClusterEntry, NeedEntry, RuleFile, Steps, Text, parse_versioned},
    params::Params,
};
pub(crate) use crate::language::expr::definitions::is_built_in;
use crate::{
    diagnostic::error::{Error, Place, Result, Source},
    input::yaml::Form,
    language::{
        expr::{
            definitions::{self, Definition, NamedPredicate, Names, NativePredicate, Predicates},
            lower::Compiler,
            syntax::Snippet,
        },
        step::NativeMapper,
    },
    model::{kind::KindRef, value::projection::is_identifier},
};

/// The files of the standard library.
const LIBRARY: [(&str, &str); 4] = [
    ("<library>/controller-runtime.yaml", include_str!("../../../predicates/controller-runtime.yaml")),
    ("<library>/capi.yaml", include_str!("../../../predicates/capi.yaml")),
    ("<library>/metal3.yaml", include_str!("../../../predicates/metal3.yaml")),
    ("<library>/capz.yaml", include_str!("../../../predicates/capz.yaml")),
];

#[derive(Debug)]
pub(crate) struct MapperDefinition {
    pub params: Vec<String>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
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

#[derive(Debug)]
pub(crate) struct NeedDefinition {
    pub params: Vec<String>,
    pub entry: NeedEntry,
    /// Where its name is written.
    pub place: Place,
}

#[derive(Debug)]
pub(crate) struct WrittenCluster {
    pub source: Arc<Source>,
    pub name: Text,
    pub entry: ClusterEntry,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Registry {
    pub predicates: Predicates,
    pub mappers: Names<NamedMapper>,
    pub needs: Names<Arc<NeedDefinition>>,
    pub clusters: Names<Arc<WrittenCluster>>,
    pub params: Params,
}

impl Registry {
    /// The shorthands and the standard library.
    pub fn standard() -> Result<Self> {
        static STANDARD: LazyLock<Result<Registry>> = LazyLock::new(|| {
            let mut registry = Registry { predicates: definitions::shorthands(), ..Registry::default() };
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

    /// For expressions that may use these predicates and parameters.
    pub fn compiler(&self) -> Compiler<'_> {
        Compiler::with_params(&self.predicates, &self.params.values)
    }

    pub fn add_file(&mut self, source: &Arc<Source>, file: &RuleFile) -> Result<()> {
        for (signature, entry) in &file.predicates.0 {
            let (name, params) = parse_signature(signature, source, Spelling::Identifier)?;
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
            let (name, params) = parse_signature(signature, source, Spelling::WithHyphens)?;
            let (description, steps) = match entry {
                Form::Short(steps) => (String::new(), steps.clone()),
                Form::Long(long) => (long.description.clone(), long.steps.clone()),
            };
            let place = signature.place(source);
            let mapper =
                NamedMapper::Written(Arc::new(MapperDefinition { params, description, steps, place: place.clone() }));
            self.add_mapper(name, mapper).map_err(|error| error.at(&place))?;
        }
        for (signature, entry) in &file.needs.0 {
            let (name, params) = parse_signature(signature, source, Spelling::WithHyphens)?;
            let place = signature.place(source);
            let need = Arc::new(NeedDefinition { params, entry: entry.clone(), place: place.clone() });
            let added = self.needs.add(&name, need, is_built_in(&place));
            added.map_err(|first| duplicate("need", &name, Some(&first.place)).at(&place))?;
        }
        for (name, entry) in &file.clusters.0 {
            let place = name.place(source);
            let cluster = Arc::new(WrittenCluster { source: source.clone(), name: name.clone(), entry: entry.clone() });
            let added = self.clusters.add(name, cluster, is_built_in(&place));
            added.map_err(|first| duplicate("cluster", name, Some(&first.name.place(&first.source))).at(&place))?;
        }
        self.params.declare(source, &file.params)
    }

    pub fn add_native_predicate(&mut self, native: NativePredicate) -> Result<()> {
        check_name(&native.name, Spelling::Identifier)?;
        check_no_pattern(&native.name, [&native.takes])?;
        self.add_predicate(native.name.clone(), NamedPredicate::Native(Arc::new(native)))
    }

    pub fn add_native_mapper(&mut self, native: NativeMapper) -> Result<()> {
        check_name(&native.name, Spelling::WithHyphens)?;
        check_no_pattern(&native.name, [&native.takes, &native.gives].into_iter().chain(&native.reads))?;
        self.add_mapper(native.name.clone(), NamedMapper::Native(Arc::new(native)))
    }

    fn add_predicate(&mut self, name: String, predicate: NamedPredicate) -> Result<()> {
        let place_of = |predicate: &NamedPredicate| match predicate {
            NamedPredicate::Written(definition) => Some(definition.body.place.clone()),
            NamedPredicate::Native(_) => None,
        };
        let built_in = place_of(&predicate).as_ref().is_some_and(is_built_in);
        let added = self.predicates.add(&name, predicate, built_in);
        added.map_err(|first| duplicate("predicate", &name, place_of(first).as_ref()))
    }

    fn add_mapper(&mut self, name: String, mapper: NamedMapper) -> Result<()> {
        let place_of = |mapper: &NamedMapper| match mapper {
            NamedMapper::Written(definition) => Some(definition.place.clone()),
            NamedMapper::Native(_) => None,
        };
        let built_in = place_of(&mapper).as_ref().is_some_and(is_built_in);
        self.mappers.add(&name, mapper, built_in).map_err(|first| duplicate("mapper", &name, place_of(first).as_ref()))
    }
}

fn check_no_pattern<'k>(name: &str, kinds: impl IntoIterator<Item = &'k KindRef>) -> Result<()> {
    match kinds.into_iter().find(|named| named.kind.is_pattern()) {
        Some(named) => {
            Err(Error::new(format!("`{name}` is written in Rust, and cannot take the pattern `{}`", named.kind)))
        }
        None => Ok(()),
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

#[derive(Clone, Copy)]
enum Spelling {
    /// A predicate's name is a part of expressions.
    Identifier,
    WithHyphens,
}

fn check_name(name: &str, spelling: Spelling) -> Result<()> {
    let plain = match spelling {
        Spelling::Identifier => name.to_owned(),
        Spelling::WithHyphens => name.replace('-', "_"),
    };
    if plain.split('.').all(is_identifier) {
        return Ok(());
    }
    Err(Error::new(format!("`{name}` is not a usable name"))
        .help("use letters, digits and `_`, with dots between the parts"))
}

/// Reads `name` or `name(a, b)`.
fn parse_signature(signature: &Text, source: &Arc<Source>, spelling: Spelling) -> Result<(String, Vec<String>)> {
    let place = signature.place(source);
    let parts = signature.strip_suffix(')').and_then(|open| open.split_once('('));
    let (name, list) = parts.unwrap_or((signature, ""));
    check_name(name.trim(), spelling).map_err(|error| error.at(&place))?;
    let mut params: Vec<String> = Vec::new();
    for param in list.split(',').map(str::trim).filter(|_| !list.trim().is_empty()) {
        if !is_identifier(param) {
            return Err(place.error(format!("`{param}` cannot be the name of a parameter")));
        }
        if params.iter().any(|earlier| earlier == param) {
            return Err(place.error(format!("there is already a parameter named `{param}`")));
        }
        params.push(param.to_owned());
    }
    Ok((name.trim().to_owned(), params))
}
