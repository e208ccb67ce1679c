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
        let mut bound = vec![digest.to_string()];
        if let Some(Act::Merge(merge)) = effect.act() {
            // Its fingerprint has less, so that any retry of a merge that is done is a replay.
            bound.push(serde_json::json!(merge).to_string());
            let fields = ["pull request's title", "pull request's description"].map(String::from);
            words.extend(fields.into_iter().zip(merge.proposal.clone()));
        }
        if effect.repo().is_none() {
            words.extend(request_line_and_headers(outgoing));
        }
        let said = words
            .iter()
            .flat_map(|(field, text): &(String, String)| [field, text]);
        let exactly = Digest::of(bound.iter().chain(said));
        let mut is_incomplete = false;
        if effect.repo().is_none()
            && let Some((size, start)) = self.start_of_body().await?
        {
            let text = String::from_utf8_lossy(&start);
            is_incomplete =
                text.as_bytes() != start || outgoing.headers.contains_key(header::CONTENT_ENCODING);
            words.push((format!("body of {size} bytes"), text.into()));
        }
        is_incomplete |= self.make_fit_to_store(&mut words);
        Ok(Asking {
            exactly,
            words,
            is_incomplete,
            reviews_last: self.broker.limits.approval_ttl,
        })
    }

    async fn start_of_body(&self) -> Result<Option<(u64, Vec<u8>)>, Refusal> {
        let held = self.payload.held().map(|held| held.bytes.clone());
        let Some(body) = held.filter(|body| body.size() > 0) else {
            return Ok(None);
        };
        let read = move || {
            let (mut start, most) = (Vec::new(), 2 * MOST_SHOWN_BYTES as u64);
            let read = body.reader().take(most).read_to_end(&mut start);
            read.map_err(Spooled::failure)?;
            Ok(Some((body.size(), start)))
        };
        self.session.share.inspect(read).await
    }

    /// True if anything is lost. That is marked in the field's name, where the agent's text can't
    /// pose as such a mark.
    fn make_fit_to_store(&self, words: &mut [(String, String)]) -> bool {
        let (mut room, mut has_lost) = (MOST_SHOWN_BYTES, false);
        for (field, text) in words {
            let mut kept = self.broker.secrets.masked(text);
            kept.truncate(kept.floor_char_boundary(room));
            if kept != *text {
                field.push_str(", of which a part is cut off or masked");
                has_lost = true;
            }
            room -= kept.len();
            *text = kept;
        }
        has_lost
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
