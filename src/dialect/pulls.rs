//! Pull requests, reviews and statuses, as GitHub's REST API and Gitea's both show them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Lookup, Objects,
    merge::{self, Pull, whole_list},
};
use crate::{
    effect::{Merge, PullState, Refusal, RepoName, Revision},
    grant::{CheckResult, Review},
};

/// GitHub reads the first, and Gitea the second.
const PAGE: &str = "per_page=100&limit=50";

pub fn pull(object: &Value) -> Option<Pull> {
    let (head, base) = (&object["head"], &object["base"]);
    // Once the branch is deleted, Gitea has its name only in the label.
    let is_gone = |name: &&str| name.starts_with("refs/pull/");
    let name = head["ref"].as_str().filter(|name| !is_gone(name));
    let state = match object["mergeable_state"].as_str() {
        _ if object["state"] != "open" => PullState::Closed,
        _ if object["draft"] == true => PullState::Draft,
        Some("blocked" | "behind") => PullState::Blocked,
        Some("unknown") => PullState::Undetermined,
        _ => PullState::Open,
    };
    let result = merge::revision(&object["merge_commit_sha"]);
    Some(Pull {
        head: name.or(head["label"].as_str())?.parse().ok()?,
        base: base["ref"].as_str()?.parse().ok()?,
        is_from_fork: head["repo"]["id"].is_null() || head["repo"]["id"] != base["repo"]["id"],
        revision: merge::revision(&head["sha"])?,
        state,
        merged: (object["merged"] == true).then(|| merge::made(object, result)),
    })
}

pub async fn reviews(
    dialect: &dyn Objects,
    forge: &dyn Lookup,
    repo: &RepoName,
    merge: &Merge,
) -> Result<Vec<Review>, Refusal> {
    let (number, own) = (merge.number, dialect.author(forge).await?);
    let path = format!("/repos/{repo}/pulls/{number}/reviews?{PAGE}");
    let mut all = whole_list(forge, &path, "").await?;
    all.sort_by_key(|review| (submitted(review), review["id"].as_u64()));
    // A person's last word stands, and a mere comment is none.
    let has_verdict = |review: &&Value| {
        let verdicts = [
            "APPROVED",
            "CHANGES_REQUESTED",
            "REQUEST_CHANGES",
            "DISMISSED",
        ];
        verdicts.iter().any(|verdict| review["state"] == *verdict)
    };
    let by_person = (all.iter().filter(has_verdict))
        .filter_map(|review| Some((review["user"]["login"].as_str()?, review)));
    let standing = BTreeMap::from_iter(by_person).into_iter();
    let approving = standing.filter(|(_, review)| {
        review["state"] == "APPROVED"
            && review["dismissed"] != true
            && merge::revision(&review["commit_id"]) == Some(merge.revision)
            && !is_by(&review["user"], own.as_deref())
    });
    let read = |(login, review): (&str, &Value)| {
        Some(Review {
            id: review["id"].as_u64()?.to_string(),
            login: login.to_owned(),
            given_at: submitted(review)?,
        })
    };
    Ok(approving.filter_map(read).collect())
}

/// The latest status under each name.
pub async fn statuses(
    dialect: &dyn Objects,
    forge: &dyn Lookup,
    repo: &RepoName,
    revision: Revision,
) -> Result<Vec<(String, CheckResult)>, Refusal> {
    let own = dialect.author(forge).await?;
    let path = format!("/repos/{repo}/commits/{revision}/statuses?{PAGE}");
    let mut all = whole_list(forge, &path, "").await?;
    all.sort_by_key(|status| status["id"].as_u64());
    let read = |status: &Value| {
        let result = match status["state"].as_str().or(status["status"].as_str()) {
            Some("success") if is_by(&status["creator"], own.as_deref()) => {
                CheckResult::SelfReported
            }
            Some("success") => CheckResult::Pass,
            Some("pending") => CheckResult::Pending,
            _ => CheckResult::Fail,
        };
        Some((status["context"].as_str()?.to_owned(), result))
    };
    Ok(Vec::from_iter(BTreeMap::from_iter(
        all.iter().filter_map(read),
    )))
}

pub fn is_by(user: &Value, account: Option<&str>) -> bool {
    account.is_some_and(|id| user["id"].as_i64() == id.parse().ok())
}

fn submitted(review: &Value) -> Option<jiff::Timestamp> {
    review["submitted_at"].as_str()?.parse().ok()
}
