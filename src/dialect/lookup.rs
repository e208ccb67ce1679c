//! The reads that a dialect may ask the broker to make for it.

use bytes::Bytes;
use http::{StatusCode, header};
use serde_json::Value;

use super::{Answer, Asked, Audience};
use crate::effect::{Code, Origin, Refusal, RepoName, Service, Target};

/// GitHub refuses a request that has none.
pub const USER_AGENT: &str = concat!("effectgate/", env!("CARGO_PKG_VERSION"));

/// Reads from one service, with the broker's credential.
pub trait Lookup: Sync {
    fn service(&self) -> &Service;
    fn read(&self, query: Query) -> Asked<'_, Answer>;
}

/// A request that only reads: there is no way to build another kind.
pub struct Query {
    pub origin: Origin,
    pub audience: Audience,
    /// Its answer hardly ever changes, as with the repository that an id belongs to.
    pub is_stable: bool,
    head: http::request::Builder,
    body: Bytes,
}

impl Query {
    /// `path` is below the root of the service's REST API, and already encoded.
    pub fn get(service: &Service, path: &str) -> Self {
        let (origin, root) = service.api();
        let head = http::Request::get(format!("{}{root}{path}", service.prefix));
        Self::new(
            origin,
            Audience::Api,
            head.header(header::ACCEPT, "application/json"),
            Bytes::new(),
        )
    }

    /// `operation` is what follows the keyword, and can only be a query's: a server runs nothing
    /// from a document of several operations when, as here, none is named to run.
    pub fn graphql(service: &Service, operation: &str, variables: Value) -> Self {
        let head = http::Request::post(service.graphql_path())
            .header(header::CONTENT_TYPE, "application/json");
        let body =
            serde_json::json!({"query": format!("query {operation}"), "variables": variables});
        Self::new(
            service.api().0,
            Audience::Api,
            head,
            body.to_string().into(),
        )
    }

    /// One stateless command of git's protocol version 2.
    pub fn upload_pack(service: &Service, repo: &RepoName, command: Vec<u8>) -> Self {
        let head = http::Request::post(format!("{}/{repo}.git/git-upload-pack", service.prefix))
            .header(
                header::CONTENT_TYPE,
                "application/x-git-upload-pack-request",
            )
            .header(header::ACCEPT, "application/x-git-upload-pack-result")
            .header("git-protocol", "version=2");
        Self::new(&service.origin, Audience::Git, head, command.into())
    }

    /// What a git server can do, in protocol version 2.
    pub fn capabilities(service: &Service, repo: &RepoName) -> Self {
        let url = format!(
            "{}/{repo}.git/info/refs?service=git-upload-pack",
            service.prefix
        );
        let head = http::Request::get(url).header("git-protocol", "version=2");
        Self::new(&service.origin, Audience::Git, head, Bytes::new()).stable()
    }

    /// A page of a package registry, or one that it redirected to.
    pub fn page((origin, target): &(Origin, Target), accept: &'static str) -> Self {
        let head = http::Request::get(target.uri()).header(header::ACCEPT, accept);
        Self::new(origin, Audience::Api, head, Bytes::new())
    }

    fn new(origin: &Origin, audience: Audience, head: http::request::Builder, body: Bytes) -> Self {
        Self {
            origin: origin.clone(),
            audience,
            is_stable: false,
            head,
            body,
        }
    }

    #[must_use]
    pub fn stable(self) -> Self {
        Self {
            is_stable: true,
            ..self
        }
    }

    pub fn into_request(self) -> Result<http::Request<Bytes>, Refusal> {
        let request = self
            .head
            .header(header::USER_AGENT, USER_AGENT)
            .body(self.body);
        request.map_err(|error| Refusal::ambiguous(format!("This can't be looked up: {error}.")))
    }
}

impl dyn Lookup + '_ {
    /// `None` if the forge says that there is no such thing.
    pub async fn json(&self, path: &str) -> Result<Option<Value>, Refusal> {
        self.json_of(Query::get(self.service(), path), path).await
    }

    /// The same, for a fact that may be cached.
    pub async fn stable_json(&self, path: &str) -> Result<Option<Value>, Refusal> {
        self.json_of(Query::get(self.service(), path).stable(), path)
            .await
    }

    async fn json_of(&self, query: Query, path: &str) -> Result<Option<Value>, Refusal> {
        let answer = self.read(query).await?;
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
