//! The one sequence that every request goes through, and the state that it shares.

mod access;
mod approvals;
mod asking;
mod attendance;
mod binding;
mod ceiling;
mod classify;
mod endpoint;
mod explain;
mod flights;
mod flow;
mod follow;
mod grants;
mod health;
mod identify;
mod inspect;
mod jira;
mod jobs;
mod lineage;
mod links;
mod lookups;
mod meter;
mod observe;
mod outgoing;
mod packages;
mod payload;
mod peers;
mod probe;
mod protocols;
mod provenance;
mod rates;
mod read;
mod reconcile;
mod relay;
mod reserve;
mod review;
mod routing;
mod sequence;
mod session;
mod settle;
mod setup;
mod several;
pub mod stall;
mod status;
mod stream;
mod supposed;
mod switch;
mod tips;
mod trail;
mod undo;
mod vouchers;
mod webhook;
mod write;

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

pub use approvals::ApprovalError;
pub use binding::Binding;
pub use ceiling::ReadCeiling;
pub use endpoint::{Declared, Endpoints};
pub use explain::{Explainer, Explanation, Finding};
pub use grants::{GrantError, NewGrant};
pub use identify::{Caller, Tunnel};
pub use jobs::{Application, Trusted};
pub use probe::Probe;
pub use provenance::{Presented, Provenance};
pub use relay::Relay;
pub use setup::{Keys, Setup};
pub use stream::RECHECK;
pub use supposed::{PushedRef, Supposed};
pub use trail::respond;
pub use webhook::Webhook;

use crate::{
    credential::{Keyring, Known},
    effect::{Limits, Origin, TaskName},
    evidence::{Audit, Entry, Tracer, Verdict},
    ledger::{Ledger, clock},
    pack,
};

pub struct Broker {
    limits: Limits,
    setup: ArcSwap<Setup>,
    /// Counted once the new setup is in place.
    reloads: AtomicU64,
    reloaded: Notify,
    /// Those that a reload replaced. Their tokens are revoked, and their secrets stay hidden.
    retired: Mutex<Vec<Arc<Keyring>>>,
    keys: ArcSwap<Keys>,
    review_url: Option<Origin>,
    scratch: PathBuf,
    ledger: Arc<Ledger>,
    audit: Audit,
    tracer: Option<Box<dyn Tracer>>,
    requests: health::Requests,
    secrets: Arc<Known>,
    objects: pack::Cache,
    sessions: session::Sessions,
    rates: rates::Rates,
    /// Counts the moments at which a label or the operator's switch may have closed something.
    closings: AtomicU64,
    flights: Arc<flights::Flights>,
    /// Writes that go on although their client has left.
    unattended: TaskTracker,
    peers: peers::Peers,
    new_unknown: Notify,
    new_waiting: Notify,
    approvals_changed: Notify,
}

pub struct Parts {
    pub limits: Limits,
    pub setup: Setup,
    pub keys: Keys,
    pub review_url: Option<Origin>,
    /// A private folder for files that have no name.
    pub scratch: PathBuf,
    pub ledger: Arc<Ledger>,
    pub audit: Audit,
    pub tracer: Option<Box<dyn Tracer>>,
    pub secrets: Arc<Known>,
}

impl Broker {
    pub fn new(parts: Parts) -> Arc<Self> {
        Arc::new(Self {
            secrets: parts.secrets,
            objects: pack::Cache::new(parts.limits.push.cache_bytes),
            sessions: session::Sessions::default(),
            rates: rates::Rates::default(),
            closings: AtomicU64::new(0),
            flights: Arc::default(),
            unattended: TaskTracker::new(),
            peers: peers::Peers::default(),
            new_unknown: Notify::new(),
            new_waiting: Notify::new(),
            approvals_changed: Notify::new(),
            limits: parts.limits,
            setup: ArcSwap::from_pointee(parts.setup),
            reloads: AtomicU64::new(0),
            reloaded: Notify::new(),
            retired: Mutex::default(),
            keys: ArcSwap::from_pointee(parts.keys),
            review_url: parts.review_url,
            scratch: parts.scratch,
            ledger: parts.ledger,
            audit: parts.audit,
            tracer: parts.tracer,
            requests: health::Requests::new(),
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn services(&self) -> Arc<[Arc<crate::effect::Service>]> {
        self.setup().endpoints.services().clone()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// All that happens without a request, for as long as it is polled.
    pub async fn keep_house(self: Arc<Self>) {
        tokio::join!(
            self.let_go(),
            self.reconcile_in_background(),
            self.expire(),
            self.announce(),
            self.follow_bound_tasks(),
            self.follow_peers()
        );
    }

    async fn expire(&self) {
        let retention = self.limits.retention;
        loop {
            self.leading().await;
            if let Err(error) = self.ledger.expire(retention, clock::now()).await {
                tracing::error!(%error, "old records could not be expired");
            }
            tokio::time::sleep(retention.clamp(Duration::from_secs(1), Duration::from_secs(3600)))
                .await;
        }
    }

    /// Lets go of idle connections, ended grants and their tokens.
    async fn let_go(self: &Arc<Self>) {
        for second in (0..10).cycle() {
            self.revoke_unused_tokens(false).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            if second == 9 {
                self.setup().endpoints.close_idle_connections();
                self.sessions.forget_unused();
                self.rates.forget_full();
            }
        }
    }

    /// Waits only briefly. With a slow issuer the work goes on, or is left to the next start.
    async fn revoke_unused_tokens(self: &Arc<Self>, stopping: bool) {
        let broker = self.clone();
        let revoking = tokio::spawn(async move { broker.revoke_unused(stopping).await });
        drop(tokio::time::timeout(Duration::from_millis(1500), revoking).await);
    }

    /// Admits no more writes, and waits for those in flight to settle, which spares them being `unknown`.
    pub async fn settle_writes(&self) {
        self.unattended.close();
        self.flights.all_landed().await;
        self.unattended.wait().await;
    }

    /// The last thing that a broker does.
    pub async fn finish(self: &Arc<Self>) {
        self.unattended.close();
        if self.flights.count() > 0 {
            tracing::warn!("some writes are still in flight; they will be unknown");
        }
        self.revoke_unused_tokens(true).await;
        if let Err(error) = self.ledger.flush().await {
            tracing::error!(%error, "the ledger failed");
        }
        if let Some(tracer) = &self.tracer {
            tokio::task::block_in_place(|| tracer.flush());
        }
    }

    /// An audit line for something that is not a request.
    fn note(&self, verdict: Verdict, task: &TaskName, rest: Entry<'_>) {
        let (time, decision) = (clock::now(), &self.audit.new_decision());
        self.audit.record(&Entry {
            time,
            decision,
            verdict,
            task: Some(task),
            ..rest
        });
    }

    pub fn flush_audit(&self) {
        self.audit.flush();
    }
}
