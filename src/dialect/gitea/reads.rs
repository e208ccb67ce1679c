//! The reads that naming a repository grants: code, issues, pull requests, checks and logs.

use serde_json::Value;

use crate::{
    dialect::{Call, Edited, Incoming, Request, Route, forge, sight::Sight},
    effect::{Code, Effect, Refusal, RepoName, Service, decoded},
};

/// `path` follows `/api/v1`.
pub fn api(incoming: &Incoming<'_>, path: &[&str]) -> Result<Route, Refusal> {
    let Incoming {
        request, service, ..
    } = *incoming;
    let (owner, name, rest) = match path {
        ["version" | "user"] | ["settings", "api" | "attachment" | "repository" | "ui"] => {
            let outbound = forge::rebuilt(service, request, "/api/v1", path)?;
            return Ok(Route::Call(Call::new(
                Effect::ReadForge { repos: Vec::new() },
                outbound,
            )));
        }
        ["repos", owner, name, rest @ ..] if is_readable(rest) => (owner, name, rest),
        _ => return Err(forge::no_such_route(request)),
    };
    let repo = forge::repo(service, &[owner, name])?;
    let outbound = forge::rebuilt(service, request, &format!("/api/v1/repos/{repo}"), rest)?;
    let mut call = forge::read(repo.clone(), outbound);
    match rest {
        ["compare", range @ ..] if range.iter().any(|part| decoded(part).contains(':')) => {
            let message = "A comparison with `owner:branch` would read another repository.";
            return Err(Refusal::new(Code::RepoNotGranted, message).by("repo"));
        }
        ["issues", _, "timeline" | "dependencies" | "blocks"] => {
            let commit_link = format!("<a href=\"{}/{repo}/commit/", service.prefix);
            call = call.edited(move |body| without_other_repos(body, &repo, &commit_link));
        }
        ["pulls", file] if is_patch(file) => {}
        // These show a fork's parent, or the repository that a pull request comes from.
        []
        | ["pulls", ..]
        | ["commits", _, "pull"]
        | ["actions", "runs"]
        | ["actions", "runs", _] => {
            let sight = Sight::on(incoming, &repo);
            call = call.edited(move |body| sight.edit(body));
        }
        ["archive" | "tarball" | "zipball" | "media" | "raw", ..]
        | ["actions", "artifacts", _, "zip", ..] => {
            call.download = true;
        }
        _ => {}
    }
    Ok(Route::Call(call))
}

/// The downloads that the API's answers link to, outside `/api`.
pub fn file(
    service: &Service,
    request: &Request,
    name: &[&str],
    rest: &[&str],
) -> Result<Route, Refusal> {
    match rest {
        ["raw" | "media" | "archive" | "attachments", _, ..]
        | ["releases", "download", _, _, ..] => {}
        ["pulls" | "commit", file] if is_patch(file) => {}
        _ => return Err(forge::no_such_route(request)),
    }
    let repo = forge::repo(service, name)?;
    let outbound = forge::rebuilt(service, request, &format!("/{repo}"), rest)?;
    Ok(Route::Call(Call {
        download: true,
        ..forge::read(repo, outbound)
    }))
}

fn is_patch(file: &str) -> bool {
    file.ends_with(".diff") || file.ends_with(".patch")
}

/// An allow-list, since some GETs reveal credentials: webhooks, mirrors, runner tokens, variables.
fn is_readable(rest: &[&str]) -> bool {
    const WHOLE: &[&str] = &[
        "archive",
        "assignees",
        "branch_protections",
        "branches",
        "collaborators",
        "commits",
        "compare",
        "contents",
        "contents-ext",
        "editorconfig",
        "file-contents",
        "git",
        "issue_config",
        "issue_templates",
        "issues",
        "labels",
        "languages",
        "licenses",
        "media",
        "milestones",
        "new_pin_allowed",
        "pulls",
        "raw",
        "releases",
        "reviewers",
        "signing-key.gpg",
        "signing-key.pub",
        "stargazers",
        "statuses",
        "subscribers",
        "tag_protections",
        "tags",
        "tarball",
        "times",
        "topics",
        "zipball",
    ];
    match rest {
        []
        | [
            "actions",
            "artifacts" | "jobs" | "runs" | "tasks" | "workflows",
            ..,
        ] => true,
        [first, ..] => WHOLE.contains(first),
    }
}

/// These lists carry whole issues, and commits' messages, of whichever repositories mention this
/// one. Only the link that starts its text says where a commit is.
fn without_other_repos(body: &[u8], repo: &RepoName, commit_link: &str) -> Result<Edited, Refusal> {
    let entries: Option<Vec<Value>> = serde_json::from_slice(body).map_err(|_| {
        Refusal::new(
            Code::UpstreamFailed,
            "The forge's answer is not a JSON list.",
        )
    })?;
    let mut entries = entries.unwrap_or_default();
    entries.retain(|entry| {
        if entry["type"] == "commit_ref" {
            let start = entry["body"]
                .as_str()
                .and_then(|text| text.get(..commit_link.len()));
            return start.is_some_and(|start| start.eq_ignore_ascii_case(commit_link));
        }
        let issues = [entry, &entry["ref_issue"], &entry["dependent_issue"]];
        let mut homes = issues
            .into_iter()
            .filter_map(|issue| issue["repository"]["full_name"].as_str());
        homes.all(|home| home.eq_ignore_ascii_case(repo.as_str()))
    });
    Ok(Value::from(entries).to_string().into_bytes().into())
}
