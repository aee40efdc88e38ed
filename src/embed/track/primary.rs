//! The object that is about to be reconciled, in a state that has the reconciler's own writes.

use std::{sync::Arc, time::Duration};

use serde::de::DeserializeOwned;

use super::{answer::decoded, fetch::fetch, shared::Shared};
use crate::{
    diagnostic::error::Result,
    engine::track::{
        Tracker,
        route::Route,
        scope::{Detail, Scope},
    },
};

/// When to look again at an object that is [`Primary::Stale`].
pub(super) const RETRY: Duration = Duration::from_secs(1);

pub(super) enum Primary<K> {
    Found(Arc<K>),
    Deleted,
    /// The cache is behind, and the server does not answer.
    Stale,
}

/// It fails if the object does not fit `K`.
pub(super) async fn get<K>(shared: &Shared, scope: &Scope) -> Result<Primary<K>>
where
    K: DeserializeOwned + Send + Sync + 'static,
{
    let route = |tracker: &mut Tracker, began| tracker.route_to_primary(scope, began);
    let from_cache = |tracker: &mut Tracker, route| match route {
        Route::Cache(watch) => Some(tracker.find(watch, scope)),
        _ => None,
    };
    let found = match shared.routed(route, from_cache).await {
        Some(found) => found,
        None => match Box::pin(fetch(&shared.client, scope, Detail::Whole)).await {
            Ok(fetched) => fetched.found,
            Err(error) => {
                tracing::debug!("the cache is behind, and {scope} cannot be read: {error}");
                return Ok(Primary::Stale);
            }
        },
    };
    Ok(decoded(&found)?.pop().map_or(Primary::Deleted, Primary::Found))
}
