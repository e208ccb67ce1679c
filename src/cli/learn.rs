//! `effectgate learn`

use std::{
    io::{BufReader, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow};
use clap::Args;
use jiff::Timestamp;

use super::grant::{FileArgs, assignment};
use crate::{
    admin::{
        Client,
        api::{GrantFile, ShowTask},
    },
    config::Settings,
    effect::TaskName,
    evidence::{AuditTrail, Lesson},
    grant::Occasion,
};

const INCOMPLETE: &str = "The audit log's oldest files are gone (limits.audit_files), and what the task did in their time is not in the draft.";

#[derive(Args)]
pub struct Command {
    /// The task whose requests to learn from
    #[arg(long, required_unless_present = "grant")]
    task: Option<TaskName>,
    /// The grant that the task ran under. Without it, the running broker gives the task's latest
    #[arg(long, value_name = "FILE")]
    grant: Option<PathBuf>,
    /// Fill ${NAME} in the grant's strings, as a literal
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment, requires = "grant")]
    values: Vec<(String, String)>,
    /// The audit log to read [default: all its files in the state folder]
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
    #[arg(long)]
    json: bool,
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let values = self.values;
        let GrantFile { name, source } = match self.grant {
            Some(file) => FileArgs { file, values }.read()?,
            None => {
                latest_grant(
                    self.task.clone().context("give --task or --grant")?,
                    settings,
                )
                .await?
            }
        };
        let declared = &settings.declared();
        let read = source.read(declared);
        let mut grant = read.map_err(|mistake| anyhow!(mistake.render(&name, &source.text)))?;
        grant.task = self.task.unwrap_or(grant.task);
        let credentialed = settings
            .services
            .iter()
            .filter(|service| service.has_credential());
        let ceiling = settings.read_ceiling()?;
        let lesson = Lesson {
            grant: &grant,
            source: &source,
            declared,
            ceiling: ceiling
                .as_ref()
                .map(|it| (it, Occasion::offline(Timestamp::now()))),
            credentialed: credentialed
                .map(|service| service.service.name.clone())
                .collect(),
        };
        let audit = match &self.audit {
            Some(file) => AuditTrail::of_file(file),
            None => AuditTrail::open(settings.state.path()),
        };
        let path = self.audit.unwrap_or_else(|| settings.state.audit_log());
        let audit = audit.with_context(|| format!("{} can't be read", path.display()))?;
        let mut draft = lesson.draft(BufReader::new(audit.lines))?;
        if audit.has_lost_its_start {
            draft.doubts.push(INCOMPLETE.into());
        }
        match draft {
            draft if self.json => super::print_json(&draft, out),
            draft => Ok(write!(out, "{draft}")?),
        }
    }
}

async fn latest_grant(task: TaskName, settings: &Settings) -> anyhow::Result<GrantFile> {
    let broker = Client::connect(&settings.state.admin_socket()).await;
    let broker = broker.context("without --grant FILE, the task's grant comes from the broker")?;
    let latest = broker.call(ShowTask { task }).await?.grant;
    Ok(GrantFile {
        name: latest.id.to_string(),
        source: latest.source,
    })
}
