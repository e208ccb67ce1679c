//! Plain HTTP writes: a retry is replayed, a deliberate repeat is sent, and doubt is reported.

use crate::support::*;

const KEYED: &str = "-H 'Idempotency-Key: k' -d amount=40";

#[test]
fn a_keyed_write_is_sent_once_across_crashes_and_attempts() {
    let api = Api::start();
    let first = api.invoice(KEYED).is(200);
    assert!(!first.replayed());
    let quoted = api.invoice("-H 'Idempotency-Key: \"k\"' -d amount=40");
    api.broker.restart();
    let attempt = api.broker.grant(RULES);
    let later = attempt.curl(&format!("{KEYED} {}", url("/v1/invoices")));
    for replay in [quoted, later] {
        assert!(replay.replayed(), "{replay:?}");
        assert_eq!(replay.header("content-type"), Some("application/json"));
        assert_eq!(replay.is(200).body, first.body);
    }
    assert_eq!(api.mock.writes(), 1);
    assert_eq!(api.broker.outcomes(), ["http committed"]);
}

#[test]
fn a_key_names_one_request() {
    let api = Api::start();
    api.invoice(KEYED).is(200);
    for reply in [
        api.invoice("-H 'Idempotency-Key: k' -d amount=41"),
        api.curl(KEYED, "/v1/invoices?currency=eur"),
        api.curl(&format!("-X PUT {KEYED}"), "/v1/items/1"),
    ] {
        reply.stopped(422, "idempotency_key_reused");
    }
    assert_eq!(api.mock.writes(), 1);
}

#[test]
fn another_task_cannot_read_a_stored_answer() {
    let api = Api::start();
    api.invoice(KEYED).is(200).says(r#"{"number":1}"#);
    let other = api.broker.grant_to("other", RULES);
    let reply = other.curl(&format!("{KEYED} {}", url("/v1/invoices")));
    assert!(!reply.is(200).says(r#"{"number":2}"#).replayed());
}

#[test]
fn racing_keyed_writes_make_one() {
    let api = Api::start();
    for reply in race(16, |_| api.invoice(KEYED)) {
        match reply.status {
            200 => reply.says(r#"{"number":1}"#),
            _ => reply.stopped(409, "effect_in_flight"),
        };
    }
    assert_eq!(api.mock.writes(), 1);
}

#[test]
fn a_key_in_flight_says_so() {
    let api = Api::start();
    let first = api.mock.hold(
        Fault::None,
        || api.invoice(KEYED),
        || {
            api.invoice(KEYED).stopped(409, "effect_in_flight");
            assert_eq!(api.broker.outcomes(), ["http dispatched"]);
        },
    );
    first.is(200);
    assert!(api.invoice(KEYED).replayed());
    assert_eq!(api.mock.writes(), 1);
}

#[test]
fn identical_writes_without_a_key_are_all_meant() {
    let api = Api::start();
    let first = api.mock.hold(
        Fault::None,
        || api.invoice("-d a"),
        || {
            api.invoice("-d a").is(200).says(r#"{"number":2}"#);
        },
    );
    first.is(200);
    api.invoice("-d a").is(200).says(r#"{"number":3}"#);
}

#[test]
fn add_remove_add_ends_as_added() {
    let api = Api::start();
    let lines = ["PUT", "DELETE", "PUT"].map(|method| {
        api.curl(&format!("-X {method}"), "/v1/items/label").is(200);
        format!("{method} /v1/items/label")
    });
    assert_eq!(api.mock.lines(), lines);
}

#[test]
fn a_client_that_hung_up_gets_its_answer_on_the_retry() {
    let api = Api::start();
    let held = api.mock.stall(Fault::None);
    let request = ("POST /v1/invoices", [HOST, "Content-Length: 0"]);
    let mut impatient = api.agent.tunnel(API);
    impatient.send_head(request.0, &request.1);
    held.wait();
    impatient.hang_up();
    drop(held);
    let settled = || (api.broker.outcomes() == ["http committed"]).then_some(());
    eventually("the write to be settled", settled);

    let mut tunnel = api.agent.tunnel(API);
    let retry = tunnel.ask(request.0, &request.1).is(200);
    assert!(retry.says(r#"{"number":1}"#).replayed());
    tunnel.ask(request.0, &request.1).says(r#"{"number":2}"#);
}

#[test]
fn a_write_in_doubt_is_never_sent_again_and_other_work_goes_on() {
    for fault in [Fault::LoseRequest, Fault::LoseAnswer, Fault::Status(503)] {
        let api = Api::start();
        // On a reused connection, an HTTP library may be tempted to retry by itself.
        api.get("/v1/items").is(200);
        api.mock.fail(fault);
        match fault {
            Fault::Status(status) => api.invoice("-d a").is(status),
            _ => api.invoice("-d a").stopped(409, "effect_unknown"),
        };
        api.invoice("-d a").stopped(409, "effect_unknown");
        assert_eq!(api.mock.writes(), 1);
        api.invoice("-d b").is(200);
        assert_eq!(api.broker.outcomes(), ["http unknown", "http committed"]);
    }
}

#[test]
fn an_idempotent_method_may_be_sent_again() {
    let api = Api::start();
    for options in ["-X PUT -d a", "-X DELETE"] {
        api.mock.fail(Fault::LoseAnswer);
        let lost = api.curl(options, "/v1/items/1");
        lost.stopped(502, "upstream_failed");
        api.curl(options, "/v1/items/1").is(200);
    }
    assert_eq!(api.mock.writes(), 4);
}

#[test]
fn a_crash_in_mid_write_leaves_it_unknown_until_an_operator_settles_it() {
    let api = Api::start();
    let post = format!("curl -f {KEYED} {}", url("/v1/invoices"));
    let crash = || api.broker.restart();
    api.mock
        .hold(Fault::None, || api.agent.fails(&post, &[]), crash);
    assert_eq!(api.broker.outcomes(), ["http unknown"]);
    api.invoice(KEYED).stopped(409, "effect_unknown");

    api.broker.resolve("--applied");
    assert_eq!(api.broker.outcomes(), ["http committed"]);
    assert!(api.invoice(KEYED).replayed());
    assert_eq!(api.mock.writes(), 1);
}
