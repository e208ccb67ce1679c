//! The ways in beside the usual proxy. Each leads to the same sequence.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use effectgate::ingress::handover::{self, Kind};
use serde_json::json;
use tokio_tungstenite::tungstenite;

use crate::support::wire::Wire;
use crate::support::*;

#[test]
fn a_denied_operation_stays_denied_and_its_twin_works_over_every_listener() {
    for scheme in ["https", "http"] {
        twins_over_every_listener(&format!("{scheme}://{API}"));
    }
}

fn twins_over_every_listener(origin: &str) {
    let mock = Mock::at(origin, API, numbered());
    let broker = Broker::start(&(mock.service("api") + LISTENERS));
    let agent = broker.grant(RULES);
    let (ways, mut expected) = (Way::all(&broker, &agent, origin), Vec::new());
    for way in &ways {
        for protocol in way.protocols {
            let write = format!("{protocol} -d {}", way.name);
            let refusal = way.curl(&write, "/v1/refunds");
            let refusal = refusal.refused("request_not_granted").json();
            broker.audited("decision", refusal["decision"].as_str().unwrap());
            way.curl(protocol, "/v2/items")
                .refused("request_not_granted");
            way.curl(protocol, "/v1/../admin")
                .refused("ambiguous_request");

            let made = way.curl(&write, "/v1/invoices").is(200);
            assert_eq!(made.head.starts_with("HTTP/2"), protocol.contains('2'));
            way.curl(protocol, "/v1/a%2Fb?page=2").is(200);
            expected.extend(["POST /v1/invoices", "GET /v1/a%2Fb?page=2"]);
        }
    }
    assert_eq!(mock.lines(), expected);
    assert_eq!(broker.effects().len(), expected.len() / 2);
    for request in mock.seen() {
        let credential = format!("Bearer {}", *CANARY);
        assert_eq!(header(&request, "authorization"), credential);
        assert_eq!(header(&request, "host"), API);
    }

    broker.revoke(&agent);
    for way in &ways {
        way.curl("", "/v1/items").refused("grant_revoked");
    }
    assert_eq!(mock.lines(), expected);
}

#[test]
fn only_a_granted_tool_is_called_over_every_listener() {
    let rules = "[[http]]\nservice = 'api'\nmcp = { path = '/mcp', read = ['search'] }";
    let result = r#"{"jsonrpc": "2.0", "id": 1, "result": {}}"#;
    let json = [("content-type", "application/json")];
    let api = Api::with(LISTENERS, rules, move |_| answer(200, &json, result));
    let ways = Way::all(&api.broker, &api.agent, &url(""));
    for way in &ways {
        let call = |tool: &str| {
            let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}});
            way.curl(&format!("{JSON} -d '{call}'"), "/mcp")
        };
        call("delete").stopped(200, "request_not_granted");
        call("search").is(200);
    }
    assert_eq!(api.mock.seen().len(), ways.len());
}

#[test]
fn only_a_granted_websocket_opens_over_every_listener() {
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = origin.local_addr().unwrap();
    let service =
        format!("[services.api]\nkind = 'http'\nurl = 'http://{API}'\nconnect_to = '{address}'");
    let broker = Broker::start(&(service + LISTENERS));
    let agent = broker.grant(&format!("{RULES}websocket = ['/v1/stream']"));
    // It takes one handshake for each way, so a refused one that arrived would fail the last.
    let echo = std::thread::spawn(move || {
        let shaken = |stream: Result<_, _>| tungstenite::accept(stream.unwrap()).ok();
        for mut socket in origin.incoming().filter_map(shaken).take(4) {
            let message = socket.read().unwrap();
            socket.send(message).unwrap();
        }
    });
    let at = broker.listeners();
    let tcp = |index: usize| TcpStream::connect(&at[index]).unwrap();
    for (path, is_granted) in [("/v1/other", false), ("/v1/stream", true)] {
        let (url, mut tunnel) = (format!("ws://{API}{path}"), tcp(0));
        write!(tunnel, "CONNECT {API}:80 HTTP/1.1\r\n{HOST}\r\n\r\n").unwrap();
        assert!(Reply::read_head(&mut std::io::BufReader::new(&tunnel)).is_some());
        let echoed = [
            echoes(&url, tunnel),
            echoes(&url, tcp(1)),
            echoes(&url, UnixStream::connect(&at[2]).unwrap()),
            echoes(
                &format!("ws://{}/api{path}?token={}", at[3], agent.token()),
                tcp(3),
            ),
        ];
        assert_eq!(echoed, [is_granted; 4]);
    }
    echo.join().unwrap();
}

/// False if the handshake is refused.
fn echoes(url: &str, stream: impl Read + Write) -> bool {
    let mut socket = match tungstenite::client(url, stream) {
        Ok((socket, _)) => socket,
        Err(refusal) => {
            assert!(refusal.to_string().contains("403"), "{refusal}");
            return false;
        }
    };
    socket.send("hello".into()).unwrap();
    socket.read().unwrap() == "hello".into()
}

#[test]
fn a_bound_listener_learns_of_a_grant_that_another_node_issues() {
    let Some(database) = Database::new() else {
        return;
    };
    let mock = Mock::start(API, numbered());
    let settings = database.setting() + &mock.service("api");
    let first = Broker::start(&settings);
    let second = first.peer(&(settings + LISTENERS));
    let agent = first.grant(RULES);
    let bound = &Way::all(&second, &agent, &url(""))[2];
    bound.curl("", "/v1/items").is(200);
    first.grant(&RULES.replace("GET /v1/**", "GET /v2/**"));
    eventually("the narrower grant", || {
        (bound.curl("", "/v1/items").code() == Some("request_not_granted")).then_some(())
    });
    bound.curl("", "/v2/items").is(200);
}

#[test]
fn a_bound_listener_follows_its_tasks_latest_grant() {
    let mock = Mock::start(API, numbered());
    let broker = Broker::start(&(mock.service("api") + LISTENERS));
    let connect = || {
        let wire = Wire::connect(&broker.listeners()[1]);
        wire.start_tls(API, &broker.state("ca.pem")).unwrap()
    };
    let mut open = connect();
    let other = broker.grant_to("other", RULES);
    let with_its_token = [HOST, &other.authorization()];
    let refusal = open.ask("GET /v1/items", &with_its_token);
    refusal.refused("grant_missing").says("grant issue");

    broker.grant(RULES);
    open.ask("GET /v1/items", &[HOST]).is(200);
    let mut tunnel = Wire::connect(&broker.listeners()[0]);
    tunnel.ask(&format!("CONNECT {API}:443"), &[HOST]).is(200);
    let mut tunnel = tunnel.start_tls(API, &broker.state("ca.pem")).unwrap();

    let narrower = broker.grant(&RULES.replace("GET /v1/**", "GET /v1/status"));
    for wire in [&mut open, &mut tunnel] {
        wire.ask("GET /v1/status", &[HOST]).is(200);
        wire.ask("GET /v1/items", &[HOST])
            .refused("request_not_granted");
    }
    broker.restart();
    connect().ask("GET /v1/status", &[HOST]).is(200);
    // The first grant is still live, and wider.
    broker.revoke(&narrower);
    connect()
        .ask("GET /v1/items", &[HOST])
        .refused("grant_revoked");
    assert_eq!(mock.seen().len(), 4);
}

#[test]
fn redirected_traffic_goes_where_both_of_its_names_say() {
    let (mock, other) = (Mock::start(API, numbered()), Mock::start(OTHER, numbered()));
    let plain = Mock::at("http://plain.example.test:8080", "", numbered());
    let services = [("api", &mock), ("other", &other), ("plain", &plain)];
    let settings = services.map(|(name, mock)| mock.service(name)).concat();
    let broker = Broker::start(&(settings + LISTENERS));
    let rules = services.map(|(name, _)| RULES.replace("'api'", &format!("'{name}'")));
    let agent = broker.grant(&rules.concat());
    let connect = || Wire::connect(&broker.listeners()[1]);

    let mut wire = connect().start_tls(API, &agent.ca).unwrap();
    let other_host = format!("Host: {OTHER}");
    for (request, headers) in [
        ("GET /v1/x".to_owned(), vec![&*other_host]),
        ("GET /v1/x".to_owned(), vec![HOST, &other_host]),
        ("GET /v1/x".to_owned(), vec![]),
        (format!("GET https://{OTHER}/v1/x"), vec![HOST]),
        (format!("GET https://{API}/v1/x"), vec![&other_host]),
        (format!("GET http://{API}/v1/x"), vec![HOST]),
        (format!("CONNECT {API}:443"), vec![HOST]),
        ("OPTIONS *".to_owned(), vec![HOST]),
    ] {
        let mut wire = connect().start_tls(API, &agent.ca).unwrap();
        wire.ask(&request, &headers).refused("ambiguous_request");
    }
    let other_port = format!("{HOST}:8443");
    wire.ask("GET /v1/x", &[&other_port])
        .refused("host_not_granted");
    wire.ask("GET /v1/x", &[HOST]).is(200);
    wire.ask("GET /v1/x", &[&other_host])
        .refused("ambiguous_request");

    // A service that is declared with TLS never gets its credential without.
    connect()
        .ask("GET /v1/x", &[HOST])
        .refused("host_not_granted");
    let plain_host = "Host: plain.example.test:8080";
    connect().ask("GET /v1/x", &[plain_host]).is(200);
    let arrived = services.map(|(_, mock)| mock.seen().len());
    assert_eq!(arrived, [1, 0, 1]);
}

#[test]
fn sockets_that_are_handed_over_serve_one_grant_until_their_owner_hangs_up() {
    let Api {
        agent,
        broker,
        mock,
    } = Api::start();
    let sockets = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [proxy, transparent] = [0, 1].map(|index| sockets[index].local_addr().unwrap());
    let offered = [
        (Kind::Proxy, sockets[0].as_fd()),
        (Kind::Transparent, sockets[1].as_fd()),
    ];
    let grant = agent.issued["grant"].as_str().unwrap().to_owned().into();
    let owner = handover::offer(&broker.state("doors.sock"), &grant, &offered).unwrap();
    drop(sockets);

    broker.grant(&RULES.replace("GET /v1/**", "GET /v2/**"));
    for way in [
        format!("-x {proxy}"),
        format!("--noproxy '*' --connect-to {API}:443:{transparent}"),
    ] {
        let get = |path| agent.curl(&format!("{way} {}", url(path)));
        get("/v1/items").is(200);
        get("/v2/items").refused("request_not_granted");
    }
    assert_eq!(mock.lines(), ["GET /v1/items"; 2]);
    drop(owner);
    eventually("the broker to let go", || TcpListener::bind(proxy).ok());
}

#[test]
fn a_unix_socket_is_private_unless_told_otherwise_and_replaces_no_file() {
    let listener = |more| format!("[[listeners]]\nkind = 'proxy'\nlisten = 'unix:a.sock'\n{more}");
    for (more, mode) in [("", 0o600), ("mode = '660'", 0o660)] {
        let broker = Broker::start(&listener(more));
        broker.restart();
        let socket = broker.0.path("a.sock").metadata().unwrap();
        assert_eq!(socket.permissions().mode() & 0o777, mode);
        let asked =
            "--unix-socket a.sock --request-target http://example.test/ http://example.test";
        broker.0.curl(asked).stopped(407, "token_required");
    }
    let site = Site::new(&listener(""));
    site.0.write("a.sock", "notes");
    site.serve_fails(&["a.sock", "a file is there already"]);
}

#[test]
fn mistakes_in_a_listener_are_pointed_out() {
    for (table, words) in [
        (
            "kind = 'transparent'\nlisten = '127.0.0.1:0'",
            "needs `task`",
        ),
        ("kind = 'proxy'\nlisten = '/run/a.sock'", "unix:agent.sock"),
        (
            "kind = 'proxy'\nlisten = '127.0.0.1:0'\nmode = '600'",
            "only a Unix socket",
        ),
        (
            "kind = 'reverse'\nlisten = 'unix:a'\ntask = 't'",
            "takes no `task`",
        ),
        (
            "kind = 'reverse'\nlisten = 'unix:a'\nurl = 'https://a.test/b'",
            "no path",
        ),
        (
            "kind = 'proxy'\nlisten = 'unix:a'\nurl = 'https://a.test'",
            "only a reverse",
        ),
        ("kind = 'proxy'\nlisten = 'unix:a'\nmode = 'rw'", "\"660\""),
    ] {
        let site = Site::new(&format!("[[listeners]]\n{table}"));
        site.serve_fails(&[words, "effectgate.toml:"]);
    }
}
