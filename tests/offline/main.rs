//! Tests of the program and the crate that need no server.

mod check;
mod commands;
mod docs;
mod doctor;
mod doubts;
mod forms;
mod inputs;
mod library;
mod program;
mod rbac;
mod stable;
mod structure;
mod waits;
