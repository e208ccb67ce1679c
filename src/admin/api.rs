//! What the command line and the broker say to each other.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    effect::TaskName,
    evidence::{EffectView, TaskView},
    grant::GrantSource,
    ledger::{EffectId, GrantId, Raise},
};

/// A request to the admin API, with its route and the type of its answer.
pub trait Operation: Serialize + serde::de::DeserializeOwned + Send {
    const PATH: &'static str;
    type Reply: Serialize + serde::de::DeserializeOwned;
}

macro_rules! operations {
    ($($request:ty => $path:literal -> $reply:ty;)*) => {
        $(impl Operation for $request {
            const PATH: &'static str = $path;
            type Reply = $reply;
        })*
    };
}

operations! {
    IssueGrant => "/v1/grants/issue" -> IssuedGrant;
    CheckGrant => "/v1/grants/check" -> TaskName;
    RevokeGrant => "/v1/grants/revoke" -> TaskName;
    ListEffects => "/v1/effects/list" -> Vec<EffectView>;
    ShowEffect => "/v1/effects/show" -> EffectView;
    Reconcile => "/v1/effects/reconcile" -> Reconciled;
    ResolveEffect => "/v1/effects/resolve" -> EffectView;
    UndoEffect => "/v1/effects/undo" -> EffectView;
    ShowTask => "/v1/tasks/show" -> TaskView;
    RaiseBudget => "/v1/tasks/raise" -> Raise;
}

#[derive(Serialize, Deserialize)]
pub struct GrantFile {
    /// For messages only.
    pub name: String,
    pub source: GrantSource,
}

#[derive(Serialize, Deserialize)]
pub struct IssueGrant(pub GrantFile);

#[derive(Serialize, Deserialize)]
pub struct CheckGrant(pub GrantFile);

#[derive(Serialize, Deserialize)]
pub struct IssuedGrant {
    pub grant: GrantId,
    pub task: TaskName,
    pub token: String,
    pub expires_at: Timestamp,
    pub attempt: u32,
    pub env: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RevokeGrant {
    pub grant: GrantId,
}

#[derive(Serialize, Deserialize)]
pub struct ListEffects {
    pub task: TaskName,
}

#[derive(Serialize, Deserialize)]
pub struct ShowEffect {
    pub effect: EffectId,
}

/// With neither, every unknown effect.
#[derive(Serialize, Deserialize)]
pub struct Reconcile {
    pub effect: Option<EffectId>,
    pub task: Option<TaskName>,
}

#[derive(Serialize, Deserialize)]
pub struct Reconciled {
    /// Each that was unknown, as it stands now.
    pub effects: Vec<EffectView>,
    pub failures: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ResolveEffect {
    pub effect: EffectId,
    pub applied: bool,
    /// Who, and why.
    pub note: String,
}

#[derive(Serialize, Deserialize)]
pub struct UndoEffect {
    pub effect: EffectId,
    pub note: String,
}

#[derive(Serialize, Deserialize)]
pub struct ShowTask {
    pub task: TaskName,
}

#[derive(Serialize, Deserialize)]
pub struct RaiseBudget {
    pub task: TaskName,
    pub budget: String,
    pub to: u32,
    pub note: String,
}
