//! The command line: one file a command.

mod approve;
mod approver;
mod assemble;
mod attest;
mod cases;
mod ceiling_cases;
mod check;
mod describe;
mod doctor;
mod effects;
mod exchange;
mod explain;
mod grant;
mod init;
mod issued;
mod keys;
mod learn;
mod listeners;
mod patch;
mod quick;
mod reload;
mod report;
mod run;
mod runner;
mod serve;
mod store;
mod task;
mod template;
mod verify;
mod writes;

use std::{
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::{
    config::{FileKind, Settings},
    launch::{self, Lease},
};

/// An egress proxy that brokers the effects of AI agents.
#[derive(Parser)]
#[command(name = "effectgate", version)]
struct Cli {
    /// The operator's settings. Without it, every setting has its default
    #[arg(long, global = true, value_name = "FILE", env = "EFFECTGATE_CONFIG")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command under a grant, with effectgate as its only way out
    Run(Box<run::Command>),
    /// Run the proxy
    Serve,
    /// Have the running proxy read its settings, certificates and keys again
    Reload,
    /// Rotate the CA and the signing keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Give a task authority, or take it away
    #[command(subcommand)]
    Grant(grant::Command),
    /// In a CI job: trade its identity token for a task token, and print the variables
    Exchange(exchange::Command),
    /// See where a task stands, or raise one of its budgets
    #[command(subcommand)]
    Task(task::Command),
    /// See, settle and undo what a task has written
    #[command(subcommand)]
    Effects(effects::Command),
    /// Approve a waiting write, or exactly one revision
    Approve(approve::ApproveCommand),
    /// See what waits for approval, reject it, or withdraw an approval
    #[command(subcommand)]
    Approvals(approve::Command),
    /// Run a check of a revision, or record one that was run elsewhere
    Attest(Box<attest::Command>),
    /// Stop all writes at once, or let them go on
    #[command(subcommand)]
    Writes(writes::Command),
    /// Back the ledger up, restore it, or move it to PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
    /// Write first settings and a grant for the repository that you stand in
    Init(init::Command),
    /// Print a grant for a usual kind of task, or a starter ceiling
    Template(template::Command),
    /// Print a task's record, or figures over many tasks
    Report(report::Command),
    /// Check a signed record offline, and recheck what it says happened
    Verify(verify::Command),
    /// Prove the set-up: the sandbox, trust, and each credential
    Doctor(doctor::Command),
    /// Validate a grant, a ceiling or settings
    Check(check::Command),
    /// Say offline what a request would get under a grant, and why
    Explain(Box<explain::Command>),
    /// Draft the narrowest grant from a task's audit trail, and list what it never used
    Learn(learn::Command),
    /// Print the JSON Schema of a kind of file, for editors
    Schema { of: FileKind },
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Say who may log in to the review page
    #[command(subcommand)]
    Approver(approver::Command),
    /// Print the OpenAPI description of the admin API
    Openapi,
    /// One of the processes that `run` starts
    #[command(hide = true)]
    Stage {
        name: String,
        writable: Vec<PathBuf>,
    },
}

/// Goes on the record with an operator's act.
#[derive(Args)]
pub struct Reason {
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    why: String,
    /// Who says so
    #[arg(
        long,
        value_name = "NAME",
        env = "USER",
        default_value = "the operator"
    )]
    who: String,
}

impl Reason {
    fn note(&self) -> String {
        format!("by {}: {}", self.who, self.why)
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // As with `env` and `timeout`, so that it is not taken for the command's own.
    let failure = if matches!(cli.command, Command::Run(_)) {
        125
    } else {
        1
    };
    match run(cli) {
        Ok(status) => status.into(),
        // Whoever read the output has all that they wanted, as with `| head`.
        Err(error)
            if failure == 1
                && error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(failure)
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<u8> {
    let (config, out) = (cli.config.as_deref(), &mut io::stdout());
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
    };
    // These read what earlier runs have left, when the broker of those has long ended.
    let _lease = match cli.command {
        Command::Task(_)
        | Command::Effects(_)
        | Command::Learn(_)
        | Command::Approve(_)
        | Command::Approvals(_)
        | Command::Writes(_) => Lease::unless_unused(&Settings::load_or_state(config)?.0, config)?,
        _ => None,
    };
    let done = match cli.command {
        Command::Run(command) => return runtime()?.block_on(command.run(config)),
        Command::Attest(command) => return runtime()?.block_on(command.run(config, out)),
        Command::Doctor(command) => return runtime()?.block_on(command.run(config, out)),
        Command::Stage { name, writable } if name == "broker" => {
            serve::run_on_demand(config, &writable)
        }
        Command::Stage { name, .. } => launch::stage(&name),
        Command::Serve => serve::run(Settings::load(config)?, config),
        Command::Reload => runtime()?.block_on(reload::run(config, out)),
        Command::Keys(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Grant(command) => runtime()?.block_on(command.run(&for_admin(config)?, out)),
        Command::Effects(command) => runtime()?.block_on(command.run(&for_admin(config)?, out)),
        Command::Approver(command) => runtime()?.block_on(command.run(&for_admin(config)?, out)),
        Command::Exchange(command) => runtime()?.block_on(command.run(out)),
        Command::Openapi => print_json(&crate::admin::api::description(), out),
        Command::Writes(command) => runtime()?.block_on(command.run(&for_admin(config)?, out)),
        Command::Explain(command) => {
            runtime()?.block_on(command.run(&Settings::load(config)?, out))
        }
        Command::Learn(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Task(command) => runtime()?.block_on(command.run(&for_admin(config)?, out)),
        Command::Store(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Schema { of } => print_json(&of.schema(), out),
        Command::Init(command) => command.run(config, out),
        Command::Template(command) => command.run(out),
        Command::Completions { shell } => print_completions(shell, out),
        Command::Report(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Verify(command) => command.run(config, out),
        Command::Approve(command) => runtime()?.block_on(command.run(&for_admin(config)?, out)),
        Command::Approvals(command) => runtime()?.block_on(command.run(&for_admin(config)?, out)),
        Command::Check(command) => runtime()?.block_on(command.run(config, out)),
    };
    done.map(|()| 0)
}

/// For a command that only calls the broker, which goes on serving while its settings are faulty.
fn for_admin(config: Option<&Path>) -> anyhow::Result<Settings> {
    let (settings, fault) = Settings::load_or_state(config)?;
    if let Some(fault) = fault {
        let state = settings.state.path().display();
        eprintln!("warning: {fault:#}\nGoing on with the broker that serves from {state}.\n");
    }
    Ok(settings)
}

fn print_completions(shell: clap_complete::Shell, out: &mut impl io::Write) -> anyhow::Result<()> {
    // The library panics if it can't write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "effectgate", &mut script);
    Ok(out.write_all(&script)?)
}

fn print_json(value: &impl serde::Serialize, out: &mut impl io::Write) -> anyhow::Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string_pretty(value)?)?)
}
