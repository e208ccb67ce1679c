//! What an operator meets: `serve`, `check` and `grant issue`, and what they say of bad input.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::*;

#[test]
fn serve_makes_a_private_state_folder_and_says_what_to_do_next() {
    let broker = Broker::start("");
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&broker.state("")), 0o700);
    for secret in ["ca.key", "token.key"] {
        assert_eq!(mode(&broker.state(secret)), 0o600, "{secret}");
    }
    for file in ["ca.pem", "bundle.pem", "ledger.redb", "admin.sock"] {
        assert!(broker.state(file).exists(), "{file}");
    }
    eventually("advice", || broker.log().find("grant issue"));
}

#[test]
fn the_state_folder_defaults_to_one_below_the_users_home() {
    let site = Site::new("");
    site.0.write("effectgate.toml", "listen = '127.0.0.1:0'");
    let broker = Broker::start_at(site);
    broker.grant("");
    let keys = broker.0.ok("find . -name ca.key");
    assert!(keys.ends_with("effectgate/ca.key"), "{keys}");
}

#[test]
fn a_restart_keeps_the_ca_and_the_grants() {
    let api = Api::start();
    let ca = fs::read(&api.agent.ca).unwrap();
    api.broker.restart();
    assert_eq!(fs::read(&api.agent.ca).unwrap(), ca);
    api.get("/v1/items").is(200);
}

#[test]
fn a_second_serve_leaves_the_first_alone() {
    let api = Api::start();
    let second = Site::new("");
    let state = api.broker.state("");
    let settings = format!("state_dir = {state:?}\nlisten = '127.0.0.1:0'");
    second.0.write("effectgate.toml", settings);
    second.serve_fails(&["already"]);
    api.broker.grant(RULES);
    api.get("/v1/items").is(200);
}

#[test]
fn paths_are_relative_to_the_settings_file() {
    let broker = Broker::start("");
    broker.0.write("grant.toml", "task = 't'");
    let issue = "effectgate grant issue ../grant.toml --config ../effectgate.toml";
    let exports = broker
        .0
        .ok(&format!("mkdir elsewhere; cd elsewhere; {issue}"));
    assert!(exports.contains("HTTPS_PROXY"), "{exports}");
}

#[test]
fn a_missing_credential_stops_serve() {
    let service = "[services.api]\nkind = 'http'\nurl = 'https://api.example.test'\n";
    Site::new(&format!("{service}credential = {{ env = 'UNSET_KEY' }}"))
        .serve_fails(&["UNSET_KEY"]);
    Site::new(&format!("{service}credential = {{ file = 'no.key' }}")).serve_fails(&["no.key"]);
    Site::new(&format!("{service}ca_file = 'no-ca.pem'")).serve_fails(&["no-ca.pem"]);
}

#[test]
fn a_damaged_ca_stops_serve_and_is_not_replaced() {
    for file in ["ca.pem", "ca.key"] {
        let broker = Broker::start("");
        broker.kill();
        fs::write(broker.state(file), "damaged").unwrap();
        broker.serve_fails(&[file]);
        assert_eq!(fs::read(broker.state(file)).unwrap(), b"damaged");
    }
}

#[test]
fn a_damaged_ledger_stops_serve_rather_than_refilling_budgets() {
    let broker = Broker::start("");
    broker.kill();
    fs::write(broker.state("ledger.redb"), "damaged".repeat(1000)).unwrap();
    broker.serve_fails(&["ledger"]);
}

#[test]
fn misspelt_settings_are_named() {
    for (settings, culprit) in [
        ("lisen = '127.0.0.1:0'", "lisen"),
        ("[limits]\nheader_byte = 1", "header_byte"),
        ("[limits]\nheader_timeout = 'soon'", "soon"),
        (
            "[services.a]\nkind = 'gitee'\nurl = 'https://a.test'",
            "gitee",
        ),
    ] {
        let site = Site::new(settings);
        site.serve_fails(&[culprit]);
        site.0.fails("effectgate check effectgate.toml", &[culprit]);
    }
    Site::new("").0.ok("effectgate check effectgate.toml");
}

#[test]
fn a_broken_grant_is_named_and_never_issued() {
    let api = Api::start();
    for (rules, culprit) in [
        ("tll = '5m'", "tll"),
        ("ttl = 'forever'", "forever"),
        ("[[http]]\nservice = 'api'\nraed = ['GET /**']", "raed"),
        (
            "[[http]]\nservice = 'api'\nread = ['/v1/things']",
            "/v1/things",
        ),
        ("[[http]]\nservice = 'apu'\nread = ['GET /**']", "apu"),
    ] {
        let grant = format!("task = 'u'\n{rules}");
        api.broker.0.write("grant.toml", grant);
        api.broker.cli_fails("check grant.toml", &[culprit]);
        api.broker.cli_fails("grant issue grant.toml", &[culprit]);
    }
    api.broker.cli_fails("grant issue no.toml", &["no.toml"]);
    let grant = format!("task = 'u'\n{RULES}");
    api.broker.0.write("grant.toml", grant);
    api.broker.cli("check grant.toml");
}

#[test]
fn commands_say_so_when_nothing_is_serving() {
    let site = Site::new("");
    site.0.write("grant.toml", "task = 't'");
    site.cli_fails("grant issue grant.toml", &["effectgate serve"]);
    site.cli_fails("effects list --task t", &["effectgate serve"]);
}

#[test]
fn the_shell_exports_are_all_that_a_client_needs() {
    let api = Api::start();
    let grant = format!("task = 'u'\n{RULES}");
    api.broker.0.write("grant.toml", grant);
    let sandbox = Shell::new();
    sandbox.write("exports", api.broker.cli("grant issue grant.toml"));
    let body = sandbox.ok(&format!(". ./exports; curl -fsS https://{API}/v1/items"));
    assert_eq!(body, r#"{"number":1}"#);
}

#[test]
fn the_environment_suits_the_usual_clients() {
    let Api { agent, .. } = &Api::start();
    assert_eq!(agent.issued["task"], "t");
    assert!(!agent.issued["expires_at"].is_null());
    assert!(agent.token().len() < 255, "old curl drops longer passwords");
    for name in ["https_proxy", "http_proxy", "YARN_HTTPS_PROXY"] {
        assert_eq!(agent.env.get(name), agent.env.get("HTTPS_PROXY"), "{name}");
    }
    assert_eq!(agent.env["NODE_USE_ENV_PROXY"], "1");
    assert!(agent.env["NO_PROXY"].contains("127.0.0.1"));
    let ca = fs::read_to_string(&agent.ca).unwrap();
    for name in [
        "SSL_CERT_FILE",
        "GIT_SSL_CAINFO",
        "REQUESTS_CA_BUNDLE",
        "NODE_EXTRA_CA_CERTS",
    ] {
        let bundle = fs::read_to_string(&agent.env[name]).unwrap();
        assert!(bundle.contains(ca.trim()), "{name}");
    }
}

#[test]
fn a_set_value_is_a_literal() {
    let api = Api::start();
    let grant = "task = 'u'\n[[http]]\nservice = 'api'\nread = ['GET /v1/${item}']";
    api.broker.0.write("grant.toml", grant);
    api.broker.cli_fails("grant issue grant.toml", &["item"]);

    let url = format!("https://{API}/v1/seven");
    let exact = api.broker.issue("grant.toml --set item=seven");
    exact.curl(&url).is(200);
    let wild = api.broker.issue("grant.toml --set 'item=*'");
    wild.curl(&url).refused("request_not_granted");
    assert_eq!(api.mock.lines(), ["GET /v1/seven"]);
}
