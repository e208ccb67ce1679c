//! `learn`: a draft lets the same run pass, and refuses its near misses.

use serde_json::{Value, json};

use crate::support::*;

const BROAD: &str = "
rewrite = true
deny_paths = ['vendor/**']
[repo.pull_request]
max = 5
[repo.comment]
on = [1, 2, 3]
[repo.issue]
[repo.label]
names = ['bug']
[[http]]
service = 'api'
read = ['GET /**']
write = ['POST /v1/**', 'DELETE /v1/**']
";

/// Waits until the log has all that came before, and gives `learn --json`.
fn learn(broker: &Broker, agent: &Agent) -> Value {
    agent.curl("https://effectgate.internal/task").is(200);
    broker.audited("host", "effectgate.internal");
    serde_json::from_str(&broker.cli("learn --task t --json")).unwrap()
}

#[test]
fn a_draft_from_a_real_run_passes_that_run_and_refuses_its_near_misses() {
    let Some(gitea) = Gitea::find() else { return };
    let mock = Mock::start(API, numbered());
    let broker = Broker::start(&(gitea.service() + &mock.service("api")));
    let [first, second, idle] = [(); 3].map(|()| gitea.repo());
    for repo in [&first, &second].repeat(3) {
        gitea.open_issue(repo);
    }
    let post = |agent: &Agent, repo: &Repo, path: &str, body: Value| {
        agent.curl(&format!("{JSON} -d '{body}' {}{path}", gitea.api(repo)))
    };
    let comment = |agent: &Agent, repo: &Repo, on: u32, text: &str| {
        post(
            agent,
            repo,
            &format!("/issues/{on}/comments"),
            json!({"body": text}),
        )
    };
    let push = format!("push origin HEAD:{BRANCH}");
    let work = |agent: &Agent, repo: &Repo| {
        agent.curl(&format!("{}/issues/1", gitea.api(repo))).is(200);
        agent.curl(&url("/v1/specs/7")).is(200);
        agent.ok("cd work; mkdir -p src; echo a > src/a.rs; echo b > 'src/*.rs'; git add .; git commit -qm 'Fixes #2'");
        agent.git(&push);
        post(agent, repo, "/pulls", serde_json::from_str(PULL).unwrap()).is(201);
        comment(agent, repo, 1, "On it.").is(201);
        comment(agent, repo, 4, "Ready.").is(201);
        agent
            .curl(&format!("-d done {}", url("/v1/reports")))
            .is(200);
    };
    let agent = broker.grant(&(idle.read_rules() + &first.rules() + BROAD));
    agent.clone_repo(&first);
    work(&agent, &first);
    agent.git_fails("push origin HEAD:main", &["ref_not_granted"]);
    let learnt = learn(&broker, &agent);
    let unused = json!([
        format!("repo[0]: all of {}", idle.name),
        "repo[1].push.rewrite",
        "repo[1].comment.on: 2",
        "repo[1].comment.on: 3",
        "repo[1].issue",
        "repo[1].label",
        "http[0].write: DELETE /v1/**"
    ]);
    assert_eq!(learnt["unused"], unused);
    assert!(
        learnt["refused"][0]
            .as_str()
            .unwrap()
            .contains("refs/heads/main")
    );

    let draft = broker.cli("learn --task t");
    assert!(draft.contains("vendor/**"), "{draft}");
    let renamed = draft
        .replace(&first.name, &second.name)
        .replace("task = \"t\"", "task = \"again\"");
    broker.0.write("draft.toml", renamed);
    assert!(
        !broker
            .0
            .run("effectgate check draft.toml --config effectgate.toml")
            .text
            .contains("warning")
    );
    let again = broker.issue("draft.toml");
    again.clone_repo(&second);
    for (file, to, code) in [
        ("src/b.rs", BRANCH, "path_not_granted"),
        ("src/a.rs", "main", "ref_not_granted"),
    ] {
        again.ok(&format!(
            "cd work; mkdir -p src; echo x > {file}; git add .; git commit -qm Near"
        ));
        again.git_fails(&format!("push origin HEAD:{to}"), &[code]);
        again.git("reset -q --hard origin/main");
    }
    comment(&again, &second, 2, "Near.").refused("request_not_granted");
    post(&again, &second, "/issues", json!({"title": "Near"})).refused("request_not_granted");
    again.curl(&gitea.api(&idle)).refused("repo_not_granted");
    for near in [
        url("/v1/specs/8"),
        format!("-d x {}", url("/v1/invoices")),
        format!("-X DELETE {}", url("/v1/reports")),
    ] {
        again.curl(&near).refused("request_not_granted");
    }
    work(&again, &second);
    comment(&again, &second, 1, "One more.").refused("budget_exhausted");
    assert_eq!(gitea.comments(&second).len(), 2);
    assert_eq!(second.tip(BRANCH), Some(again.git("rev-parse HEAD")));
    assert_eq!(
        mock.lines(),
        ["GET /v1/specs/7", "POST /v1/reports"].repeat(2)
    );
}

#[test]
fn what_the_agent_chose_adds_no_wildcard_no_rule_and_no_toml() {
    let api = Api::start();
    let chosen = [
        "/v1/**",
        "/v1/*/x",
        "/v1/${task}",
        "/v1/a%22%5D%5B%5Bhttp%5D%5D",
        "/v1/'",
    ];
    let chosen = chosen.map(|path| format!("GET {path}"));
    for line in &chosen {
        api.agent.tunnel(API).ask(line, &[HOST]).is(200);
    }
    let refused = "POST /%0A[[http]]%0Ahost='evil.example.test'";
    api.agent
        .tunnel(API)
        .ask(refused, &[HOST])
        .refused_somehow();
    learn(&api.broker, &api.agent);
    let draft = api.broker.cli("learn --task t");
    let parsed: toml::Table = toml::from_str(&draft).unwrap();
    assert_eq!(parsed["http"].as_array().unwrap().len(), 1, "{draft}");
    assert!(
        !parsed.to_string().contains(['*', '$']) && draft.contains("evil"),
        "{draft}"
    );
    api.broker.0.write("draft.toml", draft);
    let again = api.broker.issue("draft.toml");
    for line in &chosen {
        again.tunnel(API).ask(line, &[HOST]).is(200);
    }
    for path in ["/v1/other", "/v1/other/x"] {
        again.curl(&url(path)).refused("request_not_granted");
    }
}

#[test]
fn a_log_of_any_length_is_read_offline_and_observed_hosts_stay_closable() {
    let site = Site::new("");
    let rule =
        |host, more| format!("[[http]]\nhost = '{host}'\nread = ['GET /${{v}}/**']\n{more}\n");
    let rules =
        rule("many.example.test", "label = 'private'") + &rule("few.example.test", "rate = '9/s'");
    site.0
        .write("g.toml", format!("task = 't'\nobserve = true\n{rules}"));
    let line = |task: &str, host: &str, path: String| {
        let effect = json!({"kind": "http", "method": "GET", "path": path});
        let line = json!({"verdict": "allowed", "task": task, "host": host, "port": 443, "path": path, "effect": effect});
        format!("{line}\n")
    };
    let mut log =
        String::from_iter((0..3000).map(|n| line("t", "many.example.test", format!("/v1/{n}"))));
    log += &line("t", "few.example.test", "/v1/a".into());
    log += &line("other", "few.example.test", "/v1/b".into());
    log += &line("t", "docs.example.test", "/guide".into());
    site.0.write("log", log + "{\"task\":\"t\",\"verd");
    let learnt: Value =
        serde_json::from_str(&site.cli("learn --grant g.toml --set v=v1 --audit log --json"))
            .unwrap();
    let draft: Value = toml::from_str(learnt["grant"].as_str().unwrap()).unwrap();
    let expected = json!([
        {"host": "many.example.test", "read": ["GET /v1/**"], "label": "private"},
        {"host": "few.example.test", "read": ["GET /v1/a"], "rate": "9/s"},
        {"host": "docs.example.test", "read": ["GET /guide"], "deny_after": ["private"]},
    ]);
    assert_eq!(draft, json!({"task": "t", "http": expected}));
    assert_eq!(learnt["doubts"].as_array().unwrap().len(), 2, "{learnt}");
    site.cli_fails(
        "learn --task nobody --grant g.toml --set v=v1 --audit log",
        &["no request of the task"],
    );
}

const OF_EVERY_KIND: &str = r#"
task = "t"
use = ["anthropic", "openai"]
[preset.openai]
label = "model"
[[repo]]
service = "github"
name = "acme/parser"
[repo.push]
branch = "agent/fix"
delete = true
deny_after = ["model"]
[repo.rerun]
[repo.label]
names = ["bug", "ready"]
on = [1, 2]
[[http]]
host = "tools.example.test"
websocket = ["/rooms/*"]
[http.mcp]
path = "/mcp"
read = ["get_*"]
write = ["create", "delete"]
prompts = ["*"]
[[http]]
host = "db.example.test:5432"
tunnel = true
"#;

/// The fields of audit lines, but for their verdict and task.
const USES: &str = r##"
"host":"api.anthropic.com","port":443,"path":"/v1/messages","rule":"preset.anthropic","effect":{"kind":"model_call","metered":true,"models":["small"]}
"host":"api.github.com","port":443,"effect":{"kind":"rerun","repo":"acme/parser","run":"5","branch":"agent/fix"}
"host":"api.github.com","port":443,"effect":{"kind":"label","repo":"acme/parser","on":"#2","labels":{"add":["Bug"],"remove":[]}}
"host":"tools.example.test","port":443,"effect":{"kind":"websocket","path":"/rooms/7"}
"host":"tools.example.test","port":443,"effect":{"kind":"mcp","path":"/mcp","method":"tools/call","subject":"tool","names":["get_a"]}
"host":"tools.example.test","port":443,"effect":{"kind":"mcp","path":"/mcp","method":"tools/call","subject":"tool","names":["create"]}
"host":"db.example.test","port":5432,"effect":{"kind":"tunnel"}
"##;

#[test]
fn presets_tools_streams_and_setters_are_narrowed_too() {
    let site = Site::new("");
    site.0.write("g.toml", OF_EVERY_KIND);
    let line = |fields| format!("{{\"verdict\":\"allowed\",\"task\":\"t\",{fields}}}\n");
    site.0
        .write("log", String::from_iter(USES.trim().lines().map(line)));
    insta::assert_snapshot!(site.cli("learn --grant g.toml --audit log"), @r#"
    # Drafted from 7 allowed requests. Its limits are what that run needed,
    # and budgets belong to a task, so give `task` a new name.

    task = "t"
    use = ["anthropic"]

    [[http]]
    host = "tools.example.test"
    max_writes = 1
    websocket = ["/rooms/7"]

    [http.mcp]
    path = "/mcp"
    read = ["get_a"]
    write = ["create"]

    [[http]]
    host = "db.example.test:5432"
    tunnel = true

    [preset.anthropic]
    max_calls = 1
    models = ["small"]

    [[repo]]
    name = "acme/parser"
    service = "github"

    [repo.label]
    max = 1
    names = ["bug"]
    on = [2]

    [repo.rerun]
    branches = ["agent/fix"]
    max = 1

    # Allowed but never used, and so left out:
    #   repo[0].push
    #   repo[0].label.on: 1
    #   repo[0].label.names: ready
    #   http[0].mcp.prompts
    #   http[0].mcp.write: delete
    #   use: openai

    # To decide:
    #   No rule is left that sets "model", so no rule waits for it any more.
    "#);
}

#[test]
fn a_draft_stays_within_the_ceiling() {
    let site = Site::new("ceiling = 'most.toml'");
    let rules = "[[repo]]\nservice = 'github'\nname = 'acme/payroll'\nlabel = 'private'\n\
                 [[http]]\nhost = 'a.example.test'\nread = ['GET /**']\ndeny_after = ['private']\n";
    site.0.write("most.toml", rules);
    site.0.write("g.toml", format!("task = 't'\n{rules}"));
    let effect = json!({"kind": "http", "method": "GET", "path": "/a"});
    let line = json!({"verdict": "allowed", "task": "t", "host": "a.example.test", "port": 443, "path": "/a", "effect": effect});
    site.0.write("log", format!("{line}\n"));
    let learn = || site.cli("learn --grant g.toml --audit log");
    site.0.write("draft.toml", learn());
    site.cli("check --strict draft.toml");

    site.0.write("most.toml", "");
    let draft = learn();
    assert!(
        draft.contains("can't be issued") && !draft.contains("deny_after"),
        "{draft}"
    );
}
