//! The store that several nodes share.
//!
//! A node runs its transitions on what it believes, and then one statement locks every row that they
//! touched, checks the beliefs, and saves. So nothing is decided from a cache, and as a rule no lock
//! is held while a node thinks.

mod commit;
mod connect;
mod draft;
mod pulse;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use deadpool_postgres::{Object, Pool};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio_postgres::Row;

pub use connect::Database;

use super::{
    Result,
    store::{Cluster, Entries, LedgerError, Node, Pulse, Snapshot, Store, Work},
};

/// For one exchange with the database.
const PATIENCE: Duration = Duration::from_secs(5);
const READERS: usize = 8;
const KEYS_IN_A_QUESTION: usize = 4096;

pub struct PostgresStore {
    node: Node,
    readers: Pool,
    committer: Mutex<commit::Committer>,
    watcher: Arc<pulse::Watcher>,
    io: Io,
    /// The store's own, since its callers block and may outlive the broker's.
    runtime: Option<Runtime>,
}

impl PostgresStore {
    /// Makes its tables if they are not there, and joins the nodes. It blocks.
    pub fn open(database: Database) -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime
            .worker_threads(1)
            .thread_name("postgres")
            .enable_all();
        let runtime = runtime.build().map_err(LedgerError::new)?;
        let database = database.with_defaults();
        let (node, io) = (Node(fastrand::i32(1..)), Io(runtime.handle().clone()));
        let store = Self {
            node,
            readers: database.pool(READERS)?,
            committer: commit::Committer::new(database.pool(1)?).into(),
            watcher: pulse::Watcher::new(database, node).into(),
            io,
            runtime: Some(runtime),
        };
        let client = store.io.wait(store.readers.get())?;
        store
            .io
            .wait(client.batch_execute(include_str!("schema.sql")))?;
        store.io.wait(store.watcher.beat())?;
        Ok(store)
    }
}

impl Store for PostgresStore {
    fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        let client = self.io.wait(self.readers.get())?;
        let reading = Reading {
            client: Some(client),
            io: self.io.clone(),
        };
        // A backup may be slow to take what it is given.
        let begin = "begin isolation level repeatable read read only;
                     set local idle_in_transaction_session_timeout = '10min'";
        self.io.wait(reading.client()?.batch_execute(begin))?;
        Ok(Box::new(reading))
    }

    fn transact(&self, work: &mut Work<'_>) -> Result<()> {
        self.committer.lock().transact(self, work)
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}

impl Cluster for PostgresStore {
    fn node(&self) -> Node {
        self.node
    }

    fn peers(&self) -> Vec<Node> {
        self.watcher.peers.lock().clone()
    }

    fn pulse(&self) -> BoxFuture<'static, Result<Pulse>> {
        let watcher = self.watcher.clone();
        let beat = self
            .io
            .0
            .spawn(async move { patiently(watcher.beat()).await });
        Box::pin(async { beat.await.map_err(LedgerError::new)? })
    }
}

impl Drop for PostgresStore {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[derive(Clone)]
struct Io(Handle);

impl Io {
    fn wait<T, E: std::error::Error>(
        &self,
        exchange: impl Future<Output = std::result::Result<T, E>>,
    ) -> Result<T> {
        self.0.block_on(patiently(exchange))
    }

    /// Its value and its stamp.
    fn row(&self, client: &Object, key: &str) -> Result<Option<Row>> {
        let query = "select value, stamp from effectgate_records where key = $1";
        let statement = self.wait(client.prepare_cached(query))?;
        self.wait(client.query_opt(&statement, &[&key.as_bytes()]))
    }

    /// The key, the value and the stamp of each row whose key starts with `prefix`.
    fn range(&self, client: &Object, prefix: &str) -> Result<Vec<Row>> {
        let query = "select key, value, stamp from effectgate_records
                     where key >= $1 and key < $1 || '\\xff'::bytea";
        let statement = self.wait(client.prepare_cached(query))?;
        self.wait(client.query(&statement, &[&prefix.as_bytes()]))
    }
}

async fn patiently<T, E: std::error::Error>(
    exchange: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, exchange).await;
    (answer.map_err(|_| silence())?).map_err(|error| failure(&error))
}

fn silence() -> LedgerError {
    LedgerError::new(format!("the database gave no answer in {PATIENCE:?}"))
}

/// The libraries' own messages say little more than "db error".
fn failure(mut error: &dyn std::error::Error) -> LedgerError {
    while let Some(cause) = error.source() {
        error = cause;
    }
    LedgerError::new(error)
}

fn key_of(row: &Row, column: usize) -> String {
    String::from_utf8_lossy(row.get(column)).into_owned()
}

struct Reading {
    /// `None` only as it is dropped.
    client: Option<Object>,
    io: Io,
}

impl Reading {
    fn client(&self) -> Result<&Object> {
        (self.client.as_ref()).ok_or_else(|| LedgerError::new("the snapshot has ended"))
    }
}

impl Snapshot for Reading {
    fn load(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let row = self.io.row(self.client()?, key)?;
        Ok(row.map(|row| row.get(0)))
    }

    fn load_each(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let query = "select (select value from effectgate_records r where r.key = wanted.key)
                     from unnest($1::bytea[]) with ordinality as wanted (key, place) order by place";
        let (client, mut values) = (self.client()?, Vec::new());
        let statement = self.io.wait(client.prepare_cached(query))?;
        for some in keys.chunks(KEYS_IN_A_QUESTION) {
            let some = Vec::from_iter(some.iter().map(String::as_bytes));
            let rows = self.io.wait(client.query(&statement, &[&some]))?;
            values.extend(rows.iter().map(|row| row.get::<_, Option<Vec<u8>>>(0)));
        }
        Ok(values)
    }

    fn scan(&self, prefix: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        let rows = self.io.range(self.client()?, prefix)?;
        Ok(rows
            .iter()
            .map(|row| (key_of(row, 0), row.get(1)))
            .collect())
    }

    fn last(&self, start: &str, end: &str, most: usize) -> Result<Entries> {
        let query = "select key, value from effectgate_records
                     where key >= $1 and key < $2 order by key desc limit $3";
        let (client, most) = (self.client()?, i64::try_from(most).unwrap_or(i64::MAX));
        let statement = self.io.wait(client.prepare_cached(query))?;
        let rows = self
            .io
            .wait(client.query(&statement, &[&start.as_bytes(), &end.as_bytes(), &most]))?;
        Ok(rows
            .iter()
            .map(|row| (key_of(row, 0), row.get(1)))
            .collect())
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let Some(client) = self.client.take() else {
            return;
        };
        self.io.0.spawn(async move {
            if patiently(client.batch_execute("rollback")).await.is_err() {
                drop(Object::take(client));
            }
        });
    }
}
