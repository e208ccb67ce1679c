//! Answers: what the server's prove, and those that effectgate gives in its place.

use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json, value::to_raw_value};

use super::events::{Finder, Found, Members};
use crate::{
    dialect::{Answer, Asked, Lookup, Made, Proof, Voice, Watch, http::by_status},
    effect::{Digest, Refusal},
};

const APPLIED: &str = "The call was carried out, but the server's answer to it is not available.";

/// The voice of one request.
pub struct Replying {
    pub id: Value,
}

impl Voice for Replying {
    fn form(&self) -> Option<Digest> {
        None
    }

    fn proof(&self, answer: &Answer) -> Proof {
        match answer.status {
            StatusCode::OK => proof(response_in(answer).map(Found::Response).as_ref()),
            status => by_status(status, Made::default),
        }
    }

    fn watch(&self, start: &Answer, most: usize) -> Option<Box<dyn Watch>> {
        let finder = Finder::new(&start.headers, most);
        (start.status == StatusCode::OK).then(|| Box::new(finder) as _)
    }

    /// It is another request, perhaps of another session.
    fn replay(&self, mut stored: Answer) -> Option<Answer> {
        let mut response = response_in(&stored)?;
        response.insert("id".into(), to_raw_value(&self.id).ok()?);
        stored.headers.remove("mcp-session-id");
        as_json(stored, &response)
    }

    fn recall<'a>(&'a self, _: &'a dyn Lookup, _: &'a Made) -> Asked<'a, Option<Answer>> {
        Box::pin(async { Ok(None) })
    }
}

impl Watch for Finder {
    fn read(&mut self, chunk: &[u8]) -> bool {
        self.read(chunk)
    }

    fn conclude(self: Box<Self>, start: Answer, is_whole: bool) -> (Proof, Option<Answer>) {
        let found = self.finish(is_whole);
        let answer = match &found {
            Some(Found::Response(response)) => as_json(start, response),
            _ => None,
        };
        (proof(found.as_ref()), answer)
    }
}

/// A tool that reports an error has still run, and some servers say "invalid params" of its output.
fn proof(found: Option<&Found>) -> Proof {
    let error = match found {
        None => return Proof::Nothing,
        Some(Found::Response(response)) => response.get("error"),
        Some(Found::TooLarge) => None,
    };
    let error = error.and_then(|error| serde_json::from_str::<Value>(error.get()).ok());
    match error.and_then(|error| error["code"].as_i64()) {
        Some(-32700 | -32600 | -32601) => Proof::NotApplied,
        // "Internal error", which says as little as a 500.
        Some(-32603) => Proof::Nothing,
        _ => Proof::Applied(Made::default()),
    }
}

fn response_in(answer: &Answer) -> Option<Members> {
    let mut finder = Finder::new(&answer.headers, usize::MAX);
    finder.read(&answer.body);
    match finder.finish(true)? {
        Found::Response(response) => Some(response),
        Found::TooLarge => None,
    }
}

fn as_json(mut answer: Answer, response: &Members) -> Option<Answer> {
    let kind = HeaderValue::from_static("application/json");
    answer.headers.insert(header::CONTENT_TYPE, kind);
    answer.body = serde_json::to_vec(response).ok()?.into();
    Some(answer)
}

/// Clients show a JSON-RPC error only under status 200, and take a 403 as a call to log in.
/// `ids` is a request's id, a batch's ids, or null if nothing awaits an answer.
pub fn refused(ids: &Value, refusal: &Refusal, text: &str, problem: Value) -> Answer {
    let status = refusal.code.status();
    let error = json!({"code": status.as_u16(), "message": text.trim_end(), "data": problem});
    let status = if ids.is_null() {
        status
    } else {
        StatusCode::OK
    };
    Answer::json(status, &to_each(ids, "error", &error))
}

pub fn applied(ids: &Value) -> Answer {
    let content = json!([{"type": "text", "text": APPLIED}]);
    let result = json!({"resultType": "complete", "content": content});
    Answer::json(StatusCode::OK, &to_each(ids, "result", &result))
}

fn to_each(ids: &Value, member: &str, value: &Value) -> Value {
    match ids {
        Value::Array(ids) => ids.iter().map(|id| to_each(id, member, value)).collect(),
        id => json!({"jsonrpc": "2.0", "id": id, member: value}),
    }
}

/// One answer to a batch. `results` ends at the first message that was refused.
pub fn combine(ids: Vec<Option<Value>>, results: Vec<Result<Answer, Refusal>>) -> Answer {
    let mut results = results.into_iter();
    let mut responses = Vec::new();
    for id in ids {
        let (result, Some(id)) = (results.next(), id) else {
            continue;
        };
        let error = |status: StatusCode, message: String| {
            let error = json!({"code": status.as_u16(), "message": message});
            to_each(&id, "error", &error).to_string().into_bytes()
        };
        responses.push(match result {
            Some(Ok(answer)) if answer.headers.contains_key("effectgate-answer") => {
                applied(&id).body.into()
            }
            Some(Ok(answer)) => (response_in(&answer))
                .and_then(|response| serde_json::to_vec(&response).ok())
                .unwrap_or_else(|| {
                    let status = answer.status;
                    error(
                        status,
                        format!("The server answered {status}, with no response."),
                    )
                }),
            Some(Err(refusal)) => error(refusal.code.status(), format!("effectgate: {refusal}")),
            None => error(
                StatusCode::FAILED_DEPENDENCY,
                "effectgate: This was not sent, since an earlier message of the batch failed."
                    .into(),
            ),
        });
    }
    if responses.is_empty() {
        return Answer {
            status: StatusCode::ACCEPTED,
            ..Answer::no_content()
        };
    }
    let body = [b"[", &responses.join(&b',')[..], b"]"].concat();
    Answer::new(StatusCode::OK, "application/json", body)
}
