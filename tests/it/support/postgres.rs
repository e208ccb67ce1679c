//! The PostgreSQL that `tests/with-postgres` started, and nodes that share a database in it.

use std::env::var;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use super::local::random;
use super::{Agent, Broker, Shell, Site, skip};

const SYNC: &[u8] = b"S\0\0\0\x04";

pub struct Database {
    name: String,
    port: String,
}

impl Database {
    /// `None`, after saying that the test is skipped, if there is no server.
    pub fn new() -> Option<Self> {
        let Ok(port) = var("TEST_POSTGRES_PORT") else {
            skip("PostgreSQL (tests/run starts one)");
            return None;
        };
        let mut database = Self {
            name: "postgres".into(),
            port,
        };
        let name = format!("t{}", random());
        database.query(&format!("create database {name}"));
        database.name = name;
        Some(database)
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        let (url, sql) = (
            self.url("127.0.0.1", &self.port),
            shlex::try_quote(sql).unwrap(),
        );
        Shell::new().ok(&format!("psql -qXAt -v ON_ERROR_STOP=1 -c {sql} '{url}'"))
    }

    /// How many nodes have not been given up for dead.
    pub fn nodes(&self) -> usize {
        let count = self.query("select count(*) from effectgate_nodes");
        count.parse().unwrap()
    }

    pub fn url(&self, host: &str, port: &str) -> String {
        format!("postgres://operator@{host}:{port}/{}", self.name)
    }

    /// The `store` setting, with TLS.
    pub fn setting(&self) -> String {
        let (url, ca) = (
            self.url("localhost", &self.port),
            var("TEST_POSTGRES_CA").unwrap(),
        );
        format!("store = '{url}?sslrootcert={ca}'\n")
    }

    /// A way to it that can fail, with the `store` setting for that way.
    pub fn line(&self) -> (Line, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let (line, server) = (Line::default(), format!("127.0.0.1:{}", self.port));
        let relay = line.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                relay.join(client, TcpStream::connect(&server).unwrap());
            }
        });
        (
            line,
            format!(
                "store = '{}?sslmode=disable'\n",
                self.url("127.0.0.1", &port)
            ),
        )
    }
}

#[derive(Clone, Default)]
pub struct Line(Arc<Mutex<LineState>>);

#[derive(Default)]
struct LineState {
    is_down: bool,
    open: Vec<TcpStream>,
    planned: Option<(&'static str, Cut)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Request,
    Answer,
    /// The line then stays down.
    AnswerAndAll,
    /// The request arrives but for its closing `Sync`, and the server never learns of the cut.
    LastBytes,
}

impl Line {
    pub fn set_down(&self, is_down: bool) {
        let state = &mut *self.0.lock();
        state.is_down = is_down;
        for stream in state.open.extract_if(.., |_| is_down) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// Cuts the connection that next sends these words.
    pub fn cut_at(&self, words: &'static str, cut: Cut) {
        self.0.lock().planned = Some((words, cut));
    }

    pub fn has_cut(&self) -> bool {
        self.0.lock().planned.is_none()
    }

    fn join(&self, mut client: TcpStream, mut server: TcpStream) {
        if self.0.lock().is_down {
            return;
        }
        let ends = || [&client, &server].map(|end| end.try_clone().unwrap());
        ends().iter().for_each(|end| end.set_nodelay(true).unwrap());
        self.0.lock().open.extend(ends());
        let ([mut to_client, mut from_server], line) = (ends(), self.clone());
        let fate = Arc::new(Mutex::new(None));
        let (answers_fate, answers_line) = (fate.clone(), line.clone());
        std::thread::spawn(move || {
            pump(&mut from_server, &mut to_client, |data| {
                if answers_fate.lock().is_none() {
                    data.len()
                } else {
                    0
                }
            });
            if *answers_fate.lock() == Some(Cut::AnswerAndAll) {
                answers_line.set_down(true);
            }
            let _ = to_client.shutdown(Shutdown::Both);
        });
        std::thread::spawn(move || {
            pump(&mut client, &mut server, |data| {
                let has = |words: &str| memchr::memmem::find(data, words.as_bytes()).is_some();
                let planned = line.0.lock().planned.take_if(|(words, _)| has(words));
                *fate.lock() = planned.map(|(_, cut)| cut);
                match planned {
                    Some((_, Cut::Request)) => 0,
                    Some((_, Cut::LastBytes)) => data.strip_suffix(SYNC).unwrap().len(),
                    _ => data.len(),
                }
            });
            if *fate.lock() != Some(Cut::LastBytes) {
                let _ = server.shutdown(Shutdown::Both);
            }
        });
    }
}

/// `passing` says how much of each piece gets through. Less than all of it is the end.
fn pump(from: &mut TcpStream, to: &mut TcpStream, mut passing: impl FnMut(&[u8]) -> usize) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(read @ 1..) = from.read(&mut buffer) {
        let passed = passing(&buffer[..read]);
        if to.write_all(&buffer[..passed]).is_err() || passed < read {
            return;
        }
    }
}

impl Broker {
    /// Another node with the same keys.
    #[track_caller]
    pub fn peer(&self, settings: &str) -> Self {
        self.peer_with(settings, "")
    }

    /// The same, once `files` has run in its folder.
    #[track_caller]
    pub fn peer_with(&self, settings: &str, files: &str) -> Self {
        let (site, keys) = (Site::new(settings), self.state(""));
        site.0.ok(&format!(
            "mkdir -m 700 state; cp -p {0}/*.key {0}/*.pem state; {files}",
            keys.display()
        ));
        Self::start_at(site)
    }
}

impl Agent {
    /// The same task, as a load balancer would send it to another node.
    pub fn through(&self, from: &Broker, to: &Broker) -> Self {
        let issued = self
            .issued
            .to_string()
            .replace(&from.proxy_address(), &to.proxy_address());
        Self::new(serde_json::from_str(&issued).unwrap(), self.ca.clone())
    }
}
