//! The page's connections. They are few and short, so that they can't take the proxy's files.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

use super::{Site, login::Guesses, routes};
use crate::{broker::Broker, config::ReviewSettings, effect::Origin, upstream::Fenced};

const MOST_CONNECTIONS: usize = 128;
/// Room for the slowest diff.
const LONGEST_CONNECTION: Duration = Duration::from_secs(120);

pub struct ReviewListener {
    listener: TcpListener,
    address: SocketAddr,
    url: Origin,
    session: Duration,
}

impl ReviewListener {
    pub async fn bind(settings: &ReviewSettings) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(settings.listen).await.with_context(|| {
            format!(
                "the review page can't have {}; `listen` under [review] chooses another address",
                settings.listen
            )
        })?;
        let address = listener.local_addr()?;
        let own = Origin::parse(false, &address.to_string())?;
        Ok(Self {
            listener,
            address,
            url: settings.url.clone().unwrap_or(own),
            session: settings.session,
        })
    }

    pub fn url(&self) -> &Origin {
        &self.url
    }

    /// The network that the proxy must use.
    pub fn fence<N>(&self, network: N) -> Fenced<N> {
        Fenced {
            network,
            listener: self.address,
            url: self.url.clone(),
        }
    }

    /// Accepts connections for as long as it is polled.
    pub async fn serve(mut self, broker: Arc<Broker>) {
        let routes = routes(Arc::new(Site {
            url: self.url,
            session: self.session,
            guesses: Guesses::default(),
            broker: broker.clone(),
        }));
        let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(broker.limits().header_timeout)
            .keep_alive(false);
        loop {
            let place = room.clone().acquire_owned().await;
            let (stream, _) = Listener::accept(&mut self.listener).await;
            let service = TowerToHyperService::new(routes.clone());
            let serving = http.serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move { drop((timeout(LONGEST_CONNECTION, serving).await, place)) });
        }
    }
}
