//! What a permitted write still needs from people and from checks. The ledger looks for it in the
//! transaction that admits the write.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Budget, Facts, RepoRule};
use crate::effect::{Act, Effect, Extras, Refusal, Revision};

#[derive(Debug, Default)]
pub struct Needs {
    /// From distinct approvers.
    pub approvals: u32,
    /// What the approvals and the checks must be of.
    pub revision: Option<Revision>,
    /// The forge's are as it shows them. The ledger fills in those from `attest`.
    pub checks: Vec<CheckState>,
    pub reviews: Vec<Review>,
    /// It is done already: the request may be replayed, and is otherwise refused like this.
    pub only_replay: Option<Refusal>,
}

/// The checks that a rule names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    /// Recorded by `attest`.
    pub attested: Vec<String>,
    pub on_forge: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckState {
    pub name: String,
    pub on_forge: bool,
    pub result: CheckResult,
}

/// From best to worst. Only the first lets a write through.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Pass,
    Pending,
    Missing,
    /// The account that the task writes as reported it.
    SelfReported,
    Fail,
}

/// A person's standing approval of one revision on the forge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Review {
    /// The same whenever this review is seen, so that it is spent once.
    pub id: String,
    pub login: String,
    pub given_at: Timestamp,
}

/// What the forge shows of the revision that a write is bound to.
#[derive(Debug, Default)]
pub struct Vouchers {
    pub reviews: Vec<Review>,
    pub checks: Vec<(String, CheckResult)>,
}

impl Needs {
    /// For a write that its rule allows. `None` if it needs nothing more.
    pub(super) fn of(
        repo: Option<&RepoRule>,
        budget: &Budget,
        effect: &Effect,
        facts: &Facts,
    ) -> Option<Box<Self>> {
        let mut needs = Self {
            approvals: budget.approve.into(),
            ..Self::default()
        };
        match (effect, repo) {
            (Effect::Push { updates, .. }, _) => {
                needs.revision = updates.first().and_then(|update| update.new);
            }
            (Effect::Act { act, .. }, Some(repo)) => needs.add_for(act, repo, facts),
            _ => {}
        }
        (needs.approvals > 0 || !needs.checks.is_empty()).then(|| needs.into())
    }

    fn add_for(&mut self, act: &Act, repo: &RepoRule, facts: &Facts) {
        if let Some(extras) = act.extras() {
            self.approvals |= u32::from(extras_need_approval(extras, repo));
        }
        match (act, &repo.pull_request, &repo.merge) {
            (Act::PullRequest { .. }, Some(rule), _) => {
                self.revision = facts.tip;
                self.checks = rule.checks.states(&facts.vouchers);
            }
            (Act::Merge(merge), _, Some(rule)) => {
                let reviews = facts.vouchers.reviews.iter();
                *self = Self {
                    approvals: rule.approvals,
                    revision: Some(merge.revision),
                    checks: rule.checks.states(&facts.vouchers),
                    reviews: (reviews.filter(|review| rule.counts(&review.login)).cloned())
                        .collect(),
                    only_replay: super::merge::already_merged(merge, facts),
                };
            }
            _ => {}
        }
    }
}

/// Setting a label on the way must not get round the approval that its own route needs.
fn extras_need_approval(extras: &Extras, repo: &RepoRule) -> bool {
    let labels = repo.label.as_ref().map(|rule| &rule.items.budget);
    let reviewers = repo.reviewers.as_ref().map(|rule| &rule.budget);
    [(&extras.labels, labels), (&extras.reviewers, reviewers)]
        .iter()
        .any(|(names, budget)| !names.is_empty() && budget.is_some_and(|budget| budget.approve))
}

impl Checks {
    fn states(&self, seen: &Vouchers) -> Vec<CheckState> {
        let state = |name: &String, on_forge| {
            // Two jobs can share a name, and each must pass.
            let results = (seen.checks.iter()).filter(|(seen, _)| on_forge && seen == name);
            let worst = results.map(|(_, result)| *result).max();
            CheckState {
                name: name.clone(),
                on_forge,
                result: worst.unwrap_or(CheckResult::Missing),
            }
        };
        let attested = self.attested.iter().map(|name| state(name, false));
        let on_forge = self.on_forge.iter().map(|name| state(name, true));
        attested.chain(on_forge).collect()
    }
}

impl fmt::Display for CheckState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = if self.on_forge { "forge " } else { "" };
        let result = match self.result {
            CheckResult::Pass => "passed",
            CheckResult::Pending => "is still running",
            CheckResult::Missing if self.on_forge => "has not run",
            CheckResult::Missing => "has not been attested",
            CheckResult::SelfReported => "was reported by the task's own account",
            CheckResult::Fail => "failed",
        };
        write!(f, "the {source}check {:?} {result}", self.name)
    }
}
