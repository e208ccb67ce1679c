//! What a revision changes, in the form that a reviewer reads.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Revision;

/// Bytes that are not UTF-8 have become U+FFFD.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// `None` is an empty repository.
    pub from: Option<Revision>,
    pub to: Revision,
    /// The base has commits that `to` lacks.
    pub is_behind: bool,
    /// Every path that differs, sorted, even where its contents are left out.
    pub files: Vec<FilePatch>,
    /// The first of the new commits, from `to` back.
    pub commits: Vec<CommitMessage>,
    pub has_more_commits: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommitMessage {
    pub id: Revision,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FilePatch {
    pub path: String,
    pub before: Option<FileKind>,
    pub after: Option<FileKind>,
    pub added: u32,
    pub removed: u32,
    pub hunks: Vec<Vec<Line>>,
    pub omission: Option<Omission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Executable,
    /// Its one line is its target.
    Symlink,
    /// Its one line is its commit.
    Submodule,
    EmptyFolder,
}

/// Why a file's hunks are not its whole change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    /// With the size of its newest version.
    Binary(u64),
    TooLarge(u64),
    /// Only its first lines are there.
    Cut,
    /// Other files took all the room.
    NoRoom,
}

/// Its number in the old file, in the new one, and its text with any line ending.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Line(pub Option<u32>, pub Option<u32>, pub String);

impl Patch {
    /// How many files have changes that are not shown.
    pub fn omissions(&self) -> usize {
        let omitted = self.files.iter().filter_map(|file| file.omission);
        omitted.count()
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::File => "file",
            Self::Executable => "executable",
            Self::Symlink => "symbolic link",
            Self::Submodule => "submodule",
            Self::EmptyFolder => "empty folder",
        })
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Binary(size) => write!(f, "Not shown: it is or was binary ({size} bytes)."),
            Self::TooLarge(size) => write!(f, "Not shown: it is or was too large ({size} bytes)."),
            Self::Cut => f.write_str("Cut short: this file has more changes than are shown."),
            Self::NoRoom => f.write_str("Not shown: the diff has no more room."),
        }
    }
}
