//! Health, readiness and metrics.

use super::*;

#[test]
fn metrics_count_what_happened_and_name_no_task() {
    let mock = Mock::start(API, numbered());
    let broker = Broker::start(&(mock.service("api") + MONITOR));
    let gated = "[[http]]\nservice = 'api'\nwrite = ['POST /v2/pay']\napprove = true";
    let agent = broker.grant_to("unusual-name", &format!("{RULES}{gated}"));
    monitor(&broker, "/healthz").is(200);
    monitor(&broker, "/readyz").is(200);
    await_metric(&broker, "effects_total{state=\"unknown\"} 0");

    let mut tunnel = agent.tunnel(API);
    tunnel.ask("GET /v1/items", &[HOST]).is(200);
    tunnel.ask("GET /v2/items", &[HOST]).refused_somehow();
    let post = |path| agent.curl(&format!("-d a {}", url(path)));
    post("/v1/invoices").is(200);
    post("/v2/pay").refused("approval_required");
    mock.fail(Fault::LoseAnswer);
    post("/v1/invoices").stopped(409, "effect_unknown");
    for sample in [
        "requests_total{verdict=\"allowed\",code=\"\"} 2",
        "requests_total{verdict=\"refused\",code=\"request_not_granted\"} 1",
        "requests_total{verdict=\"refused\",code=\"secret_detected\"} 0",
        "effects_total{state=\"committed\"} 1",
        "effects_total{state=\"unknown\"} 1",
        "effects_unknown 1",
        "approvals_waiting 1",
        "connections 1",
        "ledger_commit_failures_total 0",
    ] {
        await_metric(&broker, sample);
    }
    let all = monitor(&broker, "/metrics").text();
    assert!(all.contains("commit_seconds_count ") && !all.contains("commit_seconds_count 0"));
    assert!(
        all.ends_with("# EOF\n") && !all.contains("unusual"),
        "{all}"
    );

    let effects = broker.cli("effects list --task unusual-name --json");
    let effects: serde_json::Value = serde_json::from_str(&effects).unwrap();
    let id = &effects[1]["id"];
    broker.cli(&format!("effects resolve {id} --applied --why looked"));
    await_metric(&broker, "effects_unknown 0");
    await_metric(&broker, "effects_total{state=\"committed\"} 2");
}

#[test]
fn no_task_reaches_the_monitor_even_as_a_declared_service() {
    let other = Mock::at("http://other.example.test", OTHER, numbered());
    let broker = Broker::start(&(other.declared("other", "http") + MONITOR));
    let own = monitor_url(&broker);
    append(
        &broker,
        &format!("[services.own]\nkind = 'http'\nurl = '{own}'"),
    );
    broker.cli("reload");
    let rule = |name| format!("[[http]]\nservice = '{name}'\nread = ['GET /**']\n");
    let agent = broker.grant(&(rule("own") + &rule("other")));
    let refusal = agent.curl(&format!("{own}/metrics"));
    refusal.refused("private_address").says("the monitor");
    agent.curl("http://other.example.test/metrics").is(200);
}

#[test]
fn a_node_is_unready_while_its_database_is_away() {
    let Some(database) = Database::new() else {
        return;
    };
    let (line, store) = database.line();
    let broker = Broker::start(&(store + MONITOR));
    await_readiness(&broker, "ready").is(200);
    line.set_down(true);
    await_readiness(&broker, "the database can't be reached").is(503);
    monitor(&broker, "/healthz").is(200);
    await_metric(&broker, "connections 0");
    line.set_down(false);
    await_readiness(&broker, "ready").is(200);
}
