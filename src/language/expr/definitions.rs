//! Predicates that have names: the language's shorthands, the library's, a file's and Rust closures.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt,
    sync::{Arc, OnceLock},
};

use super::syntax::{self, Snippet, Syntax};
use crate::{
    diagnostic::error::{Place, Result},
    model::{kind::KindRef, value::Value},
};

/// The shorthands are ordinary definitions: a name, a parameter and a body.
const SHORTHANDS: [(&str, Option<&str>, &str); 6] = [
    ("label", Some("key"), "object.metadata.labels[key]"),
    ("hasLabel", Some("key"), "key in object.metadata.labels"),
    ("annotation", Some("key"), "object.metadata.annotations[key]"),
    ("hasAnnotation", Some("key"), "key in object.metadata.annotations"),
    ("deleting", None, "has(object.metadata.deletionTimestamp)"),
    ("condition", Some("name"), "object.status.conditions.filter(c, c.type == name)[0]"),
];

pub(crate) fn is_shorthand(name: &str) -> bool {
    SHORTHANDS.iter().any(|(shorthand, ..)| *shorthand == name)
}

/// Whether `place` is in the library or in a shorthand, where a user cannot mend anything.
pub(crate) fn is_built_in(place: &Place) -> bool {
    let name = &place.source.name;
    name.starts_with("<library>") || name.starts_with('<') && is_shorthand(name.trim_matches(['<', '>']))
}

/// Definitions by name. The user's shadow the built-in ones, except for the built-in ones themselves.
#[derive(Clone, Debug)]
pub(crate) struct Names<T> {
    built_in: BTreeMap<String, T>,
    own: BTreeMap<String, T>,
}

impl<T> Default for Names<T> {
    fn default() -> Self {
        Self { built_in: BTreeMap::new(), own: BTreeMap::new() }
    }
}

impl<T> Names<T> {
    /// What `name` means in a built-in definition, or else in one of the user's.
    pub fn get(&self, name: &str, in_built_in: bool) -> Option<&T> {
        self.own.get(name).filter(|_| !in_built_in).or_else(|| self.built_in.get(name))
    }

    /// Adds a definition, or gives the one on the same side that has its name.
    pub fn add(&mut self, name: &str, definition: T, is_built_in: bool) -> Result<(), &T> {
        match if is_built_in { &mut self.built_in } else { &mut self.own }.entry(name.to_owned()) {
            Entry::Occupied(first) => Err(first.into_mut()),
            Entry::Vacant(free) => {
                free.insert(definition);
                Ok(())
            }
        }
    }

    pub fn own(&self) -> impl Iterator<Item = (&String, &T)> {
        self.own.iter()
    }

    /// All that a user's file can name.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &T)> {
        self.own().chain(self.built_in.iter().filter(|(name, _)| !self.own.contains_key(*name)))
    }

    /// The names to suggest.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(name, _)| name.as_str()).filter(|name| !is_private(name))
    }
}

/// A named expression. It is parsed when first used, so that the unused part of the library costs nothing.
#[derive(Debug)]
pub(crate) struct Definition {
    pub params: Vec<String>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub description: String,
    pub body: Arc<Snippet>,
    syntax: OnceLock<Result<Syntax>>,
}

impl Definition {
    pub fn new(params: Vec<String>, description: String, body: Arc<Snippet>) -> Self {
        Self { params, description, body, syntax: OnceLock::new() }
    }

    pub(super) fn syntax(&self) -> Result<&Syntax> {
        self.syntax.get_or_init(|| syntax::parse(&self.body)).as_ref().map_err(Clone::clone)
    }
}

/// A test of one whole object, written in Rust. An error makes its value unknown.
pub(crate) struct NativePredicate {
    pub name: String,
    pub takes: KindRef,
    pub test: Box<NativeTest>,
}

type NativeTest = dyn Fn(&Value) -> Result<bool, String> + Send + Sync;

impl fmt::Debug for NativePredicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum NamedPredicate {
    Written(Arc<Definition>),
    Native(Arc<NativePredicate>),
}

/// Every predicate that an expression may call, by name.
pub(crate) type Predicates = Names<NamedPredicate>;

pub(crate) fn shorthands() -> Predicates {
    let define = |(name, param, body): (&str, Option<&str>, &str)| {
        let params = param.into_iter().map(str::to_owned).collect();
        let definition = Definition::new(params, String::new(), Snippet::standalone(&format!("<{name}>"), body));
        (name.to_owned(), NamedPredicate::Written(Arc::new(definition)))
    };
    Names { built_in: SHORTHANDS.into_iter().map(define).collect(), own: BTreeMap::new() }
}

/// Whether `name` is a part that the library uses and does not offer.
pub(crate) fn is_private(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|last| last.starts_with('_'))
}
