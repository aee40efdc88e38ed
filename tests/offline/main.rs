//! Tests of the program and the crate that need no server.

mod library;
mod commands;
mod docs;
mod program;
mod stable;
