//! No budget was overspent: the task's own at every step, and its ancestors' at the end.

use std::collections::BTreeMap;

use super::{Holds, ensure};
use crate::evidence::record::entry::{Budget, Charge, Task};

pub struct Budgets<'a> {
    task: &'a str,
    /// By task and name.
    accounts: BTreeMap<(&'a str, &'a str), Account>,
    lacks_early_history: bool,
}

#[derive(Default)]
struct Account {
    /// What the record shows. Where it has gaps, more was spent.
    spent: u64,
    limit: u64,
    highest: u64,
    /// The part of `spent` that is descendants'.
    drawn: u64,
    is_closed: bool,
}

impl<'a> Budgets<'a> {
    pub fn new(task: &'a Task, lacks_early_history: bool) -> Self {
        let accounts = task.first_limits.iter().map(|(name, first)| {
            let account = Account {
                limit: *first,
                highest: *first,
                ..Account::default()
            };
            ((&*task.name, &**name), account)
        });
        Self {
            task: &task.name,
            accounts: accounts.collect(),
            lacks_early_history,
        }
    }

    /// Only an operator's raise gives a task more than it first had.
    pub fn set_limits(&mut self, limits: Option<&'a BTreeMap<String, u64>>) -> Holds {
        let Some(limits) = limits else {
            (self.accounts.values_mut()).for_each(|account| account.limit = account.highest);
            return Ok(());
        };
        limits.iter().try_for_each(|(name, limit)| {
            let account = self.own(name);
            account.limit = *limit;
            ensure(*limit <= account.highest, || {
                format!("the attempt lifted the {name} to {limit} without a raise")
            })
        })
    }

    pub fn raise(&mut self, name: &'a str, to: u64) -> Holds {
        let account = self.own(name);
        (account.limit, account.highest) = (to, account.highest.max(to));
        Ok(())
    }

    pub fn has_own(&self, cost: &[Charge]) -> bool {
        cost.iter().any(|charge| charge.task == self.task)
    }

    pub fn spend(&mut self, cost: &'a [Charge]) -> Holds {
        let spent = cost.iter().map(|it| self.spend_one(&it.task, &it.budget));
        spent.collect::<Vec<_>>().into_iter().collect()
    }

    pub fn give_back(&mut self, cost: &'a [Charge]) {
        for Charge { task, budget } in cost {
            let account = self.accounts.entry((task, budget)).or_default();
            account.spent = account.spent.saturating_sub(1);
        }
    }

    pub fn draw(&mut self, name: &'a str, returned: bool) -> Holds {
        let account = self.own(name);
        if !returned {
            account.drawn += 1;
            return self.spend_one(self.task, name);
        }
        if account.drawn == 0 {
            return ensure(self.lacks_early_history, || {
                format!("a descendant gave back more of the {name} than it drew")
            });
        }
        account.drawn -= 1;
        account.spent = account.spent.saturating_sub(1);
        Ok(())
    }

    pub fn close(&mut self, budget: &'a Budget) -> Holds {
        let Budget {
            task,
            name,
            spent,
            highest,
            ..
        } = budget;
        let account = self.accounts.entry((task, name)).or_default();
        account.is_closed = true;
        ensure(task != self.task || *highest <= account.highest, || {
            format!("the {name} came to allow {highest} without a raise")
        })?;
        ensure(*spent >= account.spent, || {
            format!(
                "{task} counts {spent} {name}, but the record shows {}",
                account.spent
            )
        })?;
        ensure(spent <= highest, || {
            format!("{task} overspent its {name}: {spent} of {highest}")
        })
    }

    pub fn left_open(&self) -> impl Iterator<Item = String> {
        let open = (self.accounts.iter()).filter(|(_, account)| !account.is_closed);
        open.map(|((task, name), _)| format!("no entry says how the {name} of {task} ended"))
    }

    fn spend_one(&mut self, task: &'a str, name: &'a str) -> Holds {
        let account = self.accounts.entry((task, name)).or_default();
        account.spent += 1;
        let Account { spent, limit, .. } = *account;
        ensure(task != self.task || spent <= limit, || {
            format!("it overspent the {name}: {spent} of {limit}")
        })
    }

    fn own(&mut self, name: &'a str) -> &mut Account {
        self.accounts.entry((self.task, name)).or_default()
    }
}
