//! An API's request to delete or move a branch, sent as a push: only a push can name where the
//! branch must stand.

use http::{HeaderMap, Method, StatusCode};
use serde_json::json;

use super::{Commands, RECEIVE_PACK, proof, read_refs};
use crate::{
    dialect::{
        Answer, Asked, Audience, Call, Content, Lookup, Made, Outbound, Proof, Route, Voice,
    },
    effect::{Branch, Digest, Effect, RefUpdate, Refusal, RepoName, Service, Target},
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
    let name = branch.full_ref();
    let old = read_refs(forge, &repo, std::slice::from_ref(&name), None)
        .await?
        .tip(&name);
    let updates = vec![RefUpdate {
        name,
        old,
        new: None,
    }];
    let outbound = own_push(forge.service(), &repo, &updates)?;
    let voice = OwnPush {
        made: Made::default(),
        applied: deleted,
        rejected: "The forge did not delete the branch; it may be protected.",
    };
    Ok(Call::new(Effect::Push { repo, updates }, outbound).voiced(voice))
}

/// A push of the broker's own making, to commits that the forge has already.
pub fn own_push(
    service: &Service,
    repo: &RepoName,
    updates: &[RefUpdate],
) -> Result<Outbound, Refusal> {
    let mut body = Commands::own(updates).rebuilt()?.to_vec();
    if let Some(new) = updates.iter().find_map(|update| update.new) {
        const EMPTY_PACK: &[u8] = b"PACK\0\0\0\x02\0\0\0\0";
        let mut hasher = gix_hash::hasher(new.id().kind());
        hasher.update(EMPTY_PACK);
        let checksum = hasher
            .try_finalize()
            .map_err(|error| Refusal::ambiguous(error.to_string()))?;
        body.extend([EMPTY_PACK, checksum.as_slice()].concat());
    }
    let outbound = Outbound {
        origin: service.origin.clone(),
        audience: Audience::Git,
        method: Method::POST,
        target: Target::from_text(&format!("{}/{repo}.git/git-receive-pack", service.prefix))?,
        headers: Some(HeaderMap::new()),
        content: Content::Empty,
    };
    outbound.carrying(RECEIVE_PACK, Content::Built(body.into()))
}

/// Answers for such a push as the client's route would have.
pub struct OwnPush {
    pub made: Made,
    pub applied: Answer,
    pub rejected: &'static str,
}

impl Voice for OwnPush {
    fn form(&self) -> Option<Digest> {
        Some(Digest::of([&self.applied.body]))
    }

    fn proof(&self, answer: &Answer) -> Proof {
        match proof(answer) {
            Proof::Applied(_) => Proof::Applied(self.made.clone()),
            other => other,
        }
    }

    fn present(&self, answer: Answer, applied: bool) -> Answer {
        if applied {
            return self.applied.clone();
        }
        let status = if answer.status.is_success() {
            StatusCode::UNPROCESSABLE_ENTITY
        } else {
            answer.status
        };
        Answer::json(status, &json!({"message": self.rejected}))
    }

    fn recall<'a>(&'a self, _: &'a dyn Lookup, _: &'a Made) -> Asked<'a, Option<Answer>> {
        Box::pin(async { Ok(Some(self.applied.clone())) })
    }
}
