//! A forge's rate limits, and the cache that spares them.

use serde_json::json;

use super::*;

const ISSUES: &str = "https://git.example.test/api/v1/repos/acme/parser/issues";
const COMMENTING: &str =
    "[[repo]]\nservice = 'forge'\nname = 'acme/parser'\n[repo.comment]\non = [1]\n";

/// A Gitea that takes comments, and answers `GET /user`, a stable look-up, with `user`.
fn start(user: impl Fn() -> Answer + Send + Sync + 'static) -> (Mock, Broker) {
    let mock = Mock::start("git.example.test", move |request| {
        match request.method().as_str() {
            "POST" => json_answer(201, json!({"id": 5})),
            _ if request.uri() == "/api/v1/user" => user(),
            _ => answer(
                429,
                &[("retry-after", "17"), ("x-ratelimit-remaining", "0")],
                "Slow down",
            ),
        }
    });
    let settings = mock.declared("forge", "gitea") + "credential = { file = 'token' }";
    (mock, broker_with(&settings, &[("token", &secret("first"))]))
}

fn comment(agent: &Agent, text: &str) -> Reply {
    let body = json!({"body": text});
    agent.curl(&format!("{JSON} -d '{body}' {ISSUES}/1/comments"))
}

fn look_ups(mock: &Mock) -> usize {
    mock.lines()
        .iter()
        .filter(|line| *line == "GET /api/v1/user")
        .count()
}

#[test]
fn a_stable_look_up_is_made_once_for_each_credential() {
    let (mock, broker) = start(|| json_answer(200, json!({"id": 1})));
    let agent = broker.grant(&format!("{COMMENTING}max = 10000"));
    comment(&agent, "One").is(201);
    comment(&broker.grant_to("other", COMMENTING), "Two").is(201);
    assert_eq!(look_ups(&mock), 1);

    broker.0.write("token", secret("second"));
    eventually("a look-up with the new token", || {
        comment(&agent, &mock.writes().to_string()).is(201);
        (look_ups(&mock) == 2).then_some(())
    });
}

#[test]
fn look_ups_wait_as_long_as_the_forge_asks_and_the_client_is_told() {
    let (mock, broker) = start(|| answer(403, &[("retry-after", "900")], ""));
    let agent = broker.grant(COMMENTING);
    for _ in 0..3 {
        let reply = comment(&agent, "One").stopped(429, "rate_limited");
        let seconds: u32 = reply.header("retry-after").unwrap().parse().unwrap();
        assert!((61..=900).contains(&seconds), "{reply:?}");
    }
    assert_eq!(
        (look_ups(&mock), mock.writes(), broker.effects().len()),
        (1, 0, 0)
    );

    let own = agent.curl(ISSUES).is(429).says("Slow down");
    assert_eq!(own.header("retry-after"), Some("17"));
    assert_eq!(own.header("x-ratelimit-remaining"), Some("0"));
}

#[test]
fn look_ups_go_on_once_the_pause_is_over() {
    let limited = Mutex::new(true);
    let (mock, broker) = start(move || match std::mem::take(&mut *limited.lock()) {
        true => answer(429, &[("retry-after", "1")], ""),
        false => json_answer(200, json!({"id": 1})),
    });
    let agent = broker.grant(COMMENTING);
    comment(&agent, "One").stopped(429, "rate_limited");
    eventually("the pause to end", || {
        (comment(&agent, "One").status == 201).then_some(())
    });
    assert_eq!((look_ups(&mock), mock.writes()), (2, 1));
}
