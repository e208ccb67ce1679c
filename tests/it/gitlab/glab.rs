//! Real glab, with the environment that `grant issue` gives.

use serde_json::json;

use super::{RULES, visible};
use crate::support::*;

/// The two variables only keep glab from calling home.
const GLAB: &str = "cd work; GLAB_CHECK_UPDATE=false GLAB_SEND_TELEMETRY=false glab";
const CREATE: &str = "mr create --title Fix --description 'At last.' --yes";

#[track_caller]
fn glab(agent: &Agent, arguments: &str, words: &[&str]) {
    let output = agent.ok(&format!("{GLAB} {arguments}"));
    for word in words {
        assert!(output.contains(word), "no {word:?} in:\n{output}");
    }
}

/// glab wraps an error to the width of a terminal.
#[track_caller]
fn refused(agent: &Agent, arguments: &str, code: &str, reason: &str) {
    let ran = agent.run(&format!("{GLAB} {arguments}"));
    let squeezed = |text: &str| String::from_iter(text.split_whitespace());
    let says = |words| squeezed(&ran.text).contains(&squeezed(words));
    assert!(!ran.succeeded && says(code) && says(reason), "{}", ran.text);
}

fn scene(gitlab: &GitLab) -> Option<(Repo, Broker, Agent)> {
    let (repo, broker, agent) = has("glab").then(|| gitlab.work(RULES))?;
    agent.git(&format!("checkout -q {BRANCH}"));
    Some((repo, broker, agent))
}

#[test]
fn a_merge_request_is_opened_discussed_changed_and_closed() {
    let gitlab = GitLab::start();
    let Some((repo, _broker, agent)) = scene(&gitlab) else {
        return;
    };
    let options = "--draft --label bug --reviewer reviewer --remove-source-branch";
    glab(
        &agent,
        &format!("{CREATE} {options}"),
        &["merge_requests/1"],
    );
    glab(&agent, "mr note 1 --message 'Please look.'", &[]);
    glab(
        &agent,
        "mr view --comments",
        &["Draft: Fix", "Please look."],
    );
    glab(&agent, "mr list", &["!1"]);
    glab(&agent, "mr update 1 --label docs --unlabel bug", &[]);
    glab(&agent, "mr update 1 --ready --description Better.", &[]);

    let writes = gitlab.mock.writes();
    let no = "request_not_granted";
    refused(&agent, "mr merge 1 --yes", no, "may not merge");
    refused(&agent, "mr approve 1", no, "No grant allows approving");
    refused(
        &agent,
        "mr update 1 --label deploy",
        no,
        "the label \"deploy\"",
    );
    refused(&agent, "mr update 1 --reviewer outsider", no, "outsider");
    refused(
        &agent,
        "mr update 1 --assignee outsider",
        no,
        "assignee_ids",
    );
    assert_eq!(gitlab.mock.writes(), writes);

    glab(&agent, "mr close 1", &[]);
    let held = gitlab.get(&repo, "/merge_requests/1");
    let names = [
        "title",
        "description",
        "labels",
        "state",
        "remove_source_branch",
    ];
    assert_eq!(fields(&held, &names), "Fix Better. [docs] closed null");
    assert_eq!(held["reviewers"][0]["username"], "reviewer");
}

#[test]
fn issues_are_read_opened_and_discussed() {
    let gitlab = GitLab::start();
    let Some((repo, _broker, agent)) = scene(&gitlab) else {
        return;
    };
    gitlab.post(&repo, "/issues", json!({"title": "Theirs"}));
    let create = "issue create --title Later --description 'To do.' --label bug --yes";
    glab(&agent, create, &["issues/3"]);
    glab(&agent, "issue note 1 --message 'On it.'", &[]);
    glab(&agent, "issue update 1 --label docs", &[]);
    glab(
        &agent,
        "issue view 1 --comments",
        &["It breaks", "docs", "On it."],
    );
    glab(&agent, "issue list", &["It breaks", "Theirs", "Later"]);

    let no = "request_not_granted";
    refused(&agent, "issue note 2 -m Hello", no, "may not comment on #2");
    refused(&agent, "issue close 1", no, "No grant allows changing #1");
    let other = format!("issue list --repo {}", gitlab.repo().url);
    refused(&agent, &other, "repo_not_granted", "This task may not use");
    assert_eq!(gitlab.get(&repo, "/issues/2/notes"), json!([]));
    assert_eq!(gitlab.get(&repo, "/issues/1")["state"], "opened");
}

#[test]
fn a_failed_job_is_found_read_and_retried() {
    let gitlab = GitLab::start();
    let Some((repo, _broker, agent)) = scene(&gitlab) else {
        return;
    };
    let [on_main, own] = ["main", BRANCH].map(|name| gitlab.run(&repo, name, false));
    glab(&agent, "ci list", &[&format!("#{own}"), "failed"]);
    glab(&agent, "ci get", &[BRANCH, "tests"]);
    agent.fails(&format!("{GLAB} ci status"), &["Pipeline state: failed"]);
    glab(&agent, &format!("ci trace {own}"), &["1 test failed"]);
    glab(&agent, &format!("ci retry tests --branch {BRANCH}"), &[]);
    let retry = format!("ci retry {on_main}");
    refused(&agent, &retry, "ref_not_granted", "not of main");
    let variables = "ci get --with-variables";
    refused(
        &agent,
        variables,
        "request_not_granted",
        "No grant allows GET",
    );
    let retries = |id| gitlab.get(&repo, &format!("/jobs/{id}"))["retries"].clone();
    assert_eq!([retries(on_main), retries(own)], [0, 1]);
}

#[test]
fn six_attempts_after_502s_make_one_merge_request() {
    let gitlab = GitLab::start();
    let Some((repo, _broker, agent)) = scene(&gitlab) else {
        return;
    };
    // Five times the broker's look-up fails, and glab gets a 502. The sixth time GitLab gives it.
    gitlab.fail_reads("/api/v4/users/3", 5);
    gitlab.mock.fail(Fault::Status(502));
    glab(
        &agent,
        &format!("{CREATE} --reviewer reviewer"),
        &["merge_requests/1"],
    );
    let lines = gitlab.mock.lines();
    let count = |end: &str| lines.iter().filter(|line| line.ends_with(end)).count();
    assert_eq!((count("/users/3"), count("/merge_requests")), (6, 1));
    assert!(gitlab.get(&repo, "/merge_requests")[1].is_null());
}

#[test]
fn a_write_that_is_answered_502_and_repeated_makes_one_object() {
    let gitlab = GitLab::start();
    let Some((repo, broker, agent)) = scene(&gitlab) else {
        return;
    };
    let issue = "issue create --title Later --description Soon. --yes";
    for write in [CREATE, "mr note 1 --message Once.", issue] {
        gitlab.mock.fail(Fault::Status(502));
        (0..2).for_each(|_| glab(&agent, write, &[]));
    }
    let held = |path| gitlab.get(&repo, path).as_array().unwrap().clone();
    let notes = held("/merge_requests/1/notes");
    assert_eq!((notes.len(), visible(&notes[0]["body"])), (1, "Once."));
    assert_eq!(
        (held("/merge_requests").len(), held("/issues").len()),
        (1, 2)
    );

    // An edit leaves no marker to look for, but is safe to send again.
    let edit = "mr update 1 --title Better";
    gitlab.mock.fail(Fault::Status(502));
    agent.run(&format!("{GLAB} {edit}"));
    glab(&agent, edit, &[]);
    assert!(
        broker
            .effects()
            .iter()
            .all(|effect| effect["state"] == "committed")
    );
}

#[test]
fn glab_finds_gitlab_com_and_an_instance_below_a_path() {
    if !has("glab") {
        return;
    }
    let (public, below) = (
        GitLab::at("gitlab.com", ""),
        GitLab::at("example.test", "/code"),
    );
    let is_built_in = |line: &&str| line.starts_with("connect_to") || line.starts_with("ca_file");
    let built_in = Vec::from_iter(public.service().lines().filter(is_built_in)).join("\n");
    let mut site = Site::new(&format!("{}[services.gitlab]\n{built_in}", below.service()));
    site.0.env.insert("GITLAB_TOKEN".into(), CANARY.clone());
    let broker = Broker::start_at(site);
    for (gitlab, service) in [(public, "'gitlab'"), (below, "'forge'")] {
        let repo = gitlab.repo();
        let agent = broker.grant_to(
            &repo.name,
            &(repo.rules() + RULES).replace("'forge'", service),
        );
        agent.clone_repo(&repo);
        agent.git(&format!("checkout -q -b {BRANCH}"));
        agent.commit();
        glab(&agent, &format!("{CREATE} --push"), &["merge_requests/1"]);
        assert_eq!(gitlab.get(&repo, "/merge_requests/1")["title"], "Fix");
    }
}
