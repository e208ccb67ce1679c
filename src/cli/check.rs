//! `effectgate check`

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::anyhow;
use clap::Args;

use super::grant::{FileArgs, assignment};
use crate::{
    admin::{Client, api::CheckGrant},
    config::{Settings, SettingsFile, schema_of},
    effect::quoted,
};

#[derive(Args)]
pub struct Command {
    #[arg(required_unless_present = "cases")]
    file: Option<PathBuf>,
    /// Fill ${NAME} in the grant's strings, as a literal
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    values: Vec<(String, String)>,
    /// Run this table of requests against the grant, offline, and fail unless each gets its verdict
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
}

impl Command {
    pub async fn run(self, config: Option<&Path>, out: &mut impl Write) -> anyhow::Result<()> {
        let values = self.values;
        if let Some(cases) = &self.cases {
            return super::cases::run(cases, self.file, values, &Settings::load(config)?, out)
                .await;
        }
        let file = self.file.unwrap_or_default();
        let args = FileArgs { file, values };
        let file = args.read()?;
        let name = file.name.clone();
        if is_settings(&file.source.text) {
            let services = Settings::load(Some(&args.file))?.service_names();
            writeln!(out, "{name}: valid settings; services: {services}")?;
            writeln!(
                out,
                "Credentials and certificate files are read when `serve` starts."
            )?;
            return Ok(());
        }
        // A running broker knows the services in force; without one, the settings stand for them.
        let settings = Settings::load(config)?;
        let task = match Client::connect(&settings.state.admin_socket()).await {
            Ok(broker) => broker.call(CheckGrant(file)).await?,
            Err(_) => {
                let grant = file.source.read(&settings.declared());
                grant
                    .map_err(|mistake| anyhow!(mistake.render(&name, &file.source.text)))?
                    .task
            }
        };
        writeln!(out, "{name}: a valid grant for {}", quoted(task.as_str()))?;
        Ok(())
    }
}

/// Goes by as much of the file as parses, so that broken settings are reported as settings.
fn is_settings(text: &str) -> bool {
    let (table, _errors) = toml::de::DeTable::parse_recoverable(text);
    let has = |name: &str| table.get_ref().keys().any(|key| key.get_ref() == name);
    let schema = schema_of::<SettingsFile>();
    let mut keys = schema.as_value()["properties"]
        .as_object()
        .into_iter()
        .flatten();
    !has("task") && keys.any(|(key, _)| has(key))
}
