//! GitLab's project access tokens: one for each project, with the least role and scopes.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode, request::Builder};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::json;

use super::{Called, Calling, Desk, Issuer, Mint, Minted, Revocation, Scope};
use crate::{
    credential::{
        Credential, Known, Need, Placement, Source, holder::Rights, renewed::later, source::Secret,
    },
    dialect::Asked,
    effect::{Refusal, RepoName},
    upstream::SendError,
};

const REPORTER: u8 = 20;
const DEVELOPER: u8 = 30;
const MAINTAINER: u8 = 40;

/// A token expires as a date begins, in UTC. The date this far ahead leaves it at least an hour.
const AHEAD: Duration = Duration::from_secs(25 * 3600);

const PAGE: usize = 100;
const MOST_PAGES: usize = 50;

pub struct ProjectTokens {
    personal_token: Secret<Credential>,
    /// The path of the REST API's root.
    api: String,
}

impl ProjectTokens {
    pub fn new(personal_token: Source, api: String, known: &Arc<Known>) -> Self {
        Self {
            personal_token: Secret::placed(personal_token, known, Placement::Bearer),
            api,
        }
    }

    async fn request(&self, method: Method, project: &RepoName, rest: &str) -> Called<Builder> {
        let (api, project) = (&self.api, project.as_str().replace('/', "%2F"));
        let path = format!("{api}/projects/{project}/access_tokens{rest}");
        self.personal_token.request(method, &path).await
    }

    /// An older GitLab ignores `search` and `state`, and lists every token.
    async fn find(&self, desk: &Desk, project: &RepoName, name: &str) -> Called<Option<u64>> {
        for page in 1..=MOST_PAGES {
            let query = format!("?search={name}&state=active&per_page={PAGE}&page={page}");
            let request = self.request(Method::GET, project, &query).await?;
            let listed = desk.success(&desk.call(request, "").await?, "for a list of tokens")?;
            let Some(tokens) = listed.as_array() else {
                break;
            };
            let mut live = tokens.iter().filter(|token| token["revoked"] != true);
            let found = live.find(|token| token["name"] == name);
            if found.is_some() || tokens.len() < PAGE {
                return Ok(found.and_then(|token| token["id"].as_u64()));
            }
        }
        Err(SendError::Unsent(
            desk.fault("gave no complete list of tokens"),
        ))
    }
}

impl Issuer for ProjectTokens {
    fn check(&self) -> Asked<'_, ()> {
        Box::pin(async { self.personal_token.get().await.map(drop) })
    }

    /// Each token is a user of its own, so look-ups share the one that writes.
    fn scope(&self, need: Need<'_>) -> Result<Scope, Refusal> {
        let project = need.repo()?;
        Ok(Scope::of(need, |repo| repo == project))
    }

    fn mint<'a>(&'a self, mint: &'a Mint, scope: &'a Scope, name: &'a str) -> Calling<'a, Minted> {
        Box::pin(async move {
            let (desk, project, now) = (&mint.desk, scope.first_repo()?, Timestamp::now());
            let date = TimeZone::UTC.to_datetime(later(now, AHEAD)).date();
            let (role, scopes) = authority(scope.rights);
            let order =
                json!({"name": name, "scopes": scopes, "access_level": role, "expires_at": date});
            let request = self.request(Method::POST, project, "").await?;
            let answer = desk.post(request, &order).await?;
            let json = desk.success(&answer, format!("for a token for {project}"))?;
            let midnight = TimeZone::UTC.to_timestamp(date.into()).ok();
            Ok(Minted {
                token: desk.token_in(&json, "token")?,
                lifetime: midnight.map(|end| now.duration_until(end).unsigned_abs()),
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
        project: Option<&'a RepoName>,
    ) -> Calling<'a, bool> {
        Box::pin(async move {
            let Some(project) = project else {
                return Ok(false);
            };
            let Some(id) = self.find(desk, project, name).await? else {
                return Ok(false);
            };
            let request = self
                .request(Method::DELETE, project, &format!("/{id}"))
                .await?;
            desk.deleted(&desk.call(request, "").await?, StatusCode::NOT_FOUND)
        })
    }
}

fn authority(rights: Rights) -> (u8, [&'static str; 2]) {
    let develops = rights.pull_requests || rights.merge || rights.labels || rights.jobs;
    // By default only a Maintainer may merge into a protected branch.
    let role = if rights.merge {
        MAINTAINER
    } else if develops || rights.push {
        DEVELOPER
    } else {
        REPORTER
    };
    let api = if develops || rights.comments || rights.open_issues {
        "api"
    } else {
        "read_api"
    };
    let git = if rights.push {
        "write_repository"
    } else {
        "read_repository"
    };
    (role, [api, git])
}
