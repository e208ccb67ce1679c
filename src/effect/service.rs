//! An upstream, as far as decisions need to know it.

use std::{sync::Arc, time::Duration};

use http::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{Item, Origin, RepoName, Target, names::BadName};

#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub name: Arc<str>,
    pub kind: ServiceKind,
    pub origin: Origin,
    /// The other hosts that it is served from, its API's first.
    pub siblings: Vec<Origin>,
    /// The path below which it is served, with no final slash.
    pub prefix: String,
    /// Only a service that the operator declared has a credential or a private address.
    pub declared: bool,
    pub idempotency: Option<ProviderKeys>,
    pub home: Home,
}

/// What the broker's environment says of a preset's service, besides its address.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Home {
    /// For its clients.
    pub variables: Vec<(String, String)>,
    /// For a grant that names none.
    pub project: Option<String>,
    pub region: Option<String>,
}

/// The provider applies a write only once for each key in `header`, for as long as `retention`.
#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProviderKeys {
    /// The header that carries the key (default: Idempotency-Key).
    #[schemars(with = "String")]
    #[serde(default = "usual_header", deserialize_with = "header_name")]
    pub header: HeaderName,
    /// How long the provider remembers a key, such as "24h".
    #[schemars(with = "String")]
    #[serde(deserialize_with = "super::limits::duration")]
    pub retention: Duration,
}

pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

fn usual_header() -> HeaderName {
    IDEMPOTENCY_KEY
}

fn header_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderName, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(serde::de::Error::custom)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ServiceKind {
    #[serde(alias = "forgejo")]
    Gitea,
    GitHub,
    GitLab,
    /// A git server with no API, such as `git http-backend`.
    Git,
    Http,
    /// A host and port that only tunnels reach.
    Tcp,
    Anthropic,
    OpenAi,
    Gemini,
    Vertex,
    Bedrock,
    /// A Python package index.
    #[serde(alias = "python", alias = "pypi")]
    Pip,
    Npm,
    /// A sparse Cargo index.
    Cargo,
    /// A Go module proxy.
    Go,
    /// A Go checksum database.
    SumDb,
    #[serde(alias = "gradle")]
    Maven,
    Apt,
    Jira,
}

impl ServiceKind {
    pub fn is_model(self) -> bool {
        use ServiceKind::{Anthropic, Bedrock, Gemini, OpenAi, Vertex};
        matches!(self, Anthropic | OpenAi | Gemini | Vertex | Bedrock)
    }

    pub fn is_registry(self) -> bool {
        use ServiceKind::{Apt, Cargo, Go, Maven, Npm, Pip, SumDb};
        matches!(self, Pip | Npm | Cargo | Go | SumDb | Maven | Apt)
    }
}

impl Service {
    pub fn declared(name: &str, kind: ServiceKind, origin: Origin, prefix: String) -> Self {
        let (origin, prefix) = match kind {
            ServiceKind::GitHub => github_home(origin, &prefix),
            _ => (origin, prefix),
        };
        let siblings = match (kind, origin.host()) {
            (ServiceKind::GitHub, "github.com") => [
                "api.github.com",
                "raw.githubusercontent.com",
                "codeload.github.com",
            ]
            .map(String::from)
            .into(),
            (ServiceKind::GitHub, host) if host.ends_with(".ghe.com") => {
                vec![format!("api.{host}")]
            }
            _ => Vec::new(),
        };
        Self {
            name: name.into(),
            kind,
            origin,
            siblings: siblings
                .iter()
                .flat_map(|host| Origin::parse(true, host))
                .collect(),
            prefix,
            declared: true,
            idempotency: None,
            home: Home::default(),
        }
    }
    /// A host that only a grant or a redirect names.
    pub fn undeclared(origin: Origin) -> Self {
        Self {
            name: origin.to_string().into(),
            kind: ServiceKind::Http,
            origin,
            siblings: Vec::new(),
            prefix: String::new(),
            declared: false,
            idempotency: None,
            home: Home::default(),
        }
    }

    pub fn is_forge(&self) -> bool {
        use ServiceKind::{Git, GitHub, GitLab, Gitea};
        matches!(self.kind, Gitea | GitHub | GitLab | Git)
    }

    /// With no final slash.
    pub fn url(&self) -> String {
        format!("{}{}", self.origin, self.prefix)
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        std::iter::once(&self.origin).chain(&self.siblings)
    }

    pub fn is_at(&self, origin: &Origin) -> bool {
        self.origins().any(|own| own == origin)
    }

    /// Where a forge's REST API is: its origin, and its root below [`Self::prefix`].
    pub fn api(&self) -> (&Origin, &'static str) {
        match (self.siblings.first(), self.kind) {
            (Some(origin), _) => (origin, ""),
            (None, ServiceKind::Gitea) => (&self.origin, "/api/v1"),
            (None, ServiceKind::GitHub) => (&self.origin, "/api/v3"),
            (None, ServiceKind::GitLab) => (&self.origin, "/api/v4"),
            (None, _) => (&self.origin, ""),
        }
    }

    /// The path of GitHub's GraphQL API, at the origin of its REST API.
    pub fn graphql_path(&self) -> String {
        let root = if self.siblings.is_empty() { "/api" } else { "" };
        format!("{}{root}/graphql", self.prefix)
    }

    /// Only GitLab numbers pull requests apart from issues.
    pub fn pull_request(&self, number: u64) -> Item {
        match self.kind {
            ServiceKind::GitLab => Item::MergeRequest(number),
            _ => Item::Issue(number),
        }
    }

    /// Forges ignore letter case; a plain git server's disk may not.
    pub fn repo(&self, name: &str) -> Result<RepoName, BadName> {
        match self.kind {
            ServiceKind::Git => name.parse(),
            _ => name.to_ascii_lowercase().parse(),
        }
    }

    /// For the name under which a forge keeps a repository's wiki or designs, that repository's.
    pub fn main_repo<'n>(&self, name: &'n str) -> Option<&'n str> {
        let suffixes: &[&str] = match self.kind {
            ServiceKind::GitLab => &[".wiki", ".design"],
            ServiceKind::GitHub | ServiceKind::Gitea => &[".wiki"],
            _ => &[],
        };
        suffixes.iter().find_map(|suffix| name.strip_suffix(suffix))
    }

    /// The part of the path below this service, if the request is for it.
    pub fn locate<'t>(&self, origin: &Origin, target: &'t Target) -> Option<&'t str> {
        let below = target.path().strip_prefix(&self.prefix)?;
        (self.is_at(origin) && (below.is_empty() || below.starts_with('/'))).then_some(below)
    }
}

/// Operators often give the address of GitHub's API for that of GitHub.
fn github_home(origin: Origin, prefix: &str) -> (Origin, String) {
    let host = origin.host().strip_prefix("api.");
    let home = host.filter(|host| *host == "github.com" || host.ends_with(".ghe.com"));
    let home = home.and_then(|host| Origin::parse(true, host).ok());
    let prefix = prefix.strip_suffix("/api/v3").unwrap_or(prefix);
    (home.unwrap_or(origin), prefix.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn github_may_be_named_by_its_apis_address() {
        for (host, prefix, home, api) in [
            ("api.github.com", "", "github.com", "api.github.com"),
            ("api.acme.ghe.com", "", "acme.ghe.com", "api.acme.ghe.com"),
            ("acme.ghe.com", "", "acme.ghe.com", "api.acme.ghe.com"),
            (
                "api.example.test",
                "/api/v3",
                "api.example.test",
                "api.example.test/api/v3",
            ),
        ] {
            let origin = Origin::parse(true, host).unwrap();
            let service = Service::declared("github", ServiceKind::GitHub, origin, prefix.into());
            let (origin, root) = service.api();
            assert_eq!(service.origin.host(), home);
            assert_eq!(format!("{}{}{root}", origin.host(), service.prefix), api);
        }
    }
}
