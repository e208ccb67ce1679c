//! Reviews and their threads.

use serde_json::{Value, json};

use crate::{
    dialect::{
        Lookup, Route,
        fields::Fields,
        forge,
        rest::{self, Write},
    },
    effect::{Act, Branch, Item, Refusal, RepoName, ReviewVerdict},
    grant::RepoRule,
};

pub fn review(
    Write { repo, outbound }: Write,
    number: u64,
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let event = fields.text("event")?.unwrap_or_default();
    let verdict = match event.as_str() {
        "COMMENT" => ReviewVerdict::Comment,
        "REQUEST_CHANGES" => ReviewVerdict::RequestChanges,
        "APPROVED" => ReviewVerdict::Approve,
        _ => return Err(rest::pending_review()),
    };
    let (mut remarks, mut comments) = (Vec::new(), Vec::new());
    for comment in fields.list("comments").unwrap_or_default() {
        let mut fields = Fields::of(comment)?;
        let (path, body) = (fields.required_text("path")?, fields.required_text("body")?);
        let (old, new) = (
            fields.number("old_position")?.unwrap_or(0),
            fields.number("new_position")?.unwrap_or(0),
        );
        fields.finish()?;
        comments
            .push(json!({"path": path, "body": body, "old_position": old, "new_position": new}));
        remarks.push((format!("{path}:{old}:{new}"), body));
    }
    let body = fields.text("body")?.unwrap_or_default();
    let commit = fields
        .text("commit_id")?
        .filter(|id| id.bytes().all(|digit| digit.is_ascii_hexdigit()));
    let sent = json!({"event": event, "body": body, "comments": comments, "commit_id": commit});
    let outbound = outbound.marked_json(sent, "body")?;
    let act = Act::Review {
        number,
        verdict,
        body,
        remarks,
    };
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            if has_pending_review(forge, &repo, number).await? {
                let message = format!(
                    "A review would publish the account's pending review of #{number}, which this task did not write."
                );
                return Err(Refusal::not_granted(message).next("Add a comment instead."));
            }
            Ok(forge::act(repo, act, outbound))
        })
    }))
}

/// Gitea submits the account's pending review along with any new one.
async fn has_pending_review(
    forge: &dyn Lookup,
    repo: &RepoName,
    number: u64,
) -> Result<bool, Refusal> {
    let mut pending = entries(forge, &format!("/repos/{repo}/pulls/{number}/reviews?")).await?;
    pending.retain(|review| review["state"] == "PENDING");
    if pending.is_empty() {
        return Ok(false);
    }
    // An administrator is shown everyone's. If the token may not ask whose it is, any could be.
    let account = forge.stable_json("/user").await.ok().flatten();
    let account = account.and_then(|account| account["id"].as_u64());
    Ok(account.is_none_or(|id| pending.iter().any(|review| review["user"]["id"] == id)))
}

pub fn reply(
    Write { repo, outbound }: Write,
    (number, comment): (u64, u64),
    fields: &mut Fields,
) -> Result<Route, Refusal> {
    let body = fields.required_text("body")?;
    let outbound = outbound.marked_json(json!({"body": body}), "body")?;
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let on = holder(forge, &repo, &[number], comment).await?;
            Ok(forge::act(
                repo,
                Act::Reply {
                    on,
                    thread: comment.to_string(),
                    body,
                },
                outbound,
            ))
        })
    }))
}

/// Where a task's threads can be. Gitea has no way to ask which pull request a comment is on.
pub struct Places {
    named: Vec<u64>,
    branch: Option<Branch>,
}

impl Places {
    pub fn of(repo: &RepoRule) -> Self {
        Self {
            named: repo
                .thread
                .iter()
                .flat_map(|rule| &rule.on)
                .map(|item| item.number())
                .collect(),
            branch: repo.push.as_ref().map(|push| push.branch.clone()),
        }
    }
}

pub fn resolve(
    Write { repo, outbound }: Write,
    (comment, resolved, places): (u64, bool, Places),
    _: &mut Fields,
) -> Result<Route, Refusal> {
    Ok(Route::ask(Some(repo.clone()), move |forge| {
        Box::pin(async move {
            let mut numbers = places.named;
            if let Some(branch) = places.branch {
                let open = entries(forge, &format!("/repos/{repo}/pulls?state=open&")).await?;
                let from_branch = open
                    .iter()
                    .filter(|pull| pull["head"]["ref"] == branch.as_str());
                numbers.extend(from_branch.filter_map(|pull| pull["number"].as_u64()));
            }
            let on = holder(forge, &repo, &numbers, comment).await?;
            let act = Act::ResolveThread {
                on,
                thread: comment.to_string(),
                resolved,
            };
            Ok(forge::act(repo, act, outbound.json(&json!({}))?))
        })
    }))
}

/// Which of these pull requests has the review comment.
async fn holder(
    forge: &dyn Lookup,
    repo: &RepoName,
    numbers: &[u64],
    comment: u64,
) -> Result<Item, Refusal> {
    for number in numbers {
        let reviews = format!("/repos/{repo}/pulls/{number}/reviews");
        for review in entries(forge, &format!("{reviews}?"))
            .await?
            .iter()
            .filter(|review| review["comments_count"] != 0)
        {
            let comments = forge
                .json(&format!("{reviews}/{}/comments", review["id"]))
                .await?
                .unwrap_or_default();
            if comments
                .as_array()
                .into_iter()
                .flatten()
                .any(|found| found["id"] == comment)
            {
                return Ok(Item::Issue(*number));
            }
        }
    }
    let message = format!(
        "Comment {comment} is in no review of a pull request that this request may act on."
    );
    Err(Refusal::not_granted(message).by("repo"))
}

/// Every page of a list, whose path ends where a parameter can follow.
async fn entries(forge: &dyn Lookup, list: &str) -> Result<Vec<Value>, Refusal> {
    let mut entries = Vec::new();
    for page in 1..=200 {
        match forge.json(&format!("{list}limit=50&page={page}")).await? {
            Some(Value::Array(more)) if !more.is_empty() => entries.extend(more),
            _ => break,
        }
    }
    Ok(entries)
}
