//! Each limit lets its own value through, refuses one more by name, and spares other tasks.

use crate::support::*;

fn limited(limits: &str) -> Api {
    Api::with(&format!("[limits]\n{limits}"), RULES, numbered())
}

/// The parser may give up on a head before there is a request to refuse.
#[track_caller]
fn assert_head_too_large(reply: &Reply) {
    let named = reply.code() == Some("too_large");
    assert!(named || reply.status == 431, "{reply:?}");
}

#[test]
fn header_count() {
    let api = Api::start();
    let ask = |count: usize| {
        let mut headers = vec!["X-Filler: 1"; count];
        headers[0] = HOST;
        api.agent.tunnel(API).ask("GET /v1/items", &headers)
    };
    assert_head_too_large(&ask(101));
    ask(100).is(200);
    assert_eq!(api.mock.seen().len(), 1);
}

#[test]
fn header_bytes() {
    let api = Api::start();
    let ask = |bytes: usize| {
        let filler = format!("X-Filler: {}", "x".repeat(bytes));
        api.agent.tunnel(API).ask("GET /v1/a", &[HOST, &filler])
    };
    assert_head_too_large(&ask(64 * 1024 + 1));
    ask(63 * 1024).is(200);
    assert_eq!(api.mock.seen().len(), 1);
}

#[test]
fn write_body_bytes() {
    let api = limited("write_body_bytes = 1000");
    for framing in ["", "-H 'Transfer-Encoding: chunked'"] {
        let send = |size| api.invoice(&format!("{framing} -d {}", "x".repeat(size)));
        send(1001)
            .refused("too_large")
            .says("limits.write_body_bytes");
        send(1000).is(200);
    }
    assert_eq!(api.mock.writes(), 2);
}

#[test]
fn a_declared_length_past_the_limit_is_refused_before_the_body() {
    let api = Api::start();
    let headers = [HOST, "Content-Length: 2147483649"];
    let reply = api.agent.tunnel(API).ask("POST /v1/invoices", &headers);
    reply.refused("too_large");
}

#[test]
fn spooled_bytes_per_task() {
    let api = limited("spooled_bytes_per_task = 3000000");
    api.agent.write("body", vec![b'x'; 2_000_000]);
    let file = api.agent.path("body");
    let put = |item| format!("-T {file:?} {}", url(&format!("/v1/items/{item}")));
    let other = api.broker.grant_to("other", RULES);
    let first = api.mock.hold(
        Fault::None,
        || api.agent.curl(&put(1)),
        || {
            let second = api.agent.curl(&put(2)).refused("too_large");
            second.says("limits.spooled_bytes_per_task");
            other.curl(&put(3)).is(200);
        },
    );
    first.is(200);
    api.agent.curl(&put(4)).is(200);
}

#[test]
fn idempotency_key_bytes() {
    let api = Api::start();
    let send = |size| api.invoice(&format!("-d a -H 'Idempotency-Key: {}'", "k".repeat(size)));
    send(256).refused("too_large").says("idempotency_key_bytes");
    send(255).is(200);
    assert_eq!(api.mock.writes(), 1);
}

#[test]
fn an_answer_too_large_to_store_arrives_whole_and_is_not_earned_twice() {
    let limits = "[limits]\nstored_answer_bytes = 1000";
    let api = Api::with(limits, RULES, |_| answer(201, &[], vec![b'x'; 1001]));
    let send = || api.invoice("-H 'Idempotency-Key: k' -d a");
    assert_eq!(send().is(201).body.len(), 1001);
    let again = send();
    assert!(
        again.replayed() && !again.text().starts_with('x'),
        "{again:?}"
    );
    assert_eq!(api.mock.writes(), 1);
}

#[test]
fn connections_per_task() {
    let api = limited("connections_per_task = 2");
    let mut open = vec![api.agent.tunnel(API), api.agent.tunnel(API)];
    let one_more = || {
        let reply = api.agent.connect("api.example.test:443").map(|wire| {
            let mut tunnel = wire.start_tls(API, &api.agent.ca).unwrap();
            tunnel.ask("GET /v1/items", &[HOST])
        });
        reply.unwrap_or_else(|refusal| refusal)
    };
    one_more().refused("too_large").says("connections_per_task");
    let other = api.broker.grant_to("other", RULES);
    other.curl(&url("/v1/items")).is(200);
    open.pop().unwrap().ask("GET /v1/items", &[HOST]).is(200);
    eventually("a free place", || (one_more().status == 200).then_some(()));
}

#[test]
fn a_client_that_stalls_is_dropped() {
    let api = limited(
        "header_timeout = '500ms'\nidle_connection_timeout = '500ms'\nidle_stream_timeout = '500ms'",
    );
    let mut in_connect = api.agent.wire();
    in_connect.send("CONNECT api.example");
    let mut before_tls = api.agent.connect("api.example.test:443").unwrap();
    let mut tunnels = [
        String::new(),
        "GET /v1/items HTTP/1.1\r\nHo".into(),
        format!("POST /v1/invoices HTTP/1.1\r\n{HOST}\r\nContent-Length: 9\r\n\r\nhalf"),
    ]
    .map(|opening| {
        let mut tunnel = api.agent.tunnel(API);
        tunnel.send(opening);
        tunnel
    });
    let mut replies = in_connect.replies_until_closed();
    replies.extend(before_tls.replies_until_closed());
    replies.extend(tunnels.iter_mut().flat_map(|t| t.replies_until_closed()));
    assert!(replies.iter().all(|reply| reply.status >= 400));
    assert!(api.mock.seen().is_empty());
}

#[test]
fn a_silent_upstream_is_a_timeout_for_a_read_and_unknown_for_a_write() {
    let api = limited("response_timeout = '1s'");
    let _held = [(); 2].map(|()| api.mock.stall(Fault::None));
    let read = api.curl("-d q", "/v1/search");
    read.stopped(504, "upstream_timeout")
        .says("response_timeout");
    api.invoice("-d a").stopped(409, "effect_unknown");
    assert_eq!(api.broker.outcomes(), ["http unknown"]);
}

#[test]
fn a_stream_that_falls_silent_is_cut() {
    let (_upstream, handler) = streamed();
    let api = Api::with("[limits]\nidle_stream_timeout = '500ms'", RULES, handler);
    let mut tunnel = api.agent.tunnel(API);
    tunnel.send_head("GET /v1/events", &[HOST]);
    tunnel.head().unwrap().is(200);
    assert_eq!(tunnel.chunk(), None);
}

#[test]
fn an_upstream_that_never_shakes_hands_costs_no_write() {
    let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = Broker::start(&format!(
        "[limits]\nconnect_timeout = '300ms'\n\
         [services.api]\nkind = 'http'\nurl = 'https://{API}'\nconnect_to = '{}'",
        deaf.local_addr().unwrap()
    ));
    let agent = broker.grant(&format!("{RULES}max_writes = 1"));
    for _ in 0..2 {
        let reply = agent.curl(&format!("-d a {}", url("/v1/invoices")));
        reply
            .stopped(504, "upstream_timeout")
            .says("connect_timeout");
    }
}

#[test]
fn inspected_body_bytes() {
    let Some(gitea) = Gitea::find() else { return };
    let broker = Broker::start(&(gitea.service() + "[limits]\ninspected_body_bytes = 1000"));
    let repo = gitea.repo();
    gitea.open_issue(&repo);
    let agent = broker.grant(&(repo.read_rules() + "[repo.comment]\non = [1]"));
    let url = gitea.api(&repo) + "/issues/1/comments";
    let send = |size: usize| agent.curl(&format!("-d body={} {url}", "x".repeat(size - 5)));
    send(1001).refused("too_large").says("inspected_body_bytes");
    send(1000).is(201);
    assert_eq!(gitea.comments(&repo).len(), 1);
}

#[test]
fn forge_requests_queue_rather_than_fail() {
    let Some(gitea) = Gitea::relayed() else {
        return;
    };
    let broker = Broker::start(&(gitea.service() + "[limits]\nforge_requests = 2"));
    let repo = gitea.repo();
    let agent = broker.grant(&repo.read_rules());
    race(12, |_| agent.curl(&gitea.api(&repo)).is(200));
    assert!(gitea.relay().most_at_once() <= 2);
}

#[test]
fn packed_bytes_of_a_push() {
    let server = GitServer::start();
    let broker = Broker::start(&(server.service() + "[limits.push]\npacked_bytes = 50000"));
    let repo = server.repo();
    let agent = broker.grant(&repo.rules());
    agent.clone_repo(&repo);
    let small = agent.push_work();
    agent.ok("head -c 50001 /dev/urandom > work/noise");
    agent.commit();
    let push = format!("push origin HEAD:{BRANCH}");
    agent.git_fails(&push, &["too_large", "limits.push.packed_bytes"]);
    assert_eq!(repo.tip(BRANCH), Some(small));
}
