//! Makes the namespaces, and sweeps the workspace once nothing runs in them any more.
//!
//! It is out of the command's sight and in a process group of its own, so the sweep takes place
//! even if the caller is killed.

use std::{fs, io, os::unix::process::CommandExt};

use anyhow::Context;
use nix::sched::{CloneFlags, unshare};
use rustix::process::{setpgid, setsid};
use serde::{Deserialize, Serialize};

use super::{channel::Channel, confine, locks::Lock, start_stage, sweep::Watch};
use crate::launch::Ending;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub ending: Result<Ending, String>,
    /// What the sweep did.
    pub notes: Vec<String>,
}

pub fn run() -> anyhow::Result<()> {
    close_inherited_files()?;
    let caller = Channel::inherited(io::stdin())?;
    let spaces = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS;
    let made = unshare(spaces).map_err(|error| format!("no namespace can be made: {error}"));
    // A caller that has hung up has its own reason to give.
    let Ok((watch, _)) = (caller.send(&made, &[])).and_then(|()| caller.receive::<Watch>()) else {
        return Ok(());
    };
    let locks = Vec::from_iter(watch.locks.iter().filter_map(|path| Lock::take(path)));
    let ending = keep(watch.shares_terminal).map_err(|error| format!("{error:#}"));
    let notes = watch.sweep();
    drop(locks);
    drop(caller.send(&Report { ending, notes }, &[]));
    Ok(())
}

fn keep(shares_terminal: bool) -> anyhow::Result<Ending> {
    confine::hand_down_capabilities()?;
    let (init, theirs) = Channel::pair()?;
    let mut command = start_stage("init");
    if !shares_terminal {
        setsid()?;
        command.process_group(0);
    }
    // On a thread of its own, which alone is bound to that namespace: the sweep starts git.
    let start = move || -> io::Result<_> {
        unshare(CloneFlags::CLONE_NEWPID)?;
        command.stdout(theirs).spawn()
    };
    let started = std::thread::spawn(start).join().ok();
    let mut child = started.context("the sandbox could not be started")??;
    if shares_terminal {
        setpgid(None, None)?;
    }
    // The kernel reports the end of the first process only when every other is gone.
    let status = child.wait()?;
    let ending = init.receive().map(|(ending, _)| ending);
    ending.with_context(|| format!("the sandbox ended early ({status})"))
}

/// One that leads to a socket or a folder would be a way out.
fn close_inherited_files() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = names.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    for number in Vec::from_iter(numbers.filter(|number| *number > 2)) {
        // The listing's own is closed already.
        let _ = nix::unistd::close(number);
    }
    Ok(())
}
