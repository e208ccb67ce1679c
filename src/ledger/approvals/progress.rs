//! Which approvals and checks count for a request, and so where it stands.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use jiff::Timestamp;

use super::{Approval, Check, Progress, Readiness, Via, Waiting, key};
use crate::{
    effect::{Act, Effect, TaskName},
    grant::CheckResult,
    ledger::{EffectId, Result, TaskRecord, records::Records},
};

/// All that one task has been given.
pub struct Given {
    pub approvals: Vec<Approval>,
    checks: Vec<Check>,
}

/// Oldest first.
pub fn of(
    records: &Records<'_>,
    requests: impl IntoIterator<Item = Waiting>,
    now: Timestamp,
) -> Result<Vec<Progress>> {
    let (mut tasks, mut all) = (HashMap::new(), Vec::new());
    for waiting in requests {
        let (given, task) = match tasks.entry(waiting.task.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let task: TaskRecord = records.require(&waiting.task)?;
                new.insert((Given::load(records, &waiting.task)?, task))
            }
        };
        all.push(given.progress(waiting, task, None, now));
    }
    all.sort_by_key(|progress| progress.waiting.asked_at);
    Ok(all)
}

impl Given {
    pub fn load(records: &Records<'_>, task: &TaskName) -> Result<Self> {
        Ok(Self {
            approvals: records.scan(&key(task, ""))?,
            checks: records.scan(&key(task, ""))?,
        })
    }

    /// `resent` is an unknown effect that is to be sent again, on the approvals that it has spent.
    pub fn progress(
        &self,
        mut waiting: Waiting,
        task: &TaskRecord,
        resent: Option<&EffectId>,
        now: Timestamp,
    ) -> Progress {
        let void_until = waiting
            .revision
            .and_then(|it| task.reviews_void_until.get(&it));
        let counts = |approval: &&Approval| {
            approval.serves(&waiting)
                && (approval.via != Via::Forge
                    || void_until.is_none_or(|at| approval.given.at > *at))
                && approval.is_live(now)
                && (approval.spent_by.is_none() || approval.spent_by.as_ref() == resent)
                && (waiting.rejected.as_ref()).is_none_or(|said| approval.given.at > said.at)
        };
        let approvals: Vec<_> = self.approvals.iter().filter(counts).cloned().collect();
        let results: Vec<_> = (waiting.checks.iter())
            .map(|check| match self.latest(&waiting, &check.name) {
                _ if check.on_forge => check.result,
                latest => latest.map_or(CheckResult::Missing, Check::result),
            })
            .collect();
        for (check, result) in waiting.checks.iter_mut().zip(results) {
            check.result = result;
        }
        let has_checks = (waiting.checks.iter()).all(|check| check.result == CheckResult::Pass);
        let state = match (approvers(&approvals) >= waiting.needs, has_checks) {
            _ if waiting.passed_as.is_some() => Readiness::Passed,
            _ if waiting.is_outdated(task) => Readiness::Outdated,
            (true, true) => Readiness::Approved,
            (true, false) => Readiness::AwaitsChecks,
            (false, _) if waiting.rejected.is_some() && approvals.is_empty() => Readiness::Rejected,
            (false, _) => Readiness::Waiting,
        };
        Progress {
            waiting,
            state,
            approvals,
        }
    }

    pub fn latest(&self, waiting: &Waiting, name: &str) -> Option<&Check> {
        let mut checks = self.checks.iter();
        checks.rfind(|check| check.name == name && Some(check.revision) == waiting.revision)
    }
}

impl Progress {
    pub fn approvers(&self) -> u32 {
        approvers(&self.approvals)
    }
}

/// One person counts once, by whichever ways they approved.
fn approvers(approvals: &[Approval]) -> u32 {
    let names = approvals.iter().map(Approval::approver);
    u32::try_from(names.collect::<HashSet<_>>().len()).unwrap_or(u32::MAX)
}

impl Approval {
    pub fn is_live(&self, now: Timestamp) -> bool {
        self.withdrawn.is_none() && now < self.expires_at
    }

    pub(super) fn approver(&self) -> String {
        self.given.by.to_lowercase()
    }

    pub(super) fn serves(&self, waiting: &Waiting) -> bool {
        // Only of these does the revision say all that would change.
        let is_its_revision = matches!(*waiting.effect, Effect::Push { .. })
            || matches!(waiting.effect.act(), Some(Act::Merge(_)));
        match &self.request {
            Some(request) => *request == waiting.id,
            None => is_its_revision && self.revision.is_some() && self.revision == waiting.revision,
        }
    }
}

impl Waiting {
    pub(super) fn is_outdated(&self, task: &TaskRecord) -> bool {
        let (branch, checked) = match (self.effect.updates(None).as_deref(), self.effect.act()) {
            (Some([update]), _) => (update.name.clone(), update.old),
            (_, Some(Act::Merge(merge))) => (merge.head.full_ref(), self.revision),
            (_, Some(Act::PullRequest { head, .. })) => (head.full_ref(), self.revision),
            _ => return false,
        };
        let repo = self.effect.repo().map(|repo| repo.key(&self.service));
        let repo = repo.and_then(|key| task.repos.get(&key));
        let state = repo.and_then(|repo| repo.branches.get(&branch));
        let is_merged = matches!((self.effect.act(), repo), (Some(Act::Merge(merge)), Some(repo)) if repo.own.merged.contains(&merge.number));
        is_merged || state.is_none_or(|state| state.expected != checked)
    }
}
