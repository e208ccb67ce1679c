//! What can be read from GitHub over REST, git and its download hosts, and what cannot.

use serde_json::json;

use crate::support::*;

/// The agent may only read `repo`. The broker's token can read `other` too.
struct Scene {
    agent: Agent,
    broker: Broker,
    repo: Repo,
    other: Repo,
    github: GitHub,
}

impl Scene {
    fn start() -> Option<Self> {
        let github = GitHub::start()?;
        let (repo, other, broker) = (github.repo(), github.repo(), github.broker());
        github.furnish(&repo);
        github.someone(
            "issues/create",
            &other,
            &[],
            &json!({"title": "Hidden", "body": "Hidden"}),
        );
        let agent = GitHub::grant(&broker, &repo.read_rules());
        Some(Self {
            agent,
            broker,
            repo,
            other,
            github,
        })
    }

    #[track_caller]
    fn get(&self, path: &str) -> Reply {
        self.agent.curl(&format!("'https://api.github.com{path}'"))
    }

    /// Asks for each chosen operation on `repo`, as its example does. Gives those that arrived.
    fn sweep(&self, repo: &Repo, chosen: impl Fn(&str, &str) -> bool) -> Vec<&'static str> {
        let mut tunnel = self.agent.tunnel("api.github.com");
        let operations = self.github.description.operations();
        let operations: Vec<_> = operations
            .filter(|each| chosen(&each.method, each.template))
            .collect();
        assert!(operations.len() > 200);
        let passes = operations.into_iter().filter(|operation| {
            let path = operation
                .template
                .replace("{owner}/{repo}", &repo.name)
                .replace("{archive_format}", "zip");
            let path: Vec<_> = path
                .split('/')
                .map(|part| if part.contains('{') { "1" } else { part })
                .collect();
            let line = format!("{} {}", operation.method, path.join("/"));
            let body = operation.example().unwrap_or_default();
            let length = format!("Content-Length: {}", body.len());
            tunnel.send_head(&line, &["Host: api.github.com", &length]);
            tunnel.send(body);
            tunnel.reply().unwrap();
            self.github.mock.lines().last() == Some(&line)
        });
        passes.map(|operation| operation.template).collect()
    }

    fn has_been_asked_about(&self, repo: &Repo) -> bool {
        self.github
            .mock
            .lines()
            .iter()
            .any(|line| line.contains(&repo.name))
    }
}

#[test]
fn no_described_write_passes_a_grant_that_only_reads() {
    let Some(scene) = Scene::start() else { return };
    assert_eq!(
        scene.sweep(&scene.repo, |method, _| method != "GET"),
        [""; 0]
    );
    assert_eq!(scene.github.mock.writes(), 0);
}

#[test]
fn no_described_read_reaches_another_repository() {
    let Some(scene) = Scene::start() else { return };
    let mut passed = scene.sweep(&scene.other, |method, _| method == "GET");
    passed.sort_unstable();
    let outside = "/ /meta /rate_limit /user /users/{username} /versions /zen";
    assert_eq!(passed.join(" "), outside);
    for url in [
        "raw.githubusercontent.com/{}/main/README.md",
        "codeload.github.com/{}/tar.gz/main",
        "github.com/{}/pull/1.diff",
        "github.com/{}/releases/download/v1/a",
    ] {
        scene
            .agent
            .curl(&format!("https://{}", url.replace("{}", &scene.other.name)))
            .refused("repo_not_granted");
    }
    scene.agent.fails(
        &format!("git clone {}", scene.other.url),
        &["repo_not_granted"],
    );
    assert!(!scene.has_been_asked_about(&scene.other));
}

#[test]
fn everyday_reads_pass_and_those_that_show_secrets_do_not() {
    let Some(scene) = Scene::start() else { return };
    let root = "/repos/{owner}/{repo}";
    let passed = scene.sweep(&scene.repo, |method, path| {
        method == "GET" && path.starts_with(root)
    });
    let everyday = "/actions/artifacts /actions/jobs /actions/runs /actions/workflows /branches /check-runs \
        /check-suites /commits /compare /contents /git/ /issues /labels /milestones /pulls /readme /releases \
        /tags /tarball /zipball";
    let guarded =
        "secret variables hooks keys runners forks advisories alerts invitations notifications";
    for operation in scene
        .github
        .description
        .operations()
        .filter(|each| each.method == "GET")
    {
        let Some(path) = operation.template.strip_prefix(root) else {
            continue;
        };
        let has_passed = passed.contains(&operation.template);
        assert!(
            has_passed || !everyday.split(' ').any(|start| path.starts_with(start)),
            "{path}"
        );
        assert!(
            !has_passed || !guarded.split(' ').any(|word| path.contains(word)),
            "{path}"
        );
    }
}

#[test]
fn answers_lose_their_tokens_and_other_repositories_contents() {
    let Some(scene) = Scene::start() else { return };
    let (name, other) = (&scene.repo.name, &scene.other.name);
    let parent = scene.github.state().repository(other).cloned();
    scene
        .github
        .state()
        .find(name, Kind::Repository, name)
        .unwrap()["parent"] = parent.into();
    for (path, shown) in [
        ("", other.as_str()),
        ("/pulls", "granted"),
        ("/contents/src", "/main/README.md"),
        ("/issues/1/timeline", "It breaks."),
    ] {
        let text = scene
            .get(&format!("/repos/{name}{path}"))
            .is(200)
            .says(shown)
            .text();
        for hidden in [TEMPORARY, "Hidden", &format!("All about {other}")] {
            assert!(!text.contains(hidden), "{path}: {text}");
        }
    }
    let raw = |path| {
        scene.agent.curl(&format!(
            "-H 'Accept: application/vnd.github.raw+json' {}/contents/{path}",
            scene.github.api(&scene.repo)
        ))
    };
    assert_eq!(raw("README.md").text(), "Hello\n");
    assert!(!raw("src").is(200).text().contains(TEMPORARY));
    scene
        .get(&format!("/repos/{name}/compare/main...acme:granted"))
        .is(200);
    scene
        .get(&format!("/repos/{name}/compare/main...rival:main"))
        .refused("repo_not_granted");
}

#[test]
fn a_repositorys_id_means_what_its_name_does() {
    let Some(scene) = Scene::start() else { return };
    let id = |repo: &Repo| scene.github.held(repo, Kind::Repository)[0]["id"].clone();
    let (own, other) = (id(&scene.repo), id(&scene.other));
    scene
        .get(&format!("/repositories/{own}/issues?per_page=1&page=2"))
        .says("Second");
    scene
        .get(&format!("/repositories/{own}/hooks"))
        .refused("request_not_granted");
    let refusal = scene
        .get(&format!("/repositories/{other}/issues"))
        .refused("repo_not_granted");
    assert!(!refusal.text().contains(&scene.other.name));
    assert!(!scene.has_been_asked_about(&scene.other));
}

#[test]
fn a_search_is_held_to_the_granted_repositories() {
    let Some(scene) = Scene::start() else { return };
    for query in ["breaks", "a+OR+b", &format!("repo:{}", scene.repo.name)] {
        assert_eq!(
            scene.get(&format!("/search/issues?q={query}")).json()["total_count"],
            4
        );
    }
    for query in [
        "org:acme",
        &format!("a+OR+repo:{}", scene.other.name),
        &format!("a&q=repo:{}", scene.other.name),
    ] {
        scene
            .get(&format!("/search/issues?q={query}"))
            .refused("repo_not_granted");
    }
    assert!(!scene.has_been_asked_about(&scene.other));
}

#[test]
fn files_download_through_their_redirects() {
    let Some(scene) = Scene::start() else { return };
    let (name, api) = (&scene.repo.name, scene.github.api(&scene.repo));
    for url in [
        format!("raw.githubusercontent.com/{name}/rival:main/README.md"),
        format!("codeload.github.com/{name}/tar.gz/rival:main"),
        format!("codeload.github.com/{name}/zip/refs/heads/rival:main"),
        format!("github.com/{name}/archive/refs/heads/rival:main.zip"),
    ] {
        scene
            .agent
            .curl(&format!("https://{url}"))
            .refused("repo_not_granted");
    }
    let log = format!("https://{STORE}/{name}/job-log?signature=good");
    scene
        .agent
        .curl(&format!("'{log}'"))
        .refused("host_not_granted");
    for (url, then, expected) in [
        (format!("{api}/actions/jobs/1/logs"), "cat", LOG),
        (format!("{api}/actions/artifacts/1/zip"), "head -c2", "PK"),
        (format!("{api}/releases/assets/1"), "cat", "an asset"),
        (format!("{api}/tarball/main"), "tar tz", "README.md"),
        (
            format!("https://github.com/{name}/archive/main.tar.gz"),
            "tar tz",
            "README.md",
        ),
        (
            format!("https://github.com/{name}/releases/download/v1/tool"),
            "cat",
            "an asset",
        ),
        (
            format!("https://github.com/{name}/pull/3.diff"),
            "tail -1",
            "+more",
        ),
        (
            format!("https://raw.githubusercontent.com/{name}/main/README.md"),
            "cat",
            "Hello",
        ),
    ] {
        assert_eq!(
            scene.agent.ok(&format!("curl -sSfL {url} | {then}")),
            expected,
            "{url}"
        );
    }
}

#[test]
fn the_api_version_passes_and_the_clients_credential_does_not() {
    let Some(scene) = Scene::start() else { return };
    let headers =
        "-H 'X-GitHub-Api-Version: 2022-11-28' -H 'Authorization: token mine' -H 'User-Agent:'";
    scene
        .agent
        .curl(&format!("{headers} {}", scene.github.api(&scene.repo)))
        .is(200);
    let sent = scene.github.mock.seen().pop().unwrap();
    assert_eq!(header(&sent, "x-github-api-version"), "2022-11-28");
}

#[test]
fn public_repositories_are_read_with_no_credential() {
    let Some(scene) = Scene::start() else { return };
    let (github, public) = (&scene.github, scene.github.repo());
    github
        .state()
        .find(&public.name, Kind::Repository, &public.name)
        .unwrap()["private"] = false.into();
    let id = &github.held(&public, Kind::Repository)[0]["id"];
    scene
        .agent
        .curl(&github.api(&public))
        .refused("repo_not_granted");

    let agent = GitHub::grant(
        &scene.broker,
        &format!("read_public = ['github']\n{}", scene.repo.read_rules()),
    );
    agent.curl(&github.api(&scene.repo)).is(200);
    agent.curl(&github.api(&public)).says("All about");
    agent
        .curl(&format!("https://api.github.com/repositories/{id}"))
        .says("All about");
    agent
        .curl(&format!(
            "https://raw.githubusercontent.com/{}/main/README.md",
            public.name
        ))
        .says("Hello");
    agent.clone_repo(&public);
    agent.curl(&github.api(&scene.other)).is(404);
    agent
        .curl(&format!(
            "-d '{{\"title\":\"Hi\"}}' {}/issues",
            github.api(&public)
        ))
        .refused("repo_not_granted");
    for request in github.mock.seen() {
        let is_granted = request.uri().path().contains(&scene.repo.name);
        assert_eq!(
            request.headers().contains_key("authorization"),
            is_granted,
            "{}",
            request.uri()
        );
    }
}

#[test]
fn lfs_objects_go_to_and_from_a_store_on_another_host() {
    let Some(github) = GitHub::start().filter(|_| has("git-lfs")) else {
        return;
    };
    let (repo, _broker, agent) = github.scene("");
    let disk = github.state().disk.path(&format!("{}.git", repo.name));
    repo.meanwhile(&format!(
        "echo 'Big data' > big; git lfs pointer --file big > a.bin; echo '*.bin filter=lfs' > .gitattributes
         mv big {}/lfs-$(sed -n 's/oid sha256://p' a.bin); git add .; git commit -qm Data; git push -q",
        disk.display()
    ));
    agent.git("lfs install --local; git pull -q");
    assert_eq!(agent.ok("cat work/a.bin"), "Big data");
    agent.ok("echo New > work/b.bin");
    assert_eq!(Some(agent.push_work()), repo.tip(BRANCH));
    let stored = |name: &str| {
        let oid = agent.ok(&format!("sha256sum work/{name} | cut -c1-64"));
        ["", "-verify"]
            .map(|end| std::fs::read_to_string(disk.join(format!("lfs-{oid}{end}"))).ok())
    };
    assert!(matches!(stored("b.bin"), [Some(text), Some(_)] if text == "New\n"));

    let batch = format!(
        r#"{{"operation":"upload","objects":[{{"oid":"{}","size":1}}]}}"#,
        "0".repeat(64)
    );
    let answer = agent
        .curl(&format!(
            "{JSON} -d '{batch}' {}/info/lfs/objects/batch",
            repo.url
        ))
        .is(200);
    assert!(!answer.text().contains("RemoteAuth"), "{answer:?}");
    agent.ok(&format!("echo {} > work/c.bin", agent.token()));
    agent.commit();
    agent.git_fails(
        &format!("-c lfs.transfer.maxRetries=1 push origin HEAD:{BRANCH}"),
        &["secret_detected"],
    );
    assert_eq!(stored("c.bin"), [None, None]);
}

#[test]
fn another_github_may_be_declared_by_its_apis_address() {
    for host in ["github.example.test", "acme.ghe.com"] {
        let Some(github) = GitHub::at(host) else {
            return;
        };
        let (repo, _broker, agent) = github.scene("");
        assert_eq!(Some(agent.push_work()), repo.tip(BRANCH));
        agent.curl(&github.api(&repo)).is(200).says("All about");
        agent
            .curl(&github.api(&github.repo()))
            .refused("repo_not_granted");
        assert_eq!(agent.env["GH_HOST"], host);
    }
}
