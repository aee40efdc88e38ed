//! A controller that is woken by what its reconciler read, with no watch written.
//!
//! The reconciler reads the cluster through a [`Reader`]. When one of those reads would come out differently, the
//! object is reconciled again. [`Harness`] tests that with no cluster.
//!
//! ```no_run
//! use std::{sync::Arc, time::Duration};
//!
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::{Node, Pod};
//! use kube::{Api, runtime::{controller::Action, watcher}};
//! use kubewake::track::{Controller, Reader};
//!
//! async fn reconcile(pod: Arc<Pod>, reader: Reader, _: Arc<()>) -> Result<Action, kubewake::Error> {
//!     let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default();
//!     let is_cordoned = |node: &Node| node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
//!     // A Node's heartbeats wake nobody. Cordoning it wakes its Pods.
//!     if reader.all().read(node, is_cordoned).await? == Some(true) {
//!         println!("{:?} is on a cordoned Node", pod.metadata.name);
//!     }
//!     Ok(Action::await_change())
//! }
//!
//! # async fn example(client: kube::Client) {
//! Controller::new(Api::<Pod>::all(client), watcher::Config::default())
//!     .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(30)), Arc::new(()))
//!     .for_each(|_| async {})
//!     .await;
//! # }
//! ```

mod answer;
mod cached;
mod call;
mod client;
mod controller;
mod fetch;
mod fields;
mod harness;
mod primary;
mod pump;
mod queue;
mod reader;
mod reads;
mod shared;
#[cfg(test)]
mod tests;

pub use self::{cached::Cached, controller::Controller, harness::Harness, reader::Reader, reads::Reads};
