//! The stores that the ledger's tests run on. `tests/run` sets `TEST_STORE` to each in turn.

use std::{collections::BTreeMap, env::var, sync::Arc};

use redb::backends::InMemoryBackend;

use super::support::Entries;
use crate::{
    config::StoreSettings,
    ledger::{
        PostgresStore, RedbStore, Result, Store,
        store::{Snapshot, Work},
    },
};

pub async fn holding(entries: Entries) -> Arc<dyn Store> {
    let opening = tokio::task::spawn_blocking(move || {
        let store: Arc<dyn Store> = match var("TEST_STORE").as_deref() {
            Ok("postgres") => Arc::new(Alone(new_database())),
            _ => Arc::new(RedbStore::on(InMemoryBackend::new()).unwrap()),
        };
        let rows = entries.0.into_iter().map(|(key, value)| (key, Some(value)));
        let rows = BTreeMap::from_iter(rows);
        store.transact(&mut |_| rows.clone()).unwrap();
        store
    });
    opening.await.unwrap()
}

fn new_database() -> PostgresStore {
    let name = format!("t{:x}", fastrand::u64(..));
    let server = format!(
        "postgres://operator@127.0.0.1:{}",
        var("TEST_POSTGRES_PORT").unwrap()
    );
    let mut psql = std::process::Command::new("psql");
    psql.args([
        "-qXc",
        &format!("create database {name}"),
        &format!("{server}/postgres"),
    ]);
    assert!(psql.status().unwrap().success());
    let url = format!("{server}/{name}?sslmode=disable");
    StoreSettings::parse(&url, ".".as_ref())
        .unwrap()
        .open()
        .unwrap()
}

/// Hides the database's time and its nodes, since these tests set the clock by hand.
struct Alone<S>(S);

impl Store for Alone<PostgresStore> {
    fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        self.0.snapshot()
    }

    fn transact(&self, work: &mut Work<'_>) -> Result<()> {
        self.0.transact(&mut |snapshot| work(&Alone(snapshot)))
    }
}

impl Snapshot for Alone<&dyn Snapshot> {
    fn load(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.load(key)
    }

    fn scan(&self, prefix: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        self.0.scan(prefix)
    }

    fn last(&self, start: &str, end: &str, most: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.0.last(start, end, most)
    }
}
