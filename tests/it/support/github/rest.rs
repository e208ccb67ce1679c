//! The stand-in's REST API. A route is served by its id in the description, so it has no others.

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};

use super::Description;
use super::hosts::{failure, json, may_read, redirect, signed};
use super::state::{Kind, ROBOT, State, TEMPORARY, WHEN, text};
use crate::support::{Answer, answer, header};

pub fn serve(
    state: &mut State,
    description: &Description,
    request: &Request<Bytes>,
    path: &str,
    is_known: bool,
) -> Answer {
    let (method, path) = (request.method(), by_name(state, path));
    let body = serde_json::from_slice(request.body()).unwrap_or_default();
    let found = description.find(method.as_str(), &path);
    let fits = |found: &(_, _)| {
        description.admits(&found.0, &body) && !header(request, "user-agent").is_empty()
    };
    let Some((operation, parameters)) = found.filter(fits) else {
        state.misfits.push(format!("{method} {path} {body}"));
        return failure(422, "Invalid request.");
    };
    let parameters: Vec<_> = parameters.iter().map(String::as_str).collect();
    let (repo, parameters) = match parameters.split_at_checked(2) {
        Some((repo, rest)) if path.starts_with("/repos/") => (repo.join("/"), rest),
        _ if is_known => return json(200, &outside(state, operation.id, request)),
        _ => return failure(401, "Requires authentication"),
    };
    let answer = if !may_read(state, &repo, is_known) {
        None
    } else if method.is_safe() {
        file(
            state,
            operation.id,
            &repo,
            parameters,
            header(request, "accept"),
        )
        .or_else(|| {
            read(state, operation.id, &repo, parameters)
                .map(|whole| paged(state, &repo, request, whole))
        })
    } else {
        let written = is_known.then(|| state.write(operation.id, &repo, parameters, &body, ROBOT));
        written.flatten().map(|(status, body)| json(status, &body))
    };
    answer.unwrap_or_else(|| failure(404, "Not Found"))
}

/// Pagination links name a repository by its id, though the description has no such routes.
fn by_name(state: &State, path: &str) -> String {
    let named = || {
        let rest = path.strip_prefix("/repositories/")?;
        let (id, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (_, name, _) = state.objects.get(id.parse::<usize>().ok()? - 1)?;
        Some(format!("/repos/{name}{rest}"))
    };
    named().unwrap_or_else(|| path.to_owned())
}

fn outside(state: &State, operation: &str, request: &Request<Bytes>) -> Value {
    match operation {
        "users/get-authenticated" => state.objects[0].2.clone(),
        "meta/get" => json!({"installed_version": "3.19.0"}),
        "search/issues-and-pull-requests" => {
            let found = search(state, &parameter(request, "q").unwrap_or_default());
            json!({"total_count": found.len(), "items": found})
        }
        _ => json!({}),
    }
}

/// The issues and pull requests of the repositories that a query names, or else of all.
pub fn search(state: &State, query: &str) -> Vec<Value> {
    let is_searched =
        |repo: &str| !query.contains("repo:") || query.contains(&format!("repo:{repo}"));
    let found = state
        .objects
        .iter()
        .filter(|(kind, repo, _)| *kind == Kind::Item && is_searched(repo));
    found.map(|(.., item)| item.clone()).collect()
}

/// The answers that are not JSON.
fn file(
    state: &mut State,
    operation: &str,
    repo: &str,
    path: &[&str],
    accept: &str,
) -> Option<Answer> {
    let bytes = match operation {
        "actions/download-job-logs-for-workflow-run" => {
            return Some(redirect(&signed(repo, "job-log")));
        }
        "actions/download-workflow-run-logs" | "actions/download-artifact" => {
            return Some(redirect(&signed(repo, "run-logs")));
        }
        "repos/get-release-asset" => return Some(redirect(&signed(repo, "asset"))),
        "repos/download-tarball-archive" => {
            let url = format!(
                "https://codeload.github.com/{repo}/legacy.tar.gz/{}?signature=good",
                path[0]
            );
            return Some(redirect(&url));
        }
        "pulls/get" if accept.ends_with(".diff") => {
            let pull = state.find(repo, Kind::Item, path[0])?;
            let range = format!(
                "{}...{}",
                text(&pull["base"]["ref"]),
                text(&pull["head"]["ref"])
            );
            state.git(repo, &format!("diff {range}"))?
        }
        "repos/get-content" if accept.contains(".raw") => {
            state.git(repo, &format!("cat-file blob 'main:{}'", path[0]))?
        }
        _ => return None,
    };
    Some(answer(200, &[("content-type", accept)], bytes))
}

fn read(state: &mut State, operation: &str, repo: &str, path: &[&str]) -> Option<Value> {
    let items = || state.all(repo, Kind::Item).cloned();
    let one = |state: &mut State, kind, at: usize| state.find(repo, kind, path[at]).cloned();
    Some(match operation {
        "repos/get" => state.repository(repo)?.clone(),
        "repos/get-content" => {
            let url = format!(
                "https://raw.githubusercontent.com/{repo}/main/README.md?token={TEMPORARY}"
            );
            json!([{"name": "README.md", "download_url": url}])
        }
        "issues/list-for-repo" => items().collect(),
        "pulls/list" => items().filter(|item| item["head"].is_object()).collect(),
        "issues/get" | "pulls/get" => one(state, Kind::Item, 0)?,
        "issues/list-comments" => state.on(repo, Kind::Comment, path[0]).into(),
        "issues/get-comment" => one(state, Kind::Comment, 0)?,
        "pulls/list-review-comments" => state.on(repo, Kind::ReviewComment, path[0]).into(),
        "pulls/get-review-comment" => one(state, Kind::ReviewComment, 0)?,
        "pulls/list-reviews" => state.on(repo, Kind::Review, path[0]).into(),
        "pulls/get-review" => one(state, Kind::Review, 1)?,
        // As if every issue anywhere mentioned this one.
        "issues/list-events-for-timeline" => (search(state, "").iter())
            .map(|issue| json!({"event": "cross-referenced", "source": {"issue": issue}}))
            .collect(),
        "actions/get-workflow" => json!({"id": 1, "name": "CI", "state": "active"}),
        "actions/get-workflow-run" => one(state, Kind::Run, 0)?,
        "actions/get-job-for-workflow-run" => job(&one(state, Kind::Run, 0)?),
        "actions/list-jobs-for-workflow-run" => {
            json!({"total_count": 1, "jobs": [job(&one(state, Kind::Run, 0)?)]})
        }
        _ => state.shown.get(operation).cloned().unwrap_or(json!({})),
    })
}

fn job(run: &Value) -> Value {
    json!({
        "id": run["id"], "run_id": run["id"], "name": "test", "status": "completed",
        "conclusion": "success", "started_at": WHEN, "completed_at": WHEN, "steps": [],
    })
}

fn paged(state: &State, repo: &str, request: &Request<Bytes>, whole: Value) -> Answer {
    let Value::Array(entries) = whole else {
        return json(200, &whole);
    };
    let number = |name, usual| parameter(request, name).map_or(usual, |text| text.parse().unwrap());
    let (size, page): (usize, usize) = (number("per_page", 30), number("page", 1));
    let mut answer = json(
        200,
        &entries
            .chunks(size)
            .nth(page - 1)
            .unwrap_or_default()
            .into(),
    )?;
    if entries.len() > size * page {
        let (id, (_, rest)) = (
            &state.repository(repo).unwrap()["id"],
            request.uri().path().split_once(repo).unwrap_or_default(),
        );
        let next = format!(
            "<{}/repositories/{id}{rest}?per_page={size}&page={}>; rel=\"next\"",
            state.api,
            page + 1
        );
        answer.headers_mut().insert("link", next.try_into()?);
    }
    Ok(answer)
}

fn parameter(request: &Request<Bytes>, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    Some(pairs.find(|(key, _)| key == name)?.1.into())
}
