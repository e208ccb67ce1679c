//! What is stored of approvals, checks, and the writes that wait for them.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    effect::{Digest, Effect, Revision, Rfc3339, TaskName, quoted},
    grant::{CheckResult, CheckState},
    ledger::{ApprovalId, EffectId, GrantId, RequestId},
};

/// A write that was refused for want of approval. Asking for the same again finds the same record.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    pub id: RequestId,
    pub task: TaskName,
    pub grant: GrantId,
    pub service: Arc<str>,
    pub effect: Arc<Effect>,
    pub rule: Arc<str>,
    pub revision: Option<Revision>,
    /// How many distinct approvers it needs.
    pub needs: u32,
    /// Those on the forge are as they were when the task last asked.
    pub checks: Vec<CheckState>,
    /// What the agent wrote, each with the name of its field.
    pub words: Vec<(String, String)>,
    /// Some of what would be sent can't be read in them.
    #[serde(default)]
    pub is_incomplete: bool,
    #[schemars(with = "Rfc3339")]
    pub asked_at: Timestamp,
    pub rejected: Option<Said>,
    /// The effect that it was admitted as.
    pub passed_as: Option<EffectId>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: ApprovalId,
    pub task: TaskName,
    /// With none, it serves whichever merge or push of the revision comes first.
    pub request: Option<RequestId>,
    pub revision: Option<Revision>,
    pub given: Said,
    pub via: Via,
    #[schemars(with = "Rfc3339")]
    pub expires_at: Timestamp,
    pub withdrawn: Option<Said>,
    pub spent_by: Option<EffectId>,
}

/// One result of one check. The latest for a revision counts.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub task: TaskName,
    pub revision: Revision,
    pub name: String,
    pub passed: bool,
    pub recorded: Said,
    pub via: Via,
    pub run: Option<CheckRun>,
}

/// A check that `attest` ran itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckRun {
    pub command: Vec<String>,
    pub status: i32,
    pub output_digest: Digest,
}

/// Who did something, when, and why.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Said {
    pub by: String,
    #[schemars(with = "Rfc3339")]
    pub at: Timestamp,
    pub why: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Command,
    Page,
    Forge,
}

/// What a write was admitted on, as it stood then.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Backing {
    pub request: RequestId,
    pub revision: Option<Revision>,
    pub needed: u32,
    pub approvals: Vec<Approval>,
    /// One for each that the rule names.
    pub checks: Vec<Check>,
    /// When it was first refused for want of approval, if it was.
    #[schemars(with = "Option<Rfc3339>")]
    pub asked_at: Option<Timestamp>,
}

/// What an approver speaks of.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Subject {
    Request { request: RequestId },
    Revision { task: TaskName, revision: Revision },
}

/// A waiting write as it stands now.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    #[serde(flatten)]
    pub waiting: Waiting,
    pub state: Readiness,
    /// Those that would count now.
    pub approvals: Vec<Approval>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    Waiting,
    /// It has its approvals, but a check has not passed.
    AwaitsChecks,
    Approved,
    Rejected,
    /// The task's branch has moved on, or is merged.
    Outdated,
    Passed,
}

/// The index of a task's requests.
#[derive(Serialize, Deserialize)]
pub struct Asked(pub RequestId);

/// The index of requests that have not passed, by task.
#[derive(Serialize, Deserialize)]
pub struct Pending(pub RequestId);

/// A request that the webhook has yet to hear of.
#[derive(Serialize, Deserialize)]
pub struct Unannounced(pub RequestId);

impl Approval {
    /// What it is of, for a message.
    pub fn subject(&self) -> String {
        let request = self.request.iter().map(ToString::to_string);
        let revision = self.revision.iter().map(ToString::to_string);
        Vec::from_iter(request.chain(revision)).join(" at ")
    }
}

impl RequestId {
    pub fn unknown(&self) -> String {
        format!(
            "nothing waits as {}; `effectgate approvals list` shows what does",
            quoted(&self.to_string())
        )
    }
}

impl Check {
    pub fn result(&self) -> CheckResult {
        if self.passed {
            CheckResult::Pass
        } else {
            CheckResult::Fail
        }
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::AwaitsChecks => "awaits checks",
            Self::Approved => "approved",
            Self::Rejected => "rejected",
            Self::Outdated => "outdated",
            Self::Passed => "passed",
        })
    }
}
