//! The reverse listener: clients take it for the service, with the task token as their key.
//!
//! Each request becomes the one that a proxy's client would have sent, and goes through the same
//! sequence. The URLs in its answer are then made to lead back here.

mod documents;
mod key;
mod links;
mod mounts;
mod rewrite;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, Uri, header, request::Parts, uri::PathAndQuery};
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

pub use mounts::base_url;

use super::{
    Proxy,
    watched::{Turn, Watched},
};
use crate::{
    broker::{Broker, Caller, Presented},
    effect::{Origin, Refusal, Service, quoted},
    upstream::{Body, BoxError},
};
use links::WayBack;
use mounts::{Address, Mounts};

/// Where a CI job trades its identity for a task token.
pub const EXCHANGE_PATH: &str = "/-/exchange";

/// Answers at [`EXCHANGE_PATH`]. It is told the listener's address as the client knows it.
pub type ExchangeDesk =
    Arc<dyn Fn(Request<Body>, Origin) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

type Services = Arc<[Arc<Service>]>;

pub struct Reverse {
    /// With the services that they were made from, which a reload replaces.
    mounts: ArcSwapOption<(Services, Arc<Mounts>)>,
    /// Its address as clients reach it, where a `Host` header would not say.
    advertise: Option<Origin>,
    tls: Option<Arc<ServerConfig>>,
    exchange: ExchangeDesk,
}

impl Proxy {
    pub(super) async fn reversed(
        &self,
        door: Arc<Reverse>,
        stream: Watched,
        turn: Arc<Turn>,
        caller: Arc<Caller>,
    ) -> Result<(), BoxError> {
        let (tls, broker) = (door.tls.clone(), self.broker.clone());
        let answer = move |request| (door.clone()).answer(broker.clone(), caller.clone(), request);
        let Some(tls) = tls else {
            return self.serve_http(stream, &turn, answer).await;
        };
        let stream = TlsAcceptor::from(tls).accept(stream).await?;
        turn.rest();
        self.serve_http(stream, &turn, answer).await
    }
}

impl Reverse {
    pub fn new(
        advertise: Option<Origin>,
        tls: Option<Arc<ServerConfig>>,
        exchange: ExchangeDesk,
    ) -> Self {
        Self {
            mounts: ArcSwapOption::empty(),
            advertise,
            tls,
            exchange,
        }
    }

    fn mounts(&self, services: Services) -> Result<Arc<Mounts>, BoxError> {
        if let Some((known, mounts)) = self.mounts.load().as_deref()
            && Arc::ptr_eq(known, &services)
        {
            return Ok(mounts.clone());
        }
        let mounts = Arc::new(Mounts::new(&services)?);
        self.mounts.store(Some((services, mounts.clone()).into()));
        Ok(mounts)
    }

    async fn answer(
        self: Arc<Self>,
        broker: Arc<Broker>,
        caller: Arc<Caller>,
        request: Request<Body>,
    ) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let gateway = self.own_origin(&head);
        if let Ok(gateway) = &gateway
            && head.uri.path() == EXCHANGE_PATH
        {
            return (self.exchange)(Request::from_parts(head, body), gateway.clone()).await;
        }
        let key = key::take(&mut head);
        head.extensions.insert(Presented::Key(key));
        let way_back = gateway.and_then(|gateway| self.readdress(gateway, &mut head, &broker));
        if let Err(refusal) = &way_back {
            head.extensions.insert(refusal.clone());
        }
        let response = broker.handle(caller, Request::from_parts(head, body)).await;
        match way_back {
            Ok(way_back) => way_back.lead(response),
            Err(_) => response,
        }
    }

    fn own_origin(&self, head: &Parts) -> Result<Origin, Refusal> {
        if head.uri.authority().is_some() && head.version < http::Version::HTTP_2 {
            return Err(Refusal::ambiguous("This listener is not a proxy.")
                .next("Make it the client's base URL instead."));
        }
        let host = head.headers.get(header::HOST);
        let named = (head.uri.authority().map(http::uri::Authority::as_str))
            .or_else(|| host?.to_str().ok())
            .and_then(|name| Origin::parse(self.tls.is_some(), name).ok());
        (self.advertise.clone().or(named))
            .ok_or_else(|| Refusal::ambiguous("A request needs a Host header."))
    }

    /// Gives the request the URL and the `Host` that it has upstream.
    fn readdress(
        &self,
        gateway: Origin,
        head: &mut Parts,
        broker: &Broker,
    ) -> Result<WayBack, Refusal> {
        let asked = head.uri.path_and_query().map_or("", PathAndQuery::as_str);
        let nowhere = || {
            let path = quoted(head.uri.path());
            Refusal::not_granted(format!("The path {path} starts with no service's name.")).next(
                format!("A base URL is {gateway}/SERVICE, as `effectgate grant issue` shows."),
            )
        };
        let (mounts, seals) = (self.mounts(broker.services()), broker.seals());
        let mounts = mounts.map_err(|_| nowhere())?;
        let Address {
            origin,
            target,
            service,
            seal,
        } = mounts.locate(asked).ok_or_else(nowhere)?;
        let url = format!("{origin}{target}");
        let vouched = seal.and_then(|seal| seals.open(seal, &head.method, &url));
        let host = HeaderValue::try_from(origin.authority().to_string()).map_err(|_| nowhere())?;
        head.uri = Uri::try_from(url).map_err(|_| nowhere())?;
        head.headers.insert(header::HOST, host);
        if let Some(grant) = vouched {
            head.extensions.insert(Presented::Link(grant));
        }
        Ok(WayBack {
            mounts,
            seals,
            gateway,
            origin,
            target,
            service,
        })
    }
}
