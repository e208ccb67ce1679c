//! Checked names, and the way to show text that a client chose.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{} is not {expected}", quoted(.text))]
pub struct BadName {
    text: String,
    expected: &'static str,
}

macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $canonical:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                $canonical(text).map(Self).ok_or_else(|| BadName {
                    text: text.to_owned(),
                    expected: $expected,
                })
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadName;

            fn try_from(text: String) -> Result<Self, BadName> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_name!(
    /// The logical task, whose ledger and budgets outlive each attempt.
    TaskName,
    "a task name (1 to 200 characters, with no control character and no space at either end)",
    task_name
);

checked_name!(
    /// A repository's path on its forge. [`Service::repo`](super::Service::repo) settles its case.
    RepoName,
    "a repository name such as \"acme/parser\"",
    repo_name
);

checked_name!(
    /// A branch, without `refs/heads/`.
    Branch,
    "a branch name that git accepts",
    branch
);

impl TaskName {
    pub fn never_issued(&self) -> String {
        format!(
            "no grant was ever issued for the task {}",
            quoted(self.as_str())
        )
    }
}

impl RepoName {
    /// For a ceiling alone: a name in which `*` is a wildcard.
    pub fn pattern(text: &str) -> Result<Self, BadName> {
        with_wildcards(text, Self::as_str).map(Self)
    }

    /// The user, organisation or top group that it belongs to.
    pub fn owner(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }
    /// The repository's name in a task's durable record.
    pub fn key(&self, service: &str) -> String {
        format!("{service}:{self}")
    }
}

impl Branch {
    /// For a ceiling alone: a name in which `*` is a wildcard.
    pub fn pattern(text: &str) -> Result<Self, BadName> {
        with_wildcards(text, Self::as_str).map(Self)
    }

    pub fn full_ref(&self) -> String {
        format!("refs/heads/{self}")
    }

    /// Whether `name`, a full ref as a push names it, is this branch.
    pub fn is(&self, name: &str) -> bool {
        name.strip_prefix("refs/heads/") == Some(self.as_str())
    }
}

/// Checks the text as a name with a letter for each `*`. A name is the end of its text.
fn with_wildcards<N: std::str::FromStr<Err = BadName>>(
    text: &str,
    as_str: fn(&N) -> &str,
) -> Result<Arc<str>, BadName> {
    let name = text.replace('*', "x").parse().map_err(|bad| BadName {
        text: text.to_owned(),
        ..bad
    })?;
    Ok(text[text.len() - as_str(&name).len()..].into())
}

fn task_name(text: &str) -> Option<Arc<str>> {
    let plain = !text.chars().any(char::is_control) && text.trim() == text;
    (plain && (1..=200).contains(&text.chars().count())).then(|| text.into())
}

fn repo_name(text: &str) -> Option<Arc<str>> {
    let is_part = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    (text.len() <= 512 && text.split('/').all(is_part)).then(|| text.into())
}

fn branch(text: &str) -> Option<Arc<str>> {
    let name = text.strip_prefix("refs/heads/").unwrap_or(text);
    let valid = gix_validate::reference::name(format!("refs/heads/{name}").as_str().into()).is_ok();
    let plain = !name.starts_with('-') && !name.starts_with("refs/") && name != "HEAD";
    (valid && plain && name.len() <= 512).then(|| name.into())
}

/// Shows a client's text in a message: quoted, escaped and short.
pub fn quoted(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| match text.char_indices().nth(200) {
        Some((end, _)) => write!(f, "{:?}...", &text[..end]),
        None => write!(f, "{text:?}"),
    })
}

/// As much of a client's text as is worth recording.
pub fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}

/// One word of a suggested shell command.
pub fn shell_word(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:@+=,".contains(&byte);
    if !text.is_empty() && text.bytes().all(plain) {
        return text.to_owned();
    }
    shlex::try_quote(text).unwrap_or_default().into_owned()
}
