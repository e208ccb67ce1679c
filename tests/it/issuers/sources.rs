//! Secrets from a file, a command or a built-in service's variable.

use super::*;

/// Accepts only the secret that is current, and repeats the first two whatever it is shown.
fn rotating() -> (Mock, Arc<Mutex<String>>) {
    let current = Arc::new(Mutex::new(secret("first")));
    let accepted = current.clone();
    let mock = Mock::start(API, move |request| {
        let is_current = password(&request) == *accepted.lock();
        let body = if is_current {
            secret("first") + &password(&request)
        } else {
            String::new()
        };
        answer(if is_current { 200 } else { 401 }, &[], body)
    });
    (mock, current)
}

#[test]
fn a_changed_file_or_command_output_is_used_at_once_and_the_old_secret_stays_hidden() {
    for source in [
        "file = 'key'",
        "command = ['sh', '-c', 'cat key; cat key >&2']",
    ] {
        let (mock, current) = rotating();
        let settings = mock.declared("api", "http") + &format!("credential = {{ {source} }}");
        let broker = broker_with(&settings, &[("key", &secret("first"))]);
        let agent = broker.grant(RULES);
        agent.curl(&url("/v1/me")).is(200);

        broker.0.write("key", secret("second"));
        *current.lock() = secret("second");
        agent
            .curl(&format!("-d a {}", url("/v1/invoices")))
            .is(200)
            .says("****");
        assert_eq!(broker.outcomes(), ["http committed"]);
        assert_eq!(mock.seen().last().unwrap().body(), "a");
    }
}

#[test]
fn a_command_is_not_run_for_every_request() {
    let (mock, _) = rotating();
    let credential = "credential = { command = ['sh', '-c', 'echo run >>runs; cat key'] }";
    let settings = mock.declared("api", "http") + credential;
    let broker = broker_with(&settings, &[("key", &secret("first"))]);
    let agent = broker.grant(RULES);
    race(4, |_| agent.curl(&url("/v1/me")).is(200));
    assert_eq!(broker.0.ok("cat runs"), "run");
}

#[test]
fn nothing_goes_out_while_the_secret_is_missing() {
    let (mock, _) = rotating();
    let settings = mock.declared("api", "http") + "credential = { file = 'key' }";
    let broker = broker_with(&settings, &[("key", &secret("first"))]);
    let agent = broker.grant(RULES);
    broker.0.ok("mv key away");
    let refused = eventually("the file to be missed", || {
        Some(agent.curl(&url("/v1/me"))).filter(|reply| reply.status != 200)
    });
    refused
        .stopped(502, "credential_unavailable")
        .says("can't be read");
    let write = || agent.curl(&format!("-d a {}", url("/v1/invoices")));
    write().stopped(502, "credential_unavailable");
    assert_eq!((mock.writes(), broker.effects().len()), (0, 0));
    assert!(
        mock.seen()
            .iter()
            .all(|request| password(request) == secret("first"))
    );

    broker.0.ok("mv away key");
    write().is(200);
}

#[test]
fn a_credential_that_cannot_work_stops_serve_without_showing_a_secret() {
    let service = "[services.api]\nkind = 'http'\nurl = 'https://api.example.test'\n\
                   connect_to = '127.0.0.1:1'\n";
    let oauth = "[services.api.credential.oauth2]\ntoken_url = 'https://api.example.test/t'\n\
                 client_id = 'c'";
    for (credential, words) in [
        (
            "credential = { command = ['sh', '-c', 'echo $CANARY; exit 3'] }",
            "exit status: 3",
        ),
        ("credential = { command = ['./absent'] }", "can't be run"),
        ("credential = { command = ['yes'] }", "more than"),
        (
            "credential = { google = { key = { env = 'CANARY' } } }",
            "service_account",
        ),
        (
            "credential = { github_app = { id = 1, key_file = 'k' } }",
            "kind \"github\"",
        ),
        (
            "credential = { aws = { region = 'r', service = 's3' } }",
            "AWS_ACCESS_KEY_ID",
        ),
        (
            "credential = { aws = { region = 'r', service = 'sts' } }",
            "credentials",
        ),
        (oauth, "`client_secret`"),
        (
            &format!("{oauth}\nclient_secret = '{}'", *CANARY),
            "not the secret itself",
        ),
    ] {
        let site = Site::new(&format!("{service}{credential}"));
        site.serve_fails(&[words]);
        assert!(!site.log().contains(&*CANARY), "{credential}");
    }
}

#[test]
fn a_built_in_service_needs_its_variable_only_when_it_is_used() {
    let mock = Mock::start("github.com", numbered());
    let broker = Broker::start(&mock.declared("github", "github"));
    let rules = "[[repo]]\nservice = 'github'\nname = 'acme/parser'";
    broker.0.write("grant.toml", format!("task = 't'\n{rules}"));
    broker.cli_fails("grant issue grant.toml", &["GH_TOKEN is not set"]);

    broker.restart_with("export GITHUB_TOKEN=$CANARY");
    let agent = broker.grant(rules);
    assert_eq!(agent.env["GH_TOKEN"], "effectgate-placeholder");
    agent.run("git ls-remote https://github.com/acme/parser");
    assert_eq!(password(&mock.seen()[0]), *CANARY);

    broker.restart();
    let sent = mock.seen().len();
    agent.fails(
        "git ls-remote https://github.com/acme/parser",
        &["GH_TOKEN is not set"],
    );
    assert_eq!(mock.seen().len(), sent);
}
