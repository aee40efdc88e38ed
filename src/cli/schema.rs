//! `kubewake schema`.

use clap::{Args, ValueEnum};
use schemars::generate::SchemaSettings;

use super::{Finish, terminal};
use crate::{language::rules::file::RuleFile, verify::ruletest::file::TestFile};

/// Print the JSON Schema of rule files or of test files, for an editor
#[derive(Args)]
pub(super) struct Schema {
    of: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Rules,
    Tests,
}

impl Schema {
    pub fn run(self) -> Finish {
        // The newest draft that the YAML language server knows in full.
        let generator = SchemaSettings::draft07().into_generator();
        let schema = match self.of {
            Format::Rules => generator.into_root_schema_for::<RuleFile>(),
            Format::Tests => generator.into_root_schema_for::<TestFile>(),
        };
        terminal::print(&format!("{:#}\n", schema.as_value()))
    }
}
