//! Naming a Gitea repository grants reading it, and nothing else on that forge.

use crate::support::*;

#[test]
fn the_granted_repository_can_be_read() {
    let Some(gitea) = Gitea::find() else { return };
    let (repo, broker) = (gitea.repo(), Broker::start(&gitea.service()));
    gitea.open_issue(&repo);
    let (agent, api) = (broker.grant(&repo.read_rules()), gitea.api(&repo));
    for path in [
        "",
        "/branches/main",
        "/commits?limit=1",
        "/commits/main/statuses",
        "/contents/README.md",
        "/raw/README.md",
        "/archive/main.tar.gz",
        "/issues/1",
        "/issues/1/comments",
        "/pulls?state=all",
    ] {
        agent.curl(&format!("'{api}{path}'")).is(200);
    }
    agent.curl(&format!("{api}/issues/2")).is(404);
    let shouted = api.replace(&repo.name, &repo.name.to_uppercase());
    assert_eq!(agent.curl(&shouted).json()["full_name"], repo.name);
    let bare = repo.url.trim_end_matches(".git");
    agent.ok(&format!("git ls-remote --exit-code {bare} main"));
    assert!(broker.effects().is_empty());
}

#[test]
fn nothing_else_on_the_forge_can_be_read() {
    let Some(gitea) = Gitea::relayed() else {
        return;
    };
    let (repo, other) = (gitea.repo(), gitea.repo());
    let broker = Broker::start(&gitea.service());
    let agent = broker.grant(&repo.read_rules());
    let (ours, theirs, id) = (&repo.name, &other.name, &gitea.get(&other, "")["id"]);
    agent.curl(&gitea.api(&other)).refused("repo_not_granted");
    for path in [
        format!("/api/v1/repos/{}", theirs.to_uppercase()),
        format!("/api/v1/repos//{theirs}/"),
        format!("/api/v1/repos/{ours}/../../{theirs}"),
        format!("/api/v1/repos/{ours}x"),
        format!("/api/v1/repositories/{id}"),
        format!("/api/v1/repos/{ours}/hooks"),
        format!("/api/v1/repos/{ours}/actions/runners/registration-token"),
        format!("/api/v1/users/{}/tokens", gitea.user),
        "/api/v1/repos/search".into(),
        "/api/v1/repos/issues/search".into(),
        "/api/v1/admin/users".into(),
        format!("/{theirs}/raw/branch/main/README.md"),
        format!("/{theirs}.git/HEAD"),
        format!("/{ours}.wiki.git/info/refs?service=git-upload-pack"),
    ] {
        agent
            .curl(&format!("'{}{path}'", gitea.url))
            .refused_somehow();
    }
    assert_eq!(gitea.relay().lines(), [""; 0]);
    agent.curl(&gitea.api(&repo)).is(200);
}
