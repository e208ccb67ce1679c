//! Limits on the memory and the processes of the whole sandbox.
//!
//! Control groups would need a delegation that CI runners seldom give, so this measures instead.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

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
    let is_the_commands = |entry: &fs::DirEntry| {
        let pid = (entry.file_name().to_str()).and_then(|name| name.parse::<u32>().ok());
        pid.is_some_and(|pid| pid != 1)
    };
    let processes = fs::read_dir("/proc")?.flatten().filter(is_the_commands);
    // A process that has just ended uses nothing.
    let with_status = |entry: fs::DirEntry| Some((entry.path(), read(&entry.path(), "status")?));
    let processes = Vec::from_iter(processes.filter_map(with_status));
    if let Some(most) = limits.memory
        && takes_more_than(most, &processes)?
    {
        return Ok(Some(Ending::Memory));
    }
    let threads = processes
        .iter()
        .map(|(_, status)| field(status, "Threads:"));
    let is_past = limits
        .processes
        .is_some_and(|most| threads.sum::<u64>() > most);
    Ok(is_past.then_some(Ending::Processes))
}

/// Each process is its folder in /proc, and its status.
fn takes_more_than(most: u64, processes: &[(PathBuf, String)]) -> io::Result<bool> {
    let scratch = statvfs("/tmp")?;
    let scratch = (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize;
    let unnamed = BTreeMap::from_iter(
        processes
            .iter()
            .flat_map(|(folder, _)| memory_files(folder)),
    );
    let is_past = |measure: fn(&(PathBuf, String)) -> [u64; 2]| {
        let (mut private, mut shared) = (0, 0);
        for [own, mapped] in processes.iter().map(measure) {
            (private, shared) = (private + own * 1024, shared + mapped * 1024);
        }
        // A file in memory is mostly mapped as well.
        scratch + private + shared.max(unnamed.values().sum()) > most
    };
    Ok(is_past(resident) && is_past(proportional))
}

/// Quick to read, but a page that forks share is counted for each of them.
fn resident((_, status): &(PathBuf, String)) -> [u64; 2] {
    ["RssAnon:", "RssShmem:"].map(|name| field(status, name))
}

fn proportional(process: &(PathBuf, String)) -> [u64; 2] {
    match fs::read_to_string(process.0.join("smaps_rollup")) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => resident(process),
        sums => {
            let sums = sums.unwrap_or_default();
            ["Pss_Anon:", "Pss_Shmem:"].map(|name| field(&sums, name))
        }
    }
}

/// The inode and size of each `memfd` that a process has open.
fn memory_files(process: &Path) -> impl Iterator<Item = (u64, u64)> {
    let files = fs::read_dir(process.join("fd"))
        .into_iter()
        .flatten()
        .flatten();
    files.filter_map(|file| {
        let name = file.path().read_link().ok()?;
        let is_in_memory = name.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        let about = is_in_memory.then(|| file.path().metadata().ok())??;
        Some((about.ino(), about.blocks() * 512))
    })
}

fn read(process: &Path, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(process.join(name)).ok()?).into())
}

fn field(status: &str, name: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(name));
    let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    number.unwrap_or(0)
}
