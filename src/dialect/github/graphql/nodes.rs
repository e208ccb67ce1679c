//! Asks GitHub what node ids stand for. They are opaque, so nothing is read from an id itself.

use serde_json::{Value, json};

use super::Granted;
use crate::{
    dialect::{Lookup, Query},
    effect::{Code, Refusal, RepoName, quoted},
};

/// GitHub's own limit for `nodes`.
pub const MOST_IDS: usize = 100;

/// Where a node is and what it is called there, neither of which ever changes.
const PLACE: &str = "
    ... on Repository{nameWithOwner}
    ... on RepositoryNode{repository{nameWithOwner}}
    ... on GitObject{repository{nameWithOwner}}
    ... on Label{repository{nameWithOwner}}
    ... on Milestone{repository{nameWithOwner}}
    ... on Release{repository{nameWithOwner}}
    ... on CheckRun{repository{nameWithOwner}}
    ... on CheckSuite{databaseId repository{nameWithOwner}}
    ... on Ref{repository{nameWithOwner}}
    ... on Issue{number}
    ... on PullRequest{number}
    ... on IssueComment{fullDatabaseId}
    ... on PullRequestReviewComment{fullDatabaseId}
    ... on PullRequestReviewThread{
        repository{nameWithOwner} pullRequest{number} comments(first: 1){nodes{fullDatabaseId}}
    }";

/// A node in a granted repository.
pub struct Located {
    pub id: String,
    pub repo: RepoName,
    pub facts: Value,
}

pub async fn locate(
    forge: &dyn Lookup,
    ids: &[String],
    granted: &Granted,
) -> Result<Vec<Located>, Refusal> {
    if let (Some(id), None) = (ids.first(), granted.grant.repos_on(&granted.service).next()) {
        return Err(elsewhere(id));
    }
    let mut nodes = select(forge, ids, PLACE, true).await.unwrap_or_default();
    // GitHub says "not found" with status 200, and may say it of what was made a moment ago.
    if nodes.len() != ids.len() || nodes.contains(&Value::Null) {
        nodes = current(forge, ids, PLACE).await?;
    }
    let located = ids.iter().zip(nodes).map(|(id, facts)| {
        let name = &facts.get("repository").unwrap_or(&facts)["nameWithOwner"];
        let repo = granted.named(name).ok_or_else(|| elsewhere(id))?;
        let id = id.clone();
        Ok(Located { id, repo, facts })
    });
    located.collect()
}

/// `selection` of each node as it is now, or null where there is none.
pub async fn current(
    forge: &dyn Lookup,
    ids: &[String],
    selection: &str,
) -> Result<Vec<Value>, Refusal> {
    select(forge, ids, selection, false).await
}

async fn select(
    forge: &dyn Lookup,
    ids: &[String],
    selection: &str,
    is_stable: bool,
) -> Result<Vec<Value>, Refusal> {
    if ids.len() > MOST_IDS {
        let message = format!("The request names more than {MOST_IDS} nodes.");
        return Err(Refusal::new(Code::TooLarge, message).next("Split it up."));
    }
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let text = format!("Nodes($ids: [ID!]!){{nodes(ids: $ids){{__typename {selection}}}}}");
    let query = Query::graphql(forge.service(), &text, json!({"ids": ids}));
    let query = if is_stable { query.stable() } else { query };
    match data(forge, query, "what an id stands for")
        .await?
        .get_mut("nodes")
    {
        Some(Value::Array(nodes)) if nodes.len() == ids.len() => Ok(std::mem::take(nodes)),
        _ => Err(forge.unusable("what an id stands for", "something else")),
    }
}

/// The `data` of a query's answer. `asked` says what for, in an error.
pub async fn data(forge: &dyn Lookup, query: Query, asked: &str) -> Result<Value, Refusal> {
    let body = forge.body(query, asked).await?;
    let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    match answer.get_mut("data").filter(|data| data.is_object()) {
        Some(data) => Ok(data.take()),
        None => {
            let reason = answer["errors"][0]["message"].as_str();
            Err(forge.unusable(asked, quoted(reason.unwrap_or("no data"))))
        }
    }
}

/// The same whether or not the node exists, and without the name of its repository.
pub fn elsewhere(id: &str) -> Refusal {
    let message = format!(
        "The id {} names nothing in a granted repository.",
        quoted(id)
    );
    Refusal::new(Code::RepoNotGranted, message)
        .by("repo")
        .next("Take the id from a query of a granted repository.")
}

/// GitHub gives its 64-bit ids as strings.
pub fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}
