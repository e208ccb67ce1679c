//! An upstream, as far as decisions need to know it.

use std::sync::Arc;

use serde::Deserialize;

use super::{Origin, RepoName, Target, names::BadName};

#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub name: Arc<str>,
    pub kind: ServiceKind,
    pub origin: Origin,
    /// The path below which it is served, with no final slash.
    pub prefix: String,
    /// Only a service that the operator declared has a credential or a private address.
    pub declared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServiceKind {
    #[serde(alias = "forgejo")]
    Gitea,
    /// A git server with no API, such as `git http-backend`.
    Git,
    Http,
}

impl Service {
    /// A host that only a grant or a redirect names.
    pub fn undeclared(origin: Origin) -> Self {
        Self {
            name: origin.to_string().into(),
            kind: ServiceKind::Http,
            origin,
            prefix: String::new(),
            declared: false,
        }
    }

    pub fn is_forge(&self) -> bool {
        self.kind != ServiceKind::Http
    }

    /// Forges ignore letter case; a plain git server's disk may not.
    pub fn repo(&self, name: &str) -> Result<RepoName, BadName> {
        match self.kind {
            ServiceKind::Git => name.parse(),
            _ => name.to_ascii_lowercase().parse(),
        }
    }

    /// The part of the path below this service, if the request is for it.
    pub fn locate<'t>(&self, origin: &Origin, target: &'t Target) -> Option<&'t str> {
        let below = target.path().strip_prefix(&self.prefix)?;
        (*origin == self.origin && (below.is_empty() || below.starts_with('/'))).then_some(below)
    }
}
