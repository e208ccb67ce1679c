//! identify, normalise, classify, observe, decide, credential, reserve, send, settle.

use std::sync::Arc;

use http::{Response, request::Parts};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    Broker, Caller,
    access::Access,
    attendance::{Attendance, attended},
    classify::{Calls, Classified},
    outgoing::Outgoing,
    payload::Payload,
    reserve::{Reserved, Terms},
    session::Session,
    stall::note_answer,
    trail::{Trail, respond},
};
use crate::{
    dialect::{Answer, Request},
    effect::{Act, Effect, Refusal, Service},
    evidence::{Footprint, Verdict},
    grant::{Facts, Permit, decide},
    upstream::Body,
};

/// One request of a known task, on its way through the sequence. Each step is a file of its own.
pub(super) struct Exchange<'a> {
    pub broker: &'a Arc<Broker>,
    pub session: &'a Arc<Session>,
    pub payload: &'a mut Payload,
    pub trail: &'a mut Trail,
    pub attendance: &'a Attendance,
    pub forge_turn: Option<OwnedSemaphorePermit>,
}

impl Broker {
    /// Answers one request. Dropping the future cancels it, unless a write was admitted.
    pub fn handle(
        self: Arc<Self>,
        caller: Arc<Caller>,
        request: http::Request<Body>,
    ) -> impl Future<Output = Response<Body>> {
        attended(self.clone(), |attendance| async move {
            let (head, body) = request.into_parts();
            let mut trail = Trail::new(&self, &head, caller.origin());
            let mut payload = Payload::new(&head, body);
            let outcome = match self.identify(&caller, &head, &mut trail).await {
                Ok(session) => {
                    payload.guard(&session, self.limits.idle_stream_timeout);
                    let exchange = Exchange {
                        broker: &self,
                        session: &session,
                        payload: &mut payload,
                        trail: &mut trail,
                        attendance: &attendance,
                        forge_turn: None,
                    };
                    let outcome = exchange.carry_out(&caller, head).await;
                    note_answer(outcome.is_ok().then_some(session));
                    outcome
                }
                Err(refusal) => {
                    note_answer(None);
                    Box::pin(self.find_request_id(&head, &mut payload, &mut trail)).await;
                    Err(refusal)
                }
            };
            payload.discard(&trail.shape, &self.limits).await;
            trail.answer(outcome)
        })
    }
}

/// An effect that may be carried out.
pub(super) struct Authorised {
    pub permit: Permit,
    pub outgoing: Outgoing,
    pub terms: Terms,
}

impl Exchange<'_> {
    async fn carry_out(mut self, caller: &Caller, head: Parts) -> Result<Response<Body>, Refusal> {
        self.trail.seat = self.seat_stream(&head)?;
        let head = self.without_apts_dots(head);
        let request = Request::normalise(head, caller.origin(), &self.broker.limits)?;
        match self.classify(&request).await? {
            Calls::One(call) => {
                let authorised = self.authorise(request, call).await?;
                self.perform(authorised).await
            }
            Calls::Several(calls, combine) => Box::pin(self.several(request, calls, combine)).await,
            Calls::Local(service, effect, answer) => self.answer_locally(&service, effect, answer),
        }
    }

    /// Up to here nothing is sent but the broker's own reads.
    pub async fn authorise(
        &mut self,
        request: Request,
        classified: Classified,
    ) -> Result<Authorised, Refusal> {
        if let Some(provenance) = &mut self.trail.provenance {
            provenance.note(&classified);
        }
        let Classified {
            endpoint,
            call,
            mut facts,
        } = classified;
        call.effect.act().map_or(Ok(()), Act::check_size)?;
        self.trail.effect = Some(call.effect.clone());
        let access = Access::for_effect(endpoint, &self.session.holder, &call.effect);
        self.observe(&access, &call.effect, &mut facts).await?;
        let permit = decide(
            &self.session.grant,
            &access.endpoint.service,
            &call.effect,
            &facts,
        )?;
        let outgoing = self.credential(&permit, request, access, call).await?;
        let contents = facts.contents.as_ref();
        let changed = contents.map(|found| Arc::new(found.into()));
        let footprint = Footprint::of(permit.scope(), contents, changed.clone());
        Ok(Authorised {
            permit,
            outgoing,
            terms: Terms {
                checked_against: facts.branch,
                base: facts.base,
                changed,
                footprint,
                undoes: None,
            },
        })
    }

    /// Decided and logged like any request, but there is nothing to send.
    fn answer_locally(
        &mut self,
        service: &Arc<Service>,
        effect: Effect,
        answer: Answer,
    ) -> Result<Response<Body>, Refusal> {
        let effect = self.trail.effect.insert(effect.into());
        let permit = decide(&self.session.grant, service, effect, &Facts::default())?;
        self.trail.rule = Some(permit.scope().place().clone());
        self.trail.verdict = Some(Verdict::Allowed);
        Ok(respond(answer))
    }

    pub async fn perform(&mut self, authorised: Authorised) -> Result<Response<Body>, Refusal> {
        let Authorised {
            permit,
            outgoing,
            terms,
        } = authorised;
        if !permit.scope().conditions().is_empty() {
            Box::pin(self.heed(&permit)).await?;
        }
        let permit = match permit {
            _ if permit.scope().effect().is_stream() => {
                return Box::pin(self.open_relay(permit, outgoing, terms)).await;
            }
            Permit::Read(permit) if let Some(budget) = permit.scope().meter().cloned() => {
                return Box::pin(self.send_metered(permit, budget, outgoing)).await;
            }
            Permit::Read(permit) => return self.send_read(permit, outgoing).await,
            Permit::Write(permit) => permit,
        };
        // Boxed, so that reads do not pay for the size of a write's state.
        Box::pin(async {
            let (reservation, flight) = match self.reserve(permit, &outgoing, terms).await? {
                Reserved::New(reservation, flight) => (reservation, flight),
                Reserved::Replay(answer) => return Ok(answer),
            };
            let sent = self.send_write(&reservation, &outgoing).await;
            self.settle(reservation, flight, &outgoing, sent).await
        })
        .await
    }
}
