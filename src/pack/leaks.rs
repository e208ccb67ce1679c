//! Tells the secrets that a push adds from those that a file already held.

use std::collections::BTreeSet;

use bstr::BString;
use foldhash::{HashMap, HashSet};
use gix_hash::ObjectId;

use super::{
    diff::{CHANGE_OVERHEAD, Edit},
    fault::unreadable,
    intake::secrets_in,
    objects::Objects,
    store::{Secret, Store},
};
use crate::effect::{Action, Leak, Name, Place, Refusal, secrets::Scanner};

/// New file versions that hold a secret, or that were not in the pack to be scanned.
#[derive(Default)]
pub struct Suspects(Vec<Commit>);

struct Commit {
    id: ObjectId,
    files: Vec<File>,
    /// The blobs of deleted files, any of which a new file may have been renamed from.
    deleted: Vec<ObjectId>,
}

struct File {
    path: BString,
    blob: ObjectId,
    before: Vec<ObjectId>,
}

impl Suspects {
    /// Notes the suspects among a commit's `fresh` blobs, and returns about how much memory it took.
    pub fn add(
        &mut self,
        id: ObjectId,
        fresh: &[(&Edit, ObjectId)],
        edits: &[Edit],
        pushed: &Store,
    ) -> usize {
        let files: Vec<_> = fresh
            .iter()
            .filter(|(_, blob)| pushed.get(blob).is_none() || pushed.secrets.contains_key(blob))
            .map(|(edit, blob)| File {
                path: edit.path.clone(),
                blob: *blob,
                before: edit.before.clone(),
            })
            .collect();
        if files.is_empty() {
            return 0;
        }
        let deletions = edits.iter().filter(|edit| edit.action == Action::Delete);
        let deleted: Vec<_> = deletions.flat_map(|edit| &edit.before).copied().collect();
        let paths: usize = files
            .iter()
            .map(|file| file.path.len() + CHANGE_OVERHEAD)
            .sum();
        let memory = paths + size_of_val(&*deleted);
        self.0.push(Commit { id, files, deleted });
        memory
    }

    /// The suspects' own blobs must have been fetched.
    pub fn convict(
        mut self,
        objects: &mut Objects,
        scanner: &Scanner,
    ) -> Result<Vec<Leak>, Refusal> {
        let mut scans = Scans {
            scanner,
            by_blob: std::mem::take(&mut objects.pushed.secrets),
        };
        let mut earlier = Vec::new();
        for commit in &mut self.0 {
            scans.scan(commit.files.iter().map(|file| &file.blob), objects)?;
            commit
                .files
                .retain(|file| scans.of(&[file.blob]).next().is_some());
            if commit.files.iter().all(|file| !file.before.is_empty()) {
                commit.deleted.clear();
            }
            earlier.extend(commit.files.iter().flat_map(|file| &file.before));
            earlier.extend(&commit.deleted);
        }
        objects.fetch_blobs(earlier.clone())?;
        scans.scan(earlier.iter(), objects)?;

        let mut leaks = Vec::new();
        for commit in self.0 {
            let moved: HashSet<_> = scans.of(&commit.deleted).collect();
            for file in commit.files {
                let held: HashSet<_> = scans.of(&file.before).collect();
                let excused = if file.before.is_empty() {
                    &moved
                } else {
                    &held
                };
                let blob = [file.blob];
                let added = scans.of(&blob).filter(|secret| !excused.contains(secret));
                for rule in BTreeSet::from_iter(added.map(|secret| secret.rule)) {
                    let place = Place::File(name(scanner, file.path.clone()).0);
                    leaks.push(Leak {
                        rule,
                        commit: commit.id.into(),
                        place,
                    });
                }
            }
        }
        Ok(leaks)
    }
}

struct Scans<'a> {
    scanner: &'a Scanner,
    by_blob: HashMap<ObjectId, Vec<Secret>>,
}

impl Scans<'_> {
    /// Scans fetched blobs. Those of the pack were scanned as they were unpacked.
    fn scan<'i>(
        &mut self,
        blobs: impl Iterator<Item = &'i ObjectId>,
        objects: &Objects,
    ) -> Result<(), Refusal> {
        for id in blobs {
            if !self.by_blob.contains_key(id)
                && let Some((_, content)) = objects.remote.fetched.content(id)
            {
                let secrets = secrets_in(self.scanner, content).map_err(unreadable)?;
                self.by_blob.insert(*id, secrets);
            }
        }
        Ok(())
    }

    fn of(&self, blobs: &[ObjectId]) -> impl Iterator<Item = Secret> {
        blobs
            .iter()
            .filter_map(|id| self.by_blob.get(id))
            .flatten()
            .copied()
    }
}

pub fn rules_in(scanner: &Scanner, text: &[u8]) -> BTreeSet<&'static str> {
    scanner.find(text).map(|found| found.rule).collect()
}

/// A name that is safe to show, and the rule of the first secret in it.
pub fn name(scanner: &Scanner, text: BString) -> (Name, Option<&'static str>) {
    let first = scanner.find(&text).min_by_key(|found| found.range.start);
    let (start, rule) = first.map(|found| (found.range.start, found.rule)).unzip();
    (Name::new(text, start), rule)
}
