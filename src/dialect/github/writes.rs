//! The REST routes that write, and the act that each one is.

use std::borrow::Cow;

use http::{HeaderValue, Method, header};
use serde_json::Value;

use super::{
    actions::{self, Rerun},
    issues::{self, Labelling},
    merge, pulls, reviews, to_api,
};
use crate::{
    dialect::{
        Answer, Incoming, Request, Route,
        fields::Fields,
        forge, git,
        merge::not_now,
        rest::{self, Build, Write, with},
        sight::Sight,
    },
    effect::{Item, Refusal, RepoName, decoded},
};

/// `rest` follows `/repos/OWNER/NAME`.
pub fn classify(incoming: &Incoming<'_>, repo: RepoName, rest: &[&str]) -> Result<Route, Refusal> {
    let request = incoming.request.clone();
    let outbound = to_api(incoming, &format!("/repos/{repo}"), rest)?;
    match (&request.method, rest) {
        (&Method::PUT, ["pulls", _, "merge-async"]) => return Err(not_now()),
        (&Method::DELETE, ["git", "refs", name @ ..]) => {
            if let Some(name) = decoded(&name.join("/")).strip_prefix("heads/") {
                let branch = rest::branch(name, &repo)?;
                return Ok(git::delete_branch(repo, branch, Answer::no_content()));
            }
        }
        _ => {}
    }
    let (build, sight) = (builder(incoming, &repo, rest)?, Sight::on(incoming, &repo));
    let takes_a_list = rest.last() == Some(&"labels");
    Ok(Route::body(Some(repo.clone()), move |body| {
        // Several SDKs send labels as a bare list, which GitHub still takes.
        let body = match body.trim_ascii_start() {
            [b'[', ..] if takes_a_list => Cow::Owned([b"{\"labels\":", body, b"}"].concat()),
            _ => Cow::Borrowed(body),
        };
        let mut fields = Fields::read(&as_json(request), &body)?;
        let route = build(Write { repo, outbound }, &mut fields)?;
        fields.finish().map(|()| sight.over(&super::GitHub, route))
    }))
}

fn builder(incoming: &Incoming<'_>, repo: &RepoName, rest: &[&str]) -> Result<Build, Refusal> {
    let Incoming {
        request,
        service,
        grant,
        ..
    } = *incoming;
    let number = |segment: &str| forge::number(segment);
    Ok(match (&request.method, rest) {
        (&Method::POST, ["pulls"]) => with(grant.forces_drafts(service, repo), pulls::open),
        (&Method::PATCH, ["pulls", n]) => with(number(n)?, pulls::edit),
        (&Method::POST | &Method::DELETE, ["pulls", n, "requested_reviewers"]) => with(
            (number(n)?, request.method == Method::DELETE),
            rest::request_reviews,
        ),
        (&Method::PUT, ["pulls", n, "merge"]) => with((number(n)?, grant.clone()), merge::merge),
        (&Method::POST, ["pulls", n, "reviews"]) => with(number(n)?, reviews::review),
        (&Method::POST, ["pulls", n, "comments"]) => with(number(n)?, reviews::comment),
        (&Method::POST, ["pulls", n, "comments", id, "replies"]) => {
            with((number(n)?, number(id)?), reviews::reply)
        }
        (&Method::POST, ["issues"]) => with((), issues::open),
        (&Method::PATCH, ["issues", n]) => with(number(n)?, issues::edit),
        (&Method::POST, ["issues", n, "comments"]) => with(Item::Issue(number(n)?), rest::comment),
        (&Method::PATCH, ["issues" | "pulls", "comments", id]) => {
            with(number(id)?, issues::edit_comment)
        }
        (&Method::POST, ["issues", n, "labels"]) => {
            with((number(n)?, Labelling::Add), issues::label)
        }
        (&Method::PUT, ["issues", n, "labels"]) => {
            with((number(n)?, Labelling::Replace), issues::label)
        }
        (&Method::DELETE, ["issues", n, "labels"]) => {
            with((number(n)?, Labelling::Clear), issues::label)
        }
        (&Method::DELETE, ["issues", n, "labels", name]) => with(
            (number(n)?, Labelling::Remove(decoded(name).into())),
            issues::label,
        ),
        (&Method::POST, ["actions", "jobs", id, "rerun"]) => {
            with(Rerun::Job(number(id)?), actions::rerun)
        }
        (&Method::POST, ["actions", "runs", id, "rerun"]) => {
            with(Rerun::Run(number(id)?), actions::rerun)
        }
        (&Method::POST, ["actions", "runs", id, "rerun-failed-jobs"]) => {
            with(Rerun::FailedJobs(number(id)?), actions::rerun)
        }
        (
            _,
            ["contents" | "git" | "merges" | "merge-upstream", ..]
            | ["branches", .., "rename"]
            | ["pulls", _, "update-branch"],
        ) => return Err(forge::use_git_instead(request)),
        _ => return Err(forge::no_such_route(request)),
    })
}

/// GitHub reads every body as JSON, and its own examples send it with curl's default type.
fn as_json(mut request: Request) -> Request {
    let json = HeaderValue::from_static("application/json");
    request.headers.insert(header::CONTENT_TYPE, json);
    request
}

/// GitHub takes `null` to mean "clear this", so what was not given is left out.
pub fn given(mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    fields
}
