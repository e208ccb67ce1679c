//! Limits on the memory and the processes of the whole sandbox.
//!
//! Control groups would need a delegation that CI runners seldom give, so this measures instead.

use std::{fs, io};

use rustix::{
    fs::statvfs,
    process::{Resource, Rlimit, setrlimit},
};

use crate::launch::{Ending, Limits};

/// The keeper, and the three threads of the first process.
const OUR_OWN: u64 = 4;

/// The kernel then refuses the process that would be one too many, to anyone but root.
pub fn limit(limits: Limits) -> io::Result<()> {
    if let Some(most) = limits.processes {
        let hard = rustix::process::getrlimit(Resource::Nproc).maximum;
        let most = Some(most.saturating_add(OUR_OWN).min(hard.unwrap_or(u64::MAX)));
        let (current, maximum) = (most, most);
        setrlimit(Resource::Nproc, Rlimit { current, maximum })?;
    }
    Ok(())
}

pub fn exceeded(limits: Limits) -> io::Result<Option<Ending>> {
    if limits.memory.is_none() && limits.processes.is_none() {
        return Ok(None);
    }
    let scratch = statvfs("/tmp")?;
    let mut memory = (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize;
    let mut threads = 0;
    for entry in fs::read_dir("/proc")?.flatten() {
        let pid = (entry.file_name().to_str()).and_then(|name| name.parse::<u32>().ok());
        if pid.is_some_and(|pid| pid != 1) {
            // A process that has just ended uses nothing.
            let status = fs::read(entry.path().join("status")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            memory += (field(&status, "RssAnon:") + field(&status, "RssShmem:")) * 1024;
            threads += field(&status, "Threads:");
        }
    }
    let is_past = |limit: Option<u64>, used| limit.is_some_and(|most| used > most);
    Ok(
        (is_past(limits.memory, memory).then_some(Ending::Memory)).or(is_past(
            limits.processes,
            threads,
        )
        .then_some(Ending::Processes)),
    )
}

fn field(status: &str, name: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(name));
    let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    number.unwrap_or(0)
}
