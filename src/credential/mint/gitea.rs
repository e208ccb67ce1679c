//! Gitea's scoped tokens. They neither expire nor narrow to a repository, so revoking matters most.

use std::sync::Arc;

use http::{Method, StatusCode};
use percent_encoding::utf8_percent_encode;
use serde_json::json;

use super::{Calling, Desk, Issuer, Mint, Minted, Revocation, Scope};
use crate::{
    credential::{
        Credential, Known, Need, Placement, Source, holder::Rights, scrub::URL_ESCAPED,
        source::Secret,
    },
    dialect::Asked,
    effect::{Refusal, RepoName},
};

pub struct GiteaTokens {
    /// Gitea mints only under Basic authentication.
    password: Secret<Credential>,
    path: String,
}

impl GiteaTokens {
    pub fn new(username: String, password: Source, api: &str, known: &Arc<Known>) -> Self {
        let user = utf8_percent_encode(&username, URL_ESCAPED).to_string();
        Self {
            password: Secret::placed(password, known, Placement::Basic { username }),
            path: format!("{api}/users/{user}/tokens"),
        }
    }
}

impl Issuer for GiteaTokens {
    fn check(&self) -> Asked<'_, ()> {
        Box::pin(async { self.password.get().await.map(drop) })
    }

    fn scope(&self, need: Need<'_>) -> Result<Scope, Refusal> {
        let repo = need.repo().ok().filter(|_| !need.only_reads);
        Ok(Scope {
            repos: Vec::new(),
            rights: Scope::of(need, |other| Some(other) == repo).rights,
        })
    }

    fn mint<'a>(&'a self, mint: &'a Mint, scope: &'a Scope, name: &'a str) -> Calling<'a, Minted> {
        Box::pin(async move {
            let order = json!({"name": name, "scopes": scopes(scope.rights)});
            let request = self.password.request(Method::POST, &self.path).await?;
            let answer = mint.desk.post(request, &order).await?;
            let json = mint.desk.success(&answer, "for a token")?;
            Ok(Minted {
                token: mint.desk.token_in(&json, "sha1")?,
                lifetime: None,
            })
        })
    }

    fn revocation(&self) -> Revocation {
        Revocation::ByName
    }

    fn revoke<'a>(
        &'a self,
        desk: &'a Desk,
        name: &'a str,
        _: Option<&'a RepoName>,
    ) -> Calling<'a, bool> {
        Box::pin(async move {
            let path = format!("{}/{name}", self.path);
            let request = self.password.request(Method::DELETE, &path).await?;
            desk.deleted(&desk.call(request, "").await?, StatusCode::NOT_FOUND)
        })
    }
}

/// Comments and labels are `issue` routes, on pull requests too. `read:user` names the author.
fn scopes(rights: Rights) -> [&'static str; 3] {
    let develops = rights.push || rights.pull_requests || rights.jobs;
    let discusses = rights.pull_requests || rights.open_issues || rights.comments || rights.labels;
    let repository = if develops {
        "write:repository"
    } else {
        "read:repository"
    };
    let issue = if discusses {
        "write:issue"
    } else {
        "read:issue"
    };
    [repository, issue, "read:user"]
}
