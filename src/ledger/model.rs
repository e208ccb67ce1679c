//! What is stored. These names and fields are format 1: change them only with a migration.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use http::{HeaderName, HeaderValue, StatusCode};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Result,
    records::{Record, from_json, to_json},
    store::{LedgerError, Node},
};
use crate::{
    dialect::{Answer, Made},
    effect::{Branch, Code, Digest, Effect, Refusal, Revision, Rfc3339, TaskName},
    grant::{BranchState, GrantSource, Label, Own, Retry},
};

macro_rules! identifier {
    ($name:ident) => {
        #[derive(
            Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
        )]
        pub struct $name(Arc<str>);

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.trim().into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

identifier!(GrantId);
identifier!(EffectId);
identifier!(RequestId);
identifier!(ApprovalId);

/// Sorts by time, which keeps lists in order and new records together on disk.
fn timed(letter: char, now: Timestamp) -> Arc<str> {
    let (time, random) = (now.as_microsecond(), fastrand::u64(..1 << 40));
    format!("{letter}-{time:014x}{random:010x}").into()
}

impl GrantId {
    pub fn new(now: Timestamp) -> Self {
        Self(timed('g', now))
    }
}

impl RequestId {
    /// 160 bits, since the agent chooses both of two requests that it would like to collide.
    pub(super) fn of(digest: Digest) -> Self {
        Self(format!("w-{:.40}", digest.to_string()).into())
    }
}

impl ApprovalId {
    pub(super) fn numbered(within_task: usize) -> Self {
        Self(format!("a-{within_task:04}").into())
    }

    pub(super) fn of(review: Digest) -> Self {
        Self(format!("a-forge-{:.16}", review.to_string()).into())
    }
}

impl EffectId {
    pub fn new(now: Timestamp) -> Self {
        Self(timed('e', now))
    }

    /// Hidden in what a write creates, so that it can be found after a lost answer.
    pub fn marker(&self) -> String {
        format!("<!-- effectgate:{self} -->")
    }
}

/// Whether a grant is still in force. Small, since every admission reads it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub task: TaskName,
    pub expires_at: Timestamp,
    pub revoked: bool,
    #[serde(default)]
    pub revoked_at: Option<Timestamp>,
}

impl Standing {
    pub fn check(
        expires_at: Timestamp,
        revoked: bool,
        now: Timestamp,
    ) -> std::result::Result<(), Refusal> {
        let refusal = if revoked {
            Refusal::new(Code::GrantRevoked, "This task's grant was revoked.").by("grant")
        } else if now >= expires_at {
            Refusal::new(
                Code::GrantExpired,
                format!("This task's grant expired at {expires_at:.0}."),
            )
            .by("ttl")
        } else {
            return Ok(());
        };
        Err(refusal.next("Stop, and report what is done. Only the operator can issue a new grant."))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantRecord {
    pub source: GrantSource,
    pub issued_at: Timestamp,
    /// By repository key.
    pub default_branches: BTreeMap<String, Branch>,
    #[serde(default)]
    pub run: super::Run,
    #[serde(default)]
    pub policy: Option<super::Policy>,
}

/// What outlives a task's attempts. It is never forgotten, so that no budget refills.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskRecord {
    /// The one grant that may write.
    pub latest: Option<GrantId>,
    /// When the last of its grants expires.
    pub ends_at: Timestamp,
    /// The task whose budgets this one draws on.
    pub parent: Option<TaskName>,
    /// Whether its grants must also be within the parent's.
    pub within_parent: bool,
    pub budgets: BTreeMap<Arc<str>, Account>,
    pub raises: Vec<Raise>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<super::ExceptionUse>,
    /// By repository key.
    pub repos: BTreeMap<String, RepoRecord>,
    /// Forge effects whose outcome is unknown, which a look-up may yet settle.
    pub unresolved: Vec<EffectId>,
    pub expired_effects: u64,
    /// For a revision, the time up to which reviews on the forge do not count, seen yet or not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reviews_void_until: BTreeMap<Revision, Timestamp>,
    /// Gained by its own requests. It carries its ancestors' too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<Label>,
    /// Those that any of its grants has had a rule for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub labels_in_use: BTreeSet<Label>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    /// With what the task's descendants have spent.
    pub spent: u32,
    /// The limit as the task first had it, and as its latest grant has it.
    pub first: u32,
    pub asked: u32,
    /// What grants allowed when an operator raised it, and to what. A grant for less undoes that.
    pub raised: Option<(u32, u32)>,
    /// The parent's budget that covers this one, where that has another name.
    pub draws_on: Option<Arc<str>>,
    /// For an `[[http]]` rule, the write routes that it last had.
    pub routes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Raise {
    pub budget: Arc<str>,
    pub from: u32,
    pub to: u32,
    /// Who, and why.
    pub note: String,
    #[schemars(with = "Rfc3339")]
    pub at: Timestamp,
}

/// One unit of one task's budget.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charge {
    pub task: TaskName,
    pub budget: Arc<str>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RepoRecord {
    /// By full ref.
    pub branches: BTreeMap<String, BranchState>,
    pub own: Own,
    pub pushes: u32,
    /// Where the base was at the last of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Revision>,
}

impl TaskRecord {
    /// The record of the repository that an effect is in.
    pub(super) fn repo_of(&mut self, service: &str, effect: &Effect) -> Option<&mut RepoRecord> {
        Some(self.repos.entry(effect.repo()?.key(service)).or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Dispatched,
    Committed,
    /// Certainly not applied.
    Failed,
    Unknown,
    /// Applied, and then undone by another effect.
    Compensated,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EffectRecord {
    pub id: EffectId,
    pub task: TaskName,
    pub grant: GrantId,
    pub service: Arc<str>,
    pub effect: Arc<Effect>,
    pub state: State,
    pub created_at: Timestamp,
    pub settled_at: Option<Timestamp>,
    pub status: Option<u16>,
    pub made: Made,
    /// Who or what settled it after it was unknown, and why.
    pub note: Option<String>,
    pub author: Option<String>,
    /// It carried text, which is not kept, so the state of an object can't show that it was applied.
    pub has_text: bool,
    /// The form of the route that its stored answer came over.
    pub form: Option<Digest>,
    /// The effect that this one compensates for.
    pub undoes: Option<EffectId>,
    /// The tip of the base that a push was checked against.
    pub(super) base: Option<Revision>,
    /// The approvals and checks that it was admitted on.
    pub backing: Option<Box<super::Backing>>,
    /// Until when sending it again can't apply it twice.
    pub resend_until: Option<Timestamp>,
    /// On a shared store, the node that last sent it or replayed it.
    pub node: Option<Node>,
    pub charges: Vec<Charge>,
    pub(super) retry: Retry,
    /// The task, the service and the parsed effect.
    pub(super) fingerprint: Digest,
    /// The task and the client's `Idempotency-Key`.
    pub(super) key: Option<Digest>,
    pub(super) resource: Option<Digest>,
    /// How often the task had pushed to this repository before.
    pub(super) pushes: u32,
    /// How often it was sent again while unknown. A rejection then says nothing of the first time.
    pub(super) resent: u32,
    /// No client has been told that it was applied.
    pub(super) client_left: bool,
}

impl EffectRecord {
    /// Each node's open effects are a list of their own.
    pub(super) fn open_key(&self) -> String {
        match self.node {
            Some(node) => format!("{node}\0{}", self.id),
            None => self.id.to_string(),
        }
    }

    /// Whether the ledger must know if this effect's client got its answer.
    pub(super) fn tracks_delivery(&self) -> bool {
        self.key.is_none() && self.retry == Retry::NewUnlessAbandoned
    }
}

/// The effect that a key, or a fingerprint, stands for.
#[derive(Serialize, Deserialize)]
pub struct Claim(pub EffectId);

/// The effect in flight or unknown that keeps other writes from a resource.
#[derive(Serialize, Deserialize)]
pub struct Hold(pub EffectId);

/// Effects with one fingerprint whose clients never learnt the outcome, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Unanswered(pub Vec<EffectId>);

/// An effect that a restart would have to deal with.
#[derive(Serialize, Deserialize)]
pub struct Open(pub EffectId);

/// The index of effects by task.
#[derive(Serialize, Deserialize)]
pub struct Listed(pub EffectId);

/// The index of unknown effects that a look-up may settle.
#[derive(Serialize, Deserialize)]
pub struct Unresolved(pub EffectId);

/// The index of the other unknown effects, which is only counted.
#[derive(Serialize, Deserialize)]
pub struct Doubted(pub EffectId);

/// The index of grants by task.
#[derive(Serialize, Deserialize)]
pub struct Attempt(pub GrantId);

/// A task that has records which will expire.
#[derive(Serialize, Deserialize)]
pub struct Due(pub TaskName);

/// The task that opened an issue or pull request, by repository key and item.
#[derive(Serialize, Deserialize)]
pub struct Maker(pub TaskName);

impl Maker {
    pub fn key(repo: &str, is_pull_request: bool, number: u64) -> String {
        format!("{repo}{}{number}", if is_pull_request { '!' } else { '#' })
    }
}

/// A task's latest refusals, oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Refused(pub Vec<RefusalNote>);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RefusalNote {
    #[schemars(with = "Rfc3339")]
    pub time: Timestamp,
    pub decision: String,
    pub code: String,
    pub message: String,
    pub next: Vec<String>,
}

macro_rules! json_records {
    ($($record:ty: $table:literal by $key:ty;)*) => {
        $(impl Record for $record {
            const TABLE: &'static str = $table;
            type Key = $key;

            fn encode(&self) -> Result<Vec<u8>> {
                to_json(self)
            }

            fn decode(bytes: &[u8]) -> Result<Self> {
                from_json(bytes)
            }
        })*
    };
}

json_records! {
    Standing: "standing" by GrantId;
    GrantRecord: "grant" by GrantId;
    TaskRecord: "task" by TaskName;
    EffectRecord: "effect" by EffectId;
    super::identities::Exchanged: "exchanged" by Digest;
    Claim: "claim" by Digest;
    Hold: "hold" by Digest;
    Unanswered: "unanswered" by Digest;
    Open: "open" by str;
    Listed: "listed" by str;
    Unresolved: "unresolved" by EffectId;
    Doubted: "doubted" by EffectId;
    Attempt: "attempt" by str;
    Due: "due" by TaskName;
    Maker: "maker" by str;
    Refused: "refused" by TaskName;
    super::Step: "step" by str;
    super::Tally: "tally" by TaskName;
    super::Waiting: "waiting" by RequestId;
    super::Approval: "approval" by str;
    super::Check: "check" by str;
    super::approvals::model::Asked: "asked" by str;
    super::approvals::model::Pending: "pending" by str;
    super::approvals::model::Unannounced: "unannounced" by RequestId;
    super::Stop: "stop" by str;
    super::approvers::Approver: "approver" by str;
    crate::effect::patch::Patch: "patch" by RequestId;
    super::lease::Leased: "lease" by str;
    super::MintRecord: "mint" by str;
    super::Sealed: "refresh" by str;
}

/// The status, a line for each header, an empty line, then the body as it is.
impl Record for Answer {
    const TABLE: &'static str = "answer";
    type Key = EffectId;

    fn encode(&self) -> Result<Vec<u8>> {
        let mut parts = vec![self.status.as_str().as_bytes(), b"\n"];
        for (name, value) in &self.headers {
            parts.extend([name.as_ref(), b":".as_slice(), value.as_bytes(), b"\n"]);
        }
        parts.extend([b"\n", &self.body[..]]);
        Ok(parts.concat())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let header = |line: &[u8]| {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            Some((
                HeaderName::from_bytes(name).ok()?,
                HeaderValue::from_bytes(&value[1..]).ok()?,
            ))
        };
        let answer = || {
            let (head, body) = bytes.split_at(memchr::memmem::find(bytes, b"\n\n")?);
            let mut lines = head.split(|byte| *byte == b'\n');
            Some(Self {
                status: StatusCode::from_bytes(lines.next()?).ok()?,
                headers: lines.map(header).collect::<Option<_>>()?,
                body: body[2..].to_vec().into(),
            })
        };
        answer().ok_or_else(|| LedgerError::new("a stored answer is damaged"))
    }
}
