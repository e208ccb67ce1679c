//! Tells every connection that the broker is stopping.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::atomic::{AtomicBool, Ordering},
    task::Poll,
    time::Duration,
};

use futures_util::TryFutureExt;
use tokio::sync::Notify;

use crate::upstream::BoxError;

/// Clients send again when a used connection closes, but not when a new one does. So a first
/// request that is on its way gets this long to arrive.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Closing {
    has_begun: AtomicBool,
    begun: Notify,
}

impl Closing {
    pub fn begin(&self) {
        self.has_begun.store(true, Ordering::SeqCst);
        self.begun.notify_waiters();
    }

    /// Drives `connection` to its end. `wind_up` has it finish its requests and take no more.
    pub fn attend<'a, C: Future<Output = hyper::Result<()>> + Send>(
        &'a self,
        mut connection: Pin<&'a mut C>,
        wind_up: impl FnOnce(Pin<&mut C>) + Send + 'a,
    ) -> impl Future<Output = Result<(), BoxError>> + Send + 'a {
        async move {
            tokio::select! {
                biased;
                ended = &mut connection => return ended,
                () = self.is_due() => wind_up(connection.as_mut()),
            }
            connection.await
        }
        .err_into()
    }

    /// A task keeps its waker, so the shared list is locked once, and each later poll is one load.
    async fn is_due(&self) {
        let (mut begun, mut is_listed) = (pin!(self.begun.notified()), false);
        poll_fn(|cx| {
            if !std::mem::replace(&mut is_listed, true) {
                let _ = begun.as_mut().poll(cx);
            }
            match self.has_begun.load(Ordering::SeqCst) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
        Box::pin(tokio::time::sleep(GRACE)).await;
    }
}
