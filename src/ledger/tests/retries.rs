//! When an unknown effect may be sent again.

use super::support::{Bench, Verdict, http, id, minute, reserved, writes};
use crate::ledger::State;

#[tokio::test]
async fn a_resend_is_free_and_needs_a_provider_that_will_not_repeat_it() {
    // `payments` keeps keys for ten minutes, of which the last is left unused.
    for (service, method, at, resends) in [
        ("payments", "POST", 8, true),
        ("payments", "POST", 9, false),
        ("billing", "POST", 0, false),
        ("billing", "PUT", 59, true),
    ] {
        let mut bench = Bench::new().await;
        let attempt = bench.start("t", 1, &writes(service, 1)).await;
        bench
            .write(attempt.intent(id("a"), http(method, "/a")), State::Unknown)
            .await;
        bench.now = minute(at);
        let expected = if resends {
            Verdict::Reserved
        } else {
            Verdict::Held
        };
        let verdict = bench.ask(&attempt, "b", http(method, "/a")).await;
        assert_eq!(verdict, expected(id("a")), "{method} to {service} at {at}");
    }
}

#[tokio::test]
async fn a_rejected_resend_proves_nothing_and_does_not_extend_the_time() {
    let mut bench = Bench::new().await;
    let attempt = bench.start("t", 1, &writes("payments", 1)).await;
    let post = |name| attempt.intent(id(name), http("POST", "/a"));
    bench.write(post("a"), State::Unknown).await;
    bench.now = minute(5);
    assert_eq!(bench.write(post("b"), State::Failed).await, State::Unknown);
    let again = reserved(bench.admit(post("c")).await);
    assert_eq!([8, 9].map(|at| again.may_resend(minute(at))), [true, false]);
}
