//! Searches, held to the granted repositories. Even a count of results elsewhere would tell.

use std::collections::BTreeSet;

use super::to_api;
use crate::{
    dialect::{Call, Incoming, Route, forge, sight::Sight},
    effect::{Code, Effect, Refusal, RepoName, Service, quoted},
    grant::Grant,
};

/// How GitHub reads a query.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// Several `repo:` terms mean any of them, and there is no grouping.
    Plain,
    /// For issues: a space means AND, and terms can be grouped and joined with OR.
    Advanced,
}

pub fn classify(incoming: &Incoming<'_>, kind: &str) -> Result<Route, Refusal> {
    let Incoming {
        request,
        service,
        grant,
        ..
    } = *incoming;
    if !matches!(kind, "code" | "commits" | "issues" | "repositories") {
        return Err(forge::no_such_route(request));
    }
    let given = |wanted: &str| {
        let found = request
            .target
            .parameters()
            .filter(|(name, _)| name == wanted)
            .last();
        found.map(|(_, value)| value)
    };
    let asked = given("q").ok_or_else(|| Refusal::ambiguous("A search needs the parameter q."))?;
    let is_advanced =
        given("advanced_search").is_some_and(|set| set == "true") || words(&asked).any(is_or);
    let syntax = if kind == "issues" && is_advanced {
        Syntax::Advanced
    } else {
        Syntax::Plain
    };
    let (held, repos) = hold(&asked, syntax, service, grant)?;
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.append_pair("q", &held);
    if syntax == Syntax::Advanced {
        query.append_pair("advanced_search", "true");
    }
    for name in ["order", "page", "per_page", "search_type", "sort"] {
        query.extend_pairs(given(name).map(|value| (name, value)));
    }
    let mut outbound = to_api(incoming, "/search", &[kind])?;
    outbound.target = outbound.target.with_query(&query.finish())?;
    let sight = Sight::of(incoming, &repos);
    let call = Call::new(Effect::ReadForge { repos }, outbound);
    Ok(call.edited(move |body| sight.edit(body)).into())
}

/// The query to send, and the repositories that it searches: those that it names, or else all that
/// are granted.
pub fn hold(
    query: &str,
    syntax: Syntax,
    service: &Service,
    grant: &Grant,
) -> Result<(String, Vec<RepoName>), Refusal> {
    let named = named(query)?.into_iter();
    let mut repos = named
        .map(|name| forge::repo(service, &[name]))
        .collect::<Result<BTreeSet<_>, _>>()?;
    if repos.is_empty() {
        repos.extend(grant.repos_on(service).map(|rule| rule.name.clone()));
    }
    let repos = Vec::from_iter(repos);
    Ok((within(&repos, query, syntax)?, repos))
}

/// The values of the `repo:` terms. Any other term that says where to search is refused.
fn named(query: &str) -> Result<Vec<&str>, Refusal> {
    let (mut names, mut before) = (Vec::new(), "");
    let has_clear_quotes = !query.contains('\\')
        && words(query).all(|word| !word.contains('"') || key_of_quoted(word).is_some());
    for word in words(query) {
        let quoted_key = key_of_quoted(word).filter(|_| has_clear_quotes);
        // `@owner` is an old spelling of `user:owner`, and a quote may end a word as a space does.
        let mut pieces = word
            .split('"')
            .map(|piece| piece.trim_start_matches(['-', '+']));
        if quoted_key.is_none() && pieces.any(|piece| piece.starts_with('@')) {
            return Err(reaches_others(word));
        }
        let is_text = matches!(quoted_key, Some("label:" | "milestone:"));
        let places = word.match_indices(':').filter_map(|(colon, _)| {
            let key = word[..colon]
                .rsplit(|letter: char| !letter.is_ascii_alphabetic())
                .next()?;
            let is_place = ["repo", "org", "owner", "user", "enterprise"]
                .iter()
                .any(|place| key.eq_ignore_ascii_case(place));
            is_place.then(|| &word[colon + 1..])
        });
        if let Some(value) = places.into_iter().next().filter(|_| !is_text) {
            let is_repo = word
                .get(..5)
                .is_some_and(|start| start.eq_ignore_ascii_case("repo:"));
            if !is_repo || before.eq_ignore_ascii_case("NOT") {
                return Err(reaches_others(word));
            }
            names.push(value.trim_matches('"'));
        }
        before = word;
    }
    Ok(names)
}

/// The `key:` of a word of the form `key:"text"`, or nothing for `"text"`.
fn key_of_quoted(word: &str) -> Option<&str> {
    let (key, text) = word
        .trim_start_matches('-')
        .strip_suffix('"')?
        .split_once('"')?;
    let is_name = |name: &str| {
        name.chars()
            .all(|letter| letter.is_ascii_alphabetic() || letter == '-')
    };
    let is_key = key.is_empty() || key.strip_suffix(':').is_some_and(is_name);
    (is_key && !text.is_empty() && !text.contains('"')).then_some(key)
}

fn within(repos: &[RepoName], query: &str, syntax: Syntax) -> Result<String, Refusal> {
    let terms: Vec<_> = repos.iter().map(|repo| format!("repo:{repo}")).collect();
    let scope = match (&terms[..], syntax) {
        ([], _) => return Err(not_held("This task has no repository to search.".into())),
        ([_, _, ..], Syntax::Advanced) => format!("( {} ) ", terms.join(" OR ")),
        _ => format!("{} ", terms.join(" ")),
    };
    // The link to the next page repeats what was sent.
    let query = query.strip_prefix(&scope).unwrap_or(query);
    if !words(query).any(is_or) {
        return Ok(format!("{scope}{query}"));
    }
    match (syntax, has_loose_or(query)) {
        (Syntax::Advanced, Some(true)) => Ok(format!("{scope}( {query} )")),
        (Syntax::Advanced, Some(false)) => Ok(format!("{scope}{query}")),
        (Syntax::Advanced, None) => Err(Refusal::ambiguous(
            "A search with OR needs paired quotes and parentheses, no parenthesis within quotes and no backslash.",
        )),
        (Syntax::Plain, _) => Err(Refusal::ambiguous(
            "With OR, this search could reach other repositories.",
        )
        .next("Search for each alternative in turn.")),
    }
}

/// Whether an OR stands outside all parentheses. `None` if that is open to more than one reading.
fn has_loose_or(query: &str) -> Option<bool> {
    let (mut depth, mut in_quotes, mut loose) = (0_usize, false, String::new());
    for letter in query.chars() {
        match letter {
            '\\' => return None,
            '(' | ')' if in_quotes => return None,
            '"' => in_quotes = !in_quotes,
            '(' => depth += 1,
            ')' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        loose.push(if depth == 0 { letter } else { ' ' });
    }
    (depth == 0 && !in_quotes).then(|| words(&loose).any(is_or))
}

fn words(query: &str) -> impl Iterator<Item = &str> {
    let pieces = query.split(|letter: char| {
        letter.is_whitespace() || letter.is_control() || "()".contains(letter)
    });
    pieces.filter(|word| !word.is_empty())
}

/// A quote may end a word as a space does.
fn is_or(word: &str) -> bool {
    word.split('"').any(|piece| piece == "OR")
}

fn reaches_others(word: &str) -> Refusal {
    not_held(format!(
        "The search term {} could reach other repositories.",
        quoted(word)
    ))
}

fn not_held(message: String) -> Refusal {
    Refusal::new(Code::RepoNotGranted, message)
        .by("repo")
        .next("Say where to search with repo:OWNER/NAME alone.")
}

#[cfg(test)]
mod tests {
    use super::{Syntax::*, *};

    #[test]
    fn only_plain_repo_terms_say_where_to_search() {
        assert_eq!(
            named("a (Repo:\"x/y\" OR repo:x/z) user-review-requested:me").unwrap(),
            ["x/y", "x/z"]
        );
        for query in [
            "org:x",
            "a USER:x",
            "-repo:x/y",
            "NOT repo:x/y",
            "\"a\"repo:x/y",
            "a,owner:x",
            "a @x",
            "-@x/y",
            "\"a\"@x",
            "Enterprise:x",
            "org:\"x\"",
            "\"a label:\"owner:x\"",
        ] {
            assert!(named(query).is_err(), "{query}");
        }
        for query in [
            "author:@me a@b.test",
            "\"@types/node\" -label:\"owner:core\"",
        ] {
            assert!(named(query).unwrap().is_empty(), "{query}");
        }
    }

    #[test]
    fn no_alternative_escapes_the_scope() {
        let repos = ["x/y".parse().unwrap(), "x/z".parse().unwrap()];
        for (count, syntax, query, expected) in [
            (2, Plain, "parse() or", Some("repo:x/y repo:x/z parse() or")),
            (2, Advanced, "a", Some("( repo:x/y OR repo:x/z ) a")),
            (1, Advanced, "a OR b", Some("repo:x/y ( a OR b )")),
            (1, Advanced, "(a)OR\"b\"", Some("repo:x/y ( (a)OR\"b\" )")),
            (1, Advanced, "(a OR b) c", Some("repo:x/y (a OR b) c")),
            (1, Advanced, "a ) OR ( b", None),
            (1, Advanced, "\"(\" OR \")\"", None),
            (1, Plain, "a OR b", None),
            (0, Plain, "a", None),
        ] {
            let held = within(&repos[..count], query, syntax).ok();
            assert_eq!(held.as_deref(), expected, "{query}");
            if let Some(held) = held {
                assert_eq!(within(&repos[..count], &held, syntax).unwrap(), held);
            }
        }
    }
}
