//! The one thread that applies transitions, and commits them in groups.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::{
    Meters, Result,
    records::Records,
    settle,
    store::{Changes, ENOUGH_BYTES, LedgerError, Snapshot, Store, bytes_in},
};

const MOST_IN_A_COMMIT: usize = 1024;
/// Each takes a few of the database's locks, of which it has some thousands for all nodes.
const MOST_IN_A_SHARED_COMMIT: usize = 96;

/// What is owed beyond this is left to the next start, which finds it unknown.
const MOST_OWED: usize = 10_000;
const TRY_OWED_AFTER: Duration = Duration::from_millis(500);

pub trait Job: Send {
    fn run(&mut self, saved: &dyn Snapshot, pending: &mut Changes);

    /// Tells whoever waits. Gives what is owed to the store, once that works again.
    fn finish(self: Box<Self>, saved: Result<()>) -> Option<Box<dyn Job>>;
}

/// What a job leaves to do if its commit fails.
pub enum Debt<T> {
    None,
    /// It must be saved in the end, and is harmless if it was after all.
    Itself,
    /// If it may have been saved, this takes it back.
    Undo(fn(T) -> Option<Box<dyn Job>>),
}

struct Queued<T, F> {
    transition: F,
    debt: Debt<T>,
    outcome: Option<Result<T>>,
    reply: Option<oneshot::Sender<Result<T>>>,
}

/// The queue needs no bound of its own: each connection has at most a few jobs in it.
pub struct Writer(mpsc::Sender<Box<dyn Job>>);

impl Writer {
    pub fn start(store: Arc<dyn Store>, meters: Meters) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        std::thread::Builder::new()
            .name("ledger".into())
            .spawn(move || serve(&*store, &meters, &queue))
            .map_err(LedgerError::new)?;
        Ok(Self(jobs))
    }

    /// Queues the transition at once. Its result is released only when it is durable. It may be run
    /// again, so it must change nothing but its `Records`.
    pub fn apply<T, F>(&self, transition: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Records<'_>) -> Result<T> + Clone + Send + 'static,
    {
        self.apply_owing(Debt::None, transition)
    }

    pub fn apply_owing<T, F>(
        &self,
        debt: Debt<T>,
        transition: F,
    ) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Records<'_>) -> Result<T> + Clone + Send + 'static,
    {
        let (reply, result) = oneshot::channel();
        // If the thread is gone the job is dropped, and `result` reports that.
        let _ = self.0.send(Box::new(Queued {
            transition,
            debt,
            outcome: None,
            reply: Some(reply),
        }));
        async {
            result
                .await
                .map_err(|_| LedgerError::new("its writer has stopped"))?
        }
    }
}

pub fn owed<T: Send + 'static>(
    transition: impl FnOnce(&mut Records<'_>) -> Result<T> + Clone + Send + 'static,
) -> Box<dyn Job> {
    Box::new(Queued {
        transition,
        debt: Debt::Itself,
        outcome: None,
        reply: None,
    })
}

impl<T: Send + 'static, F> Job for Queued<T, F>
where
    F: FnOnce(&mut Records<'_>) -> Result<T> + Clone + Send + 'static,
{
    fn run(&mut self, saved: &dyn Snapshot, pending: &mut Changes) {
        self.outcome = Some(step(saved, pending, self.transition.clone()));
    }

    fn finish(mut self: Box<Self>, saved: Result<()>) -> Option<Box<dyn Job>> {
        let (reply, outcome) = (self.reply.take(), self.outcome.take());
        let Err(error) = saved else {
            drop(reply?.send(outcome?));
            return None;
        };
        let is_in_doubt = error.is_in_doubt;
        drop(reply.map(|reply| reply.send(Err(error))));
        match self.debt {
            Debt::Itself => Some(self),
            Debt::Undo(undo) if is_in_doubt => undo(outcome?.ok()?),
            Debt::Undo(_) | Debt::None => None,
        }
    }
}

fn serve(store: &dyn Store, meters: &Meters, queue: &mpsc::Receiver<Box<dyn Job>>) {
    let most = match store.cluster() {
        Some(_) => MOST_IN_A_SHARED_COMMIT,
        None => MOST_IN_A_COMMIT,
    };
    let mut owed = Vec::new();
    loop {
        let patience = if owed.is_empty() {
            Duration::MAX
        } else {
            TRY_OWED_AFTER
        };
        let first = match queue.recv_timeout(patience) {
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            received => received.ok(),
        };
        // What is owed goes first, so that no later job acts on a record that is known to be wrong.
        let mut failure = None;
        while !owed.is_empty() && failure.is_none() {
            let group = owed.drain(..most.min(owed.len())).collect();
            let mut still_owed = Vec::new();
            failure = commit(store, meters, group, &mut still_owed).err();
            owed.splice(..0, still_owed);
        }
        let mut waiting = first.into_iter().chain(queue.try_iter());
        if failure.is_none() {
            let group = Vec::from_iter(waiting.by_ref().take(most));
            failure = commit(store, meters, group, &mut owed).err();
        }
        // Each would otherwise wait out the store's silence in turn.
        if let Some(error) = failure.map(LedgerError::new) {
            owed.extend(waiting.filter_map(|job| job.finish(Err(error.clone()))));
        }
        owed.truncate(MOST_OWED);
    }
}

fn commit(
    store: &dyn Store,
    meters: &Meters,
    mut group: Vec<Box<dyn Job>>,
    owed: &mut Vec<Box<dyn Job>>,
) -> Result<()> {
    loop {
        let (began, mut has_changes, mut taken) = (Instant::now(), false, 0);
        let saved = store.transact(&mut |snapshot| {
            let mut changes = Changes::new();
            taken = run(snapshot, &mut group, &mut changes);
            has_changes = !changes.is_empty();
            changes
        });
        if saved.is_err() {
            meters.failed_commits.inc();
        } else if has_changes {
            meters.commit_seconds.observe(began.elapsed().as_secs_f64());
        }
        let ended = group.drain(..saved.as_ref().map_or(group.len(), |()| taken));
        owed.extend(ended.filter_map(|job| job.finish(saved.clone())));
        if group.is_empty() {
            return saved;
        }
    }
}

/// Gives the number of jobs that this commit had room for.
fn run(snapshot: &dyn Snapshot, group: &mut [Box<dyn Job>], changes: &mut Changes) -> usize {
    let place = snapshot.place();
    // First, so that a client's retry here finds what it left on a node that has just died.
    if let Some(place) = place {
        for node in place.gone {
            let recover =
                |records: &mut Records<'_>| settle::recover(records, Some(*node), place.time);
            if let Err(error) = step(snapshot, changes, recover) {
                tracing::error!(%node, %error, "what a dead node left could not be recovered");
            }
        }
    }
    let filling = group.iter_mut().position(|job| {
        job.run(snapshot, changes);
        place.is_some() && bytes_in(changes) >= ENOUGH_BYTES
    });
    filling.map_or(group.len(), |last| last + 1)
}

/// A transition that fails changes nothing.
pub fn step<T>(
    saved: &dyn Snapshot,
    pending: &mut Changes,
    transition: impl FnOnce(&mut Records<'_>) -> Result<T>,
) -> Result<T> {
    let mut records = Records::new(saved, pending);
    let outcome = transition(&mut records)?;
    let changes = records.into_changes();
    pending.extend(changes);
    Ok(outcome)
}
