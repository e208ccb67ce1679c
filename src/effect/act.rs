//! The writes that go through a forge's API. One act means the same on every forge and route.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Branch, Code, Merge, Refusal};

const MOST_ENTRIES: usize = 100;
const LONGEST_NAME: usize = 255;
/// A new thread is named by its place, which has a file's path in it.
const LONGEST_THREAD: usize = 4096;

/// Text that the agent wrote is left out of the serialised form; [`Act::texts`] gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Act {
    PullRequest {
        head: Branch,
        base: Branch,
        draft: bool,
        #[serde(flatten)]
        extras: Extras,
        #[serde(skip)]
        title: String,
        #[serde(skip)]
        body: String,
    },
    /// Editing, marking ready, closing and reopening. `None` leaves a field as it is.
    EditPullRequest {
        number: u64,
        #[serde(flatten)]
        edit: PullRequestEdit,
    },
    Comment {
        on: Item,
        #[serde(skip)]
        body: String,
    },
    EditComment {
        comment: u64,
        #[serde(skip)]
        body: String,
    },
    /// A comment in a review thread. For a new thread, `thread` says where in the diff it starts.
    Reply {
        on: Item,
        thread: String,
        #[serde(skip)]
        body: String,
    },
    ResolveThread {
        on: Item,
        thread: String,
        resolved: bool,
    },
    Review {
        number: u64,
        verdict: ReviewVerdict,
        #[serde(skip)]
        body: String,
        /// Each comment on the diff: where it stands, and its text.
        #[serde(skip)]
        remarks: Vec<(String, String)>,
    },
    Issue {
        #[serde(flatten)]
        extras: Extras,
        #[serde(skip)]
        title: String,
        #[serde(skip)]
        body: String,
    },
    Label {
        on: Item,
        labels: Names,
    },
    Reviewers {
        number: u64,
        reviewers: Names,
    },
    /// `run` names the job, run or pipeline; `branch` is the one that it ran for, if it ran for
    /// a branch of this repository.
    Rerun {
        run: String,
        branch: Option<Branch>,
    },
    Merge(Merge),
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequestEdit {
    pub base: Option<Branch>,
    pub draft: Option<bool>,
    pub closed: Option<bool>,
    #[serde(flatten)]
    pub extras: Extras,
    #[serde(skip)]
    pub title: Option<String>,
    #[serde(skip)]
    pub body: Option<String>,
}

/// What some routes set in the same request. Each needs its own rule, but costs no budget more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Extras {
    #[serde(skip_serializing_if = "Names::is_empty")]
    pub labels: Names,
    #[serde(skip_serializing_if = "Names::is_empty")]
    pub reviewers: Names,
}

/// A change to a set of labels or people. A route that replaces the set gives the difference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Names {
    pub add: Vec<String>,
    pub remove: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReviewVerdict {
    Comment,
    RequestChanges,
    Approve,
}

/// An issue or a pull request. [`Service::pull_request`](super::Service::pull_request) knows which
/// forges number the two apart.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde_with::SerializeDisplay,
    serde_with::DeserializeFromStr,
    JsonSchema,
)]
#[schemars(with = "String")]
pub enum Item {
    /// `#7`: an issue, or a pull request where the two share their numbers.
    Issue(u64),
    /// `!7`: one of GitLab's merge requests.
    MergeRequest(u64),
}

impl Act {
    /// What the agent wrote, each with the name of its field.
    pub fn texts(&self) -> Vec<(&'static str, &str)> {
        match self {
            Self::PullRequest { title, body, .. } | Self::Issue { title, body, .. } => {
                vec![("title", title), ("body", body)]
            }
            Self::EditPullRequest { edit, .. } => {
                let fields = [("title", &edit.title), ("body", &edit.body)].into_iter();
                fields
                    .filter_map(|(name, text)| Some((name, text.as_deref()?)))
                    .collect()
            }
            Self::Comment { body, .. } | Self::EditComment { body, .. } => vec![("body", body)],
            Self::Reply { thread, body, .. } => {
                vec![("place of a comment", thread), ("body", body)]
            }
            Self::Review { body, remarks, .. } => {
                let remarks = remarks.iter().flat_map(|(place, text)| {
                    [("place of a comment", &**place), ("comments", text)]
                });
                std::iter::once(("body", &**body)).chain(remarks).collect()
            }
            Self::Merge(merge) => {
                Vec::from_iter(merge.messages.iter().map(|(field, text)| (*field, &**text)))
            }
            _ => Vec::new(),
        }
    }

    /// What is not the agent's text goes whole into the audit log and the ledger, so it is bounded.
    pub fn check_size(&self) -> Result<(), Refusal> {
        match self {
            Self::PullRequest { extras, .. }
            | Self::Issue { extras, .. }
            | Self::EditPullRequest {
                edit: PullRequestEdit { extras, .. },
                ..
            } => {
                extras.labels.check_size()?;
                extras.reviewers.check_size()
            }
            Self::Label { labels: names, .. }
            | Self::Reviewers {
                reviewers: names, ..
            } => names.check_size(),
            Self::Reply { thread, .. } | Self::ResolveThread { thread, .. } => at_most(
                LONGEST_THREAD,
                thread.len(),
                "bytes in the place of a thread",
            ),
            Self::Rerun { run, .. } => {
                at_most(LONGEST_NAME, run.len(), "bytes in the name of a run")
            }
            Self::Review { remarks, .. } => {
                at_most(MOST_ENTRIES, remarks.len(), "comments in a review")
            }
            Self::Comment { .. } | Self::EditComment { .. } | Self::Merge(_) => Ok(()),
        }
    }

    /// What it sets on the way, if it is of a kind that can.
    pub fn extras(&self) -> Option<&Extras> {
        match self {
            Self::PullRequest { extras, .. } | Self::Issue { extras, .. } => Some(extras),
            Self::EditPullRequest { edit, .. } => Some(&edit.extras),
            _ => None,
        }
    }

    /// Whether it makes something new, which then carries a marker.
    pub fn creates(&self) -> bool {
        self.is_remark() || matches!(self, Self::PullRequest { .. } | Self::Issue { .. })
    }

    /// Whether it is said of the work as it stands, and so is news again after the next push.
    pub fn is_remark(&self) -> bool {
        matches!(
            self,
            Self::Comment { .. } | Self::Reply { .. } | Self::Review { .. }
        )
    }

    /// Whether it sets a state, so that doing it twice is the same as doing it once.
    pub fn is_setter(&self) -> bool {
        !self.creates() && !matches!(self, Self::Rerun { .. } | Self::Merge(_))
    }

    /// What it acts on. Acts on one resource are sent one at a time, and wait for an unknown one.
    pub fn resource(&self) -> String {
        match self {
            Self::PullRequest { head, .. } => format!("a pull request from {head}"),
            Self::EditPullRequest { number, .. } => format!("an edit of pull request {number}"),
            Self::Comment { on, .. } => format!("a comment on {on}"),
            Self::EditComment { comment, .. } => format!("an edit of comment {comment}"),
            Self::Reply { on, .. } => format!("a reply on {on}"),
            Self::ResolveThread { on, .. } => format!("the state of a thread on {on}"),
            Self::Review { number, .. } => format!("a review of pull request {number}"),
            Self::Issue { .. } => "a new issue".to_owned(),
            Self::Label { on, .. } => format!("the labels of {on}"),
            Self::Reviewers { number, .. } => format!("the reviewers of pull request {number}"),
            Self::Rerun { run, .. } => format!("a rerun of {}", run.escape_debug()),
            Self::Merge(merge) => format!("the merge of pull request {}", merge.number),
        }
    }
}

impl Names {
    pub fn adding(add: Vec<String>) -> Self {
        Self {
            add,
            remove: Vec::new(),
        }
    }

    pub fn removing(remove: Vec<String>) -> Self {
        Self {
            add: Vec::new(),
            remove,
        }
    }

    /// What replacing `now` with `wanted` would change.
    pub fn between(now: &[String], wanted: &[String]) -> Self {
        let only_in = |these: &[String], those: &[String]| {
            these
                .iter()
                .filter(|name| !those.contains(name))
                .cloned()
                .collect()
        };
        Self {
            add: only_in(wanted, now),
            remove: only_in(now, wanted),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.remove.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.add.iter().chain(&self.remove)
    }

    pub fn check_count(count: usize) -> Result<(), Refusal> {
        at_most(MOST_ENTRIES, count, "labels or reviewers")
    }

    fn check_size(&self) -> Result<(), Refusal> {
        Self::check_count(self.add.len().max(self.remove.len()))?;
        self.all().try_for_each(|name| {
            at_most(
                LONGEST_NAME,
                name.len(),
                "bytes in the name of a label or reviewer",
            )
        })
    }
}

fn at_most(most: usize, found: usize, what: &str) -> Result<(), Refusal> {
    if found <= most {
        return Ok(());
    }
    let message = format!("A request may have at most {most} {what}, and this one has {found}.");
    Err(Refusal::new(Code::TooLarge, message).next("Send fewer."))
}

impl Item {
    pub fn number(self) -> u64 {
        let (Self::Issue(number) | Self::MergeRequest(number)) = self;
        number
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Issue(number) => write!(f, "#{number}"),
            Self::MergeRequest(number) => write!(f, "!{number}"),
        }
    }
}

impl FromStr for Item {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let item = match text.strip_prefix('!') {
            Some(number) => number.parse().map(Self::MergeRequest),
            None => text
                .strip_prefix('#')
                .unwrap_or(text)
                .parse()
                .map(Self::Issue),
        };
        item.ok()
            .filter(|item| item.number() > 0)
            .ok_or("expected the number of an issue or pull request")
    }
}
