//! Runs the ledger's transitions for the model.
//!
//! They are pure, so each is run once on each different ledger, and its result is remembered.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::{Flaw, Scenario};
use crate::ledger::{
    EffectId, EffectRecord, Intent, Result, State, TaskRecord, admit, grants,
    records::Records,
    settle::{self, Turn},
    store::Changes,
    tests::support::{Attempt, Entries, Verdict, id, minute},
};

/// Effects are numbered in the order of their admission.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call {
    Admit {
        wish: usize,
        attempt: usize,
        minute: i64,
    },
    Settle(usize, Word),
    Resolve(usize, Word),
    NoteDelivery(usize, bool),
    Recover,
    IssueSecond,
    RevokeFirst,
}

/// What the ledger is told about an effect.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Word {
    Applied,
    NotApplied,
    Unknown,
}

pub struct Transitions {
    attempts: [Attempt; 2],
    /// By attempt, then by wish.
    intents: [[Intent; 2]; 2],
    flaw: Option<Flaw>,
    ledgers: Mutex<IndexMap<Entries, Summary>>,
    results: Mutex<HashMap<(usize, Call), After>>,
}

/// The ledger that a call leaves, with the verdict if it is an admission.
type After = (usize, Option<Verdict>);

struct Summary {
    states: Arc<[State]>,
    spent: u32,
}

impl Transitions {
    /// Ledger 0 has the first attempt's grant and nothing else.
    pub fn new(scenario: &Scenario, flaw: Option<Flaw>) -> Self {
        let attempts = [0, 1].map(|number| Attempt::new("t", number, &scenario.rules));
        let intents = attempts.each_ref().map(|attempt| {
            scenario.wishes.clone().map(|effect| Intent {
                key: scenario.key.map(Into::into),
                ..attempt.intent(id(0), effect)
            })
        });
        let mut first = Entries::default();
        let issue = attempts[0].issue(minute(0), None);
        first.change(run(&first, |records| grants::issue(records, issue)).1);
        let transitions = Self {
            attempts,
            intents,
            flaw,
            ledgers: Mutex::default(),
            results: Mutex::default(),
        };
        transitions.number(first);
        transitions
    }

    pub fn call(&self, ledger: usize, call: Call) -> After {
        let mut results = self.results.lock();
        let result = results.entry((ledger, call)).or_insert_with(|| {
            let mut entries = self.ledgers.lock().get_index(ledger).unwrap().0.clone();
            let next = id(self.states(ledger).len());
            let (verdict, mut changes) = run(&entries, |records| self.apply(records, call, next));
            forget_journal(&mut changes);
            changes.retain(|key, _| match self.flaw {
                Some(Flaw::Forgets(table)) => !key.starts_with(table),
                Some(Flaw::Freezes(table)) => {
                    !(key.starts_with(table) && entries.0.contains_key(key))
                }
                _ => true,
            });
            entries.change(changes);
            (self.number(entries), verdict)
        });
        result.clone()
    }

    pub fn states(&self, ledger: usize) -> Arc<[State]> {
        self.ledgers.lock()[ledger].states.clone()
    }

    pub fn spent(&self, ledger: usize) -> u32 {
        self.ledgers.lock()[ledger].spent
    }

    pub fn count(&self) -> usize {
        self.ledgers.lock().len()
    }

    fn apply(
        &self,
        records: &mut Records<'_>,
        call: Call,
        next: EffectId,
    ) -> Result<Option<Verdict>> {
        let now = minute(0);
        let outcome = |word| match word {
            Word::Applied => State::Committed.into(),
            Word::NotApplied => State::Failed.into(),
            Word::Unknown => State::Unknown.into(),
        };
        match call {
            Call::Admit {
                wish,
                attempt,
                minute: at,
            } => {
                let intent = Intent {
                    id: next,
                    ..self.intents[attempt][wish].clone()
                };
                return Ok(Some(admit::admit(records, intent, minute(at))?.into()));
            }
            Call::Settle(effect, word) => {
                let turn = Turn::of(&records.require(&id(effect))?);
                settle::settle(records, &turn, outcome(word), now)?;
            }
            Call::Resolve(effect, word) => {
                settle::resolve(records, &id(effect), outcome(word), String::new(), now)?;
            }
            Call::NoteDelivery(effect, got) => settle::note_delivery(records, &id(effect), got)?,
            Call::Recover => settle::recover(records, None, now)?,
            Call::IssueSecond => {
                grants::issue(records, self.attempts[1].issue(now, None))?.unwrap();
            }
            Call::RevokeFirst => drop(grants::revoke(records, &self.attempts[0].id, now)?),
        }
        Ok(None)
    }

    fn number(&self, entries: Entries) -> usize {
        let mut ledgers = self.ledgers.lock();
        ledgers.get_index_of(&entries).unwrap_or_else(|| {
            let intent = &self.intents[0][0];
            let (summary, _) = run(&entries, |records| {
                let effects = records.scan::<EffectRecord>("")?;
                let task: TaskRecord = records.require(&intent.task)?;
                Ok(Summary {
                    states: effects.iter().map(|record| record.state).collect(),
                    spent: task.budgets[&intent.permit.budget().unwrap().name].spent,
                })
            });
            ledgers.insert_full(entries, summary).0
        })
    }
}

/// No transition depends on the journal, which would set apart every order of events.
pub fn forget_journal(changes: &mut Changes) {
    changes.retain(|key, _| !key.starts_with("step/") && !key.starts_with("tally/"));
}

pub fn run<T>(
    entries: &Entries,
    transition: impl FnOnce(&mut Records<'_>) -> Result<T>,
) -> (T, Changes) {
    let pending = Changes::new();
    let mut records = Records::new(entries, &pending);
    (transition(&mut records).unwrap(), records.into_changes())
}
