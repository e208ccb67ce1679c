//! Grants that are in use, and the resources that each task's grants share.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Broker, flow::Labels, links::Links, tips::Advertised};
use crate::{
    credential::Holder,
    effect::{Code, Refusal, Service, TaskName},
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
    /// Why the settings do not admit its grant. It lets a tunnel open, and the client see the reason.
    withheld: OnceLock<Box<Refusal>>,
    /// The count of reloads at which its grant was last held against the settings.
    checked_at: AtomicU64,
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
        self.check_upheld()?;
        Standing::check(self.expires_at, self.revoked.load(Ordering::SeqCst), now)
    }

    pub fn check_upheld(&self) -> Result<(), Refusal> {
        self.withheld
            .get()
            .map_or(Ok(()), |why| Err((**why).clone()))
    }

    fn is_like(&self, other: &Self) -> bool {
        let is_revoked = |session: &Self| session.revoked.load(Ordering::SeqCst);
        self.grant.services == other.grant.services
            && self.expires_at == other.expires_at
            && is_revoked(self) == is_revoked(other)
    }

    fn withhold(&self, why: Refusal) {
        drop(self.withheld.set(why.into()));
        self.holder.end();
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

    /// The grants that have a request or a tunnel open.
    pub fn serving(&self) -> Vec<GrantId> {
        let sessions = self.by_grant.lock();
        let serving = sessions.values().filter(|it| Arc::strong_count(it) > 1);
        serving.map(|session| session.id.clone()).collect()
    }

    pub fn forget_links(&self, service: &Service) {
        for session in self.by_grant.lock().values() {
            service.origins().for_each(|it| session.links.forget(it));
        }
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
            Some(session) if self.is_current(&session) => Ok(Some(session)),
            _ => Box::pin(self.load_session(id)).await,
        }
    }

    pub(super) fn is_current(&self, session: &Session) -> bool {
        session.checked_at.load(Ordering::SeqCst) == self.reloads.load(Ordering::SeqCst)
    }

    /// After a reload, a session whose grant means what it did is kept, with its streams and links.
    async fn load_session(&self, id: GrantId) -> Result<Option<Arc<Session>>, Refusal> {
        let _changing = self.sessions.changing.lock().await;
        let reloads = self.reloads.load(Ordering::SeqCst);
        let checked = |session: Arc<Session>| {
            session.checked_at.store(reloads, Ordering::SeqCst);
            session
        };
        let earlier = self.sessions.get(&id);
        let is_decided =
            |it: &&Arc<Session>| self.is_current(it) || it.check(clock::now()).is_err();
        if let Some(earlier) = earlier.as_ref().filter(is_decided) {
            return Ok(Some(checked(earlier.clone())));
        }
        let loaded = self.read_session(id.clone()).await;
        if let Some(earlier) = earlier {
            let why = match &loaded {
                Err(refusal) if refusal.code == Code::NotRecorded => return loaded,
                Err(refusal) => refusal.clone(),
                Ok(None) => unfit(),
                Ok(Some(new)) => match new.check_upheld() {
                    Err(refusal) => refusal,
                    Ok(()) if new.is_like(&earlier) => return Ok(Some(checked(earlier))),
                    Ok(()) => superseded(),
                },
            };
            earlier.withhold(why);
            self.sessions.by_grant.lock().remove(&id);
        }
        let session = loaded?.map(checked);
        // One that is withheld is not kept, so that mending the ceiling brings the grant back.
        if let Some(session) = session.as_ref().filter(|it| it.check_upheld().is_ok()) {
            self.sessions.by_grant.lock().insert(id, session.clone());
        }
        Ok(session)
    }

    async fn read_session(&self, id: GrantId) -> Result<Option<Arc<Session>>, Refusal> {
        let Some((grant, standing)) = self.stored_grant(id.clone()).await? else {
            return Ok(None);
        };
        let (now, revoked) = (clock::now(), standing.revoked);
        let holding = match Standing::check(standing.expires_at, revoked, now) {
            Ok(()) => {
                self.still_under_ceiling(&id, &grant, standing.expires_at)
                    .await
            }
            Err(_) => Ok(standing.expires_at),
        };
        let ends_at = *holding.as_ref().unwrap_or(&now);
        let holder = Holder::of(&grant, ends_at);
        let session = self.new_session(id, grant.into(), holder, ends_at, revoked);
        if let Err(why) = holding {
            session.withhold(why);
        }
        Ok(Some(session))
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
            .read(self.setup().endpoints.services())
            .map_err(|mistake| {
                tracing::warn!(grant = %id, %mistake, "a grant no longer fits the settings");
                unfit()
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
            withheld: OnceLock::new(),
            checked_at: AtomicU64::new(0),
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

pub fn unfit() -> Refusal {
    let message = "This task's grant no longer fits the broker's settings.";
    (Refusal::new(Code::GrantRevoked, message).by("grant"))
        .next("Ask the operator for a new grant.")
}

pub fn superseded() -> Refusal {
    let message = "The broker's settings changed during this request, so it was stopped.";
    Refusal::new(Code::NotRecorded, message).next("Send the same request again.")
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
