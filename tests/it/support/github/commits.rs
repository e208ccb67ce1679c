//! The stand-in's commits: `createCommitOnBranch`, and a commit as a node.

use serde_json::{Value, json};

use super::state::{State, list, text};

/// `None` if the branch is not where it is expected.
pub fn create(state: &State, input: &Value) -> Option<Value> {
    let repo = text(&input["branch"]["repositoryNameWithOwner"]);
    let (branch, parent) = (
        text(&input["branch"]["branchName"]),
        text(&input["expectedHeadOid"]),
    );
    let (changes, message) = (&input["fileChanges"], &input["message"]);
    let mut script = format!(
        "rm -rf editing; git clone -q {repo}.git editing; cd editing; git checkout -q {parent}\n"
    );
    for file in list(&changes["deletions"]) {
        script += &format!("git rm -q {}\n", file["path"]);
    }
    for file in list(&changes["additions"]) {
        let (path, contents) = (&file["path"], &file["contents"]);
        script +=
            &format!("mkdir -p \"$(dirname {path})\"; echo {contents} | base64 -d > {path}\n");
    }
    let body = message["body"].as_str().unwrap_or_default();
    state.disk.write(
        "message",
        format!("{}\n\n{body}", text(&message["headline"])),
    );
    script += &format!(
        "git add -A; git commit -q --allow-empty -F ../message
         git push -q --force-with-lease={branch}:{parent} origin @:refs/heads/{branch}"
    );
    state.disk.run(&script).succeeded.then_some(())?;
    Some(json!({
        "clientMutationId": input["clientMutationId"], "ref": format!("B_{repo}:{branch}"),
        "commit": format!("C_{repo}:{}", state.tip(&repo, &branch)?),
    }))
}

pub fn view(state: &State, repo: &str, oid: &str) -> Option<Value> {
    let shown =
        String::from_utf8(state.git(repo, &format!("show -s --format=%P%n%B {oid}"))?).ok()?;
    let (parents, message) = shown.split_once('\n')?;
    let parents = parents
        .split_whitespace()
        .map(|parent| format!("C_{repo}:{parent}"));
    Some(json!({
        "__typename": "Commit", "id": format!("C_{repo}:{oid}"), "oid": oid, "message": message.trim(),
        "parents": parents.collect::<Value>(), "url": format!("{}/{repo}/commit/{oid}", state.web),
        "repository": state.repository(repo)?["node_id"],
    }))
}
