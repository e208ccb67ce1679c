//! What the command line and the broker say to each other.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    dialect::Made,
    effect::{Effect, TaskName},
    grant::GrantSource,
    ledger::{EffectId, EffectRecord, GrantId, State},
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
    ResolveEffect => "/v1/effects/resolve" -> ();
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
pub struct ResolveEffect {
    pub effect: EffectId,
    pub applied: bool,
    pub who: String,
    pub why: String,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct EffectView {
    pub id: EffectId,
    #[serde(flatten)]
    pub effect: Arc<Effect>,
    pub state: State,
    pub service: Arc<str>,
    pub grant: GrantId,
    pub created_at: Timestamp,
    pub settled_at: Option<Timestamp>,
    pub status: Option<u16>,
    pub made: Made,
    pub note: Option<String>,
}

impl From<EffectRecord> for EffectView {
    fn from(record: EffectRecord) -> Self {
        Self {
            id: record.id,
            effect: record.effect,
            state: record.state,
            service: record.service,
            grant: record.grant,
            created_at: record.created_at,
            settled_at: record.settled_at,
            status: record.status,
            made: record.made,
            note: record.note,
        }
    }
}
