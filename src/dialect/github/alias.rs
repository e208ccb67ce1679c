//! `/repositories/{id}`, the spelling of a repository in pagination links and redirects.

use http::StatusCode;
use serde_json::Value;

use crate::{
    dialect::{Audience, Incoming, Lookup, Query, Route},
    effect::{Code, Refusal, RepoName},
    grant::Grant,
};

/// Classifies the request as if it had named the repository.
pub fn resolve(incoming: &Incoming<'_>, id: u64, rest: &[&str]) -> Route {
    let (request, service, grant) = (
        incoming.request.clone(),
        incoming.service.clone(),
        incoming.grant.clone(),
    );
    let rest = rest.join("/");
    Route::ask(None, move |forge| {
        Box::pin(async move {
            let repo = match granted(forge, &grant, id).await? {
                None if grant.read_public.contains(&service) => public(forge, id).await?,
                found => found,
            };
            let repo = repo.ok_or_else(|| {
                let message = format!("This task may not use the repository whose id is {id}.");
                Refusal::new(Code::RepoNotGranted, message)
                    .by("repo")
                    .next("Name the repository as /repos/OWNER/NAME.")
            })?;
            let path = format!("/repos/{repo}/{rest}");
            let incoming = Incoming {
                request: &request,
                path: &path,
                service: &service,
                grant: &grant,
            };
            super::rest(&incoming, &crate::dialect::forge::segments(&path))
        })
    })
}

/// Asks for the ids of the granted repositories, so that no other's name is ever learned.
async fn granted(forge: &dyn Lookup, grant: &Grant, id: u64) -> Result<Option<RepoName>, Refusal> {
    let mut otherwise = Ok(None);
    let names: Vec<_> = grant
        .repos_on(forge.service())
        .map(|rule| &rule.name)
        .collect();
    for name in names {
        match forge.stable_json(&format!("/repos/{name}")).await {
            Ok(Some(repo)) if repo["id"] == id => return Ok(Some(name.clone())),
            Ok(_) => {}
            Err(refusal) => otherwise = Err(refusal),
        }
    }
    otherwise
}

/// Asks with no credential, so it finds only what anyone could.
async fn public(forge: &dyn Lookup, id: u64) -> Result<Option<RepoName>, Refusal> {
    let path = format!("/repositories/{id}");
    let mut query = Query::get(forge.service(), &path);
    query.audience = Audience::Anonymous;
    let answer = forge.read(query).await?;
    match answer.status {
        StatusCode::OK | StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED => {
            let repo: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
            Ok(repo["full_name"]
                .as_str()
                .and_then(|name| forge.service().repo(name).ok()))
        }
        status => Err(forge.unusable(&path, status)),
    }
}
