//! Finds the task token wherever a client puts its key, and leaves the placeholder there.
//!
//! From then on the request is one from a proxy's client, and the token can't travel upstream.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri, request::Parts};

use crate::{credential::WHOLE_TOKEN, dialect::client_credentials::PLACEHOLDER};

pub fn take(head: &mut Parts) -> Option<Vec<u8>> {
    let mut found = None;
    let mut without = |text: &[u8]| {
        let pattern = WHOLE_TOKEN.as_ref()?;
        let token = pattern.find(text)?;
        found.get_or_insert_with(|| token.as_bytes().to_vec());
        Some(
            pattern
                .replace_all(text, PLACEHOLDER.as_bytes())
                .into_owned(),
        )
    };
    for value in head.headers.values_mut() {
        let cleaned = match basic_pair(value) {
            Some(pair) => without(&pair)
                .map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)).into_bytes()),
            None => without(value.as_bytes()),
        };
        if let Some(cleaned) = cleaned {
            *value = HeaderValue::try_from(cleaned).unwrap_or(HeaderValue::from_static(""));
        }
    }
    if let Some(cleaned) = without(head.uri.to_string().as_bytes()) {
        head.uri = Uri::try_from(cleaned).unwrap_or_default();
    }
    found
}

fn basic_pair(value: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, pair) = value.as_bytes().split_at_checked("basic ".len())?;
    let pair = scheme.eq_ignore_ascii_case(b"basic ").then_some(pair)?;
    BASE64_STANDARD.decode(pair.trim_ascii()).ok()
}
