//! The way in: the listener, CONNECT, and TLS under the broker's own authority.

mod authority;
mod connection;
mod socket;
mod watched;

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{net::TcpListener, sync::Semaphore, task::AbortHandle};
use tracing::Instrument;

pub use authority::Authority;

use crate::broker::{Broker, Caller};

pub struct Proxy {
    pub broker: Arc<Broker>,
    pub authority: Authority,
}

impl Proxy {
    /// Accepts connections for as long as it is polled.
    pub async fn serve(self, listener: TcpListener) {
        let places = most_connections();
        let (proxy, room) = (Arc::new(self), Arc::new(Semaphore::new(places)));
        let mut strangers = Strangers::default();
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if room.available_permits() == 0 {
                strangers.close_oldest();
            }
            let (place, proxy) = (room.clone().acquire_owned().await, proxy.clone());
            let caller = Arc::<Caller>::default();
            let watched = Arc::downgrade(&caller);
            let serving = async move {
                let turn = Arc::<watched::Turn>::default();
                drop(stream.set_nodelay(true));
                let stream = socket::Socket::Left(stream);
                let stream = watched::Watched::new(stream, turn.clone(), proxy.broker.limits());
                if let Err(error) = proxy.proxied(stream, turn, caller).await {
                    tracing::debug!(%error, "the connection ended early");
                }
                drop(place);
            };
            let task = tokio::spawn(serving.instrument(tracing::debug_span!("connection", %peer)));
            strangers.add(watched, task.abort_handle(), places);
        }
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
