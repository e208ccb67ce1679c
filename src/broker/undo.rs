//! An operator's undo: a new effect with its own precondition, sent and recorded like any other.

use std::sync::Arc;

use http::{HeaderMap, Uri};
use jiff::SignedDuration;

use super::{
    Broker,
    access::Access,
    attendance::Attendance,
    payload::Payload,
    reserve::Terms,
    sequence::{Authorised, Exchange},
    trail::Trail,
};
use crate::{
    credential::Holder,
    dialect::{self, Call, Request, git::read_refs},
    effect::{Code, Effect, Refusal},
    grant::{BranchState, decide_undo},
    ledger::{EffectId, EffectRecord, State, Undoing, clock},
};

impl Broker {
    /// Gives the new effect, whatever became of it.
    pub async fn undo(
        self: Arc<Self>,
        id: EffectId,
        note: String,
    ) -> Result<EffectRecord, Refusal> {
        let record = self.ledger.effect(id.clone()).await?;
        let record = record.ok_or_else(|| {
            Refusal::not_granted("There is no such effect; `effects list` shows their ids.")
        })?;
        // An earlier undo of it may have lost its answer.
        for earlier in self.unknown_effects().await? {
            if earlier.undoes.as_ref() == Some(&id) && self.reconcile(&earlier).await? {
                return Ok(self
                    .ledger
                    .effect(earlier.id.clone())
                    .await?
                    .unwrap_or(earlier));
            }
        }
        if record.state != State::Committed || record.undoes.is_some() {
            let is = if record.undoes.is_some() {
                "itself an undo".into()
            } else {
                record.state.to_string()
            };
            return Err(Refusal::not_granted(format!(
                "{id} is {is}; only a task's committed effect can be undone."
            )));
        }
        self.audit.ready()?;
        let grant = self
            .stored_grant(record.grant.clone())
            .await?
            .map(|(grant, _)| Arc::new(grant));
        let grant = grant.ok_or_else(|| {
            Refusal::not_granted("The grant that it was made under is no longer on record.")
        })?;
        // The grant has usually ended, so the undo holds a credential of its own.
        let until = clock::now() + SignedDuration::from_mins(5);
        let holder = Holder::of(&grant, until);
        let session = self.new_session(record.grant.clone(), grant, holder.clone(), until, false);
        let mut trail = Trail::begin(
            &self,
            "UNDO".parse().unwrap_or_default(),
            Uri::default(),
            None,
        );
        trail.session = Some(session.clone());
        let exchange = Exchange {
            broker: &self,
            session: &session,
            payload: &mut Payload::default(),
            trail: &mut trail,
            attendance: &Attendance::default(),
            forge_turn: None,
        };
        let outcome = exchange.undo(&record, note).await;
        holder.end();
        let (undo, refusal) = (trail.effect_id.clone(), outcome.as_ref().err().cloned());
        trail.answer(outcome);
        let undo = match undo {
            Some(undo) => self.ledger.effect(undo).await?,
            None => None,
        };
        undo.ok_or_else(|| {
            refusal.unwrap_or_else(|| Refusal::new(Code::NotRecorded, "The undo is not on record."))
        })
    }
}

impl Exchange<'_> {
    async fn undo(
        mut self,
        done: &EffectRecord,
        note: String,
    ) -> Result<http::Response<crate::upstream::Body>, Refusal> {
        let endpoint = self.broker.setup().endpoints.named(&done.service)?;
        let access = Access::for_effect(endpoint.clone(), &self.session.holder, &done.effect);
        let permit = decide_undo(&endpoint.service, &done.effect, done.made.revision)?;
        let inverse = self
            .trail
            .effect
            .insert(permit.scope().effect().clone())
            .clone();
        let outbound = dialect::undo(
            endpoint.dialect,
            &endpoint.service,
            (&done.effect, &done.made),
            &inverse,
        )?;
        let checked_against = self.precondition(&access, done, &inverse).await?;
        let request = Request {
            method: outbound.method.clone(),
            origin: self.trail.origin.insert(outbound.origin.clone()).clone(),
            target: outbound.target.clone(),
            headers: HeaderMap::new(),
            idempotency_key: None,
        };
        let call = Call::new(Effect::clone(&inverse), outbound);
        let outgoing = self.credential(&permit, request, access, call).await?;
        let terms = Terms {
            base: None,
            checked_against,
            changed: None,
            footprint: None,
            undoes: Some(Undoing {
                effect: done.id.clone(),
                note,
            }),
        };
        self.perform(Authorised {
            permit,
            outgoing,
            terms,
        })
        .await
    }

    /// For a push, gives the state of the branch as the task's record has it.
    async fn precondition(
        &self,
        access: &Access,
        done: &EffectRecord,
        inverse: &Effect,
    ) -> Result<Option<BranchState>, Refusal> {
        let Effect::Push { repo, updates } = inverse else {
            if dialect::is_open(access.endpoint.dialect, access, &done.effect, &done.made).await? {
                return Ok(None);
            }
            return Err(Refusal::not_granted(
                "What it made has been deleted, closed or merged since, so it is left as it is.",
            ));
        };
        let mut task = self.broker.reconciled_task(&done.task, |_| true).await?;
        let mut state = None;
        for update in updates {
            let refs = read_refs(
                access,
                repo,
                std::slice::from_ref(&update.name),
                update.old.or(update.new),
            )
            .await?;
            if refs.tip(&update.name) != update.old {
                let message = format!(
                    "{} has moved since, so it is left as it is. If the task moved it, undo its later pushes first.",
                    update.name
                );
                return Err(Refusal::new(Code::StaleRevision, message));
            }
            state = task
                .repos
                .remove(&repo.key(&done.service))
                .and_then(|repo| repo.branches.get(&update.name).copied());
        }
        Ok(state)
    }
}
