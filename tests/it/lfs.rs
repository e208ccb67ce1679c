//! Real git-lfs against Gitea.

use serde_json::json;

use crate::support::*;

const TRACK: &str = "git lfs install --local; git lfs track '*.bin'";

/// A task in a repository whose `old.bin` is in LFS.
fn scene(more: &str) -> Option<(Gitea, Pusher)> {
    let gitea = Gitea::named().filter(|_| has("git-lfs"))?;
    let repo = gitea.repo();
    repo.change("main", &format!("{TRACK}; seq 1000 > old.bin; save"));
    let task = Pusher::at(&gitea, repo, more);
    task.sh("git lfs install --local; git lfs pull");
    Some((gitea, task))
}

/// Writes `new.bin` from a command's output, and gives its LFS id.
fn write(task: &Pusher, command: &str) -> String {
    task.sh(&format!(
        "{command} > new.bin; sha256sum new.bin | cut -c-64"
    ))
}

fn batch(agent: &Agent, repo: &Repo, operation: &str, oid: &str, size: u64) -> Reply {
    let body = json!({"operation": operation, "objects": [{"oid": oid, "size": size}]});
    let media_type = "application/vnd.git-lfs+json";
    agent.curl(&format!(
        "-H 'Content-Type: {media_type}' -H 'Accept: {media_type}' -d '{body}' {}/info/lfs/objects/batch",
        repo.url
    ))
}

fn upload(agent: &Agent, repo: &Repo, oid: &str, size: u64, text: &str) -> Reply {
    let url = format!("{}/info/lfs/objects/{oid}/{size}", repo.url);
    agent.curl(&format!("-X PUT --data-binary '{text}' {url}"))
}

#[test]
fn objects_go_down_and_up() {
    let Some((gitea, task)) = scene("") else {
        return;
    };
    task.sh("seq 1000 | cmp old.bin");
    let oid = write(&task, "head -c 3000000 /dev/urandom");
    task.lands("save");
    assert!(gitea.holds_lfs(&task.repo, &oid));
    assert_eq!(
        task.broker.outcomes(),
        ["lfs_object committed", "push committed"]
    );
}

#[test]
fn a_grant_to_read_downloads_but_does_not_upload() {
    let Some((gitea, task)) = scene("") else {
        return;
    };
    let (repo, reader) = (
        &task.repo,
        task.broker.grant_to("reader", &task.repo.read_rules()),
    );
    reader.clone_repo(repo);
    reader.ok("cd work; git lfs install --local; git lfs pull; seq 1000 | cmp old.bin");

    let oid = write(&task, "printf hello");
    batch(&reader, repo, "upload", &oid, 5).refused("ref_not_granted");
    upload(&reader, repo, &oid, 5, "hello").refused("ref_not_granted");
    upload(&task.agent, repo, &oid, 5, "other").refused("ambiguous_request");
    assert!(!gitea.holds_lfs(repo, &oid));
    upload(&task.agent, repo, &oid, 5, "hello").is(200);
    assert!(gitea.holds_lfs(repo, &oid));
}

#[test]
fn an_upload_meets_the_checks_of_a_push() {
    let Some((gitea, task)) = scene("max_bytes = 2000") else {
        return;
    };
    task.sh("git config lfs.transfer.maxRetries 1");
    for (command, words) in [
        (
            format!("echo {}", made_up_token()),
            ["secret_detected", "github_token"],
        ),
        (
            "head -c 2001 /dev/urandom".into(),
            ["too_large", "2001 bytes"],
        ),
    ] {
        let oid = write(&task, &command);
        task.refused("save", &words);
        assert!(!gitea.holds_lfs(&task.repo, &oid));
    }
    let oid = write(&task, "head -c 2000 /dev/urandom");
    task.lands("save");
    assert!(gitea.holds_lfs(&task.repo, &oid));
}

#[test]
fn the_batch_answer_holds_no_credential() {
    let Some((_, task)) = scene("") else { return };
    let old = task.sh("sha256sum old.bin | cut -c-64");
    let new = write(&task, "seq 1001 | head -c 3893 | rev");
    for (operation, oid) in [("download", old), ("upload", new)] {
        let reply = batch(&task.agent, &task.repo, operation, &oid, 3893).is(200);
        let href = &reply.json()["objects"][0]["actions"][operation]["href"];
        assert!(href.as_str().unwrap().contains(&oid));
        let text = reply.text().to_lowercase();
        assert!(
            !text.contains("authorization") && !text.contains("basic "),
            "{text}"
        );
    }
}
