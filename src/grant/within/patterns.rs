//! What can be proved of two patterns.

use crate::grant::{AddressPattern, PathPattern};

/// Whether `outer` matches all that `inner` does.
pub fn path_within(inner: &PathPattern, outer: &PathPattern) -> bool {
    // With an escape in it, the text is not what the pattern matches.
    let (text, wider) = (inner.as_str(), outer.as_str());
    text == wider
        || wider == "**"
        || !text.contains('\\') && all_instances(text, wider, |path| outer.matches(path.as_bytes()))
}

/// Whether `restricting` covers no path that `granting` matches.
pub fn are_apart(granting: &PathPattern, restricting: &PathPattern) -> bool {
    // A restriction holds in any letter case, and only ASCII's cases are compared here.
    let is_plain = |segment: &str| segment.is_ascii() && !segment.contains('\\');
    let differ = |a: &str, b: &str| {
        let clash = |(a, b): (u8, u8)| !a.eq_ignore_ascii_case(&b);
        let is_literal = |(a, b): &(u8, u8)| *a != b'*' && *b != b'*';
        let mut starts = a.bytes().zip(b.bytes()).take_while(is_literal);
        let mut ends = a.bytes().rev().zip(b.bytes().rev()).take_while(is_literal);
        let are_literal = !a.contains('*') && !b.contains('*');
        starts.any(clash) || ends.any(clash) || are_literal && a.len() != b.len()
    };
    (granting.as_str().split('/'))
        .zip(restricting.as_str().split('/'))
        .take_while(|(a, b)| *a != "**" && *b != "**")
        .any(|(a, b)| is_plain(a) && is_plain(b) && differ(a, b))
}

pub fn address_within(inner: &AddressPattern, outer: &AddressPattern) -> bool {
    let text = inner.as_str();
    text == outer.as_str()
        || !text.contains('\\') && outer.matches(text.replace('*', ANYTHING).as_bytes())
}

/// Whether a ceiling's pattern for repositories or branches takes in this name. A parent's names
/// have no `*`, so each takes in only itself.
pub fn admits(pattern: &str, name: &str) -> bool {
    let matches = |pattern: PathPattern| pattern.matches(name.as_bytes());
    pattern == name || pattern.contains('*') && pattern.parse().is_ok_and(matches)
}

/// Stands where a wildcard was. No pattern spells it, so only another wildcard can match it.
pub const ANYTHING: &str = "\u{10fffd}";

/// Tries `matches`, for the pattern `wider`, on `pattern` with its wildcards filled in every way
/// that `wider` could tell apart.
pub fn all_instances(pattern: &str, wider: &str, matches: impl Fn(&str) -> bool) -> bool {
    if wider.contains(ANYTHING) || pattern.matches("**").count() > 3 {
        return false;
    }
    let (deepest, mut instances) = (wider.split('/').count() + 1, vec![Vec::new()]);
    let mut segments = pattern.split('/').peekable();
    while let Some(segment) = segments.next() {
        let depths = match segment {
            // At the end it stands for at least one segment.
            "**" => usize::from(segments.peek().is_none())..=deepest.min(32),
            _ => 1..=1,
        };
        let filled = if segment == "**" {
            ANYTHING.to_owned()
        } else {
            segment.replace('*', ANYTHING)
        };
        let grown = |start: &Vec<String>| {
            depths
                .clone()
                .map(|depth| [start.clone(), vec![filled.clone(); depth]].concat())
                .collect::<Vec<_>>()
        };
        instances = instances.iter().flat_map(grown).collect();
    }
    deepest <= 32
        && instances
            .iter()
            .all(|instance| matches(&instance.join("/")))
}
