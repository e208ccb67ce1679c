//! Questions of ancestry, answered from as few commits as will do.
//!
//! Every answer rests on parent links, which ids make unforgeable. Dates only order the work.

use std::{cmp::Reverse, collections::BinaryHeap, rc::Rc};

use foldhash::{HashMap, HashSet};
use gix_hash::ObjectId;
use gix_object::{CommitRefIter, Kind, commit::ref_iter::Token};

use super::{
    fault::{damaged, too_complex},
    intake::Blobs,
    objects::Objects,
    wire::{Answer, Fetch, Filter},
};
use crate::effect::{Code, Refusal};

/// How many commits the first fetch brings of each history. Each further fetch brings more.
pub const FIRST_DEPTH: u32 = 64;
const DEEPEST: u32 = 32_768;
const MOST_STEPS: u64 = 20_000_000;
const MOST_LINKS: usize = 1_000_000;

const LEFT: u8 = 1;
const RIGHT: u8 = 2;
const BOTH: u8 = LEFT | RIGHT;

pub struct Graph<'a> {
    pub objects: Objects<'a>,
    nodes: HashMap<ObjectId, Rc<Node>>,
    links: usize,
    steps: u64,
}

pub struct Node {
    pub tree: ObjectId,
    pub parents: Vec<ObjectId>,
    time: i64,
}

/// The state of a walk down from two sets of commits, which marks each commit with the sides that
/// reach it. It ends when all that is left to expand is reached from both.
#[derive(Default)]
struct Paint {
    marks: HashMap<ObjectId, Mark>,
    /// Newest first, and in the order of arrival among equals.
    queue: BinaryHeap<(i64, Reverse<usize>, ObjectId)>,
    /// Commits that are not at hand.
    blocked: Vec<ObjectId>,
    /// How many commits are unexpanded and reached from one side only.
    open: usize,
}

#[derive(Default)]
struct Mark {
    sides: u8,
    expanded: Option<Rc<Node>>,
}

impl<'a> Graph<'a> {
    pub fn new(objects: Objects<'a>) -> Self {
        Self {
            objects,
            nodes: HashMap::default(),
            links: 0,
            steps: 0,
        }
    }

    pub fn node(&mut self, id: ObjectId) -> Result<Rc<Node>, Refusal> {
        self.load(&[id])?;
        self.at_hand(id)?.ok_or_else(unknown_commit)
    }

    /// Fetches those of the commits that are not at hand, in one trip.
    pub fn load(&mut self, ids: &[ObjectId]) -> Result<(), Refusal> {
        let mut wants = Vec::new();
        for &id in ids {
            if self.at_hand(id)?.is_none() {
                wants.push(id);
            }
        }
        self.fetch(&wants, FIRST_DEPTH)
    }

    /// A commit counts as its own ancestor.
    pub fn is_ancestor(&mut self, ancestor: ObjectId, of: ObjectId) -> Result<bool, Refusal> {
        let paint = self.paint(&[ancestor], &[of], true)?;
        Ok(paint
            .marks
            .get(&ancestor)
            .is_some_and(|mark| mark.sides == BOTH))
    }

    /// Some of the common ancestors, among them all the best ones.
    pub fn common(
        &mut self,
        left: &[ObjectId],
        right: &[ObjectId],
    ) -> Result<HashSet<ObjectId>, Refusal> {
        Ok(self.paint(left, right, true)?.common())
    }

    /// The common ancestors that can be found without the forge.
    pub fn common_at_hand(
        &mut self,
        left: &[ObjectId],
        right: &[ObjectId],
    ) -> Result<HashSet<ObjectId>, Refusal> {
        Ok(self.paint(left, right, false)?.common())
    }

    /// What `git merge-base --all` gives for a merge of `left` and a merge of `right`.
    pub fn merge_bases(
        &mut self,
        left: &[ObjectId],
        right: &[ObjectId],
    ) -> Result<Vec<ObjectId>, Refusal> {
        let mut common = self.common(left, right)?;
        let nodes: Vec<_> = common.iter().filter_map(|id| self.nodes.get(id)).collect();
        for parent in nodes.iter().flat_map(|node| &node.parents) {
            common.remove(parent);
        }
        let mut candidates: Vec<_> = common.into_iter().collect();
        candidates.sort_unstable();
        let mut best = Vec::new();
        while let Some(candidate) = candidates.pop() {
            let others = [&best[..], &candidates].concat();
            if others.is_empty() || !self.common(&[candidate], &others)?.contains(&candidate) {
                best.push(candidate);
            }
        }
        Ok(best)
    }

    fn paint(
        &mut self,
        left: &[ObjectId],
        right: &[ObjectId],
        may_fetch: bool,
    ) -> Result<Paint, Refusal> {
        let mut paint = Paint::default();
        self.mark(&mut paint, left, LEFT)?;
        self.mark(&mut paint, right, RIGHT)?;
        let mut depth = FIRST_DEPTH;
        while paint.open > 0 {
            if let Some((_, _, id)) = paint.queue.pop() {
                let node = self.node(id)?;
                let mark = paint.marks.entry(id).or_default();
                mark.expanded = Some(node.clone());
                let sides = mark.sides;
                paint.open -= usize::from(sides != BOTH);
                self.mark(&mut paint, &node.parents, sides)?;
            } else if may_fetch {
                let blocked = std::mem::take(&mut paint.blocked);
                self.fetch(&blocked, depth)?;
                depth = (depth * 8).min(DEEPEST);
                for id in blocked {
                    let node = self.at_hand(id)?.ok_or_else(unknown_commit)?;
                    paint.queue.push((node.time, Reverse(0), id));
                }
            } else {
                break;
            }
        }
        Ok(paint)
    }

    /// Passes a new side on at once to all that is expanded, so wrong dates cost little.
    fn mark(&mut self, paint: &mut Paint, ids: &[ObjectId], sides: u8) -> Result<(), Refusal> {
        let mut stack = ids.to_vec();
        while let Some(id) = stack.pop() {
            self.steps += 1;
            if self.steps > MOST_STEPS {
                return Err(too_complex("its history is too tangled"));
            }
            let arrival = Reverse(paint.marks.len());
            let mark = paint.marks.entry(id).or_default();
            let before = mark.sides;
            mark.sides |= sides;
            if mark.sides == before {
                continue;
            }
            if let Some(node) = &mark.expanded {
                stack.extend(&node.parents);
            } else if before != 0 {
                paint.open -= 1;
            } else {
                paint.open += usize::from(sides != BOTH);
                match self.at_hand(id)? {
                    Some(node) => paint.queue.push((node.time, arrival, id)),
                    None => paint.blocked.push(id),
                }
            }
        }
        Ok(())
    }

    fn at_hand(&mut self, id: ObjectId) -> Result<Option<Rc<Node>>, Refusal> {
        if let Some(node) = self.nodes.get(&id) {
            return Ok(Some(node.clone()));
        }
        let Some(content) = self.objects.get(id, Kind::Commit)? else {
            return Ok(None);
        };
        let node = Rc::new(Node::parse(id, &content)?);
        self.links += node.parents.len().max(1);
        if self.links > MOST_LINKS {
            return Err(too_complex("its history is too long"));
        }
        self.nodes.insert(id, node.clone());
        Ok(Some(node))
    }

    fn fetch(&mut self, wants: &[ObjectId], depth: u32) -> Result<(), Refusal> {
        let fetch = Fetch {
            wants,
            haves: &[],
            depth: Some(depth),
            filter: Filter::Nothing,
        };
        if !wants.is_empty() && self.objects.remote.fetch(&fetch, Blobs::Drop)? == Answer::Missing {
            return Err(unknown_commit());
        }
        Ok(())
    }
}

impl Paint {
    fn common(self) -> HashSet<ObjectId> {
        let marks = self.marks.into_iter();
        marks
            .filter_map(|(id, mark)| (mark.sides == BOTH).then_some(id))
            .collect()
    }
}

impl Node {
    /// Lenient past the parents, since old history has commits that git would not write today.
    pub fn parse(id: ObjectId, content: &[u8]) -> Result<Self, Refusal> {
        let mut tokens = CommitRefIter::from_bytes(content, id.kind());
        let tree = tokens
            .tree_id()
            .map_err(|_| damaged(format!("commit {id} has no tree")))?;
        let mut node = Self {
            tree,
            parents: Vec::new(),
            time: 0,
        };
        for token in tokens.map_while(Result::ok) {
            match token {
                Token::Parent { id } => node.parents.push(id),
                Token::Author { .. } => {}
                Token::Committer { signature } => {
                    node.time = signature.seconds();
                    break;
                }
                _ => break,
            }
        }
        Ok(node)
    }
}

pub fn unknown_commit() -> Refusal {
    let message = "The push builds on a commit that is neither in its pack nor on the forge.";
    Refusal::new(Code::StaleBase, message)
        .next("Fetch the base and move your own commits onto it (git rebase --onto).")
}
