//! The writes that a grant can allow, each rebuilt from its parsed fields.

use http::Method;
use serde_json::json;

use crate::{
    dialect::{Call, Request, Route, fields::Fields, forge},
    effect::{Branch, Code, Effect, Refusal, RepoName, Service},
};

/// `rest` follows `/api/v1/repos/OWNER/NAME`.
pub fn classify(
    service: &Service,
    request: &Request,
    repo: RepoName,
    rest: &[&str],
) -> Result<Route, Refusal> {
    let root = format!("/api/v1/repos/{repo}");
    match (&request.method, rest) {
        (&Method::POST, ["pulls"]) => {
            let outbound = forge::rebuilt(service, request, &root, rest)?;
            Ok(from_fields(request, repo, move |repo, fields| {
                let head = branch(&fields.required_text("head")?, &repo)?;
                let base = branch(&fields.required_text("base")?, &repo)?;
                let title = fields.required_text("title")?;
                let body = fields.text("body")?.unwrap_or_default();
                let sent = json!({"head": head, "base": base, "title": title, "body": body});
                let effect = Effect::PullRequest {
                    repo,
                    head,
                    base,
                    title,
                    body,
                };
                Ok(Call::new(effect, outbound.marked_json(sent, "body")?))
            }))
        }
        (&Method::POST, ["issues", number, "comments"]) => {
            let number = forge::number(number)?;
            let outbound = forge::rebuilt(
                service,
                request,
                &format!("{root}/issues/{number}/comments"),
                &[],
            )?;
            Ok(from_fields(request, repo, move |repo, fields| {
                let body = fields.required_text("body")?;
                let outbound = outbound.marked_json(json!({"body": body}), "body")?;
                Ok(Call::new(Effect::Comment { repo, number, body }, outbound))
            }))
        }
        (
            _,
            [
                "contents" | "branches" | "diffpatch" | "git" | "merge-upstream",
                ..,
            ]
            | ["pulls", _, "update"],
        ) => Err(forge::use_git_instead(request)),
        _ => Err(forge::no_such_route(request)),
    }
}

fn from_fields(
    request: &Request,
    repo: RepoName,
    build: impl FnOnce(RepoName, &mut Fields) -> Result<Call, Refusal> + Send + 'static,
) -> Route {
    let request = request.clone();
    Route::Body(
        repo.clone(),
        Box::new(move |body| {
            let mut fields = Fields::read(&request, body)?;
            let call = build(repo, &mut fields)?;
            fields.finish().map(|()| call)
        }),
    )
}

/// `owner:branch` names a fork's branch, unless the owner is this repository's.
fn branch(text: &str, repo: &RepoName) -> Result<Branch, Refusal> {
    let refuse = |message: String| Refusal::new(Code::RefNotGranted, message).by("repo");
    let name = match text.split_once(':') {
        None => text,
        Some((owner, name))
            if repo
                .as_str()
                .starts_with(&format!("{}/", owner.to_ascii_lowercase())) =>
        {
            name
        }
        Some(_) => {
            return Err(refuse(format!(
                "A pull request must come from a branch of {repo} itself."
            )));
        }
    };
    name.parse().map_err(|error| refuse(format!("{error}.")))
}
