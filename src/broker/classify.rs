//! Finds the service that a request is for, and gives its dialect as much as it needs to read.

use std::{io::Read, sync::Arc};

use super::{
    access::Access,
    endpoint::Endpoint,
    links::Link,
    packages::may_be_listed,
    payload::{Bound, Held, Syntax},
    routing::{Routed, Sources, locate, route},
    sequence::Exchange,
};
use crate::{
    dialect::{
        Answer, Call, Combine, Incoming, Lookup, ReadBody, Request, Route, Shape, absent, exchange,
        git::Commands, streams::names_websocket,
    },
    effect::{Effect, OWN_HOST, Refusal, RepoName, Service, ServiceKind},
    grant::Facts,
    pack::Spooled,
};

pub struct Classified {
    pub endpoint: Arc<Endpoint>,
    pub call: Call,
    pub facts: Facts,
}

#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is the usual one"
)]
pub enum Calls {
    One(Classified),
    Several(Vec<Classified>, Combine),
    /// The proxy answers it itself, and nothing is sent.
    Local(Arc<Service>, Effect, Answer),
}

impl Exchange<'_> {
    pub async fn classify(&mut self, request: &Request) -> Result<Calls, Refusal> {
        if request.origin.host() == OWN_HOST {
            let (service, answer) = (
                Service::undeclared(request.origin.clone()),
                Box::pin(self.own_status(request)).await?,
            );
            return Ok(Calls::Local(service.into(), Effect::OwnStatus, answer));
        }
        let grant = &self.session.grant;
        if let Some(exchange) = self
            .broker
            .setup()
            .endpoints
            .token_urls
            .answer(grant, request)
        {
            return exchange
                .map(|(service, answer)| Calls::Local(service, Effect::TokenExchange, answer));
        }
        let link = self.session.links.find(&request.origin, &request.target);
        if let Some(call) = link.and_then(|link| followed(request, link)) {
            if call.call.effect.repo().is_some() {
                self.trail.shape = Shape::Lfs;
            }
            return Ok(Calls::One(call));
        }
        let located = locate(grant, request);
        if may_be_listed(
            grant,
            request,
            located.as_ref().ok().map(|(service, _)| service),
        ) && let Some(file) = Box::pin(self.listed_file(request)).await?
        {
            return Ok(Calls::One(file));
        }
        let (service, path) = &located?;
        self.payload.mask_key(service);
        let endpoint = self.broker.setup().endpoints.of(service)?;
        if service.is_forge() {
            self.forge_turn = self
                .session
                .share
                .forge_turns
                .clone()
                .acquire_owned()
                .await
                .ok();
        }
        let classified = |call| Classified {
            endpoint: endpoint.clone(),
            call,
            facts: Facts::default(),
        };
        let incoming = Incoming {
            request,
            path,
            service,
            grant,
        };
        if let Some(answer) = exchange::github_app(&incoming, self.trail.began) {
            return Ok(Calls::Local(service.clone(), Effect::TokenExchange, answer));
        }
        if let Some((effect, answer)) = absent(&incoming) {
            return Ok(Calls::Local(service.clone(), effect, answer));
        }
        let sources = &mut Live {
            exchange: self,
            endpoint: &endpoint,
        };
        Ok(match route(&incoming, sources).await? {
            Routed::One(call) if service.kind == ServiceKind::Jira => {
                Calls::One(Box::pin(self.scanned_for_jira(request, classified(call))).await?)
            }
            Routed::One(call) => Calls::One(classified(call)),
            Routed::Several(calls, combine) => {
                Calls::Several(calls.into_iter().map(classified).collect(), combine)
            }
        })
    }

    async fn read_body(&mut self, request: &Request, read: ReadBody) -> Result<Route, Refusal> {
        self.payload.decode(&request.headers)?;
        let held = self.hold_body(Bound::Inspected, Syntax::Opaque).await?;
        if let Some(small) = held.bytes.in_memory() {
            return read(small);
        }
        let work = move || {
            let mut body = Vec::new();
            held.bytes
                .reader()
                .read_to_end(&mut body)
                .map_err(Spooled::failure)?;
            read(&body)
        };
        self.session.share.inspect(work).await
    }

    pub async fn hold_body(&mut self, bound: Bound, syntax: Syntax<'_>) -> Result<Held, Refusal> {
        self.payload
            .hold(
                &self.session.share.spool,
                &self.broker.limits,
                bound,
                syntax,
            )
            .await
    }
}

/// The client's own body, and the real forge.
struct Live<'e, 'a> {
    exchange: &'e mut Exchange<'a>,
    endpoint: &'e Arc<Endpoint>,
}

impl Sources for Live<'_, '_> {
    async fn body(&mut self, request: &Request, read: ReadBody) -> Result<Route, Refusal> {
        self.exchange.read_body(request, read).await
    }

    async fn commands(&mut self, request: &Request) -> Result<Commands, Refusal> {
        self.exchange.payload.decode(&request.headers)?;
        let commands = self.exchange.payload.commands().await?;
        if let Some(report) = commands.report() {
            self.exchange.trail.shape = Shape::Push(report);
        }
        Ok(commands)
    }

    fn refuse_as(&mut self, shape: Shape) {
        self.exchange.trail.shape = shape;
    }

    fn forge(&self, repo: Option<&RepoName>) -> impl Lookup {
        Access::new(self.endpoint.clone(), &self.exchange.session.holder, repo)
    }
}

fn followed(request: &Request, link: Link) -> Option<Classified> {
    if names_websocket(&request.headers) {
        return None;
    }
    Some(Classified {
        endpoint: link.endpoint,
        call: Call {
            download: link.rule.is_none() && request.is_get(),
            ..link.step.call(request)?
        },
        facts: Facts {
            pointed_to: Some(link.rule),
            pointed_under: link.conditions,
            ..Facts::default()
        },
    })
}
