//! What is not plain HTTP/1.1 to an origin: other protocols, and a parent proxy.

mod grpc;
mod http2;
mod mcp;
mod parent;
mod tunnel;
mod websocket;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::support::*;

type Log = Arc<Mutex<Vec<String>>>;

/// A server on loopback with a thread for each connection, which notes what it sees.
struct Raw {
    address: SocketAddr,
    log: Log,
    stopped: Arc<AtomicBool>,
}

impl Raw {
    fn start(
        serve: impl Fn(TcpStream, &Log) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let raw = Self {
            address: listener.local_addr().unwrap(),
            log: Log::default(),
            stopped: Arc::default(),
        };
        let (serve, log, stopped) = (Arc::new(serve), raw.log.clone(), raw.stopped.clone());
        std::thread::spawn(move || {
            let sockets = listener.incoming().flatten();
            for socket in sockets.take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let (serve, log) = (serve.clone(), log.clone());
                std::thread::spawn(move || serve(socket, &log));
            }
        });
        raw
    }

    /// A broker that knows this server as the service `api`.
    fn as_api(&self, authority: &Authority, settings: &str) -> Broker {
        let site = Site::new(&format!(
            "[services.api]\nkind = 'http'\nurl = 'https://{API}'\nconnect_to = '{}'\n\
             ca_file = 'ca.pem'\ncredential = {{ env = 'CANARY' }}\n{settings}",
            self.address
        ));
        site.0.write("ca.pem", authority.pem());
        Broker::start_at(site)
    }

    fn seen(&self) -> Vec<String> {
        self.log.lock().clone()
    }

    #[track_caller]
    fn sees(&self, line: &str) {
        eventually(line, || self.seen().contains(&line.into()).then_some(()));
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(self.address));
    }
}

/// What the agent gets where the upstream echoed the credential.
fn masked() -> String {
    format!("Bearer {}", "*".repeat(CANARY.len()))
}

#[track_caller]
fn approve(broker: &Broker, problem: &serde_json::Value) {
    assert_eq!(problem["code"], "approval_required", "{problem}");
    broker.cli(&format!("approve {}", problem["approval"]));
}

/// Asserts that a grant of these rules is refused with these words.
#[track_caller]
fn is_mistaken(site: &Site, rules: &str, words: &str) {
    site.0
        .write("mistaken.toml", format!("task = 't'\n{rules}"));
    site.cli_fails("check mistaken.toml", &[words]);
}
