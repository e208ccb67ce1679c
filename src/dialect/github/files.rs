//! Raw files, archives, release assets and diffs, at their addresses outside the API.

use http::{HeaderValue, header};

use super::reads;
use crate::{
    dialect::{Call, Incoming, Route, forge},
    effect::{Refusal, decoded},
};

pub fn classify(incoming: &Incoming<'_>, path: &[&str]) -> Result<Route, Refusal> {
    let Incoming {
        request, service, ..
    } = *incoming;
    let is_main_host = request.origin == service.origin;
    let (root, owner, name, rest) = match path {
        _ if !request.is_get() => return Err(forge::no_such_route(request)),
        [owner, name, rest @ ..] if !is_main_host && !rest.is_empty() => ("", owner, name, rest),
        // Enterprise Server has paths where github.com has hosts.
        ["raw", owner, name, rest @ ..] if service.siblings.is_empty() => {
            ("/raw", owner, name, rest)
        }
        ["codeload", owner, name, rest @ ..] if service.siblings.is_empty() => {
            ("/codeload", owner, name, rest)
        }
        [owner, name, rest @ ..] if is_download(rest) => ("", owner, name, rest),
        [owner, name, kind, rest @ ..] => {
            return diff(incoming, &[owner, name], kind, &rest.join("/"));
        }
        _ => return Err(forge::no_such_route(request)),
    };
    let repo = forge::repo(service, &[owner, name])?;
    // A file's name may have a colon, but the ref before it may not.
    let is_raw = root == "/raw" || request.origin.host() == "raw.githubusercontent.com";
    let is_codeload = root == "/codeload" || request.origin.host().starts_with("codeload.");
    let reference = match rest {
        [reference, ..] if is_raw => (*reference).to_owned(),
        [kind, reference @ ..]
            if is_codeload || matches!(*kind, "archive" | "tarball" | "zipball") =>
        {
            reference.join("/")
        }
        [_, reference, ..] => (*reference).to_owned(),
        _ => String::new(),
    };
    reads::names_no_fork(&repo, &decoded(&reference))?;
    let outbound = forge::rebuilt(service, request, &format!("{root}/{repo}"), rest)?;
    Ok(Route::Call(Call {
        download: true,
        ..forge::read(repo, outbound)
    }))
}

fn is_download(rest: &[&str]) -> bool {
    matches!(
        rest,
        ["archive" | "raw" | "tarball" | "zipball", _, ..]
            | ["releases", "download", _, _, ..]
            | ["releases", "latest", "download", _]
    )
}

/// Asks the API for it, as the pages of a private repository take no token.
fn diff(incoming: &Incoming<'_>, name: &[&str], kind: &str, file: &str) -> Result<Route, Refusal> {
    let unknown = || forge::no_such_route(incoming.request);
    let (what, media_type) = match file.rsplit_once('.') {
        Some((what, "diff")) => (what, "application/vnd.github.diff"),
        Some((what, "patch")) => (what, "application/vnd.github.patch"),
        _ => return Err(unknown()),
    };
    let list = match kind {
        "pull" => "pulls",
        "commit" => "commits",
        "compare" => "compare",
        _ => return Err(unknown()),
    };
    let mut request = incoming.request.clone();
    request
        .headers
        .insert(header::ACCEPT, HeaderValue::from_static(media_type));
    let incoming = Incoming {
        request: &request,
        ..*incoming
    };
    reads::in_repo(
        &incoming,
        forge::repo(incoming.service, name)?,
        &[list, what],
    )
}
