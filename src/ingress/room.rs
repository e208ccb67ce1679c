//! The places for connections, which all listeners share.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{sync::Semaphore, task::AbortHandle};

use crate::broker::Caller;

pub struct Room {
    places: usize,
    free: Arc<Semaphore>,
    strangers: Mutex<Strangers>,
}

impl Room {
    pub fn new(places: usize) -> Self {
        Self {
            places,
            free: Semaphore::new(places).into(),
            strangers: Mutex::default(),
        }
    }

    pub fn occupancy(&self) -> (usize, usize) {
        (self.places - self.free.available_permits(), self.places)
    }

    pub async fn emptied(&self) {
        drop(self.free.acquire_many(self.places as u32).await);
    }

    /// Starts `serving` as soon as there is a place for it.
    pub async fn admit(
        &self,
        caller: Weak<Caller>,
        serving: impl Future<Output = ()> + Send + 'static,
    ) {
        if self.free.available_permits() == 0 {
            self.strangers.lock().close_oldest();
        }
        let place = self.free.clone().acquire_owned().await;
        let task = tokio::spawn(serving.map(|()| drop(place)));
        (self.strangers.lock()).add(caller, task.abort_handle(), self.places);
    }
}

/// Connections that count against no task's limit yet. When there is no room, they make way, so
/// that holding connections open without a token keeps no one out.
#[derive(Default)]
struct Strangers(VecDeque<(Weak<Caller>, AbortHandle)>);

impl Strangers {
    fn add(&mut self, caller: Weak<Caller>, task: AbortHandle, places: usize) {
        while self
            .0
            .pop_front_if(|(caller, _)| !is_stranger(caller))
            .is_some()
        {}
        if self.0.len() > 2 * places {
            self.0.retain(|(caller, _)| is_stranger(caller));
        }
        self.0.push_back((caller, task));
    }

    fn close_oldest(&mut self) {
        if let Some((_, task)) =
            std::iter::from_fn(|| self.0.pop_front()).find(|(caller, _)| is_stranger(caller))
        {
            task.abort();
        }
    }
}

/// A connection's first `Caller` is dropped when it opens a tunnel.
fn is_stranger(caller: &Weak<Caller>) -> bool {
    caller.upgrade().is_some_and(|caller| !caller.is_seated())
}

/// Takes all the files that the system allows, and leaves a share for upstreams and spools.
pub fn most_connections() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
    let files = getrlimit(Resource::Nofile)
        .current
        .unwrap_or(u64::MAX)
        .min(1 << 24);
    files as usize * 3 / 5
}
