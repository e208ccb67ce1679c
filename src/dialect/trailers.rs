//! An answer that is read whole keeps its trailers among its headers, and so the ledger does too.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::Answer;

/// No upstream's header can pose as one: those that start with `effectgate-` are dropped.
const PREFIX: &str = "effectgate-trailer-";

impl Answer {
    pub fn keep_trailers(&mut self, trailers: &HeaderMap) {
        for (name, value) in trailers {
            if let Ok(name) = HeaderName::try_from(format!("{PREFIX}{name}")) {
                self.headers.append(name, value.clone());
            }
        }
    }

    pub fn trailer(&self, name: &str) -> Option<&HeaderValue> {
        self.headers.get(format!("{PREFIX}{name}"))
    }

    pub fn take_trailers(&mut self) -> HeaderMap {
        let kept = self.headers.iter().filter_map(|(name, value)| {
            Some((
                name.as_str().strip_prefix(PREFIX)?.parse().ok()?,
                value.clone(),
            ))
        });
        let trailers = HeaderMap::from_iter(kept);
        for name in trailers.keys() {
            self.headers.remove(format!("{PREFIX}{name}"));
        }
        trailers
    }
}
