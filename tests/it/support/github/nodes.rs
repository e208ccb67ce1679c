//! What the stand-in holds, as GraphQL shows it. A node's id stands for the node.

use serde_json::{Value, json};

use super::rest::search;
use super::state::{Kind, ROBOT, State, list, merge, text};

/// The value of a field, or `None` if its arguments name nothing.
pub fn field(
    state: &mut State,
    field: (&str, &str),
    of: &Value,
    arguments: &Value,
) -> Option<Value> {
    let (repo, given) = (text(&of["nameWithOwner"]), |name: &str| {
        text(&arguments[name])
    });
    let mut id =
        |repo: &str, kind, key: &str| Some(state.find(repo, kind, key)?["node_id"].clone());
    match field {
        ("Query", "repository") => {
            let name = format!("{}/{}", given("owner"), given("name")).to_lowercase();
            id(&name, Kind::Repository, &name)
        }
        ("Query", "user") => id("", Kind::User, &given("login")),
        ("Query", "viewer") => id("", Kind::User, ROBOT),
        ("Query", "node") => view(state, &given("id")),
        ("Query", "nodes") => Some(
            list(&arguments["ids"])
                .map(|id| view(state, &text(id)))
                .collect(),
        ),
        ("Query", "search") => Some(ids(&search(state, &given("query")))),
        ("Repository", "issue" | "pullRequest" | "issueOrPullRequest") => {
            id(&repo, Kind::Item, &given("number"))
        }
        ("Repository", "label") => Some(id(&repo, Kind::Label, &given("name")).into()),
        ("Repository", "ref") => {
            let name = given("qualifiedName").replace("refs/heads/", "");
            Some(view(state, &format!("B_{repo}:{name}")).into())
        }
        ("Repository", "issues" | "pullRequests") => {
            let fits = |item: &&Value| {
                let mut states = list(&arguments["states"]).peekable();
                item["head"].is_null() == (field.1 == "issues")
                    && arguments["headRefName"]
                        .as_str()
                        .is_none_or(|head| item["head"]["ref"] == head)
                    && (states.peek().is_none() || states.any(|state| *state == status(item)))
            };
            Some(ids(state.all(&repo, Kind::Item).filter(fits)))
        }
        (_, name) => Some(of[name].clone()),
    }
}

/// `N_` is followed by an object's id, `T_` by that of a thread's first comment, `S_` by that of a
/// check suite's run, `B_` by a repository and a branch, and `C_` by a repository and a commit.
pub fn view(state: &State, id: &str) -> Option<Value> {
    let (form, key) = id.split_once('_')?;
    if let ("C", Some((repo, oid))) = (form, key.split_once(':')) {
        return super::commits::view(state, repo, oid);
    }
    if let ("B", Some((repo, name))) = (form, key.split_once(':')) {
        return Some(json!({
            "__typename": "Ref", "id": id, "name": name, "prefix": "refs/heads/",
            "target": format!("C_{repo}:{}", state.tip(repo, name)?),
            "repository": state.repository(repo)?["node_id"],
        }));
    }
    let (kind, repo, rest) = object(state, id)?;
    let number = rest["issue_url"]
        .as_str()
        .and_then(|url| url.rsplit('/').next());
    let item = state
        .all(repo, Kind::Item)
        .find(|item| Some(&*text(&item["number"])) == number);
    let parent = item.map(|item| &item["node_id"]);
    let mut common = json!({
        "id": id, "databaseId": rest["id"], "fullDatabaseId": text(&rest["id"]), "name": rest["name"],
        "url": rest["html_url"], "body": rest["body"], "author": rest["user"]["node_id"], "path": rest["path"],
        "viewerDidAuthor": rest["user"]["login"] == ROBOT, "issue": parent,
        "pullRequest": parent.filter(|_| item.is_some_and(|item| item["head"].is_object())),
        "repository": state.repository(repo).map(|repo| &repo["node_id"]),
    });
    let own = match kind {
        Kind::Repository => repository(state, repo, rest),
        Kind::Item => issue_or_pull_request(state, repo, rest),
        Kind::User => json!({"__typename": "User", "login": rest["login"]}),
        Kind::Label => json!({"__typename": "Label"}),
        Kind::Comment => json!({"__typename": "IssueComment"}),
        Kind::Review => json!({"__typename": "PullRequestReview", "state": "COMMENTED"}),
        Kind::ReviewComment if form == "T" => {
            let is_in = |comment: &&Value| {
                comment["id"] == rest["id"] || comment["in_reply_to_id"] == rest["id"]
            };
            let comments = ids(state.all(repo, *kind).filter(is_in));
            json!({"__typename": "PullRequestReviewThread", "isResolved": rest["resolved"], "comments": comments})
        }
        Kind::ReviewComment => json!({"__typename": "PullRequestReviewComment"}),
        Kind::Run if form == "S" => {
            let from = text(&rest["head_repository"]["full_name"]);
            json!({"__typename": "CheckSuite", "branch": format!("B_{from}:{}", text(&rest["head_branch"]))})
        }
        Kind::Run => json!({"__typename": "WorkflowRun"}),
    };
    Some(merge(&mut common, &own))
}

pub fn object<'s>(state: &'s State, id: &str) -> Option<&'s (Kind, String, Value)> {
    let place: usize = id.split_once('_')?.1.parse().ok()?;
    state.objects.get(place.checked_sub(1)?)
}

fn repository(state: &State, name: &str, rest: &Value) -> Value {
    json!({
        "__typename": "Repository", "nameWithOwner": name, "description": rest["description"],
        "owner": {"__typename": "Organization", "id": "O_acme", "login": rest["owner"]["login"]},
        "isPrivate": rest["private"], "hasIssuesEnabled": true, "viewerPermission": "WRITE",
        "defaultBranchRef": format!("B_{name}:main"), "labels": ids(state.all(name, Kind::Label)),
        "assignableUsers": ids(state.all("", Kind::User)), "parent": rest["parent"]["node_id"],
    })
}

fn issue_or_pull_request(state: &State, repo: &str, item: &Value) -> Value {
    let said = |kind| state.on(repo, kind, &text(&item["number"]));
    let has = |list_name: &str, key: &str, entry: &Value| {
        list(&item[list_name]).any(|held| held[key] == entry[key])
    };
    let mut issue = json!({
        "__typename": "Issue", "number": item["number"], "title": item["title"], "state": status(item),
        "closed": item["state"] == "closed", "comments": ids(&said(Kind::Comment)),
        "subIssues": item["sub_issues"],
        "labels": ids(state.all(repo, Kind::Label).filter(|label| has("labels", "name", label))),
    });
    if item["head"].is_null() {
        return issue;
    }
    let (head, threads) = (text(&item["head"]["ref"]), said(Kind::ReviewComment));
    let threads = threads
        .iter()
        .filter(|comment| comment["in_reply_to_id"].is_null());
    let asked = state
        .all("", Kind::User)
        .filter(|user| has("requested_reviewers", "login", user));
    let checks = state.all(repo, Kind::Run).filter(|run| run["head_branch"] == head).map(
        |_| json!({"__typename": "CheckRun", "name": "test", "status": "COMPLETED", "conclusion": "SUCCESS"}),
    );
    let tip = state.tip(repo, &head);
    let commit = json!({"oid": tip, "statusCheckRollup": {"contexts": checks.collect::<Value>()}});
    let pull = json!({
        "__typename": "PullRequest", "isDraft": item["draft"], "mergeable": "MERGEABLE", "mergeStateStatus": "CLEAN",
        "headRefName": head, "headRefOid": tip, "baseRefName": item["base"]["ref"],
        "headRef": tip.as_ref().map(|_| format!("B_{repo}:{head}")),
        "headRepository": item["head"]["repo"]["node_id"],
        "headRepositoryOwner": {"__typename": "Organization", "login": "acme"},
        "commits": [{"commit": commit}], "reviews": ids(&said(Kind::Review)),
        "reviewThreads": threads.map(|first| format!("T_{}", first["id"])).collect::<Value>(),
        "reviewRequests": asked.map(|user| json!({"requestedReviewer": user["node_id"]})).collect::<Value>(),
    });
    merge(&mut issue, &pull)
}

fn status(item: &Value) -> String {
    if item["merged"] == true {
        "MERGED".into()
    } else {
        text(&item["state"]).to_uppercase()
    }
}

fn ids<'v>(objects: impl IntoIterator<Item = &'v Value>) -> Value {
    objects
        .into_iter()
        .map(|object| object["node_id"].clone())
        .collect()
}
