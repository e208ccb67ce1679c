//! `effectgate run`

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use clap::{ArgGroup, Args};

use super::{describe::RunArgs, grant::FileArgs, quick::QuickGrant};
use crate::{
    config::Settings,
    launch::{Job, Lease, Limits, Summary, own_streams, workspace_of},
    ledger::Isolation,
};

/// With `--fail-on-refusal`, of a command that succeeded although something was refused.
const REFUSED: u8 = 3;

#[derive(Args)]
#[command(group = ArgGroup::new("authority").args(["grant", "repo", "presets"]).required(true).multiple(true))]
#[command(after_help = "Example:
  effectgate run --repo acme/parser --branch agent/fix-1234 --issue 1234 --use anthropic -- claude -p 'fix #1234'")]
pub(super) struct Command {
    /// The grant to run under
    #[arg(long, value_name = "FILE", conflicts_with = "QuickGrant")]
    grant: Option<PathBuf>,
    /// Fill ${NAME} in the grant's strings, as a literal
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = super::grant::assignment, requires = "grant")]
    values: Vec<(String, String)>,
    /// Exit with 3 if the command succeeded but something was refused
    #[arg(long)]
    fail_on_refusal: bool,
    /// Run the command as it is, in a sandbox of your own. This goes on the record
    #[arg(long, conflicts_with_all = ["read", "write", "memory", "processes"])]
    no_isolation: bool,
    /// The command, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
    #[command(flatten)]
    quick: QuickGrant,
    #[command(flatten)]
    sandbox: SandboxArgs,
    /// Let the command change this file or folder, besides the workspace
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
#[command(next_help_heading = "The sandbox")]
pub(super) struct SandboxArgs {
    /// Pass this variable on, or set it
    #[arg(long = "env", value_name = "NAME[=VALUE]")]
    pub variables: Vec<String>,
    /// Let the command read this file or folder, besides the system and the toolchains
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// End the command if its processes and temporary files take more, such as 4G
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// The most processes and threads that the command may have
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    processes: Option<u64>,
}

impl Command {
    pub async fn run(self, config: Option<&Path>) -> anyhow::Result<u8> {
        let start = env::current_dir()?;
        let workspace = workspace_of(&start);
        let writable = match self.no_isolation {
            true => Vec::new(),
            false => [std::slice::from_ref(&workspace), &self.write].concat(),
        };
        let settings = &Settings::load_exposing(config, &writable)?;
        (settings.unread()).for_each(|warning| eprintln!("warning: {warning}"));
        let grant = match self.grant.clone() {
            Some(file) => FileArgs::new(file, self.values).read()?,
            None => self.quick.write(settings, &workspace)?,
        };
        let isolation = match self.no_isolation {
            true => Isolation::None,
            false => Isolation::Namespaces,
        };
        let job = Job {
            settings,
            config,
            grant: Some(grant),
            run: self.run.describe(isolation),
            words: self.words,
            trusted: Vec::from_iter(self.grant.map(|file| start.join(file))),
            workspace,
            start,
            write: self.write,
            limits: self.sandbox.limits(),
            read: self.sandbox.read,
            variables: self.sandbox.variables,
            time: Duration::MAX,
            announces: true,
            is_check: false,
        };
        let mut lease = Lease::take(settings, config)?;
        let finished = job.carry_out(&mut lease, own_streams()?).await?;
        let (status, mut errors) = (finished.ending.status(), std::io::stderr());
        // Whoever reads our messages may have gone, and the status matters more.
        if let Some(cause) = finished.ending.cause() {
            drop(writeln!(errors, "effectgate: {cause}"));
        }
        let summary = finished.summary.context("the broker gave no summary")?;
        drop(write!(errors, "{}", summary.text()));
        if let Err(error) = add_to_job_summary(&summary) {
            drop(writeln!(
                errors,
                "warning: the job summary can't be written: {error}"
            ));
        }
        let is_refused = self.fail_on_refusal && !summary.refusals.is_empty();
        Ok(if is_refused && status == 0 {
            REFUSED
        } else {
            status
        })
    }
}

impl SandboxArgs {
    pub fn limits(&self) -> Limits {
        Limits {
            memory: self.memory,
            processes: self.processes,
        }
    }
}

/// GitHub's, Gitea's and Forgejo's runners all name the file so.
fn add_to_job_summary(summary: &Summary) -> std::io::Result<()> {
    let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let mut file = File::options().append(true).create(true).open(path)?;
    file.write_all(summary.markdown().as_bytes())
}

fn size(text: &str) -> Result<u64, &'static str> {
    const LEAST: u64 = 8 << 20;
    let upper = text.to_ascii_uppercase();
    let short = upper.trim_end_matches(['I', 'B']);
    let unit = ["K", "M", "G", "T"].into_iter().zip(1..);
    let mut scaled = unit.filter_map(|(unit, power)| Some((short.strip_suffix(unit)?, power)));
    let (digits, power) = scaled.next().unwrap_or((short, 0));
    let bytes =
        (digits.parse::<u64>().ok()).and_then(|count| count.checked_mul(1024_u64.pow(power)));
    (bytes.filter(|bytes| *bytes >= LEAST))
        .ok_or("expected a size of 8M or more, such as 512M or 4G")
}
