//! The merge of a pull request, bound to the revision that it merges.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Branch, Digest, RepoName, Revision};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Merge {
    pub number: u64,
    pub head: Branch,
    pub base: Branch,
    /// The forge is told to merge this and nothing else.
    pub revision: Revision,
    /// Where the base stood when the merge was checked.
    pub onto: Option<Revision>,
    /// `None` leaves it to the forge.
    pub method: Option<MergeMethod>,
    pub deletes_branch: bool,
    #[serde(skip)]
    pub state: PullState,
    /// For the commit that the forge makes, each with the name of its field.
    #[serde(skip)]
    pub messages: Vec<(&'static str, String)>,
    /// The pull request's title and description, from which a forge makes a message of its own.
    #[serde(skip)]
    pub proposal: [String; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MergeMethod {
    Merge,
    Squash,
    Rebase,
    /// The base moves to the revision itself, and only from where it stood when it was checked.
    #[serde(alias = "fast_forward")]
    FastForward,
}

/// What the forge says of a pull request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PullState {
    Open,
    Draft,
    /// Its own rules forbid the merge, so only an administrator's bypass would make it.
    Blocked,
    /// The forge has yet to work out whether they do.
    Undetermined,
    #[default]
    Closed,
}

/// How a revision stands to its base's tip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ancestry {
    #[default]
    LacksBase,
    /// Commits have been taken off the base, and the revision may hold them still.
    BaseRewound,
    WithMerges,
    Linear,
}

impl Merge {
    /// A revision is merged once, so another method or message is no other merge.
    pub(super) fn fingerprint(&self, repo: &RepoName) -> Digest {
        let (number, revision) = (self.number.to_string(), self.revision.to_string());
        Digest::of(["merge", repo.as_str(), &number, &revision])
    }
}

impl std::fmt::Display for MergeMethod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
