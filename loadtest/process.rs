//! Child processes: pinned to a core, measured through `/proc`, and always ended.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::lchown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process_group, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

const POLL: Duration = Duration::from_millis(10);
const NOBODY: u32 = 65534;

pub struct Cores {
    pub proxy: usize,
    /// Shared by the origin and this driver.
    pub load: usize,
}

impl Cores {
    /// Picks two cores, moves the driver to one, and lifts the limit on open files for all.
    pub fn claim() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let (Some(load), Some(proxy)) = (cores.next(), cores.next()) else {
            bail!("the benchmark needs two cores");
        };
        let mut own = CpuSet::new();
        own.set(load);
        sched_setaffinity(None, &own)?;
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        setrlimit(Resource::Nofile, files)?;
        Ok(Self { proxy, load })
    }
}

/// A server's temporary folder, before the server starts in it.
pub struct Home {
    folder: TempDir,
    unprivileged: bool,
}

impl Home {
    pub fn new() -> Result<Self> {
        Ok(Self {
            folder: TempDir::with_prefix("loadtest-")?,
            unprivileged: false,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.path().join(name), contents)?)
    }

    /// For a server that would leave root by itself, and so lose its parent-death signal.
    pub fn give_up_root(&mut self) -> Result<()> {
        self.unprivileged = rustix::process::geteuid().is_root();
        if self.unprivileged {
            lchown(self.path(), Some(NOBODY), Some(NOBODY))?;
        }
        Ok(())
    }

    /// A command that runs here, in a bare environment, and ends even if the driver is killed.
    pub fn command(&self, core: impl Into<Option<usize>>, program: &str) -> Command {
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=TERM");
        if let Some(core) = core.into() {
            command.args(["taskset", "--cpu-list", &core.to_string()]);
        }
        command.arg(program);
        command.current_dir(self.path()).stdin(Stdio::null());
        command.env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        if self.unprivileged {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn spawn(self, command: &mut Command) -> Result<Process> {
        let log = File::create(self.path().join("output.log"))?;
        command.stdout(log.try_clone()?).stderr(log);
        let child = command.process_group(0).spawn()?;
        Ok(Process { child, home: self })
    }
}

pub struct Process {
    child: Child,
    pub home: Home,
}

impl Process {
    /// Waits until the process prints `marker`, and gives the rest of that line.
    pub async fn wait_for(&mut self, marker: &str) -> Result<String> {
        let deadline = Instant::now() + Duration::from_secs(20);
        while self.child.try_wait()?.is_none() && Instant::now() < deadline {
            let output = self.output();
            let rest = output.split_once(marker).map(|(_, rest)| rest);
            if let Some((line, _)) = rest.and_then(|rest| rest.split_once('\n')) {
                return Ok(line.to_owned());
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("never printed {marker:?}; {}", self.last_words())
    }

    /// For a server that says nothing when it is ready.
    pub async fn wait_until_listening(&mut self, address: SocketAddr) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(20);
        let listening = format!(":{:04X} 00000000:0000 0A", address.port());
        while self.child.try_wait()?.is_none() && Instant::now() < deadline {
            if fs::read_to_string("/proc/net/tcp")?.contains(&listening) {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("never listened on {address}; {}", self.last_words())
    }

    pub fn last_words(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        let last = lines[lines.len().saturating_sub(10)..].join("\n");
        format!("the server's last output:\n{last}")
    }

    /// User and system time so far, with that of its helpers.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let mut ticks = 0;
        for pid in self.family()? {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
            let (_, fields) = stat.rsplit_once(") ").context("no name in stat")?;
            // proc_pid_stat(5), fields 14 to 17: its own times, and those of reaped children.
            for field in fields.split(' ').skip(11).take(4) {
                ticks += field.parse::<u64>()?;
            }
        }
        Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// Resident memory, with that of its helpers.
    pub fn resident_kib(&self) -> Result<f64> {
        let mut kib = 0.0;
        for pid in self.family()? {
            kib += kib_in(&format!("/proc/{pid}/smaps_rollup"), "Rss:")?;
        }
        Ok(kib)
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count())
    }

    /// The most that its own resident memory has been.
    pub fn peak_resident_kib(&self) -> Result<f64> {
        kib_in(&format!("/proc/{}/status", self.child.id()), "VmHWM:")
    }

    fn family(&self) -> Result<Vec<u32>> {
        let mut family = Vec::new();
        let mut waiting = vec![self.child.id()];
        while let Some(pid) = waiting.pop() {
            family.push(pid);
            for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
                // A thread may end between the listing and this read.
                let children = fs::read_to_string(thread?.path().join("children"));
                for child in children.unwrap_or_default().split_whitespace() {
                    waiting.push(child.parse()?);
                }
            }
        }
        Ok(family)
    }

    fn output(&self) -> String {
        fs::read_to_string(self.home.path().join("output.log")).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Asked first, because squid removes its shared memory only on an orderly exit.
        for signal in [Signal::TERM, Signal::KILL] {
            let deadline = Instant::now() + Duration::from_secs(5);
            let running = |child: &mut Child| matches!(child.try_wait(), Ok(None));
            if running(&mut self.child) {
                kill_process_group(Pid::from_child(&self.child), signal).ok();
            }
            while running(&mut self.child) && Instant::now() < deadline {
                std::thread::sleep(POLL);
            }
        }
    }
}

fn kib_in(file: &str, label: &str) -> Result<f64> {
    let text = fs::read_to_string(file)?;
    let mut words = text.split_whitespace().skip_while(|word| *word != label);
    Ok(words
        .nth(1)
        .with_context(|| format!("no {label} in {file}"))?
        .parse()?)
}

/// Runs a short command to its end and gives what it printed.
pub async fn output_of(command: Command) -> Result<Vec<u8>> {
    let mut command = tokio::process::Command::from(command);
    let output = command.kill_on_drop(true).output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let arguments = Vec::from_iter(command.as_std().get_args());
    ensure!(output.status.success(), "{arguments:?}: {complaint}");
    Ok(output.stdout)
}

/// For servers that cannot be given port 0.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
