//! `effectgate grant`

use std::{io::Write, path::PathBuf};

use anyhow::ensure;
use clap::{Args, Subcommand};

use super::{describe::RunArgs, issued::print_issued};
use crate::{
    admin::{
        Client,
        api::{GrantFile, IssueGrant, RevokeGrant},
    },
    config::{Settings, read_text},
    effect::quoted,
    grant::GrantSource,
    ledger::Isolation,
};

#[derive(Subcommand)]
pub enum Command {
    /// Spend one of the task's attempts, and print the variables that its clients need
    Issue {
        #[command(flatten)]
        file: FileArgs,
        /// Print JSON instead of shell exports
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        run: RunArgs,
    },
    /// End a grant. Nothing is admitted under it once this returns
    Revoke {
        /// The id that `grant issue` printed
        grant: String,
    },
}

#[derive(Args)]
pub struct FileArgs {
    pub file: PathBuf,
    /// Fill ${NAME} in the grant's strings, as a literal
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pub values: Vec<(String, String)>,
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let socket = settings.state.admin_socket();
        match self {
            Self::Issue { file, json, run } => {
                let request = IssueGrant {
                    file: file.read()?,
                    run: run.describe(Isolation::NotArranged),
                };
                let issued = Client::connect(&socket).await?.call(request).await?;
                print_issued(&issued, json.then_some(&issued), out)?;
            }
            Self::Revoke { grant } => {
                let request = RevokeGrant {
                    grant: grant.trim().to_owned().into(),
                };
                let task = Client::connect(&socket).await?.call(request).await?;
                writeln!(
                    out,
                    "Revoked {} of {}.",
                    grant.trim(),
                    quoted(task.as_str())
                )?;
            }
        }
        Ok(())
    }
}

impl FileArgs {
    pub fn new(file: PathBuf, values: Vec<(String, String)>) -> Self {
        Self { file, values }
    }

    pub fn read(&self) -> anyhow::Result<GrantFile> {
        let mut source = GrantSource {
            text: read_text(&self.file)?,
            values: Default::default(),
        };
        for (name, value) in &self.values {
            ensure!(
                source.values.insert(name.clone(), value.clone()).is_none(),
                "--set gives {} twice",
                quoted(name)
            );
        }
        Ok(GrantFile {
            name: self.file.display().to_string(),
            source,
        })
    }
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
