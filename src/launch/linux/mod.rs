//! The sandbox, made of kernel namespaces. Nothing outside this folder is particular to Linux.
//!
//! Three processes take part, each a fresh start of this program, so that none has to fork:
//! the caller draws up the [`layout`]; the [`keeper`] makes the namespaces and cleans up after
//! them; and [`init`], the first process inside, builds the layout and starts the command.

mod channel;
mod confine;
mod home;
mod init;
mod keeper;
mod layout;
mod locks;
mod mounts;
mod network;
mod remains;
mod survey;
mod sweep;
mod usage;

use std::{
    fs,
    net::TcpListener,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use nix::sys::signal::{SigSet, Signal};
use rustix::{
    io::Errno,
    process::{getegid, geteuid, getpgrp, test_kill_process_group},
    termios::{tcgetpgrp, tcsetpgrp},
};

use super::{Ending, Program, Wishes, signals};
use crate::ingress::handover::Kind;
use channel::Channel;
use init::Order;

const HOW_TO_ALLOW: &str = "Isolation takes Linux 5.11 or later, with user namespaces.
  On Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  In Docker: --security-opt with seccomp=unconfined, apparmor=unconfined and systempaths=unconfined
  If something else already confines the command, pass --no-isolation to `run`.";

/// A sandbox that stands ready for its command. Dropping it ends all that runs inside.
pub struct Sandbox {
    keeper: Child,
    channel: Arc<Channel>,
    proxy: TcpListener,
    transparent: Vec<OwnedFd>,
    home: PathBuf,
}

/// Runs the part that `effectgate stage NAME` was started for.
pub fn stage(name: &str) -> anyhow::Result<()> {
    match name {
        "keeper" => keeper::run(),
        _ => init::run(),
    }
}

impl Sandbox {
    pub fn prepare(wishes: &Wishes) -> anyhow::Result<Self> {
        let (layout, watch) = layout::draw_up(wishes)?;
        let (channel, theirs) = Channel::pair()?;
        let keeper = start_stage("keeper").stdin(theirs).spawn()?;
        let home = layout.home.clone();
        let plan = init::Plan {
            layout,
            network: network::Plan::for_origins(&wishes.origins),
            limits: wishes.limits,
        };
        let answer = || {
            let (answer, sockets) = channel.receive::<Result<(), String>>()?;
            answer.map(|()| sockets).map_err(anyhow::Error::msg)
        };
        let build = || {
            answer()?;
            map_ids(keeper.id()).context("user ids can't be mapped")?;
            channel.send(&watch, &[])?;
            channel.send(&plan, &[])?;
            answer()
        };
        let mut transparent = build().map_err(|cause| {
            anyhow!("the command can't be isolated here: {cause:#}\n{HOW_TO_ALLOW}")
        })?;
        let proxy = transparent.pop().context("the sandbox has no proxy port")?;
        Ok(Self {
            keeper,
            channel: channel.into(),
            proxy: proxy.into(),
            transparent,
            home,
        })
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn proxy_port(&self) -> std::io::Result<u16> {
        Ok(self.proxy.local_addr()?.port())
    }

    /// The listeners inside, for the broker to serve.
    pub fn doors(&self) -> Vec<(Kind, BorrowedFd<'_>)> {
        let transparent = (self.transparent.iter()).map(|door| (Kind::Transparent, door.as_fd()));
        transparent
            .chain([(Kind::Proxy, self.proxy.as_fd())])
            .collect()
    }

    /// When this returns, no process is left inside.
    pub async fn run(&self, program: Program, streams: [OwnedFd; 3]) -> anyhow::Result<Ending> {
        let signals = signals::Relay::new(&streams)?.with_the_terminals()?;
        let streams = streams.each_ref().map(AsFd::as_fd);
        self.channel.send(&Order::Start(program), &streams)?;
        let channel = self.channel.clone();
        let ended = tokio::task::spawn_blocking(move || channel.receive::<keeper::Report>());
        let pass_on = |signal| drop(self.channel.send(&Order::Signal(signal), &[]));
        let (report, _) = signals.during(ended, pass_on).await??;
        take_back_terminal();
        for note in &report.notes {
            eprintln!("effectgate: {}", note.escape_debug());
        }
        report.ending.map_err(|error| anyhow!(error))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.channel.hang_up();
        drop(self.keeper.wait());
    }
}

/// A shell inside takes the foreground, and can't return it to a process group that it can't see.
fn take_back_terminal() {
    let Ok(holder) = tcgetpgrp(std::io::stderr()) else {
        return;
    };
    // From the background, the change would otherwise stop this process.
    let stop = SigSet::from(Signal::SIGTTOU);
    if test_kill_process_group(holder) == Err(Errno::SRCH) && stop.thread_block().is_ok() {
        let _ = tcsetpgrp(std::io::stderr(), getpgrp());
        let _ = stop.thread_unblock();
    }
}

fn start_stage(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("effectgate").args(["stage", name]);
    command.env_clear().current_dir("/");
    command
}

/// Everyone stays who they are. Root sees every owner, as it does outside; others only themselves.
fn map_ids(pid: u32) -> std::io::Result<()> {
    let write = |name: &str, text: &str| fs::write(format!("/proc/{pid}/{name}"), text);
    if !geteuid().is_root() {
        write("setgroups", "deny")?;
        write("uid_map", &format!("{0} {0} 1", geteuid().as_raw()))?;
        return write("gid_map", &format!("{0} {0} 1", getegid().as_raw()));
    }
    for name in ["uid_map", "gid_map"] {
        let own = fs::read_to_string(format!("/proc/self/{name}"))?;
        let same = own.lines().filter_map(|line| {
            let mut numbers = line.split_whitespace();
            let (first, count) = (numbers.next()?, numbers.nth(1)?);
            Some(format!("{first} {first} {count}\n"))
        });
        write(name, &same.collect::<String>())?;
    }
    Ok(())
}
