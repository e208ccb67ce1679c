//! Opaque tunnels.

use std::io::{Read, Write};
use std::net::Shutdown;

use super::*;

const DB: &str = "db.example.test";
const RULES: &str = "[[http]]\nservice = 'db'\ntunnel = true\n";

/// It speaks first, and answers only once it has heard everything.
fn scene() -> (Raw, Broker) {
    let raw = Raw::start(|mut socket, log| {
        socket.write_all(b"ready")?;
        let mut heard = Vec::new();
        socket.read_to_end(&mut heard)?;
        log.lock().push(format!("{} bytes", heard.len()));
        Ok(socket.write_all(&heard)?)
    });
    let broker = Broker::start(&format!(
        "[services.db]\nkind = 'tcp'\nurl = 'tcp://{DB}:5432'\nconnect_to = '{}'\n",
        raw.address
    ));
    (raw, broker)
}

fn open(agent: &Agent) -> Result<wire::Wire, Reply> {
    let mut wire = agent.connect(&format!("{DB}:5432"))?;
    assert_eq!(wire.take(5).unwrap(), b"ready");
    Ok(wire)
}

fn round_trip(wire: wire::Wire, bytes: &[u8]) -> Vec<u8> {
    let (mut socket, mut back) = (wire.into_inner(), Vec::new());
    socket.write_all(bytes).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let _ = socket.read_to_end(&mut back);
    back
}

fn client_hello(name: &str, agent: &Agent) -> Vec<u8> {
    let (config, name) = (
        Arc::new(wire::trusting(&agent.ca)),
        name.to_owned().try_into(),
    );
    let (mut tls, mut hello) = (
        rustls::ClientConnection::new(config, name.unwrap()).unwrap(),
        Vec::new(),
    );
    tls.write_tls(&mut hello).unwrap();
    hello
}

#[test]
fn bytes_pass_both_ways_to_the_granted_port_only() {
    let (origin, broker) = scene();
    let (agent, other) = (broker.grant(RULES), broker.grant_to("other", ""));
    open(&other).err().unwrap().refused("host_not_granted");
    agent
        .connect(&format!("{DB}:5433"))
        .err()
        .unwrap()
        .refused("host_not_granted");
    let direct = format!("GET https://{DB}:5432/");
    let reply = agent.wire().ask(
        &direct,
        &[&format!("Host: {DB}:5432"), &agent.authorization()],
    );
    reply
        .refused("request_not_granted")
        .says("only by a tunnel");

    let mut bytes = vec![0; 1 << 20];
    fastrand::Rng::with_seed(3).fill(&mut bytes);
    assert!(round_trip(open(&agent).unwrap(), &bytes) == bytes);
    assert_eq!(origin.seen(), ["1048576 bytes"]);
    let line = broker.audited("verdict", "allowed");
    let said = fields(&line, &["method", "host", "port", "rule"]);
    assert_eq!(said, format!("CONNECT {DB} 5432 http[0]"));
    assert_eq!(line["effect"]["kind"], "tunnel");
}

#[test]
fn a_handshake_may_not_name_another_host() {
    let (origin, broker) = scene();
    let agent = broker.grant(RULES);
    assert!(round_trip(open(&agent).unwrap(), &client_hello(API, &agent)).is_empty());
    origin.sees("0 bytes");
    broker.audited("code", "ambiguous_request");
    let hello = client_hello(DB, &agent);
    assert_eq!(round_trip(open(&agent).unwrap(), &hello), hello);
}

#[test]
fn a_handshake_is_known_in_any_form_that_a_server_takes_but_a_length_is_not_one() {
    let (origin, broker) = scene();
    let agent = broker.grant(RULES);
    let hello = client_hello(API, &agent);
    for start in [
        &[0x16, 2][..],
        &[0x15, 3, 1, 0, 2, 1, 0x5a, 0x16, 3],
        &[0x15, 0, 0, 0, 2, 1, 0x5a, 0x16, 3],
        &[0x14, 3, 3, 0, 1, 1, 0x16, 3],
    ] {
        assert!(round_trip(open(&agent).unwrap(), &[start, &hello[2..]].concat()).is_empty());
    }
    eventually("four empty connections", || {
        (origin.seen() == ["0 bytes"; 4]).then_some(())
    });
    // MongoDB's first message of 276 bytes, and MySQL's of 278.
    for start in [
        [0x14, 1, 0, 0, 7, 0, 0, 0],
        [0x16, 1, 0, 1, 0x8d, 0xa6, 0xff, 0x19],
    ] {
        assert_eq!(round_trip(open(&agent).unwrap(), &start), start);
    }
}

#[test]
fn a_tunnel_has_no_base_url() {
    let api = Api::with(
        &format!("{REVERSE}[services.db]\nkind = 'tcp'\nurl = 'tcp://{DB}:5432'"),
        &format!("{RULES}{}", crate::support::RULES),
        numbered(),
    );
    let urls = api.agent.issued["base_urls"].as_object().unwrap();
    assert_eq!(Vec::from_iter(urls.keys()), ["api"]);
}

#[test]
fn a_tunnel_ends_with_its_grant() {
    let (origin, broker) = scene();
    let agent = broker.grant(RULES);
    let mut wire = open(&agent).unwrap();
    broker.revoke(&agent);
    assert!(wire.head().is_none());
    origin.sees("0 bytes");
    open(&agent).err().unwrap().refused("grant_revoked");
}

#[test]
fn rates_and_approvals_apply() {
    let (_origin, broker) = scene();
    let agent = broker.grant(&format!("{RULES}approve = true"));
    approve(&broker, &open(&agent).err().unwrap().json());
    open(&agent).unwrap();
    open(&agent).err().unwrap().refused("approval_required");

    let agent = broker.grant_to("other", &format!("{RULES}rate = '1/h'"));
    open(&agent).unwrap();
    open(&agent).err().unwrap().stopped(429, "rate_limited");
}

#[test]
fn no_tunnel_leads_around_an_inspection() {
    let site = Site::new(&format!(
        "[services.api]\nkind = 'http'\nurl = 'https://{API}'\n\
         [services.db]\nkind = 'tcp'\nurl = 'tcp://{API}:5432'\n\
         [services.twin]\nkind = 'tcp'\nurl = 'tcp://{API}:443'\n"
    ));
    let tunnel = |rest: &str| format!("[[http]]\ntunnel = true\n{rest}\n");
    for (rest, words) in [
        ("host = 'API.example.test.'", "inspection of api"),
        ("host = 'api.example.test:22'", "inspection of api"),
        ("host = 'ssh.github.com:443'", "inspection of github"),
        ("service = 'twin'", "inspection of api"),
        ("service = 'api'", "of kind \"tcp\""),
        (
            "host = 'a.test:22'\n[[http]]\nhost = 'a.test'",
            "inspection of https://a.test",
        ),
        ("host = 'a.test'\nread = ['GET /']", "no routes"),
    ] {
        is_mistaken(&site, &tunnel(rest), words);
    }
    is_mistaken(&site, "[[http]]\nservice = 'db'", "tunnel = true");
    let both = tunnel("service = 'db'") + &tunnel("host = 'a.test:22'");
    site.0.write("fine.toml", format!("task = 't'\n{both}"));
    site.cli("check fine.toml");
}
