//! The observing mode: unlisted reads pass with no credential, and nothing else does.

use crate::support::*;

const OBSERVING: &str = "observe = true\n[[http]]\nservice = 'api'\nread = ['GET /v1/listed']\n";

#[test]
fn unlisted_reads_pass_bare_and_noted_and_writes_do_not() {
    let api = Api::with("", OBSERVING, numbered());
    api.get("/v1/listed").is(200);
    api.curl("-H 'Authorization: Bearer mine'", "/v1/unlisted")
        .is(200);
    for options in [
        "-d a",
        "-X DELETE",
        "-X PUT",
        "-H 'Connection: upgrade' -H 'Upgrade: websocket'",
    ] {
        api.curl(options, "/v1/unlisted")
            .refused("request_not_granted");
    }
    let has_credential =
        |request: &http::Request<_>| request.headers().contains_key("authorization");
    assert_eq!(
        Vec::from_iter(api.mock.seen().iter().map(has_credential)),
        [true, false]
    );
    assert_eq!(
        api.broker.audited("rule", "observe")["path"],
        "/v1/unlisted"
    );
    let plain = api
        .broker
        .grant_to("plain", &OBSERVING.replace("true", "false"));
    plain
        .curl(&url("/v1/unlisted"))
        .refused("request_not_granted");

    // A rule for that path would send the credential, so it is left to a person.
    let draft = api.broker.cli("learn --task t");
    let (rules, comments) = draft.split_once("# Refused").unwrap();
    assert!(
        rules.contains("GET /v1/listed")
            && !rules.contains("unlisted")
            && !rules.contains("observe"),
        "{draft}"
    );
    assert!(
        comments.contains("none is drafted for: GET /v1/unlisted"),
        "{draft}"
    );
}

#[test]
fn observing_opens_no_private_address() {
    let (guarded, open) = (Mock::start(API, numbered()), Mock::start(OTHER, numbered()));
    let broker = Broker::start(&(guarded.service("api") + &open.declared("open", "http")));
    let agent = broker.grant("observe = true\n[[http]]\nservice = 'open'\nread = ['GET /listed']");
    agent.curl(&url("/v1/items")).refused("private_address");
    agent
        .curl(&format!("https://{OTHER}/unlisted"))
        .refused("private_address");
    agent.curl(&format!("https://{OTHER}/listed")).is(200);
    agent
        .connect(&open.address().to_string())
        .err()
        .unwrap()
        .refused("host_not_granted");
    assert_eq!(
        (guarded.lines(), open.lines()),
        (vec![], vec!["GET /listed".to_owned()])
    );
}

#[test]
fn any_label_ends_observing() {
    let api = Api::with("", &format!("{OBSERVING}label = 'private'"), numbered());
    api.get("/v1/unlisted").is(200);
    api.get("/v1/listed").is(200);
    api.get("/v1/unlisted").refused("flow_not_granted");
}

#[test]
fn a_ceiling_allows_observing_only_if_it_says_so() {
    let site = Site::new("ceiling = 'ceiling.toml'\n");
    site.0.write("ceiling.toml", "");
    site.0.write("g.toml", "task = 't'\nobserve = true");
    site.cli_fails("check g.toml", &["`observe` is not allowed"]);
    site.0.write("ceiling.toml", "observe = true");
    site.cli("check g.toml");
}

#[test]
fn only_public_repositories_are_observed_on_a_forge() {
    let Some(gitea) = Gitea::find() else { return };
    let (own, public, private) = (gitea.repo(), gitea.repo(), gitea.repo());
    gitea.send(
        "PATCH",
        &format!("/repos/{}", public.name),
        serde_json::json!({"private": false}),
    );
    let broker = Broker::start(&gitea.service());
    let agent = broker.grant(&format!("observe = true\n{}", own.read_rules()));
    agent.clone_repo(&public);
    agent.curl(&gitea.api(&private)).is(404);
    agent.commit();
    agent.git_fails("push origin HEAD:main", &["repo_not_granted"]);
    broker.audited("code", "repo_not_granted");
    let draft = broker.cli("learn --task t");
    assert!(
        draft.contains("read_public = [\"forge\"]") && !draft.contains("[[repo]]"),
        "{draft}"
    );
    assert!(
        draft.contains(&format!("not public: a read of {}", private.name)),
        "{draft}"
    );
}

#[test]
fn any_https_host_may_be_read_but_not_written_to() {
    let site = Site::new("");
    site.0.write("g.toml", "task = 't'\nobserve = true");
    for (request, words) in [
        ("GET https://docs.example.test/a", "no credential"),
        (
            "GET https://github.com/acme/parser.git/info/refs?service=git-upload-pack",
            "no credential",
        ),
        (
            "GET https://github.com/acme/parser.git/info/refs?service=git-receive-pack",
            "repo_not_granted",
        ),
        ("POST https://docs.example.test/a", "request_not_granted"),
        ("GET http://docs.example.test/a", "host_not_granted"),
        ("GET https://docs.example.test:8443/a", "host_not_granted"),
        ("CONNECT docs.example.test:443", "refused"),
    ] {
        let printed = site.cli(&format!("explain --grant g.toml {request}"));
        assert!(printed.contains(words), "{request}: {printed}");
    }
}
