//! The usual scene for forge writes: issue 1 is open, and the agent has pushed its branch.

use serde_json::{Value, json};

use super::{Agent, Broker, Forge, Gitea, Reply, Repo};

/// The curl option that declares a JSON body.
pub const JSON: &str = "-H 'Content-Type: application/json'";

/// The pull request that the grant allows, as JSON and as a form.
pub const PULL: &str = r#"{"title":"Fix it","body":"At last.","head":"agent/fix","base":"main"}"#;
pub const PULL_FORM: &str = "title=Fix+it&body=At+last.&head=agent%2Ffix&base=main";

pub const MAX_COMMENTS: usize = 5;

pub struct Work {
    pub agent: Agent,
    pub broker: Broker,
    pub repo: Repo,
    pub gitea: Gitea,
}

impl Work {
    #[track_caller]
    pub fn on(gitea: Option<Gitea>) -> Option<Self> {
        let gitea = gitea?;
        let (repo, broker, agent) = gitea.scene(&format!(
            "[repo.pull_request]\ninto = 'main'\n[repo.comment]\non = [1]\nmax = {MAX_COMMENTS}"
        ));
        gitea.open_issue(&repo);
        agent.push_work();
        Some(Self {
            agent,
            broker,
            repo,
            gitea,
        })
    }

    /// The agent posts JSON to a path of the repository's API.
    #[track_caller]
    pub fn post(&self, path: &str, body: &str) -> Reply {
        self.agent.curl(&self.posting(path, body))
    }

    /// The curl arguments for that.
    pub fn posting(&self, path: &str, body: &str) -> String {
        format!("{JSON} -d '{body}' {}{path}", self.gitea.api(&self.repo))
    }

    #[track_caller]
    pub fn comment(&self, number: u32, text: &str) -> Reply {
        let body = json!({"body": text}).to_string();
        self.post(&format!("/issues/{number}/comments"), &body)
    }

    /// The pull requests that Gitea holds.
    pub fn pulls(&self) -> Vec<Value> {
        serde_json::from_value(self.gitea.get(&self.repo, "/pulls?state=all")).unwrap()
    }

    /// The text of the comments that Gitea holds, without their markers.
    pub fn comments(&self) -> Vec<String> {
        let visible = |comment: &Value| {
            let (text, _) = comment["body"]
                .as_str()
                .unwrap()
                .split_once("<!--")
                .unwrap();
            text.trim_end().to_owned()
        };
        self.gitea
            .comments(&self.repo)
            .iter()
            .map(visible)
            .collect()
    }
}
