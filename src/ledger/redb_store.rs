//! The embedded store.

use std::{
    collections::BTreeMap,
    fs::File,
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use redb::{
    Database, ReadOnlyTable, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
    backends::FileBackend,
};

use super::store::{Changes, Entries, LedgerError, Snapshot, Store, Work};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");

/// redb's default is a gibibyte.
const CACHE_BYTES: usize = 32 * 1024 * 1024;

const REOPEN_AFTER: Duration = Duration::from_secs(1);

pub struct RedbStore {
    /// After an I/O error redb refuses everything, until it is opened again.
    database: RwLock<Result<Database, (Instant, LedgerError)>>,
    file: Option<File>,
}

impl RedbStore {
    /// Takes the file's lock, so a second broker on the same state fails here.
    pub fn in_file(file: File) -> Result<Self, redb::Error> {
        let mut store = Self::on(FileBackend::new(file.try_clone()?))?;
        store.file = Some(file);
        Ok(store)
    }

    pub fn on(backend: impl StorageBackend) -> Result<Self, redb::Error> {
        Ok(Self {
            database: RwLock::new(Ok(open(backend)?)),
            file: None,
        })
    }

    fn with<T>(
        &self,
        act: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> Result<T, LedgerError> {
        let is_due = |database: &Result<_, (Instant, _)>| {
            database
                .as_ref()
                .is_err_and(|(since, _)| since.elapsed() > REOPEN_AFTER)
        };
        if let Some(file) = self.file.as_ref().filter(|_| is_due(&self.database.read())) {
            let database = &mut *self.database.write();
            if is_due(database) {
                let reopen = || open(FileBackend::new(file.try_clone()?));
                *database = reopen().map_err(|error| (Instant::now(), LedgerError::new(error)));
            }
        }
        let result = match &*self.database.read() {
            Ok(database) => act(database),
            Err((_, error)) => return Err(error.clone()),
        };
        result.map_err(|error| {
            if matches!(error, redb::Error::Io(_) | redb::Error::PreviousIo) {
                *self.database.write() = Err((Instant::now(), LedgerError::new(&error)));
            }
            LedgerError::new(error)
        })
    }
}

impl Store for RedbStore {
    fn snapshot(&self) -> Result<Box<dyn Snapshot>, LedgerError> {
        let table = self.with(|database| Ok(database.begin_read()?.open_table(RECORDS)?))?;
        Ok(Box::new(table))
    }

    /// Only the ledger's one writer calls it, so nothing can come between the reading and the saving.
    fn transact(&self, work: &mut Work<'_>) -> Result<(), LedgerError> {
        let changes = work(&*self.snapshot()?);
        if changes.is_empty() {
            return Ok(());
        }
        self.with(|database| commit(database, &changes))
            .map_err(LedgerError::in_doubt)
    }
}

fn open(backend: impl StorageBackend) -> Result<Database, redb::Error> {
    let database = Database::builder()
        .set_cache_size(CACHE_BYTES)
        .create_with_backend(backend)?;
    if database.begin_read()?.open_table(RECORDS).is_err() {
        commit(&database, &Changes::new())?;
    }
    Ok(database)
}

fn commit(database: &Database, changes: &Changes) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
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
