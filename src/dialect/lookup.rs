//! The reads that a dialect may ask the broker to make for it.

use bytes::Bytes;
use http::{StatusCode, header};
use serde_json::Value;

use super::{Answer, Asked};
use crate::effect::{Code, Refusal, RepoName, Service};

/// Reads from one service, with the broker's credential.
pub trait Lookup: Sync {
    fn service(&self) -> &Service;
    fn read(&self, query: Query) -> Asked<'_, Answer>;
}

/// A request that only reads: there is no way to build another kind.
pub struct Query(http::request::Builder, Bytes);

impl Query {
    /// `path` is below the service's prefix, and already encoded.
    pub fn get(service: &Service, path: &str) -> Self {
        let request = http::Request::get(format!("{}{path}", service.prefix));
        Self(
            request.header(header::ACCEPT, "application/json"),
            Bytes::new(),
        )
    }

    /// One stateless command of git's protocol version 2.
    pub fn upload_pack(service: &Service, repo: &RepoName, command: Vec<u8>) -> Self {
        let request = http::Request::post(format!("{}/{repo}.git/git-upload-pack", service.prefix))
            .header(
                header::CONTENT_TYPE,
                "application/x-git-upload-pack-request",
            )
            .header(header::ACCEPT, "application/x-git-upload-pack-result")
            .header("git-protocol", "version=2");
        Self(request, command.into())
    }

    /// What a git server can do, in protocol version 2.
    pub fn capabilities(service: &Service, repo: &RepoName) -> Self {
        let url = format!(
            "{}/{repo}.git/info/refs?service=git-upload-pack",
            service.prefix
        );
        Self(
            http::Request::get(url).header("git-protocol", "version=2"),
            Bytes::new(),
        )
    }

    pub fn into_request(self) -> Result<http::Request<Bytes>, Refusal> {
        let agent = concat!("effectgate/", env!("CARGO_PKG_VERSION"));
        let request = self.0.header(header::USER_AGENT, agent).body(self.1);
        request.map_err(|error| Refusal::ambiguous(format!("This can't be looked up: {error}.")))
    }
}

impl dyn Lookup + '_ {
    /// `None` if the forge says that there is no such thing.
    pub async fn json(&self, path: &str) -> Result<Option<Value>, Refusal> {
        let answer = self.read(Query::get(self.service(), path)).await?;
        match answer.status {
            StatusCode::NOT_FOUND | StatusCode::GONE | StatusCode::NO_CONTENT => Ok(None),
            StatusCode::OK => serde_json::from_slice(&answer.body)
                .map_err(|_| self.unusable(path, "something that is not JSON")),
            status => Err(self.unusable(path, status)),
        }
    }

    /// `asked` says what for, in an error.
    pub async fn body(&self, query: Query, asked: &str) -> Result<Bytes, Refusal> {
        match self.read(query).await? {
            answer if answer.status == StatusCode::OK => Ok(answer.body),
            answer => Err(self.unusable(asked, answer.status)),
        }
    }

    pub fn unusable(&self, asked: &str, answer: impl std::fmt::Display) -> Refusal {
        let message = format!(
            "Asked for {asked}, {} answered {answer}.",
            self.service().name
        );
        Refusal::new(Code::UpstreamFailed, message)
    }
}
