//! The answers that hold links, and which of their URLs a client follows.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::mounts::below;
use crate::effect::{Origin, Service, ServiceKind};

/// A member whose value is a URL. A quote inside a string is escaped, so text can't pass for one.
static MEMBER: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let member = r#"(?-u)[{,]\s*"(?<name>[\w-]+)"\s*:\s*"(?<url>(?:https?:|\\?/)(?:[^"\\]|\\.)*)""#;
    Regex::new(member).ok()
});
static ANCHOR: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?i-u)\s(?<name>href)\s*=\s*["'](?<url>[^"'<>\s]*)["']"#).ok());

/// These name pages, which agents quote to people.
const FOR_PEOPLE: [&str; 6] = ["html", "web", "avatar", "target", "details", "external"];
/// Followed if they lead into the API. Most are the members of a `_links`.
const RELATIONS: [&str; 14] = [
    "url",
    "href",
    "self",
    "git",
    "project",
    "issues",
    "merge_requests",
    "repo_branches",
    "labels",
    "events",
    "members",
    "notes",
    "award_emoji",
    "closed_as_duplicate_of",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Document {
    ForgeApi,
    LfsBatch,
    /// JSON in which the members of these names are links.
    Listing(&'static [&'static str]),
    /// A Python index as HTML.
    IndexPage,
}

impl Document {
    /// `is_file` if the route gives what someone stored. A registry's routes all may.
    pub fn of(service: &Service, is_file: bool, path: &str, media_type: &str) -> Option<Self> {
        let is = |format| media_type.rsplit(['/', '+']).next() == Some(format);
        let is_page = path.ends_with('/') || path.ends_with(".html");
        Some(match service.kind {
            ServiceKind::Pip if is("html") && is_page => Self::IndexPage,
            ServiceKind::Pip if is("json") => Self::Listing(&["url"]),
            ServiceKind::Npm if is("json") => Self::Listing(&["tarball"]),
            ServiceKind::Cargo if path.ends_with("/config.json") => Self::Listing(&["dl", "api"]),
            _ if is_file => return None,
            ServiceKind::Jira if is("json") => Self::Listing(&["self", "content", "nextPage"]),
            _ if !service.is_forge() => return None,
            _ if media_type == "application/vnd.git-lfs+json" => Self::LfsBatch,
            _ if media_type == "application/json" => Self::ForgeApi,
            _ => return None,
        })
    }

    /// Its groups are `name` and `url`.
    pub fn pattern(self) -> Option<&'static Regex> {
        match self {
            Self::IndexPage => ANCHOR.as_ref(),
            _ => MEMBER.as_ref(),
        }
    }

    /// Whether the URL that stands at `name` is one that clients follow.
    pub fn links(self, name: &str, origin: &Origin, target: &str, service: &Service) -> bool {
        let (api, root) = service.api();
        let has = |wanted: &[&str]| name.split('_').any(|word| wanted.contains(&word));
        match self {
            Self::IndexPage => true,
            Self::LfsBatch => name == "href",
            Self::Listing(names) => {
                names.contains(&name) && (service.kind.is_registry() || service.is_at(origin))
            }
            Self::ForgeApi if RELATIONS.contains(&name) => {
                origin == api && below(target, &format!("{}{root}", service.prefix)).is_some()
            }
            Self::ForgeApi => service.is_at(origin) && has(&["url"]) && !has(&FOR_PEOPLE),
        }
    }
}
