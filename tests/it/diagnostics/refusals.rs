//! A snapshot of each refusal code, as curl or git shows it.

use std::{fs, io, net::SocketAddr, path::Path, sync::Arc};

use effectgate::{
    dialect::{Context, Shape},
    effect::{Code, Limits, Origin, Refusal},
    upstream::{Destination, Network, Parent, Purpose, Stream, Trust, Upstream, full},
};
use futures_util::future::BoxFuture;
use regex::Regex;
use serde_json::{Value, json};

use crate::support::{wire::Wire, *};

#[test]
fn every_code_has_a_snapshot_and_a_test_that_takes_it() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/diagnostics/refusals");
    for name in Code::ALL.iter().map(|code| code.name()) {
        let snapshot = fs::read_to_string(folder.join(format!("{name}.snap")));
        let is_taken = include_str!("refusals.rs").contains(&format!("\"{name}\""));
        assert!(snapshot.is_ok() && is_taken, "{name} has no snapshot");
    }
}

#[test]
fn for_plain_http() {
    let rules = format!(
        "{RULES}max_writes = 2\ndeny_after = ['private']\n\
         [[http]]\nservice = 'api'\nread = ['GET /private']\nlabel = 'private'\nrate = '1/h'\n\
         [[http]]\nservice = 'api'\nwrite = ['POST /pay']\napprove = true"
    );
    let api = Api::with("[limits]\nwrite_body_bytes = 8", &rules, numbered());
    let keyed = |body| api.invoice(&format!("-H 'Idempotency-Key: k' -d {body}"));
    shown(
        "host_not_granted",
        api.agent.curl(&format!("https://{OTHER}/")),
    );
    shown("request_not_granted", api.curl("-X PATCH", "/v1/items/1"));
    shown("ambiguous_request", api.get("/v1/../admin"));
    shown("too_large", api.invoice("-d 123456789"));
    let bare = api.agent.wire().ask(&format!("CONNECT {API}:443"), &[HOST]);
    shown("token_required", bare);
    shown("approval_required", api.curl("-d a", "/pay"));
    keyed("a").is(200);
    shown("idempotency_key_reused", keyed("b"));
    api.mock.fail(Fault::LoseAnswer);
    shown("effect_unknown", api.invoice("-d c"));
    shown("budget_exhausted", api.invoice("-d d"));
    api.get("/private").is(200);
    shown("rate_limited", api.get("/private"));
    shown("flow_not_granted", api.get("/v1/items"));
    let other = api.broker.grant_to("u", RULES);
    api.broker
        .cli("writes stop --why 'an incident' --who operator-1");
    shown(
        "writes_stopped",
        other.curl(&format!("-d a {}", url("/v1/invoices"))),
    );
    api.broker.revoke(&api.agent);
    shown("grant_revoked", api.get("/v1/items"));
}

#[test]
fn for_what_takes_time() {
    let limits = "[limits]\nresponse_timeout = '2s'";
    let api = Api::with(limits, RULES, numbered());
    let brief = api.broker.grant_to("u", &format!("ttl = '1s'\n{RULES}"));
    let _held = api.mock.stall(Fault::None);
    shown("upstream_timeout", api.curl("-d q", "/v1/search"));
    shown("grant_expired", brief.curl(&url("/v1/items")));
}

#[test]
fn for_a_write_in_flight() {
    let api = Api::with("[limits]\nforge_write_timeout = '1s'", RULES, numbered());
    let keyed = || api.invoice("-H 'Idempotency-Key: k' -d a");
    let first = (api.mock).hold(Fault::None, keyed, || shown("effect_in_flight", keyed()));
    first.is(200);
}

#[test]
fn for_what_is_broken() {
    let mock = Mock::start(API, numbered());
    let credential = "credential = { file = 'key' }\n";
    let site = Site::new(&(mock.declared("api", "http") + credential + LISTENERS));
    site.0.write("key", &*CANARY);
    let broker = Broker::start_at(site);
    let bound = Wire::connect(&broker.listeners()[1]);
    let mut bound = bound.start_tls(API, &broker.state("ca.pem")).unwrap();
    shown("grant_missing", bound.ask("GET /v1/items", &[HOST]));

    let agent = broker.grant(RULES);
    let refused = || {
        let read = || Some(agent.curl(&url("/v1/items"))).filter(|reply| reply.code().is_some());
        eventually("a refusal", read)
    };
    mock.fail(Fault::LoseRequest);
    shown(
        "upstream_failed",
        agent.curl(&format!("-d q {}", url("/v1/search"))),
    );
    broker.0.ok("mv key away");
    shown("credential_unavailable", refused());

    // A cap on file size, which the audit log has reached, stands in for a full disk.
    broker.0.ok("mv away key");
    broker.kill();
    let size = fs::metadata(broker.state("ledger.redb")).unwrap().len() + (8 << 20);
    let log = fs::File::options()
        .append(true)
        .open(broker.state("audit.jsonl"));
    log.unwrap().set_len(2 * size).unwrap();
    broker.restart_with(&format!("trap '' XFSZ; ulimit -f {}", size / 512));
    shown("not_recorded", refused());
    broker.kill();
    fs::remove_file(broker.state("audit.jsonl")).unwrap();
}

#[test]
fn for_git() {
    let server = GitServer::start();
    let task = Pusher::on(&server, "paths = ['src/**']\n");
    let git = |code, arguments| {
        printed(
            code,
            &task.agent.run(&format!("git -C work {arguments}")).text,
        )
    };
    let push = |code, script: &str| printed(code, &task.refused(script, &[]));
    git(
        "repo_not_granted",
        "ls-remote https://git.example.test/acme/payroll.git",
    );
    git("ref_not_granted", "push origin HEAD:refs/heads/release");
    push("path_not_granted", "put README.md; save");
    push(
        "secret_detected",
        &format!("echo {} > src/key; save", made_up_token()),
    );
    task.repo.change("other", "put src/b; save");
    push("stale_base", "git pull -q origin other");
    task.repo.change(BRANCH, "put src/c; save");
    push("stale_revision", "put src/a; save");
}

#[test]
fn for_a_pull_request() {
    let gitlab = GitLab::start();
    let (repo, _broker, agent) = gitlab.work("[repo.pull_request]\nchecks = ['tests']");
    let fields = json!({"title": "Fix it", "source_branch": BRANCH, "target_branch": "main"});
    shown(
        "evidence_missing",
        gitlab.ask(&agent, &repo, "POST /merge_requests", &fields),
    );
}

#[test]
fn for_a_ci_job() {
    let (issuer, mock) = (
        IdentityIssuer::start("ci.example.test"),
        Mock::start(API, numbered()),
    );
    let rule = "grant = 'job.toml'\nclaims = { repository = 'acme/*' }";
    let site = Site::new(&(mock.service("api") + REVERSE + &issuer.trust() + rule));
    site.0.write("job.toml", format!("task = 't'{RULES}"));
    let broker = Broker::start_at(site);
    let (job, gateway) = (Shell::new(), &broker.listeners()[0]);
    let token = |repo| json!({"token": issuer.token(&json!({"sub": "a job", "repository": repo}))});
    let exchange = |body: &Value| job.curl(&format!("-d '{body}' http://{gateway}/-/exchange"));
    shown(
        "key_required",
        job.curl(&format!("http://{gateway}/api/v1/items")),
    );
    shown("identity_not_trusted", exchange(&token("corp/parser")));
    let own = token("acme/parser");
    exchange(&own).is(200);
    shown("identity_spent", exchange(&own));
}

/// Resolves every name to a private address, and opens no socket.
struct Private;

impl Network for Private {
    fn resolve(&self, _: &str, port: u16) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(vec![([10, 0, 0, 1], port).into()]) })
    }

    fn dial(&self, address: SocketAddr) -> BoxFuture<'static, io::Result<Stream>> {
        panic!("{address} was dialled")
    }

    fn parent(&self) -> Option<&Parent> {
        None
    }
}

/// The binary has only the system's resolver, so this one is put together from its parts.
#[tokio::test]
async fn for_a_private_address() {
    let roots = Site::new("");
    let trust = Trust::file(&roots.0.path("roots.pem")).unwrap();
    let destination = Destination {
        origin: Origin::parse(true, OTHER).unwrap(),
        connect_to: None,
        may_be_private: false,
        tls: trust.client_config().unwrap(),
    };
    let upstream = Upstream::new(destination, Arc::new(Private), &Limits::default()).unwrap();
    let sent = upstream
        .send(http::Request::new(full("")), Purpose::Read)
        .await;
    let context = Context {
        task: None,
        effect: None,
        decision: "ID",
    };
    let answer = Shape::Problem.refuse(&Refusal::from(sent.err().unwrap()), &context);
    problem("private_address", answer.status.as_u16(), &answer.body);
}

#[track_caller]
fn shown(code: &str, reply: Reply) {
    assert_eq!(reply.code(), Some(code), "{reply:?}");
    problem(code, reply.status, &reply.body);
}

#[track_caller]
fn problem(code: &str, status: u16, body: &[u8]) {
    let body: Value = serde_json::from_slice(body).unwrap();
    printed(code, &format!("{status}\n{body:#}"));
}

/// Snapshots the text, without what differs from run to run.
#[track_caller]
fn printed(code: &str, text: &str) {
    assert!(text.contains(code), "no {code} in:\n{text}");
    let mut text = text.to_owned();
    for (varying, name) in [
        (r"\b[a-z]-[0-9a-f]{8,}", "ID"),
        (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
        (r"/r[0-9a-z]{8,}", "/parser"),
        (r"\b[0-9a-f]{7,64}\b", "HASH"),
        (r"/[^ ]*/\.tmp\w+/", ""),
        (r"Wait \d[\dhms ]+,", "Wait 1h,"),
        (r"(?m) +$", ""),
    ] {
        text = Regex::new(varying).unwrap().replace_all(&text, name).into();
    }
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("refusals");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(code, text));
}
