//! A refusal says why in the shape that its client prints, and every decision is audited.

use crate::support::*;

#[test]
fn a_refusal_is_a_problem_document_with_an_audit_line() {
    let api = Api::start();
    let reply = api.curl("-X PATCH", "/v1/items/1");
    let reply = reply.refused("request_not_granted");
    let media_type = reply.header("content-type");
    assert_eq!(media_type, Some("application/problem+json"));
    assert!(reply.header("proxy-status").unwrap().contains("error="));

    let problem = reply.json();
    assert_eq!(problem["status"], 403);
    assert_eq!(problem["code"], "request_not_granted");
    assert_eq!(problem["error"], "policy_denied");
    assert_eq!(problem["task"], "t");
    for field in ["type", "title", "message", "detail", "rule", "decision"] {
        let text = problem[field].as_str();
        assert!(text.is_some_and(|t| !t.is_empty()), "{field}: {problem}");
    }
    let message = problem["message"].as_str().unwrap();
    let named = message.contains("PATCH") && message.contains("/v1/items/1");
    assert!(named, "{message}");
    assert!(!problem["next"].as_array().unwrap().is_empty());

    let decision = problem["decision"].as_str().unwrap();
    let line = api.broker.audited("decision", decision);
    for field in ["code", "rule", "task", "status"] {
        assert_eq!(line[field], problem[field], "{field}");
    }
    assert_eq!(line["grant"], api.agent.issued["grant"]);
    assert!(line["host"].as_str().unwrap().starts_with(API));
    assert!(line["time"].is_string());
    assert!(api.mock.seen().is_empty());
}

#[test]
fn each_decision_is_one_line_without_secrets() {
    let api = Api::start();
    api.get("/v1/a?access_token=clients-own").is(200);
    api.get("/v2/b?token=clients-own").refused_somehow();
    for _ in 0..2 {
        api.invoice("-H 'Idempotency-Key: k' -d clients-own")
            .is(200);
    }
    let lines = eventually("five lines", || {
        Some(api.broker.audit()).filter(|lines| lines.len() >= 5)
    });
    assert_eq!(lines[0]["verdict"], "issued");
    let summary = |line| fields(line, &["verdict", "method", "path", "status"]);
    assert_eq!(
        lines[1..].iter().map(summary).collect::<Vec<_>>(),
        [
            "allowed GET /v1/a 200",
            "refused GET /v2/b 403",
            "allowed POST /v1/invoices 200",
            "replayed POST /v1/invoices 200",
        ]
    );
    let written = format!("{lines:?}{}", api.broker.log());
    assert!(!written.contains("clients-own") && !written.contains(api.agent.token()));
}

#[test]
fn a_refused_connect_is_audited() {
    let api = Api::start();
    let target = api.mock.address().to_string();
    let problem = api.agent.connect(&target).err().unwrap().json();
    let decision = problem["decision"].as_str().unwrap();
    let line = api.broker.audited("decision", decision);
    assert_eq!(
        fields(&line, &["verdict", "code"]),
        "refused host_not_granted"
    );
}

#[test]
fn a_hostile_path_is_quoted_short_and_inert() {
    let api = Api::start();
    let path = format!("/v2/%1b[31m%0d%0a{}", "x".repeat(20_000));
    let problem = api.get(&path).refused_somehow().json();
    let message = problem["message"].as_str().unwrap();
    assert!(message.len() < 2000 && !message.contains(char::is_control));
}

#[test]
fn git_prints_why_a_host_is_refused() {
    let server = GitServer::start();
    let (repo, broker) = (server.repo(), Broker::start(&server.service()));
    let list = format!("git ls-remote {}", repo.url);
    broker.grant("").fails(&list, &["remote:", "_not_granted"]);
    assert!(server.mock.seen().is_empty());
    broker.grant(&repo.read_rules()).ok(&list);
}
