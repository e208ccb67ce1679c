//! The operator's switch on all writes.

use crate::support::*;

#[test]
fn a_stop_holds_for_every_task_until_it_is_lifted() {
    let api = Api::start();
    api.invoice("-H 'Idempotency-Key: k' -d a").is(200);
    api.broker
        .cli("writes stop --who on-call --why 'an incident'");
    let stopped = api.broker.audited("verdict", "stopped");
    assert_eq!(stopped["message"], "by on-call: an incident");
    api.broker.restart();
    assert!(
        api.broker
            .cli("writes status")
            .contains("by on-call: an incident")
    );

    api.invoice("-d b").refused("writes_stopped");
    let other = api.broker.grant_to("other", RULES);
    assert!(
        other.issued["warnings"]
            .to_string()
            .contains("writes are stopped")
    );
    other
        .curl(&format!("-d c {}", url("/v1/invoices")))
        .refused("writes_stopped");
    assert!(
        api.invoice("-H 'Idempotency-Key: k' -d a")
            .is(200)
            .replayed()
    );
    api.get("/v1/items").is(200);
    assert_eq!(api.mock.writes(), 1);

    api.broker.cli("writes resume --why over");
    api.broker.audited("verdict", "resumed");
    api.invoice("-d b").is(200);
    assert_eq!(api.broker.outcomes(), ["http committed"; 2]);
}

#[test]
fn a_write_that_began_before_the_stop_is_not_admitted_after_it() {
    let api = Api::start();
    let mut tunnel = api.agent.tunnel(API);
    tunnel.send_head("POST /v1/invoices", &[HOST, "Content-Length: 2"]);
    tunnel.send("a");
    api.broker.cli("writes stop --why drill");
    tunnel.send("b");
    tunnel.reply().unwrap().refused("writes_stopped");
    assert_eq!(api.mock.writes(), 0);
}

#[test]
fn a_stop_refuses_a_push_and_lets_the_operator_undo_one() {
    let server = GitServer::start();
    let (repo, broker, agent) = server.scene("");
    agent.push_work();
    broker.cli("writes stop --why drill");
    agent.commit();
    agent.git_fails(&format!("push origin HEAD:{BRANCH}"), &["writes_stopped"]);
    broker.cli(&format!(
        "effects undo {} --why drill",
        broker.effects()[0]["id"]
    ));
    assert_eq!(repo.tip(BRANCH), None);
}

#[test]
fn a_mistake_in_the_settings_does_not_keep_writes_going() {
    let api = Api::start();
    let site = &api.broker.0;
    site.ok("echo 'half = \"made' >> effectgate.toml");
    api.broker.cli("writes stop --why drill");
    api.invoice("-d a").refused("writes_stopped");
    let id = api.agent.issued["grant"].as_str().unwrap();
    api.broker.cli(&format!("grant revoke {id}"));
    api.get("/v1/items").refused("grant_revoked");

    site.ok("sed s/state_dir/stat_dir/ effectgate.toml > other.toml");
    site.fails(
        "effectgate writes status --config other.toml",
        &["error: ", "other.toml"],
    );
}
