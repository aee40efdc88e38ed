//! The keys of an object in the index of a `referencedBy` step.

use hashbrown::HashMap;

use crate::{
    language::expr::{eval::Scope, node::Expr},
    model::value::{Value, decode::Object, digest, reference::Reference},
};

/// An object with more references than this has them kept by name, so that finding one does not read them all.
const MANY: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Referred {
    pub from: Expr,
    pub namespace: Option<Expr>,
    /// The keys hold the namespace too, since one name may be in very many.
    pub all_namespaces: bool,
}

/// For each name, the values that `from` and `namespace` would have if the object had no other reference.
pub(super) type ByName = HashMap<u64, (Vec<Value>, Value)>;

/// The key of a reference to `name`, which is in the given namespace, in none that it says (`""`), or in any.
pub(crate) fn key(namespace: Option<&str>, name: &str) -> u64 {
    digest((namespace, name))
}

impl Referred {
    /// `None` if an expression fails or gives what is unusable, so that nothing can be ruled out.
    fn evaluate(&self, body: &Value) -> Option<(Value, Value)> {
        let value = |expr: &Expr| expr.evaluate(Scope::of_object(body)).result.ok();
        let from = value(&self.from)?;
        let namespace = self.namespace.as_ref().map_or(Some(Value::Absent), value)?;
        let is_usable =
            Reference::all(&from).1.is_none() && (namespace.is_absent() || matches!(namespace, Value::Text(_)));
        is_usable.then_some((from, namespace))
    }

    pub(super) fn keys(&self, object: &Object) -> Option<Vec<u64>> {
        let (from, given) = self.evaluate(&object.body)?;
        let keys = Reference::all(&from).0.into_iter().flat_map(|reference| {
            let namespace = reference.namespace_among(given.as_str(), &object.namespace);
            [Some(None), self.all_namespaces.then_some(Some(namespace))]
                .into_iter()
                .flatten()
                .map(move |namespace| key(namespace, reference.name))
        });
        Some(keys.collect())
    }

    pub(super) fn by_name(&self, body: &Value, keys: usize) -> Option<ByName> {
        let (from, namespace) = (keys > MANY).then(|| self.evaluate(body))??;
        let mut by_name = ByName::new();
        for item in from.items() {
            for reference in Reference::all(item).0 {
                by_name
                    .entry(key(None, reference.name))
                    .or_insert_with(|| (Vec::new(), namespace.clone()))
                    .0
                    .push(item.clone());
            }
        }
        Some(by_name)
    }
}
