//! Works out what became of a write, records that, and only then answers the client.

use std::sync::Arc;

use futures_util::stream;
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;

use super::{
    Broker,
    flights::Flight,
    follow::Watched,
    outgoing::Outgoing,
    reserve::with_way_out,
    sequence::Exchange,
    stream::{Guarded, unreadable},
    trail::respond,
    write::{Received, Rest},
};
use crate::{
    dialect::{Answer, Made, Proof},
    effect::{Act, Code, Refusal},
    ledger::{EffectId, Outcome, Reservation, State, clock},
    upstream::{Body, SendError, prefixed},
};

impl Exchange<'_> {
    pub async fn settle(
        &mut self,
        reservation: Reservation,
        flight: Flight,
        outgoing: &Outgoing,
        sent: Result<Received, SendError>,
    ) -> Result<Response<Body>, Refusal> {
        let most = self.broker.limits.stored_answer_bytes;
        match sent {
            Ok(Received {
                answer: start,
                rest: Rest::Streaming(rest),
            }) if let Some(watch) = outgoing.voice().watch(&start, most) => {
                let watched = Watched {
                    reservation,
                    flight,
                    watch,
                    start,
                    rest,
                };
                Ok(self.settle_while_streaming(watched, outgoing))
            }
            sent => self.settle_now(reservation, flight, outgoing, sent).await,
        }
    }

    async fn settle_now(
        &mut self,
        reservation: Reservation,
        flight: Flight,
        outgoing: &Outgoing,
        mut sent: Result<Received, SendError>,
    ) -> Result<Response<Body>, Refusal> {
        let (id, permit) = (reservation.id().clone(), reservation.permit().clone());
        let (mut outcome, to_recall) = self.pursue(&reservation, outgoing, &mut sent).await;
        let may_resend = reservation.may_resend(clock::now());
        if let Ok(Received {
            answer,
            rest: Rest::Nothing,
        }) = &mut sent
            && to_recall.is_none()
        {
            let applied = outcome.state == State::Committed;
            *answer = outgoing.voice().present(answer.clone(), applied);
            let fits = answer.body.len() <= self.broker.limits.stored_answer_bytes;
            outcome.answer = (applied && fits).then(|| answer.clone());
        }
        let status = outcome.status;
        let state = self.record(reservation, outcome, outgoing).await;
        let (service, effect) = (permit.scope().service(), permit.scope().effect());
        let applied = || respond(self.trail.shape.applied(status, &id.to_string()));
        if let Some(made) = to_recall {
            return Ok(outgoing.recall(&made).await.map_or_else(applied, respond));
        }
        let unknown = |why: &str| {
            let message = format!(
                "The request for {effect} ({id}) was sent, but may or may not have been applied. {why}"
            );
            with_way_out(Refusal::new(Code::EffectUnknown, message), &id, effect)
        };
        let Received { answer, rest } = match sent {
            Ok(received) => received,
            Err(SendError::Lost(lost)) if service.is_forge() || !may_resend => {
                return Err(unknown(&lost.message));
            }
            Err(error) => return Err(error.into()),
        };
        self.allow_redirect(permit.scope(), outgoing, answer.status, &answer.headers);
        match (state, rest) {
            (State::Unknown, _) if service.is_forge() => Err(unknown(&format!(
                "{} answered {}.",
                service.name, answer.status
            ))),
            (State::Unknown, Rest::Broken) => Err(unknown("Its answer broke off.")),
            (State::Committed, Rest::Broken) => Ok(applied()),
            (_, Rest::Broken) => Err(unreadable(
                service,
                &format!("its {} broke off", answer.status).into(),
            )),
            (_, Rest::Nothing) => Ok(respond(answer)),
            (_, Rest::Streaming(rest)) => {
                let may_be_replayed =
                    outgoing.idempotency_key.is_some() || self.attendance.has_left();
                let keeps = may_be_replayed
                    && state == State::Committed
                    && answer.body.len() <= self.broker.limits.stored_answer_bytes;
                let rest = if keeps {
                    self.broker.keeping(id, flight, answer.clone(), rest)
                } else {
                    rest
                };
                let rest = Guarded::wrap(
                    rest,
                    Some(self.session),
                    self.broker.limits.idle_stream_timeout,
                );
                let mut response = Response::new(prefixed(answer.body, rest));
                (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
                Ok(response)
            }
        }
    }

    /// Gives the state that the ledger makes of it, which knows of earlier tries too.
    pub async fn record(
        &self,
        reservation: Reservation,
        outcome: Outcome,
        outgoing: &Outgoing,
    ) -> State {
        let (id, seen) = (reservation.id().clone(), outcome.state);
        let settled = self
            .broker
            .ledger
            .settle(reservation, outcome, clock::now())
            .await;
        // The client is told the truth even if the ledger fails now; there it stays in flight.
        let state = settled.unwrap_or_else(|error| {
            tracing::error!(effect = %id, %error, "a write's outcome could not be recorded");
            seen
        });
        if state != State::Committed {
            // This answer must not count as news of a success that a look-up finds meanwhile.
            self.attendance.release();
        }
        if state == State::Unknown && outgoing.access.endpoint.service.is_forge() {
            self.broker.new_unknown.notify_one();
        }
        state
    }

    /// Where it is safe, a write whose outcome is still unknown after a look-up is sent once more.
    async fn pursue(
        &mut self,
        reservation: &Reservation,
        outgoing: &Outgoing,
        sent: &mut Result<Received, SendError>,
    ) -> (Outcome, Option<Made>) {
        let first = self.outcome(reservation, outgoing, sent).await;
        let service = &outgoing.access.endpoint.service;
        let is_worth_it = match sent {
            // After a timeout, the client's patience is the more likely to be spent.
            Err(SendError::Lost(lost)) => {
                lost.code != Code::UpstreamTimeout
                    && (service.is_forge() || service.idempotency.is_some())
            }
            _ => service.is_forge(),
        };
        if first.0.state != State::Unknown || !is_worth_it || !reservation.may_resend(clock::now())
        {
            return first;
        }
        let again = self.send_write(reservation, outgoing).await;
        self.trail.sending();
        if matches!(again, Err(SendError::Unsent(_))) {
            return first;
        }
        (self.session).note(&self.broker.ledger, |noted| noted.counts.resends += 1);
        *sent = again;
        let (outcome, found) = self.outcome(reservation, outgoing, sent).await;
        (
            outcome.after_doubt(reservation.permit().scope().effect()),
            found,
        )
    }

    /// An answer that proves nothing is followed at once by a look-up, whose find is given too.
    async fn outcome(
        &self,
        reservation: &Reservation,
        outgoing: &Outgoing,
        sent: &Result<Received, SendError>,
    ) -> (Outcome, Option<Made>) {
        let (access, effect) = (&outgoing.access, reservation.permit().scope().effect());
        let proof = match sent {
            Ok(received) => outgoing.voice().proof(&received.answer),
            Err(SendError::Unsent(_)) => Proof::NotApplied,
            Err(SendError::Lost(_)) => Proof::Nothing,
        };
        let status = sent.as_ref().ok().map(|received| received.answer.status);
        let state = match proof {
            Proof::Applied(mut made) => {
                // Gitea does not say which commit its merge made.
                if matches!(effect.act(), Some(Act::Merge(_))) && made.revision.is_none() {
                    let found =
                        access.look_for(reservation.id(), effect, None, reservation.admitted_at());
                    made = found.await.ok().flatten().unwrap_or(made);
                }
                return (
                    Outcome {
                        status,
                        ..made.into()
                    },
                    None,
                );
            }
            Proof::NotApplied => State::Failed,
            Proof::Rejected | Proof::Nothing => {
                match access
                    .look_for(
                        reservation.id(),
                        effect,
                        reservation.author(),
                        reservation.admitted_at(),
                    )
                    .await
                {
                    Ok(Some(found)) => return (found.clone().into(), Some(found)),
                    Ok(None) if proof == Proof::Rejected => State::Failed,
                    _ => State::Unknown,
                }
            }
        };
        (
            Outcome {
                status,
                ..state.into()
            },
            None,
        )
    }
}

impl Broker {
    /// Passes on the rest of an answer, and keeps the whole for replays if it ends within the cap,
    /// whether or not the client stays for it.
    fn keeping(
        self: &Arc<Self>,
        id: EffectId,
        flight: Flight,
        mut answer: Answer,
        mut rest: Body,
    ) -> Body {
        let (frames, mut receiver) = mpsc::channel(1);
        let broker = self.clone();
        tokio::spawn(async move {
            let mut keeping = Some((answer.body.to_vec(), flight));
            while let Some(frame) = rest.frame().await {
                if let (Some((kept, _)), Ok(frame)) = (&mut keeping, &frame) {
                    kept.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
                    frame
                        .trailers_ref()
                        .inspect(|trailers| answer.keep_trailers(trailers));
                }
                let is_broken = frame.is_err();
                keeping = keeping.filter(|(kept, _)| {
                    !is_broken && kept.len() <= broker.limits.stored_answer_bytes
                });
                if frames.send(frame).await.is_err() && keeping.is_none() || is_broken {
                    return;
                }
            }
            if let Some((kept, _flight)) = keeping {
                answer.body = kept.into();
                if let Err(error) = broker.ledger.keep_answer(id, answer).await {
                    tracing::error!(%error, "an answer could not be kept");
                }
            }
        });
        BodyExt::boxed(StreamBody::new(stream::poll_fn(move |cx| {
            receiver.poll_recv(cx)
        })))
    }
}
