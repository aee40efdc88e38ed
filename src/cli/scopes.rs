//! `--crds` for the commands that run rules without a server.

use std::path::PathBuf;

use clap::Args;

use crate::{diagnostic::error::Result, model::kind::Kinds, verify::check::schema::crds};

#[derive(Args)]
pub(super) struct Scopes {
    /// Learn which kinds are namespaced from the CRDs in this file or folder; repeat it for several
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
}

impl Scopes {
    pub fn kinds(&self) -> Result<Kinds> {
        crds::load(&self.crds).map(|catalog| catalog.facts())
    }
}
