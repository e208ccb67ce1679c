//! Where a task stands, as its operator and its agent are shown it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    dialect::Made,
    effect::{Effect, Revision, Rfc3339, TaskName},
    grant::{Carried, GrantSource},
    ledger::{EffectId, EffectRecord, ExceptionUse, GrantId, Raise, RefusalNote, State},
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TaskView {
    pub task: TaskName,
    pub stage: Stage,
    /// Why a proposal is not verified.
    pub doubts: Vec<String>,
    pub parent: Option<TaskName>,
    /// Each with the task of its lineage that gained it.
    #[serde(default)]
    pub labels: Carried,
    pub grant: GrantView,
    pub budgets: BTreeMap<Arc<str>, BudgetView>,
    pub raises: Vec<Raise>,
    /// Each time that one of its grants needed an exception to the ceiling.
    pub exceptions: Vec<ExceptionUse>,
    /// Where each branch must be for the next push, by repository and ref.
    pub expected: BTreeMap<String, Option<Revision>>,
    /// The effects that are in flight or unknown.
    pub unresolved: Vec<EffectId>,
    pub effects: Vec<EffectView>,
    /// How many more there were, which have expired.
    pub expired_effects: u64,
    pub refusals: Vec<RefusalNote>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Prepared,
    BranchPushed,
    ProposalCreated,
    Verified,
    HandedOff,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GrantView {
    pub id: GrantId,
    #[schemars(with = "Rfc3339")]
    pub expires_at: Timestamp,
    pub revoked: bool,
    /// A newer attempt has taken over its writes.
    pub superseded: bool,
    #[serde(flatten)]
    pub source: GrantSource,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BudgetView {
    pub spent: u32,
    pub limit: u32,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EffectView {
    pub id: EffectId,
    #[serde(flatten)]
    pub effect: Arc<Effect>,
    pub state: State,
    pub task: TaskName,
    pub service: Arc<str>,
    pub grant: GrantId,
    #[schemars(with = "Rfc3339")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<Rfc3339>")]
    pub settled_at: Option<Timestamp>,
    pub status: Option<u16>,
    pub made: Made,
    pub undoes: Option<EffectId>,
    pub note: Option<String>,
}

impl From<EffectRecord> for EffectView {
    fn from(record: EffectRecord) -> Self {
        Self {
            id: record.id,
            effect: record.effect,
            state: record.state,
            task: record.task,
            service: record.service,
            grant: record.grant,
            created_at: record.created_at,
            settled_at: record.settled_at,
            status: record.status,
            made: record.made,
            undoes: record.undoes,
            note: record.note,
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Prepared => "prepared",
            Self::BranchPushed => "branch pushed",
            Self::ProposalCreated => "proposal created",
            Self::Verified => "verified against the forge",
            Self::HandedOff => "handed off",
        })
    }
}

/// One line.
impl fmt::Display for EffectView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            id,
            created_at,
            service,
            effect,
            ..
        } = self;
        write!(
            f,
            "{id}  {created_at:.0}  {:<11}  {service}: {effect}",
            self.state.to_string()
        )?;
        self.made
            .url
            .iter()
            .try_for_each(|url| write!(f, "  {}", url.escape_debug()))
    }
}
