//! The durable record of grants, budgets and writes.
//!
//! Each transition is a plain function over [`Records`], written once. One thread applies them
//! in order and commits whatever has queued up together, so many writes share one disk sync.

mod admit;
mod grants;
mod model;
mod records;
mod redb_store;
mod settle;
mod store;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use jiff::Timestamp;

pub use admit::{Admission, Intent, Reservation};
pub use grants::{Issue, Issued};
pub use model::{
    EffectId, EffectRecord, GrantId, GrantRecord, RepoRecord, Standing, State, TaskRecord,
};
pub use redb_store::RedbStore;
pub use settle::Outcome;
pub use store::{LedgerError, Store};

use crate::{
    dialect::Answer,
    effect::{Refusal, TaskName},
};
use records::Records;
use writer::Writer;

type Result<T> = std::result::Result<T, LedgerError>;

pub struct Ledger {
    store: Arc<dyn Store>,
    writer: Writer,
}

impl Ledger {
    /// Whatever was in flight when the ledger was last open becomes `unknown`.
    pub async fn open(store: Arc<dyn Store>, now: Timestamp) -> Result<Self> {
        let writer = Writer::start(store.clone())?;
        writer.apply(Records::claim_format).await?;
        writer
            .apply(move |records| settle::recover(records, now))
            .await?;
        Ok(Self { store, writer })
    }

    /// Spends one of the task's attempts.
    pub async fn issue(&self, issue: Issue) -> Result<std::result::Result<Issued, Refusal>> {
        self.writer
            .apply(move |records| grants::issue(records, issue))
            .await
    }

    /// No write is admitted under the grant once this returns. `None` if there is no such grant.
    pub async fn revoke(&self, id: GrantId) -> Result<Option<Standing>> {
        self.writer
            .apply(move |records| grants::revoke(records, &id))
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
        self.writer
            .apply(move |records| admit::admit(records, intent, now))
    }

    pub async fn settle(
        &self,
        reservation: Reservation,
        outcome: Outcome,
        now: Timestamp,
    ) -> Result<State> {
        self.writer
            .apply(move |records| settle::settle(records, reservation, outcome, now))
            .await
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
        self.writer
            .apply(move |records| settle::resolve(records, &id, outcome, note, now))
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
        drop(
            self.writer
                .apply(move |records| settle::note_delivery(records, &id, delivered)),
        );
    }

    /// Returns once everything that was queued is durable.
    pub async fn flush(&self) -> Result<()> {
        self.writer.apply(|_| Ok(())).await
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
