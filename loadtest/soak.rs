//! A mixed load at a fixed rate on one broker, whose memory and descriptors must level off.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::client::{Connection, Exchange, Route};
use crate::database::Database;
use crate::load::{Load, serial};
use crate::origin::{self, Origin};
use crate::peers::effectgate;
use crate::process::{Home, Process};
use crate::report::{figure, percentile};
use crate::{PATIENCE, name};

/// Enough to fill the ledger's cache, which would otherwise pass for a leak.
const WRITES_BEFORE: usize = 30_000;

/// The soak is cut into so many parts, and the last is compared with the middle one.
const PARTS: usize = 5;
const MOST_GROWTH_MIB: f64 = 4.0;
const MOST_GROWTH_DESCRIPTORS: f64 = 8.0;

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Reads,
    Connections,
    Streams,
    AbandonedStreams,
    Writes,
    Refusals,
    Grants,
}

impl Kind {
    /// How many clients, and how many times a minute each acts at most.
    fn pace(self) -> (usize, u32) {
        match self {
            Self::Reads => (8, 1800),
            Self::Connections => (2, 600),
            Self::Streams => (8, 20),
            Self::AbandonedStreams => (2, 60),
            Self::Writes => (8, 360),
            Self::Refusals => (2, 900),
            Self::Grants => (1, 120),
        }
    }
}

struct Soak {
    origin: Origin,
    broker: Process,
    address: SocketAddr,
    /// Of the task that lasts throughout.
    route: Arc<Route>,
    counts: RefCell<BTreeMap<String, u64>>,
}

struct Sample {
    mib: f64,
    descriptors: f64,
}

pub async fn run(minutes: u32, on_postgres: bool) -> Result<()> {
    let store = match on_postgres {
        true => Database::create().await?.setting(),
        false => String::new(),
    };
    let origin = Origin::start(None).await?;
    let (broker, address) = effectgate::serve_origin(Home::new()?, None, &store, &origin).await?;
    let task = effectgate::issue(&broker.home, &effectgate::grant(0, minutes + 10)).await?;
    let soak = Soak {
        route: effectgate::route(&origin, address, &[task])?,
        origin,
        broker,
        address,
        counts: RefCell::default(),
    };
    let samples = soak.run(60 * minutes).await;
    let samples = samples.with_context(|| soak.broker.last_words())?;
    for (kind, count) in soak.counts.take() {
        println!("{kind}: {count}");
    }
    judge(&samples)
}

impl Soak {
    async fn run(&self, seconds: u32) -> Result<Vec<Sample>> {
        let filling = Load {
            most_requests: WRITES_BEFORE,
            ..Load::writes(64)
        };
        eprintln!("{WRITES_BEFORE} writes first, then {seconds} s of the mix");
        timeout(3 * PATIENCE, filling.run(&self.route, 2 * PATIENCE)).await??;
        let end = Instant::now() + Duration::from_secs(seconds.into());
        let kinds = Kind::value_variants().iter();
        let clients =
            kinds.flat_map(|&kind| (0..kind.pace().0).map(move |_| self.client(kind, end)));
        let (_, samples) = tokio::try_join!(try_join_all(clients), self.sample(seconds))?;
        Ok(samples)
    }

    async fn client(&self, kind: Kind, end: Instant) -> Result<()> {
        let mut turns = interval(Duration::from_secs(60) / kind.pace().1);
        turns.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut kept = self.route.connect(0).await?;
        while turns.tick().await < end {
            let acting = async { timeout(PATIENCE, self.act(kind, &mut kept)).await? };
            acting.await.with_context(|| name(&kind))?;
            *self.counts.borrow_mut().entry(name(&kind)).or_default() += 1;
        }
        Ok(())
    }

    async fn act(&self, kind: Kind, kept: &mut Connection) -> Result<()> {
        let Origin { small, stream, .. } = &self.origin;
        match kind {
            Kind::Reads => kept.check(small).await,
            Kind::Connections => self.route.connect(0).await?.check(small).await,
            Kind::Streams => kept.check(stream).await,
            Kind::AbandonedStreams => {
                let mut connection = self.route.connect(0).await?;
                let mut answer = connection.send(stream).await?;
                ensure!(answer.status() == stream.status, "got {}", answer.status());
                answer.frame().await.context("no body")??;
                Ok(())
            }
            Kind::Writes => kept.check(&origin::write(serial())).await,
            Kind::Refusals => {
                let elsewhere = Exchange {
                    path: format!("/elsewhere/{}", serial()),
                    ..small.clone()
                };
                kept.check_refused(&elsewhere, "request_not_granted").await
            }
            Kind::Grants => self.live_and_end_a_task().await,
        }
    }

    async fn live_and_end_a_task(&self) -> Result<()> {
        let (home, small) = (&self.broker.home, &self.origin.small);
        let task = effectgate::issue(home, &effectgate::grant(serial() as usize, 30)).await?;
        let route = effectgate::route(&self.origin, self.address, slice::from_ref(&task))?;
        let mut connection = route.connect(0).await?;
        connection.check(small).await?;
        connection.check(&origin::write(serial())).await?;
        effectgate::revoke(home, &task).await?;
        connection.check_refused(small, "grant_revoked").await
    }

    async fn sample(&self, seconds: u32) -> Result<Vec<Sample>> {
        let (mut turns, mut samples) = (interval(Duration::from_secs(1)), Vec::new());
        for _ in 0..seconds {
            turns.tick().await;
            samples.push(Sample {
                mib: self.broker.resident_kib()? / 1024.0,
                descriptors: self.broker.descriptors()? as f64,
            });
        }
        Ok(samples)
    }
}

fn judge(samples: &[Sample]) -> Result<()> {
    println!("\n| seconds | resident MiB, median | most | descriptors, median | most |");
    println!("{}|", "| --- ".repeat(5));
    let (length, mut medians) = (samples.len() / PARTS, Vec::new());
    for (index, part) in samples.chunks(length).enumerate() {
        let mib = |rank| percentile(part.iter().map(|it| it.mib), rank);
        let descriptors = |rank| percentile(part.iter().map(|it| it.descriptors), rank);
        println!(
            "| {} to {} | {} | {} | {} | {} |",
            index * length,
            (index + 1) * length,
            figure(mib(50), 1),
            figure(mib(100), 1),
            figure(descriptors(50), 0),
            figure(descriptors(100), 0),
        );
        medians.extend(mib(50).zip(descriptors(50)));
    }
    let (middle, last) = (medians[PARTS / 2], medians[PARTS - 1]);
    let (mib, descriptors) = (last.0 - middle.0, last.1 - middle.1);
    println!("\nFrom the middle to the end: {mib:+.1} MiB, {descriptors:+} descriptors.");
    ensure!(mib <= MOST_GROWTH_MIB, "the broker's memory keeps growing");
    ensure!(
        descriptors <= MOST_GROWTH_DESCRIPTORS,
        "the broker's descriptors keep growing"
    );
    Ok(())
}
