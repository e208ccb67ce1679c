//! Idle connections to one origin.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::{BoxError, sender::Sender};

#[derive(Default)]
pub struct Pool(VecDeque<(Sender, Instant)>);

impl Pool {
    /// Below the minute after which many load balancers drop a connection without a word.
    pub const KEEP: Duration = Duration::from_secs(30);
    const MOST_IDLE: usize = 1024;

    /// The connection used last, if that was within `idle_for`.
    pub fn take(&mut self, idle_for: Duration) -> Option<Sender> {
        std::iter::from_fn(|| self.0.pop_back_if(|(_, since)| since.elapsed() < idle_for))
            .map(|(sender, _)| sender)
            .find(Sender::is_ready)
    }

    pub fn expire(&mut self) {
        self.0
            .retain(|(sender, since)| since.elapsed() < Self::KEEP && !sender.is_closed());
    }

    fn put(&mut self, sender: Sender) {
        if self.0.len() == Self::MOST_IDLE {
            self.0.pop_front();
        }
        self.0.push_back((sender, Instant::now()));
    }
}

/// An answer's body. Once it is read to its end, its connection goes back to the pool.
pub struct Pooled {
    body: Incoming,
    lease: Option<(Sender, Arc<Mutex<Pool>>)>,
}

impl Pooled {
    pub(super) fn new(body: Incoming, sender: Sender, pool: Arc<Mutex<Pool>>) -> Self {
        let mut pooled = Self {
            body,
            lease: Some((sender, pool)),
        };
        if pooled.body.is_end_stream() {
            pooled.release();
        }
        pooled
    }

    fn release(&mut self) {
        match self.lease.take() {
            Some((sender, pool)) if sender.is_ready() => pool.lock().put(sender),
            // Its own task has not caught up yet, or the request's body is still going out.
            Some((mut sender, pool)) if !sender.is_closed() => drop(tokio::spawn(async move {
                if sender.ready().await.is_ok() {
                    pool.lock().put(sender);
                }
            })),
            _ => {}
        }
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some((sender, _)) = &self.lease {
            sender.hang_up();
        }
    }
}

impl http_body::Body for Pooled {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match &frame {
            Some(Err(_)) => self.lease = None,
            Some(Ok(frame)) if frame.is_data() && !self.body.is_end_stream() => {}
            _ => self.release(),
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
