//! The REST reads that naming a repository grants, and the few that clients need outside one.

use super::to_api;
use crate::{
    dialect::{Call, Incoming, Route, forge, sight::Sight},
    effect::{Code, Effect, Refusal, RepoName, Target, decoded},
};

/// What a route answers with.
enum Gives {
    Json,
    /// JSON, or a diff or a commit's id if the client's media type asks for it.
    JsonOrDiff,
    /// JSON, or the file itself if the client's media type asks for it.
    JsonOrFile,
    /// A file, or a redirect to one.
    Download,
}

/// `rest` follows `/repos/OWNER/NAME`.
pub fn in_repo(incoming: &Incoming<'_>, repo: RepoName, rest: &[&str]) -> Result<Route, Refusal> {
    let gives = readable(rest).ok_or_else(|| forge::no_such_route(incoming.request))?;
    stays_in(&repo, rest, &incoming.request.target)?;
    let sight = Sight::on(incoming, &repo);
    let outbound = to_api(incoming, &format!("/repos/{repo}"), rest)?;
    let call = forge::read(repo, outbound);
    let clean = move |body: &[u8]| sight.edit(body);
    Ok(Route::Call(match gives {
        Gives::Json => call.edited(clean),
        Gives::JsonOrDiff => call.edited_unless(is_diff, clean),
        Gives::JsonOrFile => Call {
            download: true,
            ..call.edited_unless(is_file, clean)
        },
        Gives::Download => Call {
            download: true,
            ..call
        },
    }))
}

/// These say who is there and what the server can do, and show no repository.
pub fn outside(incoming: &Incoming<'_>, path: &[&str]) -> Result<Route, Refusal> {
    let outbound = match path {
        [] => to_api(incoming, "/", path)?,
        ["meta" | "rate_limit" | "user" | "versions" | "zen"] | ["users", _] => {
            to_api(incoming, "", path)?
        }
        _ => return Err(forge::no_such_route(incoming.request)),
    };
    Ok(Call::new(Effect::ReadForge { repos: Vec::new() }, outbound).into())
}

/// An allow-list, since other GETs show secrets that were found, variables, webhooks, deploy keys,
/// runners' tokens, advisories under embargo and forks.
fn readable(rest: &[&str]) -> Option<Gives> {
    Some(match rest {
        ["tarball" | "zipball", ..]
        | ["actions", "artifacts", _, "zip"]
        | ["actions", "jobs" | "runs", .., "logs"]
        | ["releases", "assets", _] => Gives::Download,
        ["contents" | "readme", ..] | ["license"] | ["git", "blobs", _] => Gives::JsonOrFile,
        ["commits" | "compare", ..] | ["pulls", _] => Gives::JsonOrDiff,
        []
        | ["activity" | "contributors" | "hash-algorithm" | "issue-types" | "languages"]
        | ["tags" | "topics"]
        | [
            "assignees" | "branches" | "check-runs" | "check-suites" | "collaborators",
            ..,
        ]
        | [
            "comments" | "git" | "issues" | "labels" | "milestones" | "pulls" | "releases",
            ..,
        ]
        | ["stacks" | "stats" | "statuses", ..]
        | ["actions", "artifacts" | "jobs" | "runs" | "workflows", ..]
        | ["codeowners", "errors"]
        | ["community", "profile"]
        | ["rules", "branches", ..] => Gives::Json,
        _ => return None,
    })
}

fn stays_in(repo: &RepoName, rest: &[&str], target: &Target) -> Result<(), Refusal> {
    if let [
        "branches" | "commits" | "compare" | "statuses" | "tarball" | "zipball",
        refs @ ..,
    ] = rest
    {
        names_no_fork(repo, &decoded(&refs.join("/")))?;
    }
    let mut refs = target
        .parameters()
        .filter(|(name, _)| name == "ref" || name == "sha");
    refs.try_for_each(|(_, refs)| names_no_fork(repo, &refs))
}

/// Where GitHub takes a ref or a range, it may take `owner:branch` or `owner:name:branch` for a fork's.
pub fn names_no_fork(repo: &RepoName, refs: &str) -> Result<(), Refusal> {
    let is_own = |reference: &str| {
        reference.rsplit_once(':').is_none_or(|(home, _)| {
            let home = home.trim_start_matches('.').replace(':', "/");
            home.eq_ignore_ascii_case(repo.owner()) || home.eq_ignore_ascii_case(repo.as_str())
        })
    };
    if refs.split("..").all(is_own) {
        return Ok(());
    }
    let message = "A ref of the form `owner:branch` would read another repository.";
    Err(Refusal::new(Code::RepoNotGranted, message)
        .by("repo")
        .next(format!("Name a branch, tag or commit of {repo}.")))
}

fn is_diff(media_type: &str) -> bool {
    media_type == "text/plain"
        || [".diff", ".patch", ".sha"]
            .iter()
            .any(|form| media_type.contains(form))
}

/// A folder is listed as JSON whatever was asked for; a file that holds JSON has another type.
fn is_file(media_type: &str) -> bool {
    media_type != "application/json"
        && !media_type.contains(".object")
        && !media_type.contains("javascript")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ref_may_name_only_its_own_repository() {
        let repo = "acme/app".parse().unwrap();
        for (path, stays) in [
            ("/compare/main...agent/fix", true),
            ("/compare/Acme:main...acme:app:agent/fix", true),
            ("/git/trees/main:src", true),
            ("/pulls?head=other:fix", true),
            ("/compare/main...other:main", false),
            ("/compare/other%3Amain..main", false),
            ("/compare/main...acme:secret:main", false),
            ("/compare/main...acme:a/b:main", false),
            ("/commits/other:main", false),
            ("/contents/a?ref=other%3Amain", false),
        ] {
            let target = Target::from_text(path).unwrap();
            let verdict = stays_in(&repo, &forge::segments(target.path()), &target);
            assert_eq!(verdict.is_ok(), stays, "{path}");
        }
    }
}
