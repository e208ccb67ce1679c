//! MCP over streamable HTTP, in its revisions from 2025-03-26 to 2026-07-28.

mod events;
mod message;
mod reply;

use bytes::Bytes;
use http::{HeaderValue, Method, header};
use serde_json::{Value, value::RawValue};

pub use reply::{applied, refused};

use super::{Call, Content, Outbound, Request, Route, Shape, json};
use crate::effect::{Code, Effect, McpMessage, McpSubject, Refusal};

const MOST_IN_BATCH: usize = 100;
/// A batch's messages wait in memory. A single one is sent from the spool.
const MOST_BATCH_BYTES: usize = 1 << 20;

pub fn classify(request: &Request) -> Route {
    if request.method == Method::POST {
        let request = request.clone();
        return Route::body(None, move |body| {
            let parsed = json::parse(body)?;
            let route = posted(&request, body, &parsed);
            Ok(Route::Shaped(shape(&parsed), Box::new(route)))
        });
    }
    // GET listens to a session, and DELETE ends it.
    let subject = match request.method {
        Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS => McpSubject::Session,
        _ => McpSubject::Unknown,
    };
    let effect = Effect::Mcp(McpMessage {
        path: request.target.path().to_owned(),
        method: request.method.to_string(),
        subject,
        names: Vec::new(),
        arguments: None,
    });
    Call::new(effect, Outbound::as_asked(request, Content::Empty)).into()
}

/// How to refuse this body.
pub fn shape_of(body: &[u8]) -> Shape {
    shape(&json::parse(body).unwrap_or_default())
}

fn shape(body: &Value) -> Shape {
    let ids = match body {
        Value::Array(batch) => {
            let ids = batch.iter().take(MOST_IN_BATCH).filter_map(message::id);
            Some(Vec::from_iter(ids.cloned()))
                .filter(|ids| !ids.is_empty())
                .into()
        }
        one => message::id(one).cloned().unwrap_or_default(),
    };
    Shape::JsonRpc(Box::new(ids))
}

/// Each message of a batch is an effect of its own, and is sent by itself.
fn posted(request: &Request, body: &[u8], parsed: &Value) -> Result<Route, Refusal> {
    let Value::Array(batch) = parsed else {
        return call(request, Content::Client(Bytes::new()), parsed).map(Route::Call);
    };
    if !(1..=MOST_IN_BATCH).contains(&batch.len()) || body.len() > MOST_BATCH_BYTES {
        let message = format!(
            "A batch must hold 1 to {MOST_IN_BATCH} messages, in at most {MOST_BATCH_BYTES} bytes."
        );
        return Err(Refusal::new(Code::TooLarge, message).next("Send each message by itself."));
    }
    let texts: Vec<&RawValue> = serde_json::from_slice(body)
        .map_err(|error| Refusal::ambiguous(format!("The batch can't be read: {error}.")))?;
    let calls = (texts.iter().zip(batch)).map(|(text, parsed)| {
        call(
            request,
            Content::Built(text.get().to_owned().into()),
            parsed,
        )
    });
    let ids = Vec::from_iter(batch.iter().map(|one| message::id(one).cloned()));
    Ok(Route::Several(
        calls.collect::<Result<_, _>>()?,
        Box::new(|results| reply::combine(ids, results)),
    ))
}

/// The text is sent as it came, since parsing would round its large numbers.
fn call(request: &Request, text: Content, parsed: &Value) -> Result<Call, Refusal> {
    let effect = Effect::Mcp(message::read(request, parsed)?);
    let mut headers = request.headers.clone();
    headers.remove(header::CONTENT_ENCODING);
    // Under another charset or type, the same bytes could be another message.
    let kind = HeaderValue::from_static("application/json");
    headers.insert(header::CONTENT_TYPE, kind);
    let outbound = Outbound {
        headers: Some(headers),
        ..Outbound::as_asked(request, text)
    };
    let id = message::id(parsed).cloned().unwrap_or_default();
    Ok(Call::new(effect, outbound).voiced(reply::Replying { id }))
}
