//! Grants that are in use, and the resources that each task's grants share.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Broker, flow::Labels, links::Links, tips::Advertised};
use crate::{
    credential::Holder,
    effect::{Code, Refusal, TaskName},
    grant::Grant,
    ledger::{GrantId, Ledger, Noted, Standing, clock},
    pack::SpoolSpace,
};

pub struct Session {
    pub id: GrantId,
    pub grant: Arc<Grant>,
    pub share: Arc<Share>,
    pub links: Links,
    pub advertised: Advertised,
    pub holder: Arc<Holder>,
    expires_at: Timestamp,
    revoked: AtomicBool,
    /// Why the ceiling does not admit its grant. It lets a tunnel open, and the client see the reason.
    withheld: Option<Box<Refusal>>,
}

/// Bounds one task, so that it can't starve the others.
pub struct Share {
    pub connections: Arc<Semaphore>,
    /// For work that holds a large body or a pack's index in memory.
    pub inspections: Arc<Semaphore>,
    /// One turn, for fetching ahead of time.
    pub warming: Arc<Semaphore>,
    pub spool: Arc<SpoolSpace>,
    /// Taken before one of a forge's own turns, so that no task queues more than one round ahead.
    pub forge_turns: Arc<Semaphore>,
    pub labels: Labels,
    /// Refusals and retries on their way to the ledger.
    noted: Mutex<Option<Noted>>,
}

#[derive(Default)]
pub struct Sessions {
    by_grant: Mutex<HashMap<GrantId, Arc<Session>>>,
    shares: Mutex<HashMap<TaskName, Weak<Share>>>,
    /// The latest grant of each task that a listener is bound to.
    pub latest: Mutex<HashMap<TaskName, Option<GrantId>>>,
    /// Held while loading and while revoking, so that no load can bring back a revoked grant.
    pub changing: tokio::sync::Mutex<()>,
}

impl Session {
    /// Nothing waits for it. However many come, the ledger has one job of them at a time.
    pub fn note(&self, ledger: &Ledger, add: impl FnOnce(&mut Noted)) {
        let mut waiting = self.share.noted.lock();
        if waiting.is_none() {
            let share = self.share.clone();
            ledger.note(self.grant.task.clone(), move || {
                share.noted.lock().take().unwrap_or_default()
            });
        }
        add(waiting.get_or_insert_default());
    }

    pub fn check(&self, now: Timestamp) -> Result<(), Refusal> {
        if let Some(refusal) = &self.withheld {
            return Err((**refusal).clone());
        }
        Standing::check(self.expires_at, self.revoked.load(Ordering::SeqCst), now)
    }
}

impl Sessions {
    pub fn revoke(&self, id: &GrantId) {
        if let Some(session) = self.by_grant.lock().get(id) {
            session.revoked.store(true, Ordering::SeqCst);
            session.holder.end();
        }
    }

    /// Those of `grants` that have a session here; with `None`, all that have.
    pub fn in_use(&self, grants: Option<Vec<GrantId>>) -> Vec<GrantId> {
        let sessions = self.by_grant.lock();
        let mut grants = grants.unwrap_or_else(|| sessions.keys().cloned().collect());
        grants.retain(|id| sessions.contains_key(id));
        grants
    }

    pub fn forget_unused(&self) {
        let now = clock::now();
        self.by_grant
            .lock()
            .retain(|_, session| Arc::strong_count(session) > 1 || session.check(now).is_ok());
        self.shares
            .lock()
            .retain(|_, share| share.strong_count() > 0);
    }

    fn get(&self, id: &GrantId) -> Option<Arc<Session>> {
        self.by_grant.lock().get(id).cloned()
    }
}

impl Broker {
    /// `None` if this ledger never issued the grant.
    pub(super) async fn session(&self, id: GrantId) -> Result<Option<Arc<Session>>, Refusal> {
        match self.sessions.get(&id) {
            Some(session) => Ok(Some(session)),
            None => Box::pin(self.load_session(id)).await,
        }
    }

    async fn load_session(&self, id: GrantId) -> Result<Option<Arc<Session>>, Refusal> {
        let _changing = self.sessions.changing.lock().await;
        if let Some(session) = self.sessions.get(&id) {
            return Ok(Some(session));
        }
        let Some((grant, mut standing)) = self.stored_grant(id.clone()).await? else {
            return Ok(None);
        };
        let now = clock::now();
        if Standing::check(standing.expires_at, standing.revoked, now).is_ok() {
            let holding = self.still_under_ceiling(&id, &grant, standing.expires_at);
            match holding.await {
                Ok(ends_at) => standing.expires_at = ends_at,
                // It is not kept, so that mending the ceiling brings the grant back.
                Err(refusal) => {
                    let holder = Holder::of(&grant, now);
                    let mut session = self.new_session(id, grant.into(), holder, now, true);
                    if let Some(new) = Arc::get_mut(&mut session) {
                        new.withheld = Some(refusal.into());
                    }
                    return Ok(Some(session));
                }
            }
        }
        let holder = Holder::of(&grant, standing.expires_at);
        Ok(Some(self.open_session(
            id,
            grant.into(),
            holder,
            standing.expires_at,
            standing.revoked,
        )))
    }

    pub(super) async fn stored_grant(
        &self,
        id: GrantId,
    ) -> Result<Option<(Grant, Standing)>, Refusal> {
        let Some((standing, record)) = self.ledger.grant(id.clone()).await? else {
            return Ok(None);
        };
        let mut grant = record
            .source
            .read(self.endpoints.services())
            .map_err(|mistake| {
                tracing::warn!(grant = %id, %mistake, "a grant no longer fits the settings");
                Refusal::new(
                    Code::GrantRevoked,
                    "This task's grant no longer fits the broker's settings.",
                )
                .by("grant")
                .next("Ask the operator for a new grant.")
            })?;
        for repo in &mut grant.repos {
            repo.default_branch = record.default_branches.get(&repo.key()).cloned();
        }
        Ok(Some((grant, standing)))
    }

    pub(super) fn open_session(
        &self,
        id: GrantId,
        grant: Arc<Grant>,
        holder: Arc<Holder>,
        expires_at: Timestamp,
        revoked: bool,
    ) -> Arc<Session> {
        let session = self.new_session(id.clone(), grant, holder, expires_at, revoked);
        self.sessions.by_grant.lock().insert(id, session.clone());
        session
    }

    /// No task token leads to it.
    pub(super) fn new_session(
        &self,
        id: GrantId,
        grant: Arc<Grant>,
        holder: Arc<Holder>,
        expires_at: Timestamp,
        revoked: bool,
    ) -> Arc<Session> {
        Arc::new(Session {
            id,
            share: self.share(&grant.task),
            grant,
            links: Links::default(),
            advertised: Advertised::default(),
            holder,
            expires_at,
            revoked: revoked.into(),
            withheld: None,
        })
    }

    pub(super) fn share(&self, task: &TaskName) -> Arc<Share> {
        const INSPECTIONS_AT_ONCE: usize = 2;
        let mut shares = self.sessions.shares.lock();
        let share = shares.get(task).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(Share {
                connections: Semaphore::new(self.limits.connections_per_task).into(),
                inspections: Semaphore::new(INSPECTIONS_AT_ONCE).into(),
                forge_turns: Semaphore::new(self.limits.forge_requests).into(),
                labels: Labels::default(),
                noted: Mutex::default(),
                warming: Semaphore::new(1).into(),
                spool: SpoolSpace::new(&self.scratch, self.limits.spooled_bytes_per_task).into(),
            })
        });
        shares.insert(task.clone(), Arc::downgrade(&share));
        share
    }
}

impl Share {
    /// Runs heavy work off the async threads, a few pieces at a time.
    pub async fn inspect<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.inspections.clone().acquire_owned().await;
        let working = tokio::task::spawn_blocking(move || (work(), turn).0);
        working.await.unwrap_or_else(|error| {
            tracing::error!(%error, "an inspection failed");
            Err(Refusal::ambiguous("The request could not be inspected."))
        })
    }
}
