//! New connections. The addresses that are vetted are the ones dialled: nothing resolves twice.

use std::{fmt::Display, io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::Uri;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_rustls::HttpsConnector;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::{net::TcpStream, time::timeout};
use tower::{ServiceBuilder, ServiceExt, timeout::error::Elapsed, util::BoxCloneSyncService};

use super::{Body, BoxError, address::is_public, cause};
use crate::effect::{Code, Limits, Origin, Refusal};

pub struct Destination {
    pub origin: Origin,
    /// Dialled instead of the origin, whose name is still the one verified.
    pub connect_to: Option<Origin>,
    pub may_be_private: bool,
    pub tls: Arc<ClientConfig>,
}

/// Name resolution and TCP, apart so that tests can watch them.
pub trait Network: Send + Sync {
    fn resolve(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;
    fn dial(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<TcpStream>>;
}

pub struct SystemNetwork;

impl Network for SystemNetwork {
    fn resolve(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let name = (host.to_owned(), port);
        Box::pin(async { Ok(tokio::net::lookup_host(name).await?.collect()) })
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<TcpStream>> {
        Box::pin(TcpStream::connect(address))
    }
}

pub struct Connector {
    url: Uri,
    stack: BoxCloneSyncService<Uri, hyper_rustls::MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>,
}

impl Connector {
    pub fn new(
        destination: Destination,
        network: Arc<dyn Network>,
        limits: &Limits,
    ) -> Result<Self, BoxError> {
        let url = destination.origin.to_string().parse()?;
        let dialler = Arc::new(Dialler {
            peer: destination.connect_to.unwrap_or(destination.origin),
            may_be_private: destination.may_be_private,
            dns_timeout: limits.dns_timeout,
            network,
        });
        let tcp = tower::service_fn(move |_: Uri| dialler.clone().connect());
        let stack = ServiceBuilder::new()
            .timeout(limits.connect_timeout)
            .service(HttpsConnector::from((tcp, destination.tls)));
        Ok(Self {
            url,
            stack: BoxCloneSyncService::new(stack),
        })
    }

    pub async fn connect(&self) -> Result<SendRequest<Body>, Refusal> {
        let stream = self
            .stack
            .clone()
            .oneshot(self.url.clone())
            .await
            .map_err(|error| self.refusal(error))?;
        let mut http = http1::Builder::new();
        let handshake = http
            .max_headers(500)
            .max_buf_size(256 * 1024)
            .handshake(stream);
        let (sender, connection) = handshake
            .await
            .map_err(|error| self.refusal(error.into()))?;
        tokio::spawn(connection);
        Ok(sender)
    }

    fn refusal(&self, error: BoxError) -> Refusal {
        let host = self
            .url
            .authority()
            .map_or("", http::uri::Authority::as_str);
        let failed = |code, why: &dyn Display| {
            Refusal::new(
                code,
                format!("Could not connect to {host}: {why}. Nothing was sent."),
            )
        };
        match error.downcast::<Refusal>() {
            Ok(refusal) => *refusal,
            Err(error) if error.is::<Elapsed>() => failed(
                Code::UpstreamTimeout,
                &"it took longer than limits.connect_timeout",
            )
            .by("limits.connect_timeout"),
            Err(error) => failed(Code::UpstreamFailed, cause(&*error)),
        }
    }
}

struct Dialler {
    peer: Origin,
    may_be_private: bool,
    dns_timeout: Duration,
    network: Arc<dyn Network>,
}

impl Dialler {
    /// RFC 8305's delay before the next address is tried beside the last.
    const STAGGER: Duration = Duration::from_millis(250);

    async fn connect(self: Arc<Self>) -> Result<TokioIo<TcpStream>, BoxError> {
        let mut waiting = self.vetted_addresses().await?.into_iter();
        let mut dialling = FuturesUnordered::new();
        let mut failure = io::Error::other("its name has no address");
        loop {
            dialling.extend(waiting.next().map(|address| self.network.dial(address)));
            match timeout(Self::STAGGER, dialling.next()).await {
                Ok(Some(Ok(stream))) => {
                    stream.set_nodelay(true)?;
                    return Ok(TokioIo::new(stream));
                }
                Ok(Some(Err(error))) => failure = error,
                Ok(None) => return Err(failure.into()),
                Err(_still_dialling) => {}
            }
        }
    }

    async fn vetted_addresses(&self) -> Result<Vec<SocketAddr>, BoxError> {
        let (host, port) = (self.peer.host(), self.peer.port());
        let addresses = match self.peer.address() {
            Some(address) => vec![SocketAddr::new(address, port)],
            None => (timeout(self.dns_timeout, self.network.resolve(host, port)).await)
                .map_err(|_| "its name did not resolve within limits.dns_timeout")??,
        };
        if !self.may_be_private && !addresses.iter().all(|address| is_public(address.ip())) {
            let message =
                format!("{host} has a private address, which only a declared service may have.");
            let refusal = Refusal::new(Code::PrivateAddress, message).by("services");
            return Err(refusal
                .next("Ask the operator to declare it under [services] in the settings.")
                .into());
        }
        Ok(addresses)
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    /// Gives each answer once, and opens no socket.
    #[derive(Default)]
    struct Stub {
        answers: Mutex<Vec<Vec<&'static str>>>,
        dialled: Mutex<Vec<String>>,
    }

    impl Network for Stub {
        fn resolve(&self, _: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
            let answer = self.answers.lock().remove(0).into_iter();
            let addresses = answer
                .map(|ip| SocketAddr::new(ip.parse().unwrap(), port))
                .collect();
            Box::pin(async { Ok(addresses) })
        }

        fn dial(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<TcpStream>> {
            self.dialled.lock().push(address.ip().to_string());
            Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) })
        }
    }

    async fn attempt(network: &Arc<Stub>, host: &str, may_be_private: bool) -> Code {
        let tls = ClientConfig::builder_with_provider(crate::upstream::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty());
        let destination = Destination {
            origin: Origin::parse(true, host).unwrap(),
            connect_to: None,
            may_be_private,
            tls: Arc::new(tls.with_no_client_auth()),
        };
        let connector = Connector::new(destination, network.clone(), &Limits::default()).unwrap();
        connector.connect().await.unwrap_err().code
    }

    #[tokio::test]
    async fn a_name_that_turns_private_is_not_dialled() {
        let network = Arc::new(Stub::default());
        *network.answers.lock() = vec![
            vec!["1.2.3.4", "1.2.3.5"],
            vec!["10.0.0.1"],
            vec!["1.2.3.4", "::ffff:127.0.0.1"],
        ];
        assert_eq!(
            attempt(&network, "docs.example.com", false).await,
            Code::UpstreamFailed
        );
        assert_eq!(
            attempt(&network, "docs.example.com", false).await,
            Code::PrivateAddress
        );
        assert_eq!(
            attempt(&network, "docs.example.com", false).await,
            Code::PrivateAddress
        );
        assert_eq!(*network.dialled.lock(), ["1.2.3.4", "1.2.3.5"]);
    }

    #[tokio::test]
    async fn only_a_declared_service_may_be_a_private_literal() {
        let network = Arc::new(Stub::default());
        assert_eq!(
            attempt(&network, "[::ffff:10.0.0.1]", false).await,
            Code::PrivateAddress
        );
        assert!(network.dialled.lock().is_empty());
        assert_eq!(
            attempt(&network, "10.0.0.1", true).await,
            Code::UpstreamFailed
        );
        assert_eq!(*network.dialled.lock(), ["10.0.0.1"]);
    }
}
