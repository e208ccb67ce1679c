//! What an approver is shown of a write, and the digest that binds their approval to it.

use std::io::Read;

use http::{HeaderName, header};

use super::{outgoing::Outgoing, sequence::Exchange};
use crate::{
    dialect::media_type,
    effect::{Act, Digest, Effect, Refusal},
    ledger::Asking,
    pack::Spooled,
};

/// Of all of a write's texts together.
const MOST_SHOWN_BYTES: usize = 256 * 1024;

/// Headers that clients change from one try to the next, and that change no write's meaning.
const FLEETING: [&str; 15] = [
    "accept-encoding",
    "amz-sdk-",
    "baggage",
    "content-length",
    "date",
    "idempotency-key",
    "mcp-session-id",
    "sec-websocket-key",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-amz-date",
    "x-request-id",
    "x-stainless-",
];

impl Exchange<'_> {
    /// `digest` is the same for every spelling of the request.
    pub async fn asking(
        &self,
        effect: &Effect,
        digest: Digest,
        outgoing: &Outgoing,
    ) -> Result<Asking, Refusal> {
        let texts = effect.texts().into_iter();
        let mut words = Vec::from_iter(texts.map(|(field, text)| (field.into(), text.into())));
        if let Some(Act::Merge(merge)) = effect.act() {
            let method = merge.method.map(|method| method.to_string());
            words.extend(method.map(|method| ("method".to_owned(), method)));
            words.extend(
                merge
                    .deletes_branch
                    .then(|| ("then".into(), "delete the branch".into())),
            );
        }
        if effect.repo().is_none() {
            words.extend(request_line_and_headers(outgoing));
        }
        let bound = words
            .iter()
            .flat_map(|(field, text): &(String, String)| [field, text]);
        let exactly = Digest::of(bound.map(AsRef::as_ref).chain([digest.as_ref()]));
        if effect.repo().is_none() {
            words.extend(self.start_of_body().await?);
        }
        Ok(Asking {
            exactly,
            words: self.shown(words),
            reviews_last: self.broker.limits.approval_ttl,
        })
    }

    async fn start_of_body(&self) -> Result<Option<(String, String)>, Refusal> {
        let held = self.payload.held().map(|held| held.bytes.clone());
        let Some(body) = held.filter(|body| body.size() > 0) else {
            return Ok(None);
        };
        let read = move || {
            let (mut start, most) = (Vec::new(), 2 * MOST_SHOWN_BYTES as u64);
            let read = body.reader().take(most).read_to_end(&mut start);
            read.map_err(Spooled::failure)?;
            let field = format!("body of {} bytes", body.size());
            Ok(Some((field, String::from_utf8_lossy(&start).into_owned())))
        };
        self.session.share.inspect(read).await
    }

    /// A cut is marked in the field's name, where the agent's text can't pose as one.
    fn shown(&self, words: Vec<(String, String)>) -> Vec<(String, String)> {
        let mut room = MOST_SHOWN_BYTES;
        let show = |(mut field, text): (String, String)| {
            let mut text = self.broker.secrets.masked(&text);
            if text.len() > room {
                text.truncate(text.floor_char_boundary(room));
                field.push_str(", of which only the start is shown");
            }
            room -= text.len();
            (field, text)
        };
        words.into_iter().map(show).collect()
    }
}

/// The effect holds only the start of a long path, and nothing of the query.
fn request_line_and_headers(outgoing: &Outgoing) -> [(String, String); 2] {
    let matters = |name: &HeaderName| {
        let is = |start: &&str| {
            name == start || start.ends_with('-') && name.as_str().starts_with(start)
        };
        !FLEETING.iter().any(is)
    };
    let headers = outgoing.headers.iter().filter(|(name, _)| matters(name));
    let mut lines = Vec::from_iter(headers.map(|(name, value)| {
        match media_type(&outgoing.headers).filter(|_| name == header::CONTENT_TYPE) {
            // The boundary is drawn afresh each time.
            Some(kind) if kind.starts_with("multipart/") => (name.as_str(), kind),
            _ => (name.as_str(), value.as_bytes().escape_ascii().to_string()),
        }
    }));
    lines.sort_by_key(|(name, _)| *name);
    let lines = lines
        .iter()
        .map(|(name, value)| format!("{name}: {value}\n"));
    let (method, target) = (&outgoing.method, outgoing.target.uri());
    [
        ("request".into(), format!("{method} {target}")),
        ("headers".into(), lines.collect()),
    ]
}
