//! Rust closures under names that rules can use.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use kube::{
    Resource,
    api::{ApiResource, DynamicObject},
    runtime::reflector::ObjectRef,
};
use serde::de::DeserializeOwned;

use super::{
    reader::{Reader, decode},
    typed::kind::Kind,
};
use crate::{
    diagnostic::error::{Error, ErrorKind, Result},
    language::{
        expr::definitions::NativePredicate,
        rules::registry,
        step::{self, NativeMapper},
    },
    model::value::Value,
    verify::{explain::style::Palette, ruletest::Tester},
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The standard library, and Rust closures that rules may call by name.
///
/// Give it to [`EngineBuilder::registry`](crate::EngineBuilder::registry), and run the rules' tests with
/// [`run_tests`](Self::run_tests). Those two report a name that is unusable or taken.
///
/// A closure sees whole objects, so the engine keeps every field of the kinds that it takes or reads. A rule that calls
/// it and names no version of the kind that it takes watches the closure's version; one that names another is refused.
/// Closures run in the one task that handles all events, so they must not block.
///
/// ```
/// use k8s_openapi::api::core::v1::{Node, Pod};
/// use kube::runtime::reflector::ObjectRef;
/// use kubewake::{Registry, kind};
///
/// let registry = Registry::new()
///     // when: became(acme.tainted())
///     .predicate("acme.tainted", kind::<Node>(), |node| node.spec.as_ref().is_some_and(|spec| spec.taints.is_some()))
///     // map: [{use: acme.pods}]
///     .mapper("acme.pods", kind::<Node>(), &[kind::<Pod>().erase()], kind::<Pod>(), |node, reader| {
///         let pods = reader.list(&kind::<Pod>(), None)?;
///         let is_here = |pod: &&Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name == node.metadata.name);
///         Ok(pods.iter().filter(is_here).map(ObjectRef::from_obj).collect())
///     });
/// ```
#[derive(Clone)]
#[must_use]
pub struct Registry(Result<registry::Registry>);

impl Registry {
    /// The standard library alone.
    pub fn new() -> Self {
        Self(registry::Registry::standard())
    }

    /// Adds a test of one object's state, which an expression calls as `name()`, also inside `became` and `old`.
    ///
    /// If it panics, or the object does not fit `K`, its value is unknown: the rule fires, and the failure is logged.
    pub fn predicate<K>(self, name: &str, takes: Kind<K>, test: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self
    where
        K: Resource + DeserializeOwned,
    {
        let kind = takes.named();
        let test = Box::new(move |object: &Value| guarded(|| Ok(test(&decode(&kind, object)?))));
        self.with(|all| all.add_native_predicate(NativePredicate { name: name.to_owned(), takes: takes.named(), test }))
    }

    /// Adds a mapper, which a rule calls with `use: name`, from an object of the kind `takes` to those of the kind `gives`.
    ///
    /// The kinds in `reads` are watched for it, and its [`Reader`] has their objects. A target without a namespace is in
    /// that of the object, unless its kind has none.
    ///
    /// If it returns an error or panics, or an object does not fit its type, it is tried again with a growing delay until
    /// it succeeds. Its error is logged, unless it takes or reads Secrets.
    pub fn mapper<K, T>(
        self,
        name: &str,
        takes: Kind<K>,
        reads: &[ApiResource],
        gives: Kind<T>,
        map: impl Fn(&K, &mut Reader<'_>) -> Result<Vec<ObjectRef<T>>, BoxError> + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource + DeserializeOwned,
        T: Resource,
    {
        let reads: Vec<_> = reads.iter().map(|read| Kind::<DynamicObject>::with(read.clone()).named()).collect();
        let kind = takes.named();
        let given = gives.named().kind;
        let sees_secrets = reads.iter().chain([&kind]).any(|seen| seen.kind.is_secret());
        let describe = move |error: BoxError| match error.downcast_ref::<Error>() {
            Some(ours) => ours.message().to_owned(),
            None if sees_secrets => "its error is withheld, since it may quote a Secret".to_owned(),
            None => error.to_string(),
        };
        let map = Box::new(move |object: &Value, objects: &mut dyn step::Reader| {
            let targets = guarded(|| map(&decode(&kind, object)?, &mut Reader { objects }).map_err(describe))?;
            let name = |target: ObjectRef<T>| match Kind::<T>::with(target.dyntype).named().kind {
                other if other != given => Err(format!("it gives a {other}, and declares {given}")),
                _ => Ok((target.namespace.unwrap_or_default().into(), target.name.into())),
            };
            targets.into_iter().filter(|target| !target.name.is_empty()).map(name).collect()
        });
        let native = NativeMapper { name: name.to_owned(), takes: takes.named(), reads, gives: gives.named(), map };
        self.with(|all| all.add_native_mapper(native))
    }

    /// Runs a `*.test.yaml` file, or those in a folder, as `kubewake test` does but with these closures.
    ///
    /// The error is the report, with why each step failed. Finding no test is an error too.
    ///
    /// ```
    /// # fn registry() -> kubewake::Registry { kubewake::Registry::new() }
    /// // In a #[test], whose working folder is that of its crate:
    /// registry().run_tests("examples/move.test.yaml").unwrap();
    /// ```
    pub fn run_tests(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let report = Tester::new(self.definitions()?).run(&[path])?;
        let totals = report.totals();
        if totals.failed + totals.errors == 0 {
            return Ok(());
        }
        Err(Error::new("the rules' tests did not pass")
            .with_kind(ErrorKind::TestFailed)
            .with_appendix(&report.draw(Palette::default())))
    }

    pub(super) fn definitions(&self) -> Result<registry::Registry> {
        self.0.clone()
    }

    fn with(self, add: impl FnOnce(&mut registry::Registry) -> Result<()>) -> Self {
        Self(self.0.and_then(|mut all| add(&mut all).map(|()| all)))
    }
}

/// A panic's message may quote the object, so it is left to the panic hook.
fn guarded<T>(call: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err("it panicked".to_owned()))
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}
