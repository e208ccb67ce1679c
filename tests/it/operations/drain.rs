//! SIGTERM.

use std::net::TcpStream;

use super::*;
use crate::support::wire::Tunnel;

const PATIENT: &str = "[limits]\ndrain_delay = '0s'\ndrain_timeout = '10m'\n";

fn await_closed_door(broker: &Broker) {
    eventually("the listener to close", || {
        TcpStream::connect(broker.proxy_address()).err()
    });
}

/// Its first event has arrived.
fn open_stream(api: &Api, send: impl Fn(&'static str)) -> Tunnel {
    let mut tunnel = api.agent.tunnel(API);
    tunnel.send_head("GET /v1/events", &[HOST]);
    send("one.");
    tunnel.head().unwrap().is(200);
    tunnel.chunks_until("one.");
    tunnel
}

#[test]
fn readiness_fails_first_and_a_second_signal_ends_the_wait() {
    let settings = format!("{MONITOR}[limits]\ndrain_delay = '10m'");
    let api = Api::with(&settings, RULES, numbered());
    api.broker.signal("TERM");
    await_readiness(&api.broker, "stopping").is(503);
    monitor(&api.broker, "/healthz").is(200);
    api.invoice("-d a").is(200);
    api.broker.signal("TERM");
    assert!(api.broker.ended().success());
}

#[test]
fn a_stream_finishes_while_idle_connections_close() {
    let (upstream, handler) = streamed();
    let api = Api::with(PATIENT, RULES, handler);
    let send = move |text: &'static str| upstream.send(Ok(text.into())).unwrap();
    let (mut stream, mut idle) = (open_stream(&api, &send), api.agent.tunnel(API));
    api.broker.signal("TERM");
    await_closed_door(&api.broker);
    assert!(idle.reply().is_none());
    send("two.");
    stream.chunks_until("two.");
    drop(send);
    assert_eq!(stream.chunk(), Some(Vec::new()));
    assert!(api.broker.ended().success());
}

#[test]
fn a_request_over_http2_is_answered() {
    let api = Api::with(&format!("{REVERSE}{PATIENT}"), RULES, numbered());
    let client = api.agent.with_base_url("api");
    let write = || client.curl("--http2-prior-knowledge -u x:$KEY -d a $BASE/v1/invoices");
    let stop = || {
        let mut idle = api.agent.tunnel(API);
        api.broker.signal("TERM");
        assert!(idle.reply().is_none());
    };
    let reply = api.mock.hold(Fault::None, write, stop).is(200);
    assert!(reply.head.starts_with("HTTP/2") && api.broker.ended().success());
}

#[test]
fn a_stream_that_outlasts_the_timeout_is_cut() {
    let (upstream, handler) = streamed();
    let api = Api::with("[limits]\ndrain_timeout = '500ms'", RULES, handler);
    let mut stream = open_stream(&api, |text| upstream.send(Ok(text.into())).unwrap());
    api.broker.signal("TERM");
    assert!(api.broker.ended().success());
    assert_eq!(stream.chunk(), None);
    assert!(api.broker.log().contains("limits.drain_timeout"));
}

#[test]
fn writes_that_have_begun_are_sent_answered_and_settled() {
    let api = Api::with(PATIENT, RULES, numbered());
    let mut uploading = api.agent.tunnel(API);
    uploading.send_head("POST /v1/invoices", &[HOST, "Content-Length: 4"]);
    uploading.send("ha");
    let stop = || {
        api.broker.signal("TERM");
        await_closed_door(&api.broker);
        uploading.send("lf");
        uploading.reply().unwrap().is(200);
    };
    api.mock
        .hold(Fault::None, || api.invoice("-d a"), stop)
        .is(200);
    assert!(api.broker.ended().success());
    api.broker.restart();
    assert_eq!(api.broker.outcomes(), ["http committed"; 2]);
    assert_eq!(api.mock.writes(), 2);
}
