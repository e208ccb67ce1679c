//! Asks the ledger to admit a write, waiting out the writes that it must not race.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Response, StatusCode};
use jiff::SignedDuration;
use tokio::time::{Instant, timeout_at};

use super::{flights::Flight, outgoing::Outgoing, sequence::Exchange, trail::respond};
use crate::{
    dialect::{self, Answer, Content},
    effect::{Act, ChangedPaths, Code, Digest, Effect, Refusal, Revision, ServiceKind},
    evidence::{Footprint, Verdict},
    grant::{BranchState, Retry, WritePermit},
    ledger::{Admission, EffectId, EffectRecord, Intent, Reservation, Undoing, clock},
    upstream::Body,
};

/// What admission must know beside the permit.
pub struct Terms {
    /// The state of the branch that a push was checked against.
    pub checked_against: Option<BranchState>,
    pub base: Option<Revision>,
    pub changed: Option<Arc<ChangedPaths>>,
    /// For the audit line of a write that is admitted.
    pub footprint: Option<Box<Footprint>>,
    pub undoes: Option<Undoing>,
}

pub enum Reserved {
    New(Reservation, Flight),
    Replay(Response<Body>),
}

impl Exchange<'_> {
    pub async fn reserve(
        &mut self,
        permit: WritePermit,
        outgoing: &Outgoing,
        mut terms: Terms,
    ) -> Result<Reserved, Refusal> {
        let footprint = terms.footprint.take();
        let mut intent = self.intent(permit, outgoing, terms).await?;
        let keyless = intent.key.is_none();
        let tracked = keyless && intent.permit.retry() == Retry::NewUnlessAbandoned;
        let deadline = Instant::now() + self.broker.limits.forge_write_timeout;
        loop {
            if self.broker.unattended.is_closed() {
                let refusal = Refusal::new(
                    Code::NotRecorded,
                    "The broker is stopping, so nothing was sent.",
                );
                return Err(refusal.next("Send the same request again in a moment."));
            }
            self.session.check_upheld()?;
            self.attendance.commit_to(intent.id.clone(), tracked);
            let admission = self.broker.ledger.admit(intent.clone(), clock::now()).await;
            if let Ok(Admission::Reserved(reservation)) = admission {
                self.attendance.commit_to(reservation.id().clone(), tracked);
                self.trail.effect_id = Some(reservation.id().clone());
                self.trail.footprint = footprint;
                let flight = self.broker.flights.start(reservation.id());
                return Ok(Reserved::New(reservation, flight));
            }
            let is_attended = self.attendance.release();
            match admission? {
                Admission::Replay(earlier, answer) => {
                    if keyless && !tracked && !self.still_stands(outgoing, &earlier).await {
                        intent.supersedes = Some(earlier.id);
                        continue;
                    }
                    self.attendance.commit_to(earlier.id.clone(), tracked);
                    return Ok(Reserved::Replay(
                        self.replay(outgoing, *earlier, answer, deadline).await?,
                    ));
                }
                Admission::Wait(earlier)
                    if !is_attended || !self.wait_for(&earlier.id, deadline).await =>
                {
                    return Err(earlier.in_flight());
                }
                Admission::Held(earlier) => return Err(held_by(&earlier)),
                Admission::Refused(refusal) => {
                    if let Some(request) = &refusal.approval {
                        let effect = intent.permit.scope().effect();
                        self.keep_patch(request, effect, &outgoing.access).await;
                        self.broker.new_waiting.notify_one();
                    }
                    return Err(refusal);
                }
                Admission::Wait(_) | Admission::Reserved(_) => {}
            }
        }
    }

    async fn intent(
        &self,
        permit: WritePermit,
        outgoing: &Outgoing,
        terms: Terms,
    ) -> Result<Intent, Refusal> {
        let effect = permit.scope().effect();
        let digest = match &**effect {
            Effect::Http { method, .. } => {
                let body = self
                    .payload
                    .held()
                    .filter(|held| held.bytes.size() > 0)
                    .map(|held| held.digest.as_ref());
                let (path, query) = (
                    outgoing.target.path(),
                    outgoing.target.query().unwrap_or_default(),
                );
                Digest::of([
                    method.as_bytes(),
                    path.as_bytes(),
                    query.as_bytes(),
                    body.unwrap_or_default(),
                ])
            }
            Effect::Use(_) => {
                let held = self.payload.held().map(|held| held.digest.as_ref());
                let body = match &outgoing.content {
                    Content::Built(body) => body,
                    _ => held.unwrap_or_default(),
                };
                Digest::of([effect.fingerprint().as_ref(), body])
            }
            _ => effect.fingerprint(),
        };
        let author = match outgoing.access.endpoint.dialect.objects() {
            Some(objects) if effect.act().is_some_and(Act::creates) => {
                objects.author(&outgoing.access).await?
            }
            _ => None,
        };
        let asking = match permit.needs() {
            Some(_) => Some(self.asking(effect, digest, outgoing).await?.into()),
            None => None,
        };
        Ok(Intent {
            asking,
            id: EffectId::new(clock::now()),
            grant: self.session.id.clone(),
            task: self.session.grant.task.clone(),
            permit: Arc::new(permit),
            digest,
            key: outgoing.idempotency_key.clone(),
            author,
            checked_against: terms.checked_against,
            base: terms.base,
            form: outgoing.voice().form(),
            changed: terms.changed,
            supersedes: None,
            undoes: terms.undoes,
        })
    }

    /// If the forge can't say, replaying is the choice that repeats nothing.
    async fn still_stands(&self, outgoing: &Outgoing, earlier: &EffectRecord) -> bool {
        // Behind replicas, what was just made can briefly be missing.
        const SETTLING: SignedDuration = SignedDuration::from_secs(5);
        let (access, dialect) = (&outgoing.access, outgoing.access.endpoint.dialect);
        let may_lag = access.endpoint.service.kind != ServiceKind::Gitea;
        while !dialect::stands(dialect, access, &earlier.effect, &earlier.made)
            .await
            .unwrap_or(true)
        {
            if !may_lag
                || earlier
                    .settled_at
                    .is_none_or(|at| at.duration_until(clock::now()).abs() > SETTLING)
            {
                return false;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        true
    }

    /// False at the deadline.
    pub async fn wait_for(&self, id: &EffectId, deadline: Instant) -> bool {
        match self.broker.flights.landing(id) {
            Some(landing) => timeout_at(deadline, landing).await.is_ok(),
            // It is another node's, or was admitted or settled this instant and its request has yet to hear.
            None => {
                let pause = self.broker.ledger.cluster().map_or(10, |_| 50);
                tokio::time::sleep(Duration::from_millis(pause)).await;
                Instant::now() < deadline
            }
        }
    }

    async fn replay(
        &mut self,
        outgoing: &Outgoing,
        earlier: EffectRecord,
        mut answer: Option<Answer>,
        deadline: Instant,
    ) -> Result<Response<Body>, Refusal> {
        if earlier.form != outgoing.voice().form()
            || answer.is_none() && outgoing.access.endpoint.service.is_forge()
        {
            answer = outgoing.recall(&earlier.made).await;
        } else if answer.is_none() {
            // It may still be streaming in.
            self.wait_for(&earlier.id, deadline).await;
            answer = self.broker.ledger.answer(earlier.id.clone()).await?;
        }
        let status = earlier
            .status
            .and_then(|status| StatusCode::from_u16(status).ok());
        let answer = answer.and_then(|answer| outgoing.voice().replay(answer));
        let mut answer =
            answer.unwrap_or_else(|| self.trail.shape.applied(status, &earlier.id.to_string()));
        answer
            .headers
            .insert("idempotent-replayed", HeaderValue::from_static("true"));
        (self.session).note(&self.broker.ledger, |noted| noted.counts.replays += 1);
        (self.trail.verdict, self.trail.effect_id) = (Some(Verdict::Replayed), Some(earlier.id));
        Ok(respond(answer))
    }
}

fn held_by(unknown: &EffectRecord) -> Refusal {
    let EffectRecord { id, effect, .. } = unknown;
    let message = format!(
        "An earlier request for {effect} ({id}) may or may not have been applied, so this request was not sent."
    );
    with_way_out(Refusal::new(Code::EffectUnknown, message), id, effect)
}

pub fn with_way_out(refusal: Refusal, id: &EffectId, effect: &Effect) -> Refusal {
    let retry = match effect {
        _ if effect.is_idempotent() => "Repeating exactly that request is safe.",
        Effect::Http { .. } | Effect::Mcp(_) | Effect::Use(_) => {
            "Do not reword it and send it again. Other work can go on."
        }
        _ => {
            "Send the same request again later: effectgate looks for it first, and never repeats it."
        }
    };
    refusal.next(retry).next(format!(
        "The operator can settle it: effectgate effects resolve {id}"
    ))
}
