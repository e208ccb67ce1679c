//! `effectgate attest`

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use sha2::{Digest as _, Sha256};

use super::{approve::Person, quick::QuickGrant, run::SandboxArgs};
use crate::{
    admin::{Client, api::ListEffects, approvals::Attest},
    config::Settings,
    effect::{Digest, Revision, TaskName, parse_duration},
    launch::{Checkout, Job, Lease},
    ledger::{CheckRun, Isolation, Run},
};

#[derive(Args)]
pub(super) struct Command {
    #[arg(long)]
    task: TaskName,
    /// The full id of the commit that was checked
    #[arg(long, value_name = "SHA")]
    revision: Revision,
    /// As the grant's `checks` name it
    #[arg(long, value_name = "NAME")]
    check: String,
    /// The result of a check that was run elsewhere
    #[arg(long, ignore_case = true, required_unless_present = "words")]
    #[arg(conflicts_with_all = ["Trial", "SandboxArgs"])]
    result: Option<Outcome>,
    #[command(flatten)]
    person: Person,
    #[command(flatten)]
    trial: Trial,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Running the check")]
struct Trial {
    /// The repository that has the revision: a folder, or a URL [default: the one you stand in]
    #[arg(long, value_name = "REPOSITORY")]
    from: Option<String>,
    /// Take this file or folder from the base instead, and let nothing change it
    #[arg(long, value_name = "PATH", requires = "base")]
    from_base: Vec<PathBuf>,
    /// The full id of that commit. A branch's name won't do, since the agent can move local ones
    #[arg(long, value_name = "SHA", requires = "from_base")]
    base: Option<Revision>,
    /// Grant the check a preset, such as npm. Without one it has no network
    #[arg(long = "use", value_name = "NAME", value_delimiter = ',')]
    presets: Vec<String>,
    /// The check fails if it takes longer [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Run this in isolation, on a clean checkout. It passes if it exits with 0
    #[arg(value_name = "COMMAND", last = true)]
    words: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Outcome {
    Pass,
    Fail,
}

impl Command {
    /// Gives the status of the check that it ran.
    pub async fn run(self, config: Option<&Path>, out: &mut impl Write) -> anyhow::Result<u8> {
        let source = Checkout::workspace_at(self.trial.from.as_deref());
        let source = source.filter(|_| self.result.is_none());
        let settings = &Settings::load_exposing(config, source.as_slice())?;
        let socket = settings.state.admin_socket();
        let (_lease, run) = match self.result {
            Some(_) => (Lease::unless_unused(settings, config)?, None),
            None => {
                let mut lease = Lease::take(settings, config)?;
                // A misspelt task shows before the check, not after it.
                let task = self.task.clone();
                Client::connect(&socket)
                    .await?
                    .call(ListEffects { task })
                    .await?;
                let run = self.try_out(settings, config, &mut lease).await?;
                (Some(lease), Some(run))
            }
        };
        let status = run.as_ref().map(|run| run.status);
        let attest = Attest {
            task: self.task,
            revision: self.revision,
            check: self.check,
            passed: self.result == Some(Outcome::Pass) || status == Some(0),
            speaker: self.person.into(),
            run,
        };
        let check = Client::connect(&socket).await?.call(attest).await?;
        let result = if check.passed { "passed" } else { "failed" };
        let (name, revision) = (&check.name, check.revision);
        drop(writeln!(
            out,
            "Recorded that {name:?} {result} for {revision}."
        ));
        Ok(status.unwrap_or(0) as u8)
    }

    async fn try_out(
        &self,
        settings: &Settings,
        config: Option<&Path>,
        lease: &mut Lease,
    ) -> anyhow::Result<CheckRun> {
        let Trial {
            from,
            from_base,
            base,
            presets,
            timeout,
            words,
        } = &self.trial;
        let checkout = Checkout::of(self.revision, from.as_deref(), &settings.exposed)?;
        let trusted = base.map(|base| checkout.take_from(base, from_base));
        let time = timeout.unwrap_or(Duration::from_secs(3600));
        let ttl = humantime::format_duration(time).to_string();
        let grant = QuickGrant::using(presets.clone(), "check", ttl)?;
        let grant = (!presets.is_empty()).then(|| grant.write(settings, &checkout.path));
        let job = Job {
            settings,
            config,
            grant: grant.transpose()?,
            run: Run {
                isolation: Isolation::Namespaces,
                ..Run::default()
            },
            words: words.iter().map(OsString::from).collect(),
            workspace: checkout.path.clone(),
            start: checkout.path.clone(),
            read: self.sandbox.read.clone(),
            write: Vec::new(),
            trusted: trusted.transpose()?.unwrap_or_default(),
            variables: self.sandbox.variables.clone(),
            limits: self.sandbox.limits(),
            time,
            announces: false,
            is_check: true,
        };
        let (output, writer) = io::pipe()?;
        let digest = std::thread::spawn(move || show_and_digest(output));
        let streams = [
            File::open("/dev/null")?.into(),
            writer.try_clone()?.into(),
            writer.into(),
        ];
        let ending = job.carry_out(lease, streams).await?.ending;
        let digest = digest
            .join()
            .map_err(|_| anyhow!("the check's output was lost"))?;
        ending
            .cause()
            .inspect(|cause| eprintln!("effectgate: {cause}"));
        Ok(CheckRun {
            command: words.clone(),
            status: ending.status().into(),
            output_digest: digest.context("the check's output can't be read")?,
        })
    }
}

fn show_and_digest(mut output: impl Read) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 * 1024]);
    while let length @ 1.. = output.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
        // The result does not depend on anyone's reading along.
        drop(io::stderr().write_all(&buffer[..length]));
    }
    Ok(hasher.into())
}
