//! MCP: the official SDK at both ends, and then the messages that it would never send.

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};

use super::*;

const RULES: &str = "
[[http]]
service = 'api'
mcp.path = '/mcp'
mcp.read = ['search', 'get_*']
mcp.write = ['create', 'confirm', 'get_a_*']
mcp.prompts = ['triage']
mcp.resources = ['notes://public/**']
";

const PROGRESS: &str = "data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\"}\n\n";

fn call(id: impl Into<Value>, tool: &str) -> Value {
    let id = id.into();
    let params = json!({"name": tool, "arguments": {"a": 1}, "_meta": {"progressToken": id}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

fn event(id: &Value) -> String {
    format!(
        "data: {}\n\n",
        json!({"jsonrpc": "2.0", "id": id, "result": {"of": id}})
    )
}

fn server(request: Request<Bytes>) -> Answer {
    let message: Value = serde_json::from_slice(request.body()).unwrap_or_default();
    match message.get("method").and(message.get("id")) {
        Some(id) => answer(200, &[("content-type", "text/event-stream")], event(id)),
        None => answer(202, &[], ""),
    }
}

#[track_caller]
fn post(api: &Api, options: &str, message: impl ToString) -> Reply {
    api.agent.write("message", message.to_string());
    api.curl(&format!("--json @message {options}"), "/mcp")
}

/// The problem inside a JSON-RPC error for the request with this id.
#[track_caller]
fn refused(reply: Reply, id: u32, code: &str) -> Value {
    let response = reply.stopped(200, code).json();
    assert_eq!(response["id"], id);
    assert!(
        response["error"]["message"]
            .as_str()
            .unwrap()
            .contains(code)
    );
    response["error"]["data"].clone()
}

#[test]
fn the_official_sdk_works_with_and_without_sessions() {
    let Some(server) = Peer::start("mcp_peer.py") else {
        return;
    };
    let broker = Broker::start(&server.service("api", &url(""), 0));
    let said = (broker.grant(RULES)).ok(&format!(
        "{} use {} auto legacy",
        server.command,
        url("/mcp")
    ));
    let steps = "4 tools ok progress ok request_not_granted \
                 ok request_not_granted ok request_not_granted";
    assert_eq!(
        said.replace('\n', " "),
        format!("2026-07-28 {steps} 2025-11-25 {steps} ok")
    );
    let calls = "search a, create b, note public/a, prompt triage";
    assert_eq!(
        server.calls().join(", "),
        format!("{calls}, {calls}, confirm accept")
    );
    assert_eq!(broker.outcomes(), ["mcp committed"; 3]);
    broker.audited("method", "DELETE");
}

#[test]
fn a_call_is_counted_unless_it_is_a_read_and_refusals_carry_its_id() {
    let api = Api::with("", &format!("{RULES}max_writes = 2"), server);
    for tool in ["search", "get_user", "create", "get_a_Loan"] {
        post(&api, "", call(1, tool)).is(200);
    }
    refused(post(&api, "", call(2, "create")), 2, "budget_exhausted");
    for tool in ["delete", "Search", "se%61rch", "search;x", "search/"] {
        refused(post(&api, "", call(3, tool)), 3, "request_not_granted");
    }
    api.broker.revoke(&api.agent);
    refused(post(&api, "", call(4, "search")), 4, "grant_revoked");
    assert_eq!(api.mock.seen().len(), 4);
    assert_eq!(api.broker.effects()[0]["names"], json!(["create"]));
}

#[test]
fn a_message_has_one_meaning_and_no_route_leads_around_the_tools() {
    let api = Api::with("", &format!("{RULES}read = ['* /**']"), server);
    let text = call(1, "search").to_string();
    for (from, to) in [
        (r#""name""#, r#""name":"delete","name""#),
        (r#""arguments""#, r#""NAME":"delete","arguments""#),
        (r#""params""#, r#""paramſ":{"name":"delete"},"params""#),
        (r#""id":1,"#, ""),
        (r#""id""#, r#""result":{},"id""#),
        (r#""search""#, r#"["search"]"#),
        ("tools/call", "Tools/Call"),
        ("tools/call", "tasks/list"),
    ] {
        assert!(
            post(&api, "", text.replace(from, to)).code().is_some(),
            "{to}"
        );
    }
    for header in [
        "Mcp-Name: delete",
        "Mcp-Name: =?base64?ZGVsZXRl?=",
        "Mcp-Method: ping",
    ] {
        refused(
            post(&api, &format!("-H '{header}'"), &text),
            1,
            "ambiguous_request",
        );
    }
    let about =
        |method, params| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    for uri in [
        "notes://public/../a",
        "notes://public/%2e%2E/a",
        "notes://public/.\t./a",
        "notes://public/..?a",
    ] {
        let listen = json!({"notifications": {"resourceSubscriptions": ["notes://public/a", uri]}});
        for message in [
            about("resources/read", json!({"uri": uri})),
            about("subscriptions/listen", listen),
        ] {
            refused(post(&api, "", message), 1, "request_not_granted");
        }
    }
    for path in ["/MCP", "/mcp/", "//mcp", "/mcp;a", "/%6dcp"] {
        let reply = api.curl(&format!("--json '{}'", call(1, "delete")), path);
        assert!(reply.code().is_some(), "{path}");
    }
    api.curl("-X PUT", "/mcp").refused("request_not_granted");
    assert!(api.mock.seen().is_empty());

    let exact = text.replace(r#""a":1"#, r#""a": 123456789012345678901234567890"#);
    post(
        &api,
        "-H 'Mcp-Name: =?base64?c2VhcmNo?=' -H 'Mcp-Method: tools/call'",
        &exact,
    )
    .is(200);
    assert_eq!(api.mock.seen()[0].body(), &exact);
}

#[test]
fn a_batch_is_judged_whole_and_counted_call_by_call() {
    let api = Api::with("", &format!("{RULES}max_writes = 1"), server);
    let reply = post(&api, "", json!([call(1, "search"), call(2, "delete")]));
    let errors = reply.stopped(200, "request_not_granted").json();
    assert_eq!([&errors[0]["id"], &errors[1]["id"]], [1, 2]);
    assert!(api.mock.seen().is_empty());

    let notice = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    post(&api, "", json!([notice])).is(202);
    let batch = json!([
        notice,
        call(1, "create"),
        call(2, "create"),
        call(3, "search")
    ]);
    let answers = post(&api, "", batch).is(200).json();
    assert_eq!(answers[0]["result"]["of"], 1);
    assert_eq!(
        [&answers[1]["error"]["code"], &answers[2]["error"]["code"]],
        [403, 424]
    );
    assert_eq!(api.mock.seen().len(), 3);
}

/// A call whose answer has begun, but not its result.
fn in_progress() -> (
    Api,
    tokio::sync::mpsc::UnboundedSender<std::io::Result<Bytes>>,
    wire::Tunnel,
) {
    let (upstream, first) = streamed();
    let is_first = AtomicBool::new(true);
    let api = Api::with("", RULES, move |request| {
        match is_first.swap(false, Ordering::SeqCst) {
            true => first(request),
            false => server(request),
        }
    });
    let (mut tunnel, body) = (api.agent.tunnel(API), call(1, "create").to_string());
    tunnel.send_head(
        "POST /mcp",
        &[HOST, &format!("Content-Length: {}", body.len())],
    );
    tunnel.send(body);
    upstream.send(Ok(PROGRESS.into())).unwrap();
    tunnel.head().unwrap().is(200);
    assert_eq!(tunnel.chunks_until("\n\n"), PROGRESS);
    assert_eq!(api.broker.outcomes(), ["mcp dispatched"]);
    (api, upstream, tunnel)
}

#[test]
fn a_client_that_left_before_the_result_gets_it_under_its_new_id() {
    let (api, upstream, tunnel) = in_progress();
    tunnel.hang_up();
    upstream.send(Ok(event(&json!(1)).into())).unwrap();
    let reply = post(&api, "", call("again", "create")).is(200);
    assert!(reply.replayed());
    assert_eq!(
        reply.json(),
        json!({"jsonrpc": "2.0", "id": "again", "result": {"of": 1}})
    );
    assert_eq!(api.mock.writes(), 1);
    // It has its answer now, so the same call once more is meant.
    assert!(!post(&api, "", call(3, "create")).is(200).replayed());
    assert_eq!(api.broker.outcomes(), ["mcp committed"; 2]);
}

#[test]
fn a_result_that_arrived_is_not_replayed_though_the_stream_stays_open() {
    let (api, upstream, mut tunnel) = in_progress();
    upstream.send(Ok(event(&json!(1)).into())).unwrap();
    tunnel.chunks_until("\n\n");
    tunnel.hang_up();
    assert!(!post(&api, "", call(2, "create")).is(200).replayed());
    assert_eq!(api.broker.outcomes(), ["mcp committed"; 2]);
}

#[test]
fn a_stream_that_ends_without_a_result_leaves_the_call_unknown() {
    let (api, upstream, mut tunnel) = in_progress();
    drop(upstream);
    assert_eq!(tunnel.chunk(), Some(Vec::new()));
    refused(post(&api, "", call(2, "create")), 2, "effect_unknown");
    post(&api, "", call(3, "confirm")).is(200);
    assert_eq!(api.broker.outcomes(), ["mcp unknown", "mcp committed"]);
}

#[test]
fn approvals_labels_and_rates_apply() {
    let rules = [
        "mcp.write = ['create']\napprove = true",
        "mcp.read = ['search']\nlabel = 'private'\nrate = '1/h'",
        "mcp.read = ['fetch']\ndeny_after = ['private']",
    ];
    let api = Api::with("", &rules.map(rule).concat(), server);
    let asked = post(&api, "-H 'Mcp-Session-Id: a'", call(1, "create"));
    approve(&api.broker, &refused(asked, 1, "approval_required"));
    post(&api, "-H 'Mcp-Session-Id: b'", call(200, "create")).is(200);
    refused(post(&api, "", call(3, "create")), 3, "approval_required");

    for tool in ["fetch", "search"] {
        post(&api, "", call(4, tool)).is(200);
    }
    refused(post(&api, "", call(5, "search")), 5, "rate_limited");
    refused(post(&api, "", call(6, "fetch")), 6, "flow_not_granted");
    assert_eq!(api.mock.seen().len(), 3);
}

fn rule(keys: &str) -> String {
    format!("[[http]]\nservice = 'api'\nmcp.path = '/mcp'\n{keys}\n")
}

fn read(uri: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": uri}})
}

#[test]
fn no_spelling_of_a_name_and_no_narrower_rule_sheds_a_label() {
    let rules = [
        "mcp.resources = ['file:///docs/**']\nmcp.read = ['*']\nmcp.prompts = ['*']",
        "mcp.resources = ['file:///docs/hr/**', 'file:///docs/pay.csv', 'file:///docs/db?t=pay']\n\
         mcp.read = ['pay']\nmcp.prompts = ['pay']\nlabel = 'private'",
        "mcp.write = ['post*']\ndeny_after = ['private']",
        "mcp.write = ['post_note']",
    ];
    let rules = rules.map(rule).concat();
    let mut api = Api::with("", &rules, server);
    post(&api, "", read("file:///docs/public.md")).is(200);
    post(&api, "", call(1, "search")).is(200);
    post(&api, "", call(2, "post_note")).is(200);

    let ends = [
        "hr%2Fx",
        "/hr/x",
        "HR/x",
        "pay.csv?a",
        "pay.csv ",
        "db?a&t=pay",
    ];
    let reads = ends.map(|end| read(&format!("file:///docs/{end}")));
    let prompt =
        json!({"jsonrpc": "2.0", "id": 1, "method": "prompts/get", "params": {"name": "Pay"}});
    for (task, message) in reads
        .into_iter()
        .chain([call(1, "PAY"), prompt])
        .enumerate()
    {
        api.agent = api.broker.grant_to(&format!("t{task}"), &rules);
        post(&api, "", message).is(200);
        refused(post(&api, "", call(2, "post_note")), 2, "flow_not_granted");
    }
}

#[test]
fn a_query_or_a_fragment_stands_in_for_no_part_of_a_resource() {
    let patterns = "mcp.resources = ['file:///docs/*.md', 'https://*.example.test/**', \
                    'db://tenants/*/public', 'db://rows/*/all?page=*']";
    let api = Api::with("", &rule(patterns), server);
    for uri in [
        "file:///docs/secret.key#.md",
        "file:///docs/secret.key?.md",
        "https://other.test#.example.test/x",
        "https://other.test?.example.test/x",
        "db://tenants/a?/public",
        "db://rows/a?/all?page=1",
    ] {
        refused(post(&api, "", read(uri)), 1, "request_not_granted");
    }
    assert!(api.mock.seen().is_empty());
    for uri in [
        "file:///docs/a.md",
        "https://a.example.test/x?y",
        "db://rows/a/all?page=1",
    ] {
        post(&api, "", read(uri)).is(200);
    }
}

#[test]
fn only_a_route_that_names_it_leads_beside_the_endpoint() {
    let routes =
        "read = ['GET /**']\nwrite = ['POST /**', 'POST /mcp/files/*']\nwebsocket = ['/**']";
    let api = Api::with("", &format!("{RULES}{routes}"), server);
    let denied = format!("--json '{}'", call(1, "delete"));
    let upgrade = "-H 'Connection: upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13'";
    for path in ["/mcp/x", "/mcp.json", "/mcp%20", "/MCP%2Fx"] {
        for options in [&denied, upgrade] {
            api.curl(options, path)
                .refused("request_not_granted")
                .says("MCP server");
        }
    }
    api.curl(upgrade, "/mcp").refused("request_not_granted");
    assert!(api.mock.seen().is_empty());
    for (options, path) in [
        ("-d a", "/mcp/files/a"),
        ("-d a", "/mcpx"),
        ("", "/mcp/x"),
        (upgrade, "/v1"),
    ] {
        api.curl(options, path).is(202);
    }
}

#[test]
fn a_ceiling_keeps_grants_off_the_same_ways_around() {
    let site = Site::new("ceiling = 'most.toml'");
    let on_host = |keys: &str| format!("[[http]]\nhost = '{API}'\n{keys}\n");
    let most = "write = ['POST /**', 'POST /mcp/files/*']\nwebsocket = ['/**']\n\
                mcp = { path = '/mcp', resources = ['file:///docs/*.md'] }";
    site.0.write("most.toml", on_host(most));
    for keys in [
        "write = ['POST /mcp/x']",
        "write = ['POST /mcp.json']",
        "write = ['POST /mcp/x']\nmcp.path = '/mcp'",
        "websocket = ['/mcp']",
    ] {
        is_mistaken(&site, &on_host(keys), "reaches an MCP server");
    }
    let queried = "mcp = { path = '/mcp', resources = ['file:///docs/a.key?.md'] }";
    is_mistaken(&site, &on_host(queried), "is not covered");
    for keys in [
        most,
        "write = ['POST /mcp/files/a', 'POST /v1/**']\nwebsocket = ['/v1/*']",
    ] {
        site.0
            .write("fine.toml", format!("task = 't'\n{}", on_host(keys)));
        site.cli("check fine.toml");
    }
}
