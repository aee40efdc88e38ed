//! What is true of every change that a rule is shown: the API server's guarantees, and the watch's own filter.

use kube::core::Expression;
use serde_json::json;

use super::reading::{Key, Read, path_of};
use crate::{
    diagnostic::error::Result,
    language::{
        expr::{definitions, lower::Compiler, node::Expr, syntax::Snippet},
        rules::Filter,
    },
    model::{builtin_kinds, group_kind::GroupKind, selector::Bound},
};

const RESOURCE_VERSION: &str = r#"event != "update" || changed(object.metadata.resourceVersion)"#;
const DELETION: &str = r#"!(event == "create" && deleting()) && !(event == "update" && ceased(deleting()))"#;
const GENERATION_CHANGED: &str = "changed(object.metadata.generation)";
const GENERATION_COUNTS: &str = "object.metadata.generation >= 1";
const GENERATION_IS_USUAL: &str = r#"event == "update"
    ? object.metadata.generation - oldObject.metadata.generation in [0, 1]
    : object.metadata.generation == 1"#;
const NO_GENERATION: &str = "!has(object.metadata.generation) && !has(oldObject.metadata.generation)";

/// Only those about fields that the rule reads, since every law makes the search larger.
#[derive(Default)]
pub(super) struct Laws {
    /// True of the old state and of the new.
    pub of_states: Vec<Expr>,
    pub of_changes: Vec<Expr>,
    /// Not certain, so no proof may use them, but an example should look like what people see.
    pub of_examples: Vec<Expr>,
    /// What holds if a field changes for which [`raises_generation`] is true.
    pub generation_changed: Option<Expr>,
    pub concern_generation: bool,
}

impl Laws {
    pub fn new(kind: &GroupKind, filter: &Filter, reads: &[Read]) -> Result<Self> {
        let shorthands = definitions::shorthands();
        let mut compiler = Compiler::new(&shorthands);
        let mut compile = |text: &str| compiler.compile_condition(&Snippet::standalone("<law>", text));
        let is_read = |field| reads.iter().any(|read| path_of(&["metadata", field]).starts_with(&read.path));

        let of_states = filter_tests(filter).iter().map(|test| compile(test)).collect::<Result<_>>()?;
        let mut laws = Self { of_states, concern_generation: is_read("generation"), ..Self::default() };
        if is_read("resourceVersion") {
            laws.of_changes.push(compile(RESOURCE_VERSION)?);
        }
        if is_read("deletionTimestamp") {
            laws.of_changes.push(compile(DELETION)?);
        }
        if is_read("generation") && raises_generation(kind, &path_of(&["spec"])) {
            laws.of_states.push(compile(GENERATION_COUNTS)?);
            laws.of_examples.push(compile(GENERATION_IS_USUAL)?);
            laws.generation_changed = Some(compile(GENERATION_CHANGED)?);
            if is_read("deletionTimestamp") {
                laws.of_changes.push(compile(&format!("!became(deleting()) || {GENERATION_CHANGED}"))?);
            }
        } else if is_read("generation") && !builtin_kinds::has_generation(kind) {
            laws.of_examples.push(compile(NO_GENERATION)?);
        } else if is_read("generation") {
            laws.of_examples.push(compile(&format!("{NO_GENERATION} || ({GENERATION_IS_USUAL})"))?);
        }
        Ok(laws)
    }

    pub fn all(&self) -> impl Iterator<Item = &Expr> {
        self.of_states.iter().chain(&self.of_changes).chain(&self.of_examples).chain(&self.generation_changed)
    }
}

/// Whether the server is sure to raise `metadata.generation` when the field at `path` changes.
///
/// It does for every custom resource. Built-in kinds each decide for themselves, and a ConfigMap has no generation.
pub(super) fn raises_generation(kind: &GroupKind, path: &[Key]) -> bool {
    let Some(Key::Field(top)) = path.first() else { return false };
    if kind.is_pattern() && builtin_kinds::all().any(|(builtin, _)| kind.matches(&builtin)) {
        false
    } else if builtin_kinds::is_builtin_group(kind.group()) {
        ["apps", "batch"].contains(&kind.group()) && builtin_kinds::has_generation(kind) && top == "spec"
    } else {
        top != "metadata" && top != "status"
    }
}

/// A watch's filter as expressions.
pub(in crate::verify::check) fn filter_tests(filter: &Filter) -> Vec<String> {
    let is_in = |key: String, values| format!("(hasLabel({0}) && label({0}) in {values})", json!(key));
    let labels = filter.labels.terms.clone().into_iter().map(|term| match term {
        Expression::In(key, values) => is_in(key, json!(values)),
        Expression::NotIn(key, values) => format!("!{}", is_in(key, json!(values))),
        Expression::Equal(key, value) => is_in(key, json!([value])),
        Expression::NotEqual(key, value) => format!("!{}", is_in(key, json!([value]))),
        Expression::Exists(key) => format!("hasLabel({})", json!(key)),
        Expression::DoesNotExist(key) => format!("!hasLabel({})", json!(key)),
    });
    let bounds = filter
        .labels
        .bounds
        .iter()
        .map(|Bound { key, sign, limit }| format!("(hasLabel({0}) && int(label({0})) {sign} {limit})", json!(key)));
    let name = filter.name.iter().map(|name| format!("object.metadata.name == {}", json!(name)));
    // A kind that has no namespace ignores the filter's.
    let namespace = filter.namespace.iter().map(|name| format!("object.metadata.namespace in [{}, null]", json!(name)));
    labels.chain(bounds).chain(name).chain(namespace).collect()
}
