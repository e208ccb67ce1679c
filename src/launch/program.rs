//! The command to run, and the ways in which it can end.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::{Command, ExitStatus},
    time::Duration,
};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};

use super::{GRACE, signals};

#[derive(Serialize, Deserialize)]
pub struct Program {
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    /// Until the deadline.
    pub time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Status(u8),
    /// With the status that a shell gives for that.
    NotStarted(u8),
    Deadline,
    Memory,
    Processes,
    /// A file that a mount protected was replaced from outside.
    Uncovered,
}

impl Program {
    pub fn command(&self, [input, output, errors]: [OwnedFd; 3]) -> Command {
        let mut words = self.words.iter();
        let mut command = Command::new(words.next().cloned().unwrap_or_default());
        command.args(words).env_clear();
        command.envs(self.variables.iter().cloned());
        command.stdin(input).stdout(output).stderr(errors);
        command
    }

    pub fn not_started(&self, error: &io::Error, is_isolated: bool) -> Ending {
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        let advice = match is_missing && is_isolated {
            true => {
                "; if it or its interpreter lies outside the workspace and PATH, add --read FOLDER"
            }
            false => "",
        };
        let name = self.words.first().cloned().unwrap_or_default();
        drop(writeln!(
            io::stderr(),
            "effectgate: {name:?} can't be run: {error}{advice}"
        ));
        Ending::NotStarted(if is_missing { 127 } else { 126 })
    }

    /// With no sandbox, the deadline reaches only what stays in the command's process group.
    pub async fn run_unconfined(self, streams: [OwnedFd; 3]) -> anyhow::Result<Ending> {
        let (relay, has_own_group) = (
            signals::Relay::new(&streams)?,
            !signals::shares_terminal(&streams),
        );
        let mut command = tokio::process::Command::from(self.command(streams));
        if has_own_group {
            command.process_group(0);
        }
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => return Ok(self.not_started(&error, false)),
        };
        drop(command);
        let relay = relay.with_the_terminals()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let pid = pid.context("the command has no process id")?;
        let send = |signal| {
            let _ = match has_own_group {
                true => kill_process_group(pid, signal),
                false => kill_process(pid, signal),
            };
        };
        let work = async {
            if let Ok(status) = tokio::time::timeout(self.time, child.wait()).await {
                return Ok(Ending::Status(Ending::code(status?)));
            }
            send(Signal::TERM);
            if tokio::time::timeout(GRACE, child.wait()).await.is_err() || has_own_group {
                send(Signal::KILL);
            }
            child.wait().await?;
            Ok(Ending::Deadline)
        };
        let pass_on = |number| Signal::from_named_raw(number).into_iter().for_each(send);
        relay.during(work, pass_on).await
    }
}

impl Ending {
    /// As a shell gives it.
    pub fn code(status: ExitStatus) -> u8 {
        let by_signal = status.signal().map(|signal| 128 + signal);
        status.code().or(by_signal).unwrap_or(1) as u8
    }

    /// 124 is what `timeout` gives, and 137 what a kill does.
    pub fn status(self) -> u8 {
        match self {
            Self::Status(status) | Self::NotStarted(status) => status,
            Self::Deadline => 124,
            Self::Memory | Self::Processes | Self::Uncovered => 137,
        }
    }

    /// Why effectgate ended the command, if it did.
    pub fn cause(self) -> Option<&'static str> {
        match self {
            Self::Status(_) | Self::NotStarted(_) => None,
            Self::Uncovered => Some(
                "The command was ended because a file that it must not read or change was replaced from outside. Run it again.",
            ),
            Self::Deadline => Some("The command was ended at its deadline."),
            Self::Memory => Some("The command was ended for using more than --memory allows."),
            Self::Processes => {
                Some("The command was ended for having more than --processes allows.")
            }
        }
    }
}
