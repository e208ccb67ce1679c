//! All that the ledger asks of storage: consistent reads, and saves that are atomic and durable.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    sync::Arc,
};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::GrantId;
use crate::effect::{Code, Refusal};

/// New values by key; `None` removes one.
pub type Changes = BTreeMap<String, Option<Vec<u8>>>;

/// A commit to a shared store is closed once it is this large, since it has a second to get there.
pub const ENOUGH_BYTES: usize = 2 * 1024 * 1024;

pub fn bytes_in(changes: &Changes) -> usize {
    changes.values().flatten().map(Vec::len).sum()
}

/// Works out changes from what it reads. It may be run several times, and only its last run counts.
pub type Work<'a> = dyn FnMut(&dyn Snapshot) -> Changes + 'a;

pub trait Store: Send + Sync {
    fn snapshot(&self) -> Result<Box<dyn Snapshot>, LedgerError>;

    /// Saves all of the changes or none, as if nothing else ran meanwhile. After `Ok` they survive
    /// a loss of power.
    fn transact(&self, work: &mut Work<'_>) -> Result<(), LedgerError>;

    /// Set if other nodes may share the store.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }
}

pub trait Snapshot {
    fn load(&self, key: &str) -> Result<Option<Vec<u8>>, LedgerError>;

    /// For a key that another record points to, so that it is not worth guessing it to be absent.
    fn load_expected(&self, key: &str) -> Result<Option<Vec<u8>>, LedgerError> {
        self.load(key)
    }

    fn load_each(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>, LedgerError> {
        keys.iter().map(|key| self.load(key)).collect()
    }

    /// The entries whose keys start with `prefix`. In a transaction, another node's new entry is
    /// sure to be noticed only if the prefix names one list, by having a zero byte in it.
    fn scan(&self, prefix: &str) -> Result<BTreeMap<String, Vec<u8>>, LedgerError>;

    /// The last `most` entries with keys from `start` up to but not including `end`, last first.
    fn last(&self, start: &str, end: &str, most: usize) -> Result<Entries, LedgerError>;

    /// Set in a transaction on a shared store.
    fn place(&self) -> Option<Place<'_>> {
        None
    }
}

/// Where and when a transaction runs.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub node: Node,
    /// The store's own.
    pub time: Timestamp,
    /// Nodes that have died. The transaction must deal with what they left.
    pub gone: &'a [Node],
}

pub trait Cluster: Sync {
    fn node(&self) -> Node;

    /// The other nodes that lived at the last pulse.
    fn peers(&self) -> Vec<Node>;

    /// Shows that this node lives. One that stops asking is taken for dead.
    fn pulse(&self) -> BoxFuture<'static, Result<Pulse, LedgerError>>;
}

/// One run of one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Node(pub(super) i32);

pub struct Pulse {
    /// All since the last pulse, unless there was a gap.
    pub news: Vec<News>,
    pub is_after_gap: bool,
    /// The other nodes that live.
    pub peers: Vec<Node>,
    pub has_lost_a_peer: bool,
}

/// A change that other nodes must not wait to stumble on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// It was issued or revoked.
    Grant(GrantId),
    Waiting,
    Unknown,
    Label,
}

impl News {
    pub(super) fn of(key: &str) -> Option<Self> {
        Some(match key.split_once('/')? {
            ("standing", id) => Self::Grant(id.to_owned().into()),
            ("unannounced", _) => Self::Waiting,
            ("unresolved", _) => Self::Unknown,
            ("notice", "label") => Self::Label,
            _ => return None,
        })
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n-{:08x}", self.0)
    }
}

pub type Entries = Vec<(String, Vec<u8>)>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct LedgerError {
    cause: Arc<str>,
    /// The changes may have been saved all the same.
    pub(super) is_in_doubt: bool,
}

impl LedgerError {
    pub fn new(cause: impl Display) -> Self {
        Self {
            cause: cause.to_string().into(),
            is_in_doubt: false,
        }
    }

    #[must_use]
    pub(super) fn in_doubt(self) -> Self {
        Self {
            is_in_doubt: true,
            ..self
        }
    }
}

impl From<LedgerError> for Refusal {
    fn from(error: LedgerError) -> Self {
        tracing::error!(%error, "the ledger failed");
        let message = format!("The ledger is not working ({error}), so nothing was sent.");
        Self {
            retry_after: Some(5),
            ..Self::new(Code::NotRecorded, message)
                .next("Send the same request again in a while. If it goes on, tell the operator.")
        }
    }
}
