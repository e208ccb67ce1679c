//! What the broker observed for one decision. A fact that is missing never allows anything.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Conditions, HttpRule, Vouchers};
use crate::effect::{
    Ancestry, Branch, Code, Contents, Item, Refusal, Revision, Service, shell_word,
};

#[derive(Debug, Default)]
pub struct Facts {
    /// An allowed answer pointed to this URL; with the rule that it came under, if any.
    pub pointed_to: Option<Option<Arc<HttpRule>>>,
    /// The conditions on the request that got that answer.
    pub pointed_under: Vec<Arc<Conditions>>,
    /// The push branch, as the task's record has it.
    pub branch: Option<BranchState>,
    /// The push branch, as the forge has it now.
    pub tip: Option<Revision>,
    /// What the pushed pack holds.
    pub contents: Option<Contents>,
    /// The tip of the base that a push was checked against.
    pub base: Option<Revision>,
    /// Of the revision to merge.
    pub ancestry: Ancestry,
    pub vouchers: Vouchers,
    pub own: Own,
    /// Secrets in what would be sent: where, and by which rule.
    pub secrets: Vec<(&'static str, &'static str)>,
}

/// What a task has made in one repository.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Own {
    pub pull_requests: Vec<u64>,
    pub issues: Vec<u64>,
    pub comments: Vec<u64>,
    /// The pull requests that it has merged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged: Vec<u64>,
}

impl Own {
    pub fn items(&self, service: &Service) -> impl Iterator<Item = Item> {
        let pull_requests = self
            .pull_requests
            .iter()
            .map(|number| service.pull_request(*number));
        pull_requests.chain(self.issues.iter().copied().map(Item::Issue))
    }
}

/// What a task knows of its branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BranchState {
    /// Where the branch must be for the task's next write. `None` is "absent".
    pub expected: Option<Revision>,
    /// The newest tip that the task did not push itself. No rewrite may drop it.
    pub floor: Option<Revision>,
}

impl BranchState {
    /// The state for a new attempt that finds the branch at `tip`.
    pub fn resumed(earlier: Option<Self>, tip: Option<Revision>, pinned: Option<Revision>) -> Self {
        let pinned = pinned.map(Revision::unless_zero);
        match earlier {
            // Only the task moved it since it stood where the grant pins it.
            Some(state) if state.expected == tip && pinned.is_none_or(|at| at == state.floor) => {
                state
            }
            _ => Self {
                expected: pinned.unwrap_or(tip),
                floor: pinned.unwrap_or(tip),
            },
        }
    }

    pub fn require(&self, branch: &Branch, found: Option<Revision>) -> Result<(), Refusal> {
        if found == self.expected {
            return Ok(());
        }
        let at =
            |tip: Option<Revision>| tip.map_or("absent".into(), |id| format!("at {}", id.short()));
        let message = format!(
            "{branch} is {}, but this task expects it to be {}: someone else moved it.",
            at(found),
            at(self.expected)
        );
        Err(Refusal::new(Code::StaleRevision, message)
            .next(format!("git fetch origin {}", shell_word(branch.as_str())))
            .next("Report the change. A new attempt of this task starts from where the branch is then."))
    }
}
