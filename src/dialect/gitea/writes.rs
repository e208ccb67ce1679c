//! The writes that a grant can allow, each rebuilt from its parsed fields.

use http::Method;
use serde_json::json;

use crate::{
    dialect::{Answer, Incoming, Route, fields::Fields, forge, git},
    effect::{Act, Branch, Code, Extras, Item, Refusal, RepoName},
};

/// `rest` follows `/api/v1/repos/OWNER/NAME`.
pub fn classify(incoming: &Incoming<'_>, repo: RepoName, rest: &[&str]) -> Result<Route, Refusal> {
    let Incoming {
        request, service, ..
    } = *incoming;
    let outbound = forge::rebuilt(service, request, &format!("/api/v1/repos/{repo}"), rest)?;
    match (&request.method, rest) {
        (&Method::POST, ["pulls"]) => Ok(Fields::route(request, repo, move |repo, fields| {
            let head = branch(&fields.required_text("head")?, &repo)?;
            let base = branch(&fields.required_text("base")?, &repo)?;
            let title = fields.required_text("title")?;
            let body = fields.text("body")?.unwrap_or_default();
            let sent = json!({"head": head, "base": base, "title": title, "body": body});
            let act = Act::PullRequest {
                head,
                base,
                title,
                body,
                draft: false,
                extras: Extras::default(),
            };
            Ok(forge::act(repo, act, outbound.marked_json(sent, "body")?))
        })),
        (&Method::POST, ["issues", number, "comments"]) => {
            let on = Item::Issue(forge::number(number)?);
            Ok(Fields::route(request, repo, move |repo, fields| {
                let body = fields.required_text("body")?;
                let outbound = outbound.marked_json(json!({"body": body}), "body")?;
                Ok(forge::act(repo, Act::Comment { on, body }, outbound))
            }))
        }
        (&Method::DELETE, ["branches", name @ ..]) => {
            let name = branch(&crate::effect::decoded(&name.join("/")), &repo)?;
            Ok(git::delete_branch(repo, name, Answer::no_content()))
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
