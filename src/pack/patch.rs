//! Works out what a revision changes, for a reviewer, from git objects alone. Neither the forge's
//! own diff nor a repository's `.gitattributes` has a say in what is shown.

use std::{collections::VecDeque, fs::File, sync::Arc};

use foldhash::HashSet;
use gix_hash::ObjectId;
use gix_object::{Kind, tree::EntryKind};

use super::{
    Cache, Forge, SpoolSpace,
    baseline::Baseline,
    diff::{Edit, Effort, diff},
    fault::{damaged, too_complex, unreadable},
    graph::Graph,
    hunks::Room,
    inspect::unpack,
    intake::Blobs,
    objects::Objects,
    remote::Remote,
    store::Store,
};
use crate::effect::{
    PushLimits, Refusal, Revision,
    patch::{CommitMessage, FileKind, FilePatch, Omission, Patch},
};

/// How many files have their contents fetched.
const MOST_FILES: usize = 1000;
const FILES_PER_FETCH: usize = 200;
const LARGEST_FILE: u64 = 2 << 20;
const MOST_PATH_BYTES: usize = 4 << 20;
const MOST_COMMITS: usize = 50;
const LONGEST_MESSAGE: usize = 4096;

#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    /// Names the repository to the cache.
    pub repo: &'a str,
    pub from: Start,
    pub to: Revision,
    /// Objects that the forge does not have yet.
    pub pack: Option<&'a File>,
    pub scratch: &'a Arc<SpoolSpace>,
    /// All text passes through this on its way into the patch.
    pub mask: &'a dyn Fn(&str) -> String,
}

#[derive(Clone, Copy)]
pub enum Start {
    Nothing,
    Exactly(Revision),
    /// Where the work left the history of this commit.
    ForkFrom(Revision),
}

/// It blocks.
pub fn patch(
    comparison: &Comparison,
    forge: &mut dyn Forge,
    cache: &Cache,
    limits: &PushLimits,
) -> Result<Patch, Refusal> {
    let Comparison { scratch, mask, .. } = *comparison;
    let to = comparison.to.id();
    let scope = cache.scope(comparison.repo);
    let mut remote = Remote::new(forge, scope, to.kind(), limits, scratch);
    let pushed = match comparison.pack {
        Some(pack) => unpack(pack, scratch, &mut remote, Blobs::Keep)?,
        None => Store::new(scratch),
    };
    let mut graph = Graph::new(Objects { pushed, remote });
    let (base, from) = match comparison.from {
        Start::Nothing => (None, None),
        Start::Exactly(base) => (Some(base), Some(base)),
        Start::ForkFrom(base) => match graph.merge_bases(&[base.id()], &[to])?[..] {
            [fork] => (Some(base), Some(fork.into())),
            // Any one of several merge bases could hide a change that the merge would bring.
            _ => (Some(base), Some(base)),
        },
    };
    let shared = match base {
        Some(base) => graph.common(&[base.id()], &[to])?,
        None => HashSet::default(),
    };
    let is_behind = base.is_some_and(|base| !shared.contains(&base.id()));
    let mut commits = commits(to, shared, &mut graph, mask)?;
    let has_more_commits = commits.len() > MOST_COMMITS;
    commits.truncate(MOST_COMMITS);
    let edits = edits(from, to, &mut graph)?;
    Ok(Patch {
        from,
        to: comparison.to,
        is_behind,
        files: files(&edits, &mut graph.objects, mask)?,
        commits,
        has_more_commits,
    })
}

fn commits(
    to: ObjectId,
    mut seen: HashSet<ObjectId>,
    graph: &mut Graph,
    mask: &dyn Fn(&str) -> String,
) -> Result<Vec<CommitMessage>, Refusal> {
    let (mut commits, mut queue) = (Vec::new(), VecDeque::from([to]));
    while let Some(id) = queue.pop_front().filter(|_| commits.len() <= MOST_COMMITS) {
        if !seen.insert(id) {
            continue;
        }
        queue.extend(&graph.node(id)?.parents);
        let content = graph.objects.get(id, Kind::Commit)?.unwrap_or_default();
        let content = String::from_utf8_lossy(&content);
        let mut message = mask(content.split_once("\n\n").unwrap_or_default().1);
        if message.len() > LONGEST_MESSAGE {
            message.replace_range(message.floor_char_boundary(LONGEST_MESSAGE).., "…");
        }
        let id = id.into();
        commits.push(CommitMessage { id, message });
    }
    Ok(commits)
}

fn edits(from: Option<Revision>, to: ObjectId, graph: &mut Graph) -> Result<Vec<Edit>, Refusal> {
    let baseline = Baseline::of(from.map(Revision::id).as_slice(), graph)?;
    let (tree, mut effort) = (graph.node(to)?.tree, Effort::default());
    let mut round = 0;
    let mut edits = loop {
        let found = diff(tree, &baseline, &graph.objects, &mut effort)?;
        if found.missing.is_empty() {
            break found.edits;
        }
        graph.objects.fetch_trees(found.missing, round)?;
        round += 1;
    };
    if edits.iter().map(|edit| edit.path.len()).sum::<usize>() > MOST_PATH_BYTES {
        return Err(too_complex("it changes too many files to list"));
    }
    edits.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(edits)
}

fn files(
    edits: &[Edit],
    objects: &mut Objects,
    mask: &dyn Fn(&str) -> String,
) -> Result<Vec<FilePatch>, Refusal> {
    let (mut files, mut room) = (Vec::new(), Room::default());
    for some in edits.chunks(FILES_PER_FETCH) {
        let is_read = files.len() < MOST_FILES && !room.is_full();
        if is_read {
            let blobs = some.iter().flat_map(blobs).flatten();
            objects.fetch_blobs(blobs.collect())?;
        }
        for edit in some {
            let [before, after] = edit.kinds.map(|kind| kind.map(file_kind));
            let mut file = FilePatch {
                path: mask(&String::from_utf8_lossy(&edit.path)),
                before,
                after,
                added: 0,
                removed: 0,
                hunks: Vec::new(),
                omission: None,
            };
            let versions = match is_read && !room.is_full() {
                true => versions(edit, objects)?,
                false => Err(Omission::NoRoom),
            };
            match versions {
                Ok([before, after]) => room.fill(&mut file, &before, &after, mask),
                Err(omission) => file.omission = Some(omission),
            }
            files.push(file);
        }
    }
    Ok(files)
}

/// The old and the new blob, unless they are the same.
fn blobs(edit: &Edit) -> [Option<ObjectId>; 2] {
    match (edit.before.first().copied(), edit.blob) {
        // A file that becomes a link keeps its text, which is now a target.
        (before, after) if before == after && !edit.kinds.contains(&Some(EntryKind::Link)) => {
            [None; 2]
        }
        (before, after) => [before, after],
    }
}

fn versions(edit: &Edit, objects: &Objects) -> Result<Result<[Vec<u8>; 2], Omission>, Refusal> {
    let mut versions = [Vec::new(), Vec::new()];
    let (mut size, mut is_large) = (0, false);
    for (side, blob) in blobs(edit).into_iter().enumerate() {
        if let Some(commit) = edit.submodule.as_ref().and_then(|commits| commits[side]) {
            versions[side] = format!("commit {commit}\n").into();
        } else if let Some(id) = blob {
            let found = objects.pushed.content(&id);
            let Some((Kind::Blob, content)) = found.or(objects.remote.fetched.content(&id)) else {
                return Err(damaged(format!("{id} is not a file")));
            };
            size = content.size();
            is_large |= size > LARGEST_FILE;
            if !is_large {
                versions[side] = content.into_vec().map_err(unreadable)?;
            }
        }
    }
    // Git asks only for a NUL, with which a script could hide from its reviewer.
    let is_binary = |bytes: &Vec<u8>| bytes.contains(&0) && str::from_utf8(bytes).is_err();
    Ok(if is_large {
        Err(Omission::TooLarge(size))
    } else if versions.iter().any(is_binary) {
        Err(Omission::Binary(size))
    } else {
        Ok(versions)
    })
}

fn file_kind(kind: EntryKind) -> FileKind {
    match kind {
        EntryKind::Blob => FileKind::File,
        EntryKind::BlobExecutable => FileKind::Executable,
        EntryKind::Link => FileKind::Symlink,
        EntryKind::Commit => FileKind::Submodule,
        EntryKind::Tree => FileKind::EmptyFolder,
    }
}
