//! Finds the service that a request is for, and gives its dialect as much as it needs to read.

use std::{io::Read, sync::Arc};

use super::{
    endpoint::Endpoint,
    payload::{Bound, Syntax},
    sequence::Exchange,
};
use crate::{
    dialect::{Call, Content, Edit, Outbound, ReadBody, Request, Route, Shape, git},
    effect::{Effect, Refusal, RepoName},
    grant::Facts,
    pack::Spooled,
};

/// A [`Call`], with the endpoint that it is for.
pub struct Classified {
    pub endpoint: Arc<Endpoint>,
    pub effect: Arc<Effect>,
    pub outbound: Outbound,
    pub edit: Option<Edit>,
    pub download: bool,
}

impl Exchange<'_> {
    pub async fn classify(&mut self, request: &Request) -> Result<(Classified, Facts), Refusal> {
        let mut facts = Facts::default();
        let link = request
            .is_get()
            .then(|| self.session.links.find(&request.origin, &request.target));
        let (endpoint, call) = if let Some(link) = link.flatten() {
            let download = link.rule.is_none();
            facts.pointed_to = Some(link.rule);
            let outbound = Outbound {
                method: request.method.clone(),
                target: request.target.clone(),
                headers: None,
                content: Content::Empty,
            };
            (
                link.endpoint,
                Call {
                    download,
                    ..Call::new(Effect::Download, outbound)
                },
            )
        } else {
            let (service, path) = self
                .session
                .grant
                .service_for(&request.origin, &request.target)?;
            let endpoint = self.broker.endpoints.of(service)?;
            let call = match endpoint.dialect.classify(service, request, path)? {
                Route::Head(call) => call,
                Route::Body(repo, read) => {
                    self.session.grant.repo(service, &repo)?;
                    Box::pin(self.classify_body(request, read)).await?
                }
                Route::Push(repo) => Box::pin(self.classify_push(&endpoint, request, repo)).await?,
            };
            (endpoint, call)
        };
        let Call {
            effect,
            outbound,
            edit,
            download,
        } = call;
        let effect = self.trail.effect.insert(Arc::new(effect)).clone();
        Ok((
            Classified {
                endpoint,
                effect,
                outbound,
                edit,
                download,
            },
            facts,
        ))
    }

    async fn classify_body(&mut self, request: &Request, read: ReadBody) -> Result<Call, Refusal> {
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

    async fn classify_push(
        &mut self,
        endpoint: &Endpoint,
        request: &Request,
        repo: RepoName,
    ) -> Result<Call, Refusal> {
        self.payload.decode(&request.headers)?;
        let commands = self.payload.commands().await?;
        if let Some(report) = commands.report() {
            self.trail.shape = Shape::Push(report);
        }
        git::push(&endpoint.service, request, repo, commands)
    }

    pub async fn hold_body(
        &mut self,
        bound: Bound,
        syntax: Syntax<'_>,
    ) -> Result<super::payload::Held, Refusal> {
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
