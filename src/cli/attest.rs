//! `effectgate attest`

use std::io::Write;

use clap::{Args, ValueEnum};

use super::approve::Person;
use crate::{
    admin::{Client, approvals::Attest},
    config::Settings,
    effect::{Revision, TaskName},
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
    #[arg(long, ignore_case = true)]
    result: Outcome,
    #[command(flatten)]
    person: Person,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Outcome {
    Pass,
    Fail,
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let attest = Attest {
            task: self.task,
            revision: self.revision,
            check: self.check,
            passed: self.result == Outcome::Pass,
            speaker: self.person.into(),
            run: None,
        };
        let broker = Client::connect(&settings.state.admin_socket()).await?;
        let check = broker.call(attest).await?;
        let result = if check.passed { "passed" } else { "failed" };
        let (name, revision) = (&check.name, check.revision);
        Ok(writeln!(
            out,
            "Recorded that {name:?} {result} for {revision}."
        )?)
    }
}
