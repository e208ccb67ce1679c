//! Refuses the trees and commits that `git fsck` rejects because tools would disagree on them.

use std::cmp::Ordering;

use bstr::ByteSlice;
use gix_hash::ObjectId;
use gix_object::{
    CommitRef, TreeRef,
    tree::{EntryRef, name_order},
};
use gix_validate::path::component;

use super::fault::damaged;
use crate::effect::Refusal;

/// 100664 is from git's first months, and still passes as 100644.
const MODES: [u16; 6] = [0o100644, 0o40000, 0o100755, 0o120000, 0o160000, 0o100664];

pub fn parse_tree(id: ObjectId, content: &[u8]) -> Result<Vec<EntryRef<'_>>, Refusal> {
    let tree = TreeRef::from_bytes(content, id.kind());
    Ok(tree
        .map_err(|_| damaged(format!("tree {id} can't be parsed")))?
        .entries)
}

/// Git's order, in which a file and a folder of the same name are different entries.
pub fn order(a: &EntryRef, b: &EntryRef) -> Ordering {
    name_order(a.filename, a.mode.is_tree(), b.filename, b.mode.is_tree())
}

pub fn check_tree(id: ObjectId, entries: &[EntryRef]) -> Result<(), Refusal> {
    if !entries.is_sorted_by(|a, b| order(a, b).is_lt()) {
        return Err(damaged(format!(
            "tree {id} is out of order or has a name twice"
        )));
    }
    if !entries
        .iter()
        .all(|entry| MODES.contains(&entry.mode.value()))
    {
        return Err(damaged(format!(
            "tree {id} has an entry of an unknown mode"
        )));
    }
    Ok(())
}

/// Checks a new entry among the sorted `entries` of its tree. The name is never quoted, since
/// nothing has scanned it yet.
pub fn check_entry(tree: ObjectId, entry: &EntryRef, entries: &[EntryRef]) -> Result<(), Refusal> {
    let fault = |what: &str| Err(damaged(format!("tree {tree} has {what}")));
    let options = component::Options {
        protect_windows: false,
        protect_hfs: true,
        protect_ntfs: true,
    };
    let mode = entry.mode.is_link().then_some(component::Mode::Symlink);
    let name = entry.filename;
    // Windows reads a backslash as a separator.
    let after_backslash = name.split_str("\\").skip(1).filter(|part| !part.is_empty());
    for part in [name.as_bytes()].into_iter().chain(after_backslash) {
        if let Err(error) = gix_validate::path::component(part.as_bstr(), mode, options) {
            return fault(&format!("a name that git forbids ({error})"));
        }
    }
    let twin = |other: &EntryRef| {
        name_order(
            other.filename,
            other.mode.is_tree(),
            name,
            !entry.mode.is_tree(),
        )
    };
    if entries.binary_search_by(twin).is_ok() {
        return fault("a file and a folder of the same name");
    }
    if entry.oid.is_null() {
        return fault("an entry whose id is all zeros");
    }
    Ok(())
}

pub fn parse_commit(id: ObjectId, content: &[u8]) -> Result<CommitRef<'_>, Refusal> {
    let malformed = || damaged(format!("commit {id} is malformed"));
    let commit = CommitRef::from_bytes(content, id.kind()).map_err(|_| malformed())?;
    let one_address = |line: &[u8]| line.iter().filter(|byte| b"<>".contains(byte)).eq(b"<>");
    let repeats_header = commit.extra_headers.iter().any(|(name, _)| {
        matches!(
            name.as_bytes(),
            b"tree" | b"parent" | b"author" | b"committer"
        )
    });
    if content.contains(&0)
        || repeats_header
        || !one_address(commit.author)
        || !one_address(commit.committer)
    {
        return Err(malformed());
    }
    Ok(commit)
}
