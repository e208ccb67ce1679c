//! Merges the lines of a file that both sides of a merge changed, as git would.

use foldhash::HashSet;
use gix_hash::ObjectId;
use gix_imara_diff::{Algorithm, InternedInput};
use gix_merge::blob::{
    Resolution,
    builtin_driver::text::{self, Labels},
};
use gix_object::{Kind, tree::EntryKind};

use super::{
    baseline::{Baseline, Conflict},
    diff::{Edit, Version},
    fault::{damaged, unreadable},
    intake::Blobs,
    objects::Objects,
    shelf::Span,
    store::Store,
    wire::Filter,
};
use crate::effect::Refusal;

const LARGEST_FILE: u64 = 4 << 20;
/// All the versions that one push has merged.
const MOST_BYTES: u64 = 256 << 20;
/// Git calls a file binary if it finds a zero in this many bytes.
const SNIFFED_BYTES: usize = 8000;
/// That of git's default strategy, then that of `recursive` and `octopus`.
const ALGORITHMS: [Algorithm; 2] = [Algorithm::Histogram, Algorithm::Myers];

/// A regular file, as a merge and each tree of its baseline have it.
pub struct Contest {
    after: File,
    before: Vec<Option<File>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct File {
    executable: bool,
    blob: ObjectId,
}

#[derive(Default)]
pub struct Joiner {
    merged_bytes: u64,
}

impl Contest {
    /// `None` if a version is a link or a submodule, which have no lines.
    pub fn of(after: Version, before: &[Version]) -> Option<Self> {
        let file = |version: Version| match version {
            None => Some(None),
            Some((kind @ (EntryKind::Blob | EntryKind::BlobExecutable), id)) => Some(Some(File {
                executable: kind == EntryKind::BlobExecutable,
                blob: id.to_owned(),
            })),
            Some(_) => None,
        };
        Some(Self {
            after: file(after)??,
            before: before.iter().copied().map(file).collect::<Option<_>>()?,
        })
    }

    fn sides(&self) -> impl Iterator<Item = ObjectId> {
        self.before.iter().flatten().map(|file| file.blob)
    }
}

impl Joiner {
    /// Takes the edits that a clean merge makes out of `edits`, and gives their blobs.
    ///
    /// A version that the push itself wrote (one of `own`) is not merged: the forge lacks it, and
    /// the commit that wrote it answers for that path already.
    pub fn take_clean(
        &mut self,
        edits: &mut Vec<Edit>,
        baseline: &Baseline,
        own: &HashSet<ObjectId>,
        objects: &mut Objects,
    ) -> Result<Vec<ObjectId>, Refusal> {
        for edit in edits.iter_mut() {
            edit.contest.take_if(|contest| {
                let result = objects.pushed.get(&contest.after.blob);
                result.is_some_and(|blob| blob.size > LARGEST_FILE)
                    || contest.sides().any(|side| own.contains(&side))
            });
        }
        let contests = edits.iter().filter_map(|edit| edit.contest.as_deref());
        let sides = Vec::from_iter(HashSet::from_iter(contests.flat_map(Contest::sides)));
        // A side that does not come leaves its edit unexplained.
        (objects.remote).fetch_objects(&sides, Filter::Nothing, Blobs::Keep)?;

        let mut clean = Vec::new();
        for edit in std::mem::take(edits) {
            match edit.contest.as_deref() {
                Some(contest)
                    if self.is_clean(contest, baseline, &mut objects.remote.fetched)? =>
                {
                    clean.push(contest.after.blob);
                }
                _ => edits.push(edit),
            }
        }
        Ok(clean)
    }

    fn is_clean(
        &mut self,
        contest: &Contest,
        baseline: &Baseline,
        blobs: &mut Store,
    ) -> Result<bool, Refusal> {
        for algorithm in ALGORITHMS {
            let mut failure = Ok(());
            let expected = baseline.expect_joined(&contest.before, |files| {
                let joined = self.join(files, algorithm, blobs);
                let joined = joined.map_err(|refusal| failure = Err(refusal));
                joined.ok().flatten().ok_or(Conflict)
            });
            failure?;
            if expected == Ok(Some(contest.after)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` for a conflict, and past the bounds. The result is added to `blobs`.
    fn join(
        &mut self,
        files: [File; 3],
        diff_algorithm: Algorithm,
        blobs: &mut Store,
    ) -> Result<Option<File>, Refusal> {
        let [base, ours, theirs] = files;
        let executable = if ours.executable == base.executable {
            theirs.executable
        } else {
            ours.executable
        };
        // One side may have changed only the mode.
        if ours.blob == theirs.blob || base.blob == theirs.blob {
            return Ok(Some(File { executable, ..ours }));
        } else if base.blob == ours.blob {
            return Ok(Some(File {
                executable,
                ..theirs
            }));
        }
        let [ancestor, current, other] = files.map(|file| self.text(file.blob, blobs));
        let (Some(ancestor), Some(current), Some(other)) = (ancestor?, current?, other?) else {
            return Ok(None);
        };
        let (mut merged, mut lines) = (Vec::new(), InternedInput::default());
        let merge = text::Merge::new(&mut lines, &current, &ancestor, &other, diff_algorithm);
        if merge.run(&mut merged, Labels::default(), text::Conflict::default())
            != Resolution::Complete
        {
            return Ok(None);
        }
        let blob = gix_object::compute_hash(ours.blob.kind(), Kind::Blob, &merged);
        let (blob, size) = (blob.map_err(damaged)?, merged.len() as u64);
        let content = Some(Span::new(&merged, 0..size));
        blobs
            .insert(blob, Kind::Blob, size, content)
            .map_err(unreadable)?;
        Ok(Some(File { executable, blob }))
    }

    fn text(&mut self, id: ObjectId, blobs: &Store) -> Result<Option<Vec<u8>>, Refusal> {
        let Some((Kind::Blob, content)) = blobs.content(&id) else {
            return Ok(None);
        };
        if content.size() > LARGEST_FILE.min(MOST_BYTES - self.merged_bytes) {
            return Ok(None);
        }
        self.merged_bytes += content.size();
        let bytes = content.into_vec().map_err(unreadable)?;
        let is_binary = bytes.iter().take(SNIFFED_BYTES).any(|byte| *byte == 0);
        Ok((!is_binary).then_some(bytes))
    }
}
