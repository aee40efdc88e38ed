//! Kinds that rules only name, and that are not installed yet. They need no watch, but a request must leave out the
//! namespace if its kind turns out to have none.

use futures::{StreamExt, stream::BoxStream};
use kube::Client;
use tokio_stream::StreamMap;

use super::cluster::{discovery::Discovery, retry::Retrier};
use crate::model::{
    group_kind::GroupKind,
    kind::{KindFacts, KindRef},
};

#[derive(Default)]
pub(super) struct Unwatched(StreamMap<GroupKind, BoxStream<'static, KindFacts>>);

impl Unwatched {
    pub fn look_for(&mut self, client: &Client, named: KindRef) {
        let found = futures::stream::once(await_installation(client.clone(), named.clone()));
        self.0.insert(named.kind, found.boxed());
    }

    pub async fn next(&mut self) -> Option<(GroupKind, KindFacts)> {
        self.0.next().await
    }
}

async fn await_installation(client: Client, named: KindRef) -> KindFacts {
    let mut retrier = Retrier::new(format!("find {named}"));
    loop {
        match Discovery::new(&client).resolve(&named).await {
            Ok(resource) => return resource.facts(),
            Err(error) => tokio::time::sleep(retrier.failed(error)).await,
        }
    }
}
