//! New connections: TLS, and the version of HTTP that is spoken over it.

use std::{fmt::Display, sync::Arc, time::Duration};

use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::time::timeout;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    BoxError, Io, Network, Stream, cause,
    dial::Dialler,
    sender::{Offer, Sender},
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
            let stream = self.dialler.dial().await?;
            if !self.origin().tls() {
                return handshake(stream, offer == Offer::Http2).await;
            }
            let mut tls = self.tls.clone();
            if offer == Offer::Http2 {
                (Arc::make_mut(&mut tls).alpn_protocols).insert(0, b"h2".to_vec());
            }
            let stream = secure(stream, self.origin(), &tls).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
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

pub(super) async fn secure(
    stream: Stream,
    origin: &Origin,
    tls: &Arc<ClientConfig>,
) -> Result<TlsStream<Stream>, BoxError> {
    let name = ServerName::try_from(origin.host().to_owned())?;
    Ok(TlsConnector::from(tls.clone())
        .connect(name, stream)
        .await?)
}

async fn handshake(stream: impl Io, is_http2: bool) -> Result<Sender, BoxError> {
    let stream = TokioIo::new(stream);
    if is_http2 {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.max_header_list_size(MOST_HEAD_BYTES);
        let (sender, connection) = http.handshake(stream).await?;
        tokio::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let mut http = http1::Builder::new();
    http.max_headers(500).max_buf_size(MOST_HEAD_BYTES as usize);
    let (sender, connection) = http.handshake(stream).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
}
