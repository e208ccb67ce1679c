//! A command's hold on the broker: the one that is serving, or else one started for the purpose.
//!
//! Such a broker belongs to no single command. It ends with the last lease, whoever started it.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;

use super::host::{Request, Unready, Welcome};
use crate::config::{Exposed, Settings};

/// Longer than a broker that is stopping may take over its last writes.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Lease {
    stream: BufReader<UnixStream>,
    pub welcome: Welcome,
}

impl Lease {
    pub fn take(settings: &Settings, config: Option<&Path>) -> anyhow::Result<Self> {
        let began = Instant::now();
        loop {
            let stream = match UnixStream::connect(settings.state.lease_socket()) {
                Ok(stream) => stream,
                Err(_) => {
                    start_broker(config, &settings.exposed).context("no broker can be started")?
                }
            };
            let mut stream = BufReader::new(stream);
            let why = match receive(&mut stream) {
                Ok(Ok(welcome)) => return Self::begin(stream, welcome),
                Ok(Err(Unready::Failed(error))) => bail!("{error}"),
                // Another is starting or stopping.
                Ok(Err(Unready::Busy(error))) => error,
                Err(error) => error.to_string(),
            };
            ensure!(began.elapsed() < PATIENCE, "no broker answers: {why}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// For a command that works on what earlier runs have left, whether or not a broker is up.
    pub fn unless_unused(
        settings: &Settings,
        config: Option<&Path>,
    ) -> anyhow::Result<Option<Self>> {
        let has_had_runs = settings.state.on_demand_log().exists();
        has_had_runs
            .then(|| Self::take(settings, config))
            .transpose()
    }

    fn begin(stream: BufReader<UnixStream>, welcome: Welcome) -> anyhow::Result<Self> {
        ensure!(
            welcome.release == env!("CARGO_PKG_VERSION"),
            "the broker that is serving is effectgate {}; restart it with this release",
            welcome.release
        );
        Ok(Self { stream, welcome })
    }

    /// The outer error is the connection's, and the inner one the broker's.
    pub fn try_ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
    ) -> io::Result<anyhow::Result<T>> {
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        self.stream.get_ref().write_all(&line)?;
        let answer: Result<T, String> = receive(&mut self.stream)?;
        Ok(answer.map_err(anyhow::Error::msg))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> anyhow::Result<T> {
        self.try_ask(request).context("the broker did not answer")?
    }
}

/// The broker hangs up once it has revoked what this lease issued or, after the last, has ended.
impl Drop for Lease {
    fn drop(&mut self) {
        let stream = self.stream.get_ref();
        drop(stream.set_read_timeout(Some(PATIENCE)));
        drop(stream.shutdown(Shutdown::Write));
        drop(io::copy(&mut self.stream, &mut io::sink()));
    }
}

fn receive<T: DeserializeOwned>(stream: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    match stream.read_line(&mut line)? {
        0 => Err(io::Error::other("it hung up")),
        _ => Ok(serde_json::from_str(&line)?),
    }
}

/// Its standard input is the first lease.
fn start_broker(config: Option<&Path>, exposed: &Exposed) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["stage", "broker"]).args(&exposed.given);
    if let Some(config) = config {
        command.arg("--config").arg(std::path::absolute(config)?);
    }
    // It runs credential commands while the agent is at work.
    command.env("PATH", exposed.search_path());
    // By this, GitHub's runner ends a job's processes; other jobs may still need the broker.
    command.env_remove("RUNNER_TRACKING_ID");
    command.stdin(OwnedFd::from(theirs));
    let mut broker = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    std::thread::spawn(move || broker.wait());
    Ok(ours)
}
