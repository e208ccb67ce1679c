//! GitHub: github.com, `*.ghe.com` and Enterprise Server.

mod actions;
mod alias;
mod files;
mod graphql;
mod issues;
mod merge;
mod objects;
mod pulls;
mod reads;
mod reviews;
mod search;
mod writes;

use http::{HeaderName, HeaderValue, header};

use super::{
    Asked, Dialect, Incoming, Lookup, Made, Merges, Objects, Outbound, Route, forge, git,
    lookup::USER_AGENT,
};
use crate::effect::{Commit, Refusal, RepoName};

/// Besides those that pass to every forge.
const PASSED: [HeaderName; 2] = [
    HeaderName::from_static("x-github-api-version"),
    HeaderName::from_static("x-github-next-global-id"),
];

pub struct GitHub;

impl Dialect for GitHub {
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal> {
        let Incoming {
            request, service, ..
        } = *incoming;
        let (is_main_host, path) = (
            request.origin == service.origin,
            forge::segments(incoming.path),
        );
        let (api, root) = service.api();
        if request.origin == *api && request.target.path() == service.graphql_path() {
            return graphql::classify(incoming);
        }
        let below_root = path.strip_prefix(&forge::segments(root)[..]);
        match (below_root.filter(|_| request.origin == *api), &path[..]) {
            (Some(path), _) => rest(incoming, path),
            (None, [owner, name, rest @ ..]) if is_main_host && git::is_route(rest) => {
                git::classify(service, request, &[owner, name], rest)
            }
            (None, path) => files::classify(incoming, path),
        }
    }

    fn objects(&self) -> Option<&dyn Objects> {
        Some(self)
    }

    fn merges(&self) -> Option<&dyn Merges> {
        Some(self)
    }

    fn find_commit<'a>(
        &self,
        forge: &'a dyn Lookup,
        repo: &'a RepoName,
        commit: &'a Commit,
    ) -> Asked<'a, Option<Made>> {
        Box::pin(graphql::find_commit(forge, repo, commit))
    }
}

/// `path` is below the root of the REST API.
fn rest(incoming: &Incoming<'_>, path: &[&str]) -> Result<Route, Refusal> {
    let reads = incoming.request.is_get();
    match path {
        ["repos", owner, name, rest @ ..] => {
            let repo = forge::repo(incoming.service, &[owner, name])?;
            let classify = if reads {
                reads::in_repo
            } else {
                writes::classify
            };
            classify(incoming, repo, rest)
        }
        ["repositories", id, rest @ ..] => Ok(alias::resolve(incoming, forge::number(id)?, rest)),
        ["search", kind] if reads => search::classify(incoming, kind),
        _ if reads => reads::outside(incoming, path),
        _ => Err(forge::no_such_route(incoming.request)),
    }
}

/// A request with no body for `root/rest` in the REST API, with the client's query.
fn to_api(incoming: &Incoming<'_>, root: &str, rest: &[&str]) -> Result<Outbound, Refusal> {
    let Incoming {
        request, service, ..
    } = *incoming;
    let (origin, api) = service.api();
    let mut outbound = forge::rebuilt(service, request, &format!("{api}{root}"), rest)?;
    outbound.origin = origin.clone();
    let headers = outbound.headers.get_or_insert_default();
    headers
        .entry(header::USER_AGENT)
        .or_insert(HeaderValue::from_static(USER_AGENT));
    for name in PASSED {
        headers.extend(
            request
                .headers
                .get(&name)
                .map(|value| (name, value.clone())),
        );
    }
    Ok(outbound)
}
