//! What the command line and the broker say to each other.

use std::{collections::BTreeMap, sync::Arc};

use axum::Router;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    approvals, approvers, backup,
    handlers::{self, Admin},
    openapi::Description,
    server::route,
    upkeep,
};
use crate::{
    effect::{Rfc3339, TaskName},
    evidence::{EffectView, Summary, TaskView, Window, record::Sealed},
    grant::{Checked, GrantSource},
    ledger::{Approval, Check, EffectId, GrantId, Progress, Raise, Run, Stop, Waiting},
};

/// A request to the admin API, with its route and the type of its answer.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    const PATH: &'static str;
    type Reply: Serialize + DeserializeOwned + JsonSchema;
}

/// The routes and their description come from one table, so that they can't disagree.
macro_rules! operations {
    ($($request:ty => $path:literal -> $reply:ty, $handler:path, $summary:literal;)*) => {
        $(impl Operation for $request {
            const PATH: &'static str = $path;
            type Reply = $reply;
        })*

        pub(super) fn routes() -> Router<Arc<Admin>> {
            Router::new()$(.merge(route::<$request, _>($handler)))*
        }

        /// The API in OpenAPI 3.1.
        pub fn description() -> serde_json::Value {
            Description::new()$(.with::<$request>($summary))*.finish()
        }
    };
}

operations! {
    IssueGrant => "/v1/grants/issue" -> IssuedGrant, handlers::issue, "Issue a grant, which spends one of its task's attempts";
    CheckGrant => "/v1/grants/check" -> Checked, handlers::check, "Validate a grant against the running settings and the ceiling";
    RevokeGrant => "/v1/grants/revoke" -> TaskName, handlers::revoke, "Revoke a grant";
    ListEffects => "/v1/effects/list" -> Vec<EffectView>, handlers::list, "List a task's effects, oldest first";
    ShowEffect => "/v1/effects/show" -> EffectView, handlers::show, "Show one effect";
    Reconcile => "/v1/effects/reconcile" -> Reconciled, handlers::reconcile, "Look unknown effects up on the forge";
    ResolveEffect => "/v1/effects/resolve" -> EffectView, handlers::resolve, "Settle an unknown effect by hand";
    UndoEffect => "/v1/effects/undo" -> EffectView, handlers::undo, "Close or delete what an effect made";
    ShowTask => "/v1/tasks/show" -> TaskView, handlers::task, "Show where a task stands";
    ReportTask => "/v1/tasks/report" -> Sealed, handlers::report, "Give a task's signed record";
    Summarise => "/v1/tasks/summarise" -> Summary, handlers::summarise, "Give figures over many tasks";
    RaiseBudget => "/v1/tasks/raise" -> Raise, handlers::raise, "Raise one of a task's budgets";
    approvals::ShowPatch => "/v1/approvals/patch" -> Option<crate::effect::patch::Patch>, approvals::patch, "Show what a waiting push, merge or pull request changes";
    approvers::AddApprover => "/v1/approvers/add" -> approvers::NewApprover, approvers::add, "Make a key with which someone logs in to the review page";
    approvers::RemoveApprover => "/v1/approvers/remove" -> (), approvers::remove, "Void an approver's key and sessions";
    approvers::ListApprovers => "/v1/approvers/list" -> Vec<approvers::ApproverView>, approvers::list, "List who can log in to the review page";
    approvals::Approve => "/v1/approvals/approve" -> approvals::Approved, approvals::approve, "Approve a waiting write, or a revision";
    approvals::Withdraw => "/v1/approvals/withdraw" -> Vec<Approval>, approvals::withdraw, "Take approvals back";
    approvals::Reject => "/v1/approvals/reject" -> Waiting, approvals::reject, "Turn a waiting write down";
    approvals::ListWaiting => "/v1/approvals/list" -> Vec<Progress>, approvals::list, "List the writes that wait for approval";
    approvals::ShowWaiting => "/v1/approvals/show" -> Progress, approvals::show, "Show one of them";
    approvals::Attest => "/v1/checks/attest" -> Check, approvals::attest, "Record a check of a revision";
    SwitchWrites => "/v1/writes/switch" -> Option<Stop>, handlers::switch_writes, "Stop all writes or let them go on; gives the stop that was in force";
    ShowWrites => "/v1/writes/show" -> Option<Stop>, handlers::show_writes, "Show the stop on all writes, if there is one";
    backup::BackUp => "/v1/store/backup" -> u64, backup::back_up, "Write the whole ledger to a file; gives the number of records";
    upkeep::Reload => "/v1/settings/reload" -> upkeep::Reloaded, upkeep::reload, "Read the settings, certificates and keys again";
    upkeep::RotateKeys => "/v1/keys/rotate" -> upkeep::RotatedKeys, upkeep::rotate, "Stage, switch, retire or show the CA and the signing keys";
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct GrantFile {
    /// For messages only.
    pub name: String,
    pub source: GrantSource,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssueGrant {
    #[serde(flatten)]
    pub file: GrantFile,
    #[serde(default)]
    pub run: Run,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CheckGrant(pub GrantFile);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IssuedGrant {
    pub grant: GrantId,
    pub task: TaskName,
    pub token: String,
    #[schemars(with = "Rfc3339")]
    pub expires_at: Timestamp,
    pub attempt: u32,
    pub env: BTreeMap<String, String>,
    /// For each service, its URL at the reverse listener, where `token` is the key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub base_urls: BTreeMap<String, String>,
    /// What package managers need besides `env`, by its place below the home folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RevokeGrant {
    pub grant: GrantId,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListEffects {
    pub task: TaskName,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShowEffect {
    pub effect: EffectId,
}

/// With neither, every unknown effect.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reconcile {
    pub effect: Option<EffectId>,
    pub task: Option<TaskName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reconciled {
    /// Each that was unknown, as it stands now.
    pub effects: Vec<EffectView>,
    pub failures: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ResolveEffect {
    pub effect: EffectId,
    pub applied: bool,
    /// Who, and why.
    pub note: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UndoEffect {
    pub effect: EffectId,
    pub note: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SwitchWrites {
    pub stop: bool,
    /// Who, and why.
    pub note: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShowWrites {}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReportTask {
    pub task: TaskName,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Summarise(pub Window);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ShowTask {
    pub task: TaskName,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RaiseBudget {
    pub task: TaskName,
    pub budget: String,
    pub to: u32,
    pub note: String,
}
