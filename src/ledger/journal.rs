//! The order in which things happened to a task, and counts of what leaves no record of its own.
//!
//! A transition's time is read before it is queued, so times can't say which of two came first.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    ApprovalId, Backing, EffectId, GrantId, GrantRecord, Ledger, Policy, RECENT_REFUSALS,
    RefusalNote, Result, TaskRecord,
    model::{Charge, Due, Refused},
    records::Records,
};
use crate::{
    effect::{ChangedPaths, TaskName},
    grant::Grant,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub number: u64,
    pub at: Timestamp,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Issued {
        grant: GrantId,
        #[serde(default)]
        observes: bool,
        /// Of each of the task's budgets, from here on.
        limits: BTreeMap<Arc<str>, u32>,
        /// By repository key.
        #[serde(default)]
        merges: BTreeMap<String, MergeTerms>,
        cost: Vec<Charge>,
    },
    Revoked(GrantId),
    /// By its place among the task's raises.
    Raised(usize),
    Approved(ApprovalId),
    Withdrawn(ApprovalId),
    /// By its place among the task's checks.
    Checked(usize),
    Admitted {
        effect: EffectId,
        changed: Option<Arc<ChangedPaths>>,
        backing: Option<Box<Backing>>,
    },
    /// An unknown effect was admitted once more, perhaps under a later grant.
    Resent {
        effect: EffectId,
        grant: GrantId,
        cost: Vec<Charge>,
        backing: Option<Box<Backing>>,
    },
    Refunded(EffectId),
    /// A descendant spent one unit of this task's budget, or gave one back.
    Drawn {
        by: TaskName,
        budget: Arc<str>,
        returned: bool,
    },
    /// A broker with another policy took over a grant.
    PolicyChanged(Policy),
}

/// What a grant asks of a merge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MergeTerms {
    pub approvals: u32,
    pub checks: Vec<String>,
    pub forge_checks: Vec<String>,
}

/// Its size does not depend on how much it has counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    steps: u64,
    policy: Option<Policy>,
    /// It began with the task's first attempt, so it has missed nothing.
    pub whole: bool,
    pub counts: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// By code.
    pub refusals: BTreeMap<String, u64>,
    /// Requests that got the answer of an earlier one.
    pub replays: u64,
    /// Times that a write whose outcome was unknown was sent again.
    pub resends: u64,
}

/// What has gathered since the task's last turn in the ledger's queue.
#[derive(Clone, Default)]
pub struct Noted {
    pub refusals: Vec<RefusalNote>,
    pub counts: Counts,
}

impl Ledger {
    /// Adds to the task's counts and latest refusals whatever `take` gives when its turn comes.
    pub fn note(&self, task: TaskName, take: impl FnOnce() -> Noted + Send + 'static) {
        let taken = Arc::new(Mutex::new(LazyCell::new(take)));
        drop(self.writer.apply(move |records| {
            let new = Noted::clone(&taken.lock());
            if !new.refusals.is_empty() {
                let Refused(mut notes) = records.get(&task)?.unwrap_or_default();
                notes.extend(new.refusals);
                notes.drain(..notes.len().saturating_sub(RECENT_REFUSALS));
                records.put(&task, &Refused(notes))?;
            }
            records.tally(&task, |tally| tally.counts.add(&new.counts))
        }));
    }

    /// Puts on the record that the task now runs under `policy`, if that is news.
    pub fn note_policy(&self, task: TaskName, policy: Policy, now: Timestamp) {
        drop(self.writer.apply(move |records| {
            let tally: Tally = records.get(&task)?.unwrap_or_default();
            if tally.policy.as_ref() == Some(&policy) {
                return Ok(());
            }
            records.tally(&task, |tally| tally.policy = Some(policy.clone()))?;
            records.journal(&task, now, Event::PolicyChanged(policy))
        }));
    }
}

impl Records<'_> {
    pub(super) fn journal(&mut self, task: &TaskName, at: Timestamp, event: Event) -> Result<()> {
        let number = self.tally(task, |tally| {
            tally.steps += 1;
            tally.counts.resends += u64::from(matches!(event, Event::Resent { .. }));
            tally.steps
        })?;
        let step = Step { number, at, event };
        self.put(Step::key(task, number).as_str(), &step)
    }

    /// Tells the ancestors that paid part of `cost`. Its first charge is the task's own.
    pub(super) fn journal_draws(
        &mut self,
        cost: &[Charge],
        returned: bool,
        at: Timestamp,
    ) -> Result<()> {
        let Some((own, ancestors)) = cost.split_first() else {
            return Ok(());
        };
        ancestors.iter().try_for_each(|Charge { task, budget }| {
            let (by, budget) = (own.task.clone(), budget.clone());
            let event = Event::Drawn {
                by,
                budget,
                returned,
            };
            self.journal(task, at, event)
        })
    }

    /// `task` is as the attempt leaves it, but for its `latest` grant.
    pub(super) fn journal_attempt(
        &mut self,
        grant: &Grant,
        task: &TaskRecord,
        (id, record): (&GrantId, &GrantRecord),
        cost: Vec<Charge>,
    ) -> Result<()> {
        let name = &grant.task;
        self.tally(name, |tally| {
            tally.whole |= task.latest.is_none();
            tally.policy = record.policy.clone();
        })?;
        self.journal_draws(&cost, false, record.issued_at)?;
        let budgets = task.budgets.iter();
        let limits = budgets.map(|(name, account)| (name.clone(), account.limit()));
        let merges = grant.repos.iter().filter_map(|repo| {
            let rule = repo.merge.as_ref()?;
            let terms = MergeTerms {
                approvals: rule.approvals,
                checks: rule.checks.attested.clone(),
                forge_checks: rule.checks.on_forge.clone(),
            };
            Some((repo.key(), terms))
        });
        let event = Event::Issued {
            observes: grant.observing.is_some(),
            merges: merges.collect(),
            grant: id.clone(),
            limits: limits.collect(),
            cost,
        };
        self.journal(name, record.issued_at, event)
    }

    fn tally<T>(&mut self, task: &TaskName, change: impl FnOnce(&mut Tally) -> T) -> Result<T> {
        let mut tally = match self.get(task)? {
            Some(tally) => tally,
            None => {
                // The task's other records may have expired already, and this one must too.
                self.put(task, &Due(task.clone()))?;
                Tally::default()
            }
        };
        let result = change(&mut tally);
        self.put(task, &tally)?;
        Ok(result)
    }
}

impl Step {
    pub(super) fn key(task: &TaskName, number: u64) -> String {
        format!("{task}\0{number:016x}")
    }

    /// What a write was admitted on this time, which a later try does not change.
    pub fn backing(&self) -> Option<&Backing> {
        match &self.event {
            Event::Admitted { backing, .. } | Event::Resent { backing, .. } => backing.as_deref(),
            _ => None,
        }
    }

    pub(super) fn effect(&self) -> Option<&EffectId> {
        match &self.event {
            Event::Admitted { effect, .. }
            | Event::Resent { effect, .. }
            | Event::Refunded(effect) => Some(effect),
            _ => None,
        }
    }
}

impl Counts {
    pub fn add(&mut self, more: &Self) {
        for (code, count) in &more.refusals {
            *self.refusals.entry(code.clone()).or_default() += count;
        }
        self.replays += more.replays;
        self.resends += more.resends;
    }
}

impl Noted {
    /// Every refusal is counted, but only the latest are kept.
    pub fn refusal(&mut self, code: &str, note: Option<RefusalNote>) {
        *self.counts.refusals.entry(code.into()).or_default() += 1;
        self.refusals.extend(note);
        let surplus = self.refusals.len().saturating_sub(RECENT_REFUSALS);
        self.refusals.drain(..surplus);
    }
}
