//! What a push holds: the facts that `pack` finds and `grant` judges.

use std::fmt;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::{Revision, closing::Closing};

/// Everything that a push adds to the history of the base and of the branch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub update: Update,
    pub strays: Vec<Stray>,
    /// The newly reachable commits.
    pub commits: Vec<NewCommit>,
    /// Sorted by path. The same change to a path is listed once, however many commits make it.
    pub changes: Vec<Change>,
    /// The size of all new file versions and commits.
    pub bytes: u64,
    pub leaks: Vec<Leak>,
    /// Objects in the pack that the pushed commit does not lead to.
    pub surplus: Vec<Revision>,
}

/// What becomes of the commits that the branch had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Update {
    /// All stay, or the branch is new.
    #[default]
    FastForward,
    /// Only commits that the task pushed are dropped.
    RewritesOwn,
    /// This commit, which the task did not push, is dropped.
    Drops(Revision),
}

/// History that does not start from the base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stray {
    /// A commit that is not in the pack, not on the base and not on the branch.
    Foreign(Revision),
    /// A new commit without parents, in a repository that has a history.
    Root(Revision),
    /// The pinned base, which the pushed commit does not descend from.
    MissesPin(Revision),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewCommit {
    pub id: Revision,
    pub author: Name,
    pub committer: Name,
    /// The issues that its message would close or reopen.
    pub closes: Vec<Closing>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: Name,
    pub action: Action,
    pub commit: Revision,
    /// The commit is a merge, and differs here from a clean merge of its parents.
    pub in_merge: bool,
    /// It alters or deletes a file that was there before the task's work, not one the task added.
    pub inherited: bool,
}

/// A rename is a deletion and an addition. A new mode or type is a modification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Add,
    Modify,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leak {
    /// The scanner's name for this kind of secret.
    pub rule: &'static str,
    pub commit: Revision,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    File(Name),
    FileName(Name),
    /// The message or a header.
    Commit,
}

/// A path or an address from a push. It displays quoted, bounded and without its secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Name {
    exact: BString,
    /// Where the first secret starts.
    secret_at: Option<usize>,
}

impl Name {
    pub fn new(exact: impl Into<BString>, secret_at: Option<usize>) -> Self {
        let exact = exact.into();
        Self { exact, secret_at }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.exact
    }

    /// Unquoted, and cut short at its first secret or past a kibibyte.
    pub fn recorded(&self) -> String {
        let end = self.secret_at.unwrap_or(usize::MAX).min(1024);
        match self.exact.get(..end) {
            Some(start) if end < self.exact.len() => format!("{}...", start.as_bstr()),
            _ => self.exact.to_string(),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST: usize = 200;
        let end = self.secret_at.unwrap_or(LONGEST).min(LONGEST);
        match self.exact.get(..end) {
            Some(start) if end < self.exact.len() => write!(f, "{:?}...", start.as_bstr()),
            _ => write!(f, "{:?}", self.exact),
        }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
