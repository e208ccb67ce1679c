//! WebSockets, with tungstenite at both ends.

use std::io::Write;

use rustls::{ClientConnection, ServerConfig, ServerConnection, StreamOwned};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::{HandshakeError, server};
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{self, Error, Message, WebSocket};

use super::*;

const RULES: &str = "[[http]]\nservice = 'api'\nread = ['GET /**']\nwebsocket = ['/v1/stream']\n";

type Socket = WebSocket<StreamOwned<ClientConnection, TcpStream>>;

/// Echoes messages, but for those that ask for the credential.
fn origin(socket: TcpStream, tls: Arc<ServerConfig>, log: &Log) -> anyhow::Result<()> {
    let mut shown = String::new();
    let handshake = |request: &server::Request, mut response: server::Response| {
        let field = |name| {
            request
                .headers()
                .get(name)
                .map_or("none", |value| value.to_str().unwrap())
        };
        shown = field("authorization").into();
        let offers = [
            field("sec-websocket-protocol"),
            field("sec-websocket-extensions"),
        ];
        log.lock()
            .push(format!("{} {}", request.uri(), offers.join(" ")));
        let headers = response.headers_mut();
        headers.insert("x-seen", shown.parse().unwrap());
        headers.insert("sec-websocket-protocol", "chat".parse().unwrap());
        if request.uri().query() == Some("deflate") {
            headers.insert(
                "sec-websocket-extensions",
                "permessage-deflate".parse().unwrap(),
            );
        }
        Ok(response)
    };
    let stream = StreamOwned::new(ServerConnection::new(tls)?, socket);
    let mut socket =
        tungstenite::accept_hdr(stream, handshake).map_err(|_| anyhow::anyhow!("no handshake"))?;
    while let Ok(message) = socket.read() {
        match &*message.clone().into_data() {
            b"whole" => socket.send(shown.as_str().into())?,
            b"in pieces" => {
                for (index, byte) in shown.bytes().enumerate() {
                    let kind = if index == 0 {
                        Data::Text
                    } else {
                        Data::Continue
                    };
                    let frame =
                        Frame::message(vec![byte], OpCode::Data(kind), index + 1 == shown.len());
                    socket.send(Message::Ping(shown.clone().into()))?;
                    socket.send(Message::Frame(frame))?;
                }
            }
            b"compressed" => socket.get_mut().write_all(b"\xC1\x01x")?,
            _ if message.is_text() || message.is_binary() => socket.send(message)?,
            _ => {}
        }
    }
    log.lock().push("closed".into());
    Ok(())
}

fn scene(settings: &str) -> (Raw, Broker) {
    let authority = Authority::new().unwrap();
    let tls = authority.certify(API).unwrap();
    let raw = Raw::start(move |socket, log| origin(socket, tls.clone(), log));
    let broker = raw.as_api(&authority, settings);
    (raw, broker)
}

/// The error is the refusal's problem.
fn open(agent: &Agent, path: &str) -> Result<Socket, serde_json::Value> {
    let mut request = format!("wss://{API}{path}").into_client_request().unwrap();
    for (name, value) in [
        ("authorization", "Bearer the-agents-own"),
        (
            "sec-websocket-protocol",
            "chat, vendor-insecure-api-key.own",
        ),
        ("sec-websocket-extensions", "permessage-deflate"),
    ] {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    match tungstenite::client(request, agent.tunnel(API).into_inner()) {
        Ok((socket, response)) => {
            assert_eq!(response.headers()["x-seen"], masked());
            Ok(socket)
        }
        Err(HandshakeError::Failure(Error::Http(refusal))) => {
            Err(serde_json::from_slice(&refusal.into_body().unwrap()).unwrap())
        }
        Err(error) => panic!("{error}"),
    }
}

fn exchange(socket: &mut Socket, message: impl Into<Message>) -> Message {
    socket.send(message.into()).unwrap();
    loop {
        match socket.read().unwrap() {
            Message::Ping(text) => assert_eq!(text, masked()),
            other => return other,
        }
    }
}

#[track_caller]
fn assert_closed(message: Message, why: &str) {
    let Message::Close(Some(close)) = message else {
        panic!("{message:?}")
    };
    assert_eq!(
        (close.code.into(), &*close.reason),
        (1008_u16, &*format!("effectgate: {why}"))
    );
}

#[test]
fn only_a_granted_path_opens_and_the_credential_is_never_echoed() {
    let (origin, broker) = scene("");
    let agent = broker.grant(RULES);
    assert_eq!(
        open(&agent, "/v1/other").unwrap_err()["code"],
        "request_not_granted"
    );
    let socket = &mut open(&agent, "/v1/stream").unwrap();
    assert_eq!(origin.seen(), ["/v1/stream chat none"]);

    for ask in ["whole", "in pieces"] {
        assert_eq!(exchange(socket, ask), masked().into());
    }
    // The first ends as the credential starts, and must not wait for more.
    let sizes = [0, 125, 126, 65_535, 65_536, 300_000].map(|size| Message::binary(vec![7; size]));
    for message in ["canary".into(), "é€".repeat(40_000).into()]
        .into_iter()
        .chain(sizes)
    {
        assert_eq!(exchange(socket, Message::clone(&message)), message);
    }
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());
    origin.sees("closed");
    assert_eq!(
        broker.audited("verdict", "allowed")["effect"]["kind"],
        "websocket"
    );
}

#[test]
fn what_cannot_be_scrubbed_is_not_passed_on() {
    let (_origin, broker) = scene("");
    let agent = broker.grant(RULES);
    assert_eq!(
        open(&agent, "/v1/stream?deflate").unwrap_err()["code"],
        "upstream_failed"
    );
    let socket = &mut open(&agent, "/v1/stream").unwrap();
    assert_closed(exchange(socket, "compressed"), "upstream_failed");
}

#[test]
fn a_websocket_holds_a_connections_place_and_ends_with_its_grant() {
    let (origin, broker) = scene("[limits]\nconnections_per_task = 1");
    let agent = broker.grant(RULES);
    let mut socket = open(&agent, "/v1/stream").unwrap();
    assert_eq!(exchange(&mut socket, "hello"), "hello".into());
    agent
        .connect(&format!("{API}:443"))
        .err()
        .unwrap()
        .refused("too_large");
    broker.revoke(&agent);
    assert_closed(socket.read().unwrap(), "grant_revoked");
    origin.sees("closed");
}

#[test]
fn a_silent_websocket_is_closed() {
    let (_origin, broker) = scene("[limits]\nidle_stream_timeout = '200ms'");
    let mut socket = open(&broker.grant(RULES), "/v1/stream").unwrap();
    assert_closed(socket.read().unwrap(), "limits.idle_stream_timeout");
}

#[test]
fn an_approval_opens_one_websocket() {
    let (origin, broker) = scene("");
    let agent = broker.grant(&format!("{RULES}approve = true"));
    approve(&broker, &open(&agent, "/v1/stream").unwrap_err());
    let _socket = open(&agent, "/v1/stream").unwrap();
    assert_eq!(
        open(&agent, "/v1/stream").unwrap_err()["code"],
        "approval_required"
    );
    assert_eq!(origin.seen().len(), 1);
    assert_eq!(broker.outcomes(), ["websocket committed"]);
}
