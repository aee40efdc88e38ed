//! Tests against a real etcd and kube-apiserver. `scripts/test` finds those programs and runs these.

mod cel;
mod check;
mod client;
mod controllers;
mod deploy;
mod doctor;
mod embed;
mod faults;
mod harness;
mod hunt;
mod rbac;
mod run;
mod saved;
mod servers;
mod sidecar;
mod stale_stores;
mod stories;
mod track;
mod tutorial;
mod waits;
