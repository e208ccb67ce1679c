//! Real gh, with nothing but what `grant issue` gives, against the stand-in for GitHub.

use serde_json::json;

use crate::support::*;

const RULES: &str = "delete = true
[repo.pull_request]
into = 'main'
[repo.comment]
on = [1]
[repo.review]
on = [3]
[repo.issue]
[repo.label]
names = ['bug']
[repo.reviewers]
names = ['reviewer']
[repo.rerun]
";

/// The agent has pushed its branch to a furnished repository, where its pull request will be 5.
struct Scene {
    agent: Agent,
    _broker: Broker,
    repo: Repo,
    github: GitHub,
}

impl Scene {
    fn on(github: Option<GitHub>) -> Option<Self> {
        let github = github.filter(|_| has("gh"))?;
        let (repo, _broker, agent) = github.scene(RULES);
        github.furnish(&repo);
        agent.git(&format!("checkout -qb {BRANCH}"));
        agent.commit();
        agent.git(&format!("push -qu origin {BRANCH}"));
        Some(Self {
            agent,
            _broker,
            repo,
            github,
        })
    }

    #[track_caller]
    fn gh(&self, arguments: &str, says: &str) {
        let said = self.agent.ok(&gh(arguments));
        assert!(
            said.contains(says),
            "`gh {arguments}` lacks {says:?}:\n{said}"
        );
    }

    #[track_caller]
    fn refused(&self, arguments: &str, words: &[&str]) {
        let before = self.github.mock.writes();
        self.agent.fails(&gh(arguments), words);
        assert_eq!(self.github.mock.writes(), before);
    }

    fn item(&self, number: usize, names: &[&str]) -> String {
        fields(&self.github.held(&self.repo, Kind::Item)[number - 1], names)
    }

    fn a_pull_request_from_start_to_end(&self) {
        self.gh(
            "pr create --draft --title Fix --body 'At last.' --label bug",
            "/pull/5",
        );
        assert_eq!(
            self.item(5, &["title", "draft", "labels"]),
            "Fix true [{name:bug}]"
        );
        self.github
            .state()
            .add_run(&self.repo.name, BRANCH, &self.repo.name);
        self.gh("pr view", "At last.");
        self.gh("pr list", "granted");
        self.gh("pr list --search Fix", BRANCH);
        self.gh("pr checks", "pass");
        self.gh("pr diff", "+++ b/notes.txt");
        self.gh("pr comment --body Done.", "#issuecomment-");
        self.gh(
            "pr comment --edit-last --body 'Done now.'",
            "#issuecomment-",
        );
        self.gh("pr view --comments", "Done now.");
        self.gh(
            "pr edit --title Better --remove-label bug --add-reviewer reviewer",
            "/pull/5",
        );
        self.gh("pr ready", "");
        self.gh("pr close 5 --delete-branch", "");
        assert_eq!(
            self.item(
                5,
                &["title", "draft", "state", "labels", "requested_reviewers"]
            ),
            "Better false closed [] [{login:reviewer}]"
        );
        assert_eq!(self.repo.tip(BRANCH), None);
    }
}

/// The settings keep gh from calling home.
fn gh(arguments: &str) -> String {
    format!("cd work; GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=false DO_NOT_TRACK=1 gh {arguments}")
}

#[test]
fn gh_takes_a_pull_request_from_start_to_end() {
    if let Some(scene) = Scene::on(GitHub::start()) {
        scene.a_pull_request_from_start_to_end();
    }
}

#[test]
fn gh_does_the_same_on_enterprise_server() {
    if let Some(scene) = Scene::on(GitHub::enterprise()) {
        scene.a_pull_request_from_start_to_end();
    }
}

#[test]
fn gh_works_on_issues_and_reviews() {
    let Some(scene) = Scene::on(GitHub::start()) else {
        return;
    };
    scene.gh("issue view 1", "It breaks.");
    scene.gh("issue list", "Second");
    scene.gh("search issues breaks", "First");
    scene.gh("pr status", "Relevant pull requests");
    scene.gh("auth status", "robot");
    scene.gh("issue comment 1 --body Seen.", "#issuecomment-");
    scene.gh("issue view 1 --comments", "Seen.");
    scene.gh(
        "issue create --title Next --body Later. --label bug",
        "/issues/5",
    );
    assert_eq!(scene.item(5, &["title", "labels"]), "Next [{name:bug}]");
    scene.gh("pr review 3 --comment --body Fine.", "");
    assert_eq!(scene.github.held(&scene.repo, Kind::Review).len(), 1);
}

#[test]
fn gh_reads_logs_reruns_jobs_and_calls_the_api() {
    let Some(scene) = Scene::on(GitHub::start()) else {
        return;
    };
    let name = &scene.repo.name;
    let run = scene.github.state().add_run(name, BRANCH, name);
    scene.gh(&format!("run view {run} --log -R {name}"), LOG);
    scene.gh(&format!("run rerun {run} --failed -R {name}"), "");
    assert_eq!(
        scene.github.held(&scene.repo, Kind::Run)[0]["run_attempt"],
        json!(2)
    );
    scene.gh("api user --jq .login", "robot");
    scene.gh(
        &format!("api 'repos/{name}/issues?per_page=2' --paginate --jq '.[].number'"),
        "1\n2\n3\n4",
    );
    scene.gh(
        &format!("api repos/{name}/issues/1/comments -f body=Seen. --jq .body"),
        "Seen.",
    );
    scene.refused(
        &format!("api -X DELETE repos/{name}"),
        &["request_not_granted", "No grant allows DELETE"],
    );
    let deploy = scene.github.state().add_run(name, "main", name);
    scene.refused(
        &format!("run rerun {deploy} -R {name}"),
        &["ref_not_granted", "not of main"],
    );
}

#[test]
fn gh_prints_the_code_and_the_reason_of_a_refusal() {
    let Some(scene) = Scene::on(GitHub::start()) else {
        return;
    };
    let other = scene.github.repo().name;
    let no = "request_not_granted";
    scene.refused(
        "pr create --base release --title Fix --body Now.",
        &["ref_not_granted", "into main"],
    );
    scene.refused(
        "issue comment 2 --body Hello.",
        &[no, "may not comment on #2"],
    );
    scene.refused("pr close 3", &[no, "only its own pull requests"]);
    scene.refused("pr merge 3 --merge", &[no, "may not merge"]);
    scene.refused("pr review 3 --approve", &[no, "approving"]);
    scene.refused(
        &format!("issue list -R {other}"),
        &["repo_not_granted", "may not use"],
    );
    scene.refused(
        &format!("run list -R {other}"),
        &["repo_not_granted", "may not use"],
    );
}
