//! A commit that the forge makes from whole files. It is judged as the push of that commit.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Branch, Digest, RefUpdate, Refusal, Revision};

/// Folders are walked by recursion.
const DEEPEST: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Commit {
    pub branch: Branch,
    /// The forge makes the commit only if the branch is here.
    pub parent: Revision,
    message_digest: Digest,
    files_digest: Digest,
    #[serde(skip)]
    message: String,
    #[serde(skip)]
    files: Vec<FileEdit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileEdit {
    pub path: String,
    /// `None` deletes it.
    pub contents: Option<Bytes>,
}

impl Commit {
    /// Refuses paths that a forge might tidy into other paths. None is quoted, since nothing has
    /// scanned them yet.
    pub fn new(
        branch: Branch,
        parent: Revision,
        message: String,
        mut files: Vec<FileEdit>,
    ) -> Result<Self, Refusal> {
        let is_plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && part.trim() == part
                && !part.contains(|letter: char| letter.is_control() || letter == '\\')
        };
        let is_path =
            |path: &str| path.split('/').all(is_plain) && path.split('/').count() <= DEEPEST;
        if !files.iter().all(|file| is_path(&file.path)) {
            let message = format!(
                "A path has an empty or dot segment, a backslash, a control character, space \
                 around a name, or more than {DEEPEST} levels."
            );
            return Err(Refusal::ambiguous(message).next("Correct the path, or use git push."));
        }
        files.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
        if !files.is_sorted_by(|a, b| a.path != b.path) {
            return Err(Refusal::ambiguous("The commit names a path twice."));
        }
        let parts = files.iter().flat_map(|file| {
            let (verb, contents) = match &file.contents {
                Some(contents) => ("write", &**contents),
                None => ("delete", &[][..]),
            };
            [verb.as_bytes(), file.path.as_bytes(), contents]
        });
        Ok(Self {
            branch,
            parent,
            message_digest: of_words(&message),
            files_digest: Digest::of(parts),
            message,
            files,
        })
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// In the order of their segments, so that each folder's stand together.
    pub fn files(&self) -> &[FileEdit] {
        &self.files
    }

    /// Works on a commit from the ledger too, which keeps no text.
    pub fn has_message(&self, message: &str) -> bool {
        self.message_digest == of_words(message)
    }

    /// Until the forge has named what it `made`, the branch is known only to be at the parent.
    pub fn update(&self, made: Option<Revision>) -> RefUpdate {
        RefUpdate {
            name: self.branch.full_ref(),
            old: Some(self.parent),
            new: made.or(Some(self.parent)),
        }
    }
}

/// A forge may tidy a message's white space.
fn of_words(message: &str) -> Digest {
    Digest::of(message.split_whitespace())
}
