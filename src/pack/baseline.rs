//! What a commit would hold had its author changed nothing: its parent's files, or for a merge
//! those of a clean merge.

use gix_hash::ObjectId;

use super::{fault::too_complex, graph::Graph};
use crate::effect::Refusal;

/// The most parents and merge bases that one commit is compared with.
const MOST_TREES: usize = 128;

pub struct Baseline {
    /// The root trees that `merge` refers to. Those of the parents come first.
    pub trees: Vec<ObjectId>,
    pub parents: usize,
    merge: Merge,
}

enum Merge {
    Empty,
    Tree(usize),
    /// The base, ours and theirs.
    ThreeWay(Box<[Merge; 3]>),
}

/// Both sides changed an entry, each in its own way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Conflict;

impl Baseline {
    pub fn of(parents: &[ObjectId], graph: &mut Graph) -> Result<Self, Refusal> {
        let mut trees = Vec::new();
        let merge = Merge::plan(parents, &mut trees, graph)?;
        Ok(Self {
            trees,
            parents: parents.len(),
            merge,
        })
    }

    /// The entry under one name, given the entry that each of `trees` has there.
    pub fn expect<T: Copy + Eq>(&self, entries: &[Option<T>]) -> Result<Option<T>, Conflict> {
        self.merge.expect(entries, &mut |_| Err(Conflict))
    }

    /// The same, where `join` merges the base, ours and theirs of an entry that both sides changed.
    pub fn expect_joined<T: Copy + Eq>(
        &self,
        entries: &[Option<T>],
        mut join: impl FnMut([T; 3]) -> Result<T, Conflict>,
    ) -> Result<Option<T>, Conflict> {
        self.merge.expect(entries, &mut join)
    }
}

impl Merge {
    /// Merges one commit after another, as an octopus does. Several merge bases are merged into
    /// one first, as git's default strategy does.
    fn plan(
        commits: &[ObjectId],
        trees: &mut Vec<ObjectId>,
        graph: &mut Graph,
    ) -> Result<Self, Refusal> {
        let first = trees.len();
        if first + commits.len() > MOST_TREES {
            return Err(too_complex(format!(
                "a merge has over {MOST_TREES} parents and bases"
            )));
        }
        for &commit in commits {
            trees.push(graph.node(commit)?.tree);
        }
        let mut merge = if commits.is_empty() {
            Self::Empty
        } else {
            Self::Tree(first)
        };
        for next in 1..commits.len() {
            let bases = graph.merge_bases(&commits[..next], &[commits[next]])?;
            let base = Self::plan(&bases, trees, graph)?;
            merge = Self::ThreeWay(Box::new([base, merge, Self::Tree(first + next)]));
        }
        Ok(merge)
    }

    fn expect<T: Copy + Eq>(
        &self,
        entries: &[Option<T>],
        join: &mut impl FnMut([T; 3]) -> Result<T, Conflict>,
    ) -> Result<Option<T>, Conflict> {
        match self {
            Self::Empty => Ok(None),
            Self::Tree(index) => Ok(entries[*index]),
            Self::ThreeWay(sides) => {
                let [base, ours, theirs] = &**sides;
                let (ours, theirs) = (ours.expect(entries, join)?, theirs.expect(entries, join)?);
                if ours == theirs {
                    return Ok(ours);
                }
                match (base.expect(entries, join)?, ours, theirs) {
                    (base, ..) if base == ours => Ok(theirs),
                    (base, ..) if base == theirs => Ok(ours),
                    (Some(base), Some(ours), Some(theirs)) => join([base, ours, theirs]).map(Some),
                    _ => Err(Conflict),
                }
            }
        }
    }
}
