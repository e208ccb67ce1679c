//! Compares a commit's tree with its baseline, reading only the folders that differ.

use bstr::BString;
use gix_hash::{ObjectId, oid};
use gix_object::{
    Kind,
    tree::{EntryKind, EntryRef},
};

use super::{baseline::Baseline, fault::too_complex, fsck, join::Contest, objects::Objects};
use crate::effect::{Action, Refusal};

const LONGEST_PATH: usize = 4096;
/// The memory for one list of changes, and about what a change takes beside its path.
pub const MOST_CHANGE_BYTES: usize = 64 << 20;
pub const CHANGE_OVERHEAD: usize = 128;
/// The memory for the versions of one folder.
const MOST_FOLDER_BYTES: usize = 48 << 20;

pub struct Edit {
    pub path: BString,
    pub action: Action,
    /// `None` for a deletion, a submodule or an empty folder.
    pub blob: Option<ObjectId>,
    /// The blobs that the parents have at this path.
    pub before: Vec<ObjectId>,
    /// What the first parent has at this path, and what the commit has.
    pub kinds: [Option<EntryKind>; 2],
    /// In the same order, the commits of a submodule.
    pub submodule: Option<Box<[Option<ObjectId>; 2]>>,
    /// Set if both sides of a merge changed this file, so that a clean merge may explain the edit.
    pub contest: Option<Box<Contest>>,
}

#[derive(Default)]
pub struct Diff {
    pub edits: Vec<Edit>,
    /// The commit's own trees that were read.
    pub trees: Vec<ObjectId>,
    /// Trees to fetch. Unless this is empty, the diff is incomplete.
    pub missing: Vec<ObjectId>,
}

impl Diff {
    pub fn deleted_blobs(&self) -> impl Iterator<Item = ObjectId> {
        let deletions = self
            .edits
            .iter()
            .filter(|edit| edit.action == Action::Delete);
        deletions.flat_map(|edit| &edit.before).copied()
    }
}

/// The work of all the diffs of a push. A few trees can name each other so often that they spell
/// out billions of paths, so the size of the pack does not bound it.
#[derive(Default)]
pub struct Effort {
    entries: u64,
    bytes: u64,
}

/// One folder, as the commit and each tree of the baseline have it.
struct Folder {
    path: BString,
    after: Option<ObjectId>,
    before: Vec<Option<ObjectId>>,
}

pub type Version<'a> = Option<(EntryKind, &'a oid)>;

struct Walk<'a, 'o> {
    baseline: &'a Baseline,
    objects: &'a Objects<'o>,
    effort: &'a mut Effort,
    folders: Vec<Folder>,
    memory: usize,
    diff: Diff,
}

pub fn diff(
    tree: ObjectId,
    baseline: &Baseline,
    objects: &Objects,
    effort: &mut Effort,
) -> Result<Diff, Refusal> {
    let root = Folder {
        path: BString::default(),
        after: Some(tree),
        before: baseline.trees.iter().copied().map(Some).collect(),
    };
    if baseline.expect(&root.before) == Ok(root.after) {
        return Ok(Diff::default());
    }
    let mut walk = Walk {
        baseline,
        objects,
        effort,
        folders: vec![root],
        memory: 0,
        diff: Diff::default(),
    };
    while let Some(folder) = walk.folders.pop() {
        walk.visit(&folder)?;
    }
    Ok(walk.diff)
}

impl Walk<'_, '_> {
    fn visit(&mut self, folder: &Folder) -> Result<(), Refusal> {
        let ids: Vec<_> = [folder.after]
            .into_iter()
            .chain(folder.before.iter().copied())
            .collect();
        let (mut contents, mut bytes) = (Vec::new(), 0);
        let missing_before = self.diff.missing.len();
        for id in &ids {
            let content = match id.filter(|id| !id.is_empty_tree()) {
                Some(id) => self.objects.get(id, Kind::Tree)?.or_else(|| {
                    self.diff.missing.push(id);
                    None
                }),
                None => None,
            };
            bytes += content.as_ref().map_or(0, |content| content.len());
            if bytes > MOST_FOLDER_BYTES {
                return Err(too_complex(
                    "a merge joins too many versions of a large folder",
                ));
            }
            contents.push(id.zip(content));
        }
        self.spend(0, bytes)?;
        if self.diff.missing.len() > missing_before {
            return Ok(());
        }
        let lists = contents.iter().map(|content| match content {
            Some((id, content)) => fsck::parse_tree(*id, content),
            None => Ok(Vec::new()),
        });
        let lists = lists.collect::<Result<Vec<_>, _>>()?;
        if let Some(id) = folder.after {
            fsck::check_tree(id, &lists[0])?;
            self.diff.trees.push(id);
        }
        self.compare(folder, &lists)
    }

    /// Steps through the sorted lists together. The first is the commit's own.
    fn compare(&mut self, folder: &Folder, lists: &[Vec<EntryRef>]) -> Result<(), Refusal> {
        let mut rests: Vec<&[EntryRef]> = lists.iter().map(Vec::as_slice).collect();
        let mut row: Vec<Version> = Vec::new();
        loop {
            skip_shared(&mut rests);
            let heads = rests.iter().filter_map(|rest| rest.first());
            let Some(&entry) = heads.min_by(|a, b| fsck::order(a, b)) else {
                return Ok(());
            };
            row.clear();
            row.extend(rests.iter_mut().map(|rest| {
                rest.first()
                    .filter(|head| fsck::order(head, &entry).is_eq())?;
                rest.split_off_first()
                    .map(|head| (head.mode.kind(), head.oid))
            }));
            let (after, before) = (row[0], &row[1..]);
            // Checked even in a clean merge, whose sides may bring a file and a folder of one name.
            if let (Some(tree), Some(_)) = (folder.after, after) {
                fsck::check_entry(tree, &entry, &lists[0])?;
            }
            if self.baseline.expect(before) != Ok(after) {
                self.record(folder, &entry, after, before)?;
            }
        }
    }

    fn record(
        &mut self,
        folder: &Folder,
        entry: &EntryRef,
        after: Version,
        before: &[Version],
    ) -> Result<(), Refusal> {
        let separator: &[u8] = if folder.path.is_empty() { b"" } else { b"/" };
        let path = BString::from([&folder.path[..], separator, entry.filename].concat());
        if path.len() > LONGEST_PATH {
            return Err(too_complex(format!(
                "a path is longer than {LONGEST_PATH} bytes"
            )));
        }
        self.memory += path.len() + CHANGE_OVERHEAD * before.len().div_ceil(3).max(1);
        if self.memory > MOST_CHANGE_BYTES {
            return Err(too_complex("a commit changes too many files"));
        }
        self.spend(1, 0)?;
        if entry.mode.is_tree() {
            let id = |version: &Version| version.map(|(_, id)| id.to_owned());
            let (after, before) = (id(&after), before.iter().map(id).collect());
            self.folders.push(Folder {
                path: path.clone(),
                after,
                before,
            });
            // An empty folder holds no file to judge, but its name travels all the same.
            if after.is_none_or(|id| !id.is_empty_tree()) {
                return Ok(());
            }
        }
        let blob = |version: &Version| match version {
            None | Some((EntryKind::Tree | EntryKind::Commit, _)) => None,
            Some((_, id)) => Some((*id).to_owned()),
        };
        let parents = &before[..self.baseline.parents];
        let action = match after {
            None => Action::Delete,
            Some(_) if parents.iter().all(Option::is_none) => Action::Add,
            Some(_) => Action::Modify,
        };
        let contested = self.baseline.expect(before).is_err();
        let contest = contested.then(|| Contest::of(after, before)).flatten();
        let sides = [parents.first().copied().flatten(), after];
        let commits = sides.map(|side| match side {
            Some((EntryKind::Commit, id)) => Some(id.to_owned()),
            _ => None,
        });
        let before = parents.iter().filter_map(blob).collect();
        self.diff.edits.push(Edit {
            path,
            action,
            blob: blob(&after),
            before,
            kinds: sides.map(|side| side.map(|(kind, _)| kind)),
            submodule: (commits != [None; 2]).then(|| commits.into()),
            contest: contest.map(Box::new),
        });
        Ok(())
    }

    fn spend(&mut self, entries: u64, bytes: usize) -> Result<(), Refusal> {
        let limits = self.objects.remote.limits;
        self.effort.entries += entries;
        self.effort.bytes += bytes as u64;
        if self.effort.entries > limits.objects.into() {
            let what = "The number of changes to files and folders";
            return Err(Refusal::too_large(what, limits.objects, "push.objects"));
        }
        if self.effort.bytes > limits.expanded_bytes {
            let what = "The size of the folders to compare";
            return Err(Refusal::too_large(
                what,
                limits.expanded_bytes,
                "push.expanded_bytes",
            ));
        }
        Ok(())
    }
}

/// Drops the leading entries that all lists have in common, which is most of them.
fn skip_shared(lists: &mut [&[EntryRef]]) {
    let Some((first, others)) = lists.split_first().filter(|(_, others)| !others.is_empty()) else {
        return;
    };
    let is_shared =
        |(at, entry): &(usize, &EntryRef)| others.iter().all(|list| list.get(*at) == Some(entry));
    let shared = first.iter().enumerate().take_while(is_shared).count();
    for list in lists {
        *list = &list[shared..];
    }
}
