//! One JSON-RPC message from a client, read so that no server can take it for another.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use serde_json::Value;

use crate::{
    dialect::Request,
    effect::{Digest, McpMessage, McpSubject, Refusal, quoted},
};

const MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
const MOST_ID_BYTES: usize = 1024;
const MOST_SUBSCRIPTIONS: usize = 1000;

/// The id that an answer must carry: only a request has one.
pub fn id(message: &Value) -> Option<&Value> {
    let id = message.get("method").and(message.get("id"));
    id.filter(|id| id.is_number() || id.as_str().is_some_and(|id| id.len() <= MOST_ID_BYTES))
}

pub fn read(request: &Request, message: &Value) -> Result<McpMessage, Refusal> {
    let members = message.as_object().filter(|_| message["jsonrpc"] == "2.0");
    let members = members.ok_or_else(|| malformed("is not a JSON-RPC 2.0 object"))?;
    if let Some(other) = members.keys().find(|key| !MEMBERS.contains(&key.as_str())) {
        return Err(malformed(&format!("has the member {}", quoted(other))));
    }
    let is_response = members.contains_key("result") || members.contains_key("error");
    let params = &message["params"];
    let (method, (subject, names)) = match (members.get("method"), is_response) {
        (None, true) => ("response", (McpSubject::Session, Vec::new())),
        (Some(Value::String(method)), false) => (method.as_str(), named(method, params)?),
        _ => return Err(malformed("is neither a request nor a response")),
    };
    let is_call = subject == McpSubject::Tool;
    if is_call && id(message).is_none() {
        return Err(malformed(
            "calls a tool, but has no id that an answer could carry",
        ));
    }
    check_mirrors(request, method, (subject, &names))?;
    Ok(McpMessage {
        path: request.target.path().to_owned(),
        method: method.to_owned(),
        arguments: is_call.then(|| identity(request, params)),
        subject,
        names,
    })
}

fn named(method: &str, params: &Value) -> Result<(McpSubject, Vec<String>), Refusal> {
    let text = |value: &Value| {
        let text = value.as_str().map(str::to_owned);
        text.ok_or_else(|| malformed("does not name what it asks for"))
    };
    let one = |subject, of, key| Ok((subject, vec![text(member(of, key)?)?]));
    match method {
        "tools/call" => one(McpSubject::Tool, params, "name"),
        "prompts/get" => one(McpSubject::Prompt, params, "name"),
        "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
            one(McpSubject::Resource, params, "uri")
        }
        "completion/complete" => {
            let of = member(params, "ref")?;
            match member(of, "type")?.as_str() {
                Some("ref/prompt") => one(McpSubject::Prompt, of, "name"),
                Some("ref/resource") => one(McpSubject::Resource, of, "uri"),
                _ => Err(malformed("refers to neither a prompt nor a resource")),
            }
        }
        "subscriptions/listen" => {
            match member(member(params, "notifications")?, "resourceSubscriptions")? {
                Value::Null => Ok((McpSubject::Session, Vec::new())),
                Value::Array(uris) if uris.is_empty() => Ok((McpSubject::Session, Vec::new())),
                Value::Array(uris) if uris.len() <= MOST_SUBSCRIPTIONS => {
                    let uris = uris.iter().map(text).collect::<Result<_, _>>()?;
                    Ok((McpSubject::Resource, uris))
                }
                _ => Err(malformed(&format!(
                    "needs a list of at most {MOST_SUBSCRIPTIONS} resources"
                ))),
            }
        }
        _ if is_of_the_session(method) => Ok((McpSubject::Session, Vec::new())),
        _ => Ok((McpSubject::Unknown, Vec::new())),
    }
}

/// `tasks/list` is not: tasks share a credential, and it would give one the handles of another.
fn is_of_the_session(method: &str) -> bool {
    let methods = "initialize server/discover ping logging/setLevel \
        tools/list prompts/list resources/list resources/templates/list \
        tasks/get tasks/result tasks/update tasks/cancel \
        notifications/initialized notifications/cancelled notifications/progress \
        notifications/roots/list_changed notifications/tasks/status";
    methods.split(' ').any(|known| known == method)
}

/// Go's decoder takes `NAME` for `name`, and `ſ` for `s`.
fn member<'v>(object: &'v Value, key: &str) -> Result<&'v Value, Refusal> {
    let folded = |text: &str| text.to_uppercase().to_lowercase();
    let mut keys = object.as_object().into_iter().flat_map(|all| all.keys());
    match keys.find(|other| *other != key && folded(other) == folded(key)) {
        Some(other) => Err(malformed(&format!("spells `{key}` as {}", quoted(other)))),
        None => Ok(&object[key]),
    }
}

/// `_meta` is left out: it holds progress tokens and trace ids, which a retry makes afresh.
fn identity(request: &Request, params: &Value) -> Digest {
    let mut params = params.clone();
    if let Some(params) = params.as_object_mut() {
        params.remove("_meta");
    }
    params.sort_all_objects();
    Digest::of([request.target.to_string(), params.to_string()])
}

/// Whatever stands behind us may route by these headers, and never read the body.
fn check_mirrors(
    request: &Request,
    method: &str,
    (subject, names): (McpSubject, &[String]),
) -> Result<(), Refusal> {
    for (header, value) in &request.headers {
        let in_body = match header.as_str() {
            "mcp-method" | "mcp_method" => Some(method),
            "mcp-name" | "mcp_name" if subject != McpSubject::Session => {
                names.first().map(String::as_str)
            }
            _ => continue,
        };
        if in_body.is_some_and(|text| mirrored(value).is_none_or(|says| says != text.as_bytes())) {
            return Err(malformed(&format!("disagrees with its header {header}")));
        }
    }
    Ok(())
}

fn mirrored(value: &HeaderValue) -> Option<Vec<u8>> {
    let encoded = value.as_bytes().strip_prefix(b"=?base64?");
    match encoded.and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(value.as_bytes().into()),
    }
}

fn malformed(how: &str) -> Refusal {
    Refusal::ambiguous(format!("The MCP message {how}."))
}
