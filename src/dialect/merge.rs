//! Merges, as every forge and route has them: read the pull request, then pin its revision.

use std::sync::Arc;

use http::StatusCode;
use serde_json::Value;

use super::{
    Answer, Asked, Call, Lookup, Made, Objects, Outbound, Proof, Route, Voice, fields::Fields, git,
    http::by_status,
};
use crate::{
    effect::{
        Act, Branch, Code, Digest, Effect, Merge, MergeMethod, PullState, RefUpdate, Refusal,
        RepoName, Revision,
    },
    grant::{CheckResult, Grant, Review},
};

/// Past these, a later entry could undo what the first pages show.
const MOST_PAGES: u32 = 50;

/// How a forge's API shows what a merge depends on.
pub trait Merges: Objects {
    /// Reads the object at [`Objects::item`].
    fn pull(&self, object: &Value) -> Option<Pull>;

    /// A push goes round the forge's rules for merging, so they are looked at first.
    fn rules_on_pushing<'a>(
        &'a self,
        _: &'a dyn Lookup,
        _: &'a RepoName,
        _pull: &'a Value,
    ) -> Asked<'a, Pushing> {
        Box::pin(async { Ok(Pushing::Allowed) })
    }

    /// Each person's standing approval of the merge's revision, but for the task's own account's.
    fn reviews<'a>(
        &'a self,
        forge: &'a dyn Lookup,
        repo: &'a RepoName,
        merge: &'a Merge,
    ) -> Asked<'a, Vec<Review>>;

    /// The latest result of each check of a commit, by name.
    fn checks<'a>(
        &'a self,
        forge: &'a dyn Lookup,
        repo: &'a RepoName,
        revision: Revision,
    ) -> Asked<'a, Vec<(String, CheckResult)>>;
}

#[derive(PartialEq, Eq)]
pub enum Pushing {
    Allowed,
    /// The forge has a fast-forward of its own, and must be the one to apply its rules.
    LeftToForge,
    Not(PullState),
}

pub struct Pull {
    pub head: Branch,
    pub base: Branch,
    pub is_from_fork: bool,
    /// It can lag behind the branch.
    pub revision: Revision,
    pub state: PullState,
    /// Set once it is merged.
    pub merged: Option<Made>,
}

/// What a client asked of a merge.
#[derive(Default)]
pub struct Wish {
    pub revision: Option<Revision>,
    pub method: Option<MergeMethod>,
    pub deletes_branch: bool,
    /// Each under the name that it is sent by.
    pub messages: Vec<(&'static str, String)>,
}

/// How one REST route spells a merge.
pub struct Spelling {
    pub forge: &'static dyn Merges,
    /// The request's fields, but for the messages.
    pub fields: fn(&Merge) -> Value,
    /// Its answer to a merge that was made, given the pull request as it was before.
    pub merged: fn(Value, &Made) -> Answer,
}

/// A merge that is ready to be decided on.
pub struct Pinned {
    pub merge: Merge,
    /// The grant asks for the method that no forge's merge call has.
    by_push: bool,
    object: Value,
}

impl Spelling {
    pub fn route(
        &'static self,
        grant: Arc<Grant>,
        (repo, number): (RepoName, u64),
        wish: Wish,
        outbound: Outbound,
    ) -> Route {
        Route::ask(Some(repo.clone()), move |forge| {
            Box::pin(async move {
                let pinned = pin(self.forge, forge, &grant, (&repo, number), wish).await?;
                let object = pinned.object.clone();
                if let Some(made) = pinned.by_push() {
                    let answer = (self.merged)(object, &made);
                    return pinned.push(forge, repo, answer).map(Route::from);
                }
                let mut fields = (self.fields)(&pinned.merge);
                for (name, text) in &pinned.merge.messages {
                    fields[name] = text.as_str().into();
                }
                let (act, spelling) = (Act::Merge(pinned.merge), self);
                let call = Call::new(Effect::Act { repo, act }, outbound.json(&fields)?);
                Ok(call.voiced(Rest { spelling, object }).into())
            })
        })
    }
}

pub async fn pin(
    dialect: &dyn Merges,
    forge: &dyn Lookup,
    grant: &Grant,
    (repo, number): (&RepoName, u64),
    wish: Wish,
) -> Result<Pinned, Refusal> {
    let granted = grant.repo(forge.service(), repo)?;
    let rule = granted.merge_rule()?;
    let (object, pull) = read(dialect, forge, repo, number).await?.ok_or_else(|| {
        Refusal::not_granted(format!("{repo} has no pull request {number}."))
            .next("Check the number in the request's path.")
    })?;
    if pull.is_from_fork {
        let message = format!("Pull request {number} does not come from a branch of {repo}.");
        return Err(Refusal::new(Code::RefNotGranted, message).by("repo"));
    }
    let names = [pull.head.full_ref(), pull.base.full_ref()];
    let refs = git::read_refs(forge, repo, &names, Some(pull.revision)).await?;
    let tip = refs.tip(&names[0]).filter(|_| pull.merged.is_none());
    let pushing = match (rule.method, pull.state) {
        (Some(MergeMethod::FastForward), PullState::Open) => {
            dialect.rules_on_pushing(forge, repo, &object).await?
        }
        (Some(MergeMethod::FastForward), _) => Pushing::Allowed,
        _ => Pushing::LeftToForge,
    };
    let by_push = pushing != Pushing::LeftToForge;
    let text = |keys: &[&str]| {
        keys.iter()
            .find_map(|key| object[key].as_str())
            .unwrap_or_default()
            .to_owned()
    };
    // Scripts ask for the deletion by habit, so where it can't be had the merge goes on without.
    let may_delete = !by_push && (granted.push.as_ref()).is_some_and(|push| push.deletes.is_some());
    let merge = Merge {
        number,
        revision: wish.revision.or(tip).unwrap_or(pull.revision),
        onto: refs.tip(&names[1]),
        head: pull.head,
        base: pull.base,
        method: rule.method.or(wish.method),
        deletes_branch: wish.deletes_branch && may_delete,
        state: if let Pushing::Not(state) = pushing {
            state
        } else {
            pull.state
        },
        proposal: [text(&["title"]), text(&["body", "description"])],
        messages: if by_push { Vec::new() } else { wish.messages },
    };
    Ok(Pinned {
        merge,
        by_push,
        object,
    })
}

/// Whether the merge has happened. A forge need not notice one that was made by a push.
pub async fn find(
    dialect: &dyn Merges,
    forge: &dyn Lookup,
    repo: &RepoName,
    merge: &Merge,
) -> Result<Option<Made>, Refusal> {
    let Some((object, pull)) = read(dialect, forge, repo, merge.number).await? else {
        return Ok(None);
    };
    if let Some(made) = pull.merged.filter(|_| pull.revision == merge.revision) {
        return Ok(Some(made));
    }
    let base = [merge.base.full_ref()];
    let refs = git::read_refs(forge, repo, &base, Some(merge.revision)).await?;
    let has_landed = refs.tip(&base[0]) == Some(merge.revision);
    Ok(has_landed.then(|| made(&object, Some(merge.revision))))
}

impl Pinned {
    /// What the merge would make, if it goes as a push.
    pub fn by_push(&self) -> Option<Made> {
        self.by_push
            .then(|| made(&self.object, Some(self.merge.revision)))
    }

    /// `merged` is the answer that the client's route gives on success.
    pub fn push(self, forge: &dyn Lookup, repo: RepoName, merged: Answer) -> Result<Call, Refusal> {
        let update = RefUpdate {
            name: self.merge.base.full_ref(),
            old: self.merge.onto,
            new: Some(self.merge.revision),
        };
        let outbound = git::own_push(forge.service(), &repo, &[update])?;
        let voice = git::OwnPush {
            made: self.by_push().unwrap_or_default(),
            applied: merged,
            rejected: "The forge did not move the base: it has changed, or it is protected.",
        };
        let act = Act::Merge(self.merge);
        Ok(Call::new(Effect::Act { repo, act }, outbound).voiced(voice))
    }
}

impl Wish {
    /// Takes the head that the client pinned, and the messages that it gave, by their fields' names.
    pub fn take(
        fields: &mut Fields,
        pin: &str,
        messages: &[&'static str],
    ) -> Result<Self, Refusal> {
        let mut text = |name: &str| {
            let text = fields.text(&name.to_ascii_lowercase())?;
            Ok::<_, Refusal>(text.filter(|text| !text.is_empty()))
        };
        let revision = text(pin)?.map(|id| id.parse()).transpose();
        let mut wish = Self {
            revision: revision.map_err(|error| Refusal::ambiguous(format!("{error}.")))?,
            ..Self::default()
        };
        for name in messages {
            wish.messages.extend(text(name)?.map(|text| (*name, text)));
        }
        Ok(wish)
    }
}

/// The method that a forge has this name for.
pub fn method(
    name: Option<String>,
    known: &[(&str, MergeMethod)],
) -> Result<Option<MergeMethod>, Refusal> {
    let find = |name: String| {
        let found = known.iter().find(|(known, _)| *known == name);
        found.map(|(_, method)| *method).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
            Refusal::not_granted(format!("A merge's method must be {}.", names.join(" or ")))
        })
    };
    name.filter(|name| !name.is_empty()).map(find).transpose()
}

/// That forge's first name for the merge's method.
pub fn method_name(merge: &Merge, known: &[(&'static str, MergeMethod)]) -> Option<&'static str> {
    let found = known.iter().find(|(_, it)| Some(*it) == merge.method);
    found.map(|(name, _)| *name)
}

/// For the routes that merge later, or more than one pull request.
pub fn not_now() -> Refusal {
    let message = "No grant allows a merge that the forge would make later, or in a queue: by then \
                   the approval could be withdrawn, or the base changed.";
    Refusal::not_granted(message)
        .by("repo")
        .next("Ask for a plain merge, with no auto-merge, once the checks have passed.")
}

/// `result` is the commit that the base moved to.
pub fn made(pull: &Value, result: Option<Revision>) -> Made {
    let url = pull["html_url"].as_str().or(pull["web_url"].as_str());
    Made {
        number: pull["number"].as_u64().or(pull["iid"].as_u64()),
        node: None,
        url: url.map(str::to_owned),
        revision: result,
    }
}

pub fn revision(id: &Value) -> Option<Revision> {
    id.as_str()?.parse().ok()
}

/// Every entry of a list, which is at `pointer` in each page. `path` ends in its page size.
pub async fn whole_list(
    forge: &dyn Lookup,
    path: &str,
    pointer: &str,
) -> Result<Vec<Value>, Refusal> {
    let (mut all, mut last) = (Vec::new(), Vec::new());
    for page in 1..=MOST_PAGES {
        let found = forge.json(&format!("{path}&page={page}")).await?;
        // A server may cap the size of a page, or ignore paging.
        match found.and_then(|mut page| page.pointer_mut(pointer).map(Value::take)) {
            Some(Value::Array(entries)) if !entries.is_empty() && entries != last => last = entries,
            _ => return Ok(all),
        }
        all.extend(last.iter().cloned());
    }
    Err(forge.unusable(path, format_args!("with over {MOST_PAGES} pages")))
}

async fn read(
    dialect: &dyn Merges,
    forge: &dyn Lookup,
    repo: &RepoName,
    number: u64,
) -> Result<Option<(Value, Pull)>, Refusal> {
    let path = dialect.item(repo, number, true);
    let Some(object) = forge.json(&path).await? else {
        return Ok(None);
    };
    let pull = dialect.pull(&object);
    let pull = pull.ok_or_else(|| forge.unusable(&path, "without its branches"))?;
    Ok(Some((object, pull)))
}

struct Rest {
    spelling: &'static Spelling,
    /// The pull request, before the merge.
    object: Value,
}

impl Voice for Rest {
    fn form(&self) -> Option<Digest> {
        None
    }

    fn proof(&self, answer: &Answer) -> Proof {
        let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let result = match self.spelling.forge.pull(&body) {
            Some(pull) => pull.merged,
            None if body["merged"] == true => Some(made(&self.object, revision(&body["sha"]))),
            None => None,
        };
        match (by_status(answer.status, Made::default), result) {
            (Proof::Applied(_), Some(made)) => Proof::Applied(made),
            // Gitea says nothing.
            (Proof::Applied(_), None)
                if answer.status == StatusCode::OK && answer.body.is_empty() =>
            {
                Proof::Applied(made(&self.object, None))
            }
            (Proof::Applied(_), None) => Proof::Nothing,
            // "Merged already" and "can't be merged" share a status.
            (Proof::NotApplied, _) if answer.status == StatusCode::METHOD_NOT_ALLOWED => {
                Proof::Rejected
            }
            (proof, _) => proof,
        }
    }

    fn recall<'a>(&'a self, _: &'a dyn Lookup, made: &'a Made) -> Asked<'a, Option<Answer>> {
        Box::pin(async { Ok(Some((self.spelling.merged)(self.object.clone(), made))) })
    }
}
