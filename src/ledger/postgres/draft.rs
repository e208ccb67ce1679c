//! One run of a group's transitions on what this node believes, with a note of all that they read.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use deadpool_postgres::Object;
use jiff::Timestamp;

use super::{Io, key_of};
use crate::{
    effect::Digest,
    ledger::{
        Result,
        store::{Changes, Entries, LedgerError, Node, Place, Snapshot},
    },
};

/// The database has room for some thousands of locks, so past this a group takes one on everything.
const MOST_LOCKS: usize = 1024;
/// Every commit takes it, if only shared. `pg_locks` shows it as class 2147483648, object 0.
const EVERYTHING: i64 = i64::MIN;

/// A row's value and its stamp.
pub type Version = (Arc<[u8]>, i64);

/// Rows as this node last knew them. Any other row is taken to be absent, as a new id's is.
pub type Beliefs = moka::sync::Cache<String, Version>;

pub struct Draft<'a> {
    pub io: &'a Io,
    pub client: &'a Object,
    pub beliefs: &'a Beliefs,
    /// What the database has said during this group's tries, which a full cache can't drop.
    pub corrections: &'a HashMap<String, Option<Version>>,
    pub node: Node,
    pub time: Timestamp,
    pub gone: &'a [Node],
    pub read: RefCell<Read>,
    /// Once it is set nothing more is asked, since each question might wait out the same silence.
    pub failure: OnceCell<LedgerError>,
}

#[derive(Default)]
pub struct Read {
    /// With no stamp, the row was taken to be absent.
    pub rows: BTreeMap<String, Option<i64>>,
    /// How many rows each prefix had. Each of them is among `rows`, so an equal count means the same rows.
    pub ranges: BTreeMap<String, i64>,
}

impl Snapshot for Draft<'_> {
    fn load(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let known = self.corrections.get(key).cloned();
        Ok(self.noted(key, known.unwrap_or_else(|| self.beliefs.get(key))))
    }

    fn load_expected(&self, key: &str) -> Result<Option<Vec<u8>>> {
        if let Some(known) = self
            .corrections
            .get(key)
            .cloned()
            .or_else(|| self.beliefs.get(key).map(Some))
        {
            return Ok(self.noted(key, known));
        }
        let row = self.ask(|| self.io.row(self.client, key))?;
        let version = row.map(|row| (row.get::<_, &[u8]>(0).into(), row.get(1)));
        if let Some(version) = version.clone() {
            self.beliefs.insert(key.into(), version);
        }
        Ok(self.noted(key, version))
    }

    fn scan(&self, prefix: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut entries = BTreeMap::new();
        for row in self.ask(|| self.io.range(self.client, prefix))? {
            self.note(&key_of(&row, 0), Some(row.get(2)));
            entries.insert(key_of(&row, 0), row.get(1));
        }
        // A list that was seen at two lengths gets one that no list has.
        let (ranges, count) = (&mut self.read.borrow_mut().ranges, entries.len() as i64);
        let first = ranges.entry(prefix.into()).or_insert(count);
        if *first != count {
            *first = -1;
        }
        Ok(entries)
    }

    fn last(&self, _: &str, _: &str, _: usize) -> Result<Entries> {
        Err(LedgerError::new("a transition can't read by pages"))
    }

    fn place(&self) -> Option<Place<'_>> {
        Some(Place {
            node: self.node,
            time: self.time,
            gone: self.gone,
        })
    }
}

impl Draft<'_> {
    fn ask<T>(&self, question: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None => question().map_err(|error| self.failure.get_or_init(|| error).clone()),
        }
    }

    fn noted(&self, key: &str, version: Option<Version>) -> Option<Vec<u8>> {
        self.note(key, version.as_ref().map(|(_, stamp)| *stamp));
        version.map(|(value, _)| value.to_vec())
    }

    /// A row that was seen in two versions gets a stamp that no commit draws.
    fn note(&self, key: &str, stamp: Option<i64>) {
        let rows = &mut self.read.borrow_mut().rows;
        let first = rows.entry(key.into()).or_insert(stamp);
        if *first != stamp {
            *first = Some(0);
        }
    }
}

impl Read {
    /// In the order in which every node takes them, each with whether it is exclusive. A lock on a
    /// key, unlike one on a row, can be had while the row is absent.
    pub fn locks(&self, changes: &Changes) -> BTreeMap<i64, bool> {
        let mut locks = BTreeMap::from([(EVERYTHING, false)]);
        let read = self.rows.keys().chain(self.ranges.keys());
        locks.extend(read.map(|key| (lock(key), false)));
        locks.extend(changes.keys().map(|key| (lock(key), true)));
        if locks.len() > MOST_LOCKS {
            return [(EVERYTHING, true)].into();
        }
        locks
    }
}

/// The entries of one list share a lock, which therefore keeps new ones out of a scan.
fn lock(key: &str) -> i64 {
    let digest = Digest::of([key.split('\0').next().unwrap_or_default()]);
    let start = digest.as_ref().first_chunk().copied();
    i64::from_be_bytes(start.unwrap_or_default())
}
