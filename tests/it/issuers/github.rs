//! A GitHub App, against a stand-in for GitHub Enterprise Server.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;

const REST: &str = "https://git.example.test/api/v3";

struct Scene {
    broker: Broker,
    server: GitServer,
    tokens: Tokens,
}

impl Scene {
    fn start() -> Self {
        let tokens = Tokens::default();
        let minted = tokens.clone();
        let server = GitServer::behind(move |request| gate(&minted, request));
        let credential = "credential = { github_app = { id = 7, key_file = 'app.pem' } }";
        let settings = server.mock.declared("forge", "github") + credential;
        Self {
            broker: broker_with(&settings, &[("app.pem", &key_pem(true))]),
            server,
            tokens,
        }
    }

    /// An agent that has used its token.
    fn reader(&self, task: &str, rules: &str, repo: &Repo) -> Agent {
        let agent = self
            .broker
            .grant_to(task, &(rules.to_owned() + &repo.read_rules()));
        agent.clone_repo(repo);
        agent
    }
}

/// `acme` has installed the App with every permission, and `other` with few.
fn gate(tokens: &Tokens, request: &Request<Bytes>) -> Option<Answer> {
    let segments: Vec<_> = request.uri().path().split('/').skip(1).collect();
    let is_app = verified(&password(request)).is_some_and(|(_, claims)| claims["iss"] == 7);
    let all = json!({"metadata": "read", "contents": "write", "workflows": "write",
                     "pull_requests": "write", "issues": "write", "actions": "write",
                     "checks": "write", "statuses": "write", "administration": "write"});
    Some(match (&segments[..], tokens.shown(request)) {
        (["api", "v3", "repos", owner, _, "installation"], _) if is_app => match *owner {
            "acme" => json_answer(200, json!({"id": 11, "permissions": all})),
            "other" => json_answer(200, json!({"id": 22, "permissions": {"contents": "read"}})),
            _ => json_answer(404, json!({"message": "Not Found"})),
        },
        (["api", "v3", "app", "installations", id, "access_tokens"], _) if is_app => {
            let mut order: Value = serde_json::from_slice(request.body()).unwrap();
            order["installation"] = json!(id);
            let expires_at = jiff::Timestamp::now() + Duration::from_secs(3600);
            json_answer(
                201,
                json!({"token": tokens.mint(order, 3600), "expires_at": expires_at}),
            )
        }
        (["api", "v3", "installation", "token"], Some((number, _))) => {
            tokens.revoke(number);
            answer(204, &[], "")
        }
        (["api", "graphql"], Some(_)) => json_answer(
            200,
            json!({"data": {"nodes": [null]}, "errors": [{"type": "NOT_FOUND"}]}),
        ),
        ([_, repo, ..], Some((_, order))) => {
            let repos = order["repositories"].as_array().unwrap();
            let pushes = request.uri().to_string().ends_with("receive-pack");
            let may_push = order["permissions"]["contents"] == "write";
            if repos.contains(&json!(repo.trim_end_matches(".git"))) && (may_push || !pushes) {
                return None;
            }
            answer(404, &[], tokens.values().join(" "))
        }
        _ => answer(401, &[], ""),
    })
}

/// The permissions of an order that go beyond reading.
fn writes(order: &Value) -> Vec<&str> {
    let all = order["permissions"].as_object().unwrap().iter();
    all.filter(|(_, level)| *level != "read")
        .map(|(name, _)| &**name)
        .collect()
}

#[test]
fn a_token_has_the_grants_repositories_and_the_least_permissions() {
    let scene = Scene::start();
    for (task, (more, expected)) in [
        ("paths = ['**', '.github/**']", &["contents"][..]),
        (
            "paths = ['*', '.github/workflows/ci.yml']",
            &["contents", "workflows"],
        ),
        (
            "[repo.pull_request]\n[repo.comment]",
            &["contents", "pull_requests"],
        ),
        (
            "[repo.issue]\n[repo.rerun]",
            &["contents", "issues", "actions"],
        ),
        (
            "[repo.comment]\non = [1]",
            &["contents", "pull_requests", "issues"],
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let (repo, before) = (scene.server.repo(), scene.tokens.orders().len());
        let agent = scene
            .broker
            .grant_to(&format!("t{task}"), &(repo.rules() + more));
        agent.clone_repo(&repo);
        assert_eq!(Some(agent.push_work()), repo.tip(BRANCH));
        let [looking, acting] = &scene.tokens.orders()[before..] else {
            panic!("{more}")
        };
        assert_eq!(
            (writes(looking), writes(acting)),
            (vec![], expected.into()),
            "{more}"
        );
        assert_eq!(
            acting["repositories"],
            json!([repo.name.strip_prefix("acme/")])
        );
        assert_eq!(acting["permissions"]["checks"], "read");
    }
}

#[test]
fn each_owner_has_a_token_of_its_own_and_no_more_than_its_installation_has() {
    let scene = Scene::start();
    let names = ["acme/b", "acme/a", "other/c", "absent/d"];
    let rule = |name| format!("[[repo]]\nservice = 'forge'\nname = '{name}'\n");
    let agent = scene.broker.grant(&names.map(rule).concat());
    let list = |name| format!("git ls-remote https://git.example.test/{name}");
    for name in &names[..3] {
        agent.run(&list(name));
    }
    agent.fails(
        &list(&names[3]),
        &["credential_unavailable", "installation on absent/d"],
    );
    let orders = scene.tokens.orders();
    let shown = orders
        .iter()
        .map(|order| fields(order, &["installation", "repositories"]));
    assert_eq!(shown.collect::<Vec<_>>(), ["11 [a,b]", "22 [c]"]);
    assert_eq!(
        orders[1]["permissions"],
        json!({"metadata": "read", "contents": "read"})
    );
}

#[test]
fn an_id_is_sought_with_each_owners_reading_token() {
    let scene = Scene::start();
    let rule = |name| format!("[[repo]]\nservice = 'forge'\nname = '{name}'\n[repo.issue]\n");
    let agent = scene
        .broker
        .grant(&["acme/a", "acme/b", "other/c"].map(rule).concat());
    let mutation =
        r#"mutation { addComment(input: {subjectId: "I_1", body: "Hi"}) { clientMutationId } }"#;
    let body = json!({"query": mutation});
    agent
        .curl(&format!(
            "{JSON} -d '{body}' https://git.example.test/api/graphql"
        ))
        .refused_somehow();
    let (seen, tokens) = (scene.server.mock.seen(), &scene.tokens);
    let look_ups = seen
        .iter()
        .filter(|request| request.uri() == "/api/graphql");
    let used: BTreeSet<_> = look_ups.map(password).collect();
    assert_eq!(used, BTreeSet::from_iter(tokens.values()));
    assert_eq!(
        tokens.orders().iter().map(writes).collect::<Vec<_>>(),
        [[""; 0]; 2]
    );
}

#[test]
fn a_token_is_revoked_when_the_last_grant_that_uses_it_is() {
    let scene = Scene::start();
    let repo = scene.server.repo();
    let [first, second] = ["a", "b"].map(|task| scene.reader(task, "", &repo));
    scene.broker.revoke(&first);
    second.git("fetch");
    assert_eq!(
        (scene.tokens.orders().len(), scene.tokens.live()),
        (1, vec![0])
    );
    scene.broker.revoke(&second);
    scene.tokens.await_live(&[]);
}

#[test]
fn a_token_is_revoked_when_its_grant_expires_even_if_the_first_try_fails() {
    let scene = Scene::start();
    let (brief, lasting) = (scene.server.repo(), scene.server.repo());
    let _lasting = scene.reader("a", "", &lasting);
    scene.server.mock.fail(Fault::None);
    scene.server.mock.fail(Fault::LoseRequest);
    // Issuing it mints a token, to read the branch.
    scene
        .broker
        .grant(&format!("ttl = '1s'\n{}", brief.rules()));
    assert_eq!(scene.tokens.orders().len(), 2);
    scene.tokens.await_live(&[0]);
}

#[test]
fn a_token_is_revoked_after_a_crash_and_its_grant_goes_on() {
    let scene = Scene::start();
    let agent = scene.reader("a", "", &scene.server.repo());
    scene.broker.restart();
    agent.git("fetch");
    scene.tokens.await_live(&[1]);
}

#[test]
fn a_push_cannot_carry_a_minted_token() {
    let scene = Scene::start();
    let repo = scene.server.repo();
    let agent = scene.broker.grant(&repo.rules());
    agent.clone_repo(&repo);
    agent.write("work/config", &scene.tokens.values()[0]);
    agent.commit();
    agent.git_fails(&format!("push origin HEAD:{BRANCH}"), &["secret_detected"]);
    assert_eq!(repo.tip(BRANCH), None);
}

#[test]
fn a_client_with_an_app_key_of_its_own_gets_the_placeholder() {
    let scene = Scene::start();
    let agent = scene
        .broker
        .grant("[[repo]]\nservice = 'forge'\nname = 'acme/parser'");
    let installation = agent.curl(&format!("{REST}/repos/acme/parser/installation"));
    let id = &installation.is(200).json()["id"];
    let listed = agent
        .curl(&format!("{REST}/app/installations"))
        .is(200)
        .json();
    assert_eq!(listed[0]["account"]["login"], "acme");
    let exchange = format!("-d '{{}}' {REST}/app/installations/{id}/access_tokens");
    assert_eq!(
        agent.curl(&exchange).is(201).json()["token"],
        "effectgate-placeholder"
    );
    agent
        .curl(&format!("-X DELETE {REST}/installation/token"))
        .is(204);
    assert_eq!(
        scene.broker.audited("method", "POST")["effect"]["kind"],
        "token_exchange"
    );

    scene
        .broker
        .grant_to("other", "")
        .curl(&exchange)
        .refused("host_not_granted");
    assert_eq!(scene.server.mock.seen().len(), 0);
}
