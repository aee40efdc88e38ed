//! `kubewake graph`.

use std::path::PathBuf;

use clap::Args;

use super::{Finish, rule_args::RuleArgs, terminal};
use crate::verify::check::graph::mermaid;

/// Draw the rules' kinds and mapper hops as a Mermaid flowchart
#[derive(Args)]
pub(super) struct Graph {
    /// A rule file, or a folder of them
    #[arg(required_unless_present = "packs")]
    rules: Option<PathBuf>,
    #[command(flatten)]
    rule_args: RuleArgs,
}

impl Graph {
    pub fn run(self) -> Finish {
        terminal::print(&mermaid(&self.rule_args.load(self.rules.as_slice())?))
    }
}
