//! What one reading of a cluster has gathered so far.

use crate::{
    inspect::doctor::{judge::WaiterInWait, save::Saver, snapshot::Snapshot},
    model::{
        kind::KindRef,
        value::{decode::Object, projection::Projection},
    },
    runtime::cluster::{discovery::Resource, query::Query},
};

pub(super) struct Reading {
    pub snapshot: Snapshot,
    pub saver: Option<Saver>,
    pub pairs: Vec<WaiterInWait>,
    pub objects: usize,
    pub lists_left: usize,
}

impl Reading {
    pub fn add(&mut self, resource: &Resource, object: Object) {
        if let Some(saver) = &mut self.saver {
            saver.add(&resource.kind, &object);
        }
        self.snapshot.add(&resource.type_meta(), object);
        self.objects += 1;
    }

    /// What to ask the server for.
    pub fn query(&mut self, resource: &Resource) -> Query {
        let kind = KindRef { kind: resource.kind.clone(), version: None };
        let mut query = Query::all_of(&kind, Projection::clone(&self.snapshot.fields_of(&resource.type_meta())));
        if let Some(saver) = &mut self.saver {
            saver.widen(&mut query);
        }
        query
    }
}
