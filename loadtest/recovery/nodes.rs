//! One broker on redb, or several on a PostgreSQL database of their own, and what can befall them.

use std::net::TcpStream;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::forge::Forge;
use crate::plan::Upset;
use crate::relay::Relay;
use crate::support::{Agent, Broker, Database, eventually, race};

pub const NODES: usize = 3;

/// Each count starts a psql, which would otherwise take a core from the nodes.
const BETWEEN_COUNTS: Duration = Duration::from_millis(200);

pub struct Nodes {
    brokers: Vec<Broker>,
    database: Option<Database>,
}

impl Nodes {
    /// A whole round is held at the relay at once, which takes more than the default `forge_requests`.
    pub fn start(count: usize, forge: &Forge, relay: &Relay) -> Self {
        let database = (count > 1).then(|| Database::new().unwrap());
        let settings = format!(
            "{}[limits]\nforge_requests = 128\n\
             [services.forge]\nkind = 'gitea'\nurl = 'https://{}'\nconnect_to = '{}'\nca_file = {:?}\n\
             credential = {{ env = 'GITEA_TOKEN' }}\n",
            database.as_ref().map(Database::setting).unwrap_or_default(),
            forge.address.authority,
            relay.address.authority,
            relay.address.ca
        );
        let mut brokers = vec![Broker::start(&settings)];
        brokers.extend(race(count - 1, |_| brokers[0].peer(&settings)));
        Self { brokers, database }
    }

    pub fn are_several(&self) -> bool {
        self.brokers.len() > 1
    }

    /// One attempt, as it reaches each node.
    pub fn grant(&self, task: &str, rules: &str) -> Vec<Agent> {
        let issuer = &self.brokers[0];
        let agent = issuer.grant_to(task, rules);
        let through = |node| agent.through(issuer, node);
        self.brokers.iter().map(through).collect()
    }

    /// Runs a command on a node until it succeeds, as an operator would while the database is down.
    pub fn cli(&self, node: usize, arguments: &str) -> String {
        let command = format!("effectgate {arguments} --config effectgate.toml");
        eventually(&command, || {
            let ran = self.brokers[node].0.run(&command);
            ran.succeeded
                .then(|| String::from_utf8(ran.stdout).unwrap())
        })
    }

    /// `meanwhile` begins once the upset has. A node stays down until that has ended, and until the
    /// others have given it up for dead.
    pub fn suffer(&self, upset: Upset, node: usize, meanwhile: impl FnOnce()) {
        let node = &self.brokers[node];
        match upset {
            Upset::Kill => {
                node.kill();
                meanwhile();
                self.wait_until_they_are(NODES - 1);
                node.restart();
            }
            Upset::Pause => {
                node.signal("STOP");
                meanwhile();
                self.wait_until_they_are(NODES - 1);
                node.signal("CONT");
            }
            Upset::RestartDatabase => crash_database(meanwhile),
        }
        self.wait_until_they_are(NODES);
    }

    fn wait_until_they_are(&self, count: usize) {
        if let Some(database) = &self.database {
            eventually(&format!("{count} nodes"), || {
                sleep(BETWEEN_COUNTS);
                (database.nodes() == count).then_some(())
            });
        }
    }
}

fn crash_database(meanwhile: impl FnOnce()) {
    let variable = |name| std::env::var(name).unwrap();
    let address = format!("127.0.0.1:{}", variable("TEST_POSTGRES_PORT"));
    let mut restart = Command::new(variable("TEST_POSTGRES_RESTART"));
    let mut restart = restart.spawn().unwrap();
    eventually("the database to stop", || {
        let is_past = restart.try_wait().unwrap().is_some();
        (is_past || TcpStream::connect(&address).is_err()).then_some(())
    });
    meanwhile();
    assert!(restart.wait().unwrap().success());
}
