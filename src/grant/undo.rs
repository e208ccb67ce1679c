//! The decision on an operator's undo. It permits exactly the inverse of a recorded effect.

use std::sync::Arc;

use super::{Permit, Retry, Scope, WritePermit};
use crate::effect::{Act, Effect, RefUpdate, Refusal, Revision, Service};

/// `revision` is that of the commit, if the forge made one.
pub fn decide_undo(
    service: &Arc<Service>,
    done: &Effect,
    revision: Option<Revision>,
) -> Result<Permit, Refusal> {
    let inverse = match done {
        _ if let Some((repo, updates)) = done.repo().zip(done.updates(revision)) => {
            let back = |update: &RefUpdate| RefUpdate {
                name: update.name.clone(),
                old: update.new,
                new: update.old,
            };
            Effect::Push {
                repo: repo.clone(),
                updates: updates.iter().map(back).collect(),
            }
        }
        Effect::Act {
            repo,
            act:
                act @ (Act::PullRequest { .. }
                | Act::Issue { .. }
                | Act::Comment { .. }
                | Act::Reply { .. }),
        } => Effect::Undo {
            repo: repo.clone(),
            of: act.resource(),
        },
        _ => {
            return Err(Refusal::not_granted(format!(
                "There is no undo for {done}: {}.",
                why_not(done)
            )));
        }
    };
    let scope = Scope {
        service: service.clone(),
        effect: inverse.into(),
        place: "undo".into(),
        http: None,
        anonymous: false,
        conditions: Vec::new(),
        meter: None,
    };
    Ok(Permit::Write(WritePermit {
        scope,
        budget: None,
        retry: Retry::SentAgain,
        needs: None,
    }))
}

fn why_not(done: &Effect) -> &'static str {
    match (done, done.act()) {
        (Effect::Http { .. } | Effect::Mcp(_), _) => {
            "effectgate does not know what it means to that service"
        }
        (Effect::LfsObject { .. }, _) => "forges have no way to delete one",
        (_, Some(Act::Review { .. })) => {
            "a submitted review stays on record; dismiss it on the forge"
        }
        (_, Some(Act::Merge(_))) => "others may have built on it; revert it in a new pull request",
        (_, Some(Act::Rerun { .. })) => "the job has been started",
        _ => "what it replaced was not recorded, so set that again on the forge",
    }
}
