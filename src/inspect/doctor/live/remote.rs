//! Lists in other clusters, for the needs that enter them.

use std::cell::RefCell;

use kube::{Client, api::GetParams, core::Request};

use super::{ClusterReader, PAGE_TIMEOUT, Progress, reading::Reading};
use crate::{
    inspect::doctor::coverage::Unread,
    model::{cluster::Remote, group_kind::GroupKind, kind::KindRef, selector::is_dns_name},
    runtime::cluster::{
        discovery::Discovery,
        error::{ApiError, within},
        remote::client_of,
        response::{call_if_found, patiently},
        stream,
    },
};

pub(super) async fn list(reader: &ClusterReader<'_>, cluster: Remote, kind: GroupKind, reading: &RefCell<Reading>) {
    (reader.progress)(Progress::Reading(format!("listing {kind} in the cluster {cluster}")));
    let listed = async {
        let client = enter(&reader.served.client, &cluster).await.map_err(Unread::Failed)?;
        let named = KindRef { kind: kind.clone(), version: None };
        let resource = match within(PAGE_TIMEOUT, Discovery::new(&client).resolve(&named)).await {
            Err(ApiError::NotInstalled) => return Ok(()),
            resolved => resolved.map_err(unread)?,
        };
        let query = reading.borrow_mut().query(&resource);
        let listed = stream::list(&client, &query, reader.config, &resource, |object| {
            let Reading { snapshot, saver, .. } = &mut *reading.borrow_mut();
            if let Some(saver) = saver {
                saver.add_in(&cluster, &kind, &object);
            }
            snapshot.add_in(&cluster, &resource.type_meta(), object);
        });
        listed.await.map_err(unread)
    };
    let outcome = listed.await.err();
    reading.borrow_mut().snapshot.coverage.abroad.insert((cluster, kind), outcome);
}

/// No failure over there ends the run.
fn unread(error: ApiError) -> Unread {
    if error.code() == Some(403) { Unread::Forbidden } else { Unread::Failed(error.to_string()) }
}

async fn enter(home: &Client, cluster: &Remote) -> Result<Client, String> {
    let failed = |cause: &str| format!("its Secret {} {cause}", cluster.secret);
    if !is_dns_name(&cluster.namespace) || !is_dns_name(&cluster.secret) {
        return Err(failed("has no valid name, or no namespace"));
    }
    let secrets = Request::new(format!("/api/v1/namespaces/{}/secrets", cluster.namespace));
    let found =
        patiently(|| call_if_found::<serde_json::Value>(home, secrets.get(&cluster.secret, &GetParams::default())));
    let secret = found.await.map_err(|error| failed(&format!("cannot be read: {error}")))?;
    let secret = secret.ok_or_else(|| failed("does not exist"))?;
    let encoded = secret["data"][cluster.key.as_str()].as_str().ok_or_else(|| failed("lacks the key"))?;
    client_of(encoded).await.map_err(failed)
}
