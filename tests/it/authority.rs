//! Task tokens: who is asking, and whether they still may, on every request.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::support::*;

const CONNECT: &str = "CONNECT api.example.test:443";

#[test]
fn no_token_gets_a_challenge_and_a_second_try_on_the_same_connection() {
    let api = Api::start();
    let mut wire = api.agent.wire();
    let challenge = wire.ask(CONNECT, &[HOST]).stopped(407, "token_required");
    let scheme = challenge.header("proxy-authenticate").unwrap();
    assert!(scheme.starts_with("Basic"), "{scheme}");
    assert!(challenge.header("content-length").is_some());

    wire.ask(CONNECT, &[HOST, &api.agent.authorization()])
        .is(200);
    let mut tunnel = wire.start_tls(API, &api.agent.ca).unwrap();
    tunnel.ask("GET /v1/items", &[HOST]).is(200);
    api.curl("--proxy-anyauth", "/v1/items").is(200);
}

#[test]
fn a_forged_token_is_no_token() {
    let (api, elsewhere) = (Api::start(), Api::start());
    let other = api.broker.grant_to("other", "");
    let (signed, _) = api.agent.token().rsplit_once('.').unwrap();
    let (_, claims) = signed.split_once('.').unwrap();
    let (_, other_signature) = other.token().rsplit_once('.').unwrap();
    let unsigned = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#);
    for token in [
        "",
        "nonsense",
        &format!("{signed}."),
        &format!("{signed}.{other_signature}"),
        &format!("{unsigned}.{claims}."),
        elsewhere.agent.token(),
    ] {
        let authorization = api.agent.authorization_with(token);
        let reply = api.agent.wire().ask(CONNECT, &[HOST, &authorization]);
        reply.stopped(407, "token_required");
    }
    assert!(api.agent.connect("api.example.test:443").is_ok());
}

#[test]
fn each_plain_request_carries_its_own_token() {
    let mock = Mock::at(&format!("http://{API}"), API, numbered());
    let broker = Broker::start(&mock.service("api"));
    let (agent, other) = (broker.grant(RULES), broker.grant_to("other", ""));
    let (mut wire, get) = (agent.wire(), "GET http://api.example.test/v1/items");
    wire.ask(get, &[HOST, &agent.authorization()]).is(200);
    wire.ask(get, &[HOST]).stopped(407, "token_required");
    let reply = wire.ask(get, &[HOST, &other.authorization()]);
    reply.refused("host_not_granted");
    assert_eq!(mock.lines(), ["GET /v1/items"]);
}

#[test]
fn revoking_ends_an_open_tunnel_replays_included() {
    let api = Api::start();
    let bystander = api.broker.grant_to("other", RULES);
    let mut tunnel = api.agent.tunnel(API);
    let keyed = [HOST, "Idempotency-Key: one", "Content-Length: 0"];
    tunnel.ask("POST /v1/invoices", &keyed).is(200);
    assert!(tunnel.ask("POST /v1/invoices", &keyed).replayed());
    let mut second = api.agent.tunnel(API);

    api.broker.revoke(&api.agent);
    let replay = tunnel.ask("POST /v1/invoices", &keyed);
    replay.refused("grant_revoked");
    second.ask("GET /v1/a", &[HOST]).refused("grant_revoked");
    api.get("/v1/b").refused("grant_revoked");
    bystander.curl(&url("/v1/c")).is(200);
    assert_eq!(api.mock.lines(), ["POST /v1/invoices", "GET /v1/c"]);
}

#[test]
fn a_write_still_uploading_at_revocation_is_not_sent() {
    let api = Api::start();
    let mut tunnel = api.agent.tunnel(API);
    let headers = [HOST, "Content-Length: 2"];
    tunnel.send_head("POST /v1/invoices", &headers);
    tunnel.send("{");
    api.get("/v1/items").is(200);
    api.broker.revoke(&api.agent);
    tunnel.send("}");
    tunnel.reply().unwrap().refused("grant_revoked");
    assert_eq!(api.mock.writes(), 0);
}

#[test]
fn a_revocation_survives_a_crash() {
    let api = Api::start();
    api.broker.revoke(&api.agent);
    api.broker.restart();
    api.get("/v1/items").refused("grant_revoked");
    api.broker.grant(RULES).curl(&url("/v1/items")).is(200);
    api.broker
        .cli_fails("grant revoke no-such", &["no such grant"]);
}

#[test]
fn a_grant_expires() {
    let api = Api::start();
    let brief = api.broker.grant_to("brief", &format!("ttl = '2s'{RULES}"));
    let mut tunnel = brief.tunnel(API);
    let last = eventually("the grant to expire", || {
        Some(tunnel.ask("GET /v1/items", &[HOST])).filter(|reply| reply.status != 200)
    });
    last.refused("grant_expired");
    brief.curl(&url("/v1/items")).refused("grant_expired");
    api.get("/v1/items").is(200);
}

#[test]
fn an_empty_grant_allows_nothing() {
    let api = Api::start();
    for rules in [
        "",
        "[[http]]\nservice = 'api'\nread = []\nwrite = ['PUT /x']",
    ] {
        let agent = api.broker.grant_to("empty", rules);
        agent.curl(&url("/v1/items")).refused_somehow();
        let post = format!("-d '' {}", url("/v1/invoices"));
        agent.curl(&post).refused_somehow();
    }
    assert_eq!(api.mock.lines(), [""; 0]);
}
