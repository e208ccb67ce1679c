//! From a normalised request to its calls. The proxy and `explain` differ only in their [`Sources`].

use std::sync::Arc;

use super::lookups::GitOnly;
use crate::{
    dialect::{
        self, Call, Combine, Incoming, Lookup, ReadBody, Request, Route, Shape,
        git::{self, Commands},
        mcp, streams,
    },
    effect::{Refusal, RepoName, Service},
    grant::Grant,
};

/// What a dialect may ask for beyond a request's head.
pub trait Sources {
    async fn body(&mut self, request: &Request, read: ReadBody) -> Result<Route, Refusal>;
    async fn commands(&mut self, request: &Request) -> Result<Commands, Refusal>;
    /// The form that the client needs a refusal in has become known.
    fn refuse_as(&mut self, _shape: Shape) {}
    fn forge(&self, repo: Option<&RepoName>) -> impl Lookup;
}

#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is the usual one"
)]
pub enum Routed {
    One(Call),
    Several(Vec<Call>, Combine),
}

/// The service that a request is for, and the part of the path below it.
pub fn locate<'r>(grant: &Grant, request: &'r Request) -> Result<(Arc<Service>, &'r str), Refusal> {
    let (origin, target) = (&request.origin, &request.target);
    let named = grant.service_for(origin, target);
    named
        .map(|(service, path)| (service.clone(), path))
        .or_else(|refusal| {
            let observing = grant.observing.as_ref();
            let observed = observing.and_then(|observing| observing.service_for(origin, target));
            observed.ok_or(refusal)
        })
}

/// Gives the service's dialect as much as it needs to read.
pub async fn route(incoming: &Incoming<'_>, sources: &mut impl Sources) -> Result<Routed, Refusal> {
    let Incoming {
        request,
        service,
        grant,
        ..
    } = *incoming;
    let mut route = match streams::classify(request) {
        Some(call) => call.into(),
        None if grant.speaks_mcp(service, request.target.path()) => mcp::classify(request),
        None => dialect::of(service.kind).classify(incoming)?,
    };
    loop {
        route = match route {
            Route::Call(call) => return Ok(Routed::One(call)),
            Route::Several(calls, combine) => return Ok(Routed::Several(calls, combine)),
            Route::Body(repo, read) => {
                if let Some(repo) = repo.filter(|_| grant.reads_public(service).is_none()) {
                    grant.repo(service, &repo)?;
                }
                Box::pin(sources.body(request, read)).await?
            }
            // A look-up would use the credential of a service that is only observed.
            Route::Ask(..) if !grant.services.contains(service) => {
                return Err(grant.host_not_granted(&request.origin));
            }
            Route::Ask(repo, ask) => {
                let repo = repo.as_ref();
                let rule = repo.map(|repo| grant.repo(service, repo)).transpose()?;
                let forge = &sources.forge(repo);
                match rule.filter(|rule| !rule.writes_through_api()) {
                    Some(rule) => ask(&GitOnly { forge, rule }).await?,
                    None => ask(forge).await?,
                }
            }
            Route::Shaped(shape, route) => {
                sources.refuse_as(shape);
                (*route)?
            }
            Route::Push(repo) => {
                let commands = Box::pin(sources.commands(request)).await?;
                git::push(service, request, repo, commands)?.into()
            }
        };
    }
}
