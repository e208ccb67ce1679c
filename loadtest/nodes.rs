//! The rate of durable writes on PostgreSQL. Nothing here is pinned to a core.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, slice};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;

use crate::client::Route;
use crate::database::Database;
use crate::load::{Load, Timings};
use crate::origin::Origin;
use crate::peers::effectgate;
use crate::process::{Home, Process};
use crate::report::{Traffic, figure, percentile};
use crate::workloads::{Effort, traffic};

const CLIENTS: usize = 192;

/// How many nodes and tasks, and how many clients in all.
const LAYOUTS: [(usize, usize, usize); 5] = [
    (1, 1, 1),
    (1, 1, CLIENTS),
    (1, CLIENTS, CLIENTS),
    (3, 1, CLIENTS),
    (3, CLIENTS, CLIENTS),
];

struct Cluster {
    nodes: Vec<(Process, SocketAddr)>,
    database: Database,
}

pub async fn run(effort: Effort) -> Result<()> {
    let origin = Origin::start(None).await?;
    println!(
        "| nodes | tasks | clients | writes/s | range | p50 ms | p99 ms | nodes' CPU µs/write |\n{}|",
        "| --- ".repeat(8)
    );
    for (nodes, tasks, clients) in LAYOUTS {
        let cluster = Cluster::start(&origin, nodes).await?;
        let routes = cluster.routes(&origin, tasks, clients).await?;
        let rounds = cluster.measure(&routes, effort).await;
        let rounds = rounds.with_context(|| cluster.nodes[0].0.last_words())?;
        let rank = |rank, decimals, of: fn(&(Traffic, f64)) -> f64| {
            figure(percentile(rounds.iter().map(of), rank), decimals)
        };
        let [least, rate, most] = [0, 50, 100].map(|at| rank(at, 0, |it| it.0.rate));
        println!(
            "| {nodes} | {tasks} | {clients} | {rate} | {least} to {most} | {} | {} | {} |",
            rank(50, 1, |it| it.0.p50 / 1e3),
            rank(50, 1, |it| it.0.p99 / 1e3),
            rank(50, 0, |it| it.1 * 1e6),
        );
    }
    Ok(())
}

impl Cluster {
    async fn start(origin: &Origin, count: usize) -> Result<Self> {
        let database = Database::create().await?;
        let mut nodes: Vec<(Process, _)> = Vec::new();
        for _ in 0..count {
            let home = Home::new()?;
            if let Some((first, _)) = nodes.first() {
                copy_keys(&first.home, &home)?;
            }
            nodes.push(effectgate::serve_origin(home, None, &database.setting(), origin).await?);
        }
        Ok(Self { nodes, database })
    }

    /// One for each client. They take the tasks in turn, and the nodes too.
    async fn routes(
        &self,
        origin: &Origin,
        tasks: usize,
        clients: usize,
    ) -> Result<Vec<Arc<Route>>> {
        let mut issued = Vec::new();
        for task in 0..tasks {
            let grant = effectgate::grant(task, 30);
            issued.push(effectgate::issue(&self.nodes[0].0.home, &grant).await?);
        }
        let places = self.nodes.iter().cycle().zip(issued.iter().cycle());
        (places.take(clients))
            .map(|((_, address), task)| effectgate::route(origin, *address, slice::from_ref(task)))
            .collect()
    }

    /// Each round's traffic, and the nodes' CPU seconds for each write.
    async fn measure(&self, routes: &[Arc<Route>], effort: Effort) -> Result<Vec<(Traffic, f64)>> {
        let cpu = || -> Result<f64> { self.nodes.iter().map(|it| it.0.cpu_seconds()).sum() };
        let mut answered = write(routes, effort.warm_up()).await?.each.len();
        let mut rounds = Vec::new();
        for _ in 0..effort.rounds {
            let before = cpu()?;
            let timings = write(routes, 2 * effort.length).await?;
            answered += timings.each.len();
            rounds.push((
                traffic(&timings),
                (cpu()? - before) / timings.each.len() as f64,
            ));
        }
        let recorded = self.database.writes().await?;
        ensure!(
            recorded == answered,
            "{answered} writes were answered, and {recorded} recorded"
        );
        Ok(rounds)
    }
}

async fn write(routes: &[Arc<Route>], length: Duration) -> Result<Timings> {
    let (load, start) = (Load::writes(1), Instant::now());
    let clients = try_join_all(routes.iter().map(|route| load.run(route, length)));
    let clients = tokio::time::timeout(crate::PATIENCE, clients).await??;
    Ok(Timings {
        each: clients.into_iter().flat_map(|it| it.each).collect(),
        total: start.elapsed(),
    })
}

fn copy_keys(from: &Home, to: &Home) -> Result<()> {
    let (from, to) = (from.path().join("state"), to.path().join("state"));
    fs::create_dir(&to)?;
    fs::set_permissions(&to, fs::metadata(&from)?.permissions())?;
    for entry in fs::read_dir(&from)? {
        let name = entry?.file_name();
        let is_kind = |kind| name.as_encoded_bytes().ends_with(kind);
        if [b".key", b".pem", b".pub"]
            .into_iter()
            .any(|kind| is_kind(kind))
        {
            fs::copy(from.join(&name), to.join(&name))?;
        }
    }
    Ok(())
}
