//! `[[http]]` rules: what they match, and that the request checked is the request sent.

use percent_encoding::percent_decode_str;

use crate::support::*;

#[test]
fn a_rule_names_method_and_path() {
    let api = Api::start();
    let granted = [
        "GET /v1/a/b/c?x=1&y=%20+z",
        "POST /v1/search",
        "POST /v1/invoices",
        "PUT /v1/items/7",
    ];
    let ask = |line: &str| {
        let (method, path) = line.split_once(' ').unwrap();
        api.curl(&format!("-X {method}"), path)
    };
    for line in granted {
        ask(line).is(200);
    }
    for line in [
        "GET /v2/a",
        "GET /v1x/a",
        "GET /V1/a",
        "POST /v1/a",
        "PATCH /v1/items/7",
        "PUT /v1/items/7/owner",
        "POST /v1/invoices/7",
        "TRACE /v1/a",
    ] {
        ask(line).refused("request_not_granted");
    }
    assert_eq!(api.mock.lines(), granted);
    assert_eq!(api.broker.outcomes(), ["http committed"; 2]);
}

#[test]
fn an_encoded_slash_is_one_segment_and_stays_encoded() {
    let api = Api::start();
    for name in ["@scope%2fname", "group%2Fproject"] {
        api.curl("-X PUT", &format!("/v1/items/{name}")).is(200);
        let line = api.mock.lines().pop().unwrap();
        assert!(line.eq_ignore_ascii_case(&format!("PUT /v1/items/{name}")));
    }
    api.curl("-X POST", "/v1%2Finvoices").refused_somehow();
}

#[test]
fn dot_segments_are_refused_however_they_are_spelt() {
    let api = Api::start();
    for path in [
        "/v1/../admin",
        "/v1/./items",
        "/v1/%2e%2E/admin",
        "/v1/.%2e/admin",
        "/v1/..%2fadmin",
        "/v1/a%2f..%2f..%2fadmin",
        "/v1/..%5cadmin",
        "/v1/..;/admin",
        "/v1/%zz",
        "/v1/a%00",
    ] {
        api.get(path).refused("ambiguous_request");
    }
    api.get("/v1/a..b/.hidden/...").is(200);
    assert_eq!(api.mock.lines(), ["GET /v1/a..b/.hidden/..."]);
}

/// Where a lenient server lands: one that decodes `rounds` times, takes a backslash for a slash,
/// cuts off `;parameters` and follows dot segments.
fn resolved(path: &str, rounds: usize) -> Vec<String> {
    let decode = |path: String, _| percent_decode_str(&path).decode_utf8_lossy().into_owned();
    let mut segments = Vec::new();
    for segment in (0..rounds).fold(path.to_owned(), decode).split(['/', '\\']) {
        match segment.split(';').next().unwrap() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.to_owned()),
        }
    }
    segments
}

#[test]
fn no_generated_spelling_leaves_the_granted_tree() {
    const PIECES: [&str; 16] = [
        "/", "/", "a", "v1", ".", "..", "%2e", "%2E%2e", "%2f", "%5c", "\\", ";", "%3b", "%252e",
        "%252f", "/admin",
    ];
    let api = Api::start();
    let mut random = fastrand::Rng::with_seed(7);
    let mut tunnel = api.agent.tunnel(API);
    for _ in 0..1500 {
        let length = random.usize(1..6);
        let tail: String = (0..length).map(|_| PIECES[random.usize(..16)]).collect();
        let reply = tunnel.ask(&format!("GET /v1/{tail}"), &[HOST]);
        assert!([200, 400, 403].contains(&reply.status), "{tail}: {reply:?}");
        if reply.header("connection") == Some("close") {
            tunnel = api.agent.tunnel(API);
        }
    }
    assert!(api.mock.seen().len() > 100);
    for request in api.mock.seen() {
        let path = request.uri().path();
        for rounds in 0..=2 {
            let landing = resolved(path, rounds);
            assert!(landing.first().is_some_and(|s| s == "v1"), "{path}");
        }
    }
}

#[test]
fn method_overrides_are_refused() {
    let api = Api::start();
    for name in [
        "X-HTTP-Method-Override",
        "X-HTTP-Method",
        "X-Method-Override",
    ] {
        let reply = api.curl(&format!("-H '{name}: DELETE'"), "/v1/items/1");
        reply.refused("ambiguous_request");
    }
    api.get("/v1/a?_method=DELETE").refused("ambiguous_request");
    let form = api.curl("-d _method=DELETE", "/v1/search");
    form.refused("ambiguous_request");
    api.get("/v1/a?method=card").is(200);
    assert_eq!(api.mock.lines(), ["GET /v1/a?method=card"]);
}

#[test]
fn headers_for_one_hop_go_no_further() {
    let api = Api::start();
    let headers = "-H 'Connection: authorization, x-hop' -H 'X-Hop: 1' -H 'Accept: text/csv'";
    api.curl(headers, "/v1/items").is(200);
    let request = &api.mock.seen()[0];
    assert_eq!(header(request, "x-hop"), "");
    assert_eq!(header(request, "accept"), "text/csv");
    assert!(header(request, "authorization").ends_with(&*CANARY));
}

#[test]
fn a_service_below_a_path_prefix_keeps_its_credential_there() {
    let mock = Mock::at(&url("/tenant"), API, numbered());
    let broker = Broker::start(&mock.service("api"));
    let agent = broker.grant("[[http]]\nservice = 'api'\nread = ['GET /**']");
    agent.curl(&url("/tenant/items")).is(200);
    for path in ["/items", "/tenant2/items"] {
        agent.curl(&url(path)).refused_somehow();
    }
    assert_eq!(mock.lines(), ["GET /tenant/items"]);
}

#[test]
fn a_redirect_grants_one_url_on_a_named_host_without_a_credential() {
    const SIGNED: &str = "https://other.example.test/file?token=signed";
    let cdn = Mock::start(OTHER, numbered());
    let rules = format!("{RULES}redirects = ['{OTHER}']");
    let redirect = |_| answer(302, &[("location", SIGNED)], "");
    let api = Api::with(&cdn.service("cdn"), &rules, redirect);
    api.agent.curl(SIGNED).refused_somehow();
    api.get("/v1/file").is(302);

    let unnamed = api.broker.grant_to("other", RULES);
    unnamed.curl(&url("/v1/file")).is(302);
    unnamed.curl(SIGNED).refused_somehow();
    api.agent.curl(&format!("{SIGNED}2")).refused_somehow();
    api.agent.curl(&format!("-d a {SIGNED}")).refused_somehow();
    api.agent.curl(SIGNED).is(200);
    assert_eq!(cdn.lines(), ["GET /file?token=signed"]);
    assert_eq!(header(&cdn.seen()[0], "authorization"), "");
}
