//! How each kind of service spells effects: request to effect, effect to request, what an answer
//! proves, and how to look an effect up. No I/O: a dialect asks a [`Lookup`] for what it needs.

mod call;
pub mod client_credentials;
pub mod exchange;
mod fields;
mod forge;
pub mod git;
mod gitea;
mod github;
mod gitlab;
pub mod grpc;
mod http;
mod jira;
mod json;
mod lookup;
pub mod mcp;
mod merge;
mod model;
mod outcome;
mod preset;
mod pulls;
mod rate_limit;
pub mod registry;
mod request;
mod rest;
mod setters;
mod shape;
mod sight;
pub mod streams;
mod trailers;
mod undo;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use call::{
    Answer, Audience, Call, Combine, Content, Edit, Edited, Outbound, Pointer, ReadBody, Route,
    Step,
};
pub use json::strict_json;
pub use lookup::{Lookup, Query, USER_AGENT};
pub use merge::Merges;
pub use model::absent;
pub use outcome::{Made, Objects, Proof, Sought, Usual, Voice, Watch, find, is_open, stands};
pub use rate_limit::{Pause, sent_at};
pub use request::{Request, drop_hop_headers, media_type};
pub use setters::is_set;
pub use shape::{Context, Shape};
pub use undo::undo;

use crate::{
    effect::{Commit, Refusal, RepoName, Service, ServiceKind},
    grant::Grant,
};

pub type Asked<'a, T> = BoxFuture<'a, Result<T, Refusal>>;

pub trait Dialect: Sync {
    /// What a request would do.
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal>;

    /// How its API shows what writes have made, if it has an API.
    fn objects(&self) -> Option<&dyn Objects> {
        None
    }

    fn merges(&self) -> Option<&dyn Merges> {
        None
    }

    /// Looks for a commit that its API was asked to make.
    fn find_commit<'a>(
        &self,
        _forge: &'a dyn Lookup,
        _repo: &'a RepoName,
        _commit: &'a Commit,
    ) -> Asked<'a, Option<Made>> {
        Box::pin(async { Ok(None) })
    }
}

pub struct Incoming<'a> {
    pub request: &'a Request,
    /// The part of the request's path below the service's prefix.
    pub path: &'a str,
    pub service: &'a Arc<Service>,
    /// For narrowing a request, and for telling which repository an id means. Only `decide` allows.
    pub grant: &'a Arc<Grant>,
}

pub fn of(kind: ServiceKind) -> &'static dyn Dialect {
    match kind {
        ServiceKind::Gitea => &gitea::Gitea,
        ServiceKind::GitHub => &github::GitHub,
        ServiceKind::GitLab => &gitlab::GitLab,
        ServiceKind::Git => &git::PlainGit,
        ServiceKind::Http | ServiceKind::Tcp => &http::PlainHttp,
        ServiceKind::Jira => &jira::Jira,
        _ if kind.is_model() => &model::ModelApi,
        _ => &registry::Registry,
    }
}
