//! A client's socket, closed when the client is too slow.
//!
//! hyper's header timeout also runs while a connection is idle, and sets a timer for every
//! request. This has one timer a connection, which is moved only when it would be late.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep},
};

use super::socket::Socket;
use crate::{effect::Limits, upstream::BoxError};

/// Whose move it is on a connection.
pub struct Turn(Mutex<Phase>);

#[derive(Clone, Copy)]
enum Phase {
    Idle(Instant),
    /// A request's head, or a TLS handshake, has begun.
    Head(Instant),
    Serving,
}

/// The connection is idle again when this is dropped.
pub struct Serving(Arc<Turn>);

impl Default for Turn {
    fn default() -> Self {
        Self(Mutex::new(Phase::Head(Instant::now())))
    }
}

impl Turn {
    pub fn expect_head(&self) {
        *self.0.lock() = Phase::Head(Instant::now());
    }

    pub fn rest(&self) {
        *self.0.lock() = Phase::Idle(Instant::now());
    }

    pub fn serve(self: &Arc<Self>) -> Serving {
        *self.0.lock() = Phase::Serving;
        Serving(self.clone())
    }

    fn if_idle(&self, next: fn(Instant) -> Phase) {
        let mut phase = self.0.lock();
        if let Phase::Idle(_) = *phase {
            *phase = next(Instant::now());
        }
    }
}

impl Serving {
    pub fn cut_short(&self, error: BoxError) -> BoxError {
        tracing::debug!(%error, "an answer was cut short");
        error
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.rest();
    }
}

pub struct Watched {
    stream: Socket,
    /// What the client sent right behind its CONNECT.
    early: Bytes,
    turn: Arc<Turn>,
    blocked_since: Option<Instant>,
    timer: Pin<Box<Sleep>>,
    for_head: Duration,
    for_idle: Duration,
    for_reading: Duration,
}

impl Watched {
    pub fn new(stream: Socket, turn: Arc<Turn>, limits: &Limits) -> Self {
        Self {
            stream,
            early: Bytes::new(),
            turn,
            blocked_since: None,
            timer: Box::pin(tokio::time::sleep(limits.header_timeout)),
            for_head: limits.header_timeout,
            for_idle: limits.idle_connection_timeout,
            for_reading: limits.idle_stream_timeout,
        }
    }

    pub fn after(self, early: &[u8]) -> Self {
        Self {
            early: Bytes::copy_from_slice(early),
            ..self
        }
    }

    fn poll_deadline<T>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        loop {
            let now = Instant::now();
            let deadline = match (self.blocked_since, *self.turn.0.lock()) {
                (Some(since), _) => since + self.for_reading,
                (None, Phase::Head(since)) => since + self.for_head,
                (None, Phase::Idle(since)) => since + self.for_idle,
                // Only to look again: nothing polls the socket when the turn ends.
                (None, Phase::Serving) => now + self.for_idle,
            };
            if deadline <= now {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "the client is too slow",
                )));
            }
            if self.timer.is_elapsed() || deadline < self.timer.deadline() {
                self.timer.as_mut().reset(deadline);
            }
            ready!(self.timer.as_mut().poll(cx));
        }
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.early.is_empty() {
            let length = self.early.len().min(buffer.remaining());
            buffer.put_slice(&self.early.split_to(length));
            return Poll::Ready(Ok(()));
        }
        match Pin::new(&mut self.stream).poll_read(cx, buffer) {
            Poll::Pending => self.poll_deadline(cx),
            read => {
                self.turn.if_idle(Phase::Head);
                read
            }
        }
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        if written.is_pending() {
            self.blocked_since.get_or_insert_with(Instant::now);
            return self.poll_deadline(cx);
        }
        if self.blocked_since.take().is_some() {
            self.turn.if_idle(Phase::Idle);
        }
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
