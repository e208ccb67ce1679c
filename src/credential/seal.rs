//! Links that need no key, as the signed URLs that they stand for need none.
//!
//! A seal says only whose request it is, and only for one URL. The grant still decides.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use http::Method;

use crate::ledger::GrantId;

pub struct Seals {
    sealing: hmac::Key,
    others: Vec<hmac::Key>,
}

#[derive(Clone, Copy)]
pub enum Good {
    ToRead,
    /// An LFS action, which may be an upload or its verification.
    ToTransfer,
}

impl Seals {
    /// Derived from the key of task tokens, so that every node opens what any has sealed.
    pub fn new(secret: &[u8; 32], others: &[[u8; 32]]) -> Self {
        let derive = |secret: &[u8; 32]| {
            let own = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), b"sealed links");
            hmac::Key::new(hmac::HMAC_SHA256, own.as_ref())
        };
        Self {
            sealing: derive(secret),
            others: others.iter().map(derive).collect(),
        }
    }

    pub fn seal(&self, grant: &GrantId, good: Good, url: &str) -> String {
        let tag = hmac::sign(&self.sealing, &message(grant, good, url));
        format!("{grant}.{}", BASE64.encode(tag))
    }

    pub fn open(&self, seal: &str, method: &Method, url: &str) -> Option<GrantId> {
        let (grant, tag) = seal.split_once('.')?;
        let (grant, tag) = (GrantId::from(grant.to_owned()), BASE64.decode(tag).ok()?);
        let is = |good| {
            let mut keys = std::iter::once(&self.sealing).chain(&self.others);
            keys.any(|key| hmac::verify(key, &message(&grant, good, url), &tag).is_ok())
        };
        let fits = match *method {
            Method::GET | Method::HEAD => is(Good::ToRead) || is(Good::ToTransfer),
            Method::PUT | Method::POST => is(Good::ToTransfer),
            _ => false,
        };
        fits.then_some(grant)
    }
}

/// A client keeps a URL's fragment to itself.
fn message(grant: &GrantId, good: Good, url: &str) -> Vec<u8> {
    let url = url.split_once('#').map_or(url, |(sent, _)| sent);
    format!("{grant}\n{}\n{url}", good as u8).into_bytes()
}
