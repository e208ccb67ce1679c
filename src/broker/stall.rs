//! Ends an answer whose client has stopped reading, once its grant has ended.
//!
//! hyper does not poll a body that it can't send, so [`super::stream::Guarded`] never finds out.
//! Only the task that sends the answer can let go of it, and it asks only while it waits.

use std::{cell::RefCell, future::poll_fn, pin::pin, sync::Arc, task::Poll};

use super::{session::Session, stream::RECHECK};
use crate::ledger::clock;

tokio::task_local! {
    /// Whose answer this task is sending, or sent last.
    static ANSWERED: RefCell<Option<Arc<Session>>>;
}

/// Runs a client's connection. Within it, [`answer_has_lapsed`] can be asked.
pub fn answering<F: Future>(connection: F) -> impl Future<Output = F::Output> {
    ANSWERED.scope(RefCell::default(), connection)
}

/// Whether the grant behind this task's answer has ended.
pub fn answer_has_lapsed() -> bool {
    ask(|session| session.check(clock::now()).is_err())
}

/// Runs one HTTP/2 stream. It can be stalled by its own window while the socket is not.
pub async fn until_lapsed(stream: impl Future<Output = ()>) {
    // Polled after the stream, so it sees an answer at once, and sets no timer before there is one.
    let lapsed = async {
        poll_fn(|_| match ask(|_| true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
        while !answer_has_lapsed() {
            tokio::time::sleep(RECHECK).await;
        }
        // A client that does read is told the reason by the body, within this time.
        tokio::time::sleep(RECHECK).await;
    };
    answering(futures_util::future::select(pin!(stream), pin!(lapsed))).await;
}

/// `None` is for a refusal, which needs no grant.
pub(super) fn note_answer(session: Option<Arc<Session>>) {
    // A write whose client has left finishes in a task that answers nobody.
    let _ = ANSWERED.try_with(|answered| answered.replace(session));
}

fn ask(question: impl FnOnce(&Session) -> bool) -> bool {
    let asked = ANSWERED.try_with(|answered| answered.borrow().as_deref().is_some_and(question));
    asked.unwrap_or(false)
}
