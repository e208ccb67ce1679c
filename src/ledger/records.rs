//! Typed access to the store for one transition, whose changes count only if it succeeds.

use std::fmt::Display;

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Page, Result, format,
    store::{Changes, LedgerError, Node, Snapshot},
};

pub trait Record: Sized {
    const TABLE: &'static str;
    type Key: Display + ?Sized;

    fn encode(&self) -> Result<Vec<u8>>;
    fn decode(bytes: &[u8]) -> Result<Self>;
}

pub fn to_json(record: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(record).map_err(LedgerError::new)
}

pub fn from_json<R: DeserializeOwned>(bytes: &[u8]) -> Result<R> {
    serde_json::from_slice(bytes)
        .map_err(|error| LedgerError::new(format!("a record is damaged: {error}")))
}

pub struct Records<'a> {
    saved: &'a dyn Snapshot,
    /// What earlier transitions of the same commit changed.
    pending: &'a Changes,
    own: Changes,
}

impl<'a> Records<'a> {
    pub fn new(saved: &'a dyn Snapshot, pending: &'a Changes) -> Self {
        Self {
            saved,
            pending,
            own: Changes::new(),
        }
    }

    pub fn into_changes(self) -> Changes {
        self.own
    }

    /// `None` if the store is not shared.
    pub fn node(&self) -> Option<Node> {
        self.saved.place().map(|place| place.node)
    }

    /// A shared store's own time, where there is one. A node may have been paused since it read its clock.
    pub fn time(&self, callers: Timestamp) -> Timestamp {
        self.saved.place().map_or(callers, |place| place.time)
    }

    /// Tells other nodes that some task has gained a label.
    pub fn announce_label(&mut self) {
        self.own.insert("notice/label".into(), None);
    }

    /// Gives the store something to commit, and leaves nothing behind.
    pub fn touch(&mut self) {
        let node = self.node().map(|node| node.to_string()).unwrap_or_default();
        self.own.insert(format!("notice/touch{node}"), None);
    }

    pub fn get<R: Record>(&self, key: &R::Key) -> Result<Option<R>> {
        self.find(key, |key| self.saved.load(key))
    }

    /// Saved records, for the price of one question to the store.
    pub fn each_saved<R: Record>(&self, keys: &[R::Key]) -> Result<Vec<Option<R>>>
    where
        R::Key: Sized,
    {
        let keys = Vec::from_iter(keys.iter().map(|key| format!("{}/{key}", R::TABLE)));
        let decode = |value: Option<Vec<u8>>| value.as_deref().map(R::decode).transpose();
        self.saved
            .load_each(&keys)?
            .into_iter()
            .map(decode)
            .collect()
    }

    /// For a record that another one points to.
    pub fn require<R: Record>(&self, key: &R::Key) -> Result<R> {
        self.find(key, |key| self.saved.load_expected(key))?
            .ok_or_else(|| LedgerError::new(format!("the record {}/{key} is missing", R::TABLE)))
    }

    fn find<R: Record>(
        &self,
        key: &R::Key,
        load: impl FnOnce(&str) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<R>> {
        let key = format!("{}/{key}", R::TABLE);
        match self.own.get(&key).or_else(|| self.pending.get(&key)) {
            Some(changed) => changed.as_deref().map(R::decode).transpose(),
            None => load(&key)?.as_deref().map(R::decode).transpose(),
        }
    }

    pub fn scan<R: Record>(&self, prefix: &str) -> Result<Vec<R>> {
        let prefix = format!("{}/{prefix}", R::TABLE);
        let mut entries = self.saved.scan(&prefix)?;
        for (key, value) in self.pending.iter().chain(&self.own) {
            match value {
                Some(value) if key.starts_with(&prefix) => {
                    entries.insert(key.clone(), value.clone())
                }
                _ => entries.remove(key),
            };
        }
        entries.values().map(|bytes| R::decode(bytes)).collect()
    }

    /// Saved records, last first, each with the rest of its key. `before` is such a rest too.
    pub fn page<R: Record>(
        &self,
        prefix: &str,
        before: Option<&str>,
        most: usize,
    ) -> Result<Page<(String, R)>> {
        let start = format!("{}/{prefix}", R::TABLE);
        let end = format!("{start}{}", before.unwrap_or("\u{10ffff}"));
        let mut entries = self.saved.last(&start, &end, most + 1)?;
        let has_more = entries.len() > most;
        entries.truncate(most);
        let decode = |(key, bytes): (String, Vec<u8>)| {
            Ok((key[start.len()..].to_owned(), R::decode(&bytes)?))
        };
        let items: Vec<_> = entries.into_iter().map(decode).collect::<Result<_>>()?;
        let next = items
            .last()
            .filter(|_| has_more)
            .map(|(key, _)| key.clone());
        Ok(Page { items, next })
    }

    pub fn put<R: Record>(&mut self, key: &R::Key, record: &R) -> Result<()> {
        self.own
            .insert(format!("{}/{key}", R::TABLE), Some(record.encode()?));
        Ok(())
    }

    pub fn remove<R: Record>(&mut self, key: &R::Key) {
        self.own.insert(format!("{}/{key}", R::TABLE), None);
    }

    /// Marks a new ledger with this release's format, and refuses any other.
    pub fn claim_format(records: &mut Records<'_>) -> Result<()> {
        match records.saved.load(format::KEY)? {
            Some(mark) => format::check(&mark)?,
            None => drop(
                records
                    .own
                    .insert(format::KEY.into(), Some(format::FORMAT.into())),
            ),
        }
        Ok(())
    }
}
