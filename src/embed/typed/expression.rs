//! The rule language as a typed predicate.

use std::{
    fmt,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use kube::Resource;
use serde::Serialize;

use super::{
    predicate::{BoxPredicate, Predicate},
    static_type,
};
use crate::{
    diagnostic::{error::Error, text::printable},
    language::{
        expr::{eval::Scope, lower::Compiler, node::Expr, syntax::Snippet},
        rules::registry::Registry,
    },
    model::{
        change::{Change, Verdict},
        value::{
            Value,
            cursor::Cursor,
            decode::{TypeMeta, decode_object},
            projection::Projection,
        },
    },
};

/// What a rule's `when` may say, library predicates included, as a [`Predicate`] of any serialisable resource.
///
/// It sees an object as its type serialises it, so a field that the type lacks is absent. If it fails on an object
/// its verdict is unknown, and the failure is logged.
///
/// ```
/// use kube::api::DynamicObject;
/// use kubewake::{Change, Expression, Predicate, Verdict};
///
/// let cluster = |paused: bool| -> DynamicObject {
///     serde_json::from_value(serde_json::json!({
///         "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {}, "spec": {"paused": paused},
///     }))
///     .unwrap()
/// };
/// let unpaused = Expression::new("capi.clusterUnpaused()")?;
/// assert_eq!(unpaused.test(Change::Updated { old: &cluster(true), new: &cluster(false) }), Verdict::Yes);
/// # Ok::<(), kubewake::Error>(())
/// ```
#[derive(Clone)]
pub struct Expression(Arc<Compiled>);

struct Compiled {
    expr: Expr,
    reads: Projection,
    failures: AtomicU64,
}

impl Expression {
    /// Compiles `text`. The error shows where it is wrong.
    pub fn new(text: &str) -> Result<Self, Error> {
        let predicates = Registry::standard()?.predicates;
        let expr = Compiler::new(&predicates).compile_condition(&Snippet::standalone("<expression>", text))?;
        Ok(Self(Arc::new(Compiled { reads: expr.reads().object, expr, failures: AtomicU64::new(0) })))
    }

    fn decide<K: Resource + Serialize + 'static>(&self, change: Change<&K>) -> Result<Verdict, String> {
        // The serialiser's own message may quote a value.
        let unreadable = || format!("`{}` does not serialise to a JSON object", std::any::type_name::<K>());
        let texts = change.map(|object| serde_json::to_vec(object).unwrap_or_default());
        let meta = type_meta::<K>([texts.object()].into_iter().chain(texts.old()));
        if meta.is_none() && (self.0.reads.has_named("apiVersion") || self.0.reads.has_named("kind")) {
            return Ok(Verdict::Unknown);
        }
        let meta = meta.unwrap_or_default();
        let decode = |text: &Vec<u8>| decode_object(&mut Cursor::new(text), &self.0.reads, &meta);
        let states = texts.map(|text| decode(text).map_or(Value::Absent, |object| object.body));
        if states.object().is_absent() || states.old().is_some_and(Value::is_absent) {
            return Err(unreadable());
        }
        let decided = self.0.expr.decide(Scope::of(states.as_ref()));
        decided.failure.map_or(Ok(decided.result), |failure| Err(failure.to_string()))
    }
}

/// The real `apiVersion` and `kind`. A dynamic object lacks them if it came in a built-in list or as metadata only.
fn type_meta<'a, K: Resource + 'static>(texts: impl Iterator<Item = &'a Vec<u8>>) -> Option<TypeMeta> {
    if let Some(dyntype) = static_type::<K>() {
        return Some(TypeMeta { api_version: K::api_version(dyntype).into(), kind: K::kind(dyntype).into() });
    }
    let is_real = |meta: &TypeMeta| !["", "PartialObjectMetadata"].contains(&meta.kind.as_str());
    texts.filter_map(|text| TypeMeta::peek(&mut Cursor::new(text)).ok()).find(is_real)
}

impl<K: Resource + Serialize + 'static> Predicate<K> for Expression {
    fn test(&self, change: Change<&K>) -> Verdict {
        self.decide(change).unwrap_or_else(|failure| {
            // A faulty expression fails on every event.
            let failures = self.0.failures.fetch_add(1, Ordering::Relaxed) + 1;
            if failures.is_power_of_two() {
                let object = change.object().meta().name.as_deref().unwrap_or_default();
                tracing::warn!(object = %printable(object), failures, "{}", printable(&failure));
            }
            Verdict::Unknown
        })
    }

    fn boxed(self) -> BoxPredicate<K> {
        BoxPredicate::new(format!("{self:?}"), move |change| self.test(change))
    }
}

impl FromStr for Expression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::new(text)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expression").field(&format_args!("{}", self.0.expr)).finish()
    }
}
