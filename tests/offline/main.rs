//! Tests of the program and the crate that need no server.

mod library;
