//! The service's credential goes to its origin and no further; the client's go nowhere.
//!
//! Besides these, the harness searches every answer, log and state file for the canary.

use async_compression::tokio::bufread::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Request;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::support::*;

/// Repeats the request's headers in the body, and its `Authorization` in a header.
fn echo(request: Request<Bytes>) -> Answer {
    let headers = [("x-echo", header(&request, "authorization"))];
    answer(200, &headers, format!("{:?}", request.headers()))
}

fn mask() -> String {
    "*".repeat(CANARY.len())
}

fn everything_seen(mock: &Mock) -> String {
    format!("{:?}", mock.seen())
}

#[test]
fn the_canary_reaches_the_upstream_and_no_answer_log_or_ledger() {
    let api = Api::answering(echo);
    let write = || api.invoice("-H 'Idempotency-Key: k' -d a");
    for reply in [api.get("/v1/me"), write(), write()] {
        let reply = reply.is(200).says(&mask());
        assert!(reply.header("x-echo").unwrap().ends_with(&mask()));
        let length = reply.body.len().to_string();
        assert_eq!(reply.header("content-length"), Some(length.as_str()));
    }
    assert_eq!(api.mock.seen().len(), 2);
    for request in api.mock.seen() {
        let bearer = format!("Bearer {}", *CANARY);
        assert_eq!(header(&request, "authorization"), bearer);
    }

    api.broker.audited("verdict", "replayed");
    assert!(!format!("{:?}", api.broker.effects()).contains(&*CANARY));
    let search = format!("grep -rl {} state serve.log", *CANARY);
    assert_eq!(api.broker.0.run(&search).text, "");
}

#[test]
fn a_credential_can_come_from_a_file_and_ride_in_any_header() {
    let mock = Mock::start(API, echo);
    let credential = "credential = { file = 'api.key', header = 'X-Api-Key' }";
    let site = Site::new(&(mock.declared("api", "http") + credential));
    site.0.write("api.key", format!("{}\n", *CANARY));
    let broker = Broker::start_at(site);
    let get = format!("-H 'X-Api-Key: own' {}", url("/v1/me"));
    broker.grant(RULES).curl(&get).is(200).says(&mask());
    let request = &mock.seen()[0];
    let keys: Vec<_> = request.headers().get_all("x-api-key").iter().collect();
    assert_eq!(keys, [CANARY.as_str()]);
    assert_eq!(header(request, "authorization"), "");
}

#[test]
fn a_basic_credential_is_scrubbed_in_its_encoded_form() {
    let mock = Mock::start(API, echo);
    let credential = "credential = { env = 'CANARY', username = 'bot' }";
    let broker = Broker::start(&(mock.declared("api", "http") + credential));
    let reply = broker.grant(RULES).curl(&url("/v1/me")).is(200);
    let encoded = BASE64_STANDARD.encode(format!("bot:{}", *CANARY));
    let sent = &mock.seen()[0];
    assert_eq!(header(sent, "authorization"), format!("Basic {encoded}"));
    assert!(!format!("{reply:?}").contains(encoded.trim_end_matches('=')));
}

#[test]
fn the_clients_own_credentials_are_dropped_wherever_they_ride() {
    let api = Api::start();
    for name in [
        "Authorization",
        "Proxy-Authorization",
        "Cookie",
        "X-Api-Key",
        "Private-Token",
        "Sudo",
    ] {
        let headers = format!("-H '{name}: smuggled' -H 'X-Trace: kept'");
        api.curl(&headers, "/v1/items").is(200);
    }
    for name in ["access_token", "token", "%74oken", "api_key", "sudo"] {
        api.get(&format!("/v1/items?{name}=smuggled&q=kept"))
            .is(200);
        api.invoice(&format!("-d 'q=kept&{name}=smuggled'")).is(200);
    }
    api.invoice("-F q=kept -F access_token=smuggled").is(200);
    for request in api.mock.seen() {
        let seen = format!("{request:?}");
        assert!(
            seen.contains("kept") && !seen.contains("smuggled"),
            "{seen}"
        );
    }
    let authorization = api.agent.authorization();
    for token in [api.agent.token(), authorization.rsplit(' ').next().unwrap()] {
        assert!(!everything_seen(&api.mock).contains(token));
    }
}

#[test]
fn a_rule_can_keep_a_parameter_that_only_looks_like_a_credential() {
    let api = Api::with("", &format!("{RULES}keep = ['token']"), numbered());
    api.get("/v1/items?token=page2&access_token=own").is(200);
    assert_eq!(api.mock.lines(), ["GET /v1/items?token=page2"]);
}

#[test]
fn a_service_never_gets_anothers_credential() {
    let other = Mock::start(OTHER, numbered());
    let rules = format!("{RULES}[[http]]\nservice = 'other'\nread = ['GET /**']");
    let api = Api::with(&other.declared("other", "http"), &rules, |_| {
        answer(302, &[("location", "https://other.example.test/file")], "")
    });
    api.get("/v1/file").is(302);
    assert!(other.seen().is_empty(), "the broker followed a redirect");
    let followed = api.agent.ok(&format!("curl -fsSL {}", url("/v1/file")));
    assert_eq!(followed, r#"{"number":1}"#);
    assert!(!everything_seen(&other).contains(&*CANARY));
}

#[test]
fn cookies_earned_with_the_credential_stay_outside() {
    let api = Api::answering(|_| answer(200, &[("set-cookie", "session=earned")], ""));
    let write = || api.invoice("-H 'Idempotency-Key: k' -d a");
    for reply in [api.get("/v1/me"), write(), write()] {
        assert_eq!(reply.is(200).header("set-cookie"), None);
    }
}

fn compress(coding: &str, text: &[u8]) -> Vec<u8> {
    let mut encoder: Box<dyn AsyncRead + Unpin> = match coding {
        "gzip" => Box::new(GzipEncoder::new(text)),
        "deflate" => Box::new(ZlibEncoder::new(text)),
        "br" => Box::new(BrotliEncoder::new(text)),
        "zstd" => Box::new(ZstdEncoder::new(text)),
        _ => Box::new(text),
    };
    let mut packed = Vec::new();
    let runtime = tokio::runtime::Handle::current();
    runtime.block_on(encoder.read_to_end(&mut packed)).unwrap();
    packed
}

/// Answers with the canary, in the content coding that the path ends with.
fn compressed(request: Request<Bytes>) -> Answer {
    let coding = request.uri().path().rsplit('/').next().unwrap();
    let body = compress(coding, format!("<{}>", *CANARY).as_bytes());
    answer(200, &[("content-encoding", coding)], body)
}

#[test]
fn compressed_answers_arrive_decoded_and_scrubbed() {
    let api = Api::answering(compressed);
    for coding in ["gzip", "deflate", "br", "zstd"] {
        for method in ["GET", "PUT"] {
            let options = format!("-X {method} -H 'Accept-Encoding: {coding}'");
            let reply = api.curl(&options, &format!("/v1/items/{coding}")).is(200);
            assert_eq!(reply.header("content-encoding"), None);
            assert_eq!(reply.text(), format!("<{}>", mask()), "{method} {coding}");
        }
    }
}

#[test]
fn an_answer_that_cannot_be_searched_is_not_passed_on() {
    let api = Api::answering(compressed);
    api.get("/v1/rot13").stopped(502, "upstream_failed");
    api.get("/v1/identity").is(200).says(&mask());
}

#[test]
fn a_credential_split_across_chunks_is_scrubbed() {
    let (upstream, handler) = streamed();
    let api = Api::answering(handler);
    let mut tunnel = api.agent.tunnel(API);
    tunnel.send_head("GET /v1/events", &[HOST]);
    tunnel.head().unwrap().is(200);
    let send = |text: String| upstream.send(Ok(text.into())).unwrap();
    for cut in 1..CANARY.len() {
        let (first, second) = CANARY.split_at(cut);
        send(format!("<{first}"));
        // Once the bracket is here, the broker has dealt with the first half alone.
        let mut got = tunnel.chunks_until("<");
        send(format!("{second}>"));
        got += &tunnel.chunks_until(">");
        assert_eq!(got, format!("<{}>", mask()));
    }
    send(CANARY[..9].to_owned());
    drop(upstream);
    assert_eq!(tunnel.chunks_until(&CANARY[..9]), CANARY[..9]);
}
