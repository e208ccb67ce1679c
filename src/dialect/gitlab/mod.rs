//! GitLab: git, LFS and version 4 of the REST API.

mod issue;
mod labels;
mod merge;
mod merge_request;
mod notes;
mod objects;
mod project;
mod quick_actions;
mod reads;
mod rerun;
mod reviewers;
mod writes;

use super::{Dialect, Incoming, Merges, Objects, Route, forge, git};
use crate::effect::Refusal;

pub struct GitLab;

impl Dialect for GitLab {
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal> {
        let request = incoming.request;
        match forge::segments(incoming.path)[..] {
            ["api", "v4", "projects", id, ref rest @ ..] => project::classify(incoming, id, rest),
            ["api", "v4", ref rest @ ..] if request.is_get() => reads::instance(incoming, rest),
            ["api", "graphql"] => Err(Refusal::not_granted(
                "No grant allows GitLab's GraphQL API. Use the REST API instead.",
            )
            .by("repo")
            .next("Send the request to /api/v4/projects/GROUP%2FPROJECT/...")),
            ["api", ..] => Err(forge::no_such_route(request)),
            ref path => outside_api(incoming, path),
        }
    }

    fn objects(&self) -> Option<&dyn Objects> {
        Some(self)
    }

    fn merges(&self) -> Option<&dyn Merges> {
        Some(self)
    }
}

/// Groups nest, so a project's path ends only where a known route begins.
fn outside_api(incoming: &Incoming<'_>, path: &[&str]) -> Result<Route, Refusal> {
    let Incoming {
        request, service, ..
    } = *incoming;
    for (name, rest) in (2..path.len()).map(|at| path.split_at(at)) {
        match rest {
            ["-", page @ ..] => return reads::link(incoming, name, page),
            ["gitlab-lfs", "objects", oid, ..] if *oid != "batch" => {}
            _ if git::is_route(rest) => {}
            _ => continue,
        }
        return git::classify(service, request, name, rest);
    }
    Err(forge::no_such_route(request))
}
