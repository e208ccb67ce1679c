//! What a request would do, whatever way it was spelled.

use std::{borrow::Cow, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Act, Commit, Digest, McpMessage, RepoName, Revision, Use, quoted};

/// The serialised form goes into refusals, the audit log and the ledger, so it leaves out
/// everything that the agent wrote freely.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Effect {
    /// A call that only an `[[http]]` rule can tell to be a read or a write.
    Http {
        method: String,
        #[serde(serialize_with = "start_only")]
        path: String,
    },
    Mcp(McpMessage),
    #[serde(rename = "websocket")]
    WebSocket {
        #[serde(serialize_with = "start_only")]
        path: String,
    },
    /// A connection to the service whose bytes are not read.
    Tunnel,
    /// A GET of exactly the URL that an allowed answer pointed to.
    Download,
    /// A client's request for a token, which gets the placeholder and goes nowhere.
    TokenExchange,
    /// The task asks where it stands.
    OwnStatus,
    /// An operator closes or deletes what an act made.
    Undo {
        repo: RepoName,
        of: String,
    },
    /// A read of a forge's API that shows these repositories and no other: none, for its version.
    ReadForge {
        repos: Vec<RepoName>,
    },
    Read {
        repo: RepoName,
    },
    /// A step before a push that changes nothing but needs the right to push.
    PreparePush {
        repo: RepoName,
    },
    Push {
        repo: RepoName,
        #[serde(serialize_with = "first_few")]
        updates: Vec<RefUpdate>,
    },
    /// A push of one commit that the forge makes itself.
    Commit {
        repo: RepoName,
        #[serde(flatten)]
        commit: Commit,
    },
    LfsObject {
        repo: RepoName,
        oid: Digest,
        size: u64,
    },
    /// It takes its `kind` from the act.
    #[serde(untagged)]
    Act {
        repo: RepoName,
        #[serde(flatten)]
        act: Act,
    },
    /// A request to a preset's service. It has a `kind` of its own.
    #[serde(untagged)]
    Use(Use),
}

/// One command of a push. `None` is "no such ref".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RefUpdate {
    #[serde(rename = "ref")]
    pub name: String,
    pub old: Option<Revision>,
    pub new: Option<Revision>,
}

impl Effect {
    pub fn repo(&self) -> Option<&RepoName> {
        match self {
            Self::Http { .. }
            | Self::Mcp(_)
            | Self::WebSocket { .. }
            | Self::Tunnel
            | Self::Download
            | Self::TokenExchange
            | Self::OwnStatus
            | Self::Use(_)
            | Self::ReadForge { .. } => None,
            Self::Read { repo }
            | Self::PreparePush { repo }
            | Self::Push { repo, .. }
            | Self::Commit { repo, .. }
            | Self::LfsObject { repo, .. }
            | Self::Undo { repo, .. }
            | Self::Act { repo, .. } => Some(repo),
        }
    }

    /// Whether it opens a connection that then carries anything.
    pub fn is_stream(&self) -> bool {
        matches!(self, Self::WebSocket { .. } | Self::Tunnel)
    }

    pub fn act(&self) -> Option<&Act> {
        match self {
            Self::Act { act, .. } => Some(act),
            _ => None,
        }
    }

    /// The refs that it moves, if it is a kind of push. `made` is the commit that the forge made.
    pub fn updates(&self, made: Option<Revision>) -> Option<Cow<'_, [RefUpdate]>> {
        match self {
            Self::Push { updates, .. } => Some(updates.into()),
            Self::Commit { commit, .. } => Some(vec![commit.update(made)].into()),
            _ => None,
        }
    }

    /// Whether doing it twice is the same as doing it once.
    pub fn is_idempotent(&self) -> bool {
        match self {
            // A push names the revision that it replaces, so only one of two can land.
            Self::Push { .. }
            | Self::Commit { .. }
            | Self::LfsObject { .. }
            | Self::Undo { .. } => true,
            Self::Http { method, .. } => matches!(method.as_str(), "PUT" | "DELETE"),
            // So does a merge.
            Self::Act { act, .. } => act.is_setter() || matches!(act, Act::Merge(_)),
            _ => self.is_stream(),
        }
    }

    /// What the agent wrote, each with the name of its field.
    pub fn texts(&self) -> Vec<(&'static str, &str)> {
        self.act().map(Act::texts).unwrap_or_default()
    }

    /// Equal for two spellings of one effect. Line endings and outer space are spelling.
    pub fn fingerprint(&self) -> Digest {
        if let Self::Act {
            repo,
            act: Act::Merge(merge),
        } = self
        {
            return merge.fingerprint(repo);
        }
        let fields = serde_json::to_string(self).unwrap_or_default();
        let texts = self.texts().into_iter();
        let texts =
            texts.map(|(field, text)| format!("{field}:{}", text.trim().replace("\r\n", "\n")));
        Digest::of(std::iter::once(fields).chain(texts))
    }
}

pub(super) fn start_only<S: serde::Serializer>(
    path: &str,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(super::clipped(path))
}

/// A mirror push can name a hundred thousand refs. A push that is allowed names one.
fn first_few<S: serde::Serializer>(
    updates: &[RefUpdate],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(updates.iter().take(20))
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { method, path } => write!(f, "{method} {}", quoted(path)),
            Self::Mcp(message) => message.fmt(f),
            Self::WebSocket { path } => write!(f, "a WebSocket at {}", quoted(path)),
            Self::Tunnel => write!(f, "a tunnel"),
            Self::OwnStatus => write!(f, "a read of the task's own status"),
            Self::Undo { repo, of } => write!(f, "the undo of {of} in {repo}"),
            Self::Use(asked) => asked.fmt(f),
            Self::Download => write!(f, "a download"),
            Self::TokenExchange => write!(f, "a token exchange"),
            Self::ReadForge { .. } => write!(f, "a read of the forge"),
            Self::Read { repo } => write!(f, "a read of {repo}"),
            Self::PreparePush { repo } => write!(f, "the start of a push to {repo}"),
            Self::Push { repo, updates } => {
                write!(f, "a push to {repo}")?;
                updates.iter().try_for_each(|update| write!(f, " {update}"))
            }
            Self::Commit { repo, commit } => write!(f, "a commit on {} in {repo}", commit.branch),
            Self::LfsObject { repo, oid, .. } => write!(f, "the LFS object {oid} in {repo}"),
            Self::Act { repo, act } => write!(f, "{} in {repo}", act.resource()),
        }
    }
}

impl fmt::Display for RefUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |id: Option<Revision>| id.map_or("none".into(), |id| id.short().to_string());
        let name = self.name.escape_debug();
        write!(f, "{name} {}..{}", side(self.old), side(self.new))
    }
}
