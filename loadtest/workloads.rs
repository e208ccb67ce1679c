//! What is measured. A new workload is a variant here, with its unit and its arm in `measure`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::load::{Load, Timings, open_idle};
use crate::origin::{BULK_BYTES, Origin};
use crate::peers::{Passage, Proxy};
use crate::report::{Sample, Traffic, percentile};

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    /// Keep-alive 1 KiB reads, 64 clients
    Reads,
    /// The same, of an issue in a forge's API
    Forge,
    /// A new connection for each 1 KiB read, 16 clients
    Connections,
    /// 32 MiB downloads, 4 clients
    Bulk,
    /// The same, through a tunnel that is not opened
    Tunnel,
    /// Durable writes, 64 clients; a peer with no ledger serves keep-alive reads
    Writes,
    /// 1 KiB reads on one connection, against the same with no proxy
    Latency,
    /// Idle connections, each used once
    Memory,
}

#[derive(Clone, Copy)]
pub struct Effort {
    pub rounds: usize,
    pub length: Duration,
    idle_connections: usize,
}

impl Effort {
    pub const FULL: Self = Self {
        rounds: 3,
        length: Duration::from_secs(3),
        idle_connections: 10_000,
    };
    pub const QUICK: Self = Self {
        rounds: 1,
        length: Duration::from_secs(1),
        idle_connections: 500,
    };

    pub fn warm_up(self) -> Duration {
        self.length / 5
    }
}

impl Workload {
    /// The unit of a sample's cost.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Reads | Self::Forge | Self::Connections | Self::Writes => "CPU µs/request",
            Self::Bulk | Self::Tunnel => "CPU s/GiB",
            Self::Latency => "added p50 µs",
            Self::Memory => "KiB/connection",
        }
    }

    pub fn passage(self) -> Passage {
        match self {
            Self::Forge => Passage::Forge,
            Self::Tunnel => Passage::Opaque,
            _ => Passage::Plain,
        }
    }

    pub async fn measure(self, proxy: &Proxy, origin: &Origin, effort: Effort) -> Result<Sample> {
        const MICROSECONDS: f64 = 1e6;
        let reads = Load::repeating(&origin.small, 64);
        match self {
            Self::Writes if proxy.keeps_ledger => {
                cpu(proxy, Load::writes(reads.clients), effort, MICROSECONDS).await
            }
            Self::Reads | Self::Writes => cpu(proxy, reads, effort, MICROSECONDS).await,
            Self::Forge => {
                let load = Load::repeating(&origin.issue, reads.clients);
                cpu(proxy, load, effort, MICROSECONDS).await
            }
            Self::Connections => {
                let load = Load {
                    clients: 16,
                    reconnect: true,
                    most_requests: 10_000,
                    ..reads
                };
                cpu(proxy, load, effort, MICROSECONDS).await
            }
            Self::Bulk | Self::Tunnel => {
                let requests_in_a_gib = f64::from(1 << 30) / BULK_BYTES as f64;
                let load = Load::repeating(&origin.bulk, 4);
                cpu(proxy, load, effort, requests_in_a_gib).await
            }
            Self::Latency => added_latency(proxy, origin, effort).await,
            Self::Memory => idle_memory(proxy, origin, effort).await,
        }
    }
}

/// The proxy's CPU seconds for each request, times `scale`.
async fn cpu(proxy: &Proxy, load: Load, effort: Effort, scale: f64) -> Result<Sample> {
    load.run(&proxy.route, effort.warm_up()).await?;
    let before = proxy.process.cpu_seconds()?;
    let timings = load.run(&proxy.route, effort.length).await?;
    let spent = proxy.process.cpu_seconds()? - before;
    Ok(Sample {
        cost: spent / timings.each.len() as f64 * scale,
        traffic: Some(traffic(&timings)),
    })
}

async fn added_latency(proxy: &Proxy, origin: &Origin, effort: Effort) -> Result<Sample> {
    let load = Load::repeating(&origin.small, 1);
    load.run(&proxy.route, effort.warm_up()).await?;
    let direct = traffic(&load.run(&origin.direct, effort.length / 2).await?);
    let proxied = traffic(&load.run(&proxy.route, effort.length).await?);
    Ok(Sample {
        cost: proxied.p50 - direct.p50,
        traffic: Some(proxied),
    })
}

async fn idle_memory(proxy: &Proxy, origin: &Origin, effort: Effort) -> Result<Sample> {
    // These stay open, so that the measured ones cannot reuse their memory.
    let _warm = open_idle(&proxy.route, &origin.small, 100).await?;
    let before = proxy.process.resident_kib()?;
    let mut idle = open_idle(&proxy.route, &origin.small, effort.idle_connections).await?;
    let grown = proxy.process.resident_kib()? - before;
    for connection in &mut idle {
        let alive = connection.check(&origin.small).await;
        alive.context("an idle connection did not survive")?;
    }
    Ok(Sample {
        cost: grown / idle.len() as f64,
        traffic: None,
    })
}

pub fn traffic(timings: &Timings) -> Traffic {
    let micros = || timings.each.iter().map(|time| time.as_secs_f64() * 1e6);
    Traffic {
        rate: timings.each.len() as f64 / timings.total.as_secs_f64(),
        p50: percentile(micros(), 50).unwrap_or(f64::NAN),
        p99: percentile(micros(), 99).unwrap_or(f64::NAN),
    }
}
