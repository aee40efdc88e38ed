//! A rule file as it is written. The doc comments here are the descriptions in its JSON Schema.

mod steps;

use std::{sync::Arc, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};

pub(crate) use self::steps::{LookupEntry, StepEntry};
use crate::{
    diagnostic::error::{Error, Place, Result, Source},
    input::yaml::{self, Entries, Form, Located, present},
    model::value::time::parse_duration,
};

/// The one format version that rule files and test files have.
const VERSION: u32 = 1;

pub(crate) type Text = Located<String>;
pub(crate) type PredicateEntries = Entries<Located<Form<String, DescribedPredicate>>>;
pub(crate) type MapperEntries = Entries<Form<Steps, DescribedMapper>>;
pub(crate) type NeedEntries = Entries<NeedEntry>;
pub(crate) type ClusterEntries = Entries<ClusterEntry>;
pub(crate) type ParamEntries = Entries<Located<serde_json::Value>>;
pub(crate) type Watch = Located<Form<String, WatchEntry>>;
pub(crate) type Steps = Vec<Located<StepEntry>>;

/// The documents of a rule file or a test file, if they are of a version that this release reads.
pub(crate) fn parse_versioned<T: DeserializeOwned + Send>(
    source: &Arc<Source>,
    version_of: impl Fn(&T) -> Option<&Located<u32>>,
) -> Result<Vec<T>> {
    parse_versioned_with(yaml::parse, source, version_of)
}

pub(crate) fn parse_versioned_with<T>(
    parse: fn(&Arc<Source>) -> Result<Vec<T>>,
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
    let documents = parse(source).or_else(|error| {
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

/// A key that is written where it does not belong, a key that does belong there, and the advice.
const MISPLACED: [(&str, &str, &str); 14] = [
    ("when", "waiter", "a wait has `while`: the state in which the waiter has work to do"),
    ("watch", "waiter", "a wait has `waiter`: the kind that waits; the watches follow from its needs"),
    ("waitsFor", "waiter", "a wait lists what it waits for under `needs`"),
    ("map", "waiter", "steps go under the `of` of a need, and lead from the waiter to what it waits for"),
    ("of", "waiter", "`of` belongs to a need: put it in an entry of `needs`"),
    ("says", "waiter", "`says` belongs to a need: put it in an entry of `needs`"),
    ("map", "says", "a need has `of`: the steps from the waiter to what it waits for"),
    ("when", "says", "a need has one test: `any`, `all`, `none` or `reads`"),
    ("where", "says", "a need has one test: `any`, `all`, `none` or `reads`; `where` is a step of its `of`"),
    ("while", "says", "`while` belongs to the wait, beside `needs`"),
    ("when", "kubeconfig", "a cluster has `while`: the state in which to connect"),
    ("while", "waitsFor", "a rule has `when`; a wait goes under `waits`"),
    ("waiter", "waitsFor", "a rule has `watch`; a wait goes under `waits`"),
    ("needs", "waitsFor", "a wait goes under `waits`, and this is under `rules`"),
];

fn with_likely_cause(error: Error, source: &Source) -> Error {
    let is_known = |key: &str| error.helps().iter().any(|keys| keys.split([' ', ',']).any(|known| known == key));
    let misplaced =
        |(key, beside, _): &&(&str, &str, &str)| error.message() == format!("unknown key `{key}`") && is_known(beside);
    if let Some((.., help)) = MISPLACED.iter().find(misplaced) {
        return error.help(*help);
    }
    let has_tests = source.text.lines().any(|line| line.starts_with("tests:"));
    let before = error.place().map_or("", |place| &source.text[..place.range.start]);
    let help = match error.message() {
        message if message.contains("a mapping of kind, namespace") => {
            "one rule watches one kind, so write one for each; for a namespace, write `{kind: Pod, namespace: default}`"
        }
        "missing field `tests`" => "this looks like a rule file; `kubewake test` takes `*.test.yaml` files",
        "unknown key `tests`" => "this looks like a test file; name the rule file instead",
        "expected a list" if has_tests && before.trim_end().ends_with("\nrules:") => {
            "this looks like a test file; name the rule file instead"
        }
        "expected a list" if before.trim_end_matches([' ', '\r', '\n', '-', '[']).ends_with("union:") => {
            "`union` is a list of chains, and each chain is a list of steps: `- - owner: ...`"
        }
        "expected a list" if before.trim_end().ends_with(" of:") => "`of` is a list of steps: `of: [{owner: ...}]`",
        "expected a list" if before.trim_end().ends_with(" needs:") => "a wait's needs are a list: `- name: ...`",
        "expected a mapping, of the form `key: value`" if before.trim_end().ends_with("\nneeds:") => {
            "at the top of a file, `needs` gives needs their names: `NAME: {of: ..., any: ...}`"
        }
        _ => return error,
    };
    error.help(help)
}

/// kubewake's rules: what to watch, when it matters, and whom to wake.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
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
    /// Named needs, for `use` in a wait. A name may have parameters: `gone(kind)`.
    #[serde(default)]
    pub needs: NeedEntries,
    /// Constants and their defaults. An expression reads one as `params.NAME`, and `--set` sets it.
    #[serde(default)]
    pub params: ParamEntries,
    /// Other clusters, for `enter`.
    #[serde(default)]
    pub clusters: ClusterEntries,
    /// Kinds that need not be installed. The absence of one is never taken for a typo.
    #[serde(default)]
    pub may_be_absent: Vec<Text>,
    /// The annotation that wakes this file's waiters, if their controllers ignore all others.
    #[serde(default, deserialize_with = "present")]
    pub annotation: Option<Text>,
    /// The rules.
    #[serde(default)]
    pub rules: Vec<RuleEntry>,
    /// The waits.
    #[serde(default)]
    pub waits: Vec<WaitEntry>,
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

impl Expression {
    /// The default of a condition, at the place of its owner's name.
    pub fn always(name: &Text) -> Self {
        Self(Text { value: "true".to_owned(), range: name.range.clone() })
    }
}

/// A length of time, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
pub(crate) struct Delay(#[cfg_attr(feature = "cli", schemars(with = "String"))] pub Duration);

impl<'de> Deserialize<'de> for Delay {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let nanos = parse_duration(&String::deserialize(deserializer)?).and_then(|nanos| nanos.try_into().ok());
        let unusable = || de::Error::custom("expected a length of time such as `90s` or `1h30m`, in h, m, s or ms");
        nanos.map(|nanos| Self(Duration::from_nanos(nanos))).ok_or_else(unusable)
    }
}

/// One rule.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct RuleEntry {
    /// A name that no other rule has. Every request carries it.
    pub name: Text,
    /// The kind to watch, such as `Pod`, `Deployment.apps` or `Cluster.v1beta1.cluster.x-k8s.io`.
    pub watch: Watch,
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
    /// Findings of `kubewake check` that are accepted, each with a reason.
    #[serde(default)]
    pub waive: Vec<WaiverEntry>,
}

/// Accepts some findings of `kubewake check`.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct WaiverEntry {
    /// Their code, such as `missed-wake-up`.
    pub code: Text,
    /// Only those that underline this text. For a missed wake-up: `create`, `update` or a field that changes.
    #[serde(default)]
    pub matching: String,
    /// Why no harm comes of them.
    pub reason: Text,
}

/// What an object waits for. The watches follow from it.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct WaitEntry {
    /// A name that no other wait or rule has. Every request carries it.
    pub name: Text,
    /// The kind that waits, written as a rule's `watch` is.
    pub waiter: Watch,
    /// The state in which the waiter has work to do. By default, always.
    #[serde(default, deserialize_with = "present")]
    pub r#while: Option<Expression>,
    /// What it waits for. The wait holds when all of them are met.
    pub needs: Vec<Located<NeedEntry>>,
    /// Whether the waiters whose wait holds at start-up are requested. By default, they are.
    pub catch_up: Option<bool>,
    /// Whether a blocked waiter is reported as stuck. By default, it is.
    pub report: Option<bool>,
    /// Findings of `kubewake check` that are accepted, each with a reason.
    #[serde(default)]
    pub waive: Vec<WaiverEntry>,
}

/// One thing that a waiter waits for. It has exactly one of `any`, `all`, `none` and `reads`, or else `use`.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct NeedEntry {
    /// A name that no other need of the wait has. For a named need, that name by default.
    pub name: Option<Text>,
    /// A named need. `name`, `says`, `via`, `hint` and `grace` beside it override its own.
    pub r#use: Option<Text>,
    /// The values of the named need's parameters.
    pub with: Option<ParamEntries>,
    /// The steps from the waiter to the objects to test. By default, the waiter itself.
    #[serde(default, deserialize_with = "present")]
    pub of: Option<Steps>,
    /// Met if this holds on some object. `true` is "it exists".
    #[serde(default, deserialize_with = "present")]
    pub any: Option<Expression>,
    /// Met if this holds on every object, and none that is named on the way is absent.
    #[serde(default, deserialize_with = "present")]
    pub all: Option<Expression>,
    /// Met if this holds on no object. `true` is "they are gone".
    #[serde(default, deserialize_with = "present")]
    pub none: Option<Expression>,
    /// Always met: the reconciler uses this value of each object.
    #[serde(default, deserialize_with = "present")]
    pub reads: Option<Expression>,
    /// Holds on a waiter whose own status says that it waits for this.
    #[serde(default, deserialize_with = "present")]
    pub says: Option<Expression>,
    /// The waits of the awaited object that can explain why this is unmet. By default, all.
    #[serde(default, deserialize_with = "present")]
    pub via: Option<Vec<Text>>,
    /// What to tell a person when this is unmet.
    pub hint: Option<String>,
    /// How long the controller may take to notice that this is met.
    #[serde(default, deserialize_with = "present")]
    pub grace: Option<Delay>,
}

/// One other cluster for each object of a kind.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ClusterEntry {
    /// That kind.
    pub of: Text,
    /// The state of that object in which to connect. By default, any.
    #[serde(default, deserialize_with = "present")]
    pub r#while: Option<Expression>,
    /// Where the cluster's kubeconfig is.
    pub kubeconfig: KubeconfigEntry,
}

/// A kubeconfig in a Secret.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct KubeconfigEntry {
    /// On the object that stands for the cluster, gives the name of a Secret in its namespace.
    pub secret: Expression,
    /// The key in that Secret. By default, `value`.
    #[serde(default, deserialize_with = "present")]
    pub key: Option<Text>,
}

/// A part of a kind. The server does the filtering. A value may be written as `params.NAME`.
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
