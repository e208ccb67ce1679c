//! Where one request ends and the next begins is never in doubt.

use crate::support::*;

const HIDDEN: &str = "DELETE /admin HTTP/1.1\r\nHost: api.example.test\r\n\r\n";
const LAST: &str = "GET /v1/last HTTP/1.1\r\nHost: api.example.test\r\nConnection: close\r\n\r\n";

fn post(framing: &str, body: &str) -> String {
    format!("POST /v1/invoices HTTP/1.1\r\n{HOST}\r\n{framing}\r\n\r\n{body}{LAST}")
}

/// Sends `text` in two TLS records, and counts the requests that were allowed.
fn allowed(api: &Api, text: &str, cut: usize) -> usize {
    let mut tunnel = api.agent.tunnel(API);
    tunnel.send(&text[..cut]);
    tunnel.send(&text[cut..]);
    let replies = tunnel.replies_until_closed();
    replies.iter().filter(|reply| reply.status == 200).count()
}

#[test]
fn conflicting_lengths_smuggle_nothing() {
    let api = Api::start();
    let (length, ended) = (HIDDEN.len(), format!("0\r\n\r\n{HIDDEN}"));
    let mut answered = 0;
    for text in [
        post(
            &format!("Content-Length: 0\r\nContent-Length: {length}"),
            HIDDEN,
        ),
        post(&format!("Content-Length: 0, {length}"), HIDDEN),
        post(&format!("Content-Length: +{length}"), HIDDEN),
        post(&format!("Content-Length : {length}"), HIDDEN),
        post("Content-Length: 18446744073709551616", HIDDEN),
        post("Content-Length: 4\r\nTransfer-Encoding: chunked", &ended),
        post("Transfer-Encoding: chunked\r\nContent-Length: 4", &ended),
        post("Transfer-Encoding: chunked, identity", &ended),
        post("Transfer-Encoding:\r\n chunked", &ended),
        post(
            "Transfer-Encoding: chunked",
            &format!("1000000000000000{ended}"),
        ),
    ] {
        answered += allowed(&api, &text, text.len() / 2);
    }
    assert_eq!(api.mock.seen().len(), answered);
    for request in api.mock.seen() {
        assert!(request.uri().path().starts_with("/v1/"), "{request:?}");
        let has = |name| request.headers().contains_key(name);
        assert!(!(has("content-length") && has("transfer-encoding")));
    }
}

#[test]
fn a_request_split_at_any_byte_is_the_same_request() {
    let api = Api::start();
    let body = format!("{:x}\r\n{HIDDEN}\r\n0\r\n\r\n", HIDDEN.len());
    let text = post("Transfer-Encoding: chunked", &body);
    let cuts = 1..text.len() - LAST.len() + 2;
    for cut in cuts.clone() {
        assert_eq!(allowed(&api, &text, cut), 2, "cut at {cut}");
    }
    let expected = ["POST /v1/invoices", "GET /v1/last"].repeat(cuts.len());
    assert_eq!(api.mock.lines(), expected);
    assert!(
        api.mock
            .seen()
            .iter()
            .step_by(2)
            .all(|r| r.body() == HIDDEN)
    );
}

#[test]
fn the_body_of_a_refused_request_is_not_a_request() {
    let api = Api::start();
    let granted = "PUT /v1/items/1 HTTP/1.1\r\nHost: api.example.test\r\n\r\n";
    let text = post(&format!("Content-Length: {}", granted.len()), granted);
    allowed(&api, &text.replace("/v1/invoices", "/admin"), 1);
    assert_eq!(api.mock.writes(), 0);
    assert_eq!(allowed(&api, &format!("{granted}{LAST}"), 1), 2);
}

#[test]
fn a_write_that_breaks_off_is_not_sent() {
    let api = Api::start();
    let broken = post("Transfer-Encoding: chunked", "4\r\nhalf\r\nnot a size\r\n");
    assert_eq!(allowed(&api, &broken, 1), 0);
    api.invoice("-d whole").is(200);
    assert_eq!(api.mock.writes(), 1);
    assert_eq!(api.broker.outcomes(), ["http committed"]);
}
