//! Which project a request to the API is for: GitLab takes an encoded path, or a number.

use super::{reads, writes};
use crate::{
    dialect::{Incoming, Lookup, Route, forge},
    effect::{Code, Refusal, RepoName, decoded},
    grant::Grant,
};

/// `rest` follows `/api/v4/projects/ID`.
pub fn classify(incoming: &Incoming<'_>, id: &str, rest: &[&str]) -> Result<Route, Refusal> {
    if !is_number(id) {
        let repo = forge::repo(incoming.service, &[&decoded(id)])?;
        return within(incoming, repo, rest);
    }
    let (id, rest) = (forge::number(id)?, rest.join("/"));
    let request = incoming.request.clone();
    let (service, grant) = (incoming.service.clone(), incoming.grant.clone());
    Ok(Route::ask(None, move |forge| {
        Box::pin(async move {
            let repo = granted_with_id(forge, &grant, id).await?;
            let incoming = Incoming {
                request: &request,
                path: &rest,
                service: &service,
                grant: &grant,
            };
            within(&incoming, repo, &forge::segments(&rest))
        })
    }))
}

fn within(incoming: &Incoming<'_>, repo: RepoName, rest: &[&str]) -> Result<Route, Refusal> {
    let root = format!("/api/v4{}", path(&repo));
    let outbound = forge::rebuilt(incoming.service, incoming.request, &root, rest)?;
    if incoming.request.is_get() {
        reads::project(incoming.request, repo, outbound, rest)
    } else {
        writes::classify(incoming, repo, outbound, rest)
    }
}

/// Below the API's root. Every request is sent to this, the name that was checked.
pub fn path(repo: &RepoName) -> String {
    format!("/projects/{}", repo.as_str().replace('/', "%2F"))
}

pub fn is_number(segment: &str) -> bool {
    !segment.is_empty() && segment.bytes().all(|byte| byte.is_ascii_digit())
}

pub async fn id(forge: &dyn Lookup, repo: &RepoName) -> Result<Option<u64>, Refusal> {
    let project = forge.stable_json(&path(repo)).await?;
    Ok(project.and_then(|project| project["id"].as_u64()))
}

/// Only granted projects are looked up, so nothing is learnt of any other.
async fn granted_with_id(
    forge: &dyn Lookup,
    grant: &Grant,
    wanted: u64,
) -> Result<RepoName, Refusal> {
    let mut failure = None;
    for rule in grant.repos_on(forge.service()) {
        match id(forge, &rule.name).await {
            Ok(id) if id == Some(wanted) => return Ok(rule.name.clone()),
            Ok(_) => {}
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| {
        let message = format!("This task may not use the project with the id {wanted}.");
        Refusal::new(Code::RepoNotGranted, message)
            .by("repo")
            .next("Ask the operator for a [[repo]] rule that names it.")
    }))
}
