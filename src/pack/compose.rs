//! The pack that git would push for a commit that the forge is asked to make, so that one
//! inspection judges both. It is never sent.

use std::{collections::BTreeMap, io::Write, sync::Arc};

use flate2::{Compression, write::ZlibEncoder};
use foldhash::HashSet;
use gix_hash::ObjectId;
use gix_object::{
    Kind, Tree, WriteTo,
    tree::{Entry, EntryKind},
};
use gix_pack::data::{self, entry::Header};

use super::{
    Cache, Forge, SpoolSpace,
    fault::{damaged, unreadable},
    fsck,
    graph::Graph,
    objects::Objects,
    remote::Remote,
    store::Store,
};
use crate::effect::{Commit, PushLimits, Refusal, Revision};

/// What is left of a path below some folder, and the file's new contents.
type Edit<'a> = (&'a str, Option<&'a [u8]>);

/// The pack, and the id of its commit. The forge's own will differ in author, time and signature.
pub fn compose(
    repo: &str,
    commit: &Commit,
    forge: &mut dyn Forge,
    cache: &Cache,
    scratch: &Arc<SpoolSpace>,
    limits: &PushLimits,
) -> Result<(Vec<u8>, Revision), Refusal> {
    let (parent, pushed) = (commit.parent.id(), Store::new(scratch));
    let remote = Remote::new(forge, cache.scope(repo), parent.kind(), limits, scratch);
    let mut composer = Composer {
        graph: Graph::new(Objects { pushed, remote }),
        hash: parent.kind(),
        written: HashSet::default(),
        entries: Vec::new(),
    };
    let files = commit.files().iter();
    let edits = Vec::from_iter(files.map(|file| (&*file.path, file.contents.as_deref())));
    let before = composer.graph.node(parent)?.tree;
    let tree = match composer.tree(Some(before), &edits, 0)? {
        Some(tree) => tree,
        None => composer.put(Kind::Tree, &[])?,
    };
    let (who, message) = ("forge <forge> 0 +0000", commit.message());
    let text = format!("tree {tree}\nparent {parent}\nauthor {who}\ncommitter {who}\n\n{message}");
    let id = composer.put(Kind::Commit, text.as_bytes())?;
    Ok((composer.finish()?, id.into()))
}

struct Composer<'a> {
    graph: Graph<'a>,
    hash: gix_hash::Kind,
    written: HashSet<ObjectId>,
    entries: Vec<u8>,
}

impl Composer<'_> {
    /// `None` if the folder ends up empty. Where a path meets a folder in place of a file, or the
    /// reverse, all that stood there goes: no forge could change more.
    fn tree(
        &mut self,
        before: Option<ObjectId>,
        edits: &[Edit<'_>],
        depth: u32,
    ) -> Result<Option<ObjectId>, Refusal> {
        let mut entries = self.entries_of(before, depth)?;
        for group in edits.chunk_by(|a, b| split(a.0).0 == split(b.0).0) {
            let name = split(group[0].0).0;
            let mut now = entries.remove(name.as_bytes());
            let entry = |kind: EntryKind, oid| Entry {
                mode: kind.into(),
                filename: name.into(),
                oid,
            };
            let below = group
                .iter()
                .filter_map(|(path, new)| Some((split(path).1?, *new)));
            let below = Vec::from_iter(below);
            match group[0] {
                (path, Some(_)) if path == name && below.iter().any(|edit| edit.1.is_some()) => {
                    return Err(Refusal::ambiguous(
                        "The commit has a file and a folder of one name.",
                    ));
                }
                (path, Some(new)) if path == name => {
                    now = Some(entry(EntryKind::Blob, self.put(Kind::Blob, new)?));
                }
                (path, _) => {
                    let folder = now.filter(|old| old.mode.is_tree() && path != name);
                    let folder = self.tree(folder.map(|old| old.oid), &below, depth + 1)?;
                    now = folder.map(|id| entry(EntryKind::Tree, id));
                }
            }
            entries.extend(now.map(|now| (name.as_bytes().to_vec(), now)));
        }
        if entries.is_empty() {
            return Ok(None);
        }
        let mut entries = Vec::from_iter(entries.into_values());
        entries.sort();
        let mut content = Vec::new();
        Tree { entries }
            .write_to(&mut content)
            .map_err(unreadable)?;
        self.put(Kind::Tree, &content).map(Some)
    }

    fn entries_of(
        &mut self,
        tree: Option<ObjectId>,
        depth: u32,
    ) -> Result<BTreeMap<Vec<u8>, Entry>, Refusal> {
        let Some(tree) = tree.filter(|tree| !tree.is_empty_tree()) else {
            return Ok(BTreeMap::new());
        };
        let objects = &mut self.graph.objects;
        if objects.get(tree, Kind::Tree)?.is_none() {
            objects.fetch_trees(vec![tree], depth)?;
        }
        let content = objects.get(tree, Kind::Tree)?;
        let content = content.ok_or_else(|| damaged(format!("the forge lacks tree {tree}")))?;
        let entries = fsck::parse_tree(tree, &content)?.into_iter();
        Ok(entries
            .map(|entry| (entry.filename.to_vec(), entry.into()))
            .collect())
    }

    fn put(&mut self, kind: Kind, content: &[u8]) -> Result<ObjectId, Refusal> {
        let id = gix_object::compute_hash(self.hash, kind, content).map_err(|_| collides())?;
        if self.written.insert(id) {
            let header = match kind {
                Kind::Blob => Header::Blob,
                Kind::Tree => Header::Tree,
                Kind::Commit => Header::Commit,
                Kind::Tag => Header::Tag,
            };
            (header.write_to(content.len() as u64, &mut self.entries)).map_err(unreadable)?;
            let mut stored = ZlibEncoder::new(&mut self.entries, Compression::none());
            (stored.write_all(content).and_then(|()| stored.try_finish())).map_err(unreadable)?;
        }
        Ok(id)
    }

    fn finish(self) -> Result<Vec<u8>, Refusal> {
        let header = data::header::encode(data::Version::V2, self.written.len() as u32);
        let mut pack = self.entries;
        pack.splice(..0, header);
        let mut hasher = gix_hash::hasher(self.hash);
        hasher.update(&pack);
        pack.extend(hasher.try_finalize().map_err(|_| collides())?.as_bytes());
        Ok(pack)
    }
}

fn split(path: &str) -> (&str, Option<&str>) {
    path.split_once('/')
        .map_or((path, None), |(first, rest)| (first, Some(rest)))
}

fn collides() -> Refusal {
    damaged("a file is made to collide under SHA-1")
}
