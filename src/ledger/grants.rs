//! The transitions that start and end an attempt.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;

use super::{
    Event, GrantId, GrantRecord, Result, Standing, TaskRecord, budgets,
    model::{Attempt, Due},
    records::Records,
};
use crate::{
    effect::{Refusal, Revision, TaskName},
    grant::{BranchState, Budget, Covering, Grant},
};

#[derive(Clone)]
pub struct Issue {
    pub id: GrantId,
    pub grant: Arc<Grant>,
    pub record: GrantRecord,
    pub expires_at: Timestamp,
    /// Where each repository's push branch is now, in the grant's order.
    pub tips: Vec<Option<Revision>>,
    pub lineage: Option<Lineage>,
}

/// The task whose budgets this one draws on.
#[derive(Clone)]
pub struct Lineage {
    pub parent: TaskName,
    /// Set if the grant names it as its `parent`, and so was found to be within its grant.
    pub covering: Option<Covering>,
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
        expires_at,
        tips,
        lineage,
    } = issue;
    let mut task: TaskRecord = records.get(&grant.task)?.unwrap_or_default();
    let mut capped = Vec::new();
    for budget in grant.budgets() {
        let account = task.account(budget);
        account.asked = budget.limit;
        capped.extend((account.limit() < budget.limit).then(|| (budget.clone(), account.limit())));
    }
    if let Err(refusal) = keep_order(&mut task, &grant) {
        return Ok(Err(refusal));
    }
    if let Some(lineage) = lineage {
        join(records, &grant.task, &mut task, lineage)?;
    }
    let cost = match budgets::spend(records, &grant.task, &mut task, &grant.attempts)? {
        Ok(cost) => cost,
        Err(refusal) => return Ok(Err(refusal)),
    };
    records.journal_attempt(&grant, &task, (&id, &record), cost)?;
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
    let attempt = task.account(&grant.attempts).spent;
    task.labels_in_use.extend(grant.labels().cloned());
    task.latest = Some(id.clone());
    task.ends_at = task.ends_at.max(expires_at);
    records.put(&grant.task, &task)?;
    records.put(&grant.task, &Due(grant.task.clone()))?;
    records.put(
        format!("{}\0{id}", grant.task).as_str(),
        &Attempt(id.clone()),
    )?;
    records.put(&id, &record)?;
    records.put(
        &id,
        &Standing {
            task: grant.task.clone(),
            expires_at,
            revoked: false,
            revoked_at: None,
        },
    )?;
    Ok(Ok(Issued {
        attempt,
        capped,
        task,
    }))
}

pub fn revoke(records: &mut Records<'_>, id: &GrantId, now: Timestamp) -> Result<Option<Standing>> {
    let mut standing: Option<Standing> = records.get(id)?;
    if let Some(standing) = standing.as_mut().filter(|standing| !standing.revoked) {
        (standing.revoked, standing.revoked_at) = (true, Some(now));
        records.put(id, standing)?;
        records.journal(&standing.task, now, Event::Revoked(id.clone()))?;
    }
    Ok(standing)
}

/// The budgets of one service's rules are told apart by their order, so that editing a rule does
/// not refill its budget. Moving a route to another rule would.
fn keep_order(task: &mut TaskRecord, grant: &Grant) -> std::result::Result<(), Refusal> {
    let service_of = |budget: &str| {
        budget
            .rsplit_once('#')
            .map(|(service, _)| service.to_owned())
    };
    let writing = || grant.http.iter().filter(|rule| !rule.write.is_empty());
    let homes: HashSet<_> = task
        .budgets
        .iter()
        .flat_map(|(name, account)| account.routes.iter().map(move |route| (name, route)))
        .collect();
    let known: HashSet<_> = homes
        .iter()
        .map(|(name, route)| (service_of(name), *route))
        .collect();
    for (rule, route) in writing().flat_map(|rule| {
        rule.write
            .iter()
            .map(move |route| (rule, route.to_string()))
    }) {
        if known.contains(&(service_of(&rule.budget.name), &route))
            && !homes.contains(&(&rule.budget.name, &route))
        {
            let message = format!(
                "An earlier attempt counted {route} under another rule. Keep a task's [[http]] rules that write in their order."
            );
            return Err(Refusal::not_granted(message).by(&*rule.place));
        }
    }
    for rule in writing() {
        task.account(&rule.budget).routes = rule.write.iter().map(ToString::to_string).collect();
    }
    Ok(())
}

/// A task keeps the first lineage that it joins, and never joins its own.
fn join(
    records: &Records<'_>,
    name: &TaskName,
    task: &mut TaskRecord,
    lineage: Lineage,
) -> Result<()> {
    let mut ancestor = Some(lineage.parent.clone());
    while let Some(above) = ancestor {
        if above == *name {
            return Ok(());
        }
        ancestor = records.require::<TaskRecord>(&above)?.parent;
    }
    if *task.parent.get_or_insert(lineage.parent.clone()) == lineage.parent {
        task.within_parent |= lineage.covering.is_some();
        for (budget, wider) in lineage.covering.unwrap_or_default() {
            task.budgets
                .entry(budget)
                .and_modify(|account| account.draws_on = Some(wider));
        }
    }
    Ok(())
}
