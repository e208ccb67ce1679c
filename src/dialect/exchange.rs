//! Some clients trade a key for a token before they do anything else. They get the placeholder,
//! and the request goes nowhere.

use std::sync::Arc;

use http::{Method, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Answer, Incoming, Request, client_credentials::PLACEHOLDER};
use crate::{
    effect::{Origin, Refusal, Service, ServiceKind, Target, decoded},
    grant::Grant,
};

const LIFETIME: SignedDuration = SignedDuration::from_hours(1);

/// Where a service's clients go for an OAuth token.
pub struct TokenUrl {
    service: Arc<Service>,
    origin: Origin,
    segments: Vec<String>,
}

#[derive(Default)]
pub struct TokenUrls(pub Vec<TokenUrl>);

impl TokenUrl {
    pub fn new(service: &Arc<Service>, origin: Origin, path: &Target) -> Self {
        Self {
            service: service.clone(),
            origin,
            segments: loosely(path),
        }
    }

    /// Also the paths below it, since some frameworks route those to the same place.
    fn is_asked_by(&self, request: &Request) -> bool {
        let is_at_root = self.segments.is_empty();
        self.origin == request.origin && {
            let asked = loosely(&request.target);
            asked.starts_with(&self.segments) && (asked.is_empty() || !is_at_root)
        }
    }
}

impl TokenUrls {
    /// `None` if the request is for no token URL. One that is, is answered or refused whatever the
    /// grant's rules say.
    pub fn answer(
        &self,
        grant: &Grant,
        request: &Request,
    ) -> Option<Result<(Arc<Service>, Answer), Refusal>> {
        let asked = self.0.iter().filter(|url| url.is_asked_by(request));
        let url = asked.max_by_key(|url| grant.services.contains(&url.service))?;
        if request.method != Method::POST {
            return Some(Err(never_forwarded()));
        }
        let token = json!({
            "access_token": PLACEHOLDER,
            "token_type": "Bearer",
            "expires_in": LIFETIME.as_secs(),
        });
        Some(Ok((
            url.service.clone(),
            Answer::json(StatusCode::OK, &token),
        )))
    }

    /// Whether a service of the grant has a token URL there.
    pub fn lead_to(&self, grant: &Grant, origin: &Origin) -> bool {
        (self.0.iter()).any(|url| url.origin == *origin && grant.services.contains(&url.service))
    }
}

/// The requests with which a GitHub App's client finds its installation and gets a token.
pub fn github_app(incoming: &Incoming<'_>, now: Timestamp) -> Option<Answer> {
    let Incoming {
        request, service, ..
    } = incoming;
    let (origin, root) = service.api();
    if service.kind != ServiceKind::GitHub || request.origin != *origin {
        return None;
    }
    let segments: Vec<_> = incoming.path.strip_prefix(root)?.split('/').collect();
    let installation = |owner: &str| {
        json!({"id": 1, "app_id": 1, "app_slug": "effectgate", "account": {"login": owner},
               "repository_selection": "selected", "permissions": {}, "events": []})
    };
    let found = match (request.method.as_str(), &segments[1..]) {
        (
            "GET",
            ["repos", owner, _, "installation"] | ["orgs" | "users", owner, "installation"],
        ) => installation(owner),
        ("GET", ["app", "installations"]) => {
            let repos = incoming.grant.repos_on(service);
            let owners = repos.filter_map(|repo| Some(repo.name.as_str().split_once('/')?.0));
            let owners: std::collections::BTreeSet<_> = owners.collect();
            owners.into_iter().map(installation).collect()
        }
        ("POST", ["app", "installations", _, "access_tokens"]) => {
            let expires_at = format!("{:.0}", now.checked_add(LIFETIME).ok()?);
            let token = json!({"token": PLACEHOLDER, "expires_at": expires_at,
                               "repository_selection": "selected", "permissions": {}});
            return Some(Answer::json(StatusCode::CREATED, &token));
        }
        // Forwarded, this would revoke the broker's token.
        ("DELETE", ["installation", "token"]) => return Some(Answer::no_content()),
        _ => return None,
    };
    Some(Answer::json(StatusCode::OK, &found))
}

fn never_forwarded() -> Refusal {
    Refusal::not_granted("This URL gives out credentials, so no request is sent to it.")
        .next("Use the placeholder as the token: effectgate adds the real one.")
}

/// A path as the most forgiving server reads it: `/OAuth//token.json;v=1` is `/oauth/token`.
fn loosely(target: &Target) -> Vec<String> {
    let path = decoded(&decoded(target.path())).to_lowercase();
    let names = path.split(['/', '\\']);
    let names = names.filter_map(|segment| segment.split([';', '.', '?', '#']).next());
    let names = names.map(str::trim).filter(|name| !name.is_empty());
    names.map(Into::into).collect()
}
