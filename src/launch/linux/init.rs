//! The first process inside: builds the sandbox, starts the command, and ends everything.

use std::{
    fs::{self, File},
    io,
    net::TcpListener,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            fs::{FileTypeExt, MetadataExt},
            process::ExitStatusExt,
        },
    },
    path::PathBuf,
    process::ExitStatus,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, getpgrp},
};
use rustix::{
    io::retry_on_intr,
    process::{WaitOptions, wait},
};
use serde::{Deserialize, Serialize};

use super::{channel::Channel, confine, layout::Layout, mounts, network, usage};
use crate::launch::{Ending, GRACE, Limits, Program};

/// How often the clock and the limits are looked at.
const TICK: Duration = Duration::from_millis(50);
const ITSELF: Pid = Pid::from_raw(1);
/// Inside a process namespace this means every other process of that namespace.
const EVERYONE: Pid = Pid::from_raw(-1);

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub layout: Layout,
    pub network: network::Plan,
    pub limits: Limits,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With its three standard streams.
    Start(Program),
    Signal(i32),
}

pub fn run() -> anyhow::Result<()> {
    ensure!(Pid::this() == ITSELF, "only `effectgate run` starts this");
    let caller = Channel::inherited(io::stdin())?;
    let keeper = Channel::inherited(io::stdout())?;
    let (plan, _) = caller.receive::<Plan>()?;
    match build(&plan) {
        Ok(doors) => {
            let doors = Vec::from_iter(doors.iter().map(AsFd::as_fd));
            caller.send(&Ok::<(), String>(()), &doors)?;
        }
        Err(error) => return Ok(caller.send(&Err::<(), _>(format!("{error:#}")), &[])?),
    }
    // What lies in a hidden folder has no cover of its own.
    let covers = plan.layout.vital_covers();
    let covers = Vec::from_iter(covers.filter(|path| path.symlink_metadata().is_ok()));
    let Ok((Order::Start(program), streams)) = caller.receive() else {
        return Ok(());
    };
    let ending = attend(&program, streams, caller, plan.limits, &covers)?;
    Ok(keeper.send(&ending, &[])?)
}

fn build(plan: &Plan) -> anyhow::Result<Vec<TcpListener>> {
    let doors = plan.network.build().context("its network can't be made")?;
    confine::forbid_user_namespaces().context("user namespaces can't be switched off inside")?;
    mounts::build(&plan.layout, plan.limits.memory)?;
    usage::limit(plan.limits)?;
    confine::give_up_privileges().context("privileges can't be given up")?;
    Ok(doors)
}

fn attend(
    program: &Program,
    streams: Vec<OwnedFd>,
    caller: Channel,
    limits: Limits,
    covers: &[&PathBuf],
) -> anyhow::Result<Ending> {
    let is_uncovered = || !covers.iter().all(|path| mounts::is_covered(path));
    if is_uncovered() {
        return Ok(Ending::Uncovered);
    }
    let streams = streams.into_iter().map(with_our_null);
    let Ok(streams) = streams.collect::<io::Result<Vec<_>>>()?.try_into() else {
        bail!("the command's streams did not arrive");
    };
    // Both threads start first, while the limit on processes is sure to leave room for them.
    let (to_reaper, started) = mpsc::sync_channel(1);
    let (to_relay, relayed) = mpsc::sync_channel(1);
    let (ended, ending) = mpsc::sync_channel(1);
    thread::spawn(move || started.recv().map(|command| ended.send(reap(command))));
    thread::spawn(move || relayed.recv().map(|command| relay(&caller, command)));
    let command = match program.command(streams).spawn() {
        Ok(child) => Pid::from_raw(child.id().cast_signed()),
        Err(error) => return Ok(program.not_started(&error, true)),
    };
    to_reaper.send(command)?;
    to_relay.send(command)?;
    let began = Instant::now();
    loop {
        match ending.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) => {}
            status => return Ok(Ending::Status(status??)),
        }
        if is_uncovered() {
            return Ok(Ending::Uncovered);
        }
        if let Some(ending) = usage::exceeded(limits)? {
            return Ok(ending);
        }
        if began.elapsed() >= program.time {
            let _ = kill(EVERYONE, Signal::SIGTERM);
            drop(ending.recv_timeout(GRACE));
            return Ok(Ending::Deadline);
        }
    }
}

/// Root could change the mode of the host's /dev/null through a stream. Ours is mounted read-only.
fn with_our_null(stream: OwnedFd) -> io::Result<OwnedFd> {
    let (stream, null) = (File::from(stream), "/dev/null");
    let about = stream.metadata()?;
    match about.file_type().is_char_device() && about.rdev() == fs::metadata(null)?.rdev() {
        true => Ok(File::options().read(true).write(true).open(null)?.into()),
        false => Ok(stream.into()),
    }
}

/// Collects orphans until the command itself ends, and gives its status as a shell would.
fn reap(command: Pid) -> io::Result<u8> {
    loop {
        if let Some((pid, status)) = retry_on_intr(|| wait(WaitOptions::empty()))?
            && pid.as_raw_pid() == command.as_raw()
        {
            return Ok(Ending::code(ExitStatus::from_raw(status.as_raw())));
        }
    }
}

fn relay(caller: &Channel, command: Pid) {
    while let Ok((Order::Signal(number), _)) = caller.receive() {
        // A shell acts on an interrupt only once its child has, so the whole group gets it.
        let to_group = number == Signal::SIGINT as i32 && getpgrp() == ITSELF;
        let whom = if to_group { Pid::from_raw(0) } else { command };
        let _ = kill(whom, Signal::try_from(number).ok());
    }
    // The caller is gone, and the kernel ends every process with this one.
    std::process::exit(1);
}
