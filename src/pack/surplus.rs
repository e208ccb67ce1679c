//! Finds the objects of a pack that the pushed commit does not lead to.

use gix_hash::ObjectId;
use gix_object::Kind;

use super::{fault::unreadable, fsck, graph::Node, objects::Objects, store::Store};
use crate::effect::{Refusal, Revision};

/// For each object of the pack, whether the pushed commit is known to lead to it.
pub struct Reached(Vec<bool>);

impl Reached {
    pub fn new(pushed: &Store) -> Self {
        Self(vec![false; pushed.ids().len()])
    }

    /// Whether the object is in the pack and was not marked before.
    pub fn mark(&mut self, id: &ObjectId, pushed: &Store) -> bool {
        pushed
            .position(id)
            .is_some_and(|at| !std::mem::replace(&mut self.0[at], true))
    }

    /// The diffs usually meet every object. What they leave may be something that the forge has and
    /// git sent anyway, so the pack is then walked in full.
    pub fn surplus(self, new: ObjectId, objects: &Objects) -> Result<Vec<Revision>, Refusal> {
        if self.0.iter().all(|&reached| reached) {
            return Ok(Vec::new());
        }
        let pushed = &objects.pushed;
        let walked = Self::walk(new, pushed)?;
        let reached = self
            .0
            .iter()
            .zip(walked.0)
            .map(|(met, walked)| *met || walked);
        let surplus = pushed.ids().zip(reached).filter(|(_, reached)| !reached);
        Ok(surplus.map(|(&id, _)| id.into()).collect())
    }

    /// Stays inside the pack: git sends an object only with the one that led it there.
    fn walk(new: ObjectId, pushed: &Store) -> Result<Self, Refusal> {
        let mut reached = Self::new(pushed);
        reached.mark(&new, pushed);
        let mut stack = vec![new];
        while let Some(id) = stack.pop() {
            let links = match pushed.load(&id).map_err(unreadable)? {
                Some((Kind::Commit, content)) => {
                    let node = Node::parse(id, &content)?;
                    [node.parents, vec![node.tree]].concat()
                }
                Some((Kind::Tree, content)) => {
                    let entries = fsck::parse_tree(id, &content)?.into_iter();
                    // A submodule's commit belongs to another repository.
                    let own = entries.filter(|entry| !entry.mode.is_commit());
                    own.map(|entry| entry.oid.to_owned()).collect()
                }
                _ => continue,
            };
            stack.extend(links.into_iter().filter(|link| reached.mark(link, pushed)));
        }
        Ok(reached)
    }
}
