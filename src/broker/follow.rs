//! Settles a write whose proof comes late in a streamed answer, while the client reads along.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::{sync::mpsc, time::timeout};

use super::{Broker, flights::Flight, outgoing::Outgoing, sequence::Exchange, stream::Guarded};
use crate::{
    dialect::{Answer, Proof, Watch},
    ledger::{Outcome, Reservation, State, clock},
    upstream::{Body, BoxError, prefixed},
};

type Piece = Result<Frame<Bytes>, BoxError>;

pub struct Watched {
    pub reservation: Reservation,
    pub flight: Flight,
    pub watch: Box<dyn Watch>,
    pub start: Answer,
    pub rest: Body,
}

impl Exchange<'_> {
    pub fn settle_while_streaming(&self, watched: Watched, outgoing: &Outgoing) -> Response<Body> {
        let (client, mut pieces) = mpsc::channel(1);
        // From here on it is the watch that tells the ledger whether the client got its answer.
        if !self.attendance.release() {
            pieces.close();
        }
        let body = futures_util::stream::poll_fn(move |cx| pieces.poll_recv(cx));
        let patience = self.broker.limits.idle_stream_timeout;
        let body = Guarded::wrap(StreamBody::new(body).boxed(), Some(self.session), patience);
        let mut response = Response::new(body);
        *response.status_mut() = watched.start.status;
        *response.headers_mut() = watched.start.headers.clone();
        let (broker, is_keyless) = (self.broker.clone(), outgoing.idempotency_key.is_none());
        (self.broker.unattended).spawn(broker.follow(watched, client, is_keyless));
        response
    }
}

impl Broker {
    async fn follow(
        self: Arc<Self>,
        watched: Watched,
        client: mpsc::Sender<Piece>,
        is_keyless: bool,
    ) {
        let Watched {
            reservation,
            flight,
            mut watch,
            mut start,
            rest,
        } = watched;
        let (id, status) = (reservation.id().clone(), Some(start.status));
        let mut body = prefixed(std::mem::take(&mut start.body), rest);
        let last = {
            let mut reading = std::pin::pin!(until_proof(&mut body, &mut *watch, &start, &client));
            tokio::select! {
                biased;
                () = client.closed() => {
                    // At once, so that its retry waits for this outcome instead of racing it.
                    self.ledger.note_delivery(id.clone(), false);
                    let late = |_| Some(Err("no answer in time".into()));
                    timeout(self.limits.response_timeout, reading).await.unwrap_or_else(late)
                }
                last = &mut reading => last,
            }
        };
        let (proof, answer) = watch.conclude(start, !matches!(last, Some(Err(_))));
        let outcome = match proof {
            Proof::Applied(made) => Outcome {
                answer,
                ..made.into()
            },
            Proof::NotApplied => State::Failed.into(),
            Proof::Rejected | Proof::Nothing => State::Unknown.into(),
        };
        let is_tracked = is_keyless && outcome.state == State::Committed;
        let outcome = Outcome { status, ..outcome };
        if let Err(error) = self.ledger.settle(reservation, outcome, clock::now()).await {
            tracing::error!(effect = %id, %error, "a write's outcome could not be recorded");
        }
        // Queued before the client can have its answer, and so before its next request.
        let place = client.reserve().await;
        if is_tracked || place.is_err() {
            self.ledger.note_delivery(id, place.is_ok());
        }
        drop(flight);
        if let (Ok(place), Some(last)) = (place, last) {
            place.send(last);
            tokio::spawn(pass_on(body, client.clone()));
        }
    }
}

/// Gives the piece that ends the wait, which the client may have only once the outcome is durable.
async fn until_proof(
    body: &mut Body,
    watch: &mut dyn Watch,
    start: &Answer,
    client: &mpsc::Sender<Piece>,
) -> Option<Piece> {
    let length = start.headers.get(http::header::CONTENT_LENGTH);
    let mut left = length.and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    loop {
        let piece = body.frame().await?;
        let Some(data) = piece.as_ref().ok().and_then(Frame::data_ref) else {
            return Some(piece);
        };
        left = left.map(|left| left.saturating_sub(data.len()));
        if watch.read(data) || left == Some(0) || body.is_end_stream() {
            return Some(piece);
        }
        drop(client.send(piece).await);
    }
}

async fn pass_on(mut body: Body, client: mpsc::Sender<Piece>) {
    let passing = async {
        while let Some(piece) = body.frame().await
            && client.send(piece).await.is_ok()
        {}
    };
    tokio::select! {
        () = passing => {}
        () = client.closed() => {}
    }
}
