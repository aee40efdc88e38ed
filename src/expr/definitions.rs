//! Predicates that have names: the language's shorthands, the library's, a file's and Rust closures.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use super::syntax::{self, Snippet, Syntax};
use crate::{diagnostic::error::Result, model::kind::KindRef, value::Value};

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

/// A named expression. It is parsed when first used, so that the unused part of the library costs nothing.
#[derive(Debug)]
pub(crate) struct Definition {
    pub params: Vec<String>,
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
pub(crate) type Predicates = BTreeMap<String, NamedPredicate>;

pub(crate) fn shorthands() -> Predicates {
    let define = |(name, param, body): (&str, Option<&str>, &str)| {
        let params = param.into_iter().map(str::to_owned).collect();
        let definition = Definition::new(params, String::new(), Snippet::standalone(&format!("<{name}>"), body));
        (name.to_owned(), NamedPredicate::Written(Arc::new(definition)))
    };
    SHORTHANDS.into_iter().map(define).collect()
}

/// Whether `name` is a part that the library uses and does not offer.
pub(crate) fn is_private(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|last| last.starts_with('_'))
}
