//! What became of a write: what its answer proves, and how to find what it made.

use http::{Method, StatusCode};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, Asked, Dialect, Lookup, Query, git, grpc, http::by_status, merge};
use crate::effect::{Act, Digest, Effect, Refusal, RepoName, Revision};

#[derive(Debug, PartialEq, Eq)]
pub enum Proof {
    Applied(Made),
    NotApplied,
    /// Not applied, unless a look-up finds it: git rejects a stale push and a repeated one alike.
    Rejected,
    Nothing,
}

/// What a write made on the forge.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Made {
    /// A pull request's or an issue's number, or else the id that the REST API knows it by.
    pub number: Option<u64>,
    /// Its other id: a GraphQL node's, or a GitLab discussion's.
    pub node: Option<String>,
    pub url: Option<String>,
    /// The id of a commit that the forge made.
    pub revision: Option<Revision>,
}

#[derive(Clone, Copy)]
pub struct Sought<'a> {
    pub effect: &'a Effect,
    pub marker: &'a str,
    pub author: Option<&'a str>,
    pub admitted_at: Timestamp,
}

/// How one request's route answers. The same effect can be asked for over several routes.
pub trait Voice: Send + Sync {
    /// Requests for one effect can share a stored answer only if their forms are equal.
    fn form(&self) -> Option<Digest>;

    fn proof(&self, answer: &Answer) -> Proof;

    /// The upstream's whole answer, as the client should get it.
    fn present(&self, answer: Answer, _applied: bool) -> Answer {
        answer
    }

    /// Set if the proof is further on in this answer, which is still streaming. `most` caps what is kept.
    fn watch(&self, _start: &Answer, _most: usize) -> Option<Box<dyn Watch>> {
        None
    }

    /// An earlier request's answer, as this one should get it.
    fn replay(&self, stored: Answer) -> Option<Answer> {
        Some(stored)
    }

    /// Rebuilds the answer to a write that is known to be applied.
    fn recall<'a>(&'a self, forge: &'a dyn Lookup, made: &'a Made) -> Asked<'a, Option<Answer>>;
}

/// Reads along as an answer streams to the client.
pub trait Watch: Send {
    /// True once it has seen enough.
    fn read(&mut self, chunk: &[u8]) -> bool;

    /// With the answer to keep for replays. `is_whole` is false if the body broke off.
    fn conclude(self: Box<Self>, start: Answer, is_whole: bool) -> (Proof, Option<Answer>);
}

/// Where a forge's REST API shows what acts have made. Paths are below the API's root.
pub trait Objects: Sync {
    /// The list that would hold what `act` made, newest first where there is a choice.
    /// Lists show a write at once; search lags behind.
    fn list(&self, repo: &RepoName, act: &Act) -> Option<String>;

    /// The parameters for one page of a list, or `None` past the last page that there can be.
    fn page(&self, _act: &Act, page: u32) -> Option<String> {
        Some(format!("per_page=100&page={page}"))
    }

    /// The object that `act` made or changed.
    fn object(&self, repo: &RepoName, act: &Act, made: &Made) -> Option<String>;

    /// Where an entry of that list keeps a list of its own, which is the one to look in.
    fn inner_list(&self, _list: &str, _act: &Act, _entry: &Value) -> Option<String> {
        None
    }

    /// Where an issue, or a pull request, is shown with its labels and its state.
    fn item(&self, repo: &RepoName, number: u64, is_pull_request: bool) -> String {
        format!(
            "/repos/{repo}/{}/{number}",
            if is_pull_request { "pulls" } else { "issues" }
        )
    }

    /// Where to delete the comment that `act` made.
    fn comment(&self, repo: &RepoName, act: &Act, made: &Made) -> Option<String> {
        self.object(repo, act, made)
    }

    /// How to close the pull request or issue at an object's path.
    fn closing(&self) -> (Method, Value) {
        (Method::PATCH, serde_json::json!({"state": "closed"}))
    }

    /// Reads an entry of that list, or the answer to the act.
    fn made(&self, act: &Act, object: &Value) -> Made {
        let key = if act.is_remark() { "id" } else { "number" };
        let text = |key: &str| object[key].as_str().map(str::to_owned);
        Made {
            number: object[key].as_u64(),
            node: text("node_id"),
            url: text("html_url"),
            ..Made::default()
        }
    }

    /// An entry's text, and its author's id.
    fn written<'v>(&self, object: &'v Value) -> (&'v Value, &'v Value) {
        (&object["body"], &object["user"]["id"])
    }

    /// The id of the account that writes appear under, for telling ours from copies.
    fn author<'a>(&self, forge: &'a dyn Lookup) -> Asked<'a, Option<String>> {
        Box::pin(async move {
            let answer = forge
                .read(Query::get(forge.service(), "/user").stable())
                .await?;
            // Some tokens may not ask who they are; the marker then stands alone.
            let user: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
            Ok(user["id"].as_i64().map(|id| id.to_string()))
        })
    }
}

/// The voice of git's own routes, a forge's REST API, and plain HTTP.
pub struct Usual {
    pub dialect: &'static dyn Dialect,
    pub effect: std::sync::Arc<Effect>,
}

impl Voice for Usual {
    fn form(&self) -> Option<Digest> {
        None
    }

    fn proof(&self, answer: &Answer) -> Proof {
        match (&*self.effect, self.dialect.objects()) {
            (Effect::Push { .. }, _) => git::proof(answer),
            (Effect::Http { .. }, _) if answer.status == 200 && grpc::is_in(&answer.headers) => {
                grpc::proof(answer)
            }
            // A form that worked often answers by sending the client on to its result.
            (Effect::Http { .. }, _) if (301..=303).contains(&answer.status.as_u16()) => {
                Proof::Applied(Made::default())
            }
            (Effect::Act { act, .. }, Some(objects)) if act.creates() => {
                let made = || {
                    objects.made(
                        act,
                        &serde_json::from_slice(&answer.body).unwrap_or_default(),
                    )
                };
                match by_status(answer.status, made) {
                    // A success that does not name what it made, such as a login page.
                    Proof::Applied(Made { number: None, .. }) => Proof::Nothing,
                    proof => proof,
                }
            }
            _ => by_status(answer.status, Made::default),
        }
    }

    fn recall<'a>(&'a self, forge: &'a dyn Lookup, made: &'a Made) -> Asked<'a, Option<Answer>> {
        Box::pin(async move {
            let Some(path) = object_path(self.dialect, &self.effect, made) else {
                return Ok(None);
            };
            let status = if self.effect.act().is_some_and(Act::creates) {
                StatusCode::CREATED
            } else {
                StatusCode::OK
            };
            Ok(forge
                .json(&path)
                .await?
                .map(|object| Answer::json(status, &object)))
        })
    }
}

/// Looks for what a write made. Finding nothing proves nothing.
pub async fn find(
    dialect: &dyn Dialect,
    forge: &dyn Lookup,
    sought: Sought<'_>,
) -> Result<Option<Made>, Refusal> {
    match (sought.effect, dialect.objects()) {
        (Effect::Push { repo, updates }, _) => Ok(git::has_landed(forge, repo, updates)
            .await?
            .then(Made::default)),
        (Effect::Commit { repo, commit }, _) => dialect.find_commit(forge, repo, commit).await,
        (
            Effect::Act {
                repo,
                act: Act::Merge(asked),
            },
            _,
        ) if let Some(merges) = dialect.merges() => merge::find(merges, forge, repo, asked).await,
        (Effect::Act { repo, act }, Some(objects)) if act.creates() => {
            find_listed(objects, forge, sought, repo, act).await
        }
        _ => Ok(None),
    }
}

/// Whether what a write made is still there, so that the same request again is a retry.
pub async fn stands(
    dialect: &dyn Dialect,
    forge: &dyn Lookup,
    effect: &Effect,
    made: &Made,
) -> Result<bool, Refusal> {
    let ends_when_closed = matches!(effect.act(), Some(Act::PullRequest { .. }));
    exists(dialect, forge, (effect, made), ends_when_closed).await
}

/// Whether there is anything left for an undo to close or delete.
pub async fn is_open(
    dialect: &dyn Dialect,
    forge: &dyn Lookup,
    effect: &Effect,
    made: &Made,
) -> Result<bool, Refusal> {
    exists(dialect, forge, (effect, made), true).await
}

async fn exists(
    dialect: &dyn Dialect,
    forge: &dyn Lookup,
    (effect, made): (&Effect, &Made),
    must_be_open: bool,
) -> Result<bool, Refusal> {
    let Some(path) = object_path(dialect, effect, made) else {
        return Ok(true);
    };
    let is_closed = |object: &Value| matches!(object["state"].as_str(), Some("closed" | "merged"));
    Ok(forge
        .json(&path)
        .await?
        .is_some_and(|object| !(must_be_open && is_closed(&object))))
}

fn object_path(dialect: &dyn Dialect, effect: &Effect, made: &Made) -> Option<String> {
    dialect
        .objects()?
        .object(effect.repo()?, effect.act()?, made)
}

async fn find_listed(
    objects: &dyn Objects,
    forge: &dyn Lookup,
    sought: Sought<'_>,
    repo: &RepoName,
    act: &Act,
) -> Result<Option<Made>, Refusal> {
    let Some(list) = objects.list(repo, act) else {
        return Ok(None);
    };
    let is_ours = |object: &&Value| {
        let (text, author) = objects.written(object);
        text.as_str()
            .is_some_and(|text| text.contains(sought.marker))
            && sought
                .author
                .is_none_or(|ours| author.as_i64() == ours.parse().ok())
    };
    let joint = if list.contains('?') { '&' } else { '?' };
    let mut last = Vec::new();
    for page in (1..).map_while(|page| objects.page(act, page)) {
        // A server may cap the size of a page, or ignore paging.
        match forge.json(&format!("{list}{joint}{page}")).await? {
            Some(Value::Array(entries)) if !entries.is_empty() && entries != last => last = entries,
            _ => break,
        }
        if let Some(object) = last.iter().find(is_ours) {
            return Ok(Some(objects.made(act, object)));
        }
        for inner in last
            .iter()
            .filter_map(|entry| objects.inner_list(&list, act, entry))
            .collect::<Vec<_>>()
        {
            let entries = forge.json(&inner).await?.unwrap_or_default();
            if let Some(object) = entries.as_array().into_iter().flatten().find(is_ours) {
                return Ok(Some(objects.made(act, object)));
            }
        }
        if is_past(&last, sought.admitted_at) {
            break;
        }
    }
    Ok(None)
}

/// Whether this page runs from newer to older, and ends long before the write was admitted.
/// A day allows for any clock.
fn is_past(page: &[Value], admitted_at: Timestamp) -> bool {
    let times = page
        .iter()
        .map(|entry| entry["created_at"].as_str()?.parse::<Timestamp>().ok());
    let times: Vec<_> = times.collect::<Option<_>>().unwrap_or_default();
    let is_old =
        |time: &Timestamp| admitted_at.duration_since(*time) > SignedDuration::from_hours(24);
    times.is_sorted_by(|newer, older| newer >= older)
        && times.first() > times.last()
        && times.last().is_some_and(is_old)
}
