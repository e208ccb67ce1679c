//! HTTP/2 on both sides, from a client that offers nothing else.

use std::io::{ErrorKind, Read, Write};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{HeaderMap, Request, Response};
use rustls::ServerConfig;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;

fn runtime() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap()
}

fn asynchronous(socket: TcpStream) -> tokio::net::TcpStream {
    socket.set_nonblocking(true).unwrap();
    socket.try_into().unwrap()
}

struct Client {
    sender: SendRequest<Bytes>,
    pings: h2::PingPong,
    runtime: Runtime,
}

impl Client {
    fn through(agent: &Agent) -> Self {
        Self::on(agent.connect(&format!("{API}:443")).unwrap(), agent, API)
    }

    fn on(wire: wire::Wire, agent: &Agent, name: &str) -> Self {
        let (runtime, mut config) = (runtime(), wire::trusting(&agent.ca));
        config.alpn_protocols = vec![b"h2".into()];
        let (sender, pings) = runtime.block_on(async {
            let (name, socket) = (name.to_owned().try_into(), asynchronous(wire.into_inner()));
            let tls = TlsConnector::from(Arc::new(config)).connect(name.unwrap(), socket);
            let (sender, mut connection) = h2::client::handshake(tls.await.unwrap()).await.unwrap();
            let pings = connection.ping_pong().unwrap();
            tokio::spawn(connection);
            (sender, pings)
        });
        Self {
            sender,
            pings,
            runtime,
        }
    }

    /// A POST has a body and a trailer.
    fn send(&self, request: http::request::Builder) -> ResponseFuture {
        let request = request.body(()).unwrap();
        let is_post = request.method() == "POST";
        let mut sender = self.runtime.block_on(self.sender.clone().ready()).unwrap();
        let (response, mut body) = sender.send_request(request, !is_post).unwrap();
        if is_post {
            let _ = body.send_data("{}".into(), false);
            let _ = body.send_trailers(trailer("x-api-key", "the agent's own"));
        }
        response
    }

    /// Trailers follow the headers in the reply's head.
    fn finish(&self, response: ResponseFuture) -> Result<Reply, h2::Error> {
        self.runtime.block_on(async {
            let (head, mut stream) = response.await?.into_parts();
            let mut body = Vec::new();
            while let Some(data) = stream.data().await {
                body.extend(data?);
            }
            let trailers = stream.trailers().await?.unwrap_or_default();
            let fields = head.headers.iter().chain(&trailers);
            let lines =
                fields.map(|(name, value)| format!("\n{name}: {}", value.to_str().unwrap()));
            let (status, head) = (head.status.as_u16(), lines.collect());
            Ok(Reply { status, head, body })
        })
    }

    #[track_caller]
    fn ask(&self, request: http::request::Builder) -> Reply {
        self.finish(self.send(request)).unwrap()
    }
}

fn trailer(name: &'static str, value: &str) -> HeaderMap {
    HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())])
}

fn get(path: &str) -> http::request::Builder {
    Request::get(url(path))
}

fn post(path: &str) -> http::request::Builder {
    Request::post(url(path)).header("content-type", "application/json")
}

/// An origin that speaks only HTTP/2, and fails as the query says.
async fn origin(socket: TcpStream, tls: Arc<ServerConfig>, log: &Log) -> anyhow::Result<()> {
    let stream = TlsAcceptor::from(tls).accept(asynchronous(socket)).await?;
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        log.lock()
            .push(format!("{} {}", request.method(), request.uri()));
        match request.uri().query() {
            Some("refuse") => respond.send_reset(Reason::REFUSED_STREAM),
            Some("goaway") => connection.abrupt_shutdown(Reason::NO_ERROR),
            _ => drop(tokio::spawn(echo(request, respond))),
        }
    }
    Ok(())
}

async fn echo(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> anyhow::Result<()> {
    let (head, mut body) = request.into_parts();
    while body.data().await.is_some() {}
    let shown = head.headers["authorization"].to_str()?;
    let text = format!("{shown}, trailers: {:?}", body.trailers().await?);
    let mut answer = respond.send_response(Response::new(()), false)?;
    answer.send_data(text.into(), false)?;
    Ok(answer.send_trailers(trailer("seen", shown))?)
}

fn scene() -> (Raw, Broker, Agent) {
    let authority = Authority::new().unwrap();
    let mut tls = authority.certify(API).unwrap();
    Arc::make_mut(&mut tls).alpn_protocols = vec![b"h2".into()];
    let raw = Raw::start(move |socket, log| runtime().block_on(origin(socket, tls.clone(), log)));
    let broker = raw.as_api(&authority, LISTENERS);
    let agent = broker.grant(RULES);
    (raw, broker, agent)
}

#[test]
fn a_client_that_offers_only_h2_is_served_with_scrubbed_trailers() {
    let (origin, broker, agent) = scene();
    let redirected = wire::Wire::connect(&broker.listeners()[1]);
    for client in [Client::through(&agent), Client::on(redirected, &agent, API)] {
        let keyed = || post("/v1/invoices").header("idempotency-key", "one");
        for request in [get("/v1/items"), post("/v1/search"), keyed()] {
            let reply = client.ask(request).is(200);
            assert_eq!(reply.text(), format!("{}, trailers: None", masked()));
            assert_eq!(reply.header("seen"), Some(&*masked()));
        }
        client
            .ask(post("/v1/refunds"))
            .refused("request_not_granted");
        let head = client.ask(Request::head(url("/v2/items")));
        assert!(head.refused("request_not_granted").body.is_empty());
    }
    let paths = [
        "GET items",
        "POST search",
        "POST invoices",
        "GET items",
        "POST search",
    ];
    let lines = paths.map(|line| line.replace(' ', &format!(" {}", url("/v1/"))));
    assert_eq!(origin.seen(), lines);
}

#[test]
fn a_write_that_the_upstream_turns_away_is_not_sent_again() {
    let (origin, broker, agent) = scene();
    let client = Client::through(&agent);
    for fault in ["refuse", "goaway"] {
        // The write then takes a connection that is being reused.
        client.ask(get("/v1/items")).is(200);
        for _ in 0..2 {
            let reply = client.ask(post(&format!("/v1/invoices?{fault}")));
            reply.stopped(409, "effect_unknown");
        }
    }
    client.ask(post("/v1/invoices")).is(200);
    let writes = origin
        .seen()
        .into_iter()
        .filter(|line| line.starts_with("POST"));
    assert_eq!(writes.count(), 3);
    assert_eq!(
        broker.outcomes(),
        ["http unknown", "http unknown", "http committed"]
    );
}

#[test]
fn authority_host_name_and_connect_target_must_agree() {
    let api = Api::with(LISTENERS, &format!("{RULES}keep = ['cookie']"), numbered());
    let client = Client::through(&api.agent);
    for request in [
        Request::get(format!("https://{OTHER}/v1/items")),
        Request::get(format!("https://{API}:8443/v1/items")),
        Request::get(format!("http://{API}/v1/items")),
        get("/v1/items").header("host", OTHER),
        Request::connect(format!("{API}:443")),
    ] {
        client.ask(request).refused_somehow();
    }
    let redirected = wire::Wire::connect(&api.broker.listeners()[1]);
    let misnamed = Client::on(redirected, &api.agent, OTHER);
    misnamed.ask(get("/v1/items")).refused("ambiguous_request");
    assert!(api.mock.seen().is_empty());

    let request = get("/v1/items").header("host", API);
    client
        .ask(request.header("cookie", "a=1").header("cookie", "b=2"))
        .is(200);
    assert_eq!(header(&api.mock.seen()[0], "cookie"), "a=1; b=2");
}

#[test]
fn heads_and_streams_are_limited() {
    let limits = "[limits]\nheader_count = 10\nheader_bytes = 2000\n\
                  streams_per_connection = 7\nconnections_per_task = 3";
    let api = Api::with(limits, RULES, numbered());
    let client = Client::through(&api.agent);
    let many = |count| (0..count).fold(get("/v1/a"), |all, n| all.header(format!("x-{n}"), "1"));
    let long = |bytes| get("/v1/a").header("x-long", "a".repeat(bytes));
    client.ask(many(10)).is(200);
    client.ask(many(11)).refused("too_large");
    client.ask(long(1900)).is(200);
    client.ask(long(2000)).refused("too_large");
    assert_eq!(client.ask(long(6000)).status, 431);
    assert_eq!(client.sender.current_max_send_streams(), 7);

    let held = [(); 2].map(|()| {
        let (held, response) = (api.mock.stall(Fault::None), client.send(post("/v1/search")));
        held.wait();
        (held, response)
    });
    client
        .ask(get("/v1/a"))
        .refused("too_large")
        .says("connections_per_task");
    for (held, response) in held {
        drop(held);
        client.finish(response).unwrap().is(200);
    }
    client.ask(get("/v1/a")).is(200);
}

#[test]
fn a_connection_is_idle_only_without_streams_and_pings_do_not_keep_it() {
    let api = Api::with(
        "[limits]\nidle_connection_timeout = '1s'",
        RULES,
        numbered(),
    );
    let (busy, held) = (Client::through(&api.agent), api.mock.stall(Fault::None));
    let waiting = busy.send(post("/v1/search"));
    held.wait();
    busy.ask(get("/v1/a")).is(200);
    let mut idle = Client::through(&api.agent);
    eventually("the idle connection to close", || {
        idle.runtime
            .block_on(idle.pings.ping(h2::Ping::opaque()))
            .err()
    });
    drop(held);
    busy.finish(waiting).unwrap().is(200);
}

#[test]
fn the_wait_for_a_streams_head_ends_with_its_grant() {
    let api = Api::start();
    let (client, held) = (Client::through(&api.agent), api.mock.stall(Fault::None));
    let waiting = client.send(post("/v1/search").header("accept", "text/event-stream"));
    held.wait();
    api.broker.revoke(&api.agent);
    let reply = client.finish(waiting).unwrap();
    reply.stopped(502, "upstream_failed").says("grant_revoked");
}

#[test]
fn an_event_stream_ends_when_its_grant_expires() {
    let (_upstream, handler) = streamed();
    let api = Api::with("", &format!("ttl = '3s'\n{RULES}"), handler);
    let client = Client::through(&api.agent);
    let ended = client.finish(client.send(get("/v1/events")));
    assert!(ended.unwrap_err().is_reset());
    client.ask(get("/v1/events")).refused("grant_expired");
}

/// An origin that reads only a request's start, and answers until it is hung up on.
fn torrent() -> (Raw, Broker, Agent) {
    let authority = Authority::new().unwrap();
    let tls = authority.certify(API).unwrap();
    let raw = Raw::start(move |mut socket, log| {
        let mut tls = rustls::ServerConnection::new(tls.clone())?;
        let mut stream = rustls::Stream::new(&mut tls, &mut socket);
        stream.read_exact(&mut [0; 4])?;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        socket.set_write_timeout(Some(Duration::from_millis(200)))?;
        for _ in 0..100_000 {
            let _queued = tls.writer().write(&[b'.'; 16_384])?;
            match tls.write_tls(&mut socket) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    log.lock().push("stalled".into())
                }
                Err(_) => {
                    log.lock().push("hung up on".into());
                    break;
                }
            }
        }
        Ok(())
    });
    let broker = raw.as_api(&authority, "");
    let agent = broker.grant(RULES);
    (raw, broker, agent)
}

#[test]
fn a_stream_that_is_not_read_is_reset_when_its_grant_ends() {
    let (origin, broker, agent) = torrent();
    let client = Client::through(&agent);
    let mut sender = client
        .runtime
        .block_on(client.sender.clone().ready())
        .unwrap();
    let (_unread, mut stream) = sender
        .send_request(get("/v1/a").body(()).unwrap(), true)
        .unwrap();
    origin.sees("stalled");
    broker.revoke(&agent);
    origin.sees("hung up on");
    let mut unwoken = Context::from_waker(Waker::noop());
    let reset = eventually("the reset", || match stream.poll_reset(&mut unwoken) {
        Poll::Ready(reason) => Some(reason.unwrap()),
        Poll::Pending => None,
    });
    assert_eq!(reset, Reason::CANCEL);
    // Only a head can come: the unread answer still fills the connection's window.
    let next = client.send(get("/v1/a"));
    assert_eq!(client.runtime.block_on(next).unwrap().status(), 403);
}

#[test]
fn an_http1_connection_that_is_not_read_is_closed_when_its_grant_ends() {
    for (request, length) in [("GET /v1/a", 0), ("POST /v1/search", 1 << 30)] {
        let (origin, broker, agent) = torrent();
        let mut tunnel = agent.tunnel(API);
        tunnel.send_head(request, &[HOST, &format!("Content-Length: {length}")]);
        let mut stream = tunnel.into_inner();
        // With a body that the origin does not take, both directions are stuck.
        let uploading = std::thread::spawn(move || {
            let _ = std::io::copy(&mut std::io::repeat(b'.').take(length), &mut stream);
            stream
        });
        origin.sees("stalled");
        broker.revoke(&agent);
        origin.sees("hung up on");
        let mut socket = uploading.join().unwrap().sock;
        eventually("the connection to close", || socket.write_all(b".").err());
    }
}
