//! Fetches ahead of time what the inspection of a push will need.

use std::sync::Arc;

use gix_hash::ObjectId;
use gix_object::Kind;

use super::{
    Cache, Forge, SpoolSpace,
    graph::{FIRST_DEPTH, Node},
    intake::Blobs,
    remote::Remote,
    wire::{Fetch, Filter},
};
use crate::effect::{PushLimits, Refusal, Revision};

/// Caches a commit's trees and its recent ancestors. It asks the forge nothing if the commit is
/// warm already, and a failure only makes the next push slower.
pub fn warm(
    repo: &str,
    revision: Revision,
    forge: &mut dyn Forge,
    cache: &Cache,
    scratch: &Arc<SpoolSpace>,
    limits: &PushLimits,
) -> Result<(), Refusal> {
    let id = revision.id();
    let mut remote = Remote::new(forge, cache.scope(repo), id.kind(), limits, scratch);
    cache.scope(repo).warm_once(id, || {
        if nearest_warm(id, &remote)? == Some(id) {
            return Ok(());
        }
        let commits = Fetch {
            wants: &[id],
            haves: &[],
            depth: Some(FIRST_DEPTH),
            filter: Filter::Nothing,
        };
        remote.fetch(&commits, Blobs::Drop)?;
        if !remote.forge_filters()? {
            // The trees came with the commits.
            return Ok(());
        }
        let known = nearest_warm(id, &remote)?;
        let depth = known.is_none().then_some(1);
        let trees = Fetch {
            haves: known.as_slice(),
            depth,
            filter: Filter::Trees,
            ..commits
        };
        remote.fetch(&trees, Blobs::Drop).map(drop)
    })
}

/// The first commit on the line of first parents whose root tree is at hand.
fn nearest_warm(mut id: ObjectId, remote: &Remote) -> Result<Option<ObjectId>, Refusal> {
    for _ in 0..FIRST_DEPTH {
        let Some((Kind::Commit, content)) = remote.get(id)? else {
            break;
        };
        let node = Node::parse(id, &content)?;
        if remote.get(node.tree)?.is_some() {
            return Ok(Some(id));
        }
        let Some(&parent) = node.parents.first() else {
            break;
        };
        id = parent;
    }
    Ok(None)
}
