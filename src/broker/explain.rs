//! What a request would get, with no network and no ledger: the proxy's own steps, on supposed facts.

use std::sync::Arc;

use bytes::Bytes;
use http::header;
use serde::Serialize;

use super::{
    observe::secrets_in,
    routing::{Routed, locate, route},
    status::own_route,
    supposed::{Offline, Supposed},
};
use crate::{
    dialect::{
        Incoming, Request,
        exchange::{self, TokenUrls},
    },
    effect::{Act, Code, Effect, Limits, OWN_HOST, Refusal, Service, secrets::Scanner},
    grant::{Grant, Permit, decide},
    ledger::clock,
};

/// All that explaining needs of the grant and the settings.
pub struct Explainer {
    pub grant: Arc<Grant>,
    pub limits: Limits,
    pub token_urls: TokenUrls,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Explanation {
    pub verdict: Finding,
    /// Set if it is allowed: whether it is counted and recorded.
    pub write: Option<bool>,
    pub service: Option<Arc<str>>,
    /// Of a request with several effects, the one that is refused, or else the last.
    pub effect: Option<Arc<Effect>>,
    pub rule: Option<String>,
    pub code: Option<Code>,
    pub message: Option<String>,
    pub details: Vec<String>,
    pub next: Vec<String>,
    /// What only the forge, the ledger or the network could confirm.
    pub assumed: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Allowed,
    #[default]
    Refused,
    /// Even its effect depends on an answer of the forge.
    Undecided,
}

impl Explainer {
    pub async fn explain(&self, request: http::Request<Bytes>, supposed: &Supposed) -> Explanation {
        let mut explanation = Explanation::default();
        let offline = Offline::new(&self.grant, &self.limits, supposed);
        let outcome = self.judge(request, &offline, &mut explanation).await;
        let unanswered = offline.unanswered();
        explanation.assumed = offline.into_assumed();
        match (outcome, unanswered) {
            (_, Some(question)) => Explanation {
                verdict: Finding::Undecided,
                message: Some(format!(
                    "It depends on what the forge answers to {question}."
                )),
                next: vec![format!("Give that answer: --forge '{question}=JSON'")],
                service: explanation.service,
                ..Explanation::default()
            },
            (Ok(()), None) => Explanation {
                verdict: Finding::Allowed,
                ..explanation
            },
            (Err(refusal), None) => Explanation {
                write: None,
                rule: refusal.rule.map(Into::into),
                code: Some(refusal.code),
                message: Some(refusal.message),
                details: refusal.details,
                next: refusal.next,
                ..explanation
            },
        }
    }

    async fn judge(
        &self,
        request: http::Request<Bytes>,
        offline: &Offline<'_>,
        explanation: &mut Explanation,
    ) -> Result<(), Refusal> {
        let (mut head, body) = request.into_parts();
        let host = head.uri.authority().and_then(|at| at.as_str().parse().ok());
        if let Some(host) = host {
            head.headers.entry(header::HOST).or_insert(host);
        }
        let request = Request::normalise(head, None, &self.limits)?;
        let (service, effects) = self.classify(&request, body, offline, explanation).await?;
        let scanner = Scanner::new([]);
        for effect in effects {
            explanation.effect = Some(effect.clone());
            effect.act().map_or(Ok(()), Act::check_size)?;
            let mut facts = offline.facts(&service, &effect);
            facts.secrets = secrets_in(&effect, &scanner)?;
            let permit = decide(&self.grant, &service, &effect, &facts)?;
            offline.admit(&permit)?;
            explanation.describe(&permit);
        }
        Ok(())
    }

    async fn classify(
        &self,
        request: &Request,
        body: Bytes,
        offline: &Offline<'_>,
        explanation: &mut Explanation,
    ) -> Result<(Arc<Service>, Vec<Arc<Effect>>), Refusal> {
        let grant = &self.grant;
        if request.origin.host() == OWN_HOST {
            own_route(request)?;
            let service = Service::undeclared(request.origin.clone());
            return Ok((service.into(), vec![Effect::OwnStatus.into()]));
        }
        if let Some(exchange) = self.token_urls.answer(grant, request) {
            return Ok((exchange?.0, vec![Effect::TokenExchange.into()]));
        }
        let (service, path) =
            locate(grant, request).inspect_err(|_| offline.assume_no_link(request))?;
        explanation.service = Some(service.name.clone());
        let incoming = Incoming {
            request,
            path,
            service: &service,
            grant,
        };
        if exchange::github_app(&incoming, clock::now()).is_some() {
            return Ok((service, vec![Effect::TokenExchange.into()]));
        }
        let calls = match route(&incoming, &mut offline.sources(&service, body)).await? {
            Routed::One(call) => vec![call],
            Routed::Several(calls, _) => calls,
        };
        Ok((service, calls.into_iter().map(|call| call.effect).collect()))
    }
}

impl Explanation {
    /// Whether it was refused before it could be taken for any effect.
    pub fn is_for_unknown_url(&self) -> bool {
        self.effect.is_none()
            && matches!(
                self.code,
                Some(Code::RequestNotGranted | Code::HostNotGranted)
            )
    }

    fn describe(&mut self, permit: &Permit) {
        let scope = permit.scope();
        self.rule = Some(scope.place().to_string());
        self.write = Some(matches!(permit, Permit::Write(_)));
        if scope.is_anonymous() {
            self.details.push("It is sent with no credential.".into());
        }
        let labels = scope.conditions().iter().flat_map(|rule| &rule.label);
        self.details
            .extend(labels.map(|label| format!("The task gains the label \"{label}\".")));
    }
}
