//! The admin API's operations on approvals and checks.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::handlers::Admin;
use crate::{
    effect::{Revision, TaskName, parse_duration, patch::Patch},
    ledger::{Approval, Check, CheckRun, Progress, RequestId, Said, Subject, Via, Waiting, clock},
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Speaker {
    pub by: String,
    pub why: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Approve {
    pub subject: Subject,
    #[serde(flatten)]
    pub speaker: Speaker,
    /// Such as "2h". The default, and the most, is `limits.approval_ttl`.
    pub lasts: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Approved {
    pub approval: Approval,
    /// Whether it names a revision that none of the task's branches is at, or waits to be pushed to.
    pub is_unfamiliar: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Withdraw {
    pub subject: Subject,
    /// Only this approver's.
    pub approver: Option<String>,
    #[serde(flatten)]
    pub speaker: Speaker,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reject {
    pub request: RequestId,
    #[serde(flatten)]
    pub speaker: Speaker,
}

/// With no task, every task's.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListWaiting {
    pub task: Option<TaskName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShowWaiting {
    pub request: RequestId,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShowPatch {
    pub request: RequestId,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Attest {
    pub task: TaskName,
    pub revision: Revision,
    pub check: String,
    pub passed: bool,
    #[serde(flatten)]
    pub speaker: Speaker,
    pub run: Option<CheckRun>,
}

pub(super) async fn approve(admin: Arc<Admin>, request: Approve) -> anyhow::Result<Approved> {
    let lasts = request.lasts.as_deref().map(parse_duration).transpose();
    let (lasts, given) = (lasts.map_err(anyhow::Error::msg)?, request.speaker.now());
    let approving = admin
        .broker
        .approve(request.subject, given, Via::Command, lasts);
    let (approval, ledger) = (approving.await?, admin.broker.ledger());
    let task = ledger
        .task(approval.task.clone())
        .await?
        .unwrap_or_default();
    let pending = ledger.pending(Some(approval.task.clone()), clock::now());
    let pending = pending.await?;
    let branches = task.repos.values().flat_map(|repo| repo.branches.values());
    let mut familiar = (branches.map(|branch| branch.expected))
        .chain(pending.iter().map(|progress| progress.waiting.revision));
    Ok(Approved {
        is_unfamiliar: approval.request.is_none() && !familiar.any(|it| it == approval.revision),
        approval,
    })
}

pub(super) async fn withdraw(
    admin: Arc<Admin>,
    request: Withdraw,
) -> anyhow::Result<Vec<Approval>> {
    let (subject, only, said) = (request.subject, request.approver, request.speaker.now());
    let is_of_one = only.is_some();
    let withdrawn = admin.broker.withdraw(subject, only, said).await?;
    anyhow::ensure!(
        !is_of_one || !withdrawn.is_empty(),
        "no such approval is on record"
    );
    Ok(withdrawn)
}

pub(super) async fn reject(admin: Arc<Admin>, request: Reject) -> anyhow::Result<Waiting> {
    let said = request.speaker.now();
    Ok(admin.broker.reject(request.request, said).await?)
}

pub(super) async fn list(admin: Arc<Admin>, request: ListWaiting) -> anyhow::Result<Vec<Progress>> {
    let ledger = admin.broker.ledger();
    if let Some(task) = &request.task {
        let is_known = ledger.task(task.clone()).await?.is_some();
        anyhow::ensure!(is_known, task.never_issued());
    }
    Ok(ledger.pending(request.task, clock::now()).await?)
}

pub(super) async fn show(admin: Arc<Admin>, request: ShowWaiting) -> anyhow::Result<Progress> {
    let id = request.request;
    let progress = admin.broker.ledger().progress(id.clone(), clock::now());
    progress
        .await?
        .ok_or_else(|| anyhow::Error::msg(id.unknown()))
}

pub(super) async fn patch(
    admin: Arc<Admin>,
    ShowPatch { request }: ShowPatch,
) -> anyhow::Result<Option<Patch>> {
    let progress = show(admin.clone(), ShowWaiting { request }).await?;
    Ok(admin.broker.patch(&progress.waiting).await?)
}

pub(super) async fn attest(admin: Arc<Admin>, request: Attest) -> anyhow::Result<Check> {
    let check = Check {
        task: request.task,
        revision: request.revision,
        name: request.check,
        passed: request.passed,
        recorded: request.speaker.now(),
        via: Via::Command,
        run: request.run,
    };
    Ok(admin.broker.attest(check).await?)
}

impl Speaker {
    fn now(self) -> Said {
        Said {
            by: self.by,
            at: clock::now(),
            why: self.why,
        }
    }
}
