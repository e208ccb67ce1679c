//! A proxy that connections must go through. It is only ever sent a CONNECT, and its answer to that
//! goes no further than here, so nothing that it says can reach an agent.

use std::{net::IpAddr, str::FromStr, sync::Arc};

use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, StatusCode, header};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use rustls::ClientConfig;

use super::{Body, BoxError, Stream, cause, connect::secured};
use crate::effect::{Code, Origin, Refusal};

pub struct Parent {
    pub origin: Origin,
    /// Set if its own URL is `https`.
    pub tls: Option<Arc<ClientConfig>>,
    pub authorization: Option<Authorization>,
    pub except: Vec<Exception>,
    /// The operator trusts it to keep a name that only a grant gives off private addresses.
    pub resolves_names: bool,
}

/// Gives the latest value of `Proxy-Authorization`.
pub type Authorization =
    Box<dyn Fn() -> BoxFuture<'static, Result<HeaderValue, Refusal>> + Send + Sync>;

/// Hosts that are dialled directly.
#[derive(Clone)]
pub enum Exception {
    /// A name, and those below it.
    Domain(String),
    /// Hosts that are written as an address. Names are not resolved to find out.
    Addresses(IpNet),
}

impl Parent {
    pub(super) fn carries(&self, origin: &Origin) -> bool {
        let (host, address) = (origin.host(), origin.address());
        let is_excepted = |exception: &Exception| match exception {
            Exception::Domain(domain) => (host.strip_suffix(domain))
                .is_some_and(|start| start.is_empty() || start.ends_with('.')),
            Exception::Addresses(range) => address.is_some_and(|address| range.contains(&address)),
        };
        // The parent's loopback is not ours.
        !origin.is_loopback() && !self.except.iter().any(is_excepted)
    }

    /// `dialling` reaches the parent, which is then asked for `target`.
    pub(super) async fn connect(
        &self,
        dialling: impl Future<Output = Result<Stream, BoxError>>,
        target: &str,
    ) -> Result<Stream, BoxError> {
        let mut request = Request::connect(target).header(header::HOST, target);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::PROXY_AUTHORIZATION, authorization().await?);
        }
        let opening = async {
            let mut stream = dialling.await?;
            if let Some(tls) = &self.tls {
                let secured = secured(stream, &self.origin, tls.clone()).await?;
                stream = Box::new(TokioIo::new(secured));
            }
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection.with_upgrades());
            let response = sender.send_request(request.body(Body::default())?).await?;
            match response.status() {
                status if status.is_success() => Ok(hyper::upgrade::on(response).await?),
                StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                    Err("it answered 407; check parent_proxy.credential".into())
                }
                status => Err::<_, BoxError>(format!("it answered {status}").into()),
            }
        };
        let opened = opening.await.map_err(|error| {
            let why = cause(&*error);
            let message =
                format!("The parent proxy did not connect to {target}: {why}. Nothing was sent.");
            Refusal::new(Code::UpstreamFailed, message).by("parent_proxy")
        })?;
        Ok(Box::new(TokioIo::new(opened)))
    }
}

impl FromStr for Exception {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(range) = (text.parse()).or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Addresses(range));
        }
        let name = text.trim_start_matches("*.").trim_start_matches('.');
        match Origin::parse(true, name) {
            Ok(origin) if !name.contains(':') => Ok(Self::Domain(origin.host().into())),
            _ => Err("expected one domain or range, such as \"corp.example\" or \"10.0.0.0/8\""),
        }
    }
}
