//! The reads that naming a project grants: code, issues, merge requests, pipelines and logs.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::project::is_number;
use crate::{
    dialect::{Call, Edited, Incoming, Outbound, Request, Route, forge},
    effect::{Code, Effect, Refusal, RepoName, decoded},
};

/// Below `/api/v4/projects/ID`. Each route is named, since its neighbours reveal credentials
/// (`pipelines/#/variables`) or other projects (`issues/#/links`). See [`fits`] for the notation.
const READS: &[&str] = &[
    "",
    "approvals|labels|languages|members|milestones|protected_branches|protected_tags|users",
    "issues|issues_statistics|jobs|merge_requests|pipelines|releases",
    "labels|protected_branches|protected_tags|releases/*",
    "issues|jobs|members|merge_requests|milestones|pipelines/#",
    "issues|merge_requests/#/award_emoji|discussions|notes|participants|time_stats",
    "issues|merge_requests/#/resource_label_events|resource_state_events",
    "issues|merge_requests/#/discussions|notes/*",
    "issues|merge_requests/#/discussions/*/notes",
    "issues|merge_requests/#/discussions/*/notes/#",
    "merge_requests/#/approval_rules|approval_state|approvals|pipelines|reviewers",
    "merge_requests/#/changes|commits|diffs|raw_diffs|versions",
    "merge_requests/#/versions/#",
    "pipelines/latest",
    "pipelines/#/bridges|jobs|test_report|test_report_summary",
    "releases/permalink/latest",
    "releases/*/assets/links",
    "releases/*/assets/links/#",
    "repository/branches|commits|compare|contributors|merge_base|tags|tree",
    "repository/blobs|branches|commits|files|tags/*",
    "repository/commits/*/comments|diff|discussions|merge_requests|refs|signature|statuses",
    "repository/files/*/blame",
    "templates/issues|merge_requests",
];

/// The same, for routes that may redirect to an object store.
const DOWNLOADS: &[&str] = &[
    "jobs/#/artifacts|trace",
    "jobs/#/artifacts/**",
    "jobs/artifacts/*/download",
    "jobs/artifacts/*/raw/**",
    "packages/generic/*/*/**",
    "releases/*/downloads/**",
    "releases/permalink/latest/downloads/**",
    "repository/archive|archive.zip|archive.tar|archive.tar.gz|archive.tar.bz2",
    "repository/blobs|files/*/raw",
    "uploads/*/*",
];

/// The downloads that answers link to, below `GROUP/PROJECT/-`.
const LINKS: &[&str] = &[
    "archive|raw/*/**",
    "jobs/#/raw",
    "jobs/#/artifacts/download",
    "jobs/#/artifacts/raw/**",
    "releases/*/downloads/**",
];

/// Parameters that reach outside the project.
const WIDENING: &[&str] = &[
    "from_project_id",
    "include_ancestors",
    "include_parent_milestones",
];

/// Rendered text shows the titles of what it mentions, in any project. glab asks for it and does
/// not use it, so these are left out rather than refused.
const RENDERING: &[&str] = &["include_html_description", "render_html"];

/// `outbound` is for `rest`, which follows `/api/v4/projects/ID`.
pub fn project(
    request: &Request,
    repo: RepoName,
    mut outbound: Outbound,
    rest: &[&str],
) -> Result<Route, Refusal> {
    let download = fits_any(DOWNLOADS, rest);
    if !download && !fits_any(READS, rest) {
        return Err(forge::no_such_route(request));
    }
    outbound.target = outbound.target.with_query(&narrowed(request, rest)?)?;
    let call = Call {
        download,
        ..forge::read(repo, outbound)
    };
    Ok(Route::Call(match rest {
        [] => call.edited(without_secrets),
        _ => call,
    }))
}

/// The few reads outside any project that clients need. `path` follows `/api/v4`.
pub fn instance(incoming: &Incoming<'_>, path: &[&str]) -> Result<Route, Refusal> {
    let request = incoming.request;
    let mut outbound = forge::rebuilt(incoming.service, request, "/api/v4", path)?;
    let effect = Effect::ReadForge { repos: Vec::new() };
    let mut parameters = request.target.parameters();
    let username = parameters.find(|(name, value)| name == "username" && !value.trim().is_empty());
    match (path, username) {
        (["metadata" | "user" | "version"], _) => Ok(Call::new(effect, outbound).into()),
        (["users"], Some(username)) => {
            let mut query = form_urlencoded::Serializer::new(String::new());
            let query = query.extend_pairs([username]).finish();
            outbound.target = outbound.target.with_query(&query)?;
            Ok(Call::new(effect, outbound).edited(names_alone).into())
        }
        _ => Err(forge::no_such_route(request)),
    }
}

/// `page` follows `GROUP/PROJECT/-`, outside the API.
pub fn link(incoming: &Incoming<'_>, name: &[&str], page: &[&str]) -> Result<Route, Refusal> {
    let Incoming {
        request, service, ..
    } = *incoming;
    let is_patch = matches!(page, ["commit" | "merge_requests", file]
        if file.ends_with(".diff") || file.ends_with(".patch"));
    if !request.is_get() || !(is_patch || fits_any(LINKS, page)) {
        return Err(forge::no_such_route(request));
    }
    let repo = forge::repo(service, name)?;
    // These pages redirect to the project's own letter case, so the client's has to stay.
    let outbound = forge::rebuilt(service, request, &format!("/{}/-", name.join("/")), page)?;
    Ok(Route::Call(Call {
        download: true,
        ..forge::read(repo, outbound)
    }))
}

fn fits_any(patterns: &[&str], path: &[&str]) -> bool {
    patterns.iter().any(|pattern| fits(pattern, path))
}

/// `a|b` is either word, `#` a number, `*` any one segment, and `**` one or more at the end.
fn fits(pattern: &str, path: &[&str]) -> bool {
    let mut path = path.iter();
    for wanted in pattern.split_terminator('/') {
        match (wanted, path.next()) {
            ("**", Some(_)) => return true,
            ("*", Some(_)) => {}
            ("#", Some(segment)) if is_number(segment) => {}
            (words, Some(segment)) if words.split('|').any(|word| word == *segment) => {}
            _ => return false,
        }
    }
    path.next().is_none()
}

/// The client's query, held to the project.
fn narrowed(request: &Request, rest: &[&str]) -> Result<String, Refusal> {
    let query = request.target.query().unwrap_or_default();
    if let Some(name) = first_set(WIDENING, query) {
        let message = format!("With {name} this would read outside the project.");
        return Err(Refusal::new(Code::RepoNotGranted, message)
            .by("repo")
            .next("Send the request without that parameter."));
    }
    let pairs = query.split_terminator('&');
    let pairs = pairs.filter(|pair| first_set(RENDERING, pair).is_none());
    // The default is to list the groups' labels too. Of two values, Rack takes the last.
    let own_labels = (rest == ["labels"]).then_some("include_ancestor_groups=false");
    Ok(Vec::from_iter(pairs.chain(own_labels)).join("&"))
}

/// Some versions of Rack split at `;` too, and read `[name]` as `name`.
fn first_set(names: &[&'static str], query: &str) -> Option<&'static str> {
    let pairs = query.split(['&', ';']);
    pairs
        .filter_map(|pair| pair.split_once('='))
        .find_map(|(given, value)| {
            let given = decoded(given);
            let name = names.iter().find(|name| given.contains(**name))?;
            (!value.eq_ignore_ascii_case("false")).then_some(*name)
        })
}

/// A maintainer's view of a project has the token that registers runners, and its mirror's URL.
fn without_secrets(body: &[u8]) -> Result<Edited, Refusal> {
    let mut project: Map<String, Value> = parsed(body)?;
    project.retain(|key, _| !matches!(&**key, "runners_token" | "import_url" | "import_error"));
    if let Some(Value::Object(parent)) = project.get_mut("forked_from_project") {
        parent.retain(|key, _| is_name(key));
    }
    Ok(Value::from(project).to_string().into_bytes().into())
}

/// An administrator's view of a user has addresses and identities.
fn names_alone(body: &[u8]) -> Result<Edited, Refusal> {
    let mut users: Vec<Map<String, Value>> = parsed(body)?;
    for user in &mut users {
        user.retain(|key, _| is_name(key));
    }
    Ok(Value::from(users).to_string().into_bytes().into())
}

/// Whether a field says only who or what is there.
fn is_name(key: &str) -> bool {
    matches!(
        key,
        "id" | "name" | "username" | "path" | "path_with_namespace" | "state" | "web_url"
    )
}

fn parsed<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|_| {
        let message = "GitLab's answer is not the JSON that this route gives.";
        Refusal::new(Code::UpstreamFailed, message)
    })
}
