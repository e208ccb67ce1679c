//! Closed-loop load: each client sends its next request when it has its last answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::client::{Connection, Exchange, Route};
use crate::origin;

/// Numbers every request of the run, so that no two writes are alike.
static SERIAL: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Load {
    pub clients: usize,
    pub reconnect: bool,
    /// Ends a run early, before it uses up ports, disk or a grant's budget.
    pub most_requests: usize,
    pub exchange: Arc<dyn Fn(u64) -> Exchange + Send + Sync>,
}

/// How long each request took, and all of them together.
pub struct Timings {
    pub each: Vec<Duration>,
    pub total: Duration,
}

impl Load {
    pub fn repeating(exchange: &Exchange, clients: usize) -> Self {
        let exchange = exchange.clone();
        Self {
            clients,
            reconnect: false,
            most_requests: 500_000,
            exchange: Arc::new(move |_| exchange.clone()),
        }
    }

    pub fn writes(clients: usize) -> Self {
        Self {
            exchange: Arc::new(origin::write),
            ..Self::repeating(&origin::write(0), clients)
        }
    }

    pub async fn run(&self, route: &Arc<Route>, length: Duration) -> Result<Timings> {
        let start = Instant::now();
        let mut clients = JoinSet::new();
        for _ in 0..self.clients {
            clients.spawn(self.clone().client(route.clone(), start + length));
        }
        let mut each = Vec::new();
        while let Some(client) = clients.join_next().await {
            each.extend(client??);
        }
        let total = start.elapsed();
        Ok(Timings { each, total })
    }

    async fn client(self, route: Arc<Route>, end: Instant) -> Result<Vec<Duration>> {
        let mut connection = route.connect(0).await?;
        let mut times = Vec::new();
        loop {
            let exchange = (self.exchange)(serial());
            let start = Instant::now();
            if self.reconnect && !times.is_empty() {
                connection = route.connect(0).await?;
            }
            connection.check(&exchange).await?;
            times.push(start.elapsed());
            if Instant::now() >= end || times.len() >= self.most_requests / self.clients {
                return Ok(times);
            }
        }
    }
}

pub fn serial() -> u64 {
    SERIAL.fetch_add(1, Ordering::Relaxed)
}

/// Opens connections one by one, so that each is idle before the next, and uses each once.
pub async fn open_idle(
    route: &Route,
    exchange: &Exchange,
    count: usize,
) -> Result<Vec<Connection>> {
    let mut connections = Vec::with_capacity(count);
    for identity in 0..count {
        let mut connection = route.connect(identity).await?;
        connection.check(exchange).await?;
        connections.push(connection);
    }
    Ok(connections)
}
