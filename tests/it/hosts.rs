//! A host has one spelling, every layer of a request names the same one, and no route goes round.

use crate::support::*;

/// The usual scene beside a second service, which these rules may grant too.
fn beside_other(more_rules: &str) -> (Api, Mock) {
    let other = Mock::start(OTHER, numbered());
    let rules = format!("{RULES}{more_rules}");
    (
        Api::with(&other.service("other"), &rules, numbered()),
        other,
    )
}

#[test]
fn a_declared_service_is_not_a_granted_one() {
    let (api, other) = beside_other("");
    let reply = api.agent.curl(&format!("https://{OTHER}/v1/items"));
    reply.refused("host_not_granted").says(OTHER);
    assert!(other.seen().is_empty());
    api.get("/v1/items").is(200);
}

#[test]
fn another_port_is_refused_at_the_connect() {
    let api = Api::start();
    let port = api.mock.address().port();
    for host in [API, "127.0.0.1"] {
        let refusal = api.agent.connect(&format!("{host}:{port}")).err().unwrap();
        refusal.refused("host_not_granted");
    }
}

#[test]
fn every_spelling_of_a_host_gets_its_verdict_or_a_refusal() {
    let (api, other) = beside_other("");
    for (canonical, allowed) in [(API, true), (OTHER, false)] {
        for spelling in [
            canonical.to_uppercase(),
            format!("{canonical}."),
            format!("{canonical}.."),
            format!("[{canonical}]"),
            format!("{API}@{canonical}"),
            canonical.replace('.', "%2e"),
            canonical.replace('.', "\u{3002}"),
            canonical.replace('e', "\u{ff45}"),
        ] {
            let Ok(wire) = api.agent.connect(&format!("{spelling}:443")) else {
                continue;
            };
            let Ok(mut tunnel) = wire.start_tls(canonical, &api.agent.ca) else {
                continue;
            };
            let reply = tunnel.ask("GET /v1/items", &[&format!("Host: {spelling}")]);
            let refused = [400, 403].contains(&reply.status);
            assert!(refused || allowed, "{spelling}: {reply:?}");
        }
    }
    assert!(other.seen().is_empty());
    let shouted = "-H 'Host: API.Example.Test:443' https://API.EXAMPLE.TEST/v1/items";
    api.agent.curl(shouted).is(200);
    for request in api.mock.seen() {
        assert_eq!(header(&request, "host"), API);
    }
}

#[test]
fn target_tls_name_and_host_must_agree_even_when_all_are_granted() {
    let (api, other) = beside_other("[[http]]\nservice = 'other'\nread = ['GET /**']");
    let other_host = "Host: other.example.test";
    for (request, headers) in [
        ("GET /v1/no", &[other_host][..]),
        ("GET /v1/no", &["Host: api.example.test:8443"]),
        ("GET /v1/no", &[HOST, other_host]),
        ("GET /v1/no", &[]),
        ("GET https://other.example.test/v1/no", &[HOST]),
        ("GET https://api.example.test/v1/no", &[other_host]),
    ] {
        let mut tunnel = api.agent.tunnel(API);
        tunnel.ask("GET /v1/yes", &[HOST]).is(200);
        tunnel.ask(request, headers).refused("ambiguous_request");
    }
    for host in [HOST, other_host] {
        let wire = api.agent.connect("api.example.test:443").unwrap();
        if let Ok(mut tunnel) = wire.start_tls(OTHER, &api.agent.ca) {
            tunnel
                .ask("GET /v1/no", &[host])
                .refused("ambiguous_request");
        }
    }
    let mut tunnel = api.agent.tunnel(OTHER);
    tunnel.ask("GET /v1/yes", &[other_host]).is(200);
    assert_eq!(api.mock.lines(), ["GET /v1/yes"; 6]);
    assert_eq!(other.lines(), ["GET /v1/yes"]);
}

#[test]
fn a_host_that_only_a_grant_names_may_not_be_private() {
    let mock = Mock::start("localhost", numbered());
    let broker = Broker::start("");
    for name in ["localhost", "127.0.0.1"] {
        let host = format!("{name}:{}", mock.address().port());
        let agent = broker.grant(&format!("[[http]]\nhost = '{host}'\nread = ['GET /**']"));
        let reply = agent.connect(&host).map(|wire| {
            let mut tunnel = wire.start_tls(name, &agent.ca).unwrap();
            tunnel.ask("GET /", &[&format!("Host: {host}")])
        });
        let (Ok(reply) | Err(reply)) = reply;
        reply.refused("private_address");
    }
    assert!(mock.seen().is_empty());
}

#[test]
fn a_denied_write_stays_denied_over_every_transport() {
    let api = Api::start();
    let (agent, denied) = (&api.agent, "DELETE /v1/everything");
    agent.tunnel(API).ask(denied, &[HOST]).refused_somehow();
    for scheme in ["http", "https"] {
        let absolute = format!("DELETE {scheme}://{API}/v1/everything");
        let headers = [HOST, &agent.authorization()];
        agent.wire().ask(&absolute, &headers).refused_somehow();
    }
    let nested = agent
        .tunnel(API)
        .ask("CONNECT api.example.test:443", &[HOST]);
    nested.refused_somehow();

    let plain = format!("{denied} HTTP/1.1\r\n{HOST}\r\nConnection: close\r\n\r\n");
    for opening in [
        &plain,
        "SSH-2.0-x\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ] {
        let mut bare = agent.connect("api.example.test:443").unwrap();
        bare.send(opening);
        assert!(bare.replies_until_closed().iter().all(|r| r.status >= 400));
    }
    assert_eq!(api.mock.lines(), [""; 0]);
    api.curl("-X DELETE", "/v1/items/1").is(200);
}

#[test]
fn a_read_grants_no_upgrade() {
    let api = Api::start();
    let upgrade = |protocol| format!("-H 'Connection: Upgrade' -H 'Upgrade: {protocol}'");
    let reply = api.curl(&upgrade("websocket"), "/v1/stream");
    reply.refused("request_not_granted");
    assert!(api.mock.seen().is_empty());

    api.curl(&upgrade("h2c"), "/v1/stream");
    api.get("/v1/stream").is(200);
    for request in api.mock.seen() {
        assert_eq!(header(&request, "upgrade"), "");
    }
}

#[test]
fn plain_http_reaches_only_a_service_that_is_declared_so() {
    let api = Api::start();
    let downgraded = api.agent.curl(&format!("http://{API}/v1/items"));
    downgraded.refused("host_not_granted");
    assert!(api.mock.seen().is_empty());

    let mock = Mock::at(&format!("http://{API}"), API, numbered());
    let broker = Broker::start(&mock.service("api"));
    let agent = broker.grant(RULES);
    agent.curl(&format!("http://{API}/v1/items")).is(200);
    let denied = agent.curl(&format!("http://{API}/admin"));
    denied.refused("request_not_granted");
    assert_eq!(mock.lines(), ["GET /v1/items"]);
    assert_eq!(header(&mock.seen()[0], "proxy-authorization"), "");
}
