//! An API's request to delete a branch, sent as a push: only a push can name where it must stand.

use http::{HeaderMap, Method, StatusCode};
use serde_json::json;

use super::{Commands, RECEIVE_PACK, proof, read_refs};
use crate::{
    dialect::{
        Answer, Asked, Audience, Call, Content, Lookup, Made, Outbound, Proof, Route, Voice,
    },
    effect::{Branch, Digest, Effect, RefUpdate, Refusal, RepoName, Target},
};

/// `deleted` is the answer that the client's route gives on success.
pub fn delete_branch(repo: RepoName, branch: Branch, deleted: Answer) -> Route {
    Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move { Ok(deletion(forge, repo, branch, deleted).await?.into()) })
    })
}

pub async fn deletion(
    forge: &dyn Lookup,
    repo: RepoName,
    branch: Branch,
    deleted: Answer,
) -> Result<Call, Refusal> {
    let (service, name) = (forge.service(), branch.full_ref());
    let old = read_refs(forge, &repo, std::slice::from_ref(&name), None)
        .await?
        .tip(&name);
    let commands = Commands::only(RefUpdate {
        name,
        old,
        new: None,
    });
    let outbound = Outbound {
        origin: service.origin.clone(),
        audience: Audience::Git,
        method: Method::POST,
        target: Target::from_text(&format!("{}/{repo}.git/git-receive-pack", service.prefix))?,
        headers: Some(HeaderMap::new()),
        content: Content::Empty,
    };
    let outbound = outbound.carrying(RECEIVE_PACK, Content::Built(commands.rebuilt()?))?;
    let call = Call::new(
        Effect::Push {
            repo,
            updates: commands.updates,
        },
        outbound,
    );
    Ok(call.voiced(Deletion(deleted)))
}

struct Deletion(Answer);

impl Voice for Deletion {
    fn form(&self) -> Option<Digest> {
        Some(Digest::of([&self.0.body]))
    }

    fn proof(&self, answer: &Answer) -> Proof {
        proof(answer)
    }

    fn present(&self, answer: Answer, applied: bool) -> Answer {
        if applied {
            return self.0.clone();
        }
        let status = if answer.status.is_success() {
            StatusCode::UNPROCESSABLE_ENTITY
        } else {
            answer.status
        };
        Answer::json(
            status,
            &json!({"message": "The forge did not delete the branch; it may be protected."}),
        )
    }

    fn recall<'a>(&'a self, _: &'a dyn Lookup, _: &'a Made) -> Asked<'a, Option<Answer>> {
        Box::pin(async { Ok(Some(self.0.clone())) })
    }
}
