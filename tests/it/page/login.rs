//! Who gets in, and who does not.

use super::*;

#[test]
fn only_an_approver_s_own_key_opens_the_page() {
    let Api { agent, broker, .. } = gated_api("");
    let (key, other) = (
        new_key(&broker, "Reviewer-1"),
        new_key(&broker, "reviewer-2"),
    );
    let visitor = Visitor::at(&broker);
    for path in ["/", "/tasks", "/task?name=t", "/requests/w-1"] {
        let bearer = format!("-H 'Authorization: Bearer {}'", agent.token());
        let sent = visitor.curl(&bearer, path).is(303);
        assert!(sent.header("location").unwrap().starts_with("/login?next="));
    }
    for (name, key) in [("reviewer-1", &*other), ("t", agent.token()), (&key, "")] {
        let refused = visitor.log_in(name, key).is(403).says("do not match");
        assert_eq!(refused.header("set-cookie"), None);
    }
    let welcomed = visitor.log_in("REVIEWER-1", &key).is(303);
    let cookie = welcomed.header("set-cookie").unwrap();
    assert!(cookie.contains("HttpOnly; SameSite=Lax"), "{cookie}");
    visitor.get("/").is(200).says("reviewer-1");
    // The operator's API is not served here.
    visitor.post("/v1/approvers/add", "").is(404);

    broker.audited("message", "reviewer-1 logged in");
    let session = cookie.split([':', ';']).nth(1).unwrap();
    for secret in [&key, session] {
        let search =
            format!("grep -rqF -e '{secret}' serve.log state/audit.jsonl state/ledger.redb");
        assert_eq!(broker.0.ok(&format!("{search} || echo $?")), "1");
    }
}

#[test]
fn guessing_is_bounded() {
    let broker = Broker::start(REVIEW);
    let (key, visitor) = (new_key(&broker, "reviewer-1"), Visitor::at(&broker));
    let statuses = (0..60).map(|_| visitor.log_in("reviewer-1", "guess").status);
    let wrong = statuses.take_while(|status| *status == 403).count();
    assert!((10..60).contains(&wrong), "{wrong}");
    let is_barred = || (visitor.log_in("reviewer-1", &key).status == 429).then_some(());
    eventually("the right key to be barred too", is_barred);
    Visitor::approver(&broker, "reviewer-2");
}

#[test]
fn a_session_ends_with_logout_removal_a_new_key_or_time() {
    let broker = Broker::start(REVIEW);
    let leaving = Visitor::approver(&broker, "reviewer-1");
    let page = leaving.get("/").text();
    let token = &page.split_once("name=\"token\" value=\"").unwrap().1[..64];
    leaving.shell.ok("cp jar copy");
    leaving.post("/logout", &format!("token={token}")).is(303);
    leaving.shell.ok("cp copy jar");
    leaving.get("/").is(303);

    for command in ["remove", "add"] {
        let visitor = Visitor::approver(&broker, "reviewer-2");
        visitor.get("/").is(200);
        broker.cli(&format!("approver {command} reviewer-2"));
        visitor.get("/").is(303);
    }
    assert!(broker.cli("approver list").contains("never logged in"));
    broker.cli_fails("approver remove nobody", &["approver list"]);
    broker.cli_fails("approver add 'a b'", &["letters, digits"]);

    let broker = Broker::start(&format!("{REVIEW}session = '1s'"));
    let visitor = Visitor::approver(&broker, "reviewer-1");
    eventually("the session to end", || {
        (visitor.get("/").status == 303).then_some(())
    });
}

#[test]
fn a_login_leads_only_to_this_site() {
    let broker = Broker::start(REVIEW);
    let (key, visitor) = (new_key(&broker, "reviewer-1"), Visitor::at(&broker));
    for (next, expected) in [
        ("/task?name=t", "/task?name=t"),
        ("//elsewhere.test", "/"),
        ("/%5Celsewhere.test", "/"),
        ("/%09/elsewhere.test", "/"),
        ("https://elsewhere.test", "/"),
    ] {
        let reply = visitor.log_in("reviewer-1", &format!("{key}&next={next}"));
        assert_eq!(reply.header("location"), Some(expected));
    }
}

#[test]
fn the_page_answers_only_under_its_own_name() {
    let broker = Broker::start(REVIEW);
    let visitor = Visitor::approver(&broker, "reviewer-1");
    visitor.curl("-H 'Host: localhost:8080'", "/login").is(200);
    let rebound = visitor.curl("-H 'Host: rebound.test'", "/").is(421);
    for reply in [rebound, visitor.get("/"), visitor.get("/icon.svg")] {
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    }
}

#[test]
fn behind_tls_the_cookie_is_bound_to_the_public_name() {
    let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = free.local_addr().unwrap();
    drop(free);
    let public = "https://review.example.test";
    let broker = Broker::start(&format!("[review]\nlisten = '{address}'\nurl = '{public}'"));
    let key = new_key(&broker, "reviewer-1");
    let login =
        format!("-H 'Origin: {public}' -d 'name=reviewer-1&key={key}' http://{address}/login");
    broker.0.curl(&login).is(421);
    let reply = broker
        .0
        .curl(&format!("-H 'Host: review.example.test' {login}"));
    let cookie = reply.header("set-cookie").unwrap();
    assert!(
        cookie.starts_with("__Host-") && cookie.contains("; Secure"),
        "{cookie}"
    );
}

#[test]
fn settings_that_would_expose_keys_are_refused() {
    for (table, advice) in [
        ("listen = '0.0.0.0:3129'", "needs `url`"),
        ("url = 'http://review.example.test'", "in the clear"),
        ("url = 'https://example.test/review'", "no path"),
    ] {
        Site::new(&format!("[review]\n{table}")).cli_fails("check effectgate.toml", &[advice]);
    }
    let off = Broker::start("").cli("approver add reviewer-1");
    assert!(off.contains("add the line [review]"), "{off}");
}

#[test]
fn no_service_leads_a_task_to_the_page() {
    let broker = Broker::start(REVIEW);
    let (url, mock) = (page_url(&broker), Mock::start(API, numbered()));
    let address = url.trim_start_matches("http://");
    let by_name = url.replace("127.0.0.1", "localhost");
    let settings = std::fs::read_to_string(broker.0.path("effectgate.toml")).unwrap();
    let services = format!(
        "[services.direct]\nkind = 'http'\nurl = '{url}'\n\
         [services.named]\nkind = 'http'\nurl = '{by_name}'\n\
         [services.disguised]\nkind = 'http'\nurl = 'http://{OTHER}'\nconnect_to = '{address}'\n"
    );
    let settings = settings.replace("127.0.0.1:0", address) + &services + &mock.service("api");
    broker.0.write("effectgate.toml", settings);
    broker.restart();
    let rule = |name| format!("[[http]]\nservice = '{name}'\nread = ['GET /**']\n");
    let agent = broker.grant(&["direct", "named", "disguised", "api"].map(rule).concat());
    for url in [url, by_name, format!("http://{OTHER}")] {
        let reply = agent.curl(&format!("--noproxy '' {url}/login"));
        reply.refused("private_address").says("review page");
    }
    assert_eq!(agent.curl(&format!("https://{API}/")).code(), None);
    Visitor::at(&broker).get("/login").is(200);
}
