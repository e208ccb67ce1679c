//! Saves a group of transitions: runs it again for as long as it rests on something out of date,
//! and finds out what became of a commit whose answer was lost.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use deadpool_postgres::{Object, Pool};
use moka::policy::EvictionPolicy;
use tokio_postgres::{Row, error::SqlState, types::ToSql};

use super::{
    PATIENCE, PostgresStore,
    draft::{Beliefs, Draft, Read, Version},
    failure, key_of, silence,
};
use crate::ledger::{
    Result, clock,
    store::{Changes, LedgerError, News, Node, Work},
};

const BELIEVED_BYTES: u64 = 32 * 1024 * 1024;

/// After these, a group keeps its locks from one try to the next, so that busier nodes can't starve it.
const LIGHT_TRIES: u32 = 1;

const COMMIT: &str = "select * from effectgate_commit_1($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";

/// Ends each session that has the ledger's locks and has waited a second for its node. The server's
/// own timeouts miss one that waits for the rest of a request, or to be rid of a long answer.
const EVICT: &str = "
    select pg_terminate_backend(pid) from pg_stat_activity
      where datname = current_database() and usename = session_user and wait_event_type = 'Client'
        and state_change < clock_timestamp() - interval '1 second'
        and pid in (select pid from pg_locks
                    where locktype = 'advisory' and (classid, objid, objsubid) = (2147483648, 0, 1))";

pub struct Committer {
    pool: Pool,
    beliefs: Beliefs,
    /// Numbers each try, so that a lost one can be asked about.
    turn: i64,
}

/// What one group has learnt over its tries.
#[derive(Default)]
struct Group {
    corrections: HashMap<String, Option<Version>>,
    gone: Vec<Node>,
    misses: u32,
    is_holding_locks: bool,
}

enum Tried {
    Saved,
    Again,
    /// Certainly not saved.
    Failed(LedgerError),
    Lost(LedgerError),
}

impl Committer {
    pub fn new(pool: Pool) -> Self {
        let weight = |key: &String, (value, _): &Version| {
            u32::try_from(key.len() + value.len() + 128).unwrap_or(u32::MAX)
        };
        // Once full, the default policy would turn away the new effect that is about to be settled.
        let beliefs = Beliefs::builder().eviction_policy(EvictionPolicy::lru());
        let beliefs = beliefs.max_capacity(BELIEVED_BYTES);
        Self {
            pool,
            beliefs: beliefs.weigher(weight).build(),
            turn: 0,
        }
    }

    pub fn transact(&mut self, store: &PostgresStore, work: &mut Work<'_>) -> Result<()> {
        let (deadline, mut group) = (Instant::now() + PATIENCE, Group::default());
        let mut client = store.io.wait(self.pool.get())?;
        loop {
            let tried = self.attempt(store, &client, &mut group, work);
            let error = match tried {
                Tried::Saved => return Ok(()),
                Tried::Again if Instant::now() < deadline => continue,
                Tried::Again => {
                    LedgerError::new("the database is slow, or the records are too contended")
                }
                Tried::Failed(ref error) | Tried::Lost(ref error) => error.clone(),
            };
            // Closing the connection ends its transaction, whatever state that is in.
            drop(Object::take(client));
            match tried {
                Tried::Lost(_) => match self.was_saved(store) {
                    Some(true) => return Ok(()),
                    Some(false) if Instant::now() < deadline => {}
                    Some(false) => return Err(error),
                    None => return Err(error.in_doubt()),
                },
                _ => return Err(error),
            }
            group.is_holding_locks = false;
            client = store.io.wait(self.pool.get())?;
        }
    }

    fn attempt(
        &mut self,
        store: &PostgresStore,
        client: &Object,
        group: &mut Group,
        work: &mut Work<'_>,
    ) -> Tried {
        let mut draft = Draft {
            io: &store.io,
            client,
            beliefs: &self.beliefs,
            corrections: &group.corrections,
            node: store.node,
            time: clock::now(),
            gone: &group.gone,
            read: Default::default(),
            failure: Default::default(),
        };
        let changes = work(&draft);
        if let Some(error) = draft.failure.take() {
            return Tried::Failed(error);
        }
        let (time, read) = (draft.time.as_microsecond(), draft.read.into_inner());
        self.turn += 1;
        let proposal = Proposal {
            node: store.node,
            turn: self.turn,
            time,
            stamp: fastrand::i64(1..),
            read,
            changes,
        };
        let sending = async { tokio::time::timeout(PATIENCE, proposal.send(client, group)).await };
        let findings = match store.io.0.block_on(sending) {
            Ok(Ok(findings)) => findings,
            Ok(Err(error)) => return after_error(store, client, group, &error),
            Err(_) => return Tried::Lost(silence()),
        };
        for row in &findings {
            self.learn(group, row);
        }
        if !is_saved(&findings) {
            group.misses += 1;
            return Tried::Again;
        }
        for (key, value) in proposal.changes {
            self.believe(key, value.map(|value| (value.into(), proposal.stamp)));
        }
        Tried::Saved
    }

    fn learn(&self, group: &mut Group, finding: &Row) {
        match (finding.get(0), finding.get::<_, Option<i64>>(3)) {
            ("late", Some(microseconds)) => clock::set(microseconds),
            ("gone", Some(id)) => group.gone.extend(i32::try_from(id).map(Node)),
            ("row", stamp) => {
                let version = finding
                    .get::<_, Option<&[u8]>>(2)
                    .map(Into::into)
                    .zip(stamp);
                self.believe(key_of(finding, 1), version.clone());
                group.corrections.insert(key_of(finding, 1), version);
            }
            _ => {}
        }
    }

    fn believe(&self, key: String, version: Option<Version>) {
        match version {
            Some(version) => self.beliefs.insert(key, version),
            None => self.beliefs.invalidate(&key),
        }
    }

    /// Waits for the lost turn if it is under way, and otherwise bars it. `None` if the database
    /// can't be asked, or has given this node up for dead.
    fn was_saved(&self, store: &PostgresStore) -> Option<bool> {
        let query =
            "update effectgate_nodes set fenced = $2 where id = $1 returning committed = $2";
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Ok(client) = store.io.wait(self.pool.get()) {
                match store
                    .io
                    .wait(client.query_opt(query, &[&store.node.0, &self.turn]))
                {
                    Ok(row) => return row?.get(0),
                    Err(_) => drop(Object::take(client)),
                }
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        None
    }
}

fn after_error(
    store: &PostgresStore,
    client: &Object,
    group: &mut Group,
    error: &tokio_postgres::Error,
) -> Tried {
    match error.code() {
        // The last is what a full table of locks gives.
        Some(
            &SqlState::LOCK_NOT_AVAILABLE
            | &SqlState::T_R_DEADLOCK_DETECTED
            | &SqlState::OUT_OF_MEMORY,
        ) => {
            group.is_holding_locks = false;
            let making_way = async {
                client.batch_execute("rollback").await?;
                client.batch_execute(EVICT).await
            };
            (store.io.wait(making_way)).map_or_else(Tried::Failed, |()| Tried::Again)
        }
        // Even an error from the server can come after the commit, as when it is shutting down.
        _ => match error.as_db_error().map(|error| error.parsed_severity()) {
            Some(Some(tokio_postgres::error::Severity::Error)) => Tried::Failed(failure(error)),
            _ => Tried::Lost(failure(error)),
        },
    }
}

struct Proposal {
    node: Node,
    turn: i64,
    time: i64,
    stamp: i64,
    read: Read,
    changes: Changes,
}

impl Proposal {
    async fn send(
        &self,
        client: &Object,
        group: &mut Group,
    ) -> std::result::Result<Vec<Row>, tokio_postgres::Error> {
        if group.misses >= LIGHT_TRIES && !group.is_holding_locks {
            group.is_holding_locks = true;
            client.batch_execute("begin").await?;
        }
        let (read, changes, locks) = (&self.read, &self.changes, self.read.locks(&self.changes));
        // A removal is no news. Each settled write has one, and commits that notify take turns.
        let news = changes.iter().filter_map(|(key, value)| {
            (News::of(key)? == News::Label || value.is_some()).then_some(key)
        });
        let arguments: [&(dyn ToSql + Sync); 14] = [
            &self.node.0,
            &self.turn,
            &self.time,
            &Vec::from_iter(group.gone.iter().map(|node| node.0)),
            &Vec::from_iter(locks.keys()),
            &Vec::from_iter(locks.values()),
            &Vec::from_iter(read.rows.keys().map(String::as_bytes)),
            &Vec::from_iter(read.rows.values()),
            &Vec::from_iter(read.ranges.keys().map(String::as_bytes)),
            &Vec::from_iter(read.ranges.values()),
            &Vec::from_iter(changes.keys().map(String::as_bytes)),
            &Vec::from_iter(changes.values()),
            &self.stamp,
            &Vec::from_iter(news),
        ];
        let statement = client.prepare_cached(COMMIT).await?;
        let findings = client.query(&statement, &arguments).await?;
        if group.is_holding_locks && is_saved(&findings) {
            client.batch_execute("commit").await?;
        }
        Ok(findings)
    }
}

fn is_saved(findings: &[Row]) -> bool {
    findings.iter().any(|row| row.get::<_, &str>(0) == "saved")
}
