//! Patterns for the files of a repository and for the addresses in commits.

use std::{fmt, str::FromStr};

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

/// A path from the repository's root. `*` stays within a segment, `**` spans segments, and a
/// backslash makes the next character literal. Nothing else is special.
///
/// `src/`, `/src/**` and `./src/**` are errors that name the usual spelling. Were they accepted,
/// an empty value in `src/${dir}` or `${dir}/**` would widen the grant.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PathPattern {
    text: String,
    exact: Regex,
    loose: Regex,
}

/// An e-mail address in any letter case, in which `*` stands for any characters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AddressPattern {
    text: String,
    regex: Regex,
}

#[derive(Debug, thiserror::Error)]
#[error("the pattern {pattern:?} {problem}")]
pub struct BadPattern {
    pattern: String,
    problem: &'static str,
}

impl PathPattern {
    /// Whether the pattern grants this path.
    pub fn matches(&self, path: &[u8]) -> bool {
        self.exact.is_match(&[path, b"/"].concat())
    }

    /// Whether the pattern restricts this path. That holds in any letter case, for all that is
    /// below a match, and for a link that stands in for the folder of `folder/**`.
    pub fn covers(&self, path: &[u8]) -> bool {
        self.loose.is_match(&[path, b"/"].concat())
    }

    /// Whether one of the segments is this very name, without a wildcard.
    pub(super) fn names(&self, name: &str) -> bool {
        let mut segments = self.text.split('/');
        segments.any(|segment| segment.eq_ignore_ascii_case(name))
    }

    fn compile(text: &str) -> Result<Self, &'static str> {
        if text.starts_with('/') || text.starts_with("./") {
            return Err("must start with a name at the repository's root, like \"src/**\"");
        }
        if text.ends_with('/') {
            return Err("ends in a slash; for all that is in a folder, write it like \"src/**\"");
        }
        let mut body = String::new();
        for segment in text.split('/') {
            match segment {
                "" | "." | ".." => return Err("has an empty, \".\" or \"..\" segment"),
                "**" => body.push_str("(?-u:[^/]+/)*"),
                _ => body.extend([&translate(segment, "(?-u:[^/]*)")?, "/"]),
            }
        }
        let spans_to_end = text.rsplit('/').next() == Some("**");
        let last = if spans_to_end { "(?-u:[^/]+/)" } else { "" };
        Ok(Self {
            text: text.to_owned(),
            exact: regex(&format!("^{body}{last}$"))?,
            loose: regex(&format!("(?i)^{body}"))?,
        })
    }
}

impl AddressPattern {
    pub fn matches(&self, address: &[u8]) -> bool {
        self.regex.is_match(address)
    }

    fn compile(text: &str) -> Result<Self, &'static str> {
        if text.is_empty() || text.contains(['<', '>']) {
            return Err("must be a bare address, like \"bot@example.com\" or \"*@example.com\"");
        }
        Ok(Self {
            text: text.to_owned(),
            regex: regex(&format!("(?i-u)^{}$", translate(text, ".*")?))?,
        })
    }
}

fn translate(glob: &str, star: &str) -> Result<String, &'static str> {
    let mut out = String::new();
    let mut chars = glob.chars().peekable();
    while let Some(next) = chars.next() {
        let literal = match next {
            '*' if chars.peek() == Some(&'*') => {
                return Err(
                    "has \"**\" inside a name; write \"*\", or a segment as in \"**/*.rs\"",
                );
            }
            '*' => {
                out.push_str(star);
                continue;
            }
            '\\' => chars.next().ok_or("has a backslash that escapes nothing")?,
            other => other,
        };
        out.push_str(&regex::escape(literal.encode_utf8(&mut [0; 4])));
    }
    Ok(out)
}

fn regex(source: &str) -> Result<Regex, &'static str> {
    Regex::new(source).map_err(|_| "is too long")
}

macro_rules! written_as_text {
    ($($pattern:ty),*) => {$(
        impl $pattern {
            /// The spelling of `text` in which no character is a wildcard.
            pub fn escape(text: &str) -> String {
                text.replace('\\', r"\\").replace('*', r"\*")
            }

            pub fn as_str(&self) -> &str {
                &self.text
            }
        }

        impl FromStr for $pattern {
            type Err = BadPattern;

            fn from_str(text: &str) -> Result<Self, BadPattern> {
                Self::compile(text).map_err(|problem| BadPattern {
                    pattern: text.chars().take(200).collect(),
                    problem,
                })
            }
        }

        impl TryFrom<String> for $pattern {
            type Error = BadPattern;

            fn try_from(text: String) -> Result<Self, BadPattern> {
                text.parse()
            }
        }

        impl From<$pattern> for String {
            fn from(pattern: $pattern) -> Self {
                pattern.text
            }
        }

        impl fmt::Display for $pattern {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.text)
            }
        }

        impl PartialEq for $pattern {
            fn eq(&self, other: &Self) -> bool {
                self.text == other.text
            }
        }

        impl Eq for $pattern {}
    )*};
}

written_as_text!(PathPattern, AddressPattern);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_granted_exactly_and_restricted_loosely() {
        for (pattern, path, matches, covers) in [
            ("src/**", &b"src/a/b.rs"[..], true, true),
            ("src/**", b"src/\xff\n", true, true),
            ("src/**", b"src", false, true),
            ("src/**", b"SRC/a", false, true),
            ("src/**", b"srcs/a", false, false),
            ("src", b"src/a", false, true),
            ("*.md", b"a.md", true, true),
            ("*.md", b"docs/a.md", false, false),
            ("**/*.md", b"a.md", true, true),
            ("a/**/z", b"a/b/c/z", true, true),
            ("**", b".hidden", true, true),
            ("app/[id]/?", b"app/[id]/?", true, true),
            ("app/[id]/?", b"app/i/x", false, false),
        ] {
            let parsed: PathPattern = pattern.parse().unwrap();
            let found = (parsed.matches(path), parsed.covers(path));
            assert_eq!(found, (matches, covers), "{pattern} on {path:?}");
        }
    }

    #[test]
    fn an_escaped_value_is_no_wildcard() {
        let pattern: PathPattern = PathPattern::escape(r"a\/**").parse().unwrap();
        assert!(pattern.matches(br"a\/**"));
        assert!(!pattern.matches(br"a\/b"));
    }

    #[test]
    fn doubtful_spellings_are_errors() {
        for text in [
            "", "src/", "/src/**", "./src/**", "a//b", "a/../b", "**.rs", "a\\",
        ] {
            assert!(text.parse::<PathPattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn addresses_match_whole_and_in_any_case() {
        let pattern: AddressPattern = "*[bot]@bücher.example".parse().unwrap();
        assert!(pattern.matches("CI[bot]@Bücher.example".as_bytes()));
        assert!(!pattern.matches("ci[bot]@bücher.example.org".as_bytes()));
    }
}
