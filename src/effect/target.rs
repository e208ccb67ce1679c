//! A request's path and query, in the one spelling that is both checked and sent.

use std::{borrow::Cow, fmt};

use http::uri::PathAndQuery;
use percent_encoding::{percent_decode, percent_decode_str};

use super::{Refusal, quoted};

/// A path with no dot segment under any way of decoding it, and a query.
///
/// Unreserved characters are never encoded. Every other escape stays as the client wrote it,
/// since signed URLs and names such as `@scope%2fname` depend on that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target(PathAndQuery);

impl Target {
    pub fn parse(raw: &PathAndQuery) -> Result<Self, Refusal> {
        let path = raw.path();
        let refuse = |why: &str| Refusal::ambiguous(format!("The path {} {why}.", quoted(path)));
        if !path.starts_with('/') {
            return Err(refuse("does not start with a slash"));
        }
        if path.contains('\\') {
            return Err(refuse(
                "has a backslash, which some servers read as a slash",
            ));
        }
        check_segments(path).map_err(refuse)?;
        if !path.contains('%') && raw.as_str().starts_with('/') {
            return Ok(Self(raw.clone()));
        }
        let path = decode_unreserved(path).ok_or_else(|| refuse("has a broken % escape"))?;
        Self::join(&path, raw.query())
    }

    pub fn from_text(text: &str) -> Result<Self, Refusal> {
        Self::parse(&path_and_query(text.to_owned())?)
    }

    fn join(path: &str, query: Option<&str>) -> Result<Self, Refusal> {
        let text = query.map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
        path_and_query(text).map(Self)
    }

    pub fn path(&self) -> &str {
        self.0.path()
    }

    pub fn query(&self) -> Option<&str> {
        self.0.query()
    }

    /// The decoded names and values of the query.
    pub fn parameters(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.query().unwrap_or_default().as_bytes())
    }

    pub fn with_query(&self, query: &str) -> Result<Self, Refusal> {
        Self::join(self.path(), (!query.is_empty()).then_some(query))
    }

    pub fn uri(&self) -> http::Uri {
        self.0.clone().into()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The text of one segment of a [`Target`]'s path.
pub fn decoded(segment: &str) -> Cow<'_, str> {
    percent_decode_str(segment).decode_utf8_lossy()
}

fn path_and_query(text: String) -> Result<PathAndQuery, Refusal> {
    PathAndQuery::try_from(text)
        .map_err(|error| Refusal::ambiguous(format!("This is not a URL's path: {error}.")))
}

/// Servers decode once, twice or not at all, and some drop `;parameters`: none may find `..`.
fn check_segments(path: &str) -> Result<(), &'static str> {
    const MOST_DECODINGS: usize = 4;
    let once: Cow<[u8]> = percent_decode_str(path).into();
    let Ok(text) = str::from_utf8(&once) else {
        return Err("is not UTF-8 once decoded");
    };
    if text.chars().any(|character| character.is_ascii_control()) {
        return Err("has a control character");
    }
    let mut layer = once;
    for _ in 0..MOST_DECODINGS {
        if layer
            .split(|byte| b"/\\".contains(byte))
            .any(is_dot_segment)
        {
            return Err("has a dot segment; send the path that it resolves to");
        }
        match Cow::from(percent_decode(&layer)) {
            Cow::Borrowed(_) => return Ok(()),
            Cow::Owned(deeper) => layer = deeper.into(),
        }
    }
    Err("is encoded too many times")
}

fn is_dot_segment(segment: &[u8]) -> bool {
    let name = segment.split(|byte| b";?#\0".contains(byte)).next();
    matches!(name.unwrap_or_default().trim_ascii(), b"." | b"..")
}

fn decode_unreserved(path: &str) -> Option<String> {
    let mut pieces = path.split('%');
    let mut canonical = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        let mut byte = [0];
        hex::decode_to_slice(digits, &mut byte).ok()?;
        if byte[0].is_ascii_alphanumeric() || b"-._~".contains(&byte[0]) {
            canonical.push(byte[0].into());
            canonical.push_str(rest);
        } else {
            canonical.push('%');
            canonical.push_str(piece);
        }
    }
    Some(canonical)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unreserved_characters_are_decoded() {
        for (raw, expected) in [
            ("/v1/%61pp?q=%61", "/v1/app?q=%61"),
            ("/@scope%2fname", "/@scope%2fname"),
            ("/projects/g%2Fp/", "/projects/g%2Fp/"),
            ("/100%25/a...b/.well-known", "/100%25/a...b/.well-known"),
            ("/caf%C3%A9//x", "/caf%C3%A9//x"),
        ] {
            assert_eq!(Target::from_text(raw).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn no_decoding_can_find_a_dot_segment() {
        for raw in [
            "/a/../b",
            "/a/./b",
            "/a/%2e%2E/b",
            "/a/x%2f..%2fb",
            "/a/x%5c..%5cb",
            "/a/%252e%252e/b",
            "/a/..;x/b",
            "/a/..%20/b",
            "/a/%c0%ae%c0%ae/b",
            "/a/%00",
            "/a/%",
            "/a/%u002e",
            "/a\\b",
            "/%252525252561",
        ] {
            assert!(Target::from_text(raw).is_err(), "{raw}");
        }
    }
}
