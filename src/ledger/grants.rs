//! The transitions that start and end an attempt.

use super::{GrantId, GrantRecord, Result, Standing, TaskRecord, records::Records};
use crate::{
    effect::{Refusal, Revision},
    grant::{BranchState, Budget, Grant},
};

pub struct Issue {
    pub id: GrantId,
    pub grant: std::sync::Arc<Grant>,
    pub record: GrantRecord,
    pub standing: Standing,
    /// Where each repository's push branch is now, in the grant's order.
    pub tips: Vec<Option<Revision>>,
}

pub struct Issued {
    pub attempt: u32,
    /// Budgets that this grant sets higher than the task already has them, with the limit in force.
    pub capped: Vec<(Budget, u32)>,
    pub task: TaskRecord,
}

pub fn issue(
    records: &mut Records<'_>,
    issue: Issue,
) -> Result<std::result::Result<Issued, Refusal>> {
    let Issue {
        id,
        grant,
        record,
        standing,
        tips,
    } = issue;
    let mut task: TaskRecord = records.get(&grant.task)?.unwrap_or_default();
    let attempt = match task.spend(&grant.attempts) {
        Ok(attempt) => attempt,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let in_force = grant
        .budgets()
        .map(|budget| (budget.clone(), task.account(budget).limit));
    let capped = in_force
        .filter(|(budget, limit)| *limit < budget.limit)
        .collect();
    for (repo, tip) in grant.repos.iter().zip(tips) {
        if let Some(push) = &repo.push {
            let branches = &mut task.repos.entry(repo.key()).or_default().branches;
            let earlier = branches.get(&push.branch.full_ref()).copied();
            branches.insert(
                push.branch.full_ref(),
                BranchState::resumed(earlier, tip, push.expect),
            );
        }
    }
    records.put(&grant.task, &task)?;
    records.put(&id, &record)?;
    records.put(&id, &standing)?;
    Ok(Ok(Issued {
        attempt,
        capped,
        task,
    }))
}

pub fn revoke(records: &mut Records<'_>, id: &GrantId) -> Result<Option<Standing>> {
    let standing = records.get(id)?.map(|standing| Standing {
        revoked: true,
        ..standing
    });
    if let Some(standing) = &standing {
        records.put(id, standing)?;
    }
    Ok(standing)
}
