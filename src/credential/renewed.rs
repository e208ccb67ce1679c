//! A value that goes stale, and is renewed by one worker however many requests wait for it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::unavailable;
use crate::effect::Refusal;

/// An agent may know a route that answers 401 to any credential. It must not get a new one minted
/// each time.
const DISCARDS_A_MINUTE: usize = 3;

/// By the wall clock, which unlike `Instant` runs on while a laptop sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Freshness {
    /// From here on a successor is fetched in the background.
    renew_at: Timestamp,
    /// From here on requests wait for the successor.
    usable_until: Timestamp,
}

pub type Renewal<T> = Result<(Arc<T>, Freshness), Refusal>;

/// The last renewal, if it failed: when, and why.
type Failure = Option<(Instant, Refusal)>;

pub struct Renewed<T> {
    current: RwLock<Option<(Arc<T>, Freshness)>>,
    turn: Arc<AsyncMutex<Failure>>,
    discards: Mutex<Vec<Instant>>,
}

impl Freshness {
    pub const FOREVER: Self = Self::until(Timestamp::MAX);

    pub const fn until(end: Timestamp) -> Self {
        Self {
            renew_at: end,
            usable_until: end,
        }
    }

    /// For a token that was asked for at `asked`. The margins shrink to fit a short life.
    pub fn of_token(asked: Timestamp, lifetime: Duration) -> Self {
        let before_end = |margin| later(asked, lifetime - margin);
        Self {
            renew_at: before_end((lifetime / 2).min(Duration::from_secs(300))),
            usable_until: before_end((lifetime / 3).min(Duration::from_secs(60))),
        }
    }
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

impl<T: Send + Sync + 'static> Renewed<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            current: RwLock::new(None),
            turn: Arc::default(),
            discards: Mutex::default(),
        })
    }

    pub async fn get<F>(self: &Arc<Self>, renew: impl FnOnce() -> F) -> Result<Arc<T>, Refusal>
    where
        F: Future<Output = Renewal<T>> + Send + 'static,
    {
        match self.usable() {
            Some((value, false)) => Ok(value),
            Some((value, true)) => {
                if let Ok(turn) = self.turn.clone().try_lock_owned()
                    && self.usable().is_none_or(|(_, is_due)| is_due)
                {
                    tokio::spawn(self.clone().renew(turn, renew()));
                }
                Ok(value)
            }
            None => Box::pin(self.wait_for_new(renew)).await,
        }
    }

    /// Has the next `get` renew, unless `rejected` has been replaced already.
    pub fn discard(&self, rejected: &Arc<T>) {
        let (mut current, mut discards) = (self.current.write(), self.discards.lock());
        discards.retain(|when| when.elapsed() < Duration::from_secs(60));
        let is_rejected = |(value, _): &mut (Arc<T>, _)| Arc::ptr_eq(value, rejected);
        if discards.len() < DISCARDS_A_MINUTE && current.take_if(is_rejected).is_some() {
            discards.push(Instant::now());
        }
    }

    /// The value, and whether its successor is due.
    fn usable(&self) -> Option<(Arc<T>, bool)> {
        let current = self.current.read();
        let (value, freshness) = current.as_ref()?;
        if *freshness == Freshness::FOREVER {
            return Some((value.clone(), false));
        }
        let now = Timestamp::now();
        (now < freshness.usable_until).then(|| (value.clone(), now >= freshness.renew_at))
    }

    async fn wait_for_new<F>(self: &Arc<Self>, renew: impl FnOnce() -> F) -> Result<Arc<T>, Refusal>
    where
        F: Future<Output = Renewal<T>> + Send + 'static,
    {
        let began = Instant::now();
        let turn = self.turn.clone().lock_owned().await;
        match (self.usable(), &*turn) {
            (Some((value, _)), _) => Ok(value),
            (None, Some((failed, refusal))) if *failed >= began => Err(refusal.clone()),
            // A task of its own, so that a client who leaves can't lose what was being minted.
            _ => tokio::spawn(self.clone().renew(turn, renew()))
                .await
                .unwrap_or_else(|_| Err(unavailable("the broker is stopping"))),
        }
    }

    async fn renew(
        self: Arc<Self>,
        mut turn: OwnedMutexGuard<Failure>,
        renewal: impl Future<Output = Renewal<T>>,
    ) -> Result<Arc<T>, Refusal> {
        const BETWEEN_EARLY_TRIES: Duration = Duration::from_secs(5);
        let renewed = renewal.await;
        let mut current = self.current.write();
        match renewed {
            Ok((value, freshness)) => {
                (*current, *turn) = (Some((value.clone(), freshness)), None);
                Ok(value)
            }
            Err(refusal) => {
                if let Some((_, freshness)) = &mut *current {
                    freshness.renew_at = later(Timestamp::now(), BETWEEN_EARLY_TRIES);
                }
                *turn = Some((Instant::now(), refusal.clone()));
                Err(refusal)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::future::join_all;

    use super::*;

    /// Gives 0, 1, 2 and so on, or fails each time if there is no `freshness`.
    async fn get(
        cell: &Arc<Renewed<usize>>,
        calls: &AtomicUsize,
        freshness: Option<Freshness>,
    ) -> Option<Arc<usize>> {
        let renew = || {
            let value = Arc::new(calls.fetch_add(1, Ordering::SeqCst));
            async move { Ok((value, freshness.ok_or_else(|| unavailable("down"))?)) }
        };
        cell.get(renew).await.ok()
    }

    #[tokio::test]
    async fn those_who_wait_share_one_renewal_and_one_failure() {
        let (cell, calls) = (Renewed::new(), AtomicUsize::new(0));
        let failed = join_all((0..8).map(|_| get(&cell, &calls, None))).await;
        assert_eq!(failed, vec![None; 8]);
        let got = join_all((0..8).map(|_| get(&cell, &calls, Some(Freshness::FOREVER)))).await;
        assert_eq!(got, vec![Some(Arc::new(1)); 8]);
    }

    #[tokio::test]
    async fn a_value_that_is_due_serves_until_its_successor_comes() {
        let (cell, calls) = (Renewed::new(), AtomicUsize::new(0));
        let due = Freshness {
            renew_at: Timestamp::MIN,
            usable_until: Timestamp::MAX,
        };
        get(&cell, &calls, Some(due)).await;
        let next = || get(&cell, &calls, Some(Freshness::FOREVER));
        assert_eq!(next().await, Some(Arc::new(0)));
        drop(cell.turn.lock().await);
        assert_eq!(next().await, Some(Arc::new(1)));
    }

    #[tokio::test]
    async fn rejections_renew_only_so_often() {
        let (cell, calls) = (Renewed::new(), AtomicUsize::new(0));
        for _ in 0..20 {
            cell.discard(&get(&cell, &calls, Some(Freshness::FOREVER)).await.unwrap());
        }
        assert_eq!(calls.into_inner(), 1 + DISCARDS_A_MINUTE);
    }
}
