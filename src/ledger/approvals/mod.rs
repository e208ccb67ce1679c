//! Approvals and checks: given by `people`, and counted and spent by `backing` as a write is admitted.

pub(super) mod backing;
pub(super) mod model;
pub(super) mod people;
mod progress;

use std::{fmt::Display, time::Duration};

use jiff::Timestamp;

pub use backing::Asking;
pub use model::{
    Approval, Backing, Check, CheckRun, Progress, Readiness, Said, Subject, Via, Waiting,
};

use super::{Event, Ledger, RequestId, Result, records::Records};
use crate::effect::{TaskName, patch::Patch};
use model::{Asked, Pending, Unannounced};

/// The inner error says what is wrong with a person's request.
type Answered<T> = Result<std::result::Result<T, String>>;

impl Ledger {
    pub async fn approve(
        &self,
        subject: Subject,
        given: Said,
        via: Via,
        lasts: Duration,
    ) -> Answered<Approval> {
        self.writer
            .apply(move |records| people::approve(records, subject, given, via, lasts))
            .await
    }

    /// No write is admitted on them once this returns. With `only`, just that approver's.
    pub async fn withdraw(
        &self,
        subject: Subject,
        only: Option<String>,
        said: Said,
    ) -> Answered<Vec<Approval>> {
        self.writer
            .apply(move |records| people::withdraw(records, &subject, only.as_deref(), &said))
            .await
    }

    pub async fn reject(&self, id: RequestId, said: Said) -> Answered<Waiting> {
        self.writer
            .apply(move |records| people::reject(records, &id, said))
            .await
    }

    pub async fn attest(&self, check: Check) -> Answered<()> {
        self.writer
            .apply(move |records| people::attest(records, &check))
            .await
    }

    pub async fn progress(&self, id: RequestId, now: Timestamp) -> Result<Option<Progress>> {
        self.read(move |records| {
            let waiting: Option<Waiting> = records.get(&id)?;
            Ok(progress::of(records, waiting, now)?.pop())
        })
        .await
    }

    /// The requests that may yet pass, oldest first: one task's, or every task's.
    pub async fn pending(&self, task: Option<TaskName>, now: Timestamp) -> Result<Vec<Progress>> {
        self.read(move |records| {
            let prefix = task.map(|task| key(&task, "")).unwrap_or_default();
            let mut all = progress::of(records, pending(records, &prefix)?, now)?;
            all.retain(|progress| progress.state != Readiness::Outdated);
            Ok(all)
        })
        .await
    }

    /// All that a task has asked approval for, oldest first.
    pub async fn requests(&self, task: TaskName, now: Timestamp) -> Result<Vec<Progress>> {
        self.read(move |records| progress::of(records, asked(records, &task)?, now))
            .await
    }

    pub async fn approvals(&self, task: TaskName) -> Result<Vec<Approval>> {
        self.read(move |records| records.scan(&key(&task, "")))
            .await
    }

    /// Every result that was attested for a task, oldest first.
    pub async fn checks(&self, task: TaskName) -> Result<Vec<Check>> {
        self.read(move |records| records.scan(&key(&task, "")))
            .await
    }

    /// Of a push that waits, and whose commits are therefore nowhere else.
    pub async fn keep_patch(&self, id: RequestId, patch: Patch) -> Result<()> {
        self.writer
            .apply(move |records| records.put(&id, &patch))
            .await
    }

    pub async fn patch(&self, id: RequestId) -> Result<Option<Patch>> {
        self.read(move |records| records.get(&id)).await
    }

    pub async fn unannounced(&self, now: Timestamp) -> Result<Vec<Progress>> {
        self.read(move |records| {
            let ids = records.scan("")?;
            let all = ids.iter().map(|Unannounced(id)| records.require(id));
            progress::of(records, all.collect::<Result<Vec<_>>>()?, now)
        })
        .await
    }

    pub async fn note_announced(&self, id: RequestId) -> Result<()> {
        self.writer
            .apply(move |records| {
                records.remove::<Unannounced>(&id);
                Ok(())
            })
            .await
    }
}

/// A task's requests that have not passed, the outdated ones too, oldest first.
pub(super) fn unpassed(
    records: &Records<'_>,
    task: &TaskName,
    now: Timestamp,
) -> Result<Vec<Progress>> {
    let mut all = asked(records, task)?;
    all.retain(|waiting| waiting.passed_as.is_none());
    progress::of(records, all, now)
}

/// For retention.
pub(super) fn forget(records: &mut Records<'_>, task: &TaskName) -> Result<()> {
    let prefix = key(task, "");
    for Asked(id) in records.scan(&prefix)? {
        records.remove::<Waiting>(&id);
        records.remove::<Patch>(&id);
        records.remove::<Unannounced>(&id);
        records.remove::<Pending>(&key(task, &id));
        records.remove::<Asked>(&key(task, &id));
    }
    for approval in records.scan::<Approval>(&prefix)? {
        records.remove::<Approval>(&key(task, &approval.id));
    }
    for index in 0..records.scan::<Check>(&prefix)?.len() {
        records.remove::<Check>(&check_key(task, index));
    }
    Ok(())
}

fn asked(records: &Records<'_>, task: &TaskName) -> Result<Vec<Waiting>> {
    let ids = records.scan(&key(task, ""))?;
    ids.iter().map(|Asked(id)| records.require(id)).collect()
}

fn pending(records: &Records<'_>, prefix: &str) -> Result<Vec<Waiting>> {
    let ids = records.scan(prefix)?;
    ids.iter().map(|Pending(id)| records.require(id)).collect()
}

fn save(records: &mut Records<'_>, approval: &Approval) -> Result<()> {
    let Approval { id, task, .. } = approval;
    let before: Option<Approval> = records.get(key(task, id).as_str())?;
    if before.is_none() {
        records.journal(task, approval.given.at, Event::Approved(id.clone()))?;
    }
    if let Some(said) = &approval.withdrawn
        && before.is_none_or(|before| before.withdrawn.is_none())
    {
        records.journal(task, said.at, Event::Withdrawn(id.clone()))?;
    }
    records.put(key(task, id).as_str(), approval)
}

fn key(task: &TaskName, name: impl Display) -> String {
    format!("{task}\0{name}")
}

/// By order of arrival, which a clock that is set back can't change.
fn check_key(task: &TaskName, index: usize) -> String {
    key(task, format_args!("{index:010}"))
}
