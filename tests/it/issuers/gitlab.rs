//! Project access tokens, against a stand-in for GitLab.

use serde_json::json;

use super::*;

fn start() -> (GitServer, Tokens, Broker) {
    let tokens = Tokens::default();
    let minted = tokens.clone();
    let server = GitServer::behind(move |request| gate(&minted, request));
    let credential = "credential = { gitlab_token = { personal_token = { file = 'token' } } }";
    let settings = server.mock.declared("forge", "gitlab") + credential;
    let broker = broker_with(&settings, &[("token", &secret("personal"))]);
    (server, tokens, broker)
}

/// Like an older GitLab, it lists every token of a project whatever the query.
fn gate(tokens: &Tokens, request: &Request<Bytes>) -> Option<Answer> {
    let path = request.uri().path();
    let Some((project, id)) = path.split_once("/access_tokens") else {
        let (path, shown) = (path.replace("%2F", "/"), tokens.shown(request));
        let is_for = |order: &Value| path.contains(order["project"].as_str().unwrap());
        return match shown.filter(|(_, order)| is_for(order)) {
            Some((number, _)) if path.starts_with("/api/") => {
                Some(json_answer(200, json!({"id": number + 1})))
            }
            Some(_) => None,
            None => Some(answer(404, &[], "")),
        };
    };
    let project = project
        .strip_prefix("/api/v4/projects/")
        .unwrap()
        .replace("%2F", "/");
    Some(match request.method().as_str() {
        _ if password(request) != secret("personal") => answer(401, &[], ""),
        "POST" => {
            let mut order: Value = serde_json::from_slice(request.body()).unwrap();
            order["project"] = json!(project);
            json_answer(201, json!({"token": tokens.mint(order, 3600)}))
        }
        "DELETE" => {
            tokens.revoke(id[1..].parse().unwrap());
            answer(204, &[], "")
        }
        _ => {
            let (live, orders) = (tokens.live(), tokens.orders().into_iter().enumerate());
            let own = orders.filter(|(_, order)| order["project"] == project);
            let listed = own.map(|(id, order)| {
                json!({"id": id, "name": order["name"], "revoked": !live.contains(&id)})
            });
            json_answer(200, listed.collect())
        }
    })
}

#[test]
fn each_project_has_one_token_with_the_least_role_and_scopes() {
    let (server, tokens, broker) = start();
    let repos = [(); 4].map(|()| server.repo());
    let rules = [
        repos[0].read_rules(),
        repos[1].read_rules() + "[repo.comment]\non = [1]\n",
        repos[2].rules(),
        repos[3].rules() + "[repo.pull_request]\n",
    ];
    let agent = broker.grant(&rules.concat());
    let expected = [
        "20 [read_api,read_repository]",
        "20 [api,read_repository]",
        "30 [read_api,write_repository]",
        "30 [api,write_repository]",
    ];
    let today = jiff::Timestamp::now().to_string();
    for (repo, expected) in repos.iter().zip(expected) {
        agent.ok(&format!("git ls-remote {}", repo.url));
        let mut orders = tokens.orders();
        orders.retain(|order| order["project"] == repo.name);
        let [order] = &orders[..] else {
            panic!("{orders:?}")
        };
        assert_eq!(fields(order, &["access_level", "scopes"]), expected);
        assert!(order["expires_at"].as_str().unwrap() > &*today, "{order}");
    }
    broker.revoke(&agent);
    tokens.await_live(&[]);
}

#[test]
fn a_project_named_by_number_is_found_and_read_with_its_own_token() {
    let (server, _, broker) = start();
    let repos = [(); 2].map(|()| server.repo());
    let agent = broker.grant(&(repos[0].read_rules() + &repos[1].read_rules()));
    let issues = |id| {
        agent.curl(&format!(
            "https://git.example.test/api/v4/projects/{id}/issues"
        ))
    };
    assert_eq!(issues(2).is(200).json()["id"], 2);
    let asked = server.mock.seen().len();
    issues(3).refused("repo_not_granted");
    assert_eq!(server.mock.seen().len(), asked);
}

#[test]
fn a_token_whose_answer_a_crash_cut_off_is_revoked_by_its_name() {
    let (server, tokens, broker) = start();
    let repo = server.repo();
    let agent = broker.grant(&repo.read_rules());
    let list = || agent.run(&format!("git ls-remote {}", repo.url)).succeeded;
    assert!(!server.mock.hold(Fault::None, list, || broker.kill()));
    assert_eq!(tokens.live(), [0]);
    broker.restart();
    assert!(list());
    tokens.await_live(&[1]);
}
