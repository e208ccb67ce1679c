//! `effectgate writes`

use std::io::Write;

use clap::Subcommand;

use super::Reason;
use crate::{
    admin::{
        Client,
        api::{ShowWrites, SwitchWrites},
    },
    config::Settings,
    ledger::Stop,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Stop every task's writes. None is admitted once this returns; reads go on
    Stop(Reason),
    /// Let writes go on
    Resume(Reason),
    /// Say whether writes are stopped
    Status,
}

impl Command {
    pub async fn run(self, settings: &Settings, out: &mut impl Write) -> anyhow::Result<()> {
        let broker = Client::connect(&settings.state.admin_socket()).await?;
        let before = match &self {
            Self::Stop(reason) | Self::Resume(reason) => {
                let (stop, note) = (matches!(self, Self::Stop(_)), reason.note());
                broker.call(SwitchWrites { stop, note }).await?
            }
            Self::Status => broker.call(ShowWrites {}).await?,
        };
        match (self, before) {
            (Self::Stop(_), None) => writeln!(
                out,
                "All writes are stopped until `effectgate writes resume`. Any that were already admitted will finish."
            )?,
            (Self::Resume(_), Some(_)) => writeln!(out, "Writes go on.")?,
            (_, None) => writeln!(out, "Writes are not stopped.")?,
            (_, Some(Stop { since, note })) => {
                let note = note.escape_debug();
                writeln!(out, "All writes have been stopped since {since:.0}, {note}")?;
            }
        }
        Ok(())
    }
}
