//! The `"METHOD /path/**"` patterns of `[[http]]` rules.

use std::{fmt, str::FromStr};

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::within::{ANYTHING, all_instances};
use crate::effect::{Target, decoded, quoted};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Debug)]
pub struct Route {
    /// `None` is any method.
    method: Option<String>,
    path: String,
    segments: Vec<Segment>,
    folded: Vec<Segment>,
}

#[derive(Debug, PartialEq)]
enum Segment {
    /// Decoded text.
    Literal(String),
    /// The encoded text around each `*`.
    Wildcard(Vec<String>),
    AnyDepth,
}

impl Route {
    /// Makes text stand for itself in a pattern.
    pub fn escape(text: &str) -> String {
        const SPECIAL: &AsciiSet = &CONTROLS.add(b' ').add(b'*').add(b'%').add(b'?').add(b'#');
        utf8_percent_encode(text, SPECIAL).to_string()
    }

    /// As it was written.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// `path` is that of a [`Target`].
    pub fn matches(&self, method: &str, path: &str) -> bool {
        self.matches_method(method) && self.matches_path(path)
    }

    /// Whether a lenient server could take the request for one that matches.
    pub fn resembles(&self, method: &str, path: &str) -> bool {
        // `/docs` and `/docs/` are one folder, which `/docs/**` takes in.
        let as_folded = |folded: String| {
            matches_segments(&self.folded, &folded)
                || self.folded.last() == Some(&Segment::AnyDepth)
                    && matches_segments(&self.folded, &(folded + "/"))
        };
        self.matches_method(method) && (self.matches_path(path) || as_folded(fold(path)))
    }

    pub fn is_within(&self, wider: &Self) -> bool {
        let method_fits = wider.method.is_none()
            || self
                .method
                .as_ref()
                .is_some_and(|own| wider.matches_method(own));
        // A literal matches its escaped spellings too, which the text around a `*` does not. Escapes
        // of letters, digits and `-._~` mean the same to every server.
        let fits = |path: &str| {
            let stem = path.strip_suffix(self.verb()).unwrap_or(path);
            let escaped = stem
                .split('/')
                .skip(1)
                .map(|name| match name.contains(ANYTHING) {
                    true => format!("/{name}"),
                    false => format!("/{}", utf8_percent_encode(&decoded(name), RESERVED)),
                });
            wider.matches_path(path)
                && wider.matches_path(&(String::from_iter(escaped) + self.verb()))
        };
        // A final `**` matches an empty segment too, which `*` does not.
        let bare = self.path.strip_suffix("**");
        let paths_fit = || {
            all_instances(&self.path, &wider.path, fits)
                && bare.is_none_or(|start| all_instances(start, &wider.path, fits))
        };
        method_fits && (self.path == wider.path || paths_fit())
    }

    /// Whether all that resembles this route resembles `wider`.
    pub fn resembles_within(&self, wider: &Self) -> bool {
        let keeps_its_segments = !self.path.contains(['%', ';']) && !self.path.contains("//");
        self.is_within(wider) && (keeps_its_segments || self.path == wider.path)
    }

    /// False only if no request that matches this route resembles `other`.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let shares = |a: &Self, b: &Self| {
            a.method
                .as_ref()
                .is_none_or(|method| b.matches_method(method))
        };
        // With an escaped `/` or `;` in it, what a `*` stood for folds to any number of segments.
        let stretched = self.folded.iter().flat_map(|segment| match segment {
            Segment::Wildcard(_) if segment.start().is_empty() => vec![&Segment::AnyDepth],
            Segment::Wildcard(_) => vec![segment, &Segment::AnyDepth],
            _ => vec![segment],
        });
        (shares(self, other) || shares(other, self))
            && (can_meet(&self.segments, &other.segments) || can_meet(stretched, &other.folded))
    }

    /// `None` is any.
    pub fn method(&self) -> Option<&str> {
        self.method.as_deref()
    }

    fn matches_method(&self, method: &str) -> bool {
        self.method
            .as_deref()
            .is_none_or(|granted| granted == method || (granted == "GET" && method == "HEAD"))
    }

    /// Orders two routes that match one request: the greater one says more of it literally.
    pub fn narrowness(&self) -> (usize, bool) {
        (
            self.path.bytes().filter(|byte| *byte != b'*').count(),
            self.method.is_some(),
        )
    }

    /// Whether any path below `prefix` can match.
    pub fn can_match_below(&self, prefix: &str) -> bool {
        let mut pattern = self.segments.iter();
        for name in prefix.split('/').skip(1) {
            match pattern.next() {
                Some(Segment::AnyDepth) => return true,
                Some(segment) if segment.matches(name) => {}
                _ => return false,
            }
        }
        true
    }

    fn matches_path(&self, path: &str) -> bool {
        matches_segments(&self.segments, path) && path.ends_with(self.verb())
    }

    /// A final `:search`. With its colon escaped, servers take it for a part of an id.
    fn verb(&self) -> &str {
        let stem = self
            .path
            .trim_end_matches(|it: char| it.is_ascii_alphabetic());
        let stem = stem
            .strip_suffix(':')
            .filter(|_| stem.len() < self.path.len());
        stem.map_or("", |stem| &self.path[stem.len()..])
    }
}

/// A path as frameworks route it: decoded, in any case, without empty segments or `;parameters`.
pub(super) fn fold(path: &str) -> String {
    let path = decoded(path).to_lowercase();
    let names = path
        .split('/')
        .filter_map(|segment| segment.split(';').next())
        .filter(|name| !name.is_empty());
    names.flat_map(|name| ["/", name]).collect()
}

fn matches_segments(segments: &[Segment], path: &str) -> bool {
    let (mut pattern, mut names) = (segments.iter(), path.split('/').skip(1));
    // Where to start again, one segment later, if what follows the last `**` fails.
    let mut retry = None;
    loop {
        let before = names.clone();
        match (pattern.next(), names.next()) {
            (None, None) => return true,
            (Some(Segment::AnyDepth), Some(_)) if pattern.len() == 0 => return true,
            (Some(Segment::AnyDepth), Some(_)) => {
                retry = Some((pattern.clone(), names));
                names = before;
            }
            (Some(segment), Some(name)) if segment.matches(name) => {}
            _ => {
                let Some((rest, later)) = &mut retry else {
                    return false;
                };
                (pattern, names) = (rest.clone(), later.clone());
                if later.next().is_none() {
                    return false;
                }
            }
        }
    }
}

/// False only if no path matches both patterns. Here each `**` may stand for no segment.
fn can_meet<'a>(one: impl IntoIterator<Item = &'a Segment>, other: &[Segment]) -> bool {
    // For each length, whether `other` up to there can match what `one` has so far.
    let mut reached = vec![true];
    for segment in other {
        reached.push(reached[reached.len() - 1] && *segment == Segment::AnyDepth);
    }
    for own in one {
        let is_deep = *own == Segment::AnyDepth;
        let mut next = vec![reached[0] && is_deep];
        for (at, segment) in other.iter().enumerate() {
            next.push(match is_deep || *segment == Segment::AnyDepth {
                true => next[at] || reached[at + 1],
                false => reached[at] && own.can_meet(segment),
            });
        }
        reached = next;
    }
    reached[other.len()]
}

impl Segment {
    /// What every name that it matches starts with, once decoded.
    fn start(&self) -> &str {
        match self {
            Self::Literal(text) => text,
            Self::Wildcard(parts) => (parts.first())
                .and_then(|first| first.split(|it: char| it == '%' || !it.is_ascii()).next())
                .unwrap_or_default(),
            Self::AnyDepth => "",
        }
    }

    fn can_meet(&self, other: &Self) -> bool {
        let takes =
            |a: &Self, b: &Self| matches!(a, Self::Wildcard(_)) && b.start().starts_with(a.start());
        self == other || takes(self, other) || takes(other, self)
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        match text {
            "**" => Ok(Self::AnyDepth),
            _ if text.contains("**") => Err("`**` must be a whole segment"),
            _ if text.contains('*') => {
                Ok(Self::Wildcard(text.split('*').map(Into::into).collect()))
            }
            _ => Ok(Self::Literal(decoded(text).into_owned())),
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Literal(text) => decoded(name) == *text,
            Self::Wildcard(parts) => wildcard_matches(parts, name).is_some(),
            Self::AnyDepth => true,
        }
    }
}

/// Compares encoded text: to some servers `x%3Asearch` is an id and `x:search` another route.
fn wildcard_matches(parts: &[String], name: &str) -> Option<()> {
    let [first, middle @ .., last] = parts else {
        return None;
    };
    // Servers that drop `;parameters` or empty segments would see another path than this one.
    let (name, parameters) = name.split_once(';').unwrap_or((name, ""));
    if name.is_empty() || !(parameters.is_empty() || last.is_empty()) {
        return None;
    }
    let mut rest = name
        .strip_prefix(first.as_str())?
        .strip_suffix(last.as_str())?;
    for part in middle {
        rest = rest.split_once(part.as_str())?.1;
    }
    Some(())
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fault = |why: &str| format!("{} is not a route: {why}", quoted(text));
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(fault("write a method and a path, such as \"GET /v1/**\""));
        };
        if method != "*" && !method.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err(fault("the method must be one word, or `*` for any"));
        }
        if !path.starts_with('/') || path.contains(['?', '#']) {
            return Err(fault(
                "the path must start with `/` and have no host or query",
            ));
        }
        let encoded = utf8_percent_encode(path, CONTROLS).to_string();
        let target = Target::from_text(&encoded)
            .map_err(|_| fault("the path has a dot segment, a backslash or a faulty `%` escape"))?;
        let segments = |path: &str| {
            path.split('/')
                .skip(1)
                .map(Segment::parse)
                .collect::<Result<Vec<_>, _>>()
        };
        Ok(Self {
            method: (method != "*").then(|| method.to_ascii_uppercase()),
            path: path.to_owned(),
            segments: segments(target.path()).map_err(fault)?,
            folded: segments(&fold(target.path())).unwrap_or_default(),
        })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method.as_deref().unwrap_or("*"), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_keep_to_their_segments() {
        for (pattern, path, expected) in [
            ("/**", "/", true),
            ("/v1/**", "/v1/a/b", true),
            ("/v1/**", "/v1/", true),
            ("/v1/**", "/v1", false),
            ("/v1/**", "/v10/a", false),
            ("/v1/*", "/v1/a/b", false),
            ("/v1/*", "/v1/g%2Fp", true),
            ("/v1/*", "/v1/a;v=1", true),
            ("/v1/*/info", "/v1//info", false),
            ("/v1/*/info", "/v1/;x/info", false),
            ("/v1/a/b", "/v1/a%2Fb", false),
            ("/v1/g%2Fp", "/v1/g%2fp", true),
            ("/a/**/z", "/a/z", true),
            ("/a/**/z", "/a/z/b/z", true),
            ("/a/**/z", "/a/z/b", false),
            ("/a/**/m/**/z", "/a/b/m/c/m/z", true),
            ("/m/*:search", "/m/x:search", true),
            ("/m/*:search", "/m/x%3Asearch", false),
            ("/m/x:search", "/m/x%3Asearch", false),
            ("/m/12:00", "/m/12%3A00", true),
            ("/f/*.json", "/f/secret;.json", false),
            ("/f/a*b*c", "/f/abc", true),
            ("/f/ab*ba", "/f/aba", false),
            ("/café", "/caf%C3%A9", true),
        ] {
            let route: Route = format!("get {pattern}").parse().unwrap();
            assert_eq!(route.matches("GET", path), expected, "{pattern} on {path}");
            assert!(!route.matches("POST", path));
        }
    }

    fn get(path: &str) -> Route {
        format!("GET {path}").parse().unwrap()
    }

    #[test]
    fn a_folder_resembles_its_pattern_in_any_spelling() {
        for path in ["/hr/", "/HR/", "//hr/", "/hr", "/hr;x/"] {
            assert!(get("/hr/**").resembles("GET", path), "{path}");
        }
        assert!(!get("/hr/**").resembles("GET", "/hrs"));
        assert!(!get("/hr/*").resembles("GET", "/HR/"));
    }

    #[test]
    fn a_route_is_within_another_only_in_all_its_spellings() {
        for (own, wider, expected) in [
            ("/m/x:search", "/m/*:search", true),
            ("/m/x:v1/a", "/m/*:v1/a", false),
            ("/m/x*:search", "/m/*:search", true),
            ("/m/x:search", "/m/*", true),
            ("/f/a.json", "/f/*.json", true),
            ("/a/**/b/**", "/a/**/*", false),
            ("/a/**/b/**", "/a/**", true),
        ] {
            assert_eq!(
                get(own).is_within(&get(wider)),
                expected,
                "{own} in {wider}"
            );
        }
    }

    #[test]
    fn routes_are_apart_only_if_no_spelling_joins_them() {
        for (own, other, expected) in [
            ("/users", "/users/*/salary", false),
            ("/users", "/users/*", false),
            ("/users/*/salary", "/users", false),
            ("/*/a", "/*/b", false),
            ("/get_*", "/post", false),
            ("/users", "/users/**", true),
            ("/users/*", "/users/*/salary", true),
            ("/*/a", "/x/y/a", true),
            ("/*/c%2Fd", "/a%2Fb/*", true),
            ("/**/a", "/b/**", true),
        ] {
            assert_eq!(
                get(own).may_overlap(&get(other)),
                expected,
                "{own} and {other}"
            );
        }
    }

    #[test]
    fn an_escaped_value_adds_no_wildcard() {
        let route: Route = format!("GET /v1/{}", Route::escape("**")).parse().unwrap();
        assert!(route.matches("GET", "/v1/**"));
        assert!(!route.matches("GET", "/v1/other"));
    }
}
