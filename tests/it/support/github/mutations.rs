//! The stand-in's mutations, each as the REST operation that does the same.

use serde_json::{Value, json};

use super::nodes::{object, view};
use super::state::{ROBOT, State, list, merge, text};

/// The mutation's payload, or `None` if it is not known or its input names nothing.
pub fn apply(state: &mut State, mutation: &str, input: &Value) -> Option<Value> {
    if mutation == "createCommitOnBranch" {
        return super::commits::create(state, input);
    }
    let subjects = [
        "checkSuiteId",
        "repositoryId",
        "pullRequestReviewThreadId",
        "pullRequestId",
        "subjectId",
        "labelableId",
        "threadId",
        "pullRequestReviewCommentId",
        "id",
    ];
    let id = subjects.iter().find_map(|key| input[key].as_str())?;
    let (_, repo, subject) = object(state, id)?.clone();
    let (operation, mut body) = as_rest(state, mutation, input)?;
    body.as_object_mut()?.retain(|_, value| !value.is_null());
    let number = match subject["issue_url"].as_str() {
        Some(url) => url.rsplit('/').next()?.to_owned(),
        None => text(&subject["number"]),
    };
    let own_id = text(&subject["id"]);
    let made = match mutation {
        "resolveReviewThread"
        | "unresolveReviewThread"
        | "rerequestCheckSuite"
        | "updateIssueComment"
        | "updatePullRequestReviewComment" => {
            state.write(operation, &repo, &[&own_id], &body, ROBOT)?.1
        }
        "removeLabelsFromLabelable" => {
            let mut labels = list(&body["labels"]).map(text);
            labels.try_for_each(|name| {
                state
                    .write(operation, &repo, &[&number, &name], &body, ROBOT)
                    .map(drop)
            })?;
            subject
        }
        _ => {
            state
                .write(operation, &repo, &[&number, &own_id], &body, ROBOT)?
                .1
        }
    };
    let node = made["node_id"].as_str().unwrap_or(id);
    let mut payload = json!({
        "clientMutationId": input["clientMutationId"], "commentEdge": {"node": node}, "subject": id,
        "thread": node.replace("N_", "T_"),
    });
    for name in [
        "pullRequest",
        "issue",
        "labelable",
        "issueComment",
        "comment",
        "pullRequestReview",
        "pullRequestReviewComment",
    ] {
        payload[name] = node.into();
    }
    Some(payload)
}

fn as_rest(state: &State, mutation: &str, input: &Value) -> Option<(&'static str, Value)> {
    let names = |ids: &str, key: &str| {
        let ids = input[ids].as_array()?.iter();
        ids.map(|id| Some(view(state, &text(id))?[key].clone()))
            .collect::<Option<Value>>()
    };
    let mut body = json!({"title": input["title"], "body": input["body"], "labels": names("labelIds", "name")});
    let (operation, more) = match mutation {
        "createPullRequest" => (
            "pulls/create",
            json!({"head": input["headRefName"], "base": input["baseRefName"], "draft": input["draft"]}),
        ),
        "updatePullRequest" => {
            let state = input["state"].as_str().map(str::to_lowercase);
            (
                "pulls/update",
                json!({"base": input["baseRefName"], "state": state}),
            )
        }
        "closePullRequest" => ("pulls/update", json!({"state": "closed"})),
        "reopenPullRequest" => ("pulls/update", json!({"state": "open"})),
        "markPullRequestReadyForReview" => ("pulls/update", json!({"draft": false})),
        "convertPullRequestToDraft" => ("pulls/update", json!({"draft": true})),
        "mergePullRequest" => ("pulls/merge", json!({"sha": input["expectedHeadOid"]})),
        "rerequestCheckSuite" => ("actions/re-run-workflow", json!({})),
        "createIssue" => ("issues/create", json!({})),
        "addComment" => ("issues/create-comment", json!({})),
        "updateIssueComment" => ("issues/update-comment", json!({})),
        "updatePullRequestReviewComment" => ("pulls/update-review-comment", json!({})),
        "addLabelsToLabelable" => ("issues/add-labels", json!({})),
        "removeLabelsFromLabelable" => ("issues/remove-label", json!({})),
        "requestReviews" => (
            "pulls/request-reviewers",
            json!({"reviewers": names("userIds", "login")}),
        ),
        "requestReviewsByLogin" => (
            "pulls/request-reviewers",
            json!({"reviewers": input["userLogins"]}),
        ),
        "addPullRequestReview" => ("pulls/create-review", json!({"event": input["event"]})),
        "addPullRequestReviewThreadReply" => ("pulls/create-reply-for-review-comment", json!({})),
        "resolveReviewThread" => ("pulls/update-review-comment", json!({"resolved": true})),
        "unresolveReviewThread" => ("pulls/update-review-comment", json!({"resolved": false})),
        _ => return None,
    };
    Some((operation, merge(&mut body, &more)))
}
