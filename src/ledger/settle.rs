//! The transitions after admission: what became of a write, and whether its client heard.

use jiff::Timestamp;

use super::{
    Reservation, Result,
    model::{Claim, EffectId, EffectRecord, Hold, Open, State, TaskRecord, Unanswered},
    records::Records,
};
use crate::{
    dialect::{Answer, Made},
    effect::{Act, Effect},
};

#[derive(Clone, Debug)]
pub struct Outcome {
    pub state: State,
    pub status: Option<http::StatusCode>,
    pub made: Made,
    /// Kept for replays.
    pub answer: Option<Answer>,
}

impl From<State> for Outcome {
    fn from(state: State) -> Self {
        Self {
            state,
            status: None,
            made: Made::default(),
            answer: None,
        }
    }
}

impl From<Made> for Outcome {
    fn from(made: Made) -> Self {
        Self {
            made,
            ..State::Committed.into()
        }
    }
}

pub fn settle(
    records: &mut Records<'_>,
    reservation: Reservation,
    mut outcome: Outcome,
    now: Timestamp,
) -> Result<State> {
    let record: EffectRecord = records.require(reservation.id())?;
    if record.resent && outcome.state == State::Failed {
        outcome.state = State::Unknown;
    }
    let state = outcome.state;
    let awaits_delivery =
        state == State::Committed && record.tracks_delivery() && !record.client_left;
    if !awaits_delivery {
        records.remove::<Open>(&record.id);
    }
    conclude(records, record, outcome, now)?;
    Ok(state)
}

pub fn resolve(
    records: &mut Records<'_>,
    id: &EffectId,
    outcome: Outcome,
    note: String,
    now: Timestamp,
) -> Result<Option<State>> {
    let record: Option<EffectRecord> = records.get(id)?;
    let before = record.as_ref().map(|record| record.state);
    if let Some(record) = record.filter(|record| record.state == State::Unknown) {
        conclude(
            records,
            EffectRecord {
                note: Some(note),
                ..record
            },
            outcome,
            now,
        )?;
    }
    Ok(before)
}

pub fn note_delivery(records: &mut Records<'_>, id: &EffectId, delivered: bool) -> Result<()> {
    let Some(mut record) = records.get::<EffectRecord>(id)? else {
        return Ok(());
    };
    if record.state == State::Committed && record.tracks_delivery() {
        records.remove::<Open>(id);
        if delivered {
            // Nothing can ask for it again.
            records.remove::<Answer>(id);
        }
    }
    if !delivered && record.state != State::Failed {
        record.client_left = true;
        records.set_unanswered(&record, true)?;
        records.put(id, &record)?;
    }
    Ok(())
}

/// After a restart, no client of an open effect has had its answer.
pub fn recover(records: &mut Records<'_>, now: Timestamp) -> Result<()> {
    for Open(id) in records.scan("")? {
        let record: EffectRecord = records.require(&id)?;
        if record.state == State::Dispatched {
            conclude(records, record, State::Unknown.into(), now)?;
        }
        note_delivery(records, &id, false)?;
        records.remove::<Open>(&id);
    }
    Ok(())
}

fn conclude(
    records: &mut Records<'_>,
    mut record: EffectRecord,
    outcome: Outcome,
    now: Timestamp,
) -> Result<()> {
    record.state = outcome.state;
    record.status = outcome
        .status
        .map(|status| status.as_u16())
        .or(record.status);
    record.made = outcome.made;
    record.settled_at = (outcome.state != State::Unknown).then_some(now);
    match outcome.state {
        State::Committed => {
            if let Some(answer) = &outcome.answer {
                records.put(&record.id, answer)?;
            }
        }
        State::Failed => {
            for claim in record.claims() {
                if records
                    .get(&claim)?
                    .is_some_and(|Claim(id)| id == record.id)
                {
                    records.remove::<Claim>(&claim);
                }
            }
            records.set_unanswered(&record, false)?;
        }
        State::Unknown | State::Dispatched => records.set_unanswered(&record, true)?,
    }
    if let Some(resource) = record.resource.filter(|_| record.settled_at.is_some()) {
        records.remove::<Hold>(&resource);
    }
    if record.state == State::Failed || record.effect.repo().is_some() {
        let mut task = records.require(&record.task)?;
        update_task(&mut task, &record);
        records.put(&record.task, &task)?;
    }
    records.put(&record.id, &record)
}

fn update_task(task: &mut TaskRecord, record: &EffectRecord) {
    task.unresolved.retain(|id| *id != record.id);
    match record.state {
        State::Unknown | State::Dispatched => task.unresolved.push(record.id.clone()),
        State::Failed => {
            if let Some(account) = task.budgets.get_mut(&record.budget) {
                account.spent = account.spent.saturating_sub(1);
            }
        }
        State::Committed => match (
            task.repo_of(&record.service, &record.effect),
            &*record.effect,
        ) {
            (Some(repo), Effect::Push { updates, .. }) => {
                repo.pushes += 1;
                for update in updates {
                    // A new attempt may have read the tip afresh since.
                    let state = repo.branches.get_mut(&update.name);
                    if let Some(state) = state.filter(|state| state.expected == update.old) {
                        state.expected = update.new;
                        state.floor = state.floor.filter(|_| update.new.is_some());
                    }
                }
            }
            (Some(repo), Effect::Act { act, .. }) => match act {
                Act::PullRequest { .. } => repo.own.pull_requests.extend(record.made.number),
                Act::Issue { .. } => repo.own.issues.extend(record.made.number),
                Act::Comment { .. } | Act::Reply { .. } => {
                    repo.own.comments.extend(record.made.number)
                }
                _ => {}
            },
            _ => {}
        },
    }
}

impl Records<'_> {
    pub(super) fn set_unanswered(&mut self, record: &EffectRecord, unanswered: bool) -> Result<()> {
        if !record.tracks_delivery() {
            return Ok(());
        }
        let Unanswered(mut ids) = self.get(&record.fingerprint)?.unwrap_or_default();
        match (ids.iter().position(|id| *id == record.id), unanswered) {
            (None, true) => ids.push(record.id.clone()),
            (Some(index), false) => drop(ids.remove(index)),
            _ => return Ok(()),
        }
        if ids.is_empty() {
            self.remove::<Unanswered>(&record.fingerprint);
            return Ok(());
        }
        self.put(&record.fingerprint, &Unanswered(ids))
    }
}
