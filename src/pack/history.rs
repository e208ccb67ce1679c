//! Which commits of a push are new, and what they stand on.

use foldhash::HashSet;
use gix_hash::ObjectId;

use super::{
    Push,
    graph::{Graph, unknown_commit},
};
use crate::effect::{Refusal, Revision, Stray, Update};

pub struct History {
    /// The commits in the pack that are on neither the base nor the branch, parents first.
    pub commits: Vec<ObjectId>,
    pub strays: Vec<Stray>,
    pub update: Update,
}

pub fn trace(push: &Push, graph: &mut Graph) -> Result<History, Refusal> {
    let new = [push.new.id()];
    let tips: Vec<_> = push
        .base
        .into_iter()
        .chain(push.old)
        .map(Revision::id)
        .collect();
    let (mut commits, outside) = walk_pack(&new, graph)?;
    let foreign = foreign(&outside, &tips, graph)?;
    let mut strays: Vec<_> = foreign
        .into_iter()
        .map(|id| Stray::Foreign(id.into()))
        .collect();

    // A client that has not seen the base's tip sends commits of the base along with its own.
    if !commits.is_empty() && !tips.is_empty() {
        let common = graph.common(&new, &[&tips[..], &outside].concat())?;
        let (settled, _) = walk_pack(&Vec::from_iter(common), graph)?;
        let settled = HashSet::from_iter(settled);
        commits.retain(|id| !settled.contains(id));
        graph.load(&outside)?;
        for &id in &commits {
            if graph.node(id)?.parents.is_empty() {
                strays.push(Stray::Root(id.into()));
            }
        }
    }

    let update = update(push, graph)?;
    if let Some(pin) = push.base.filter(|_| push.base_pinned) {
        let must_hold_pin = match push.old {
            None => true,
            Some(old) => update != Update::FastForward && graph.is_ancestor(pin.id(), old.id())?,
        };
        if must_hold_pin && !graph.is_ancestor(pin.id(), push.new.id())? {
            strays.push(Stray::MissesPin(pin));
        }
    }
    Ok(History {
        commits,
        strays,
        update,
    })
}

/// The commits of the pack that `from` leads to, parents first, and those just outside the pack.
fn walk_pack(
    from: &[ObjectId],
    graph: &mut Graph,
) -> Result<(Vec<ObjectId>, Vec<ObjectId>), Refusal> {
    let (mut inside, mut outside) = (Vec::new(), Vec::new());
    let mut seen = HashSet::default();
    let mut stack: Vec<_> = from.iter().map(|&id| (id, false)).collect();
    while let Some((id, parents_done)) = stack.pop() {
        if parents_done {
            inside.push(id);
        } else if !seen.insert(id) {
            continue;
        } else if graph.objects.is_pushed(&id) {
            stack.push((id, true));
            stack.extend(
                graph
                    .node(id)?
                    .parents
                    .iter()
                    .map(|&parent| (parent, false)),
            );
        } else {
            outside.push(id);
        }
    }
    Ok((inside, outside))
}

/// Those of `commits` that are not ancestors of `tips`.
fn foreign(
    commits: &[ObjectId],
    tips: &[ObjectId],
    graph: &mut Graph,
) -> Result<Vec<ObjectId>, Refusal> {
    let mut doubtful: Vec<_> = commits
        .iter()
        .filter(|id| !tips.contains(id))
        .copied()
        .collect();
    if !doubtful.is_empty() {
        let proven = graph.common_at_hand(&doubtful, tips)?;
        doubtful.retain(|id| !proven.contains(id));
    }
    if doubtful.is_empty() {
        return Ok(doubtful);
    }
    let foreign = graph
        .objects
        .remote
        .not_behind(&doubtful, tips)?
        .ok_or_else(unknown_commit)?;
    // The forge also leaves out an object that is no commit. Loading one fails.
    graph.load(&doubtful)?;
    for id in doubtful {
        graph.node(id)?;
    }
    Ok(foreign)
}

fn update(push: &Push, graph: &mut Graph) -> Result<Update, Refusal> {
    let mut dropped = |tip: Option<Revision>| match tip {
        Some(tip) => Ok((!graph.is_ancestor(tip.id(), push.new.id())?).then_some(tip)),
        None => Ok::<_, Refusal>(None),
    };
    Ok(match dropped(push.old)? {
        None => Update::FastForward,
        Some(_) => dropped(push.floor)?.map_or(Update::RewritesOwn, Update::Drops),
    })
}
