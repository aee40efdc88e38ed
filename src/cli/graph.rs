//! `kubewake graph`.

use std::path::PathBuf;

use clap::Args;

use super::{Finish, terminal};
use crate::{check::graph::mermaid, rules::load::load_paths};

/// Draw the rules' kinds and mapper hops as a Mermaid flowchart
#[derive(Args)]
pub(super) struct Graph {
    /// A rule file, or a folder of them
    rules: PathBuf,
}

impl Graph {
    pub fn run(self) -> Finish {
        terminal::print(&mermaid(&load_paths(&[self.rules])?))
    }
}
