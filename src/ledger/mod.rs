//! The durable record of grants, budgets and writes.
//!
//! Each transition is a plain function over [`Records`], written once. One thread applies them
//! in order and commits whatever has queued up together, so many writes share one disk sync.

mod admit;
mod approvals;
mod approvers;
mod budgets;
pub mod clock;
mod exceptions;
mod flow;
mod format;
mod grants;
mod health;
mod history;
mod identities;
mod journal;
mod lease;
mod meter;
mod minted;
mod model;
mod pages;
mod postgres;
mod records;
mod redb_store;
mod retention;
mod run;
mod settle;
mod store;
#[cfg(test)]
pub(crate) mod tests;
pub mod transfer;
mod writer;

use std::sync::Arc;

use jiff::Timestamp;

pub use admit::{Admission, Intent, Reservation, Undoing};
pub use approvals::{
    Approval, Asking, Backing, Check, CheckRun, Progress, Readiness, Said, Subject, Via, Waiting,
};
pub use approvers::Login;
pub use exceptions::ExceptionUse;
pub use flow::Stop;
pub use grants::{Issue, Issued, Lineage};
pub use health::Meters;
pub use history::{Detail, History};
pub use identities::{Spending, Spent};
pub use journal::{Counts, Event, MergeTerms, Noted, Step, Tally};
pub use minted::{MintRecord, Sealed};
pub use model::{
    ApprovalId, Charge, EffectId, EffectRecord, GrantId, GrantRecord, Raise, RefusalNote,
    RepoRecord, RequestId, Standing, State, TaskRecord,
};
pub use pages::{Page, TaskSummary};
pub use postgres::{Database, PostgresStore};
pub use redb_store::RedbStore;
pub use run::{Isolation, Policy, Run};
pub use settle::Outcome;
pub use store::{Cluster, LedgerError, News, Node, Pulse, Store};

use crate::{
    dialect::Answer,
    effect::{Act, Refusal, RepoName, TaskName},
};
use records::Records;
use writer::{Debt, Writer};

type Result<T> = std::result::Result<T, LedgerError>;

pub const RECENT_REFUSALS: usize = 20;

pub struct Ledger {
    store: Arc<dyn Store>,
    writer: Writer,
    meters: Meters,
}

impl Ledger {
    /// Whatever a broker that has died had in flight becomes `unknown`.
    pub async fn open(store: Arc<dyn Store>, now: Timestamp) -> Result<Self> {
        let meters = Meters::new();
        let writer = Writer::start(store.clone(), meters.clone())?;
        writer.apply(Records::claim_format).await?;
        if store.cluster().is_none() {
            writer
                .apply(move |records| settle::recover(records, None, now))
                .await?;
        }
        Ok(Self {
            store,
            writer,
            meters,
        })
    }

    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    /// Set if other nodes may share the store.
    pub fn cluster(&self) -> Option<&dyn Cluster> {
        self.store.cluster()
    }

    /// Spends one of the task's attempts.
    pub async fn issue(&self, issue: Issue) -> Result<std::result::Result<Issued, Refusal>> {
        self.writer
            .apply(move |records| grants::issue(records, issue))
            .await
    }

    /// No write is admitted under the grant once this returns. `None` if there is no such grant.
    pub async fn revoke(&self, id: GrantId, now: Timestamp) -> Result<Option<Standing>> {
        self.writer
            .apply(move |records| grants::revoke(records, &id, now))
            .await
    }

    /// Grant, key, resource, revision, budget and intent, in one durable step.
    ///
    /// It is queued when called, and happens even if the future is dropped.
    pub fn admit(
        &self,
        intent: Intent,
        now: Timestamp,
    ) -> impl Future<Output = Result<Admission>> + use<> {
        // Its client is told that nothing was sent, and the record must come to say so too.
        let unsend = |admission| {
            let Admission::Reserved(reservation) = admission else {
                return None;
            };
            let (turn, now) = (reservation.turn.clone(), reservation.admitted_at());
            Some(writer::owed(move |records| {
                settle::settle(records, &turn, State::Failed.into(), now)
            }))
        };
        self.writer.apply_owing(Debt::Undo(unsend), move |records| {
            admit::admit(records, intent, now)
        })
    }

    /// If the store fails, the outcome is saved once it works again.
    pub async fn settle(
        &self,
        reservation: Reservation,
        outcome: Outcome,
        now: Timestamp,
    ) -> Result<State> {
        let turn = reservation.turn;
        let settling = self.writer.apply_owing(Debt::Itself, move |records| {
            settle::settle(records, &turn, outcome, now)
        });
        let state = settling.await?;
        self.meters.outcome(state).inc();
        Ok(state)
    }

    /// Settles an `unknown` effect, after a look-up or on an operator's word. An effect in any
    /// other state is left alone. Returns the state that it had.
    pub async fn resolve(
        &self,
        id: EffectId,
        outcome: Outcome,
        note: String,
        now: Timestamp,
    ) -> Result<Option<State>> {
        let state = outcome.state;
        let before = self
            .writer
            .apply(move |records| settle::resolve(records, &id, outcome, note, now))
            .await?;
        if before == Some(State::Unknown) {
            self.meters.outcome(state).inc();
        }
        Ok(before)
    }

    /// The only way that a task's budget grows. The inner error says what is wrong with the request.
    pub async fn raise(
        &self,
        task: TaskName,
        budget: String,
        to: u32,
        note: String,
        now: Timestamp,
    ) -> Result<std::result::Result<Raise, String>> {
        self.writer
            .apply(move |records| budgets::raise(records, &task, &budget, to, note, now))
            .await
    }

    /// Keeps an answer that was still streaming when its effect was settled.
    pub async fn keep_answer(&self, id: EffectId, answer: Answer) -> Result<()> {
        self.writer
            .apply(move |records| records.put(&id, &answer))
            .await
    }

    /// Notes whether the client got its answer. If not, the same request again is its retry.
    pub fn note_delivery(&self, id: EffectId, delivered: bool) {
        drop(self.writer.apply_owing(Debt::Itself, move |records| {
            settle::note_delivery(records, &id, delivered)
        }));
    }

    /// Returns once everything that was queued is durable.
    pub async fn flush(&self) -> Result<()> {
        self.writer.apply(|_| Ok(())).await
    }

    /// Every commit deals with the nodes that it finds dead. This is for when none is due.
    pub fn bury_the_dead(&self) {
        drop(self.writer.apply(|_| Ok(())));
    }

    /// A grant that the ledger no longer has counts as revoked.
    pub async fn revoked_among(&self, grants: Vec<GrantId>) -> Result<Vec<GrantId>> {
        self.read(move |records| {
            let mut revoked = Vec::new();
            for (standing, id) in records
                .each_saved::<Standing>(&grants)?
                .into_iter()
                .zip(grants)
            {
                revoked.extend(standing.is_none_or(|it| it.revoked).then_some(id));
            }
            Ok(revoked)
        })
        .await
    }

    pub async fn grant(&self, id: GrantId) -> Result<Option<(Standing, GrantRecord)>> {
        self.read(move |records| Ok(records.get(&id)?.zip(records.get(&id)?)))
            .await
    }

    pub async fn task(&self, name: TaskName) -> Result<Option<TaskRecord>> {
        self.read(move |records| records.get(&name)).await
    }

    pub async fn effect(&self, id: EffectId) -> Result<Option<EffectRecord>> {
        self.read(move |records| records.get(&id)).await
    }

    pub async fn answer(&self, id: EffectId) -> Result<Option<Answer>> {
        self.read(move |records| records.get(&id)).await
    }

    /// The task's effect that is in flight or unknown on what `act` acts on; with none, its push.
    pub async fn holder(
        &self,
        task: &TaskName,
        service: &str,
        repo: &RepoName,
        act: Option<&Act>,
    ) -> Result<Option<EffectId>> {
        let resource = admit::resource(task, service, repo, act);
        self.read(move |records| Ok(records.get(&resource)?.map(|model::Hold(id)| id)))
            .await
    }

    pub async fn refusals(&self, task: TaskName) -> Result<Vec<RefusalNote>> {
        // Through the queue, so that a refusal that was just given is among them.
        self.writer
            .apply(move |records| Ok(records.get::<model::Refused>(&task)?.unwrap_or_default().0))
            .await
    }

    /// The task that opened an issue or a pull request.
    pub async fn maker(
        &self,
        repo: &str,
        is_pull_request: bool,
        number: u64,
    ) -> Result<Option<TaskName>> {
        let key = model::Maker::key(repo, is_pull_request, number);
        self.read(move |records| Ok(records.get(key.as_str())?.map(|model::Maker(task)| task)))
            .await
    }

    /// Every task's forge effects that are unknown or in flight.
    pub async fn unsettled(&self) -> Result<Vec<EffectRecord>> {
        self.read(|records| {
            let unknown = records
                .scan("")?
                .into_iter()
                .map(|model::Unresolved(id)| id);
            let open = records.scan("")?.into_iter().map(|model::Open(id)| id);
            let all: Vec<EffectRecord> = unknown
                .chain(open)
                .map(|id| records.require(&id))
                .collect::<Result<_>>()?;
            Ok(all
                .into_iter()
                .filter(|record| record.settled_at.is_none() && record.effect.repo().is_some())
                .collect())
        })
        .await
    }

    /// A task's effects, oldest first.
    pub async fn effects(&self, task: TaskName) -> Result<Vec<EffectRecord>> {
        self.read(move |records| {
            let listed = records.scan::<model::Listed>(&format!("{task}\0"))?;
            listed
                .iter()
                .map(|listed| records.require(&listed.0))
                .collect()
        })
        .await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Records<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        let reading = tokio::task::spawn_blocking(move || {
            read(&Records::new(&*store.snapshot()?, &store::Changes::new()))
        });
        reading.await.map_err(LedgerError::new)?
    }
}
