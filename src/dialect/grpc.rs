//! gRPC, whose status is not HTTP's: what an answer proves, and the form of a refusal.

use http::{HeaderMap, HeaderValue, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Answer, Made, Proof};
use crate::effect::{Code, Refusal};

pub const STATUS: &str = "grpc-status";

const ALREADY_EXISTS: u16 = 6;
const UNAVAILABLE: u16 = 14;

/// Whether these are the headers of a call or its answer. gRPC-Web is plain HTTP.
pub fn is_in(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    let rest = kind.and_then(|kind| kind.strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

pub fn proof(answer: &Answer) -> Proof {
    let status = (answer.trailer(STATUS)).or(answer.headers.get(STATUS));
    match status.and_then(|status| status.to_str().ok()?.parse().ok()) {
        _ if !answer.body.is_empty() => Proof::Applied(Made::default()),
        Some(0) => Proof::Applied(Made::default()),
        // Those that stand for a 4xx. RESOURCE_EXHAUSTED may mean that the answer was too large.
        Some(3 | 5..=7 | 9..=12 | 16) => Proof::NotApplied,
        _ => Proof::Nothing,
    }
}

/// Clients repeat only UNAVAILABLE by themselves, so only what is safe to repeat gets it.
pub fn refused(refusal: &Refusal, text: &str) -> HeaderMap {
    let status = match (refusal.code, refusal.code.status().as_u16()) {
        (Code::EffectUnknown, _) => 2,
        (_, 403) => 7,
        (_, 401 | 407) => 16,
        (_, 409) => 10,
        (_, 429) => 8,
        (_, 502..=504) => UNAVAILABLE,
        _ => 3,
    };
    ending(status, text)
}

pub fn broken(why: &str) -> HeaderMap {
    const INTERNAL: u16 = 13;
    ending(INTERNAL, why)
}

/// There is no message to give, so it can't be OK.
pub fn applied(text: &str) -> Answer {
    only(ending(ALREADY_EXISTS, text))
}

/// An answer that is nothing but its status.
pub fn only(ending: HeaderMap) -> Answer {
    let mut answer = Answer::new(StatusCode::OK, "application/grpc", "");
    answer.headers.extend(ending);
    answer
}

fn ending(status: u16, text: &str) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    // Clients refuse more than 8 KiB of metadata, and an escape is three bytes.
    let text = text[..text.floor_char_boundary(2000)].trim();
    let message = HeaderValue::try_from(utf8_percent_encode(text, ESCAPED).to_string());
    let mut ending = HeaderMap::new();
    ending.insert(STATUS, status.into());
    if let Ok(message) = message {
        ending.insert("grpc-message", message);
    }
    ending
}
