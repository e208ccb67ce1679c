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

/// Where a link on the page at `base` leads (RFC 3986, section 5), without its fragment.
pub fn resolve((origin, base): &(Origin, Target), link: &str) -> Option<(Origin, Target)> {
    let link = link.trim().split('#').next()?.replace(' ', "%20");
    let (link, query) = link.split_once('?').unwrap_or((&link, ""));
    let (scheme, rest) = match link.split_once(':') {
        Some((scheme, rest)) if !scheme.contains('/') => (Some(scheme.to_ascii_lowercase()), rest),
        _ => (None, link),
    };
    let (origin, path) = match (scheme.as_deref(), rest.strip_prefix("//")) {
        (Some("https" | "http") | None, Some(rest)) => {
            let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
            let tls = scheme.map_or(origin.tls(), |scheme| scheme == "https");
            (Origin::parse(tls, host).ok()?, format!("/{path}"))
        }
        (Some(_), _) => return None,
        (None, None) if rest.starts_with('/') => (origin.clone(), rest.to_owned()),
        (None, None) if rest.is_empty() => (origin.clone(), base.path().to_owned()),
        (None, None) => (
            origin.clone(),
            format!("{}/{rest}", base.path().rsplit_once('/')?.0),
        ),
    };
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.extend((path.ends_with("/.") || path.ends_with("/..")).then_some(""));
    let target = Target::from_text(&format!("/{}", segments.join("/"))).ok()?;
    Some((origin, target.with_query(query).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_resolve_as_a_client_resolves_them() {
        let base = (
            Origin::parse(true, "a.test").unwrap(),
            Target::from_text("/b/c/d?q").unwrap(),
        );
        for (link, expected) in [
            ("g?y#s", Some("https://a.test/b/c/g?y")),
            ("../../../g", Some("https://a.test/g")),
            ("..", Some("https://a.test/b/")),
            ("/x:y", Some("https://a.test/x:y")),
            ("//G.test", Some("https://g.test/")),
            ("HTTP://g.test:81/./h", Some("http://g.test:81/h")),
            ("ftp://g.test/", None),
            ("https://user@g.test/", None),
        ] {
            let found = resolve(&base, link).map(|(origin, target)| format!("{origin}{target}"));
            assert_eq!(found.as_deref(), expected, "{link}");
        }
    }

    #[test]
    fn a_url_with_two_readings_has_no_host() {
        assert_eq!(
            fetched_from("https://A.test:443/x").unwrap(),
            "https://a.test"
        );
        assert_eq!(fetched_from("gs://bucket/x").unwrap(), "gs://bucket");
        for url in [
            "https://a.test@b.test/",
            "https://a.test\\.b.test/",
            "a.test/x",
            "file:///x",
        ] {
            assert_eq!(fetched_from(url), None, "{url}");
        }
    }
}
