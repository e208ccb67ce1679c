//! `effectgate schema`

use std::io::Write;

use clap::{Args, ValueEnum};

use crate::{
    config::{SettingsFile, schema_of},
    grant::GrantFile,
};

#[derive(Args)]
pub struct Command {
    /// The kind of file
    of: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Grant,
    Settings,
}

impl Command {
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let schema = match self.of {
            Kind::Grant => schema_of::<GrantFile>(),
            Kind::Settings => schema_of::<SettingsFile>(),
        };
        super::print_json(&schema, out)
    }
}
