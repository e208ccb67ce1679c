//! Bodies pass whole and without delay, and a broken one never looks whole.

use std::collections::HashSet;
use std::net::SocketAddr;

use crate::support::*;

#[test]
fn an_event_arrives_before_the_next_is_written() {
    let (upstream, handler) = streamed();
    let api = Api::answering(handler);
    let mut tunnel = api.agent.tunnel(API);
    tunnel.send_head("POST /v1/search", &[HOST, "Content-Length: 0"]);
    tunnel.head().unwrap().is(200);
    for event in ["data: one\n\n", "data: two\n\n"] {
        upstream.send(Ok(event.into())).unwrap();
        assert_eq!(tunnel.chunks_until("\n\n"), event);
    }
    drop(upstream);
    assert_eq!(tunnel.chunk(), Some(Vec::new()));
}

#[test]
fn an_answer_that_breaks_off_does_not_end_cleanly() {
    let (upstream, handler) = streamed();
    let api = Api::answering(handler);
    let mut tunnel = api.agent.tunnel(API);
    tunnel.send_head("GET /v1/file", &[HOST]);
    upstream.send(Ok("half.".into())).unwrap();
    tunnel.head().unwrap().is(200);
    tunnel.chunks_until("half.");
    upstream.send(Err(std::io::Error::other("cut"))).unwrap();
    assert_eq!(tunnel.chunk(), None);
}

#[test]
fn large_bodies_pass_whole_in_bounded_memory() {
    const SIZE: usize = 101 << 20;
    let api = Api::answering(|request| answer(200, &[], request.into_body()));
    let mut block = vec![0; (1 << 20) + 1];
    fastrand::Rng::with_seed(1).fill(&mut block);
    api.agent.write("sent", &block.repeat(101)[..SIZE]);
    api.get("/v1/warm-up").is(200);
    let before = api.broker.peak_memory();

    for (method, path) in [("POST", "/v1/search"), ("PUT", "/v1/items/1")] {
        let curl = format!("curl -fsS -X {method} -T sent -o got {}", url(path));
        api.agent.ok(&format!("{curl}; cmp sent got; rm got"));
    }
    if let Some((before, after)) = before.zip(api.broker.peak_memory()) {
        assert!(after - before < SIZE / 2, "grew from {before} to {after}");
    }
}

#[test]
fn chunked_and_expectant_uploads_arrive_whole() {
    let api = Api::start();
    for option in ["Transfer-Encoding: chunked", "Expect: 100-continue"] {
        for path in ["/v1/search", "/v1/invoices"] {
            let json = "-H 'Content-Type: application/json' -d '{ \"a\": 1 }'";
            api.curl(&format!("-H '{option}' {json}"), path).is(200);
            assert_eq!(api.mock.seen().pop().unwrap().body(), r#"{ "a": 1 }"#);
        }
    }
}

#[test]
fn answers_without_a_body_keep_their_meaning() {
    let api = Api::answering(|request| match header(&request, "if-none-match") {
        "" => answer(200, &[("etag", "\"v1\"")], "twelve bytes"),
        _ => answer(304, &[], ""),
    });
    let head = api.curl("-I", "/v1/file").is(200);
    assert_eq!(head.header("content-length"), Some("12"));
    assert_eq!(head.header("etag"), Some("\"v1\""));
    api.curl("-H 'If-None-Match: \"v1\"'", "/v1/file").is(304);
}

#[test]
fn upstream_connections_are_reused() {
    let api = Api::start();
    for _ in 0..10 {
        api.get("/v1/items").is(200);
    }
    let seen = api.mock.seen();
    let peers = seen.iter().map(|r| r.extensions().get::<SocketAddr>());
    assert!(peers.collect::<HashSet<_>>().len() < 5);
}
