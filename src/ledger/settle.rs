//! The transitions after admission: what became of a write, and whether its client heard.

use jiff::Timestamp;

use super::{
    Event, Result,
    approvals::backing,
    budgets,
    model::{
        Claim, Doubted, EffectId, EffectRecord, Hold, Maker, Open, State, TaskRecord, Unanswered,
        Unresolved,
    },
    records::Records,
    store::Node,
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

impl Outcome {
    /// The outcome of a write that may have been applied before it was sent this time.
    #[must_use]
    pub fn after_doubt(self, effect: &Effect) -> Self {
        let deletes = matches!(effect, Effect::Undo { .. })
            || matches!(effect.act(), Some(Act::Label { labels, .. }) if labels.add.is_empty())
            || matches!(effect, Effect::Http { method, .. } if method == "DELETE");
        let state = match (self.state, self.status.map(|status| status.as_u16())) {
            (State::Failed, Some(404 | 410)) if deletes => State::Committed,
            (State::Failed, _) => State::Unknown,
            (state, _) => state,
        };
        Self { state, ..self }
    }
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

/// One sending of one effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Turn {
    pub effect: EffectId,
    resent: u32,
    node: Option<Node>,
}

impl Turn {
    pub fn of(record: &EffectRecord) -> Self {
        Self {
            effect: record.id.clone(),
            resent: record.resent,
            node: record.node,
        }
    }
}

/// It may come late, from a node that was taken for dead or could not reach the store. If the effect
/// has been settled or sent again since, it changes nothing.
pub fn settle(
    records: &mut Records<'_>,
    turn: &Turn,
    mut outcome: Outcome,
    now: Timestamp,
) -> Result<State> {
    let record = records.get::<EffectRecord>(&turn.effect)?;
    let Some(record) = record.filter(|it| it.settled_at.is_none() && Turn::of(it) == *turn) else {
        return Ok(outcome.state);
    };
    if record.resent > 0 {
        outcome = outcome.after_doubt(&record.effect);
    }
    let state = outcome.state;
    let awaits_delivery =
        state == State::Committed && record.tracks_delivery() && !record.client_left;
    if !awaits_delivery {
        records.remove::<Open>(&record.open_key());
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
        records.remove::<Open>(&record.open_key());
        if delivered {
            // Nothing can ask for it again.
            records.set_unanswered(&record, false)?;
            records.remove::<Answer>(id);
        }
    }
    if !delivered && !matches!(record.state, State::Failed | State::Compensated) {
        record.client_left = true;
        records.set_unanswered(&record, true)?;
        records.put(id, &record)?;
    }
    Ok(())
}

/// Once a broker has died, no client of its open effects has had an answer. With no node, it is
/// every broker that has used the store.
pub fn recover(records: &mut Records<'_>, node: Option<Node>, now: Timestamp) -> Result<()> {
    let list = node.map(|node| format!("{node}\0")).unwrap_or_default();
    for Open(id) in records.scan(&list)? {
        let record: EffectRecord = records.require(&id)?;
        records.remove::<Open>(&record.open_key());
        if record.state == State::Dispatched {
            conclude(records, record, State::Unknown.into(), now)?;
        }
        note_delivery(records, &id, false)?;
    }
    Ok(())
}

fn conclude(
    records: &mut Records<'_>,
    mut record: EffectRecord,
    outcome: Outcome,
    now: Timestamp,
) -> Result<()> {
    let was_unknown = record.state == State::Unknown;
    record.state = outcome.state;
    record.status = outcome
        .status
        .map(|status| status.as_u16())
        .or(record.status);
    record.made = outcome.made;
    record.settled_at = (outcome.state != State::Unknown).then_some(now);
    match outcome.state {
        State::Committed | State::Compensated => {
            if let Some(answer) = &outcome.answer {
                records.put(&record.id, answer)?;
            }
            if record.client_left {
                records.set_unanswered(&record, true)?;
            }
            note_consequences(records, &record, now)?;
        }
        State::Failed => {
            records.release_claims(&record)?;
            budgets::refund(records, &record.charges)?;
            backing::give_back(records, &record)?;
            records.journal_draws(&record.charges, true, now)?;
            records.journal(&record.task, now, Event::Refunded(record.id.clone()))?;
        }
        State::Unknown | State::Dispatched => {
            record.client_left = true;
            records.set_unanswered(&record, true)?;
        }
    }
    if let Some(resource) = record.resource.filter(|_| record.settled_at.is_some()) {
        records.remove::<Hold>(&resource);
    }
    if record.effect.repo().is_some() {
        match record.state {
            State::Unknown => records.put(&record.id, &Unresolved(record.id.clone()))?,
            _ => records.remove::<Unresolved>(&record.id),
        }
        let mut task = records.require(&record.task)?;
        update_task(&mut task, &record);
        records.put(&record.task, &task)?;
    } else if record.state == State::Unknown {
        records.put(&record.id, &Doubted(record.id.clone()))?;
    } else if was_unknown {
        records.remove::<Doubted>(&record.id);
    }
    records.put(&record.id, &record)
}

/// What an applied effect means for other records.
fn note_consequences(
    records: &mut Records<'_>,
    record: &EffectRecord,
    now: Timestamp,
) -> Result<()> {
    if let Some(id) = &record.undoes
        && let Some(undone) = records.get::<EffectRecord>(id)?
    {
        // The same request is new again, but what it cost stays spent.
        records.release_claims(&undone)?;
        let note = Some(format!("undone by {}", record.id));
        records.put(
            id,
            &EffectRecord {
                state: State::Compensated,
                settled_at: Some(now),
                note,
                ..undone
            },
        )?;
    }
    if let (Effect::Act { repo, act }, Some(number)) = (&*record.effect, record.made.number)
        && let Act::PullRequest { .. } | Act::Issue { .. } = act
    {
        let key = Maker::key(
            &repo.key(&record.service),
            matches!(act, Act::PullRequest { .. }),
            number,
        );
        records.put(key.as_str(), &Maker(record.task.clone()))?;
    }
    Ok(())
}

fn update_task(task: &mut TaskRecord, record: &EffectRecord) {
    task.unresolved.retain(|id| *id != record.id);
    // A review was of a merge into the base that the pull request had then.
    if matches!(record.effect.act(), Some(Act::EditPullRequest { edit, .. }) if edit.base.is_some())
    {
        let branches = task.repos.values().flat_map(|repo| repo.branches.values());
        let heads = branches.filter_map(|branch| branch.expected);
        let until = record.settled_at.unwrap_or(record.created_at);
        task.reviews_void_until
            .extend(heads.map(|head| (head, until)));
    }
    match record.state {
        State::Unknown | State::Dispatched => task.unresolved.push(record.id.clone()),
        State::Failed | State::Compensated => {}
        State::Committed => match (
            task.repo_of(&record.service, &record.effect),
            &*record.effect,
        ) {
            (Some(repo), effect) if let Some(updates) = effect.updates(record.made.revision) => {
                repo.pushes += 1;
                repo.base = record.base.or(repo.base);
                for update in &*updates {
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
                Act::Merge(merge) => repo.own.merged.push(merge.number),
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
    /// No later request will be taken for a retry of this effect.
    pub(super) fn release_claims(&mut self, record: &EffectRecord) -> Result<()> {
        for claim in record.claims() {
            if self.get(&claim)?.is_some_and(|Claim(id)| id == record.id) {
                self.remove::<Claim>(&claim);
            }
        }
        self.set_unanswered(record, false)
    }
    pub(super) fn set_unanswered(&mut self, record: &EffectRecord, unanswered: bool) -> Result<()> {
        if !record.tracks_delivery() {
            return Ok(());
        }
        // Replaying a PUT would skip it even if another had changed the resource since.
        let unanswered =
            unanswered && !(record.state == State::Committed && record.effect.is_idempotent());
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
