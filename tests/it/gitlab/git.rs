//! Real git and git-lfs, in a nested group.

use crate::support::*;

#[test]
fn git_clones_and_pushes_but_sends_no_push_option() {
    for prefix in ["", "/code"] {
        let gitlab = GitLab::at("gitlab.example.test", prefix);
        let (repo, _broker, agent) = gitlab.scene("");
        agent.commit();
        for option in ["merge_request.create", "ci.variable=A=1", "ci.skip"] {
            let push = format!("push -o {option} origin HEAD:{BRANCH}");
            agent.git_fails(&push, &["request_not_granted", "option"]);
        }
        agent.git_fails("push origin HEAD:main", &["ref_not_granted"]);
        assert_eq!(gitlab.mock.writes(), 0);
        assert_eq!(Some(agent.push_work()), repo.tip(BRANCH));

        let bare = repo.url.strip_suffix(".git").unwrap();
        agent.ok(&format!("git ls-remote {bare}"));
        for other in [
            gitlab.repo().url,
            format!("{bare}.wiki.git"),
            format!("{bare}/below.git"),
        ] {
            agent.fails(&format!("git ls-remote {other}"), &["repo_not_granted"]);
        }
    }
}

#[test]
fn lfs_objects_go_up_and_come_down_without_gitlabs_token() {
    if !has("git-lfs") {
        return;
    }
    let gitlab = GitLab::start();
    let (repo, broker, agent) = gitlab.scene("");
    agent.ok("git lfs install; cd work; git lfs track '*.bin'; echo Large > model.bin");
    agent.push_work();
    assert_eq!(
        broker.outcomes(),
        ["lfs_object committed", "push committed"]
    );
    let url = &repo.url;
    let clone = format!("git clone -q -b {BRANCH} {url} again; cat again/model.bin");
    assert_eq!(agent.ok(&clone), "Large");

    let (oid, reader) = ("a".repeat(64), broker.grant_to("u", &repo.read_rules()));
    let batch = format!(r#"{{"operation":"download","objects":[{{"oid":"{oid}","size":1}}]}}"#);
    let batch = reader.curl(&format!("-d '{batch}' {url}/info/lfs/objects/batch"));
    assert!(!batch.is(200).text().contains("made-for-lfs"));
    let upload = format!("-X PUT -d a {url}/gitlab-lfs/objects/{oid}/1");
    reader.curl(&upload).refused_somehow();
}
