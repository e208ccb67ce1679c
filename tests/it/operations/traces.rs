//! OTLP traces, in a build that has them.

use super::*;

const TRACES: &str = "[traces]\nurl = 'https://other.example.test/v1/traces'\n";

#[cfg(not(feature = "otlp"))]
#[test]
fn a_build_without_the_exporter_says_so() {
    Site::new(TRACES).serve_fails(&["[traces]", "--features otlp"]);
}

#[cfg(feature = "otlp")]
#[test]
fn each_request_is_a_span_with_none_of_the_clients_words() {
    let collector = Mock::start(OTHER, |_| answer(200, &[], ""));
    let api = Api::with(
        &(TRACES.to_owned() + &collector.dialling()),
        RULES,
        numbered(),
    );
    let trace = b"a trace of mine!";
    let parent = format!(
        "-H 'traceparent: 00-{}-{}-00'",
        hex::encode(trace),
        "1".repeat(16)
    );
    let write = format!("{parent} -H 'X-Note: private' -X PUT -d private");
    api.curl(&write, "/v1/items/private?private=private")
        .is(200);
    let refused = api
        .agent
        .curl("-X PRIVATE https://private.example.test/private");
    let decision = refused.refused("host_not_granted").json()["decision"].take();
    api.broker.signal("TERM");
    assert!(api.broker.ended().success());

    let exports = collector.seen();
    assert!(
        collector
            .lines()
            .iter()
            .all(|line| line == "POST /v1/traces")
    );
    assert_eq!(
        header(&exports[0], "content-type"),
        "application/x-protobuf"
    );
    // Protobuf holds strings and ids as they are.
    let sent = Vec::from_iter(exports.iter().flat_map(|export| export.body().to_vec()));
    let count = |text: &[u8]| memchr::memmem::find_iter(&sent, text).count();
    assert_eq!((count(b"effectgate.verdict"), count(trace)), (2, 1));
    for text in ["PUT", API, "host_not_granted", decision.as_str().unwrap()] {
        assert!(count(text.as_bytes()) > 0, "no {text}");
    }
    for text in ["private", "PRIVATE", &CANARY, api.agent.token()] {
        assert_eq!(count(text.as_bytes()), 0, "{text}");
    }
}
