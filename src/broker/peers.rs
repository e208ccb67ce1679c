//! Keeps what this node remembers in step with the other nodes that share its ledger.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::Broker;
use crate::{
    effect::{Code, Refusal},
    ledger::{Cluster, GrantId, LedgerError, News, Node, Pulse},
};

const BETWEEN_PULSES: Duration = Duration::from_millis(200);

/// How long after a revocation some node may still serve the grant's reads.
const MOST_STALE: Duration = Duration::from_secs(1);

/// How long a request waits for the node to be in touch again.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Peers {
    /// When the last pulse was asked for whose news this node has taken in.
    heard_at: watch::Sender<Option<Instant>>,
    others: watch::Sender<Vec<Node>>,
}

impl Broker {
    /// A node that can't hear of revocations serves nobody.
    pub(super) async fn in_touch(&self) -> Result<(), Refusal> {
        if self.is_in_touch() {
            return Ok(());
        }
        let mut heard_at = self.peers.heard_at.subscribe();
        let waiting = Box::pin(timeout(PATIENCE, heard_at.wait_for(is_fresh)));
        waiting.await.map(drop).map_err(|_| Refusal {
            retry_after: Some(5),
            ..Refusal::new(
                Code::NotRecorded,
                "The database can't be reached, so nothing was sent.",
            )
            .next("Send the same request again in a while. If it goes on, tell the operator.")
        })
    }

    pub(super) fn is_in_touch(&self) -> bool {
        self.ledger.cluster().is_none() || is_fresh(&self.peers.heard_at.borrow())
    }

    /// Returns when this is the node that does what one is enough for.
    pub(super) async fn leading(&self) {
        if let Some(own) = self.ledger.cluster().map(Cluster::node) {
            drop(
                self.peers
                    .heard_at
                    .subscribe()
                    .wait_for(Option::is_some)
                    .await,
            );
            let is_first = |others: &Vec<Node>| others.iter().all(|other| own < *other);
            drop(self.peers.others.subscribe().wait_for(is_first).await);
        }
    }

    /// Runs for as long as it is polled.
    pub(super) async fn follow_peers(&self) {
        let Some(cluster) = self.ledger.cluster() else {
            return;
        };
        let mut has_missed_news = false;
        loop {
            let asked_at = Instant::now();
            let taken_in = match cluster.pulse().await {
                Ok(pulse) => self.take_in(pulse, has_missed_news).await,
                Err(error) => Err(error),
            };
            match (&taken_in, has_missed_news) {
                (Ok(()), true) => tracing::info!("the database can be reached again"),
                (Err(error), false) => tracing::error!(%error, "the database can't be reached"),
                _ => {}
            }
            has_missed_news = taken_in.is_err();
            if taken_in.is_ok() {
                self.peers.heard_at.send_replace(Some(asked_at));
            }
            sleep_until(asked_at + BETWEEN_PULSES).await;
        }
    }

    async fn take_in(&self, pulse: Pulse, has_missed_news: bool) -> Result<(), LedgerError> {
        let is_blind = has_missed_news || pulse.is_after_gap;
        let has = |news| is_blind || pulse.news.contains(&news);
        let changed = pulse.news.iter().filter_map(|news| match news {
            News::Grant(id) => Some(id.clone()),
            _ => None,
        });
        let changed = Vec::from_iter(changed);
        if is_blind || !changed.is_empty() {
            self.reread_grants((!is_blind).then_some(changed)).await?;
            self.announce_closing();
        }
        if has(News::Label) {
            self.announce_closing();
        }
        if has(News::Waiting) {
            self.new_waiting.notify_one();
        }
        if has(News::Unknown) {
            self.new_unknown.notify_one();
        }
        if pulse.has_lost_a_peer {
            self.ledger.bury_the_dead();
        }
        self.peers.others.send_replace(pulse.peers);
        Ok(())
    }

    /// With none named, every grant that is in use here.
    async fn reread_grants(&self, changed: Option<Vec<GrantId>>) -> Result<(), LedgerError> {
        let _changing = self.sessions.changing.lock().await;
        self.sessions.latest.lock().clear();
        let in_use = self.sessions.in_use(changed);
        if !in_use.is_empty() {
            let revoked = self.ledger.revoked_among(in_use).await?;
            revoked.iter().for_each(|id| self.sessions.revoke(id));
        }
        Ok(())
    }
}

fn is_fresh(heard_at: &Option<Instant>) -> bool {
    heard_at.is_some_and(|at| at.elapsed() < MOST_STALE)
}
