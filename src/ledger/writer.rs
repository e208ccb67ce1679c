//! The one thread that applies transitions, and commits them in groups.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{
    Result,
    records::Records,
    store::{Changes, LedgerError, Snapshot, Store},
};

const MOST_IN_A_COMMIT: usize = 1024;

/// Runs a transition against the group so far, and says whom to tell once the group is saved.
type Job = Box<dyn FnOnce(Result<&dyn Snapshot>, &mut Changes) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<()>)>;

/// The queue needs no bound of its own: each connection has at most a few jobs in it.
pub struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    pub fn start(store: Arc<dyn Store>) -> Result<Self> {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        let run = move || {
            let mut group = Vec::new();
            while queue.blocking_recv_many(&mut group, MOST_IN_A_COMMIT) > 0 {
                commit(&*store, group.drain(..));
            }
        };
        std::thread::Builder::new()
            .name("ledger".into())
            .spawn(run)
            .map_err(LedgerError::new)?;
        Ok(Self(jobs))
    }

    /// Queues the transition at once. Its result is released only when it is durable.
    pub fn apply<T, F>(&self, transition: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Records<'_>) -> Result<T> + Send + 'static,
    {
        let (reply, result) = oneshot::channel();
        // If the thread is gone the job is dropped, and `result` reports that.
        let _ = self.0.send(Box::new(move |saved, pending| {
            let outcome = saved.and_then(|saved| {
                let mut records = Records::new(saved, pending);
                let outcome = transition(&mut records)?;
                let changes = records.into_changes();
                pending.extend(changes);
                Ok(outcome)
            });
            Box::new(move |saved| drop(reply.send(saved.and(outcome))))
        }));
        async {
            result
                .await
                .map_err(|_| LedgerError::new("its writer has stopped"))?
        }
    }
}

fn commit(store: &dyn Store, group: impl Iterator<Item = Job>) {
    let mut changes = Changes::new();
    let snapshot = store.snapshot();
    let run = |job: Job| job(snapshot.as_deref().map_err(Clone::clone), &mut changes);
    let replies: Vec<_> = group.map(run).collect();
    drop(snapshot);
    let saved = if changes.is_empty() {
        Ok(())
    } else {
        store.save(&changes)
    };
    for reply in replies {
        reply(saved.clone());
    }
}
