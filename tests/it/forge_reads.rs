//! Naming a Gitea repository grants reading it, and nothing else on that forge.

use serde_json::json;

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

#[test]
fn a_timeline_shows_only_the_repositorys_own_commits() {
    let Some(gitea) = Gitea::find() else { return };
    let (repo, other) = (gitea.repo(), gitea.repo());
    gitea.open_issue(&repo);
    for (from, word) in [(&repo, "Ours"), (&other, "Hidden")] {
        let message = format!("{word}, see {}#1", repo.name);
        from.meanwhile(&format!(
            "git commit -q --allow-empty -m '{message}'; git push -q"
        ));
    }
    let path = "/issues/1/timeline";
    eventually("both commits are on the timeline", || {
        let held = gitea.get(&repo, path).to_string();
        (held.contains("Ours") && held.contains("Hidden")).then_some(())
    });
    let broker = Broker::start(&gitea.service());
    let agent = broker.grant(&repo.read_rules());
    let shown = agent.curl(&(gitea.api(&repo) + path)).says("Ours");
    assert!(!shown.text().contains("Hidden"), "{shown:?}");
}

#[test]
fn of_a_forks_parent_only_the_name_is_shown() {
    let Some(gitea) = Gitea::find() else { return };
    let (parent, broker) = (gitea.repo(), Broker::start(&gitea.service()));
    let (path, owner) = (
        format!("/repos/{}", parent.name),
        parent.name.split_once('/').unwrap().1,
    );
    gitea.send("POST", "/orgs", json!({"username": owner}));
    let options = json!({"organization": owner, "name": "fork"});
    gitea.send("POST", &format!("{path}/forks"), options);
    gitea.send("PATCH", &path, json!({"description": "Hidden"}));
    let rules = parent
        .read_rules()
        .replace(&parent.name, &format!("{owner}/fork"));
    let url = format!("{}/api/v1/repos/{owner}/fork", gitea.url);
    let shown = broker.grant(&rules).curl(&url).says(&parent.name);
    assert!(!shown.text().contains("Hidden"), "{shown:?}");
    broker
        .grant(&(rules + &parent.read_rules()))
        .curl(&url)
        .says("Hidden");
}

#[test]
fn with_only_public_reads_nothing_is_asked_as_the_account() {
    let Some(gitea) = Gitea::find() else { return };
    let (repo, broker) = (gitea.repo(), Broker::start(&gitea.service()));
    let (public, user) = (
        "read_public = ['forge']\n",
        format!("{}/api/v1/user", gitea.url),
    );
    broker.grant(public).curl(&user).is(401);
    let agent = broker.grant(&format!("{public}{}", repo.read_rules()));
    assert_eq!(agent.curl(&user).json()["login"], gitea.user);
}
