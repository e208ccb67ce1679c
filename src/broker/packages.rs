//! Packages' files that are served from outside their registry's address. One may be downloaded
//! if the registry, asked now, links to it.

use std::sync::Arc;

use http::{HeaderMap, StatusCode, header, request::Parts};

use super::{access::Access, classify::Classified, endpoint::Endpoint, sequence::Exchange};
use crate::{
    dialect::{Call, Content, Lookup, Outbound, Query, Request, registry::Listing},
    effect::{Code, Effect, Origin, Refusal, Service, ServiceKind, Target, Use, resolve},
    grant::{Facts, Grant, UseRule, decide},
};

/// A mirror sends what it lacks on to the index that it mirrors.
const MOST_REDIRECTS: usize = 3;

/// `located` is the service that the request's address belongs to. A registry's own routes take no
/// query, so one there may be a signature from its index.
pub fn may_be_listed(grant: &Grant, request: &Request, located: Option<&Arc<Service>>) -> bool {
    grant.has_listings()
        && request.is_get()
        && located.is_none_or(|service| {
            !grant.services.contains(service)
                || service.kind.is_registry() && request.target.query().is_some()
        })
}

impl Exchange<'_> {
    /// apt asks a flat repository for `/./Packages`. What is judged and sent is the plain path.
    pub fn without_apts_dots(&self, mut head: Parts) -> Parts {
        let is_apts = |rule: &UseRule| {
            rule.service.kind == ServiceKind::Apt
                && self.trail.origin.as_ref() == Some(&rule.service.origin)
                && head.uri.path().starts_with(&rule.service.prefix)
        };
        if self.session.grant.uses.iter().any(is_apts)
            && let Ok(plain) = head.uri.to_string().replace("/./", "/").parse()
        {
            head.uri = plain;
        }
        head
    }

    /// `None` if no registry of the grant links to the request's URL.
    pub async fn listed_file(&self, request: &Request) -> Result<Option<Classified>, Refusal> {
        let mut failure = None;
        for rule in &self.session.grant.uses {
            let service = &rule.service;
            match self.listed_by(service, request).await {
                Ok(None) => {}
                Ok(Some(target)) => return self.download(service, request, target).map(Some),
                Err(refusal) => failure = failure.or(Some(refusal)),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    async fn listed_by(
        &self,
        service: &Arc<Service>,
        request: &Request,
    ) -> Result<Option<Target>, Refusal> {
        let Some(listing) = Listing::of(service, &request.origin, &request.target) else {
            return Ok(None);
        };
        // The page's name comes from the task, so a closed rule gets no look-up either.
        let effect = Effect::Use(Use::PackageRead).into();
        let permit = decide(&self.session.grant, service, &effect, &Facts::default())?;
        self.broker.check_open(self.session, permit.scope()).await?;
        let listing = Arc::new(listing);
        match self.find_on_page(service, &listing, true).await? {
            // A page from the cache may be older than the file. Cargo's names no file.
            None if service.kind != ServiceKind::Cargo => {
                self.find_on_page(service, &listing, false).await
            }
            found => Ok(found),
        }
    }

    async fn find_on_page(
        &self,
        service: &Arc<Service>,
        listing: &Arc<Listing>,
        may_be_cached: bool,
    ) -> Result<Option<Target>, Refusal> {
        let mut at = (service.origin.clone(), listing.page.clone());
        for _ in 0..=MOST_REDIRECTS {
            let access = Access::new(
                self.endpoint_at(service, &at.0)?,
                &self.session.holder,
                None,
            );
            let mut query = Query::page(&at, listing.accept);
            query.is_stable = may_be_cached;
            let answer = access.read(query).await?;
            let location = answer.headers.get(header::LOCATION);
            match (
                answer.status,
                location.and_then(|it| resolve(&at, it.to_str().ok()?)),
            ) {
                (StatusCode::OK, _) => {
                    let listing = listing.clone();
                    let find = move || Ok(listing.find(&at, &answer.body));
                    return self.session.share.inspect(find).await;
                }
                (status, Some(next)) if status.is_redirection() => at = next,
                (status, _) if status.is_server_error() => {
                    let message = format!(
                        "Asked whether it lists this file, {} answered {status}.",
                        service.name
                    );
                    return Err(Refusal::new(Code::UpstreamFailed, message));
                }
                _ => break,
            }
        }
        Ok(None)
    }

    fn download(
        &self,
        service: &Arc<Service>,
        request: &Request,
        target: Target,
    ) -> Result<Classified, Refusal> {
        let outbound = Outbound {
            target,
            ..Outbound::as_asked(request, Content::Empty)
        };
        Ok(Classified {
            endpoint: self.endpoint_at(service, &request.origin)?,
            call: Call {
                download: true,
                signed: Some(HeaderMap::new()),
                ..Call::new(Effect::Use(Use::PackageRead), outbound)
            },
            facts: Facts::default(),
        })
    }

    /// Only the registry's own origin gets its credential.
    fn endpoint_at(
        &self,
        service: &Arc<Service>,
        origin: &Origin,
    ) -> Result<Arc<Endpoint>, Refusal> {
        match service.is_at(origin) {
            true => self.broker.setup().endpoints.of(service),
            false => self
                .broker
                .setup()
                .endpoints
                .for_link(origin, false, Some(service)),
        }
    }
}
