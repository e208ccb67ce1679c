//! Tells the secrets that a push adds from those that a file already held.

use std::collections::BTreeSet;

use bstr::BString;
use foldhash::{HashMap, HashSet};
use gix_hash::ObjectId;

use super::{
    diff::{CHANGE_OVERHEAD, Edit},
    fault::{too_complex, unreadable},
    intake::secrets_in,
    objects::Objects,
    store::{Secret, Store},
};
use crate::effect::{Leak, Name, Place, Refusal, secrets::Scanner};

/// One blob can stand at many paths, so the secrets of a pack bound neither of these.
const MOST_LEAKS: usize = 1000;
const MOST_COMPARED: usize = 4_000_000;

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
        deleted: Vec<ObjectId>,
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
            compared: 0,
        };
        let mut earlier = Vec::new();
        for commit in &mut self.0 {
            scans.scan(commit.files.iter().map(|file| &file.blob), objects)?;
            commit.files.retain(|file| !scans.of(&file.blob).is_empty());
            if commit.files.iter().all(|file| !file.before.is_empty()) {
                commit.deleted.clear();
            }
            earlier.extend(commit.files.iter().flat_map(|file| &file.before));
            earlier.extend(&commit.deleted);
        }
        objects.fetch_blobs(earlier.clone())?;
        scans.scan(earlier.iter(), objects)?;
        self.leaks(scans)
    }

    fn leaks(self, mut scans: Scans) -> Result<Vec<Leak>, Refusal> {
        let mut leaks = Vec::new();
        for commit in self.0 {
            let moved = scans.gather(&commit.deleted)?;
            for file in commit.files {
                let held = scans.gather(&file.before)?;
                let excused = if file.before.is_empty() {
                    &moved
                } else {
                    &held
                };
                let secrets = scans.gather(&[file.blob])?;
                let added = secrets.difference(excused);
                for rule in BTreeSet::from_iter(added.map(|secret| secret.rule)) {
                    let place = Place::File(name(scans.scanner, file.path.clone()).0);
                    leaks.push(Leak {
                        rule,
                        commit: commit.id.into(),
                        place,
                    });
                    if leaks.len() == MOST_LEAKS {
                        return Ok(leaks);
                    }
                }
            }
        }
        Ok(leaks)
    }
}

struct Scans<'a> {
    scanner: &'a Scanner,
    by_blob: HashMap<ObjectId, Vec<Secret>>,
    compared: usize,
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

    fn of(&self, blob: &ObjectId) -> &[Secret] {
        self.by_blob.get(blob).map_or(&[], Vec::as_slice)
    }

    /// The secrets of some blobs, for one comparison.
    fn gather(&mut self, blobs: &[ObjectId]) -> Result<HashSet<Secret>, Refusal> {
        self.compared += blobs.iter().map(|id| self.of(id).len()).sum::<usize>();
        if self.compared > MOST_COMPARED {
            return Err(too_complex("its files hold too many secrets to compare"));
        }
        Ok(blobs.iter().flat_map(|id| self.of(id)).copied().collect())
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
