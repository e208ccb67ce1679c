//! The page's listener.

use std::{sync::Arc, time::Duration};

use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::{Site, login::Guesses, routes};
use crate::{
    admin::listener, broker::Broker, config::ReviewSettings, effect::Origin, upstream::Fence,
};

pub struct ReviewListener {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    pub fence: Fence,
    session: Duration,
}

impl ReviewListener {
    pub async fn bind(settings: &ReviewSettings) -> anyhow::Result<Self> {
        let (listener, mut fence) =
            listener::bind(settings.listen, "review", "the review page").await?;
        let tls = settings.tls.as_ref().map(|tls| tls.server()).transpose()?;
        let own = Origin::parse(tls.is_some(), &fence.listener.to_string())?;
        fence.url = settings.url.clone().unwrap_or(own);
        Ok(Self {
            listener,
            tls: tls.map(|tls| Arc::new(tls).into()),
            fence,
            session: settings.session,
        })
    }

    pub fn url(&self) -> &Origin {
        &self.fence.url
    }

    /// Accepts connections for as long as it is polled.
    pub async fn serve(self, broker: Arc<Broker>) {
        let patience = broker.limits().header_timeout;
        let routes = routes(Arc::new(Site {
            url: self.fence.url,
            session: self.session,
            guesses: Guesses::default(),
            broker,
        }));
        listener::serve(self.listener, self.tls, routes, patience).await;
    }
}
