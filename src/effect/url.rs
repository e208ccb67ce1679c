//! Whole URLs, as settings, grants and upstreams write them.

use http::Uri;

use super::{Origin, Target};

/// A service's address: its origin, and its path with no final slash.
pub fn base_url(text: &str) -> Result<(Origin, String), &'static str> {
    if text.contains(['@', '?', '#']) {
        return Err("`url` may have no user, password or query; a secret goes in `credential`");
    }
    let read = || {
        let url: Uri = text.trim().parse().ok()?;
        let path = Target::from_text(url.path()).ok()?;
        Some((
            Origin::of(&url).ok()?,
            path.path().trim_end_matches('/').to_owned(),
        ))
    };
    read().ok_or("expected a URL, such as \"https://git.example.com\"")
}

/// The `scheme://host` of a URL that someone else would fetch, if no parser could find another in it.
pub fn fetched_from(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let origin = Origin::parse(scheme != "http", authority).ok()?;
    let is_known = matches!(scheme, "https" | "http" | "gs" | "s3") && authority.is_ascii();
    is_known.then(|| format!("{scheme}://{}", origin.authority()))
}
