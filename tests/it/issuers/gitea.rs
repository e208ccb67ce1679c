//! Scoped tokens on a real Gitea.

use serde_json::json;

use super::*;

/// A broker that mints as a user of its own, who may write to the repository.
struct Scene {
    broker: Broker,
    gitea: Gitea,
    repo: Repo,
    user: String,
}

impl Scene {
    fn start() -> Option<Self> {
        let gitea = Gitea::relayed()?;
        let (repo, user) = (gitea.repo(), gitea.add_user());
        let login = json!({"login_name": user, "source_id": 0, "password": secret("password")});
        gitea.send("PATCH", &format!("/admin/users/{user}"), login);
        let membership = format!("/repos/{}/collaborators/{user}", repo.name);
        gitea.send("PUT", &membership, json!({"permission": "write"}));
        let settings = gitea.relay().declared("forge", "gitea")
            + &format!("credential.gitea_token = {{ username = '{user}', password.file = 'p' }}");
        Some(Self {
            broker: broker_with(&settings, &[("p", &secret("password"))]),
            gitea,
            repo,
            user,
        })
    }

    /// The scopes of each token that Gitea holds, sorted.
    fn scopes(&self) -> Vec<String> {
        let ca = std::env::var("TEST_GITEA_CA").unwrap();
        let (url, user) = (&self.gitea.url, &self.user);
        let list = format!("--cacert {ca} -u {user}:$(cat p) {url}/api/v1/users/{user}/tokens");
        let tokens: Vec<Value> = serde_json::from_value(self.broker.0.curl(&list).json()).unwrap();
        let mut scopes: Vec<_> = tokens
            .iter()
            .map(|token| fields(token, &["scopes"]))
            .collect();
        scopes.sort();
        scopes
    }

    #[track_caller]
    fn await_tokens(&self, count: usize) {
        eventually("tokens to be revoked", || {
            (self.scopes().len() == count).then_some(())
        });
    }
}

#[test]
fn a_task_works_on_scoped_tokens_that_end_with_its_grant() {
    let Some(scene) = Scene::start() else { return };
    let (gitea, repo) = (&scene.gitea, &scene.repo);
    let agent = scene
        .broker
        .grant(&(repo.rules() + "[repo.pull_request]\n[repo.comment]"));
    agent.clone_repo(repo);
    assert_eq!(Some(agent.push_work()), repo.tip(BRANCH));
    let post = |path: &str, body: Value| {
        agent
            .curl(&format!("{JSON} -d '{body}' {}{path}", gitea.api(repo)))
            .is(201)
    };
    post(
        "/pulls",
        json!({"head": BRANCH, "base": "main", "title": "Fix"}),
    );
    gitea.relay().fail(Fault::LoseAnswer);
    post("/issues/1/comments", json!({"body": "Done"}));
    assert_eq!(gitea.comments(repo)[0]["user"]["login"], scene.user);
    assert_eq!(
        scene.scopes(),
        [
            "[read:issue,read:repository,read:user]",
            "[write:issue,write:repository,read:user]"
        ]
    );

    let mut used: Vec<_> = gitea.relay().seen().iter().map(password).collect();
    used.sort();
    used.dedup();
    for token in used {
        let search = format!(
            "grep -rl {token} state serve.log {}",
            agent.path("").display()
        );
        assert_eq!(scene.broker.0.run(&search).text, "");
    }
    scene.broker.revoke(&agent);
    scene.await_tokens(0);
}

#[test]
fn a_lost_answer_and_a_crash_leave_no_token_behind() {
    let Some(scene) = Scene::start() else { return };
    let agent = scene.broker.grant(&scene.repo.read_rules());
    scene.gitea.relay().fail(Fault::LoseAnswer);
    agent.clone_repo(&scene.repo);
    let lines = scene.gitea.relay().lines();
    assert_eq!(
        lines
            .iter()
            .filter(|line| line.ends_with("/tokens"))
            .count(),
        2
    );
    scene.await_tokens(1);
    agent.git("fetch");

    scene.broker.restart();
    scene.await_tokens(0);
    agent.git("fetch");
}
