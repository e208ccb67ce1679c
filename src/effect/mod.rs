//! The vocabulary that every layer shares: effects, names, revisions and refusals. No I/O.

mod act;
mod changed;
pub mod closing;
mod commit;
mod contents;
mod digest;
mod effects;
mod limits;
mod mcp;
mod merge;
mod names;
mod origin;
mod refusal;
mod remote;
mod revision;
mod rfc3339;
pub mod secrets;
mod service;
mod target;

pub use act::{Act, Extras, Item, Names, PullRequestEdit, ReviewVerdict};
pub use changed::ChangedPaths;
pub use commit::{Commit, FileEdit};
pub use contents::{Action, Change, Contents, Leak, Name, NewCommit, Place, Stray, Update};
pub use digest::Digest;
pub use effects::{Effect, RefUpdate};
pub use limits::{Limits, PushLimits, parse_duration};
pub use mcp::{McpMessage, McpSubject};
pub use merge::{Merge, MergeMethod, PullState};
pub use names::{BadName, Branch, RepoName, TaskName, clipped, quoted, shell_word};
pub use origin::{OWN_HOST, Origin};
pub use refusal::{Code, Refusal};
pub use remote::Remote;
pub use revision::Revision;
pub use rfc3339::Rfc3339;
pub use service::{IDEMPOTENCY_KEY, ProviderKeys, Service, ServiceKind};
pub use target::{Target, decoded};
