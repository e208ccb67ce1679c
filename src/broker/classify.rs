//! Finds the service that a request is for, and gives its dialect as much as it needs to read.

use std::{io::Read, sync::Arc};

use super::{
    access::Access,
    endpoint::Endpoint,
    links::Link,
    lookups::GitOnly,
    payload::{Bound, Held, Syntax},
    sequence::Exchange,
};
use crate::{
    dialect::{Answer, Call, Combine, Incoming, ReadBody, Request, Route, Shape, exchange, git},
    effect::{Effect, OWN_HOST, Refusal, RepoName, Service},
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
        if let Some(exchange) = self.broker.endpoints.token_urls.answer(grant, request) {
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
        let (service, path) = grant.service_for(&request.origin, &request.target)?;
        let endpoint = self.broker.endpoints.of(service)?;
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
        let mut route = endpoint.dialect.classify(&incoming)?;
        loop {
            route = match route {
                Route::Call(call) => return Ok(Calls::One(classified(call))),
                Route::Several(calls, combine) => {
                    return Ok(Calls::Several(
                        calls.into_iter().map(classified).collect(),
                        combine,
                    ));
                }
                Route::Body(repo, read) => {
                    self.worth_reading(service, repo)?;
                    Box::pin(self.read_body(request, read)).await?
                }
                Route::Ask(repo, ask) => {
                    let repo = repo.as_ref();
                    let rule = repo.map(|repo| grant.repo(service, repo)).transpose()?;
                    let access = Access::new(endpoint.clone(), &self.session.holder, repo);
                    match rule.filter(|rule| !rule.writes_through_api()) {
                        Some(rule) => ask(&GitOnly { access, rule }).await?,
                        None => ask(&access).await?,
                    }
                }
                Route::Push(repo) => Box::pin(self.read_commands(service, request, repo))
                    .await?
                    .into(),
            };
        }
    }

    fn worth_reading(&self, service: &Arc<Service>, repo: Option<RepoName>) -> Result<(), Refusal> {
        let grant = &self.session.grant;
        match repo {
            Some(repo) if !grant.read_public.contains(service) => {
                grant.repo(service, &repo).map(drop)
            }
            _ => Ok(()),
        }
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

    async fn read_commands(
        &mut self,
        service: &Service,
        request: &Request,
        repo: RepoName,
    ) -> Result<Call, Refusal> {
        self.payload.decode(&request.headers)?;
        let commands = self.payload.commands().await?;
        if let Some(report) = commands.report() {
            self.trail.shape = Shape::Push(report);
        }
        git::push(service, request, repo, commands)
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

fn followed(request: &Request, link: Link) -> Option<Classified> {
    Some(Classified {
        endpoint: link.endpoint,
        call: Call {
            download: link.rule.is_none() && request.is_get(),
            ..link.step.call(request)?
        },
        facts: Facts {
            pointed_to: Some(link.rule),
            ..Facts::default()
        },
    })
}
