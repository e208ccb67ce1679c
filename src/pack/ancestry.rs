//! How a revision on the forge stands to the base that it would be merged into.

use std::sync::Arc;

use super::{
    Cache, Forge, SpoolSpace,
    graph::{Node, unknown_commit},
    intake::Blobs,
    remote::Remote,
    wire::{Answer, Fetch, Filter},
};
use crate::effect::{Ancestry, PushLimits, Refusal, Revision};

#[derive(Clone, Copy)]
pub struct Tips {
    pub revision: Revision,
    pub base: Revision,
    /// Where the base was when the task last pushed.
    pub earlier_base: Option<Revision>,
}

/// It blocks.
pub fn ancestry(
    repo: &str,
    tips: Tips,
    forge: &mut dyn Forge,
    cache: &Cache,
    scratch: &Arc<SpoolSpace>,
    limits: &PushLimits,
) -> Result<Ancestry, Refusal> {
    let (revision, base) = ([tips.revision.id()], [tips.base.id()]);
    let mut remote = Remote::new(forge, cache.scope(repo), base[0].kind(), limits, scratch);
    let apart = remote.not_behind(&base, &revision)?;
    if !apart.ok_or_else(unknown_commit)?.is_empty() {
        return Ok(Ancestry::LacksBase);
    }
    if let Some(earlier) = tips.earlier_base.filter(|earlier| *earlier != tips.base)
        && (remote.not_behind(&[earlier.id()], &base)?).is_none_or(|apart| !apart.is_empty())
    {
        return Ok(Ancestry::BaseRewound);
    }
    let commits = Fetch {
        wants: &revision,
        haves: &base,
        depth: None,
        filter: Filter::Nothing,
    };
    if remote.fetch(&commits, Blobs::Drop)? == Answer::Missing {
        return Err(unknown_commit());
    }
    let mut id = revision[0];
    while id != base[0] {
        let (_, content) = remote.get(id)?.ok_or_else(unknown_commit)?;
        match Node::parse(id, &content)?.parents[..] {
            [parent] => id = parent,
            _ => return Ok(Ancestry::WithMerges),
        }
    }
    Ok(Ancestry::Linear)
}
