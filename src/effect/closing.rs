//! Finds the issues that a text would close or reopen. `docs/pushes.md` has the rules.
//!
//! Markdown is not parsed: a squash merge turns a description into a commit message, in which
//! code blocks and HTML comments hide nothing.

use std::{fmt, sync::LazyLock};

use bstr::ByteSlice;
use indexmap::IndexSet;
use regex::bytes::{Captures, Regex};

use super::{Item, RepoName, Service, ServiceKind};

/// An issue that a keyword names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Closing {
    pub repo: RepoName,
    pub number: u64,
}

/// One forge's default rules. No repetition in them runs past the next keyword or `[`, so the
/// search is linear.
struct Grammar {
    /// A keyword and its `targets`.
    statement: Regex,
    reference: Regex,
}

pub const MOST: usize = 1000;

const NAME: &str = r"[[:word:].-]+";
const PATH: &str = r"[[:word:]./-]+";
/// The underscores are emphasis.
const START: &str = r"(?-u:\b)_*";
const NUMBER: &str = r"(?<number>[0-9]+)_*(?-u:\b)";
const KEYWORDS: &str = "close[sd]?|fix(?:e[sd])?|resolve[sd]?";
/// A Markdown link, whose text and destination both count.
const LINK: &str = r"\[[^\[]*\]\([ \n]*[^\s\[]*";

static GITHUB: LazyLock<Option<Grammar>> = LazyLock::new(|| {
    let short = format!("(?<repo>{NAME}/{NAME})?#|(?i:gh)-");
    Grammar::new(&short, "issues|pull", |reference| {
        let gap = r"[*_~]*(?::[*_~]*\s*|\s+)[*_~<]*";
        format!(r"(?i:{KEYWORDS}){gap}(?<targets>{LINK}|{reference})")
    })
});

static GITLAB: LazyLock<Option<Grammar>> = LazyLock::new(|| {
    let short = format!(r"(?<repo>{PATH})?#|GL-|\[(?:issue|work_item):(?:(?<within>{PATH})/)?");
    Grammar::new(&short, "issues(?:/incident)?|work_items", |reference| {
        let keyword = "[Cc]los(?:e[sd]?|ing)|[Ff]ix(?:e[sd]|ing)?|[Rr]esolv(?:e[sd]?|ing)\
                       |[Ii]mplement(?:s|ed|ing)?";
        // Any URL, and a key of another tracker, keeps a list going.
        let item = format!(r"https?://\S+|(?:{reference}|[A-Z][A-Z0-9_]+-[0-9]+)[+s\]]*");
        format!("(?:{keyword}):? +(?<targets>(?:(?:issues? +)?(?:{item}) *,? *(?:and +)?)+)")
    })
});

static GITEA: LazyLock<Option<Grammar>> = LazyLock::new(|| {
    let short = format!("(?<repo>{NAME}/{NAME})?[#!]");
    Grammar::new(&short, "issues|pulls", |reference| {
        let keyword = format!("(?i:{KEYWORDS}|reopen(?:s|ed)?)");
        format!("{keyword}:? (?:[[:word:].-]*<)?(?<targets>{LINK}|{reference})")
    })
});

/// Gitea joins the text on both sides of Markdown's hard line breaks.
static HARD_BREAK: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?:[ \t]{2,}|\\)\r?\n[ \t>]*").ok());

/// The distinct issues that `text`, written in `home`, would close or reopen.
///
/// The list ends after [`MOST`] + 1, so a caller must refuse one that is longer than [`MOST`].
pub fn find(service: &Service, home: &RepoName, text: &[u8]) -> Vec<Closing> {
    let (grammar, hard_break) = match service.kind {
        ServiceKind::GitHub => (&*GITHUB, None),
        ServiceKind::GitLab => (&*GITLAB, None),
        ServiceKind::Gitea => (&*GITEA, HARD_BREAK.as_ref()),
        _ => (&None, None),
    };
    let joined = hard_break.map(|pattern| pattern.replace_all(text, b""));
    let joined = joined.as_deref().filter(|joined| joined.len() < text.len());
    let mut found = IndexSet::new();
    let texts = [text].into_iter().chain(joined);
    let references = texts.flat_map(|text| grammar.iter().flat_map(|it| it.references(text)));
    for closing in references.filter_map(|reference| Closing::of(&reference, service, home)) {
        if found.insert(closing) && found.len() > MOST {
            break;
        }
    }
    Vec::from_iter(found)
}

impl Grammar {
    /// `short` is what stands before the number in a short reference, and `kinds` in a URL.
    fn new(short: &str, kinds: &str, statement: impl Fn(&str) -> String) -> Option<Self> {
        let origin = r"(?:[[:alpha:]][[:alnum:]+.-]*:)?(?://(?<host>[^\s/]*))?";
        let url = format!(r"{origin}(?<path>/{PATH}?)(?:/-)?/(?:{kinds})/\+?");
        let reference = format!("(?:{url}|{short}){NUMBER}");
        Some(Self {
            statement: Regex::new(&format!("{START}{}", statement(&reference))).ok()?,
            reference: Regex::new(&reference).ok()?,
        })
    }

    fn references<'t>(&self, text: &'t [u8]) -> impl Iterator<Item = Captures<'t>> {
        let statements = self.statement.captures_iter(text);
        statements
            .filter_map(|statement| statement.name("targets"))
            .flat_map(|targets| self.reference.captures_iter(targets.as_bytes()))
    }
}

impl Closing {
    /// `None` if the reference can't be to an issue of this service.
    fn of(reference: &Captures, service: &Service, home: &RepoName) -> Option<Self> {
        let part = |name| {
            reference
                .name(name)
                .map(|part| part.as_bytes().to_str_lossy())
        };
        if part("host").is_some_and(|host| !is_host_of(service, &host)) {
            return None;
        }
        let name = match (part("path"), part("repo").or(part("within"))) {
            (Some(path), _) => {
                let below = path.strip_prefix(&format!("{}/", service.prefix));
                below.unwrap_or(&path[1..]).to_owned()
            }
            // GitLab looks for a bare name beside the project at hand.
            (_, Some(name)) if !name.contains('/') => {
                format!("{}/{name}", home.as_str().rsplit_once('/')?.0)
            }
            (_, Some(name)) => name.into_owned(),
            (None, None) => home.to_string(),
        };
        Some(Self {
            repo: service.repo(&name).ok()?,
            number: part("number")?.parse().ok().filter(|number| *number > 0)?,
        })
    }

    pub fn item(&self) -> Item {
        Item::Issue(self.number)
    }

    /// The reference as it is written in `home`.
    pub fn seen_from(&self, home: &RepoName) -> impl fmt::Display {
        let repo = if self.repo == *home {
            ""
        } else {
            self.repo.as_str()
        };
        fmt::from_fn(move |f| write!(f, "{repo}{}", self.item()))
    }
}

/// Ports are left aside, since a forge behind a proxy may know itself by another.
fn is_host_of(service: &Service, authority: &str) -> bool {
    let host = authority
        .rsplit('@')
        .next()
        .unwrap_or(authority)
        .to_ascii_lowercase();
    let host = host
        .strip_prefix("www.")
        .unwrap_or(&host)
        .trim_start_matches('[');
    let own = service.origin.host();
    let rest = host.strip_prefix(own.strip_prefix("www.").unwrap_or(own));
    host.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', ']']))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::effect::Origin;

    #[track_caller]
    fn check(kind: ServiceKind, cases: &[(&str, &str)]) {
        let origin = Origin::parse(true, "forge.test").unwrap();
        let service = Service::declared("forge", kind, origin, String::new());
        let home = "acme/app".parse().unwrap();
        for (text, expected) in cases {
            let found = find(&service, &home, text.as_bytes());
            let found = Vec::from_iter(found.iter().map(|it| it.seen_from(&home).to_string()));
            assert_eq!(found.join(" "), *expected, "{kind:?}: {text:?}");
        }
    }

    #[test]
    fn all_forges_share_the_plain_forms() {
        for kind in [ServiceKind::GitHub, ServiceKind::GitLab, ServiceKind::Gitea] {
            check(
                kind,
                &[
                    ("Fixes #1. Also (closed: #02), resolve #3", "#1 #2 #3"),
                    ("fix fix #1", "#1"),
                    ("_fixes #1_ `fixes #2` <!-- fixes #3 -->", "#1 #2 #3"),
                    ("Closes ACME/App#1, closes acme/lib#2", "#1 acme/lib#2"),
                    (
                        "Closes https://FORGE.test:8443/acme/lib/issues/4#top",
                        "acme/lib#4",
                    ),
                    ("Closes https://forge.test.example/acme/lib/issues/4", ""),
                    (
                        "Refs #1, prefixes #2, fix the #3, fixes 4, fix #1e90ff, fix #0",
                        "",
                    ),
                    ("Fix [docs] typo, see #5", ""),
                    ("Fixes #99999999999999999999999", ""),
                ],
            );
        }
        check(ServiceKind::Git, &[("Fixes #1", "")]);
    }

    #[test]
    fn github() {
        check(
            ServiceKind::GitHub,
            &[
                (
                    "CLOSES: GH-1, **Fixes** #2, fixes:#3, fixes\n#4",
                    "#1 #2 #3 #4",
                ),
                ("Fixes [it](https://www.forge.test/a/b/pull/1)", "a/b#1"),
                ("Fixes #1, #2 and #3", "#1"),
                (
                    "Fixing #1, implements #2, reopens #3, fixes issue #4, fixes !5",
                    "",
                ),
            ],
        );
    }

    #[test]
    fn gitlab() {
        check(
            ServiceKind::GitLab,
            &[
                (
                    "Implements #1, #2 #3#4, and issue GL-5. See #6",
                    "#1 #2 #3 #4 #5",
                ),
                ("Closing issues lib#1 and a/b/c#2", "acme/lib#1 a/b/c#2"),
                ("Fixes ABC-1, https://example.test/x and #2", "#2"),
                ("Fixes [issue:1], [work_item:a/b/2]", "#1 a/b#2"),
                ("Fixes https://forge.test/a/b/c/-/work_items/1", "a/b/c#1"),
                ("Fixes https://forge.test/a/b/-/issues/incident/1", "a/b#1"),
                ("FIXES #1, fixes !2, reopens #3, fixes\n#4", ""),
            ],
        );
    }

    #[test]
    fn gitea() {
        check(
            ServiceKind::Gitea,
            &[
                ("REOPENS #1, fixes !2, fixeſ #3", "#1 #2 #3"),
                (
                    "Fixes <https://forge.test/a/b/pulls/1>, fixes [it](/a/b/issues/2)",
                    "a/b#1 a/b#2",
                ),
                ("fix  \nes #1, fixes \\\n#2", "#1 #2"),
                ("Fixes #1, #2", "#1"),
                (
                    "Fixes GH-1, fixing #2, fixes\n#3, fixes  #4, implements #5",
                    "",
                ),
            ],
        );
    }
}
