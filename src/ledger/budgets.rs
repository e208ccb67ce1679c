//! Budgets: spent from a task and from each of its ancestors, given back, and raised by an operator.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Event, Result,
    model::{Account, Charge, Raise, TaskRecord},
    records::Records,
};
use crate::{
    effect::{Refusal, TaskName, quoted},
    grant::Budget,
};

impl TaskRecord {
    pub(super) fn exhausted(&self, budget: &Budget) -> Option<Refusal> {
        let account = self.budgets.get(&budget.name)?;
        (account.spent >= account.limit()).then(|| budget.exhausted(account.limit(), None))
    }

    pub(super) fn account(&mut self, budget: &Budget) -> &mut Account {
        let opened = || Account {
            spent: 0,
            first: budget.limit,
            asked: budget.limit,
            raised: None,
            draws_on: None,
            routes: Vec::new(),
        };
        self.budgets
            .entry(budget.name.clone())
            .or_insert_with(opened)
    }
}

impl Account {
    /// A grant can ask for less than the task has, but only an operator gives more.
    pub fn limit(&self) -> u32 {
        let raised = self.raised.filter(|(asked, _)| self.asked >= *asked);
        self.first
            .min(self.asked)
            .max(raised.map_or(0, |(_, to)| to))
    }
}

/// Spends one unit all the way up the lineage, or none. The caller saves `task`.
pub fn spend(
    records: &mut Records<'_>,
    name: &TaskName,
    task: &mut TaskRecord,
    budget: &Budget,
) -> Result<std::result::Result<Vec<Charge>, Refusal>> {
    let mut next = task.parent.clone();
    let own = task.account(budget);
    if own.spent >= own.limit() {
        return Ok(Err(budget.exhausted(own.limit(), None)));
    }
    let mut charges = vec![Charge {
        task: name.clone(),
        budget: budget.name.clone(),
    }];
    let (mut drawn, mut ancestors) = (
        own.draws_on.clone().unwrap_or(budget.name.clone()),
        Vec::new(),
    );
    while let Some(name) = next {
        let mut ancestor: TaskRecord = records.require(&name)?;
        if let Some(account) = ancestor.budgets.get_mut(&drawn) {
            if account.spent >= account.limit() {
                return Ok(Err(budget.exhausted(account.limit(), Some(&name))));
            }
            account.spent += 1;
            charges.push(Charge {
                task: name.clone(),
                budget: drawn.clone(),
            });
            drawn = account.draws_on.clone().unwrap_or(drawn);
        }
        next = ancestor.parent.clone();
        ancestors.push((name, ancestor));
    }
    own.spent += 1;
    ancestors
        .iter()
        .try_for_each(|(name, ancestor)| records.put(name, ancestor))?;
    Ok(Ok(charges))
}

pub fn refund(records: &mut Records<'_>, charges: &[Charge]) -> Result<()> {
    for Charge { task: name, budget } in charges {
        let mut task: TaskRecord = records.require(name)?;
        if let Some(account) = task.budgets.get_mut(budget) {
            account.spent = account.spent.saturating_sub(1);
        }
        records.put(name, &task)?;
    }
    Ok(())
}

/// `asked` is a budget's name, or enough of its start to tell it from the others.
pub fn raise(
    records: &mut Records<'_>,
    name: &TaskName,
    asked: &str,
    to: u32,
    note: String,
    at: Timestamp,
) -> Result<std::result::Result<Raise, String>> {
    let mut task: TaskRecord = records.get(name)?.unwrap_or_default();
    let names = |fits: &dyn Fn(&str) -> bool| {
        task.budgets
            .keys()
            .filter(|name| fits(name))
            .cloned()
            .collect::<Vec<Arc<str>>>()
    };
    let exact = Some(names(&|name| name == asked)).filter(|found| !found.is_empty());
    let found = exact.unwrap_or_else(|| names(&|name| name.starts_with(asked)));
    let all = names(&|_| true).join("\", \"");
    let ([budget], Some(account)) = (
        &found[..],
        found.first().and_then(|name| task.budgets.get_mut(name)),
    ) else {
        return Ok(Err(format!(
            "{} must name one of this task's budgets: \"{all}\"",
            quoted(asked)
        )));
    };
    if to <= account.limit() {
        return Ok(Err(format!(
            "the limit on {budget} is {} already",
            account.limit()
        )));
    }
    let raise = Raise {
        budget: budget.clone(),
        from: account.limit(),
        to,
        note,
        at,
    };
    account.raised = Some((account.first.min(account.asked), to));
    records.journal(name, at, Event::Raised(task.raises.len()))?;
    task.raises.push(raise.clone());
    records.put(name, &task)?;
    Ok(Ok(raise))
}
