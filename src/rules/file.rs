//! A rule file as it is written. The doc comments here are the descriptions in its JSON Schema.

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    diagnostic::error::{Error, Place, Result, Source},
    input::yaml::{self, Entries, Form, Located, present},
};

/// The one format version that rule files and test files have.
const VERSION: u32 = 1;

pub(crate) type Text = Located<String>;
pub(crate) type PredicateEntries = Entries<Located<Form<String, DescribedPredicate>>>;
pub(crate) type MapperEntries = Entries<Form<Steps, DescribedMapper>>;
pub(crate) type Steps = Vec<Located<StepEntry>>;

/// The documents of a rule file or a test file, if they are of a version that this release reads.
pub(crate) fn parse_versioned<T: DeserializeOwned + Send>(
    source: &Arc<Source>,
    version_of: impl Fn(&T) -> Option<&Located<u32>>,
) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Located<u32>,
    }
    let check = |version: Option<&Located<u32>>| match version {
        None => Err(Place::new(source, 0..0)
            .error("the file has no `version`")
            .help(format!("start it with `version: {VERSION}`"))),
        Some(version) if version.value != VERSION => Err(version
            .place(source)
            .error(format!("format version {} is not known", version.value))
            .help(format!("this release of kubewake reads version {VERSION}"))),
        Some(_) => Ok(()),
    };
    let documents = yaml::parse::<T>(source).or_else(|error| {
        // A file of a later version may have keys that are unknown here, and its version is then the real cause.
        let versioned = yaml::parse::<Versioned>(source).unwrap_or_default();
        versioned.iter().try_for_each(|document| check(Some(&document.version)))?;
        if versioned.is_empty() && error.message().starts_with("unknown key") && source.text.contains("apiVersion") {
            return Err(error.without_its_line().help("this looks like a Kubernetes manifest"));
        }
        Err(with_likely_cause(error, source))
    })?;
    documents.iter().try_for_each(|document| check(version_of(document)))?;
    Ok(documents)
}

fn with_likely_cause(error: Error, source: &Source) -> Error {
    let has_tests = source.text.lines().any(|line| line.starts_with("tests:"));
    let before = error.place().map_or("", |place| &source.text[..place.range.start]);
    let help = match error.message() {
        "missing field `tests`" => "this looks like a rule file; `kubewake test` takes `*.test.yaml` files",
        "unknown key `tests`" => "this looks like a test file; name the rule file instead",
        "expected a list" if has_tests && before.trim_end().ends_with("\nrules:") => {
            "this looks like a test file; name the rule file instead"
        }
        "expected a list" if before.trim_end_matches([' ', '\r', '\n', '-', '[']).ends_with("union:") => {
            "`union` is a list of chains, and each chain is a list of steps: `- - owner: ...`"
        }
        _ => return error,
    };
    error.help(help)
}

/// kubewake's rules: what to watch, when it matters, and whom to wake.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleFile {
    /// The format version: 1.
    #[cfg_attr(feature = "cli", schemars(required, extend("const" = 1)))]
    pub version: Option<Located<u32>>,
    /// Named expressions, called as functions. A name may have parameters: `inEnv(name)`.
    #[serde(default)]
    pub predicates: PredicateEntries,
    /// Named chains of steps, for `use`. A name may have parameters: `children(kind)`.
    #[serde(default)]
    pub mappers: MapperEntries,
    /// The rules.
    #[serde(default)]
    pub rules: Vec<RuleEntry>,
}

/// A named expression with a description.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct DescribedPredicate {
    /// What it is for.
    #[serde(default)]
    pub description: String,
    /// The expression.
    pub expr: Expression,
}

/// A named chain with a description.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct DescribedMapper {
    /// What it is for.
    #[serde(default)]
    pub description: String,
    /// The chain.
    pub steps: Steps,
}

/// The text of an expression. YAML may have taken it for a boolean or a number.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema), schemars(extend("type" = ["string", "boolean", "number"])))]
#[serde(transparent)]
pub(crate) struct Expression(pub Text);

/// One rule.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct RuleEntry {
    /// A name that no other rule has. Every request carries it.
    pub name: Text,
    /// The kind to watch, such as `Pod`, `Deployment.apps` or `Cluster.v1beta1.cluster.x-k8s.io`.
    pub watch: Located<Form<String, WatchEntry>>,
    /// The changes that matter. By default, all.
    #[serde(default, deserialize_with = "present")]
    pub when: Option<Expression>,
    /// What the reconciler waits for. `kubewake check` proves that `when` passes whenever this comes to hold.
    #[serde(default, deserialize_with = "present")]
    pub waits_for: Option<Expression>,
    /// The steps from the changed object to the objects to wake. By default, the object itself.
    #[serde(default, deserialize_with = "present")]
    pub map: Option<Steps>,
    /// Whether the objects that are there at start-up may fire the rule. By default, they may.
    pub catch_up: Option<bool>,
}

/// A part of a kind. The server does the filtering.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct WatchEntry {
    /// The kind.
    pub kind: Text,
    /// Only this namespace.
    #[serde(default, deserialize_with = "present")]
    pub namespace: Option<Text>,
    /// Only objects of this name.
    #[serde(default, deserialize_with = "present")]
    pub name: Option<Text>,
    /// Only objects with these labels: a mapping, or a selector as `kubectl -l` takes it.
    #[serde(default, deserialize_with = "present")]
    pub labels: Option<Located<Form<String, Entries<String>>>>,
}

/// One step. It has exactly one of these keys, and `with` beside `use`.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct StepEntry {
    /// The objects that this one names.
    pub r#ref: Option<RefEntry>,
    /// The objects that name this one.
    pub referenced_by: Option<ReferencedByEntry>,
    /// This object's owners.
    pub owner: Option<OwnerEntry>,
    /// The objects whose labels and fields have the given values.
    pub lookup: Option<LookupEntry>,
    /// The objects whose label selector matches this one.
    pub selected_by: Option<SelectedByEntry>,
    /// Keeps the objects for which this holds.
    #[serde(default, deserialize_with = "present")]
    pub r#where: Option<Expression>,
    /// What any of these chains gives. An empty chain gives the object itself.
    pub union: Option<Vec<Steps>>,
    /// A named mapper.
    pub r#use: Option<Text>,
    /// The values of the named mapper's parameters.
    pub with: Option<Entries<Located<serde_json::Value>>>,
}

/// A step along a reference.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct RefEntry {
    /// The kind that is referred to. References to other kinds are skipped.
    pub kind: Text,
    /// Gives a name, "namespace/name", an object reference, or a list of those.
    pub from: Expression,
    /// Gives the namespace. By default the reference's, or else the object's.
    #[serde(default, deserialize_with = "present")]
    pub namespace: Option<Expression>,
}

/// A step against a reference.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ReferencedByEntry {
    /// The kind that refers.
    pub kind: Text,
    /// On an object of that kind, gives what it refers to.
    pub from: Expression,
    /// On an object of that kind, gives the namespace that it refers to.
    #[serde(default, deserialize_with = "present")]
    pub namespace: Option<Expression>,
    /// Looks in every namespace, and not only in the object's.
    #[serde(default)]
    pub all_namespaces: bool,
}

/// A step to the owners.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct OwnerEntry {
    /// The owners' kind.
    pub kind: Text,
    /// Only the controlling owner.
    #[serde(default)]
    pub controller: bool,
}

/// A search through an index.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LookupEntry {
    /// The kind to search.
    pub kind: Text,
    /// Label keys, and expressions for their values.
    #[serde(default)]
    pub labels: Entries<Expression>,
    /// Paths such as `spec.clusterName` or `spec.resources[*].name`, and expressions for their values.
    #[serde(default)]
    pub fields: Entries<Expression>,
    /// Looks in every namespace, and not only in the object's.
    #[serde(default)]
    pub all_namespaces: bool,
}

/// A search by label selector.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct SelectedByEntry {
    /// The kind that selects.
    pub kind: Text,
    /// The path of the selector in an object of that kind, such as `spec.selector`.
    pub selector: Text,
    /// Looks in every namespace, and not only in the object's.
    #[serde(default)]
    pub all_namespaces: bool,
}
