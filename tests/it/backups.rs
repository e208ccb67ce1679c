//! A ledger loses nothing on its way to a backup, back from one, or to PostgreSQL.

use std::fs;

use serde_json::Value;

use crate::support::*;

const KEYED: &str = "-H 'Idempotency-Key: k' -d amount=5";
const GATED: &str = "[[http]]\nservice = 'api'\nwrite = ['POST /v1/refunds']\napprove = true";

/// The task has one write done and one unknown, has one left, and holds an approval.
fn used(store: &str) -> Api {
    let mock = Mock::start(API, numbered());
    let broker = Broker::start(&format!("{store}{}", mock.service("api")));
    let agent = broker.grant(&format!("{RULES}max_writes = 3\n{GATED}"));
    let api = Api {
        agent,
        broker,
        mock,
    };
    api.invoice(KEYED).is(200);
    api.mock.fail(Fault::LoseAnswer);
    api.invoice("-d amount=6").stopped(409, "effect_unknown");
    let waits = api
        .curl("-d all", "/v1/refunds")
        .refused("approval_required");
    api.broker
        .cli(&format!("approve {}", waits.json()["approval"]));
    api
}

/// Settings keys that come before every table.
fn set(site: &Site, keys: &str) {
    let settings = fs::read_to_string(site.0.path("effectgate.toml")).unwrap();
    let others = settings.lines().filter(|line| !line.starts_with("store ="));
    site.0.write(
        "effectgate.toml",
        keys.to_owned() + &Vec::from_iter(others).join("\n"),
    );
}

#[track_caller]
fn remembers_its_writes(api: &Api, effects: &[Value]) {
    assert_eq!(api.broker.effects(), effects);
    assert!(api.invoice(KEYED).is(200).replayed());
    api.invoice("-d amount=6").stopped(409, "effect_unknown");
    api.invoice("-d amount=7").is(200);
    api.invoice("-d amount=8").refused("budget_exhausted");
    api.broker.cli("report --task t --json > record.json");
    api.broker.cli("verify record.json");
}

#[test]
fn a_restored_ledger_is_whole_but_its_grants_and_approvals_are_void() {
    let (Some(first), Some(second)) = (Database::new(), Database::new()) else {
        return;
    };
    for (from, to) in [
        (String::new(), first.setting()),
        (second.setting(), String::new()),
    ] {
        let mut api = used(&from);
        let effects = api.broker.effects();
        api.broker.cli("store backup live.gz");
        api.broker
            .cli_fails("store backup live.gz", &["exists already"]);
        api.broker
            .cli_fails("store restore live.gz", &["already serving"]);
        api.broker.kill();
        api.broker.cli("store backup stopped.gz");
        let rows = |file| api.broker.0.ok(&format!("zcat {file} | tail -n +2"));
        assert_eq!(rows("live.gz"), rows("stopped.gz"));
        api.broker
            .cli_fails("store restore live.gz", &["holds a ledger already"]);

        api.broker.0.ok("rm -f state/ledger.redb");
        set(&api.broker, &to);
        api.broker.cli("store restore live.gz");
        api.broker.restart();
        api.get("/v1/items").refused("grant_revoked");
        api.agent = api.broker.grant(&format!("{RULES}max_writes = 3\n{GATED}"));
        api.curl("-d all", "/v1/refunds")
            .refused("approval_required");
        remembers_its_writes(&api, &effects);
    }
}

#[test]
fn a_damaged_or_newer_backup_leaves_no_ledger_that_a_broker_would_use() {
    let api = used("");
    let site = &api.broker;
    site.cli("store backup good.gz");
    site.kill();
    site.0.ok(
        r#"rm state/ledger.redb; head -c -9 good.gz > short.gz; echo Hello > text
        zcat good.gz | sed '1s/"1"/"2"/' | gzip > newer.gz"#,
    );
    site.cli_fails("store restore text", &["is no backup"]);
    site.cli_fails(
        "store restore newer.gz",
        &["format 2", "upgrade effectgate"],
    );
    site.cli_fails("store restore short.gz", &["damaged"]);
    site.serve_fails(&["has not finished"]);
    site.cli("store restore good.gz");
    site.restart();
    assert_eq!(site.outcomes(), ["http committed", "http unknown"]);
}

#[test]
fn a_move_to_postgresql_keeps_grants_and_approvals_in_force() {
    let Some(database) = Database::new() else {
        return;
    };
    let api = used("");
    let (site, effects) = (&api.broker, api.broker.effects());
    site.cli_fails("store move", &["set `store`"]);
    set(site, &database.setting());
    site.cli_fails("store move", &["already serving"]);
    site.kill();
    site.serve_fails(&["effectgate store move"]);

    site.cli("store move");
    set(site, "");
    site.serve_fails(&["was moved"]);
    set(site, &database.setting());
    site.cli_fails("store move", &["was moved"]);
    site.restart();
    remembers_its_writes(&api, &effects);
    api.curl("-d all", "/v1/refunds").is(200);
}
