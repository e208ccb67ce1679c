//! Tells the files that were there before a task's work from those that the task added.

use bstr::ByteSlice;
use foldhash::HashMap;
use gix_object::Kind;

use super::{Push, fsck, graph::Graph};
use crate::effect::{Action, Change, Refusal, Revision};

/// A change, and what is left of its path below some folder.
type Sought<'a> = (usize, &'a [u8]);

/// A file is inherited if it is where the push meets the base, or in what others put on the branch.
pub fn mark(changes: &mut [Change], push: &Push, graph: &mut Graph) -> Result<(), Refusal> {
    let altering = changes
        .iter()
        .enumerate()
        .filter(|(_, change)| change.action != Action::Add);
    let sought: Vec<Sought> = altering
        .map(|(at, change)| (at, change.path.as_bytes()))
        .collect();
    if sought.is_empty() {
        return Ok(());
    }
    let mut origins = match push.base {
        Some(base) => graph.merge_bases(&[push.new.id()], &[base.id()])?,
        None => Vec::new(),
    };
    origins.extend(push.floor.map(Revision::id));
    let mut folders = Vec::new();
    for origin in origins {
        folders.push((graph.node(origin)?.tree, sought.clone()));
    }

    let mut found = Vec::new();
    let mut round = 0;
    while !folders.is_empty() {
        let mut waiting = Vec::new();
        while let Some((tree, sought)) = folders.pop() {
            if tree.is_empty_tree() {
                continue;
            }
            let Some(content) = graph.objects.get(tree, Kind::Tree)? else {
                waiting.push((tree, sought));
                continue;
            };
            let mut by_entry = by_entry(sought);
            for entry in fsck::parse_tree(tree, &content)? {
                match by_entry.remove(&(entry.filename.as_bytes(), entry.mode.is_tree())) {
                    Some(below) if entry.mode.is_tree() => {
                        folders.push((entry.oid.to_owned(), below))
                    }
                    here => found.extend(here.into_iter().flatten().map(|(at, _)| at)),
                }
            }
        }
        graph
            .objects
            .fetch_trees(waiting.iter().map(|(tree, _)| *tree).collect(), round)?;
        (folders, round) = (waiting, round + 1);
    }
    for at in found {
        changes[at].inherited = true;
    }
    Ok(())
}

/// Groups paths by their first segment, and by whether that is a folder.
fn by_entry(sought: Vec<Sought<'_>>) -> HashMap<(&[u8], bool), Vec<Sought<'_>>> {
    let mut groups = HashMap::<_, Vec<_>>::default();
    for (at, path) in sought {
        let (key, rest) = match path.split_once_str("/") {
            Some((folder, rest)) => ((folder, true), rest),
            None => ((path, false), path),
        };
        groups.entry(key).or_default().push((at, rest));
    }
    groups
}
