//! Which of the objects in a file the rules need, and what to keep of each.

use hashbrown::HashMap;
use smol_str::SmolStr;

use crate::{
    diagnostic::error::{Error, Result},
    engine::plan::Plan,
    model::{
        group_kind::{GroupKind, group_of},
        value::{
            cursor::Cursor,
            decode::{Object, TypeMeta, decode_object},
            projection::Projection,
        },
    },
};

/// A kind or a pattern that the rules name, and what to keep of its objects.
pub(crate) struct Route {
    pub kind: GroupKind,
    pub projection: Projection,
}

impl Route {
    pub(super) fn kind_of(&self, meta: &TypeMeta) -> GroupKind {
        if self.kind.is_pattern() { GroupKind::of(&meta.api_version, &meta.kind) } else { self.kind.clone() }
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    /// By the name of their kind, so that an event is routed without allocating.
    named: HashMap<SmolStr, Vec<Route>>,
    patterns: Vec<Route>,
}

impl Routes {
    pub(super) fn new(plan: &Plan) -> Self {
        let mut routes = Self::default();
        let watched = plan.watches.iter().map(|watch| (watch.kind.kind.clone(), watch.projection.clone()));
        let only_named = plan.kinds().into_iter().map(|named| (named.kind, Projection::default()));
        for (kind, mut projection) in watched.chain(only_named) {
            if let Some(pattern) = plan.watches.iter().find(|watch| !watch.is_fixed() && watch.kind.kind.matches(&kind))
            {
                projection.merge(&pattern.projection);
            }
            let alike = if kind.is_pattern() {
                &mut routes.patterns
            } else {
                routes.named.entry(kind.kind().into()).or_default()
            };
            if alike.iter().all(|route| route.kind != kind) {
                alike.push(Route { kind, projection });
            }
        }
        routes
    }

    pub fn find(&self, meta: &TypeMeta) -> Option<&Route> {
        let group = group_of(&meta.api_version);
        let named =
            self.named.get(&meta.kind).and_then(|routes| routes.iter().find(|route| route.kind.group() == group));
        named.or_else(|| {
            self.patterns.iter().find(|route| route.kind.matches_kind(&meta.kind) && route.kind.matches_group(group))
        })
    }

    /// Through JSON text and the rules' projection, as an object from a real server goes. `None` if no rule names its kind.
    pub fn decode(&self, object: &serde_json::Value) -> Result<Option<(&Route, TypeMeta, Object)>> {
        let text = object.to_string();
        let mut cursor = Cursor::new(text.as_bytes());
        let decoded = TypeMeta::peek(&mut cursor).and_then(|meta| {
            let Some(route) = self.find(&meta) else { return Ok(None) };
            decode_object(&mut cursor, &route.projection, &meta).map(|object| Some((route, meta, object)))
        });
        decoded.map_err(|cause| Error::new(format!("cannot read the object: {cause}")))
    }

    /// Those that are no patterns.
    pub fn all(&self) -> impl Iterator<Item = &Route> {
        self.named.values().flatten()
    }
}
