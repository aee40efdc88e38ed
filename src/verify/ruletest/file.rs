//! A test file as it is written. The doc comments here are the descriptions in its JSON Schema.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value as Json;

use crate::{
    diagnostic::error::{Result, Source},
    input::{
        manifest,
        yaml::{self, Entries, Form, Located, present},
    },
    language::rules::file::{
        ClusterEntries, Delay, MapperEntries, NeedEntries, ParamEntries, PredicateEntries, RuleEntry, Text, WaitEntry,
        parse_versioned_with,
    },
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
    #[serde(default, deserialize_with = "present")]
    pub rules: Option<Located<RulesEntry>>,
    /// The names of built-in packs to use.
    #[serde(default)]
    pub packs: Vec<Text>,
    /// Waits, as in a rule file.
    #[serde(default)]
    pub waits: Vec<WaitEntry>,
    /// Named expressions, as in a rule file.
    #[serde(default)]
    pub predicates: PredicateEntries,
    /// Named chains of steps, as in a rule file.
    #[serde(default)]
    pub mappers: MapperEntries,
    /// Named needs, as in a rule file.
    #[serde(default)]
    pub needs: NeedEntries,
    /// Parameters and their defaults, as in a rule file.
    #[serde(default)]
    pub params: ParamEntries,
    /// Other clusters, as in a rule file.
    #[serde(default)]
    pub clusters: ClusterEntries,
    /// The tests. Each starts from an empty cluster.
    pub tests: Vec<Test>,
}

impl TestFile {
    /// The documents of a test file. Their objects and patches are read as kubectl reads them, and the rest as in a
    /// rule file.
    pub fn parse(source: &Arc<Source>) -> Result<Vec<Self>> {
        let mut files =
            parse_versioned_with(yaml::parse_with_any_numbers, source, |file: &Self| file.version.as_ref())?;
        for (file, document) in files.iter_mut().zip(manifest::parse(source)?) {
            for (test, written) in file.tests.iter_mut().zip(elements(&document["tests"])) {
                replace_objects(&mut test.given, elements(&written["given"]));
                for (Located { value: step, .. }, written) in test.steps.iter_mut().zip(elements(&written["steps"])) {
                    replace_objects(&mut step.create, [&written["create"]]);
                    replace_objects(step.items.iter_mut().flatten(), elements(&written["items"]));
                    step.with = written["with"].as_object().cloned();
                }
            }
        }
        Ok(files)
    }
}

fn elements(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn replace_objects<'a>(
    entries: impl IntoIterator<Item = &'a mut Objects>,
    written: impl IntoIterator<Item = &'a Json>,
) {
    for (entry, written) in entries.into_iter().zip(written) {
        if let Json::Object(fields) = written {
            entry.value = Form::Long(fields.clone());
        }
    }
}

/// A timeline.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Test {
    /// What it shows.
    pub name: Text,
    /// The time at which it starts. By default, 2000-01-01T00:00:00Z.
    #[serde(default)]
    pub now: Time,
    /// Values for the rules' parameters, in this test alone.
    #[serde(default)]
    pub params: ParamEntries,
    /// Objects, or files of them, that are already there. They cause no request.
    #[serde(default)]
    pub given: Vec<Objects>,
    /// Kinds whose watch is behind, until a `caughtUp` step or a relist.
    #[serde(default)]
    pub lagging: Vec<Text>,
    /// What happens, in order.
    pub steps: Vec<Located<TestStep>>,
}

/// An instant, such as `2030-01-31T12:00:00Z`.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
pub(crate) struct Time(#[cfg_attr(feature = "cli", schemars(with = "String"))] pub jiff::Timestamp);

impl Default for Time {
    fn default() -> Self {
        Self(jiff::Timestamp::constant(946_684_800, 0))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let unusable = |_| de::Error::custom("expected a time such as `2030-01-31T12:00:00Z`");
        String::deserialize(deserializer)?.parse().map(Self).map_err(unusable)
    }
}

/// One thing that happens: `create`, `patch`, `delete`, `relist`, `caughtUp` or `advance`.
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
    /// Lets this much time pass.
    #[serde(default, deserialize_with = "present")]
    pub advance: Option<Delay>,
    /// The object that stands for the cluster in which this step acts: `Kind/namespace/name`. By default, at home.
    #[serde(default, deserialize_with = "present")]
    pub r#in: Option<Text>,
    /// Waiters, each with exactly its needs that are unmet after this step.
    #[serde(default)]
    pub blocked: Entries<Vec<Text>>,
    /// Exactly the waiters whose wait holds after this step, and that still say they wait. It tests `says`.
    #[serde(default, deserialize_with = "present")]
    pub missed: Option<Vec<Text>>,
    /// Exactly the objects that this step wakes. `[]` asserts silence; left out, nothing is checked.
    #[serde(default, deserialize_with = "present")]
    pub expect: Option<Vec<Text>>,
    /// Rules whose `when` must pass on this step, whomever they wake, and waits that must request a waiter.
    #[serde(default)]
    pub fires: Vec<Text>,
}
