//! A git server of either kind, and what it holds, read without going through the broker.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::Request;

use super::local::{git, random};
use super::{Agent, Answer, Broker, CANARY, Mock, Shell};

/// The branch that [`Repo::rules`] grants.
pub const BRANCH: &str = "agent/fix";

/// Makes two tests of each function that takes a [`Forge`].
macro_rules! on_each_forge {
    ($($test:ident),* $(,)?) => {
        mod git_server {
            $(#[test] fn $test() { super::$test(&super::GitServer::start()); })*
        }
        mod gitea {
            $(#[test] fn $test() { super::Gitea::find().inspect(|gitea| super::$test(gitea)); })*
        }
    };
}
pub(crate) use on_each_forge;

pub trait Forge {
    /// The `[services.forge]` table.
    fn service(&self) -> String;

    /// A new private repository with one commit on main.
    fn repo(&self) -> Repo;

    /// The same with sources, tests and a workflow.
    fn project(&self) -> Repo {
        self.repo().with_project()
    }

    /// The usual scene: a repository, a broker, and an agent that has cloned it into `work`.
    /// `more` is appended to [`Repo::rules`].
    #[track_caller]
    fn scene(&self, more: &str) -> (Repo, Broker, Agent) {
        let (repo, broker) = (self.repo(), Broker::start(&self.service()));
        let agent = broker.grant(&(repo.rules() + more));
        agent.clone_repo(&repo);
        (repo, broker, agent)
    }
}

pub struct Repo {
    /// `owner/name`.
    pub name: String,
    /// Where the agent clones from.
    pub url: String,
    /// A shell that reaches the repository as `direct`.
    pub(super) outside: Arc<Shell>,
    pub(super) direct: String,
}

impl Repo {
    /// A bare repository on `disk` with one commit on main, which is served below `url`.
    pub(super) fn seeded(disk: &Arc<Shell>, url: &str, name: String) -> Self {
        let direct = disk.path(&format!("{name}.git")).display().to_string();
        disk.ok(&format!(
            "git init -q -b main {name}.seed; cd {name}.seed; echo Hello > README.md; git add .
             git commit -qm Start; git clone -q --bare . {direct}
             git -C {direct} config receive.advertisePushOptions true"
        ));
        Self {
            url: format!("{url}/{name}.git"),
            name,
            outside: disk.clone(),
            direct,
        }
    }

    pub fn read_rules(&self) -> String {
        format!("[[repo]]\nservice = 'forge'\nname = '{}'\n", self.name)
    }

    /// Grants reading, and pushing to [`BRANCH`]. Ends inside `[repo.push]`.
    pub fn rules(&self) -> String {
        format!("{}[repo.push]\nbranch = '{BRANCH}'\n", self.read_rules())
    }

    /// Every ref, by its full name.
    pub fn refs(&self) -> BTreeMap<String, String> {
        let listed = self.outside.ok(&format!("git ls-remote {}", self.direct));
        let pairs = listed.lines().filter_map(|line| line.split_once('\t'));
        pairs.map(|(id, name)| (name.into(), id.into())).collect()
    }

    pub fn tip(&self, branch: &str) -> Option<String> {
        self.refs().remove(&format!("refs/heads/{branch}"))
    }

    /// Whether the object is in the forge's store, even with no ref that leads to it.
    pub fn holds(&self, id: &str) -> bool {
        let (url, dir) = (&self.direct, random());
        let hash = if id.len() == 64 { "sha256" } else { "sha1" };
        let ran = self.outside.run(&format!(
            "git init -q --bare --object-format={hash} {dir}; git -C {dir} fetch -q {url} {id}"
        ));
        assert!(ran.succeeded || ran.text.contains("not our ref"), "{ran:?}");
        ran.succeeded
    }

    /// Someone else runs `script` in a clone of their own.
    #[track_caller]
    pub fn meanwhile(&self, script: &str) {
        let (url, dir) = (&self.direct, random());
        let clone = format!("git clone -q {url} {dir}; cd {dir}; {script}");
        self.outside.ok(&clone);
    }

    /// Someone else adds a commit to `branch`.
    #[track_caller]
    pub fn advance(&self, branch: &str) {
        self.meanwhile(&format!(
            "git checkout -q {branch}; git commit -q --allow-empty -m Review; git push -q"
        ));
    }
}

impl Agent {
    #[track_caller]
    pub fn clone_repo(&self, repo: &Repo) {
        self.ok(&format!("git clone -q {} work", repo.url));
    }

    /// Runs git in the clone. It must succeed.
    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        self.ok(&format!("cd work; git {arguments}"))
    }

    #[track_caller]
    pub fn git_fails(&self, arguments: &str, words: &[&str]) {
        self.fails(&format!("cd work; git {arguments}"), words);
    }

    /// Commits one more line, with whatever else has changed, and gives the commit's id.
    #[track_caller]
    pub fn commit(&self) -> String {
        self.ok("cd work; echo more >> notes.txt; git add .; git commit -qm More; git rev-parse @")
    }

    /// Commits and pushes to [`BRANCH`], and gives the commit's id.
    #[track_caller]
    pub fn push_work(&self) -> String {
        let id = self.commit();
        self.git(&format!("push origin HEAD:{BRANCH}"));
        id
    }
}

/// `git http-backend`, as a service of kind `git`.
pub struct GitServer {
    pub mock: Mock,
    disk: Arc<Shell>,
}

impl GitServer {
    pub fn start() -> Self {
        let disk = Arc::new(Shell::new());
        let backend = git::backend(disk.path(""), CANARY.clone());
        let mock = Mock::start("git.example.test", backend);
        Self { mock, disk }
    }

    /// `gate` checks credentials in its place. What it does not answer, git does.
    pub fn behind(
        gate: impl Fn(&Request<Bytes>) -> Option<Answer> + Send + Sync + 'static,
    ) -> Self {
        let disk = Arc::new(Shell::new());
        let backend = git::backend(disk.path(""), String::new());
        let mock = Mock::start("git.example.test", move |mut request| {
            gate(&request).unwrap_or_else(|| {
                let no_password = "Basic Z2l0Og==".parse()?;
                request.headers_mut().insert("authorization", no_password);
                backend(request)
            })
        });
        Self { mock, disk }
    }
}

impl Forge for GitServer {
    fn service(&self) -> String {
        self.mock.declared("forge", "git") + "credential = { env = 'CANARY' }\n"
    }

    fn repo(&self) -> Repo {
        let name = format!("acme/r{}", random());
        Repo::seeded(&self.disk, "https://git.example.test", name)
    }
}
