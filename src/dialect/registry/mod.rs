//! Package registries, which are only ever read.

mod listing;

use bytes::Bytes;
pub use listing::Listing;

use super::{Call, Content, Dialect, Incoming, Route};
use crate::effect::{Effect, Refusal, Use};

pub struct Registry;

impl Dialect for Registry {
    fn classify(&self, incoming: &Incoming<'_>) -> Result<Route, Refusal> {
        incoming.listed("It may only find and download packages.")?;
        let is_get = incoming.request.is_get();
        let content = match is_get {
            true => Content::Empty,
            false => Content::Client(Bytes::new()),
        };
        Ok(Call {
            download: is_get,
            ..Call::new(Effect::Use(Use::PackageRead), incoming.plain(content)?)
        }
        .into())
    }
}
