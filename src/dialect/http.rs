//! Services with no dialect of their own: the grant's routes say what is a read or a write.

use bytes::Bytes;
use http::StatusCode;

use super::{Call, Content, Dialect, Incoming, Made, Outbound, Proof, Route};
use crate::effect::{Effect, Refusal};

pub struct PlainHttp;

impl Dialect for PlainHttp {
    fn classify(&self, Incoming { request, .. }: &Incoming<'_>) -> Result<Route, Refusal> {
        let effect = Effect::Http {
            method: request.method.as_str().to_owned(),
            path: request.target.path().to_owned(),
        };
        Ok(Call::new(
            effect,
            Outbound::as_asked(request, Content::Client(Bytes::new())),
        )
        .into())
    }
}

pub fn by_status(status: StatusCode, made: impl FnOnce() -> Made) -> Proof {
    match status.as_u16() {
        200..=299 => Proof::Applied(made()),
        // A gateway may give these after it has passed the request on.
        408 | 499 => Proof::Nothing,
        300..=499 => Proof::NotApplied,
        _ => Proof::Nothing,
    }
}
