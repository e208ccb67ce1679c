//! Merges on a real Gitea, judged by where main ends up.

use serde_json::{Value, json};

use super::RULES;
use crate::support::*;

const TESTS: &str = "checks = ['tests']";

/// The task has pushed `revision`, and opened pull request 1.
struct Scene {
    work: Work,
    revision: String,
    main: Option<String>,
}

impl Scene {
    fn on(gitea: Option<Gitea>, rules: &str) -> Option<Self> {
        let gitea = gitea?;
        let (repo, broker, agent) = gitea.scene(&format!("{RULES}{rules}"));
        let (revision, main) = (agent.push_work(), repo.tip("main"));
        let work = Work {
            agent,
            broker,
            repo,
            gitea,
        };
        work.post("/pulls", PULL).is(201);
        Some(Self {
            work,
            revision,
            main,
        })
    }

    fn vouch(&self, revision: &str) {
        self.work.broker.approve(revision, "reviewer-1");
        self.work.broker.attest(revision, "tests", "pass");
    }

    fn merge(&self) -> Reply {
        self.merge_with(r#"{"Do":"merge"}"#)
    }

    /// Gitea turns a merge down while it works out whether there are conflicts.
    fn merge_with(&self, body: &str) -> Reply {
        eventually("Gitea to check the pull request", || {
            let reply = self.work.post("/pulls/1/merge", body);
            (!reply.text().contains("Please try again later")).then_some(reply)
        })
    }

    fn wait_until_mergeable(&self) {
        eventually("Gitea to check the pull request", || {
            (self.pull()["mergeable"] == true).then_some(())
        });
    }

    fn pull(&self) -> Value {
        self.work.gitea.get(&self.work.repo, "/pulls/1")
    }

    #[track_caller]
    fn is_stopped(&self, code: &str, words: &str) {
        self.merge().refused(code).says(words);
        assert_eq!(self.work.repo.tip("main"), self.main);
    }

    /// Main has gained one commit, the merge of this revision.
    #[track_caller]
    fn has_merged(&self, revision: &str) {
        self.work.agent.git("fetch -q");
        let parents = self.work.agent.git("log -1 --format=%P origin/main");
        assert_eq!(
            parents,
            format!("{} {revision}", self.main.as_ref().unwrap())
        );
        crate::record::verified(&self.work.broker, "t");
        let outcomes = self.work.broker.outcomes();
        assert_eq!(
            outcomes
                .iter()
                .filter(|it| *it == "merge committed")
                .count(),
            1
        );
    }

    /// Gives the name of a new collaborator.
    fn colleague(&self) -> String {
        let (gitea, user) = (&self.work.gitea, self.work.gitea.add_user());
        let path = format!("/repos/{}/collaborators/{user}", self.work.repo.name);
        gitea.send("PUT", &path, json!({"permission": "write"}));
        user
    }

    fn post_as(&self, user: &str, path: &str, body: Value) -> Value {
        let path = format!("/repos/{}{path}?sudo={user}", self.work.repo.name);
        self.work.gitea.send("POST", &path, body).json()
    }

    fn regrant(&mut self, rules: &str) {
        let rules = format!("{}{RULES}{rules}", self.work.repo.rules());
        self.work.agent = self.work.broker.grant(&rules);
        self.work.agent.clone_repo(&self.work.repo);
    }
}

#[test]
fn the_approved_revision_merges_once_and_nothing_else_does() {
    let Some(scene) = Scene::on(Gitea::find(), TESTS) else {
        return;
    };
    let (broker, earlier) = (&scene.work.broker, &scene.revision);
    broker.attest(earlier, "tests", "pass");
    scene.is_stopped("approval_required", "0 given");

    broker.approve(earlier, "reviewer-1");
    let revision = &scene.work.agent.push_work();
    scene.is_stopped("approval_required", &revision[..12]);
    let pinned = json!({"Do": "merge", "head_commit_id": earlier}).to_string();
    scene.merge_with(&pinned).refused("stale_revision");

    broker.approve(revision, "reviewer-1");
    scene.is_stopped("evidence_missing", "has not been attested");
    broker.attest(revision, "lint", "pass");
    scene.is_stopped("evidence_missing", "has not been attested");
    broker.attest(revision, "tests", "pass");
    broker.attest(revision, "tests", "fail");
    scene.is_stopped("evidence_missing", "failed");

    broker.attest(revision, "tests", "pass");
    broker.cli(&format!(
        "approvals withdraw --task t --revision {revision}"
    ));
    scene.is_stopped("approval_required", "0 given");

    broker.approve(revision, "reviewer-1");
    broker.restart();
    let bodies = [
        r#"{"Do":"merge"}"#,
        r#"{"do":"merge","MergeTitleField":"Again"}"#,
    ];
    let replies = race(6, |worker| scene.merge_with(bodies[worker % 2]).is(200));
    assert_eq!(replies.iter().filter(|reply| !reply.replayed()).count(), 1);
    scene.has_merged(revision);
    assert!(scene.merge().is(200).replayed());
    let keyed = scene.work.posting("/pulls/1/merge", bodies[0]);
    let keyed = scene
        .work
        .agent
        .curl(&format!("-H 'Idempotency-Key: k' {keyed}"));
    keyed.refused("request_not_granted").says("already");
    assert!(broker.cli("approvals list").contains("Nothing waits"));
}

#[test]
fn a_branch_that_someone_else_moves_is_not_merged() {
    let Some(scene) = Scene::on(Gitea::relayed(), TESTS) else {
        return;
    };
    let (repo, relay) = (&scene.work.repo, scene.work.gitea.relay());
    scene.vouch(&scene.revision);
    scene.wait_until_mergeable();
    // Past every check of ours, and not yet at the forge.
    let asked = r#"{"Do":"merge","merge_when_checks_succeed":true,"force_merge":true}"#;
    let meanwhile = || {
        repo.advance(BRANCH);
        eventually("Gitea to notice", || {
            (repo.refs().get("refs/pull/1/head") != Some(&scene.revision)).then_some(())
        });
        scene.wait_until_mergeable();
    };
    let reply = relay.hold(
        Fault::Delay,
        || scene.work.post("/pulls/1/merge", asked),
        meanwhile,
    );
    assert!(
        reply.code().is_none() && [405, 409].contains(&reply.status),
        "{reply:?}"
    );
    let sent = relay
        .seen()
        .into_iter()
        .rfind(|it| it.uri().path().ends_with("/merge"));
    assert_eq!(
        serde_json::from_slice::<Value>(sent.unwrap().body()).unwrap(),
        json!({"Do": "merge", "head_commit_id": scene.revision, "delete_branch_after_merge": false})
    );
    assert_eq!(scene.work.broker.outcomes().last().unwrap(), "merge failed");
    scene.is_stopped("stale_revision", "someone else moved it");

    // The rejection gave the approval back.
    repo.meanwhile(&format!("git push -qf origin {}:{BRANCH}", scene.revision));
    eventually("the merge", || (scene.merge().status == 200).then_some(()));
    scene.has_merged(&scene.revision);
}

#[test]
fn a_changed_base_needs_a_new_revision_with_its_own_approval() {
    let Some(mut scene) = Scene::on(Gitea::find(), TESTS) else {
        return;
    };
    scene.vouch(&scene.revision);
    scene.work.repo.advance("main");
    scene.main = scene.work.repo.tip("main");
    scene.is_stopped("stale_base", "git pull --no-rebase origin main");

    let agent = &scene.work.agent;
    agent.git(&format!(
        "pull --no-rebase origin main && git push origin @:{BRANCH}"
    ));
    let revision = agent.git("rev-parse @");
    scene.is_stopped("approval_required", "0 given");
    scene.vouch(&revision);
    eventually("the merge", || (scene.merge().status == 200).then_some(()));
    scene.has_merged(&revision);
}

#[test]
fn every_method_leaves_exactly_the_approved_files_on_the_base() {
    for method in ["merge", "squash", "rebase"] {
        let Some(scene) = Scene::on(Gitea::find(), "") else {
            return;
        };
        let (agent, body) = (&scene.work.agent, json!({"Do": method}).to_string());
        // Only a merge commit keeps this file out of the revision.
        agent.ok(&format!(
            "cd work; git checkout -qb side; touch unseen.sh; git add .; git commit -qm Tidy
             git checkout -q main; git merge -q --no-ff -s ours side; git push -q origin @:{BRANCH}"
        ));
        let revision = agent.git("rev-parse @");
        scene.vouch(&revision);
        if method == "rebase" {
            scene
                .merge_with(&body)
                .refused("request_not_granted")
                .says("merge commits");
            assert_eq!(scene.work.repo.tip("main"), scene.main);
            continue;
        }
        eventually("the merge", || {
            (scene.merge_with(&body).status == 200).then_some(())
        });
        agent.git(&format!(
            "fetch -q && git diff --exit-code {revision} origin/main"
        ));
        let made = &scene.work.broker.effects().pop().unwrap()["made"];
        assert_eq!(made["revision"], json!(scene.work.repo.tip("main")));
    }
    let Some(scene) = Scene::on(Gitea::find(), "method = 'rebase'") else {
        return;
    };
    scene.vouch(&scene.revision);
    scene.merge().is(200);
    scene
        .work
        .agent
        .git("fetch -q && git diff --exit-code @ origin/main");
}

#[test]
fn a_commit_that_was_taken_off_the_base_does_not_come_back() {
    let Some(scene) = Scene::on(Gitea::find(), "") else {
        return;
    };
    let (repo, agent) = (&scene.work.repo, &scene.work.agent);
    repo.advance("main");
    agent.git(&format!(
        "pull -q --no-rebase origin main && git push -q origin @:{BRANCH}"
    ));
    scene.vouch(&agent.git("rev-parse @"));
    repo.meanwhile("git push -qf origin @~:main");
    scene.is_stopped("stale_base", "taken off main");
}

#[test]
fn a_request_is_approved_as_it_was_shown_and_a_rejection_covers_its_variants() {
    let Some(mut scene) = Scene::on(Gitea::find(), "") else {
        return;
    };
    let reviewer = scene.colleague();
    scene.regrant(&format!("approvers = ['{reviewer}']"));
    let (work, broker) = (&scene.work, &scene.work.broker);
    let ask = || scene.merge().refused("approval_required").json()["approval"].clone();
    let shown = ask();
    broker.cli(&format!("approve {shown}"));
    let retitle = work.posting("/pulls/1", r#"{"title":"Written later"}"#);
    work.agent.curl(&format!("-X PATCH {retitle}")).is(201);
    let later = ask();
    assert_ne!(later, shown);

    let review = || scene.post_as(&reviewer, "/pulls/1/reviews", json!({"event": "APPROVED"}));
    review();
    broker.cli(&format!("approvals reject {later}"));
    scene
        .merge_with(r#"{"Do":"squash"}"#)
        .refused("approval_required");
    assert_eq!(work.repo.tip("main"), scene.main);
    // Gitea's times are in whole seconds.
    eventually("a later review to count", || {
        review();
        (scene.merge().status == 200).then_some(())
    });
}

#[test]
fn a_fast_forward_does_not_go_round_the_forges_own_rules() {
    let Some(scene) = Scene::on(Gitea::find(), "method = 'fast-forward'") else {
        return;
    };
    let (work, reviewer) = (&scene.work, scene.colleague());
    let rule = json!({"rule_name": "main", "enable_push": true, "required_approvals": 1});
    scene.post_as(&work.gitea.user, "/branch_protections", rule);
    scene.vouch(&scene.revision);
    scene.merge().is(405);
    assert_eq!(work.repo.tip("main"), scene.main);
    scene.post_as(&reviewer, "/pulls/1/reviews", json!({"event": "APPROVED"}));
    scene.merge().is(200);
    assert_eq!(work.repo.tip("main").as_ref(), Some(&scene.revision));
}

#[test]
fn a_fast_forward_pins_the_base_too() {
    let Some(scene) = Scene::on(Gitea::relayed(), "method = 'fast-forward'") else {
        return;
    };
    let (repo, relay) = (&scene.work.repo, scene.work.gitea.relay());
    scene.is_stopped("approval_required", "0 given");
    scene.vouch(&scene.revision);
    let reply = relay.hold(Fault::Delay, || scene.merge(), || repo.advance("main"));
    reply.is(422).says("did not move the base");
    assert_ne!(repo.tip("main"), Some(scene.revision.clone()));

    repo.meanwhile(&format!(
        "git push -qf origin {}:main",
        scene.main.as_ref().unwrap()
    ));
    relay.fail(Fault::LoseAnswer);
    scene.merge_with(r#"{"Do":"squash"}"#).is(200);
    assert_eq!(repo.tip("main"), Some(scene.revision.clone()));
    assert!(scene.merge().is(200).replayed());
    assert_eq!(
        scene.work.broker.outcomes()[2..],
        ["merge failed", "merge committed"]
    );
}

#[test]
fn a_merge_whose_answer_is_lost_is_found_and_not_repeated() {
    for crashes in [false, true] {
        let Some(scene) = Scene::on(Gitea::relayed(), TESTS) else {
            return;
        };
        let (work, relay) = (&scene.work, scene.work.gitea.relay());
        scene.vouch(&scene.revision);
        scene.wait_until_mergeable();
        if crashes {
            let curl = format!("curl -f {}", work.posting("/pulls/1/merge", "{}"));
            relay.hold(
                Fault::LoseAnswer,
                || work.agent.fails(&curl, &[]),
                || work.broker.restart(),
            );
        } else {
            relay.fail(Fault::Status(502));
        }
        scene.merge().is(200);
        scene.has_merged(&scene.revision);
        assert_eq!(
            relay
                .lines()
                .iter()
                .filter(|line| line.ends_with("/merge"))
                .count(),
            1
        );
    }
}

#[test]
fn a_merge_of_unknown_outcome_is_not_sent_again_once_its_approval_is_withdrawn() {
    let Some(scene) = Scene::on(Gitea::relayed(), TESTS) else {
        return;
    };
    let (broker, revision) = (&scene.work.broker, &scene.revision);
    scene.vouch(revision);
    scene.wait_until_mergeable();
    (0..2).for_each(|_| scene.work.gitea.relay().fail(Fault::LoseRequest));
    scene.merge().stopped(409, "effect_unknown");
    let said = broker.cli(&format!(
        "approvals withdraw --task t --revision {revision}"
    ));
    assert!(said.contains("spent already"), "{said}");
    scene.is_stopped("approval_required", "0 given");
    broker.approve(revision, "reviewer-2");
    scene.merge().is(200);
    scene.has_merged(revision);
}

#[test]
fn only_named_peoples_standing_reviews_of_the_revision_count() {
    let Some(mut scene) = Scene::on(Gitea::find(), "") else {
        return;
    };
    let [first, second, stranger] = [(); 3].map(|()| scene.colleague());
    let review = |scene: &Scene, user: &str, event: &str| {
        let body = json!({"event": event, "body": "Seen.", "commit_id": scene.revision});
        scene.post_as(user, "/pulls/1/reviews", body)["id"].clone()
    };
    review(&scene, &first, "APPROVED");
    scene.revision = scene.work.agent.push_work();
    scene.regrant(&format!(
        "approvals = 2\napprovers = ['@{first}', '{}']",
        second.to_uppercase()
    ));
    review(&scene, &stranger, "APPROVED");
    scene.is_stopped("approval_required", "0 given");

    review(&scene, &first, "APPROVED");
    review(&scene, &first, "COMMENT");
    scene.work.broker.approve(&scene.revision, &first);
    scene.is_stopped("approval_required", "1 given");

    review(&scene, &second, "APPROVED");
    review(&scene, &second, "REQUEST_CHANGES");
    scene.is_stopped("approval_required", "1 given");
    let id = review(&scene, &second, "APPROVED");
    let dismissal = format!("/pulls/1/reviews/{id}/dismissals");
    scene.post_as(
        &scene.work.gitea.user,
        &dismissal,
        json!({"message": "No."}),
    );
    scene.is_stopped("approval_required", "1 given");

    review(&scene, &second, "APPROVED");
    eventually("the merge", || (scene.merge().status == 200).then_some(()));
    scene.has_merged(&scene.revision);
}

#[test]
fn a_forge_check_counts_as_its_latest_status_by_someone_else_says() {
    let Some(scene) = Scene::on(Gitea::find(), "forge_checks = ['ci / build']") else {
        return;
    };
    let (ci, revision) = (scene.colleague(), &scene.revision);
    let report = |user: &str, context: &str, state: &str| {
        let status = json!({"context": context, "state": state});
        scene.post_as(user, &format!("/statuses/{revision}"), status);
    };
    scene.work.broker.approve(revision, "reviewer-1");
    scene.work.broker.attest(revision, "'ci / build'", "pass");
    report(&ci, "ci / lint", "success");
    scene.is_stopped("evidence_missing", "has not run");
    for (user, state, words) in [
        (&ci, "pending", "still running"),
        (&scene.work.gitea.user, "success", "own account"),
        (&ci, "failure", "failed"),
    ] {
        report(user, "ci / build", state);
        scene.is_stopped("evidence_missing", words);
    }
    // Its result is on one page, and its failure on another.
    (0..50).for_each(|n| report(&ci, &format!("other {n}"), "failure"));
    report(&ci, "ci / build", "success");
    scene.merge().is(200);
    scene.has_merged(revision);
}

#[test]
fn only_the_tasks_own_branch_merges_and_only_as_the_grant_says() {
    let Some(scene) = Scene::on(Gitea::find(), "method = 'squash'") else {
        return;
    };
    let (work, revision) = (&scene.work, &scene.revision);
    scene.vouch(revision);
    work.gitea.open_issue(&work.repo);
    work.repo.meanwhile(&format!(
        "git push -q origin {revision}:refs/heads/other @:refs/heads/release"
    ));
    for (number, head, base) in [(3, "other", "main"), (4, BRANCH, "release")] {
        scene.post_as(
            &work.gitea.user,
            "/pulls",
            json!({"title": "T", "head": head, "base": base}),
        );
        work.post(&format!("/pulls/{number}/merge"), "{}")
            .refused("ref_not_granted");
    }
    work.agent
        .git_fails("push origin @:main", &["ref_not_granted"]);
    for (body, code) in [
        (
            json!({"Do": "manually-merged", "MergeCommitID": revision}),
            "request_not_granted",
        ),
        (
            json!({"MergeMessageField": "Fixes #2"}),
            "request_not_granted",
        ),
        (
            json!({"MergeMessageField": made_up_token()}),
            "secret_detected",
        ),
        (
            json!({"head_commit_id": &revision[..12]}),
            "ambiguous_request",
        ),
    ] {
        scene.merge_with(&body.to_string()).refused(code);
    }
    assert_eq!(work.repo.tip("main"), scene.main);

    let body =
        json!({"Do": "merge", "MergeTitleField": "In one", "delete_branch_after_merge": true});
    scene.merge_with(&body.to_string()).is(200);
    work.agent.git("fetch -q");
    let landed = work.agent.git("log -1 --format='%P %s' origin/main");
    assert_eq!(landed, format!("{} In one", scene.main.as_ref().unwrap()));
    assert_eq!(work.repo.tip(BRANCH).as_ref(), Some(revision));
}

#[test]
fn checks_can_gate_opening_a_pull_request() {
    let Some(gitea) = Gitea::find() else { return };
    let (repo, broker, agent) = gitea.scene("[repo.pull_request]\nchecks = ['tests']");
    broker.attest(&agent.push_work(), "tests", "pass");
    let revision = agent.push_work();
    let work = Work {
        agent,
        broker,
        repo,
        gitea,
    };
    work.post("/pulls", PULL)
        .refused("evidence_missing")
        .says(&revision[..12]);
    assert!(work.pulls().is_empty());
    work.broker.attest(&revision, "tests", "pass");
    work.post("/pulls", PULL).is(201);
    assert_eq!(work.pulls().len(), 1);
}
