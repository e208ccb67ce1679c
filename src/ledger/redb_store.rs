//! The embedded store.

use std::{collections::BTreeMap, fs::File};

use redb::{
    Database, ReadOnlyTable, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
};

use super::store::{Changes, Entries, LedgerError, Snapshot, Store};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");

/// redb's default is a gibibyte.
const CACHE_BYTES: usize = 32 * 1024 * 1024;

pub struct RedbStore(Database);

impl RedbStore {
    /// Takes the file's lock, so a second broker on the same state fails here.
    pub fn in_file(file: File) -> Result<Self, redb::Error> {
        Self::on(redb::backends::FileBackend::new(file))
    }

    pub fn on(backend: impl StorageBackend) -> Result<Self, redb::Error> {
        let store = Self(
            Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create_with_backend(backend)?,
        );
        store.commit(&Changes::new())?;
        Ok(store)
    }

    fn commit(&self, changes: &Changes) -> Result<(), redb::Error> {
        let mut transaction = self.0.begin_write()?;
        // One-phase commit trusts a checksum, and agents choose some of the bytes under it.
        transaction.set_two_phase_commit(true);
        let mut table = transaction.open_table(RECORDS)?;
        for (key, value) in changes {
            match value {
                Some(value) => table.insert(key.as_str(), value.as_slice())?,
                None => table.remove(key.as_str())?,
            };
        }
        drop(table);
        Ok(transaction.commit()?)
    }
}

impl Store for RedbStore {
    fn snapshot(&self) -> Result<Box<dyn Snapshot>, LedgerError> {
        let transaction = self.0.begin_read().map_err(LedgerError::new)?;
        Ok(Box::new(
            transaction.open_table(RECORDS).map_err(LedgerError::new)?,
        ))
    }

    fn save(&self, changes: &Changes) -> Result<(), LedgerError> {
        self.commit(changes).map_err(LedgerError::new)
    }
}

impl Snapshot for ReadOnlyTable<&'static str, &'static [u8]> {
    fn load(&self, key: &str) -> Result<Option<Vec<u8>>, LedgerError> {
        let value = ReadableTable::get(self, key).map_err(LedgerError::new)?;
        Ok(value.map(|value| value.value().to_vec()))
    }

    fn scan(&self, prefix: &str) -> Result<BTreeMap<String, Vec<u8>>, LedgerError> {
        let mut entries = BTreeMap::new();
        for entry in ReadableTable::range(self, prefix..).map_err(LedgerError::new)? {
            let (key, value) = entry.map_err(LedgerError::new)?;
            if !key.value().starts_with(prefix) {
                break;
            }
            entries.insert(key.value().to_owned(), value.value().to_vec());
        }
        Ok(entries)
    }

    fn last(&self, start: &str, end: &str, most: usize) -> Result<Entries, LedgerError> {
        let range = ReadableTable::range(self, start..end).map_err(LedgerError::new)?;
        let entries = range.rev().take(most).map(|entry| {
            let (key, value) = entry.map_err(LedgerError::new)?;
            Ok((key.value().to_owned(), value.value().to_vec()))
        });
        entries.collect()
    }
}
