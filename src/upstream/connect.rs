//! New connections: TLS, and the version of HTTP that is spoken over it.

use std::{fmt::Display, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, ready};
use http::Uri;
use hyper::{
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use rustls::ClientConfig;
use tokio::time::timeout;
use tower::Service;

use super::{
    BoxError, Network, Stream, cause,
    dial::Dialler,
    sender::{Offer, Sender, Tasks},
};
use crate::effect::{Code, Limits, Origin, Refusal};

const MOST_HEAD_BYTES: u32 = 256 * 1024;

pub struct Destination {
    pub origin: Origin,
    /// Dialled instead of the origin, whose name is still the one verified.
    pub connect_to: Option<Origin>,
    pub may_be_private: bool,
    pub tls: Arc<ClientConfig>,
}

pub struct Connector {
    dialler: Dialler,
    tls: Arc<ClientConfig>,
    patience: Duration,
}

impl Connector {
    pub fn new(destination: Destination, network: Arc<dyn Network>, limits: &Limits) -> Self {
        Self {
            dialler: Dialler {
                origin: destination.origin,
                connect_to: destination.connect_to,
                may_be_private: destination.may_be_private,
                dns_timeout: limits.dns_timeout,
                network,
            },
            tls: destination.tls,
            patience: limits.connect_timeout,
        }
    }

    pub fn origin(&self) -> &Origin {
        &self.dialler.origin
    }

    pub async fn stream(&self) -> Result<Stream, Refusal> {
        self.in_time(self.dialler.dial()).await
    }

    pub async fn connect(&self, offer: Offer) -> Result<Sender, Refusal> {
        self.in_time(async {
            let mut tls = self.tls.clone();
            if offer == Offer::Http2 {
                (Arc::make_mut(&mut tls).alpn_protocols).insert(0, b"h2".to_vec());
            }
            let stream = secured(self.dialler.dial().await?, self.origin(), tls).await?;
            // With no TLS there is nothing to agree by, so the offer stands.
            let is_http2 = offer == Offer::Http2
                && (!self.origin().tls() || stream.connected().is_negotiated_h2());
            handshake(stream, is_http2).await
        })
        .await
    }

    async fn in_time<T>(
        &self,
        connecting: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Refusal> {
        let failed = |code, why: &dyn Display| {
            let host = self.origin().authority();
            let message = format!("Could not connect to {host}: {why}. Nothing was sent.");
            Refusal::new(code, message)
        };
        let connected = timeout(self.patience, connecting).await.map_err(|_| {
            let why = "it took longer than limits.connect_timeout";
            failed(Code::UpstreamTimeout, &why).by("limits.connect_timeout")
        })?;
        connected.map_err(|error| match error.downcast::<Refusal>() {
            Ok(refusal) => *refusal,
            Err(error) => failed(Code::UpstreamFailed, cause(&*error)),
        })
    }
}

/// Adds TLS, verified for `origin`, if that is an https one.
pub(super) fn secured(
    stream: Stream,
    origin: &Origin,
    tls: Arc<ClientConfig>,
) -> BoxFuture<'static, Result<MaybeHttpsStream<TokioIo<Stream>>, BoxError>> {
    // The stream is dialled already, so that its address was vetted, perhaps for a parent proxy.
    let mut stream = Some(TokioIo::new(stream));
    let dialled =
        tower::service_fn(move |_: Uri| ready(stream.take().ok_or("it is in use already")));
    match origin.to_string().parse() {
        Ok(url) => HttpsConnector::from((dialled, tls)).call(url),
        Err(error) => Box::pin(ready(Err(BoxError::from(error)))),
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

async fn handshake(
    stream: MaybeHttpsStream<TokioIo<Stream>>,
    is_http2: bool,
) -> Result<Sender, BoxError> {
    if is_http2 {
        let tasks = Tasks::default();
        let mut http = http2::Builder::new(tasks.clone());
        http.max_header_list_size(MOST_HEAD_BYTES);
        let (sender, connection) = http.handshake(stream).await?;
        tasks.execute(connection);
        return Ok(Sender::Http2(sender, tasks));
    }
    let mut http = http1::Builder::new();
    http.max_headers(500).max_buf_size(MOST_HEAD_BYTES as usize);
    let (sender, connection) = http.handshake(stream).await?;
    let task = tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender, task.abort_handle()))
}
