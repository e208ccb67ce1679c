//! Goes through the new commits and gathers what they change.

use bstr::BString;
use foldhash::{HashMap, HashSet};
use gix_hash::ObjectId;
use gix_object::Kind;

use super::{
    Push,
    baseline::Baseline,
    diff::{self, CHANGE_OVERHEAD, Diff, Edit, Effort, MOST_CHANGE_BYTES},
    fault::{damaged, too_complex},
    fsck,
    graph::Graph,
    history::History,
    inherited,
    join::Joiner,
    leaks::{self, Suspects},
    objects::{Objects, check_kind},
    surplus::Reached,
};
use crate::effect::{Action, Change, Contents, Leak, NewCommit, Place, Refusal, secrets::Scanner};

struct Survey<'a> {
    scanner: &'a Scanner,
    push: &'a Push<'a>,
    contents: Contents,
    /// The first commit to make each change, and whether it is a merge.
    changes: HashMap<(BString, Action), (ObjectId, bool)>,
    memory: usize,
    new_blobs: HashSet<ObjectId>,
    suspects: Suspects,
    reached: Reached,
    /// For each merge, its edits that a merge of lines may explain.
    contested: HashMap<ObjectId, Vec<Edit>>,
}

pub fn survey(
    push: &Push,
    history: History,
    graph: &mut Graph,
    scanner: &Scanner,
) -> Result<Contents, Refusal> {
    let History {
        commits,
        strays,
        update,
    } = history;
    let mut survey = Survey {
        scanner,
        push,
        contents: Contents {
            update,
            strays,
            ..Contents::default()
        },
        changes: HashMap::default(),
        memory: 0,
        new_blobs: HashSet::default(),
        suspects: Suspects::default(),
        reached: Reached::new(&graph.objects.pushed),
        contested: HashMap::default(),
    };
    for &id in &commits {
        survey.read_commit(id, &graph.objects)?;
    }
    survey.diff_all(commits.clone(), graph)?;
    survey.join_all(&commits, graph)?;
    survey.finish(graph)
}

impl Survey<'_> {
    fn read_commit(&mut self, id: ObjectId, objects: &Objects) -> Result<(), Refusal> {
        let content = objects.get(id, Kind::Commit)?.unwrap_or_default();
        let commit = fsck::parse_commit(id, &content)?;
        let (Ok(author), Ok(committer)) = (commit.author(), commit.committer()) else {
            return Err(damaged(format!("commit {id} has no author or committer")));
        };
        self.hold(author.email.len() + committer.email.len())?;
        let rules = leaks::rules_in(self.scanner, &content);
        // A reference is quoted in the refusal, so one beside a secret waits until that is gone.
        let message = if rules.is_empty() {
            commit.message.as_ref()
        } else {
            &b""[..]
        };
        let closes = (self.push.closes)(message);
        self.hold(
            closes
                .iter()
                .map(|it| it.repo.as_str().len() + CHANGE_OVERHEAD)
                .sum(),
        )?;
        let name = |address: &[u8]| leaks::name(self.scanner, address.into());
        self.contents.commits.push(NewCommit {
            id: id.into(),
            author: name(author.email).0,
            committer: name(committer.email).0,
            closes,
        });
        let leak = |rule| Leak {
            rule,
            commit: id.into(),
            place: Place::Commit,
        };
        self.contents.leaks.extend(rules.into_iter().map(leak));
        self.contents.bytes += content.len() as u64;
        self.reached.mark(&id, &objects.pushed);
        Ok(())
    }

    /// A commit whose trees are not at hand waits for the next round, so that one fetch serves all.
    fn diff_all(&mut self, mut commits: Vec<ObjectId>, graph: &mut Graph) -> Result<(), Refusal> {
        let mut effort = Effort::default();
        let mut round = 0;
        while !commits.is_empty() {
            let mut missing = HashSet::default();
            for id in std::mem::take(&mut commits) {
                let node = graph.node(id)?;
                let baseline = Baseline::of(&node.parents, graph)?;
                let mut diff = diff::diff(node.tree, &baseline, &graph.objects, &mut effort)?;
                if diff.missing.is_empty() {
                    self.set_aside(id, &mut diff, baseline.trees.len())?;
                    self.add(id, baseline.parents > 1, diff, &graph.objects)?;
                } else {
                    missing.extend(diff.missing);
                    commits.push(id);
                }
            }
            graph.objects.fetch_trees(Vec::from_iter(missing), round)?;
            round += 1;
        }
        Ok(())
    }

    fn set_aside(&mut self, merge: ObjectId, diff: &mut Diff, sides: usize) -> Result<(), Refusal> {
        let needs_joining =
            |edit: &mut Edit| edit.contest.is_some() && !(self.push.may_edit)(&edit.path);
        for edit in Vec::from_iter(diff.edits.extract_if(.., needs_joining)) {
            self.hold(edit.path.len() + CHANGE_OVERHEAD * sides)?;
            self.contested.entry(merge).or_default().push(edit);
        }
        Ok(())
    }

    /// Parents first, since one merge's result is a side of the next.
    fn join_all(&mut self, commits: &[ObjectId], graph: &mut Graph) -> Result<(), Refusal> {
        let mut joiner = Joiner::default();
        for &id in commits {
            let Some(mut edits) = self.contested.remove(&id) else {
                continue;
            };
            let baseline = Baseline::of(&graph.node(id)?.parents, graph)?;
            let objects = &mut graph.objects;
            for blob in joiner.take_clean(&mut edits, &baseline, &self.new_blobs, objects)? {
                self.reached.mark(&blob, &objects.pushed);
            }
            self.add(
                id,
                true,
                Diff {
                    edits,
                    ..Diff::default()
                },
                objects,
            )?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        commit: ObjectId,
        is_merge: bool,
        diff: Diff,
        objects: &Objects,
    ) -> Result<(), Refusal> {
        for tree in &diff.trees {
            self.reached.mark(tree, &objects.pushed);
        }
        // A blob that stays in place or is only moved was checked, or the base has it. A copy is new.
        let deleted: Vec<_> = diff.deleted_blobs().collect();
        let moved: HashSet<_> = deleted.iter().collect();
        let mut fresh = Vec::new();
        for edit in &diff.edits {
            let Some(blob) = edit.blob else { continue };
            self.reached.mark(&blob, &objects.pushed);
            if !edit.before.contains(&blob) && !moved.contains(&blob) {
                self.new_blobs.insert(blob);
                fresh.push((edit, blob));
            }
        }
        let mut memory = self.suspects.add(commit, &fresh, deleted, &objects.pushed);
        for edit in diff.edits {
            let size = edit.path.len() + CHANGE_OVERHEAD;
            self.changes
                .entry((edit.path, edit.action))
                .or_insert_with(|| {
                    memory += size;
                    (commit, is_merge)
                });
        }
        self.hold(memory)
    }

    /// Counts memory for paths and addresses, which a small pack can spell out at great length.
    fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.memory += bytes;
        if self.memory > MOST_CHANGE_BYTES {
            return Err(too_complex("the list of its changes is too long"));
        }
        Ok(())
    }

    fn finish(self, graph: &mut Graph) -> Result<Contents, Refusal> {
        let (push, mut contents) = (self.push, self.contents);
        let objects = &mut graph.objects;
        // The forge keeps objects of other branches and of refused pushes, so having one proves
        // nothing about it.
        objects.fetch_blobs(self.new_blobs.iter().copied().collect())?;
        for id in self.new_blobs {
            if let Some(object) = objects.pushed.get(&id).or(objects.remote.fetched.get(&id)) {
                check_kind(id, object.kind, Kind::Blob)?;
                contents.bytes += object.size;
            }
        }
        contents
            .leaks
            .extend(self.suspects.convict(objects, self.scanner)?);
        contents.surplus = self.reached.surplus(push.new.id(), objects)?;

        let mut changes = Vec::from_iter(self.changes);
        changes.sort_unstable();
        contents.changes.reserve_exact(changes.len());
        for ((path, action), (commit, in_merge)) in changes {
            let (path, secret) = leaks::name(self.scanner, path);
            let commit = commit.into();
            if let (Some(rule), Action::Add) = (secret, action) {
                contents.leaks.push(Leak {
                    rule,
                    commit,
                    place: Place::FileName(path.clone()),
                });
            }
            contents.changes.push(Change {
                path,
                action,
                commit,
                in_merge,
                inherited: false,
            });
        }
        inherited::mark(&mut contents.changes, push, graph)?;
        Ok(contents)
    }
}
