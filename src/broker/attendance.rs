//! A client that hangs up cancels its request, but only until a write is admitted.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Response;
use parking_lot::Mutex;

use super::Broker;
use crate::{ledger::EffectId, upstream::Body};

#[derive(Default)]
pub struct Attendance(Mutex<State>);

#[derive(Default)]
struct State {
    /// The effect that this request is carrying out or replaying.
    effect: Option<EffectId>,
    /// Whether the ledger needs to hear that its answer was delivered.
    tracked: bool,
    left: bool,
}

impl Attendance {
    /// From here on the request runs to its end, with or without its client.
    pub fn commit_to(&self, effect: EffectId, tracked: bool) {
        let mut state = self.0.lock();
        (state.effect, state.tracked) = (Some(effect), tracked);
    }

    pub fn has_left(&self) -> bool {
        self.0.lock().left
    }

    /// There is no success to tell the client of after all. False if the client has left meanwhile.
    pub fn release(&self) -> bool {
        let mut state = self.0.lock();
        state.effect = None;
        !state.left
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
            let mut state = self.attendance.0.lock();
            if let Some(effect) = state.effect.take().filter(|_| state.tracked) {
                self.broker.ledger.note_delivery(effect, true);
            }
        }
        poll
    }
}

impl Drop for Attended {
    fn drop(&mut self) {
        let Some(work) = self.work.take() else { return };
        let (broker, attendance) = (self.broker.clone(), self.attendance.clone());
        let note_absence = move |noted: Option<EffectId>| {
            let mut state = attendance.0.lock();
            state.left = true;
            if let Some(effect) = state
                .effect
                .clone()
                .filter(|effect| Some(effect) != noted.as_ref())
            {
                broker.ledger.note_delivery(effect, false);
            }
            state.effect.clone()
        };
        // At once, so that it is in the ledger's queue before the client's retry can be; and again
        // at the end if admission turns out to be for an earlier effect than this one.
        if let Some(noted) = note_absence(None) {
            self.broker.unattended.spawn(async move {
                work.await;
                note_absence(Some(noted));
            });
        }
    }
}
