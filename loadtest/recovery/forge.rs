//! A round's repository on Gitea, and what it holds afterwards, read past the relay and the broker.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::json;

use crate::client::Address;
use crate::plan::{Kind, Operation, Plan};
use crate::support::{Gitea, Repo, Shell, eventually};

const REPOS: &str = "/api/v1/repos";

pub struct Forge {
    pub address: Address,
    gitea: Gitea,
    /// The repository whose issues are commented on. Apart, they lengthen no list that is searched.
    pub tracker: String,
}

pub struct Project {
    pub repo: Repo,
    /// Holds the clone, with a branch one commit ahead of main for each pull request and push.
    local: Shell,
    tracker: String,
    /// For each comment, an issue of its own in the tracker.
    issues: Vec<u64>,
}

impl Forge {
    pub fn find() -> Self {
        let gitea = Gitea::find().expect("start this with loadtest/recovery/run");
        let address = Address::new(
            gitea.url.trim_start_matches("https://").to_owned(),
            std::env::var_os("TEST_GITEA_CA").unwrap().into(),
        );
        let tracker = gitea.repo_with("sha1", false).name;
        Self {
            address,
            gitea,
            tracker,
        }
    }

    /// A new repository, with an issue for each comment and a branch for each pull request.
    pub fn prepare(&self, plan: &Plan) -> Project {
        let mut project = Project {
            repo: self.gitea.repo_with("sha1", false),
            local: Shell::new(),
            tracker: self.tracker.clone(),
            issues: Vec::new(),
        };
        let branches = |kind| Vec::from_iter(plan.all(kind).map(|it| &*it.name)).join(" ");
        let (proposed, pushed) = (branches(Kind::PullRequest), branches(Kind::Push));
        project.local.ok(&format!(
            "git init -q -b main clone; cd clone; git commit -q --allow-empty -m Start
             for branch in {proposed} {pushed}; do
               git switch -qc $branch main; echo $branch > notes.txt; git add .; git commit -qm Work
             done"
        ));
        project.repo.meanwhile(&format!(
            "git -C {:?} push -q \"$(git remote get-url origin)\" main {proposed}",
            project.clone_path()
        ));
        project.issues = plan.all(Kind::Comment).map(|_| self.open_issue()).collect();
        let api = format!("{REPOS}/{}", project.repo.name);
        eventually("Gitea to notice the first push", || {
            (self.address.call("GET", &api, None)["empty"] == false).then_some(())
        });
        project
    }

    /// Gives its number in the tracker.
    pub fn open_issue(&self) -> u64 {
        let issues = format!("{REPOS}/{}/issues", self.tracker);
        let issue = Some(json!({"title": "A question"}));
        let issue = self.address.call("POST", &issues, issue);
        issue["number"].as_u64().unwrap()
    }

    /// Where the comments on an issue of the tracker are.
    pub fn comments(&self, issue: u64) -> String {
        format!("{REPOS}/{}/issues/{issue}/comments", self.tracker)
    }

    /// How many times Gitea holds each operation.
    pub fn census(&self, project: &Project, plan: &Plan) -> Vec<usize> {
        let (refs, mut lists) = (project.repo.refs(), HashMap::new());
        let copies = |operation: &Operation| {
            let name = &operation.name;
            if operation.kind == Kind::Push {
                let commit = project.local.ok(&format!("git -C clone rev-parse {name}"));
                return usize::from(refs.get(&format!("refs/heads/{name}")) == Some(&commit));
            }
            let list = lists.entry(project.collection(operation));
            let texts = list.or_insert_with_key(|collection| self.address.texts(collection));
            texts.iter().filter(|text| text.contains(name)).count()
        };
        plan.operations.iter().map(copies).collect()
    }
}

impl Project {
    pub fn clone_path(&self) -> PathBuf {
        self.local.path("clone")
    }

    /// Where the API creates and lists the operation's object. A push has none.
    pub fn collection(&self, operation: &Operation) -> String {
        let api = format!("{REPOS}/{}", self.home(operation));
        match operation.kind {
            Kind::Comment => format!("{api}/issues/{}/comments", self.issues[operation.index]),
            Kind::Issue => format!("{api}/issues"),
            Kind::PullRequest | Kind::Push => format!("{api}/pulls"),
        }
    }

    /// A grant for the operation, with room for duplicates: no budget is to hide one.
    pub fn rules(&self, operation: &Operation) -> String {
        let (name, home) = (&operation.name, self.home(operation));
        let push = format!("[repo.push]\nbranch = '{name}'\nbase = 'main'\n");
        let rule = match operation.kind {
            Kind::Comment => format!("[repo.comment]\non = [{}]\n", self.issues[operation.index]),
            Kind::Issue => "[repo.issue]\n".to_owned(),
            Kind::PullRequest => push + "[repo.pull_request]\ninto = 'main'\n",
            Kind::Push => push,
        };
        format!("[[repo]]\nservice = 'forge'\nname = '{home}'\n{rule}max = 100\n")
    }

    fn home(&self, operation: &Operation) -> &str {
        match operation.kind {
            Kind::Comment => &self.tracker,
            _ => &self.repo.name,
        }
    }
}
