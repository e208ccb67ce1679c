//! An origin that only a corporate proxy can reach.

use std::io::{BufRead, BufReader, Write, copy};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn password() -> String {
    CANARY.chars().rev().collect()
}

/// Leads every CONNECT to `origin`. Like squid, it shows a wrong credential in its error page.
fn parent(origin: SocketAddr) -> Raw {
    Raw::start(move |mut client, log| {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        log.lock().extend(head.first().cloned());
        let expected = BASE64_STANDARD.encode(format!("gateway:{}", password()));
        if !head.contains(&format!("proxy-authorization: Basic {expected}")) {
            return Ok(write!(client, "HTTP/1.1 407 {head:?}\r\n\r\n{head:?}")?);
        }
        client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
        let upstream = TcpStream::connect(origin)?;
        let (mut from, mut to) = (upstream.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || copy(&mut from, &mut to));
        copy(&mut client, &mut &upstream)?;
        Ok(())
    })
}

#[test]
fn an_origin_is_reached_through_the_parent_with_a_credential_that_stays_hidden() {
    let (mock, direct) = (Mock::start(API, numbered()), Mock::start(OTHER, numbered()));
    let (parent, service) = (parent(mock.address()), mock.service("api"));
    let service = Vec::from_iter(
        service
            .lines()
            .filter(|line| !line.starts_with("connect_to")),
    );
    let site = Site::new(&format!(
        "[parent_proxy]\nurl = 'http://{}'\nusername = 'gateway'\n\
         credential = {{ file = 'password' }}\n{}{}",
        parent.address,
        direct.service("direct"),
        service.join("\n")
    ));
    site.0.write("password", "a-wrong-password");
    let broker = Broker::start_at(site);
    let agent = broker.grant(&format!(
        "{RULES}[[http]]\nservice = 'direct'\nread = ['GET /']"
    ));
    let write = || agent.curl(&format!("-d a {}", url("/v1/invoices")));
    let refusal = write()
        .stopped(502, "upstream_failed")
        .says("parent_proxy.credential");
    assert!(!refusal.text().contains("Basic"), "{refusal:?}");
    assert_eq!(broker.outcomes(), ["http failed"]);

    broker.0.write("password", password());
    eventually("the new password", || (write().status == 200).then_some(()));
    agent
        .curl(&format!("-d a {}", url("/v1/refunds")))
        .refused("request_not_granted");
    agent.curl(&format!("https://{OTHER}/")).is(200);
    let connect = format!("CONNECT {API}:443 HTTP/1.1");
    assert!(parent.seen().iter().all(|line| *line == connect));
    assert_eq!(mock.lines(), ["POST /v1/invoices"]);
    assert_eq!(header(&mock.seen()[0], "proxy-authorization"), "");

    agent
        .curl(&url(&format!("/v2/{}", password())))
        .refused("request_not_granted");
    broker.audited("path", &format!("/v2/{}", "*".repeat(CANARY.len())));
}

#[test]
fn mistakes_in_the_table_are_pointed_out() {
    for (keys, words) in [
        (
            format!("url = 'http://gateway:{}@127.0.0.1:1'", *CANARY),
            "a user goes in `username`",
        ),
        ("url = 'proxy.corp.example:3128'".into(), "expected a URL"),
        (
            "url = 'http://127.0.0.1:1'\nusername = 'a'".into(),
            "needs its password",
        ),
        (
            "url = 'http://127.0.0.1:1'\nexcept = ['a.test,b.test']".into(),
            "one domain or range",
        ),
        (
            "url = 'http://127.0.0.1:1'\ncredential = { env = 'UNSET' }".into(),
            "UNSET is not set",
        ),
    ] {
        let site = Site::new(&format!("[parent_proxy]\n{keys}"));
        site.serve_fails(&[words]);
        assert!(!site.log().contains(&*CANARY));
    }
}

#[test]
fn a_job_asks_for_its_identity_through_its_own_proxy() {
    let tokens = Mock::at("http://x", "", |_| {
        answer(200, &[], r#"{"value": "the-identity"}"#)
    });
    let gateway = Mock::at("http://x", "", |_| answer(503, &[], ""));
    let (parent, mut job) = (parent(tokens.address()), Site::new("").0);
    let proxy = format!("http://gateway:{}@{}", password(), parent.address);
    let variables = [
        ("http_proxy", &*proxy),
        (
            "ACTIONS_ID_TOKEN_REQUEST_URL",
            "http://tokens.example.test/id",
        ),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "runner"),
    ];
    (job.env).extend(variables.map(|(name, value)| (name.into(), value.into())));
    job.fails(
        &format!(
            "effectgate exchange --no-proxy http://{}",
            gateway.address()
        ),
        &["503"],
    );
    assert_eq!(parent.seen(), ["CONNECT tokens.example.test:80 HTTP/1.1"]);
    assert!(String::from_utf8_lossy(gateway.seen()[0].body()).contains("the-identity"));
}
