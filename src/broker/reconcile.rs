//! Settles unknown effects: by looking them up on the forge, or on an operator's word.

use jiff::Timestamp;

use super::{Broker, access::Access};
use crate::{
    credential::Holder,
    dialect::{self, Made, Sought},
    effect::{Effect, Refusal, TaskName},
    evidence::{Entry, Verdict},
    ledger::{EffectId, LedgerError, State, TaskRecord},
};

impl Access {
    pub async fn look_for(
        &self,
        id: &EffectId,
        effect: &Effect,
        author: Option<&str>,
    ) -> Result<Option<Made>, Refusal> {
        let found = dialect::find(
            self.endpoint.dialect,
            self,
            Sought {
                effect,
                marker: &id.marker(),
                author,
            },
        )
        .await;
        found.inspect_err(|error| tracing::warn!(effect = %id, %error, "a look-up failed"))
    }
}

impl Broker {
    /// The task's record, once each of its unknown forge effects has been looked for.
    pub(super) async fn reconciled_task(&self, name: &TaskName) -> Result<TaskRecord, LedgerError> {
        let task = self.ledger.task(name.clone()).await?.unwrap_or_default();
        if task.unresolved.is_empty() {
            return Ok(task);
        }
        for id in task.unresolved {
            self.reconcile(id).await?;
        }
        Ok(self.ledger.task(name.clone()).await?.unwrap_or_default())
    }

    /// Not finding it proves nothing: the request may still be on its way.
    async fn reconcile(&self, id: EffectId) -> Result<(), LedgerError> {
        if let Some(record) = self.ledger.effect(id.clone()).await?
            && let Some(service) = self
                .endpoints
                .services()
                .iter()
                .find(|service| service.name == record.service)
            && let Ok(endpoint) = self.endpoints.of(service)
            && let Some(repo) = record.effect.repo()
            && let holder = Holder::passing(service, repo, Timestamp::now())
            && let Ok(Some(found)) = Access::new(endpoint, &holder, Some(repo))
                .look_for(&id, &record.effect, record.author.as_deref())
                .await
        {
            self.ledger
                .resolve(
                    id,
                    found.into(),
                    "found on the forge".into(),
                    Timestamp::now(),
                )
                .await?;
        }
        Ok(())
    }

    /// Settles an unknown effect as the operator says. Returns the state that it had.
    pub async fn resolve(
        &self,
        id: EffectId,
        applied: bool,
        note: String,
    ) -> Result<Option<State>, LedgerError> {
        let (state, time) = (
            if applied {
                State::Committed
            } else {
                State::Failed
            },
            Timestamp::now(),
        );
        let before = self
            .ledger
            .resolve(id.clone(), state.into(), note.clone(), time)
            .await?;
        if before == Some(State::Unknown) {
            let record = self.ledger.effect(id.clone()).await?;
            self.audit.record(&Entry {
                time,
                decision: &self.audit.new_decision(),
                verdict: Verdict::Resolved,
                task: record.as_ref().map(|record| &record.task),
                message: Some(&format!("{state}: {note}")),
                effect_id: Some(&id),
                ..Entry::default()
            });
        }
        Ok(before)
    }
}
