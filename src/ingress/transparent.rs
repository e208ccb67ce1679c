//! Redirected traffic. The client names the origin, in its TLS handshake and in each request.
//!
//! The address that it dialled never routes a request: the name is resolved and vetted afresh, as any is.

use std::{net::SocketAddr, sync::Arc};

use http::{Request, Uri, header, uri::PathAndQuery};
use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;
use tokio_rustls::LazyConfigAcceptor;

use super::{
    Proxy,
    watched::{Turn, Watched},
};
use crate::{
    broker::Caller,
    effect::{OWN_HOST, Origin, Refusal, quoted},
    upstream::{Body, BoxError},
};

/// The first byte of a TLS handshake, with which no HTTP method begins.
const HANDSHAKE: u8 = 0x16;

/// What the connection itself says about its requests.
#[derive(Clone)]
enum Transport {
    Plain,
    /// A client that dials an address gives no name.
    Tls(Option<Arc<str>>),
}

impl Proxy {
    /// One port serves TLS and plain HTTP alike, so that one firewall rule can send it everything.
    pub(super) async fn redirected(
        &self,
        mut stream: Watched,
        local: Option<SocketAddr>,
        turn: Arc<Turn>,
        caller: Arc<Caller>,
    ) -> Result<(), BoxError> {
        let answer = |transport: Transport| {
            let broker = self.broker.clone();
            move |request| (broker.clone()).handle(caller.clone(), transport.address(request))
        };
        let first = stream.read_u8().await?;
        let stream = stream.after(&[first]);
        if first != HANDSHAKE {
            return (self.serve_http(stream, &turn, answer(Transport::Plain))).await;
        }
        let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let offered = hello.client_hello();
        let name = (offered.server_name().map(|name| Origin::parse(true, name))).transpose()?;
        let certified = match (&name, local) {
            (Some(name), _) => name.host().to_owned(),
            (None, Some(local)) => local.ip().to_canonical().to_string(),
            (None, None) => OWN_HOST.to_owned(),
        };
        let config = self.authority.load().config_for(&certified)?;
        let stream = hello.into_stream(config).await?;
        turn.rest();
        let transport = Transport::Tls(name.map(|name| name.host().into()));
        self.serve_http(stream, &turn, answer(transport)).await
    }
}

impl Transport {
    /// Gives the request a full URL, as a proxy's client would have, or the reason to refuse it.
    fn address(&self, mut request: Request<Body>) -> Request<Body> {
        match self.full_url(&request) {
            Ok(url) => *request.uri_mut() = url,
            Err(refusal) => drop(request.extensions_mut().insert(refusal)),
        }
        request
    }

    fn full_url(&self, request: &Request<Body>) -> Result<Uri, Refusal> {
        let (url, tls) = (request.uri(), matches!(self, Self::Tls(_)));
        let origin = if url.authority().is_some() {
            Origin::of(url)
        } else {
            let host = request.headers().get(header::HOST);
            let host = host.ok_or_else(|| Refusal::ambiguous("A request needs a Host header."))?;
            Origin::parse(tls, &String::from_utf8_lossy(host.as_bytes()))
        };
        let origin = origin.ok().filter(|origin| origin.tls() == tls);
        let origin = origin.ok_or_else(|| {
            Refusal::ambiguous("The request names no origin that this connection could lead to.")
                .next("This listener is for redirected traffic: do not set it as a proxy.")
        })?;
        if let Self::Tls(Some(name)) = self
            && **name != *origin.host()
        {
            return Err(Refusal::ambiguous(format!(
                "The request is for {origin}, but its TLS handshake named {}.",
                quoted(name)
            )));
        }
        let target = url.path_and_query().map_or("/", PathAndQuery::as_str);
        let full = Uri::try_from(format!("{origin}{target}")).ok();
        full.filter(|_| target.starts_with('/'))
            .ok_or_else(|| Refusal::ambiguous("The request's target is not a path."))
    }
}
