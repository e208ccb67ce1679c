//! A client that hangs up cancels its request, but only until a write is admitted.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Response;
use parking_lot::Mutex;

use super::Broker;
use crate::{
    ledger::{EffectId, Ledger},
    upstream::Body,
};

#[derive(Default)]
pub struct Attendance(Mutex<State>);

#[derive(Default)]
struct State {
    /// The effect that this request is carrying out or replaying.
    current: Option<Stake>,
    /// Those before it, in a request that has several.
    done: Vec<Stake>,
    left: bool,
}

struct Stake {
    effect: EffectId,
    /// Whether the ledger needs to hear that its answer was delivered.
    tracked: bool,
    noted_absent: bool,
}

impl Attendance {
    /// From here on the request runs to its end, with or without its client.
    pub fn commit_to(&self, effect: EffectId, tracked: bool) {
        let current = &mut self.0.lock().current;
        if current.as_ref().is_none_or(|stake| stake.effect != effect) {
            *current = Some(Stake {
                effect,
                tracked,
                noted_absent: false,
            });
        }
    }

    /// The request goes on to its next effect.
    pub fn move_on(&self) {
        let state = &mut *self.0.lock();
        state.done.extend(state.current.take());
    }

    pub fn has_left(&self) -> bool {
        self.0.lock().left
    }

    /// There is no success to tell the client of after all. False if the client has left meanwhile.
    pub fn release(&self) -> bool {
        let mut state = self.0.lock();
        state.current = None;
        !state.left
    }

    /// False if there is nothing at stake.
    fn note_absence(&self, ledger: &Ledger) -> bool {
        let state = &mut *self.0.lock();
        state.left = true;
        for stake in state.done.iter_mut().chain(&mut state.current) {
            if !std::mem::replace(&mut stake.noted_absent, true) {
                ledger.note_delivery(stake.effect.clone(), false);
            }
        }
        state.current.is_some() || !state.done.is_empty()
    }
}

struct Attended {
    broker: Arc<Broker>,
    attendance: Arc<Attendance>,
    /// `None` once it has finished.
    work: Option<BoxFuture<'static, Response<Body>>>,
}

pub fn attended<F>(
    broker: Arc<Broker>,
    work: impl FnOnce(Arc<Attendance>) -> F,
) -> impl Future<Output = Response<Body>>
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let attendance = Arc::<Attendance>::default();
    let work: Option<BoxFuture<_>> = Some(Box::pin(work(attendance.clone())));
    let mut attended = Attended {
        broker,
        attendance,
        work,
    };
    std::future::poll_fn(move |cx| attended.poll(cx))
}

impl Attended {
    fn poll(&mut self, cx: &mut std::task::Context<'_>) -> std::task::Poll<Response<Body>> {
        let poll = self
            .work
            .as_mut()
            .map_or(std::task::Poll::Pending, |work| work.as_mut().poll(cx));
        if poll.is_ready() {
            self.work = None;
            let state = self.attendance.0.lock();
            for stake in state
                .done
                .iter()
                .chain(&state.current)
                .filter(|stake| stake.tracked)
            {
                self.broker.ledger.note_delivery(stake.effect.clone(), true);
            }
        }
        poll
    }
}

impl Drop for Attended {
    fn drop(&mut self) {
        let Some(work) = self.work.take() else { return };
        let (broker, attendance) = (self.broker.clone(), self.attendance.clone());
        // At once, so that it is in the ledger's queue before the client's retry can be; and again
        // at the end, for whatever was admitted or joined since.
        if attendance.note_absence(&broker.ledger) {
            self.broker.unattended.spawn(async move {
                work.await;
                attendance.note_absence(&broker.ledger);
            });
        }
    }
}
