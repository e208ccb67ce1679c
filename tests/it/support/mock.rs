//! An upstream that records what reaches it and fails on request.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::bail;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::local::server::{Handler, Server};
use super::{Answer, Authority, PATIENCE, Shell, answer};

pub struct Mock {
    url: String,
    record: Arc<Record>,
    server: Server,
    files: Shell,
}

#[derive(Default)]
struct Record {
    seen: Mutex<Vec<Request<Bytes>>>,
    at_once: AtomicUsize,
    most_at_once: AtomicUsize,
    faults: Mutex<VecDeque<(Fault, Option<Pause>)>>,
}

/// What becomes of a write on its way through the mock.
#[derive(Clone, Copy)]
pub enum Fault {
    /// The write is applied and answered. Of use with [`Mock::hold`].
    None,
    /// The same, but [`Mock::hold`] stalls it before it is applied.
    Delay,
    /// The connection drops before the write is applied.
    LoseRequest,
    /// The write is applied, then the connection drops.
    LoseAnswer,
    /// The write is applied, and answered with this status.
    Status(u16),
}

/// A write that is waiting inside the mock. Dropping this lets it go on.
pub struct Held {
    arrived: Receiver<()>,
    _release: Sender<()>,
}

struct Pause {
    arrived: Sender<()>,
    release: Receiver<()>,
}

impl Mock {
    /// Serves HTTPS as `host`.
    pub fn start(host: &str, handler: impl Handler) -> Self {
        Self::at(&format!("https://{host}"), host, handler)
    }

    /// Stands in for `url`, with a certificate for `name` unless it is plain HTTP.
    pub fn at(url: &str, name: &str, handler: impl Handler) -> Self {
        let (authority, files) = (Authority::new().unwrap(), Shell::new());
        files.write("ca.pem", authority.pem());
        let tls = (url.starts_with("https:")).then(|| authority.certify(name).unwrap());
        let record = Arc::<Record>::default();
        let shared = record.clone();
        let server = Server::start(tls, move |request| shared.handle(request, &handler));
        Self {
            url: url.to_owned(),
            record,
            server: server.unwrap(),
            files,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// Settings for an `http` service whose credential is the canary.
    pub fn service(&self, name: &str) -> String {
        self.declared(name, "http") + "credential = { env = 'CANARY' }\n"
    }

    /// Settings for a service without a credential. More keys can be appended.
    pub fn declared(&self, name: &str, kind: &str) -> String {
        let url = &self.url;
        format!(
            "[services.{name}]\nkind = '{kind}'\nurl = '{url}'\n{}",
            self.dialling()
        )
    }

    /// The settings that lead to this mock.
    pub fn dialling(&self) -> String {
        let (address, ca) = (self.address(), self.files.path("ca.pem"));
        format!("connect_to = '{address}'\nca_file = {ca:?}\n")
    }

    pub fn seen(&self) -> Vec<Request<Bytes>> {
        self.record.seen.lock().clone()
    }

    /// What has arrived, as lines such as `GET /v1/items?page=2`.
    pub fn lines(&self) -> Vec<String> {
        let line = |r: &Request<Bytes>| format!("{} {}", r.method(), r.uri());
        self.record.seen.lock().iter().map(line).collect()
    }

    /// How many writes have arrived, applied or not.
    pub fn writes(&self) -> usize {
        let seen = self.record.seen.lock();
        seen.iter().filter(|request| is_write(request)).count()
    }

    /// The most requests that have been inside the handler at one time.
    pub fn most_at_once(&self) -> usize {
        self.record.most_at_once.load(Ordering::SeqCst)
    }

    /// Arranges a fault for the next write that has none yet.
    pub fn fail(&self, fault: Fault) {
        self.record.faults.lock().push_back((fault, None));
    }

    /// Drops the faults that no write has met.
    pub fn mend(&self) {
        self.record.faults.lock().clear();
    }

    /// Like [`Self::fail`], but the write first waits: before it is lost if the fault is
    /// `LoseRequest`, and otherwise once it has been applied.
    pub fn stall(&self, fault: Fault) -> Held {
        let ((tell, arrived), (_release, release)) = (channel(), channel());
        let pause = Pause {
            arrived: tell,
            release,
        };
        self.record.faults.lock().push_back((fault, Some(pause)));
        Held { arrived, _release }
    }

    /// Stalls the write that `client` makes, runs `meanwhile`, then lets the client finish.
    pub fn hold<T: Send>(
        &self,
        fault: Fault,
        client: impl FnOnce() -> T + Send,
        meanwhile: impl FnOnce(),
    ) -> T {
        std::thread::scope(|scope| {
            let (held, client) = (self.stall(fault), scope.spawn(client));
            held.wait();
            meanwhile();
            drop(held);
            client.join().unwrap()
        })
    }
}

impl Held {
    #[track_caller]
    pub fn wait(&self) {
        let arrived = self.arrived.recv_timeout(PATIENCE);
        arrived.expect("no write reached the upstream");
    }
}

impl Pause {
    fn wait(self) {
        let _ = self.arrived.send(());
        let _ = self.release.recv();
    }
}

impl Record {
    fn handle(&self, request: Request<Bytes>, handler: &impl Handler) -> Answer {
        self.seen.lock().push(request.clone());
        let planned = is_write(&request).then(|| self.faults.lock().pop_front());
        let (fault, mut pause) = planned.flatten().unwrap_or((Fault::None, None));
        if let Some(pause) = pause.take_if(|_| matches!(fault, Fault::Delay)) {
            pause.wait();
        }
        let at_once = self.at_once.fetch_add(1, Ordering::SeqCst) + 1;
        self.most_at_once.fetch_max(at_once, Ordering::SeqCst);
        let applied = (!matches!(fault, Fault::LoseRequest)).then(|| handler(request));
        self.at_once.fetch_sub(1, Ordering::SeqCst);
        if let Some(pause) = pause {
            pause.wait();
        }
        match (fault, applied) {
            (Fault::None | Fault::Delay, Some(answer)) => answer,
            (Fault::Status(status), _) => answer(status, &[], "A fault was arranged.\n"),
            _ => bail!("dropping the connection"),
        }
    }
}

fn is_write(request: &Request<Bytes>) -> bool {
    let path = request.uri().path();
    let is_query =
        path.ends_with("/graphql") && memchr::memmem::find(request.body(), b"\"mutation").is_none();
    !request.method().is_safe() && !path.ends_with("/git-upload-pack") && !is_query
}

/// Answers `{"number":1}`, `{"number":2}` and so on, so that a replay can be told from a repeat.
pub fn numbered() -> impl Handler {
    let count = AtomicUsize::new(1);
    move |_| {
        let body = format!(r#"{{"number":{}}}"#, count.fetch_add(1, Ordering::SeqCst));
        answer(200, &[("content-type", "application/json")], body)
    }
}

/// A handler for one request, whose answer is whatever the test sends, until it drops the sender.
pub fn streamed() -> (UnboundedSender<std::io::Result<Bytes>>, impl Handler) {
    let (sender, receiver) = unbounded_channel::<std::io::Result<Bytes>>();
    let receiver = Mutex::new(Some(receiver));
    let handler = move |_| {
        let mut chunks = receiver.lock().take().unwrap();
        let frames = futures_util::stream::poll_fn(move |context| {
            chunks.poll_recv(context).map_ok(Frame::data)
        });
        let response = Response::builder().header("content-type", "text/event-stream");
        Ok(response.body(StreamBody::new(frames).boxed_unsync())?)
    };
    (sender, handler)
}
