//! The command line: one file a command.

mod approve;
mod approver;
mod attest;
mod cases;
mod check;
mod describe;
mod effects;
mod exchange;
mod explain;
mod grant;
mod init;
mod issued;
mod learn;
mod listeners;
mod patch;
mod report;
mod serve;
mod store;
mod task;
mod template;
mod verify;
mod writes;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::{FileKind, Settings};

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
    /// Run the proxy
    Serve,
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
    /// Record a check of a revision
    Attest(attest::Command),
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
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output has all that they wanted, as with `| head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let (config, out) = (cli.config.as_deref(), &mut io::stdout());
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
    };
    match cli.command {
        Command::Serve => serve::run(Settings::load(config)?, config),
        Command::Grant(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Effects(command) => {
            runtime()?.block_on(command.run(&Settings::load(config)?, out))
        }
        Command::Approver(command) => {
            runtime()?.block_on(command.run(&Settings::load(config)?, out))
        }
        Command::Exchange(command) => runtime()?.block_on(command.run(out)),
        Command::Openapi => print_json(&crate::admin::api::description(), out),
        Command::Writes(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Explain(command) => {
            runtime()?.block_on(command.run(&Settings::load(config)?, out))
        }
        Command::Learn(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Task(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Store(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Schema { of } => print_json(&of.schema(), out),
        Command::Init(command) => command.run(config, out),
        Command::Template(command) => command.run(out),
        Command::Completions { shell } => print_completions(shell, out),
        Command::Report(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Verify(command) => command.run(config, out),
        Command::Approve(command) => {
            runtime()?.block_on(command.run(&Settings::load(config)?, out))
        }
        Command::Approvals(command) => {
            runtime()?.block_on(command.run(&Settings::load(config)?, out))
        }
        Command::Attest(command) => runtime()?.block_on(command.run(&Settings::load(config)?, out)),
        Command::Check(command) => runtime()?.block_on(command.run(config, out)),
    }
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
