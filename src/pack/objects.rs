//! One view of the objects in the pushed pack and outside it.

use std::sync::Arc;

use gix_hash::ObjectId;
use gix_object::Kind;

use super::{
    fault::{damaged, unreadable},
    intake::Blobs,
    remote::Remote,
    store::Store,
    wire::{Answer, Filter},
};
use crate::effect::Refusal;

/// Trees are fetched level by level this often, and after that with all that is below them.
const SHALLOW_ROUNDS: u32 = 4;

pub struct Objects<'a> {
    pub pushed: Store<'a>,
    pub remote: Remote<'a>,
}

impl Objects<'_> {
    /// A tree or commit, or `None` if it must be fetched first.
    pub fn get(&self, id: ObjectId, expected: Kind) -> Result<Option<Arc<Vec<u8>>>, Refusal> {
        let found = match self.pushed.load(&id).map_err(unreadable)? {
            None => self.remote.get(id)?,
            pushed => pushed,
        };
        found
            .map(|(kind, content)| check_kind(id, kind, expected).map(|()| content))
            .transpose()
    }

    pub fn is_pushed(&self, id: &ObjectId) -> bool {
        self.pushed.get(id).is_some()
    }

    /// `round` counts the fetches that this walk has made before.
    pub fn fetch_trees(&mut self, ids: Vec<ObjectId>, round: u32) -> Result<(), Refusal> {
        let filter = if round < SHALLOW_ROUNDS {
            Filter::Nothing
        } else {
            Filter::Trees
        };
        self.fetch(ids, filter, Blobs::Drop)
    }

    pub fn fetch_blobs(&mut self, mut ids: Vec<ObjectId>) -> Result<(), Refusal> {
        ids.retain(|id| !self.is_pushed(id));
        self.fetch(ids, Filter::Nothing, Blobs::Keep)
    }

    fn fetch(
        &mut self,
        mut ids: Vec<ObjectId>,
        filter: Filter,
        blobs: Blobs,
    ) -> Result<(), Refusal> {
        ids.sort_unstable();
        ids.dedup();
        if self.remote.fetch_objects(&ids, filter, blobs)? == Answer::Missing {
            return Err(damaged(
                "it refers to an object that neither it nor the forge has",
            ));
        }
        Ok(())
    }
}

pub fn check_kind(id: ObjectId, kind: Kind, expected: Kind) -> Result<(), Refusal> {
    if kind != expected {
        return Err(damaged(format!(
            "{id} is used as a {expected}, but is a {kind}"
        )));
    }
    Ok(())
}
