//! Installation tokens of a GitHub App: one for each owner, narrowed to the grant's repositories.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, StatusCode, header, request::Builder};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Calling, Desk, Issuer, Mint, Minted, Revocation, Scope, signing::SigningKey};
use crate::{
    credential::{Known, Need, Source, holder::Rights, source::Secret},
    dialect::{Answer, Asked, sent_at},
    effect::{Refusal, RepoName},
    upstream::SendError,
};

/// What GitHub documents, for an answer that does not say.
const LIFETIME: Duration = Duration::from_secs(3600);

pub struct GitHubApp {
    /// The App's id, a number, or its client id, a string.
    id: Value,
    key: Secret<SigningKey>,
    /// The path of the REST API's root.
    api: String,
}

impl GitHubApp {
    pub fn new(id: Value, key: Source, api: String, known: &Arc<Known>) -> Self {
        let key = Secret::new(key, known, SigningKey::parse);
        Self { id, key, api }
    }

    fn request(&self, method: Method, path: &str, bearer: &str) -> Builder {
        let request = Request::builder().uri(format!("{}{path}", self.api));
        (request.method(method)).header(header::AUTHORIZATION, format!("Bearer {bearer}"))
    }
}

impl Issuer for GitHubApp {
    fn check(&self) -> Asked<'_, ()> {
        Box::pin(async { self.key.get().await.map(drop) })
    }

    fn scope(&self, need: Need<'_>) -> Result<Scope, Refusal> {
        let owner = split(need.repo()?).0;
        let mut scope = Scope::of(need, |repo| split(repo).0 == owner);
        if need.only_reads {
            scope.rights = Rights::default();
        }
        Ok(scope)
    }

    fn mint<'a>(&'a self, mint: &'a Mint, scope: &'a Scope, _: &'a str) -> Calling<'a, Minted> {
        Box::pin(async move {
            let (desk, repo) = (&mint.desk, scope.first_repo()?);
            let key = self.key.get().await.map_err(SendError::Unsent)?;
            let jwt = key.assertion(json!({"iss": self.id}), None, desk);
            let jwt = jwt.map_err(SendError::Unsent)?;

            let path = format!("/repos/{repo}/installation");
            let answer = desk
                .call(self.request(Method::GET, &path, &jwt), "")
                .await?;
            let installation =
                desk.success(&answer, format!("for the App's installation on {repo}"))?;
            let id = installation["id"].as_u64();
            let id = id.ok_or_else(|| SendError::Unsent(desk.fault("named no installation")))?;

            let names: Vec<_> = scope.repos.iter().map(|repo| split(repo).1).collect();
            let permissions = permissions(scope.rights, &installation["permissions"]);
            let order = json!({"repositories": names, "permissions": permissions});
            let path = format!("/app/installations/{id}/access_tokens");
            let answer = desk
                .post(self.request(Method::POST, &path, &jwt), &order)
                .await?;
            let json = desk.success(&answer, format!("for a token for {repo}"))?;
            Ok(Minted {
                token: desk.token_in(&json, "token")?,
                lifetime: Some(lifetime(&json, &answer).unwrap_or(LIFETIME)),
            })
        })
    }

    fn revocation(&self) -> Revocation {
        Revocation::WithToken
    }

    fn revoke<'a>(
        &'a self,
        desk: &'a Desk,
        token: &'a str,
        _: Option<&'a RepoName>,
    ) -> Calling<'a, bool> {
        Box::pin(async move {
            let request = self.request(Method::DELETE, "/installation/token", token);
            desk.deleted(&desk.call(request, "").await?, StatusCode::UNAUTHORIZED)
        })
    }
}

fn split(repo: &RepoName) -> (&str, &str) {
    repo.as_str().split_once('/').unwrap_or_default()
}

/// GitHub mints nothing if asked for more than the installation has, so what it lacks is left out.
/// `metadata` never is: no permissions at all would mean every one.
fn permissions(rights: Rights, installed: &Value) -> Map<String, Value> {
    let level = |writes| Some(if writes { "write" } else { "read" });
    // A number does not say whether it is an issue or a pull request.
    let on_either = rights.on_others;
    // What an earlier attempt opened is the task's own too.
    let on_own = rights.comments || rights.labels;
    let wanted = [
        // `resolveReviewThread` is forbidden to an App without it.
        ("contents", level(rights.push || rights.resolve_threads)),
        ("workflows", rights.workflows.then_some("write")),
        ("pull_requests", level(rights.pull_requests || on_own)),
        (
            "issues",
            level(rights.open_issues || on_either || on_own && !rights.pull_requests),
        ),
        ("actions", level(rights.jobs)),
        ("checks", level(false)),
        ("statuses", level(false)),
    ];
    let granted = wanted.into_iter().filter_map(|(name, wanted)| {
        let (wanted, has) = (wanted?, installed[name].as_str());
        if !installed.is_object() || has.is_some_and(|has| has != "read") {
            return Some((name, wanted));
        }
        if wanted == "write" {
            tracing::warn!("a grant needs `{name}: write`, which the GitHub App does not have");
        }
        has.map(|read| (name, read))
    });
    let all = [("metadata", "read")].into_iter().chain(granted);
    all.map(|(name, level)| (name.into(), level.into()))
        .collect()
}

fn lifetime(json: &Value, answer: &Answer) -> Option<Duration> {
    let expires_at: Timestamp = json["expires_at"].as_str()?.parse().ok()?;
    let now = sent_at(&answer.headers).unwrap_or_else(Timestamp::now);
    now.duration_until(expires_at).try_into().ok()
}
