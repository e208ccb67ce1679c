//! The changed lines of a file with their context, as far as a patch has room for them.

use gix_imara_diff::{Algorithm, Diff, Hunk, InternedInput};

use crate::effect::patch::{FileKind, FilePatch, Line, Omission};

const CONTEXT: u32 = 3;
/// A line costs this much beside its text, which bounds the rows of the page too.
const LINE_OVERHEAD: usize = 64;
const PATCH_BYTES: usize = 2 << 20;
/// So that one generated file does not crowd out the rest.
const FILE_BYTES: usize = 256 << 10;
const MOST_COMPARED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Room {
    shown: usize,
    compared: usize,
}

impl Room {
    pub fn is_full(&self) -> bool {
        self.shown >= PATCH_BYTES || self.compared >= MOST_COMPARED_BYTES
    }

    pub fn fill(
        &mut self,
        file: &mut FilePatch,
        before: &[u8],
        after: &[u8],
        mask: &dyn Fn(&str) -> String,
    ) {
        self.compared += before.len() + after.len();
        let input = InternedInput::new(before, after);
        let is_link = |kind| kind == Some(FileKind::Symlink);
        let changes: Vec<_> = if is_link(file.before) == is_link(file.after) {
            let mut diff = Diff::compute(Algorithm::Myers, &input);
            diff.postprocess_lines(&input);
            diff.hunks().collect()
        } else {
            let (before, after) = (0..input.before.len() as u32, 0..input.after.len() as u32);
            vec![Hunk { before, after }]
        };
        file.removed = changes.iter().map(|it| it.before.len() as u32).sum();
        file.added = changes.iter().map(|it| it.after.len() as u32).sum();
        let end = self.shown + FILE_BYTES;
        for near in changes.chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT) {
            let mut lines = Vec::new();
            for (old, new) in rows(near, input.before.len() as u32) {
                let token = match (old, new) {
                    (Some(old), _) => input.before[old as usize],
                    (_, new) => input.after[new.unwrap_or_default() as usize],
                };
                let text = input.interner[token];
                if self.shown + text.len() + LINE_OVERHEAD > end {
                    file.omission = Some(Omission::Cut);
                    break;
                }
                self.shown += text.len() + LINE_OVERHEAD;
                let [old, new] = [old, new].map(|index| Some(index? + 1));
                lines.push(Line(old, new, mask(&String::from_utf8_lossy(text))));
            }
            file.hunks.extend(Some(lines).filter(|it| !it.is_empty()));
            if file.omission.is_some() {
                return;
            }
        }
    }
}

/// Each line of one hunk, as its index in the old file and in the new one.
fn rows(changes: &[Hunk], old_lines: u32) -> impl Iterator<Item = (Option<u32>, Option<u32>)> {
    let same = |old: u32, new: u32, count: u32| {
        (0..count).map(move |step| (Some(old + step), Some(new + step)))
    };
    changes.iter().enumerate().flat_map(move |(at, change)| {
        let Hunk { before, after } = change.clone();
        let lead = if at == 0 {
            before.start.min(CONTEXT)
        } else {
            0
        };
        let trail = match changes.get(at + 1) {
            Some(next) => next.before.start - before.end,
            None => (old_lines - before.end).min(CONTEXT),
        };
        same(before.start - lead, after.start - lead, lead)
            .chain(before.clone().map(|old| (Some(old), None)))
            .chain(after.clone().map(|new| (None, Some(new))))
            .chain(same(before.end, after.end, trail))
    })
}
