//! Calls to an issuer of tokens. They never follow a redirect, and obey its rate limits.

use std::{fmt::Display, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode, header, request::Builder};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    credential::{Known, unavailable},
    dialect::{Answer, Pause},
    effect::{Origin, Refusal, quoted},
    upstream::{Purpose, SendError, Upstream, cause, full},
};

const PATIENCE: Duration = Duration::from_secs(20);
const MOST_BYTES: usize = 4 << 20;

/// Here [`SendError::Lost`] means that the issuer may have acted, and `Unsent` that it has not.
pub type Called<T> = Result<T, SendError>;

pub struct Desk {
    pub(super) origin: Origin,
    pub(super) known: Arc<Known>,
    upstream: Upstream,
    pause: Mutex<Option<Pause>>,
}

impl Desk {
    pub fn new(origin: Origin, upstream: Upstream, known: &Arc<Known>) -> Self {
        Self {
            origin,
            known: known.clone(),
            upstream,
            pause: Mutex::default(),
        }
    }

    pub(super) async fn call(&self, request: Builder, body: impl Into<Bytes>) -> Called<Answer> {
        self.check_pause()?;
        let request = request
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, crate::dialect::USER_AGENT)
            .body(full(body))
            .map_err(|error| SendError::Unsent(self.fault(format!("can't be asked: {error}"))))?;
        let answer = tokio::time::timeout(PATIENCE, self.exchange(request)).await;
        let silent = |_| SendError::Lost(self.fault(format!("gave no answer in {PATIENCE:?}")));
        let answer = answer.map_err(silent)??;
        let pause = Pause::after(
            answer.status,
            &answer.headers,
            &answer.body,
            Timestamp::now(),
        );
        if pause.is_some_and(|pause| pause.turned_away) {
            *self.pause.lock() = pause;
            self.check_pause()?;
        }
        Ok(answer)
    }

    pub(super) async fn post(&self, request: Builder, body: &Value) -> Called<Answer> {
        let request = request.header(header::CONTENT_TYPE, "application/json");
        self.call(request, body.to_string()).await
    }

    /// The JSON of a success. `asked` says what for, in an error.
    pub(super) fn success(&self, answer: &Answer, asked: impl Display) -> Called<Value> {
        let json = serde_json::from_slice(&answer.body).unwrap_or_default();
        if answer.status.is_success() {
            return Ok(json);
        }
        let (status, reason) = (answer.status, self.reason(&json));
        let refusal = self.fault(format!("answered {status}{reason} when asked {asked}"));
        Err(match status.is_server_error() {
            true => SendError::Lost(refusal),
            false => SendError::Unsent(refusal),
        })
    }

    /// Whether there was something to delete.
    pub(super) fn deleted(&self, answer: &Answer, gone: StatusCode) -> Called<bool> {
        if answer.status == gone {
            return Ok(false);
        }
        self.success(answer, "to revoke a token").map(|_| true)
    }

    pub(super) fn token_in(&self, json: &Value, field: &str) -> Called<SecretString> {
        let token = json[field].as_str().filter(|token| !token.is_empty());
        let missing = || SendError::Lost(self.fault(format!("gave an answer with no `{field}`")));
        token.map(Into::into).ok_or_else(missing)
    }

    pub(super) fn fault(&self, what: impl Display) -> Refusal {
        unavailable(format_args!("{} {what}", self.origin))
    }

    pub(super) fn close_idle_connections(&self) {
        self.upstream.close_idle_connections();
    }

    async fn exchange(&self, request: Request<crate::upstream::Body>) -> Called<Answer> {
        let failed = |refusal: Refusal| unavailable(refusal.message.trim_end_matches('.'));
        let (head, body) = match self.upstream.send(request, Purpose::Write).await {
            Ok(response) => response.into_parts(),
            Err(SendError::Unsent(refusal)) => return Err(SendError::Unsent(failed(refusal))),
            Err(SendError::Lost(refusal)) => return Err(SendError::Lost(failed(refusal))),
        };
        let body = Limited::new(body, MOST_BYTES).boxed().collect().await;
        let body = body.map_err(|error| {
            SendError::Lost(self.fault(format!("gave a broken answer: {}", cause(&*error))))
        })?;
        Ok(Answer {
            status: head.status,
            headers: head.headers,
            body: body.to_bytes(),
        })
    }

    fn check_pause(&self) -> Called<()> {
        let check = |pause: Pause| pause.check(self.origin.host(), Timestamp::now());
        (self.pause.lock().map_or(Ok(()), check)).map_err(SendError::Unsent)
    }

    /// The issuer's own words, which may repeat what it was sent.
    fn reason(&self, json: &Value) -> String {
        let mut fields = ["error_description", "message", "error"].iter();
        let Some(words) = fields.find_map(|field| json[field].as_str()) else {
            return String::new();
        };
        let masked = self.known.scrubber().masked(words.as_bytes());
        let words = String::from_utf8_lossy(masked.as_deref().unwrap_or(words.as_bytes()));
        format!(" ({})", quoted(&words))
    }
}
