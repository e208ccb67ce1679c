//! New settings in a running broker.

use serde_json::json;

use super::*;

const OTHER_RULES: &str = "[[http]]\nservice = 'other'\nread = ['GET /**']\n";

#[test]
fn an_open_tunnel_gets_the_new_credential_and_the_old_stays_hidden() {
    let api = Api::answering(|_| answer(200, &[], format!("It was {}.", *CANARY)));
    let mut tunnel = api.agent.tunnel(API);
    tunnel.ask("GET /v1/items", &[HOST]).is(200);
    api.broker.0.write("new.key", "the-second-credential");
    edit(&api.broker, "env = 'CANARY'", "file = 'new.key'");
    api.broker.signal("HUP");
    api.broker.audited("verdict", "reloaded");
    tunnel
        .ask("GET /v1/items", &[HOST])
        .is(200)
        .says("It was *");
    let seen = api.mock.seen();
    assert_eq!(
        header(&seen[1], "authorization"),
        "Bearer the-second-credential"
    );
}

#[test]
fn a_removed_service_is_out_of_reach_and_other_streams_go_on() {
    let ((to_gone, gone), (to_kept, kept)) = (streamed(), streamed());
    let (gone, kept) = (Mock::start(API, gone), Mock::start(OTHER, kept));
    let broker = Broker::start(&(gone.service("api") + &kept.service("other")));
    let (loser, keeper) = (broker.grant(RULES), broker.grant_to("u", OTHER_RULES));
    let mut streams =
        [(&loser, API, &to_gone), (&keeper, OTHER, &to_kept)].map(|(agent, host, to)| {
            let mut stream = agent.tunnel(host);
            stream.send_head("GET /v1/events", &[&format!("Host: {host}")]);
            to.send(Ok("one.".into())).unwrap();
            stream.head().unwrap().is(200);
            stream.chunks_until("one.");
            stream
        });
    let mut idle = loser.tunnel(API);

    edit(&broker, &gone.service("api"), "");
    broker.cli("reload");
    idle.ask("GET /v1/items", &[HOST]).refused("grant_revoked");
    assert_eq!(streams[0].chunk(), None);
    assert_eq!(gone.lines().len(), 1);
    to_kept.send(Ok("two.".into())).unwrap();
    streams[1].chunks_until("two.");

    let moved = Mock::start(API, numbered());
    append(&broker, &moved.service("api"));
    broker.cli("reload");
    idle.ask("GET /v1/items", &[HOST]).is(200);
    broker.revoke(&loser);
    broker.cli("reload");
    idle.ask("GET /v1/items", &[HOST]).refused("grant_revoked");
    assert_eq!(moved.lines().len(), 1);
}

#[test]
fn a_bad_file_changes_nothing_and_says_why() {
    let api = Api::with(MONITOR, RULES, numbered());
    let broker = &api.broker;
    edit(broker, "env = 'CANARY'", "file = 'absent.key'");
    broker.cli_fails("reload", &["old settings stay", "absent.key"]);
    edit(broker, "credential = { file", "credentail = { file");
    broker.signal("HUP");
    await_log(broker, "credentail");
    await_metric(broker, "reload_failed 1");
    api.get("/v1/items").is(200);
    assert!(header(&api.mock.seen()[0], "authorization").contains(&*CANARY));

    edit(
        broker,
        "credentail = { file = 'absent.key'",
        "credential = { env = 'CANARY'",
    );
    broker.cli("reload");
    await_metric(broker, "reload_failed 0");
}

#[test]
fn what_needs_a_restart_is_named_and_the_rest_takes_effect() {
    let (api, broker) = (Mock::start(API, numbered()), Broker::start(REVERSE));
    // The harness has written the port that it got into the file.
    broker.restart();
    assert_eq!(broker.cli("reload"), "Reloaded.");
    append(
        &broker,
        &(api.service("api") + "[limits]\nheader_count = 1"),
    );
    let said = "Reloaded.\nwarning: `limits` keeps its old value until a restart";
    assert_eq!([broker.cli("reload"), broker.cli("reload")], [said; 2]);
    let agent = broker.grant(RULES);
    assert!(agent.env.contains_key("CANARY"));
    agent.curl(READ).is(200);
    let client = agent.with_base_url("api");
    client.curl("-u x:$KEY $BASE/v1/items").is(200);
}

#[test]
fn a_new_ceiling_binds_grants_that_are_in_use() {
    let api = Api::start();
    let narrow = "[[http]]\nservice = 'api'\nread = ['GET /v1/**']";
    let within = api.broker.grant_to("u", narrow);
    let mut tunnels = [&api.agent, &within].map(|agent| agent.tunnel(API));
    api.broker.0.write("ceiling.toml", narrow);
    edit(
        &api.broker,
        "state_dir",
        "ceiling = 'ceiling.toml'\nstate_dir",
    );
    api.broker.cli("reload");
    let [beyond, within] = tunnels
        .each_mut()
        .map(|it| it.ask("GET /v1/items", &[HOST]));
    beyond.refused("grant_revoked");
    within.is(200);
}

#[test]
fn trust_rules_and_the_webhook_come_and_go() {
    let (issuer, chat) = (
        IdentityIssuer::start("ci.example.test"),
        Mock::start(OTHER, numbered()),
    );
    let api = Api::with(REVERSE, &format!("{RULES}approve = true"), numbered());
    let broker = &api.broker;
    api.invoice("-d a").refused("approval_required");
    let exchange = |job: u8| {
        let token = issuer.token(&json!({"sub": "job", "job_id": job}));
        let (body, at) = (json!({"token": token}), &broker.listeners()[0]);
        Shell::new().curl(&format!("-d '{body}' http://{at}/-/exchange"))
    };
    exchange(1).refused("identity_not_trusted");

    broker.0.write("job.toml", "task = 'job'");
    let trust =
        issuer.trust() + "\ngrant = 'job.toml'\nprivate_issuer = true\nclaims = { sub = 'job' }\n";
    append(
        broker,
        &format!(
            "{trust}[webhook]\nurl = 'https://{OTHER}/'\n{}",
            chat.dialling()
        ),
    );
    broker.cli("reload");
    exchange(2).is(200);
    eventually("the webhook", || (chat.writes() == 1).then_some(()));

    edit(broker, &trust, "");
    broker.cli("reload");
    exchange(3).refused("identity_not_trusted");
}
