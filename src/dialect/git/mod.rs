//! git's smart HTTP protocol and Git LFS, which every forge shares.

mod commands;
mod lfs;
mod packet;
mod refs;
mod report;

use bytes::Bytes;
use http::{Method, header};

pub use commands::Commands;
pub use refs::{Refs, read_refs};
pub use report::Report;

use super::{
    Answer, Asked, Call, Content, Dialect, Found, Lookup, Made, Proof, Request, Route, Sought,
    forge, http::by_status,
};
use crate::effect::{Effect, Refusal, RepoName, Service};

/// A git server with no API.
pub struct PlainGit;

impl Dialect for PlainGit {
    fn classify(&self, service: &Service, request: &Request, path: &str) -> Result<Route, Refusal> {
        let segments = forge::segments(path);
        let starts_route = |at: &usize| is_route(&segments[*at..]);
        match (1..segments.len()).find(starts_route) {
            Some(at) => classify(service, request, &segments[..at], &segments[at..]),
            None => Err(forge::no_such_route(request)),
        }
    }

    fn proof(&self, effect: &Effect, answer: &Answer) -> Proof {
        match effect {
            Effect::Push { .. } if answer.status.is_success() => report::proof(&answer.body),
            _ => by_status(answer.status, Made::default),
        }
    }

    fn find<'a>(&self, forge: &'a dyn Lookup, sought: Sought<'a>) -> Asked<'a, Option<Found>> {
        Box::pin(async move {
            let Effect::Push { repo, updates } = sought.effect else {
                return Ok(None);
            };
            let names: Vec<_> = updates.iter().map(|update| update.name.clone()).collect();
            let refs = read_refs(forge, repo, &names, None).await?;
            let landed = updates
                .iter()
                .all(|update| refs.tip(&update.name) == update.new);
            Ok(landed.then(|| Found {
                made: Made::default(),
                answer: None,
            }))
        })
    }
}

/// Whether `rest`, the path after a repository's name, belongs to git.
pub fn is_route(rest: &[&str]) -> bool {
    matches!(
        rest,
        ["info", "refs"] | ["info", "lfs", ..] | ["git-upload-pack" | "git-receive-pack"]
    )
}

/// `name` is the repository's path as the client wrote it, with or without `.git`.
pub fn classify(
    service: &Service,
    request: &Request,
    name: &[&str],
    rest: &[&str],
) -> Result<Route, Refusal> {
    let name = name.join("/");
    let repo = forge::repo(service, &[name.strip_suffix(".git").unwrap_or(&name)])?;
    let mut outbound = forge::rebuilt(service, request, &format!("/{repo}.git"), rest)?;
    match (&request.method, rest) {
        (_, ["info", "lfs", rest @ ..]) => lfs::classify(request, repo, outbound, rest),
        (&Method::GET | &Method::HEAD, ["info", "refs"]) => {
            let asked = discovered_service(request)?;
            outbound.target = outbound.target.with_query(&format!("service={asked}"))?;
            Ok(Route::Head(match asked {
                "git-upload-pack" => forge::read(repo, outbound),
                _ => Call::new(Effect::PreparePush { repo }, outbound)
                    .edited(refs::ask_for_whole_packs),
            }))
        }
        (&Method::POST, ["git-upload-pack"]) => {
            if let Some(encoding) = request.headers.get(header::CONTENT_ENCODING) {
                (outbound.headers.get_or_insert_default())
                    .insert(header::CONTENT_ENCODING, encoding.clone());
            }
            let wants = Content::Client(Bytes::new());
            let outbound = outbound.carrying("application/x-git-upload-pack-request", wants)?;
            Ok(Route::Head(forge::read(repo, outbound)))
        }
        (&Method::POST, ["git-receive-pack"]) => Ok(Route::Push(repo)),
        _ => Err(forge::no_such_route(request)),
    }
}

/// The call that a push's commands make.
pub fn push(
    service: &Service,
    request: &Request,
    repo: RepoName,
    commands: Commands,
) -> Result<Call, Refusal> {
    let outbound = forge::rebuilt(
        service,
        request,
        &format!("/{repo}.git"),
        &["git-receive-pack"],
    )?;
    let rebuilt = commands.rebuilt()?;
    // Before a large push git sends an empty list of commands, to try its credentials.
    let (effect, content) = if commands.updates.is_empty() {
        (Effect::PreparePush { repo }, Content::Built(rebuilt))
    } else {
        let updates = commands.updates;
        (Effect::Push { repo, updates }, Content::Client(rebuilt))
    };
    Ok(Call::new(
        effect,
        outbound.carrying("application/x-git-receive-pack-request", content)?,
    ))
}

fn discovered_service(request: &Request) -> Result<&'static str, Refusal> {
    let mut named = request
        .target
        .parameters()
        .filter(|(name, _)| name == "service");
    match (named.next(), named.next()) {
        (Some((_, name)), None) if name == "git-upload-pack" => Ok("git-upload-pack"),
        (Some((_, name)), None) if name == "git-receive-pack" => Ok("git-receive-pack"),
        _ => Err(Refusal::ambiguous(
            "Ref discovery must name one service, git-upload-pack or git-receive-pack.",
        )),
    }
}
