//! Replays a record's entries, and finds each step that the broker should not have allowed.
//!
//! It shares no logic with the ledger, so that a fault there shows here.

mod backing;
mod budgets;

use std::collections::{HashMap, HashSet};

use super::entry::{Admission, Attempt, Entry, Gap, Write};
use backing::Backers;
use budgets::Budgets;

type Holds = Result<(), String>;

#[derive(Default)]
pub struct Checked {
    pub writes: usize,
    pub merges: usize,
    pub approvals: usize,
    pub budgets: usize,
    /// Empty if the trace holds. They quote the record, so they are not yet fit for a terminal.
    pub faults: Vec<String>,
}

pub fn check_trace(entries: &[Entry]) -> Checked {
    let [Entry::Task(task), rest @ ..] = entries else {
        return Checked {
            faults: vec!["entry 1 does not name the task".into()],
            ..Checked::default()
        };
    };
    let lacks = |gap| (rest.iter()).any(|it| matches!(it, Entry::Gap { what, .. } if *what == gap));
    let mut trace = Trace {
        budgets: Budgets::new(task, lacks(Gap::EarlyHistory)),
        backers: Backers::default(),
        latest: None,
        revoked: HashSet::new(),
        writes: HashMap::new(),
        refunded: HashSet::new(),
        has_expired_writes: lacks(Gap::ExpiredWrites),
        checked: Checked::default(),
    };
    for (entry, number) in rest.iter().zip(2..) {
        if let Err(fault) = trace.step(entry) {
            trace
                .checked
                .faults
                .push(format!("entry {number}: {fault}"));
        }
    }
    trace.checked.faults.extend(trace.budgets.left_open());
    trace.checked
}

struct Trace<'a> {
    budgets: Budgets<'a>,
    backers: Backers<'a>,
    /// The one attempt that may write.
    latest: Option<&'a Attempt>,
    revoked: HashSet<&'a str>,
    writes: HashMap<&'a str, &'a Write>,
    refunded: HashSet<&'a str>,
    has_expired_writes: bool,
    checked: Checked,
}

impl<'a> Trace<'a> {
    fn step(&mut self, entry: &'a Entry) -> Holds {
        match entry {
            Entry::Task(_) => Err("the record names a second task".into()),
            Entry::Attempt(attempt) => {
                self.latest = Some(attempt);
                let limits = self.budgets.set_limits(attempt.limits.as_ref());
                limits.and(self.budgets.spend(&attempt.cost))
            }
            Entry::Revocation { grant, .. } => {
                self.revoked.insert(grant);
                Ok(())
            }
            Entry::Raise { budget, to, .. } => self.budgets.raise(budget, *to),
            Entry::Approval(approval) => {
                self.checked.approvals += 1;
                self.backers.approve(approval)
            }
            Entry::Withdrawal { approval, .. } => self.backers.withdraw(approval),
            Entry::Check(check) => {
                self.backers.attest(check);
                Ok(())
            }
            Entry::Write(write) => self.write(write),
            Entry::Resend { write, admission } => self.admit(self.standing(write)?, admission),
            Entry::Refund { write, .. } => self.refund(self.standing(write)?),
            Entry::Draw {
                budget, returned, ..
            } => self.budgets.draw(budget, *returned),
            Entry::Budget(budget) => {
                self.checked.budgets += 1;
                self.budgets.close(budget)
            }
            Entry::PolicyChange { .. }
            | Entry::Request(_)
            | Entry::Refusal { .. }
            | Entry::Counts { .. }
            | Entry::Unresolved { .. }
            | Entry::Gap { .. } => Ok(()),
        }
    }

    fn write(&mut self, write: &'a Write) -> Holds {
        let id = &write.id;
        self.checked.writes += 1;
        self.checked.merges += usize::from(write.is_merge());
        ensure(self.writes.insert(id, write).is_none(), || {
            format!("{id} is recorded twice")
        })?;
        let is_paid = write.undoes.is_some() || self.budgets.has_own(&write.admission.cost);
        let paid = ensure(is_paid, || format!("{id} cost none of the task's budgets"));
        self.admit(write, &write.admission).and(paid)
    }

    /// Every part is applied even if another fails, so that one fault does not hide the next.
    fn admit(&mut self, write: &'a Write, admission: &'a Admission) -> Holds {
        let live = match &write.undoes {
            Some(undone) => self.may_undo(write, undone),
            None => self.is_live(admission),
        };
        let rules = self.latest.and_then(|attempt| attempt.merges.as_ref());
        let backed = self.backers.spend(write, admission, rules);
        let paid = self.budgets.spend(&admission.cost);
        (live.and(backed).and(paid)).map_err(|fault| format!("{}: {fault}", write.id))
    }

    fn is_live(&self, Admission { grant, at, .. }: &Admission) -> Holds {
        match self.latest.filter(|attempt| attempt.grant == *grant) {
            None => Err(format!("its grant {grant} was superseded, or never issued")),
            Some(_) if self.revoked.contains(&**grant) => {
                Err(format!("its grant {grant} had been revoked"))
            }
            Some(attempt) => ensure(*at < attempt.expires_at, || {
                format!("its grant {grant} had expired")
            }),
        }
    }

    /// An operator's undo needs no grant, but something to undo.
    fn may_undo(&self, write: &Write, undone: &str) -> Holds {
        let is_applied = match self.writes.get(undone) {
            Some(done) => {
                done.id != write.id && matches!(&*done.state, "committed" | "compensated")
            }
            None => self.has_expired_writes,
        };
        ensure(is_applied, || {
            format!("it undoes {undone}, which was not applied before it")
        })
    }

    fn refund(&mut self, write: &'a Write) -> Holds {
        let Write { id, state, .. } = write;
        ensure(state == "failed", || {
            format!("{id} was refunded, but it is {state}")
        })?;
        self.refunded.insert(id);
        self.backers.give_back(id);
        self.budgets.give_back(&write.admission.cost);
        Ok(())
    }

    fn standing(&self, id: &str) -> Result<&'a Write, String> {
        let write = self.writes.get(id).filter(|_| !self.refunded.contains(id));
        (write.copied()).ok_or_else(|| format!("{id} was not admitted before, or was refunded"))
    }
}

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Holds {
    holds.then_some(()).ok_or_else(fault)
}
