//! Model APIs: their routes, their keys, metering and refusals.

use super::*;

#[test]
fn the_key_comes_from_the_usual_variable_and_the_clients_own_is_dropped() {
    let provider = Provider::named("anthropic");
    let agent = provider.broker.grant("use = ['anthropic']");
    assert_eq!(agent.env["ANTHROPIC_API_KEY"], "effectgate-placeholder");
    agent.write("body.json", hello().to_string());
    let own = "-H 'x-api-key: own' -H 'Authorization: Bearer own' -H 'Cookie: a=own' -H 'anthropic-workspace-id: own'";
    let url = format!("'{MESSAGES}?beta=true&key=own&%24key=own'");
    agent
        .curl(&format!(
            "{own} -H 'anthropic-beta: a' --json @body.json {url}"
        ))
        .is(200);
    assert_eq!(provider.mock.lines(), ["POST /v1/messages?beta=true"]);
    assert_eq!(last_header(&provider.mock, "x-api-key").unwrap(), *CANARY);
    assert_eq!(last_header(&provider.mock, "anthropic-beta").unwrap(), "a");
    let seen = provider.mock.seen().pop().unwrap();
    assert!(
        seen.headers()
            .values()
            .all(|value| !value.to_str().unwrap().ends_with("own"))
    );
    assert_eq!(seen.body(), hello().to_string().as_bytes());
}

#[test]
fn calls_are_counted_across_restarts_attempts_and_children() {
    let Provider { mock, broker } = Provider::named("anthropic");
    let rules = "use = ['anthropic']\n[preset.anthropic]\nmax_calls = 4";
    let agent = broker.grant(rules);
    // The same request again is a new call.
    assert_eq!(post(&agent, MESSAGES, &hello()).json()["number"], 1);
    assert_eq!(post(&agent, MESSAGES, &hello()).json()["number"], 2);
    post(&agent, &format!("{MESSAGES}/count_tokens"), &hello()).is(200);
    broker.restart();
    let child = broker.grant_to("child", &format!("parent = 't'\n{rules}"));
    post(&child, MESSAGES, &hello()).is(200);

    let again = broker.grant(&rules.replace('4', "40"));
    again.write("body.json", hello().to_string());
    let replies = race(4, |_| again.curl(&format!("--json @body.json {MESSAGES}")));
    assert_eq!(
        replies.iter().filter(|reply| reply.status == 200).count(),
        1
    );
    post(&child, MESSAGES, &hello()).refused("budget_exhausted");
    assert_eq!(mock.seen().len(), 5);
    let shown: Value = serde_json::from_str(&broker.cli("task show --task t --json")).unwrap();
    assert_eq!(
        shown["budgets"]["calls of anthropic"],
        json!({"spent": 4, "limit": 4})
    );
    assert!(broker.effects().is_empty());
}

#[test]
fn a_call_that_was_never_sent_costs_nothing_and_a_lost_one_is_not_sent_again() {
    let Provider { mock, broker } = Provider::named("anthropic");
    let agent = broker.grant(&using("anthropic", "max_calls = 3"));
    mock.fail(Fault::LoseAnswer);
    post(&agent, MESSAGES, &hello()).stopped(502, "upstream_failed");
    post(&agent, MESSAGES, &hello()).is(200);
    assert_eq!(mock.seen().len(), 2);

    let stranger = Mock::at("https://api.anthropic.com", "other.test", numbered());
    let Provider { broker, mock } =
        Provider::of("anthropic", stranger, &[("ANTHROPIC_API_KEY", &CANARY)]);
    let agent = broker.grant(&using("anthropic", "max_calls = 1"));
    for _ in 0..2 {
        post(&agent, MESSAGES, &hello()).stopped(502, "upstream_failed");
    }
    assert!(mock.seen().is_empty());
}

#[test]
fn only_inference_routes_pass_and_a_refusal_is_the_providers_own_error() {
    for (name, call, listing, others, kind) in [
        (
            "anthropic",
            MESSAGES.to_owned(),
            "/v1/models",
            ["/v1/files", "/v1/messages/batches"],
            "permission_error",
        ),
        (
            "openai",
            RESPONSES.to_owned(),
            "/v1/models",
            ["/v1/files", "/v1/responses/resp_1"],
            "permission_error",
        ),
        (
            "gemini",
            format!("{GEMINI}:generateContent"),
            "/v1beta/models",
            ["/v1beta/files", "/v1beta/models/a%2Fb:generateContent"],
            "PERMISSION_DENIED",
        ),
    ] {
        let Provider { mock, broker } = Provider::named(name);
        let agent = broker.grant(&using(name, ""));
        let (origin, _) = call.split_once("/v1").unwrap();
        post(&agent, &call, &hello()).is(200);
        agent.curl(&format!("{origin}{listing}")).is(200);
        for path in others {
            agent
                .curl(&format!("{origin}{path}"))
                .refused("request_not_granted");
            let reply =
                post(&agent, &format!("{origin}{path}"), &hello()).refused("request_not_granted");
            let error = &reply.json()["error"];
            assert!(
                error["message"]
                    .as_str()
                    .unwrap()
                    .contains("request_not_granted")
            );
            assert!(error["type"] == kind || error["status"] == kind, "{error}");
        }
        let upgrade = "--http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=='";
        for url in [call.clone(), format!("{origin}{listing}")] {
            agent
                .curl(&format!("{upgrade} {url}"))
                .refused("request_not_granted");
        }
        let without = broker.grant_to("other", "");
        let reply = post(&without, &call, &hello()).refused("host_not_granted");
        assert!(
            reply.says(&format!("add \\\"{name}\\\" to `use`")).json()["error"]["message"]
                .is_string()
        );
        assert_eq!(mock.seen().len(), 2);
    }
}

#[test]
fn claude_codes_start_up_is_neither_sent_nor_refused() {
    let Provider { mock, broker } = Provider::named("anthropic");
    let url = "https://api.anthropic.com/api/claude_code/settings";
    broker.grant("use = ['anthropic']").curl(url).is(404);
    broker.grant("").curl(url).refused("host_not_granted");
    assert!(mock.seen().is_empty());
}

#[test]
fn a_gateways_address_and_token_come_from_the_callers_variables() {
    let variables = [
        ("ANTHROPIC_BASE_URL", "https://gateway.test/claude/"),
        ("ANTHROPIC_AUTH_TOKEN", &CANARY),
    ];
    let Provider { mock, broker } = Provider::of(
        "anthropic",
        Mock::start("gateway.test", numbered()),
        &variables,
    );
    let agent = broker.grant("use = ['anthropic']");
    assert!(!agent.env.contains_key("ANTHROPIC_API_KEY"));
    assert_eq!(agent.env["ANTHROPIC_AUTH_TOKEN"], "effectgate-placeholder");
    post(
        &agent,
        &format!("{}/v1/messages", agent.env["ANTHROPIC_BASE_URL"]),
        &hello(),
    )
    .is(200);
    assert_eq!(mock.lines(), ["POST /claude/v1/messages"]);
    assert_eq!(
        last_header(&mock, "authorization").unwrap(),
        format!("Bearer {}", *CANARY)
    );
}

#[test]
fn each_event_of_an_answer_arrives_before_the_next_is_written() {
    let (upstream, handler) = streamed();
    let mock = Mock::start("api.anthropic.com", handler);
    let provider = Provider::of("anthropic", mock, &[("ANTHROPIC_API_KEY", &CANARY)]);
    let agent = provider.broker.grant("use = ['anthropic']");
    let (mut tunnel, body) = (agent.tunnel("api.anthropic.com"), hello().to_string());
    let length = format!("Content-Length: {}", body.len());
    tunnel.send_head("POST /v1/messages", &["Host: api.anthropic.com", &length]);
    tunnel.send(body);
    tunnel.head().unwrap().is(200);
    for event in [
        "event: ping\ndata: {}\n\n",
        "event: message_stop\ndata: {}\n\n",
    ] {
        upstream.send(Ok(event.into())).unwrap();
        assert_eq!(tunnel.chunks_until("\n\n"), event);
    }
}
