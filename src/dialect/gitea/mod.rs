//! Gitea and Forgejo.

mod issues;
mod merge;
mod pulls;
mod reads;
mod reviews;
mod writes;

use http::Method;
use serde_json::Value;

use super::{Dialect, Incoming, Made, Merges, Objects, Route, forge, git};
use crate::effect::{Act, Refusal, RepoName};

pub struct Gitea;

impl Dialect for Gitea {
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal> {
        let Incoming {
            request, service, ..
        } = *incoming;
        match (&request.method, &forge::segments(incoming.path)[..]) {
            (&Method::GET | &Method::HEAD, ["api", "v1", rest @ ..]) => reads::api(incoming, rest),
            (_, ["api", "v1", "repos", owner, name, rest @ ..]) => {
                writes::classify(incoming, forge::repo(service, &[owner, name])?, rest)
            }
            (_, [owner, name, rest @ ..]) if git::is_route(rest) => {
                git::classify(service, request, &[owner, name], rest)
            }
            (&Method::GET | &Method::HEAD, [owner, name, rest @ ..]) => {
                reads::file(service, request, &[owner, name], rest)
            }
            _ => Err(forge::no_such_route(request)),
        }
    }

    fn objects(&self) -> Option<&dyn Objects> {
        Some(self)
    }

    fn merges(&self) -> Option<&dyn Merges> {
        Some(self)
    }
}

impl Objects for Gitea {
    fn list(&self, repo: &RepoName, act: &Act) -> Option<String> {
        let list = match act {
            Act::PullRequest { .. } => "pulls?state=all".to_owned(),
            Act::Issue { .. } => "issues?state=all&type=issues".to_owned(),
            Act::Comment { on, .. } => format!("issues/{}/comments", on.number()),
            Act::Review { number, .. } => format!("pulls/{number}/reviews"),
            Act::Reply { on, .. } => format!("pulls/{}/reviews", on.number()),
            _ => return None,
        };
        Some(format!("/repos/{repo}/{list}"))
    }

    fn inner_list(&self, reviews: &str, act: &Act, review: &Value) -> Option<String> {
        let has_replies = matches!(act, Act::Reply { .. }) && review["comments_count"] != 0;
        has_replies.then(|| format!("{reviews}/{}/comments", review["id"]))
    }

    fn page(&self, act: &Act, page: u32) -> Option<String> {
        // Comments come whole, whatever page is asked for.
        (page == 1 || !matches!(act, Act::Comment { .. })).then(|| format!("limit=50&page={page}"))
    }

    fn object(&self, repo: &RepoName, act: &Act, made: &Made) -> Option<String> {
        let object = match act {
            Act::PullRequest { .. } => format!("pulls/{}", made.number?),
            Act::Issue { .. } => format!("issues/{}", made.number?),
            Act::Comment { .. } => format!("issues/comments/{}", made.number?),
            Act::Review { number, .. } => format!("pulls/{number}/reviews/{}", made.number?),
            _ => return None,
        };
        Some(format!("/repos/{repo}/{object}"))
    }
}
