//! A Rust type as a kind, and the mappers that name objects of it.

use std::{any::TypeId, fmt};

use kube::{
    Resource,
    core::{ApiResource, ClusterResourceScope},
    runtime::reflector::ObjectRef,
};
use serde::Serialize;

use super::{mapper::BoxMapper, shown_call};
use crate::model::{
    group_kind::GroupKind,
    kind::KindRef,
    value::{Value, reference::Reference},
};

/// The kind and version that the type `T` stands for. Get one from [`kind()`], or [`Kind::with`] for a dynamic type.
///
/// Its methods are the mappers that give objects of this kind by name, and need no watch on it.
pub struct Kind<T: Resource>(T::DynamicType);

/// The [`Kind`] of a resource type.
#[must_use]
pub fn kind<T: Resource<DynamicType: Default>>() -> Kind<T> {
    Kind(T::DynamicType::default())
}

impl<T: Resource> Kind<T> {
    /// The kind of a `DynamicObject`, or of another type that does not know its own.
    ///
    /// ```
    /// use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
    ///
    /// let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("metal3.io", "v1alpha1", "BareMetalHost"));
    /// let hosts = kubewake::Kind::<DynamicObject>::with(resource);
    /// ```
    pub fn with(dyntype: T::DynamicType) -> Self {
        Self(dyntype)
    }

    /// The kind apart from its Rust type, to put several in one list.
    pub fn erase(&self) -> ApiResource {
        ApiResource::erase::<T>(&self.0)
    }

    pub(crate) fn named(&self) -> KindRef {
        KindRef {
            kind: GroupKind::new(&T::group(&self.0), &T::kind(&self.0)),
            version: Some(T::version(&self.0).into()),
        }
    }
}

impl<T: Resource<DynamicType: Clone + Send + Sync> + 'static> Kind<T> {
    /// From an object to itself.
    pub fn itself(self) -> BoxMapper<T, ObjectRef<T>> {
        BoxMapper::new(format!("{self:?}.itself()"), move |object: &T, _| {
            object.meta().name.iter().map(|name| self.object_ref(namespace_of(object), name)).collect()
        })
    }

    /// From an object to its owners of this group and kind. Their versions and UIDs are not compared.
    pub fn owners<K: Resource + 'static>(self) -> BoxMapper<K, ObjectRef<T>> {
        self.referred_to("owners()", |object: &K| object.meta().owner_references.clone())
    }

    /// From an object to its controlling owner, if that is of this group and kind.
    pub fn controller<K: Resource + 'static>(self) -> BoxMapper<K, ObjectRef<T>> {
        self.referred_to("controller()", |object: &K| {
            object.meta().owner_references.iter().flatten().find(|owner| owner.controller == Some(true)).cloned()
        })
    }

    /// From an object to what `from` names, as a rule's `ref` step does.
    ///
    /// `from` gives a name, `"namespace/name"`, any object reference, or an `Option` or a list of those. A reference to
    /// another kind or group is skipped, and one without a namespace is in the object's.
    ///
    /// ```
    /// use k8s_openapi::api::core::v1::{Pod, Secret};
    ///
    /// let pull_secrets = kubewake::kind::<Secret>().references(|pod: &Pod| pod.spec.as_ref()?.image_pull_secrets.clone());
    /// ```
    pub fn references<K: Resource + 'static, R: Serialize>(
        self,
        from: impl Fn(&K) -> R + Send + Sync + 'static,
    ) -> BoxMapper<K, ObjectRef<T>> {
        self.referred_to(&shown_call("references", &from), from)
    }

    fn referred_to<K: Resource + 'static, R: Serialize>(
        self,
        shown: &str,
        from: impl Fn(&K) -> R + Send + Sync + 'static,
    ) -> BoxMapper<K, ObjectRef<T>> {
        let kind = self.named().kind;
        BoxMapper::new(format!("{self:?}.{shown}"), move |object: &K, _| {
            let json = serde_json::to_value(from(object));
            let value = json.as_ref().map(Value::from).unwrap_or_default();
            let (references, unusable) = Reference::all(&value);
            if let Some(unusable) = unusable.or(json.err().map(|_| "something that does not serialise")) {
                tracing::warn!(%kind, "a mapper gives {unusable}, which is neither a name nor a reference");
            }
            let locate = |to: &Reference<'_>| {
                self.object_ref(if to.namespace.is_empty() { namespace_of(object) } else { to.namespace }, to.name)
            };
            references.iter().filter(|reference| reference.may_be(&kind)).map(locate).collect()
        })
    }

    /// A controller takes two references that differ in namespace for two objects, so a cluster-scoped one has none.
    pub(crate) fn object_ref(&self, namespace: &str, name: &str) -> ObjectRef<T> {
        let reference = ObjectRef::new_with(name, self.0.clone());
        let cluster_scoped = TypeId::of::<T::Scope>() == TypeId::of::<ClusterResourceScope>();
        if namespace.is_empty() || cluster_scoped { reference } else { reference.within(namespace) }
    }
}

fn namespace_of(object: &impl Resource) -> &str {
    object.meta().namespace.as_deref().unwrap_or_default()
}

impl<T: Resource<DynamicType: Clone>> Clone for Kind<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Resource> fmt::Debug for Kind<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kind({})", self.named())
    }
}
