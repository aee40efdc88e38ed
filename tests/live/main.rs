//! Tests against a real etcd and kube-apiserver. `scripts/test` finds those programs and runs these.

mod check;
mod embed;
mod faults;
mod harness;
mod run;
mod servers;
mod sidecar;
mod stories;
