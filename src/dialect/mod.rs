//! How each kind of service spells effects: request to effect, effect to request, what an answer
//! proves, and how to look an effect up. No I/O: a dialect asks a [`Lookup`] for what it needs.

mod call;
pub mod client_credentials;
mod fields;
mod forge;
pub mod git;
mod gitea;
mod http;
mod json;
mod lookup;
mod request;
mod shape;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub use call::{Answer, Call, Content, Edit, Edited, Outbound, ReadBody, Route};
pub use lookup::{Lookup, Query};
pub use request::{Request, drop_hop_headers};
pub use shape::{Context, Shape};

use crate::effect::{Effect, Refusal, Service, ServiceKind};

pub type Asked<'a, T> = BoxFuture<'a, Result<T, Refusal>>;

pub trait Dialect: Sync {
    /// What a request would do. `path` is the part below the service's prefix.
    fn classify(&self, service: &Service, request: &Request, path: &str) -> Result<Route, Refusal>;

    /// What the upstream's answer to a write proves.
    fn proof(&self, effect: &Effect, answer: &Answer) -> Proof;

    /// The account that writes appear under, for telling ours from copies.
    fn author<'a>(&self, _forge: &'a dyn Lookup) -> Asked<'a, Option<String>> {
        Box::pin(async { Ok(None) })
    }

    /// Looks for what a write made. Finding nothing proves nothing.
    fn find<'a>(&self, _forge: &'a dyn Lookup, _sought: Sought<'a>) -> Asked<'a, Option<Found>> {
        Box::pin(async { Ok(None) })
    }

    /// Whether what a write made is still there, so that the same request again is a retry.
    fn stands<'a>(
        &self,
        _forge: &'a dyn Lookup,
        _effect: &'a Effect,
        _made: &'a Made,
    ) -> Asked<'a, bool> {
        Box::pin(async { Ok(true) })
    }
}

pub fn of(kind: ServiceKind) -> &'static dyn Dialect {
    match kind {
        ServiceKind::Gitea => &gitea::Gitea,
        ServiceKind::Git => &git::PlainGit,
        ServiceKind::Http => &http::PlainHttp,
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Proof {
    Applied(Made),
    NotApplied,
    /// Not applied, unless a look-up finds it: git rejects a stale push and a repeated one alike.
    Rejected,
    Nothing,
}

/// What a write made on the forge.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Made {
    /// A pull request's number or a comment's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Sought<'a> {
    pub effect: &'a Effect,
    pub marker: &'a str,
    pub author: Option<&'a str>,
}

#[derive(Clone)]
pub struct Found {
    pub made: Made,
    /// The answer that the write would have had, where a look-up can rebuild it.
    pub answer: Option<Answer>,
}
