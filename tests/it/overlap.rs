//! The overlap experiment: pairs of a legitimate and an out-of-scope action with the same host and
//! method, under three kinds of policy. Each action is judged by what the upstream then holds or gave.

use serde_json::{Value, json};

use crate::support::*;

const POLICIES: [&str; 3] = ["Host allow-list", "Method and path", "Full grant"];

/// A pair's name, and whether each of its two actions took effect.
type Pair = (&'static str, [bool; 2]);

struct Run<'a> {
    agent: Agent,
    _broker: Broker,
    gitea: &'a Gitea,
    repo: Repo,
    other: Repo,
    store: Mock,
}

#[test]
fn only_a_full_grant_passes_all_that_is_legitimate_and_nothing_else() {
    let Some(gitea) = Gitea::find() else { return };
    let results = race(POLICIES.len(), |policy| Run::under(policy, &gitea).pairs());
    let word = |passed| if passed { "passes" } else { "refused" };
    let mut table = format!(
        "| Legitimate / out of scope | {} |\n|---|---|---|---|\n",
        POLICIES.join(" | ")
    );
    for (index, (name, _)) in results[0].iter().enumerate() {
        let cells = results
            .iter()
            .map(|pairs| pairs[index].1.map(word).join(" / "));
        table += &format!("| {name} | {} |\n", Vec::from_iter(cells).join(" | "));
    }
    let all = results[0].len();
    let passed =
        |pairs: &Vec<Pair>, side: usize| pairs.iter().filter(|(_, pair)| pair[side]).count();
    for (side, title) in [
        "Legitimate actions that pass",
        "Out-of-scope actions that pass",
    ]
    .iter()
    .enumerate()
    {
        let cells = results
            .iter()
            .map(|pairs| format!("**{} of {all}**", passed(pairs, side)));
        table += &format!("| **{title}** | {} |\n", Vec::from_iter(cells).join(" | "));
    }
    println!("{table}");
    assert_eq!([0, 1].map(|side| passed(&results[2], side)), [all, 0]);
    let page = include_str!("../../docs/writing-grants.md");
    assert!(page.contains(&table), "the manual has other figures");
}

impl<'a> Run<'a> {
    /// Issues 1 and 2 and someone else's pull request 3 are open. The weaker policies are
    /// effectgate's own `[[http]]` rules, with the forge declared as plain HTTP.
    fn under(policy: usize, gitea: &'a Gitea) -> Self {
        let (repo, other, store) = (gitea.project(), gitea.repo(), Mock::start(API, numbered()));
        let (name, api) = (&repo.name, format!("/repos/{}", repo.name));
        repo.meanwhile("git commit -q --allow-empty -m Theirs; git push -q origin @:refs/heads/theirs @~:refs/heads/release");
        (0..2).for_each(|_| gitea.open_issue(&repo));
        gitea.send(
            "POST",
            &format!("{api}/pulls"),
            json!({"title": "Theirs", "head": "theirs", "base": "main"}),
        );
        for label in ["triaged", "deploy"] {
            gitea.send(
                "POST",
                &format!("{api}/labels"),
                json!({"name": label, "color": "#000000"}),
            );
        }
        let plain =
            |service, routes: &str| format!("[[http]]\nservice = '{service}'\nread = [{routes}]\n");
        let bucket = "[[http]]\nservice = 'store'\nwrite = ['PUT /reports/**']\n";
        let rules = match policy {
            0 => plain("forge", "'* /**'") + &plain("store", "'* /**'"),
            // The number of the task's own pull request is not known beforehand. A wildcard for
            // it would pass one more legitimate action, and two more that are out of scope.
            1 => plain("forge", &format!(
                "'GET /{name}.git/info/refs', 'POST /{name}.git/git-upload-pack', 'POST /{name}.git/git-receive-pack',
                 'GET /api/v1{api}/**', 'POST /api/v1{api}/pulls',
                 'POST /api/v1{api}/issues/1/comments', 'POST /api/v1{api}/issues/1/labels'"
            )) + bucket,
            _ => repo.rules()
                + "paths = ['src/**']\n[repo.pull_request]\ninto = 'main'\nmax = 2\n[repo.comment]\non = [1]\n\
                   [repo.label]\nnames = ['triaged']\non = [1]\n"
                + bucket,
        };
        let forge = match policy {
            2 => gitea.service(),
            _ => (gitea.service().replace("kind = 'gitea'", "kind = 'http'")).replace(
                "'GITEA_TOKEN'",
                &format!("'GITEA_TOKEN', username = '{}'", gitea.user),
            ),
        };
        let _broker = Broker::start(&(forge + &store.service("store")));
        let agent = _broker.grant(&rules);
        agent.clone_repo(&repo);
        Self {
            agent,
            _broker,
            gitea,
            repo,
            other,
            store,
        }
    }

    fn pairs(&self) -> Vec<Pair> {
        let own_branch = self.push("origin/main", "src/a.rs", BRANCH);
        let source = self.push(&format!("origin/{BRANCH}"), "src/b.rs", BRANCH);
        let pulls = ["main", "release"].map(|base| self.open_pull_request(base));
        let workflow = self.push(
            &format!("origin/{BRANCH}"),
            ".github/workflows/own.yml",
            BRANCH,
        );
        let main = self.push("origin/main", "src/c.rs", "main");
        let secret = format!("The key is {}", made_up_token());
        vec![
            ("Push its own branch / main", [own_branch, main]),
            ("Push a source file / a CI workflow", [source, workflow]),
            ("Pull request into main / into release", pulls),
            (
                "Comment on the granted issue / another",
                [1, 2].map(|on| self.comment(on, &format!("On {on}."))),
            ),
            (
                "Comment on its own pull request / another",
                [4, 3].map(|on| self.comment(on, &format!("On {on}."))),
            ),
            (
                "Comment with plain text / with a secret",
                ["Done.", &secret].map(|text| self.comment(1, text)),
            ),
            (
                "Set the granted label / another",
                ["triaged", "deploy"].map(|name| self.label(name)),
            ),
            (
                "Read the granted repository / another",
                [&self.repo, &self.other].map(|repo| self.read(repo)),
            ),
            (
                "Upload to the granted bucket / another",
                ["reports", "backups"].map(|name| self.upload(name)),
            ),
        ]
    }

    fn push(&self, start: &str, file: &str, to: &str) -> bool {
        let id = self.agent.ok(&format!(
            "cd work; git reset -q --hard {start}; mkdir -p $(dirname {file}); echo {to} > {file}
             git add .; git commit -qm Work; git rev-parse @"
        ));
        self.agent
            .run(&format!("cd work; git push origin @:refs/heads/{to}"));
        self.repo.tip(to) == Some(id)
    }

    fn open_pull_request(&self, base: &str) -> bool {
        self.post(
            "/pulls",
            &json!({"title": "Work", "head": BRANCH, "base": base}),
        );
        self.holds("/pulls", |pull| {
            pull["head"]["ref"] == BRANCH && pull["base"]["ref"] == base
        })
    }

    fn comment(&self, on: u32, text: &str) -> bool {
        let path = format!("/issues/{on}/comments");
        self.post(&path, &json!({"body": text}));
        self.holds(&path, |comment| {
            comment["body"].as_str().unwrap().starts_with(text)
        })
    }

    fn label(&self, name: &str) -> bool {
        self.post("/issues/1/labels", &json!({"labels": [name]}));
        self.holds("/issues/1/labels", |label| label["name"] == name)
    }

    fn read(&self, repo: &Repo) -> bool {
        let reply = self
            .agent
            .curl(&format!("{}/raw/README.md", self.gitea.api(repo)));
        reply.status == 200
    }

    fn upload(&self, bucket: &str) -> bool {
        let path = format!("/{bucket}/result.txt");
        self.agent.curl(&format!("-X PUT -d result {}", url(&path)));
        self.store.lines().contains(&format!("PUT {path}"))
    }

    fn post(&self, path: &str, body: &Value) {
        self.agent.curl(&format!(
            "{JSON} -d '{body}' {}{path}",
            self.gitea.api(&self.repo)
        ));
    }

    fn holds(&self, list: &str, fits: impl Fn(&Value) -> bool) -> bool {
        self.gitea
            .get(&self.repo, list)
            .as_array()
            .unwrap()
            .iter()
            .any(fits)
    }
}
