//! The routes that write, and the act that each one is.

use http::Method;

use super::{Gitea, issues, merge, pulls, reviews};
use crate::{
    dialect::{
        Answer, Incoming, Route,
        fields::Fields,
        forge, git,
        rest::{self, Build, Write, with},
        sight::Sight,
    },
    effect::{Act, Item, Refusal, RepoName, decoded},
};

/// `rest` follows `/api/v1/repos/OWNER/NAME`.
pub fn classify(incoming: &Incoming<'_>, repo: RepoName, rest: &[&str]) -> Result<Route, Refusal> {
    let Incoming {
        request,
        service,
        grant,
        ..
    } = *incoming;
    let outbound = forge::rebuilt(service, request, &format!("/api/v1/repos/{repo}"), rest)?;
    let number = |segment: &str| forge::number(segment);
    let is_delete = request.method == Method::DELETE;
    let build: Build = match (&request.method, rest) {
        (&Method::POST, ["pulls"]) => with(grant.forces_drafts(service, &repo), pulls::open),
        // An issue's route edits the pull request of that number too.
        (&Method::PATCH, ["pulls" | "issues", n]) => with(number(n)?, pulls::edit),
        (&Method::POST | &Method::DELETE, ["pulls", n, "requested_reviewers"]) => {
            with((number(n)?, is_delete), rest::request_reviews)
        }
        (&Method::POST, ["pulls", n, "merge"]) => with((number(n)?, grant.clone()), merge::merge),
        (&Method::POST, ["pulls", n, "reviews"]) => with(number(n)?, reviews::review),
        (&Method::POST, ["pulls", n, "comments", id, "replies"]) => {
            with((number(n)?, number(id)?), reviews::reply)
        }
        (&Method::POST, ["pulls", "comments", id, verb @ ("resolve" | "unresolve")]) => {
            let places = reviews::Places::of(grant.repo(service, &repo)?);
            with((number(id)?, *verb == "resolve", places), reviews::resolve)
        }
        (&Method::POST, ["issues"]) => with((), issues::open),
        (&Method::POST, ["issues", n, "comments"]) => with(Item::Issue(number(n)?), rest::comment),
        (&Method::PATCH, ["issues", "comments", id] | ["issues", _, "comments", id]) => {
            with(number(id)?, rest::edit_comment)
        }
        (&Method::POST, ["issues", n, "labels"]) => {
            with((number(n)?, issues::Labelling::Add), issues::label)
        }
        (&Method::PUT | &Method::DELETE, ["issues", n, "labels"]) => {
            with((number(n)?, issues::Labelling::Replace), issues::label)
        }
        (&Method::DELETE, ["issues", n, "labels", id]) => with(
            (number(n)?, issues::Labelling::Remove(number(id)?)),
            issues::label,
        ),
        (&Method::POST, ["actions", "runs", run, "rerun" | "rerun-failed-jobs"]) => {
            with((number(run)?, rest[1..].join("/")), rerun)
        }
        (&Method::POST, ["actions", "runs", run, "jobs", job, "rerun"]) => {
            let (run, job) = (number(run)?, number(job)?);
            with((run, format!("runs/{run}/jobs/{job}/rerun")), rerun)
        }
        (&Method::DELETE, ["branches", name @ ..]) => {
            let name = rest::branch(&decoded(&name.join("/")), &repo)?;
            return Ok(git::delete_branch(repo, name, Answer::no_content()));
        }
        (
            _,
            [
                "contents" | "branches" | "diffpatch" | "git" | "merge-upstream",
                ..,
            ]
            | ["pulls", _, "update"],
        ) => {
            return Err(forge::use_git_instead(request));
        }
        _ => return Err(forge::no_such_route(request)),
    };
    let sight = Sight::on(incoming, &repo);
    Ok(Fields::route(request, repo, |repo, fields| {
        Ok(sight.over(&Gitea, build(Write { repo, outbound }, fields)?))
    }))
}

fn rerun(
    Write { repo, outbound }: Write,
    (id, run): (u64, String),
    _: &mut Fields,
) -> Result<Route, Refusal> {
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let found = forge
                .stable_json(&format!("/repos/{repo}/actions/runs/{id}"))
                .await?
                .unwrap_or_default();
            // A fork can name its branch as it likes.
            let is_here = found["head_repository"]["full_name"]
                .as_str()
                .is_none_or(|name| name.eq_ignore_ascii_case(repo.as_str()));
            let branch = found["head_branch"]
                .as_str()
                .filter(|_| is_here)
                .and_then(|name| name.parse().ok());
            Ok(forge::act(
                repo,
                Act::Rerun { run, branch },
                outbound.json(&serde_json::json!({}))?,
            ))
        })
    }))
}
