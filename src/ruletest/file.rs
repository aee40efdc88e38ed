//! A test file as it is written. The doc comments here are the descriptions in its JSON Schema.

use serde::Deserialize;

use crate::{
    input::yaml::{Form, Located, present},
    rules::file::{MapperEntries, PredicateEntries, RuleEntry, Text},
};

pub(crate) type RulesEntry = Form<String, Vec<RuleEntry>>;
pub(crate) type Fields = serde_json::Map<String, serde_json::Value>;
/// An object, or the path of a file of them.
pub(crate) type Objects = Located<Form<String, Fields>>;

/// Unit tests of kubewake's rules.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct TestFile {
    /// The format version: 1.
    #[cfg_attr(feature = "cli", schemars(required, extend("const" = 1)))]
    pub version: Option<Located<u32>>,
    /// The path of a rule file or folder, from this file; or the list of rules itself.
    pub rules: Located<RulesEntry>,
    /// Named expressions, as in a rule file.
    #[serde(default)]
    pub predicates: PredicateEntries,
    /// Named chains of steps, as in a rule file.
    #[serde(default)]
    pub mappers: MapperEntries,
    /// The tests. Each starts from an empty cluster.
    pub tests: Vec<Test>,
}

/// A timeline.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Test {
    /// What it shows.
    pub name: Text,
    /// Objects, or files of them, that are already there. They cause no request.
    #[serde(default)]
    pub given: Vec<Objects>,
    /// Kinds whose watch is behind, until a `caughtUp` step or a relist.
    #[serde(default)]
    pub lagging: Vec<Text>,
    /// What happens, in order.
    pub steps: Vec<Located<TestStep>>,
}

/// One thing that happens: `create`, `patch`, `delete`, `relist` or `caughtUp`.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct TestStep {
    /// An object to create, or a file of them.
    pub create: Option<Objects>,
    /// The object to change: `Kind/namespace/name` or `Kind/name`.
    pub patch: Option<Text>,
    /// The JSON merge patch for `patch`, in which `null` removes a field.
    pub with: Option<Fields>,
    /// The object to delete: `Kind/namespace/name` or `Kind/name`.
    pub delete: Option<Text>,
    /// The kind whose watch broke.
    pub relist: Option<Text>,
    /// The new list for `relist`: objects, or files of them.
    pub items: Option<Vec<Objects>>,
    /// The lagging kind that is now current.
    pub caught_up: Option<Text>,
    /// Exactly the objects that this step wakes. `[]` asserts silence; left out, nothing is checked.
    #[serde(default, deserialize_with = "present")]
    pub expect: Option<Vec<Text>>,
    /// Rules whose `when` must pass on this step, whomever they wake.
    #[serde(default)]
    pub fires: Vec<Text>,
}
