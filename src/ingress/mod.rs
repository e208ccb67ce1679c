//! The way in: the listener, CONNECT, and TLS under the broker's own authority.

mod authority;
mod connection;
mod watched;

use std::{sync::Arc, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{net::TcpListener, sync::Semaphore};
use tracing::Instrument;

pub use authority::Authority;

use crate::broker::Broker;

pub struct Proxy {
    pub broker: Arc<Broker>,
    pub authority: Authority,
}

impl Proxy {
    /// Accepts connections for as long as it is polled.
    pub async fn serve(self, listener: TcpListener) {
        let (proxy, room) = (Arc::new(self), Arc::new(Semaphore::new(most_connections())));
        while let Ok(place) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let proxy = proxy.clone();
                    let serving = async move {
                        if let Err(error) = proxy.connection(stream).await {
                            tracing::debug!(%error, "the connection ended early");
                        }
                        drop(place);
                    };
                    tokio::spawn(serving.instrument(tracing::debug_span!("connection", %peer)));
                }
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

/// Takes all the files that the system allows, and leaves a share for upstreams and spools.
fn most_connections() -> usize {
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
