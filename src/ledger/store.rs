//! All that the ledger asks of storage: consistent reads, and saves that are atomic and durable.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use crate::effect::{Code, Refusal};

/// New values by key; `None` removes one.
pub type Changes = BTreeMap<String, Option<Vec<u8>>>;

pub trait Store: Send + Sync {
    fn snapshot(&self) -> Result<Box<dyn Snapshot>, LedgerError>;

    /// Saves all of the changes or none. After `Ok` they survive a loss of power.
    fn save(&self, changes: &Changes) -> Result<(), LedgerError>;
}

pub trait Snapshot {
    fn load(&self, key: &str) -> Result<Option<Vec<u8>>, LedgerError>;

    /// The entries whose keys start with `prefix`.
    fn scan(&self, prefix: &str) -> Result<BTreeMap<String, Vec<u8>>, LedgerError>;

    /// The last `most` entries with keys from `start` up to but not including `end`, last first.
    fn last(&self, start: &str, end: &str, most: usize) -> Result<Entries, LedgerError>;
}

pub type Entries = Vec<(String, Vec<u8>)>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct LedgerError(Arc<str>);

impl LedgerError {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl From<LedgerError> for Refusal {
    fn from(error: LedgerError) -> Self {
        tracing::error!(%error, "the ledger failed");
        let message = format!("The ledger is not working ({error}), so nothing was sent.");
        Self::new(Code::NotRecorded, message)
            .next("Tell the operator, who must mend the disk and restart effectgate.")
    }
}
