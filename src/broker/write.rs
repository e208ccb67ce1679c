//! Sends a reserved write, once, and reads as much of its answer as can be kept.

use std::time::Duration;

use bytes::BytesMut;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::{endpoint::Patience, outgoing::Outgoing, sequence::Exchange, stream::Guarded};
use crate::{
    dialect::{Answer, grpc},
    effect::Effect,
    ledger::Reservation,
    upstream::{Body, Purpose, SendError},
};

/// How long an answer of unknown length may take before it counts as a stream.
const STREAM_AFTER: Duration = Duration::from_millis(20);

/// An answer, as far as it has been read.
pub struct Received {
    pub answer: Answer,
    pub rest: Rest,
}

pub enum Rest {
    Nothing,
    Streaming(Body),
    Broken,
}

impl Exchange<'_> {
    pub async fn send_write(
        &mut self,
        reservation: &Reservation,
        outgoing: &Outgoing,
    ) -> Result<Received, SendError> {
        let limits = &self.broker.limits;
        let effect = reservation.permit().scope().effect();
        let patience = match **effect {
            Effect::Act { .. } | Effect::Commit { .. } => Patience::ForgeWrite,
            _ => Patience::Response,
        };
        let (mut headers, marker) = (outgoing.headers.clone(), reservation.id().marker());
        if let Some(keys) = &outgoing.access.endpoint.service.idempotency {
            let key = outgoing
                .idempotency_key
                .clone()
                .unwrap_or_else(|| reservation.id().to_string());
            headers.remove(&keys.header);
            headers.extend(self.task_scoped(&key).map(|key| (keys.header.clone(), key)));
        }
        self.trail.sending();
        let dispatch = outgoing.dispatch(Purpose::Write, patience);
        let sent = outgoing
            .send(headers, self.payload, &marker, dispatch)
            .await;
        self.trail.sent = !matches!(sent, Err(SendError::Unsent(_)));
        let (head, body) = sent?.into_parts();
        // A forge's answer is the proof of the write, so it is always waited for.
        let is_forge = outgoing.access.endpoint.service.is_forge();
        let may_stream = !is_forge && body.size_hint().exact().is_none();
        // gRPC's status 200 proves nothing. Its first message does, or its trailers.
        let mut awaits_message = grpc::is_in(&head.headers);
        let mut deadline = Instant::now()
            + if may_stream && !awaits_message {
                STREAM_AFTER
            } else {
                patience.limit(limits).0
            };
        let mut body = Guarded::wrap(body, None, limits.idle_stream_timeout);
        let most = if is_forge {
            limits.inspected_body_bytes
        } else {
            limits.stored_answer_bytes as u64
        };
        let (mut start, mut trailers) = (BytesMut::new(), None);
        let rest = loop {
            if start.len() as u64 > most {
                break Rest::Streaming(body);
            }
            match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => match frame.into_data() {
                    Ok(data) => start.extend_from_slice(&data),
                    Err(frame) => trailers = frame.into_trailers().ok(),
                },
                Ok(Some(Err(_))) => break Rest::Broken,
                Ok(None) => break Rest::Nothing,
                Err(_) => break Rest::Streaming(body),
            }
            if !start.is_empty() && std::mem::take(&mut awaits_message) {
                deadline = Instant::now() + STREAM_AFTER;
            }
            if trailers.is_some() {
                break Rest::Nothing;
            }
        };
        let rest = if is_forge && !matches!(rest, Rest::Nothing) {
            Rest::Broken
        } else {
            rest
        };
        let mut answer = Answer {
            status: head.status,
            headers: head.headers,
            body: start.freeze(),
        };
        answer.keep_trailers(&trailers.unwrap_or_default());
        Ok(Received { answer, rest })
    }
}
