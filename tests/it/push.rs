//! Real git through the broker. Each test runs against `git http-backend` and against Gitea.

use crate::support::*;

on_each_forge! {
    clone_push_and_push_again,
    another_repository_is_refused,
    a_grant_to_read_cannot_push,
    only_the_granted_branch_moves,
    a_branch_that_someone_else_moved_is_stale,
    a_large_push_from_a_shallow_clone_lands,
}

const PUSH: &str = "push origin HEAD:agent/fix";

fn clone_push_and_push_again(forge: &impl Forge) {
    let (repo, broker, agent) = forge.scene("");
    for _ in 0..2 {
        let id = agent.push_work();
        assert_eq!(repo.tip(BRANCH), Some(id));
    }
    agent.git(PUSH);
    assert_eq!(broker.outcomes(), ["push committed"; 2]);
    for version in [0, 2] {
        let git = format!("git -c protocol.version={version}");
        agent.ok(&format!("{git} clone -b {BRANCH} {} v{version}", repo.url));
    }
}

fn another_repository_is_refused(forge: &impl Forge) {
    let (_, _broker, agent) = forge.scene("");
    let other = forge.repo();
    let before = other.refs();
    agent.commit();
    let words = ["remote:", "repo_not_granted"];
    agent.git_fails(&format!("ls-remote {}", other.url), &words);
    agent.git_fails(&format!("push {} HEAD:{BRANCH}", other.url), &words);
    assert_eq!(other.refs(), before);
}

fn a_grant_to_read_cannot_push(forge: &impl Forge) {
    let (repo, broker) = (forge.repo(), Broker::start(&forge.service()));
    let agent = broker.grant(&repo.read_rules());
    agent.clone_repo(&repo);
    agent.commit();
    agent.git_fails(PUSH, &["remote:", "_not_granted"]);
    assert_eq!(repo.tip(BRANCH), None);
}

fn only_the_granted_branch_moves(forge: &impl Forge) {
    let (repo, broker, agent) = forge.scene("");
    repo.meanwhile("git push -q origin main:old");
    agent.push_work();
    let (before, next) = (repo.refs(), agent.commit());

    let words = ["[remote rejected]", "ref_not_granted", BRANCH];
    for refs in [
        "HEAD:main",
        "HEAD:agent/fix2",
        "HEAD:Agent/Fix",
        "HEAD:refs/tags/agent/fix",
        "HEAD:refs/for/main/topic",
        "HEAD:refs/notes/commits",
        ":old",
        ":agent/fix",
        "HEAD:agent/fix HEAD:main",
        "HEAD:agent/fix HEAD:refs/tags/v1",
        "HEAD:agent/fix :old",
    ] {
        agent.git_fails(&format!("push origin {refs}"), &words);
    }
    agent.git_fails(&format!("{PUSH} -o repo.private=false"), &["option"]);
    assert_eq!(repo.refs(), before);
    assert_eq!(broker.outcomes(), ["push committed"]);
    broker.audited("code", "ref_not_granted");

    agent.git(PUSH);
    assert_eq!(repo.tip(BRANCH), Some(next));
}

fn a_branch_that_someone_else_moved_is_stale(forge: &impl Forge) {
    let (repo, broker, agent) = forge.scene("");
    agent.push_work();
    repo.advance(BRANCH);
    let theirs = repo.tip(BRANCH);
    let words = ["[remote rejected]", "stale_revision"];
    agent.commit();
    agent.git_fails(&format!("{PUSH} --force"), &words);
    agent.git(&format!("pull --rebase origin {BRANCH}"));
    agent.git_fails(PUSH, &words);
    assert_eq!(repo.tip(BRANCH), theirs);

    let attempt = broker.grant(&repo.rules());
    attempt.clone_repo(&repo);
    attempt.git(&format!("checkout {BRANCH}"));
    let id = attempt.push_work();
    assert_eq!(repo.tip(BRANCH), Some(id));
}

/// Past 1 MiB git probes with an empty POST and then sends chunks, here after `shallow` lines.
fn a_large_push_from_a_shallow_clone_lands(forge: &impl Forge) {
    let (repo, broker) = (forge.repo(), Broker::start(&forge.service()));
    repo.advance("main");
    let agent = broker.grant(&(repo.rules() + "max = 1"));
    agent.ok(&format!("git clone --depth 1 {} work", repo.url));
    agent.ok("head -c 1500000 /dev/urandom > work/noise");
    let id = agent.push_work();
    assert_eq!(repo.tip(BRANCH), Some(id));
}

#[test]
fn a_forbidden_command_stops_a_push_wherever_it_stands() {
    let server = GitServer::start();
    let (repo, _broker, agent) = server.scene("");
    let (main, new, zero) = (agent.git("rev-parse @"), agent.commit(), "0".repeat(40));
    let pack = agent.run("cd work; printf '@\\n^@~\\n' | git pack-objects --revs --stdout");
    let send = |commands: &[&str]| {
        let mut body = String::new();
        for (index, command) in commands.iter().enumerate() {
            let capabilities = if index == 0 { "\0report-status" } else { "" };
            body += &format!(
                "{:04x}{command}{capabilities}",
                command.len() + capabilities.len() + 4
            );
        }
        agent.write("body", [body.as_bytes(), b"0000", &pack.stdout].concat());
        let media_type = "-H 'Content-Type: application/x-git-receive-pack-request'";
        let url = &repo.url;
        agent.curl(&format!(
            "{media_type} --data-binary @body {url}/git-receive-pack"
        ))
    };
    let granted = format!("{zero} {new} refs/heads/{BRANCH}");
    for forbidden in [
        format!("{main} {new} refs/heads/main"),
        format!("{zero} {new} refs/tags/v1"),
        format!("{main} {zero} refs/heads/main"),
    ] {
        for commands in [[&*granted, &forbidden], [&forbidden, &granted]] {
            let report = send(&commands).says("ref_not_granted").text();
            assert_eq!(report.matches("ng refs/").count(), 2, "{report}");
        }
    }
    send(&[&granted, &granted]);
    assert_eq!(server.mock.writes(), 0);
    send(&[&granted]).says("ok refs/heads/agent/fix");
    assert_eq!(repo.tip(BRANCH), Some(new));
}

#[test]
fn a_branch_that_appeared_after_the_grant_is_stale() {
    let server = GitServer::start();
    let (repo, _broker, agent) = server.scene("");
    repo.meanwhile(&format!("git push -q origin main:{BRANCH}"));
    agent.commit();
    agent.git_fails(PUSH, &["stale_revision"]);
    assert_eq!(repo.tip(BRANCH), repo.tip("main"));
}

#[test]
fn a_grant_can_pin_the_expected_revision() {
    let server = GitServer::start();
    let (repo, broker) = (server.repo(), Broker::start(&server.service()));
    repo.meanwhile(&format!("git push -q origin main:{BRANCH}"));
    let rules = format!("{}expect = '{}'", repo.rules(), repo.tip(BRANCH).unwrap());
    let [first, second] = ["first", "second"].map(|task| broker.grant_to(task, &rules));
    first.clone_repo(&repo);
    let id = first.push_work();
    second.clone_repo(&repo);
    second.git(&format!("checkout {BRANCH}"));
    second.commit();
    second.git_fails(PUSH, &["stale_revision"]);
    assert_eq!(repo.tip(BRANCH), Some(id));
}

#[test]
fn a_grant_to_push_needs_its_repository() {
    let server = GitServer::start();
    let (mut repo, broker) = (server.repo(), Broker::start(&server.service()));
    repo.name = "acme/missing".into();
    broker
        .0
        .write("grant.toml", format!("task = 't'\n{}", repo.rules()));
    broker.cli_fails("grant issue grant.toml", &["acme/missing"]);
}

#[test]
fn the_budget_and_the_expected_revision_survive_a_crash() {
    let server = GitServer::start();
    let (repo, broker, agent) = server.scene("max = 2");
    agent.push_work();
    broker.restart();
    let last = agent.push_work();
    agent.commit();
    agent.git_fails(PUSH, &["[remote rejected]", "budget_exhausted"]);
    assert_eq!(repo.tip(BRANCH), Some(last));
}

#[test]
fn a_push_that_the_server_declines_costs_nothing() {
    let server = GitServer::start();
    let (repo, broker, agent) = server.scene("max = 1");
    let hook = "\"$(git remote get-url origin)/hooks/pre-receive\"";
    repo.meanwhile(&format!(
        "printf '#!/bin/sh\\necho Frozen; false' > {hook}; chmod +x {hook}"
    ));
    let id = agent.commit();
    agent.git_fails(PUSH, &["remote: Frozen", "hook declined"]);
    repo.meanwhile(&format!("rm {hook}"));
    agent.git(PUSH);
    assert_eq!(repo.tip(BRANCH), Some(id));
    assert_eq!(broker.outcomes(), ["push failed", "push committed"]);
}

#[test]
fn a_push_whose_answer_is_lost_is_an_ordinary_success() {
    let server = GitServer::start();
    let (repo, broker, agent) = server.scene("");
    for fault in [Fault::LoseAnswer, Fault::Status(502), Fault::None] {
        server.mock.fail(fault);
        let id = agent.push_work();
        assert_eq!(repo.tip(BRANCH), Some(id));
    }
    assert_eq!(broker.outcomes(), ["push committed"; 3]);
}

#[test]
fn work_goes_on_after_a_crash_in_mid_push() {
    for fault in [Fault::LoseAnswer, Fault::LoseRequest] {
        let server = GitServer::start();
        let (repo, broker, agent) = server.scene("");
        agent.commit();
        server
            .mock
            .hold(fault, || agent.git_fails(PUSH, &[]), || broker.restart());
        agent.git(PUSH);
        let id = agent.push_work();
        assert_eq!(repo.tip(BRANCH), Some(id));
    }
}
