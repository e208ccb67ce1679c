//! A patch's files and lines in words.

use super::describe::Badge;
use crate::effect::patch::{FileKind, FilePatch, Line, Patch};

/// Lines added, and removed.
pub fn totals(patch: &Patch) -> (u64, u64) {
    patch.files.iter().fold((0, 0), |(added, removed), file| {
        let more = (u64::from(file.added), u64::from(file.removed));
        (added + more.0, removed + more.1)
    })
}

/// Whatever a file is, or becomes, beside an ordinary file with other contents.
pub fn badge(file: &FilePatch) -> Option<Badge> {
    use FileKind::File;
    Some(match (file.before, file.after) {
        (None, None) | (Some(File), Some(File)) => return None,
        (None, Some(File)) => Badge::new("good", "new file"),
        (None, Some(kind)) => Badge::new("warn", format!("new {kind}")),
        (Some(kind), None) => Badge::new("bad", format!("deleted {kind}")),
        (Some(before), Some(after)) if before == after => Badge::new("warn", after.to_string()),
        (Some(before), Some(after)) => Badge::new("warn", format!("{before} → {after}")),
    })
}

/// The text, and a note on an ending that is not the usual one.
pub fn split_ending<'a>(file: &FilePatch, Line(.., text): &'a Line) -> (&'a str, &'static str) {
    match (text.strip_suffix("\r\n"), text.strip_suffix('\n')) {
        (Some(text), _) => (text, "CRLF"),
        (_, Some(text)) => (text, ""),
        _ if file.after.or(file.before) == Some(FileKind::Symlink) => (text, ""),
        _ => (text, "no newline"),
    }
}
