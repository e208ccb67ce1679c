//! git's smart HTTP protocol and Git LFS, which every forge shares.

mod commands;
mod lfs;
mod own;
mod packet;
mod refs;
mod report;

use bytes::Bytes;
use http::{Method, header};

pub use commands::Commands;
pub use own::{OwnPush, delete_branch, deletion, own_push};
pub use refs::{Refs, read_refs};
pub use report::Report;

use super::{
    Answer, Audience, Call, Content, Dialect, Incoming, Lookup, Made, Outbound, Proof, Request,
    Route, forge, http::by_status,
};
use crate::effect::{Effect, RefUpdate, Refusal, RepoName, Service, Target};

const RECEIVE_PACK: &str = "application/x-git-receive-pack-request";

/// A git server with no API.
pub struct PlainGit;

impl Dialect for PlainGit {
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal> {
        let segments = forge::segments(incoming.path);
        match (1..segments.len()).find(|at| is_route(&segments[*at..])) {
            Some(at) => classify(
                incoming.service,
                incoming.request,
                &segments[..at],
                &segments[at..],
            ),
            None => Err(forge::no_such_route(incoming.request)),
        }
    }
}

/// What the answer to a push proves.
pub fn proof(answer: &Answer) -> Proof {
    if answer.status.is_success() {
        report::proof(&answer.body)
    } else {
        by_status(answer.status, Made::default)
    }
}

pub async fn has_landed(
    forge: &dyn Lookup,
    repo: &RepoName,
    updates: &[RefUpdate],
) -> Result<bool, Refusal> {
    let names: Vec<_> = updates.iter().map(|update| update.name.clone()).collect();
    let refs = read_refs(
        forge,
        repo,
        &names,
        updates.iter().find_map(|update| update.new.or(update.old)),
    )
    .await?;
    Ok(updates
        .iter()
        .all(|update| refs.tip(&update.name) == update.new))
}

fn rebuilt(
    service: &Service,
    request: &Request,
    repo: &RepoName,
    rest: &[&str],
) -> Result<Outbound, Refusal> {
    let outbound = forge::rebuilt(service, request, &format!("/{repo}.git"), rest)?;
    Ok(Outbound {
        audience: Audience::Git,
        ..outbound
    })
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
    let mut outbound = rebuilt(service, request, &repo, rest)?;
    match (&request.method, rest) {
        (_, ["info", "lfs", rest @ ..] | ["gitlab-lfs", rest @ ..]) => {
            lfs::classify(request, repo, outbound, rest)
        }
        (&Method::GET | &Method::HEAD, ["info", "refs"]) => {
            let asked = discovered_service(request)?;
            outbound.target = outbound.target.with_query(&format!("service={asked}"))?;
            Ok(Route::Call(match asked {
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
            Ok(Route::Call(forge::read(repo, outbound)))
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
    let outbound = rebuilt(service, request, &repo, &["git-receive-pack"])?;
    let rebuilt = commands.rebuilt()?;
    // Before a large push git sends an empty list of commands, to try its credentials.
    let (effect, content) = if commands.updates.is_empty() {
        (Effect::PreparePush { repo }, Content::Built(rebuilt))
    } else {
        // A deletion has no pack, so nothing that follows its commands is passed on.
        let has_pack = commands.updates.iter().any(|update| update.new.is_some());
        let content = if has_pack {
            Content::Client(rebuilt)
        } else {
            Content::Built(rebuilt)
        };
        (
            Effect::Push {
                repo,
                updates: commands.updates,
            },
            content,
        )
    };
    Ok(Call::new(effect, outbound.carrying(RECEIVE_PACK, content)?))
}

/// Whether `target`, as [`classify`] rebuilt it, is the first request of a fetch.
pub fn discovers_for_fetch(target: &Target) -> bool {
    discovers(target, "service=git-upload-pack")
}

pub fn discovers_for_push(target: &Target) -> bool {
    discovers(target, "service=git-receive-pack")
}

fn discovers(target: &Target, query: &str) -> bool {
    target.query() == Some(query) && target.path().ends_with(".git/info/refs")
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
