//! The ways in: listeners of each kind, CONNECT, and TLS under the broker's own authority.

mod authority;
mod closing;
mod connection;
pub mod handover;
mod http;
pub mod reverse;
mod room;
mod socket;
mod transparent;
mod watched;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio_rustls::TlsAcceptor;
use tracing::Instrument;

pub use authority::{Authority, offer_protocols};
pub use room::most_connections;
pub use socket::{Listener, bind_unix};

use crate::{
    broker::{Binding, Broker, Caller, stall},
    upstream::BoxError,
};
use reverse::Reverse;
use room::Room;
use socket::{Plain, Socket};
use watched::{Turn, Watched};

pub struct Proxy {
    pub broker: Arc<Broker>,
    pub authority: ArcSwap<Authority>,
    room: Room,
    closing: closing::Closing,
}

/// How a listener learns whose a request is and where it goes. All lead to the one sequence.
#[derive(Clone)]
pub enum Door {
    /// CONNECT and full URLs. The password is a task token, unless the listener is bound.
    Proxy(Option<Binding>),
    /// The same, inside TLS of the operator's.
    TlsProxy(Option<Binding>, TlsAcceptor),
    /// Redirected traffic, from clients that believe they are talking to the origin.
    Transparent(Binding),
    /// A base URL for each service, with the task token as the key.
    Reverse(Arc<Reverse>),
}

impl Proxy {
    pub fn new(broker: Arc<Broker>, authority: Authority) -> Arc<Self> {
        Arc::new(Self {
            broker,
            authority: ArcSwap::from_pointee(authority),
            room: Room::new(most_connections()),
            closing: closing::Closing::default(),
        })
    }

    /// How many are open, and the most that there can be.
    pub fn connections(&self) -> (usize, usize) {
        self.room.occupancy()
    }

    /// Has each connection finish its requests and close, and waits for the last.
    pub async fn close(&self) {
        self.closing.begin();
        self.room.emptied().await;
    }

    /// Accepts connections for as long as it is polled.
    pub async fn serve(self: Arc<Self>, listener: Listener, door: Door) {
        loop {
            let (socket, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let caller = Arc::new(Caller::new(door.binding().cloned()));
            let (watched, proxy, door) = (Arc::downgrade(&caller), self.clone(), door.clone());
            let serving = async move {
                if let Err(error) = proxy.connection(socket, &door, caller).await {
                    tracing::debug!(%error, "the connection ended early");
                }
            };
            let span = tracing::debug_span!("connection", ?peer);
            let serving = stall::answering(serving.instrument(span));
            self.room.admit(watched, serving).await;
        }
    }

    async fn connection(
        &self,
        socket: Plain,
        door: &Door,
        caller: Arc<Caller>,
    ) -> Result<(), BoxError> {
        let mut local = None;
        if let Plain::Left(tcp) = &socket {
            tcp.set_nodelay(true)?;
            local = (matches!(door, Door::Transparent(_)).then(|| tcp.local_addr())).transpose()?;
        }
        let socket = match door {
            Door::TlsProxy(_, tls) => {
                let patience = self.broker.limits().header_timeout;
                let handshake = Box::pin(tokio::time::timeout(patience, tls.accept(socket)));
                Socket::Right(Box::new(handshake.await??))
            }
            _ => Socket::Left(socket),
        };
        let turn = Arc::<Turn>::default();
        let stream = Watched::new(socket, turn.clone(), self.broker.limits());
        match door {
            Door::Proxy(_) | Door::TlsProxy(..) => self.proxied(stream, turn, caller).await,
            Door::Reverse(door) => {
                Box::pin(self.reversed(door.clone(), stream, turn, caller)).await
            }
            Door::Transparent(_) => Box::pin(self.redirected(stream, local, turn, caller)).await,
        }
    }
}

impl Door {
    pub fn proxy(binding: Option<Binding>, tls: Option<rustls::ServerConfig>) -> Self {
        match tls {
            Some(tls) => Self::TlsProxy(binding, Arc::new(tls).into()),
            None => Self::Proxy(binding),
        }
    }

    fn binding(&self) -> Option<&Binding> {
        match self {
            Self::Proxy(binding) | Self::TlsProxy(binding, _) => binding.as_ref(),
            Self::Transparent(binding) => Some(binding),
            Self::Reverse(_) => None,
        }
    }
}
