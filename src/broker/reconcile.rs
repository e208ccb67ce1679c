//! Settles unknown effects by looking them up on the forge. Finding nothing proves nothing, since
//! the request may still be on its way.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Broker, access::Access};
use crate::{
    credential::Holder,
    dialect::{self, Made, Sought},
    effect::{Effect, Refusal, TaskName},
    evidence::{Entry, Verdict},
    ledger::{EffectId, EffectRecord, LedgerError, Outcome, State, TaskRecord, clock},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const AFTER_A_FAILURE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 4;

impl Access {
    pub async fn look_for(
        &self,
        id: &EffectId,
        effect: &Effect,
        author: Option<&str>,
        admitted_at: Timestamp,
    ) -> Result<Option<Made>, Refusal> {
        let sought = Sought {
            effect,
            marker: &id.marker(),
            author,
            admitted_at,
        };
        let found = dialect::find(self.endpoint.dialect, self, sought).await;
        found.inspect_err(|error| tracing::warn!(effect = %id, %error, "a look-up failed"))
    }
}

impl Broker {
    /// Looks up whatever is unknown, at once for what the last run left and then at growing
    /// intervals, for as long as it is polled.
    pub async fn reconcile_in_background(&self) {
        let mut schedule: HashMap<EffectId, (Instant, Duration)> = HashMap::new();
        let mut first_wait = Duration::ZERO;
        loop {
            self.leading().await;
            let unknown = match self.unknown_effects().await {
                Ok(unknown) => unknown,
                Err(error) => {
                    tracing::error!(%error, "the ledger failed");
                    drop(timeout(AFTER_A_FAILURE, self.new_unknown.notified()).await);
                    continue;
                }
            };
            let now = Instant::now();
            let plan = |record: &EffectRecord| {
                schedule
                    .get(&record.id)
                    .copied()
                    .unwrap_or((now + first_wait, FIRST_PAUSE))
            };
            let mut planned: HashMap<_, _> = unknown
                .iter()
                .map(|record| (record.id.clone(), plan(record)))
                .collect();
            let mut due = Vec::new();
            for record in unknown {
                if let Some((at, pause)) = planned.get_mut(&record.id).filter(|(at, _)| *at <= now)
                {
                    (*at, *pause) = (now + *pause, LONGEST_PAUSE.min(*pause * 2));
                    due.push(record);
                }
            }
            self.reconcile_each(due).await;
            // From here on, each has just been looked for inside its own request.
            (schedule, first_wait) = (planned, FIRST_PAUSE);
            let next = schedule
                .values()
                .map(|(at, _)| *at)
                .min()
                .unwrap_or(now + LONGEST_PAUSE);
            drop(timeout_at(next, self.new_unknown.notified()).await);
        }
    }

    /// Every task's forge effects whose outcome is unknown.
    pub async fn unknown_effects(&self) -> Result<Vec<EffectRecord>, LedgerError> {
        let mut records = self.ledger.unsettled().await?;
        records.retain(|record| record.state == State::Unknown);
        Ok(records)
    }

    /// Gives each one's id, with the reason if it could not be looked up.
    pub async fn reconcile_each(
        &self,
        records: Vec<EffectRecord>,
    ) -> Vec<(EffectId, Result<bool, Refusal>)> {
        let reconcile = |record: EffectRecord| async move {
            (record.id.clone(), self.reconcile(&record).await)
        };
        stream::iter(records)
            .map(reconcile)
            .buffered(AT_ONCE)
            .collect()
            .await
    }

    /// The task's record, once its unknown effects that `matter` have been looked for.
    pub(super) async fn reconciled_task(
        &self,
        name: &TaskName,
        matter: impl Fn(&EffectRecord) -> bool,
    ) -> Result<TaskRecord, LedgerError> {
        let task = self.ledger.task(name.clone()).await?.unwrap_or_default();
        let mut records = Vec::new();
        for id in &task.unresolved {
            records.extend(self.ledger.effect(id.clone()).await?.filter(&matter));
        }
        if task.unresolved.is_empty() {
            return Ok(task);
        }
        self.reconcile_each(records).await;
        Ok(self.ledger.task(name.clone()).await?.unwrap_or_default())
    }

    /// What a recorded write has made, if the forge shows it.
    pub(super) async fn look_up(&self, record: &EffectRecord) -> Result<Option<Made>, Refusal> {
        let Some(repo) = record.effect.repo() else {
            return Ok(None);
        };
        let endpoint = self.setup().endpoints.named(&record.service)?;
        let holder = Holder::passing(&endpoint.service, repo, clock::now());
        let access = Access::new(endpoint, &holder, Some(repo));
        let dialect = access.endpoint.dialect;
        if let (Effect::Undo { .. }, Some(id)) = (&*record.effect, &record.undoes)
            && let Some(done) = self.ledger.effect(id.clone()).await?
        {
            return Ok(
                (!dialect::is_open(dialect, &access, &done.effect, &done.made).await?)
                    .then(Made::default),
            );
        }
        if !record.has_text && dialect::is_set(dialect, &access, &record.effect).await? {
            return Ok(Some(Made::default()));
        }
        access
            .look_for(
                &record.id,
                &record.effect,
                record.author.as_deref(),
                record.created_at,
            )
            .await
    }

    /// True if it was found.
    pub async fn reconcile(&self, record: &EffectRecord) -> Result<bool, Refusal> {
        let Some(made) = self.look_up(record).await? else {
            return Ok(false);
        };
        self.conclude(record, made.into(), "found on the forge".into())
            .await?;
        Ok(true)
    }

    /// Settles an unknown effect. Returns the state that it had.
    pub async fn conclude(
        &self,
        record: &EffectRecord,
        outcome: Outcome,
        note: String,
    ) -> Result<Option<State>, LedgerError> {
        let message = format!("{}: {note}", outcome.state);
        let before = self
            .ledger
            .resolve(record.id.clone(), outcome, note, clock::now())
            .await?;
        if before == Some(State::Unknown) {
            self.note(
                Verdict::Resolved,
                &record.task,
                Entry {
                    message: Some(&message),
                    effect_id: Some(&record.id),
                    ..Default::default()
                },
            );
        }
        Ok(before)
    }
}
