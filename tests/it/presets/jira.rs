//! Jira: reads, searches and writes within what the grant names.

use super::*;

const REST: &str = "https://jira.test/rest/api/2";

fn start(options: &str) -> (Mock, Broker, Agent) {
    let variables = [
        ("JIRA_URL", "https://jira.test"),
        ("JIRA_USER", "bot"),
        ("JIRA_API_TOKEN", &CANARY),
    ];
    let Provider { mock, broker } =
        Provider::of("jira", Mock::start("jira.test", numbered()), &variables);
    let agent = broker.grant(&using(
        "jira",
        &format!("projects = ['DOC']\nissues = ['PARSE-12']\n{options}"),
    ));
    (mock, broker, agent)
}

#[test]
fn reads_and_searches_show_only_the_granted_issues() {
    let (mock, broker, agent) = start("");
    for path in [
        "serverInfo",
        "issue/parse-12?fields=summary",
        "issue/DOC-1/comment",
    ] {
        agent.curl(&format!("{REST}/{path}")).is(200);
    }
    assert!(
        last_header(&mock, "authorization")
            .unwrap()
            .starts_with("Basic Ym90O")
    );
    for path in [
        "issue/PARSE-13",
        "issue/10001",
        "issue/picker",
        "project",
        "user/search",
        "attachment/1",
    ] {
        agent
            .curl(&format!("{REST}/{path}"))
            .refused("request_not_granted");
    }
    let confined =
        r#"(project in ("DOC") OR issuekey in ("PARSE-12")) AND (a = 1 OR b = 2) ORDER BY key"#;
    let search = |jql: &str| {
        post(
            &agent,
            &format!("{REST}/search/jql"),
            &json!({"jql": jql, "maxResults": 5}),
        )
    };
    search("a = 1 OR b = 2 ORDER BY key").is(200);
    let sent: Value = serde_json::from_slice(mock.seen().pop().unwrap().body()).unwrap();
    assert_eq!(sent, json!({"jql": confined, "maxResults": 5}));
    agent
        .curl(&format!(
            "'{REST}/search?startAt=5&jql=a+%3D+1+OR+b+%3D+2+ORDER+BY+key'"
        ))
        .is(200);
    let asked = mock.seen().pop().unwrap();
    let query: Vec<_> = form_urlencoded::parse(asked.uri().query().unwrap().as_bytes()).collect();
    assert_eq!(json!(query), json!([["startAt", "5"], ["jql", confined]]));
    post(
        &agent,
        &format!("{REST}/search"),
        &json!({"jql": "", "JQL": "project = SECRET"}),
    )
    .refused("request_not_granted");
    search("a = 1) OR (project = SECRET").refused("ambiguous_request");
    post(
        &agent,
        &format!("{REST}/issue/PARSE-12/comment"),
        &json!({"body": "Done"}),
    )
    .refused("request_not_granted");
    assert_eq!((mock.seen().len(), broker.effects().len()), (5, 0));
}

#[test]
fn writes_are_bounded_counted_and_not_repeated() {
    let (mock, broker, agent) =
        start("comment = true\nattach = true\ntransitions = ['31']\nmax_writes = 2");
    let comment = |issue: &str, text: &str| {
        post(
            &agent,
            &format!("{REST}/issue/{issue}/comment"),
            &json!({"body": text}),
        )
    };
    assert!(!comment("PARSE-12", "Done").is(200).replayed());
    assert!(comment("PARSE-12", "Done").is(200).replayed());
    comment("DOC-1", "Done").refused("request_not_granted");
    comment("PARSE-12", &format!("Key:\n{}", made_up_token())).refused("secret_detected");
    comment("PARSE-12", "More").is(200);
    comment("PARSE-12", "Yet more").refused("budget_exhausted");

    let transition = |body| post(&agent, &format!("{REST}/issue/PARSE-12/transitions"), &body);
    transition(json!({"transition": {"id": "41"}})).refused("request_not_granted");
    transition(json!({"transition": {"id": "31"}, "fields": {"summary": "x"}}))
        .refused("request_not_granted");
    transition(json!({"transition": {"id": "31"}, "update": {"labels": []}}))
        .refused("request_not_granted");
    transition(json!({"transition": {"id": 31}, "fields": {}})).is(200);

    let attach = |text: &str| {
        agent.write("log.txt", text);
        agent.curl(&format!(
            "-H 'X-Atlassian-Token: no-check' -F file=@log.txt {REST}/issue/PARSE-12/attachments"
        ))
    };
    attach(&made_up_token()).refused("secret_detected");
    attach("All passed").is(200);
    assert_eq!(last_header(&mock, "x-atlassian-token").unwrap(), "no-check");
    assert!(attach("All passed").replayed());
    for method in ["PUT", "DELETE"] {
        agent
            .curl(&format!("-X {method} {REST}/issue/PARSE-12"))
            .refused("request_not_granted");
    }
    let kinds = ["comment", "comment", "transition", "attachment"];
    assert_eq!(
        broker.outcomes(),
        kinds.map(|kind| format!("jira_{kind} committed"))
    );
    assert_eq!(mock.writes(), 4);
}

#[test]
fn a_comment_whose_answer_is_lost_is_not_sent_again() {
    let (mock, _broker, agent) = start("comment = true\nwrite_projects = true");
    let comment = || {
        post(
            &agent,
            &format!("{REST}/issue/DOC-7/comment"),
            &json!({"body": "Done"}),
        )
    };
    mock.fail(Fault::LoseAnswer);
    for _ in 0..2 {
        comment().stopped(409, "effect_unknown");
    }
    assert_eq!(mock.writes(), 1);
}

#[test]
fn an_approval_is_for_one_comments_text() {
    let (mock, broker, agent) = start("comment = true\napprove = true");
    let comment = |text: &str| {
        post(
            &agent,
            &format!("{REST}/issue/PARSE-12/comment"),
            &json!({"body": text}),
        )
    };
    let id = comment("Fixed in the parser")
        .refused("approval_required")
        .json()["approval"]
        .clone();
    assert!(
        broker
            .cli(&format!("approvals show {id}"))
            .contains("Fixed in the parser")
    );
    broker.cli(&format!("approve {id}"));
    comment("Something else").refused("approval_required");
    comment("Fixed in the parser").is(200);
    assert_eq!(mock.writes(), 1);
}
