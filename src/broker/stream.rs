//! Bodies in motion: ending those that stall or outlive their grant, and reading answers whole.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::Response;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Instant, Sleep};

use super::session::Session;
use crate::{
    dialect::Answer,
    effect::{Code, Limits, Refusal, Service},
    ledger::clock,
    upstream::{Body, BoxError, cause},
};

/// How soon a silent stream notices that its grant has ended.
pub const RECHECK: Duration = Duration::from_secs(1);

pub struct Guarded {
    body: Body,
    session: Option<Arc<Session>>,
    patience: Duration,
    has_begun: bool,
    silent_since: Option<Instant>,
    /// Made only when the body first has to wait, which a small one never does.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Guarded {
    pub fn wrap(body: Body, session: Option<&Arc<Session>>, patience: Duration) -> Body {
        if body.is_end_stream() {
            return body;
        }
        Self {
            body,
            session: session.cloned(),
            patience,
            has_begun: false,
            silent_since: None,
            timer: None,
        }
        .boxed()
    }
}

impl http_body::Body for Guarded {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        loop {
            // What came with the head goes with it: a client can't read an answer cut off there.
            if let Some(session) = &this.session
                && std::mem::replace(&mut this.has_begun, true)
            {
                session.check(clock::now())?;
            }
            if let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) {
                this.silent_since = None;
                return Poll::Ready(frame);
            }
            let (now, tick) = (Instant::now(), RECHECK.min(this.patience));
            if now - *this.silent_since.get_or_insert(now) >= this.patience {
                let silence = humantime::format_duration(this.patience);
                return Poll::Ready(Some(Err(format!("nothing came for {silence}").into())));
            }
            let timer = this
                .timer
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(tick)));
            ready!(timer.as_mut().poll(cx));
            timer.as_mut().reset(now + tick);
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub async fn read_whole(
    response: Response<Body>,
    service: &Service,
    limits: &Limits,
) -> Result<Answer, Refusal> {
    let (head, mut rest) = response.into_parts();
    let (mut body, limit) = (Vec::new(), limits.inspected_body_bytes);
    while let Some(frame) = rest.frame().await {
        let frame = frame.map_err(|error| unreadable(service, &error))?;
        body.extend_from_slice(&frame.into_data().unwrap_or_default());
        if body.len() as u64 > limit {
            let why = format!("it is past limits.inspected_body_bytes ({limit})");
            return Err(unreadable(service, &why.into()));
        }
    }
    Ok(Answer {
        status: head.status,
        headers: head.headers,
        body: body.into(),
    })
}

pub fn unreadable(service: &Service, error: &BoxError) -> Refusal {
    let message = format!(
        "The answer from {} can't be passed on: {}.",
        service.name,
        cause(&**error)
    );
    Refusal::new(Code::UpstreamFailed, message)
}
