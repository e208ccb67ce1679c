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
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    time::{Instant, Sleep},
};

use super::socket::Socket;
use crate::{
    broker::{RECHECK, Relay, stall::answer_has_lapsed},
    effect::Limits,
    upstream::BoxError,
};

/// Whose move it is on a connection.
pub struct Turn(Mutex<State>);

struct State {
    phase: Phase,
    /// In HTTP/2 bytes arrive that begin no request, such as pings.
    is_multiplexed: bool,
    /// What the connection becomes once HTTP is done with it.
    handover: Option<Box<(Relay, OnUpgrade)>>,
}

#[derive(Clone, Copy)]
enum Phase {
    Idle(Instant),
    /// A request's head, or a TLS handshake, has begun.
    Head(Instant),
    /// This many requests.
    Serving(usize),
}

/// The connection is idle again when the last of these is dropped.
pub struct Serving(Arc<Turn>);

impl Default for Turn {
    fn default() -> Self {
        Self(Mutex::new(State {
            phase: Phase::Head(Instant::now()),
            is_multiplexed: false,
            handover: None,
        }))
    }
}

impl Turn {
    pub fn expect_head(&self) {
        self.0.lock().phase = Phase::Head(Instant::now());
    }

    pub fn rest(&self) {
        self.0.lock().phase = Phase::Idle(Instant::now());
    }

    pub fn multiplex(&self) {
        self.0.lock().is_multiplexed = true;
        self.rest();
    }

    pub fn serve(self: &Arc<Self>) -> Serving {
        let phase = &mut self.0.lock().phase;
        *phase = match *phase {
            Phase::Serving(others) => Phase::Serving(others + 1),
            _ => Phase::Serving(1),
        };
        Serving(self.clone())
    }

    pub fn take_handover(&self) -> Option<Box<(Relay, OnUpgrade)>> {
        self.0.lock().handover.take()
    }

    fn if_idle(&self, next: fn(Instant) -> Phase) {
        let mut state = self.0.lock();
        if matches!(state.phase, Phase::Idle(_)) && !state.is_multiplexed {
            state.phase = next(Instant::now());
        }
    }
}

impl Serving {
    pub fn hand_over(&self, relay: Relay, upgrade: OnUpgrade) {
        self.0.0.lock().handover = Some(Box::new((relay, upgrade)));
    }

    pub fn cut_short(&self, error: BoxError) -> BoxError {
        tracing::debug!(%error, "an answer was cut short");
        error
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let phase = &mut self.0.0.lock().phase;
        *phase = match *phase {
            Phase::Serving(all @ 2..) => Phase::Serving(all - 1),
            _ => Phase::Idle(Instant::now()),
        };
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

    /// What is read to find out is read again afterwards.
    pub async fn starts_with(&mut self, start: &[u8]) -> io::Result<bool> {
        let mut seen = Vec::with_capacity(1024);
        while seen.len() < start.len() && start.starts_with(&seen) {
            if self.read_buf(&mut seen).await? == 0 {
                break;
            }
        }
        self.early = [&seen[..], &self.early].concat().into();
        Ok(seen.starts_with(start))
    }

    /// Under TLS a flush can wait for the client too.
    fn watch_writing<T>(
        &mut self,
        written: Poll<io::Result<T>>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if written.is_pending() {
            self.blocked_since.get_or_insert_with(Instant::now);
            return self.poll_deadline(cx);
        }
        if self.blocked_since.take().is_some() {
            self.turn.if_idle(Phase::Idle);
        }
        written
    }

    fn poll_deadline<T>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        loop {
            let now = Instant::now();
            let deadline = match (self.blocked_since, self.turn.0.lock().phase) {
                (Some(since), _) if now - since >= RECHECK && answer_has_lapsed() => now,
                (Some(since), _) => (since + self.for_reading).min(now + RECHECK),
                (None, Phase::Head(since)) => since + self.for_head,
                (None, Phase::Idle(since)) => since + self.for_idle,
                // Only to look again: nothing polls the socket when the turn ends.
                (None, Phase::Serving(_)) => now + self.for_idle,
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
        self.watch_writing(written, cx)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.watch_writing(flushed, cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let ended = Pin::new(&mut self.stream).poll_shutdown(cx);
        self.watch_writing(ended, cx)
    }
}
