//! The flags of the commands that save a cluster's objects.

use clap::Args;

use crate::verify::recording::redact::Redaction;

#[derive(Args)]
pub(super) struct RedactionFlags {
    /// Save every text but the values of Secrets; the file may then hold credentials [default: a digest of each text that is no name, label, link or status, and that no rule reads]
    #[arg(long)]
    whole_objects: bool,
    /// Save whole objects, and the values of Secrets too
    #[arg(long)]
    include_secret_values: bool,
}

impl RedactionFlags {
    pub fn redaction(&self) -> Redaction {
        if self.include_secret_values {
            Redaction::Nothing
        } else if self.whole_objects {
            Redaction::SecretValues
        } else {
            Redaction::UnreadText
        }
    }
}
