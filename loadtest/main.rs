//! Runs effectgate and its peers side by side on loopback. `README.md` here has the method.

mod client;
mod database;
mod load;
mod nodes;
mod origin;
mod peers;
mod process;
mod pushes;
mod report;
mod soak;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

use origin::Origin;
use peers::Peer;
use process::Cores;
use workloads::{Effort, Workload};

/// As in the binary, since the inspection is measured in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// No single measurement may take longer, whatever a proxy does.
const PATIENCE: Duration = Duration::from_secs(120);

/// Benchmarks effectgate beside its peers.
#[derive(Parser)]
#[command(bin_name = "loadtest/run")]
struct Options {
    #[command(subcommand)]
    suite: Option<Suite>,
    /// The workloads to run [default: all]
    workloads: Vec<Workload>,
    /// The proxies to run, separated by commas; ratios are to the first
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "effectgate,squid,nginx,haproxy,mitmproxy"
    )]
    peers: Vec<Peer>,
    /// One short round: proves the set-up, but its figures are rough
    #[arg(long, global = true)]
    quick: bool,
    /// The effectgate to measure; a relative path starts at the checkout [default: the one just built]
    #[arg(long, global = true)]
    binary: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Suite {
    /// Measure the checks on pushes instead
    Pushes {
        /// The workloads to run [default: all]
        workloads: Vec<pushes::Workload>,
    },
    /// Measure the rate of durable writes on PostgreSQL instead
    Nodes,
    /// Keep a mixed load on one broker, and fail if its memory or descriptors keep growing
    Soak {
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=600))]
        minutes: u32,
        /// Keep the ledger in PostgreSQL
        #[arg(long)]
        postgres: bool,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    if !options.bench {
        return Ok(());
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the run ends its children and removes their files.
    tokio::select! {
        outcome = run(&options) => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(options: &Options) -> Result<()> {
    if let Some(binary) = &options.binary {
        peers::effectgate::choose(binary)?;
    }
    match &options.suite {
        None => compare_peers(options).await,
        Some(Suite::Pushes { workloads }) => measure_pushes(workloads, options.quick).await,
        Some(Suite::Nodes) => nodes::run(options.effort()).await,
        Some(Suite::Soak { minutes, postgres }) => soak::run(*minutes, *postgres).await,
    }
}

impl Options {
    fn effort(&self) -> Effort {
        if self.quick {
            Effort::QUICK
        } else {
            Effort::FULL
        }
    }
}

async fn measure_pushes(workloads: &[pushes::Workload], quick: bool) -> Result<()> {
    let effort = if quick {
        pushes::Effort::QUICK
    } else {
        pushes::Effort::FULL
    };
    for workload in or_all(workloads) {
        workload.run(effort).await?;
    }
    Ok(())
}

async fn compare_peers(options: &Options) -> Result<()> {
    let effort = options.effort();
    let cores = Cores::claim()?;
    let origin = Origin::start(Some(cores.load)).await?;
    for &workload in or_all(&options.workloads) {
        let (passage, mut peers) = (workload.passage(), options.peers.clone());
        peers.retain(|peer| peer.offers(workload));
        let mut samples = vec![Vec::new(); peers.len()];
        for round in 0..effort.rounds {
            // Each round starts with another peer, so that drift favours none.
            for turn in (round..round + peers.len()).map(|turn| turn % peers.len()) {
                let measure = async {
                    let proxy = peers[turn].start(&origin, cores.proxy, passage).await?;
                    let sample = workload.measure(&proxy, &origin, effort).await;
                    sample.with_context(|| proxy.process.last_words())
                };
                let sample = tokio::time::timeout(PATIENCE, measure).await;
                let sample = sample.unwrap_or_else(|late| Err(late.into()));
                let what = || format!("{} through {}", name(&workload), name(&peers[turn]));
                samples[turn].push(sample.with_context(what)?);
            }
        }
        report::print(workload, &peers, &samples);
    }
    Ok(())
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() {
        T::value_variants()
    } else {
        chosen
    }
}

/// What the command line calls a peer or a workload.
fn name(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value().unwrap_or_default();
    value.get_name().to_owned()
}
