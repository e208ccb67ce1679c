//! Connections that leave HTTP behind once they are allowed: WebSockets and opaque tunnels.

mod gate;
mod tunnel;
mod websocket;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{HeaderValue, Response, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    Broker,
    endpoint::Patience,
    outgoing::Outgoing,
    reserve::{Reserved, Terms},
    sequence::Exchange,
    session::Session,
    stream::{Guarded, RECHECK, unreadable},
};
use crate::{
    credential::{Keyring, Scrubber},
    dialect::streams::WEBSOCKET,
    effect::{Effect, Origin, Refusal},
    evidence::{Entry, Verdict},
    grant::Permit,
    ledger::{State, clock},
    upstream::{Body, Io, Purpose, SendError, Stream},
};
use gate::Gate;

const COPY_BYTES: usize = 64 * 1024;

/// Rides in the answer that opened it. The listener runs it once that answer is sent.
#[derive(Clone)]
pub struct Relay(Arc<Mutex<Option<Open>>>);

struct Open {
    broker: Arc<Broker>,
    session: Arc<Session>,
    upstream: Stream,
    kind: Kind,
    gate: Gate,
}

enum Kind {
    Tunnel(Origin),
    WebSocket(Arc<Scrubber>),
}

impl Exchange<'_> {
    /// Opening one is a write only where it needs an approval, which the ledger spends.
    pub async fn open_relay(
        &mut self,
        permit: Permit,
        mut outgoing: Outgoing,
        terms: Terms,
    ) -> Result<Response<Body>, Refusal> {
        let effect = permit.scope().effect().clone();
        let gate = Gate::new(self.broker, self.session, permit.scope());
        gate.check().await?;
        let Permit::Write(permit) = permit else {
            return self.open(&effect, &outgoing, gate).await;
        };
        // A connection can't be replayed.
        outgoing.idempotency_key = None;
        let (reservation, _flight) = match self.reserve(permit, &outgoing, terms).await? {
            Reserved::New(reservation, flight) => (reservation, flight),
            Reserved::Replay(answer) => return Ok(answer),
        };
        let opened = self.open(&effect, &outgoing, gate).await;
        let state = match opened.as_ref().map(Relay::of) {
            Ok(Some(_)) => State::Committed,
            _ => State::Failed,
        };
        self.record(reservation, state.into(), &outgoing).await;
        opened
    }

    async fn open(
        &mut self,
        effect: &Effect,
        to: &Outgoing,
        gate: Gate,
    ) -> Result<Response<Body>, Refusal> {
        let endpoint = &to.access.endpoint;
        if *effect == Effect::Tunnel {
            let upstream = endpoint.upstream(&to.origin)?.stream().await?;
            self.trail.sending();
            let kind = Kind::Tunnel(to.origin.clone());
            return Ok(self.relaying(Response::default(), upstream, kind, gate));
        }
        self.trail.sending();
        let dispatch = to.dispatch(Purpose::Read, Patience::Response);
        let sent = to
            .send(to.headers.clone(), self.payload, "", dispatch)
            .await;
        self.trail.sent = !matches!(sent, Err(SendError::Unsent(_)));
        let (mut head, body) = sent?.into_parts();
        if head.status != StatusCode::SWITCHING_PROTOCOLS {
            let patience = self.broker.limits.idle_stream_timeout;
            let body = Guarded::wrap(body, Some(self.session), patience);
            return Ok(Response::from_parts(head, body));
        }
        let unreadable = |error| unreadable(&endpoint.service, &error);
        let is_extended = head.headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS);
        let upgrade = head
            .extensions
            .remove::<OnUpgrade>()
            .filter(|_| !is_extended);
        let upgrade = upgrade.ok_or_else(|| unreadable("it is not a plain WebSocket".into()))?;
        let upstream = upgrade.await.map_err(|error| unreadable(error.into()))?;
        (head.headers).insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        head.headers.insert(header::UPGRADE, WEBSOCKET);
        let scrubber = endpoint.keyring().map(Keyring::scrubber);
        let kind = Kind::WebSocket(scrubber.unwrap_or_else(|| Scrubber::new([]).into()));
        let response = Response::from_parts(head, Body::default());
        Ok(self.relaying(response, Box::new(TokioIo::new(upstream)), kind, gate))
    }

    fn relaying(
        &self,
        mut response: Response<Body>,
        upstream: Stream,
        kind: Kind,
        gate: Gate,
    ) -> Response<Body> {
        let open = Open {
            broker: self.broker.clone(),
            session: self.session.clone(),
            upstream,
            kind,
            gate,
        };
        (response.extensions_mut()).insert(Relay(Arc::new(Some(open).into())));
        response
    }
}

impl Relay {
    pub fn of(response: &Response<Body>) -> Option<Self> {
        response.extensions().get().cloned()
    }

    /// Returns when either side has closed, nothing has moved for too long, or the grant has ended.
    pub async fn run(self, client: impl Io) -> io::Result<()> {
        let Some(open) = self.0.lock().take() else {
            return Ok(());
        };
        let Open {
            broker,
            session,
            upstream,
            kind,
            gate,
        } = open;
        let moved = AtomicBool::default();
        let ended = until_ended(&session, &gate, &moved, broker.limits.idle_stream_timeout);
        let origin = match kind {
            Kind::WebSocket(scrubber) => {
                return websocket::relay(client, upstream, scrubber, &moved, &gate, ended).await;
            }
            Kind::Tunnel(origin) => origin,
        };
        let relayed = tokio::select! {
            relayed = tunnel::relay(client, upstream, &origin, &moved, &gate) => relayed,
            why = ended => Err(io::Error::other(why)),
        };
        let error = relayed.as_ref().err().and_then(io::Error::get_ref);
        if let Some(refusal) = error.and_then(|error| error.downcast_ref::<Refusal>()) {
            let entry = Entry {
                grant: Some(&session.id),
                host: Some(origin.host()),
                port: Some(origin.port()),
                code: Some(refusal.code),
                message: Some(&refusal.message),
                effect: Some(&Effect::Tunnel),
                ..Entry::default()
            };
            broker.note(Verdict::Refused, &session.grant.task, entry);
        }
        relayed
    }
}

/// Gives the reason, in a few words.
async fn until_ended(
    session: &Session,
    gate: &Gate,
    moved: &AtomicBool,
    patience: Duration,
) -> &'static str {
    let (tick, mut silence) = (RECHECK.min(patience), Duration::ZERO);
    loop {
        if let Err(refusal) = session.check(clock::now()).and(gate.check().await) {
            return refusal.code.name();
        }
        if silence >= patience {
            return "limits.idle_stream_timeout";
        }
        tokio::time::sleep(tick).await;
        silence = match moved.swap(false, Ordering::Relaxed) {
            true => Duration::ZERO,
            false => silence + tick,
        };
    }
}

/// Passes the end on too, so that a side that has finished writing can still read.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    moved: &AtomicBool,
    gate: Option<&Gate>,
) -> io::Result<()> {
    let mut block = Vec::with_capacity(COPY_BYTES);
    while from.read_buf(&mut block).await? > 0 {
        moved.store(true, Ordering::Relaxed);
        if let Some(gate) = gate {
            gate.pass().await;
        }
        to.write_all(&block).await?;
        to.flush().await?;
        block.clear();
    }
    to.shutdown().await
}
