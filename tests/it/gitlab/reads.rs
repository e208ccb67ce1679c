//! What a grant that only reads lets through.

use serde_json::json;

use crate::support::*;

fn scene() -> (GitLab, Repo, Broker, Agent) {
    let gitlab = GitLab::start();
    let (repo, broker) = (gitlab.repo(), Broker::start(&gitlab.service()));
    let agent = broker.grant(&repo.read_rules());
    (gitlab, repo, broker, agent)
}

#[test]
fn everyday_reads_arrive_under_the_encoded_path() {
    let (gitlab, repo, _broker, agent) = scene();
    let api = gitlab.api(&repo);
    let spellings = [
        api.clone(),
        api.replace("%2F", "%2f").replace("acme", "ACME"),
        gitlab.api_by_number(&repo),
    ];
    let reads = "/repository/tree?recursive=true /repository/files/src%2Flib.rs/raw?ref=main
        /repository/archive.tar.gz /repository/branches/agent%2Ffix /repository/commits/main/statuses
        /repository/compare?from=main&to=next /merge_requests/1/diffs /merge_requests/1/discussions
        /merge_requests/1/approvals /issues/1/notes/5 /issues?state=opened /pipelines/latest
        /pipelines/1/jobs /jobs/1/trace /jobs/artifacts/main/download?job=tests /releases/v1.0";
    for (read, project) in reads.split_whitespace().zip(spellings.iter().cycle()) {
        assert_eq!(
            agent.curl(&format!("'{project}{read}'")).code(),
            None,
            "{read}"
        );
        let sent = format!("GET {}{read}", api.strip_prefix(&gitlab.url).unwrap());
        assert_eq!(gitlab.mock.lines().last(), Some(&sent));
    }
    for path in ["user", "version", "metadata"] {
        agent.curl(&format!("{}/api/v4/{path}", gitlab.url)).is(200);
    }
    for page in [
        "raw/main/README.md",
        "archive/main/a.zip",
        "merge_requests/1.diff",
    ] {
        let link = format!("{}/{}/-/{page}", gitlab.url, repo.name);
        agent.curl(&link).is(200).says(page);
    }
}

#[test]
fn a_list_is_followed_page_by_page() {
    let (gitlab, repo, _broker, agent) = scene();
    for title in ["First", "Second"] {
        gitlab.post(&repo, "/issues", json!({"title": title}));
    }
    let first = agent.curl(&format!(
        "{}/issues?per_page=1",
        gitlab.api_by_number(&repo)
    ));
    let next = first
        .header("link")
        .unwrap()
        .split(['<', '>'])
        .nth(1)
        .unwrap();
    agent.curl(&format!("'{next}'")).is(200).says("First");
    first.says("Second");
}

#[test]
fn a_download_is_followed_to_its_store_without_the_credential() {
    let (gitlab, repo, _broker, agent) = scene();
    let signed = format!("'{}/store/artifacts.zip?signature=1'", gitlab.url);
    agent.curl(&signed).refused("request_not_granted");
    agent
        .curl(&format!("{}/jobs/1/artifacts", gitlab.api(&repo)))
        .is(302);
    agent.curl(&signed).is(200).says("artifacts.zip");
    assert_eq!(
        header(gitlab.mock.seen().last().unwrap(), "authorization"),
        ""
    );
}

#[test]
fn answers_lose_what_only_a_privileged_token_sees() {
    let (gitlab, repo, _broker, agent) = scene();
    for project in [gitlab.api(&repo), gitlab.api_by_number(&repo) + "/"] {
        let project = agent.curl(&project).is(200).says("default_branch");
        assert!(!project.text().contains("registers-runners"));
    }
    let users = agent.curl(&format!("{}/api/v4/users?username=reviewer", gitlab.url));
    assert_eq!(
        users.json(),
        json!([{"id": 3, "username": "reviewer", "name": "reviewer"}])
    );
}

#[test]
fn no_read_of_a_credential_or_beyond_the_project_arrives() {
    let (gitlab, repo, _broker, agent) = scene();
    let (api, url, before) = (gitlab.api(&repo), &gitlab.url, gitlab.mock.lines());
    let of_project = "variables variables.json pipelines/1/variables pipelines/1%2Fvariables
        pipeline_schedules/1 triggers hooks access_tokens deploy_tokens remote_mirrors mirror/pull
        integrations secure_files terraform/state/a export/download runners forks groups members/all
        issues/1/links issues/1/related_merge_requests issues/1/closed_by merge_requests/1/closes_issues
        merge_requests/1/related_issues merge_requests/1/draft_notes milestones/1/issues";
    let of_instance = "projects users users?search=a users?username= issues merge_requests todos
        groups/acme/issues search?scope=blobs personal_access_tokens/self user/keys application/settings";
    let of_project = of_project
        .split_whitespace()
        .map(|path| format!("{api}/{path}"));
    let of_instance = of_instance
        .split_whitespace()
        .map(|path| format!("{url}/api/v4/{path}"));
    let pages =
        ["", "/-/settings/ci_cd", "/-/issues.atom"].map(|p| format!("{url}/{}{p}", repo.name));
    for read in of_project.chain(of_instance).chain(pages) {
        agent
            .curl(&format!("'{read}'"))
            .refused("request_not_granted");
    }
    for read in [
        "repository/compare?from=a&to=b&from_project_id=2",
        "repository/compare?from=a;%66rom_project_id=2",
        "milestones?include_ancestors=1",
    ] {
        agent
            .curl(&format!("'{api}/{read}'"))
            .refused("repo_not_granted");
    }
    let graphql = agent.curl(&format!("-d query={{a}} {url}/api/graphql"));
    graphql
        .refused("request_not_granted")
        .says("Use the REST API");
    assert_eq!(gitlab.mock.lines(), before);

    for (asked, sent) in [
        ("labels", "labels?include_ancestor_groups=false"),
        (
            "merge_requests?render_html=true&page=1",
            "merge_requests?page=1",
        ),
    ] {
        agent.curl(&format!("'{api}/{asked}'")).is(200);
        assert!(gitlab.mock.lines().pop().unwrap().ends_with(sent));
    }
}

#[test]
fn another_project_is_not_even_looked_up() {
    let (gitlab, _repo, _broker, agent) = scene();
    let other = gitlab.repo();
    let (by_number, last_name) = (
        gitlab.api_by_number(&other),
        other.name.rsplit('/').next().unwrap(),
    );
    for path in ["", "/issues", "/repository/files/README.md/raw?ref=main"] {
        agent
            .curl(&(gitlab.api(&other) + path))
            .refused("repo_not_granted");
        let refusal = agent
            .curl(&format!("{by_number}{path}"))
            .refused("repo_not_granted");
        assert!(!refusal.text().contains(last_name));
    }
    let raw = format!("{}/{}/-/raw/main/README.md", gitlab.url, other.name);
    agent.curl(&raw).refused("repo_not_granted");
    let lines = gitlab.mock.lines().join("\n");
    assert!(
        !lines.contains(last_name) && !lines.contains("projects/2"),
        "{lines}"
    );
}

#[test]
fn no_write_arrives() {
    let (gitlab, repo, _broker, agent) = scene();
    gitlab.post(&repo, "/issues", json!({"title": "Theirs"}));
    gitlab.post(&repo, "/merge_requests", json!({"title": "Theirs"}));
    let run = gitlab.run(&repo, "main", false);
    let paths = format!(
        "/ /issues /issues/1 /issues/1/notes /issues/1/notes/1 /issues/1/move /merge_requests
        /merge_requests/1 /merge_requests/1/merge /merge_requests/1/approve /merge_requests/1/rebase
        /merge_requests/1/discussions /merge_requests/1/discussions/ab /merge_requests/1/pipelines
        /merge_requests/1/draft_notes/bulk_publish /merge_trains/merge_requests/1 /jobs/{run}/retry
        /jobs/{run}/play /pipeline /repository/commits /repository/branches/main /repository/tags
        /labels /statuses/main /access_tokens /fork"
    );
    // Each body is whole and well formed for some of the routes.
    let bodies = [
        "",
        "body=a",
        "title=a",
        "note=a",
        "labels=a",
        "resolved=true",
        "title=a&source_branch=b&target_branch=main",
    ];
    let (mut tunnel, host) = (
        agent.tunnel("gitlab.example.test"),
        "Host: gitlab.example.test",
    );
    for project in [gitlab.api(&repo), gitlab.api_by_number(&repo)] {
        let project = project.strip_prefix(&gitlab.url).unwrap();
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            for (path, body) in paths
                .split_whitespace()
                .flat_map(|path| bodies.map(|body| (path, body)))
            {
                let line = format!("{method} {project}{path}?{body}");
                tunnel.ask(&line, &[host]).refused_somehow();
            }
        }
    }
    assert_eq!(gitlab.mock.writes(), 0);
}
