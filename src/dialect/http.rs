//! Services with no dialect of their own: the grant's routes say what is a read or a write.

use bytes::Bytes;
use http::StatusCode;

use super::{Answer, Call, Content, Dialect, Made, Outbound, Proof, Request, Route};
use crate::effect::{Effect, Refusal, Service};

pub struct PlainHttp;

impl Dialect for PlainHttp {
    fn classify(&self, _: &Service, request: &Request, _: &str) -> Result<Route, Refusal> {
        let effect = Effect::Http {
            method: request.method.as_str().to_owned(),
            path: request.target.path().to_owned(),
        };
        let outbound = Outbound {
            method: request.method.clone(),
            target: request.target.clone(),
            headers: None,
            content: Content::Client(Bytes::new()),
        };
        Ok(Route::Head(Call::new(effect, outbound)))
    }

    fn proof(&self, _: &Effect, answer: &Answer) -> Proof {
        match answer.status {
            // A form that worked often answers by sending the client on to its result.
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND | StatusCode::SEE_OTHER => {
                Proof::Applied(Made::default())
            }
            status => by_status(status, Made::default),
        }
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
