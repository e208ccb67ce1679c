//! The connection on which a node shows that it lives, and hears what the others have done.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_postgres::{AsyncMessage, Client, Error, Statement};
use tokio_util::task::AbortOnDropHandle;

use super::{Database, connect::EVERY_SESSION};
use crate::ledger::{
    clock,
    store::{News, Node, Pulse},
};

const BEAT: &str = "
    with beat as (
      insert into effectgate_nodes values ($1, clock_timestamp())
      on conflict (id) do update set seen_at = excluded.seen_at
    )
    select (extract(epoch from clock_timestamp()) * 1000000)::bigint,
           array(select id from effectgate_nodes n where id <> $1 and not effectgate_is_gone_1(n) order by id),
           (select count(*) from effectgate_nodes where id <> $1)";

pub struct Watcher {
    database: Database,
    node: Node,
    /// Taken for each beat, so that one which fails or is cut short leaves none.
    line: Mutex<Option<Line>>,
    pub peers: Mutex<Vec<Node>>,
}

struct Line {
    client: Client,
    beat: Statement,
    heard: Arc<Mutex<Vec<News>>>,
    _driver: AbortOnDropHandle<()>,
}

impl Watcher {
    pub fn new(database: Database, node: Node) -> Self {
        Self {
            database,
            node,
            line: Mutex::default(),
            peers: Mutex::default(),
        }
    }

    /// The server sends its notifications before it answers, so the pulse has all that came before it.
    pub async fn beat(&self) -> Result<Pulse, Error> {
        let kept = self
            .line
            .lock()
            .take()
            .filter(|line| !line.client.is_closed());
        let is_after_gap = kept.is_none();
        let line = match kept {
            Some(line) => line,
            None => self.connect().await?,
        };
        let row = line.client.query_one(&line.beat, &[&self.node.0]).await?;
        clock::set(row.get(0));
        let peers = Vec::from_iter(row.get::<_, Vec<i32>>(1).into_iter().map(Node));
        self.peers.lock().clone_from(&peers);
        let pulse = Pulse {
            news: std::mem::take(&mut *line.heard.lock()),
            is_after_gap,
            has_lost_a_peer: usize::try_from(row.get::<_, i64>(2)) != Ok(peers.len()),
            peers,
        };
        *self.line.lock() = Some(line);
        Ok(pulse)
    }

    async fn connect(&self) -> Result<Line, Error> {
        let connecting = self.database.config.connect(self.database.connector());
        let (client, mut connection) = connecting.await?;
        let heard = Arc::<Mutex<Vec<News>>>::default();
        let hearing = heard.clone();
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|cx| connection.poll_message(cx)).await
            {
                if let AsyncMessage::Notification(notification) = message {
                    hearing.lock().extend(News::of(notification.payload()));
                }
            }
        }));
        // An earlier connection of this node's that was cut off may hold the lock still, and would
        // hide the node's death. A heartbeat need not outlast a crash of the database.
        let id = self.node.0;
        let set_up = format!(
            "{EVERY_SESSION};
             set synchronous_commit = off;
             select pg_terminate_backend(pid) from pg_locks
               where locktype = 'advisory' and (classid, objid, objsubid) = (1701210727, {id}, 2)
                 and mode = 'ExclusiveLock' and granted
                 and database = (select oid from pg_database where datname = current_database());
             select pg_advisory_lock(1701210727, {id});
             listen effectgate"
        );
        client.batch_execute(&set_up).await?;
        Ok(Line {
            beat: client.prepare(BEAT).await?,
            client,
            heard,
            _driver: driver,
        })
    }
}
