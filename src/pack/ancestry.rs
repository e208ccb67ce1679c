//! Whether one commit on the forge descends from another.

use std::sync::Arc;

use super::{Cache, Forge, SpoolSpace, graph::unknown_commit, remote::Remote};
use crate::effect::{PushLimits, Refusal, Revision};

/// It blocks. A commit counts as its own ancestor.
pub fn is_ancestor(
    repo: &str,
    (ancestor, of): (Revision, Revision),
    forge: &mut dyn Forge,
    cache: &Cache,
    scratch: &Arc<SpoolSpace>,
    limits: &PushLimits,
) -> Result<bool, Refusal> {
    let mut remote = Remote::new(forge, cache.scope(repo), of.id().kind(), limits, scratch);
    let apart = remote.not_behind(&[ancestor.id()], &[of.id()])?;
    Ok(apart.ok_or_else(unknown_commit)?.is_empty())
}
